//! The events of a sale, and the loop that gives them to a consumer.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use tokio::time::sleep;
use tracing::Instrument;

use super::ledger::Ledger;
use super::lines::escape;
use super::steps::Take;
use super::terms::{check_consumer, since_1970};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::telemetry::{self, TimedCall};
use crate::engine::Wait;
use crate::handles::guard::Guard;
use crate::handles::lease::Lease;
use crate::recipes::JobOutput;
use crate::recipes::handle::{RecordHandle, with_ttl};
use crate::store::RecordKey;

/// The lease of a consumer and of a rebuild. It is short, since buyers wait while the events of one that has died do.
pub(super) const LOCK_TTL: Duration = Duration::from_secs(5);
/// The longest pause of a consumer that has had every event.
const MAX_IDLE_PAUSE: Duration = Duration::from_millis(50);
/// The longest pause after a failure, or while the sale is missing or stopped.
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(1);
/// At the longest pause, a failure that goes on is logged about twice a minute.
const FAILURES_FOR_EACH_WARNING: u32 = 40;

/// One change to a sale. It is written in the same atomic step as that change.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// The id of the cart, or of the adjustment.
    pub id: String,
    /// The cart's buyer. It is empty if the event has no cart.
    pub buyer: String,
    /// The cart's lines after the change, or those of the refund. A stock's one item has an empty name.
    pub lines: BTreeMap<String, u64>,
    /// When it happened, by Redis's clock.
    pub at: SystemTime,
    /// Its id in the Redis Stream. No other event of the sale has it, so it tells a repeat from a new event.
    pub position: String,
}

impl Event {
    /// The units of all its lines together.
    #[must_use]
    pub fn units(&self) -> u64 {
        self.lines.values().sum()
    }
}

/// What an [`Event`] reports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// A cart was reserved.
    Reserved,
    /// A cart has other lines.
    Changed,
    /// A cart was sold. This may follow `Expired`, after a [`confirm_late`](super::Sale::confirm_late).
    Confirmed,
    /// An unpaid cart was cancelled, or its `confirm` gave `SoldOut`.
    Cancelled,
    /// A cart was not paid for in time.
    Expired,
    /// Some units of a sold cart were refunded.
    Refunded {
        /// The id that the refund was given.
        refund_id: String,
    },
    /// Units were put in or taken out. The event has no lines.
    Adjusted {
        /// The item.
        item: String,
        /// It is negative for units that were taken out.
        units: i64,
    },
    /// The sale was rebuilt, so every cart that was unpaid is gone. The event has no id and no lines.
    Rebuilt,
}

/// One consumer's events, from [`Sale::events`](super::Sale::events).
#[derive(Clone)]
#[must_use = "a handle does nothing until it is called"]
pub struct Events {
    pub(super) ledger: Ledger,
    pub(super) consumer: String,
}

/// Why a consumer has given its lock up.
enum Interruption {
    Shutdown,
    /// The work has failed with this message.
    Failed(String),
}

impl Events {
    /// Gives the events to `work`, in order and in batches of up to 500, until the client shuts down. Every process makes this
    /// same call, and one at a time runs the work, under a lock. It also makes carts expire on time.
    ///
    /// A batch is done when `work` gives `()` or `Ok`. After an `Err`, a lost lease, a crash or a cancellation it is given
    /// again, here or elsewhere. So **the work must be safe to repeat**, and should have the database check the lease's
    /// [fence](Lease::fence). No event is skipped: one that always fails holds up those behind it, and is logged as a warning.
    ///
    /// It waits through outages, and while the sale is missing or stopped. Another process takes over 5 s after this one has died.
    ///
    /// ```
    /// use redlatch::recipes::{Event, EventKind, Terms};
    ///
    /// # async fn insert_orders(_: Vec<Event>, _: redlatch::Fence) -> std::io::Result<()> { Ok(()) }
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// let sale = client.sale("noon");
    /// sale.create(Terms::new().item("shirt", 500).events_for("orders")).await?;
    /// # tokio::spawn({ let client = client.clone(); async move { client.shutdown().await } });
    /// let store_orders = |mut events: Vec<Event>, lease: redlatch::Lease| async move {
    ///     events.retain(|event| event.kind == EventKind::Confirmed);
    ///     insert_orders(events, lease.fence()).await
    /// };
    /// sale.events("orders").consume(store_orders).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// It ends only for an error that waiting would not cure, such as [`InvalidInput`](ErrorKind::InvalidInput) if the sale's
    /// terms do not name this consumer, or [`Denied`](ErrorKind::Denied).
    pub async fn consume<Work: Future<Output: JobOutput>>(
        &self,
        mut work: impl FnMut(Vec<Event>, Lease) -> Work,
    ) -> Result<()> {
        use ErrorKind::{Closed, Lost, NotFound, Overloaded, Stopped, Unavailable};

        let handle = self.ledger.consumer_handle(&self.consumer)?;
        let mut failures = 0;
        loop {
            let why = match self.take_a_turn(&handle, &mut work, &mut failures).await {
                Ok(Interruption::Shutdown) => return Ok(()),
                Ok(Interruption::Failed(why)) => why,
                Err(error) if error.kind() == Closed && self.ledger.client.is_closing() => return Ok(()),
                Err(error) if matches!(error.kind(), Unavailable | Overloaded | Lost | NotFound | Stopped) => {
                    error.to_string()
                }
                Err(error) => return Err(error),
            };
            if failures % FAILURES_FOR_EACH_WARNING == 0 {
                telemetry::consumer_waits(&self.ledger.name, &self.consumer, &why);
            }
            self.pause(handle.engine.random.pause_after(failures.saturating_add(2), MAX_RETRY_PAUSE)).await;
            failures = failures.saturating_add(1);
        }
    }

    /// Takes the lock, and consumes until something goes wrong. A batch that is done sets `failures` to 0.
    async fn take_a_turn<Work: Future<Output: JobOutput>>(
        &self,
        handle: &RecordHandle,
        work: &mut impl FnMut(Vec<Event>, Lease) -> Work,
        failures: &mut u32,
    ) -> Result<Interruption> {
        // Only a sale that is running is worth the lock, which a rebuild needs.
        self.ledger.run(&Take { consumer: &self.consumer, done: None, wants_more: false }).await?;
        let guard = take_lock(handle).await?;
        handle.engine.gate.admit(guard.supervise(|lease| self.deliver(lease, work, failures))).await?
    }

    async fn deliver<Work: Future<Output: JobOutput>>(
        &self,
        lease: Lease,
        work: &mut impl FnMut(Vec<Event>, Lease) -> Work,
        failures: &mut u32,
    ) -> Result<Interruption> {
        let (Ledger { client, name, .. }, consumer) = (&self.ledger, self.consumer.as_str());
        let (mut done, mut idle_polls) = (None::<String>, 0);
        loop {
            let wants_more = !client.is_closing();
            let page = self.ledger.run(&Take { consumer, done: done.take().as_deref(), wants_more }).await?;
            if !wants_more {
                return Ok(Interruption::Shutdown);
            }
            let (Some(first), Some(last)) = (page.events.first(), page.events.last()) else {
                *failures = 0;
                if !page.has_expired_carts {
                    self.pause(client.engine().random.pause_after(idle_polls, MAX_IDLE_PAUSE)).await;
                    idle_polls = idle_polls.saturating_add(1);
                }
                continue;
            };
            let timed =
                TimedCall::events(name, consumer, page.events.len(), page.now.saturating_sub(since_1970(first.at)));
            done = Some(last.position.clone());
            let working = timed.span.in_scope(|| work(page.events, lease.clone())).instrument(timed.span.clone());
            if let Some(why) = working.await.error().map(ToString::to_string) {
                timed.end("failed");
                return Ok(Interruption::Failed(why));
            }
            timed.end("done");
            (*failures, idle_polls) = (0, 0);
        }
    }

    /// It ends early for a shutdown.
    async fn pause(&self, span: Duration) {
        tokio::select! {
            biased;
            () = self.ledger.client.closing() => {}
            () = sleep(span) => {}
        }
    }
}

impl Ledger {
    /// It has no record, and stands only for the consumer's lock.
    pub(super) fn consumer_handle(&self, consumer: &str) -> Result<RecordHandle> {
        check_consumer(consumer)?;
        let RecordHandle { engine, key, .. } = self.handle()?;
        let name = format!("consumer:{}@{}", escape(consumer), key.name);
        Ok(RecordHandle::of(engine, RecordKey::new(key.lock.prefix(), name.into())))
    }
}

/// Waits for the lock of a consumer, or of a rebuild.
pub(super) async fn take_lock(handle: &RecordHandle) -> Result<Guard> {
    let guard = handle.lock(&handle.mutex(None, with_ttl(Some(LOCK_TTL)))?, Wait::For(Duration::MAX)).await?;
    guard.ok_or_else(|| Error::unavailable("the wait for a lock of the sale has ended"))
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").field("name", &self.ledger.name).field("consumer", &self.consumer).finish()
    }
}
