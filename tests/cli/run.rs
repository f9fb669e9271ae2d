//! `run`: taking the lock, and what the command is given.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Instant;

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use redlatch::testing::Server;
use test_support::{Deployment, Raw, Topology, millis, secs};
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;

use super::*;

/// Holds the lock until its input is closed.
const HOLD: &str = "echo ${REDLATCH_FENCE-none}; cat";

#[tokio::test]
async fn the_command_gets_the_lock_its_fence_and_the_streams() {
    let (server, client) = server_and_client().await;
    let script = "echo $REDLATCH_NAME $REDLATCH_FENCE; cat; echo oh >&2; exit 3";
    let mut run = start_script(&server.url(), "", script);
    let told = run.line().await;
    let holder = client.inspect("job").await.unwrap().holders.remove(0);
    assert_eq!(told, format!("job {}", holder.fence.unwrap()));
    assert_eq!((holder.process.cast_signed(), &*holder.label), (run.id(), "sh"));
    run.child.stdin.as_mut().unwrap().write_all(b"input").await.unwrap();
    let ended = run.end().await;
    assert_eq!((ended.code, &*ended.out, &*ended.err), (3, "input", "oh\n"));
    assert!(!server.exists("lock:job").await);
}

#[tokio::test]
async fn arguments_reach_the_command_as_given() {
    let server = Server::start().await.unwrap();
    let args = ["run", "a name", "--", "printf", "[%s]", "a b", "$HOME;*", "", "--", "--help"];
    let mut args = args.map(OsStr::new).to_vec();
    args.push(OsStr::from_bytes(b"\xff"));
    let out = redlatch(&server.url(), &args).await.success();
    assert_eq!(out, "[a b][$HOME;*][][--][--help][\u{fffd}]");
}

#[tokio::test]
async fn a_command_that_cannot_run_or_is_killed_has_the_status_that_a_shell_gives() {
    let server = Server::start().await.unwrap();
    let url = server.url();
    let missing = redlatch(&url, &["run", "job", "--", "no-such-program"]).await;
    missing.assert_failure(127, "cannot run \"no-such-program\"");
    let directory = redlatch(&url, &["run", "job", "--", "/"]).await;
    directory.assert_failure(126, "cannot run \"/\"");
    assert_eq!(start_script(&url, "", "kill -KILL $$").end().await.code, 137);
    assert!(!server.exists("lock:job").await);
}

#[tokio::test]
async fn runs_exclude_each_other_with_rising_fences_on_every_topology() {
    use Topology::*;
    for topology in [Standalone, Sentinel, Cluster, Redlock(3), Twemproxy] {
        let deployment = Deployment::start(topology).await;
        let urls = deployment.urls();
        let options: String = urls.iter().map(|url| format!("--url {url} ")).collect();
        let directory = tempfile::tempdir().unwrap();
        let script = format!(
            "cd {:?} && mkdir inside && echo $REDLATCH_FENCE >>log && sleep 0.05 && rmdir inside",
            directory.path()
        );
        for ended in join_all((0..4).map(|_| start_script(&urls[0], &options, &script).end())).await {
            ended.success();
        }
        let log = std::fs::read_to_string(directory.path().join("log")).unwrap();
        let fences: Vec<u64> = log.lines().map(|line| line.parse().unwrap()).collect();
        assert!(fences.len() == 4 && fences.is_sorted_by(|a, b| a < b), "{topology:?}: {log}");
    }
}

#[tokio::test]
async fn a_lock_that_was_waited_for_is_renewed_while_the_command_runs() {
    let (server, client) = server_and_client().await;
    let guard = client.mutex("job").lock().await.unwrap();
    let mut run = start_script(&server.url(), "--ttl 2s", HOLD);
    until_waiting(&client, "job", 1).await;
    drop(guard);
    run.line().await;
    assert!(client.mutex("job").try_lock_for(secs(5)).await.unwrap().is_none());
    run.end().await.success();
}

#[tokio::test]
async fn busy_is_75_or_the_code_asked_for() {
    let (server, client) = server_and_client().await;
    let _guard = client.mutex("job").label("nightly").lock().await.unwrap();
    let run = |options| start_script(&server.url(), options, "echo ran").end();
    let holder = format!("is busy: held by process {}", std::process::id());
    run("--no-wait").await.assert_failure(75, &holder);
    run("--wait 0 --busy-exit-code 9").await.assert_failure(9, "(nightly)");
    assert_eq!(run("--no-wait --busy-exit-code 0").await.success(), "");

    let started = Instant::now();
    let waited = run("--wait 700ms").await;
    assert!(started.elapsed() >= millis(700));
    waited.assert_failure(75, &holder);
    assert!(!waited.err.contains("waiting"), "only a terminal is told");
    assert_eq!(client.inspect("job").await.unwrap().waiters, []);
}

#[tokio::test]
async fn a_wait_that_cannot_end_is_explained() {
    let server = Server::start().await.unwrap();
    server.run(&["SET", "job", "data"]).await;
    let ended = start_script(&server.url(), "--prefix= --wait 2s", "true").end().await;
    ended.assert_failure(75, "waiting for \"job\", held by a string key that is not redlatch's and never expires");
}

#[tokio::test]
async fn a_signal_ends_the_wait_and_gives_up_the_place() {
    let (server, client) = server_and_client().await;
    let _guard = client.mutex("job").lock().await.unwrap();
    for (signal, code) in [(Signal::SIGINT, 130), (Signal::SIGTERM, 143)] {
        let run = start_script(&server.url(), "", "echo ran");
        until_waiting(&client, "job", 1).await;
        run.signal(signal);
        let ended = run.end().await;
        assert_eq!((ended.code, &*ended.out), (code, ""));
        assert_eq!(client.inspect("job").await.unwrap().waiters, []);
    }
}

#[tokio::test]
async fn each_kind_admits_whom_it_should() {
    let server = Server::start().await.unwrap();
    for (holders, refused, fenced) in [
        (&["--read", "--read"][..], "--write", false),
        (&["--write"], "--read", true),
        (&["--limit 2", "--limit 2"], "--limit 2", false),
        (&["--owner a", "--owner a"], "--owner b", true),
        (&["--fair"], "", true),
    ] {
        let mut runs = Vec::new();
        for options in holders {
            let mut run = start_script(&server.url(), options, HOLD);
            assert_eq!(run.line().await != "none", fenced, "{options}");
            runs.push(run);
        }
        let late = start_script(&server.url(), &format!("--no-wait {refused}"), "true");
        late.end().await.assert_failure(75, "busy");
        for run in runs {
            run.end().await.success();
        }
    }
}

#[tokio::test]
async fn a_shared_lock_hides_the_fence_of_an_outer_run() {
    let server = Server::start().await.unwrap();
    let inner = [PROGRAM, "run", "--read", "inner", "--", "sh", "-c", HOLD];
    let args = [&["run", "outer", "--"][..], &inner].concat();
    assert_eq!(redlatch(&server.url(), &args).await.success(), "none\n");
}

#[tokio::test]
async fn min_hold_keeps_the_lock_after_a_quick_command() {
    let server = Server::start().await.unwrap();
    let run = || start_script(&server.url(), "--no-wait --min-hold 5m", "echo ran").end();
    assert_eq!(run().await.success(), "ran\n");
    let left: u64 = server.query(&["PTTL", "lock:job"]).await;
    assert!((240_000..=300_001).contains(&left), "{left}");
    run().await.assert_failure(75, "busy");
}

#[tokio::test]
async fn signals_reach_the_whole_group_and_the_lock_is_kept_until_it_ends() {
    let server = Server::start().await.unwrap();
    for name in ["HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "WINCH"] {
        let inner = format!("trap \"echo inner; exit\" {name}; echo ready; while :; do sleep 0.05; done");
        let script = format!("ulimit -c 0; trap 'echo outer' {name}; sh -c '{inner}'; cat; exit 4");
        let mut run = start_script(&server.url(), "", &script);
        run.line().await;
        run.signal(format!("SIG{name}").parse().unwrap());
        assert_eq!([run.line().await, run.line().await], ["inner", "outer"]);
        assert!(server.exists("lock:job").await);
        assert_eq!(run.end().await.code, 4, "{name}");
        assert!(!server.exists("lock:job").await);
    }
}

#[tokio::test]
async fn under_nohup_a_hangup_ends_neither_the_wait_nor_the_command() {
    let (server, client) = server_and_client().await;
    let guard = client.mutex("job").lock().await.unwrap();
    let args = [PROGRAM, "run", "job", "--", "sh", "-c", "kill -HUP $$; echo alive"];
    let run = Running::new(command(&server.url(), "nohup").args(args));
    until_waiting(&client, "job", 1).await;
    run.signal(Signal::SIGHUP);
    // Time for it to do harm.
    sleep(millis(200)).await;
    drop(guard);
    assert_eq!(run.end().await.success(), "alive\n");
}

#[tokio::test]
async fn a_run_that_is_killed_keeps_the_lock_for_its_least_hold() {
    for topology in [Topology::Standalone, Topology::Redlock(3)] {
        let deployment = Deployment::start(topology).await;
        let urls: String = deployment.urls().iter().map(|url| format!(" --url {url}")).collect();
        // On Redlock that is all of max_ttl.
        let mut run = start_script(&deployment.urls()[0], &format!("--ttl 2s --min-hold 60s {urls}"), HOLD);
        run.line().await;
        run.signal(Signal::SIGKILL);
        assert_eq!(run.end().await.code, 137);
        let holders = deployment.builder().connect().await.unwrap().inspect("job").await.unwrap().holders;
        assert!((secs(50)..=secs(60)).contains(&holders[0].time_left), "{holders:?}");
    }
}

#[tokio::test]
async fn a_command_keeps_its_lock_through_a_restart() {
    let (server, client) = server_and_client().await;
    let mut running = start_script(&server.url(), "", "echo holding; read line");
    assert_eq!(running.line().await, "holding");
    server.restart().await.unwrap();
    assert!(client.mutex("job").try_lock().await.unwrap().is_none());
    tokio::io::AsyncWriteExt::write_all(running.child.stdin.as_mut().unwrap(), b"\n").await.unwrap();
    assert_eq!(running.end().await.err, "");
}
