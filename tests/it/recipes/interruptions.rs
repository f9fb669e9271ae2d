//! Work that is cut off never runs again by default, and a key whose work never began is never left interrupted.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use axum::extract::Path;
use futures_util::future::join_all;
use redlatch::recipes::Submission::{InProgress, Mismatch, Ran, Replayed};
use redlatch::testing::{Direction, Flow};
use test_support::{PATIENCE, http, millis};
use tokio::time::{sleep, timeout};

use super::idempotent::{running, submit};
use super::*;
use crate::contract::harness::cancel_at;

on_each_store! {
    work_that_panics_or_is_cancelled_does_not_run_again_until_it_is_forgotten,
    work_that_hangs_is_dropped_when_its_time_is_up_and_does_not_run_again,
    a_worker_that_has_lost_its_lock_still_stores_its_result,
    wherever_a_call_is_dropped_its_key_is_interrupted_only_if_its_work_began,
    work_that_outlasts_keep_for_is_still_claimed_and_an_interruption_is_kept_for_so_long,
}

async fn work_that_panics_or_is_cancelled_does_not_run_again_until_it_is_forgotten(store: Store) {
    for mishap in [Mishap::Panic, Mishap::Cancel] {
        let (server, client) = store.start().await;
        let form = client.idempotent("form").lock_ttl(secs(600));
        let work = running(&form).await;
        let patient = form.clone().max_wait(Duration::MAX);
        let (waited, ()) =
            tokio::join!(soon("the wait ends", join_all([(); 2].map(|()| patient.run(never_run)))), async {
                server.queued(2).await;
                work.suffer(mishap).await;
            });
        for outcome in waited {
            fails(outcome, ErrorKind::OutcomeUnknown);
        }
        fails_saying(form.run(never_run).await, ErrorKind::OutcomeUnknown, "forget");
        assert_eq!(submit(&form.clone().fingerprint("another"), "wrong").await, Mismatch);
        assert!(form.forget().await.unwrap());
        assert_eq!(submit(&form, "anew").await, Ran("anew".into()));
    }
}

async fn work_that_hangs_is_dropped_when_its_time_is_up_and_does_not_run_again(store: Store) {
    let (_server, client) = store.start().await;
    let form = client.idempotent("form").work_timeout(millis(200));
    let hung = running(&form).await;
    fails_saying(soon("the call ends", hung.task).await.unwrap(), ErrorKind::TimedOut, "work_timeout of 200 ms");
    fails(form.run(never_run).await, ErrorKind::OutcomeUnknown);
    fails_saying(
        form.work_timeout(Duration::ZERO).run(never_run).await,
        ErrorKind::InvalidInput,
        "work_timeout must be",
    );
}

#[tokio::test(start_paused = true)]
async fn work_that_is_never_polled_again_is_interrupted_too() {
    let client = Client::builder(redlatch::Memory::new()).outage_limit(secs(10)).connect().await.unwrap();
    let form = client.idempotent("form").work_timeout(secs(5));
    let mut stuck = Box::pin(form.run(|_| pending::<Result<String, Infallible>>()));
    timeout(secs(1), &mut stuck).await.unwrap_err();
    assert_eq!(submit(&form, "wrong").await, InProgress);
    // It has its own time, and then the time to store a result: a request timeout and the outage limit.
    sleep(secs(5 + 2 + 10)).await;
    fails(form.run(never_run).await, ErrorKind::OutcomeUnknown);
}

#[tokio::test]
async fn the_work_of_a_killed_or_paused_worker_does_not_run_again() {
    if let Some(args) = child::role("worker") {
        let form = connect(&args[0]).await.idempotent("form").lock_ttl(SHORT_TTL);
        fails(form.run(work_for_parent).await, ErrorKind::Lost);
        return;
    }
    let (server, client) = start().await;
    let form = client.idempotent("form").max_wait(Duration::MAX);
    working_child(&server).await.kill();
    fails(soon("the lease ends", form.run(never_run)).await, ErrorKind::OutcomeUnknown);

    assert!(form.forget().await.unwrap());
    let worker = working_child(&server).await;
    worker.pause();
    fails(soon("the lease ends", form.run(never_run)).await, ErrorKind::OutcomeUnknown);
    resume_as_lost(worker).await;
    fails(form.run(never_run).await, ErrorKind::OutcomeUnknown);
}

async fn a_worker_that_has_lost_its_lock_still_stores_its_result(store: Store) {
    let (server, client) = store.start().await;
    let form = client.idempotent("form").lock_ttl(secs(600));
    let first = running(&form).await;
    server.remove_lock("__redlatch:idempotent:form").await;
    fails(form.run(never_run).await, ErrorKind::OutcomeUnknown);
    assert_eq!(first.finish("first").await.unwrap().unwrap(), Ran("first".into()));
    assert_eq!(submit(&form, "wrong").await, Replayed("first".into()));
}

async fn wherever_a_call_is_dropped_its_key_is_interrupted_only_if_its_work_began(store: Store) {
    let (_server, client) = store.start().await;
    for point in 0.. {
        let (form, stage) = (client.idempotent(format!("form {point}")), AtomicU32::new(0));
        let work = async |_| {
            stage.store(1, SeqCst);
            sleep(millis(5)).await;
            stage.store(2, SeqCst);
            text("first").await
        };
        let has_ended = cancel_at(point, form.run(work)).await.is_some();
        let again = soon("a retry", form.max_wait(PATIENCE).run(|_| text("second"))).await;
        match stage.load(SeqCst) {
            0 => assert_eq!(again.unwrap(), Ok(Ran("second".into())), "at point {point}"),
            1 => drop(fails(again, ErrorKind::OutcomeUnknown)),
            _ => assert_eq!(again.unwrap(), Ok(Replayed("first".into())), "at point {point}"),
        }
        if has_ended {
            return assert!(point > 4, "nothing was cancelled in flight");
        }
    }
}

async fn work_that_outlasts_keep_for_is_still_claimed_and_an_interruption_is_kept_for_so_long(store: Store) {
    let (_server, client) = store.start().await;
    let form = client.idempotent("form").keep_for(secs(1)).lock_ttl(SHORT_TTL).max_wait(PATIENCE);
    let work = running(&form).await;
    sleep(secs(4)).await;
    work.suffer(Mishap::Cancel).await;
    fails(form.run(never_run).await, ErrorKind::OutcomeUnknown);
    eventually("the trace expires", async || form.lookup::<String>().await.unwrap().is_none()).await;
    assert_eq!(submit(&form, "anew").await, Ran("anew".into()));
}

#[tokio::test]
async fn a_claim_whose_reply_is_lost_runs_once_and_one_that_is_never_answered_is_given_back() {
    let (server, direct) = start().await;
    let (relay, client) = relayed(&server).await;
    let _ = submit(&client.idempotent("loads the scripts"), "").await;
    relay.lose_reply_to("}:idempotent:lost");
    assert_eq!(submit(&client.idempotent("lost"), "order").await, Ran("order".into()));
    assert_eq!(relay.lost_replies(), 1);

    relay.set(Direction::Replies, Flow::Drop);
    fails(client.idempotent("unanswered").run(never_run).await, ErrorKind::Unavailable);
    relay.restore();
    assert_eq!(submit(&direct.idempotent("unanswered").max_wait(PATIENCE), "order").await, Ran("order".into()));
}

#[tokio::test]
async fn a_late_copy_of_a_claim_that_was_given_back_claims_nothing() {
    a_late_copy_claims_nothing("noeviction").await;
    a_late_copy_claims_nothing("volatile-lru").await;
}

async fn a_late_copy_claims_nothing(policy: &str) {
    let log = ["--slowlog-log-slower-than", "0", "--slowlog-max-len", "10000"];
    let memory = ["--maxmemory", "100mb", "--maxmemory-policy", policy];
    let server = Server::builder().process().args(log).args(memory).start().await.unwrap();
    let (relay, client) = relayed(&server).await;
    let _ = submit(&client.idempotent("loads the scripts"), "").await;
    relay.lose_reply_to("}:idempotent:form");
    assert_eq!(client.idempotent("form").run(|_| async { Err::<(), _>("no effect") }).await.unwrap(), Err("no effect"));

    type Entry = (u64, u64, u64, Vec<String>, String, String);
    let log: Vec<Entry> = server.query(&["SLOWLOG", "GET", "10000"]).await;
    let is_the_claim = |words: &&Vec<String>| words.contains(&"get_or_claim".into()) && words[3].ends_with(":form");
    let claim = log.iter().map(|entry| &entry.3).find(is_the_claim).unwrap();
    // The mark against the late copy must outlast another call's claim.
    assert_eq!(client.idempotent("form").run(|_| async { Err::<(), _>("no effect") }).await.unwrap(), Err("no effect"));
    server.run(&claim.iter().map(String::as_str).collect::<Vec<_>>()).await;

    // A client of format version 1 that is running this key stores its result only where there is no head. It would keep a deadline.
    let record = &server.keys("*}:idempotent:form").await[0];
    assert_eq!(server.query::<Vec<String>>(&["HKEYS", record]).await, ["freed"]);
    assert_eq!(submit(&client.idempotent("form"), "order").await, Ran("order".into()));
    let time_left: i64 = server.query(&["TTL", record]).await;
    assert!(if policy == "noeviction" { time_left > 3600 } else { time_left == -1 }, "{time_left}");
}

#[tokio::test]
async fn twenty_callers_that_hang_up_and_send_again_are_charged_once_each() {
    let ((_server, client), charges) = (start().await, Arc::new(AtomicU32::new(0)));
    let counted = charges.clone();
    let order = async move |Path(key): Path<String>| {
        let charge = async |_| {
            counted.fetch_add(1, SeqCst);
            sleep(secs(1)).await;
            text("charged").await
        };
        format!("{:?}", client.idempotent(key).max_wait(PATIENCE).run(charge).await.map_err(|error| error.kind()))
    };
    let address = http::serve(axum::Router::new().route("/{key}", axum::routing::post(order))).await;
    let requests: Vec<_> = (0..20).map(|key| format!("POST /{key}")).collect();
    let first_clicks = join_all(requests.iter().map(|request| http::send(address, request, &[], ""))).await;
    eventually("each is charged", async || charges.load(SeqCst) == 20).await;
    drop(first_clicks);
    join_all(requests.iter().map(|request| http::request(address, request, &[], ""))).await;
    assert_eq!(charges.load(SeqCst), 20);
}
