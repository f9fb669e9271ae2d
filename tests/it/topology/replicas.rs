//! `min_replicas`: a grant counts only once replicas have it.

use redlatch::testing::Server;
use redlatch::{Client, ErrorKind};
use test_support::{Deployment, Raw, Topology, eventually, secs, soon, within};
use tokio::time::sleep;

use super::checks::*;

async fn master_and_replica<'a>(deployment: &'a Deployment, key: &str) -> (&'a Server, &'a Server) {
    let (servers, master) = (deployment.servers(), deployment.server_of(key).await);
    let index = servers.iter().position(|server| server.addr() == master.addr()).unwrap();
    (master, &servers[index + servers.len() / 2])
}

async fn only_a_confirmed_grant_counts(topology: Topology) {
    let deployment = Deployment::start(topology).await;
    let (master, replica) = master_and_replica(&deployment, "lock:job").await;
    let lock = connect(deployment.builder().min_replicas(1)).await.mutex("job").ttl(secs(120));

    replica.pause().await.unwrap();
    let error = within(secs(4), "the refusal", lock.try_lock()).await.unwrap_err();
    assert_error(&error, ErrorKind::Unavailable, "min_replicas");
    eventually("the grant is undone", async || !master.exists("lock:job").await).await;

    replica.resume().await.unwrap();
    let _held = take(&lock).await;
    master.pause().await.unwrap();
    assert_eq!(lock_keys(replica).await, ["lock:job"]);
}

#[tokio::test]
async fn only_a_confirmed_grant_counts_on_one_server() {
    only_a_confirmed_grant_counts(Topology::Replicated).await;
}

#[tokio::test]
async fn only_a_confirmed_grant_counts_under_sentinel() {
    only_a_confirmed_grant_counts(Topology::Sentinel).await;
}

#[tokio::test]
async fn only_a_confirmed_grant_counts_in_a_cluster() {
    only_a_confirmed_grant_counts(Topology::ReplicatedCluster).await;
}

#[tokio::test]
async fn locks_work_with_a_replica() {
    let deployment = Deployment::start(Topology::Replicated).await;
    locks_work(|| deployment.builder().min_replicas(1)).await;
}

#[tokio::test]
async fn a_hand_over_that_is_not_confirmed_is_not_returned() {
    let deployment = Deployment::start(Topology::Replicated).await;
    let held = take(&connect(deployment.builder()).await.mutex("job")).await;
    let careful = connect(deployment.builder().min_replicas(1).outage_limit(secs(2))).await;
    let waiter = queue_up(&careful, "job").await;
    deployment.servers()[1].pause().await.unwrap();
    held.release().await.unwrap();
    let error = soon("the waiter gives up", waiter).await.unwrap().unwrap_err();
    assert_error(&error, ErrorKind::Unavailable, "min_replicas");
}

#[tokio::test]
async fn a_resent_grant_is_confirmed_anew() {
    let deployment = Deployment::start(Topology::Replicated).await;
    let relays = deployment.relays();
    let lock = connect(relays.builder().min_replicas(1)).await.mutex("job");
    take(&lock).await.release().await.unwrap();
    deployment.servers()[1].pause().await.unwrap();
    // WAIT on a new connection succeeds at once unless the second attempt writes too.
    relays.lose_reply_to("lock:job");
    assert_eq!(lock.try_lock().await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(relays.lost_replies(), 1);
}

#[tokio::test]
async fn unconfirmed_renewals_end_the_lease_and_other_shards_go_on() {
    let cluster = Deployment::start(Topology::ReplicatedCluster).await;
    let (master, replica) = master_and_replica(&cluster, "lock:a").await;
    assert_ne!(master.addr(), cluster.server_of("lock:c").await.addr());
    let client = connect(cluster.builder().min_replicas(1).ttl(TTL)).await;
    let (doomed, spared) = (take(&client.mutex("a")).await, take(&client.mutex("c")).await);
    replica.pause().await.unwrap();
    within(TTL * 2, "the loss signal", doomed.lost()).await;
    sleep(TTL).await;
    assert!(spared.is_held());
}

#[tokio::test]
async fn a_denied_wait_is_reported_and_the_grant_undone() {
    let deployment = Deployment::start(Topology::Replicated).await;
    let master = &deployment.servers()[0];
    add_user(master, "~* &* +@all -wait").await;
    let client = connect(Client::builder(as_user(&master.url())).min_replicas(1).ttl(secs(120))).await;
    let error = within(secs(5), "the refusal", client.mutex("job").lock()).await.unwrap_err();
    assert_error(&error, ErrorKind::Denied, "WAIT");
    eventually("the grant is undone", async || !master.exists("lock:job").await).await;
}

#[tokio::test]
async fn a_proxy_that_lacks_wait_gives_no_grant() {
    let deployment = Deployment::start(Topology::Twemproxy).await;
    let error = refusal(deployment.builder().min_replicas(1)).await;
    assert_error(&error, ErrorKind::Unsupported, "min_replicas");
}
