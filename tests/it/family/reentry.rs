//! The reentrant lock.

use redlatch::Owner;

use crate::contract::harness::*;

scenarios! { Plan::MUTEX =>
    another_process_reenters_ahead_of_the_queue: standalone redlock | pool sentinel cluster,
    a_dead_inner_hold_is_pruned_and_spares_the_outer: standalone | pool sentinel cluster redlock,
    it_is_free_only_when_every_guard_is_gone: standalone,
    the_waiting_calls_of_an_owner_enter_together: memory standalone redlock | pool sentinel cluster,
}

async fn depth(case: &Case) -> u32 {
    case.status().await.holders[0].count
}

async fn another_process_reenters_ahead_of_the_queue(case: Case) {
    let owner = Owner::new();
    let outer = take(&case.client().await.reentrant(&case.name, &owner).into()).await;
    let stranger = case.enqueue(&case.client().await.reentrant(&case.name, &Owner::new()).into()).await;
    let mut service = Puppet::start(&case, TTL).await;
    let fences = service.reenter(&owner).await;
    assert_eq!(fences, case.fences(&outer));
    assert_eq!(depth(&case).await, 2);

    outer.release().await.unwrap();
    sleep(TTL * 3 / 2).await;
    stranger.still_waits();
    assert_eq!(service.release().await, "Ok(())");
    fences_rise(&fences, &case.fences(&stranger.wins().await));
}

async fn a_dead_inner_hold_is_pruned_and_spares_the_outer(case: Case) {
    let owner = Owner::new();
    let outer = take(&case.client().await.reentrant(&case.name, &owner).ttl(LONG).into()).await;
    let mut service = Puppet::start(&case, TTL).await;
    service.reenter(&owner).await;
    service.kill();
    sleep(TTL + SLACK).await;
    assert!(case.time_left().await > LONG / 2);
    assert_eq!(depth(&case).await, 1);
    case.stays_held(outer, Duration::ZERO).await;
    case.is_freed().await;
}

async fn it_is_free_only_when_every_guard_is_gone(case: Case) {
    let owner = Owner::new();
    let lock = case.client().await.reentrant(&case.name, &owner).ttl(2 * TTL);
    let mut guards = try_join_all((0..100).map(|_| lock.lock())).await.unwrap();
    assert_eq!(case.on_keys::<u32>("HGET", &[owner.as_str()]).await, [100]);
    assert!(guards.iter().all(|guard| guard.fence() == guards[0].fence()));
    let last = guards.swap_remove(50);
    try_join_all(guards.into_iter().map(|guard| guard.release())).await.unwrap();
    assert_eq!(depth(&case).await, 1);
    case.stays_held(last.into(), 2 * TTL).await;
    assert!(case.has_no_key().await);
}

async fn the_waiting_calls_of_an_owner_enter_together(case: Case) {
    let (blocker, owner) = (case.blocker().await, redlatch::Owner::new());
    let (here, elsewhere) = (case.client().await, case.client().await);
    let lock = |client: &Client| Lock::from(client.reentrant(&case.name, &owner)).ttl(LONG);
    let first = case.enqueue(&lock(&here)).await;
    let stranger = case.enqueue(&case.rival(&elsewhere).ttl(LONG)).await;
    let others = [case.enqueue(&lock(&here)).await, case.enqueue(&lock(&elsewhere)).await];
    // By now each has made the request that follows its subscription, and would not ask again for 10 s.
    sleep(TTL).await;
    blocker.release().await.unwrap();
    let mut guards = vec![first.wins().await];
    guards.extend(join_all(others.map(Waiting::wins)).await);
    stranger.still_waits();
    drop(guards);
    stranger.wins().await;
}
