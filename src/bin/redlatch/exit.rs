//! Exit codes, most of them from sysexits.h.

use std::fmt::Display;

use redlatch::ErrorKind;

pub const FAILED: u8 = 1;
pub const USAGE: u8 = 2;
pub const UNAVAILABLE: u8 = 69;
pub const LOST: u8 = 70;
pub const SYSTEM: u8 = 71;
pub const BUSY: u8 = 75;
pub const DENIED: u8 = 77;
/// As from the program `timeout`.
pub const TIMED_OUT: u8 = 124;
pub const NOT_EXECUTABLE: u8 = 126;
pub const NOT_FOUND: u8 = 127;

/// The exit code, or a failure that has yet to be reported.
pub type Outcome = Result<u8, Failure>;

#[derive(Debug)]
pub struct Failure {
    pub code: u8,
    pub message: String,
}

impl Failure {
    pub fn new(code: u8, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn system(what: &str, error: impl Display) -> Self {
        Self::new(SYSTEM, format!("{what}: {error}"))
    }
}

impl From<redlatch::Error> for Failure {
    fn from(error: redlatch::Error) -> Self {
        Self::new(code_of(&error), error.to_string())
    }
}

pub fn code_of(error: &redlatch::Error) -> u8 {
    match error.kind() {
        ErrorKind::Unavailable => UNAVAILABLE,
        ErrorKind::Lost => LOST,
        ErrorKind::Denied => DENIED,
        ErrorKind::InvalidInput | ErrorKind::Unsupported => USAGE,
        _ => FAILED,
    }
}
