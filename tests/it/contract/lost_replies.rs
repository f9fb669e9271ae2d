//! Any request may run twice, or late.

use test_support::Relays;

use super::harness::*;

scenarios! { Plan::EVERY_KIND =>
    a_request_that_runs_twice_counts_once: standalone pool sentinel cluster redlock,
}
scenarios! { Plan::EVERY_KIND.heavy() =>
    stale_traffic_fools_nobody: standalone redlock | pool sentinel cluster,
}

/// Runs a call whose first reply is discarded, along with its connection.
async fn losing_its_reply<T>(case: &Case, network: &Relays, call: impl Future<Output = T>) -> T {
    let before = network.lost_replies();
    network.lose_reply_to(&case.name);
    let output = call.await;
    assert!(network.lost_replies() > before, "no reply was lost");
    network.restore();
    output
}

async fn a_request_that_runs_twice_counts_once(case: Case) {
    let (client, network) = case.relayed().await;
    let lock = case.lock(&client).ttl(LONG);
    let count = async || case.status().await.holders.iter().map(|holder| holder.count).sum::<u32>();
    let plain = take(&lock).await;
    let one_hold = count().await;
    plain.release().await.unwrap();

    let guard = losing_its_reply(&case, &network, take(&lock)).await;
    assert_eq!(count().await, one_hold);
    if case.kind.clones_share {
        let inner = losing_its_reply(&case, &network, take(&lock)).await;
        assert_eq!(count().await, 2);
        losing_its_reply(&case, &network, inner.release()).await.unwrap();
        assert_eq!(count().await, 1);
    }
    losing_its_reply(&case, &network, guard.release()).await.unwrap();
    case.is_freed().await;

    let ticket = losing_its_reply(&case, &network, win(&lock).await.detach(LONG)).await.unwrap();
    let resumed = losing_its_reply(&case, &network, lock.resume(&client, &ticket)).await.unwrap();
    assert_eq!(count().await, one_hold);
    resumed.release().await.unwrap();
    case.leaves_nothing().await;
}

async fn stale_traffic_fools_nobody(case: Case) {
    join!(
        a_late_acquire(case.named("acquire").await),
        a_late_renewal_and_release(case.named("release").await),
        a_late_grant_message(case.named("message").await),
    );
}

async fn a_late_acquire(case: Case) {
    let (client, network) = case.relayed().await;
    network.set(Direction::Requests, Flow::Hold);
    fails(case.lock(&client).try_lock().await, ErrorKind::Unavailable);
    network.restore();
    sleep(TTL + SLACK).await;
    assert!(case.has_no_key().await, "a stray key outlasted its lease");
}

async fn a_late_renewal_and_release(case: Case) {
    let (client, network) = case.relayed().await;
    let stale = take(&case.lock(&client)).await;
    network.set(Direction::Requests, Flow::Hold);
    let guard = win(&case.rival(&case.client().await).ttl(LONG)).await;
    let lease = stale.lease();
    drop(stale);
    network.restore();
    lasts(&guard, TTL).await;
    assert!(!lease.is_held());
    assert!(case.time_left().await > LONG / 2, "the new lease was cut short");
    case.stays_held(guard, Duration::ZERO).await;
}

async fn a_late_grant_message(case: Case) {
    let (client, network) = case.relayed().await;
    let blocker = case.blocker().await;
    let slow = case.enqueue(&case.lock(&client)).await;
    // Time to subscribe, and to refresh its place.
    sleep(TTL / 2).await;
    network.set(Direction::Both, Flow::Hold);
    blocker.release().await.unwrap();
    let guard = win(&case.rival(&case.client().await).ttl(LONG)).await;

    network.restore();
    lasts(&guard, TTL).await;
    slow.still_waits();
    let earlier = case.fences(&guard);
    guard.release().await.unwrap();
    let later = case.fences(&slow.wins().await);
    if case.kind.is_fenced { fences_rise(&earlier, &later) } else { assert_eq!(later, []) }
}
