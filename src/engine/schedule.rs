//! When each of a client's holds is next due, for the [watchdog](super::watchdog) and the [standby](super::standby).
//!
//! Holds only write to it, which needs no runtime, and wake those two only if they would otherwise sleep too long. Most locks
//! come and go without waking either.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::core::Core;
use super::validity::LossReason;

const IDLE: Duration = Duration::from_secs(3600);

pub(super) struct Schedule<Hold> {
    pub(super) core: Arc<Core>,
    /// The grid on which renewals fall counts from here.
    pub(super) epoch: Instant,
    table: Mutex<Table<Hold>>,
    pub(super) wakes_watchdog: Notify,
    pub(super) wakes_standby: Notify,
    /// The first grant calls this.
    pub(super) start_standby: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

struct Table<Hold> {
    /// By when they are due, then by serial number.
    holds: BTreeMap<(Instant, u64), Arc<Hold>>,
    /// When the watchdog will wake next.
    next_wake: Option<Instant>,
    /// When the standby will look next. It is `None` while that waits for a first hold.
    next_look: Option<Instant>,
    /// A hold has been scheduled since the standby last looked.
    has_been_busy: bool,
    /// How many holds the watchdog has taken, and since when.
    taken: (usize, Instant),
    /// When the store last asked for every hold to be reclaimed.
    last_reclaim: Option<Instant>,
    is_stopped: bool,
}

impl<Hold> Table<Hold> {
    fn due(&self, now: Instant, most: usize) -> Vec<Arc<Hold>> {
        self.holds.range(..=(now, u64::MAX)).take(most).map(|(_, hold)| hold.clone()).collect()
    }
}

/// When a hold is to be looked at.
#[derive(Clone, Copy)]
pub(super) struct Due {
    pub(super) at: Instant,
    /// When the standby steps in, unless the renewal that is due has been answered by then.
    pub(super) overdue: Option<Instant>,
}

impl<Hold> Schedule<Hold> {
    pub(super) fn new(core: Arc<Core>) -> Self {
        let table = Table {
            holds: BTreeMap::new(),
            next_wake: None,
            next_look: None,
            has_been_busy: false,
            taken: (0, Instant::now()),
            last_reclaim: None,
            is_stopped: false,
        };
        Self {
            core,
            epoch: Instant::now(),
            table: Mutex::new(table),
            wakes_watchdog: Notify::new(),
            wakes_standby: Notify::new(),
            start_standby: Mutex::new(None),
        }
    }

    /// Moves a hold from `before` to `due`. It fails if no hold is renewed any more.
    pub(super) fn set(
        &self,
        hold: &Arc<Hold>,
        serial: u64,
        before: Option<Instant>,
        due: Due,
    ) -> Result<(), LossReason> {
        let mut table = self.table.lock();
        if let Some(before) = before {
            table.holds.remove(&(before, serial));
        }
        if table.is_stopped {
            return Err(LossReason::Closed);
        } else if self.core.gate.is_cut_short() {
            return Err(LossReason::ShutDown);
        }
        table.holds.insert((due.at, serial), hold.clone());
        table.has_been_busy = true;
        if table.next_wake.is_none_or(|next| due.at < next) {
            table.next_wake = Some(due.at);
            self.wakes_watchdog.notify_one();
        }
        let look = due.overdue.unwrap_or(due.at);
        if table.next_look.is_none_or(|next| look < next) {
            table.next_look = Some(look);
            if let Some(start) = self.start_standby.lock().take() {
                start();
            }
            self.wakes_standby.notify_one();
        }
        Ok(())
    }

    pub(super) fn remove(&self, serial: u64, due: Instant) {
        self.table.lock().holds.remove(&(due, serial));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.table.lock().holds.is_empty()
    }

    pub(super) fn all(&self) -> Vec<Arc<Hold>> {
        self.table.lock().holds.values().cloned().collect()
    }

    /// It takes time in proportion to the number of holds.
    pub(super) fn find(&self, matches: impl Fn(&Hold) -> bool) -> Option<Arc<Hold>> {
        self.table.lock().holds.values().find(|hold| matches(hold)).cloned()
    }

    /// Notes that every hold is to be reclaimed.
    pub(super) fn note_reclaim(&self) {
        self.table.lock().last_reclaim = Some(Instant::now());
    }

    /// Whether a grant that was asked for at `sent` may be from before the last reclaim, although it became a hold only afterwards.
    pub(super) fn may_have_missed_reclaim(&self, sent: Instant) -> bool {
        self.table.lock().last_reclaim >= Some(sent)
    }

    /// Gives every hold, and takes no more.
    pub(super) fn stop(&self) -> Vec<Arc<Hold>> {
        let mut table = self.table.lock();
        table.is_stopped = true;
        std::mem::take(&mut table.holds).into_values().collect()
    }
}

/// For the watchdog.
impl<Hold> Schedule<Hold> {
    /// Gives up to `most` holds that are due. They stay in the schedule until they move themselves, so that it always has every hold.
    pub(super) fn take_due(&self, most: usize) -> Vec<Arc<Hold>> {
        let mut table = self.table.lock();
        let now = Instant::now();
        if table.next_wake.is_some_and(|next| next > now) {
            return Vec::new();
        }
        let due = table.due(now, most);
        table.taken.0 = table.taken.0.saturating_add(due.len());
        table.next_wake = Some(table.holds.keys().nth(due.len()).map_or(now + IDLE, |&(due, _)| due));
        due
    }

    pub(super) fn next_wake(&self) -> Option<Instant> {
        self.table.lock().next_wake
    }
}

/// For the standby.
impl<Hold> Schedule<Hold> {
    /// Gives up to `most` holds that are due, which the watchdog may take as well.
    pub(super) fn due(&self, most: usize) -> Vec<Arc<Hold>> {
        self.table.lock().due(Instant::now(), most)
    }

    /// How many holds a second the watchdog has taken since this was last called.
    pub(super) fn take_pace(&self) -> f64 {
        let (count, since) = std::mem::replace(&mut self.table.lock().taken, (0, Instant::now()));
        count as f64 / since.elapsed().max(Duration::from_millis(1)).as_secs_f64()
    }

    /// The earliest time at which a renewal may be overdue.
    pub(super) fn next_look(&self) -> Option<Instant> {
        self.table.lock().next_look
    }

    /// The standby is about to go through the holds. Any that is scheduled meanwhile brings the next look forward if need be.
    ///
    /// While holds come and go it looks again `soon`, so that each of them does not have to wake it.
    pub(super) fn begin_look(&self, soon: Instant, latest: Instant) -> Vec<Arc<Hold>> {
        let mut table = self.table.lock();
        let has_been_busy = std::mem::take(&mut table.has_been_busy);
        table.next_look = if table.holds.is_empty() { has_been_busy.then_some(soon) } else { Some(latest) };
        table.holds.values().cloned().collect()
    }

    pub(super) fn look_by(&self, time: Instant) {
        let next_look = &mut self.table.lock().next_look;
        *next_look = Some(next_look.map_or(time, |next| next.min(time)));
    }
}
