//! Tests that this machine cannot run.

use std::io::{self, Write};
use std::{env, thread};

/// Says that the current test is skipped, and why. In CI it fails instead.
pub fn skip(reason: &str) {
    assert!(env::var_os("CI").is_none(), "{reason}");
    // Not `eprintln!`, which the harness hides when a test passes.
    let test = thread::current();
    let _ = writeln!(io::stderr(), "SKIPPED {}: {reason}", test.name().unwrap());
}
