//! A helper that kills the command and its descendants if the supervisor cannot.
//!
//! The supervisor keeps sending it lines of `<group> <deadline>`. If a deadline
//! passes, the supervisor is stopped or stuck; if the pipe closes, it is dead.
//! The kill switch has its own process group and inherits blocked signals, so what
//! is aimed at the other two does not reach it.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::{ChildStdin, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;

use super::descendants::{Descendants, ProcessName};
use crate::exit::{self, Failure, Outcome};

pub const ROLE: &str = "__kill_switch";
const DISMISSED: &str = "dismissed";

pub struct KillSwitch {
    pub process: Pid,
    orders: ChildStdin,
}

impl KillSwitch {
    /// `mark` names the variable that the command's descendants inherit.
    pub fn start(mark: &str, bystanders: &[ProcessName]) -> io::Result<Self> {
        let mut command = super::helper_command(ROLE)?;
        command.args([&Pid::this().to_string(), mark]).args(bystanders).stdin(Stdio::piped());
        let mut helper = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let orders = helper.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self { process: Pid::from_raw(helper.id().cast_signed()), orders })
    }

    pub fn kill_at(&mut self, group: Pid, deadline: Instant) {
        // The clock is read first, so that a pause here makes the deadline sooner.
        let deadline = shared_clock() + deadline.saturating_duration_since(Instant::now());
        self.tell(&format!("{group} {}", deadline.as_micros()));
    }

    pub fn dismiss(&mut self) {
        self.tell(DISMISSED);
    }

    fn tell(&mut self, order: &str) {
        let _ = self.orders.write_all(format!("{order}\n").as_bytes());
    }
}

/// Unlike an `Instant`, its readings can be sent to another process.
fn shared_clock() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(Duration::ZERO, Duration::from)
}

fn parse(order: &str) -> Option<(Pid, Duration)> {
    let (group, deadline) = order.split_once(' ')?;
    // Lower numbers stand for other groups, or for every process.
    let group = group.parse().ok().filter(|&group| group > 1)?;
    let deadline = Duration::from_micros(deadline.parse().ok()?);
    Some((Pid::from_raw(group), deadline))
}

pub fn main(args: impl Iterator<Item = OsString>) -> Outcome {
    let mut args = args.filter_map(|arg| arg.into_string().ok());
    let (Some(Ok(supervisor)), Some(mark)) = (args.next().map(|id| id.parse().map(Pid::from_raw)), args.next()) else {
        return Err(Failure::new(exit::USAGE, "this is a helper of `run`"));
    };
    let (sender, orders) = mpsc::channel();
    thread::spawn(move || {
        let mut lines = io::stdin().lines().map_while(Result::ok);
        lines.try_for_each(|line| sender.send(line))
    });
    let mut order = orders.recv().unwrap_or_default();
    while let Some((group, deadline)) = parse(&order) {
        match orders.recv_timeout(deadline.saturating_sub(shared_clock())) {
            Ok(next) => order = next,
            Err(_) => {
                Descendants { group, supervisor, kill_switch: Pid::this(), mark, bystanders: args.collect() }.kill();
                break;
            }
        }
    }
    Ok(0)
}
