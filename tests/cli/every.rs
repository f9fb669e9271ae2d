//! `run --every`.

use std::time::SystemTime;

use test_support::{Raw, millis, secs};

use super::*;

/// So long that the test does not meet the end of one.
const PERIOD: &str = "--every 365d";

#[tokio::test]
async fn a_period_runs_once_however_many_call_and_even_if_it_fails() {
    let server = Server::start().await.unwrap();
    let calls = [(); 4].map(|()| start_script(&server.url(), PERIOD, "echo $REDLATCH_NAME ${#REDLATCH_FENCE}; exit 3"));
    let mut ended = futures_util::future::join_all(calls.map(Running::end)).await;
    ended.push(start_script(&server.url(), PERIOD, "echo late").end().await);
    let mut outcomes: Vec<_> = ended.iter().map(|it| (it.code, &*it.out, &*it.err)).collect();
    outcomes.sort();
    assert_eq!(outcomes, [[(0, "", ""); 4].as_slice(), &[(3, "job 16\n", "")]].concat());
}

#[tokio::test]
async fn no_period_is_skipped_when_calls_come_one_period_apart() {
    let server = Server::start().await.unwrap();
    for _ in 0..3 {
        assert_eq!(start_script(&server.url(), "--every 1s", "echo ran").end().await.success(), "ran\n");
        tokio::time::sleep(secs(1)).await;
    }
}

#[tokio::test]
async fn an_earlier_run_that_is_still_going_is_busy_or_is_waited_for() {
    let (server, client) = server_and_client().await;
    let mut first = start_script(&server.url(), "--every 1s", "echo began; read line");
    first.line().await;
    let began = SystemTime::now();
    start_script(&server.url(), "--no-wait", "echo by hand").end().await.assert_failure(75, "is busy");
    let after = async |span| eventually("a period passes", async || began.elapsed().unwrap() > span).await;
    after(millis(1100)).await;
    start_script(&server.url(), "--every 1s", "echo ran").end().await.assert_failure(75, "\"job\" is busy: held by");

    tokio::time::sleep(secs(1)).await;
    let mut patient = start_script(&server.url(), "--every 1s --wait 1m", "echo ran; cat");
    until_waiting(&client, "job", 1).await;
    // The second run begins in a later period than its own, and that one is then skipped too.
    tokio::time::sleep(secs(1)).await;
    assert_eq!(first.end().await.code, 1);
    assert_eq!(patient.line().await, "ran");
    start_script(&server.url(), "--every 1s", "echo ran").end().await.assert_failure(75, "is busy");
    assert_eq!(patient.end().await.success(), "");
}

#[tokio::test]
async fn the_command_is_stopped_in_good_order_when_the_lock_is_lost() {
    let server = Server::start().await.unwrap();
    let script = "trap 'echo stopping; exit' TERM; echo began; while :; do sleep 0.05; done";
    let mut run = start_script(&server.url(), &format!("{PERIOD} --ttl 6s"), script);
    run.line().await;
    server.run(&["DEL", "lock:job"]).await;
    assert_eq!(run.line().await, "stopping");
    run.end().await.assert_failure(70, "was lost");
}

#[tokio::test]
async fn what_does_not_go_with_a_period_is_refused() {
    for (options, complaint) in [
        ("--every 0", "from 1s"),
        ("--every 1m --read", "cannot be used"),
        ("--every 1m --min-hold 1m", "cannot be used"),
    ] {
        start_script("redis://127.0.0.1:1", options, "true").end().await.assert_failure(2, complaint);
    }
}
