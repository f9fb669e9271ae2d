//! What later releases must keep: the library's calls, the command's flags, and format version 1.
//!
//! Most tests here compare what is built with a file in `recorded/`. After an addition, record again with
//!
//! ```sh
//! REDLATCH_RECORD=1 scripts/test --test released -- --include-ignored
//! ```
//!
//! and read the difference. Lines may be added. One that changes or goes breaks a promise to users.
//! The data in `planted/` is never recorded again.

#[path = "../it/support/cargo.rs"]
mod cargo;
#[allow(dead_code)]
#[path = "../it/support/raw.rs"]
mod raw;
#[allow(dead_code)]
#[path = "../it/support/wait.rs"]
mod wait;

#[cfg(all(feature = "cli", target_os = "linux"))]
mod command;
mod fixtures;
mod format;
mod library;
mod planted;
mod recorded;
mod unlisted;
