//! What makes the sale a demonstration: processes, accidents, and two wrong ways to sell.

pub mod sale;
pub mod worker;

use std::time::Duration;

pub const UNITS: u32 = 500;
pub const BUYERS: u32 = 5_000;
pub const WORKERS: u32 = 4;
pub const TTL: Duration = Duration::from_secs(1);
const DATABASE: &str = "shop.db";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    NoLock,
    Lock,
    LockAndFence,
    Batcher,
}

impl Way {
    pub const ALL: [Self; 4] = [Self::NoLock, Self::Lock, Self::LockAndFence, Self::Batcher];

    pub fn is_fenced(self) -> bool {
        matches!(self, Self::LockAndFence | Self::Batcher)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::NoLock => "no lock",
            Self::Lock => "lock",
            Self::LockAndFence => "lock and fence",
            Self::Batcher => "the batcher",
        }
    }
}

/// What a worker tells the sale, one to a line, besides the number of each buyer that it has served.
mod says {
    pub const READY: &str = "ready";
    pub const KILL_ME: &str = "kill";
    pub const PAUSE_ME: &str = "pause";
}
