//! `doctor`, on servers with each fault that it looks for.

use redlatch::testing::Relay;
use test_support::{Deployment, Raw, Topology};

use super::*;

async fn doctor(urls: &[String]) -> Ended {
    let options = urls.iter().flat_map(|url| ["--url", url]);
    let args: Vec<_> = ["doctor"].into_iter().chain(options).collect();
    let mut ended = redlatch(&urls[0], &args).await;
    ended.out = ended.out.split_whitespace().collect::<Vec<_>>().join(" ");
    ended
}

#[track_caller]
fn assert_report(ended: &Ended, code: i32, phrases: &[&str]) {
    for phrase in phrases {
        assert!(ended.out.contains(phrase), "no {phrase:?} in {ended:#?}");
    }
    assert_eq!(ended.code, code, "{ended:#?}");
}

/// The URL of a new user with these rules.
async fn user(server: &Server, rules: &str) -> String {
    let command = format!("ACL SETUSER app reset resetchannels on >hunter2 {rules}");
    server.run(&command.split(' ').collect::<Vec<_>>()).await;
    server.url().replace("://", "://app:hunter2@")
}

#[tokio::test]
async fn a_sound_server_passes_every_check_and_is_left_clean() {
    let durable = ["--appendonly", "yes", "--appendfsync", "always"];
    let server = Server::builder().args(durable).start().await.unwrap();
    let report = doctor(&[server.url()]).await;
    for topic in ["connection", "version", "role", "eviction", "persistence", "rights", "pub/sub", "clock", "lock"] {
        assert_report(&report, 0, &[&format!("ok {topic}"), "Failures: 0. Warnings: 0."]);
    }
    let keys = server.keys("*").await;
    assert!(keys.iter().all(|key| key.ends_with(":fence")), "{keys:?}");
}

#[tokio::test]
async fn eviction_and_persistence_come_with_advice() {
    let server = Server::builder().args(["--maxmemory-policy", "allkeys-lru"]).start().await.unwrap();
    let phrases = ["warn eviction allkeys-lru", "warn persistence", "-> set appendonly yes"];
    assert_report(&doctor(&[server.url()]).await, 0, &phrases);
    server.run(&["CONFIG", "SET", "maxmemory", "100mb"]).await;
    let phrases = ["FAIL eviction allkeys-lru", "-> set maxmemory-policy to noeviction"];
    assert_report(&doctor(&[server.url()]).await, 1, &phrases);
    redlatch(&server.url(), &["run", "--allow-eviction", "job", "--", "true"]).await.success();
    server.run(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]).await;
    assert_report(&doctor(&[server.url()]).await, 0, &["ok eviction volatile-lru"]);
}

#[tokio::test]
async fn the_clocks_of_replicas_are_compared_too() {
    for topology in [Topology::Replicated, Topology::Sentinel, Topology::ReplicatedCluster] {
        let deployment = Deployment::start_with_clock_ahead(topology, &[], test_support::millis(4500)).await;
        let warning = format!("warn clocks {} is 4.", deployment.servers().last().unwrap().addr());
        // A cluster names a new replica only after some gossip.
        eventually("doctor warns of the clock", async || doctor(&deployment.urls()).await.out.contains(&warning)).await;
    }
}

#[tokio::test]
async fn missing_rights_are_named() {
    let server = Server::start().await.unwrap();
    for (rules, code, phrase) in [
        ("~lock:* &* +@all -zadd -hset", 77, "denied: HSET, ZADD -> ACL SETUSER <user> +hset +zadd"),
        ("~lock:* &* +@all -@scripting", 77, "denied: EVAL, EVALSHA"),
        ("~other:* &* +@all", 77, "-> ACL SETUSER <user> ~lock:*"),
        ("~lock:* +@all", 0, "warn pub/sub"),
        ("~lock:* &* +@all -subscribe", 0, "warn pub/sub"),
        ("~lock:* &* +@all -info -config", 0, "warn version INFO is not allowed"),
        ("~lock:* &* +@all off", 77, "refused the username or password"),
    ] {
        let report = doctor(&[user(&server, rules).await]).await;
        assert_report(&report, code, &[phrase]);
        assert!(!format!("{report:?}").contains("hunter2"));
    }
}

#[tokio::test]
async fn a_replica_and_a_dead_server_fail() {
    let deployment = Deployment::start(Topology::Replicated).await;
    let [master, replica] = deployment.servers() else { unreachable!() };
    assert_report(&doctor(&[master.url()]).await, 0, &["ok role master with 1 replica", "ok clocks"]);
    assert_report(&doctor(&[user(master, "~* &* +@all -wait").await]).await, 0, &["warn role", "no WAIT"]);
    assert_report(&doctor(&[replica.url()]).await, 69, &["FAIL role"]);
    replica.kill().await.unwrap();
    assert_report(&doctor(&[replica.url()]).await, 69, &["FAIL connection"]);
}

#[tokio::test]
async fn every_master_is_examined_on_every_topology() {
    for (topology, masters, phrase) in [
        (Topology::Cluster, 3, "ok pub/sub"),
        (Topology::Sentinel, 1, "ok pub/sub"),
        (Topology::Twemproxy, 1, "warn pub/sub"),
        (Topology::Redlock(3), 3, "warn independence"),
    ] {
        let deployment = Deployment::start(topology).await;
        let report = doctor(&deployment.urls()).await;
        assert_report(&report, 0, &["ok lock"]);
        for each in ["ok rights", "ok clock "] {
            assert_eq!(report.out.matches(each).count(), masters, "{report:#?}");
        }
        assert_report(&report, 0, &[phrase]);
    }
}

#[tokio::test]
async fn redlock_masters_must_be_different_servers_and_mostly_up() {
    let deployment = Deployment::start(Topology::Redlock(3)).await;
    let (servers, mut urls) = (deployment.servers(), deployment.urls());
    let alias = Relay::start(servers[0].addr()).unwrap();
    let report = doctor(&[urls[0].clone(), urls[1].clone(), alias.url()]).await;
    assert_report(&report, 1, &["FAIL independence", "are the same server", "warn uptime"]);

    servers[2].kill().await.unwrap();
    assert_report(&doctor(&urls).await, 69, &["FAIL connection", "ok quorum 2 of 3"]);
    urls.remove(0);
    assert_report(&doctor(&urls).await, 69, &["FAIL quorum 1 of 2"]);
}

#[tokio::test]
async fn plain_servers_in_a_cluster_url_fail() {
    let deployment = Deployment::start(Topology::Redlock(2)).await;
    let [one, other] = deployment.servers() else { unreachable!() };
    let report = doctor(&[format!("redis+cluster://{},{}", one.addr(), other.addr())]).await;
    assert_report(&report, 2, &["FAIL connection", "Redlock"]);
}

#[tokio::test]
async fn every_shard_is_examined_without_rights_to_cluster_or_info() {
    let cluster = Deployment::start(Topology::Cluster).await;
    for rules in ["-cluster", "-info", "-cluster -info"] {
        let mut url = String::new();
        for node in cluster.servers() {
            url = user(node, &format!("~lock:* &* +@all {rules}")).await;
        }
        let report = doctor(&[url]).await;
        assert_eq!((report.code, report.out.matches("ok rights").count()), (0, 3), "{rules}: {report:#?}");
    }
}

#[tokio::test]
async fn commands_are_tried_from_a_script() {
    for (command, code, phrase) in [("ZADD", 77, "FAIL rights denied: ZADD"), ("TIME", 77, "FAIL rights denied: TIME")]
    {
        let server = test_support::server_forbidding_in_scripts(command).await;
        assert_report(&doctor(&[server.url()]).await, code, &[phrase]);
    }
    let server = Server::start().await.unwrap();
    let url = test_support::rewriter::overwriting(server.addr(), "pcall('PUBLISH'", "pcall('SLAVEOF'").await;
    assert_report(&doctor(&[url]).await, 0, &["warn pub/sub", "not allowed from script"]);
}

#[tokio::test]
async fn a_hidden_eviction_policy_is_a_warning() {
    let server = Server::start().await.unwrap();
    let url = test_support::rewriter::overwriting(server.addr(), "maxmemory_policy:", "maxmemory_hidden:").await;
    assert_report(&doctor(&[url]).await, 0, &["warn eviction could not check"]);
}
