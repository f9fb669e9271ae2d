//! Fixtures on real processes.
//!
//! Only `child` needs the test harness. Other targets can include this module with `#[path]`.

// Each target that includes these fixtures uses its own share of them.
#![allow(dead_code, unused_imports)]

mod cargo;
pub mod child;
mod clients;
mod clock_ahead;
mod deployment;
pub mod docker;
mod lasting_proxy;
mod raw;
mod skip;
mod slot_move;
mod wait;

// Private to the library, and needed here for programs other than Redis.
#[path = "../../../src/testing/group.rs"]
mod group;
#[path = "../../../src/testing/port.rs"]
mod port;

pub use cargo::cargo;
pub use child::Child;
pub use clients::{relayed, relayed_with, server_and_client};
pub use deployment::{Deployment, Endpoint, MASTER_NAME, Relays, Topology, slot_of};
pub(crate) use group::ProcessGroup;
pub use lasting_proxy::lasting_proxy;
pub(crate) use port::Port;
pub use raw::Raw;
pub use skip::skip;
pub use slot_move::SlotMove;
pub use wait::{PATIENCE, eventually, eventually_within, millis, secs, soon, within};
