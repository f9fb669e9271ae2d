//! Processes that leave the command's group or session are kept within the lease too.

use super::*;

/// Each worker ignores TERM and prints its id. `timeout` makes a group of its own, and `setsid` a session.
const WORKERS: [&str; 3] = [
    r#"timeout 300 sh -c 'trap "" TERM; echo $$; exec sleep 300'; true"#,
    r#"(setsid sh -c 'trap "" TERM; echo $$; exec sleep 300' &); sleep 300"#,
    r#"setsid env -i /bin/sh -c '(trap "" TERM; exec sh -c "echo \$\$; exec sleep 300") & wait'; true"#,
];

#[tokio::test]
async fn every_descendant_has_ended_before_the_next_holder_is_granted() {
    let (server, client) = server_and_client().await;
    for script in WORKERS {
        let mut run = start_script(&server.url(), "--grace 200ms", script);
        let worker = run.processes().await;
        run.signal(Signal::SIGTERM);
        let guard = soon("the next holder", client.mutex("job").lock()).await.unwrap();
        assert!(have_ended(&worker), "{script}");
        guard.release().await.unwrap();
        assert_eq!(run.end().await.code, 128 + Signal::SIGTERM as i32);
    }
}

#[tokio::test]
async fn a_forced_release_stops_every_descendant() {
    let (server, client) = server_and_client().await;
    for script in WORKERS {
        let mut run = start_script(&server.url(), "--ttl 3s --grace 200ms", script);
        let worker = run.processes().await;
        assert!(client.force_release("job").await.unwrap());
        run.end().await.assert_failure(70, "was lost");
        assert!(have_ended(&worker), "{script}");
    }
}

#[tokio::test]
async fn so_does_the_helper_when_redlatch_is_killed_or_stopped() {
    for (script, signal) in
        [(WORKERS[0], Signal::SIGKILL), (WORKERS[1], Signal::SIGKILL), (WORKERS[2], Signal::SIGSTOP)]
    {
        let (server, client) = server_and_client().await;
        let mut run = start_script(&server.url(), "--ttl 3s", script);
        let worker = run.processes().await;
        run.signal(signal);
        let _guard = soon("the next holder", client.mutex("job").lock()).await.unwrap();
        assert!(have_ended(&worker), "{signal}: {script}");
    }
}

#[tokio::test]
async fn a_timeout_bounds_the_run_and_frees_the_lock() {
    let (server, client) = server_and_client().await;
    let mut run = start_script(&server.url(), "--timeout 1s --grace 200ms", WORKERS[0]);
    let worker = run.processes().await;
    run.end().await.assert_failure(124, "longer than the --timeout");
    assert!(have_ended(&worker) && client.mutex("job").try_lock().await.unwrap().is_some());
    assert_eq!(start_script(&server.url(), "--timeout 1m", "echo ran").end().await.success(), "ran\n");
    start_script(&server.url(), "--timeout 0", "true").end().await.assert_failure(2, "more than zero");
}

#[tokio::test]
async fn a_child_that_redlatch_had_before_the_command_is_left_alone() {
    let (server, _client) = server_and_client().await;
    let script = r#"sleep 300 >/dev/null 2>&1 & echo $!; exec "$0" run --grace 200ms job -- true"#;
    let mut run = Running::new(command(&server.url(), "sh").args(["-c", script, PROGRAM]));
    let sidecar = run.processes().await;
    run.end().await.success();
    assert!(!have_ended(&sidecar));
    kill(Pid::from_raw(sidecar[0]), Signal::SIGKILL).unwrap();
}
