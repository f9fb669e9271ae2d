//! The order of the layers under `src/`, as docs/architecture.md draws it.

use std::fs;
use std::path::{Path, PathBuf};

/// From the top down, each with the layers whose private items it may use. The public items of any layer
/// below are open to it too.
const LAYERS: &[(&str, &[&str])] = &[
    // It builds a client on a store of its own.
    ("simulation", &["engine", "store", "base"]),
    // The modules within `recipes` are private, so only its public items can be named.
    ("blocking", &["recipes"]),
    // Recipes take locks under names that handles refuse, so they use the engine too.
    ("recipes", &["handles", "engine", "store", "base"]),
    ("handles", &["engine", "store", "base"]),
    ("engine", &["store", "base"]),
    ("store", &["redlock", "base"]),
    ("redlock", &["store"]),
    ("base", &[]),
    ("testing", &[]),
];

/// What tells one store from another.
const STORES: &[&str] =
    &["store::redis", "store::redlock", "store::memory", "store::single", "TargetKind", "Master", ".masters()"];

/// A recipe's own steps have a form for each store.
fn is_a_step(path: &Path) -> bool {
    path.ends_with("steps.rs") || path.ancestors().any(|folder| folder.ends_with("steps"))
}

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

/// Without its comments and its unit tests.
fn code_of(path: &Path) -> String {
    let text = fs::read_to_string(path).unwrap();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    code.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The first name of each path that starts with `root`, as `crate::a::b` and `crate::{a::b, c}` do.
fn names_after<'a>(root: &str, code: &'a str) -> Vec<&'a str> {
    let names = |path: &'a str| match path.strip_prefix('{') {
        Some(list) => list.split(';').next().unwrap().split(',').filter_map(|item| words(item).next()).collect(),
        None => Vec::from_iter(words(path).next().filter(|name| path.starts_with(name))),
    };
    code.split(root).skip(1).flat_map(names).collect()
}

/// Whether `lib.rs` exports the name from `layer` or one below it.
fn is_public_within(layer: &str, name: &str, lib: &str) -> bool {
    let within: Vec<_> = LAYERS.iter().map(|&(layer, _)| layer).skip_while(|&above| above != layer).collect();
    lib.lines()
        .filter_map(|line| line.strip_prefix("pub use ")?.split_once("::"))
        .any(|(from, path)| within.contains(&from) && words(path.rsplit("::").next().unwrap()).any(|it| it == name))
}

#[test]
fn no_layer_reaches_upward_or_round_another() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../src");
    let lib = code_of(&src.join("lib.rs"));
    let mut faults = Vec::new();
    for (layer, allowed) in LAYERS {
        for path in sources(&src.join(layer)) {
            let file = path.strip_prefix(&src).unwrap();
            let depth = file.components().count() - usize::from(file.ends_with("mod.rs"));
            let code = code_of(&path).replace(&"super::".repeat(depth), "crate::");
            for used in names_after("crate::", &code) {
                if !(used == *layer || allowed.contains(&used) || is_public_within(layer, used, &lib)) {
                    faults.push(format!("{} uses {used}", file.display()));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn nothing_above_the_store_asks_which_store_it_has() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../src");
    let above = LAYERS.iter().skip(1).take_while(|&&(layer, _)| layer != "store");
    // This one only passes on what `redlatch doctor` shows of a Redis server.
    let is_exempt = |path: &PathBuf| path.ends_with("handles/diagnosis.rs") || is_a_step(path);
    for path in above.flat_map(|(layer, _)| sources(&src.join(layer))).filter(|path| !is_exempt(path)) {
        let code = code_of(&path);
        let named: Vec<_> = STORES.iter().chain(&["redis::"]).filter(|name| code.contains(**name)).collect();
        assert!(named.is_empty(), "{} names {named:?}", path.display());
    }
}

#[test]
fn every_module_is_a_layer() {
    let lib = code_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../src/lib.rs"));
    let mut previous = "";
    for line in lib.lines() {
        if let Some(module) = line.trim_start_matches("pub ").strip_prefix("mod ").and_then(|rest| words(rest).next()) {
            let is_not_shipped = words(previous).any(|word| ["doctest", "fuzzing"].contains(&word));
            assert!(is_not_shipped || LAYERS.iter().any(|&(layer, _)| layer == module), "{module} is in no layer");
        }
        previous = line;
    }
}
