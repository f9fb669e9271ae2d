//! `release_on_disconnect`.

use futures_util::{FutureExt, TryFutureExt};

use crate::contract::harness::*;

scenarios! { Plan::EVERY_KIND =>
    a_paused_holder_keeps_the_lock_and_a_dead_one_frees_it: standalone cluster | sentinel,
    a_holder_whose_connection_breaks_keeps_the_lock_or_is_told_first: standalone | sentinel cluster,
    a_holder_that_sees_the_break_late_is_still_told_first: standalone sentinel | cluster,
}
scenarios! { Plan::MUTEX =>
    a_crash_frees_only_those_who_asked: standalone,
    many_names_cost_one_grace: standalone,
    without_a_sign_of_life_the_ttl_applies: pool redlock,
}

const GRACE: Duration = millis(500);

/// Without sharded messages, a cluster node cannot count the listeners on the others.
async fn has_signs_of_life(case: &Case) -> bool {
    case.topology() != Topology::Cluster || !case.masters()[0].is_before_7().await
}

/// With the default waiter lease, which sets how often a waiter looks.
async fn ordinary_rival(case: &Case) -> Lock {
    let builder = case.deployment().builder().prefix(case.prefix());
    case.rival(&builder.connect().await.unwrap())
}

async fn a_paused_holder_keeps_the_lock_and_a_dead_one_frees_it(case: Case) {
    if !has_signs_of_life(&case).await {
        return without_a_sign_of_life_the_ttl_applies(case).await;
    }
    let mut holder = Puppet::start(&case, LONG).await;
    holder.lock_until_disconnected(GRACE).await;
    let waiter = case.enqueue(&ordinary_rival(&case).await).await;
    holder.process.pause();
    sleep(5 * GRACE).await;
    waiter.still_waits();
    assert!(holder.wakes_holding().await);

    holder.kill();
    waiter.wins_within(secs(2)).await.release().await.unwrap();
}

async fn a_holder_whose_connection_breaks_keeps_the_lock_or_is_told_first(case: Case) {
    if !has_signs_of_life(&case).await {
        return without_a_sign_of_life_the_ttl_applies(case).await;
    }
    let (client, network) = case.relayed().await;
    let grace = 2 * TTL;
    let guard = take(&case.lock(&client).ttl(LONG).release_on_disconnect(grace)).await;
    let (lease, rival) = (guard.lease(), case.rival(&case.client().await));
    let waiter = case.enqueue_call(rival.lock().map_ok(move |_won| lease.is_held()).boxed()).await;

    network.refuse();
    sleep(TTL / 2).await;
    network.restore();
    lasts(&guard, grace).await;
    waiter.still_waits();

    network.refuse();
    assert!(!waiter.wins_within(grace + TTL + SLACK).await, "both held");
}

async fn a_holder_that_sees_the_break_late_is_still_told_first(case: Case) {
    if !has_signs_of_life(&case).await {
        return without_a_sign_of_life_the_ttl_applies(case).await;
    }
    let (client, network) = case.relayed().await;
    let grace = 2 * TTL;
    let guard = take(&case.lock(&client).ttl(LONG).release_on_disconnect(grace)).await;
    let (lease, rival) = (guard.lease(), case.rival(&case.client().await).ttl(TTL / 2));
    let waiter = case.enqueue_call(rival.lock().map_ok(move |_won| lease.is_held()).boxed()).await;

    // Redis sees the break at once, and the holder when most of the grace has gone.
    case.all_set().await;
    network.set(Direction::Replies, Flow::Delay(grace * 5 / 8));
    network.set(Direction::Requests, Flow::Drop);
    case.together_run(&["CLIENT", "KILL", "TYPE", "pubsub"]).await;
    assert!(!waiter.wins_within(grace + TTL + SLACK).await, "both held");
}

async fn many_names_cost_one_grace(case: Case) {
    let names = || (0..20).map(|number| number.to_string());
    let (client, network) = case.relayed().await;
    let _guard = take(&client.all(names()).ttl(LONG).release_on_disconnect(GRACE).into()).await;
    let waiter = case.named("0").await.enqueue(&case.client().await.all(names()).into()).await;
    network.refuse();
    waiter.wins_within(secs(2)).await.release().await.unwrap();
}

async fn a_crash_frees_only_those_who_asked(case: Case) {
    let mut holder = Puppet::start(&case, LONG).await;
    holder.lock().await;
    holder.kill();
    let eager = case.rival(&case.client().await).release_on_disconnect(GRACE);
    assert!(eager.try_lock_for(3 * GRACE).await.unwrap().is_none());
    assert!(case.time_left().await > LONG / 2);
}

async fn without_a_sign_of_life_the_ttl_applies(case: Case) {
    let mut holder = Puppet::start(&case, 4 * TTL).await;
    holder.lock_until_disconnected(GRACE).await;
    let waiter = case.enqueue(&case.rival(&case.client().await)).await;
    holder.kill();
    sleep(2 * TTL).await;
    waiter.still_waits();
    waiter.wins().await.release().await.unwrap();
}
