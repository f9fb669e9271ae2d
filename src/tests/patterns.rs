//! The store in memory matches names against a pattern as a real server does.

use std::cell::{Cell, RefCell};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::runner::check;
use crate::store::memory::glob;
use crate::testing::Server;

const CASES: u32 = 2000;
const SYMBOLS: &[char] = &['a', 'b', 'c', '*', '*', '?', '[', '[', ']', ']', '^', '-', '\\'];

#[tokio::test]
async fn a_pattern_matches_the_names_that_it_matches_in_redis() {
    let server = Server::start().await.unwrap();
    let connection = RefCell::new(redis::Client::open(server.url()).unwrap().get_connection().unwrap());
    let pairs = SYMBOLS.iter().flat_map(|first| SYMBOLS.iter().map(move |second| format!("{first}{second}")));
    let mut names: Vec<_> =
        pairs.chain(SYMBOLS.iter().map(char::to_string)).chain(["abc".into(), "aé".into()]).collect();
    names.sort();
    names.dedup();
    let entries: Vec<_> = names.iter().map(|name| (name, "")).collect();
    redis::cmd("MSET").arg(entries).exec(&mut *connection.borrow_mut()).unwrap();

    let matches = Cell::new(0);
    check(CASES, vec(select(SYMBOLS), 1..7).prop_map(String::from_iter), |pattern| {
        let mut in_redis: Vec<String> = redis::cmd("KEYS").arg(&pattern).query(&mut *connection.borrow_mut()).unwrap();
        in_redis.sort();
        assert_eq!(Vec::from_iter(names.iter().filter(|name| glob::matches(&pattern, name)).cloned()), in_redis);
        matches.update(|count| count + in_redis.len());
    });
    assert!(matches.get() > 0);
}
