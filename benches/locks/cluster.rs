//! Own names on a Cluster, where only the names of one slot can share a script call.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use redis::InfoDict;
use redis::aio::MultiplexedConnection;
use test_support::{Deployment, Topology};
use tokio::sync::Mutex;

use crate::contender::{Handle, connection_with, redlatch};
use crate::race::{Rates, Runner};
use crate::report::{median, row, table, times, whole};

const TASKS: usize = 64;
const ROUNDS: usize = 15;
const SPELL: Duration = Duration::from_millis(150);

pub async fn own_names() {
    let cluster = Deployment::start(Topology::Cluster).await;
    let url = cluster.urls().remove(0);
    let client = redlatch(std::slice::from_ref(&url)).await;
    let names = || (0..TASKS).map(|task| format!("own-{task}"));
    let mut runners = vec![runner(names().map(|name| Handle::Exclusive(client.mutex(name))).collect())];
    let mut nodes = Vec::new();
    for nodelay in [true, false] {
        nodes.clear();
        for address in url.split_once("://").unwrap().1.split(',') {
            nodes.push(connection_with(&format!("redis://{address}"), nodelay).await);
        }
        let mut handles = Vec::new();
        for name in names() {
            handles.push(Handle::Raw(owner_of(&name, &nodes).await, name, Arc::default()));
        }
        runners.push(runner(handles));
    }

    let (mut rates, mut micros) = (vec![Rates::default(); runners.len()], vec![Vec::new(); runners.len()]);
    for _ in 0..ROUNDS {
        for (at, runner) in runners.iter().enumerate() {
            let before = processor_seconds(&nodes).await;
            let rate = runner.rate(TASKS, SPELL).await;
            micros[at].push((processor_seconds(&nodes).await - before) * 1e6 / (rate * SPELL.as_secs_f64()));
            rates[at].0.push(rate);
        }
    }
    let raw = if rates[1].median() > rates[2].median() { 1 } else { 2 };
    table(
        "A three-shard Cluster, 64 tasks on their own names",
        &["Lock", "Cycles a second", "redlatch / this", "Redis's time for each"],
    );
    for (name, at) in [("redlatch", 0), ("raw", raw)] {
        let time = format!("{:.1} µs", median(micros[at].iter().copied()));
        row(&[name.into(), whole(rates[at].median()), times(rates[0].over(&rates[at])), time]);
    }
}

fn runner(handles: Vec<Handle>) -> Runner {
    let handles: Arc<[Mutex<Handle>]> = handles.into_iter().map(Mutex::new).collect();
    Runner::new(handles, |handles, task, _| async move { handles[task].lock().await.cycle(pin!(async {})).await })
}

/// The rival is spared all routing: each task has the connection to its name's master from the start.
async fn owner_of(name: &str, nodes: &[MultiplexedConnection]) -> MultiplexedConnection {
    for mut node in nodes.iter().cloned() {
        if redis::cmd("DEL").arg(name).exec_async(&mut node).await.is_ok() {
            return node;
        }
    }
    panic!("no node has the slot of {name}")
}

async fn processor_seconds(nodes: &[MultiplexedConnection]) -> f64 {
    let mut seconds = 0.0;
    for mut node in nodes.iter().cloned() {
        let info: InfoDict = redis::cmd("INFO").arg("cpu").query_async(&mut node).await.unwrap();
        seconds += ["used_cpu_sys", "used_cpu_user"].iter().map(|field| info.get::<f64>(field).unwrap()).sum::<f64>();
    }
    seconds
}
