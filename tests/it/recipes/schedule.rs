//! What a job tells its caller, and a job that works out its ticks itself.

use std::cell::Cell;
use std::time::UNIX_EPOCH;

use futures_util::future::join_all;
use redlatch::Memory;
use redlatch::recipes::TickOutcome::{Ran, Skipped, TakenElsewhere};
use test_support::millis;
use tokio::time::sleep;

use super::*;

#[tokio::test]
async fn the_ticks_after_a_runner_has_died_are_skipped_and_not_taken_elsewhere() {
    let tick = |number| UNIX_EPOCH + secs(number);
    if let Some(args) = child::role("worker") {
        return drop(connect(&args[0]).await.job("report").run_tick(tick(1), work_for_parent).await);
    }
    let (server, client) = start().await;
    working_child(&server).await.kill();
    let offer = async |number| client.job("report").run_tick(tick(number), |_| async { 7 }).await.unwrap();
    assert_eq!([offer(1).await, offer(2).await], [TakenElsewhere, Skipped]);
    assert!(client.force_release("__redlatch:job:report").await.unwrap());
    assert_eq!([offer(2).await, offer(3).await], [TakenElsewhere, Ran(7)]);
}

#[tokio::test(start_paused = true)]
async fn replicas_run_each_period_once_through_errors_and_an_outage_until_they_shut_down() {
    let (memory, runs) = (Memory::new(), Cell::new(0));
    let clients = join_all([(); 3].map(async |()| Client::connect(memory.clone()).await.unwrap())).await;
    let work = async |_| {
        runs.set(runs.get() + 1);
        Err::<(), _>("every run fails")
    };
    let replicas = join_all(clients.iter().map(async |client| client.job("report").run_every(HOUR, work).await));
    let (ended, ()) = tokio::join!(replicas, async {
        sleep(millis(1)).await;
        assert_eq!(runs.get(), 1, "the present period runs at once");
        // The next period begins at some time within the hour.
        while runs.get() < 2 {
            sleep(secs(1)).await;
        }
        sleep(HOUR - secs(10)).await;
        memory.set_available(false);
        sleep(HOUR / 2).await;
        memory.set_available(true);
        sleep(10 * HOUR).await;
        join_all(clients.iter().map(Client::shutdown)).await;
    });
    assert!(ended.iter().all(Result::is_ok), "{ended:?}");
    assert_eq!(runs.get(), 2 + 11);
}

#[tokio::test(start_paused = true)]
async fn a_tick_that_is_taken_when_a_shutdown_begins_still_runs() {
    let memory = Memory::new();
    let [first, second] = [Client::connect(memory.clone()).await.unwrap(), Client::connect(memory).await.unwrap()];
    let (earlier, later) = (first.job("report"), second.job("report").wait_for_previous(HOUR));
    let (_, waited, ()) = tokio::join!(
        earlier.run_tick(UNIX_EPOCH + secs(1), |_| sleep(secs(10))),
        async {
            sleep(secs(1)).await;
            later.run_tick(UNIX_EPOCH + secs(2), |_| async { 7 }).await
        },
        async {
            sleep(secs(2)).await;
            second.shutdown().await;
        },
    );
    assert_eq!(waited.unwrap(), Ran(7));
}

#[tokio::test]
async fn on_redis_two_replicas_share_the_periods() {
    let ((server, first), runs) = (start().await, Cell::new(0_u32));
    let clients = [first, connect(&server.url()).await];
    let work = async |_| runs.set(runs.get() + 1);
    let replicas =
        join_all(clients.iter().map(async |client| client.job("report").run_every(millis(200), work).await.unwrap()));
    tokio::join!(replicas, async {
        eventually("some periods run", async || runs.get() >= 5).await;
        join_all(clients.iter().map(Client::shutdown)).await;
    });
    let record = &server.keys("*}:job:report").await[0];
    let ticks: Vec<(String, u64)> = server.query(&["ZRANGEBYSCORE", record, "0", "+inf", "WITHSCORES"]).await;
    assert!(ticks.len() >= runs.get() as usize && ticks.iter().all(|(_, tick)| tick % 200 == 0), "{ticks:?}");
}

#[tokio::test]
async fn a_period_that_cannot_be_kept_is_refused() {
    for (period, words) in [(Duration::ZERO, "the period must be"), (secs(1) / 3, "whole number of milliseconds")] {
        fails_saying(
            Client::in_memory().job("report").run_every(period, never_run).await,
            ErrorKind::InvalidInput,
            words,
        );
    }
}

#[cfg(feature = "blocking")]
#[test]
fn a_blocking_job_runs_each_period_until_its_client_shuts_down() {
    let (client, mut runs) = (redlatch::blocking::Client::connect(Memory::new()).unwrap(), 0);
    let (has_run_enough, enough) = std::sync::mpsc::channel();
    let closing = client.clone();
    std::thread::spawn(move || enough.recv().map(|()| closing.shutdown()));
    let work = |_| {
        runs += 1;
        if runs == 3 { has_run_enough.send(()) } else { Ok(()) }
    };
    client.job("report").run_every(millis(20), work).unwrap();
    assert!(runs >= 3);
}
