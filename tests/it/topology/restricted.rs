//! Servers that deny or lack commands, as hosted ones do.

use redlatch::Client;
use redlatch::testing::Server;
use test_support::{Deployment, Raw, Topology, eventually};

use super::checks::*;

const OPTIONAL: [&str; 8] = ["info", "config", "client", "hello", "script", "subscribe", "publish", "ping"];

async fn locks_work_with(rules: &str) {
    let server = Server::start().await.unwrap();
    add_user(&server, &format!("~* &* +@all {rules}")).await;
    locks_work(|| Client::builder(as_user(&server.url()))).await;
}

macro_rules! locks_work_with {
    ($($name:ident: $rules:literal,)*) => {$(
        #[tokio::test]
        async fn $name() {
            locks_work_with($rules).await;
        }
    )*};
}

locks_work_with! {
    without_info: "-info",
    without_config: "-config",
    without_client: "-client",
    without_hello: "-hello",
    without_script: "-script",
    without_subscribe: "-subscribe",
    without_publish: "-publish",
    without_channels: "resetchannels",
    with_only_the_prefix: "resetkeys resetchannels ~lock:* &lock:*",
}

#[tokio::test]
async fn with_every_optional_command_removed() {
    let args = OPTIONAL.iter().flat_map(|command| ["--rename-command", command, ""]);
    let server = Server::builder().args(args).start().await.unwrap();
    assert!(server.try_query::<String>(&["INFO"]).await.is_err());
    locks_work(|| Client::builder(server.url())).await;
}

#[tokio::test]
async fn a_cluster_with_every_optional_command_denied() {
    let cluster = Deployment::start(Topology::Cluster).await;
    for node in cluster.servers() {
        add_user(node, &format!("~lock:* +@all -cluster -{}", OPTIONAL.join(" -"))).await;
    }
    for node in &cluster.servers()[..2] {
        locks_work(|| Client::builder(as_user(&node.url()))).await;
        cluster.server_of("lock:job").await.run(&["DEL", "lock:job"]).await;
    }
}

/// A denied subscription that passed for a live one would leave the waiter asleep for a third of its lease.
#[tokio::test]
async fn a_waiter_that_may_not_subscribe_polls() {
    let server = Server::start().await.unwrap();
    add_user(&server, "~* &* +@all -subscribe").await;
    let builder = || Client::builder(as_user(&server.url())).ttl(NO_POLLING).waiter_lease(NO_POLLING);
    let (a, b) = (connect(builder()).await, connect(builder()).await);
    let held = take(&a.mutex("job")).await;
    let waiter = queue_up(&b, "job").await;
    eventually("it tries to subscribe", async || server.info("errorstat_NOPERM").await.is_some()).await;
    tokio::time::sleep(TTL / 3).await;
    let _next = hand_over(held, waiter).await;
}

#[tokio::test]
async fn polling_only_never_subscribes() {
    let server = Server::start().await.unwrap();
    locks_work(|| Client::builder(server.url()).polling_only(true)).await;
    assert_eq!(server.calls("subscribe").await, 0);
}
