//! Assertions on errors. A test matches the kind, and the words only where they are its point.

use std::fmt::Debug;

use redlatch::{Error, ErrorKind, Result};

#[track_caller]
pub fn fails<T: Debug>(outcome: Result<T>, kind: ErrorKind) -> Error {
    let error = outcome.expect_err("the call must fail");
    assert_eq!(error.kind(), kind, "{error}");
    error
}

/// For an error that must name its cause, or the way out.
#[track_caller]
pub fn fails_saying<T: Debug>(outcome: Result<T>, kind: ErrorKind, words: &str) -> Error {
    let error = fails(outcome, kind);
    assert!(error.to_string().contains(words), "no {words:?} in: {error}");
    error
}
