//! The one task that renews a client's holds and finishes its clean-ups.
//!
//! Others only write to its schedule, which needs no runtime, and wake it only if
//! it would otherwise sleep too long. Most locks come and go without waking it.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep_until};

use super::Engine;
use super::hold::{ActiveHold, State};
use super::standby::Standby;
use super::validity::LossReason;
use crate::store::Token;

type CleanUp = BoxFuture<'static, ()>;

/// A clean-up's request is already on its way, so looking after it can wait this long.
const CLEAN_UP_DELAY: Duration = Duration::from_millis(2);
const IDLE: Duration = Duration::from_secs(3600);
/// When more holds than this are due, the next round of renewals waits for the replies to this one. Many renewals
/// then take little memory, and other requests do not queue behind all of them.
const HOLDS_AT_ONCE: usize = 128;
/// A round is waited for only so long, or one silent server would hold up the renewals on the others.
const MAX_ROUND: Duration = Duration::from_millis(1);

#[derive(Default)]
struct Schedule {
    /// By when they are due, then by serial number.
    holds: BTreeMap<(Instant, u64), Arc<ActiveHold>>,
    clean_ups: Vec<CleanUp>,
    /// When the watchdog will wake next.
    next_wake: Option<Instant>,
    /// When the standby will look next. It is `None` while that waits for a first hold.
    next_look: Option<Instant>,
    /// A hold has been scheduled since the standby last looked.
    has_been_busy: bool,
    stopped: bool,
}

#[derive(Default)]
pub(super) struct Watchdog {
    schedule: Mutex<Schedule>,
    wake: Notify,
    pub(super) standby: Standby,
}

impl Watchdog {
    pub(super) fn wake(&self) {
        self.wake.notify_one();
    }

    fn wake_by(&self, schedule: &mut Schedule, time: Instant) {
        if schedule.next_wake.is_none_or(|next| time < next) {
            schedule.next_wake = Some(time);
            self.wake();
        }
    }

    pub(super) fn reschedule(&self, hold: &Arc<ActiveHold>, state: &mut State, due: Option<Instant>) {
        let mut schedule = self.schedule.lock();
        if let Some(old) = std::mem::replace(&mut state.due, due) {
            schedule.holds.remove(&(old, hold.token.serial));
        }
        match due {
            Some(_) if schedule.stopped => drop(state.validity.end(LossReason::Closed)),
            Some(_) if hold.engine.gate.is_cut_short() => drop(state.validity.end(LossReason::ShutDown)),
            Some(due) => {
                schedule.holds.insert((due, hold.token.serial), hold.clone());
                self.wake_by(&mut schedule, due);
                schedule.has_been_busy = true;
                let look = state.overdue.unwrap_or(due);
                if schedule.next_look.is_none_or(|next| look < next) {
                    schedule.next_look = Some(look);
                    self.standby.wake();
                }
            }
            None => {}
        }
    }

    pub(super) fn post(&self, clean_up: CleanUp) {
        let mut schedule = self.schedule.lock();
        if schedule.stopped {
            // The clean-up is dropped after the lock is.
            return drop(schedule);
        }
        schedule.clean_ups.push(clean_up);
        if schedule.clean_ups.len() == 1 {
            self.wake_by(&mut schedule, Instant::now() + CLEAN_UP_DELAY);
        }
    }

    /// Starts what has been posted without the usual delay.
    pub(super) fn start_posted(&self) {
        self.wake_by(&mut self.schedule.lock(), Instant::now());
    }

    pub(super) fn has_holds(&self) -> bool {
        !self.schedule.lock().holds.is_empty()
    }

    /// The earliest time at which a renewal may be overdue.
    pub(super) fn next_look(&self) -> Option<Instant> {
        self.schedule.lock().next_look
    }

    /// The standby is about to go through the holds. Any that is scheduled meanwhile brings the next look forward if need be.
    ///
    /// While holds come and go it looks again `soon`, so that each of them does not have to wake it.
    pub(super) fn begin_look(&self, soon: Instant, latest: Instant) -> Vec<Arc<ActiveHold>> {
        let mut schedule = self.schedule.lock();
        let has_been_busy = std::mem::take(&mut schedule.has_been_busy);
        schedule.next_look = if schedule.holds.is_empty() { has_been_busy.then_some(soon) } else { Some(latest) };
        schedule.holds.values().cloned().collect()
    }

    pub(super) fn look_by(&self, time: Instant) {
        let next_look = &mut self.schedule.lock().next_look;
        *next_look = Some(next_look.map_or(time, |next| next.min(time)));
    }

    pub(super) fn holds(&self) -> Vec<Arc<ActiveHold>> {
        self.schedule.lock().holds.values().cloned().collect()
    }

    pub(super) fn has_hold(&self, matches: impl Fn(&ActiveHold) -> bool) -> bool {
        self.schedule.lock().holds.values().any(|hold| matches(hold))
    }

    /// It takes time in proportion to the number of holds.
    pub(super) fn find(&self, token: Token) -> Option<Arc<ActiveHold>> {
        self.schedule.lock().holds.values().find(|hold| hold.token == token).cloned()
    }

    /// The holds stay in the schedule until [`ActiveHold::on_due`] moves them, so that it always has every hold.
    fn take_due(&self) -> (Vec<Arc<ActiveHold>>, Vec<CleanUp>) {
        let (mut schedule, now) = (self.schedule.lock(), Instant::now());
        if schedule.next_wake.is_some_and(|next| next > now) {
            return Default::default();
        }
        let due = schedule.holds.range(..=(now, u64::MAX)).take(HOLDS_AT_ONCE);
        let due: Vec<_> = due.map(|(_, hold)| hold.clone()).collect();
        schedule.next_wake = Some(schedule.holds.keys().nth(due.len()).map_or(now + IDLE, |&(due, _)| due));
        (due, std::mem::take(&mut schedule.clean_ups))
    }
}

/// Stops the engine however the watchdog ends, its runtime's end included.
struct StopOnDrop {
    engine: Arc<Engine>,
}

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        let schedule = std::mem::replace(
            &mut *self.engine.watchdog.schedule.lock(),
            Schedule { stopped: true, ..Schedule::default() },
        );
        self.engine.close();
        schedule.holds.values().for_each(|hold| hold.lose(LossReason::Closed));
        self.engine.store.stop();
        self.engine.gate.mark_stopped();
    }
}

pub(super) fn run(engine: Arc<Engine>) -> impl Future<Output = ()> {
    // Made here, so that it is dropped even if the task never starts.
    let stop = StopOnDrop { engine };
    async move {
        let (engine, watchdog) = (&stop.engine, &stop.engine.watchdog);
        let (mut renewals, mut clean_ups) = (FuturesUnordered::new(), FuturesUnordered::new());
        let alarm = sleep_until(Instant::now());
        tokio::pin!(alarm);
        while !engine.gate.is_drained() {
            let (due, posted) = watchdog.take_due();
            renewals.extend(due.into_iter().filter_map(ActiveHold::on_due));
            clean_ups.extend(posted);

            let now = Instant::now();
            let next_wake = watchdog.schedule.lock().next_wake.unwrap_or(now);
            let behind = next_wake <= now;
            alarm.as_mut().reset(if behind { now + MAX_ROUND } else { next_wake });
            let round = async {
                finish(&mut renewals).await;
                if behind { yield_now().await } else { pending().await }
            };
            tokio::select! {
                biased;
                () = finish(&mut clean_ups).then(|()| pending()) => {}
                () = round => {}
                () = &mut alarm => {}
                () = watchdog.wake.notified() => {}
            }
        }
        drop(stop);
    }
}

async fn finish(work: &mut FuturesUnordered<impl Future<Output = ()>>) {
    while work.next().await.is_some() {}
}
