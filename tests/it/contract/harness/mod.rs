//! Turns scenarios into tests. Scenarios import all of this.

mod case;
mod checks;
mod erased;
mod kinds;
mod puppet;
mod run;

pub use std::time::Duration;

pub use futures_util::future::{join_all, try_join_all};
pub use redlatch::testing::{Direction, Flow};
pub use redlatch::{Client, ErrorKind, LossReason};
pub use tokio::time::{Instant, sleep};
pub use tokio::{join, spawn};

pub use self::case::{Case, Waiting};
pub use self::checks::*;
pub use self::erased::{Call, Guard, Lease, Lock};
pub use self::kinds::{KINDS, Kind};
pub use self::puppet::Puppet;
pub use self::run::{Plan, run, take_seats};
pub use test_support::{Raw, Topology, eventually, millis, secs, soon, within};

/// The clients' TTL, and so their waiter lease.
pub const TTL: Duration = secs(1);
/// A TTL under which nothing expires, is renewed or is refreshed by chance.
pub const LONG: Duration = secs(30);
/// Time enough on a busy machine, and far less than a third of `LONG`.
pub const PROMPTLY: Duration = secs(3);
/// What a busy machine may add to a promised time.
pub const SLACK: Duration = millis(600);

/// Tests named `<scenario>::<topology>`, on every topology of servers.
///
/// With `+memory` before the plan they run in memory too. Such a scenario must use no relay, puppet or Redis command.
macro_rules! everywhere {
    ($($plan_and_scenarios:tt)+) => {
        on! {
            [
                standalone: Topology::Standalone,
                pool: Topology::Pool,
                sentinel: Topology::Sentinel,
                cluster: Topology::Cluster,
                redlock: Topology::Redlock(3)
            ]
            $($plan_and_scenarios)+
        }
    };
}

/// The same on the topologies listed.
macro_rules! on {
    (@tests [$($name:ident: $topology:expr),+] $plan:expr, $scenario:ident) => {
        $(#[test]
        fn $name() {
            run($topology, $plan, |case| Box::pin($scenario(case)));
        })+
    };
    ([$($topologies:tt)+] +memory $($plan_and_scenarios:tt)+) => {
        on! { [memory: Topology::Memory, $($topologies)+] $($plan_and_scenarios)+ }
    };
    ($topologies:tt $plan:expr => $($scenario:ident),+ $(,)?) => {
        $(mod $scenario {
            use super::*;
            on!(@tests $topologies $plan, $scenario);
        })+
    };
}

/// For the engine's own timing. On the paused clock it is exact, and a busy machine cannot spoil it.
macro_rules! in_memory {
    ($($plan_and_scenarios:tt)+) => {
        on! { [memory: Topology::Memory] $($plan_and_scenarios)+ }
    };
}

/// For timing in which the store has a part, though not the way to it.
macro_rules! on_each_store {
    ($($plan_and_scenarios:tt)+) => {
        on! { [standalone: Topology::Standalone, redlock: Topology::Redlock(3)] +memory $($plan_and_scenarios)+ }
    };
}

pub(crate) use {everywhere, in_memory, on, on_each_store};
