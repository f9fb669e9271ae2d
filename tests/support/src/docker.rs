//! Whether the container tests can run here.

use std::env;
use std::process::Command;

use redlatch::testing::{Server, ServerBuilder};

use super::skip;

/// Built by `scripts/image`.
const IMAGE: &str = "redlatch-test:latest";

/// A builder of containers. Without Docker or the image this reports a skip, or panics in CI.
pub fn containers() -> Option<ServerBuilder> {
    let image = env::var("REDLATCH_TEST_IMAGE").unwrap_or_else(|_| IMAGE.into());
    if docker(&["image", "inspect", &image]).is_some() {
        return Some(Server::builder().container().image(image));
    }
    skip(&format!("Docker is not running or lacks the image {image}; see scripts/image"));
    None
}

/// What the `docker` command printed, if it succeeded.
pub fn docker(args: &[&str]) -> Option<String> {
    let output = Command::new("docker").args(args).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}
