use std::time::Duration;

use super::bridge::Bridge;
use super::guard::Guard;
use crate::kind::{Exclusive, Kind, Multi, Permits, Shared, Write};
use crate::{Owner, Result};

/// The blocking form of [`crate::Lock`]: a name, a [kind](crate::kind) and options.
#[derive(Clone, Debug)]
#[must_use = "a handle holds nothing until it is locked"]
pub struct Lock<K: Kind = Exclusive> {
    inner: crate::Lock<K>,
    bridge: Bridge,
}

impl<K: Kind> Lock<K> {
    pub(super) fn new(inner: crate::Lock<K>, bridge: &Bridge) -> Self {
        Self { inner, bridge: bridge.clone() }
    }

    options! { Lock:
        ttl(ttl: Duration);
        renew(renew: bool);
        label(label: impl AsRef<str>);
        fair();
        priority(priority: i32);
        max_waiters(most: usize);
        max_hold(most: Duration);
        min_hold(least: Duration);
        release_on_disconnect(grace: Duration);
        retain_for(idle: Duration);
    }

    /// The lock's name, without the prefix. For [`all`](crate::Client::all) it is the first of the names in order.
    pub fn name(&self) -> &str {
        self.inner.name()
    }

    /// Waits for the lock, however long that takes. It fails if Redis is out of
    /// reach for the [outage limit](crate::Builder::outage_limit), or another
    /// thread [shuts the client down](super::Client::shutdown).
    ///
    /// # Errors
    ///
    /// As for [the async `lock`](crate::Lock::lock).
    pub fn lock(&self) -> Result<Guard<K>> {
        let guard = self.bridge.call(self.inner.lock())?;
        Ok(Guard::new(guard, &self.bridge))
    }

    /// Takes the lock if it is free and nobody is queued for it; otherwise `None`.
    ///
    /// # Errors
    ///
    /// As for [the async `try_lock`](crate::Lock::try_lock).
    pub fn try_lock(&self) -> Result<Option<Guard<K>>> {
        let guard = self.bridge.call(self.inner.try_lock())?;
        Ok(guard.map(|guard| Guard::new(guard, &self.bridge)))
    }

    /// Waits for the lock for up to `wait`. `None` means that it was busy; if
    /// Redis is not answering when the time is up, this fails instead.
    ///
    /// # Errors
    ///
    /// As for [the async `try_lock_for`](crate::Lock::try_lock_for).
    pub fn try_lock_for(&self, wait: Duration) -> Result<Option<Guard<K>>> {
        let guard = self.bridge.call(self.inner.try_lock_for(wait))?;
        Ok(guard.map(|guard| Guard::new(guard, &self.bridge)))
    }
}

impl Lock<Permits> {
    options! { Lock: permits(permits: u32); resizable(); }
}

impl Lock<Multi> {
    /// Its different names, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.inner.names()
    }

    options! { Lock: reentrant(owner: &Owner); }
}

/// The blocking form of [`crate::RwLock`].
#[derive(Clone, Debug)]
#[must_use = "a handle holds nothing until it is locked"]
pub struct RwLock {
    pub(super) inner: crate::RwLock,
    pub(super) bridge: Bridge,
}

impl RwLock {
    /// The lock's name, without the prefix.
    pub fn name(&self) -> &str {
        self.inner.name()
    }

    /// The side that readers share.
    pub fn read(&self) -> Lock<Shared> {
        Lock::new(self.inner.read(), &self.bridge)
    }

    /// The side that excludes readers and other writers.
    pub fn write(&self) -> Lock<Write> {
        Lock::new(self.inner.write(), &self.bridge)
    }

    /// The same lock, for an [`Owner`] who may take it again.
    pub fn reentrant(&self, owner: &Owner) -> ReentrantRwLock {
        ReentrantRwLock { inner: self.inner.reentrant(owner), bridge: self.bridge.clone() }
    }
}

/// The blocking form of [`crate::ReentrantRwLock`].
#[derive(Clone, Debug)]
#[must_use = "a handle holds nothing until it is locked"]
pub struct ReentrantRwLock {
    inner: crate::ReentrantRwLock,
    bridge: Bridge,
}

impl ReentrantRwLock {
    /// The lock's name, without the prefix.
    pub fn name(&self) -> &str {
        self.inner.name()
    }

    /// The side that readers share: see [`crate::ReentrantRwLock::read`].
    pub fn read(&self) -> Lock<Shared> {
        Lock::new(self.inner.read(), &self.bridge)
    }

    /// The side that excludes every other owner.
    pub fn write(&self) -> Lock<Exclusive> {
        Lock::new(self.inner.write(), &self.bridge)
    }
}
