//! Checks on a lock that another library shares.

use std::time::{Duration, Instant};

use redlatch::Lock;
use tokio::time::sleep;

use crate::{millis, soon};

/// Another library takes the lock, and releases it once `lock` has waited long
/// enough to poll at its slowest. The median of five rounds must be prompt,
/// which leaves room for a stall of the machine.
pub async fn assert_notices_release<T>(lock: &Lock, take: impl AsyncFn() -> T, release: impl AsyncFn(T)) {
    let mut delays: Vec<Duration> = Vec::new();
    for round in 0..5 {
        let theirs = take().await;
        let waiter = tokio::spawn(lock.lock());
        sleep(millis(500 + 13 * round)).await;
        assert!(!waiter.is_finished());
        release(theirs).await;
        let released = Instant::now();
        let guard = soon("the waiter wins", waiter).await.unwrap().unwrap();
        delays.push(released.elapsed());
        guard.release().await.unwrap();
    }
    delays.sort();
    println!("noticed after {delays:?}");
    assert!(delays[2] < millis(100), "{delays:?}");
}
