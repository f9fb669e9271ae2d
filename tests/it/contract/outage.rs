//! Outages, losses and dead holders in memory. The clock is paused, so the times are checked to the millisecond.

use futures_util::FutureExt;

use super::harness::*;

scenarios! { Plan::EVERY_KIND =>
    an_outage_across_one_renewal_is_survived: memory,
    a_long_outage_ends_the_lease_before_the_hold: memory,
    calls_fail_when_their_time_is_up_and_a_waiter_rides_it_out: memory,
    a_lock_that_is_lost_is_over_at_once_and_goes_to_the_next_waiter: memory,
    a_lease_that_runs_out_is_succeeded_at_its_expiry: memory,
    calls_may_be_dropped_at_every_await: memory,
    a_wait_that_times_out_has_left_the_queue: memory,
    shutdown_turns_waiters_away_and_waits_for_guards: memory,
}

async fn set_available(case: &Case, available: bool) {
    case.together(async { case.deployment().memory().unwrap().set_available(available) }).await;
}

async fn an_outage_across_one_renewal_is_survived(case: Case) {
    let guard = take(&case.lock(&case.client().await)).await;
    set_available(&case, false).await;
    sleep(TTL * 4 / 5).await;
    assert!(guard.valid_for() < TTL / 5, "no renewal was missed");
    set_available(&case, true).await;
    case.stays_held(guard, 100 * TTL).await;
}

async fn a_long_outage_ends_the_lease_before_the_hold(case: Case) {
    let guard = take(&case.lock(&case.client().await)).await;
    drive_until(&mut guard.ending(TTL / 2), sleep(10 * TTL)).await;
    set_available(&case, false).await;
    let last_renewal = Instant::now() + guard.valid_for() - (TTL - millis(12));
    guard.ending(TTL / 4).await;
    assert!((TTL / 4 - millis(1)..=TTL / 4).contains(&guard.valid_for()));
    assert_eq!(guard.lost().await, LossReason::Expired);
    assert!(last_renewal.elapsed() < TTL);

    set_available(&case, true).await;
    assert!(!case.has_no_key().await, "the store gave the lock up before its holder did");
    let again = win(&case.rival(&case.observer())).await;
    assert!(!guard.is_held(), "a lost lease came back");
    case.fences_rise(&case.fences(&guard), &again);
}

async fn calls_fail_when_their_time_is_up_and_a_waiter_rides_it_out(case: Case) {
    let connect =
        async |limit| case.lock(&case.builder().request_timeout(TTL).outage_limit(limit).connect().await.unwrap());
    let (hasty, patient) = (connect(5 * TTL).await, connect(LONG).await);
    set_available(&case, false).await;
    let (started, waiter) = (Instant::now(), spawn(patient.lock()));
    fails(hasty.try_lock().await, ErrorKind::Unavailable);
    assert_eq!(started.elapsed(), TTL);
    fails(hasty.try_lock_for(2 * TTL).await, ErrorKind::Unavailable);
    assert_eq!(started.elapsed(), 3 * TTL);
    fails(hasty.lock().await, ErrorKind::Unavailable);
    assert_eq!(started.elapsed(), 8 * TTL);
    set_available(&case, true).await;
    case.stays_held(within(millis(201), "it wins", waiter).await.unwrap().unwrap(), TTL).await;
}

async fn a_lock_that_is_lost_is_over_at_once_and_goes_to_the_next_waiter(case: Case) {
    let case = case.named(case.kind.label).await;
    let (memory, guard) = (case.deployment().memory().unwrap(), take(&case.lock(&case.client().await).ttl(LONG)).await);
    let waiter = case.enqueue(&case.rival(&case.client().await).ttl(LONG)).await;
    assert!(case.names().iter().rev().all(|name| memory.lose(name)));
    assert_eq!(guard.lost().now_or_never(), Some(LossReason::Refused));
    let next = waiter.wins_within(millis(1)).await;
    case.fences_rise(&case.fences(&guard), &next);
    fails(guard.release().await, ErrorKind::Lost);
    case.stays_held(next, TTL).await;
    assert!(!memory.lose(&case.name));
}

async fn a_lease_that_runs_out_is_succeeded_at_its_expiry(case: Case) {
    let rival = case.rival(&case.client().await).ttl(LONG);
    let (_kept, granted) = (take(&case.lock(&case.client().await).renew(false)).await, Instant::now());
    win(&rival).await;
    assert!((TTL..=TTL + millis(1)).contains(&granted.elapsed()), "{:?}", granted.elapsed());
}

async fn calls_may_be_dropped_at_every_await(case: Case) {
    let lock = case.lock(&case.client().await).ttl(LONG);
    for point in 0.. {
        let finished = cancel_at(point, async { lock.lock().await?.release().await }).await.map(Result::unwrap);
        assert_eq!(case.residue().await, [""; 0], "at point {point}");
        if finished.is_some() {
            return assert!(point > 2, "nothing was cancelled in flight");
        }
    }
}

async fn a_wait_that_times_out_has_left_the_queue(case: Case) {
    let (_blocker, lock, started) = (case.blocker().await, case.lock(&case.client().await), Instant::now());
    assert!(lock.try_lock_for(10 * TTL).await.unwrap().is_none());
    assert_eq!((started.elapsed(), case.status().await.waiters), (10 * TTL, Vec::new()));
}

async fn shutdown_turns_waiters_away_and_waits_for_guards(case: Case) {
    let client = case.client().await;
    let guard = take(&case.lock(&client)).await;
    let waiter = case.enqueue(&case.rival(&client).ttl(LONG)).await;
    let mut shutdown = client.shutdown().boxed();
    drive_until(&mut shutdown, lasts(&guard, 10 * TTL)).await;
    fails(waiter.ends_within(Duration::ZERO).await, ErrorKind::Closed);
    drop(guard);
    within(millis(5), "shutdown", shutdown).await;
    assert_eq!(case.residue().await, [""; 0]);
}
