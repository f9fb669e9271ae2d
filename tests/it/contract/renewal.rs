//! A holder keeps its lock, or is told before anyone else has it.

use futures_util::{FutureExt, TryFutureExt};

use super::harness::*;

scenarios! { Plan::EVERY_KIND =>
    a_cut_across_one_renewal_is_survived: standalone pool sentinel cluster redlock,
    a_holder_that_is_cut_off_is_told_first: standalone redlock | pool sentinel cluster,
    a_paused_holder_wakes_up_knowing: standalone | pool sentinel cluster redlock,
    a_script_flush_goes_unnoticed: standalone sentinel cluster | pool redlock,
    a_holder_that_misses_a_restart_is_told_and_fences_still_rise: standalone redlock | pool sentinel cluster,
    a_deleted_key_is_reported_and_not_recreated: memory standalone redlock | pool sentinel cluster,
    a_lock_won_by_waiting_is_renewed: memory | standalone redlock,
}

async fn a_cut_across_one_renewal_is_survived(case: Case) {
    let ttl = 2 * TTL;
    let (client, network) = case.relayed().await;
    case.all_set().await;
    let guard = take(&case.lock(&client).ttl(ttl)).await;
    network.refuse();
    sleep(ttl * 2 / 5).await;
    assert!(guard.valid_for() < ttl * 2 / 3, "no renewal was missed");
    network.restore();
    case.stays_held(guard, ttl * 3 / 4).await;
}

async fn a_holder_that_is_cut_off_is_told_first(case: Case) {
    let (client, network) = case.relayed().await;
    let lock = case.lock(&client);
    let guard = take(&lock).await;
    let (lease, told) = (guard.lease(), spawn(guard.lost()));
    let call = case.rival(&case.client().await).lock();
    let rival = case.enqueue_call(call.map_ok(move |won| (won, lease.is_held())).boxed()).await;

    network.set(Direction::Both, Flow::Drop);
    let (won, both_held) = rival.wins().await;
    assert!(!both_held);
    assert_eq!(within(SLACK, "lost", told).await.unwrap(), LossReason::Expired);

    network.restore();
    won.release().await.unwrap();
    let again = soon("the next lock", lock.lock()).await.unwrap();
    assert!(!guard.is_held(), "a lost lease came back");
    case.stays_held(again, TTL * 3 / 2).await;
}

async fn a_deleted_key_is_reported_and_not_recreated(case: Case) {
    let ttl = 3 * TTL;
    let guard = take(&case.lock(&case.client().await).ttl(ttl)).await;
    case.delete_keys().await;
    assert_eq!(within(ttl / 3 + SLACK, "lost", guard.lost()).await, LossReason::Refused);
    assert!(!guard.is_held());
    sleep(ttl / 3).await;
    assert!(case.has_no_key().await);
    fails(guard.release().await, ErrorKind::Lost);
}

async fn a_paused_holder_wakes_up_knowing(case: Case) {
    let mut holder = Puppet::start(&case, TTL).await;
    let stale = holder.lock().await;
    holder.process.pause();
    let rival = case.rival(&case.client().await).ttl(LONG);
    let (guard, ()) = join!(win(&rival), sleep(2 * TTL));

    assert!(!holder.wakes_holding().await);
    case.fences_rise(&stale, &guard);
    assert_eq!(holder.release().await, "Err(Lost)");
    case.stays_held(guard, TTL / 3).await;
}

async fn a_lock_won_by_waiting_is_renewed(case: Case) {
    let from_another_client = async {
        let blocker = case.blocker().await;
        let waiter = case.enqueue(&case.lock(&case.client().await)).await;
        blocker.release().await.unwrap();
        case.stays_held(waiter.wins().await, 5 * TTL).await;
    };
    let from_another_task = async {
        let case = case.named("local").await;
        let (blocker, client) = (case.blocker().await, case.client().await);
        let (mut first, mut second) = (case.rival(&client).lock(), case.rival(&client).lock());
        drive_until(&mut first, case.queue_reaches(1)).await;
        drive_until(&mut second, async {}).await;
        drop(blocker);
        let ((), guard) = soon("both win", async { join!(first.map(|won| drop(won.unwrap())), second) }).await;
        case.stays_held(guard.unwrap(), 5 * TTL).await;
    };
    join!(from_another_client, from_another_task);
}

async fn a_script_flush_goes_unnoticed(case: Case) {
    let guard = take(&case.lock(&case.client().await)).await;
    let waiter = case.enqueue(&case.rival(&case.client().await)).await;
    case.together_run(&["SCRIPT", "FLUSH"]).await;
    lasts(&guard, TTL * 3 / 2).await;
    waiter.still_waits();
    case.together_run(&["SCRIPT", "FLUSH"]).await;
    guard.release().await.unwrap();
    waiter.wins().await.release().await.unwrap();
}

async fn a_holder_that_misses_a_restart_is_told_and_fences_still_rise(case: Case) {
    // Long enough for a cluster to accept writes again, so that the news comes from Redis.
    let (client, network) = case.relayed().await;
    let lock = case.lock(&client).ttl(10 * TTL);
    let before = take(&lock).await;
    network.refuse();
    case.together(async {
        try_join_all(case.masters().iter().map(|master| master.restart())).await.unwrap();
    })
    .await;
    case.blocker().await.release().await.unwrap();
    network.restore();
    assert_eq!(soon("lost", before.lost()).await, LossReason::Refused);
    let after = soon("the next lock", lock.lock()).await.unwrap();
    case.fences_rise(&case.fences(&before), &after);
}
