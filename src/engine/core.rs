//! What every lock of one client uses: the store, the settings and the tokens.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::time::Instant;

use super::background::Background;
use super::gate::ShutdownGate;
use super::inbox::Inboxes;
use super::round_trip::RttEstimator;
use super::settings::Settings;
use crate::base::backoff::{MAX_RETRY_PAUSE, Random};
use crate::base::error::Result;
use crate::base::limits;
use crate::base::planted::is_planted;
use crate::store::{Capabilities, ClientId, Key, Store, Token};

pub(crate) struct Core {
    pub(crate) settings: Settings,
    pub(crate) store: Store,
    pub(crate) random: Random,
    pub(crate) gate: ShutdownGate,
    pub(super) capabilities: Capabilities,
    pub(super) id: ClientId,
    pub(super) round_trip: RttEstimator,
    pub(super) inboxes: Inboxes,
    pub(super) background: Background,
    next_serial: AtomicU64,
}

impl Core {
    pub(super) fn new(settings: Settings, store: Store, id: ClientId, random: Random) -> Arc<Self> {
        Arc::new(Self {
            settings,
            capabilities: store.capabilities(),
            store,
            random,
            gate: ShutdownGate::new(id),
            id,
            round_trip: RttEstimator::default(),
            inboxes: Inboxes::default(),
            background: Background::default(),
            next_serial: AtomicU64::new(1),
        })
    }

    /// Connects, and waits out a grace of the store. That gives a first bound on the round trip, from before this client's own requests can have slowed it.
    pub(crate) async fn connect(&self) -> Result<()> {
        loop {
            let sent = Instant::now();
            match self.store.connect().await {
                Ok(()) => {
                    self.round_trip.note(sent, Instant::now());
                    return Ok(());
                }
                Err(error) => tokio::time::sleep(error.postponed_for().ok_or(error)?).await,
            }
        }
    }

    pub(crate) fn new_token(&self) -> Token {
        let step = if is_planted("token-reused-by-a-later-call") { 0 } else { 1 };
        Token { client: self.id, serial: self.next_serial.fetch_add(step, Ordering::Relaxed), attempt: 0 }
    }

    /// The key of a name that a user gave.
    pub(crate) fn key(&self, name: &str) -> Result<Key> {
        limits::check_name("name", name)?;
        Ok(Key::new(&self.settings.prefix, name))
    }

    /// Starts work that a shutdown will wait for. It is counted before the check, so that the engine cannot stop
    /// between the two.
    pub(crate) fn begin(self: &Arc<Self>) -> Result<WorkGuard> {
        let work = WorkGuard::new(self);
        self.gate.check_open().map(|()| work)
    }

    /// Starts a call that finishes earlier work, such as the confirmation of a sale. A shutdown refuses it only once the
    /// engine has stopped or been cut short.
    pub(crate) fn begin_finishing(self: &Arc<Self>) -> Result<WorkGuard> {
        let work = WorkGuard::new(self);
        self.gate.check_running().map(|()| work)
    }

    /// Runs work in the background until it ends or the engine stops. A shutdown does not wait for it.
    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.background.post(Box::pin(work));
        self.background.hurry();
    }

    /// When to try again after a failure, which so many others came just before.
    pub(super) fn next_try(&self, failures: u32) -> Instant {
        Instant::now() + self.random.pause_after(failures, MAX_RETRY_PAUSE)
    }
}

/// Keeps the engine running, even once it is closed.
pub(crate) struct WorkGuard(Arc<Core>);

impl WorkGuard {
    /// For work that follows from other work, and so is never refused. New work starts with [`Core::begin`].
    pub(super) fn new(core: &Arc<Core>) -> Self {
        core.gate.count_work();
        Self(core.clone())
    }

    pub(super) fn core(&self) -> &Arc<Core> {
        &self.0
    }
}

impl Drop for WorkGuard {
    fn drop(&mut self) {
        self.0.gate.end_work();
    }
}
