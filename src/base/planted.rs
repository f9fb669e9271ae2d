//! Faults that `scripts/plant-faults` switches on, to show that the tests catch them.
//!
//! Each fault stands in the code that it spoils, so it moves with that code and is compiled with it. In Lua it is a comment,
//! `-- planted fault NAME: STATEMENT`. `tests/planted-faults.txt` lists them all.
//!
//! A fault exists only in a debug build with the feature `test-hooks`. Any other build compiles it away.

use std::sync::LazyLock;

static PLANTED: LazyLock<String> = LazyLock::new(|| std::env::var("REDLATCH_PLANTED_FAULT").unwrap_or_default());

#[inline]
pub(crate) fn is_planted(fault: &str) -> bool {
    cfg!(all(feature = "test-hooks", debug_assertions)) && *PLANTED == fault
}

/// The statement in a Lua comment, if that comment is the fault that is planted.
pub(crate) fn lua_statement(comment: &str) -> Option<&str> {
    let (fault, statement) = comment.strip_prefix("-- planted fault ")?.split_once(": ")?;
    is_planted(fault).then_some(statement)
}
