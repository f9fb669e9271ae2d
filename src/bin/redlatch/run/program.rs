//! Finds out, without starting it, whether a program can be started on this machine.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::exit::{self, Failure};

/// The kernel reads no more of a script's first line.
const FIRST_LINE_BYTES: u64 = 256;
/// Where the system looks if there is no `PATH`.
const DEFAULT_PATH: &str = "/usr/bin:/bin";

/// Fails as a start would, if the program or the interpreter on its first line is missing or not executable.
pub fn check(program: &OsStr) -> Result<(), Failure> {
    let mut line = Vec::new();
    // A program may be executable though it is not readable.
    if let Ok(file) = File::open(find(program)?) {
        let _ = BufReader::new(file.take(FIRST_LINE_BYTES)).read_until(b'\n', &mut line);
    }
    let words = line.strip_prefix(b"#!").unwrap_or_default().split(|byte| b" \t\n".contains(byte));
    let mut words = words.filter(|word| !word.is_empty());
    let interpreter = words.next();
    let is_env = interpreter.is_some_and(|path| path.ends_with(b"/env"));
    let through_env = words.next().filter(|word| is_env && !word.starts_with(b"-") && !word.contains(&b'='));
    for needed in interpreter.into_iter().chain(through_env) {
        let of_the_script =
            |failure: Failure| Failure::new(failure.code, format!("{}, which {program:?} needs", failure.message));
        find(OsStr::from_bytes(needed)).map_err(of_the_script)?;
    }
    Ok(())
}

fn find(program: &OsStr) -> Result<PathBuf, Failure> {
    let path = std::env::var_os("PATH").unwrap_or(DEFAULT_PATH.into());
    which::which_in(program, Some(path), ".").map_err(|_| {
        match program.as_bytes().contains(&b'/') && Path::new(program).exists() {
            true => Failure::new(exit::NOT_EXECUTABLE, format!("cannot run {program:?}: it is no executable file")),
            false => Failure::new(exit::NOT_FOUND, format!("cannot run {program:?}: no such program")),
        }
    })
}
