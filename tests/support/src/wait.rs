//! Waiting for conditions, with a limit.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// How long to wait for what must happen, where the time that it takes is not the point.
pub const PATIENCE: Duration = secs(30);

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Awaits `future`, and panics if it takes longer than `limit`.
pub async fn within<F: IntoFuture>(limit: Duration, what: &str, future: F) -> F::Output {
    timeout(limit, future).await.unwrap_or_else(|_| panic!("not within {limit:?}: {what}"))
}

/// Awaits `future`, and panics if it hangs.
pub async fn soon<F: IntoFuture>(what: &str, future: F) -> F::Output {
    within(PATIENCE, what, future).await
}

/// Polls until `condition` holds: `eventually("the key goes", async || ..).await`.
pub async fn eventually(what: &str, condition: impl AsyncFnMut() -> bool) {
    eventually_within(PATIENCE, what, condition).await;
}

/// Polls until `condition` holds, and panics if that takes longer than `limit`.
pub async fn eventually_within(limit: Duration, what: &str, mut condition: impl AsyncFnMut() -> bool) {
    within(limit, what, async {
        while !condition().await {
            sleep(millis(10)).await;
        }
    })
    .await;
}
