//! Servers whose clocks are ahead. This works only on Linux.

use std::path::PathBuf;
use std::process::{self, Command};
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs};

use redlatch::testing::ServerBuilder;

/// It is built under a name of its own and then renamed, since other processes may be building or using it too.
static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let library = env::current_exe().unwrap().with_file_name("clock_ahead.so");
    let [source, draft] = ["c", "so"].map(|extension| library.with_extension(format!("{}.{extension}", process::id())));
    fs::write(&source, include_str!("clock_ahead.c")).unwrap();
    assert!(Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&draft, &source]).status().unwrap().success());
    fs::remove_file(source).and_then(|()| fs::rename(draft, &library)).unwrap();
    library
});

pub fn with_clock_ahead(server: ServerBuilder, by: Duration) -> ServerBuilder {
    server.env("LD_PRELOAD", LIBRARY.to_str().unwrap()).env("CLOCK_AHEAD_MS", by.as_millis().to_string())
}
