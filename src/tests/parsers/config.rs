//! The variables of a `Config`.

use super::text;
use crate::{Config, ErrorKind};

/// Each line is a variable without its prefix, an equals sign, and its value.
pub(super) fn config(input: &[u8]) -> bool {
    let input = text(input);
    let read = |before: &str, after: &str| {
        let vars = input.lines().filter_map(|line| line.split_once('='));
        Config::default()
            .with_vars(vars.map(|(name, value)| (format!("REDLATCH_{name}"), [before, value, after].concat())))
    };
    let config = read("", "").inspect_err(|error| assert_eq!(error.kind(), ErrorKind::InvalidInput)).ok();
    assert_eq!(read(" ", "\r\n").ok(), config, "white space around a value changes nothing");
    config.is_some_and(|config| config != Config::default())
}
