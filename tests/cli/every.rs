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

/// Makes the job's last start so much earlier.
async fn let_time_pass(server: &Server, span: std::time::Duration) {
    let record = &server.keys("*}:job:job").await[0];
    let [latest]: [String; 1] = server.query(&["ZRANGE", record, "-1", "-1"]).await;
    server.run(&["ZINCRBY", record, &format!("-{}", span.as_millis()), &latest]).await;
}

#[tokio::test]
async fn a_daily_call_runs_on_the_short_day_of_spring_and_one_that_is_only_late_does_not() {
    let server = Server::start().await.unwrap();
    let call = async || start_script(&server.url(), "--every 1d", "echo ran").end().await.success();
    assert_eq!(call().await, "ran\n");
    for (minutes, printed) in [(23 * 60, "ran\n"), (10, ""), (25 * 60 - 10, "ran\n"), (12 * 60, "")] {
        let_time_pass(&server, secs(minutes * 60)).await;
        assert_eq!(call().await, printed, "after {minutes} minutes");
    }
}

#[tokio::test]
async fn two_calls_half_a_second_apart_run_once_even_across_the_middle_of_a_period() {
    let server = Server::start().await.unwrap();
    let mut printed = String::new();
    let is_just_before_the_middle =
        async || (4500..4900).contains(&(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() % 10_000));
    eventually("the time has come", is_just_before_the_middle).await;
    for _ in 0..2 {
        printed += &start_script(&server.url(), "--every 10s", "echo ran").end().await.success();
        tokio::time::sleep(millis(500)).await;
    }
    assert_eq!(printed, "ran\n");
}

#[tokio::test]
async fn a_machine_that_cannot_start_the_command_leaves_the_period_to_another() {
    use std::os::unix::fs::PermissionsExt;

    let (server, dir) = (Server::start().await.unwrap(), tempfile::tempdir().unwrap());
    let script = |name: &str, text: &str, mode| {
        let path = dir.path().join(name);
        std::fs::write(&path, text).unwrap();
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(mode)).unwrap();
        path.display().to_string()
    };
    for (program, code) in [
        ("no-such-program".into(), 127),
        ("./no-such-script.sh".into(), 127),
        (script("plain", "#!/bin/sh\n", 0o644), 126),
        (dir.path().display().to_string(), 126),
        (script("interpreter", "#!/no/such/shell\n", 0o755), 127),
        (script("windows", "#!/bin/sh\r\n", 0o755), 127),
        (script("env", "#! /usr/bin/env no-such-language\n", 0o755), 127),
    ] {
        redlatch(&server.url(), &["run", "--every", "365d", "job", "--", &program])
            .await
            .assert_failure(code, "cannot run");
    }
    assert_eq!(start_script(&server.url(), PERIOD, "echo ran").end().await.success(), "ran\n");
}

#[tokio::test]
async fn the_target_must_be_named() {
    let server = Server::start().await.unwrap();
    let call = |args: &[&str]| {
        let mut command = command("", PROGRAM);
        command.env_remove("REDIS_URL").args(["run", "--every", "1s"]).args(args).args(["--", "echo", "ran"]);
        command
    };
    Running::new(&mut call(&["a"])).end().await.assert_failure(2, "--every needs --url");
    assert_eq!(Running::new(&mut call(&["b", "--url", &server.url()])).end().await.success(), "ran\n");
    assert_eq!(Running::new(call(&["c"]).env("REDLATCH_URL", server.url())).end().await.success(), "ran\n");
}

#[tokio::test]
async fn a_period_that_was_taken_as_a_tick_stays_taken() {
    let (server, client) = server_and_client().await;
    let began = SystemTime::now() - secs(23 * 60 * 60);
    assert!(client.job("job").run_tick(began, |_| async {}).await.is_ok());
    assert_eq!(start_script(&server.url(), "--every 1d", "echo ran").end().await.success(), "");
    let_time_pass(&server, secs(60 * 60)).await;
    assert_eq!(start_script(&server.url(), "--every 1d", "echo ran").end().await.success(), "ran\n");
}
