//! Every parser, on its examples with random edits and on random bytes.

use std::cell::Cell;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::parsers::PARSERS;
use super::runner::check;

const CASES: u32 = 1000;
/// Each of its cases parses thirty URLs.
const PASSWORD_CASES: u32 = 200;

/// What means something to one parser or another.
#[rustfmt::skip]
const PIECES: &[&str] = &[
    "", " ", "\n", "\t", "\0", ":", "/", "@", "?", "#", "&", "=", ",", ".", "%", "[", "]", "\"", "\\", "+", "-", "_",
    "0", "9", "a", "é", "\u{a0}", "%00", "%ff", "4294967296", "9007199254740992", "18446744073709551615",
];

fn examples(parser: &str) -> Vec<Vec<u8>> {
    let lines = include_str!("parsers/examples.txt").lines().filter_map(|line| line.split_once(' '));
    lines.filter(|&(name, _)| name == parser).map(|(_, example)| example.replace(r"\n", "\n").into()).collect()
}

/// Each edit puts a piece in the place of a few bytes.
pub(super) fn near(examples: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let edits = vec((any::<Index>(), 0..4_usize, select(PIECES)), 1..4);
    let edited = (select(examples), edits).prop_map(|(mut text, edits)| {
        for (at, removed, piece) in edits {
            let start = at.index(text.len() + 1);
            text.splice(start..text.len().min(start + removed), piece.bytes());
        }
        text
    });
    prop_oneof![9 => edited, 1 => vec(any::<u8>(), 0..40)]
}

#[test]
fn every_example_is_accepted() {
    for (name, parser) in PARSERS {
        assert!(!examples(name).is_empty(), "{name} has no example");
        for example in examples(name) {
            assert!(parser(&example), "{name} refuses {}", example.escape_ascii());
        }
    }
}

#[test]
fn no_text_upsets_a_parser() {
    for &(name, parser) in PARSERS {
        let accepted = Cell::new(0);
        let cases = if name == "password" { PASSWORD_CASES } else { CASES };
        let cases =
            check(cases, near(examples(name)), |input| accepted.update(|count| count + u32::from(parser(&input))));
        println!("{name}: {} of {cases} accepted", accepted.get());
        assert!(accepted.get() > 0 || cases < CASES, "{name} accepted nothing, so nothing was written back");
    }
}
