//! The nemesis's handle on one worker, and on those that replace it.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use chaos::history::{Event, Process, Setup, WORKERS, is_released_worker};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use test_support::{ProcessGroup, Relays, secs, soon};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::timeout;

use super::Orders;
use crate::journal::Journal;

/// For work that takes a second on an idle machine.
const CALM_LIMIT: Duration = secs(120);

pub struct Seat<'a> {
    /// All the worker's traffic goes through these.
    pub relays: &'a Relays,
    orders: Orders,
    /// The chaos program of the released version, in a rolling upgrade.
    released: Option<PathBuf>,
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
    group: ProcessGroup,
}

impl<'a> Seat<'a> {
    pub fn new(
        process: Process,
        relays: &'a Relays,
        setup: &Setup,
        dir: &Path,
        seed: u64,
        released: Option<&Path>,
    ) -> Self {
        let endpoint = relays.endpoint().to_string();
        let orders = Orders { process, seed, endpoint, setup: setup.clone(), dir: dir.into() };
        let group = ProcessGroup::new(&[]).unwrap();
        let (child, lines) = spawn(&orders, released, &group);
        Self { relays, orders, released: released.map(Path::to_owned), child, lines, group }
    }

    pub fn process(&self) -> Process {
        self.orders.process
    }

    pub async fn await_start(&mut self) {
        soon("the worker starts", self.lines.next_line()).await.unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        // It has an id until it is waited for, so the id cannot be someone else's.
        kill(Pid::from_raw(self.child.id().unwrap().try_into().unwrap()), signal).unwrap();
    }

    /// Kills the worker, and starts another.
    pub async fn replace(&mut self, journal: &Journal) {
        if !self.note_if_dead(journal) {
            self.child.kill().await.unwrap();
        }
        self.orders.process += WORKERS;
        self.orders.seed = self.orders.seed.wrapping_add(1);
        (self.child, self.lines) = spawn(&self.orders, self.released.as_deref(), &self.group);
        self.await_start().await;
    }

    /// A worker that does not get idle leaves calls unanswered in the history.
    pub async fn calm_down(&mut self, journal: &Journal) {
        let _ = self.child.stdin.as_mut().unwrap().write_all(b"calm\n").await;
        let _ = timeout(CALM_LIMIT, self.lines.next_line()).await;
        self.note_if_dead(journal);
    }

    fn note_if_dead(&mut self, journal: &Journal) -> bool {
        let status = self.child.try_wait().unwrap();
        status.inspect(|status| journal.note(Event::Crashed(format!("worker {}: {status}", self.process())))).is_some()
    }
}

fn spawn(orders: &Orders, released: Option<&Path>, group: &ProcessGroup) -> (Child, Lines<BufReader<ChildStdout>>) {
    // On Linux this is the running program even if a new build has replaced its file.
    let own = Path::new("/proc/self/exe");
    let own = if own.exists() { own.into() } else { env::current_exe().unwrap() };
    let mut command = Command::new(released.filter(|_| is_released_worker(orders.process)).unwrap_or(&own));
    group.adopt(command.as_std_mut());
    let mut orders = serde_json::to_value(orders).unwrap();
    // The released version's worker reads this too.
    orders["setup"]["min_replicas"] = false.into();
    command.arg("--worker").arg(orders.to_string());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    (child, lines)
}
