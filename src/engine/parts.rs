//! The engine of one client: its [core](Core), and the tables of its holds and its calls.

use std::ops::Deref;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::core::Core;
use super::hold::Holds;
use super::local_queue::{LocalQueue, LocalQueues};
use super::raw_guard::RawGuard;
use super::spec::Spec;
use super::stall::PendingCalls;

pub(crate) struct Engine {
    core: Arc<Core>,
    pub(super) holds: Arc<Holds>,
    pub(super) local_queues: Arc<LocalQueues<RawGuard>>,
    pub(super) pending_calls: PendingCalls,
}

impl Deref for Engine {
    type Target = Arc<Core>;

    fn deref(&self) -> &Arc<Core> {
        &self.core
    }
}

impl Engine {
    pub(super) fn new(core: Arc<Core>) -> Self {
        Self {
            holds: Arc::new(Holds::new(core.clone())),
            local_queues: LocalQueues::new(core.clone()),
            pending_calls: PendingCalls::default(),
            core,
        }
    }

    pub(super) fn local_queue(&self, spec: &Arc<Spec>) -> Arc<LocalQueue<RawGuard>> {
        self.local_queues.of(spec)
    }

    /// Turns away new calls and waiters, and releases the locks that are only retained. Other holds are renewed until
    /// they are released.
    pub(crate) fn close(&self) {
        self.gate.close();
        self.local_queues.dismiss_all();
        self.inboxes.wake_all();
    }

    /// Runs what `start` gives, and starts it again after each [stall](super::stall). Others wait for it for one waiter lease
    /// at most.
    pub(crate) async fn restart_if_stalled<T: 'static>(
        &self,
        spec: &Arc<Spec>,
        start: impl Fn() -> BoxFuture<'static, T>,
    ) -> T {
        let mut limit = spec.waiter_lease(self) / 2;
        loop {
            if let Some(output) = self.pending_calls.run(spec, limit, start()).await {
                return output;
            }
            // A future that is polled, but seldom, would otherwise never get to its end.
            limit = limit.saturating_mul(2);
        }
    }
}
