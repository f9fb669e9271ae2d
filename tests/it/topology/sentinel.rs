//! A master that Sentinel replaces.

use redlatch::testing::Server;
use redlatch::{Client, ErrorKind};
use test_support::{Deployment, MASTER_NAME, Raw, Topology, eventually, eventually_within, secs, soon, within};
use tokio::time::sleep;

use super::checks::*;

#[derive(Clone, Copy)]
enum Failover {
    Forced,
    Crash,
    Freeze,
}

/// Returns as soon as the first sentinel names the replica.
async fn fail_over(deployment: &Deployment, how: Failover) -> &Server {
    let [master, replica] = deployment.servers() else { unreachable!() };
    match how {
        Failover::Forced => {
            let sentinel = &deployment.sentinels()[0];
            let force = async || sentinel.try_query::<()>(&["SENTINEL", "FAILOVER", MASTER_NAME]).await.is_ok();
            eventually("the sentinel has a replica to promote", force).await;
        }
        Failover::Crash | Failover::Freeze => {
            deployment.arm_failover().await;
            if matches!(how, Failover::Crash) { master.kill().await } else { master.pause().await }.unwrap();
        }
    }
    eventually_within(secs(60), "the failover", async || deployment.server_of("").await.addr() == replica.addr()).await;
    replica
}

async fn holders_and_waiters_are_carried_over(how: Failover) {
    let deployment = Deployment::start(Topology::Sentinel).await;
    let a = connect(deployment.builder().ttl(secs(120))).await;
    let b = connect(deployment.builder().outage_limit(secs(120))).await;
    let held = take(&a.mutex("job")).await;
    let waiter = queue_up(&b, "job").await;
    eventually("the lock is replicated", async || deployment.servers()[1].exists("lock:job").await).await;

    let master = fail_over(&deployment, how).await;
    eventually_within(secs(1), "the client follows", async || !master.keys("*:run").await.is_empty()).await;
    let _probe = within(secs(3), "a grant after the grace", a.mutex("probe").try_lock()).await.unwrap();
    assert!(master.exists("lock:probe").await);
    held.extend_to(secs(200)).await.unwrap();
    assert!(master.query::<u64>(&["TTL", "lock:job"]).await > 120);
    listened_to(master, "CHANNELS").await;
    let _next = hand_over(held, waiter).await;
    assert!(master.exists("lock:job").await);
}

#[tokio::test]
async fn a_forced_failover_is_followed_within_a_second() {
    holders_and_waiters_are_carried_over(Failover::Forced).await;
}

#[tokio::test]
async fn a_crash_is_followed_within_a_second() {
    holders_and_waiters_are_carried_over(Failover::Crash).await;
}

#[tokio::test]
async fn a_frozen_master_is_left_within_a_second() {
    holders_and_waiters_are_carried_over(Failover::Freeze).await;
}

#[tokio::test]
async fn renewal_goes_on_at_the_new_master() {
    let deployment = Deployment::start(Topology::Sentinel).await;
    let held = take(&connect(deployment.builder()).await.mutex("job").ttl(secs(4))).await;
    eventually("the lock is replicated", async || deployment.servers()[1].exists("lock:job").await).await;
    let master = fail_over(&deployment, Failover::Forced).await;
    sleep(secs(5)).await;
    assert!(held.is_held() && master.exists("lock:job").await);
}

#[tokio::test]
async fn a_holder_puts_back_a_lock_that_the_failover_lost_and_fences_rise() {
    let deployment = Deployment::start(Topology::Sentinel).await;
    let client = connect(deployment.builder()).await;
    let held = take(&client.mutex("job").ttl(secs(9))).await;
    let replica = &deployment.servers()[1];
    eventually("the lock is replicated", async || replica.exists("lock:job").await).await;
    replica.run(&["CONFIG", "SET", "replica-read-only", "no"]).await;
    replica.run(&["FLUSHALL"]).await;

    fail_over(&deployment, Failover::Forced).await;
    let waiter = queue_up(&connect(deployment.builder()).await, "job").await;
    assert!(replica.exists("lock:job").await);
    let _next = hand_over(held, waiter).await;
}

#[tokio::test]
async fn one_living_sentinel_is_enough_and_none_is_needed_later() {
    let deployment = Deployment::start(Topology::Sentinel).await;
    let sentinels = deployment.sentinels();
    sentinels[0].pause().await.unwrap();
    sentinels[1].kill().await.unwrap();
    let client = connect(deployment.builder()).await;
    take(&client.mutex("job")).await.release().await.unwrap();

    sentinels[2].kill().await.unwrap();
    deployment.servers()[0].run(&["CLIENT", "KILL", "TYPE", "normal"]).await;
    take(&client.mutex("job")).await.release().await.unwrap();
    assert_eq!(refusal(deployment.builder()).await.kind(), ErrorKind::Unavailable);
}

#[tokio::test]
async fn sentinels_and_data_nodes_have_their_own_credentials() {
    let deployment = Deployment::start(Topology::Sentinel).await;
    let master = &deployment.servers()[0];
    add_user(master, "~* &* +@all").await;
    for sentinel in deployment.sentinels() {
        sentinel.run(&["ACL", "SETUSER", "watcher", "on", ">p@ss&word", "&*", "+@all"]).await;
        sentinel.run(&["ACL", "SETUSER", "default", "off"]).await;
    }
    master.run(&["ACL", "SETUSER", "default", "off"]).await;
    let url = as_user(&deployment.urls()[0]);
    let with = |url: &str, password| format!("{url}/2?sentinel_username=watcher&sentinel_password={password}");

    let client = connect(Client::builder(with(&url, "p%40ss%26word"))).await;
    let _held = take(&client.mutex("job")).await;
    assert!(as_user(&format!("{}/2", master.url())).exists("lock:job").await);

    let wrong_for_data = with(&url.replace("secret", "hunter2"), "p%40ss%26word");
    for url in [with(&url, "hunter2"), wrong_for_data, url.clone()] {
        let error = refusal(Client::builder(url)).await;
        assert_error(&error, ErrorKind::Denied, "password");
        assert_hidden("hunter2", &error);
    }
}

#[tokio::test]
async fn a_url_that_names_the_wrong_thing_says_so() {
    let deployment = Deployment::start(Topology::Sentinel).await;
    let cases = [
        (deployment.urls()[0].replace(MASTER_NAME, "mian"), "no master named \"mian\""),
        (deployment.sentinels()[0].url(), "is a Sentinel"),
        (format!("redis+sentinel://{}/{MASTER_NAME}", deployment.servers()[0].addr()), "not a Sentinel"),
    ];
    for (url, words) in cases {
        let error = soon("the refusal", Client::connect(url)).await.unwrap_err();
        assert_error(&error, ErrorKind::InvalidInput, words);
    }
}

#[tokio::test]
async fn a_sentinel_that_came_back_is_redialled_promptly_when_it_goes_again() {
    let deployment = Deployment::start(Topology::Sentinel).await;
    let relay = redlatch::testing::Relay::start(deployment.sentinels()[0].addr()).unwrap();
    let client = connect(Client::builder(format!("redis+sentinel://{}/{MASTER_NAME}", relay.addr()))).await;
    // An idle client does not ask.
    let _held = take(&client.mutex("job")).await;
    let asked = || relay.received(redlatch::testing::Direction::Requests);
    let mut gaps = Vec::new();
    for _ in 0..11 {
        // The second request from now follows an answer.
        for _ in 0..2 {
            let before = asked();
            eventually("the sentinel is asked", async || asked() > before).await;
        }
        relay.cut();
        let (before, cut) = (asked(), std::time::Instant::now());
        eventually("the sentinel is redialled", async || asked() > before).await;
        gaps.push(cut.elapsed());
    }
    // The loss is seen at the next poll, after 500 ms. A pause that had kept growing would add 250 ms or more.
    assert!(gaps[8..].iter().any(|gap| gap.as_millis() < 700), "{gaps:?}");
}
