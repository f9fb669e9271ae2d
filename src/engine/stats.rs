//! Counts this client's holders and waiters, and bounds the waiters.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::local_queue::{LocalQueue, Watcher};
use super::{Engine, Spec};
use crate::base::error::{Error, ErrorKind, Result};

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

/// How many of a client's tasks may wait for one name. The default is any number.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct MaxWaiters(pub(crate) Option<usize>);

impl MaxWaiters {
    pub(crate) fn validate(self) -> Result<()> {
        if self.0 == Some(0) { Err(Error::invalid("max_waiters must be at least 1")) } else { Ok(()) }
    }

    /// Fails if one more may not join `waiters`.
    pub(crate) fn check(self, waiters: usize, name: &str) -> Result<()> {
        match self.0.filter(|&max| waiters >= max) {
            Some(max) => Err(Error::new(
                ErrorKind::Overloaded,
                format!("max_waiters is {max}, and so many tasks of this client already wait for {name:?}"),
            )),
            None => Ok(()),
        }
    }
}

impl Engine {
    pub(crate) fn stats(&self) -> Stats {
        let mut names = BTreeMap::<String, NameStats>::new();
        for hold in self.watchdog.holds() {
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
    pub(crate) fn watch(self: &Arc<Self>, spec: &Arc<Spec>, max_waiters: MaxWaiters) -> Result<Watcher> {
        LocalQueue::of(self, spec).watch(max_waiters)
    }
}
