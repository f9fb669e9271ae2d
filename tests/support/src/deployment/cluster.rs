//! A Redis Cluster. It takes two seconds to start, because a new master refuses writes for that long.

use futures_util::future::select_ok;
use redis::Value;
use redlatch::testing::Server;

use super::{Raw, eventually, port_of, replica_is_online};

pub(super) const SHARDS: usize = 3;
const SLOTS: usize = 16_384;
#[rustfmt::skip]
pub(super) const ARGS: &[&str] = &[
    "--cluster-enabled", "yes",
    "--cluster-require-full-coverage", "no",
    "--cluster-node-timeout", "60000",
    "--cluster-replica-validity-factor", "0",
    // CLUSTER SLOTS leaves out a replica that has received nothing.
    "--repl-ping-replica-period", "1",
];

pub fn slot_of(key: &str) -> u16 {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map(|(tag, _)| tag);
    let hashed = tag.filter(|tag| !tag.is_empty()).unwrap_or(key);
    crc16::State::<crc16::XMODEM>::calculate(hashed.as_bytes()) % SLOTS as u16
}

/// Makes masters of the first three nodes, and replicas of the rest.
pub(super) async fn form(nodes: &[Server]) {
    let (masters, replicas) = nodes.split_at(SHARDS);
    for (shard, master) in masters.iter().enumerate() {
        let slots: Vec<_> = (shard * SLOTS / SHARDS..(shard + 1) * SLOTS / SHARDS).collect();
        let mut connection = master.connection().await;
        redis::cmd("CLUSTER").arg("ADDSLOTS").arg(slots).exec_async(&mut connection).await.unwrap();
    }
    for (index, node) in nodes.iter().enumerate() {
        node.run(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]).await;
        for earlier in &nodes[..index] {
            node.run(&["CLUSTER", "MEET", "127.0.0.1", &port_of(earlier)]).await;
        }
    }
    for (master, replica) in masters.iter().zip(replicas) {
        let id: String = master.query(&["CLUSTER", "MYID"]).await;
        eventually("the replica knows its master", async || {
            replica.try_query::<()>(&["CLUSTER", "REPLICATE", &id]).await.is_ok()
        })
        .await;
    }
    for (master, replica) in masters.iter().zip(replicas) {
        replica_is_online(master, replica).await;
        // Gossip takes seconds to spread the new role. A greeting carries it at once.
        for node in nodes.iter().filter(|node| node.addr() != replica.addr()) {
            replica.run(&["CLUSTER", "MEET", "127.0.0.1", &port_of(node)]).await;
        }
    }
    for node in nodes {
        eventually("the node knows the whole cluster", async || {
            let info: String = node.query(&["CLUSTER", "INFO"]).await;
            let known: String = node.query(&["CLUSTER", "NODES"]).await;
            info.contains("cluster_state:ok")
                && info.contains(&format!("cluster_slots_ok:{SLOTS}"))
                && known.matches("master").count() == SHARDS
                && known.matches("slave").count() == replicas.len()
                && !["slave -", "handshake", "disconnected"].iter().any(|sign| known.contains(sign))
        })
        .await;
    }
}

pub(super) async fn arm_failover(nodes: &[Server]) {
    for node in nodes {
        node.run(&["CONFIG", "SET", "cluster-node-timeout", "2000"]).await;
    }
}

/// The owner of `slot`, according to the first node that answers.
pub(super) async fn master_port(nodes: &[Server], slot: u16) -> u16 {
    let asks = nodes.iter().map(|node| Box::pin(node.try_query::<Vec<Vec<Value>>>(&["CLUSTER", "SLOTS"])));
    let (ranges, _) = select_ok(asks).await.expect("a node that answers");
    let owner = ranges.iter().find_map(|range| match &range[..] {
        [Value::Int(first), Value::Int(last), Value::Array(master), ..] if (*first..=*last).contains(&slot.into()) => {
            redis::from_redis_value_ref(&master[1]).ok()
        }
        _ => None,
    });
    owner.expect("the slot has an owner")
}
