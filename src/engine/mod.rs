//! Waiting, local hand-over, renewal and release, written once for every kind of lock and every store.
//!
//! An acquisition passes through these types. Each cleans up when it is dropped, which is what makes every future
//! safe to cancel.
//!
//! - A [`QueueHead`](local_queue::QueueHead) is one of the few tasks that deal with the store, of all in this client
//!   that want the same name.
//! - A [`TokenGuard`](token_guard::TokenGuard) releases whatever one token may have in the store. It exists before
//!   anything is sent.
//! - A [`Waiter`](waiter::Waiter) asks for the lock under that token, until it is granted.
//! - A [`RawGuard`] holds the lock, and shares its [`Validity`] with the user's leases.
//! - A [`Monitor`](monitor::Monitor) tells a holder that asks for it when somebody else wants the lock.
//!
//! One [watchdog] renews every hold and finishes every release, and a [standby] thread renews while the runtime is
//! blocked. When the store asks for it, every hold is [put back](reclaim). The engine takes its time from tokio's clock, and
//! its randomness from [`Engine::new`], so a simulation can repeat a run exactly.

pub(crate) mod acquire;
mod admission;
mod adoption;
mod backlog;
mod deadline;
mod hold;
mod inbox;
pub(crate) mod inspect;
mod local_queue;
mod monitor;
mod raw_guard;
mod reclaim;
mod redisson_queue;
mod retention;
mod round_trip;
mod shutdown;
mod slow;
mod spec;
pub(crate) mod stall;
pub(crate) mod standby;
mod stats;
mod token_guard;
pub(crate) mod transfer;
mod validity;
mod waiter;
mod watchdog;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

pub(crate) use self::admission::Admission;
pub(crate) use self::adoption::Adoption;
pub(crate) use self::deadline::Wait;
pub(crate) use self::local_queue::Watcher;
pub(crate) use self::monitor::Demand;
pub(crate) use self::raw_guard::RawGuard;
pub use self::shutdown::CutShort;
use self::shutdown::ShutdownGate;
pub(crate) use self::shutdown::WorkGuard;
pub(crate) use self::spec::{Options, Spec};
pub(crate) use self::stats::MaxWaiters;
pub use self::stats::{NameStats, Stats};
pub(crate) use self::transfer::Detached;
pub use self::validity::LossReason;
pub(crate) use self::validity::Validity;
use crate::base::backoff::{MAX_RETRY_PAUSE, Random};
use crate::base::error::Result;
use crate::base::limits;
use crate::base::planted::is_planted;
use crate::store::{Capabilities, ClientId, Key, Pending, Store, Token, Tries};

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) prefix: Arc<str>,
    pub(crate) ttl: Duration,
    pub(crate) request_timeout: Duration,
    pub(crate) outage_limit: Duration,
    pub(crate) waiter_lease: Duration,
    pub(crate) local_cache_bytes: usize,
    pub(crate) warn_after_wait: Duration,
    pub(crate) warn_after_hold: Duration,
}

pub(crate) struct Engine {
    pub(crate) settings: Settings,
    pub(crate) store: Box<dyn Store>,
    pub(crate) random: Random,
    pub(crate) gate: ShutdownGate,
    capabilities: Capabilities,
    id: ClientId,
    next_serial: AtomicU64,
    /// The grid on which renewals fall counts from here.
    epoch: Instant,
    local_queues: local_queue::LocalQueues,
    round_trip: round_trip::RttEstimator,
    inboxes: inbox::Inboxes,
    recently_tried: retention::RecentlyTried,
    pending_calls: stall::PendingCalls,
    last_reclaim: reclaim::LastReclaim,
    watchdog: watchdog::Watchdog,
}

impl Engine {
    /// Also gives the watchdog's task, which the caller must spawn. The store is stopped when that ends.
    pub(crate) fn new(
        settings: Settings,
        store: Box<dyn Store>,
        id: ClientId,
        random: Random,
    ) -> (Arc<Self>, impl Future<Output = ()> + Send + 'static) {
        let engine = Arc::new(Self {
            settings,
            capabilities: store.capabilities(),
            store,
            random,
            gate: ShutdownGate::new(id),
            id,
            next_serial: AtomicU64::new(1),
            epoch: Instant::now(),
            local_queues: Default::default(),
            round_trip: Default::default(),
            inboxes: Default::default(),
            recently_tried: Default::default(),
            pending_calls: Default::default(),
            last_reclaim: Default::default(),
            watchdog: Default::default(),
        });
        let swept = engine.clone();
        engine.watchdog.post(Box::pin(async move { swept.pending_calls.keep_sweeping().await }));
        engine.store.attach(reclaim::holds_of(&engine));
        (engine.clone(), watchdog::run(engine))
    }

    /// It waits out a grace of the store, and gives a first bound on the round trip, from before this client's own requests can have slowed it.
    pub(crate) async fn connect(&self) -> Result<()> {
        loop {
            let sent = Instant::now();
            match self.store.connect().await {
                Ok(()) => {
                    self.round_trip.note(sent, Instant::now());
                    return Ok(());
                }
                Err(error) => tokio::time::sleep(error.postponed_for().ok_or(error)?).await,
            }
        }
    }

    pub(crate) fn new_token(&self) -> Token {
        let step = if is_planted("token-reused-by-a-later-call") { 0 } else { 1 };
        Token { client: self.id, serial: self.next_serial.fetch_add(step, Ordering::Relaxed), attempt: 0 }
    }

    /// The key of a name that a user gave.
    pub(crate) fn key(&self, name: &str) -> Result<Key> {
        limits::check_name("name", name)?;
        Ok(Key::new(&self.settings.prefix, name))
    }

    fn waiter_lease(&self, spec: &Spec) -> Duration {
        self.settings.waiter_lease.min(spec.ttl)
    }

    /// Starts work that a shutdown will wait for. It is counted before the check, so that the engine cannot stop
    /// between the two.
    pub(crate) fn begin(self: &Arc<Self>) -> Result<WorkGuard> {
        let work = WorkGuard::new(self);
        self.gate.check_open().map(|()| work)
    }

    /// Starts a call that finishes earlier work, such as the confirmation of a sale. A shutdown refuses it only once the
    /// engine has stopped or been cut short.
    pub(crate) fn begin_finishing(self: &Arc<Self>) -> Result<WorkGuard> {
        let work = WorkGuard::new(self);
        self.gate.check_running().map(|()| work)
    }

    /// Runs work in the background until it ends or the engine stops. A shutdown does not wait for it.
    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.watchdog.post(Box::pin(work));
        self.watchdog.start_posted();
    }

    /// Turns away new calls and waiters, and releases the locks that are only retained. Other holds are renewed until
    /// they are released.
    pub(crate) fn close(&self) {
        self.gate.close();
        self.local_queues.dismiss_all();
        self.inboxes.wake_all();
        self.watchdog.wake();
    }

    /// Sends a request about `key` until there is an answer or a permanent error, for one request timeout. A grace
    /// of the store is waited out, and does not count.
    pub(crate) async fn retry<T>(&self, key: &Key, mut send: impl FnMut() -> Pending<T>) -> Result<T> {
        self.retry_while(key, &mut Tries::default(), Duration::ZERO, || false, |_| send()).await
    }

    /// The same with `extra` time, and for as much longer as `keep_trying` says. `tries` records whether a try that
    /// failed may have run, and `send` is given that record.
    pub(crate) async fn retry_while<T>(
        &self,
        key: &Key,
        tries: &mut Tries,
        extra: Duration,
        keep_trying: impl Fn() -> bool,
        mut send: impl FnMut(Tries) -> Pending<T>,
    ) -> Result<T> {
        let allowed = self.settings.request_timeout + extra;
        let (mut sent, mut failures) = (Instant::now(), 0);
        let mut until = sent + allowed;
        loop {
            let behind_backlog = || self.store.backlog_moved(key).map_or(until, |moved| moved + allowed);
            let error = match backlog::answer_by(until, behind_backlog, send(*tries)).await {
                Some(Ok(answer)) => return Ok(answer),
                Some(Err(error)) => error,
                None => self.store.timeout_error().after_sending(true),
            };
            if let Some(left) = error.postponed_for() {
                sent = Instant::now() + left;
                until = sent + allowed;
                sleep_until(sent).await;
                continue;
            }
            if !is_planted("lost-reply-is-a-loss") {
                tries.note_failure(sent, &error);
            }
            sent = self.next_try(failures);
            if keep_trying() {
                until = sent + allowed;
            }
            // A try with no time left for its answer would turn a plain refusal into one that may have run.
            if !error.is_transient() || sent + allowed / 4 > until {
                return Err(error);
            }
            sleep_until(sent).await;
            failures += 1;
        }
    }

    /// Waits for the answer to a request that was `sent` then, for one request timeout. Time in a backlog that moves does not
    /// count. `key` is that of the request.
    pub(crate) fn answer_in_time<T>(
        &self,
        sent: Instant,
        key: impl Fn() -> Key,
        answer: impl Future<Output = T>,
    ) -> impl Future<Output = Option<T>> {
        let allowed = self.settings.request_timeout;
        backlog::answer_by(sent + allowed, move || self.store.backlog_moved(&key()).unwrap_or(sent) + allowed, answer)
    }

    /// When to try again after a failure, which so many others came just before.
    fn next_try(&self, failures: u32) -> Instant {
        Instant::now() + self.random.pause_after(failures, MAX_RETRY_PAUSE)
    }
}
