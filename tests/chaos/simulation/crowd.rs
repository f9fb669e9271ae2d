//! More waiters must not mean more requests for each grant, fewer grants, or late renewals.
//!
//! The masters here take time over each request, in the order of arrival. So a client that sends too many holds up its
//! own renewals and releases.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use redlatch::kind::Kind;
use redlatch::simulation::connect;
use redlatch::{Client, Lock, Owner};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::world::World;
use super::{on_a_paused_clock, setup};

const FEW: usize = 16;
const MANY: usize = 100 * FEW;
const TIME_PER_REQUEST: Duration = Duration::from_micros(200);
const RUN: Duration = Duration::from_secs(3);
const HOLD: Duration = Duration::from_millis(2);
const TTL: Duration = Duration::from_secs(1);
/// The seeds of one master, and of a Redlock of three.
const ONE_MASTER: u64 = 0;
const REDLOCK: u64 = 1;

#[derive(Debug)]
struct Outcome {
    grants: u64,
    requests: u64,
    /// The least that was ever left of a lock on another name.
    least_left: Duration,
}

/// Two clients share `tasks`, each of which takes the lock over and over.
async fn run<K: Kind>(seed: u64, tasks: usize, wait: Duration, lock: &impl Fn(&Client, usize) -> Lock<K>) -> Outcome {
    let mut rng = Rng::with_seed(seed);
    let (world, grants, mut running) =
        (World::start(setup(seed), rng.fork()), Arc::new(AtomicU64::new(0)), JoinSet::new());
    world.network.set_time_per_request(TIME_PER_REQUEST);
    let clients = [(); 2].map(|()| {
        let (client, watchdog, _) = connect(&world.network, &mut rng);
        running.spawn(watchdog);
        client
    });
    let other = clients[0].mutex("other").ttl(TTL).lock().await.unwrap();
    for task in 0..tasks {
        let (lock, grants) = (lock(&clients[task % 2], task), grants.clone());
        running.spawn(async move {
            loop {
                if let Some(guard) = lock.try_lock_for(wait).await.unwrap() {
                    grants.fetch_add(1, Relaxed);
                    sleep(HOLD).await;
                    guard.release().await.unwrap();
                }
            }
        });
    }
    let (started, mut least_left) = (Instant::now(), TTL);
    while started.elapsed() < RUN {
        sleep(Duration::from_millis(10)).await;
        least_left = least_left.min(other.valid_for());
        assert!(running.try_join_next().is_none(), "a call failed");
    }
    let requests = world.network.links_to(0).iter().map(|link| link.requests.load(Relaxed)).sum();
    world.network.stop();
    Outcome { grants: grants.load(Relaxed), requests, least_left }
}

fn holds_up<K: Kind>(seeds: &[u64], lock: impl Fn(&Client, usize) -> Lock<K>) {
    for (&seed, wait) in seeds.iter().flat_map(|seed| [(seed, Duration::MAX), (seed, Duration::from_millis(100))]) {
        let [few, many] = [FEW, MANY].map(|tasks| on_a_paused_clock(run(seed, tasks, wait, &lock)));
        let case = format!("{}, waiting {wait:?}: {few:?} and then {many:?}", setup(seed).topology);
        println!("{case}");
        assert!(few.grants > 100 && many.grants * 2 >= few.grants, "too few grants on {case}");
        let for_each_grant = |outcome: &Outcome| outcome.requests as f64 / outcome.grants as f64;
        assert!(for_each_grant(&many) <= 2.0 * for_each_grant(&few).max(1.0), "too many requests on {case}");
        // It is renewed with two thirds left.
        assert!(many.least_left > TTL / 2, "a late renewal on {case}");
    }
}

#[test]
fn a_mutex() {
    holds_up(&[ONE_MASTER, REDLOCK], |client, _| client.mutex("hot"));
}

#[test]
fn a_mutex_with_a_label_for_each_task() {
    holds_up(&[ONE_MASTER, REDLOCK], |client, task| client.mutex("hot").label(task.to_string()));
}

#[test]
fn a_mutex_with_many_ttls_and_a_max_hold() {
    let ttl = |task: usize| TTL - Duration::from_millis(task as u64 % 300);
    holds_up(&[ONE_MASTER, REDLOCK], |client, task| client.mutex("hot").ttl(ttl(task)).max_hold(TTL));
}

#[test]
fn a_fair_mutex() {
    holds_up(&[ONE_MASTER], |client, _| client.mutex("hot").fair());
}

#[test]
fn a_mutex_with_priorities() {
    holds_up(&[ONE_MASTER], |client, task| client.mutex("hot").priority(task as i32 % 3));
}

#[test]
fn a_reentrant_lock() {
    holds_up(&[ONE_MASTER, REDLOCK], |client, _| client.reentrant("hot", &Owner::new()));
}

#[test]
fn a_write_lock() {
    holds_up(&[ONE_MASTER, REDLOCK], |client, _| client.rwlock("hot").write());
}

#[test]
fn a_read_lock() {
    holds_up(&[ONE_MASTER, REDLOCK], |client, _| client.rwlock("hot").read());
}

#[test]
fn a_semaphore() {
    holds_up(&[ONE_MASTER], |client, _| client.semaphore("hot", 8));
}

#[test]
fn two_groups() {
    holds_up(&[ONE_MASTER, REDLOCK], |client, task| client.group("hot", ["red", "blue"][task / 2 % 2]));
}

#[test]
fn several_names() {
    holds_up(&[ONE_MASTER, REDLOCK], |client, _| client.all(["hot", "warm"]));
}
