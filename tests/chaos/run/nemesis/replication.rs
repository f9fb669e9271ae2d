//! A master and its replica, with or without sentinels.

use std::collections::HashMap;

use futures_util::future::join_all;
use redlatch::testing::Server;
use test_support::{Deployment, MASTER_NAME, Raw, eventually_within};

use super::HEALING_LIMIT;

pub(super) async fn is_master(server: &Server) -> bool {
    server.info("role").await.as_deref() == Some("master")
}

/// Whether it has its master's data, and follows each write.
pub(super) async fn is_in_step(replica: &Server) -> bool {
    let info = replica.try_query::<String>(&["INFO", "REPLICATION"]).await;
    info.is_ok_and(|info| info.contains("master_link_status:up"))
}

/// The replica cannot log in to its master from now on, so it misses every write, while everyone else can reach both.
pub(super) async fn cut_link(replica: &Server) {
    replica.run(&["CONFIG", "SET", "masterauth", "wrong"]).await;
    replica.run(&["CLIENT", "KILL", "TYPE", "master"]).await;
}

pub(super) async fn mend_link(replica: &Server) {
    let mend = async || replica.try_query::<()>(&["CONFIG", "SET", "masterauth", ""]).await.is_ok();
    // A sentinel hangs up on the clients of a server that it reconfigures.
    eventually_within(HEALING_LIMIT, "the replica may log in again", mend).await;
}

/// Returns when every sentinel names `replica` as the master.
pub(super) async fn promote(deployment: &Deployment, replica: &Server) {
    let names_it = async |sentinel: &Server| {
        let (_, port): (String, u16) = sentinel.query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", MASTER_NAME]).await;
        port == replica.addr().port()
    };
    let leader = &deployment.sentinels()[0];
    // Another sentinel may take the promoted replica for a stray master, and turn it back before the leader has seen it.
    // The leader then waits for the promotion until this time is over, which by default is three minutes.
    leader.run(&["SENTINEL", "SET", MASTER_NAME, "failover-timeout", "3000"]).await;
    eventually_within(HEALING_LIMIT, "the sentinels name the new master", async || {
        // A sentinel may refuse a failover, or give one up, and is then asked again.
        let state: HashMap<String, String> = leader.query(&["SENTINEL", "MASTER", MASTER_NAME]).await;
        if state["port"] != replica.addr().port().to_string() && !state["flags"].contains("failover_in_progress") {
            let _ = leader.try_query::<()>(&["SENTINEL", "FAILOVER", MASTER_NAME]).await;
        }
        join_all(deployment.sentinels().iter().map(names_it)).await.into_iter().all(|named| named)
    })
    .await;
}

/// Does at once what the sentinels would do in ten seconds or so.
pub(super) async fn heal(deployment: &Deployment) {
    let master = deployment.server_of("").await;
    let replica = deployment.servers().iter().find(|server| server.addr() != master.addr()).unwrap();
    let port = master.addr().port().to_string();
    eventually_within(HEALING_LIMIT, "the replica follows the master", async || {
        // A sentinel hangs up on the clients of a server that it reconfigures.
        let roles = [(master, ["REPLICAOF", "NO", "ONE"]), (replica, ["REPLICAOF", "127.0.0.1", &port])];
        for (server, role) in roles {
            // Saved, so that it has the same role after a restart.
            for command in [&role[..], &["CONFIG", "REWRITE"]] {
                if server.try_query::<()>(command).await.is_err() {
                    return false;
                }
            }
        }
        is_in_step(replica).await
    })
    .await;
}
