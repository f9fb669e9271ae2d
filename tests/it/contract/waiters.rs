//! Waiters are served soon, whatever becomes of messages, holders and other waiters.

use std::collections::HashMap;

use futures_util::{FutureExt, TryFutureExt};

use super::harness::*;

scenarios! { Plan::EVERY_KIND =>
    a_release_is_not_missed_for_want_of_a_subscription: standalone pool sentinel cluster redlock,
    a_dead_holder_is_succeeded_at_its_expiry: standalone pool redlock | sentinel cluster,
    dead_waiters_cost_one_lease_in_all: standalone | pool sentinel cluster redlock,
    a_dead_holder_and_its_waiters_cost_the_longer_of_their_leases: standalone redlock | pool sentinel cluster,
    a_wait_that_times_out_has_left_the_queue: standalone redlock | pool sentinel cluster,
}
scenarios! { Plan::EVERY_KIND.heavy() =>
    thousands_of_waits_share_connections_and_leave_nothing: standalone | pool sentinel cluster redlock,
}

async fn a_release_is_not_missed_for_want_of_a_subscription(case: Case) {
    let (client, network) = case.relayed().await;
    let lock = case.lock(&client).ttl(LONG);

    // Only new connections are held up, so the waiter can ask but not subscribe.
    let blocker = case.blocker().await;
    network.set(Direction::Both, Flow::Hold);
    network.set_open(Direction::Both, Flow::Pass);
    let waiter = case.enqueue(&lock).await;
    assert_eq!(case.channels().await, 0);
    blocker.release().await.unwrap();
    network.restore();
    waiter.wins().await.release().await.unwrap();

    let is_subscribed = async || (case.channels().await > 0) == case.has_messages();
    let blocker = case.blocker().await;
    let waiter = case.enqueue(&lock).await;
    eventually("the waiter subscribes", is_subscribed).await;
    case.together_run(&["CLIENT", "KILL", "TYPE", "pubsub"]).await;
    blocker.release().await.unwrap();
    waiter.wins().await.release().await.unwrap();

    let _blocker = case.blocker().await;
    let _waiter = case.enqueue(&lock).await;
    within(PROMPTLY, "the subscription", eventually("it returns", is_subscribed)).await;
}

async fn a_dead_holder_is_succeeded_at_its_expiry(case: Case) {
    let rival = case.rival(&case.client().await).ttl(LONG);
    let mut delays = Vec::new();
    // A busy machine can make any one try late.
    for _ in 0..8 {
        let mut holder = Puppet::start(&case, TTL).await;
        holder.lock().await;
        let waiter = case.enqueue_call(rival.lock().map_ok(|won| (won, Instant::now())).boxed()).await;
        holder.kill();
        let expiry = Instant::now() + case.time_left().await;
        let (guard, granted) = waiter.wins().await;
        guard.release().await.unwrap();
        let delay = granted.saturating_duration_since(expiry);
        if delay <= millis(100) {
            return;
        }
        delays.push(delay);
    }
    panic!("the waiter won {delays:?} after the expiry");
}

async fn dead_waiters_cost_one_lease_in_all(case: Case) {
    // Long beside the delays of a busy machine, which each of the live waiter's requests meets anew.
    let lease = 5 * TTL;
    let (blocker, client) = (case.blocker().await, case.client().await);
    let mut crowd = Puppet::start(&case, lease).await;
    crowd.queue(50).await;
    case.queue_reaches(50).await;
    case.all_set().await;
    crowd.kill();

    let mut live = case.lock(&client).ttl(LONG).lock();
    drive_until(&mut live, async {}).await;
    blocker.release().await.unwrap();
    let guard = within(lease * 5 / 4, "the live waiter wins", live).await.unwrap();
    guard.release().await.unwrap();
    case.leaves_nothing().await;
}

async fn a_dead_holder_and_its_waiters_cost_the_longer_of_their_leases(case: Case) {
    let (lease, rival) = (3 * TTL, case.rival(&case.client().await).ttl(LONG));
    let mut process = Puppet::start(&case, lease).await;
    process.lock().await;
    process.queue(3).await;
    case.queue_reaches(3).await;
    case.all_set().await;
    process.kill();
    within(lease + SLACK, "the live waiter wins", rival.lock()).await.unwrap();
}

async fn a_wait_that_times_out_has_left_the_queue(case: Case) {
    let (client, network) = case.relayed().await;
    let _blocker = case.blocker().await;
    case.all_set().await;
    network.set(Direction::Requests, Flow::Delay(millis(30)));
    assert!(case.lock(&client).ttl(LONG).try_lock_for(TTL).await.unwrap().is_none());
    assert_eq!(case.status().await.waiters, []);
}

pub async fn thousands_of_waits_share_connections_and_leave_nothing(case: Case) {
    let (client, network) = case.relayed_with(|builder| builder.request_timeout(LONG / 3)).await;
    let names: Vec<_> = (0..case.share_of(5000)).map(|number| format!("name-{number}")).collect();
    let observer = case.observer();
    let blockers = names.iter().map(|name| (case.kind.rival)(&observer, name).ttl(LONG).lock());
    let blockers = try_join_all(blockers).await.unwrap();

    let wait = |name: &String| spawn((case.kind.lock)(&client, name).ttl(LONG).lock());
    let mut waiters: Vec<_> = names.iter().map(wait).collect();
    // Once a majority of a Redlock has refused, a request that is still in a slower master's backlog is not sent.
    let majority = case.deployment().servers_of("any").await.len() / 2 + 1;
    eventually("every name has a queue", async || {
        sleep(millis(500)).await;
        let mut copies = HashMap::<_, usize>::new();
        for queue in case.residue().await.into_iter().filter(|key| key.contains(":queue:")) {
            *copies.entry(queue).or_default() += 1;
        }
        copies.values().filter(|&&count| count >= majority).count() == names.len()
    })
    .await;
    // While a node is slow to answer, a replacement for its connection is being dialled as well.
    eventually("each node has two connections at most", async || network.connections() <= 2 * network.iter().count())
        .await;

    waiters.drain(..names.len() / 2).for_each(|cancelled| cancelled.abort());
    drop(blockers);
    for won in soon("the other half win", join_all(waiters)).await {
        assert!(won.unwrap().unwrap().is_held());
    }
    case.leaves_nothing().await;
}
