//! Notes what a guard says of itself.
//!
//! A guard that says "held" was held from its grant until it was asked, since once false is false for
//! ever. So the clock is read before asking, and a pause anywhere can only make the record say less.

use std::sync::Arc;
use std::time::Duration;

use redlatch::kind::Kind;
use redlatch::{Guard, Lease, LossReason};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::Host;
use super::millis;
use crate::history::{CallId, Event};

pub(super) const LOOK_EVERY: Duration = millis(15);
/// Counted rather than timed, so that a paused process is not blamed.
const LOOKS_FOR_WAKING: usize = 300;

pub(super) struct Hold<K: Kind> {
    pub(super) guard: Guard<K>,
    pub(super) witness: Witness<K>,
}

pub(super) struct Witness<K: Kind> {
    pub(super) call: CallId,
    lease: Lease<K>,
    /// A task of its own, which nothing wakes but `lost()`.
    sleeper: JoinHandle<()>,
    host: Arc<dyn Host>,
}

impl<K: Kind> Hold<K> {
    pub(super) fn new(call: CallId, guard: Guard<K>, host: Arc<dyn Host>) -> Self {
        let (lost, notes) = (guard.lost(), host.clone());
        let sleeper = tokio::spawn(async move {
            if lost.await == LossReason::Refused {
                notes.note(Event::Refused(call));
            }
        });
        let witness = Witness { call, lease: guard.lease(), sleeper, host };
        witness.look();
        Self { guard, witness }
    }

    /// The caller is about to give the guard up.
    pub(super) fn let_go(self) -> (Guard<K>, Witness<K>) {
        self.witness.look();
        self.witness.host.note(Event::LettingGo(self.witness.call));
        (self.guard, self.witness)
    }
}

/// Notes whether the lease of this call is held, and gives that.
pub(super) fn look_at<K: Kind>(lease: &Lease<K>, call: CallId, host: &dyn Host) -> bool {
    let before = host.now();
    let (valid_for, held) = (lease.valid_for(), lease.is_held());
    match held {
        true => host.note_at(before, Event::Held(call, valid_for)),
        false => host.note(Event::Over(call)),
    }
    held
}

impl<K: Kind> Witness<K> {
    fn look(&self) -> bool {
        look_at(&self.lease, self.call, &*self.host)
    }

    /// Stops early if the lease ends, and then `lost()` must wake with the guard still alive.
    pub(super) async fn watch_for(&self, span: Duration) {
        let end = self.host.now() + span;
        while let Some(left) = end.checked_sub(self.host.now()) {
            sleep(left.min(LOOK_EVERY)).await;
            if !self.look() {
                for _ in 0..LOOKS_FOR_WAKING {
                    if self.sleeper.is_finished() {
                        return;
                    }
                    sleep(LOOK_EVERY).await;
                }
                return self.host.note(Event::Overslept(self.call));
            }
        }
    }

    /// The guard is gone, so its views must be over.
    pub(super) async fn see_end(mut self) {
        self.look();
        for _ in 0..LOOKS_FOR_WAKING {
            if timeout(LOOK_EVERY, &mut self.sleeper).await.is_ok() {
                return;
            }
        }
        self.host.note(Event::Overslept(self.call));
    }
}
