//! The list of planted faults names exactly those that stand in the code, so a refactoring cannot drop one unseen.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// The names that follow `opening` in any file under `path`.
fn names_after(opening: &str, path: &Path) -> BTreeSet<String> {
    if let Ok(entries) = fs::read_dir(path) {
        return entries.flat_map(|entry| names_after(opening, &entry.unwrap().path())).collect();
    }
    let name = |rest: &str| rest.split(['"', ':']).next().unwrap().to_owned();
    fs::read_to_string(path).unwrap().split(opening).skip(1).map(name).collect()
}

#[test]
fn every_listed_fault_stands_in_the_code() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let in_rust = names_after("is_planted(\"", &root.join("src"));
    let in_lua = names_after("-- planted fault ", &root.join("lua"));
    let rows = include_str!("../planted-faults.txt").lines().filter(|line| !line.starts_with('#'));
    let listed: BTreeSet<_> = rows.filter_map(|row| row.split_whitespace().next()).map(String::from).collect();
    assert_eq!(&in_rust | &in_lua, listed);
}
