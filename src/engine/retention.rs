//! For `retain_for`: keeps a hold between two guards, for as long as nobody else asks for the lock.
//!
//! The next guard of such a hold is *parked*. It belongs to a task in the background, which drops it, and so releases the lock,
//! when its time is up or the [monitor](super::monitor) recalls it. The local queue only knows where to find it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};

use super::local_queue::{HolderHead, LocalQueue, ParkingSlot};
use super::monitor::Monitor;
use super::spec::Spec;

/// How many guards may use one retained grant. The store reserves no more fences than this at once.
pub(super) const MAX_RETAINED_USES: u32 = 1000;

pub(super) struct Retention<Guard> {
    monitor: Arc<Monitor>,
    slot: Arc<ParkingSlot<Guard>>,
    /// When the task will look at the parked guard next. It is locked only while the slot is.
    next_look: Mutex<Option<Instant>>,
    parked: Notify,
}

pub(super) trait Parkable: Send + 'static {
    /// When the guard is to be dropped. The answer to a renewal can make that later.
    fn parked_until(&self) -> Instant;
}

/// The last moment at which a parked guard may go to a task. Its hold is not renewed while it is parked, and that task needs time
/// for a renewal.
pub(super) fn last_reuse(valid_until: Instant, spec: &Spec) -> Instant {
    valid_until.checked_sub(spec.ttl / 3).unwrap_or_else(Instant::now)
}

impl<Guard: Parkable> Retention<Guard> {
    /// `monitor` must hear of tries. The result is gone once the lock may no longer be retained.
    pub(super) fn start(
        monitor: Arc<Monitor>,
        queue: Arc<LocalQueue<Guard>>,
        pause_after_a_try: Duration,
    ) -> Weak<Self> {
        let retention =
            Arc::new(Self { monitor, slot: Arc::default(), next_look: Mutex::default(), parked: Notify::new() });
        let (handle, core) = (Arc::downgrade(&retention), queue.core().clone());
        core.spawn(async move {
            let was_tried = retention.wait_for_recall().await;
            // If the lock were retained again at once, that rival's next try would fail too.
            let _bar = was_tried.then(|| queue.bar_retention());
            let parked = retention.slot.lock().take();
            drop((parked, retention));
            if was_tried {
                let _ = timeout(pause_after_a_try, queue.core().gate.closed()).await;
            }
        });
        handle
    }

    /// It says whether the recall was for a rival that only tried.
    async fn wait_for_recall(&self) -> bool {
        loop {
            let parked_until = {
                let (slot, mut next_look) = (self.slot.lock(), self.next_look.lock());
                *next_look = slot.as_ref().map(Guard::parked_until);
                *next_look
            };
            if parked_until.is_some_and(|until| until <= Instant::now()) {
                self.monitor.recall();
            }
            tokio::select! {
                biased;
                was_tried = self.monitor.recalled() => return was_tried,
                () = self.parked.notified() => {}
                Some(()) = OptionFuture::from(parked_until.map(sleep_until)) => {}
            }
        }
    }

    pub(super) fn is_unasked_for(&self, now: Instant) -> bool {
        self.monitor.is_unasked_for(now)
    }

    pub(super) fn is_recalled(&self) -> bool {
        self.monitor.is_recalled()
    }

    /// Parks the guard that `next` makes of `parts`, unless somebody wants the lock. Then it gives `parts` back.
    pub(super) fn park<Parts>(
        &self,
        parts: Parts,
        head: impl FnOnce(&Parts) -> &HolderHead<Guard>,
        next: impl FnOnce(Parts) -> Guard,
    ) -> Result<(), Parts> {
        // A task that the queue sends here finds the guard, since it must wait for the slot.
        let mut slot = self.slot.lock();
        if self.is_recalled() || !head(&parts).mark_parked(&self.slot) {
            return Err(parts);
        }
        assert!(slot.is_none(), "a hold has one guard at a time");
        let until = slot.insert(next(parts)).parked_until();
        let mut next_look = self.next_look.lock();
        if next_look.is_none_or(|look| until < look) {
            *next_look = Some(until);
            self.parked.notify_one();
        }
        Ok(())
    }
}
