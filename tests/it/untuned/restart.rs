//! A master is killed and started again, empty or from an older snapshot.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::try_join_all;
use redlatch::LossReason;
use redlatch::recipes::Writes;
use redlatch::testing::{Direction, Flow, Relay};
use test_support::{lasting_proxy, relayed, server_and_client};

use super::*;

const ONLY_IN_A_SURVEY: &str = "return 'unfit TIME";

async fn every_hold_outlasts_a_restart(topology: Topology) {
    let deployment = Deployment::start(topology).await;
    let (holder, rival) = (connect(deployment.builder()).await, connect(deployment.builder()).await);
    let holdings = Holdings::take(&holder, "").await;
    for server in deployment.servers() {
        server.restart().await.unwrap();
    }
    eventually("the rival is answered", async || rival.health().await.is_up()).await;
    holdings.are_kept_from(&rival).await;
}

#[tokio::test]
async fn every_hold_outlasts_a_restart_of_one_server() {
    every_hold_outlasts_a_restart(Topology::Standalone).await;
}

#[tokio::test]
async fn every_hold_outlasts_a_restart_behind_a_pool() {
    every_hold_outlasts_a_restart(Topology::Pool).await;
}

#[tokio::test]
async fn every_hold_outlasts_a_restart_of_a_cluster() {
    every_hold_outlasts_a_restart(Topology::Cluster).await;
}

#[tokio::test]
async fn every_hold_outlasts_a_restart_behind_twemproxy() {
    every_hold_outlasts_a_restart(Topology::Twemproxy).await;
}

#[tokio::test]
async fn every_hold_outlasts_a_restart_behind_a_proxy_that_keeps_its_connections() {
    let server = Server::start().await.unwrap();
    let url = format!("redis://{}", lasting_proxy(server.addr()).await);
    let (holder, rival) = (connect(Client::builder(&url)).await, connect(Client::builder(&url)).await);
    let holdings = Holdings::take(&holder, "").await;
    server.restart().await.unwrap();
    holdings.are_kept_from(&rival).await;
}

#[tokio::test]
async fn a_client_that_connects_while_a_shard_is_down_keeps_that_shards_grace() {
    let deployment = Deployment::start(Topology::Twemproxy).await;
    let shard = deployment.server_of("lock:job").await;
    shard.kill().await.unwrap();
    let early = connect(deployment.builder()).await;
    let restarted = Instant::now();
    shard.restart().await.unwrap();
    // Another client is the first to find the new run, and to load the script there.
    let other = deployment.builder().connect_lazy().unwrap();
    eventually("the shard answers", async || other.inspect("job").await.is_ok()).await;
    let _held = take(&early.mutex("job")).await;
    assert!(restarted.elapsed() >= secs(2), "a holder would have had no time to reclaim its lock");
}

#[tokio::test]
async fn a_new_run_has_a_grace_even_if_the_survey_ahead_of_its_first_script_fails() {
    let server = Server::start().await.unwrap();
    let restarted = Instant::now();
    server.restart().await.unwrap();
    let spoils_surveys = test_support::rewriter::overwriting(server.addr(), ONLY_IN_A_SURVEY, "spoil").await;
    let _held = take(&connect(Client::builder(spoils_surveys)).await.mutex("job")).await;
    assert!(restarted.elapsed() >= secs(2), "a holder would have had no time to reclaim its lock");
}

#[tokio::test]
async fn a_promoted_server_has_a_grace_even_if_the_survey_ahead_of_its_first_script_fails() {
    let (server, former_master) = (Server::start().await.unwrap(), Server::start().await.unwrap());
    let spoils_next_survey = Arc::new(AtomicBool::new(false));
    let spoils = spoils_next_survey.clone();
    let url = test_support::rewriter::rewriter(server.addr(), Duration::ZERO, move |bytes| {
        let start = bytes.windows(ONLY_IN_A_SURVEY.len()).position(|text| text == ONLY_IN_A_SURVEY.as_bytes());
        if let Some(start) = start.filter(|_| spoils.swap(false, Relaxed)) {
            bytes[start] = b'!';
        }
    });
    let client = connect(Client::builder(url.await)).await;
    server.run(&["REPLICAOF", "127.0.0.1", &former_master.addr().port().to_string()]).await;
    server.run(&["REPLICAOF", "NO", "ONE"]).await;
    let promoted = Instant::now();
    spoils_next_survey.store(true, Relaxed);
    let _held = take(&client.mutex("job")).await;
    assert!(!spoils_next_survey.load(Relaxed), "no survey was spoiled");
    assert!(promoted.elapsed() >= GRACE, "a holder would have had no time to reclaim its lock");
}

#[tokio::test]
async fn holds_displace_the_older_ones_that_a_snapshot_brings_back() {
    let (server, holder) = server_and_client().await;
    let rival = connect(Client::builder(server.url())).await;
    let mut earlier = Vec::new();
    for name in ["mutex", "reentrant", "write", "read", "permits", "one-of-two"] {
        earlier.push(take(&rival.mutex(name)).await);
    }
    server.run(&["SAVE"]).await;
    try_join_all(earlier.into_iter().map(|guard| guard.release())).await.unwrap();
    let holdings = Holdings::take(&holder, "").await;
    server.restart().await.unwrap();
    assert!(server.exists("lock:permits").await);
    holdings.are_kept_from(&rival).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn ten_thousand_holds_outlast_a_restart() {
    let (server, holder) = server_and_client().await;
    let guards = try_join_all(names(10_000).iter().map(|name| holder.mutex(name).lock())).await.unwrap();
    server.restart().await.unwrap();
    connect(Client::builder(server.url())).await;
    assert_eq!(lock_keys(&server).await.len(), 10_000);
    assert!(guards.iter().all(|guard| guard.is_held()));
}

#[tokio::test]
async fn calls_wait_out_the_grace_and_neither_fail_nor_say_busy() {
    let (server, client) = server_and_client().await;
    let restarting = Instant::now();
    server.restart().await.unwrap();
    let attempt = async { client.mutex("free").try_lock().await.unwrap().map(|_| restarting.elapsed()) };
    let bounded = async { client.mutex("also").try_lock_for(millis(10)).await.unwrap().map(|_| restarting.elapsed()) };
    let submission = async { submits(&client, "form").await.then(|| restarting.elapsed()) };
    let connection = async { Client::connect(server.url()).await.ok().map(|_| restarting.elapsed()) };
    for took in <[_; 4]>::from(tokio::join!(attempt, bounded, submission, connection)) {
        assert!(took >= Some(GRACE), "{took:?}");
    }
    assert_eq!(cached(&client, "page", "loaded").await, "loaded");
}

#[tokio::test]
async fn a_waiter_keeps_waiting_through_a_restart() {
    let (server, holder) = server_and_client().await;
    let held = take(&holder.mutex("job")).await;
    let waiter = queue_up(&connect(Client::builder(server.url())).await, "job").await;
    server.restart().await.unwrap();
    connect(Client::builder(server.url())).await;
    hand_over(held, waiter).await.release().await.unwrap();
}

#[tokio::test]
async fn a_grant_that_is_only_heard_of_after_a_restart_leaves_no_waiter_behind() {
    let server = Server::start().await.unwrap();
    let (relay, client) = relayed(&server).await;
    relay.set(Direction::Replies, Flow::Drop);
    let asking = tokio::spawn(client.mutex("job").lock());
    eventually("the lock is granted", async || server.exists("lock:job").await).await;
    server.run(&["SAVE"]).await;
    server.restart().await.unwrap();
    relay.restore();
    soon("the grant", asking).await.unwrap().unwrap().release().await.unwrap();
    assert!(!server.exists("lock:job").await);
}

#[tokio::test]
async fn a_holder_can_commit_and_extend_just_after_a_restart() {
    let (server, holder) = server_and_client().await;
    let (writer, stayer) = (take(&holder.mutex("writer")).await, take(&holder.mutex("stayer")).await);
    server.restart().await.unwrap();
    let (committed, extended) =
        tokio::join!(writer.commit(Writes::new().increment("sold", 1)), stayer.extend_to(secs(90)));
    assert_eq!(committed.unwrap().sums, [1]);
    extended.unwrap();
    assert!(server.query::<u64>(&["TTL", "lock:stayer"]).await > 60);
}

#[tokio::test]
async fn a_release_in_the_grace_reports_no_loss_even_before_its_min_hold() {
    let server = Server::start().await.unwrap();
    let (relay, holder) = relayed(&server).await;
    let (plain, lingering) = (take(&holder.mutex("plain")).await, take(&holder.mutex("job").min_hold(secs(60))).await);
    relay.refuse();
    server.restart().await.unwrap();
    // Both releases begin before the holder can put anything back.
    let (plain, lingering, ()) = tokio::join!(biased; plain.release(), lingering.release(), async { relay.restore() });
    plain.unwrap();
    lingering.unwrap();
}

#[tokio::test]
async fn a_holder_that_misses_the_grace_has_lost_even_a_lock_that_is_free() {
    let server = Server::start().await.unwrap();
    let (relay, holder) = relayed(&server).await;
    let guard = take(&holder.mutex("job")).await;
    relay.refuse();
    server.restart().await.unwrap();
    connect(Client::builder(server.url())).await;
    relay.restore();
    assert_eq!(within(secs(5), "the loss", guard.lost()).await, LossReason::Refused);
    assert!(!server.exists("lock:job").await);
}

#[tokio::test]
async fn a_holder_notices_a_silent_connection_within_the_grace() {
    let server = Server::start().await.unwrap();
    let front = lasting_proxy(server.addr()).await;
    let relay = Relay::start(front).unwrap();
    let guard = take(&connect(Client::builder(relay.url())).await.mutex("job")).await;
    relay.set_open(Direction::Both, Flow::Drop);
    server.restart().await.unwrap();
    assert!(connect(Client::builder(server.url())).await.mutex("job").try_lock().await.unwrap().is_none());
    assert!(guard.is_held());
}

#[tokio::test]
async fn an_idle_retained_lock_is_not_put_back() {
    let (server, holder) = server_and_client().await;
    let (retained, _busy) = (holder.mutex("job").retain_for(secs(60)), take(&holder.mutex("other")).await);
    take(&retained).await.release().await.unwrap();
    assert!(server.exists("lock:job").await);
    server.restart().await.unwrap();
    let rival = connect(Client::builder(server.url())).await;
    let _held = rival.mutex("job").try_lock().await.unwrap().expect("a free lock");
    assert!(retained.try_lock().await.unwrap().is_none());
}

#[tokio::test]
async fn the_grace_can_be_changed_and_binds_every_client() {
    let server = Server::start().await.unwrap();
    server.restart().await.unwrap();
    let hasty = connect(Client::builder(server.url()).restart_grace(Duration::ZERO)).await;
    assert!(hasty.mutex("job").try_lock().await.unwrap().is_some());
    assert_eq!(server.keys("*:run").await, [""; 0]);

    let (began, long) = (Instant::now(), GRACE * 3 / 2);
    let careful = tokio::spawn(Client::builder(server.url()).restart_grace(long).connect());
    eventually("the grace begins", async || server.keys("*:run").await.len() == 1).await;
    assert!(hasty.mutex("other").try_lock().await.unwrap().is_some());
    assert!(began.elapsed() >= long);
    careful.await.unwrap().unwrap();
}

#[cfg(feature = "blocking")]
#[tokio::test]
async fn a_blocking_holder_outlasts_a_restart() {
    let (server, rival) = server_and_client().await;
    let url = server.url();
    let lock = move || redlatch::blocking::Client::connect(url).unwrap().mutex("job").lock().unwrap();
    let guard = tokio::task::spawn_blocking(lock).await.unwrap();
    server.restart().await.unwrap();
    assert!(rival.mutex("job").try_lock().await.unwrap().is_none());
    tokio::task::spawn_blocking(move || guard.release()).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_result_is_stored_although_a_snapshot_brings_back_an_earlier_attempt() {
    let server = Server::start().await.unwrap();
    let (relay, client) = relayed(&server).await;
    let form = client.idempotent("form");
    let failing = async |_| {
        server.run(&["SAVE"]).await;
        Err::<String, ()>(())
    };
    assert_eq!(form.run(failing).await.unwrap(), Err(()));
    // It misses the grace, so its own hold is not there when its result arrives.
    let succeeding = async |_| {
        relay.refuse();
        server.restart().await.unwrap();
        connect(Client::builder(server.url())).await;
        relay.restore();
        Ok::<_, ()>(String::from("done"))
    };
    assert_eq!(form.run(succeeding).await.unwrap(), Ok(Submission::Ran("done".into())));
    assert!(!submits(&client, "form").await);
}
