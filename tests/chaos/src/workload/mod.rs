//! What a worker does: several tasks take every kind of lock through one client, and note what they believe.
//!
//! The chaos run gives each worker a process, and the simulation runs them all on one paused clock.

mod calls;
mod recipes;
mod task;
mod tickets;
mod witness;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;
use redlatch::Client;

use self::task::Task;
use crate::history::{CallId, Event, Process, Request, Setup, Time};

/// They fall on every shard of the cluster and of the proxy. The last two are held for long.
pub const HOT_NAMES: [&str; 8] = ["a", "b", "owned", "shared", "permits", "kept", "x", "y"];
/// The settings of each worker's client.
pub const TTL: Duration = millis(400);
pub const REQUEST_TIMEOUT: Duration = millis(1000);
/// No task asks for a longer lease.
pub const LONGEST_LEASE: Duration = millis(2000);
const TASKS: usize = 5;

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// A ticket, and the request under which it is to be resumed.
pub type Letter = (Request, String);

/// What a worker needs from its surroundings.
pub trait Host: Send + Sync {
    fn now(&self) -> Time;

    fn note_at(&self, at: Time, event: Event);

    fn note(&self, event: Event) {
        self.note_at(self.now(), event);
    }

    /// All workers share one mailbox, which keeps the last letter.
    fn post_letter(&self, sender: CallId, letter: Letter);

    fn read_letter(&self) -> Option<Letter>;

    fn remove_letter(&self);
}

pub struct Worker {
    process: Process,
    setup: Setup,
    client: Client,
    host: Arc<dyn Host>,
    /// Brief holds and the pauses between calls last so many times as long.
    slowness: u32,
    calls: AtomicU32,
    calm: AtomicBool,
    /// A call that was polled once, and is kept without being polled again.
    unpolled: Mutex<Option<BoxFuture<'static, ()>>>,
}

impl Worker {
    pub fn new(process: Process, setup: Setup, client: Client, host: Arc<dyn Host>, slowness: u32) -> Arc<Self> {
        let (calls, calm, unpolled) = Default::default();
        Arc::new(Self { process, setup, client, host, slowness, calls, calm, unpolled })
    }

    /// The tasks to spawn. They end some time after [`calm_down`](Self::calm_down).
    pub fn tasks(self: &Arc<Self>, seed: u64) -> Vec<BoxFuture<'static, ()>> {
        let mut rng = Rng::with_seed(seed);
        let mut task = || Task::new(self.clone(), rng.fork());
        let mut tasks: Vec<_> = (0..TASKS).map(|_| task().run().boxed()).collect();
        tasks.extend([task().pester().boxed(), task().reside().boxed()]);
        tasks.extend(recipes::tasks(self, task));
        tasks
    }

    /// Each task takes every kind of lock once more, with no cancellations, and ends.
    pub fn calm_down(&self) {
        self.calm.store(true, Ordering::Relaxed);
    }

    fn new_call(&self) -> CallId {
        CallId(self.process, self.calls.fetch_add(1, Ordering::Relaxed))
    }

    fn is_calm(&self) -> bool {
        self.calm.load(Ordering::Relaxed)
    }
}
