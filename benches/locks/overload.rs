//! Grants a second as the demand for one name grows, with default settings.
//!
//! `REDLATCH_BENCH_KIND` chooses the kinds whose names start with it.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use crate::crowd::KINDS;
use crate::plot::{Line, Panel};
use crate::report::{median, row, table, times, whole};
use crate::server::Bench;
use crate::worker::Worker;

pub const DEMAND: [usize; 4] = [16, 1_000, 20_000, 100_000];
const WARM_UP: Duration = Duration::from_millis(300);
const LONG_SCRIPT: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Default)]
pub struct Figures {
    rate: f64,
    errors: f64,
    /// Locks of bystanders.
    lost: f64,
    bystander_p99: f64,
    overrun: f64,
}

impl Figures {
    fn has_trouble(&self) -> bool {
        self.errors + self.lost > 0.0
    }

    fn beside(self, other: Self) -> Self {
        Self {
            rate: self.rate + other.rate,
            errors: self.errors + other.errors,
            lost: self.lost + other.lost,
            bystander_p99: self.bystander_p99.max(other.bystander_p99),
            overrun: self.overrun.max(other.overrun),
        }
    }
}

fn kinds() -> impl Iterator<Item = &'static str> {
    let wanted = std::env::var("REDLATCH_BENCH_KIND").unwrap_or_default();
    KINDS.into_iter().filter(move |kind| kind.starts_with(&wanted))
}

struct Processes(Vec<Worker>);

impl Processes {
    /// Each has so many clients.
    async fn start(bench: &Bench, count: usize, clients: usize, kind: &str, is_patient: bool) -> Self {
        bench.flush().await;
        let args = ["crowd", &bench.urls[0], kind, &clients.to_string(), &is_patient.to_string()];
        Self((0..count).map(|_| Worker::start(&args)).collect())
    }

    async fn ask(&mut self, line: &str) -> Vec<Vec<f64>> {
        for worker in &mut self.0 {
            worker.tell(line).await;
        }
        futures_util::future::join_all(self.0.iter_mut().map(Worker::hear)).await
    }

    /// Ends the tasks that there are, and starts so many in all.
    async fn set_tasks(&mut self, tasks: usize) {
        self.ask(&(tasks / self.0.len()).to_string()).await;
    }

    async fn measure(&mut self) -> Figures {
        let figures = self.ask("measure").await.into_iter().map(|numbers| {
            let [rate, errors, lost, bystander_p99, overrun] = numbers[..] else { panic!("a worker failed") };
            Figures { rate, errors, lost, bystander_p99, overrun }
        });
        figures.fold(Figures::default(), Figures::beside)
    }

    async fn with_tasks(&mut self, tasks: usize) -> Figures {
        self.set_tasks(tasks).await;
        sleep(WARM_UP).await;
        self.measure().await
    }
}

fn millis(seconds: f64) -> String {
    format!("{} ms", whole(seconds * 1e3))
}

pub async fn sweep(bench: &Bench) -> Vec<Panel> {
    let mut panels = Vec::new();
    for (is_patient, processes) in [(true, 1), (true, 4), (false, 1), (false, 4)] {
        let (tasks, place) =
            (if is_patient { "Patient" } else { "Impatient" }, ["one process", "four processes"][processes / 4]);
        let title = format!("{tasks} tasks in {place}");
        // The figures of the bystander and of timeouts are for the demand that the target names.
        let (judged, last) = if is_patient { (2, "16 again") } else { (1, "Timeout late by") };
        let heads =
            ["Lock", "Grants a second with 16", "1,000", "20,000", "100,000", "Other name, p99", last, "Error or loss"];
        table(&title, &heads);
        let mut lines = Vec::new();
        for kind in kinds() {
            let (mut crowd, mut figures) = (Processes::start(bench, processes, 1, kind, is_patient).await, Vec::new());
            for tasks in DEMAND {
                figures.push(crowd.with_tasks(tasks).await);
            }
            let ratio = |other: Figures| times(other.rate / figures[0].rate);
            let mut cells = vec![kind.into(), whole(figures[0].rate)];
            cells.extend(figures[1..].iter().copied().map(ratio).chain([millis(figures[judged].bystander_p99)]));
            if is_patient {
                let left = Instant::now();
                crowd.set_tasks(DEMAND[0]).await;
                sleep_until(left + Duration::from_secs(1)).await;
                cells.push(ratio(crowd.measure().await));
            } else {
                cells.push(millis(figures[judged].overrun));
            }
            let trouble = figures.iter().position(Figures::has_trouble);
            cells.push(trouble.map_or("none".into(), |at| format!("from {}", whole(DEMAND[at] as f64))));
            row(&cells);
            lines.push(Line { label: kind, rates: figures.iter().map(|figures| figures.rate).collect() });
        }
        panels.push(Panel { title, lines });
    }
    panels
}

pub async fn longest_scripts(bench: &Bench) {
    table("Scripts under a crowd, for every kind", &["Crowd", "Script calls", "Over 5 ms", "Longest"]);
    for (crowd, clients, tasks, is_patient) in [
        ("20,000 patient tasks", 1, 20_000, true),
        ("1,000 impatient tasks", 1, 1_000, false),
        ("200 clients of 50 tasks", 200, 10_000, true),
    ] {
        bench.watch_for_slow_commands(Duration::from_micros(500)).await;
        bench.take_tally().await;
        for kind in kinds() {
            Processes::start(bench, 1, clients, kind, is_patient).await.with_tasks(tasks).await;
        }
        let (slow, calls) = (bench.slow_scripts().await, bench.take_tally().await.script_calls);
        let (long, longest) =
            (slow.iter().filter(|&&took| took > LONG_SCRIPT).count(), slow.iter().max().copied().unwrap_or_default());
        row(&[crowd.into(), whole(calls), long.to_string(), format!("{longest:.1?}")]);
    }
}

pub async fn many_clients(bench: &Bench) {
    table(
        "Many clients on one name",
        &["Lock", "Grants a second with 4 clients of 4 tasks", "200 clients of 50", "Error or loss"],
    );
    for kind in kinds() {
        let (mut rounds, mut has_trouble) = (Vec::new(), false);
        for _ in 0..3 {
            let few = Processes::start(bench, 1, 4, kind, true).await.with_tasks(4 * 4).await;
            let mut crowd = Processes::start(bench, 1, 200, kind, true).await;
            // The first second is spent in connecting for messages, and in joining the queue.
            crowd.with_tasks(200 * 50).await;
            let many = crowd.measure().await;
            rounds.push((few.rate, many.rate / few.rate));
            has_trouble |= few.beside(many).has_trouble();
        }
        let (rates, ratios): (Vec<_>, Vec<_>) = rounds.into_iter().unzip();
        row(&[
            kind.into(),
            whole(median(rates)),
            times(median(ratios)),
            if has_trouble { "yes" } else { "none" }.into(),
        ]);
    }
}
