//! The time from one process's call to release until a waiter in another runs.

use std::pin::pin;
use std::time::{Duration, Instant, SystemTime};

use crate::contender::Contender::{self, Distkit, Raw, Redlatch, Retained, Rslock};
use crate::contender::Tuning;
use crate::contender::connection;
use crate::load::warmed_up;
use crate::report::{ROUNDS, median, row, table, times, whole};
use crate::server::Bench;
use crate::throughput::name;
use crate::worker::{Worker, prompted, say};

const SAMPLES: usize = 10;

/// The one clock that two processes share.
fn micros_now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as f64 / 1e3
}

/// Long enough for the waiter to be waiting, and for every thread to be asleep.
async fn go_idle() {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(5..9))).await;
}

pub async fn wait_when_prompted(contender: Contender, urls: &[String]) {
    let session = warmed_up(contender, urls).await;
    say(&[]);
    while prompted() {
        let mut handle = session.handles("baton", 1).remove(0);
        let waiter = tokio::spawn(async move {
            let (asked, mut entered) = (micros_now(), 0.0);
            handle.cycle(pin!(async { entered = micros_now() })).await;
            [entered, asked]
        });
        say(&waiter.await.unwrap());
    }
}

async fn hand_overs(contender: Contender, urls: Vec<String>) -> Vec<f64> {
    let mut waiter = Worker::start(&["wait", &urls[0], &contender.to_string()]);
    waiter.hear().await;
    let mut handle = warmed_up(contender, &urls).await.handles("baton", 1).remove(0);
    let mut samples = Vec::new();
    for _ in 0..SAMPLES {
        let mut released = 0.0;
        let hold = async {
            waiter.prompt().await;
            go_idle().await;
            released = micros_now();
        };
        handle.cycle(pin!(hold)).await;
        samples.push(waiter.hear().await[0] - released);
    }
    samples
}

/// The time from another process's call for a lock that is retained and idle, until it has the lock.
async fn recalls(urls: &[String]) -> Vec<f64> {
    let mut rival = Worker::start(&["wait", &urls[0], &Redlatch.to_string()]);
    rival.hear().await;
    let session = warmed_up(Retained, urls).await;
    let (mut handle, mut samples) = (session.handles("baton", 1).remove(0), Vec::new());
    for _ in 0..SAMPLES {
        handle.cycle(pin!(async {})).await;
        go_idle().await;
        rival.prompt().await;
        let times = rival.hear().await;
        samples.push(times[0] - times[1]);
    }
    drop(handle);
    session.close().await;
    samples
}

pub async fn recall(bench: &Bench) {
    let (mut usual, mut recalled) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        usual.extend(tokio::spawn(hand_overs(Redlatch, bench.urls.clone())).await.unwrap());
        recalled.extend(recalls(&bench.urls).await);
    }
    let (usual, recalled) = (median(usual), median(recalled));
    table("A rival's wait for an idle retained lock", &["Its call to its running", "The usual hand-over", "Ratio"]);
    row(&[format!("{} µs", whole(recalled)), format!("{} µs", whole(usual)), times(recalled / usual)]);
}

async fn idle_pings(url: String) -> Vec<f64> {
    let (mut redis, mut samples) = (connection(&url).await, Vec::new());
    for _ in 0..SAMPLES {
        go_idle().await;
        let sent = Instant::now();
        redis::cmd("PING").exec_async(&mut redis).await.unwrap();
        samples.push(sent.elapsed().as_secs_f64() * 1e6);
    }
    samples
}

pub async fn compare(bench: &Bench) {
    let contenders = [
        Redlatch,
        Raw(Tuning::retry(1)),
        Rslock(Tuning::retry(1)),
        Rslock(Tuning::retry(2)),
        Distkit(Tuning::retry(1)),
    ];
    let (mut pings, mut samples) = (Vec::new(), contenders.map(|_| Vec::new()));
    for _ in 0..3 * ROUNDS {
        pings.extend(tokio::spawn(idle_pings(bench.urls[0].clone())).await.unwrap());
        for (contender, samples) in contenders.iter().zip(&mut samples) {
            samples.extend(tokio::spawn(hand_overs(*contender, bench.urls.clone())).await.unwrap());
        }
    }
    let ping = median(pings);
    table(
        &format!("Hand-over between processes{}", bench.distance),
        &["Lock", "Release call to waiter running", "In idle PINGs"],
    );
    for (contender, delay) in contenders.into_iter().zip(samples.map(median)) {
        row(&[name(contender), format!("{} µs", whole(delay)), times(delay / ping)]);
    }
    println!("\nAn idle PING took {} µs.", whole(ping));
}
