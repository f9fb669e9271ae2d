//! Loads that fail or hang, and values that cannot be used.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use futures_util::future::join_all;
use redlatch::recipes::Json;
use test_support::millis;
use tokio::time::sleep;

use super::cache::{loading, reading};
use super::*;

on_each_store! {
    the_last_value_covers_a_failed_or_slow_load_but_not_a_sound_one,
    a_value_that_changes_during_a_failing_load_does_not_cover_it,
    a_load_that_takes_too_long_is_dropped_and_another_caller_loads,
    after_a_failed_load_nobody_loads_for_a_while,
    with_fail_open_a_value_that_does_not_decode_is_replaced,
}

async fn failing_load(_: redlatch::Lease) -> Result<String, &'static str> {
    Err("down")
}

async fn make_stale(cache: &Cache, value: &str) {
    cache.clone().keep_for(millis(1)).set(&value.to_string()).await.unwrap();
    sleep(millis(5)).await;
}

async fn the_last_value_covers_a_failed_or_slow_load_but_not_a_sound_one(store: Store) {
    let (server, client) = store.start().await;
    let [cache, other] = [client, connect(&server.url()).await].map(|client| client.cache("page").stale_if_error(HOUR));
    make_stale(&cache, "last").await;
    assert_eq!(cache.get::<String>().await.unwrap(), None);
    assert_eq!(cache.get_or_load(failing_load).await.unwrap().unwrap(), "last");
    let hangs = |_| pending::<Result<String, Infallible>>();
    assert_eq!(cache.clone().load_timeout(millis(20)).get_or_load(hangs).await.unwrap().unwrap(), "last");
    assert_eq!(cache.clone().stale_if_error(millis(1)).get_or_load(failing_load).await.unwrap(), Err("down"));

    server.all_released().await;
    let load = loading(&cache).await;
    assert_eq!(get(&other.clone().max_wait(millis(20)), "wrong").await, "last");
    let patient = reading(other, "wrong".into());
    server.queued(1).await;
    load.finish("new").await.unwrap().unwrap();
    assert_eq!(patient.await.unwrap(), "new");

    make_stale(&cache, "last").await;
    cache.invalidate().await.unwrap();
    assert_eq!(cache.get_or_load(failing_load).await.unwrap(), Err("down"));
}

async fn a_value_that_changes_during_a_failing_load_does_not_cover_it(store: Store) {
    let (server, client) = store.start().await;
    let (cache, other) = (client.cache("page").stale_if_error(HOUR), connect(&server.url()).await.cache("page"));
    for cache in [cache.clone(), cache.fail_open()] {
        make_stale(&cache, "last").await;
        let invalidated = async |lease| {
            other.invalidate().await.unwrap();
            failing_load(lease).await
        };
        server.all_released().await;
        assert_eq!(cache.get_or_load(invalidated).await.unwrap(), Err("down"));

        make_stale(&cache, "last").await;
        let replaced = async |lease| {
            other.set(&"new".to_string()).await.unwrap();
            failing_load(lease).await
        };
        server.all_released().await;
        assert_eq!(cache.get_or_load(replaced).await.unwrap().unwrap(), "new");
    }
}

async fn a_load_that_takes_too_long_is_dropped_and_another_caller_loads(store: Store) {
    let (server, client) = store.start().await;
    let hung = loading(&client.cache("page").load_timeout(millis(300)).lock_ttl(HOUR)).await;
    assert_eq!(get(&connect(&server.url()).await.cache("page"), "second").await, "second");
    fails_saying(hung.task.await.unwrap(), ErrorKind::TimedOut, "load_timeout of 300 ms");
    assert!(hung.ending.is_closed());
}

async fn after_a_failed_load_nobody_loads_for_a_while(store: Store) {
    let (server, client) = store.start().await;
    let caches = [client, connect(&server.url()).await].map(|client| client.cache("page").fail_for(HOUR));
    let loads = AtomicU32::new(0);
    let failing = async |lease| {
        loads.fetch_add(1, SeqCst);
        sleep(millis(200)).await;
        failing_load(lease).await
    };
    let reads = soon("the reads", join_all((0..50).map(|n| caches[n % 2].get_or_load(failing)))).await;
    let (own, refused): (Vec<_>, Vec<_>) = reads.into_iter().partition(Result::is_ok);
    assert_eq!((loads.load(SeqCst), own.len()), (1, 1));
    for read in refused {
        fails(read, ErrorKind::LoadFailed);
    }
    caches[0].invalidate().await.unwrap();
    assert_eq!(get(&caches[1], "loaded").await, "loaded");

    let [cache, other] = caches.map(|cache| cache.stale_if_error(HOUR));
    make_stale(&cache, "last").await;
    assert_eq!(cache.get_or_load(failing_load).await.unwrap().unwrap(), "last");
    assert_eq!(other.get_or_load(never_run).await.unwrap().unwrap(), "last");
    make_stale(&cache, "last").await;
    assert_eq!(cache.fail_for(millis(100)).get_or_load(failing_load).await.unwrap().unwrap(), "last");
    eventually("the time is up", async || get(&other, "new").await == "new").await;
}

async fn with_fail_open_a_value_that_does_not_decode_is_replaced(store: Store) {
    let (_server, client) = store.start().await;
    let (cache, loads) = (client.cache("page").fail_open().local_for(HOUR), AtomicU32::new(0));
    get(&cache, "not a number").await;
    assert_eq!(cache.get::<Json<u32>>().await.unwrap(), None);
    let load = async |_| Ok::<_, Infallible>(Json(7 + loads.fetch_add(1, SeqCst)));
    let reads = join_all((0..20).map(|_| cache.get_or_load(load))).await;
    assert!(reads.into_iter().all(|read| read.unwrap() == Ok(Json(7))));
    assert_eq!(get(&client.cache("page"), "wrong").await, "7");
    assert_eq!(get(&client.cache("large").fail_open().max_bytes(1), "too large").await, "too large");
}

#[tokio::test]
async fn with_fail_open_other_data_in_the_key_is_a_miss_but_a_bad_option_is_not() {
    let (server, client) = start().await;
    let cache = client.cache("page").fail_open();
    get(&cache, "old").await;
    server.run(&["SET", &server.keys("*}:cache:page").await[0], "other"]).await;
    assert_eq!(get(&cache, "loaded").await, "loaded");
    for (cache, why) in [
        (cache.clone().local_for(Duration::MAX), "local_for must be"),
        (cache.clone().stale_if_error(Duration::MAX), "stale_if_error must be"),
        (cache.clone().fail_for(Duration::MAX), "fail_for must be"),
        (cache.clone().load_timeout(Duration::ZERO), "load_timeout must be"),
        (cache.clone().refresh_ahead(80.0), "refresh_ahead must be 0 to 1, not 80"),
    ] {
        fails_saying(cache.get_or_load(never_run).await, ErrorKind::InvalidInput, why);
    }
    fails_saying(
        Client::builder(server.url()).local_cache_bytes(64).connect_lazy(),
        ErrorKind::InvalidInput,
        "local_cache_bytes",
    );
}
