//! Shutting down: new work is refused, and the engine stops when the work that had begun is done.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::admission::Admission;
use super::{Engine, LossReason, Spec};
use crate::base::error::{Error, Result};
use crate::store::ClientId;

/// Set in the count of work guards once the engine is sure to stop. They share one word, so that a call is either
/// counted in time to keep the engine running, or sees that it came too late.
const STOPPING: usize = 1 << (usize::BITS - 1);

pub(crate) struct ShutdownGate {
    client: ClientId,
    closed: AtomicBool,
    on_close: Notify,
    /// The time for work that had begun is up, so its calls are refused too.
    cut_short: AtomicBool,
    work_guards: AtomicUsize,
    stopped: watch::Sender<bool>,
}

impl ShutdownGate {
    pub(super) fn new(client: ClientId) -> Self {
        Self {
            client,
            closed: false.into(),
            on_close: Notify::new(),
            cut_short: false.into(),
            work_guards: 0.into(),
            stopped: watch::Sender::new(false),
        }
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        match self.is_closed() {
            false => Ok(()),
            true if Admission::is_given_by(self.client) => self.check_running(),
            true => Err(Error::closed()),
        }
    }

    pub(super) fn check_running(&self) -> Result<()> {
        if self.is_cut_short() || self.work_guards.load(SeqCst) >= STOPPING { Err(Error::closed()) } else { Ok(()) }
    }

    /// Lets `work` go on using this client during a shutdown. The caller must keep a [`WorkGuard`] meanwhile, as every
    /// guard of a lock does.
    pub(crate) fn admit<Work: Future>(&self, work: Work) -> impl Future<Output = Work::Output> + use<Work> {
        Admission::current().with(self.client).cover(work)
    }

    /// The same for work that blocks its thread.
    #[cfg(feature = "blocking")]
    pub(crate) fn admit_blocking<T>(&self, work: impl FnOnce() -> T) -> T {
        Admission::current().with(self.client).cover_blocking(work)
    }

    pub(super) fn close(&self) {
        self.closed.store(true, SeqCst);
        self.on_close.notify_waiters();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    pub(crate) async fn closed(&self) {
        let notified = self.on_close.notified();
        if !self.is_closed() {
            notified.await;
        }
    }

    pub(super) fn is_cut_short(&self) -> bool {
        self.cut_short.load(SeqCst)
    }

    /// Whether the engine is to stop now. From the moment that this gives true, every call is refused.
    pub(super) fn is_drained(&self) -> bool {
        self.is_closed() && self.work_guards.compare_exchange(0, STOPPING, SeqCst, SeqCst).is_ok()
    }

    pub(super) fn mark_stopped(&self) {
        self.work_guards.fetch_or(STOPPING, SeqCst);
        self.stopped.send_replace(true);
    }

    pub(crate) async fn stopped(&self) {
        let _ = self.stopped.subscribe().wait_for(|&stopped| stopped).await;
    }
}

/// What [`Client::shutdown_within`](crate::Client::shutdown_within) did not wait for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CutShort {
    /// The name of each guard whose lease it ended, in order. The lock of a recipe is named `__redlatch:<recipe>:<key>`.
    /// It is empty if what was left was only a release, or a recipe's request.
    pub locks: Vec<String>,
    /// Whether everything has ended since. If not, a guard is still alive or Redis is slow, and a lock may stay taken for
    /// its TTL.
    pub has_stopped: bool,
}

impl CutShort {
    /// Work that watches its lease is dropped at once, and its release gets this long.
    pub(crate) const LAST_RELEASES: Duration = Duration::from_millis(500);
}

impl Engine {
    pub(crate) async fn stops_within(&self, limit: Duration) -> bool {
        self.close();
        timeout(limit, self.gate.stopped()).await.is_ok()
    }

    /// Whether `spec` names an owner for whom this client holds the lock, in a way that lets the owner in at once.
    pub(super) fn is_reentry(&self, spec: &Spec) -> bool {
        let covers = |held: &Spec| {
            let is_same_owner = held.key == spec.key && held.role.owner() == spec.role.owner();
            is_same_owner && (held.role.kind == spec.role.kind || spec.role.is_owned_read())
        };
        spec.role.owner().is_some() && self.watchdog.has_hold(|hold| covers(&hold.spec))
    }

    /// Ends every lease, and gives the name of each. A hold is not released under a live guard, whose work may still be
    /// running.
    pub(crate) fn cut_short(&self) -> Vec<String> {
        self.gate.cut_short.store(true, SeqCst);
        // A hold that is granted from now on ends as it is scheduled, and a call that waits is woken to be refused.
        self.close();
        let holds = self.watchdog.holds();
        holds.iter().for_each(|hold| hold.lose(LossReason::ShutDown));
        let mut names: Vec<String> = holds.into_iter().map(|hold| hold.spec.name().into()).collect();
        names.sort();
        names
    }
}

/// Keeps the engine running, even once it is closed.
pub(crate) struct WorkGuard(Arc<Engine>);

impl WorkGuard {
    /// For work that follows from other work, and so is never refused. New work starts with [`Engine::begin`].
    pub(super) fn new(engine: &Arc<Engine>) -> Self {
        engine.gate.work_guards.fetch_add(1, SeqCst);
        Self(engine.clone())
    }

    pub(super) fn engine(&self) -> &Arc<Engine> {
        &self.0
    }
}

impl Drop for WorkGuard {
    fn drop(&mut self) {
        if self.0.gate.work_guards.fetch_sub(1, SeqCst) == 1 && self.0.gate.is_closed() {
            self.0.watchdog.wake();
        }
    }
}
