//! The topologies of the run, and the settings that its workers share.

use std::fmt;

use clap::ValueEnum;

use crate::history::Setup;
use crate::support::Topology;
use crate::workload::LONGEST_LEASE;

pub const PREFIX: &str = "lock:";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Arena {
    Standalone,
    Pool,
    /// A master and a replica, with min_replicas
    Replicated,
    /// With min_replicas if the seed is even
    Sentinel,
    Cluster,
    /// With min_replicas if the seed is odd
    ReplicatedCluster,
    /// Three masters if the seed is even, and five if it is odd
    Redlock,
    Twemproxy,
    /// Redlock, with each master behind a proxy that keeps its connections across a restart
    ProxiedRedlock,
}

impl Arena {
    pub fn topology(self, seed: u64) -> Topology {
        match self {
            Self::Standalone => Topology::Standalone,
            Self::Pool => Topology::Pool,
            Self::Replicated => Topology::Replicated,
            Self::Sentinel => Topology::Sentinel,
            Self::Cluster => Topology::Cluster,
            Self::ReplicatedCluster => Topology::ReplicatedCluster,
            Self::Redlock | Self::ProxiedRedlock => Topology::Redlock(if seed.is_multiple_of(2) { 3 } else { 5 }),
            Self::Twemproxy => Topology::Twemproxy,
        }
    }

    pub fn setup(self, seed: u64) -> Setup {
        Setup {
            topology: self.to_string(),
            seed,
            prefix: PREFIX.into(),
            min_replicas: matches!(
                (self, seed % 2),
                (Self::Replicated, _) | (Self::Sentinel, 0) | (Self::ReplicatedCluster, 1)
            ),
            redlock_masters: if let Topology::Redlock(masters) = self.topology(seed) { Some(masters) } else { None },
            longest_lease: LONGEST_LEASE,
            semaphore_limit: 3,
            has_recipes: true,
        }
    }

    pub fn describe(self, seed: u64) -> String {
        match self.setup(seed) {
            Setup { min_replicas: true, .. } => format!("{self} with min_replicas"),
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
