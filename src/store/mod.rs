//! Where locks are kept. The layers above see only [`Store`], [`RecordStore`] and [`Capabilities`].
//!
//! [`Master`] is the one trait here. A master runs atomic steps, and is a Redis deployment or the memory of this process. A
//! [`Store`] is either one master or a [majority of several](redlock).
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
mod requests;
mod step;
mod subscription;
mod target;
mod token;
mod tries;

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
pub(crate) use self::requests::Store;
pub(crate) use self::step::*;
pub(crate) use self::subscription::*;
pub use self::target::Target;
pub(crate) use self::token::*;
pub(crate) use self::tries::Tries;
use crate::base::error::Result;

/// The answer to a request that is already on its way.
pub(crate) type Pending<T> = BoxFuture<'static, Result<T>>;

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
