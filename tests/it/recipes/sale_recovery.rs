//! A sale that may have gone back in time stops, one that has only moved does not, and a rebuild makes it whole.

use std::cell::{Cell, RefCell};
use std::time::SystemTime;

use redlatch::recipes::Reservation::*;
use redlatch::recipes::{Adjustment, Booking, Event, EventKind, Order, Sale, SalePhase, Terms};
use test_support::{Deployment, SlotMove, Topology, millis};
use tokio::time::{Instant, sleep};

use super::sale::{buy, counts, opened};
use super::sale_events::drain;
use super::*;

on_each_store! {
    a_rebuild_keeps_the_paid_ids_the_refunds_and_the_limits,
    a_rebuild_reads_only_once_the_consumer_has_finished_and_keeps_what_that_has_not_had,
    a_rebuild_that_fails_leaves_the_old_ledger_closed,
    a_rebuild_keeps_undelivered_refunds_and_write_offs_and_their_consumer,
    a_rebuild_gives_up_if_the_sale_is_resumed_under_it,
    a_stock_is_rebuilt_with_its_stored_options,
}

fn shirts() -> Terms {
    Terms::new().item("shirt", 100).limit_per_buyer(3)
}

async fn no_orders() -> Result<[Order; 0], Infallible> {
    Ok([])
}

async fn assert_is_stopped(sale: &Sale) {
    for refused in [
        sale.reserve("new", "cy", [("shirt", 1)]).await.map(drop),
        sale.confirm("a", [("shirt", 1)]).await.map(drop),
        sale.adjust("more", "shirt", 1).await.map(drop),
        sale.counts("shirt").await.map(drop),
        sale.get("a").await.map(drop),
        sale.create(shirts()).await.map(drop),
    ] {
        fails_saying(refused, ErrorKind::Stopped, "rebuild");
    }
}

#[tokio::test]
async fn a_restart_from_a_snapshot_stops_the_sale_even_for_a_new_client() {
    // A master that has had a replica notes a second replication id when it restarts, as a promoted one does.
    let deployment = Deployment::start(Topology::Replicated).await;
    let server = &deployment.servers()[0];
    let client = connect(&server.url()).await;
    let sale = opened(&client, shirts()).await;
    buy(&sale, "a", "ada", 1).await;
    server.run(&["SAVE"]).await;
    buy(&sale, "b", "bob", 1).await;
    deployment.servers()[1].kill().await.unwrap();
    server.restart().await.unwrap();

    let fresh = connect(&server.url()).await.sale("noon");
    assert_is_stopped(&fresh).await;
    assert_eq!(fresh.status().await.unwrap().phase, SalePhase::Stopped);
    assert_eq!([fresh.resume().await.unwrap(), fresh.resume().await.unwrap()], [true, false]);
    // The client that saw the lost sale does not stop it again, since its loss has been accepted.
    assert_eq!(counts(&sale, "shirt").await, [99, 0, 1, 0]);
}

#[tokio::test]
async fn a_restart_with_an_append_only_file_stops_nothing() {
    let server = Server::builder().args(["--appendonly", "yes"]).start().await.unwrap();
    let sale = opened(&connect(&server.url()).await, shirts()).await;
    buy(&sale, "a", "ada", 1).await;
    server.restart().await.unwrap();
    buy(&sale, "b", "bob", 1).await;
    assert_eq!(counts(&sale, "shirt").await, [98, 0, 2, 0]);
}

#[tokio::test]
async fn a_restart_with_nothing_does_not_open_the_sale_afresh() {
    let (server, client) = start().await;
    let (opens_at, timed) = (SystemTime::now() + secs(2), client.sale("timed"));
    timed.create(shirts().opens_at(opens_at)).await.unwrap();
    let sale = opened(&client, shirts()).await;
    eventually("it opens", async || timed.reserve("a", "ada", [("shirt", 1)]).await.unwrap() == Reserved).await;
    server.restart().await.unwrap();

    fails_saying(sale.create(shirts()).await, ErrorKind::Stopped, "has lost the sale");
    let fresh = connect(&server.url()).await;
    fails_saying(
        fresh.sale("timed").create(shirts().opens_at(opens_at)).await,
        ErrorKind::Stopped,
        "opens_at has passed",
    );
    // A new client cannot know. The next call of one that does know stops what that has made.
    assert!(fresh.sale("noon").create(shirts()).await.unwrap());
    assert_is_stopped(&sale).await;
    assert_is_stopped(&fresh.sale("noon")).await;

    // A removal says that beginning afresh is meant.
    assert!(!fresh.sale("timed").remove().await.unwrap() && timed.create(shirts()).await.unwrap());
    assert!(fresh.sale("noon").remove().await.unwrap() && fresh.sale("noon").create(shirts()).await.unwrap());
    buy(&sale, "a", "ada", 1).await;
}

#[tokio::test]
async fn a_sale_whose_time_is_up_can_be_made_again() {
    let (server, client) = start().await;
    let sale = opened(&client, shirts().keep_for(millis(300)).events_for("orders")).await;
    let _ = sale.reserve("a", "ada", [("shirt", 1)]).await;
    eventually("all its keys expire", async || server.keys("*sale:noon").await.is_empty()).await;
    assert!(connect(&server.url()).await.sale("noon").create(shirts()).await.unwrap());
    buy(&sale, "a", "ada", 1).await;
}

#[tokio::test]
async fn new_changes_do_not_hide_those_that_a_failover_has_lost() {
    let deployment = Deployment::start(Topology::Replicated).await;
    let [master, replica] = deployment.servers() else { unreachable!() };
    let witness = Client::builder(master.url()).min_replicas(0).connect().await.unwrap().sale("noon");
    buy(&opened(&connect(&master.url()).await, shirts()).await, "a", "ada", 1).await;
    replica.run(&["REPLICAOF", "NO", "ONE"]).await;
    buy(&witness, "lost", "bob", 1).await;

    let promoted = connect(&replica.url()).await.sale("noon");
    for id in ["b", "c", "d"] {
        buy(&promoted, id, id, 1).await;
    }
    // The witness's server now takes the promoted one's data, and is promoted in its turn.
    master.run(&["REPLICAOF", "127.0.0.1", &replica.addr().port().to_string()]).await;
    eventually("it has the data", async || master.info("master_link_status").await.as_deref() == Some("up")).await;
    master.run(&["REPLICAOF", "NO", "ONE"]).await;
    buy(&connect(&master.url()).await.sale("noon"), "e", "eve", 1).await;
    assert_is_stopped(&witness).await;
}

#[tokio::test]
async fn a_move_of_its_slot_stops_nothing() {
    let cluster = Deployment::start(Topology::Cluster).await;
    let sale = opened(&cluster.builder().connect().await.unwrap(), shirts().events_for("orders")).await;
    let key = "lock:__redlatch:sale:noon";
    for (number, to) in cluster.servers().iter().enumerate() {
        if cluster.server_of(key).await.addr() != to.addr() {
            SlotMove::begin(&cluster, key, to).await.finish().await;
        }
        buy(&sale, &number.to_string(), "ada", 1).await;
        eventually("the cluster agrees", async || cluster.server_of(key).await.addr() == to.addr()).await;
    }
    assert_eq!(drain(&sale, "orders").await.len(), 6);
}

async fn a_rebuild_keeps_the_paid_ids_the_refunds_and_the_limits(store: Store) {
    let (_server, client) = store.start().await;
    let (sale, terms) = (client.sale("noon"), shirts().item("cap", 2000).item_limit("cap", 1));
    let crowd = (0..1500).map(|n| Order::new(n.to_string(), n.to_string(), [("cap", 1)]));
    let orders = crowd.chain([Order::new("a", "ada", [("shirt", 3)]).refund("one", [("shirt", 1)])]);
    sale.rebuild(terms, async || Ok::<_, Infallible>(orders)).await.unwrap();
    assert_eq!([counts(&sale, "shirt").await, counts(&sale, "cap").await], [[98, 0, 2, 0], [500, 0, 1500, 0]]);
    assert_eq!(sale.confirm("a", [("shirt", 3)]).await.unwrap(), Confirmed);
    assert_eq!(sale.refund("a", "one", [("shirt", 1)]).await.unwrap(), Refunded);
    assert_eq!(sale.reserve("b", "ada", [("shirt", 2)]).await.unwrap(), OverLimit);
    assert_eq!(sale.reserve("b", "1499", [("cap", 1)]).await.unwrap(), OverLimit);
    buy(&sale, "b", "ada", 1).await;
    assert_eq!(sale.of_buyer("ada").await.unwrap().len(), 2);
}

async fn a_rebuild_reads_only_once_the_consumer_has_finished_and_keeps_what_that_has_not_had(store: Store) {
    let (_server, client) = store.start().await;
    let terms = shirts().events_for("orders");
    let sale = opened(&client, terms.clone()).await;
    buy(&sale, "a", "ada", 1).await;
    let (database, has_begun, last_fence) = (RefCell::new(Vec::new()), Cell::new(false), Cell::new(None));
    let store_orders = async |batch: Vec<Event>, lease: redlatch::Lease| {
        assert!(last_fence.replace(Some(lease.fence())) <= Some(lease.fence()));
        if !has_begun.replace(true) {
            eventually("the sale is closed", async || sale.counts("shirt").await.is_err()).await;
            sleep(millis(100)).await;
        }
        let confirmed = batch.into_iter().filter(|event| event.kind == EventKind::Confirmed);
        database.borrow_mut().extend(confirmed.map(|event| (event.id, event.buyer, event.lines)));
    };
    let read_orders = async |fences: redlatch::recipes::Fences| {
        assert!(last_fence.replace(Some(fences["orders"])) < Some(fences["orders"]));
        assert_eq!(database.borrow().len(), 1);
        fails_saying(sale.reserve("c", "cy", [("shirt", 1)]).await, ErrorKind::Stopped, "being rebuilt");
        Ok::<_, Infallible>(database.borrow().clone())
    };
    let rebuild = async {
        eventually("the consumer is at work", async || has_begun.get()).await;
        buy(&sale, "b", "bob", 2).await;
        assert_eq!(sale.reserve("unpaid", "cy", [("shirt", 3)]).await.unwrap(), Reserved);
        sale.rebuild_fenced(terms, read_orders).await.unwrap();
        eventually("the second order arrives", async || database.borrow().len() == 2).await;
    };
    let events = sale.events("orders");
    tokio::select! {
        ended = events.consume(store_orders) => panic!("{ended:?}"),
        () = rebuild => assert_eq!(counts(&sale, "shirt").await, [97, 0, 3, 0]),
    }
}

#[tokio::test(start_paused = true)]
async fn a_rebuild_of_a_lost_sale_waits_out_a_consumer_whose_lock_was_lost_with_it() {
    let (sale, began) = (Client::in_memory().sale("noon"), Instant::now());
    let read_orders = || {
        assert!(began.elapsed() >= secs(5));
        no_orders()
    };
    sale.rebuild(shirts().events_for("orders"), read_orders).await.unwrap();
}

async fn a_rebuild_that_fails_leaves_the_old_ledger_closed(store: Store) {
    let (_server, client) = store.start().await;
    let sale = opened(&client, shirts()).await;
    buy(&sale, "a", "ada", 1).await;
    let unread = sale.rebuild(shirts(), async || Err::<[Order; 0], _>("no database")).await;
    fails_saying(unread, ErrorKind::LoadFailed, "stays closed: no database");
    let one = || Order::new("a", "ada", [("shirt", 1)]);
    for (orders, why) in [
        (vec![one(), one()], "given twice"),
        (vec![Order::new("a", "ada", [("hat", 1)])], "no item \"hat\""),
        (vec![Order::new("a", "ada", [("shirt", 0)])], "the order \"a\" cannot be loaded: units must be"),
        (vec![one().refund("r", [("shirt", 2)])], "more units"),
    ] {
        fails_saying(sale.rebuild(shirts(), async || Ok::<_, Infallible>(orders)).await, ErrorKind::InvalidInput, why);
    }
    assert_is_stopped(&sale).await;
    assert!(sale.resume().await.unwrap());
    assert_eq!(counts(&sale, "shirt").await, [99, 0, 1, 0]);
}

#[tokio::test]
async fn wherever_a_rebuild_is_cut_off_no_part_of_the_sale_is_served_and_the_next_ends_it() {
    let (_server, client) = start().await;
    let (sale, terms) = (client.sale("noon"), Terms::new().item("shirt", 1000));
    let orders =
        |count| async move { Ok::<_, Infallible>((0..count).map(|n: u64| (n.to_string(), "ada", [("shirt", 1)]))) };
    for point in 0.. {
        sale.rebuild(terms.clone(), || orders(1)).await.unwrap();
        let ended = crate::contract::harness::cancel_at(point, sale.rebuild(terms.clone(), || orders(700))).await;
        let _ = sale.resume().await;
        match sale.counts("shirt").await {
            Ok(counts) => assert!([1, 700].contains(&counts.sold), "{counts:?}"),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Stopped),
        }
        if ended.is_some() {
            return assert!(point > 6);
        }
    }
}

async fn a_rebuild_keeps_undelivered_refunds_and_write_offs_and_their_consumer(store: Store) {
    let (_server, client) = store.start().await;
    let terms = shirts().events_for("orders");
    let sale = opened(&client, terms.clone()).await;
    buy(&sale, "a", "ada", 1).await;
    sale.adjust("lorry", "shirt", 20).await.unwrap();
    drain(&sale, "orders").await;
    assert_eq!(sale.refund("a", "first", [("shirt", 1)]).await.unwrap(), Refunded);
    assert!(sale.adjust("damp", "shirt", -5).await.unwrap() && sale.adjust("new", "cap", 2).await.unwrap());
    assert_eq!(sale.reserve("b", "bob", [("cap", 1)]).await.unwrap(), Reserved);
    assert_eq!(sale.confirm("b", [("cap", 1)]).await.unwrap(), Confirmed);

    fails_saying(
        sale.rebuild(shirts(), no_orders).await,
        ErrorKind::InvalidInput,
        "\"orders\", which has yet to get 5",
    );
    let database: [Booking; 2] = [("a", "ada", [("shirt", 1)]).into(), Adjustment::new("lorry", "shirt", 20).into()];
    sale.rebuild_fenced(terms, async |_| Ok::<_, Infallible>(database)).await.unwrap();
    assert!(!sale.adjust("lorry", "shirt", 20).await.unwrap() && !sale.adjust("damp", "shirt", -5).await.unwrap());
    fails(sale.refund("a", "second", [("shirt", 1)]).await, ErrorKind::InvalidInput);
    assert_eq!([counts(&sale, "shirt").await, counts(&sale, "cap").await], [[115, 0, 0, 0], [1, 0, 1, 0]]);
    assert_eq!(drain(&sale, "orders").await.len(), 6);
}

async fn a_rebuild_gives_up_if_the_sale_is_resumed_under_it(store: Store) {
    let (_server, client) = store.start().await;
    let terms = shirts().events_for("orders");
    let sale = opened(&client, terms.clone()).await;
    buy(&sale, "a", "ada", 1).await;
    let (has_begun, events) = (Cell::new(false), sale.events("orders"));
    let resume = async |_, _| {
        has_begun.set(true);
        eventually("it resumes the closed sale", async || sale.resume().await.unwrap()).await;
    };
    let rebuild = async {
        eventually("the consumer is at work", async || has_begun.get()).await;
        soon("the rebuild ends", sale.rebuild(terms, no_orders)).await
    };
    tokio::select! {
        ended = events.consume(resume) => panic!("{ended:?}"),
        rebuilt = rebuild => drop(fails_saying(rebuilt, ErrorKind::Conflict, "resumed")),
    }
}

async fn a_stock_is_rebuilt_with_its_stored_options(store: Store) {
    let (_server, client) = store.start().await;
    client.stock("sku").limit_per_buyer(1).events_for("orders").create(5).await.unwrap();
    client.stock("sku").rebuild(5, no_orders).await.unwrap();
    let status = client.stock("sku").status().await.unwrap();
    assert_eq!((status.limit_per_buyer, status.behind["orders"]), (Some(1), 1));
}
