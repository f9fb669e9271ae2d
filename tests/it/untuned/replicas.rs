//! A replica stops confirming, while its master is well.

use redlatch::recipes::Terms;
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

#[tokio::test]
async fn the_refusal_of_a_late_payment_waits_for_the_replica() {
    let deployment = Deployment::start(Topology::Replicated).await;
    let [_, replica] = deployment.servers() else { unreachable!() };
    let (sale, shirt) = (connect(deployment.builder()).await.sale("noon"), [("shirt", 1)]);
    sale.create(Terms::new().item("shirt", 1).hold_for(millis(1))).await.unwrap();
    for id in ["late", "quick"] {
        eventually("it is reserved", async || sale.reserve(id, id, shirt).await.unwrap() == Reservation::Reserved)
            .await;
    }
    assert_eq!(sale.confirm_late("quick", shirt).await.unwrap(), Reservation::Confirmed);

    replica.pause().await.unwrap();
    let paused = Instant::now();
    assert_eq!(sale.confirm_late("late", shirt).await.unwrap(), Reservation::SoldOut);
    assert!(paused.elapsed() >= secs(3), "a failover could have undone the refusal");
}

#[tokio::test]
async fn health_is_degraded_while_the_only_replica_is_still_copying() {
    let (master, replica) = (Server::start().await.unwrap(), Server::start().await.unwrap());
    master.run(&["CONFIG", "SET", "repl-diskless-sync", "yes"]).await;
    master.run(&["CONFIG", "SET", "repl-diskless-sync-delay", "600"]).await;
    replica.run(&["REPLICAOF", "127.0.0.1", &master.addr().port().to_string()]).await;
    eventually("it asks for a copy", async || master.info("connected_slaves").await.as_deref() == Some("1")).await;
    let health = Client::connect(master.url()).await.unwrap().health().await;
    assert!(health.state == State::Degraded && health.why.as_ref().unwrap().contains("replica"), "{health:?}");
}
