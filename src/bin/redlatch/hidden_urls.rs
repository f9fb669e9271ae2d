//! Takes the URLs out of this process's arguments, where every user of the machine can read their passwords.
//!
//! The process starts itself again, with each URL in a variable. Only its own user can read those.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::exit::Failure;

/// What stands in a URL's place.
const PLACEHOLDER: &str = "(hidden)";

fn variable(number: usize) -> String {
    format!("_REDLATCH_URL_{number}")
}

/// Returns only if there is no URL to hide, or the process cannot be started again. The arguments must have been parsed.
pub fn hide() -> Result<(), Failure> {
    let mut args: Vec<OsString> = env::args_os().collect();
    let options_end = args.iter().position(|arg| arg == "--").unwrap_or(args.len());
    let mut urls = Vec::new();
    for at in 1..options_end {
        let start = match args[at].as_bytes().starts_with(b"--url=") {
            true => "--url=",
            false if args[at - 1] == "--url" => "",
            false => continue,
        };
        let given = std::mem::replace(&mut args[at], [start, PLACEHOLDER].concat().into());
        urls.push(OsString::from_vec(given.as_bytes()[start.len()..].into()));
    }
    if urls.iter().all(|url| url == PLACEHOLDER) {
        return Ok(());
    }
    let failure = |error| Failure::system("cannot start again without the URL in the arguments", error);
    let mut command = Command::new(env::current_exe().map_err(failure)?);
    command
        .arg0(&args[0])
        .args(&args[1..])
        .envs(urls.into_iter().enumerate().map(|(number, url)| (variable(number), url)));
    Err(failure(command.exec()))
}

/// Puts back the URLs that [`hide`] took out.
pub fn restore(urls: &mut [String]) {
    for (number, url) in urls.iter_mut().enumerate().filter(|(_, url)| *url == PLACEHOLDER) {
        if let Ok(hidden) = env::var(variable(number)) {
            *url = hidden;
        }
    }
}

/// Keeps the URLs from a process that this one starts.
pub fn withhold_from(command: &mut Command) {
    for name in (0..).map(variable).take_while(|name| env::var_os(name).is_some()) {
        command.env_remove(name);
    }
}
