//! The jobs that people take a lock for, each as one call.
//!
//! | Job | Start at | On Redlock |
//! |---|---|---|
//! | Sell carts of limited items | [`Client::sale`] | no |
//! | The same for one item | [`Client::stock`] | no |
//! | Put many orders into one transaction, under a lock | [`Client::batcher`] | yes |
//! | Load a cached value once, however many ask | [`Client::cache`] | no |
//! | Run a submission once, and replay its result | [`Client::idempotent`] | no |
//! | The same for HTTP's `Idempotency-Key` | the module `tower`, with the feature of that name | no |
//! | Write to the lock's own Redis, only while holding | [`Guard::commit`] | no |
//! | Keep a value on another Redis from stale holders | [`Client::fenced`] | no |
//! | Elect a leader | [`Client::election`] | yes |
//! | Run each tick of a schedule at most once | [`Client::job`] | no |
//!
//! A recipe keeps your error apart from its own, as `Result<Result<T, E>, Error>`.
//! Its keys are its own: the same text may name a cache entry, a job and a mutex.
//! Handles do no I/O, and a bad key or option is reported by the call that uses it.
//!
//! [`Client::sale`]: crate::Client::sale
//! [`Client::stock`]: crate::Client::stock
//! [`Client::batcher`]: crate::Client::batcher
//! [`Client::cache`]: crate::Client::cache
//! [`Client::idempotent`]: crate::Client::idempotent
//! [`Guard::commit`]: crate::Guard::commit
//! [`Client::fenced`]: crate::Client::fenced
//! [`Client::election`]: crate::Client::election
//! [`Client::job`]: crate::Client::job

mod batcher;
mod cache;
mod commit;
mod election;
mod fenced;
mod idempotent;
mod job;
mod sale;

mod claims;
mod handle;
pub(crate) mod record;
mod shared_reads;
mod value;
mod waiter;

/// The buffer that a [`Value`] is stored as.
#[doc(no_inline)]
pub use bytes::Bytes;

pub use self::batcher::{BatchError, Batcher};
#[cfg(feature = "blocking")]
pub(crate) use self::cache::EnclosingLoads;
#[cfg(any(test, fuzzing))]
pub(crate) use self::cache::check_cached_field;
pub use self::cache::{AnyValue, Cache, CacheMany, Codec, LoadOutput, Loaded, ManyKeys, OneKey};
#[cfg(any(test, fuzzing))]
pub(crate) use self::commit::steps::{Commit, read_commit};
pub use self::commit::{Committed, Writes};
pub use self::election::{Candidate, Changes, Election, Leader};
pub use self::fenced::FencedValue;
#[cfg(any(feature = "tower", feature = "cli"))]
pub use self::idempotent::HttpSubmission;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use self::idempotent::http_key::http_key;
#[cfg(feature = "tower")]
pub use self::idempotent::tower;
pub use self::idempotent::{Idempotent, Progress, Recorded, Submission};
#[cfg(feature = "blocking")]
pub(crate) use self::job::Schedule;
pub use self::job::{Job, JobOutput, TickOutcome};
#[cfg(any(test, fuzzing))]
pub(crate) use self::sale::steps::redis as sale_replies;
pub use self::sale::{
    Adjustment, Booking, Cart, Event, EventKind, Events, Fences, ItemStatus, ListedReservation, Order, Reservation,
    Sale, SalePhase, SaleStatus, Stock, StockCounts, Terms,
};
#[cfg(feature = "json")]
pub use self::value::Json;
pub use self::value::{BoxError, Value};
