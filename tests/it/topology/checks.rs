//! Steps that the tests of several deployments share.

use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use redlatch::testing::Server;
use redlatch::{Builder, Client, Error, ErrorKind, Guard, Lock};
use test_support::{Raw, eventually, millis, secs, soon};
use tokio::task::JoinHandle;
use tokio::time::sleep;

/// Long enough to be renewed on a loaded machine, and short enough to outlast in a test.
pub const TTL: Duration = millis(1500);
/// With a waiter lease this long, nothing but a message ends a wait promptly.
pub const NO_POLLING: Duration = secs(120);

pub async fn connect(builder: Builder) -> Client {
    soon("the client connects", builder.connect()).await.unwrap()
}

pub async fn take(lock: &Lock) -> Guard {
    soon("the lock is granted", lock.lock()).await.unwrap()
}

/// The error of connecting or, failing that, of the first attempt to lock.
pub async fn refusal(builder: Builder) -> Error {
    let attempt = async { builder.connect().await?.mutex("job").try_lock().await };
    soon("a refusal", attempt).await.unwrap_err()
}

#[track_caller]
pub fn assert_error(error: &Error, kind: ErrorKind, words: &str) {
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "no {words:?} in: {error}");
}

/// Checks the message, the causes and the debug form.
#[track_caller]
pub fn assert_hidden(secret: &str, error: &Error) {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    for cause in causes {
        assert_not_shown(secret, &(cause, cause.to_string()));
    }
}

#[track_caller]
pub fn assert_not_shown(secret: &str, value: &impl Debug) {
    let shown = format!("{value:?}");
    assert!(!shown.contains(secret), "the password is in: {shown}");
}

pub type Waiter = JoinHandle<Result<Guard, Error>>;

/// Starts waiting for `name`, and returns once Redis has the waiter in its queue.
pub async fn queue_up(client: &Client, name: &str) -> Waiter {
    let waiter = tokio::spawn(client.mutex(name).lock());
    eventually("the waiter is queued", async || {
        assert!(!waiter.is_finished(), "the waiter did not wait");
        client.inspect(name).await.is_ok_and(|status| !status.waiters.is_empty())
    })
    .await;
    waiter
}

/// Releases, and checks that the waiter gets in then and not before, with a larger fence.
pub async fn hand_over(held: Guard, waiter: Waiter) -> Guard {
    assert!(held.is_held(), "the holder lost its lock");
    assert!(!waiter.is_finished(), "the waiter did not wait: {:?}", waiter.await);
    let fence = held.fence();
    held.release().await.unwrap();
    let next = soon("the waiter is granted", waiter).await.unwrap().unwrap();
    assert!(next.fence() > fence);
    next
}

/// Exclusion, renewal, waiting, release and fences, between two clients.
pub async fn locks_work(builder: impl Fn() -> Builder) {
    let (a, b) = (connect(builder()).await, connect(builder()).await);
    let held = take(&a.mutex("job").ttl(TTL)).await;
    assert!(b.mutex("job").try_lock().await.unwrap().is_none());
    let waiter = tokio::spawn(b.mutex("job").lock());
    sleep(TTL * 4 / 3).await;
    hand_over(held, waiter).await.release().await.unwrap();
    assert!(a.mutex("job").try_lock().await.unwrap().is_some());
}

/// Waits until a client listens for messages on `server`, and returns its channels.
pub async fn listened_to(server: &Server, listing: &str) -> Vec<String> {
    let channels = async || server.query::<Vec<String>>(&["PUBSUB", listing, "lock:*"]).await;
    eventually("a client subscribes", async || !channels().await.is_empty()).await;
    channels().await
}

/// Every client takes every name `rounds` times, all at once, and none may overlap another.
pub async fn contend(clients: &[Client], names: &[String], rounds: usize) {
    let one_name = async |name: &String| {
        let (inside, last_fence) = (AtomicBool::new(false), parking_lot::Mutex::new(None));
        let one_client = async |client: &Client| {
            for _ in 0..rounds {
                let guard = take(&client.mutex(name)).await;
                assert!(!inside.swap(true, Ordering::SeqCst), "two holders of {name:?}");
                assert!(last_fence.lock().replace(guard.fence()) < Some(guard.fence()), "a fence of {name:?} fell");
                sleep(millis(2)).await;
                inside.store(false, Ordering::SeqCst);
                guard.release().await.unwrap();
            }
        };
        join_all(clients.iter().map(&one_client)).await;
    };
    join_all(names.iter().map(&one_name)).await;
}

pub fn names(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("job-{index}")).collect()
}

/// The lock keys on `server`, without the helper keys.
pub async fn lock_keys(server: &Server) -> Vec<String> {
    let keys = server.keys("lock:*").await;
    keys.into_iter().filter(|key| !key.starts_with("lock:__redlatch")).collect()
}

/// Adds the user `app`, whose password is `secret`.
pub async fn add_user(server: &Server, rules: &str) {
    let rules: Vec<_> = rules.split_whitespace().collect();
    server.run(&[&["ACL", "SETUSER", "app", "on", ">secret"], &rules[..]].concat()).await;
}

pub fn as_user(url: &str) -> String {
    url.replacen("://", "://app:secret@", 1)
}

pub async fn is_master(server: &Server) -> bool {
    server.info("role").await.unwrap() == "master"
}

pub async fn has_sharded_messages(server: &Server) -> bool {
    !server.is_before_7().await
}
