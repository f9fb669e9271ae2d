//! No reader waits for longer than a load or two, whatever the loads do.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use futures_util::future::join_all;
use redlatch::recipes::Json;
use test_support::{millis, within};
use tokio::time::{Instant, sleep};

use super::cache::{loading, reading};
use super::*;

on_each_store! {
    a_handle_with_no_stale_option_waits_for_the_load,
    readers_share_the_load_of_a_value_that_is_too_large_to_keep,
    a_load_that_reads_its_own_key_gets_an_error_at_once,
    every_reader_has_an_answer_after_two_failed_loads,
    readers_of_a_value_that_cannot_be_encoded_do_not_load_in_turn,
}

async fn a_handle_with_no_stale_option_waits_for_the_load(store: Store) {
    let (server, client) = store.start().await;
    let lenient = client.cache("page").stale_if_error(HOUR);
    lenient.clone().keep_for(millis(1)).set(&"expired".to_string()).await.unwrap();
    sleep(millis(5)).await;
    let load = loading(&lenient).await;
    let reader = reading(connect(&server.url()).await.cache("page"), "wrong".into());
    eventually("it waits, or has an answer", async || reader.is_finished() || server.has_queued(1).await).await;
    load.finish("new").await.unwrap().unwrap();
    assert_eq!(reader.await.unwrap(), "new");
}

async fn readers_share_the_load_of_a_value_that_is_too_large_to_keep(store: Store) {
    let (_server, client) = store.start().await;
    let cache = client.cache("page").fail_open().max_bytes(1);
    let load = loading(&cache).await;
    let readers: Vec<_> = (0..20).map(|_| reading(cache.clone(), "loaded again".into())).collect();
    eventually("all wait", async || client.stats().names.values().any(|name| name.waiting == 20)).await;
    load.finish("too large").await.unwrap().unwrap();
    for reader in readers {
        assert_eq!(reader.await.unwrap(), "too large");
    }
    assert_eq!(cache.get::<String>().await.unwrap(), None);
}

async fn a_load_that_reads_its_own_key_gets_an_error_at_once(store: Store) {
    let (server, client) = store.start().await;
    let other = connect(&server.url()).await;
    for inner in [client.cache("page"), client.cache("page").fail_open(), other.cache("page")] {
        let read_inner = async |_| inner.get_or_load(never_run).await.map(Result::unwrap);
        let through_another_key = async |_| client.cache("part").get_or_load(read_inner).await?;
        let read = within(secs(10), "the read", client.cache("page").get_or_load(through_another_key)).await;
        fails_saying(read.unwrap(), ErrorKind::InvalidInput, "its own key");
        server.all_released().await;
    }

    let load = async |_| {
        let _ = client.cache("b").get_or_load(never_run).await?;
        Ok::<_, redlatch::Error>(HashMap::<String, String>::new())
    };
    let read = within(secs(10), "the read", client.cache_many(["a", "b"]).get_or_load(load)).await;
    fails_saying(read.unwrap(), ErrorKind::InvalidInput, "its own key");
}

#[tokio::test(start_paused = true)]
async fn a_load_that_hangs_ends_after_a_minute() {
    let (cache, began) = (Client::in_memory().cache("page"), Instant::now());
    let hung = loading(&cache).await;
    let read = within(HOUR, "the read", cache.get_or_load(|_| text("second"))).await;
    assert_eq!((read.unwrap().unwrap(), began.elapsed().as_secs()), ("second".into(), 60));
    fails_saying(hung.task.await.unwrap(), ErrorKind::TimedOut, "load_timeout of 60 s");
}

#[tokio::test(start_paused = true)]
async fn a_load_that_is_no_longer_polled_gives_up_its_lock() {
    let cache = Client::in_memory().cache("page");
    let mut kept = Box::pin(cache.get_or_load(|_| pending::<Result<String, Infallible>>()));
    tokio::time::timeout(secs(1), &mut kept).await.unwrap_err();
    assert_eq!(within(secs(120), "the read", cache.get_or_load(|_| text("second"))).await.unwrap().unwrap(), "second");
}

async fn every_reader_has_an_answer_after_two_failed_loads(store: Store) {
    let (server, client) = store.start().await;
    let clients = [client, connect(&server.url()).await, connect(&server.url()).await];
    let first = loading(&clients[0].cache("page")).await;
    let loads = AtomicU32::new(0);
    let failing = async |_| {
        loads.fetch_add(1, SeqCst);
        Err::<String, _>("down")
    };
    let reads = join_all((0..99).map(async |n| clients[n % 3].cache("page").get_or_load(failing).await));
    let first_fails = async {
        let waiting = || clients.iter().flat_map(|client| client.stats().names).map(|(_, name)| name.waiting);
        eventually("all wait", async || waiting().sum::<usize>() == 99).await;
        first.suffer(Mishap::Fail).await;
    };
    let (reads, ()) = soon("the reads", async { tokio::join!(reads, first_fails) }).await;
    assert_eq!(loads.load(SeqCst), 1);
    for refused in reads.into_iter().filter(Result::is_err) {
        fails_saying(refused, ErrorKind::LoadFailed, "two loads");
    }
    assert_eq!(get(&clients[1].cache("page"), "loaded").await, "loaded", "a later reader loads");
}

async fn readers_of_a_value_that_cannot_be_encoded_do_not_load_in_turn(store: Store) {
    let (_server, client) = store.start().await;
    let (cache, began) = (client.cache("price").fail_open(), Instant::now());
    let load = async |_| {
        sleep(millis(500)).await;
        Ok::<_, Infallible>(Json(f64::NAN))
    };
    let reads = join_all((0..40).map(|_| cache.get_or_load(load))).await;
    assert!(reads.into_iter().all(|read| read.unwrap().unwrap().0.is_nan()));
    assert!(began.elapsed() < secs(10));
}

#[test]
fn the_deadline_holds_while_the_runtime_of_the_client_is_idle() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (idle, running) = (runtime(), runtime());
    let server = running.block_on(Server::start()).unwrap();
    let client = idle.block_on(Client::builder(server.url()).request_timeout(secs(60)).connect()).unwrap();
    let cache = client.cache("page").fail_open().max_wait(millis(500));
    let read = running.block_on(async { within(secs(10), "the read", cache.get_or_load(|_| text("loaded"))).await });
    assert_eq!(read.unwrap().unwrap(), "loaded");

    let client = idle.block_on(Client::builder(server.url()).request_timeout(secs(1)).connect()).unwrap();
    let read = running.block_on(async { within(secs(10), "the read", client.cache("page").get::<String>()).await });
    fails(read, ErrorKind::Unavailable);
}
