//! Three sentinels that watch one master.

use std::collections::HashMap;
use std::time::Duration;

use redlatch::testing::Server;

use super::{Raw, eventually, port_of, start_servers};

pub const MASTER_NAME: &str = "main";
const SENTINELS: usize = 3;

pub(super) async fn watch(master: &Server) -> Vec<Server> {
    let sentinels = start_servers(SENTINELS, &["--sentinel"], Duration::ZERO).await;
    let master = port_of(master);
    for sentinel in &sentinels {
        sentinel.run(&["SENTINEL", "MONITOR", MASTER_NAME, "127.0.0.1", &master, "2"]).await;
        set(sentinel, "down-after-milliseconds", "600000").await;
    }
    // They would find each other in two seconds. Passing their greetings on saves the wait.
    for sentinel in &sentinels {
        let id: String = sentinel.query(&["SENTINEL", "MYID"]).await;
        let hello = format!("127.0.0.1,{},{id},0,{MASTER_NAME},127.0.0.1,{master},0", port_of(sentinel));
        for other in sentinels.iter().filter(|other| other.addr() != sentinel.addr()) {
            other.run(&["PUBLISH", "__sentinel__:hello", &hello]).await;
        }
    }
    for sentinel in &sentinels {
        eventually("the sentinel knows the replica and its peers", async || {
            let state: HashMap<String, String> = sentinel.query(&["SENTINEL", "MASTER", MASTER_NAME]).await;
            state["num-slaves"] == "1" && state["num-other-sentinels"] == (SENTINELS - 1).to_string()
        })
        .await;
    }
    sentinels
}

pub(super) async fn arm_failover(sentinels: &[Server]) {
    for sentinel in sentinels {
        set(sentinel, "down-after-milliseconds", "1500").await;
        // After a split vote, the next election waits for twice this long.
        set(sentinel, "failover-timeout", "3000").await;
        eventually("the sentinel could promote the replica", async || {
            let replicas: Vec<HashMap<String, String>> = sentinel.query(&["SENTINEL", "REPLICAS", MASTER_NAME]).await;
            replicas.iter().any(|state| state["flags"] == "slave" && state["master-link-status"] == "ok")
        })
        .await;
    }
}

pub(super) async fn master_port(sentinel: &Server) -> u16 {
    let (_, port): (String, u16) = sentinel.query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", MASTER_NAME]).await;
    port
}

async fn set(sentinel: &Server, option: &str, value: &str) {
    sentinel.run(&["SENTINEL", "SET", MASTER_NAME, option, value]).await;
}
