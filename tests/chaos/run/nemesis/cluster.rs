//! Moves a cluster's slots and masters about.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use redlatch::testing::Server;
use test_support::{Deployment, Raw, SlotMove, eventually_within, millis};
use tokio::time::sleep;

use super::replication::{is_in_step, is_master};
use super::{Dice, HEALING_LIMIT};

/// Moves the slot of `key` as `redis-cli` would, but slowly, so that its keys are on two nodes for a while.
pub(super) async fn move_slot(deployment: &Deployment, key: &str, dice: &mut Dice) {
    let from = deployment.server_of(key).await;
    let mut others = Vec::new();
    for server in deployment.servers() {
        if server.addr() != from.addr() && is_master(server).await {
            others.push(server);
        }
    }
    let slot_move = SlotMove::begin(deployment, key, dice.rng.choice(&others).unwrap()).await;
    loop {
        sleep(millis(dice.rng.u64(..200))).await;
        let Some(key) = dice.rng.choice(slot_move.keys_left().await) else { break };
        slot_move.migrate(&key).await;
    }
    slot_move.finish().await;
}

pub(super) async fn hand_over(replica: &Server) {
    replica.run(&["CLUSTER", "FAILOVER"]).await;
    eventually_within(HEALING_LIMIT, "the replica takes over", async || is_master(replica).await).await;
}

/// Waits until the nodes agree on every role and slot, and the replicas have their masters' data.
pub(super) async fn heal(deployment: &Deployment) {
    let nodes = deployment.servers();
    eventually_within(HEALING_LIMIT, "the nodes agree", async || {
        let views = join_all(nodes.iter().map(view)).await;
        let agreed = views.iter().all(|view| *view == views[0]);
        if !agreed {
            // Gossip takes seconds to spread a change. A greeting carries it at once.
            for (node, other) in nodes.iter().flat_map(|node| nodes.iter().map(move |other| (node, other))) {
                if node.addr() != other.addr() {
                    node.run(&["CLUSTER", "MEET", "127.0.0.1", &other.addr().port().to_string()]).await;
                }
            }
            sleep(millis(200)).await;
        }
        agreed
    })
    .await;
    for node in nodes {
        eventually_within(HEALING_LIMIT, "the node serves", async || {
            node.query::<String>(&["CLUSTER", "INFO"]).await.contains("cluster_state:ok")
                && (is_master(node).await || is_in_step(node).await)
        })
        .await;
    }
}

/// For each node its master, or else its epoch and slots.
async fn view(node: &Server) -> BTreeSet<String> {
    let lines: String = node.query(&["CLUSTER", "NODES"]).await;
    let describe = |line: &str| match &line.split(' ').collect::<Vec<_>>()[..] {
        [id, _, _, "-", _, _, epoch, _, slots @ ..] => format!("{id} {epoch} {slots:?}"),
        [id, _, _, master, ..] => format!("{id} {master}"),
        _ => panic!("not a node: {line}"),
    };
    lines.lines().filter(|line| !line.contains("handshake")).map(describe).collect()
}
