//! `health`, on servers that are well, away, or answering but of no use.

use redlatch::health::{Health, State};
use redlatch::testing::Server;
use redlatch::{Client, Memory, Redlock};
use test_support::{Deployment, Raw, Topology, eventually, millis, secs, within};

fn states(health: &Health) -> Vec<State> {
    let mut states: Vec<_> = health.servers.iter().map(|server| server.state).collect();
    states.sort();
    states
}

/// A busy machine can make a server slow for a moment, which is a state too.
async fn becomes(client: &Client, state: State, why: &str) -> Health {
    let mut last = None;
    eventually(&format!("it is {state}: {why}"), async || {
        let health = last.insert(client.health().await);
        health.state == state && health.why.as_deref().unwrap_or_default().contains(why)
    })
    .await;
    last.unwrap()
}

#[tokio::test]
async fn every_topology_is_ready_and_keeps_nothing() {
    for (topology, masters) in [(Topology::Pool, 1), (Topology::Sentinel, 1), (Topology::Cluster, 3)] {
        let deployment = Deployment::start(topology).await;
        let health = becomes(&deployment.builder().connect_lazy().unwrap(), State::Ready, "").await;
        assert_eq!((states(&health), &health.why), (vec![State::Ready; masters], &None));
        assert!(health.is_up() && health.servers[0].round_trip.is_some());
        for server in deployment.servers() {
            assert_eq!(server.keys("*").await, [""; 0]);
        }
    }
}

#[tokio::test]
async fn a_server_that_answers_but_refuses_writes_is_down() {
    let (server, other) = (Server::start().await.unwrap(), Server::start().await.unwrap());
    let client = Client::connect(server.url()).await.unwrap();
    let demote = format!("REPLICAOF 127.0.0.1 {}", other.addr().port());
    for (harm, mend, why) in [
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0", "out of memory"),
        ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0", "not accepting writes"),
        (&demote, "REPLICAOF NO ONE", "replica"),
        ("ACL SETUSER default -set", "ACL SETUSER default +set", "denied"),
    ] {
        server.run(&Vec::from_iter(harm.split(' '))).await;
        let health = client.health().await;
        assert!(!health.is_up() && health.servers[0].why.as_ref().unwrap().contains(why), "{health}");
        server.run(&Vec::from_iter(mend.split(' '))).await;
        becomes(&client, State::Ready, "").await;
    }
}

#[tokio::test]
async fn a_frozen_replica_fails_min_replicas() {
    let deployment = Deployment::start(Topology::Replicated).await;
    let client = deployment.builder().min_replicas(1).connect().await.unwrap();
    becomes(&client, State::Ready, "").await;
    deployment.servers()[1].pause().await.unwrap();
    let health = client.health().await;
    assert!(health.state == State::Down && health.to_string().contains("only 0 of the 1 replicas"), "{health}");
}

#[tokio::test]
async fn a_frozen_shard_degrades_a_cluster_within_the_time_allowed() {
    let deployment = Deployment::start(Topology::Cluster).await;
    let client = deployment.builder().request_timeout(secs(1)).connect().await.unwrap();
    deployment.servers()[0].pause().await.unwrap();
    let health = within(secs(3), "it answers", client.health()).await;
    let frozen = health.servers.iter().find(|it| it.address == deployment.servers()[0].addr().to_string()).unwrap();
    assert_eq!((health.state, frozen.state, health.servers.len()), (State::Degraded, State::Down, 3), "{health}");
    assert!(health.why.unwrap().contains(&frozen.address));
}

#[tokio::test]
async fn redlock_needs_a_majority_that_is_trusted() {
    let deployment = Deployment::start(Topology::Redlock(3)).await;
    let young = deployment.builder().connect().await.unwrap();
    let trusting = Client::connect(Redlock::new(deployment.urls()).max_ttl(millis(500))).await.unwrap();
    becomes(&young, State::Degraded, "max_ttl").await;
    becomes(&trusting, State::Ready, "").await;

    deployment.servers()[0].kill().await.unwrap();
    assert_eq!(young.health().await.state, State::Down);
    assert!(young.mutex("job").try_lock().await.is_err());
    assert_eq!(trusting.health().await.state, State::Degraded);
    assert!(trusting.mutex("other").try_lock().await.unwrap().is_some());
    deployment.servers()[1].kill().await.unwrap();
    let health = trusting.health().await;
    assert_eq!((health.state, &states(&health)[1..]), (State::Down, &[State::Down; 2][..]));
}

#[tokio::test]
async fn a_server_without_messages_is_degraded_unless_that_is_meant() {
    let server = Server::start().await.unwrap();
    server.run(&["ACL", "SETUSER", "default", "-publish"]).await;
    becomes(&Client::connect(server.url()).await.unwrap(), State::Degraded, "PUBLISH").await;
    becomes(&Client::builder(server.url()).polling_only(true).connect().await.unwrap(), State::Ready, "").await;
}

#[tokio::test]
async fn an_outage_in_memory_and_a_shutdown_are_down() {
    let memory = Memory::new();
    let client = Client::connect(memory.clone()).await.unwrap();
    memory.set_available(false);
    assert_eq!(client.health().await.state, State::Down);
    memory.set_available(true);
    assert_eq!(client.health().await.state, State::Ready);
    client.shutdown().await;
    assert!(!client.health().await.is_up());
}
