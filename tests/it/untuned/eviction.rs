//! Servers whose memory is full.

use std::time::UNIX_EPOCH;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream;
use redlatch::recipes::Writes;
use redlatch::testing::{Direction, Flow};
use test_support::SlotMove;

use super::*;

const MAXMEMORY: &str = "8mb";

async fn start(topology: Topology, policy: &str) -> Deployment {
    Deployment::start_with(topology, &["--maxmemory", MAXMEMORY, "--maxmemory-policy", policy]).await
}

/// Puts more through the cache than the servers can hold.
async fn flood(deployment: &Deployment, client: &Client) {
    let (page, count) = ("x".repeat(20_000), 600 * deployment.servers().len());
    let load = async |number| drop(cached(client, &format!("page-{number}"), &page).await);
    stream::iter(0..count).for_each_concurrent(4, load).await;
}

/// Whichever keys a policy prefers, it may come to any that has an expiry.
async fn evict_all_that_may_be(deployment: &Deployment) {
    for server in deployment.servers() {
        for maxmemory in ["1", MAXMEMORY] {
            server.run(&["CONFIG", "SET", "maxmemory", maxmemory]).await;
            let has_none = async || server.info("db0").await.is_none_or(|keys| keys.contains("expires=0"));
            eventually("every key with an expiry is evicted", async || maxmemory != "1" || has_none().await).await;
        }
    }
}

async fn copied_locks(server: &Server) -> Vec<String> {
    server.query(&["HKEYS", "lock:__redlatch:{0}:copies"]).await
}

async fn nothing_is_evicted(topology: Topology, policy: &str) {
    let deployment = start(topology, policy).await;
    let (client, rival) = (connect(deployment.builder()).await, connect(deployment.builder()).await);
    let (holdings, fence, tick) = (Holdings::take(&client, "").await, 7_u64.try_into().unwrap(), UNIX_EPOCH + secs(1));
    for name in names(20) {
        let stock = client.stock(&name);
        stock.create(2).await.unwrap();
        assert_eq!(stock.reserve("sold", "ann", 1).await.unwrap(), Reservation::Reserved);
        assert_eq!(stock.confirm("sold").await.unwrap(), Reservation::Confirmed);
        assert_eq!(stock.hold_for(millis(100)).reserve("abandoned", "bob", 1).await.unwrap(), Reservation::Reserved);
        client.fenced(&name).write(fence, &name).await.unwrap();
        assert!(submits(&client, &name).await && offer_tick(&client, &name, tick).await.unwrap());
    }
    flood(&deployment, &client).await;
    assert_ne!(deployment.servers()[0].info("evicted_keys").await.unwrap(), "0");
    locks_work(|| deployment.builder()).await;
    assert!(submits(&rival, "new").await && !submits(&rival, "new").await);

    evict_all_that_may_be(&deployment).await;
    for name in names(20) {
        let stock = rival.stock(&name);
        assert_eq!(stock.reserve("late", "cy", 1).await.unwrap(), Reservation::Reserved);
        assert_eq!(stock.reserve("too late", "di", 1).await.unwrap(), Reservation::SoldOut);
        assert_eq!(rival.fenced(&name).peek().await.unwrap(), Some(name.clone()));
        assert!(!submits(&rival, &name).await && !offer_tick(&rival, &name, tick).await.unwrap());
    }
    holdings.are_kept_from(&rival).await;
}

#[tokio::test]
async fn nothing_is_evicted_under_volatile_lru() {
    nothing_is_evicted(Topology::Standalone, "volatile-lru").await;
}

#[tokio::test]
async fn nothing_is_evicted_under_volatile_lfu_in_a_cluster() {
    nothing_is_evicted(Topology::Cluster, "volatile-lfu").await;
}

#[tokio::test]
async fn nothing_is_evicted_under_volatile_ttl_behind_twemproxy() {
    nothing_is_evicted(Topology::Twemproxy, "volatile-ttl").await;
}

#[tokio::test]
async fn a_lock_on_redlock_outlasts_eviction() {
    let deployment = start(Topology::Redlock(3), "volatile-random").await;
    let guard = take(&connect(deployment.builder()).await.mutex("job")).await;
    evict_all_that_may_be(&deployment).await;
    assert!(connect(deployment.builder()).await.mutex("job").try_lock().await.unwrap().is_none());
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_commit_whose_lock_and_receipt_were_evicted_runs_once() {
    let deployment = start(Topology::Standalone, "volatile-lru").await;
    let (server, relays) = (&deployment.servers()[0], deployment.relays());
    let guard = take(&connect(relays.builder().request_timeout(secs(20))).await.mutex("job")).await;
    let sale = || Writes::new().increment("sold", 1);
    evict_all_that_may_be(&deployment).await;
    assert_eq!(guard.commit(sale()).await.unwrap().sums, [1]);

    relays.set(Direction::Replies, Flow::Drop);
    let fault = async {
        eventually("the commit runs", async || server.query::<u8>(&["GET", "sold"]).await == 2).await;
        evict_all_that_may_be(&deployment).await;
        relays.cut();
        relays.restore();
    };
    assert_eq!(tokio::join!(guard.commit(sale()), fault).0.unwrap().sums, [2]);
}

async fn what_has_no_expiry_goes_when_its_time_is_up(topology: Topology) {
    let deployment = start(topology, "volatile-lru").await;
    let (client, relays) = (connect(deployment.builder()).await, deployment.relays());
    let (dead, brief) = (connect(relays.builder().ttl(TTL)).await, client.idempotent("form").keep_for(secs(1)));
    let _abandoned = (take(&dead.mutex("abandoned")).await, dead.rwlock("also-abandoned").read().lock().await.unwrap());
    relays.refuse();
    assert_eq!(brief.run(|_| async { Ok::<_, Infallible>(()) }).await.unwrap(), Ok(Submission::Ran(())));
    let left = async || {
        let mut names = join_all(deployment.servers().iter().map(|server| server.keys("*"))).await.concat();
        names.extend(join_all(deployment.servers().iter().map(copied_locks)).await.concat());
        names.iter().filter(|name| name.ends_with("abandoned") || name.ends_with(":form")).count()
    };
    assert_eq!(left().await, 6);
    // The client is active, but not on those names.
    let _held = take(&client.mutex("other")).await;
    eventually("they are swept", async || left().await == 0).await;
    assert!(submits(&client, "form").await);
}

#[tokio::test]
async fn what_has_no_expiry_goes_when_its_time_is_up_on_one_server() {
    what_has_no_expiry_goes_when_its_time_is_up(Topology::Standalone).await;
}

#[tokio::test]
async fn what_has_no_expiry_goes_when_its_time_is_up_behind_twemproxy() {
    what_has_no_expiry_goes_when_its_time_is_up(Topology::Twemproxy).await;
}

#[tokio::test]
async fn holds_are_protected_once_a_running_server_begins_to_evict() {
    let deployment = Deployment::start(Topology::Standalone).await;
    let (server, client) = (&deployment.servers()[0], connect(deployment.builder()).await);
    let holdings = Holdings::take(&client, "").await;
    assert_eq!(copied_locks(server).await, [""; 0]);
    server.run(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]).await;
    server.run(&["CONFIG", "SET", "maxmemory", MAXMEMORY]).await;
    eventually("each lock has a copy", async || copied_locks(server).await.len() == 11).await;
    evict_all_that_may_be(&deployment).await;
    holdings.are_kept_from(&connect(deployment.builder()).await).await;
}

#[tokio::test]
async fn a_server_that_may_evict_any_key_has_only_the_cache() {
    let deployment = start(Topology::Standalone, "allkeys-lru").await;
    let client = connect(deployment.builder()).await;
    assert_eq!(cached(&client, "page", "first").await, "first");
    assert_eq!(cached(&client, "page", "second").await, "first");
    let errors = [
        client.mutex("job").lock().await.unwrap_err(),
        client.semaphore("job", 2).try_lock().await.unwrap_err(),
        client.stock("sku").create(1).await.unwrap_err(),
        client.idempotent("form").run(|_| async { Ok::<_, Infallible>(()) }).await.unwrap_err(),
        offer_tick(&client, "report", UNIX_EPOCH).await.unwrap_err(),
        client.fenced("value").write(1_u64.try_into().unwrap(), &()).await.unwrap_err(),
    ];
    for (error, words) in
        errors.iter().flat_map(|error| ["allkeys", "maxmemory-policy", "allow_eviction"].map(|it| (error, it)))
    {
        assert_error(error, ErrorKind::Unsupported, words);
    }
    assert_eq!(client.health().await.state, State::Degraded);
    locks_work(|| deployment.builder().allow_eviction(true)).await;
}

#[tokio::test]
async fn the_cache_leaves_room_on_a_server_that_does_not_evict() {
    let deployment = start(Topology::Standalone, "noeviction").await;
    let client = connect(deployment.builder()).await;
    client.stock("sku").create(100).await.unwrap();
    flood(&deployment, &client).await;
    let look_up = async |number| {
        let missing = client
            .cache(format!("user-{number}"))
            .get_or_load_optional(|_| async { Ok::<Option<String>, Infallible>(None) })
            .await;
        assert_eq!(missing.unwrap().unwrap(), None::<String>);
    };
    stream::iter(0..10_000).for_each_concurrent(32, look_up).await;
    for id in names(100) {
        assert_eq!(client.stock("sku").reserve(&id, &id, 1).await.unwrap(), Reservation::Reserved);
    }
    Holdings::take(&client, "").await.are_kept_from(&client).await;
}

#[tokio::test]
async fn the_copies_of_many_dead_holds_are_swept() {
    let deployment = start(Topology::Standalone, "volatile-lru").await;
    let (server, relays) = (&deployment.servers()[0], deployment.relays());
    let dead = connect(relays.builder().ttl(secs(5))).await;
    let _abandoned = join_all(names(2000).iter().map(|name| dead.mutex(name).lock())).await;
    relays.refuse();
    assert!(copied_locks(server).await.len() >= 2000);
    let _held = take(&connect(deployment.builder()).await.mutex("other")).await;
    eventually("they are swept", async || copied_locks(server).await == ["lock:other"]).await;
}

#[tokio::test]
async fn a_client_that_was_idle_while_the_server_began_to_evict_does_not_overlook_a_copy() {
    let deployment = Deployment::start(Topology::Standalone).await;
    let (server, relays) = (&deployment.servers()[0], deployment.relays());
    let idle = connect(relays.builder()).await;
    take(&idle.mutex("job")).await.release().await.unwrap();
    let is_silent_for_a_while = async || {
        let before = relays.received(Direction::Requests);
        sleep(secs(5)).await;
        relays.received(Direction::Requests) == before
    };
    eventually("the client is idle", is_silent_for_a_while).await;
    server.run(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]).await;
    server.run(&["CONFIG", "SET", "maxmemory", MAXMEMORY]).await;
    let _held = take(&connect(deployment.builder()).await.mutex("job")).await;
    evict_all_that_may_be(&deployment).await;
    assert!(idle.mutex("job").try_lock().await.unwrap().is_none());
}

#[tokio::test]
async fn a_lock_is_renewed_while_its_slot_moves_and_makes_no_key_that_is_yet_to_move() {
    let cluster = start(Topology::Cluster, "volatile-lru").await;
    let client = connect(cluster.builder().ttl(TTL)).await;
    let (mutex, reader) = (take(&client.mutex("{a}1")).await, client.rwlock("{a}2").read().lock().await.unwrap());
    let slot_move = SlotMove::begin(&cluster, "{a}", &cluster.servers()[0]).await;
    slot_move.migrate("lock:{a}1").await;
    slot_move.migrate("lock:{a}2").await;
    sleep(2 * TTL).await;
    slot_move.finish().await;
    sleep(TTL).await;
    evict_all_that_may_be(&cluster).await;
    assert!(connect(cluster.builder()).await.mutex("{a}1").try_lock().await.unwrap().is_none());
    mutex.release().await.and(reader.release().await).unwrap();
}
