//! The topologies of the run, and the settings that its workers share.

use std::fmt;
use std::time::Duration;

use chaos::history::Setup;
use chaos::workload::LONGEST_LEASE;
use clap::ValueEnum;
use test_support::{Deployment, Topology, millis, secs};

pub const PREFIX: &str = "lock:";
/// That of a server that evicts.
pub const MAXMEMORY: &str = "12mb";
/// The workers leave it at its default.
const RESTART_GRACE: Duration = secs(2);
/// More than two of the workers' usual leases.
const CLOCK_OFFSET: Duration = millis(900);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Arena {
    Standalone,
    Pool,
    /// One server with maxmemory and volatile-lru
    Evicting,
    /// A master and a replica
    Replicated,
    /// One clock is ahead if the seed is even, and the servers evict if it is odd
    Sentinel,
    /// One clock is ahead if the seed is even, and the servers evict if it is odd
    Cluster,
    /// The servers evict if the seed is even, and one clock is ahead if it is odd
    ReplicatedCluster,
    /// Three masters if the seed is even, and five if it is odd
    Redlock,
    /// The servers evict if the seed is odd
    Twemproxy,
    /// Redlock, with each master behind a proxy that keeps its connections across a restart
    ProxiedRedlock,
}

impl Arena {
    pub fn topology(self, seed: u64) -> Topology {
        match self {
            Self::Standalone | Self::Evicting => Topology::Standalone,
            Self::Pool => Topology::Pool,
            Self::Replicated => Topology::Replicated,
            Self::Sentinel => Topology::Sentinel,
            Self::Cluster => Topology::Cluster,
            Self::ReplicatedCluster => Topology::ReplicatedCluster,
            Self::Redlock | Self::ProxiedRedlock => Topology::Redlock(if seed.is_multiple_of(2) { 3 } else { 5 }),
            Self::Twemproxy => Topology::Twemproxy,
        }
    }

    fn evicts(self, seed: u64) -> bool {
        matches!(
            (self, seed % 2),
            (Self::Evicting, _) | (Self::Sentinel | Self::Cluster | Self::Twemproxy, 1) | (Self::ReplicatedCluster, 0)
        )
    }

    fn has_a_clock_ahead(self, seed: u64) -> bool {
        matches!(self, Self::Sentinel | Self::Cluster | Self::ReplicatedCluster) && !self.evicts(seed)
    }

    /// The released version allows for neither eviction nor an offset clock, so it is given neither.
    pub async fn start(self, setup: &Setup) -> Deployment {
        let args: &[&str] =
            if setup.evicts { &["--maxmemory", MAXMEMORY, "--maxmemory-policy", "volatile-lru"] } else { &[] };
        let is_ahead = self.has_a_clock_ahead(setup.seed) && !setup.has_released_workers;
        Deployment::start_with_clock_ahead(self.topology(setup.seed), args, CLOCK_OFFSET * u32::from(is_ahead)).await
    }

    pub fn setup(self, seed: u64, has_released_workers: bool) -> Setup {
        Setup {
            topology: self.to_string(),
            seed,
            prefix: PREFIX.into(),
            restart_grace: RESTART_GRACE,
            evicts: self.evicts(seed) && !has_released_workers,
            has_released_workers,
            redlock_masters: if let Topology::Redlock(masters) = self.topology(seed) { Some(masters) } else { None },
            longest_lease: LONGEST_LEASE,
            semaphore_limit: 3,
            has_recipes: true,
        }
    }

    pub fn describe(self, seed: u64, has_released_workers: bool) -> String {
        match self.setup(seed, has_released_workers) {
            Setup { evicts: true, .. } => format!("{self} with volatile-lru"),
            _ if self.has_a_clock_ahead(seed) && !has_released_workers => format!("{self} with a clock ahead"),
            Setup { redlock_masters: Some(masters), .. } => format!("{self} of {masters}"),
            _ => self.to_string(),
        }
    }
}

impl fmt::Display for Arena {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().unwrap().get_name())
    }
}
