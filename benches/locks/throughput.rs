//! Critical sections a second on one server, and on a cluster.

use test_support::{Deployment, Topology};

use crate::chart::Bar;
use crate::contender::Contender::{self, *};
use crate::contender::Tuning;
use crate::load::{Load, Measured, Rig, Rounds};
use crate::report::{row, table, times, whole};
use crate::server::Bench;

/// `results` are redlatch's, then its three rivals'.
fn bar(work: &str, bench: &Bench, results: &[Rounds]) -> Bar {
    let ratio = results[1..4].iter().map(|rival| results[0].over(rival)).fold(f64::MAX, f64::min);
    Bar { work: format!("{work}{}", bench.distance), ratio }
}

/// Script calls and messages for each critical section, and the slowest calls.
async fn traffic(bench: &Bench, load: Load, contender: Contender) -> [String; 3] {
    let mut rig = Rig::new(load, contender, &bench.urls).await;
    bench.take_tally().await;
    let cycles = rig.run().await.cycles;
    rig.close().await;
    let tally = bench.take_tally().await;
    let p99 = tally.script_p99_micros.map_or("unknown".into(), |micros| format!("{} µs", whole(micros)));
    [format!("{:.3}", tally.script_calls / cycles), format!("{:.3}", tally.messages / cycles), p99]
}

pub async fn uncontended(bench: &Bench) -> Vec<Bar> {
    let title = format!("No contention{}: cycles a second", bench.distance);
    table(
        &title,
        &["Work", "redlatch", "raw", "rslock", "distkit", "redlatch / raw", "Requests a cycle", "Script call, p99"],
    );
    let mut bars = Vec::new();
    for (work, tasks, ours) in [
        ("One task, awaited release", 1, Redlatch),
        ("One task, release by drop", 1, Dropping),
        ("64 tasks, own names", 64, Redlatch),
    ] {
        let load = Load::OwnNames { tasks };
        let best = async |rival| load.best(rival, &[1], &bench.urls).await;
        let results =
            load.compare(&[ours, best(Raw).await, best(Rslock).await, best(Distkit).await], &bench.urls).await;
        let [rate, raw, rslock, distkit] = [0, 1, 2, 3].map(|contender| results[contender].rate());
        let [requests, _, p99] = traffic(bench, load, ours).await;
        row(&[
            work.into(),
            whole(rate),
            whole(raw),
            whole(rslock),
            whole(distkit),
            times(results[0].over(&results[1])),
            requests,
            p99,
        ]);
        bars.push(bar(work, bench, &results));
    }
    bars
}

pub async fn floor(bench: &Bench) {
    let load = Load::OwnNames { tasks: 64 };
    let contenders = [load.best(Raw, &[1], &bench.urls).await, load.best(Floor, &[1], &bench.urls).await, Redlatch];
    let results = load.compare(&contenders, &bench.urls).await;
    table("The floor, with 64 tasks on their own names", &["Lock", "Cycles a second", "This / raw"]);
    for (contender, rounds) in contenders.into_iter().zip(&results) {
        row(&[name(contender), whole(rounds.rate()), times(rounds.over(&results[0]))]);
    }
}

pub async fn owners(bench: &Bench) {
    let load = Load::Hot { processes: 1, tasks: 64 };
    let contenders = [Reentrant, load.best(HashCounter, &[1], &bench.urls).await];
    let results = load.compare(&contenders, &bench.urls).await;
    table(
        "One hot name, 64 owners of a reentrant lock",
        &["Lock", "Cycles a second", "redlatch / this", "Longest wait"],
    );
    for (name, rounds) in ["redlatch", "a hash counter by hand"].into_iter().zip(&results) {
        let wait = format!("{:.1} ms", rounds.median(|round| round.longest_wait) * 1e3);
        row(&[name.into(), whole(rounds.rate()), times(results[0].over(rounds)), wait]);
    }
}

pub async fn contended(bench: &Bench) -> Vec<Bar> {
    let mut bars = Vec::new();
    for (work, processes, tasks) in
        [("One hot name, 64 tasks", 1, 64), ("One hot name, 4 processes of 16 tasks", 4, 16)]
    {
        let load = Load::Hot { processes, tasks };
        let best = async |rival| load.best(rival, &[1, 3, 10, 30], &bench.urls).await;
        let contenders =
            [Redlatch, load.best(Raw, &[1], &bench.urls).await, best(Rslock).await, best(Distkit).await, InProcess];
        let results = load.compare(&contenders[..if processes == 1 { 5 } else { 4 }], &bench.urls).await;

        table(
            &format!("{work}{}", bench.distance),
            &["Lock", "Cycles a second", "redlatch / this", "Longest wait", "Synchronisation delay"],
        );
        for (contender, rounds) in contenders.iter().zip(&results) {
            let wait = format!("{:.1} ms", rounds.median(|round| round.longest_wait) * 1e3);
            let gap = format!("{:.1} µs", rounds.median(Measured::gap) * 1e6);
            row(&[name(*contender), whole(rounds.rate()), times(results[0].over(rounds)), wait, gap]);
        }
        let [requests, messages, _] = traffic(bench, load, Redlatch).await;
        println!("\nFor each critical section redlatch made {requests} requests and was sent {messages} messages.");
        bars.push(bar(work, bench, &results));
    }
    bars
}

pub fn name(contender: Contender) -> String {
    match contender {
        // It sleeps a whole number of milliseconds below its setting.
        Rslock(Tuning { retry: 1, .. }) => "rslock, retrying with no pause".into(),
        Rslock(Tuning { retry, .. }) => format!("rslock, retry {retry} ms"),
        Raw(_) => "raw".into(),
        Floor(_) => "the floor".into(),
        Distkit(Tuning { retry, .. }) => format!("distkit, retry {retry} ms"),
        InProcess => "in-process mutex (the limit)".into(),
        other => other.to_string().to_lowercase(),
    }
}

pub async fn kinds(bench: &Bench) {
    let (names, kinds): (Vec<_>, Vec<_>) = [
        ("mutex", Redlatch),
        ("fair mutex", Fair),
        ("reentrant", Reentrant),
        ("write", Write),
        ("read", Read),
        ("semaphore of 8", Semaphore),
        ("group", Group),
        ("all, of 3 names", All),
    ]
    .into_iter()
    .unzip();
    let loads = [Load::OwnNames { tasks: 1 }, Load::OwnNames { tasks: 64 }, Load::OneName { tasks: 64 }];
    let mut columns = Vec::new();
    for load in loads {
        columns.push(load.compare(&kinds, &bench.urls).await);
    }
    table(
        "Each kind, with nothing done inside: cycles a second, and as a multiple of the mutex",
        &["Lock", "One task", "64 tasks, own names", "64 tasks, one name"],
    );
    for (at, name) in names.into_iter().enumerate() {
        let cell = |all: &Vec<Rounds>| format!("{} ({})", whole(all[at].rate()), times(all[at].over(&all[0])));
        row(&Vec::from_iter([name.into()].into_iter().chain(columns.iter().map(cell))));
    }
    let (cluster, mut cells) =
        (Deployment::start(Topology::Cluster).await, vec!["mutex on a three-shard Cluster".into()]);
    for load in loads {
        cells.push(whole(load.compare(&[Redlatch], &cluster.urls()).await[0].rate()));
    }
    row(&cells);
}

pub async fn retained(bench: &Bench) {
    let results = Load::OwnNames { tasks: 1 }.compare(&[Redlatch, Retained, RetainedRead], &bench.urls).await;
    table("One task with `retain_for`", &["Lock", "Cycles a second", "As a multiple of the first"]);
    for (name, rounds) in ["mutex without it", "mutex", "read"].into_iter().zip(&results) {
        row(&[name.into(), whole(rounds.rate()), times(rounds.over(&results[0]))]);
    }
}
