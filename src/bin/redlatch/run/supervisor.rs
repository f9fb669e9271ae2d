//! Keeps the command within the lease.
//!
//! A healthy lease never falls much below two thirds of its TTL. If renewals
//! fail, the command and its descendants get TERM when a grace and a margin are left, and KILL when
//! only the margin is. If Redis refuses a renewal, they get TERM at once.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use redlatch::Lease;
use redlatch::kind::Kind;
use tokio::time::sleep_until;

use super::group::CommandGroup;
use super::signals::Signals;
use super::terminal::Terminal;

/// How long a killed process may take to go, as when it is stuck in the kernel.
const DYING_TIME: Duration = Duration::from_secs(2);

/// How `run` ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Exited(u8),
    Signalled(Signal),
    /// By Ctrl-C. A shell script stops only if its command *dies* of that.
    Interrupted,
    /// The command was stopped after its `--timeout`.
    TimedOut,
}

impl Ending {
    pub fn by(signal: Signal) -> Self {
        match signal {
            Signal::SIGINT if Terminal::open().is_some() => Self::Interrupted,
            _ => Self::Signalled(signal),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Timing {
    /// From TERM to KILL.
    grace: Duration,
    /// From KILL to the end of the lease.
    margin: Duration,
    /// How often the kill switch hears of renewals.
    beat: Duration,
    /// For how long the command may run.
    timeout: Duration,
}

impl Timing {
    pub fn new(ttl: Duration, grace: Duration, timeout: Option<Duration>) -> Self {
        Self {
            timeout: timeout.unwrap_or(Duration::MAX),
            grace: grace.min(ttl / 4),
            margin: (ttl / 10).min(Duration::from_secs(1)),
            beat: (ttl / 10).min(Duration::from_millis(250)),
        }
    }
}

/// Returns when the command and its descendants have ended. The error says why the lock was lost.
pub async fn supervise<K: Kind>(
    mut job: CommandGroup,
    lease: Lease<K>,
    timing: Timing,
    signals: &mut Signals,
) -> Result<Ending, String> {
    let began = Instant::now();
    let mut deadline = began;
    let finished = loop {
        job.attend();
        // The time is read first, so that a pause here makes the deadline sooner.
        let (now, left) = (Instant::now(), lease.valid_for());
        if !left.is_zero() {
            deadline = now + left.saturating_sub(timing.margin);
            job.run_until(deadline);
        }
        let spare = left.saturating_sub(timing.grace + timing.margin);
        let time_left = timing.timeout.saturating_sub(now - began);
        match job.ending {
            // That was the kill switch, while this process was stopped.
            Some(Ending::Signalled(Signal::SIGKILL)) if spare.is_zero() => break None,
            None if spare.is_zero() => break None,
            Some(ending) => break Some(ending),
            None if time_left.is_zero() => break Some(Ending::TimedOut),
            None => {}
        }
        tokio::select! {
            () = job.changed() => {}
            signal = signals.next() => job.relay(signal),
            _ = lease.lost() => {}
            () = sleep_until((now + spare.min(timing.beat).min(time_left)).into()) => {}
        }
    };
    let outcome = match finished {
        Some(ending) => Ok(ending),
        None if lease.is_held() => Err("it could not be renewed in time".into()),
        None => Err(lease.lost().await.to_string()),
    };
    // Whatever a finished command left behind must not outlast the lock either.
    stop(&mut job, deadline.min(Instant::now() + timing.grace)).await;
    outcome
}

async fn stop(job: &mut CommandGroup, deadline: Instant) {
    if job.is_gone() {
        return;
    }
    job.end_by(deadline);
    if Instant::now() < deadline {
        job.descendants.signal(Signal::SIGTERM);
        job.descendants.signal(Signal::SIGCONT);
    }
    if !is_gone_by(job, deadline).await {
        job.descendants.kill();
        is_gone_by(job, Instant::now() + DYING_TIME).await;
    }
}

/// Polls, because only the end of this process's own children is announced.
async fn is_gone_by(job: &mut CommandGroup, deadline: Instant) -> bool {
    loop {
        job.attend();
        let (now, gone) = (Instant::now(), job.is_gone());
        if gone || now >= deadline {
            return gone;
        }
        sleep_until(deadline.min(now + Duration::from_millis(5)).into()).await;
    }
}
