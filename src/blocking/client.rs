use std::fmt;
use std::time::Duration;

use super::bridge::Bridge;
use super::builder::Builder;
use super::guard::Guard;
use super::lock::{Lock, RwLock};
use crate::health::Health;
use crate::inspect::{Deadlock, Status};
use crate::kind::{Exclusive, Kind, Multi, Permits, Shared};
use crate::{CutShort, Owner, Result, Stats, Target, Ticket};

/// The blocking form of [`crate::Client`]. Make one and clone it.
///
/// Its thread ends when it is shut down, or when it and all its handles and guards are gone.
#[derive(Clone)]
pub struct Client {
    pub(super) inner: crate::Client,
    pub(super) bridge: Bridge,
}

impl Client {
    /// Connects with the default settings.
    ///
    /// # Errors
    ///
    /// As for [the async `connect`](crate::Client::connect).
    pub fn connect(target: impl Into<Target>) -> Result<Self> {
        Self::builder(target).connect()
    }

    /// A client with a store of its own in memory, for tests: see [`crate::Client::in_memory`].
    ///
    /// # Panics
    ///
    /// If the system refuses a thread.
    pub fn in_memory() -> Self {
        Self::builder(crate::Memory::new()).connect_lazy().unwrap_or_else(|error| panic!("{error}"))
    }

    /// Starts on a client with other settings.
    pub fn builder(target: impl Into<Target>) -> Builder {
        crate::Client::builder(target).into()
    }

    /// A lock with one holder at a time. Threads of one process exclude each other too.
    pub fn mutex(&self, name: impl AsRef<str>) -> Lock<Exclusive> {
        Lock::new(self.inner.mutex(name), &self.bridge)
    }

    /// A lock that its [`Owner`] may take again: see [`crate::Client::reentrant`].
    pub fn reentrant(&self, name: impl AsRef<str>, owner: &Owner) -> Lock<Exclusive> {
        Lock::new(self.inner.reentrant(name, owner), &self.bridge)
    }

    /// A reentrant lock in Redisson's layout: see [`crate::Client::redisson`].
    pub fn redisson(&self, name: impl AsRef<str>, owner: &Owner) -> Lock<Exclusive> {
        Lock::new(self.inner.redisson(name, owner), &self.bridge)
    }

    /// A lock for many readers or one writer.
    pub fn rwlock(&self, name: impl AsRef<str>) -> RwLock {
        RwLock { inner: self.inner.rwlock(name), bridge: self.bridge.clone() }
    }

    /// A lock with `limit` permits: see [`crate::Client::semaphore`].
    pub fn semaphore(&self, name: impl AsRef<str>, limit: u32) -> Lock<Permits> {
        Lock::new(self.inner.semaphore(name, limit), &self.bridge)
    }

    /// A lock for any number of members of one group, but never of two.
    pub fn group(&self, name: impl AsRef<str>, group: impl AsRef<str>) -> Lock<Shared> {
        Lock::new(self.inner.group(name, group), &self.bridge)
    }

    /// Several mutexes, all or nothing: see [`crate::Client::all`].
    pub fn all(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Lock<Multi> {
        Lock::new(self.inner.all(names), &self.bridge)
    }

    /// Takes over a detached lock: see [`crate::Client::resume`].
    ///
    /// # Errors
    ///
    /// As for [the async `resume`](crate::Client::resume).
    pub fn resume<K: Kind>(&self, ticket: &Ticket<K>) -> Result<Guard<K>> {
        let ticket = ticket.clone();
        let guard = self.call(|client| async move { client.resume(&ticket).await })?;
        Ok(Guard::new(guard, &self.bridge))
    }

    /// Who holds `name` and who waits for it.
    ///
    /// # Errors
    ///
    /// As for [the async `inspect`](crate::Client::inspect).
    pub fn inspect(&self, name: impl AsRef<str>) -> Result<Status> {
        let name = name.as_ref().to_owned();
        self.call(|client| async move { client.inspect(name).await })
    }

    /// The held locks whose names match a glob pattern: see [`crate::Client::list`].
    ///
    /// # Errors
    ///
    /// As for [the async `list`](crate::Client::list).
    pub fn list(&self, pattern: impl AsRef<str>) -> Result<Vec<Status>> {
        let pattern = pattern.as_ref().to_owned();
        self.call(|client| async move { client.list(pattern).await })
    }

    /// Takes a lock from all its holders: see [`crate::Client::force_release`].
    ///
    /// # Errors
    ///
    /// As for [the async `force_release`](crate::Client::force_release).
    pub fn force_release(&self, name: impl AsRef<str>) -> Result<bool> {
        let name = name.as_ref().to_owned();
        self.call(|client| async move { client.force_release(name).await })
    }

    /// Also frees a lock that Java holds: see [`crate::Client::force_release_redisson`].
    ///
    /// # Errors
    ///
    /// As for [the async `force_release`](crate::Client::force_release).
    pub fn force_release_redisson(&self, name: impl AsRef<str>) -> Result<bool> {
        let name = name.as_ref().to_owned();
        self.call(|client| async move { client.force_release_redisson(name).await })
    }

    /// See [`crate::Client::deadlocks`].
    ///
    /// # Errors
    ///
    /// As for that.
    pub fn deadlocks(&self) -> Result<Vec<Deadlock>> {
        self.call(|client| async move { client.deadlocks().await })
    }

    /// See [`crate::Client::health`].
    pub fn health(&self) -> Health {
        let client = self.inner.clone();
        self.bridge.wait(async move { client.health().await }).unwrap_or_else(Health::closed)
    }

    /// What this client holds and waits for: see [`crate::Client::stats`].
    pub fn stats(&self) -> Stats {
        self.inner.stats()
    }

    /// Turns away new calls and waiters with [`Closed`](crate::ErrorKind::Closed),
    /// and returns when every guard is gone and released. So drop your own first.
    /// Work that has begun can finish: see [`crate::Client::shutdown`].
    pub fn shutdown(&self) {
        let client = self.inner.clone();
        self.bridge.wait(async move { client.shutdown().await });
    }

    /// Blocks until a shutdown has begun: see [`crate::Client::closing`].
    pub fn closing(&self) {
        self.bridge.wait(self.inner.closing());
    }

    /// Whether a shutdown has begun. Work with no end of its own, such as a leader's loop, should stop then.
    #[must_use]
    pub fn is_closing(&self) -> bool {
        self.inner.is_closing()
    }

    /// See [`crate::Client::shutdown_within`]. Blocking work cannot be dropped, so it has to look at its lease.
    pub fn shutdown_within(&self, limit: Duration) -> Option<CutShort> {
        // The client's thread ends when it has stopped, perhaps before it can say so.
        let stops_within = |limit| {
            let engine = self.inner.engine().clone();
            self.bridge.wait(async move { engine.stops_within(limit).await }).unwrap_or(true)
        };
        if stops_within(limit) {
            return None;
        }
        let locks = self.inner.engine().cut_short();
        Some(CutShort { locks, has_stopped: stops_within(CutShort::LAST_RELEASES) })
    }

    pub(super) fn call<T, Work>(&self, work: impl FnOnce(crate::Client) -> Work) -> Result<T>
    where
        T: Send + 'static,
        Work: Future<Output = Result<T>> + Send + 'static,
    {
        self.bridge.call(work(self.inner.clone()))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
