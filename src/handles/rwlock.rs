use std::sync::Arc;

use super::client::Client;
use super::kind::{Exclusive, Kind, Shared, Write};
use super::lock::{Lock, Names};
use crate::base::owner::Owner;
use crate::store::{LockKind, Role};

/// The two sides of a read-write lock.
///
/// Each reader has its own lease. Readers and writers stand in one queue, so a
/// waiting writer holds back later readers; a task that takes a second read
/// guard while it has one can therefore deadlock with a writer, unless
/// it uses the [reentrant](Self::reentrant) form.
///
/// A write guard can be [downgraded](crate::Guard::downgrade). There is no upgrade,
/// because two readers that both tried would each wait for the other for ever.
/// Release the read guard, take the write side, and read again.
#[derive(Clone, Debug)]
#[must_use = "a handle holds nothing until it is locked"]
pub struct RwLock {
    pub(super) client: Client,
    pub(super) name: Arc<str>,
}

impl RwLock {
    /// The lock's name, without the prefix.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The side that readers share.
    pub fn read(&self) -> Lock<Shared> {
        self.side(Role::new(LockKind::Read))
    }

    /// The side that excludes readers and other writers.
    pub fn write(&self) -> Lock<Write> {
        self.side(Role::new(LockKind::Write))
    }

    /// The same lock, for an [`Owner`] who may take it again, from any process.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// let prices = client.rwlock("prices").reentrant(&redlatch::Owner::new());
    /// let _writing = prices.write().lock().await?;
    /// let _again = prices.write().lock().await?;
    /// let _reading = prices.read().lock().await?;
    /// # Ok(()) }
    /// ```
    pub fn reentrant(&self, owner: &Owner) -> ReentrantRwLock {
        ReentrantRwLock { lock: self.clone(), owner: owner.clone() }
    }

    fn side<K: Kind>(&self, role: Role) -> Lock<K> {
        Lock::new(self.client.clone(), Names::One(self.name.clone()), role)
    }
}

/// The two sides of a read-write lock, for one [`Owner`]. It shares the lock with those who use it as a [`RwLock`].
///
/// An owner that reads may read again, and one that writes may write or read, without queueing. There is no upgrade: an
/// owner that only reads waits for the write side until its own read guards are gone.
#[derive(Clone, Debug)]
#[must_use = "a handle holds nothing until it is locked"]
pub struct ReentrantRwLock {
    lock: RwLock,
    owner: Owner,
}

impl ReentrantRwLock {
    /// The lock's name, without the prefix.
    pub fn name(&self) -> &str {
        self.lock.name()
    }

    /// The side that readers share. A guard that is taken while the owner writes is one more hold of the write side, so
    /// it keeps other readers out until it is released.
    ///
    /// On Redlock, a master that restarts while an owner holds both sides may get back only the read. The write is then
    /// lost if a majority restart in this way, and its holder is told.
    pub fn read(&self) -> Lock<Shared> {
        self.lock.side(Role::owned(LockKind::Read, &self.owner))
    }

    /// The side that excludes every other owner. It is the [reentrant lock](Client::reentrant) of the same name.
    pub fn write(&self) -> Lock<Exclusive> {
        self.lock.side(Role::owned(LockKind::Reentrant, &self.owner))
    }
}
