//! Renews a client's holds from another thread while its own runtime is blocked.
//!
//! A task that blocks one worker can stall the timers and the I/O of a whole tokio runtime, or only the one task that
//! was to run next on that worker. So the standby steps in both when the runtime fails to run a probe, and when a
//! renewal is overdue. It then opens a store of its own, which keeps to the same rules as the client's. Otherwise it
//! sleeps, and has no connection.
//!
//! Renewals are also late when a client has more holds than it or its server can renew in time, and more load would then lose
//! locks. So the standby leaves the unsent renewals to a watchdog that works at full pace, sends its own in rounds, and spends
//! only a small share of its time in looking for late ones.
//!
//! The first grant in the process starts the thread, and all clients share it.

use std::future::pending;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::runtime::Handle;
use tokio::task::{JoinHandle, yield_now};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use super::hold::{ActiveHold, HoldState, Holds};
use super::parts::Engine;
use super::reclaim;
use crate::base::error::Result;
use crate::base::{runtime, telemetry};
use crate::store::Store;

/// A runtime that takes longer than this over a probe counts as blocked. That leaves time to reclaim within a grace.
const PROBE_PERIOD: Duration = Duration::from_millis(400);
/// How often the holds that are due are renewed while the runtime is blocked.
const PERIOD_WHILE_BLOCKED: Duration = Duration::from_millis(100);
/// A client that takes many brief locks wakes the thread at most this often.
const MIN_PAUSE: Duration = Duration::from_millis(10);
/// After a look through all the holds, there is no other for so long for each hold. That is about ten times what the look takes.
const REST_PER_HOLD: Duration = Duration::from_micros(2);
/// A watchdog that takes so many holds a second is held up neither by its runtime nor by another task.
const FULL_PACE: f64 = 20_000.0;
/// The most holds in one round. After a full round, the next begins once every renewal is answered, or after [`MAX_ROUND`].
const HOLDS_AT_ONCE: usize = 512;
const MAX_ROUND: Duration = Duration::from_millis(1);
/// With so many renewals unanswered a server is overloaded or silent, and a round may last for [`MAX_SLOW_ROUND`].
const MANY_UNANSWERED: usize = 16_384;
const MAX_SLOW_ROUND: Duration = Duration::from_millis(10);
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

/// The renewals that the standby has found to be overdue, and has not yet dealt with.
#[derive(Default)]
struct Backlog {
    /// The holds whose renewals have been sent.
    unanswered: Vec<Arc<ActiveHold>>,
    /// There are others, whose renewals have not been sent. The schedule gives those as due.
    has_unsent: bool,
}

impl Backlog {
    /// Finds what is overdue among `holds`, and tells the schedule when to look again.
    fn among(holds: Vec<Arc<ActiveHold>>, schedule: &Holds, now: Instant) -> Self {
        let (mut backlog, mut next_look) = (Self::default(), None);
        for hold in holds {
            let state = hold.state.lock();
            let Some(overdue) = state.overdue else { continue };
            // A renewal that is about to be sent will be overdue at a time that only another look can find.
            let look = if overdue > now { overdue } else { now + MIN_PAUSE };
            next_look = Some(next_look.map_or(look, |next: Instant| next.min(look)));
            if overdue <= now && state.is_due(now) {
                backlog.has_unsent = true;
            } else if overdue <= now {
                backlog.unanswered.push(hold.clone());
            }
        }
        if let Some(time) = next_look {
            schedule.look_by(time);
        }
        backlog
    }

    fn is_empty(&self) -> bool {
        self.unanswered.is_empty() && !self.has_unsent
    }

    /// Sends one round of renewals. Those that went unanswered come first, since they have waited longest.
    fn send_round(&mut self, schedule: &Holds, store: &Store) -> Vec<impl Future<Output = ()> + Send + use<>> {
        let again = self.unanswered.drain(self.unanswered.len().saturating_sub(HOLDS_AT_ONCE)..);
        let room = HOLDS_AT_ONCE - again.len();
        let mut renewals: Vec<_> = again.filter_map(|hold| hold.renew_if(store, is_overdue)).collect();
        if self.has_unsent {
            let due = schedule.due(room);
            self.has_unsent = due.len() == room;
            renewals.extend(due.into_iter().filter_map(|hold| hold.renew_if(store, HoldState::is_due)));
        }
        renewals
    }
}

fn is_overdue(state: &HoldState, now: Instant) -> bool {
    state.overdue.is_some_and(|time| time <= now)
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
        let (mut has_given_up, mut backlog, mut rests_until) = (false, Backlog::default(), Instant::now());
        loop {
            let now = Instant::now();
            let blocked_for = self.blocked_for(now);
            let is_blocked = blocked_for >= PROBE_PERIOD;
            if blocked_for >= self.max_blocked && !has_given_up {
                telemetry::standby_gave_up(blocked_for);
            }
            has_given_up = blocked_for >= self.max_blocked;

            let is_time = schedule.next_look().is_some_and(|look| look.max(rests_until) <= now);
            if is_time || schedule.is_empty() {
                let holds = schedule.begin_look(now + PROBE_PERIOD, now + self.max_blocked);
                rests_until = now + REST_PER_HOLD.mul_f64(holds.len() as f64);
                backlog = Backlog::among(if has_given_up { Vec::new() } else { holds }, schedule, now);
                backlog.has_unsent &= schedule.take_pace() < FULL_PACE;
            }
            backlog.has_unsent |= is_blocked && !schedule.is_empty();
            let is_needed = !backlog.is_empty() && !has_given_up;
            match is_needed.then(|| self.store(engine, now)).flatten() {
                Some(store) => renewals.extend(backlog.send_round(schedule, store)),
                None => backlog = Backlog::default(),
            }
            self.store.take_if(|own| has_given_up || own.last_needed + LINGER <= now);

            let period = if is_blocked { PERIOD_WHILE_BLOCKED } else { PROBE_PERIOD };
            let max_round = if renewals.len() < MANY_UNANSWERED { MAX_ROUND } else { MAX_SLOW_ROUND };
            let pause = async {
                match schedule.next_look() {
                    _ if !backlog.is_empty() => sleep(max_round).await,
                    Some(look) => sleep_until(look.max(rests_until).min(now + period)).await,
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
                if backlog.is_empty() { pending().await } else { yield_now().await }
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
            let store = (self.open_store)(&Handle::current()).ok()?;
            telemetry::renewing_from_standby();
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
