//! The `redlatch` command, as a real process.

#![cfg(target_os = "linux")]

mod descendants;
mod doctor;
mod every;
mod inspect;
mod interface;
mod records;
mod run;
mod sale;
mod stopping;
mod submission;
mod terminal;
mod tls;
mod top;
mod usage;
mod variables;

use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use redlatch::Client;
use redlatch::testing::Server;
use test_support::{eventually, server_and_client, soon};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};

const PROGRAM: &str = env!("CARGO_BIN_EXE_redlatch");

/// `program`, with no signal ignored and with `url` in place of the default server.
fn command(url: &str, program: &str) -> Command {
    let mut command = Command::new("env");
    command.args(["--default-signal", program]);
    command.env("REDIS_URL", url).env_remove("REDLATCH_FENCE");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.process_group(0).kill_on_drop(true);
    command
}

fn start(url: &str, args: &[impl AsRef<OsStr>]) -> Running {
    Running::new(command(url, PROGRAM).args(args))
}

async fn redlatch(url: &str, args: &[impl AsRef<OsStr>]) -> Ended {
    start(url, args).end().await
}

/// `redlatch run <options> job -- sh -c <script>`
fn start_script(url: &str, options: &str, script: &str) -> Running {
    let mut args = vec!["run"];
    args.extend(options.split_whitespace());
    args.extend(["job", "--", "sh", "-c", script]);
    start(url, &args)
}

struct Running {
    child: Child,
    out: BufReader<ChildStdout>,
}

impl Running {
    fn new(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let out = BufReader::new(child.stdout.take().unwrap());
        Self { child, out }
    }

    fn id(&self) -> i32 {
        self.child.id().unwrap().cast_signed()
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id()), signal).unwrap();
    }

    async fn line(&mut self) -> String {
        let mut line = String::new();
        soon("a line of output", self.out.read_line(&mut line)).await.unwrap();
        assert!(!line.is_empty(), "the output ended");
        line.trim_end().into()
    }

    /// A line of process ids.
    async fn processes(&mut self) -> Vec<i32> {
        let line = self.line().await;
        line.split(' ').map(|id| id.parse().unwrap()).collect()
    }

    /// Closes its input, and waits for it and for all that share its output.
    async fn end(mut self) -> Ended {
        drop(self.child.stdin.take());
        let mut out = Vec::new();
        let both = async { tokio::join!(self.out.read_to_end(&mut out), self.child.wait_with_output()) };
        let rest = soon("the command ends", both).await.1.unwrap();
        Ended {
            code: rest.status.code().or(rest.status.signal().map(|signal| 128 + signal)).unwrap(),
            out: String::from_utf8_lossy(&out).into(),
            err: String::from_utf8_lossy(&rest.stderr).into(),
        }
    }
}

#[derive(Debug)]
#[must_use]
struct Ended {
    /// As a shell would report it.
    code: i32,
    out: String,
    err: String,
}

impl Ended {
    /// The output of a run that succeeded and had nothing to complain of.
    #[track_caller]
    fn success(self) -> String {
        assert!(self.code == 0 && self.err.is_empty(), "{self:#?}");
        self.out
    }

    #[track_caller]
    fn assert_failure(&self, code: i32, complaint: &str) {
        assert!(self.code == code && self.err.contains(complaint), "{self:#?}");
    }
}

/// The letter that `ps` would show, or `None` if the process has ended.
fn state_of(process: i32) -> Option<char> {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let state = stat.rsplit_once(") ")?.1.chars().next();
    state.filter(|state| !matches!(state, 'Z' | 'X'))
}

fn have_ended(processes: &[i32]) -> bool {
    processes.iter().all(|&process| state_of(process).is_none())
}

async fn until_waiting(client: &Client, name: &str, count: usize) {
    eventually("the queue has that length", async || client.inspect(name).await.unwrap().waiters.len() == count).await;
}
