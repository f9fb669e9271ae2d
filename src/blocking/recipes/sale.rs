use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{StreamExt, TryStreamExt};

use crate::Result;
use crate::blocking::bridge::Bridge;
use crate::blocking::{Client, Lease};
use crate::recipes::{ListedReservation, Reservation, StockCounts};

wrapper!(Stock);

/// The blocking form of [`crate::recipes::Batcher`].
#[must_use = "a batcher does nothing until something is submitted"]
pub struct Batcher<Item, Output, E> {
    inner: crate::recipes::Batcher<Item, Output, E>,
    bridge: Bridge,
}

impl Client {
    /// A stock of units that is kept in Redis: see [`crate::Client::stock`].
    pub fn stock(&self, name: impl AsRef<str>) -> Stock {
        Stock { inner: self.inner.stock(name), bridge: self.bridge.clone() }
    }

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

impl Stock {
    options! { recipes::Stock:
        limit_per_buyer(units: u64);
        hold_for(span: Duration);
        keep_for(span: Duration);
    }

    calls! { Stock:
        create(units: u64) -> bool;
        reserve(id: &str => as_str, buyer: &str => as_str, units: u64) -> Reservation;
        confirm(id: &str => as_str) -> Reservation;
        cancel(id: &str => as_str) -> ();
        add(id: &str => as_str, units: u64) -> bool;
        counts() -> StockCounts;
        remove() -> bool;
    }

    /// Every reservation: see [the async `list`](crate::recipes::Stock::list).
    pub fn list(&self) -> impl Iterator<Item = Result<ListedReservation>> + use<> {
        let (mut rest, bridge) = (Some(self.inner.list().try_chunks(256)), self.bridge.clone());
        let next_chunk = move || {
            let Some((chunk, more)) = bridge.wait(rest.take()?.into_future()) else {
                return Some(vec![Err(crate::Error::closed())]);
            };
            rest = Some(more);
            let (read, error) = chunk?.map_or_else(|failed| (failed.0, Some(failed.1)), |read| (read, None));
            Some(read.into_iter().map(Ok).chain(error.map(Err)).collect())
        };
        std::iter::from_fn(next_chunk).flatten()
    }

    /// See [the async `looks_sold_out`](crate::recipes::Stock::looks_sold_out).
    #[must_use]
    pub fn looks_sold_out(&self) -> bool {
        self.inner.looks_sold_out()
    }
}

impl<Item: Send + 'static, Output: Send + 'static, E: Send + Sync + 'static> Batcher<Item, Output, E> {
    options! { recipes::Batcher:
        max_batch(items: usize);
        max_pending(items: usize);
        ttl(ttl: Duration);
    }

    /// Adds an item to the next batch of `name`, and waits for its result.
    ///
    /// # Errors
    ///
    /// As for [the async `submit`](crate::recipes::Batcher::submit).
    pub fn submit(&self, name: impl AsRef<str>, item: Item) -> Result<Result<Output, Arc<E>>> {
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
