//! Counts this client's holders and waiters.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::local_queue;
use super::parts::Engine;
use super::raw_guard::RawGuard;
use super::spec::{MaxWaiters, Spec};
use crate::base::error::Result;

/// What one client is doing at one moment. See [`Client::stats`](crate::Client::stats).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Each name that this client holds or waits for. The lock of a recipe is named `__redlatch:<recipe>:<key>`.
    pub names: BTreeMap<String, NameStats>,
    /// How many requests wait in the client for room on a connection. Those that wait for a broken or silent connection
    /// to be replaced are not counted.
    pub backlog: usize,
}

/// One client's use of one name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NameStats {
    /// How many of its guards hold the lock.
    pub holders: usize,
    /// How many holds it [retains](crate::Lock::retain_for) that no guard is using.
    pub retained: usize,
    /// How many of its tasks wait.
    pub waiting: usize,
    /// How long the oldest of them has waited. It is zero if none waits.
    pub longest_wait: Duration,
}

/// Counts a task among the waiters for a lock until it is dropped.
pub(crate) type Watcher = local_queue::Watcher<RawGuard>;

impl Engine {
    pub(crate) fn stats(&self) -> Stats {
        let mut names = BTreeMap::<String, NameStats>::new();
        for hold in self.holds.all() {
            names.entry(hold.spec.name().into()).or_default().holders += 1;
        }
        for queue in self.local_queues.all() {
            if let Some(name) = names.get_mut(queue.name()) {
                name.retained = queue.idle_count().min(name.holders);
                name.holders -= name.retained;
            }
            if let (waiters @ 1.., longest_wait) = queue.waiting() {
                let name = names.entry(queue.name().into()).or_default();
                (name.waiting, name.longest_wait) = (waiters, longest_wait);
            }
        }
        Stats { names, backlog: self.store.backlog() }
    }

    /// Counts a task among the waiters for a lock until the result is dropped, whether or not it asks for the lock.
    pub(crate) fn watch(&self, spec: &Arc<Spec>, max_waiters: MaxWaiters) -> Result<Watcher> {
        self.local_queue(spec).watch(max_waiters)
    }
}
