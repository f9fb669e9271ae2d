//! Under every fault, the units add up, and whoever was told "yes" has them.

use std::sync::Arc;

use futures_util::future::join_all;
use redlatch::recipes::Reservation::{self, *};
use redlatch::recipes::Stock;
use redlatch::testing::{Direction, Flow};
use test_support::{Deployment, Port, Topology, millis};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, mpsc};
use tokio::time::sleep;

use super::stock::{assert_is_missing, counts, listed, with_units};
use super::*;
use crate::contract::harness::cancel_at;

#[tokio::test]
async fn a_call_whose_reply_is_lost_takes_effect_once_and_gives_its_own_answer() {
    let server = Server::start().await.unwrap();
    let (relay, client) = relayed(&server).await;
    let (stock, warm) = (client.stock("sku"), client.stock("warm"));
    warm.create(1).await.and(warm.counts().await).and(warm.confirm("a").await).and(warm.remove().await).unwrap();
    let lose = || relay.lose_reply_to(":stock:sku");
    lose();
    assert!(stock.create(3).await.unwrap());
    relay.lose_reply_to("a:more");
    assert!(stock.add("more", 2).await.unwrap());
    lose();
    assert_eq!(stock.reserve("a", "ada", 5).await.unwrap(), Reserved);
    lose();
    assert_eq!(stock.confirm("a").await.unwrap(), Confirmed);
    lose();
    assert_eq!(stock.refund("a", "all", 5).await.unwrap(), Refunded);
    assert_eq!((relay.lost_replies(), counts(&stock).await), (5, [5, 0, 0]));
}

#[tokio::test]
async fn a_call_with_no_answer_is_unknown_and_its_repeat_finds_out() {
    let server = Server::start().await.unwrap();
    let (relay, client) = relayed(&server).await;
    let stock = with_units(&client, 1).await;
    assert_eq!(stock.confirm("loads the script").await.unwrap(), NotFound);
    relay.set(Direction::Replies, Flow::Drop);
    fails(stock.reserve("a", "ada", 1).await, ErrorKind::OutcomeUnknown);
    relay.restore();
    relay.cut();
    eventually("the repeat is answered", async || stock.reserve("a", "ada", 1).await.is_ok_and(|it| it == Reserved))
        .await;
    assert_eq!(counts(&stock).await, [0, 1, 0]);
}

/// After an orderly close, the client's kernel would go on sending what the network had lost, long after the call has returned.
#[tokio::test]
async fn a_connection_that_is_given_up_is_reset() {
    let (server, listener) = (Server::start().await.unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (url, address) = (format!("redis://{}", listener.local_addr().unwrap()), server.addr());
    let (partition, (report, mut endings)) = (Arc::new(Notify::new()), mpsc::unbounded_channel());
    let partitioned = partition.clone();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let (partitioned, report) = (partitioned.clone(), report.clone());
            tokio::spawn(async move {
                let mut far = TcpStream::connect(address).await.unwrap();
                tokio::select! {
                    _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                    () = partitioned.notified() => {
                        let _ = report.send(tokio::io::copy(&mut near, &mut tokio::io::sink()).await);
                    }
                }
            });
        }
    });
    let stock = with_units(&Client::connect(url).await.unwrap(), 1).await;
    partition.notify_waiters();
    eventually("a new connection answers", async || stock.reserve("a", "ada", 1).await.is_ok()).await;
    let ending = soon("an old connection ends", endings.recv()).await.unwrap();
    assert_eq!(ending.unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
}

#[tokio::test]
async fn a_reserve_that_arrives_after_its_cancel_takes_nothing() {
    let (server, direct) = start().await;
    let (relay, client) = relayed(&server).await;
    let stock = with_units(&client, 1).await;
    assert_eq!(stock.confirm("loads the script").await.unwrap(), NotFound);
    relay.set_open(Direction::Requests, Flow::Hold);
    let cancel = async {
        assert_eq!(direct.stock("sku").cancel("a").await.unwrap(), Cancelled);
        relay.restore();
    };
    assert_eq!(tokio::join!(stock.reserve("a", "ada", 1), cancel).0.unwrap(), Cancelled);
    assert_eq!(counts(&stock).await, [1, 0, 0]);
}

#[tokio::test]
async fn a_late_restock_adds_nothing_to_a_later_stock() {
    let (server, direct) = start().await;
    let (relay, client) = relayed(&server).await;
    let (stock, replaced) = (with_units(&client, 1).await, direct.stock("sku"));
    // The script that the call sends first must be known, or its first reply would be a refusal.
    counts(&stock).await;
    let mut adding = Box::pin(stock.add("lorry", 500));
    let answered = relay.received(Direction::Replies);
    assert!(futures_util::FutureExt::now_or_never(&mut adding).is_none());
    eventually("it learns which stock there is", async || relay.received(Direction::Replies) > answered).await;
    assert!(replaced.remove().await.unwrap() && replaced.create(10).await.unwrap());
    fails_saying(adding.await, ErrorKind::NotFound, "removed");
    assert_eq!(counts(&stock).await, [10, 0, 0]);
}

#[tokio::test]
async fn wherever_a_call_is_dropped_its_repeat_settles_it() {
    let (_server, client) = start().await;
    let stock = with_units(&client, 100).await;
    for point in 0.. {
        let id = point.to_string();
        let mut ended = cancel_at(point, stock.add(&id, 1)).await.is_some();
        stock.add(&id, 1).await.unwrap();
        ended &= cancel_at(point, stock.reserve(&id, "ada", 2)).await.is_some();
        assert_eq!(stock.reserve(&id, "ada", 2).await.unwrap(), Reserved);
        ended &= cancel_at(point, stock.confirm(&id)).await.is_some();
        assert_eq!(stock.confirm(&id).await.unwrap(), Confirmed);
        assert_eq!(counts(&stock).await, [100 + point as u64 - 1, 0, 2]);
        ended &= cancel_at(point, stock.refund(&id, &id, 2)).await.is_some();
        assert_eq!(stock.refund(&id, &id, 2).await.unwrap(), Refunded);
        assert_eq!(counts(&stock).await, [100 + point as u64 + 1, 0, 0]);
        if ended {
            return assert!(point > 1);
        }
    }
}

#[tokio::test]
async fn a_payment_and_an_expiry_have_one_winner() {
    let (_server, client) = start().await;
    let stock = with_units(&client, 400).await;
    let race = async |n: u64| {
        let (id, hold_for) = (format!("{n:03}"), if n == 0 { secs(600) } else { millis(100) });
        assert_eq!(stock.clone().hold_for(hold_for).reserve(&id, "ada", 1).await.unwrap(), Reserved);
        sleep(millis(n / 2)).await;
        stock.confirm(&id).await.unwrap()
    };
    let answers = join_all((0..400).map(race)).await;
    let sold = answers.iter().filter(|&&answer| answer == Confirmed).count() as u64;
    assert!((1..400).contains(&sold));
    assert_eq!(listed(&stock).await.iter().map(|one| one.state).collect::<Vec<_>>(), answers);
    assert_eq!(counts(&stock).await, [400 - sold, 0, sold]);
}

#[tokio::test]
async fn the_units_of_a_process_that_is_killed_or_paused_come_back() {
    if let Some(args) = child::role("worker") {
        let (stock, id) = (connect(&args[0]).await.stock("sku").hold_for(secs(1)), std::process::id().to_string());
        assert_eq!(stock.reserve(&id, "ada", 1).await.unwrap(), Reserved);
        child::say("working");
        child::hear().await;
        return assert_eq!(stock.confirm(&id).await.unwrap(), Expired);
    }
    let (server, client) = start().await;
    let stock = with_units(&client, 2).await;
    working_child(&server).await.kill();
    let worker = working_child(&server).await;
    worker.pause();
    eventually("both units are back", async || stock.reserve("mine", "bob", 2).await.unwrap() == Reserved).await;
    resume_as_lost(worker).await;
    assert_eq!(counts(&stock).await, [0, 2, 0]);
}

#[tokio::test]
async fn a_full_server_takes_payments_a_replica_answers_nothing_and_an_empty_one_has_no_stock() {
    let server = Server::start().await.unwrap();
    let stock = with_units(&Client::builder(server.url()).request_timeout(secs(1)).connect().await.unwrap(), 2).await;
    assert_eq!(stock.reserve("a", "ada", 1).await.unwrap(), Reserved);
    server.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    fails_saying(stock.reserve("b", "bob", 1).await, ErrorKind::Unavailable, "out of memory");
    assert_eq!((stock.confirm("a").await.unwrap(), counts(&stock).await), (Confirmed, [1, 0, 1]));

    let nobody = Port::reserve().unwrap();
    server.run(&["REPLICAOF", "127.0.0.1", &nobody.addr().port().to_string()]).await;
    fails_saying(stock.reserve("b", "bob", 2).await, ErrorKind::Unavailable, "replica");
    server.restart().await.unwrap();
    assert_is_missing(&stock).await;
}

/// Repeats a call until it has an answer, as a buyer would.
async fn insist(call: impl AsyncFn() -> redlatch::Result<Reservation>) -> Reservation {
    loop {
        match call().await {
            Ok(answer) => return answer,
            Err(error) => {
                assert!(matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown), "{error}")
            }
        }
        sleep(millis(50)).await;
    }
}

#[tokio::test]
async fn with_min_replicas_every_yes_survives_a_failover_in_the_middle_of_a_sale() {
    let deployment = Deployment::start(Topology::Sentinel).await;
    let (old, new) = (&deployment.servers()[0], &deployment.servers()[1]);
    let stock: Stock = with_units(&deployment.builder().min_replicas(1).connect().await.unwrap(), 300).await;
    deployment.arm_failover().await;
    let buy = async |n: u64| {
        sleep(millis(2 * n)).await;
        let id = format!("{n:03}");
        let is_reserved = insist(async || stock.reserve(&id, &id, 1).await).await == Reserved;
        is_reserved && insist(async || stock.confirm(&id).await).await == Confirmed
    };
    let failover = async {
        eventually("the sale is under way", async || counts(&stock).await[2] > 0).await;
        old.kill().await.unwrap();
        eventually("the replica takes over", async || new.info("role").await.as_deref() == Some("master")).await;
        // Nothing is confirmed until the new master has a replica.
        let replica = Server::builder().process().args(["--replicaof", "127.0.0.1", &new.addr().port().to_string()]);
        replica.start().await.unwrap()
    };
    let (told, _replica) =
        test_support::within(secs(90), "the sale", async { tokio::join!(join_all((0..400).map(buy)), failover) }).await;
    let told: Vec<_> = (0..400).filter(|&n| told[n]).map(|n| (format!("{n:03}"), Confirmed)).collect();
    assert_eq!(listed(&stock).await.into_iter().map(|one| (one.id, one.state)).collect::<Vec<_>>(), told);
    assert_eq!(counts(&stock).await, [0, 0, 300]);
}
