//! What happened in one round: the only thing that the checker sees.
//!
//! In the chaos run each process appends to a file of its own, one JSON record to a line.

pub mod recipes;

use std::path::Path;
use std::time::Duration;
use std::{fmt, fs, io};

use serde::{Deserialize, Serialize};

pub const EXTENSION: &str = "jsonl";

/// For how long [`Style::Retained`] keeps a lock.
pub const RETENTION: Duration = Duration::from_millis(100);

/// A reading of a clock that all workers share.
pub type Time = Duration;

/// A worker that replaces a killed one has a new number.
pub type Process = u32;
/// The process that runs the relays and injects the faults.
pub const NEMESIS: Process = 0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub at: Time,
    pub by: Process,
    pub event: Event,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    Began(Setup),
    /// Timed before the call.
    Asked(CallId, Request),
    /// Timed after the call.
    Answered(CallId, Answer),
    /// The guard said that it was held, and would be for so long. Timed before it was asked.
    Held(CallId, Duration),
    /// Written before the lease is extended to so long.
    Extending(CallId, Duration),
    /// Written before the guard is given up, so a holder killed without this record never gave it up.
    LettingGo(CallId),
    /// `release()` said that the guard had held to its end.
    Released(CallId),
    /// `is_held()` said false.
    Over(CallId),
    /// `lost()` said that Redis does not have the hold.
    Refused(CallId),
    /// `lost()` did not wake, although the lease was over.
    Overslept(CallId),
    StepFailed(CallId, Step, Failure),
    Recipe(recipes::Event),
    /// Timed at its end.
    Fault(Fault),
    /// The process did not run, from this time until the record's.
    Stalled(Time),
    /// Seen in Redis.
    Key {
        name: String,
        expires: bool,
    },
    /// There will be no more faults or cancellations.
    Calm,
    /// The worker has no calls or guards left, and this much on its heap if it has one of its own.
    Idle {
        bytes: Option<usize>,
    },
    /// Still in Redis long after all the workers were idle, with their clients open.
    Leftover(String),
    Crashed(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub topology: String,
    pub seed: u64,
    pub prefix: String,
    /// For how long a new run of a master grants nothing. Redlock has no grace.
    pub restart_grace: Duration,
    /// The servers have `maxmemory` and a `volatile-*` policy.
    pub evicts: bool,
    /// Some workers are of the released version, which keeps no grace and waits for no replica.
    pub has_released_workers: bool,
    pub redlock_masters: Option<usize>,
    /// No lease is longer. On Redlock it is `max_ttl`.
    pub longest_lease: Duration,
    pub semaphore_limit: u32,
    /// The workers also use the recipes and `redisson` locks, which the simulated network does not carry.
    pub has_recipes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CallId(pub Process, pub u32);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub style: Style,
    pub mode: Mode,
    pub names: Vec<String>,
    pub wait: Wait,
    pub ttl: Duration,
    /// Of `release_on_disconnect`.
    pub grace: Option<Duration>,
    /// The hold that this one takes over, by a ticket or a downgrade.
    pub continues: Option<CallId>,
}

/// A way to come by a guard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Style {
    Mutex,
    /// A mutex whose name nobody else ever uses.
    Unique,
    Fair,
    Priority,
    /// With `renew(false)`, `max_hold` or `min_hold`.
    Bounded,
    /// With `release_on_disconnect`.
    Watched,
    /// A mutex or either side of a read-write lock, with `retain_for`.
    Retained,
    All,
    Resumed,
    Reentrant,
    Write,
    Downgraded,
    Read,
    Group,
    Semaphore,
    Redisson,
    /// The office of an election.
    Elected,
    /// These three are the leases that recipes give to their work.
    Batch,
    Submission,
    Job,
}

/// Whom a hold may share its name with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Alone,
    Owner(u8),
    Read,
    Group(u8),
    Permits(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wait {
    No,
    For(Duration),
    ForEver,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// With a fence for each name, if the hold is exclusive.
    Granted(Vec<u64>),
    Busy,
    Failed(Failure),
    Cancelled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Release,
    Extend,
    Detach,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: String,
    pub message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    pub name: String,
    pub since: Time,
    pub effect: Effect,
}

/// What a fault does that the conditions of the promises speak of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    /// Things are slow or out of reach, and no more.
    Hindrance,
    /// A server is down. It refuses connections, so no request is in doubt.
    Outage,
    Paused(Process),
    /// The worker's network is slow or loses things.
    Hindered(Process),
    /// The worker's connections are closed under it.
    Disconnected(Process),
    /// A master dies with its data. The names in `spared` are on other shards.
    Erased {
        server: usize,
        spared: Vec<String>,
    },
    /// A replica takes over without its master's consent. Until the end of the fault both may grant.
    Promoted {
        spared: Vec<String>,
    },
}

impl Style {
    /// Those that a task can start with. The others continue a hold.
    pub fn openers(setup: &Setup) -> Vec<Self> {
        use Style::*;
        let mut styles = vec![Mutex, Unique, Bounded, Watched, Retained, All, Reentrant, Write, Read, Group];
        if setup.redlock_masters.is_none() {
            styles.extend([Fair, Priority, Semaphore]);
        }
        styles
    }

    /// Those that have tasks of their own, where the run has recipes.
    pub fn of_recipes(setup: &Setup) -> &'static [Self] {
        use Style::*;
        match setup {
            Setup { has_recipes: false, .. } => &[],
            Setup { redlock_masters: Some(_), .. } => &[Elected, Batch],
            _ => &[Elected, Batch, Submission, Job, Redisson],
        }
    }

    /// Whether the tasks of one worker share a place in the queue, and pass the lock among themselves.
    pub fn passes_locally(self) -> bool {
        matches!(self, Self::Mutex | Self::Unique | Self::Priority | Self::Watched | Self::Retained | Self::All)
    }
}

impl fmt::Display for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{},{}]", self.0, self.1)
    }
}

/// The records of every process, in order of time.
pub fn load(dir: &Path) -> io::Result<Vec<Record>> {
    let mut records = Vec::new();
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == EXTENSION) {
            // A kill may tear the last line.
            for line in fs::read(&path)?.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n")) {
                records.push(serde_json::from_slice::<Record>(line)?);
            }
        }
    }
    records.sort_by_key(|record| record.at);
    Ok(records)
}

/// The chaos run has so many workers at a time. One that replaces another has a number that is larger by this.
pub const WORKERS: u32 = 3;

/// In a rolling upgrade the first seat is always old, the last is always new, and the one between changes with each kill.
pub fn is_released_worker(process: Process) -> bool {
    process % WORKERS == 1 || process % (2 * WORKERS) == 2
}
