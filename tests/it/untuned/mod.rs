//! The promise for a client with default settings, on a Redis that nobody has tuned for it.

mod blocked_runtime;
#[cfg(target_os = "linux")]
mod clocks;
mod dialects;
mod eviction;
mod failover;
mod holdings;
mod idleness;
mod liveness;
mod prelude;
mod replicas;
mod restart;
mod servers;

use std::convert::Infallible;
use std::time::Duration;

use redlatch::health::State;
use redlatch::recipes::{Reservation, Submission};
use redlatch::testing::Server;
use redlatch::{Client, ErrorKind};
use test_support::{Deployment, Raw, Topology, eventually, millis, secs, soon, within};
use tokio::time::{Instant, sleep};

use self::holdings::Holdings;
use crate::topology::checks::*;

/// The default.
const GRACE: Duration = secs(2);

/// Whether the submission ran now, and was not replayed.
async fn submits(client: &Client, key: &str) -> bool {
    let submission = client.idempotent(key).run(|_| async { Ok::<_, Infallible>(String::from("done")) }).await;
    matches!(submission.unwrap().unwrap(), Submission::Ran(_))
}

async fn cached(client: &Client, key: &str, loaded: impl Into<String>) -> String {
    let loaded = loaded.into();
    client.cache(key).get_or_load(|_| async { Ok::<_, Infallible>(loaded) }).await.unwrap().unwrap()
}

async fn until_health_is(client: &Client, state: State) {
    eventually("the client's health changes", async || client.health().await.state == state).await;
}

async fn replica_of<'a>(deployment: &'a Deployment, master: &Server) -> &'a Server {
    for server in deployment.servers() {
        if server.info("master_port").await == Some(master.addr().port().to_string()) {
            return server;
        }
    }
    panic!("{} has no replica", master.addr());
}

/// The replica cannot log in to its master from now on, while everyone else can reach both.
async fn cut_link(replica: &Server) {
    replica.run(&["CONFIG", "SET", "masterauth", "wrong"]).await;
    replica.run(&["CLIENT", "KILL", "TYPE", "master"]).await;
}

/// Whether this call was given the tick.
pub async fn offer_tick(client: &Client, job: &str, tick: std::time::SystemTime) -> redlatch::Result<bool> {
    Ok(client.job(job).run_tick(tick, |_| async {}).await? != redlatch::recipes::TickOutcome::TakenElsewhere)
}
