//! `run`: the command never outlasts the lock.

use nix::sys::signal::Signal;
use redlatch::testing::{Direction, Flow, Relay};
use test_support::{Raw, secs, within};

use super::*;

/// Prints its own process id and its child's. Only KILL ends them.
const STUBBORN: &str = "trap '' TERM; sleep 60 & trap 'echo term' TERM; echo $$ $!; wait; wait";

#[tokio::test]
async fn cut_off_from_redis_it_stops_the_group_before_anyone_else_is_granted() {
    let (server, client) = server_and_client().await;
    let relay = Relay::start(server.addr()).unwrap();
    let mut run = start_script(&relay.url(), "--ttl 2s", STUBBORN);
    let processes = run.processes().await;
    relay.set(Direction::Requests, Flow::Drop);
    let _guard = soon("the lock moves on", client.mutex("job").lock()).await.unwrap();
    assert!(have_ended(&processes));
    let ended = run.end().await;
    ended.assert_failure(70, "was lost, so the command was stopped");
    assert_eq!(ended.out, "term\n");
}

#[tokio::test]
async fn a_refused_renewal_stops_the_command_at_once() {
    let (server, client) = server_and_client().await;
    let mut run = start_script(&server.url(), "--ttl 9s --grace 300ms", STUBBORN);
    let processes = run.processes().await;
    assert!(client.force_release("job").await.unwrap());
    // The renewal is due after 3 s. Waiting for the lease to run low would take 7.7 s.
    let ended = within(secs(6), "it stops", run.end()).await;
    ended.assert_failure(70, "Redis does not have it");
    assert_eq!(ended.out, "term\n");
    assert!(have_ended(&processes));
}

#[tokio::test]
async fn a_command_that_heeds_term_has_its_grace_and_the_status_is_still_70() {
    let server = Server::start().await.unwrap();
    let script = "trap 'sleep 0.2; echo tidy; exit 0' TERM; echo ready; sleep 60 & wait";
    let mut run = start_script(&server.url(), "--ttl 4s", script);
    run.line().await;
    server.run(&["DEL", "lock:job"]).await;
    let ended = run.end().await;
    assert_eq!((ended.code, &*ended.out), (70, "tidy\n"));
}

#[tokio::test]
async fn a_broken_connection_does_not_disturb_the_command() {
    let (server, client) = server_and_client().await;
    let relay = Relay::start(server.addr()).unwrap();
    let mut run = start_script(&relay.url(), "--ttl 2s", "echo ready; cat");
    run.line().await;
    relay.cut();
    assert!(client.mutex("job").try_lock_for(secs(3)).await.unwrap().is_none());
    run.end().await.success();
}

#[tokio::test]
async fn killing_redlatch_kills_the_whole_group() {
    let server = Server::start().await.unwrap();
    let mut run = start_script(&server.url(), "--ttl 5m", STUBBORN);
    let processes = run.processes().await;
    nix::sys::signal::killpg(Pid::from_raw(run.id()), Signal::SIGKILL).unwrap();
    eventually("the group ends", async || have_ended(&processes)).await;
}

/// Otherwise a supervisor that is killed or frozen just after it starts the command would leave it unbounded.
#[tokio::test]
async fn the_command_does_not_begin_before_the_kill_switch_knows_of_it() {
    let supervisor = std::process::id().to_string();
    let helper = ["--block-signal=VTALRM", PROGRAM, "__start", &supervisor, "background", "echo", "begun"];
    let mut starter = Running::new(command("", "env").args(helper));
    assert!(tokio::time::timeout(secs(1), starter.line()).await.is_err());
    let is_helper =
        || std::fs::read(format!("/proc/{}/cmdline", starter.id())).unwrap().starts_with(PROGRAM.as_bytes());
    eventually("the helper runs", async || is_helper()).await;
    starter.signal(Signal::SIGVTALRM);
    assert_eq!(starter.end().await.success(), "begun\n");
}

#[tokio::test]
async fn while_redlatch_is_frozen_the_group_is_killed_before_the_lease_ends() {
    let (server, client) = server_and_client().await;
    let mut run = start_script(&server.url(), "--ttl 2s", STUBBORN);
    let processes = run.processes().await;
    run.signal(Signal::SIGSTOP);
    let guard = soon("the lock moves on", client.mutex("job").lock()).await.unwrap();
    assert!(have_ended(&processes));
    run.signal(Signal::SIGCONT);
    run.end().await.assert_failure(70, "its lease ran out");
    guard.release().await.unwrap();
}

#[tokio::test]
async fn what_the_command_leaves_behind_is_stopped_before_the_release() {
    let (server, client) = server_and_client().await;
    let mut run = start_script(&server.url(), "--grace 500ms", "trap '' TERM; sleep 60 & echo $!; exit 5");
    let processes = run.processes().await;
    let _guard = soon("the lock moves on", client.mutex("job").lock()).await.unwrap();
    assert!(have_ended(&processes));
    assert_eq!(run.end().await.code, 5);
}

#[tokio::test]
async fn a_command_that_finishes_keeps_its_status_if_the_release_fails() {
    let server = Server::start().await.unwrap();
    let mut run = start_script(&server.url(), "", "echo ready; cat");
    run.line().await;
    server.kill().await.unwrap();
    run.end().await.assert_failure(0, "the command has ended, but");
}

#[tokio::test]
async fn a_command_that_finishes_keeps_its_status_and_is_told_if_its_hold_is_gone() {
    let server = Server::start().await.unwrap();
    let mut run = start_script(&server.url(), "--ttl 10m", "echo ready; cat");
    run.line().await;
    server.run(&["DEL", "lock:job"]).await;
    run.end().await.assert_failure(0, "Redis does not have it");
}
