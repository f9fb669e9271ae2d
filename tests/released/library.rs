//! The library's public items and its features.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::cargo::cargo;
use crate::recorded::assert_unchanged;

/// rustdoc's JSON changes from one compiler to the next, and `lister` reads only some versions of it.
const RECORDED_WITH: &str = "1.95";
/// No stable program can name these.
const UNSTABLE_TRAITS: [&str; 3] = ["Freeze", "StructuralPartialEq", "UnsafeUnpin"];

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn metadata() -> Value {
    serde_json::from_str(&output_of(&mut cargo(&["metadata", "--no-deps", "--offline", "--format-version=1"]))).unwrap()
}

fn public_items(selection: &[&str]) -> Vec<String> {
    let lister = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released/lister");
    let target = PathBuf::from(metadata()["target_directory"].as_str().unwrap());
    let json = target.join("doc/redlatch.json");
    // Or an earlier run's could be listed.
    let _ = fs::remove_file(&json);
    // Cargo takes the documentation for fresh if its page is there.
    let _ = fs::remove_dir_all(target.join("doc/redlatch"));
    output_of(cargo(&["doc", "--locked", "--no-deps", "--lib"]).args(selection).env("RUSTDOC", lister.join("rustdoc")));

    let mut list = cargo(&["run", "--locked", "--manifest-path"]);
    list.arg(lister.join("Cargo.toml")).arg("--target-dir").arg(target.join("lister")).arg("--").arg(json);
    let is_stable = |item: &&str| !UNSTABLE_TRAITS.iter().any(|name| item.contains(&format!("marker::{name} for ")));
    output_of(&mut list).lines().filter(is_stable).map(String::from).collect()
}

#[test]
#[ignore = "runs rustdoc, and builds a tool to read its output"]
fn the_public_items_are_as_recorded() {
    // Shown only if the test fails.
    let version = output_of(Command::new("rustdoc").arg("--version"));
    println!("The listing is Rust {RECORDED_WITH}'s, and this is {version}If they differ, try that toolchain first.");

    let by_default = public_items(&[]);
    let known: HashSet<_> = by_default.iter().collect();
    // With an example, the dependencies have the same features as for `cargo clippy --all-targets`, and are checked once.
    let mut with_features = public_items(&["--workspace", "--all-features", "--example=leader"]);
    with_features.retain(|item| !known.contains(item));
    let (by_default, with_features) = (by_default.join("\n"), with_features.join("\n"));
    assert_unchanged("library", &format!("# By default\n{by_default}\n\n# With every feature\n{with_features}\n"));
}

#[test]
fn the_features_are_as_recorded() {
    let metadata = metadata();
    let package = metadata["packages"].as_array().unwrap().iter().find(|package| package["name"] == "redlatch");
    let features = package.unwrap()["features"].as_object().unwrap();
    let mut lines = Vec::new();
    for (name, enables) in features {
        // Which dependencies a feature needs is no promise.
        let own = enables.as_array().unwrap().iter().filter_map(Value::as_str).filter(|&it| features.contains_key(it));
        lines.push(format!("{name} = {:?}\n", own.collect::<Vec<_>>()));
    }
    lines.sort();
    assert_unchanged("features", &lines.concat());
}
