//! More requests than fit on a connection.

use std::convert::Infallible;

use bytes::Bytes;
use redlatch::Builder;
use redlatch::recipes::Submission;
use redlatch::testing::{Direction, Flow, Relay};
use test_support::{relayed, relayed_with};
use tokio::sync::oneshot;

use super::*;

const MEGABYTE: usize = 1_000_000;

/// The quickest round trip decides how much a connection carries, and on a busy machine the first few are slow.
async fn learn_the_round_trip(client: &Client) {
    for _ in 0..200 {
        client.inspect("x").await.unwrap();
    }
}

#[tokio::test]
async fn a_short_lease_is_kept_while_very_many_free_names_are_taken() {
    let _seats = take_seats(Plan::MUTEX.heavy()).await;
    let server = Server::builder().process().start().await.unwrap();
    let (relay, client) = relayed(&server).await;
    learn_the_round_trip(&client).await;
    relay.set(Direction::Requests, Flow::Delay(millis(200)));
    let (lease, mut tasks) = (secs(3), JoinSet::new());
    let guard = client.mutex("kept").ttl(lease).lock().await.unwrap();
    for name in 0..15_000 {
        tasks.spawn(client.rwlock(name.to_string()).write().ttl(LONG).try_lock());
        if name % 100 == 0 {
            // This lets the tasks so far make their requests. The wait is to be on the connection, not in the runtime.
            tokio::spawn(async {}).await.unwrap();
        }
    }
    // A renewal that went to the end of the backlog would come too late.
    tokio::time::sleep(lease).await;
    let backlog = client.stats().backlog;
    assert!(backlog > 1000, "after a whole lease the backlog was only {backlog}");
    relay.restore();
    let taken = tasks.join_all().await;
    assert!(taken.iter().all(|taken| matches!(taken, Ok(Some(_)))), "{:?}", taken.iter().find(|taken| taken.is_err()));
    guard.release().await.unwrap();
}

/// A patient client whose requests pile up until the relay passes them on.
async fn behind_a_held_link() -> (Server, Relay, Client) {
    let server = Server::builder().process().start().await.unwrap();
    // After a sixth of the lease at stake, the connection counts as silent, and its backlog is kept for the next one.
    let patient = |client: Builder| client.request_timeout(10 * LONG).ttl(10 * LONG).waiter_lease(10 * LONG);
    let (relay, client) = relayed_with(&server, patient).await;
    learn_the_round_trip(&client).await;
    relay.set(Direction::Requests, Flow::Hold);
    (server, relay, client)
}

#[tokio::test]
async fn asks_whose_callers_have_gone_are_never_sent() {
    let (server, relay, client) = behind_a_held_link().await;
    let mut tasks: JoinSet<_> = (0..3000).map(|name| client.mutex(name.to_string()).lock()).collect();
    eventually("most are in the backlog", async || client.stats().backlog == 3000 - 128).await;

    tasks.shutdown().await;
    eventually("only the releases of those sent are left", async || client.stats().backlog == 128).await;
    relay.restore();
    soon("the shutdown", client.shutdown()).await;
    // Each of those sent sets its lock, and each script call sets a fence counter.
    assert!((128 + 1..=2 * 128).contains(&server.calls("set").await));
    assert!(server.keys("*").await.iter().all(|key| key.ends_with(":fence")));
}

#[tokio::test]
async fn a_backlog_behind_a_silent_server_fails_as_unavailable() {
    let server = Server::builder().process().start().await.unwrap();
    let (relay, client) = relayed_with(&server, |client| client.request_timeout(millis(400))).await;
    relay.set(Direction::Both, Flow::Hold);
    let tries = soon("the answers", join_all((0..1000).map(|name| client.mutex(name.to_string()).try_lock()))).await;
    assert!(tries.into_iter().all(|tried| tried.unwrap_err().kind() == ErrorKind::Unavailable));
}

/// A client whose every round trip takes 50 ms, with a backlog that lasts for some seconds.
async fn behind_a_backlog() -> (Server, Relay, Client, JoinSet<impl Sized>) {
    // The link is held at first, or on a busy machine the backlog would drain as fast as it is made.
    let (server, relay, client) = behind_a_held_link().await;
    let tasks: JoinSet<_> = (0..20_000).map(|name| client.mutex(name.to_string()).try_lock()).collect();
    // The tasks make their requests first. `stats` goes through every name, and polling it would leave them little time.
    tokio::spawn(async {}).await.unwrap();
    eventually("there is a backlog", async || client.stats().backlog > 18_000).await;
    let whole = client.stats().backlog;
    relay.set(Direction::Requests, Flow::Delay(millis(50)));
    eventually("the backlog moves", async || client.stats().backlog < whole).await;
    (server, relay, client, tasks)
}

#[tokio::test]
async fn waits_that_end_in_a_moving_backlog_are_no_errors() {
    let _seats = take_seats(Plan::MUTEX.heavy()).await;
    let (_server, _relay, client, _tasks) = behind_a_backlog().await;
    let waits = join_all([1000, 1000, 1200].map(|wait| client.mutex("x").try_lock_for(millis(wait)))).await;
    // A later one may be granted, since it carries on the first one's request at a higher rank.
    assert!(matches!(waits[..], [Ok(None), Ok(_), Ok(_)]), "{waits:?}");
}

#[tokio::test]
async fn a_wait_in_a_backlog_that_stops_moving_is_unavailable() {
    let _seats = take_seats(Plan::MUTEX.heavy()).await;
    let (server, relay, client, _tasks) = behind_a_backlog().await;
    // The server is asked how far it is, since `stats` would take much of the wait on a busy machine.
    let before = server.calls("set").await;
    let wait = tokio::spawn(client.mutex("x").try_lock_for(secs(5)));
    // Each grant makes two or three calls, so this is more than the connection had carried when the wait began.
    eventually("the backlog moves", async || server.calls("set").await > before + 1000).await;
    relay.set(Direction::Both, Flow::Hold);
    assert_eq!(wait.await.unwrap().unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test]
async fn duplicates_replay_a_large_result_from_a_few_reads() {
    let _seats = take_seats(Plan::MUTEX.heavy()).await;
    let (server, client) = server_and_client().await;
    let ((finish, finished), order) = (oneshot::channel(), client.idempotent("order").max_wait(PATIENCE));
    let first = order.clone();
    let first = tokio::spawn(async move { first.run(|_| finished).await });
    eventually("the work runs", async || !client.list("__redlatch:*").await.unwrap().is_empty()).await;
    let mut duplicates = JoinSet::new();
    for order in vec![order; 500] {
        duplicates.spawn(async move { order.run(|_| async { Err::<Bytes, _>("it ran twice") }).await });
    }
    until_waiting(&client, "__redlatch:idempotent:order", 500).await;

    let result = Bytes::from(vec![7; MEGABYTE]);
    finish.send(result.clone()).unwrap();
    assert!(first.await.unwrap().unwrap().unwrap() == Submission::Ran(result.clone()));
    for replay in duplicates.join_all().await {
        assert!(replay.unwrap().unwrap() == Submission::Replayed(result.clone()));
    }
    let sent: usize = server.info("total_net_output_bytes").await.unwrap().parse().unwrap();
    assert!(sent < 25 * MEGABYTE, "Redis sent {sent} bytes");
}

#[tokio::test]
async fn many_large_results_at_once_are_all_recorded() {
    let _seats = take_seats(Plan::MUTEX.heavy()).await;
    let (server, client) = server_and_client().await;
    let (result, mut tasks) = (Bytes::from(vec![7; MEGABYTE]), JoinSet::new());
    for key in 0..400 {
        let (order, result) = (client.idempotent(key.to_string()), result.clone());
        tasks.spawn(async move { order.run(|_| async { Ok::<_, Infallible>(result) }).await });
    }
    assert!(tasks.join_all().await.into_iter().all(|outcome| matches!(outcome.unwrap(), Ok(Submission::Ran(_)))));
    soon("the records are stored", client.shutdown()).await;
    assert_eq!(server.keys("*}:idempotent:*").await.len(), 400);
    let used: usize = server.info("used_memory").await.unwrap().parse().unwrap();
    assert!(used > 400 * MEGABYTE, "some results were not kept");
}

#[tokio::test]
async fn a_server_that_is_only_slow_keeps_its_connection() {
    let server = Server::builder().process().start().await.unwrap();
    let (relay, client) = relayed_with(&server, |client| client.request_timeout(secs(10))).await;
    let lock = client.mutex("job").ttl(secs(12));
    lock.lock().await.unwrap().release().await.unwrap();
    let oldest_connection =
        async || server.query::<String>(&["CLIENT", "LIST"]).await.split(' ').next().map(String::from);
    let (connection, probes) = (oldest_connection().await, server.calls("publish").await);
    // A replacement is dialled after 2 s of silence, and is just as slow.
    relay.set(Direction::Replies, Flow::Delay(secs(3)));
    lock.lock().await.unwrap().release().await.unwrap();
    assert!(server.calls("publish").await > probes, "a replacement probes the server");
    assert_eq!(oldest_connection().await, connection);
}
