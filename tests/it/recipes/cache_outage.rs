//! The cache while Redis is away, or full.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use futures_util::future::join_all;
use redlatch::Memory;
use test_support::{Deployment, Topology, millis, within};
use tokio::time::{Instant, sleep};

use super::cache::loading;
use super::*;

async fn in_memory() -> (Memory, Client, Client) {
    let memory = Memory::new();
    (memory.clone(), Client::connect(memory.clone()).await.unwrap(), Client::connect(memory).await.unwrap())
}

#[tokio::test(start_paused = true)]
async fn with_fail_open_no_page_fails_and_one_load_runs_at_a_time() {
    for local_for in [Duration::ZERO, millis(500)] {
        let (memory, client, other) = in_memory().await;
        let (cache, running, loads) =
            (client.cache("page").fail_open().local_for(local_for), AtomicU32::new(0), AtomicU32::new(0));
        let load = async |lease: redlatch::Lease| {
            assert!(!lease.is_held() && running.fetch_add(1, SeqCst) == 0);
            sleep(millis(100)).await;
            running.fetch_sub(1, SeqCst);
            text(&loads.fetch_add(1, SeqCst).to_string()).await
        };
        memory.set_available(false);
        let began = Instant::now();
        let visitor = async |n: u64| {
            sleep(millis(7 * n)).await;
            while began.elapsed() < secs(10) {
                let (asked, earlier_loads) = (Instant::now(), loads.load(SeqCst) + running.load(SeqCst));
                let page = cache.get_or_load(load).await.unwrap().unwrap();
                assert!(asked.elapsed() <= millis(200) + secs(2).saturating_sub(asked - began));
                assert!(
                    !local_for.is_zero() || page.parse::<u32>().unwrap() >= earlier_loads,
                    "a load from before it asked"
                );
                sleep(millis(30)).await;
            }
        };
        join_all((0..50).map(visitor)).await;
        assert!(loads.load(SeqCst) <= if local_for.is_zero() { 90 } else { 20 });

        memory.set_available(true);
        sleep(secs(1)).await;
        assert_eq!(get(&cache, "stored").await, "stored");
        assert_eq!(get(&other.cache("page"), "wrong").await, "stored");
    }
}

#[tokio::test(start_paused = true)]
async fn with_fail_open_a_load_outlasts_its_lease_and_its_waiters_do_not_wait_for_redis() {
    let (memory, client, other) = in_memory().await;
    let [cache, other] = [client, other].map(|client| client.cache("page").fail_open().lock_ttl(secs(1)));
    let load = loading(&cache).await;
    let away = async {
        sleep(millis(100)).await;
        memory.set_available(false);
    };
    assert_eq!(within(secs(3), "the other's read", async { tokio::join!(get(&other, "own"), away).0 }).await, "own");
    sleep(secs(5)).await;
    assert_eq!(load.finish("slow").await.unwrap().unwrap(), "slow");
}

#[tokio::test(start_paused = true)]
async fn with_redis_and_the_source_both_away_the_copy_is_the_last_value() {
    let (memory, client, _) = in_memory().await;
    let cache = client.cache("page").fail_open().local_for(secs(1)).stale_if_error(secs(60)).fail_for(secs(5));
    get(&cache, "last").await;
    memory.set_available(false);
    sleep(secs(2)).await;
    let failing_load = |_| async { Err::<String, _>("down") };
    assert_eq!(cache.get_or_load(failing_load).await.unwrap().unwrap(), "last");
    assert_eq!(cache.get_or_load(never_run).await.unwrap().unwrap(), "last");
    sleep(secs(60)).await;
    assert_eq!(cache.get_or_load(failing_load).await.unwrap(), Err("down"));
    fails(cache.get_or_load(never_run).await, ErrorKind::LoadFailed);
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_is_invalidated_during_a_load_does_not_stand_in_for_it() {
    for is_away_again in [false, true] {
        let (memory, client, _) = in_memory().await;
        let cache = client.cache("page").fail_open().local_for(secs(1)).stale_if_error(secs(60));
        get(&cache, "old").await;
        memory.set_available(false);
        sleep(secs(2)).await;
        let failing_load = async |_| {
            memory.set_available(true);
            sleep(secs(5)).await;
            cache.invalidate().await.unwrap();
            if is_away_again {
                memory.set_available(false);
                get(&client.cache("other").fail_open(), "other").await;
            }
            Err::<String, _>("down")
        };
        assert_eq!(cache.get_or_load(failing_load).await.unwrap(), Err("down"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_that_fails_in_an_outage_is_sent_as_an_invalidation_afterwards() {
    let (memory, client, other) = in_memory().await;
    let keys = ["read", "unread", "set"];
    for key in keys {
        get(&client.cache(key).keep_for(HOUR), "old").await;
    }
    memory.set_available(false);
    fails_saying(
        client.cache_many(&keys[..2]).invalidate().await,
        ErrorKind::Unavailable,
        "will invalidate the key when it can",
    );
    fails_saying(client.cache("set").set(&"lost".to_string()).await, ErrorKind::Unavailable, "will invalidate");
    memory.set_available(true);
    assert_eq!(get(&client.cache("read"), "new").await, "new");
    sleep(secs(1)).await;
    for key in &keys[1..] {
        assert_eq!(other.cache(key).get::<String>().await.unwrap(), None);
    }
}

#[tokio::test(start_paused = true)]
async fn beyond_the_bound_an_invalidation_says_that_it_is_not_kept() {
    let (memory, client, _) = in_memory().await;
    memory.set_available(false);
    assert_eq!(client.cache("page").fail_open().get::<()>().await.unwrap(), None);
    for key in 0..100_000 {
        fails_saying(
            client.cache(key.to_string()).fail_open().invalidate().await,
            ErrorKind::Unavailable,
            "when it can",
        );
    }
    fails_saying(client.cache("last").invalidate().await, ErrorKind::Unavailable, "100000 invalidations already wait");
}

#[tokio::test]
async fn a_frozen_node_of_a_cluster_is_done_without_and_the_others_still_serve() {
    let deployment = Deployment::start(Topology::Cluster).await;
    let client = deployment.builder().request_timeout(secs(4)).connect().await.unwrap();
    let (frozen, mut keys) = (&deployment.servers()[0], [Vec::new(), Vec::new()]);
    for key in (0..12).map(|key| key.to_string()) {
        get(&client.cache(&key).keep_for(HOUR), "stored").await;
        keys[usize::from(deployment.server_of(&format!("lock:__redlatch:cache:{key}")).await.addr() == frozen.addr())]
            .push(key);
    }
    let (cache, [sound, away]) = (|key: &String| client.cache(key).fail_open(), keys);
    frozen.pause().await.unwrap();
    assert_eq!(get(&cache(&away[0]), "loaded").await, "loaded");
    let after_the_first_timeout = async {
        assert_eq!(get(&cache(&away[1]), "loaded").await, "loaded");
        assert_eq!(get(&cache(&sound[0]), "wrong").await, "stored");
        fails_saying(cache(&away[1]).invalidate().await, ErrorKind::Unavailable, "when it can");
    };
    within(secs(3), "the calls", after_the_first_timeout).await;

    frozen.resume().await.unwrap();
    eventually("it is read again", async || get(&cache(&away[0]), "loaded").await == "stored").await;
    assert_eq!(get(&cache(&away[1]), "new").await, "new");
}

#[tokio::test]
async fn with_fail_open_a_full_server_still_gives_its_hits() {
    let server = Server::start().await.unwrap();
    let client = Client::connect(server.url()).await.unwrap();
    let (old, new) = (client.cache("old").fail_open(), client.cache("new").fail_open());
    get(&old, "stored").await;
    server.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    assert_eq!(get(&new, "first").await, "first");
    eventually("hits are served", async || get(&old, "loaded").await == "stored").await;
    assert_eq!(within(secs(1), "a miss", get(&new, "second")).await, "second");
    server.run(&["CONFIG", "SET", "maxmemory", "0"]).await;
    eventually("values are stored", async || get(&new, "third").await == get(&new, "fourth").await).await;
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_a_reader_does_not_wait_for_a_load_that_its_client_has_invalidated() {
    let (memory, client, _) = in_memory().await;
    let cache = client.cache("page").fail_open();
    memory.set_available(false);
    let _endless = loading(&cache).await;
    cache.invalidate().await.unwrap_err();
    assert_eq!(within(secs(5), "the read", get(&cache, "new")).await, "new");
}

#[tokio::test]
async fn a_failure_is_remembered_on_a_server_that_has_no_room_for_values() {
    let (server, client) = start().await;
    server.run(&["SETRANGE", "ballast", "60000000", "."]).await;
    let memory: String = server.query(&["INFO", "memory"]).await;
    let used: u64 = memory.lines().find_map(|line| line.strip_prefix("used_memory:")).unwrap().parse().unwrap();
    server.run(&["CONFIG", "SET", "maxmemory", &(used + used / 12).to_string()]).await;
    let [one, other] = [client, connect(&server.url()).await].map(|client| client.cache("page").fail_for(HOUR));
    other.get_or_load(|_| async { Err::<String, _>("down") }).await.unwrap().unwrap_err();
    assert_eq!(one.get_or_load(never_run).await.unwrap_err().kind(), ErrorKind::LoadFailed);
}
