//! The signals that are meant for the command.
//!
//! They are blocked and waited for, not handled. So their default actions stay
//! in place for [`obey`], and the command inherits what this process did.

use std::thread;

use nix::sys::signal::{SigSet, Signal, raise};
use tokio::sync::mpsc;

use super::starter::GO_AHEAD;
use crate::exit::Failure;

const PASSED_ON: [Signal; 9] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGALRM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGTSTP,
    Signal::SIGWINCH,
];

pub struct Signals(mpsc::UnboundedReceiver<Signal>);

impl Signals {
    /// Call it while there is only one thread.
    pub fn take_over() -> Result<Self, Failure> {
        let ignored = ignored_signals();
        let is_heeded = |signal: &Signal| ignored & (1 << (*signal as u32 - 1)) == 0;
        let awaited: SigSet = PASSED_ON.into_iter().filter(is_heeded).collect();
        // With TTOU blocked, the terminal can be taken back from the background.
        (awaited | Signal::SIGTTOU | GO_AHEAD)
            .thread_block()
            .map_err(|error| Failure::system("cannot block signals", error))?;
        let (sender, received) = mpsc::unbounded_channel();
        let listen = move || while awaited.wait().is_ok_and(|got| sender.send(got).is_ok()) {};
        thread::Builder::new().spawn(listen).map_err(|error| Failure::system("cannot start a thread", error))?;
        Ok(Self(received))
    }

    pub async fn next(&mut self) -> Signal {
        match self.0.recv().await {
            Some(signal) => signal,
            None => std::future::pending().await,
        }
    }

    /// While there is no command: the next signal that would have ended this process.
    pub async fn request_to_end(&mut self) -> Signal {
        loop {
            match self.next().await {
                Signal::SIGWINCH => {}
                Signal::SIGTSTP => obey(Signal::SIGTSTP),
                signal => return signal,
            }
        }
    }
}

/// Lets a signal have its default effect. After one that stops the process,
/// this returns when it is continued.
pub fn obey(signal: Signal) {
    let only = SigSet::from(signal);
    let _ = only.thread_unblock();
    let _ = raise(signal);
    let _ = only.thread_block();
}

/// A bit for each signal that was ignored from the start, as HUP is under `nohup`.
/// Only Linux tells, and only Linux would deliver such a signal once it is blocked.
fn ignored_signals() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
}
