//! Group commit: the items that arrive while a lock is busy are all handled in its next critical section.

mod error;
mod queue;
mod worker;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;
use tracing::Instrument;

pub use self::error::BatchError;
use self::queue::Queues;
use self::worker::Worker;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::telemetry::TimedCall;
use crate::handles::client::Client;
use crate::handles::lease::Lease;

const DEFAULT_MAX_BATCH: usize = 1000;

type Work<Item, Output, E> =
    dyn Fn(String, Vec<Item>, Lease) -> BoxFuture<'static, Result<Vec<Output>, E>> + Send + Sync;

/// What a caller is told. The inner error is shared by all the callers of its batch.
type Answer<Output, E> = Result<Result<Output, BatchError<E>>>;

/// Runs work on batches of items, each batch under the mutex of its name. It comes from [`Client::batcher`].
///
/// Make one and clone it, since only clones share batches. Clones share their options too, whichever of them sets one.
#[must_use = "a batcher does nothing until something is submitted"]
pub struct Batcher<Item, Output, E> {
    client: Client,
    work: Arc<Work<Item, Output, E>>,
    queues: Arc<Queues<Item, Answer<Output, E>>>,
    options: Arc<Mutex<Options>>,
}

#[derive(Clone, Copy, Debug)]
struct Options {
    max_batch: usize,
    max_pending: usize,
    ttl: Option<Duration>,
}

impl Client {
    /// Group commit under a lock: one critical section, and so one transaction, serves many callers.
    ///
    /// `work` runs under [`mutex(name)`](Self::mutex), on a task of its own. It is given the name, all the items that
    /// were [submitted](Batcher::submit) for that name meanwhile, in order, and the lease. It gives one result for each
    /// item, in the same order. An item that is alone goes at once. Processes take turns at the lock.
    ///
    /// ```
    /// # async fn sell(_: &str, buyers: Vec<u32>, _: redlatch::Fence) -> std::io::Result<Vec<bool>> {
    /// #     Ok(vec![true; buyers.len()])
    /// # }
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let client = redlatch::Client::in_memory();
    /// // `sell` makes one transaction of all these orders, and has the database check the fence.
    /// let sales = client.batcher(|sku: String, buyers: Vec<u32>, lease| async move {
    ///     sell(&sku, buyers, lease.fence()).await
    /// });
    /// let is_sold = sales.submit("sku:42", 7).await??;
    /// # assert!(is_sold);
    /// # Ok(()) }
    /// ```
    pub fn batcher<Item, Output, E, Batch>(
        &self,
        work: impl Fn(String, Vec<Item>, Lease) -> Batch + Send + Sync + 'static,
    ) -> Batcher<Item, Output, E>
    where
        Batch: Future<Output = Result<Vec<Output>, E>> + Send + 'static,
    {
        Batcher {
            client: self.clone(),
            work: Arc::new(move |name, items, lease| work(name, items, lease).boxed()),
            queues: Arc::default(),
            options: Arc::new(Mutex::new(Options { max_batch: DEFAULT_MAX_BATCH, max_pending: usize::MAX, ttl: None })),
        }
    }
}

impl<Item, Output, E> Batcher<Item, Output, E> {
    /// The most items in one batch. It is at least 1, and the default is 1,000.
    pub fn max_batch(self, items: usize) -> Self {
        self.options.lock().max_batch = items;
        self
    }

    /// [`submit`](Self::submit) fails at once with [`Overloaded`](ErrorKind::Overloaded) if so many items of that name
    /// already wait for a batch. It is at least 1, and by default there is no limit.
    pub fn max_pending(self, items: usize) -> Self {
        self.options.lock().max_pending = items;
        self
    }

    /// The [TTL](crate::Lock::ttl) of the lock: how long other processes wait for one that has died in a batch.
    pub fn lock_ttl(self, ttl: Duration) -> Self {
        self.options.lock().ttl = Some(ttl);
        self
    }
}

impl<Item: Send + 'static, Output: Send + 'static, E: Send + Sync + 'static> Batcher<Item, Output, E> {
    /// Adds an item to the next batch of `name`, and waits for its result. No item is given to the work twice.
    ///
    /// If this is cancelled before its batch starts, the item is withdrawn. A batch that has started goes on,
    /// and is dropped only if its lease ends.
    /// [`Client::shutdown`] waits for every item that was submitted before it. The work must not submit to its own name,
    /// since that would wait for ever.
    ///
    /// # Errors
    ///
    /// The inner error is the work's, for the whole batch. The outer is [`OutcomeUnknown`](ErrorKind::OutcomeUnknown)
    /// if the work started, but its lease ended, it panicked, or it gave the wrong number of results.
    ///
    /// After any other, the work has not seen the item: [`Overloaded`](ErrorKind::Overloaded) beyond
    /// [`max_pending`](Self::max_pending), and those of [`Lock::lock`](crate::Lock::lock).
    pub async fn submit(&self, name: impl AsRef<str>, item: Item) -> Result<Result<Output, BatchError<E>>> {
        let timed = TimedCall::submit(name.as_ref());
        let answer = self.wait_for_batch(name.as_ref(), item).instrument(timed.span.clone()).await;
        timed.end(match &answer {
            Ok(Ok(_)) => "done",
            Ok(Err(_)) => "failed",
            Err(error) if error.kind() == ErrorKind::Overloaded => "overloaded",
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => "unknown",
            Err(_) => "error",
        });
        answer
    }

    async fn wait_for_batch(&self, name: &str, item: Item) -> Answer<Output, E> {
        let Options { max_batch, max_pending, .. } = *self.options.lock();
        for (option, value) in [("max_batch", max_batch), ("max_pending", max_pending)] {
            if value == 0 {
                return Err(Error::invalid(format!("{option} must be at least 1")));
            }
        }
        let work = self.client.engine().begin()?;
        let (mut caller, new_queue) = self.queues.push(name, item, max_pending)?;
        if let Some(queue) = new_queue {
            tokio::spawn(Worker { batcher: self.clone(), queue, _work: work }.run());
        }
        let abandoned = || Error::new(ErrorKind::OutcomeUnknown, "the batch was cut short, as its runtime is gone");
        caller.answer().await.unwrap_or_else(|| Err(abandoned()))
    }
}

impl<Item, Output, E> Clone for Batcher<Item, Output, E> {
    fn clone(&self) -> Self {
        Self {
            client: self.client.clone(),
            work: self.work.clone(),
            queues: self.queues.clone(),
            options: self.options.clone(),
        }
    }
}

impl<Item, Output, E> fmt::Debug for Batcher<Item, Output, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batcher").field("options", &*self.options.lock()).finish_non_exhaustive()
    }
}
