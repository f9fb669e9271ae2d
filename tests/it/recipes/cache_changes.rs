//! `get`, `set`, local copies, and loads in the background.

use futures_util::future::join_all;
use redlatch::Memory;
use redlatch::testing::{Direction, Flow};
use test_support::millis;
use tokio::time::{Instant, sleep, timeout};

use super::cache::{loading, reading};
use super::*;

on_each_store! {
    set_replaces_a_value_and_overtakes_a_load,
    set_gets_its_turn_among_readers_that_keep_coming,
    own_changes_show_at_once_and_those_of_others_by_message,
    a_load_that_was_overtaken_leaves_no_copy,
    a_spawned_load_fills_the_cache_for_callers_that_gave_up,
}

async fn set(cache: &Cache, value: &str) {
    soon("a set", cache.set(&value.to_string())).await.unwrap();
}

async fn set_replaces_a_value_and_overtakes_a_load(store: Store) {
    let (server, client) = store.start().await;
    let (cache, other) = (client.cache("page"), connect(&server.url()).await.cache("page"));
    let load = loading(&cache).await;
    assert_eq!(peek(&other).await, None);
    set(&other, "set").await;
    assert_eq!(load.finish("old").await.unwrap().unwrap(), "old");
    assert_eq!(get(&cache, "wrong").await, "set");

    join_all((0..20).map(|n| set([&cache, &other][n % 2], "many"))).await;
    set(&cache, "last").await;
    assert_eq!(peek(&other).await.as_deref(), Some("last"));
}

#[tokio::test]
async fn a_late_copy_of_a_set_does_not_undo_an_invalidation() {
    let (server, direct) = start().await;
    let relay = Relay::start(server.addr()).unwrap();
    let cache = Client::builder(relay.url()).request_timeout(secs(60)).connect_lazy().unwrap().cache("page");
    // The server learns the script, and the connection for large values opens first, so that it alone is held up.
    set(&direct.cache("other"), "").await;
    direct.cache("other").invalidate().await.unwrap();
    cache.invalidate().await.unwrap();
    relay.set_open(Direction::Requests, Flow::Hold);
    let late = tokio::spawn(cache.set(&"late".repeat(5000)));
    eventually("it has the lock", async || server.exists("lock:__redlatch:cache:page").await).await;
    // Another `set` overtakes it, and is itself invalidated.
    set(&direct.cache("page"), "newer").await;
    direct.cache("page").invalidate().await.unwrap();
    late.abort();
    let mut listener = redis::Client::open(server.url()).unwrap().get_async_pubsub().await.unwrap();
    listener.psubscribe("*").await.unwrap();
    relay.restore();
    // A value that is stored is announced on its own channel first. This is the invalidation for the cancelled call.
    let first = soon("a message", futures_util::StreamExt::next(&mut listener.on_message())).await.unwrap();
    assert_eq!(
        (first.get_channel_name(), first.get_payload_bytes()),
        ("lock:__redlatch:cache", &b"rl1 changed cache:page"[..])
    );
    assert_eq!(peek(&direct.cache("page")).await, None);
}

async fn own_changes_show_at_once_and_those_of_others_by_message(store: Store) {
    let (server, client) = store.start().await;
    let (copied, other) =
        (client.cache("page").keep_for(HOUR).local_for(HOUR), connect(&server.url()).await.cache("page"));
    assert_eq!(get(&copied, "first").await, "first");
    set(&client.cache("page"), "own").await;
    assert_eq!(get(&copied, "wrong").await, "own");
    client.cache_many(["page"]).invalidate().await.unwrap();
    assert_eq!(get(&copied, "second").await, "second");

    set(&other, "theirs").await;
    eventually("the copy is dropped", async || get(&copied, "wrong").await == "theirs").await;
    other.invalidate().await.unwrap();
    eventually("the copy is dropped", async || get(&copied, "third").await == "third").await;
}

async fn a_load_that_was_overtaken_leaves_no_copy(store: Store) {
    let (server, other) = store.start().await;
    let client = Client::builder(server.url()).polling_only(true).connect().await.unwrap();
    let copied = client.cache("page").local_for(HOUR);
    let load = loading(&copied).await;
    other.cache("page").invalidate().await.unwrap();
    assert_eq!(load.finish("old").await.unwrap().unwrap(), "old");
    assert_eq!(get(&copied, "new").await, "new");
}

#[tokio::test]
async fn a_copy_needs_no_request_and_a_read_from_before_a_change_leaves_none() {
    let (server, direct) = start().await;
    let relay = Relay::start(server.addr()).unwrap();
    let client = Client::builder(relay.url()).request_timeout(secs(60)).polling_only(true).connect_lazy().unwrap();
    set(&direct.cache("page"), "old").await;
    peek(&client.cache("page")).await.unwrap();
    let (copied, reads) = (client.cache("page").local_for(HOUR), server.calls("hmget").await);
    // Only the connection for plain reads is open.
    relay.set_open(Direction::Replies, Flow::Hold);
    let early = reading(copied.clone(), "wrong".into());
    eventually("Redis answers the read", async || server.calls("hmget").await > reads).await;
    copied.invalidate().await.unwrap();
    relay.restore();
    assert_eq!(early.await.unwrap(), "old");
    assert_eq!(get(&copied, "new").await, "new");

    server.pause().await.unwrap();
    assert_eq!(get(&copied, "wrong").await, "new");
}

#[tokio::test]
async fn copies_are_dropped_when_messages_may_have_been_missed() {
    let (server, direct) = start().await;
    let (relay, client) = relayed(&server).await;
    let copied = client.cache("page").keep_for(HOUR).local_for(HOUR);
    get(&copied, "old").await;
    relay.refuse();
    set(&direct.cache("page"), "new").await;
    relay.restore();
    eventually("the copy is dropped", async || copied.get().await.is_ok_and(|it| it == Some("new".to_string()))).await;
}

#[tokio::test(start_paused = true)]
async fn with_no_messages_a_copy_lasts_for_its_own_time_or_that_of_the_value() {
    for (keep_for, local_for) in [(HOUR, secs(5)), (secs(5), HOUR)] {
        let memory = Memory::new();
        let client = Client::builder(memory.clone()).polling_only(true).connect().await.unwrap();
        let copied = client.cache("page").keep_for(keep_for).jitter(0.0).local_for(local_for);
        get(&copied, "old").await;
        set(&Client::connect(memory).await.unwrap().cache("page"), "new").await;
        sleep(millis(4990)).await;
        assert_eq!(get(&copied, "wrong").await, "old");
        assert_eq!(get(&client.cache("page"), "wrong").await, "new", "a handle without the option takes no copy");
        sleep(millis(10)).await;
        assert_eq!(get(&copied, "wrong").await, "new");
    }
}

async fn a_spawned_load_fills_the_cache_for_callers_that_gave_up(store: Store) {
    let (_server, client) = store.start().await;
    let cache = client.cache("page");
    let caller = cache.clone();
    let load = Gated::begin(|gate| async move { caller.get_or_spawn(|_| gate.work()).await }).await;
    load.task.abort();
    timeout(millis(50), cache.get_or_spawn(never_run)).await.unwrap_err();
    load.let_finish("loaded").await.unwrap_err();
    assert_eq!(get(&cache, "wrong").await, "loaded");
    let failing = client.cache("other").get_or_spawn(|_| async { Err::<String, _>("down") }).await;
    assert_eq!(failing.unwrap(), Err("down"));
}

#[tokio::test(start_paused = true)]
async fn a_value_is_refreshed_ahead_of_its_time_and_nobody_waits() {
    for local_for in [Duration::ZERO, HOUR] {
        let cache =
            Client::in_memory().cache("page").keep_for(secs(100)).jitter(0.0).refresh_ahead(0.8).local_for(local_for);
        get(&cache, "old").await;
        sleep(secs(79)).await;
        assert_eq!(cache.get_or_spawn(never_run).await.unwrap().unwrap(), "old");
        sleep(secs(2)).await;
        let failing = cache.get_or_load(|_| async { Err::<String, _>("down") }).await;
        assert_eq!(failing.unwrap().unwrap(), "old", "a value that is still fresh covers a failure");

        let began = Instant::now();
        let slow = |_| async {
            sleep(secs(5)).await;
            text("new").await
        };
        assert_eq!(cache.get_or_spawn(slow).await.unwrap().unwrap(), "old");
        assert_eq!(cache.get_or_spawn(never_run).await.unwrap().unwrap(), "old");
        assert!(began.elapsed() < secs(1));
        sleep(secs(6)).await;
        assert_eq!(get(&cache, "wrong").await, "new");
    }
}

#[tokio::test]
async fn a_large_value_on_a_slow_link_outlasts_the_plain_read() {
    let (server, direct) = start().await;
    let relay = Relay::start(server.addr()).unwrap();
    let cache = Client::builder(relay.url()).request_timeout(secs(4)).connect().await.unwrap().cache("page");
    set(&direct.cache("page"), "value").await;
    cache.get::<String>().await.unwrap();
    // As if its reply were too large to arrive in a quarter of the request timeout.
    relay.set_open(Direction::Replies, Flow::Hold);
    assert_eq!(get(&cache, "wrong").await, "value");
}

async fn set_gets_its_turn_among_readers_that_keep_coming(store: Store) {
    let (server, client) = store.start().await;
    let mut readers = tokio::task::JoinSet::new();
    for _ in 0..3 {
        let cache = connect(&server.url()).await.cache("page").max_wait(millis(10));
        let hangs = |_| pending::<Result<String, Infallible>>();
        for cache in [cache.clone(), cache.clone(), cache] {
            readers.spawn(async move {
                while cache.get_or_load(hangs).await.is_err() {
                    sleep(millis(1)).await;
                }
            });
        }
    }
    let has_queue = async || !client.inspect("__redlatch:cache:page").await.unwrap().waiters.is_empty();
    eventually("readers are queued", has_queue).await;
    set(&client.cache("page"), "set").await;
    assert_eq!(peek(&client.cache("page")).await.as_deref(), Some("set"));
}

#[tokio::test(start_paused = true)]
async fn a_copy_lasts_for_local_for_beside_refresh_ahead() {
    let memory = Memory::new();
    let cache = Client::connect(memory.clone()).await.unwrap().cache("page").refresh_ahead(0.5).local_for(secs(5));
    get(&cache, "copied").await;
    memory.set_available(false);
    sleep(secs(4)).await;
    assert_eq!(get(&cache, "wrong").await, "copied");
    sleep(secs(1)).await;
    assert_eq!(cache.get::<String>().await.unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test]
async fn a_value_that_is_kept_more_briefly_than_its_handle_says_is_not_due_for_a_refresh_at_once() {
    let (_server, on_redis) = start().await;
    for client in [on_redis, Client::in_memory()] {
        let cache = client.cache("page").keep_for(100 * HOUR).refresh_ahead(0.5);
        let brief =
            |_| async { Ok::<_, Infallible>(redlatch::recipes::Loaded::new("brief".to_string()).keep_for(HOUR)) };
        cache.get_or_load(brief).await.unwrap().unwrap();
        assert_eq!(get(&cache, "wrong").await, "brief");
    }
}
