use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::Result;
use crate::blocking::bridge::Bridge;
use crate::blocking::{Client, Lease};
use crate::recipes::BatchError;

/// The blocking form of [`crate::recipes::Batcher`].
#[must_use = "a batcher does nothing until something is submitted"]
pub struct Batcher<Item, Output, E> {
    inner: crate::recipes::Batcher<Item, Output, E>,
    bridge: Bridge,
}

impl Client {
    /// Group commit under a lock: see [`crate::Client::batcher`]. The work runs on a thread of its own. If its lease
    /// ends, its callers are told and the next batch starts, but it runs on. So have the database check its fence.
    pub fn batcher<Item: Send + 'static, Output: Send + 'static, E: Send + 'static>(
        &self,
        work: impl Fn(String, Vec<Item>, Lease) -> Result<Vec<Output>, E> + Send + Sync + 'static,
    ) -> Batcher<Item, Output, E> {
        let (work, bridge) = (Arc::new(work), self.bridge.clone());
        let on_a_thread = move |name, items, inner| {
            let (work, lease) = (work.clone(), Lease { inner, bridge: bridge.clone() });
            let admission = crate::Client::current_admission();
            let running = tokio::task::spawn_blocking(move || admission.cover_blocking(|| work(name, items, lease)));
            async { running.await.unwrap_or_else(|panic| std::panic::resume_unwind(Box::new(panic))) }
        };
        Batcher { inner: self.inner.batcher(on_a_thread), bridge: self.bridge.clone() }
    }
}

impl<Item: Send + 'static, Output: Send + 'static, E: Send + Sync + 'static> Batcher<Item, Output, E> {
    options! { recipes::Batcher:
        max_batch(items: usize);
        max_pending(items: usize);
        lock_ttl(ttl: Duration);
    }

    /// Adds an item to the next batch of `name`, and waits for its result.
    ///
    /// # Errors
    ///
    /// As for [the async `submit`](crate::recipes::Batcher::submit).
    pub fn submit(&self, name: impl AsRef<str>, item: Item) -> Result<Result<Output, BatchError<E>>> {
        let (inner, name) = (self.inner.clone(), name.as_ref().to_owned());
        self.bridge.call(async move { inner.submit(name, item).await })
    }
}

impl<Item, Output, E> Clone for Batcher<Item, Output, E> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), bridge: self.bridge.clone() }
    }
}

impl<Item, Output, E> fmt::Debug for Batcher<Item, Output, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
