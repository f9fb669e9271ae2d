use std::convert::Infallible;
use std::time::UNIX_EPOCH;

use futures_util::future::join_all;
use redlatch::recipes::Json;
use redlatch::testing::{Direction, Flow};
use test_support::{millis, within};
use tokio::time::{Instant, sleep};

use super::*;

on_each_store! {
    one_waiter_takes_over_from_a_load_that_fails_panics_or_is_cancelled,
    the_store_refuses_a_loader_that_does_not_know_it_lost_the_lock,
    a_load_that_an_invalidation_overtook_reaches_no_later_reader,
    max_wait_bounds_the_wait_for_a_load_but_not_a_hit,
    the_stale_value_is_served_while_one_caller_refreshes,
    serde_types_are_cached_and_another_type_is_a_conflict,
    the_newest_reader_takes_over_from_a_load_that_was_cancelled,
    after_an_invalidation_nobody_waits_for_a_load_that_never_ends,
    a_read_that_is_no_longer_polled_holds_up_no_other,
    json_that_could_not_be_read_back_is_refused,
}

pub(super) type Loaded = redlatch::Result<Result<String, Mishap>>;

pub(super) async fn loading(cache: &Cache) -> Gated<Loaded> {
    let cache = cache.clone();
    Gated::begin(|gate| async move { cache.get_or_load(|_| gate.work()).await }).await
}

pub(super) fn reading(cache: Cache, loaded: String) -> JoinHandle<String> {
    tokio::spawn(async move { get(&cache, &loaded).await })
}

fn now_us() -> u128 {
    UNIX_EPOCH.elapsed().unwrap().as_micros()
}

/// Reads each key that the parent names 250 times at once, and says when the last had it.
async fn crowd_of_readers(url: &str) {
    let client = connect(url).await;
    loop {
        let key = child::hear().await;
        let load = |_| async {
            url.run(&["INCR", &key]).await;
            url.run(&["BLPOP", "finish", "0"]).await;
            text(&now_us().to_string()).await
        };
        let read = || async {
            let loaded_at = client.cache(&key).get_or_load(load).await.unwrap().unwrap();
            now_us() - loaded_at.parse::<u128>().unwrap()
        };
        let readers = (0..250).map(|_| read());
        child::say(join_all(readers).await.into_iter().max().unwrap());
    }
}

#[tokio::test]
async fn a_thousand_readers_in_four_processes_share_one_load() {
    if let Some(args) = child::role("readers") {
        return crowd_of_readers(&args[0]).await;
    }
    let server = Server::start().await.unwrap();
    let mut crowds: Vec<_> = (0..4).map(|_| Child::spawn("readers", &[&server.url()])).collect();
    let mut slowest = Vec::new();
    let prompt = |rounds: &[u64]| rounds.iter().filter(|&&us| us < 50_000).count();
    // Every round must have one load. Other tests may take both cores, so not every one is prompt.
    while prompt(&slowest) < 7 {
        let round = slowest.len();
        assert!(round < 100, "{slowest:?} µs");
        let key = format!("page{round}");
        crowds.iter_mut().for_each(|crowd| crowd.tell(&key));
        eventually("the load begins", async || server.exists(&key).await).await;
        queued(&server, 3).await;
        server.run(&["LPUSH", "finish", ""]).await;
        let delays = join_all(crowds.iter_mut().map(Child::hear)).await;
        slowest.extend(delays.iter().map(|us| us.parse::<u64>().unwrap()).max());
        assert_eq!(server.query::<u32>(&["GET", &key]).await, 1, "loads");
        eventually("the queue empties", async || server.keys("*:queue:*").await.is_empty()).await;
    }
    slowest.sort_unstable();
    println!("the last reader of each round had it after {slowest:?} µs");
}

#[tokio::test]
async fn readers_do_not_wait_for_their_turn_at_the_lock() {
    if let Some(args) = child::role("reader") {
        let client = Client::builder(&args[0]).waiter_lease(secs(25)).connect().await.unwrap();
        get(&client.cache("page"), "wrong").await;
        return;
    }
    for polling_only in [false, true] {
        let (server, client) = start().await;
        let load = loading(&client.cache("page")).await;
        let stuck = Child::spawn("reader", &[&server.url()]);
        queued(&server, 1).await;
        stuck.pause();
        let behind = Client::builder(server.url()).polling_only(polling_only).connect().await.unwrap();
        let reader = reading(behind.cache("page"), "wrong".into());
        queued(&server, 2).await;

        load.finish("loaded").await.unwrap().unwrap();
        assert_eq!(within(secs(10), "the read", reader).await.unwrap(), "loaded");
    }
}

#[tokio::test]
async fn a_hit_is_one_request_and_a_crowd_shares_two() {
    let (server, client) = start().await;
    let cache = client.cache("page");
    get(&cache, "loaded").await;
    eventually("the lock is released", async || !server.exists("lock:__redlatch:cache:page").await).await;
    let scripts = async || server.calls("evalsha").await + server.calls("eval").await;
    let requests = async || server.calls("hmget").await;

    let (before, scripts_before) = (requests().await, scripts().await);
    assert_eq!(get(&cache, "wrong").await, "loaded");
    assert_eq!(requests().await - before, 1);
    let crowd = (0..20).map(|_| get(&cache, "wrong"));
    assert!(join_all(crowd).await.iter().all(|value| value == "loaded"));
    assert!(requests().await - before <= 3);
    assert_eq!(scripts().await, scripts_before);
}

async fn one_waiter_takes_over_from_a_load_that_fails_panics_or_is_cancelled(store: Store) {
    for mishap in MISHAPS {
        let (server, client) = store.start().await;
        // So long that only a release can free it.
        let load = loading(&client.cache("page").lock_ttl(secs(600))).await;
        let clients = [client, connect(&server.url()).await, connect(&server.url()).await];
        let readers: Vec<_> = (0..9).map(|n| reading(clients[n % 3].cache("page"), n.to_string())).collect();
        server.queued(3).await;

        load.suffer(mishap).await;
        let values: Vec<_> = join_all(readers).await.into_iter().map(Result::unwrap).collect();
        assert!(values.iter().all(|value| *value == values[0]), "{mishap:?}: {values:?}");
    }
}

#[tokio::test]
async fn a_killed_or_paused_loader_is_replaced_and_cannot_store() {
    if let Some(args) = child::role("worker") {
        let cache = connect(&args[0]).await.cache("page").lock_ttl(SHORT_TTL);
        fails(cache.get_or_load(work_for_parent).await, ErrorKind::Lost);
        return;
    }
    let (server, client) = start().await;
    let cache = client.cache("page");
    working_child(&server).await.kill();
    assert_eq!(get(&cache, "after the kill").await, "after the kill");

    cache.invalidate().await.unwrap();
    let worker = working_child(&server).await;
    worker.pause();
    assert_eq!(get(&cache, "after the pause").await, "after the pause");
    resume_as_lost(worker).await;
    assert_eq!(get(&cache, "wrong").await, "after the pause");
}

async fn the_store_refuses_a_loader_that_does_not_know_it_lost_the_lock(store: Store) {
    let (server, client) = store.start().await;
    let load = loading(&client.cache("page").lock_ttl(secs(600))).await;
    server.remove_lock("__redlatch:cache:page").await;
    let other = connect(&server.url()).await.cache("page");
    assert_eq!(get(&other, "new").await, "new");

    assert_eq!(load.finish("old").await.unwrap().unwrap(), "old");
    assert_eq!(get(&other, "wrong").await, "new");
}

async fn a_load_that_an_invalidation_overtook_reaches_no_later_reader(store: Store) {
    let (server, client) = store.start().await;
    let cache = client.cache("page");
    let load = loading(&cache).await;
    let other = connect(&server.url()).await.cache("page");
    other.invalidate().await.unwrap();
    other.invalidate().await.unwrap();
    let readers = [cache.clone(), other].map(|cache| reading(cache, "new".into()));

    assert_eq!(load.finish("old").await.unwrap().unwrap(), "old");
    for reader in readers {
        assert_eq!(reader.await.unwrap(), "new");
    }
    assert_eq!(get(&cache, "wrong").await, "new");
}

#[tokio::test]
async fn a_reader_does_not_share_a_read_from_before_an_invalidation() {
    let (server, direct) = start().await;
    let (relay, client) = relayed(&server).await;
    let cache = client.cache("page");
    get(&cache, "old").await;
    let reads = server.calls("hmget").await;
    relay.set(Direction::Replies, Flow::Hold);
    let early = reading(cache.clone(), "wrong".into());
    eventually("Redis answers the read", async || server.calls("hmget").await > reads).await;

    direct.cache("page").invalidate().await.unwrap();
    let (late, ()) = tokio::join!(biased; get(&cache, "new"), async { relay.restore() });
    assert_eq!((&*early.await.unwrap(), &*late), ("old", "new"));
}

async fn max_wait_bounds_the_wait_for_a_load_but_not_a_hit(store: Store) {
    let (server, client) = store.start().await;
    let load = loading(&client.cache("page")).await;
    for client in [client.clone(), connect(&server.url()).await] {
        let (cache, began) = (client.cache("page").max_wait(millis(200)), Instant::now());
        let read = soon("the wait ends", cache.get_or_load(never_run)).await;
        fails_saying(read, ErrorKind::TimedOut, "max_wait of 200 ms");
        assert!(began.elapsed() >= millis(200));
    }
    load.finish("loaded").await.unwrap().unwrap();
    let hasty = client.cache("page").max_wait(Duration::ZERO);
    assert_eq!(join_all([get(&hasty, "wrong"), get(&hasty, "wrong")]).await, ["loaded"; 2]);
}

async fn the_stale_value_is_served_while_one_caller_refreshes(store: Store) {
    let (server, client) = store.start().await;
    get(&client.cache("page").keep_for(millis(50)).stale_for(secs(600)), "stale").await;
    server.all_released().await;
    sleep(millis(60)).await;
    let caches = [client, connect(&server.url()).await].map(|client| client.cache("page").stale_for(secs(600)));

    let refresh = loading(&caches[0]).await;
    for cache in &caches {
        assert_eq!(get(cache, "wrong").await, "stale");
    }
    refresh.finish("fresh").await.unwrap().unwrap();
    for cache in &caches {
        assert_eq!(get(cache, "wrong").await, "fresh");
    }
}

#[tokio::test]
async fn not_found_is_remembered_for_its_own_time() {
    let (server, client) = start().await;
    let cache = client.cache("user").keep_for(secs(6000));
    let find = async |found: Option<&str>| {
        let load = |_| async { Ok::<_, Infallible>(found.map(String::from)) };
        cache.get_or_load_optional(load).await.unwrap().unwrap()
    };
    assert_eq!(find(None).await, None);
    assert_eq!(find(Some("wrong")).await, None);
    let record = &server.keys("*}:cache:user").await[0];
    assert!((500..=600).contains(&server.query::<i64>(&["TTL", record]).await));

    assert_eq!(get(&cache, "").await, "", "a plain read needs a value");
    assert_eq!(find(None).await.as_deref(), Some(""));
}

#[tokio::test]
async fn values_expire_and_jitter_spreads_their_expiry() {
    let (server, client) = start().await;
    let brief = client.cache("brief").keep_for(millis(50));
    get(&brief, "first").await;
    sleep(millis(60)).await;
    assert_eq!(get(&brief, "second").await, "second");

    let mut left = Vec::new();
    for n in 0..40 {
        get(&client.cache(format!("n{n}")).keep_for(secs(10_000)).jitter(0.5), "").await;
        let record = &server.keys(&format!("*}}:cache:n{n}")).await[0];
        left.push(server.query::<i64>(&["TTL", record]).await);
    }
    left.sort_unstable();
    assert!((4_900..7_500).contains(&left[0]) && (7_500..=10_000).contains(&left[39]), "{left:?}");
}

async fn serde_types_are_cached_and_another_type_is_a_conflict(store: Store) {
    let (_server, client) = store.start().await;
    let cache = client.cache("pair");
    for pair in [(1, 2), (3, 4)] {
        let read = cache.get_or_load(|_| async { Ok::<_, Infallible>(Json(pair)) }).await;
        assert_eq!(read.unwrap().unwrap(), Json((1, 2)));
    }
    let read = cache.get_or_load(|_| async { Ok::<_, Infallible>(Json(true)) }).await;
    fails_saying(read, ErrorKind::Conflict, "Json<bool>");
}

#[tokio::test]
async fn a_crowd_learns_of_an_outage_together() {
    let server = Server::start().await.unwrap();
    let client = Client::builder(server.url()).request_timeout(secs(1)).connect().await.unwrap();
    server.pause().await.unwrap();
    let cache = client.cache("page");
    let reads = join_all((0..100).map(|_| cache.get_or_load(never_run)));
    for read in within(secs(10), "the reads fail", reads).await {
        fails(read, ErrorKind::Unavailable);
    }
}

#[tokio::test]
async fn a_full_server_is_still_read_and_invalidated() {
    let (server, client) = start().await;
    let cache = client.cache("page");
    get(&cache, "old").await;
    server.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    assert_eq!(get(&cache, "wrong").await, "old");
    cache.invalidate().await.unwrap();
    server.run(&["CONFIG", "SET", "maxmemory", "0"]).await;
    assert_eq!(get(&cache, "new").await, "new");
}

async fn the_newest_reader_takes_over_from_a_load_that_was_cancelled(store: Store) {
    // The readers are in the loader's client, in one other, or each in its own.
    for clients in [0, 1, 5] {
        let (server, client) = store.start().await;
        let load = loading(&client.cache("page")).await;
        let mut others = vec![client];
        if clients > 0 {
            others = join_all((0..clients).map(|_| async { connect(&server.url()).await })).await;
        }
        let mut readers = Vec::new();
        for n in 0..5 {
            readers.push(reading(others[n % others.len()].cache("page"), n.to_string()));
            let waiters = || others.iter().flat_map(|client| client.stats().names).map(|name| name.1.waiting);
            eventually("the reader waits", async || waiters().sum::<usize>() == n + 1).await;
            if clients > 0 {
                server.queued(clients.min(n + 1)).await;
            }
        }
        load.suffer(Mishap::Cancel).await;
        let values: Vec<_> = join_all(readers).await.into_iter().map(Result::unwrap).collect();
        assert_eq!(values, ["4"; 5], "with {clients} other clients");
    }
}

async fn after_an_invalidation_nobody_waits_for_a_load_that_never_ends(store: Store) {
    for (invalidator, reader) in [(0, 0), (1, 0), (0, 1), (1, 1)] {
        let (server, client) = store.start().await;
        let caches = [client.cache("page").lock_ttl(SHORT_TTL), connect(&server.url()).await.cache("page")];
        let hung = loading(&caches[0]).await;
        let earlier = reading(caches[reader].clone(), "new".into());
        caches[invalidator].invalidate().await.unwrap();
        assert_eq!(get(&caches[reader], "new").await, "new");
        assert_eq!(earlier.await.unwrap(), "new");
        // Its load is dropped at its next renewal, and it gets the other's value.
        assert_eq!(soon("the first call ends", hung.task).await.unwrap().unwrap().unwrap(), "new");
    }
}

async fn a_read_that_is_no_longer_polled_holds_up_no_other(store: Store) {
    let (_server, client) = store.start().await;
    let cache = client.cache("page").lock_ttl(SHORT_TTL);
    let mut kept = Box::pin(cache.get_or_load(never_run));
    assert!(futures_util::FutureExt::now_or_never(&mut kept).is_none());
    assert_eq!(get(&cache, "loaded").await, "loaded");
    assert_eq!(kept.await.unwrap().unwrap(), "loaded");
}

async fn json_that_could_not_be_read_back_is_refused(store: Store) {
    let (_server, client) = store.start().await;
    for number in [f64::NAN, f64::INFINITY] {
        let value = || async move { Ok::<_, Infallible>(Json(vec![number])) };
        fails_saying(client.cache("price").get_or_load(|_| value()).await, ErrorKind::InvalidInput, "read back");
        let fence = "1".parse().unwrap();
        fails_saying(client.fenced("price").write(fence, &Json(number)).await, ErrorKind::InvalidInput, "read back");
    }
    assert_eq!(get(&client.cache("price"), "loaded").await, "loaded");
}
