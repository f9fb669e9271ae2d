//! Assertions and small moves that need no deployment.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use redlatch::Fence;
use tokio::time::timeout;

use super::*;

/// Takes a lock that must be free.
pub async fn take(lock: &Lock) -> Guard {
    lock.try_lock().await.unwrap().expect("the lock is free")
}

/// Takes a lock that must become free promptly.
pub async fn win(lock: &Lock) -> Guard {
    within(PROMPTLY, "the lock is granted", lock.lock()).await.unwrap()
}

/// Checks that the lease outlasts `span`.
pub async fn lasts(guard: &Guard, span: Duration) {
    if let Ok(reason) = timeout(span, guard.lost()).await {
        panic!("the lock was lost: {reason}");
    }
    assert!(guard.is_held());
}

#[track_caller]
pub fn fences_rise(earlier: &[Fence], later: &[Fence]) {
    assert!(!earlier.is_empty() && earlier.len() == later.len(), "{earlier:?} cannot be compared with {later:?}");
    let rise = earlier.iter().zip(later).all(|(earlier, later)| earlier < later);
    assert!(rise, "{later:?} came after {earlier:?}");
}

/// Drops `future` at one point of its life, or gives its output if it has fewer points.
///
/// Point 0 is before the first poll. Odd points are just after a poll, and even ones are after the
/// wake-up that follows it.
pub async fn cancel_at<F: Future>(point: usize, future: F) -> Option<F::Output> {
    let (mut future, mut reached) = (pin!(future), 0);
    poll_fn(|cx| {
        if reached == point {
            return Poll::Ready(None);
        }
        if let Poll::Ready(output) = future.as_mut().poll(cx) {
            return Poll::Ready(Some(output));
        }
        reached += 2;
        if reached > point { Poll::Ready(None) } else { Poll::Pending }
    })
    .await
}

/// Polls `call` until `moment`, and checks that it is still waiting then.
pub async fn drive_until<F: Future + Unpin>(call: &mut F, moment: impl Future<Output = ()>) {
    tokio::select! {
        biased;
        _ = call => panic!("the wait ended too soon"),
        () = moment => {}
    }
}
