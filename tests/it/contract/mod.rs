//! What every kind of lock promises on every topology, and in memory.
//!
//! A scenario is written once, against a [`Case`](harness::Case). Each test plays one scenario on one deployment for all
//! kinds at once, each with its own clients and prefix. A new kind is a line in `harness::KINDS`.

pub mod harness;

mod errors;
mod exclusion;
mod forgotten;
mod guard;
pub mod leaks;
mod lost_replies;
mod options;
mod orphans;
mod outage;
mod renewal;
mod tickets;
mod unpolled;
pub mod waiters;
