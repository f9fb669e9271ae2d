//! Workers fight over a few locks in memory, on one master or under Redlock, while faults are injected. Then the
//! checker of the chaos run reads what they believed.
//!
//! All of it runs on one thread and a paused clock, and a seed makes every choice. So a seed always gives the same
//! history. `REDLATCH_SEEDS` chooses one seed, such as `17`, or a range, such as `0..5000`.

mod crowd;
mod nemesis;
mod process;
mod world;

use std::ops::Range;
use std::time::Duration;

use chaos::checker::{self, Tally};
use chaos::history::{Event, NEMESIS, Record, Setup, WORKERS};
use chaos::workload;
use fastrand::Rng;
use futures_util::future::join_all;
use redlatch::simulation::DEFAULT_RESTART_GRACE;
use tokio::runtime;
use tokio::time::sleep;

use self::process::Process;
use self::world::World;

const DEFAULT_SEEDS: Range<u64> = 0..48;
/// The seeds from this one on are light, so that very many fit into a long run.
const FIRST_LIGHT_SEED: u64 = 1_000_000;
const VIOLATIONS_SHOWN: usize = 5;

/// How much a seed does.
struct Size {
    /// For how long faults are injected.
    storm: Duration,
    /// Brief holds and the pauses between calls last so many times as long as in the chaos run.
    slowness: u32,
}

impl Size {
    fn of(seed: u64) -> Self {
        match seed {
            ..FIRST_LIGHT_SEED => Self { storm: Duration::from_secs(12), slowness: 1 },
            _ => Self { storm: Duration::from_secs(4), slowness: 12 },
        }
    }
}

fn seeds() -> Vec<u64> {
    let Ok(text) = std::env::var("REDLATCH_SEEDS") else {
        return DEFAULT_SEEDS.collect();
    };
    let number = |text: &str| text.trim().parse::<u64>().expect("REDLATCH_SEEDS is a seed, or a range such as 0..100");
    let seeds =
        text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to));
    assert!(!seeds.is_empty(), "REDLATCH_SEEDS is an empty range");
    seeds.collect()
}

/// What a seed does to the masters.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scenario {
    /// They restart, empty or from a snapshot.
    Restarts,
    /// The same, but more often and with no other fault. Some promises can be checked only while no network has one.
    OnlyRestarts,
    /// The one master has a replica, which freezes or takes over.
    Failovers,
}

impl Scenario {
    fn of(seed: u64) -> Self {
        match seed % 6 {
            2 => Self::OnlyRestarts,
            4 => Self::Failovers,
            _ => Self::Restarts,
        }
    }
}

/// The workload's leases are so short that none outlasts the default grace, as a real one does. So every other seed of a
/// scenario has a shorter grace, or none.
fn restart_grace(seed: u64) -> Duration {
    match Scenario::of(seed) {
        _ if (seed / 6).is_multiple_of(2) => DEFAULT_RESTART_GRACE,
        Scenario::OnlyRestarts if seed / 6 % 4 == 1 => Duration::ZERO,
        _ => Duration::from_millis(100),
    }
}

fn setup(seed: u64) -> Setup {
    let redlock_masters = [None, Some(3), None, Some(5), None, Some(3)][seed as usize % 6];
    Setup {
        topology: redlock_masters.map_or("one master".into(), |masters| format!("Redlock of {masters}")),
        seed,
        prefix: "lock:".into(),
        restart_grace: restart_grace(seed),
        evicts: false,
        has_released_workers: false,
        redlock_masters,
        longest_lease: workload::LONGEST_LEASE,
        semaphore_limit: 3,
        has_recipes: false,
    }
}

fn on_a_paused_clock<T>(work: impl Future<Output = T>) -> T {
    runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(work)
}

/// A storm of faults, and then a calm in which every worker must get through.
fn simulate(seed: u64) -> Vec<Record> {
    on_a_paused_clock(async {
        let mut rng = Rng::with_seed(seed);
        let world = World::start(setup(seed), rng.fork());
        let mut processes: Vec<_> = (1..=WORKERS).map(|number| Process::start(&world, number, &mut rng)).collect();
        nemesis::inject_faults(&world, &mut processes, &mut rng).await;
        world.note(NEMESIS, Event::Calm);
        join_all(processes.iter_mut().map(Process::calm_down)).await;
        // The clients stay open, so that they can go on renewing whatever they should have let go.
        sleep(3 * workload::LONGEST_LEASE).await;
        world.note_leftovers().await;
        world.history()
    })
}

#[test]
fn every_promise_is_kept() {
    let mut total = Tally::default();
    for seed in seeds() {
        let verdict = checker::check(&simulate(seed)).unwrap();
        let shown: Vec<_> = verdict.violations.iter().take(VIOLATIONS_SHOWN).map(ToString::to_string).collect();
        assert!(
            shown.is_empty(),
            "seed {seed} broke a promise on {}:\n{}\nreplay it with: REDLATCH_SEEDS={seed} scripts/test --test simulation every_promise",
            setup(seed).topology,
            shown.join("\n"),
        );
        total.add(verdict.tally);
    }
    println!("{total}");
    assert!(
        seeds().len() < DEFAULT_SEEDS.count() || total.gaps().is_empty(),
        "it proves too little: {:?}",
        total.gaps()
    );
}

#[test]
fn a_seed_decides_the_whole_history() {
    let history = |seed| serde_json::to_string(&simulate(seed)[1..]).unwrap();
    let [first, second] = [0, 1].map(history);
    assert!(first == history(0) && second == history(1), "a seed gave two histories");
    assert!(first != history(2), "two seeds gave one history");
}
