//! The real `redis.lock.Lock`, in a Python process.

use std::process::Stdio;

use redlatch::testing::Server;
use test_support::{Raw, secs, soon};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::sync::Mutex;

use super::{assert_notices_release, unprefixed};

/// Evaluates each line of its input, and prints the value.
const PROGRAM: &str = "
import sys, redis
lock = redis.from_url(sys.argv[1]).lock('job', timeout=float(sys.argv[2]) or None)
for line in sys.stdin:
    print(eval(line), flush=True)
";

struct Python(Mutex<(Child, Lines<BufReader<ChildStdout>>)>);

impl Python {
    /// A timeout of zero is redis-py's default: no expiry.
    async fn start(server: &Server, timeout: u32) -> Self {
        for program in ["/usr/bin/python3", "python3"] {
            let found = Command::new(program).args(["-c", "import redis"]).output().await;
            if found.is_ok_and(|found| found.status.success()) {
                let mut python = Command::new(program);
                python.args(["-c", PROGRAM, &server.url(), &timeout.to_string()]);
                python.stdin(Stdio::piped()).stdout(Stdio::piped());
                let mut child = python.kill_on_drop(true).spawn().unwrap();
                let values = BufReader::new(child.stdout.take().unwrap()).lines();
                return Self(Mutex::new((child, values)));
            }
        }
        panic!("redis-py is not installed; scripts/test installs it");
    }

    async fn expect(&self, expression: &str, value: &str) {
        let (child, values) = &mut *self.0.lock().await;
        let input = child.stdin.as_mut().unwrap();
        input.write_all(format!("{expression}\n").as_bytes()).await.unwrap();
        let answer = soon(expression, values.next_line()).await.unwrap();
        assert_eq!(answer.as_deref(), Some(value), "{expression}");
    }
}

#[tokio::test]
async fn each_excludes_the_other() {
    let server = Server::start().await.unwrap();
    let python = Python::start(&server, 0).await;
    let lock = unprefixed(&server.url()).await.mutex("job").ttl(secs(1));

    let guard = lock.lock().await.unwrap();
    python.expect("lock.acquire(blocking_timeout=2)", "False").await;
    let (released, ()) = tokio::join!(guard.release(), python.expect("lock.acquire()", "True"));
    released.unwrap();

    assert!(lock.try_lock().await.unwrap().is_none());
    assert!(lock.try_lock_for(secs(2)).await.unwrap().is_none());
    assert_eq!(server.query::<i64>(&["PTTL", "job"]).await, -1);
    python.expect("lock.owned()", "True").await;
}

#[tokio::test]
async fn a_guard_that_has_lost_its_lock_spares_pythons() {
    let server = Server::start().await.unwrap();
    let python = Python::start(&server, 60).await;
    let lock = unprefixed(&server.url()).await.mutex("job").ttl(secs(1));
    let guard = lock.lock().await.unwrap();
    server.run(&["DEL", "job"]).await;
    python.expect("lock.acquire()", "True").await;
    soon("the loss", guard.lost()).await;
    guard.release().await.unwrap_err();
    assert!(lock.try_lock().await.unwrap().is_none());
    python.expect("lock.owned()", "True").await;
}

#[tokio::test]
async fn its_silent_release_is_noticed_within_100_ms() {
    let server = Server::start().await.unwrap();
    let python = Python::start(&server, 60).await;
    assert_notices_release(
        &unprefixed(&server.url()).await.mutex("job"),
        async || python.expect("lock.acquire()", "True").await,
        async |()| python.expect("lock.release() or None", "None").await,
    )
    .await;
}
