//! twemproxy, which Debian calls `nutcracker`, over two servers.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use redlatch::testing::Server;
use tempfile::TempDir;

use super::{Raw, eventually};
use crate::{Port, ProcessGroup};

/// Debian puts it where only root's `PATH` looks.
const DEBIAN_PROGRAM: &str = "/usr/sbin/nutcracker";

/// Which of the two servers holds `key`. No hash tag is configured, so braces mean nothing.
pub(super) fn shard_of(key: &str) -> usize {
    usize::from(crc16::State::<crc16::XMODEM>::calculate(key.as_bytes()) % 2)
}

#[derive(Debug)]
pub(super) struct Twemproxy {
    process: Child,
    port: Port,
    _held: (ProcessGroup, Port, TempDir),
}

impl Twemproxy {
    pub(super) async fn start(servers: &[Server]) -> Self {
        let (port, stats) = (Port::reserve().unwrap(), Port::reserve().unwrap());
        let dir = TempDir::with_prefix("redlatch-").unwrap();
        let config = dir.path().join("proxy.yml");
        let (listen, a, b) = (port.addr(), servers[0].addr(), servers[1].addr());
        let pool = format!(
            "locks:\n  listen: {listen}\n  redis: true\n  hash: crc16\n  distribution: modula\n  \
             servers:\n    - {a}:1 a\n    - {b}:1 b\n"
        );
        fs::write(&config, pool).unwrap();

        let group = ProcessGroup::new(&["rm".as_ref(), "-rf".as_ref(), dir.path().as_ref()]).unwrap();
        let program = if Path::new(DEBIAN_PROGRAM).exists() { DEBIAN_PROGRAM } else { "nutcracker" };
        let process = group
            .adopt(&mut Command::new(program))
            .args(["--stats-addr", "127.0.0.1", "--stats-port", &stats.addr().port().to_string()])
            .arg("--conf-file")
            .arg(config)
            .stdin(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("nutcracker runs; scripts/test installs it");
        let proxy = Self { process, port, _held: (group, stats, dir) };
        let url = format!("redis://{listen}");
        eventually("twemproxy answers", async || url.try_query::<bool>(&["EXISTS", "key"]).await.is_ok()).await;
        proxy
    }

    pub(super) fn addr(&self) -> SocketAddr {
        self.port.addr()
    }
}

impl Drop for Twemproxy {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
