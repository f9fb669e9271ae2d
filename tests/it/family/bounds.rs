//! `max_hold`, `min_hold` and `extend_to` carry over to the guard or the ticket that continues a hold.

use redlatch::kind::Write;

use crate::contract::harness::*;

scenarios! { Plan::MUTEX =>
    a_downgrade_keeps_an_extension: memory standalone redlock | pool sentinel cluster,
    a_downgrade_does_not_restart_a_lease_that_is_not_renewed: memory,
    a_downgrade_keeps_the_least_and_the_most_hold: memory standalone | redlock,
}
scenarios! { Plan::EVERY_KIND =>
    a_ticket_whose_bounds_are_equal_is_resumed: memory standalone | pool sentinel cluster redlock,
}

async fn writer(case: &Case) -> redlatch::Lock<Write> {
    case.client().await.rwlock(&case.name).write()
}

async fn a_downgrade_keeps_an_extension(case: Case) {
    for renew in [true, false] {
        let guard = writer(&case).await.renew(renew).lock().await.unwrap();
        guard.extend_to(LONG).await.unwrap();
        let guard = guard.downgrade().await.unwrap();
        assert!(guard.valid_for() > LONG - PROMPTLY, "{guard:?}");
        assert!(case.time_left().await > LONG - PROMPTLY);
        guard.release().await.unwrap();
    }
}

async fn a_downgrade_does_not_restart_a_lease_that_is_not_renewed(case: Case) {
    let guard = writer(&case).await.ttl(LONG).renew(false).lock().await.unwrap();
    sleep(TTL).await;
    let guard = guard.downgrade().await.unwrap();
    assert!(guard.valid_for() < LONG - TTL && guard.valid_for() > LONG / 2, "{guard:?}");
}

async fn a_downgrade_keeps_the_least_and_the_most_hold(case: Case) {
    let most = 3 * TTL;
    let guard = writer(&case).await.ttl(LONG).max_hold(most).lock().await.unwrap();
    let granted = Instant::now();
    sleep(TTL).await;
    let guard = guard.downgrade().await.unwrap();
    while guard.is_held() {
        assert!(Instant::now() + guard.valid_for() <= granted + most || !guard.is_held(), "{guard:?}");
        sleep(millis(10)).await;
    }
    assert!(granted.elapsed() > most - SLACK);
    case.is_freed_within(SLACK).await;

    let guard = writer(&case).await.min_hold(LONG).lock().await.unwrap();
    sleep(TTL).await;
    guard.downgrade().await.unwrap().release().await.unwrap();
    assert!((LONG / 2..=LONG - TTL).contains(&case.time_left().await));
}

async fn a_ticket_whose_bounds_are_equal_is_resumed(case: Case) {
    let client = case.client().await;
    let lock = case.lock(&client).min_hold(LONG).max_hold(LONG);
    let mut guard = take(&lock).await;
    // The bounds that are left are rounded to milliseconds, so one round may be lucky.
    for _ in 0..150 {
        let ticket = guard.detach(TTL).await.unwrap();
        guard = lock.resume(&client, &ticket).await.unwrap();
    }
    assert!(guard.is_held());
}
