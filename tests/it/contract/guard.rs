//! The guard and its views.

use std::future::pending;

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::harness::*;

scenarios! { Plan::EVERY_KIND =>
    run_gives_the_work_or_drops_it: memory,
    views_follow_the_guard: memory standalone | redlock,
}

async fn run_gives_the_work_or_drops_it(case: Case) {
    let lock = case.lock(&case.client().await);
    let outlasting_the_ttl = take(&lock).await.run(|lease| {
        async move {
            sleep(TTL * 5 / 4).await;
            u32::from(lease.is_held())
        }
        .boxed()
    });
    assert_eq!(outlasting_the_ttl.await.unwrap(), 1);
    case.is_freed_within(TTL / 2).await;

    let (in_the_work, dropped) = oneshot::channel::<()>();
    let endless = take(&lock).await.run(|_| {
        async move {
            let _in_the_work = in_the_work;
            pending().await
        }
        .boxed()
    });
    let (outcome, ()) = join!(soon("run ends", endless), case.delete_keys());
    fails(outcome, ErrorKind::Lost);
    assert!(dropped.now_or_never().is_some(), "the work goes on");

    // The work finishes, and only the release finds out that it was not protected.
    let guard = win(&lock.clone().ttl(LONG)).await;
    case.delete_keys().await;
    fails(guard.run(|_| async { 7 }.boxed()).await, ErrorKind::Lost);

    let expired = win(&lock.ttl(TTL / 2).renew(false)).await;
    soon("lost", expired.lost()).await;
    fails(expired.run(|_| panic!("the work began")).await, ErrorKind::Lost);
}

async fn views_follow_the_guard(case: Case) {
    let client = case.client().await;
    let guard = take(&case.lock(&client).ttl(LONG)).await;
    let (lease, lost) = (guard.lease(), spawn(guard.lost()));
    assert!(lease.is_held());
    let left = case.time_left().await;
    assert!((LONG / 2..left).contains(&lease.valid_for()), "it counts on more than Redis has");
    drop(guard);
    assert!(!lease.is_held());
    assert_eq!(lease.valid_for(), Duration::ZERO);
    assert_eq!(within(SLACK, "lost", lost).await.unwrap(), LossReason::Released);
    assert_eq!(lease.lost().now_or_never(), Some(LossReason::Released));
    assert_eq!(lease.ending(TTL).now_or_never(), Some(()));
    case.is_freed().await;
}
