//! What must be true of each parser, whatever its input: it does not panic, and
//! what it accepts reads the same once it is written out again.
//!
//! The property tests and the fuzzer both run these, starting from `examples.txt`.

mod config;
mod requests;
pub(super) mod stored;
pub(super) mod typed;
mod url;

/// Panics if the parser is at fault. Returns whether it accepted the input.
pub type Check = fn(&[u8]) -> bool;

/// Each parser's check, by the name that `examples.txt` gives it.
pub const PARSERS: &[(&str, Check)] = &[
    ("url", url::url),
    ("password", url::password),
    ("config", config::config),
    ("ticket", typed::ticket),
    ("owner", typed::owner),
    ("fence", typed::fence),
    ("duration", typed::duration),
    ("hold", stored::hold),
    ("message", stored::message),
    ("reply", stored::reply),
    ("receipt", stored::receipt),
    ("record", stored::record),
    ("cached", stored::cached),
    ("sale", stored::sale),
    ("json", requests::json),
    ("multipart", requests::multipart),
    ("response", stored::response),
    ("idempotency-key", stored::idempotency_key),
];

fn text(input: &[u8]) -> String {
    String::from_utf8_lossy(input).into_owned()
}
