//! Where locks are kept. The layers above see only [`Store`], [`RecordStore`] and [`Capabilities`].
//!
//! A [`Master`] runs atomic steps: it is a Redis deployment, or the memory of this process. A store is either
//! [one master](single), or a [majority of several](redlock).
//!
//! Every request is queued before its method returns, and goes ahead even if its future is dropped. So the requests
//! on one lock keep the order of the calls, and `Drop` can start one. There are two exceptions in a [backlog](Store::backlog): a
//! renewal overtakes everything, and a request for a lock is not sent once its future is dropped.

mod credentials;
mod health;
mod hold;
mod master;
pub(crate) mod memory;
mod open;
mod record_step;
mod records;
pub(crate) mod redis;
pub(crate) mod redlock;
pub(crate) mod replicas;
pub(crate) mod single;
mod step;
mod subscription;
mod target;
mod token;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

pub use self::credentials::{Credentials, CredentialsRequest};
pub(crate) use self::credentials::{Provider, ProviderError};
pub(crate) use self::health::Checked;
pub use self::health::{Health, ServerHealth, State};
pub use self::hold::LockKind;
pub(crate) use self::hold::*;
pub(crate) use self::master::*;
pub use self::memory::Memory;
#[cfg(feature = "test-hooks")]
pub(crate) use self::open::DEFAULT_RESTART_GRACE;
pub(crate) use self::open::{ConnectOptions, open};
pub(crate) use self::record_step::{RecordStep, RecordStore};
pub(crate) use self::records::*;
pub(crate) use self::redis::{Certificates, redact, unquoted};
pub(crate) use self::step::*;
pub(crate) use self::subscription::*;
pub use self::target::Target;
pub(crate) use self::token::*;
use crate::base::error::{Error, Result};

/// The answer to a request that is already on its way.
pub(crate) type Pending<T> = BoxFuture<'static, Result<T>>;

/// Pages of what the keys in a store stand for.
#[cfg(feature = "cli")]
pub(crate) type Discoveries = futures_util::stream::BoxStream<'static, Result<Vec<redis::Discovered>>>;

/// The error says why a store lacks something.
pub(crate) type Support = Result<(), &'static str>;

/// What a store can do, and what it needs of its clients.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capabilities {
    /// Waiters are served in order of priority and arrival.
    pub(crate) queue_order: Support,
    pub(crate) semaphores: Support,
    pub(crate) redisson: Support,
    /// A request takes effect whole or not at all. Otherwise even one that is refused may leave holds behind, which
    /// the client must undo.
    pub(crate) atomic: bool,
    /// The bound on every lease.
    pub(crate) max_ttl: Option<Duration>,
}

/// The answer to a request for a lock.
pub(crate) struct Attempted {
    pub(crate) acquired: Acquired,
    /// If the request had to wait in the [backlog](Store::backlog), a grant's lease counts from this.
    pub(crate) left_backlog: Option<Instant>,
}

/// The answer to a renewal.
pub(crate) struct Renewal {
    /// `Held` means that the holder may rely on the new lease.
    pub(crate) found: Found,
    /// The hold is `Gone`, but may still be [reclaimed](Store::reclaim).
    pub(crate) is_reclaimable: bool,
    /// Resolves to the masters that lack the hold, once it may be [restored](Store::restore) there.
    pub(crate) missing: Option<BoxFuture<'static, Vec<MissingCopy>>>,
}

pub(crate) struct MissingCopy {
    master: usize,
    /// The copy is only for this run of the master, since a later run may be too young for it.
    run_id: Arc<str>,
}

pub(crate) trait Store: Send + Sync {
    fn capabilities(&self) -> Capabilities;

    /// Only for the methods that this trait provides.
    fn masters(&self) -> &[Arc<dyn Master>];

    fn connect(&self) -> Pending<()>;

    fn acquire(&self, key: &Key, request: Acquire) -> Pending<Attempted>;

    /// `lease` is the lease that depends on the answer. A silent connection is replaced well within it.
    fn renew(&self, key: &Key, request: Renew, lease: Duration) -> Pending<Renewal>;

    /// A renewal that also puts a missing hold back, if the master is in the grace of a new run.
    fn reclaim(&self, key: &Key, request: Restore, lease: Duration) -> Pending<Renewal>;

    /// `Held` means that the new holder may rely on its lease.
    fn transfer(&self, key: &Key, request: Transfer) -> Pending<Found>;

    /// `Held` means that this request, or one of its `earlier` tries, may have ended the hold.
    fn release(&self, key: &Key, request: Release, lease: Duration, earlier: Tries) -> Pending<Found>;

    /// Lists up to `max` holders, and as many waiters.
    fn inspect(&self, key: &Key, max: usize) -> Pending<Listing>;

    fn report(&self, key: &Key, request: Report) -> Pending<Reported>;

    fn monitor(&self, key: &Key, request: Monitor) -> Pending<Monitored>;

    /// The keys under `prefix` whose names match a glob pattern, without records and other helper keys. Some may
    /// come twice.
    fn scan(&self, prefix: &str, pattern: &str) -> Pending<Vec<String>>;

    /// It ends within the request timeout.
    fn health(&self) -> BoxFuture<'_, Health>;

    /// A live subscription by which the store can tell that this client is alive, or `None` if it cannot tell.
    fn liveness(&self, topic: Topic<'_>) -> Pending<Option<Subscriber>>;

    /// Starts the grace of the holders that have disconnected.
    fn look_ahead(&self, key: &Key) -> Pending<()>;

    /// Redlock keeps no records, since its masters could disagree.
    fn records(&self) -> Option<RecordStore<'_>>;

    /// The same, or an error in which `purpose` says what the records are needed for.
    fn records_to(&self, purpose: &str) -> Result<RecordStore<'_>> {
        self.records().ok_or_else(|| {
            Error::unsupported(format!(
                "Redlock has no one master to {purpose}, and its masters could disagree; \
                 use a client of one server, Sentinel group or Cluster"
            ))
        })
    }

    /// If it fails, the next renewal finds the copy still missing.
    fn restore(&self, key: &Key, request: Restore, copy: &MissingCopy) {
        drop(self.masters()[copy.master].send(key, &Step::Restore(request, copy.run_id.clone()), None));
    }

    /// Nothing depends on it but inspection, so the answer is not awaited.
    fn relabel(&self, key: &Key, token: Token, label: Option<Arc<str>>) {
        let step = Step::Relabel(token, label);
        self.masters().iter().for_each(|master| drop(master.send(key, &step, None)));
    }

    /// How many requests wait in the client for room on a connection.
    fn backlog(&self) -> usize {
        self.masters().iter().map(|master| master.backlog()).sum()
    }

    /// When the backlog last moved on a majority of the servers that have this key. Requests that wait for a replica count as
    /// a backlog that moves. The backlogs of other servers
    /// say nothing of whether these are silent.
    fn backlog_moved(&self, key: &Key) -> Option<Instant> {
        let mut times: Vec<_> = self.masters().iter().map(|master| master.backlog_moved(key)).collect();
        times.sort_unstable();
        times[(times.len() - 1) / 2]
    }

    fn subscribe(&self, topic: Topic<'_>) -> Subscriber {
        self.masters().iter().map(|master| master.subscribe(topic)).collect()
    }

    /// Wakes the subscribers of a record, without waiting for an answer.
    fn announce(&self, record: &RecordKey) {
        self.masters().iter().for_each(|master| master.announce(record));
    }

    /// Lets the masters reach the client's holds.
    fn attach(&self, holds: Arc<dyn Holds>) {
        self.masters().iter().for_each(|master| master.attach(holds.clone()));
    }

    /// Whether a grant that came by message counts only after a renewal, because replicas must confirm it.
    fn confirms_grants(&self, key: &Key) -> bool {
        self.masters().iter().any(|master| master.confirms_grants(key))
    }

    /// For a request whose time ran out with no word of why.
    fn timeout_error(&self) -> Error {
        let addresses: Vec<_> = self.masters().iter().map(|master| master.address()).collect();
        Error::silent(&addresses.join(", "))
    }

    /// The locks and records under `prefix` whose names match a glob pattern. A page is asked for only when it is polled.
    /// The masters of a Redlock are gone through side by side, and each fails by itself.
    #[cfg(feature = "cli")]
    fn discover(&self, prefix: &str, pattern: &str) -> Discoveries {
        Box::pin(futures_util::stream::select_all(self.masters().iter().map(|master| master.discover(prefix, pattern))))
    }

    /// Facts about every server.
    #[cfg(feature = "cli")]
    fn diagnose(&self) -> BoxFuture<'_, Vec<redis::Diagnosis>> {
        let each = self.masters().iter().map(|master| master.diagnose());
        Box::pin(async { futures_util::future::join_all(each).await.concat() })
    }

    /// Ends its connections and its tasks.
    fn stop(&self) {
        self.masters().iter().for_each(|master| master.stop());
    }
}
