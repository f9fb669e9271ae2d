//! Memory follows the locks in use, not the names ever used.

use std::alloc::System;
use std::iter::repeat_n;
use std::sync::Arc;

use bytes::Bytes;
use cap::Cap;
use redlatch::testing::{Direction, Flow, Relay, Server};
use test_support::{Child, child};
use tokio::sync::Barrier;
use tokio::task::JoinSet;

use crate::contract::harness::*;
use crate::contract::leaks::use_names;

#[global_allocator]
pub static HEAP: Cap<System> = Cap::new(System, usize::MAX);

/// Names between two looks at the heap.
const STEP: usize = 2_500;
const CLUSTER_SLOTS: usize = 16_384;
/// Less than a byte and a half for each name of the shorter test.
const ALLOWED_GROWTH: usize = 128 * 1024;

#[tokio::test]
async fn a_hundred_thousand_names_leave_nothing_behind() {
    leaves_nothing_behind(100_000 / KINDS.len()).await;
}

#[tokio::test]
#[ignore = "wide"]
async fn a_hundred_thousand_names_of_each_kind_leave_nothing_behind() {
    leaves_nothing_behind(100_000).await;
}

/// The client has a process to itself, so that the heap counts nothing else.
async fn leaves_nothing_behind(names_of_each_kind: usize) {
    let steps = KINDS.iter().flat_map(|kind| repeat_n(kind, names_of_each_kind.div_ceil(STEP)));
    if let Some(args) = child::role("user") {
        return report_growth(&args[0], steps).await;
    }
    let _seats = take_seats(Plan::MUTEX).await;
    let server = Server::start().await.unwrap();
    let mut user = Child::spawn("user", &[&server.url()]);
    for kind in steps {
        let growth: usize = user.hear().await.parse().unwrap();
        assert!(growth < ALLOWED_GROWTH, "{growth} bytes are kept after {:?}", kind.label);
    }
    user.finish().await;
    let keys = server.keys("*").await;
    assert!(keys.len() <= CLUSTER_SLOTS, "{} keys", keys.len());
    assert!(keys.iter().all(|key| key.ends_with("}:fence")));
}

async fn report_growth(url: &str, steps: impl Iterator<Item = &Kind>) {
    let client = Client::builder(url).request_timeout(LONG).connect().await.unwrap();
    for kind in KINDS {
        use_names(&client, kind, 0..500).await;
    }
    let baseline = HEAP.allocated();
    for (kind, first) in steps.zip((STEP..).step_by(STEP)) {
        use_names(&client, kind, first..first + STEP).await;
        child::say(HEAP.allocated().saturating_sub(baseline));
    }
}

#[tokio::test]
async fn the_memory_of_a_crowd_is_given_back() {
    gives_back_the_memory_of_a_crowd(None).await;
}

/// A connection carries more requests at once when its round trip is long.
#[tokio::test]
async fn the_memory_of_a_crowd_is_given_back_on_a_slow_link() {
    gives_back_the_memory_of_a_crowd(Some(millis(10))).await;
}

async fn gives_back_the_memory_of_a_crowd(delay: Option<Duration>) {
    if let Some(args) = child::role("crowd") {
        let client = Client::builder(&args[0]).request_timeout(LONG).connect().await.unwrap();
        // Half of the tasks wait for one name until they are cancelled, and half take names of their own.
        let crowd = async |tasks: usize| {
            let blocker = client.mutex("hot").lock().await.unwrap();
            let mut waiters: JoinSet<_> = (0..tasks / 2).map(|_| client.rwlock("hot").write().lock()).collect();
            let takers: JoinSet<_> =
                (0..tasks / 2).map(|name| client.rwlock(name.to_string()).write().lock()).collect();
            takers.join_all().await.into_iter().for_each(|guard| drop(guard.unwrap()));
            assert_eq!(client.stats().names["hot"].waiting, tasks / 2);
            waiters.shutdown().await;
            blocker.release().await.unwrap();
        };
        crowd(500).await;
        let baseline = HEAP.allocated();
        crowd(20_000).await;
        return eventually("the heap shrinks", async || HEAP.allocated() < baseline + 4 * ALLOWED_GROWTH).await;
    }
    let _seats = take_seats(Plan::MUTEX.heavy()).await;
    let server = Server::start().await.unwrap();
    let relay = delay.map(|delay| {
        let relay = Relay::start(server.addr()).unwrap();
        relay.set(Direction::Replies, Flow::Delay(delay));
        relay
    });
    let url = relay.as_ref().map_or(server.url(), Relay::url);
    // The child's own wait for its heap comes on top of the time that its crowd takes.
    Child::spawn("crowd", &[&url]).finish_within(secs(120)).await;
}

#[tokio::test]
async fn the_memory_of_very_many_loads_at_once_is_given_back() {
    if let Some(args) = child::role("loader") {
        let client = Client::builder(&args[0]).request_timeout(LONG).ttl(10 * LONG).connect().await.unwrap();
        let load_together = async |keys: std::ops::Range<usize>| {
            let (all_loading, mut loads) = (Arc::new(Barrier::new(keys.len())), JoinSet::new());
            for key in keys {
                let (cache, all_loading) = (client.cache(key.to_string()).max_wait(10 * LONG), all_loading.clone());
                let load = async move |_| Ok::<_, ()>(all_loading.wait().await.is_leader().to_string());
                loads.spawn(async move { cache.get_or_load(load).await.unwrap().unwrap() });
            }
            loads.join_all().await;
        };
        load_together(0..100).await;
        let baseline = HEAP.allocated();
        load_together(100..8_100).await;
        // A cache uses several connections, each of which keeps some buffers.
        return eventually("the heap shrinks", async || HEAP.allocated() < baseline + 8 * ALLOWED_GROWTH).await;
    }
    let _seats = take_seats(Plan::MUTEX.heavy()).await;
    let server = Server::start().await.unwrap();
    Child::spawn("loader", &[&server.url()]).finish_within(secs(120)).await;
}

#[tokio::test]
async fn large_values_are_not_copied_while_they_wait_to_be_sent() {
    const VALUE: usize = 1 << 20;
    const KEYS: usize = 100;
    if let Some(args) = child::role("writer") {
        let relay = Relay::start(args[0].parse().unwrap()).unwrap();
        let client = Client::builder(relay.url()).request_timeout(10 * LONG).ttl(10 * LONG).connect().await.unwrap();
        // This opens the connection for large values.
        client.cache("other").invalidate().await.unwrap();
        let (value, all_working) = (Bytes::from(vec![7; VALUE]), Arc::new(Barrier::new(2 * KEYS + 1)));
        let (may_finish, mut writes) = (Arc::new(Barrier::new(2 * KEYS + 1)), JoinSet::new());
        let work = || {
            let (value, all_working, may_finish) = (value.clone(), all_working.clone(), may_finish.clone());
            async move {
                all_working.wait().await;
                may_finish.wait().await;
                Ok::<_, ()>(value)
            }
        };
        for key in (0..KEYS).map(|key| key.to_string()) {
            let (cache, order, load, submit) = (client.cache(&key), client.idempotent(&key), work(), work());
            writes.spawn(async move { drop(cache.get_or_load(move |_| load).await) });
            writes.spawn(async move { drop(order.run(|_| submit).await) });
        }
        all_working.wait().await;
        relay.set(Direction::Replies, Flow::Hold);
        let baseline = HEAP.allocated();
        may_finish.wait().await;
        eventually("the writes wait", async || client.stats().backlog > 2 * KEYS - 10).await;
        // The few that are on the connection have been copied.
        let growth = HEAP.allocated().saturating_sub(baseline);
        return assert!(growth < 40 * VALUE, "the heap grew by {growth} bytes");
    }
    let _seats = take_seats(Plan::MUTEX).await;
    let server = Server::start().await.unwrap();
    Child::spawn("writer", &[&server.addr().to_string()]).finish_within(secs(120)).await;
}

#[tokio::test]
async fn the_memory_for_one_large_value_is_given_back() {
    if let Some(args) = child::role("reader") {
        let client = Client::builder(&args[0]).request_timeout(LONG).connect().await.unwrap();
        let write_and_read = async |key: &str, size: usize| {
            let work = async |_| Ok::<_, ()>(vec![7u8; size]);
            for _ in 0..2 {
                client.cache(key).get_or_load(work).await.unwrap().unwrap();
                client.idempotent(key).run(work).await.unwrap().unwrap().into_value().unwrap();
            }
        };
        write_and_read("small", 20_000).await;
        let baseline = HEAP.allocated();
        write_and_read("large", 16 << 20).await;
        return eventually("the heap shrinks", async || HEAP.allocated() < baseline + (1 << 20)).await;
    }
    let _seats = take_seats(Plan::MUTEX).await;
    let server = Server::start().await.unwrap();
    Child::spawn("reader", &[&server.url()]).finish_within(secs(120)).await;
}

#[tokio::test]
async fn local_copies_stay_within_their_bytes_at_ten_times_as_many_keys() {
    const BOUND: usize = 2 << 20;
    if let Some(args) = child::role("reader") {
        let client = Client::builder(&args[0]).local_cache_bytes(BOUND).request_timeout(LONG).connect().await.unwrap();
        let read = async |keys: std::ops::Range<usize>, local_for| {
            let cache = client.cache_many(keys.map(|key| key.to_string())).keep_for(secs(600)).local_for(local_for);
            let load =
                async |keys: Vec<String>| Ok::<_, ()>(keys.into_iter().map(|key| (key, vec![0u8; 1024])).collect());
            cache.get_or_load(load).await.unwrap().unwrap();
        };
        read(0..64, Duration::ZERO).await;
        let baseline = HEAP.allocated();
        for first in (64..10 * BOUND / 1024).step_by(64) {
            read(first..first + 64, secs(600)).await;
        }
        return assert!((BOUND / 2..BOUND).contains(&(HEAP.allocated() - baseline)), "{}", HEAP.allocated() - baseline);
    }
    let _seats = take_seats(Plan::MUTEX).await;
    let server = Server::start().await.unwrap();
    let reader = Child::spawn("reader", &[&server.url()]);
    reader.finish_within(secs(120)).await;
}

#[tokio::test]
async fn listing_takes_no_memory_for_the_records_that_it_passes() {
    if let Some(args) = child::role("lister") {
        let client = Client::builder(&args[0]).request_timeout(LONG).connect().await.unwrap();
        let _held = client.all((0..10).map(|number| number.to_string())).lock().await.unwrap();
        // The names of the records alone are 10 MB. An allocation past the limit ends the process.
        HEAP.set_limit(HEAP.allocated() + (3 << 20)).unwrap();
        assert_eq!(client.list("*").await.unwrap().len(), 10);
        assert!(client.deadlocks().await.unwrap().is_empty());
        return child::say("listed");
    }
    let server = Server::start().await.unwrap();
    let fill = "for n = 1, 100000 do redis.call('HSET', ARGV[1] .. n, 'head', '') end";
    let record = format!("lock:__redlatch:{{1}}:idempotent:{}", "k".repeat(64));
    server.run(&["EVAL", fill, "0", &record]).await;
    let mut lister = Child::spawn("lister", &[&server.url()]);
    lister.expect("listed").await;
    lister.finish().await;
}
