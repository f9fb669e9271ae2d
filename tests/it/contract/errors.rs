//! Each failure has a kind and names its cause, on time. None passes for "busy".

use std::error::Error as _;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use redlatch::Builder;
use test_support::{Endpoint, Port};
use tracing::instrument::WithSubscriber;

use super::harness::*;

// These open dozens of connections at once.
scenarios! { Plan::EVERY_KIND.heavy() =>
    a_refusal_names_its_cause: standalone pool cluster redlock | sentinel,
    a_full_server_still_renews_and_releases: standalone redlock | pool sentinel cluster,
}
scenarios! { Plan::EVERY_KIND =>
    a_frozen_or_dead_server_is_unavailable: standalone pool sentinel cluster redlock,
    waits_and_leases_are_independent: standalone | pool sentinel cluster redlock,
    foreign_data_is_left_alone: standalone redlock | pool sentinel cluster,
}

const TIMEOUT: Duration = millis(1200);

/// One for each way in, each on a client of its own. A full server refuses only a script's first
/// write, so an acquire that shared a call with a release or a renewal would be granted.
fn impatient_locks(case: &Case, builder: Builder) -> [Lock; 3] {
    let builder = builder.request_timeout(TIMEOUT).outage_limit(2 * TIMEOUT);
    std::array::from_fn(|_| case.lock(&builder.clone().connect_lazy().unwrap()))
}

async fn connected_locks(case: &Case) -> [Lock; 3] {
    let locks = impatient_locks(case, case.builder());
    for lock in &locks {
        // Connecting may take a busy machine longer than the timeout.
        let cycle = async || lock.lock().await?.release().await;
        eventually("a first lock", async || cycle().await.is_ok()).await;
    }
    locks
}

/// Checks all three ways in. Returns the error of the one that waits longest.
async fn every_call_fails(locks: &[Lock; 3], kind: ErrorKind, words: &str) -> redlatch::Error {
    let started = Instant::now();
    let (tried, timed, waited) = join!(
        within(TIMEOUT + SLACK, "try_lock", locks[0].try_lock()),
        within(TIMEOUT + SLACK, "try_lock_for", locks[1].try_lock_for(TIMEOUT)),
        within(2 * TIMEOUT + SLACK, "lock", locks[2].lock()),
    );
    // Only an outage is worth riding out.
    assert_eq!(started.elapsed() >= 2 * TIMEOUT, kind == ErrorKind::Unavailable, "{waited:?}");
    fails_saying(tried, kind, words);
    fails_saying(timed, kind, words);
    fails_saying(waited, kind, words)
}

async fn a_frozen_or_dead_server_is_unavailable(case: Case) {
    let locks = connected_locks(&case).await;
    let masters = || case.masters().iter();
    case.together(async { drop(try_join_all(masters().map(|master| master.pause())).await.unwrap()) }).await;
    every_call_fails(&locks, ErrorKind::Unavailable, "did not answer").await;

    case.together(async { drop(try_join_all(masters().map(|master| master.kill())).await.unwrap()) }).await;
    let error = every_call_fails(&locks, ErrorKind::Unavailable, "refused").await;
    assert!(error.source().is_some(), "{error:?} has no cause");
}

async fn a_refusal_names_its_cause(case: Case) {
    let locks = connected_locks(&case).await;
    case.together_run(&["ACL", "SETUSER", "default", "-eval", "-evalsha"]).await;
    every_call_fails(&locks, ErrorKind::Denied, "eval").await;
    case.together_run(&["ACL", "SETUSER", "default", "+@all"]).await;

    // A cluster's replica redirects instead.
    if case.topology() != Topology::Cluster {
        let nobody = Port::reserve().unwrap();
        case.together_run(&["REPLICAOF", "127.0.0.1", &nobody.addr().port().to_string()]).await;
        // Among Redlock's masters a replica is a mistake in the set-up, not a passing state.
        let kind = match case.topology() {
            Topology::Redlock(_) => ErrorKind::InvalidInput,
            _ => ErrorKind::Unavailable,
        };
        every_call_fails(&locks, kind, "replica").await;
        case.together_run(&["REPLICAOF", "NO", "ONE"]).await;
    }

    case.together_run(&["CONFIG", "SET", "requirepass", "right"]).await;
    let endpoint = case.deployment().endpoint().to_string().replace("://", "://:hunter2@");
    let builder = case.builder_for(&endpoint.parse::<Endpoint>().unwrap());
    fails_saying(builder.clone().connect().await, ErrorKind::Denied, "password");
    let locks = impatient_locks(&case, builder);
    let error = every_call_fails(&locks, ErrorKind::Denied, "password").await;
    assert!(!format!("{error} {error:?} {locks:?}").contains("hunter2"));
}

async fn a_full_server_still_renews_and_releases(case: Case) {
    let other = case.named("other").await;
    let others = connected_locks(&other).await;
    let guard = take(&case.lock(&case.client().await)).await;
    case.together_run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    let refusals = async {
        if !matches!(case.topology(), Topology::Redlock(_)) {
            return drop(every_call_fails(&others, ErrorKind::Unavailable, "memory").await);
        }
        // Here a retry follows a release, and may share its call. The grant must then be real.
        match within(TIMEOUT + SLACK, "try_lock", others[0].try_lock()).await {
            Ok(Some(_guard)) => assert_eq!(other.status().await.holders.len(), 1),
            refused => drop(fails_saying(refused, ErrorKind::Unavailable, "memory")),
        }
    };
    join!(refusals, lasts(&guard, TTL * 3 / 2));
    guard.release().await.unwrap();
    case.is_freed_within(TTL / 2).await;
}

async fn waits_and_leases_are_independent(case: Case) {
    let (blocker, client) = (case.blocker().await, case.client().await);
    case.all_set().await;
    let longer_than_the_ttl = case.enqueue_call(case.lock(&client).try_lock_for(10 * TTL)).await;
    sleep(2 * TTL).await;
    blocker.release().await.unwrap();
    case.stays_held(longer_than_the_ttl.wins().await.expect("a guard"), TTL).await;

    // A grant slower than its TTL has the client dial again and again.
    case.all_set().await;
    let (client, network) = case.relayed().await;
    network.set(Direction::Replies, Flow::Delay(millis(300)));
    fails(case.lock(&client).ttl(millis(200)).try_lock().await, ErrorKind::Unavailable);
    case.is_freed().await;

    for ttl in [Duration::ZERO, Duration::MAX] {
        let lock = case.lock(&case.observer()).ttl(ttl);
        fails_saying(lock.lock().await, ErrorKind::InvalidInput, "ttl must be 50 ms to");
    }
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

async fn foreign_data_is_left_alone(case: Case) {
    let lock = case.lock(&case.client().await).ttl(LONG);
    let writes: [(_, &[_]); 4] =
        [("SET", &["data"]), ("HSET", &["field", "1"]), ("ZADD", &["1", "member"]), ("RPUSH", &["item"])];
    for (command, args) in writes {
        case.delete_keys().await;
        case.on_keys::<redis::Value>(command, args).await;
        let data = case.on_keys::<Vec<u8>>("DUMP", &[]).await;

        let log = Log::default();
        let writer = log.clone();
        let subscriber =
            tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(move || writer.clone());
        let mut call = Box::pin(lock.lock().with_subscriber(subscriber.finish()));
        let warned = async || String::from_utf8_lossy(&log.0.lock()).contains("no expiry");
        drive_until(&mut call, eventually("a warning says why", warned)).await;
        drop(call);

        assert!(lock.try_lock().await.unwrap().is_none());
        assert_eq!(case.on_keys::<Vec<u8>>("DUMP", &[]).await, data);
        assert!(case.on_keys::<i64>("PTTL", &[]).await.iter().all(|&left| left == -1));
    }
    let waiter = case.enqueue(&lock).await;
    case.delete_keys().await;
    waiter.wins().await.release().await.unwrap();
}
