//! Counts the work that a client has begun, and refuses new work once the client is shutting down.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use tokio::sync::{Notify, watch};

use super::admission::Admission;
use crate::base::error::{Error, Result};
use crate::store::ClientId;

/// Set in the count of work guards once the engine is sure to stop. They share one word, so that a call is either
/// counted in time to keep the engine running, or sees that it came too late.
const STOPPING: usize = 1 << (usize::BITS - 1);

pub(crate) struct ShutdownGate {
    client: ClientId,
    closed: AtomicBool,
    on_close: Notify,
    /// Signalled when the gate closes, and when the last work ends after that.
    may_be_drained: Notify,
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
            may_be_drained: Notify::new(),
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

    /// Lets `work` go on using this client during a shutdown. The caller must keep its work counted meanwhile, as every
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
        self.may_be_drained.notify_one();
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

    pub(super) fn cut_short(&self) {
        self.cut_short.store(true, SeqCst);
    }

    pub(super) fn count_work(&self) {
        self.work_guards.fetch_add(1, SeqCst);
    }

    pub(super) fn end_work(&self) {
        if self.work_guards.fetch_sub(1, SeqCst) == 1 && self.is_closed() {
            self.may_be_drained.notify_one();
        }
    }

    /// Waits until the engine is to stop. From the moment that this ends, every call is refused.
    pub(super) async fn drained(&self) {
        while !(self.is_closed() && self.work_guards.compare_exchange(0, STOPPING, SeqCst, SeqCst).is_ok()) {
            self.may_be_drained.notified().await;
        }
    }

    pub(super) fn mark_stopped(&self) {
        self.work_guards.fetch_or(STOPPING, SeqCst);
        self.stopped.send_replace(true);
    }

    pub(crate) async fn stopped(&self) {
        let _ = self.stopped.subscribe().wait_for(|&stopped| stopped).await;
    }
}
