//! A server run as a child process.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, io};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::group::ProcessGroup;

/// Empty at first. Sentinel mode and `CONFIG REWRITE` need a file to write to.
const CONFIG: &str = "server.conf";
const LOG: &str = "server.log";

/// The server that the environment names, or else the first on `PATH`.
pub(super) fn find_program() -> Option<PathBuf> {
    if let Some(program) = env::var_os("REDLATCH_TEST_PROGRAM").filter(|value| !value.is_empty()) {
        return Some(program.into());
    }
    let path = env::var_os("PATH")?;
    env::split_paths(&path)
        .flat_map(|dir| ["redis-server", "valkey-server"].map(|name| dir.join(name)))
        .find(|program| program.is_file())
}

#[derive(Debug)]
pub(super) struct Process {
    program: PathBuf,
    args: Vec<String>,
    variables: Vec<(String, String)>,
    child: Mutex<Option<Child>>,
    group: ProcessGroup,
    dir: TempDir,
}

impl Process {
    pub(super) fn start(
        program: PathBuf,
        port: u16,
        extra: Vec<String>,
        variables: Vec<(String, String)>,
    ) -> io::Result<Self> {
        let dir = TempDir::with_prefix("redlatch-")?;
        File::create(dir.path().join(CONFIG))?;
        let own = ["--bind", "127.0.0.1", "--port", &port.to_string()].map(String::from);
        let process = Self {
            // The server starts in its own directory, where a relative path would mean something else.
            program: match program.components().count() {
                1 => program,
                _ => std::path::absolute(program)?,
            },
            args: own.into_iter().chain(extra).collect(),
            variables,
            child: Mutex::new(None),
            group: ProcessGroup::new(&["rm".as_ref(), "-rf".as_ref(), dir.path().as_ref()])?,
            dir,
        };
        process.launch()?;
        Ok(process)
    }

    /// Starts the server, in place of any that runs.
    pub(super) fn launch(&self) -> io::Result<()> {
        let mut child = self.child.lock();
        end(&mut child)?;
        let log = File::create(self.dir.path().join(LOG))?;
        let spawned = self
            .group
            .adopt(&mut Command::new(&self.program))
            .arg(self.dir.path().join(CONFIG))
            .args(&self.args)
            .envs(self.variables.iter().cloned())
            .current_dir(&self.dir)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn();
        *child = Some(spawned.map_err(|error| cannot_run(&self.program, &error))?);
        Ok(())
    }

    pub(super) fn signal(&self, signal: Signal) -> io::Result<()> {
        let mut child = self.child.lock();
        // Once a child has been waited for, its id may belong to someone else.
        if !is_running(&mut child) {
            return Err(io::Error::other("the server is not running"));
        }
        child.iter().try_for_each(|child| Ok(kill_process(Pid::from_child(child), signal)?))
    }

    pub(super) fn kill(&self) -> io::Result<()> {
        end(&mut self.child.lock())
    }

    pub(super) fn is_running(&self) -> bool {
        is_running(&mut self.child.lock())
    }

    pub(super) fn log(&self) -> Vec<u8> {
        fs::read(self.dir.path().join(LOG)).unwrap_or_default()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}

fn is_running(child: &mut Option<Child>) -> bool {
    child.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None)))
}

fn end(child: &mut Option<Child>) -> io::Result<()> {
    if let Some(mut child) = child.take() {
        child.kill()?;
        child.wait()?;
    }
    Ok(())
}

fn cannot_run(program: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot run {}: {error}", program.display()))
}
