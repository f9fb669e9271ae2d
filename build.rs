//! On docs.rs, makes the manual part of the crate's documentation. Anywhere else it does nothing.
//!
//! The README and the manual link to files, which docs.rs does not have. Their copies here link to modules.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rustc-check-cfg=cfg(with_manual)");
    println!("cargo::rerun-if-env-changed=DOCS_RS");
    let (Some(_), Some(out)) = (env::var_os("DOCS_RS"), env::var_os("OUT_DIR").map(PathBuf::from)) else {
        return Ok(());
    };
    println!("cargo::rustc-cfg=with_manual\ncargo::rerun-if-changed=docs\ncargo::rerun-if-changed=README.md");
    fs::write(out.join("README.md"), with_links_to_modules(&fs::read_to_string("README.md")?))?;
    let mut modules = String::new();
    for entry in fs::read_dir("docs")? {
        let path = entry?.path();
        if let Some(module) = module_of(&path) {
            let text = with_links_to_modules(&fs::read_to_string(&path)?);
            let _ = writeln!(modules, "#[doc = {text:?}] pub mod {module} {{}}");
        }
    }
    fs::write(out.join("manual.rs"), modules)
}

/// `None` unless it is a page of the manual, as it is named from the README or from another page.
fn module_of(path: &Path) -> Option<String> {
    let name = path.file_name()?.to_str()?;
    Path::new("docs").join(name).exists().then_some(name.strip_suffix(".md")?.replace('-', "_"))
}

/// A link to any other file of the repository becomes plain text, which says where that file is.
fn with_links_to_modules(page: &str) -> String {
    let mut pieces = page.split("](");
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (target, rest) = piece.split_once(')').unwrap_or((piece, ""));
        let (file, fragment) = target.split_at(target.find('#').unwrap_or(target.len()));
        let _ = match module_of(Path::new(file)) {
            Some(module) => write!(text, "](crate::manual::{module}{fragment}){rest}"),
            None if file.is_empty() || file.contains("://") => write!(text, "]({piece}"),
            None => {
                let label = text.split_off(text.rfind('[').unwrap_or(0));
                text.truncate(text.trim_end_matches('!').len());
                write!(text, "{} (`{}` in the repository){rest}", &label[1..], file.trim_start_matches("../"))
            }
        };
    }
    text
}
