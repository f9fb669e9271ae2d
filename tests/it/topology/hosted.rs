//! Real servers that are made to behave as hosted ones do.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use redlatch::recipes::Writes;
use redlatch::testing::Server;
use redlatch::{Client, ErrorKind};
use test_support::rewriter::{overwriting, rewriter};
use test_support::{Deployment, Raw, Topology, eventually, skip};

use super::checks::*;

#[tokio::test]
async fn a_command_that_scripts_may_not_call_is_denied_by_name() {
    for command in ["TIME", "SET"] {
        let server = test_support::server_forbidding_in_scripts(command).await;
        assert_error(&refusal(Client::builder(server.url())).await, ErrorKind::Denied, command);
    }
    let server = test_support::server_forbidding_in_scripts("ZADD").await;
    let error = connect(Client::builder(server.url())).await.semaphore("job", 2).try_lock().await.unwrap_err();
    assert_error(&error, ErrorKind::Denied, "scripts");
}

#[tokio::test]
async fn no_call_has_more_than_3999_arguments() {
    let server = Server::start().await.unwrap();
    let most = Arc::new(AtomicUsize::new(0));
    let seen = most.clone();
    let url = rewriter(server.addr(), Duration::ZERO, move |bytes| {
        let text = String::from_utf8_lossy(bytes);
        let lengths = text.split("\r\n").filter_map(|line| line.strip_prefix('*')?.parse().ok());
        seen.fetch_max(lengths.max().unwrap_or(0), Ordering::Relaxed);
    });
    let client = connect(Client::builder(url.await).request_timeout(test_support::PATIENCE)).await;
    let writes = (0..1000).fold(Writes::new(), |writes, n| writes.hash_increment(format!("key{n}"), "field", n));
    let sums = take(&client.mutex("job")).await.commit(writes).await.unwrap().sums;
    assert_eq!(sums, Vec::from_iter(0..1000));
    client.all(names(1000)).lock().await.unwrap().release().await.unwrap();
    let most = most.load(Ordering::Relaxed);
    assert!((1000..=3999).contains(&most), "{most}");
}

#[tokio::test]
async fn a_server_that_reports_an_old_version_is_judged_by_what_it_can_do() {
    let posing = async |server: &Server| overwriting(server.addr(), "redis_version:", "redis_version:4.0").await;
    let able = Server::start().await.unwrap();
    let url = posing(&able).await;
    assert!(url.info("redis_version").await.unwrap().starts_with("4.0"));
    locks_work(|| Client::builder(&url)).await;

    let unable = Server::builder().args(["--rename-command", "set", ""]).start().await.unwrap();
    assert_error(&refusal(Client::builder(posing(&unable).await)).await, ErrorKind::Unsupported, "6.0");
}

#[tokio::test]
async fn a_cluster_is_listed_whole_without_rights_to_cluster_or_info() {
    let cluster = Deployment::start(Topology::Cluster).await;
    let holder = connect(cluster.builder()).await;
    let _held = holder.all(names(30)).lock().await.unwrap();
    for rules in ["-cluster", "-info", "-cluster -info"] {
        for node in cluster.servers() {
            add_user(node, &format!("~lock:* +@all {rules}")).await;
        }
        for url in [cluster.servers()[0].url(), cluster.urls().remove(0)] {
            let client = connect(Client::builder(as_user(&url))).await;
            assert_eq!(client.list("*").await.unwrap().len(), 30, "{rules} {url}");
        }
    }
}

#[tokio::test]
async fn a_cluster_has_a_database_if_its_servers_do() {
    let probe = Server::start().await.unwrap();
    let able = !probe.query::<Vec<String>>(&["CONFIG", "GET", "cluster-databases"]).await.is_empty();
    let cluster =
        Deployment::start_with(Topology::Cluster, if able { &["--cluster-databases", "4"] } else { &[] }).await;
    let url = |database: u8| format!("{}/{database}", cluster.urls()[0]);
    assert_error(&refusal(Client::builder(url(9))).await, ErrorKind::InvalidInput, "has no such database");
    if able {
        let _elsewhere = take(&connect(cluster.builder()).await.mutex("job")).await;
        locks_work(|| Client::builder(url(2))).await;
    }
}

/// A cluster whose seed has one slot, and whose other node is announced at `host`.
async fn seed_and_owner(endpoint_type: &str, host: &str) -> [Server; 2] {
    let start = async |host| {
        let args = ["--cluster-enabled", "yes", "--cluster-preferred-endpoint-type", endpoint_type];
        let addresses = ["--bind", "127.0.0.1", "127.0.0.2", "--cluster-announce-ip", host];
        Server::builder().process().args(args).args(addresses).start().await.unwrap()
    };
    let nodes = [start("127.0.0.1").await, start(host).await];
    nodes[0].run(&["CLUSTER", "ADDSLOTS", "0"]).await;
    nodes[1].run(&["CLUSTER", "ADDSLOTSRANGE", "1", "16383"]).await;
    nodes[0].run(&["CLUSTER", "MEET", host, &nodes[1].addr().port().to_string()]).await;
    for node in &nodes {
        let formed = async || node.query::<String>(&["CLUSTER", "INFO"]).await.contains("cluster_state:ok");
        eventually("the cluster forms", formed).await;
    }
    nodes
}

#[tokio::test]
async fn a_node_that_announces_no_host_is_found() {
    if Server::start().await.unwrap().is_before_7().await {
        // It always announces an address.
        return;
    }
    if std::net::TcpListener::bind("127.0.0.2:0").is_err() {
        return skip("this machine has only one loopback address");
    }
    // With no host name to give, it announces "?", which does not mean the host that was asked.
    for (endpoint_type, host) in [("hostname", "127.0.0.2"), ("unknown-endpoint", "127.0.0.1")] {
        let [seed, owner] = seed_and_owner(endpoint_type, host).await;
        let client = connect(Client::builder(seed.url())).await;
        let _held = take(&client.mutex("job")).await;
        assert_eq!(client.list("*").await.unwrap().len(), 1);
        let clients: String = owner.query(&["CLIENT", "LIST"]).await;
        // A connection shows only its last command, which on one that has taken a lock may be a look at the slots.
        let is_the_clients =
            |line: &&str| ["cmd=eval", "cmd=cluster|slots", "cmd=scan"].iter().any(|last| line.contains(last));
        let mut connections = clients.lines().filter(is_the_clients).peekable();
        assert!(
            connections.peek().is_some() && connections.all(|line| line.contains(&format!("laddr={host}:"))),
            "{clients}"
        );
    }
}
