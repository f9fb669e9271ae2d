//! A future that is kept but no longer polled, as `select!` on `&mut` or a buffered stream leaves it.

use super::harness::*;

scenarios! { Plan::EVERY_KIND =>
    futures_polled_once_delay_others_by_one_waiter_lease: memory,
    a_waiter_that_is_no_longer_polled_delays_others_by_one_waiter_lease: memory,
    a_future_that_is_seldom_polled_still_wins: memory,
}

const WAITER_LEASE: Duration = secs(2);

/// Its locks are far too long to be freed by expiry.
async fn client(case: &Case) -> Client {
    case.builder().ttl(LONG).waiter_lease(WAITER_LEASE).connect().await.unwrap()
}

async fn futures_polled_once_delay_others_by_one_waiter_lease(case: Case) {
    let client = client(&case).await;
    case.all_set().await;
    let mut kept: Vec<_> = (0..8).map(|_| case.rival(&client).lock()).collect();
    for call in &mut kept {
        drive_until(call, async {}).await;
    }
    let guard = within(WAITER_LEASE + SLACK, "another task wins", case.lock(&client).lock()).await.unwrap();
    guard.release().await.unwrap();
    for call in kept {
        within(PROMPTLY, "a kept future wins once it is polled", call).await.unwrap().release().await.unwrap();
    }
    case.leaves_nothing().await;
}

async fn a_waiter_that_is_no_longer_polled_delays_others_by_one_waiter_lease(case: Case) {
    let client = client(&case).await;
    let blocker = take(&case.rival(&client)).await;
    case.all_set().await;
    let mut kept = case.rival(&client).lock();
    drive_until(&mut kept, sleep(millis(100))).await;
    let next = spawn(case.lock(&client).lock());
    blocker.release().await.unwrap();
    let guard = within(WAITER_LEASE + SLACK, "another task wins", next).await.unwrap().unwrap();
    guard.release().await.unwrap();
    within(PROMPTLY, "the kept future wins once it is polled", kept).await.unwrap().release().await.unwrap();
}

async fn a_future_that_is_seldom_polled_still_wins(case: Case) {
    let client = case.builder().ttl(LONG).waiter_lease(millis(100)).connect().await.unwrap();
    let mut call = case.lock(&client).lock();
    let polling = async {
        loop {
            match futures_util::FutureExt::now_or_never(&mut call) {
                Some(won) => return won.unwrap(),
                None => sleep(millis(400)).await,
            }
        }
    };
    assert!(soon("it wins", polling).await.is_held());
}
