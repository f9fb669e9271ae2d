//! A replica stops confirming, while its master is well.

use test_support::rewriter::overwriting;

use super::*;

async fn calls_wait_once_for_a_replica(topology: Topology, is_killed: bool) {
    let deployment = Deployment::start(topology).await;
    let replica = replica_of(&deployment, deployment.server_of("{shop}").await).await;
    let client = connect(deployment.builder()).await;
    let (stock, holdings) = (client.stock("{shop}"), Holdings::take(&client, "{shop}").await);
    stock.create(10).await.unwrap();

    let stopped = Instant::now();
    if is_killed { replica.kill().await } else { replica.pause().await }.unwrap();
    let attempt = async { client.mutex("{shop}a").try_lock().await.unwrap().is_some() };
    let sale = async { stock.reserve("order", "ann", 1).await.unwrap() == Reservation::Reserved };
    assert_eq!(tokio::join!(attempt, sale, submits(&client, "{shop}form")), (true, true, true));
    assert!(stopped.elapsed() >= secs(3), "they did not wait for the replica");
    let _next = within(secs(2), "a grant with no second wait", client.mutex("{shop}b").lock()).await.unwrap();
    let health = client.health().await;
    assert!(health.state == State::Degraded && health.why.as_ref().unwrap().contains("replica"), "{health:?}");
    holdings.are_kept_from(&client).await;

    if !is_killed {
        replica.resume().await.unwrap();
        until_health_is(&client, State::Ready).await;
        replica.pause().await.unwrap();
        let stopped = Instant::now();
        take(&client.mutex("{shop}c")).await.release().await.unwrap();
        assert!(stopped.elapsed() >= secs(3), "the replica does not count again");
    }
}

#[tokio::test]
async fn calls_wait_once_for_a_frozen_replica() {
    calls_wait_once_for_a_replica(Topology::Replicated, false).await;
}

#[tokio::test]
async fn calls_wait_once_for_a_dead_replica_under_sentinel() {
    calls_wait_once_for_a_replica(Topology::Sentinel, true).await;
}

#[tokio::test]
async fn calls_wait_once_for_a_frozen_replica_in_a_cluster() {
    calls_wait_once_for_a_replica(Topology::ReplicatedCluster, false).await;
}

#[tokio::test]
async fn nothing_waits_without_a_replica_or_with_min_replicas_of_zero() {
    let alone = Server::start().await.unwrap();
    locks_work(|| Client::builder(alone.url())).await;
    assert_eq!(alone.calls("wait").await, 0);

    let deployment = Deployment::start(Topology::Replicated).await;
    deployment.servers()[1].pause().await.unwrap();
    locks_work(|| deployment.builder().min_replicas(0)).await;
    assert_eq!(deployment.servers()[0].calls("wait").await, 0);
}

#[tokio::test]
async fn a_service_with_no_wait_works_and_its_health_says_so() {
    let deployment = Deployment::start(Topology::Replicated).await;
    let master = &deployment.servers()[0];
    add_user(master, "~* &* +@all -wait").await;
    for url in [as_user(&master.url()), overwriting(master.addr(), "WAIT\r\n", "WAIX").await] {
        locks_work(|| Client::builder(&url)).await;
        let health = connect(Client::builder(&url)).await.health().await;
        assert!(health.state == State::Degraded && health.why.as_ref().unwrap().contains("no WAIT"), "{health:?}");
        master.run(&["DEL", "lock:job"]).await;
    }
}
