//! Fuzzes the parser that `PARSER` names, with the checks of `src/tests/parsers`.

#![no_main]

use std::sync::LazyLock;

use redlatch::{Check, PARSERS};

static CHECK: LazyLock<Check> = LazyLock::new(|| {
    let wanted = std::env::var("PARSER").expect("PARSER must name a parser");
    PARSERS.iter().find(|(name, _)| *name == wanted).expect("PARSER must name a parser").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    CHECK(input);
});
