//! What sets each kind of lock apart, and the client around them. It uses the contract's harness.

/// The topologies with one queue for each lock.
macro_rules! on_one_master {
    ($($plan_and_scenarios:tt)+) => {
        on! {
            [standalone: Topology::Standalone, pool: Topology::Pool, cluster: Topology::Cluster]
            $($plan_and_scenarios)+
        }
    };
}

/// The topologies where Redis can tell a client something, and can tell that it listens.
macro_rules! on_subscribed {
    ($($plan_and_scenarios:tt)+) => {
        on! {
            [standalone: Topology::Standalone, sentinel: Topology::Sentinel, cluster: Topology::Cluster]
            $($plan_and_scenarios)+
        }
    };
}

/// For what the topology has no bearing on.
macro_rules! on_standalone {
    ($($plan_and_scenarios:tt)+) => {
        on! { [standalone: Topology::Standalone] $($plan_and_scenarios)+ }
    };
}

mod all;
mod bounds;
mod client;
mod disconnect;
mod hand_over;
mod inspection;
mod late_copies;
mod limits;
mod memory;
mod order;
mod owners;
mod permits;
mod reentry;
mod retention;
mod shared;
mod shortcuts;
mod tickets;
mod wanted;
