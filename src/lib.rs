//! Distributed locks on Redis, for tokio. A holder is told when its lock is lost, every grant is fenced, and every call is
//! safe to cancel and to resend.
//!
//! ```no_run
//! # #[tokio::main] async fn main() -> Result<(), redlatch::Error> {
//! let client = redlatch::Client::connect("redis://127.0.0.1:6379").await?;
//!
//! // Waits its turn. The lock is renewed while the guard lives.
//! let guard = client.mutex("stock:42").lock().await?;
//! // Stops the work if the lock is lost. The fence lets a database refuse a stale holder.
//! guard.run(|lease| async move { println!("selling under {}", lease.fence()) }).await
//! # }
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | connect to one server, Sentinel, Cluster or a proxy | [`Client::connect`], [`Builder`] |
//! | take a majority of independent masters | [`Redlock`] |
//! | take a lock | [`Client::mutex`], [`Client::reentrant`], [`Client::rwlock`], [`Client::semaphore`] |
//! | sell limited stock | [`Client::sale`], [`Client::stock`], [`Client::batcher`] |
//! | load a cached value once | [`Client::cache`] |
//! | run a submission once | [`Client::idempotent`] |
//! | test without Redis | [`Client::in_memory`] |
//!
//! These pages are the reference. The manual is in the package's `docs` folder, and begins with
//! `start/getting-started.md`. The README lists its pages and the Cargo features.

#![forbid(unsafe_code)]
#![deny(missing_docs)]
#![warn(clippy::missing_errors_doc)]

// Each layer uses only those listed below it.
#[cfg(feature = "blocking")]
pub mod blocking;
pub mod recipes;

mod handles;

mod engine;

pub mod redlock;

mod store;

mod base;

#[cfg(feature = "testing")]
pub mod testing;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod command;

#[cfg(feature = "test-hooks")]
#[doc(hidden)]
pub mod simulation;

#[cfg(all(feature = "tower", any(fuzzing, all(test, feature = "testing"))))]
mod tests;
#[cfg(fuzzing)]
pub use tests::parsers::{Check, PARSERS};

/// The code in the manual is compiled as doctests.
#[cfg(all(doctest, feature = "tower"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/start/getting-started.md")]
#[doc = include_str!("../docs/use/locks.md")]
#[doc = include_str!("../docs/use/sale.md")]
#[doc = include_str!("../docs/use/cache.md")]
#[doc = include_str!("../docs/use/submissions.md")]
#[doc = include_str!("../docs/use/recipes.md")]
#[doc = include_str!("../docs/use/migrating.md")]
#[doc = include_str!("../docs/operate/service.md")]
#[doc = include_str!("../docs/reference/guarantees.md")]
struct Manual;

pub use base::error::{Error, ErrorKind, Result};
pub use base::fence::Fence;
pub use base::owner::Owner;
pub use engine::{CutShort, LossReason, NameStats, Stats};
pub use handles::builder::Builder;
pub use handles::client::Client;
pub use handles::config::Config;
pub use handles::guard::Guard;
pub use handles::lease::Lease;
pub use handles::lock::Lock;
pub use handles::rwlock::{ReentrantRwLock, RwLock};
pub use handles::ticket::Ticket;
pub use handles::{health, inspect, kind};
pub use redlock::Redlock;
#[cfg(feature = "tls")]
pub use store::redis::Tls;
pub use store::{Credentials, CredentialsRequest, Memory, Target};
