//! Every process that the command has started, in whichever process group or session it now is.
//!
//! The supervisor adopts the command's orphans, so while it lives they are all below it. Once it has been killed they are known
//! by their group, or by a variable that each inherits. Only Linux shows these things. Elsewhere the group is all that is reached.

use std::time::{Duration, SystemTime};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

/// A process that forks as fast as it can is given up after so many rounds.
const MAX_KILLING_ROUNDS: usize = 100;

pub struct Descendants {
    /// The command leads it.
    pub group: Pid,
    pub supervisor: Pid,
    /// It is a child of the supervisor, but no part of the command.
    pub kill_switch: Pid,
    /// The name of the variable.
    pub mark: String,
    /// The processes that were below the supervisor before the command began, such as a logger that a shell gave it.
    pub bystanders: Vec<ProcessName>,
}

/// A process's id and the time of its start, which no later process shares.
pub type ProcessName = String;

#[cfg(target_os = "linux")]
fn name_of(stat: &procfs::process::Stat) -> ProcessName {
    format!("{}@{}", stat.pid, stat.starttime)
}

#[cfg(target_os = "linux")]
pub fn below_this_process() -> Vec<ProcessName> {
    let all = procfs::process::all_processes().into_iter().flatten().flatten();
    let mut others: Vec<_> = all.filter_map(|process| process.stat().ok()).collect();
    let (mut parents, mut found) = (vec![Pid::this().as_raw()], Vec::new());
    while let Some(parent) = parents.pop() {
        for child in others.extract_if(.., |stat| stat.ppid == parent) {
            parents.push(child.pid);
            found.push(name_of(&child));
        }
    }
    found
}

#[cfg(not(target_os = "linux"))]
pub fn below_this_process() -> Vec<ProcessName> {
    Vec::new()
}

/// A name for the variable that no other run has, not even one that this run is inside.
pub fn new_mark() -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    format!("_REDLATCH_RUN_{}_{}", std::process::id(), now.as_nanos())
}

impl Descendants {
    /// Each process gets the signal once.
    pub fn signal(&self, signal: Signal) {
        // They are found first, since the signal may make orphans of them.
        let strays = self.outside_the_group();
        let _ = killpg(self.group, signal);
        for process in strays {
            let _ = kill(process, signal);
        }
    }

    /// Also kills the processes that are started meanwhile.
    pub fn kill(&self) {
        for _ in 0..MAX_KILLING_ROUNDS {
            self.signal(Signal::SIGKILL);
            if !self.outside_the_group().into_iter().any(|process| kill(process, None).is_ok()) {
                return;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    #[cfg(target_os = "linux")]
    pub fn outside_the_group(&self) -> Vec<Pid> {
        use std::collections::HashMap;

        let is_marked = |process: &procfs::process::Process| {
            process.environ().is_ok_and(|variables| variables.contains_key(std::ffi::OsStr::new(&self.mark)))
        };
        // Once the supervisor has gone, its number may be another process's.
        let has_supervisor = [Pid::this(), Pid::parent()].contains(&self.supervisor);
        let (mut children, mut found) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for process in procfs::process::all_processes().into_iter().flatten().flatten() {
            let Some(stat) = process.stat().ok().filter(|stat| stat.pid != self.kill_switch.as_raw()) else { continue };
            let is_adopted =
                has_supervisor && stat.ppid == self.supervisor.as_raw() && !self.bystanders.contains(&name_of(&stat));
            let is_in_the_group = stat.pgrp == self.group.as_raw();
            // The first thread of a process may end before the others.
            let has_ended = stat.state == 'Z' && stat.num_threads <= 1;
            let entry = (stat.pid, !is_in_the_group && !has_ended);
            if is_adopted || is_in_the_group || Pid::this() != self.supervisor && is_marked(&process) {
                found.push(entry);
            } else {
                children.entry(stat.ppid).or_default().push(entry);
            }
        }
        let mut strays = Vec::new();
        while let Some((process, is_a_stray)) = found.pop() {
            strays.extend(is_a_stray.then(|| Pid::from_raw(process)));
            found.extend(children.remove(&process).unwrap_or_default());
        }
        strays
    }

    #[cfg(not(target_os = "linux"))]
    pub fn outside_the_group(&self) -> Vec<Pid> {
        Vec::new()
    }
}
