//! `wanted()`: a holder hears that somebody waits.

use futures_util::FutureExt;
use redlatch::Owner;
use tokio::time::timeout;

use crate::contract::harness::*;

scenarios! { Plan::EVERY_KIND =>
    a_holder_hears_of_a_waiter_and_not_of_a_try: memory standalone pool cluster redlock | sentinel,
    it_follows_the_waiters_of_the_same_client_too: memory,
}
scenarios! { Plan::MUTEX =>
    a_redisson_holder_hears_of_a_waiter: memory standalone,
    it_may_be_asked_afresh_in_a_loop: memory,
    neither_a_reentry_nor_a_recall_by_a_try_counts: memory,
}

async fn is_not_wanted(guard: &Guard) {
    assert!(timeout(SLACK, guard.wanted()).await.is_err(), "it is wanted");
}

async fn a_holder_hears_of_a_waiter_and_not_of_a_try(case: Case) {
    let guard = take(&case.lock(&case.client().await).ttl(LONG)).await;
    join!(is_not_wanted(&guard), async {
        sleep(SLACK / 2).await;
        case.is_taken().await;
    });
    // The holder would not ask again for 10 s, so it has been told or is polling.
    let waiter = case.enqueue(&case.rival(&case.observer()).ttl(LONG)).await;
    within(PROMPTLY, "it is wanted", guard.lease().wanted()).await;
    assert!(guard.is_held());
    drop(guard);

    let guard = waiter.wins().await;
    let wanted = spawn(guard.wanted());
    is_not_wanted(&guard).await;
    guard.release().await.unwrap();
    within(PROMPTLY, "it ends with the lease", wanted).await.unwrap();
    case.leaves_nothing().await;
}

async fn a_redisson_holder_hears_of_a_waiter(case: Case) {
    let lock = |client: Client| Lock::from(client.redisson(&case.name, &Owner::new())).ttl(LONG);
    let guard = take(&lock(case.client().await)).await;
    is_not_wanted(&guard).await;
    let _waiter = spawn(lock(case.client().await).lock());
    within(PROMPTLY, "it is wanted", guard.wanted()).await;
}

async fn it_follows_the_waiters_of_the_same_client_too(case: Case) {
    let client = case.client().await;
    let guard = take(&case.lock(&client)).await;
    let (left, ()) = join!(case.rival(&client).try_lock_for(millis(50)), within(millis(10), "wanted", guard.wanted()));
    assert!(left.unwrap().is_none());
    sleep(TTL / 2).await;
    is_not_wanted(&guard).await;
}

async fn it_may_be_asked_afresh_in_a_loop(case: Case) {
    let guard = take(&case.lock(&case.client().await)).await;
    let _waiter = case.enqueue(&case.rival(&case.observer())).await;
    eventually("it is wanted", async || guard.wanted().now_or_never().is_some()).await;
}

async fn neither_a_reentry_nor_a_recall_by_a_try_counts(case: Case) {
    let client = case.client().await;
    let reentrant = Lock::from(client.reentrant("owned", &Owner::new()));
    let outer = take(&reentrant).await;
    let ((), _inner) = join!(is_not_wanted(&outer), take(&reentrant));

    let guard = take(&case.lock(&client).retain_for(TTL)).await;
    join!(is_not_wanted(&guard), case.is_taken());
    let _waiter = case.enqueue(&case.rival(&case.observer())).await;
    within(millis(10), "it is wanted", guard.wanted()).await;
}
