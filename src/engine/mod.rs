//! Waiting, local hand-over, renewal and release, written once for every kind of lock and every store.
//!
//! An acquisition passes through these types. Each cleans up when it is dropped, which is what makes every future
//! safe to cancel.
//!
//! - A [`QueueHead`](local_queue::QueueHead) is one of the few tasks that deal with the store, of all in this client
//!   that want the same name.
//! - A [`TokenGuard`](token_guard::TokenGuard) releases whatever one token may have in the store. It exists before
//!   anything is sent.
//! - A [`Waiter`](waiter::Waiter) asks for the lock under that token, until it is granted.
//! - A [`RawGuard`] holds the lock, and shares its [`Validity`] with the user's leases.
//!
//! One [watchdog] renews every hold, and a [standby] thread does so while the runtime is blocked. The engine takes its time from
//! tokio's clock, and its randomness from [`start`], so a simulation can repeat a run exactly.
//!
//! The modules stand in groups, from the bottom up. No two of them import each other, by any way round.

// What knows of no client.
mod admission;
mod background;
mod deadline;
mod gate;
mod inbox;
mod round_trip;
mod settings;
mod validity;

// What all the locks of a client share, and what one lock asks for.
mod core;
mod retry;
mod schedule;
mod slow;
mod spec;
mod stall;

// Asking the store.
mod attempts;
mod bid;
mod liveness;
mod pacer;
mod redisson;
mod token_guard;
mod waiter;

// Holding, and sharing a lock among the tasks of a client.
mod demand;
mod extension;
mod hold;
mod local_queue;
mod monitor;
mod raw_guard;
mod retention;

// The whole engine, and its calls and tasks.
pub(crate) mod acquire;
mod adoption;
pub(crate) mod inspect;
mod parts;
mod reclaim;
mod shutdown;
pub(crate) mod standby;
mod stats;
pub(crate) mod transfer;
mod watchdog;

pub(crate) use self::admission::Admission;
pub(crate) use self::adoption::Adoption;
pub(crate) use self::core::WorkGuard;
pub(crate) use self::deadline::Wait;
pub(crate) use self::demand::Demand;
pub(crate) use self::parts::Engine;
pub(crate) use self::raw_guard::RawGuard;
pub(crate) use self::retry::Retried;
pub(crate) use self::settings::Settings;
pub use self::shutdown::CutShort;
pub(crate) use self::spec::{MaxWaiters, Options, Spec};
pub(crate) use self::stats::Watcher;
pub use self::stats::{NameStats, Stats};
pub(crate) use self::transfer::Detached;
pub use self::validity::LossReason;
pub(crate) use self::validity::Validity;
pub(crate) use self::watchdog::start;
