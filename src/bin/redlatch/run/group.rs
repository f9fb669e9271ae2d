//! The command's process group, and its share of the terminal.
//!
//! A command that reads and writes the terminal gets it from the start. In a
//! pipeline, where a pager may need it more, the command gets it on first use.
//! When the command is suspended, so is this process, and the shell sees one job.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::time::Instant;

use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgrp};
use redlatch::Fence;
use tokio::signal::unix::{self, SignalKind};

use super::descendants::{self, Descendants};
use super::kill_switch::KillSwitch;
use super::supervisor::Ending;
use super::terminal::Terminal;
use super::{signals, starter};
use crate::exit::{self, Failure};

pub struct CommandGroup {
    /// Also the process id of the command, which leads it.
    group: Pid,
    pub descendants: Descendants,
    kill_switch: KillSwitch,
    /// Until then there is only the starter, which waits.
    has_go_ahead: bool,
    children: unix::Signal,
    terminal: Option<Terminal>,
    has_terminal: bool,
    /// It is stopped until it can have the terminal.
    needs_terminal: bool,
    suspension: Suspension,
    /// An INT has been passed on, so the terminal did not send it to the command alone.
    interrupt_passed: bool,
    /// How the command itself ended. Its descendants may live on.
    pub ending: Option<Ending>,
}

/// This process stops once it has had a TSTP *and* the command has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Suspension {
    None,
    AwaitsCommand,
    AwaitsSignal,
}

impl CommandGroup {
    pub fn start(words: &[OsString], name: &str, fence: Option<Fence>) -> Result<Self, Failure> {
        Self::spawn(words, name, fence).map_err(|error| Failure::system("cannot start the command", error))
    }

    fn spawn(words: &[OsString], name: &str, fence: Option<Fence>) -> io::Result<Self> {
        // Orphans are reaped here, since a container's init may leave them as
        // zombies, and a group with a zombie in it never ends.
        #[cfg(target_os = "linux")]
        let _ = nix::sys::prctl::set_child_subreaper(true);
        let children = unix::signal(SignalKind::child())?;
        let mark = descendants::new_mark();
        let bystanders = descendants::below_this_process();
        let kill_switch = KillSwitch::start(&mark, &bystanders)?;
        let terminal = Terminal::open();
        let has_terminal =
            terminal.as_ref().is_some_and(Terminal::is_ours) && io::stdin().is_terminal() && io::stdout().is_terminal();
        let mut command = starter::command(words, has_terminal)?;
        command.env("REDLATCH_NAME", name).env(&mark, "1");
        match fence {
            Some(fence) => command.env("REDLATCH_FENCE", fence.to_string()),
            // It would be the fence of an outer `run`.
            None => command.env_remove("REDLATCH_FENCE"),
        };
        let group = Pid::from_raw(command.spawn()?.id().cast_signed());
        Ok(Self {
            group,
            descendants: Descendants {
                group,
                supervisor: Pid::this(),
                kill_switch: kill_switch.process,
                mark,
                bystanders,
            },
            kill_switch,
            has_go_ahead: false,
            children,
            terminal,
            has_terminal,
            needs_terminal: false,
            suspension: Suspension::None,
            interrupt_passed: false,
            ending: None,
        })
    }

    fn signal(&self, signal: Signal) {
        let _ = killpg(self.group, signal);
    }

    /// The command and its descendants are killed at `deadline`, whatever becomes of this process.
    pub fn end_by(&mut self, deadline: Instant) {
        self.kill_switch.kill_at(self.group, deadline);
    }

    /// The same, and the first call lets the command begin.
    pub fn run_until(&mut self, deadline: Instant) {
        self.end_by(deadline);
        if !std::mem::replace(&mut self.has_go_ahead, true) {
            self.signal(starter::GO_AHEAD);
        }
    }

    /// Passes on a signal that this process received.
    pub fn relay(&mut self, signal: Signal) {
        match (signal, self.suspension) {
            (Signal::SIGTSTP, Suspension::AwaitsSignal) => return self.suspend(),
            // It is stopped already, so no further stop would be reported.
            (Signal::SIGTSTP, _) if self.needs_terminal => return self.suspend(),
            (Signal::SIGTSTP, _) => self.suspension = Suspension::AwaitsCommand,
            (Signal::SIGINT, _) => self.interrupt_passed = true,
            _ => {}
        }
        match signal {
            // These ask for the whole job to end. The others are for the group, as they would be from a terminal.
            Signal::SIGTERM | Signal::SIGHUP => self.descendants.signal(signal),
            _ => self.signal(signal),
        }
        if self.needs_terminal && signal != Signal::SIGWINCH {
            // It cannot act on the signal while it is stopped.
            self.needs_terminal = false;
            self.signal(Signal::SIGCONT);
        }
    }

    /// Waits until there may be something to [`attend`](Self::attend) to.
    pub async fn changed(&mut self) {
        self.children.recv().await;
    }

    /// Takes note of the processes that have ended or stopped.
    pub fn attend(&mut self) {
        while self.ending.is_none() {
            match waitpid(self.group, Some(WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED)) {
                Ok(WaitStatus::Exited(_, code)) => self.ending = Some(Ending::Exited(code as u8)),
                Ok(WaitStatus::Signaled(_, signal, _)) => self.killed(signal),
                Ok(WaitStatus::Stopped(_, signal)) => self.stopped(signal),
                Ok(_) => break,
                // nix has no name for a real-time signal.
                Err(_) => self.ending = Some(Ending::Exited(exit::FAILED)),
            }
        }
        self.reap_orphans();
        if self.needs_terminal && self.lend_terminal() {
            self.needs_terminal = false;
            self.signal(Signal::SIGCONT);
        }
    }

    /// Whether the command and all its descendants have ended.
    pub fn is_gone(&self) -> bool {
        self.ending.is_some()
            && killpg(self.group, None) == Err(Errno::ESRCH)
            && self.descendants.outside_the_group().is_empty()
    }

    fn reap_orphans(&self) {
        #[cfg(target_os = "linux")]
        {
            use nix::sys::wait::{Id, waitid};
            // It only looks, because the command's own status is for `attend` to take.
            let look = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
            while let Ok(Some(orphan)) = waitid(Id::All, look).map(|status| status.pid())
                && orphan != self.group
            {
                let _ = waitpid(orphan, Some(WaitPidFlag::WNOHANG));
            }
        }
    }

    fn killed(&mut self, signal: Signal) {
        if let Some(terminal) = self.terminal.as_ref().filter(|_| self.has_terminal) {
            terminal.restore_modes();
            if signal == Signal::SIGINT && !self.interrupt_passed {
                // Ctrl-C was meant for the script that called us, too.
                let _ = killpg(getpgrp(), Signal::SIGINT);
            }
        }
        self.ending = Some(Ending::by(signal));
    }

    fn stopped(&mut self, signal: Signal) {
        if self.suspension == Suspension::AwaitsCommand {
            // Whichever signal stopped it: continuing it now would discard the TSTP.
            self.suspend();
        } else if matches!(signal, Signal::SIGTTIN | Signal::SIGTTOU) {
            (self.needs_terminal, self.has_terminal) = (true, false);
            if self.terminal.as_ref().is_some_and(|terminal| !terminal.is_ours()) {
                // So that the shell says that the job wants the terminal.
                signals::obey(Signal::SIGTTIN);
            }
        } else if self.has_terminal {
            // Ctrl-Z was meant for this process and for the script that called it, too.
            self.suspension = Suspension::AwaitsSignal;
            self.take_terminal_back();
            let _ = killpg(getpgrp(), Signal::SIGTSTP);
        }
    }

    /// Nothing is renewed meanwhile. If the lease runs out, the kill switch kills the command.
    fn suspend(&mut self) {
        let had_terminal = self.has_terminal || self.suspension == Suspension::AwaitsSignal;
        self.take_terminal_back();
        signals::obey(Signal::SIGTSTP);
        (self.suspension, self.needs_terminal) = (Suspension::None, false);
        if had_terminal {
            self.lend_terminal();
        }
        self.signal(Signal::SIGCONT);
    }

    /// False if this process is in the background, and so has none to lend.
    fn lend_terminal(&mut self) -> bool {
        let terminal = self.terminal.as_ref().filter(|terminal| terminal.is_ours());
        terminal.inspect(|terminal| terminal.give_to(self.group));
        self.has_terminal = terminal.is_some();
        self.has_terminal
    }

    fn take_terminal_back(&mut self) {
        if let Some(terminal) = &self.terminal
            && std::mem::take(&mut self.has_terminal)
        {
            terminal.give_to(getpgrp());
        }
    }
}

impl Drop for CommandGroup {
    fn drop(&mut self) {
        self.take_terminal_back();
        // Otherwise the kill switch finds its pipe closed, and kills what is left.
        if self.is_gone() {
            self.kill_switch.dismiss();
        }
    }
}
