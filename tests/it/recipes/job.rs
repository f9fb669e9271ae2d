use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{SystemTime, UNIX_EPOCH};

use futures_util::future::join_all;
use redlatch::recipes::Job;
use test_support::millis;
use tokio::time::{sleep, timeout};

use super::*;

on_each_store! {
    a_tick_stays_taken_whatever_becomes_of_its_run_and_runs_never_overlap,
    a_fast_clock_blocks_no_other_tick_and_a_wild_one_is_refused,
}

fn tick(number: u64) -> SystemTime {
    UNIX_EPOCH + secs(number)
}

pub(super) async fn runs(job: &Job, number: u64) -> bool {
    soon("a tick", job.run_tick(tick(number), |_| async {})).await.unwrap().into_output().is_some()
}

#[tokio::test]
async fn five_skewed_replicas_run_each_tick_once_however_short_or_long() {
    const PERIOD: Duration = millis(50);
    if let Some(args) = child::role("replica") {
        let url = &*args[0];
        let job = connect(url).await.job("report").wait_for_previous(Duration::MAX);
        child::say("ready");
        sleep(millis(child::hear().await.parse().unwrap())).await;
        for number in 0..20 {
            let work = |_| async move {
                assert_eq!(url.query::<u32>(&["INCR", "running"]).await, 1);
                url.run(&["RPUSH", "ran", &number.to_string()]).await;
                sleep(if number % 5 == 0 { 3 * PERIOD } else { Duration::ZERO }).await;
                url.run(&["DECR", "running"]).await;
            };
            let _ = job.run_tick(tick(number), work).await.unwrap();
            sleep(PERIOD).await;
        }
        return;
    }
    let server = Server::start().await.unwrap();
    let mut replicas: Vec<_> = (0..5).map(|_| Child::spawn("replica", &[&server.url()])).collect();
    join_all(replicas.iter_mut().map(|replica| replica.expect("ready"))).await;
    for (replica, lag_ms) in replicas.iter_mut().zip([0, 0, 20, 130, 700]) {
        replica.tell(lag_ms);
    }
    join_all(replicas.into_iter().map(Child::finish)).await;
    let mut ran: Vec<u64> = server.query(&["LRANGE", "ran", "0", "-1"]).await;
    ran.sort_unstable();
    assert_eq!(ran, Vec::from_iter(0..20));
}

async fn a_tick_stays_taken_whatever_becomes_of_its_run_and_runs_never_overlap(store: Store) {
    let (_server, client) = store.start().await;
    for mishap in MISHAPS {
        let job = client.job(format!("{mishap:?}")).lock_ttl(secs(600));
        let runner = job.clone();
        let run = Gated::begin(|gate| async move { runner.run_tick(tick(1), |_| gate.work()).await }).await;
        assert!(!runs(&job, 2).await, "it overlaps");
        run.suffer(mishap).await;
        let job = job.wait_for_previous(Duration::MAX);
        assert_eq!([runs(&job, 1).await, runs(&job, 2).await, runs(&job, 3).await], [false, false, true]);
    }
}

#[tokio::test]
async fn a_killed_or_paused_runner_keeps_its_tick_but_not_the_job() {
    if let Some(args) = child::role("worker") {
        let job = connect(&args[0]).await.job("report").lock_ttl(SHORT_TTL);
        fails(job.run_tick(tick(1), work_for_parent).await, ErrorKind::Lost);
        return;
    }
    let (server, client) = start().await;
    let job = client.job("report").wait_for_previous(Duration::MAX);
    working_child(&server).await.kill();
    assert_eq!([runs(&job, 2).await, runs(&job, 1).await], [true, false]);

    server.run(&["FLUSHALL"]).await;
    let worker = working_child(&server).await;
    worker.pause();
    assert_eq!([runs(&job, 2).await, runs(&job, 1).await], [true, false]);
    resume_as_lost(worker).await;
}

#[tokio::test]
async fn a_lost_reply_does_not_lose_the_tick() {
    let server = Server::start().await.unwrap();
    let (relay, client) = relayed(&server).await;
    relay.lose_reply_to("}:job:report");
    assert!(runs(&client.job("report"), 1).await);
    assert_eq!(relay.lost_replies(), 1);
}

async fn a_fast_clock_blocks_no_other_tick_and_a_wild_one_is_refused(store: Store) {
    let (_server, client) = store.start().await;
    let (job, now) = (client.job("report"), UNIX_EPOCH.elapsed().unwrap().as_secs());
    assert!(runs(&job, now + 3600).await && runs(&job, now).await && runs(&job, 0).await);
    fails_saying(job.run_tick(tick(now + 100_000), never_run).await, ErrorKind::InvalidInput, "a day ahead");
    fails_saying(job.run_tick(UNIX_EPOCH - secs(1), never_run).await, ErrorKind::InvalidInput, "1970");
}

#[tokio::test]
async fn the_record_is_bounded_and_dropped_ticks_stay_taken() {
    let (server, client) = start().await;
    let job = client.job("report");
    for number in 1..=1010 {
        assert!(runs(&job, 2 * number).await);
    }
    let record = &server.keys("*}:job:report").await[0];
    assert_eq!(server.query::<u32>(&["ZCARD", record]).await, 1001);
    assert!(!runs(&job, 2).await && !runs(&job, 20).await && !runs(&job, 22).await);
    assert!(runs(&job, 23).await);
    assert!(!runs(&job, 22).await && !runs(&job, 23).await);
}

#[tokio::test]
async fn a_tick_that_is_offered_while_redis_stalls_runs_once() {
    // A replica either tries again after an error, or gives each try only a second.
    for patience in [Duration::MAX, secs(1)] {
        let server = Server::builder().process().start().await.unwrap();
        let jobs = join_all([(); 3].map(async |()| Client::connect(server.url()).await.unwrap().job("report"))).await;
        join_all(jobs.iter().map(|job| runs(job, 1))).await;
        server.pause().await.unwrap();
        let runs = AtomicU32::new(0);
        let offer = async |job: &Job| {
            let work = async |_| runs.fetch_add(1, SeqCst);
            while !matches!(timeout(patience, job.run_tick(tick(2), work)).await, Ok(Ok(_))) {}
        };
        tokio::join!(soon("every replica is answered", join_all(jobs.iter().map(offer))), async {
            sleep(secs(3)).await;
            server.resume().await.unwrap();
        });
        assert_eq!(runs.load(SeqCst), 1, "with a patience of {patience:?}");
    }
}
