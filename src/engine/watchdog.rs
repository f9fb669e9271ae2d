//! The one task that renews a client's holds and finishes its clean-ups.
//!
//! Others only write to its agenda, which needs no runtime, and wake it only if
//! it would otherwise sleep too long. Most locks come and go without it stirring.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::yield_now;
use tokio::time::sleep_until;

use super::Engine;
use super::hold::{Hold, State};
use super::validity::LossReason;

type Chore = BoxFuture<'static, ()>;

/// A chore's request is already on its way, so looking after it can wait this long.
const CHORE_DELAY: Duration = Duration::from_millis(2);
const IDLE: Duration = Duration::from_secs(3600);
/// When more are due, the next round waits for the replies to this one. A crowd of renewals then
/// takes little memory, and other requests do not queue behind all of it.
const HOLDS_AT_ONCE: usize = 128;
/// But not for long, or one silent server would hold up the renewals on the others.
const LONGEST_ROUND: Duration = Duration::from_millis(1);

#[derive(Default)]
struct Agenda {
    /// By when they are due, then by serial number.
    holds: BTreeMap<(Instant, u64), Arc<Hold>>,
    chores: Vec<Chore>,
    /// When the watchdog will look next.
    next_look: Option<Instant>,
    stopped: bool,
}

#[derive(Default)]
pub(super) struct Watchdog {
    agenda: Mutex<Agenda>,
    wake: Notify,
}

impl Watchdog {
    pub(super) fn wake(&self) {
        self.wake.notify_one();
    }

    fn look_by(&self, agenda: &mut Agenda, time: Instant) {
        if agenda.next_look.is_none_or(|next| time < next) {
            agenda.next_look = Some(time);
            self.wake();
        }
    }

    pub(super) fn reschedule(&self, hold: &Arc<Hold>, state: &mut State, due: Option<Instant>) {
        let mut agenda = self.agenda.lock();
        if let Some(old) = std::mem::replace(&mut state.due, due) {
            agenda.holds.remove(&(old, hold.token.serial));
        }
        match due {
            Some(_) if agenda.stopped => drop(state.validity.end(LossReason::Closed)),
            Some(due) => {
                agenda.holds.insert((due, hold.token.serial), hold.clone());
                self.look_by(&mut agenda, due);
            }
            None => {}
        }
    }

    pub(super) fn post(&self, chore: Chore) {
        let mut agenda = self.agenda.lock();
        if agenda.stopped {
            // The chore is dropped after the lock is.
            return drop(agenda);
        }
        agenda.chores.push(chore);
        if agenda.chores.len() == 1 {
            self.look_by(&mut agenda, Instant::now() + CHORE_DELAY);
        }
    }

    fn take_due(&self) -> (Vec<Arc<Hold>>, Vec<Chore>) {
        let mut agenda = self.agenda.lock();
        let (now, mut due) = (Instant::now(), Vec::new());
        if agenda.next_look.is_some_and(|next| next > now) {
            return Default::default();
        }
        while due.len() < HOLDS_AT_ONCE
            && let Some(first) = agenda.holds.first_entry().filter(|first| first.key().0 <= now)
        {
            due.push(first.remove());
        }
        agenda.next_look = Some(agenda.holds.first_key_value().map_or(now + IDLE, |(&(due, _), _)| due));
        (due, std::mem::take(&mut agenda.chores))
    }
}

impl Engine {
    /// Moves `time` back by less than `slack`, to a point that its neighbours
    /// share, so that their renewals go in one batch.
    pub(super) fn on_grid(&self, time: Instant, slack: Duration) -> Instant {
        let cell = slack.min(Duration::from_millis(50)).as_nanos().max(1);
        time - Duration::from_nanos((time.saturating_duration_since(self.epoch).as_nanos() % cell) as u64)
    }
}

/// Stops the engine however the watchdog ends, its runtime's end included.
struct Duty {
    engine: Arc<Engine>,
}

impl Drop for Duty {
    fn drop(&mut self) {
        let agenda =
            std::mem::replace(&mut *self.engine.watchdog.agenda.lock(), Agenda { stopped: true, ..Agenda::default() });
        self.engine.close();
        agenda.holds.values().for_each(|hold| hold.lose(LossReason::Closed));
        self.engine.backend.stop();
        self.engine.mark_stopped();
    }
}

pub(super) fn run(engine: Arc<Engine>) -> impl Future<Output = ()> {
    // Made here, so that it is dropped even if the task never starts.
    let duty = Duty { engine };
    async move {
        let (engine, watchdog) = (&duty.engine, &duty.engine.watchdog);
        let (mut renewals, mut chores) = (FuturesUnordered::new(), FuturesUnordered::new());
        let alarm = sleep_until(Instant::now().into());
        tokio::pin!(alarm);
        while !engine.is_finished() {
            let (due, posted) = watchdog.take_due();
            renewals.extend(due.into_iter().filter_map(Hold::attend));
            chores.extend(posted);

            let now = Instant::now();
            let next_look = watchdog.agenda.lock().next_look.unwrap_or(now);
            let behind = next_look <= now;
            alarm.as_mut().reset(if behind { now + LONGEST_ROUND } else { next_look }.into());
            let round = async {
                finish(&mut renewals).await;
                if behind { yield_now().await } else { pending().await }
            };
            tokio::select! {
                () = &mut alarm => {}
                () = watchdog.wake.notified() => {}
                () = round => {}
                () = finish(&mut chores).then(|()| pending()) => {}
            }
        }
        drop(duty);
    }
}

async fn finish(work: &mut FuturesUnordered<impl Future<Output = ()>>) {
    while work.next().await.is_some() {}
}
