//! Runs a recipe and its rivals in turn, in many short rounds.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, FutureExt};
use tokio::task::JoinSet;

use crate::report::{median, row, times, whole};

const ROUNDS: usize = 25;
const SPELL: Duration = Duration::from_millis(80);

/// Calls something over and over from so many tasks, for so long, and gives the calls a second.
#[derive(Clone)]
pub struct Runner(Arc<dyn Fn(usize, Duration) -> BoxFuture<'static, f64> + Send + Sync>);

impl Runner {
    /// `call` is given a copy of `state`, the number of its task, and a number that no other call of this runner has.
    pub fn new<State: Clone + Send + Sync + 'static, Call: Future<Output = ()> + Send>(
        state: State,
        call: impl Fn(State, usize, u64) -> Call + Copy + Send + Sync + 'static,
    ) -> Self {
        let spells = AtomicU64::new(0);
        Self(Arc::new(move |tasks, length| {
            let (started, spell) = (Instant::now(), spells.fetch_add(1, Relaxed));
            let task = |task: usize| {
                let state = state.clone();
                async move {
                    let mut calls = 0;
                    while started.elapsed() < length {
                        call(state.clone(), task, spell << 44 | (task as u64) << 32 | calls).await;
                        calls += 1;
                    }
                    calls
                }
            };
            let counts = JoinSet::from_iter((0..tasks).map(task)).join_all();
            counts.map(move |counts| counts.iter().sum::<u64>() as f64 / started.elapsed().as_secs_f64()).boxed()
        }))
    }

    pub async fn rate(&self, tasks: usize, length: Duration) -> f64 {
        self.0(tasks, length).await
    }
}

/// The rate in each round.
#[derive(Clone, Default)]
pub struct Rates(pub Vec<f64>);

impl Rates {
    pub fn median(&self) -> f64 {
        median(self.0.iter().copied())
    }

    pub fn over(&self, other: &Self) -> f64 {
        median(self.0.iter().zip(&other.0).map(|(ours, theirs)| ours / theirs))
    }

    pub fn fastest(all: &[Self]) -> &Self {
        all.iter().max_by(|one, other| one.median().total_cmp(&other.median())).expect("a rival")
    }
}

/// Prints a row: our rate, the name and rate of the rival in its fastest form, and the ratio.
pub async fn compare(work: &str, tasks: usize, ours: &Runner, rival: &str, forms: &[Runner]) {
    let runners: Vec<_> = [ours].into_iter().chain(forms).collect();
    let mut rates = vec![Rates::default(); runners.len()];
    for round in 0..=ROUNDS {
        for (runner, rates) in runners.iter().zip(&mut rates) {
            // The first round connects, and loads scripts.
            rates.0.extend(Some(runner.rate(tasks, SPELL).await).filter(|_| round > 0));
        }
    }
    let best = Rates::fastest(&rates[1..]);
    row(&[work.into(), whole(rates[0].median()), rival.into(), whole(best.median()), times(rates[0].over(best))]);
}

pub const COLUMNS: [&str; 5] = ["Work", "redlatch", "Rival", "Its rate", "Ratio"];

/// As long as a UUID, which is what most shops would use.
pub fn id_of(number: u64) -> String {
    format!("order-{number:030}")
}
