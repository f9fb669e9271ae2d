//! Redis Cluster: redirects, moving slots and failover.

use futures_util::future::join_all;
use redlatch::testing::{Direction, Flow, Server};
use redlatch::{Client, ErrorKind, Owner};
use test_support::{Deployment, Raw, Topology, eventually, secs, slot_of, within};
use tokio::time::sleep;

use super::checks::*;

/// The move of one slot, a step at a time.
struct Move<'a> {
    slot: String,
    from: &'a Server,
    to: &'a Server,
}

impl<'a> Move<'a> {
    async fn begin(cluster: &'a Deployment, key: &str) -> Self {
        let from = cluster.server_of(key).await;
        let to = cluster.servers().iter().find(|node| node.addr() != from.addr()).unwrap();
        let slot = slot_of(key).to_string();
        to.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id_of(from).await]).await;
        from.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id_of(to).await]).await;
        Self { slot, from, to }
    }

    async fn carry(&self, key: &str) {
        self.from.run(&["MIGRATE", "127.0.0.1", &self.to.addr().port().to_string(), key, "0", "10000"]).await;
    }

    async fn finish(self) {
        let left = async || self.from.query::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", &self.slot, "1"]).await;
        while let Some(key) = left().await.pop() {
            self.carry(&key).await;
        }
        for node in [self.to, self.from] {
            node.run(&["CLUSTER", "SETSLOT", &self.slot, "NODE", &id_of(self.to).await]).await;
        }
    }
}

async fn id_of(node: &Server) -> String {
    node.query(&["CLUSTER", "MYID"]).await
}

/// A name on each of the first three nodes.
async fn name_on_each_shard(cluster: &Deployment) -> Vec<String> {
    let mut found = vec![String::new(); 3];
    for name in names(20) {
        let master = cluster.server_of(&format!("lock:{name}")).await.addr();
        found[cluster.servers().iter().position(|node| node.addr() == master).unwrap()] = name;
    }
    found
}

#[tokio::test]
async fn it_is_recognised_from_any_node_and_takes_any_name() {
    let cluster = Deployment::start(Topology::ReplicatedCluster).await;
    let clients = join_all(cluster.servers().iter().map(|node| connect(Client::builder(node.url())))).await;
    let odd = ["{", "}", "{}", "}{", "{a}", "{a}{b}", "a{}{b}", "{{a}}", "a{b", "a b\r\n", "库存", "*"];
    let names: Vec<_> = odd.map(String::from).into_iter().chain(names(10)).collect();
    contend(&clients, &names, 2).await;
    for name in names {
        let (_held, key) = (take(&clients[5].mutex(&name)).await, format!("lock:{name}"));
        assert!(cluster.server_of(&key).await.exists(&key).await, "{name:?}");
    }
}

#[tokio::test]
async fn one_living_seed_is_enough() {
    let cluster = Deployment::start(Topology::Cluster).await;
    let name = name_on_each_shard(&cluster).await.remove(2);
    cluster.servers()[0].pause().await.unwrap();
    cluster.servers()[1].kill().await.unwrap();
    let client = connect(cluster.builder()).await;
    assert!(client.mutex(name).try_lock().await.unwrap().is_some());
}

#[tokio::test]
async fn a_silent_shard_does_not_hold_up_a_crowd_of_renewals_on_the_others() {
    let cluster = Deployment::start(Topology::Cluster).await;
    let (relays, silent) = (cluster.relays(), &cluster.servers()[0]);
    let client = connect(relays.builder().ttl(2 * TTL).request_timeout(secs(60))).await;
    let names = names(900);
    let guards = join_all(names.iter().map(async |name| take(&client.mutex(name)).await)).await;
    let cut_off = lock_keys(silent).await;
    assert!((1..names.len()).contains(&cut_off.len()));

    relays.to(silent).set(Direction::Both, Flow::Drop);
    sleep(3 * TTL).await;
    for (name, guard) in names.iter().zip(&guards) {
        assert_eq!(guard.is_held(), !cut_off.contains(&format!("lock:{name}")), "{name}");
    }
}

#[tokio::test]
async fn hand_over_messages_stay_on_the_shard() {
    let cluster = Deployment::start(Topology::Cluster).await;
    let master = cluster.server_of("lock:job").await;
    let sharded = has_sharded_messages(master).await;
    let slow = || connect(cluster.builder().ttl(NO_POLLING).waiter_lease(NO_POLLING));
    let (a, b) = (slow().await, slow().await);
    let held = take(&a.mutex("job")).await;
    let waiter = queue_up(&b, "job").await;
    if sharded {
        listened_to(master, "SHARDCHANNELS").await;
    }
    let broadcasts = master.calls("publish").await;
    let _next = within(secs(5), "hand-over by message", hand_over(held, waiter)).await;
    assert_eq!(master.calls("publish").await == broadcasts, sharded);
}

#[tokio::test]
async fn a_slot_moves_under_a_holder_and_a_waiter() {
    let cluster = Deployment::start(Topology::Cluster).await;
    let (a, b) = (connect(cluster.builder()).await, connect(cluster.builder()).await);
    let held = take(&a.mutex("job").ttl(TTL)).await;
    let waiter = queue_up(&b, "job").await;

    let moving = Move::begin(&cluster, "lock:job").await;
    let to = moving.to;
    // With the lock on one node and its queue on the other, renewals get ASK and the waiter TRYAGAIN.
    moving.carry("lock:job").await;
    sleep(TTL * 4 / 3).await;
    assert!(held.is_held());
    moving.finish().await;

    if has_sharded_messages(to).await {
        listened_to(to, "SHARDCHANNELS").await;
    }
    let _next = hand_over(held, waiter).await;
    assert!(to.exists("lock:job").await);
}

#[tokio::test]
async fn a_lock_is_released_and_taken_while_its_slot_moves() {
    let cluster = Deployment::start(Topology::Cluster).await;
    let (a, b) = (connect(cluster.builder()).await, connect(cluster.builder()).await);
    let held = take(&a.mutex("job").ttl(secs(120))).await;
    let fence = held.fence();
    let moving = Move::begin(&cluster, "lock:job").await;
    let (release, waiter) = (tokio::spawn(held.release()), tokio::spawn(b.mutex("job").lock()));
    // Which of the two it is depends on the server's version.
    let refused = async |code| moving.from.info(&format!("errorstat_{code}")).await.is_some();
    eventually("a request is turned away", async || refused("TRYAGAIN").await || refused("ASK").await).await;
    moving.finish().await;
    release.await.unwrap().unwrap();
    assert!(within(secs(10), "the grant", waiter).await.unwrap().unwrap().fence() > fence);
}

#[tokio::test]
async fn a_release_that_a_stalled_move_holds_up_is_finished_later() {
    let cluster = Deployment::start(Topology::Cluster).await;
    let client = connect(cluster.builder().request_timeout(secs(1))).await;
    let held = take(&client.mutex("job").ttl(secs(120))).await;
    let moving = Move::begin(&cluster, "lock:job").await;
    let to = moving.to;
    assert_error(&held.release().await.unwrap_err(), ErrorKind::Unavailable, "moving");
    moving.finish().await;
    eventually("the key goes", async || !to.exists("lock:job").await).await;
}

#[tokio::test]
async fn exclusion_holds_while_a_slot_moves_to_and_fro() {
    let cluster = Deployment::start(Topology::Cluster).await;
    let clients = join_all((0..3).map(|_| connect(cluster.builder()))).await;
    let names = names(1);
    for _ in 0..4 {
        let moves = async {
            let moving = Move::begin(&cluster, "lock:job-0").await;
            let to = moving.to.addr();
            moving.finish().await;
            for node in cluster.servers() {
                eventually("every node knows of the move", async || {
                    let answer = node.try_query::<bool>(&["EXISTS", "lock:job-0"]).await;
                    answer.map_or_else(|moved| moved.to_string().contains(&to.to_string()), |_| node.addr() == to)
                })
                .await;
            }
        };
        tokio::join!(contend(&clients, &names, 20), moves);
    }
}

async fn holders_and_waiters_are_carried_over(fail: impl AsyncFnOnce(&Deployment, &Server, &Server)) {
    let cluster = Deployment::start(Topology::ReplicatedCluster).await;
    let name = name_on_each_shard(&cluster).await.remove(0);
    let key = format!("lock:{name}");
    let (master, replica) = (&cluster.servers()[0], &cluster.servers()[3]);
    // The clients know of no node but the one that fails.
    let a = connect(Client::builder(master.url()).ttl(secs(120))).await;
    let b = connect(Client::builder(master.url())).await;
    let held = take(&a.mutex(&name)).await;
    let waiter = queue_up(&b, &name).await;
    eventually("the lock is replicated", async || replica.keys("lock:*").await.contains(&key)).await;

    fail(&cluster, master, replica).await;
    eventually("the failover", async || is_master(replica).await).await;
    eventually("the holder follows", async || held.extend_to(secs(200)).await.is_ok()).await;
    assert!(replica.query::<u64>(&["TTL", &key]).await > 120);
    let _next = hand_over(held, waiter).await;
    assert!(replica.exists(&key).await);
}

#[tokio::test]
async fn a_planned_failover_is_followed() {
    holders_and_waiters_are_carried_over(async |_, _, replica| replica.run(&["CLUSTER", "FAILOVER"]).await).await;
}

#[tokio::test]
async fn a_crash_is_followed() {
    holders_and_waiters_are_carried_over(async |cluster, master, _| {
        cluster.arm_failover().await;
        master.kill().await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_frozen_master_is_left() {
    holders_and_waiters_are_carried_over(async |cluster, master, _| {
        cluster.arm_failover().await;
        master.pause().await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_frozen_shard_does_not_delay_renewals_on_the_others() {
    let cluster = Deployment::start(Topology::Cluster).await;
    let names = name_on_each_shard(&cluster).await;
    let client = connect(cluster.builder().ttl(TTL).request_timeout(secs(5))).await;
    let held = join_all(names.iter().map(async |name| take(&client.mutex(name)).await)).await;
    cluster.servers()[0].pause().await.unwrap();
    cluster.servers()[1].run(&["SCRIPT", "FLUSH"]).await;

    let error = client.reentrant(&names[0], &Owner::new()).try_lock().await.unwrap_err();
    assert_error(&error, ErrorKind::Unavailable, &cluster.servers()[0].addr().to_string());
    sleep(TTL).await;
    assert_eq!(held.iter().map(|guard| guard.is_held()).collect::<Vec<_>>(), [false, true, true]);
}
