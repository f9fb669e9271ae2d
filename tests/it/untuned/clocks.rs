//! A lease moves to a server whose clock is ahead.

use test_support::{SlotMove, slot_of};

use super::*;

const AHEAD: Duration = millis(2500);

/// The holder is cut off, so its lease ends by its own clock. No rival may be granted before that.
async fn one_holder_after(deployment: &Deployment, name: &str, move_the_lock: impl AsyncFnOnce()) {
    let (relays, rival) = (deployment.relays(), connect(deployment.builder()).await);
    let lock = connect(relays.builder()).await.rwlock(name).write().ttl(secs(6));
    let (guard, key) = (lock.lock().await.unwrap(), format!("lock:{name}"));
    let master = deployment.server_of(&key).await;
    eventually("the lease allows for the offset", async || master.query::<u64>(&["PTTL", &key]).await > 6000).await;
    relays.refuse();
    move_the_lock().await;
    let _next = take(&rival.mutex(name)).await;
    assert!(!guard.is_held(), "two holders for {:?}", guard.valid_for());
}

#[tokio::test]
async fn a_replica_whose_clock_is_ahead_does_not_end_a_lease_early() {
    let deployment = Deployment::start_with_clock_ahead(Topology::Sentinel, &[], AHEAD).await;
    let fail_over = async || {
        let command = ["SENTINEL", "FAILOVER", test_support::MASTER_NAME];
        eventually("the failover begins", async || deployment.sentinels()[0].try_query::<()>(&command).await.is_ok())
            .await;
    };
    one_holder_after(&deployment, "job", fail_over).await;
    assert!(is_master(&deployment.servers()[1]).await);
}

#[tokio::test]
async fn the_target_of_a_slot_move_whose_clock_is_ahead_does_not_end_a_lease_early() {
    let cluster = Deployment::start_with_clock_ahead(Topology::Cluster, &[], AHEAD).await;
    let name = names(20).into_iter().find(|name| slot_of(&format!("lock:{name}")) < 5000).unwrap();
    let key = format!("lock:{name}");
    let move_the_slot = async || SlotMove::begin(&cluster, &key, &cluster.servers()[2]).await.finish().await;
    one_holder_after(&cluster, &name, move_the_slot).await;
}
