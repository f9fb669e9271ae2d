//! One run of a master, and its replica if it has one.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::Memory;
use crate::store::replicas::Sighting;

/// A master, from a start or a promotion to its end.
pub struct Run {
    pub(super) memory: Memory,
    /// Whether it has a replica that has all its writes.
    is_replicated: watch::Sender<bool>,
    /// What its replica has, while that has stopped following.
    lagging: Mutex<Option<Memory>>,
    /// Whether those who could fail it over still take it for the master, and are not about to replace it.
    pub(super) is_vouched_for: watch::Sender<bool>,
}

impl Run {
    pub(super) fn new(memory: Memory) -> Arc<Self> {
        let (is_replicated, is_vouched_for) = (watch::Sender::new(false), watch::Sender::new(true));
        Arc::new(Self { memory, is_replicated, lagging: Mutex::default(), is_vouched_for })
    }

    /// Its data as of now.
    pub fn snapshot(&self) -> Memory {
        self.memory.snapshot()
    }

    pub fn begin_failover(&self) {
        self.is_vouched_for.send_replace(false);
    }

    pub fn attach_replica(&self) {
        *self.lagging.lock() = None;
        self.is_replicated.send_replace(true);
    }

    /// Gives what the replica is left with.
    pub fn cut_replica_off(&self) -> Memory {
        self.is_replicated.send_replace(false);
        self.lagging.lock().insert(self.memory.snapshot()).clone()
    }

    /// What the master says of its replicas. As in Redis, one that has been cut off is not listed.
    pub(super) fn sighting(&self) -> Sighting {
        let count = u32::from(*self.is_replicated.borrow());
        let named = count + u32::from(self.lagging.lock().is_some());
        let named = self.is_vouched_for.borrow().then_some(named);
        Sighting { online: count, prompt: count, caught_up: count, copying: 0, named }
    }

    pub(super) async fn until_replicated(&self) {
        let _ = self.is_replicated.subscribe().wait_for(|&is_replicated| is_replicated).await;
    }
}
