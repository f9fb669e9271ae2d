//! `deadlocks`, and how long a waiter has waited.

use redlatch::{Client, Guard, Memory, Owner};
use test_support::{Deployment, Topology, eventually, millis, secs, soon};
use tokio::task::JoinSet;
use tokio::time::sleep;

fn owner(name: &str) -> Owner {
    name.parse().unwrap()
}

/// Each owner takes the lock of its own name, in this order, and then waits for the next one's. It releases both once it has
/// them.
async fn ring(clients: &[Client], owners: &[&str]) -> JoinSet<()> {
    let mut held: Vec<Guard> = Vec::new();
    for (name, client) in owners.iter().zip(clients.iter().cycle()) {
        held.push(client.reentrant(name, &owner(name)).lock().await.unwrap());
        // The time of a grant has to differ on the clock of each shard.
        sleep(millis(5)).await;
    }
    let mut tasks = JoinSet::new();
    for (at, guard) in held.into_iter().enumerate() {
        let (client, next) = (&clients[at % clients.len()], owners[(at + 1) % owners.len()]);
        let waiting = client.reentrant(next, &owner(owners[at])).lock();
        tasks.spawn(async move { drop((waiting.await.unwrap(), guard)) });
        eventually("it waits", async || client.inspect(next).await.unwrap().waiting == 1).await;
    }
    tasks
}

#[tokio::test]
async fn cycles_across_clients_are_found_and_forcing_the_youngest_ends_them() {
    for topology in [Topology::Memory, Topology::Standalone, Topology::Cluster, Topology::Redlock(3)] {
        let deployment = Deployment::start(topology).await;
        let clients = [(); 3].map(|()| deployment.builder().connect_lazy().unwrap());
        let rings = [ring(&clients, &["b", "c", "a"]).await, ring(&clients, &["x", "y"]).await];
        let mut found = clients[0].deadlocks().await.unwrap();
        found.sort_by_key(|deadlock| deadlock.cycle.len());
        assert_eq!(Vec::from_iter(found.iter().map(|deadlock| deadlock.youngest())), ["y", "a"]);
        let waits =
            found[1].cycle.iter().map(|it| [&*it.owner, &it.waits_for, it.holder.party.as_ref().unwrap()].concat());
        assert_eq!(Vec::from_iter(waits), ["caa", "abb", "bcc"]);
        assert!(found[0].to_string().starts_with(r#""x" waits for "y", which "y" holds in process"#));

        for (deadlock, tasks) in found.iter().rev().zip(rings) {
            assert!(clients[0].force_release(deadlock.youngest()).await.unwrap());
            soon("the ring unwinds", tasks.join_all()).await;
        }
        assert_eq!(clients[0].deadlocks().await.unwrap(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn a_chain_is_no_cycle_and_one_that_ends_before_the_second_look_is_not_reported() {
    let client = Client::in_memory();
    let _first = client.reentrant("a", &owner("ada")).lock().await.unwrap();
    let _second = client.reentrant("b", &owner("bob")).lock().await.unwrap();
    let _waiters = ["bob", "cy"].map(|name| tokio::spawn(client.reentrant("a", &owner(name)).lock()));
    let _anonymous = tokio::spawn(client.mutex("b").lock());
    sleep(millis(10)).await;
    assert_eq!(client.deadlocks().await.unwrap(), []);

    for (patience, count) in [(millis(50), 0), (secs(5), 1)] {
        let _closing = tokio::spawn(client.reentrant("b", &owner("ada")).try_lock_for(patience));
        sleep(millis(10)).await;
        assert_eq!(client.deadlocks().await.unwrap().len(), count);
    }
}

#[tokio::test(start_paused = true)]
async fn the_longest_wait_is_shown_with_or_without_a_place_in_the_queue() {
    let memory = Memory::new();
    let [holder, other] = [(); 2].map(|()| Client::builder(memory.clone()).connect_lazy().unwrap());
    for (name, waiter, places) in [("near", &holder, 0), ("far", &other, 1)] {
        let _guard = holder.mutex(name).lock().await.unwrap();
        let _waiting = tokio::spawn(waiter.mutex(name).lock());
        sleep(secs(20)).await;
        let status = other.inspect(name).await.unwrap();
        assert_eq!((status.waiting, status.waiters.len()), (1, places));
        assert!((secs(18)..=secs(20)).contains(&status.longest_wait), "{status:?}");
    }
}
