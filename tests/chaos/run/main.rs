//! Worker processes fight over a few locks while a nemesis injects faults. Then a checker reads what
//! they believed, and looks for a broken promise. Run it with `scripts/chaos`.

mod arena;
mod census;
mod journal;
mod nemesis;
mod round;
mod worker;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, ValueEnum};
use tempfile::TempDir;

use arena::Arena;
use chaos::checker::{self, Tally, Verdict};
use chaos::history;
use test_support::secs;

/// A longer run has more rounds, each on new servers.
const LONGEST_ROUND_SECONDS: u64 = 30;
const VIOLATIONS_SHOWN: usize = 10;

/// Injects faults under workers that use every kind of lock and the recipes, and checks the promises.
#[derive(Parser)]
#[command(name = "chaos", bin_name = "scripts/chaos")]
struct Args {
    /// Decides the faults and the calls, though not their timing [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// How long to run, in all. Each topology takes about 9 seconds at least
    #[arg(long, default_value_t = 120, value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    seconds: u64,
    /// May be repeated [default: all]
    #[arg(long)]
    topology: Vec<Arena>,
    /// Give the servers only this kind of fault; the topologies must have it
    #[arg(long, requires = "topology")]
    fault: Option<nemesis::ServerFault>,
    /// Keep the history of rounds that pass, too
    #[arg(long)]
    keep: bool,
    /// Run some workers from this chaos program of the released version, as scripts/rolling-upgrade does
    #[arg(long, value_name = "PROGRAM")]
    released: Option<PathBuf>,
    /// Only check the history that a round left in this directory, and show every violation
    #[arg(long, value_name = "DIR", exclusive = true)]
    check: Option<PathBuf>,
    #[arg(long, hide = true, exclusive = true)]
    worker: Option<String>,
}

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let args = Args::parse();
    let passed = if let Some(orders) = &args.worker {
        worker::run(serde_json::from_str(orders).unwrap()).await
    } else if let Some(dir) = &args.check {
        judge(dir, usize::MAX).is_some_and(|verdict| {
            println!("{}", verdict.tally);
            verdict.violations.is_empty()
        })
    } else {
        // Dropping the run ends its processes and removes its files.
        tokio::select! {
            passed = run(&args) => passed,
            _ = tokio::signal::ctrl_c() => false,
        }
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn run(args: &Args) -> bool {
    let arenas = if args.topology.is_empty() { Arena::value_variants() } else { &args.topology };
    let first_seed = args.seed.unwrap_or_else(|| fastrand::u64(..1_000_000_000));
    let laps = args.seconds.div_ceil(LONGEST_ROUND_SECONDS * arenas.len() as u64);
    let seeds = (0..laps).map(|lap| first_seed.wrapping_add(lap));
    let rounds: Vec<_> = seeds.flat_map(|seed| arenas.iter().map(move |&arena| (arena, seed))).collect();
    let (started, mut total) = (Instant::now(), Tally::default());

    for (done, &(arena, seed)) in rounds.iter().enumerate() {
        let share = secs(args.seconds).saturating_sub(started.elapsed()) / (rounds.len() - done) as u32;
        println!("{}, seed {seed}", arena.describe(seed, args.released.is_some()));
        let mut dir = TempDir::with_prefix(format!("redlatch-chaos-{arena}-{seed}-")).unwrap();
        round::play(arena, seed, share, dir.path(), args).await;
        let verdict = judge(dir.path(), VIOLATIONS_SHOWN).filter(|verdict| verdict.violations.is_empty());
        if args.keep || verdict.is_none() {
            dir.disable_cleanup(true);
            println!("  the history is kept: scripts/chaos --check {}", dir.path().display());
        }
        let Some(verdict) = verdict else {
            let fault = args.fault.and_then(|fault| fault.to_possible_value());
            let only = fault.map(|fault| format!(" --fault {}", fault.get_name())).unwrap_or_default();
            println!(
                "FAILED: scripts/chaos --seed {seed} --topology {arena} --seconds {}{only}",
                share.as_secs().max(1)
            );
            return false;
        };
        total.add(verdict.tally);
    }

    println!("\n{total}");
    let gaps = total.gaps();
    if gaps.is_empty() {
        println!("passed: seed {first_seed}, {} rounds, {} s", rounds.len(), started.elapsed().as_secs());
    } else {
        println!("FAILED: seed {first_seed} proves too little: {}", gaps.join("; "));
    }
    gaps.is_empty()
}

fn judge(dir: &Path, most_shown: usize) -> Option<Verdict> {
    let verdict = history::load(dir).map_err(|error| error.to_string()).and_then(|records| checker::check(&records));
    let verdict = verdict.inspect_err(|problem| println!("  cannot read {}: {problem}", dir.display())).ok()?;
    println!("  {}", verdict.tally.summary());
    for violation in verdict.violations.iter().take(most_shown) {
        println!("  {violation}");
    }
    if verdict.violations.len() > most_shown {
        println!("  and {} more", verdict.violations.len() - most_shown);
    }
    Some(verdict)
}
