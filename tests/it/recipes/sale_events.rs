//! A sale's events reach each consumer in order and at least once, whatever becomes of the process that has them.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use futures_util::future::join_all;
use redlatch::Memory;
use redlatch::recipes::Reservation::Reserved;
use redlatch::recipes::{Event, EventKind, Sale, Terms};
use test_support::{Deployment, Topology, millis};
use tokio::time::{sleep, timeout};

use super::sale::{buy, opened};
use super::*;

on_each_store! {
    a_consumer_makes_carts_expire_and_a_failed_batch_comes_again,
    processes_take_turns_and_a_shutdown_hands_over_with_no_repeat,
    a_consumer_waits_for_a_sale_that_is_not_there_yet,
}

fn shirts() -> Terms {
    Terms::new().item("shirt", 5000).events_for("orders")
}

/// Consumes until the consumer has had every event.
pub(super) async fn drain(sale: &Sale, consumer: &str) -> Vec<Event> {
    let (had, events) = (RefCell::new(Vec::new()), sale.events(consumer));
    tokio::select! {
        ended = events.consume(async |batch, _| had.borrow_mut().extend(batch)) => panic!("{ended:?}"),
        () = eventually("it has had them all", async || sale.status().await.unwrap().behind[consumer] == 0) => {}
    }
    had.take()
}

async fn a_consumer_makes_carts_expire_and_a_failed_batch_comes_again(store: Store) {
    let (_server, client) = store.start().await;
    let sale = opened(&client, shirts().hold_for(millis(300))).await;
    assert_eq!(sale.reserve("a", "ada", [("shirt", 1)]).await.unwrap(), Reserved);
    let (had, events) = (RefCell::new(Vec::new()), sale.events("orders"));
    let work = async |batch: Vec<Event>, _| {
        had.borrow_mut().push(batch);
        if had.borrow().len() == 1 { Err("the database is down") } else { Ok(()) }
    };
    tokio::select! {
        ended = events.consume(work) => panic!("{ended:?}"),
        () = eventually("the expiry arrives", async || had.borrow().iter().skip(1).flatten().count() == 2) => {}
    }
    let had = had.take();
    assert!(had[1].starts_with(&had[0]));
    assert!(had[1..].concat().iter().map(|event| &event.kind).eq(&[EventKind::Reserved, EventKind::Expired]));
}

async fn processes_take_turns_and_a_shutdown_hands_over_with_no_repeat(store: Store) {
    let (server, client) = store.start().await;
    let sale = opened(&client, shirts()).await;
    let clients = [connect(&server.url()).await, connect(&server.url()).await];
    let (had, inside) = (RefCell::new(Vec::new()), Cell::new(None));
    let consume = async |number: usize| {
        let work = async |batch: Vec<Event>, lease: redlatch::Lease| {
            assert_eq!(inside.replace(Some(number)), None);
            sleep(millis(20)).await;
            had.borrow_mut().extend(batch.into_iter().map(|event| (event.id, lease.fence(), number)));
            inside.set(None);
        };
        clients[number].sale("noon").events("orders").consume(work).await.unwrap();
    };
    tokio::join!(consume(0), consume(1), async {
        for n in 0..1200 {
            assert_eq!(sale.reserve(&n.to_string(), "ada", [("shirt", 1)]).await.unwrap(), Reserved);
            if n == 600 {
                eventually("a batch is done", async || !had.borrow().is_empty()).await;
                let first = had.borrow()[0].2;
                clients[first].shutdown().await;
            }
        }
        eventually("all have arrived", async || had.borrow().len() >= 1200).await;
        join_all(clients.iter().map(Client::shutdown)).await;
    });
    let had = had.take();
    assert!(had.iter().map(|(id, ..)| id.parse::<u32>().unwrap()).eq(0..1200));
    assert!(had.is_sorted_by_key(|&(_, fence, _)| fence) && had[0].1 < had[1199].1 && had[0].2 != had[1199].2);
}

async fn a_consumer_waits_for_a_sale_that_is_not_there_yet(store: Store) {
    let (_server, client) = store.start().await;
    let (count, events) = (Cell::new(0), client.sale("noon").events("orders"));
    let mut consuming = Box::pin(events.consume(async |batch: Vec<Event>, _| count.set(count.get() + batch.len())));
    timeout(millis(100), &mut consuming).await.unwrap_err();
    buy(&opened(&client, shirts()).await, "a", "ada", 1).await;
    tokio::select! {
        ended = consuming => panic!("{ended:?}"),
        () = eventually("the events arrive", async || count.get() == 2) => {}
    }
}

#[tokio::test(start_paused = true)]
async fn a_consumer_goes_on_after_an_outage_and_a_lost_lock() {
    let (memory, count) = (Memory::new(), Cell::new(0));
    let sale = opened(&Client::connect(memory.clone()).await.unwrap(), shirts()).await;
    let events = sale.events("orders");
    let accidents = async {
        sleep(secs(1)).await;
        memory.set_available(false);
        sleep(secs(3600)).await;
        memory.set_available(true);
        sleep(secs(10)).await;
        assert!(memory.lose("__redlatch:consumer:orders@sale:noon"));
        buy(&sale, "a", "ada", 1).await;
        sleep(secs(2)).await;
    };
    tokio::select! {
        ended = events.consume(async |batch: Vec<Event>, _| count.set(count.get() + batch.len())) => panic!("{ended:?}"),
        () = accidents => assert_eq!(count.get(), 2),
    }
}

#[tokio::test]
async fn the_order_of_a_process_that_is_killed_in_its_batch_reaches_the_next() {
    if let Some(args) = child::role("worker") {
        let events = connect(&args[0]).await.sale("noon").events("orders");
        return events.consume(|_, lease| work_for_parent(lease)).await.unwrap();
    }
    let (server, client) = start().await;
    let sale = opened(&client, shirts()).await;
    buy(&sale, "a", "ada", 1).await;
    working_child(&server).await.kill();
    assert_eq!(drain(&sale, "orders").await[1].kind, EventKind::Confirmed);
}

#[tokio::test]
async fn the_stream_is_plain_to_read_and_goes_once_every_consumer_has_had_it() {
    let (server, client) = start().await;
    let unheard = client.sale("unheard");
    unheard.create(Terms::new().item("shirt", 1)).await.unwrap();
    buy(&unheard, "a", "ada", 1).await;
    assert!(server.keys("*:events:*").await.is_empty());

    let sale = opened(&client, shirts().item("red cap", 2).events_for("mail")).await;
    assert_eq!(sale.reserve("a", "ada", [("shirt", 1), ("red cap", 2)]).await.unwrap(), Reserved);
    let stream = &server.keys("*}:events:sale:noon").await[0];
    let mut entries: Vec<(String, HashMap<String, String>)> = server.query(&["XRANGE", stream, "-", "+"]).await;
    let (position, fields) = entries.remove(0);
    assert_eq!(
        ["type", "id", "buyer", "lines"].map(|name| &*fields[name]),
        ["reserved", "a", "ada", "red%20cap=2&shirt=1"]
    );
    for (consumer, left) in [("orders", 1), ("mail", 0)] {
        assert_eq!(drain(&sale, consumer).await[0].position, position);
        assert_eq!(server.query::<u64>(&["XLEN", stream]).await, left);
    }
}

#[tokio::test]
async fn an_event_is_not_given_before_the_replica_has_it() {
    let deployment = Deployment::start(Topology::Replicated).await;
    let connect = async |replicas| deployment.builder().min_replicas(replicas).connect().await.unwrap();
    let (hasty, careful) = (opened(&connect(0).await, shirts()).await, connect(1).await.sale("noon"));
    let (count, events) = (Cell::new(0), careful.events("orders"));
    let accident = async {
        buy(&hasty, "a", "ada", 1).await;
        eventually("the first events arrive", async || count.get() == 2).await;
        deployment.servers()[1].pause().await.unwrap();
        buy(&hasty, "b", "bob", 1).await;
        let master = &deployment.servers()[0];
        let reads = master.calls("xrange").await;
        eventually("the consumer has read them", async || master.calls("xrange").await > reads + 1).await;
        assert_eq!(count.get(), 2);
        deployment.servers()[1].resume().await.unwrap();
        eventually("the rest arrive", async || count.get() >= 4).await;
    };
    tokio::select! {
        ended = events.consume(async |batch: Vec<Event>, _| count.set(count.get() + batch.len())) => panic!("{ended:?}"),
        () = accident => {}
    }
}
