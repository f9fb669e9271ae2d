//! Cargo, run from within a test.

use std::env;
use std::process::Command;

/// Cargo gives a test the variables of its package. Some build scripts watch those, so they are left out. Otherwise
/// dependencies would be built again here, and once more by the next `cargo test`.
pub fn cargo(args: &[&str]) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).args(args).env_remove("OUT_DIR");
    for (name, _) in env::vars() {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}
