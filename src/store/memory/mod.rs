//! A master in the memory of this process. It gives the same answers as Redis does with the Lua scripts.

mod connection;
pub(crate) mod glob;
pub(crate) mod lock;
pub(crate) mod records;
mod server;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) use self::connection::Connection;
pub(crate) use self::server::Server;
use super::Master;
use crate::base::clock::WallClock;
use crate::base::error::{Error, Result};
use crate::base::telemetry;

/// The memories that `memory://` URLs name. They last as long as the process.
static NAMED: Mutex<BTreeMap<String, Memory>> = Mutex::new(BTreeMap::new());

/// A store in the memory of this process, for testing code that takes locks without a Redis.
///
/// It is a [`Target`](crate::Target), and its clones are the same store, so several clients can share it.
/// [`Client::in_memory`](crate::Client::in_memory) makes a client with one of its own.
///
/// Every kind of lock, and every recipe but [`commit`](crate::Guard::commit), gives the same answers as on Redis.
/// It follows tokio's clock, so it works under `tokio::time::pause`; make it inside the runtime whose clock is
/// paused. **It excludes nobody outside this process.**
///
/// ```
/// use redlatch::{Client, Memory};
///
/// # #[tokio::main] async fn main() -> redlatch::Result<()> {
/// let memory = Memory::new();
/// let (a, b) = (Client::connect(memory.clone()).await?, Client::connect(memory.clone()).await?);
/// let _guard = a.mutex("stock:42").lock().await?;
/// assert!(b.mutex("stock:42").try_lock().await?.is_none());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Memory(Arc<Mutex<Server>>);

impl Memory {
    /// An empty store.
    pub fn new() -> Self {
        Self::with_clock(WallClock::Following(Instant::now(), WallClock::System.now()))
    }

    pub(crate) fn with_clock(clock: WallClock) -> Self {
        Self(Arc::new(Mutex::new(Server::new(clock))))
    }

    /// Another store with the locks that this one has now, as a snapshot or a replica would have them.
    #[cfg(feature = "test-hooks")]
    pub(crate) fn snapshot(&self) -> Self {
        Self(Arc::new(Mutex::new(self.0.lock().snapshot())))
    }

    /// From now on it grants nothing for so long, and lets holders put their holds back.
    #[cfg(feature = "test-hooks")]
    pub(crate) fn begin_grace(&self, grace: std::time::Duration) {
        self.0.lock().begin_grace(grace);
    }

    /// The store that `memory://<name>` stands for.
    pub(super) fn named(name: &str) -> Result<Self> {
        let name = name.trim_end_matches('/');
        if name.contains(['?', '#', '@', '/']) {
            return Err(Error::invalid("a memory:// URL has only a name, with no login, database or options"));
        }
        let first_use = || {
            telemetry::in_memory(name);
            Self::new()
        };
        Ok(NAMED.lock().entry(name.into()).or_insert_with(first_use).clone())
    }

    /// One client's way to this store. With `polling_only` it gets no messages.
    pub(crate) fn connection(&self, polling_only: bool) -> Arc<dyn Master> {
        Arc::new(Connection::new(self.0.clone(), polling_only))
    }

    /// Starts or ends an outage. While the store is not available, requests fail as
    /// [`Unavailable`](crate::ErrorKind::Unavailable), so leases are not renewed and run out.
    ///
    /// ```
    /// use redlatch::{Client, ErrorKind, Memory};
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() -> redlatch::Result<()> {
    /// let memory = Memory::new();
    /// let client = Client::connect(memory.clone()).await?;
    /// memory.set_available(false);
    /// assert_eq!(client.mutex("report").try_lock().await.unwrap_err().kind(), ErrorKind::Unavailable);
    /// # Ok(()) }
    /// ```
    pub fn set_available(&self, available: bool) {
        self.0.lock().set_available(available);
    }

    /// Takes the lock of this name, under any prefix, from its holders. Their leases are over when this returns,
    /// as [`Refused`](crate::LossReason::Refused), and the next waiter is served. Returns false if it was free.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// let memory = redlatch::Memory::new();
    /// let client = redlatch::Client::connect(memory.clone()).await?;
    /// let guard = client.mutex("stock:42").lock().await?;
    /// memory.lose("stock:42");
    /// assert!(!guard.is_held());
    /// # Ok(()) }
    /// ```
    pub fn lose(&self, name: impl AsRef<str>) -> bool {
        let holds = self.0.lock().holds_named(name.as_ref());
        let clients: Vec<_> = self.0.lock().clients.values().cloned().collect();
        // The holders are told first, so that none believes in its lock once another has it. The store is not
        // locked meanwhile, since a holder that is told may send a request.
        for (_, token) in &holds {
            clients.iter().for_each(|client| client.lose(*token));
        }
        holds.iter().for_each(|(key, token)| self.0.lock().force_release(key, *token));
        !holds.is_empty()
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory").finish_non_exhaustive()
    }
}
