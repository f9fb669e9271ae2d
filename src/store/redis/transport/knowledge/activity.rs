//! Whether a client holds something or is in use. An idle one sends nothing.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::store::ClientHolds;

/// A client counts as in use for so long after its last reply, by when a grant in that reply has become a hold.
const LINGER: Duration = Duration::from_millis(700);

#[derive(Default)]
pub(crate) struct Activity {
    holds: OnceLock<Arc<dyn ClientHolds>>,
    last_reply: Mutex<Option<Instant>>,
    resumed: Notify,
}

impl Activity {
    pub(crate) fn attach(&self, holds: Arc<dyn ClientHolds>) {
        let _ = self.holds.set(holds);
    }

    /// Has the client reclaim all that it holds. No lock of the transport may be held meanwhile.
    pub(crate) fn reclaim_holds(&self) {
        self.holds.get().into_iter().for_each(|holds| holds.reclaim());
    }

    /// A request of the client's user has been answered.
    pub(crate) fn note_reply(&self, now: Instant) {
        if self.last_reply.lock().replace(now).is_none_or(|last| last + LINGER / 2 <= now) {
            self.resumed.notify_waiters();
        }
    }

    pub(crate) fn is_active(&self) -> bool {
        let is_in_use = self.last_reply.lock().is_some_and(|last| last.elapsed() < LINGER);
        is_in_use || self.holds.get().is_some_and(|holds| holds.any())
    }

    pub(crate) async fn until_active(&self) {
        loop {
            let resumed = self.resumed.notified();
            if self.is_active() {
                return;
            }
            resumed.await;
        }
    }
}
