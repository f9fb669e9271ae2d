//! The order of the layers under `src/`, as docs/internals/architecture.md draws it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// From the top down, each with the layers whose private items it may use. The public items of any layer
/// below are open to it too.
const LAYERS: &[(&str, &[&str])] = &[
    // It builds a client on a store of its own.
    ("simulation", &["engine", "store", "base"]),
    // It shows an operator what the servers are like.
    ("command", &["handles", "store", "base"]),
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
const STORES: &[&str] = &[
    "store::redis",
    "store::redlock",
    "store::memory",
    "Store::Single",
    "Store::Redlock",
    "TargetKind",
    "Master",
    ".masters()",
];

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
    let above = LAYERS.iter().skip(2).take_while(|&&(layer, _)| layer != "store");
    for path in above.flat_map(|(layer, _)| sources(&src.join(layer))).filter(|path| !is_a_step(path)) {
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

/// The modules of `folder`, each with the names that its files look up there. `mod.rs` is left out, since it only lists them.
fn imports_within(folder: &Path, absolute_path: &str) -> BTreeMap<String, BTreeSet<String>> {
    let modules =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).filter(|path| !path.ends_with("mod.rs"));
    let imports_of = |module: PathBuf| {
        let mut imports = BTreeSet::new();
        for path in sources(&module) {
            let depth = path.strip_prefix(folder).unwrap().components().count() - usize::from(path.ends_with("mod.rs"));
            let code = code_of(&path).replace(&"super::".repeat(depth), absolute_path);
            imports.extend(names_after(absolute_path, &code).into_iter().map(String::from));
        }
        (module.file_stem().unwrap().to_string_lossy().into_owned(), imports)
    };
    modules.map(imports_of).collect()
}

#[test]
fn no_files_of_the_engine_import_each_other_in_a_circle() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../src");
    for folder in ["engine", "engine/local_queue"] {
        let mut left = imports_within(&src.join(folder), &format!("crate::{}::", folder.replace('/', "::")));
        assert!(left.values().flatten().count() > 5, "the imports of {folder} were not found");
        // A name that comes by way of `mod.rs` would hide which module it is from.
        let hidden: Vec<_> = left.values().flatten().filter(|name| !left.contains_key(*name)).collect();
        assert!(hidden.is_empty(), "{folder} imports {hidden:?} from its own mod.rs");
        while let Some(bottom) =
            left.keys().find(|module| left[*module].iter().all(|used| !left.contains_key(used))).cloned()
        {
            left.remove(&bottom);
        }
        assert!(left.is_empty(), "there is a circle among {left:#?}");
    }
}

#[test]
fn the_waiter_names_no_feature_that_only_some_locks_have() {
    let code = code_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../src/engine/waiter.rs")).to_lowercase();
    let features = ["retain", "retention", "liveness", "redisson", "redlock", "attempts", "atomic"];
    assert_eq!(features.into_iter().find(|feature| code.contains(feature)), None);
}

/// The public methods under `folders` as `Type::method`, without those that the docs hide. A macro may declare some.
fn methods_in(folders: &[&str]) -> BTreeSet<String> {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../src");
    let mut methods = BTreeSet::new();
    for code in folders.iter().flat_map(|folder| sources(&src.join(folder))).map(|path| code_of(&path)) {
        for block in code.split("\nimpl").skip(1) {
            let (head, body) = block.split("\n}\n").next().unwrap().split_once('{').unwrap();
            let mut depth = 0;
            let is_outside_brackets = |c: &char| {
                depth += i32::from(*c == '<') - i32::from(*c == '>');
                depth == 0
            };
            let head: String = head.chars().filter(is_outside_brackets).collect();
            let items = body.split("\n\n").filter(|item| !item.contains("doc(hidden)"));
            let lines = items.flat_map(str::lines).map(str::trim_start);
            let names = lines.filter_map(|line| line.strip_prefix("pub fn ").or(line.strip_prefix("pub async fn ")));
            let owner = words(&head).next().unwrap();
            methods.extend(names.map(|name| format!("{owner}::{}", words(name).next().unwrap())));
        }
    }
    methods
}

#[test]
fn the_blocking_client_has_every_call_that_needs_no_task_or_stream() {
    let left_out = [
        "Builder::own_thread",
        "Cache::get_or_spawn",
        "Cache::get_or_spawn_optional",
        "Client::http_submission",
        "Client::list_stream",
        "Election::changes",
        "Idempotent::spawn",
        "Lease::for_test",
        "Lease::lost_for_test",
    ];
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../src");
    let files: Vec<_> = sources(&src.join("blocking")).iter().map(|path| code_of(path)).collect();
    let is_mirrored = |owner: &str, method: &str| {
        let has_impl =
            |code: &&String| code.lines().any(|line| line.starts_with("impl") && words(line).any(|word| word == owner));
        let declares = |code: &String| ["(", "<"].iter().any(|bracket| code.contains(&format!(" {method}{bracket}")));
        let mut covers = files.iter().filter(has_impl).peekable();
        // A type with no blocking form is plain data, which both clients share.
        covers.peek().is_none() || covers.any(declares)
    };
    let mut missing = methods_in(&["handles", "recipes"]);
    missing.retain(|name| name.split_once("::").is_some_and(|(owner, method)| !is_mirrored(owner, method)));
    assert_eq!(Vec::from_iter(missing), left_out);
}
