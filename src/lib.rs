#![cfg_attr(not(with_manual), doc = include_str!("../README.md"))]
#![cfg_attr(with_manual, doc = include_str!(concat!(env!("OUT_DIR"), "/README.md")))]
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

// These tests need private items, so they are compiled into the crate, though they are no part of its package.
#[cfg(any(test, fuzzing))]
#[path = "../tests/internal/mod.rs"]
mod internal;
#[cfg(fuzzing)]
pub use internal::parsers::{Check, PARSERS};
#[cfg(test)]
extern crate self as redlatch;

/// The manual. Start with the [guide](manual::guide).
#[cfg(all(doc, with_manual))]
pub mod manual {
    include!(concat!(env!("OUT_DIR"), "/manual.rs"));
}

/// The code in the manual is compiled as doctests.
#[cfg(all(doctest, feature = "tower"))]
#[doc = include_str!("../docs/cache.md")]
#[doc = include_str!("../docs/crowds.md")]
#[doc = include_str!("../docs/flash-sale.md")]
#[doc = include_str!("../docs/guide.md")]
#[doc = include_str!("../docs/idempotency.md")]
#[doc = include_str!("../docs/migrating.md")]
#[doc = include_str!("../docs/operations.md")]
#[doc = include_str!("../docs/recipes.md")]
#[doc = include_str!("../docs/retaining.md")]
#[doc = include_str!("../docs/unit-tests.md")]
struct Manual;

pub use base::error::{Error, ErrorKind, Result};
pub use base::fence::Fence;
pub use base::owner::Owner;
pub use engine::{CutShort, LossReason, NameStats, Stats};
pub use handles::builder::Builder;
pub use handles::client::Client;
pub use handles::config::Config;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use handles::diagnosis;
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
