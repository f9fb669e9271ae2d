//! Fixtures on real processes. Only `child` needs the test harness.

mod authority;
pub mod child;
mod clients;
mod clock_ahead;
mod deployment;
pub mod docker;
mod errors;
pub mod http;
mod lasting_proxy;
mod raw;
pub mod rewriter;
mod rival;
mod skip;
mod slot_move;
mod slow_link;
mod wait;

pub use authority::{ANY_CLIENT, Authority, Secure};
pub use child::Child;
pub use clients::{relayed, relayed_with, server_and_client, server_forbidding_in_scripts};
pub use deployment::{Deployment, Endpoint, MASTER_NAME, Relays, SharedDeployment, Topology, slot_of};
pub use errors::{fails, fails_saying};
pub use lasting_proxy::lasting_proxy;
pub use raw::Raw;
pub use redlatch::testing::{Port, ProcessGroup};
pub use rival::assert_notices_release;
pub use skip::skip;
pub use slot_move::SlotMove;
pub use slow_link::SlowLink;
pub use wait::{PATIENCE, eventually, eventually_within, millis, secs, soon, within};
