//! Renews a client's holds from another thread while its own runtime is blocked.
//!
//! A task that blocks one worker can stall the timers and the I/O of a whole tokio runtime, or only the one task that
//! was to run next on that worker. So the standby steps in both when the runtime fails to run a probe, and when a
//! renewal is overdue. It then opens a store of its own, which keeps to the same rules as the client's. Otherwise it
//! sleeps, and has no connection.
//!
//! The first grant in the process starts the thread, and all clients share it.

use std::future::pending;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use super::hold::HoldState;
use super::parts::Engine;
use super::reclaim;
use crate::base::error::Result;
use crate::base::{runtime, telemetry};
use crate::store::Store;

/// A runtime that takes longer than this over a probe counts as blocked. That leaves time to reclaim within a grace.
const PROBE_PERIOD: Duration = Duration::from_millis(400);
/// How often the holds are gone through while the runtime is blocked.
const LOOK_WHILE_BLOCKED: Duration = Duration::from_millis(100);
/// A client that takes many brief locks wakes the thread at most this often.
const MIN_PAUSE: Duration = Duration::from_millis(10);
/// The standby's store is closed once it has not been needed for so long.
const LINGER: Duration = Duration::from_secs(2);
/// A process whose runtime makes no progress for so long is taken to be deadlocked, and must not keep its locks.
pub(crate) const MAX_BLOCKED: Duration = Duration::from_secs(300);

/// It is `None` if the system has refused the thread.
static THREAD: LazyLock<Option<Handle>> = LazyLock::new(|| {
    let (handle, run_until) = runtime::start("redlatch-standby").ok()?;
    run_until.send(Box::pin(pending())).ok().map(|()| handle)
});

/// Opens another store for the same target, on the given runtime.
pub(crate) type OpenStore = Box<dyn Fn(&Handle) -> Result<Store> + Send + Sync>;

/// Gives an engine that runs on `runtime` a standby. It gives up once that has been blocked for `max_blocked`.
pub(crate) fn provide(engine: &Arc<Engine>, runtime: Handle, open_store: OpenStore, max_blocked: Duration) {
    let task = Standby { engine: Arc::downgrade(engine), runtime, open_store, max_blocked, probe: None, store: None };
    // The standby may be the one to find a loss, and logs that where the client does. With no subscriber yet, a global one may follow.
    let log = Some(Dispatch::default()).filter(|log| !log.is::<NoSubscriber>());
    let start = move || match (&*THREAD, log) {
        (Some(thread), Some(log)) => drop(thread.spawn(task.run().with_subscriber(log))),
        (Some(thread), None) => drop(thread.spawn(task.run())),
        (None, _) => {}
    };
    *engine.holds.start_standby.lock() = Some(Box::new(start));
}

struct Standby {
    engine: Weak<Engine>,
    /// The engine's runtime.
    runtime: Handle,
    open_store: OpenStore,
    max_blocked: Duration,
    /// The last probe, and when it was started.
    probe: Option<(JoinHandle<()>, Instant)>,
    store: Option<OwnStore>,
}

struct OwnStore {
    store: Store,
    last_needed: Instant,
}

impl Drop for OwnStore {
    fn drop(&mut self) {
        self.store.stop();
    }
}

impl Standby {
    async fn run(mut self) {
        if let Some(engine) = self.engine.upgrade() {
            tokio::select! {
                () = engine.gate.stopped() => {}
                () = self.stand_by(&engine) => {}
            }
        }
    }

    async fn stand_by(&mut self, engine: &Arc<Engine>) {
        let schedule = &engine.holds;
        let mut renewals = FuturesUnordered::new();
        let mut has_given_up = false;
        loop {
            let now = Instant::now();
            let blocked_for = self.blocked_for(now);
            let is_blocked = blocked_for >= PROBE_PERIOD;
            if blocked_for >= self.max_blocked && !has_given_up {
                telemetry::standby_gave_up(blocked_for);
            }
            has_given_up = blocked_for >= self.max_blocked;

            let is_time = schedule.next_look().is_some_and(|look| look <= now);
            if is_blocked || is_time || schedule.is_empty() {
                let holds = schedule.begin_look(now + PROBE_PERIOD, now + self.max_blocked);
                let is_late = move |state: &HoldState, now| {
                    state.overdue.is_some_and(|time| time <= now)
                        || is_blocked && state.due.is_some_and(|due| due <= now)
                };
                for hold in holds.into_iter().filter(|_| !has_given_up) {
                    let is_needed = is_blocked || is_late(&hold.state.lock(), now);
                    if is_needed && let Some(store) = self.store(engine, now) {
                        renewals.extend(hold.clone().renew_if(store, is_late));
                    }
                    let overdue = hold.state.lock().overdue;
                    overdue.filter(|&time| time > now).into_iter().for_each(|time| schedule.look_by(time));
                }
            }
            self.store.take_if(|own| has_given_up || own.last_needed + LINGER <= now);

            let period = if is_blocked { LOOK_WHILE_BLOCKED } else { PROBE_PERIOD };
            let pause = async {
                match schedule.next_look() {
                    Some(look) => sleep_until(look.min(now + period)).await,
                    None if self.store.is_some() => sleep(period).await,
                    None => pending().await,
                }
            };
            let woken = async {
                sleep(MIN_PAUSE).await;
                schedule.wakes_standby.notified().await;
            };
            let answers = async {
                while renewals.next().await.is_some() {}
                pending().await
            };
            tokio::select! {
                () = pause => {}
                () = woken => {}
                () = answers => {}
            }
        }
    }

    /// For how long the engine's runtime has failed to run a probe. It starts the next probe when that is due.
    fn blocked_for(&mut self, now: Instant) -> Duration {
        match &self.probe {
            Some((probe, started)) if !probe.is_finished() => return now.saturating_duration_since(*started),
            Some((_, started)) if now < *started + PROBE_PERIOD => {}
            // The timer shows that the runtime's driver runs too.
            _ => self.probe = Some((self.runtime.spawn(async { sleep(Duration::from_millis(1)).await }), now)),
        }
        Duration::ZERO
    }

    fn store(&mut self, engine: &Arc<Engine>, now: Instant) -> Option<&Store> {
        if self.store.is_none() {
            telemetry::renewing_from_standby();
            let store = (self.open_store)(&Handle::current()).ok()?;
            store.attach(reclaim::for_store(&engine.holds));
            // From its first connection on, it notices a new run of the master.
            drop(store.connect());
            self.store = Some(OwnStore { store, last_needed: now });
        }
        let own = self.store.as_mut()?;
        own.last_needed = now;
        Some(&own.store)
    }
}
