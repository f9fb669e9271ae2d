//! Child processes that cannot outlive this one.
//!
//! No destructor runs after SIGKILL. So a shell leads the group and reads a pipe that only this process
//! can write to. When the pipe closes, for whatever reason, the shell cleans up and kills its group.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};

/// An orphaned group with a paused member is sent SIGHUP, which the leader has to survive.
const LEADER: &str = r#"trap '' HUP; read -r _; "$@"; kill -s KILL 0"#;

#[derive(Debug)]
pub struct ProcessGroup {
    leader: Child,
}

impl ProcessGroup {
    /// `clean_up` is a command to run if this process dies without dropping the group.
    pub fn new(clean_up: &[&OsStr]) -> io::Result<Self> {
        let leader = Command::new("/bin/sh")
            .args(["-c", LEADER, "redlatch-reaper"])
            .args(clean_up)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { leader })
    }

    /// Makes `command` start inside the group.
    pub fn adopt<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.process_group(Pid::from_child(&self.leader).as_raw_nonzero().get())
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.leader), Signal::KILL);
        let _ = self.leader.wait();
    }
}
