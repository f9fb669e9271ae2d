//! Lets a lease find out whether somebody else wants its lock.

use std::future::pending;
use std::sync::{Arc, Weak};

use super::hold::ActiveHold;
use super::local_queue::LocalQueue;
use super::monitor::Monitor;
use super::raw_guard::RawGuard;

/// It does not keep the hold.
#[derive(Clone, Default)]
pub(crate) struct Demand {
    hold: Weak<ActiveHold>,
    /// Only behind a holder that is a head can a task follow while no other has asked the store.
    queue: Weak<LocalQueue<RawGuard>>,
}

impl RawGuard {
    pub(crate) fn demand(&self) -> Demand {
        Demand { hold: Arc::downgrade(&self.hold), queue: self.queue().map(Arc::downgrade).unwrap_or_default() }
    }
}

impl Demand {
    /// Whether somebody else is known to wait for the lock.
    pub(crate) fn has_rival(&self) -> bool {
        self.hold.upgrade().is_some_and(|hold| {
            self.queue_of(&hold).is_some_and(|queue| queue.has_followers())
                || monitor_of(&hold).is_some_and(|monitor| monitor.is_wanted())
        })
    }

    fn queue_of(&self, hold: &ActiveHold) -> Option<Arc<LocalQueue<RawGuard>>> {
        self.queue.upgrade().filter(|_| hold.spec.role.limit > 0)
    }

    /// Waits until somebody else waits for the lock. It never ends if the hold ends first.
    pub(crate) async fn wait_for_rival(&self) {
        let Some(hold) = self.hold.upgrade() else {
            return pending().await;
        };
        let here = async {
            self.queue_of(&hold)?.followed().await;
            Some(())
        };
        let elsewhere = async {
            monitor_of(&hold)?.wanted().await;
            Some(())
        };
        tokio::select! {
            biased;
            Some(()) = here => {}
            Some(()) = elsewhere => {}
            else => pending().await,
        }
    }
}

/// Gives `None` if the hold is over.
fn monitor_of(hold: &ActiveHold) -> Option<Arc<Monitor>> {
    let mut state = Some(hold.state.lock()).filter(|state| !state.is_over)?;
    Some(state.monitor.get_or_insert_with(|| Monitor::start(hold.core(), &hold.spec, hold.token, false)).clone())
}
