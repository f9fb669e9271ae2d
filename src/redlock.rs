//! Locks held on a majority of independent Redis masters.
//!
//! One Redis with replicas can lose a lock in a failover. Redlock does without
//! replication: a lock is granted when most of the masters grant it, so it
//! survives any minority of them being down.
//!
//! ```no_run
//! use redlatch::{Client, Redlock};
//!
//! # async fn example() -> redlatch::Result<()> {
//! let masters = ["redis://10.0.0.1", "redis://10.0.0.2", "redis://10.0.0.3"];
//! let client = Client::connect(Redlock::new(masters)).await?;
//! let guard = client.mutex("report").lock().await?;
//! # Ok(()) }
//! ```
//!
//! Mutexes, reentrant, read-write and group locks work as they do on one
//! server, with fences that rise across changing majorities. Semaphores are
//! [`Unsupported`](crate::ErrorKind::Unsupported), because majorities of
//! permits need not overlap (two permits on three masters admit three holders).
//! So are `fair` and `priority`, because no queue spans the masters, and `redisson`
//! and the recipes that keep a record, because they need one master.
//!
//! A master that restarts may forget a lock. Until it has been up for
//! [`max_ttl`](Redlock::max_ttl), or if it denies INFO, its vote for a new
//! grant counts only when *every* master agrees.

use std::fmt;
use std::time::Duration;

use crate::store::redis::redact;

/// A [target](crate::Target) of 1 to 15 independent masters.
#[derive(Clone)]
#[must_use]
pub struct Redlock {
    pub(crate) urls: Vec<String>,
    pub(crate) max_ttl: Duration,
}

impl Redlock {
    /// The masters at these URLs. The same server twice, a replica or a
    /// cluster node is refused when the client connects.
    pub fn new(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self { urls: urls.into_iter().map(|url| url.as_ref().into()).collect(), max_ttl: Duration::from_secs(60) }
    }

    /// The longest lease that any client may take, and so how long a restarted
    /// master is distrusted. It must be the same on all clients. The default is 60 s.
    pub fn max_ttl(mut self, max_ttl: Duration) -> Self {
        self.max_ttl = max_ttl;
        self
    }
}

impl fmt::Debug for Redlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let masters: Vec<_> = self.urls.iter().map(|url| redact(url)).collect();
        f.debug_struct("Redlock").field("masters", &masters).field("max_ttl", &self.max_ttl).finish()
    }
}
