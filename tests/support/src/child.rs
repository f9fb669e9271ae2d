//! Part of a test in a process of its own, which can be talked to, paused and killed.
//!
//! The child is this binary, running the same test again. So the test starts by asking which it is:
//!
//! ```ignore
//! if let Some(args) = child::role("holder") {
//!     child::say("held");
//!     child::hear().await;
//!     return;
//! }
//! let mut holder = Child::spawn("holder", &[&url]);
//! holder.expect("held").await;
//! holder.kill();
//! ```

use std::io::{BufRead, BufReader, Write};
use std::process::{self, Command, Stdio};
use std::{env, thread};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tokio::sync::{mpsc, oneshot};

use super::ProcessGroup;
use super::wait::{PATIENCE, eventually_within, soon};

const ROLE: &str = "REDLATCH_TEST_CHILD_ROLE";
const ARGS: &str = "REDLATCH_TEST_CHILD_ARGS";
/// Tells the child's words from those of the test harness.
const MARK: &str = "<child says> ";

/// The child's arguments, if this process was spawned to play `name`.
pub fn role(name: &str) -> Option<Vec<String>> {
    (env::var(ROLE).ok()? == name).then(|| env::var(ARGS).unwrap().lines().map(String::from).collect())
}

/// Sends a line to the parent.
pub fn say(line: impl std::fmt::Display) {
    println!("{MARK}{line}");
}

/// Waits for a line from the parent.
pub async fn hear() -> String {
    let (sender, line) = oneshot::channel();
    // Not `spawn_blocking`, which would keep the runtime from shutting down.
    thread::spawn(move || sender.send(std::io::stdin().lines().next()));
    line.await.unwrap().expect("the parent has gone").unwrap()
}

/// The parent's handle. Dropping it kills the child.
#[derive(Debug)]
pub struct Child {
    process: process::Child,
    lines: mpsc::UnboundedReceiver<String>,
    _group: ProcessGroup,
}

impl Child {
    /// Runs the current test again as `role`. Call it on the test's own thread, which bears its name.
    pub fn spawn(role: &str, args: &[&str]) -> Self {
        Self::spawn_with(role, args, &[])
    }

    /// The same, with these environment variables.
    pub fn spawn_with(role: &str, args: &[&str], variables: &[(&str, &str)]) -> Self {
        assert!(env::var_os(ROLE).is_none(), "the child ran the parent's part: check `child::role` first");
        let group = ProcessGroup::new(&[]).unwrap();
        let mut process = group
            .adopt(&mut Command::new(env::current_exe().unwrap()))
            .args([thread::current().name().unwrap(), "--exact", "--nocapture", "--include-ignored"])
            .env(ROLE, role)
            .env(ARGS, args.iter().flat_map(|arg| [arg, "\n"]).collect::<String>())
            .envs(variables.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        let (sender, lines) = mpsc::unbounded_channel();
        thread::spawn(move || {
            for line in output.lines().map_while(Result::ok) {
                if let Some((_, said)) = line.split_once(MARK) {
                    let _ = sender.send(said.to_owned());
                }
            }
        });
        Self { process, lines, _group: group }
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Sends a line, which the child reads with `hear`.
    pub fn tell(&mut self, line: impl std::fmt::Display) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// The next line that the child sent with `say`.
    pub async fn hear(&mut self) -> String {
        soon("a line from the child", self.lines.recv()).await.expect("the child ended without a word")
    }

    pub async fn expect(&mut self, line: &str) {
        assert_eq!(self.hear().await, line);
    }

    /// Sends SIGSTOP, and returns once the child has stopped.
    pub fn pause(&self) {
        let pid = Pid::from_child(&self.process);
        kill_process(pid, Signal::STOP).unwrap();
        let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(pid), options).unwrap();
    }

    pub fn resume(&self) {
        kill_process(Pid::from_child(&self.process), Signal::CONT).unwrap();
    }

    /// Sends SIGKILL, and returns once the child is dead.
    pub fn kill(self) {}

    /// Waits for the child to end, and panics unless its part of the test passed.
    pub async fn finish(self) {
        self.finish_within(PATIENCE).await;
    }

    pub async fn finish_within(mut self, limit: std::time::Duration) {
        eventually_within(limit, "the child ends", async || self.process.try_wait().unwrap().is_some()).await;
        assert!(self.process.wait().unwrap().success(), "the child failed");
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
