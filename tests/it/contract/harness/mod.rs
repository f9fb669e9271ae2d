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
pub use test_support::{Raw, Topology, eventually, fails, fails_saying, millis, secs, soon, within};

/// The clients' TTL, and so their waiter lease.
pub const TTL: Duration = secs(1);
/// A TTL under which nothing expires, is renewed or is refreshed by chance.
pub const LONG: Duration = secs(30);
/// Time enough on a busy machine, and far less than a third of `LONG`.
pub const PROMPTLY: Duration = secs(3);
/// What a busy machine may add to a promised time.
pub const SLACK: Duration = millis(600);

/// Turns scenarios into tests named `<scenario>::<topology>`.
///
/// ```text
/// scenarios! { Plan::EVERY_KIND =>
///     a_scenario: memory standalone | pool sentinel cluster redlock,
/// }
/// ```
///
/// Before the bar stand the topologies on which the scenario can fail in its own way. Those after it repeat what other
/// scenarios show there, so their tests are ignored unless `scripts/test --wide` runs them. A scenario that runs in `memory`
/// is on the paused clock, and must use no relay, puppet or Redis command.
macro_rules! scenarios {
    ($plan:expr => $($scenario:ident: $($quick:ident)+ $(| $($wide:ident)+)?),+ $(,)?) => {
        $(mod $scenario {
            use super::*;

            $(#[test]
            fn $quick() {
                run(stringify!($quick), $plan, |case| Box::pin($scenario(case)));
            })+
            $($(#[test]
            #[ignore = "wide"]
            fn $wide() {
                run(stringify!($wide), $plan, |case| Box::pin($scenario(case)));
            })+)?
        })+
    };
}

pub(crate) use scenarios;
