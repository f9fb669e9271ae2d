//! The public types. Those that take locks are thin, and leave every decision to the engine.

pub(crate) mod builder;
pub(crate) mod client;
pub(crate) mod config;
mod deadlocks;
pub(crate) mod guard;
pub mod health;
pub mod inspect;
pub mod kind;
pub(crate) mod lease;
pub(crate) mod lock;
pub(crate) mod members;
pub(crate) mod rwlock;
pub(crate) mod ticket;
