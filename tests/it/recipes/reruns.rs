//! The options that say what becomes of work that fails or is cut off.

use redlatch::recipes::Progress;
use redlatch::recipes::Submission::{InProgress, Mismatch, Ran, Replayed};
use test_support::PATIENCE;

use super::idempotent::{running, submit};
use super::*;

on_each_store! {
    spawned_work_ends_though_its_caller_goes,
    an_error_that_may_follow_the_effect_keeps_the_key,
    interrupted_work_runs_again_only_for_a_caller_that_asks_and_has_its_payload,
    a_waiting_duplicate_runs_interrupted_work_again,
    a_worker_whose_work_is_being_run_again_cannot_store,
}

async fn spawned_work_ends_though_its_caller_goes(store: Store) {
    let (_server, client) = store.start().await;
    let form = client.idempotent("form");
    let caller = form.clone();
    let work = Gated::begin(|gate| async move { caller.spawn(|_| gate.work()).await }).await;
    work.task.abort();
    assert_eq!(submit(&form, "wrong").await, InProgress);
    assert!(work.let_finish("order").await.unwrap_err().is_cancelled());
    assert_eq!(submit(&form.max_wait(PATIENCE), "wrong").await, Replayed("order".into()));
}

async fn an_error_that_may_follow_the_effect_keeps_the_key(store: Store) {
    let (_server, client) = store.start().await;
    let form = client.idempotent("form").keep_key_on_error();
    assert_eq!(form.run(|_| async { Err::<String, _>("no answer") }).await.unwrap(), Err("no answer"));
    fails(form.run(never_run).await, ErrorKind::OutcomeUnknown);
    assert_eq!(form.lookup::<String>().await.unwrap().unwrap().progress, Progress::Interrupted);
}

async fn interrupted_work_runs_again_only_for_a_caller_that_asks_and_has_its_payload(store: Store) {
    let (server, client) = store.start().await;
    let form = client.idempotent("form");
    running(&form).await.suffer(Mishap::Cancel).await;
    server.all_released().await;
    let again = form.clone().rerun_if_interrupted();
    assert_eq!(submit(&again.clone().fingerprint("another"), "wrong").await, Mismatch);

    // That the second run had no effect says nothing of the first.
    running(&again).await.suffer(Mishap::Fail).await;
    fails(form.run(never_run).await, ErrorKind::OutcomeUnknown);
    assert_eq!(submit(&again, "order").await, Ran("order".into()));
    assert_eq!(submit(&again, "wrong").await, Replayed("order".into()));
}

async fn a_waiting_duplicate_runs_interrupted_work_again(store: Store) {
    let (server, client) = store.start().await;
    let form = client.idempotent("form").lock_ttl(secs(600)).rerun_if_interrupted().max_wait(Duration::MAX);
    let work = running(&form).await;
    let (a, b, ()) = tokio::join!(submit(&form, "again"), submit(&form, "again"), async {
        server.queued(2).await;
        work.suffer(Mishap::Panic).await;
    });
    let answers = [a, b];
    assert!(answers.contains(&Ran("again".into())) && answers.contains(&Replayed("again".into())), "{answers:?}");
}

async fn a_worker_whose_work_is_being_run_again_cannot_store(store: Store) {
    let (server, client) = store.start().await;
    let form = client.idempotent("form").lock_ttl(secs(600)).rerun_if_interrupted();
    let first = running(&form).await;
    server.remove_lock("__redlatch:idempotent:form").await;
    let second = running(&form).await;
    assert_eq!(first.finish("first").await.unwrap().unwrap(), Ran("first".into()));
    assert_eq!(submit(&form, "wrong").await, InProgress);
    assert_eq!(second.finish("second").await.unwrap().unwrap(), Ran("second".into()));
    assert_eq!(submit(&form, "wrong").await, Replayed("second".into()));
}
