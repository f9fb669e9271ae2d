//! Redlock: by the number of masters, and with one of them frozen.

use std::pin::pin;
use std::time::{Duration, Instant};

use test_support::{Deployment, Topology};

use crate::chart::Bar;
use crate::contender::Contender::{self, Redlatch, Rslock};
use crate::contender::Tuning;
use crate::contender::{MAX_TTL, Session};
use crate::load::{Load, warmed_up};
use crate::report::{ROUNDS, median, row, table, times, whole};

async fn seasoned(masters: usize) -> Deployment {
    let deployment = Deployment::start(Topology::Redlock(masters)).await;
    tokio::time::sleep(MAX_TTL + Duration::from_secs(2)).await;
    deployment
}

pub async fn by_size() -> Option<Bar> {
    let deployment = seasoned(11).await;
    let columns =
        ["Masters", "One task: redlatch", "rslock", "Ratio", "64 tasks, own names: redlatch", "rslock", "Ratio"];
    table("Redlock: cycles a second", &columns);
    let mut bar = None;
    for masters in [3, 5, 7, 9, 11] {
        let mut cells = vec![masters.to_string()];
        for tasks in [1, 64] {
            let (load, urls) = (Load::OwnNames { tasks }, &deployment.urls()[..masters]);
            let rounds = load.compare(&[Redlatch, load.best(Rslock, &[1], urls).await], urls).await;
            let ratio = rounds[0].over(&rounds[1]);
            cells.extend([whole(rounds[0].rate()), whole(rounds[1].rate()), times(ratio)]);
            if (masters, tasks) == (5, 64) {
                bar = Some(Bar { work: "Redlock, 5 masters, 64 tasks".into(), ratio });
            }
        }
        row(&cells);
    }
    bar
}

/// The median time of a cycle, in microseconds, over a short while.
async fn latency(session: &Session, name: &str) -> f64 {
    let mut handle = session.handles(name, 1).remove(0);
    let cycles = tokio::spawn(async move {
        let (started, mut samples) = (Instant::now(), Vec::new());
        while started.elapsed() < Duration::from_millis(200) {
            let asked = Instant::now();
            handle.cycle(pin!(async {})).await;
            samples.push(asked.elapsed().as_secs_f64() * 1e6);
        }
        samples
    });
    median(cycles.await.unwrap())
}

pub async fn with_one_frozen() {
    let deployment = seasoned(5).await;
    let contenders: [(Contender, &str); 2] = [(Redlatch, "redlatch"), (Rslock(Tuning::retry(1)), "rslock")];
    let mut samples = contenders.map(|_| Vec::new());
    for round in 0..ROUNDS {
        for ((contender, name), samples) in contenders.iter().zip(&mut samples) {
            let (session, name) = (warmed_up(*contender, &deployment.urls()).await, format!("{name}-{round}"));
            let healthy = latency(&session, &name).await;
            deployment.servers()[0].pause().await.unwrap();
            samples.push((healthy, latency(&session, &name).await));
            deployment.servers()[0].resume().await.unwrap();
        }
    }
    table(
        "Redlock with one of 5 masters frozen: time to lock and release",
        &["Lock", "Healthy", "One frozen", "Ratio"],
    );
    for ((_, name), samples) in contenders.into_iter().zip(samples) {
        let (healthy, frozen) = (median(samples.iter().map(|pair| pair.0)), median(samples.iter().map(|pair| pair.1)));
        row(&[name.into(), format!("{} µs", whole(healthy)), format!("{} µs", whole(frozen)), times(frozen / healthy)]);
    }
}
