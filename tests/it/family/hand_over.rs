//! How a lock gets to the next holder, as told by the commands that Redis sees.

use tokio::task::yield_now;

use crate::contract::harness::*;
use crate::contract::waiters::thousands_of_waits_share_connections_and_leave_nothing as one_client_waits_on_thousands_of_names;

scenarios! { Plan::MUTEX =>
    a_release_sends_one_message_to_one_waiter: standalone cluster | sentinel,
    tasks_of_one_client_pass_a_mutex_without_redis: standalone redlock | pool sentinel cluster,
    a_busy_client_still_lets_others_in: standalone pool redlock | sentinel cluster,
    a_thousand_parked_tasks_cost_what_one_does: standalone pool | sentinel cluster redlock,
    a_cancelled_task_does_not_stop_the_local_line: memory standalone,
    a_lost_mutex_is_not_passed_on: memory standalone,
    one_client_waits_on_thousands_of_names: standalone,
}
scenarios! { Plan::EVERY_KIND =>
    polling_alone_is_enough: standalone,
}

/// The calls of the lock script on connections that have sent it before. The heartbeat's surveys are not among them.
async fn step_calls(case: &Case) -> u64 {
    case.calls(&["evalsha"]).await
}

async fn a_release_sends_one_message_to_one_waiter(case: Case) {
    let (blocker, mut waiters) = (case.blocker().await, Vec::new());
    for _ in 0..5 {
        waiters.push(case.enqueue(&case.lock(&case.client().await).ttl(LONG)).await);
    }
    eventually("all have subscribed", async || case.channels().await == 5).await;
    // Each asks once more after subscribing.
    sleep(SLACK).await;
    let before = step_calls(&case).await;
    sleep(TTL).await;
    assert_eq!(step_calls(&case).await, before, "the waiters poll");

    let messages_before = case.messages().await;
    blocker.release().await.unwrap();
    let _guard = waiters.remove(0).wins().await;
    sleep(SLACK).await;
    let calls = step_calls(&case).await - before;
    assert!(calls <= 2, "{calls} calls for one release and one extension");
    waiters.iter().for_each(|waiter| waiter.still_waits());
    // Sentinels publish too.
    if case.topology() != Topology::Sentinel {
        assert_eq!(case.messages().await - messages_before, 1);
    }
}

async fn take_turns(lock: Lock, turns: u64) {
    for _ in 0..turns {
        let _guard = lock.lock().await.unwrap();
        yield_now().await;
    }
}

async fn tasks_of_one_client_pass_a_mutex_without_redis(case: Case) {
    let (tasks, turns) = (64, 50);
    let before = case.script_calls().await;
    let lock = case.lock(&case.client().await).ttl(LONG);
    soon("all turns", try_join_all((0..tasks).map(|_| spawn(take_turns(lock.clone(), turns))))).await.unwrap();
    let calls = case.script_calls().await - before;
    assert!(calls < tasks * turns / 5, "{calls} calls for {} turns", tasks * turns);
    case.leaves_nothing().await;
}

async fn a_busy_client_still_lets_others_in(case: Case) {
    let busy = case.lock(&case.client().await).ttl(LONG);
    let tasks: Vec<_> = (0..16).map(|_| spawn(take_turns(busy.clone(), u64::MAX))).collect();
    eventually("the lock is in use", async || !case.has_no_key().await).await;
    let other = case.lock(&case.client().await).ttl(LONG);
    for _ in 0..10 {
        win(&other).await.release().await.unwrap();
    }
    assert!(!tasks.iter().any(|task| task.is_finished()));
}

async fn a_thousand_parked_tasks_cost_what_one_does(case: Case) {
    let blocker = case.blocker().await;
    let (client, network) = case.relayed().await;
    let lock = case.lock(&client).ttl(3 * TTL);
    let tasks: Vec<_> = (0..1000).map(|_| spawn(take_turns(lock.clone(), 1))).collect();
    case.queue_reaches(1).await;
    // Polling starts fast.
    sleep(TTL).await;
    let (before, started) = (step_calls(&case).await, Instant::now());
    sleep(2 * TTL).await;
    let rate = (step_calls(&case).await - before) as f64 / started.elapsed().as_secs_f64();
    assert!(rate <= if case.has_messages() { 5.0 } else { 50.0 }, "{rate} calls a second");
    assert!(network.connections() <= 2 * network.iter().count());
    drop(blocker);
    soon("all turns", try_join_all(tasks)).await.unwrap();
    case.leaves_nothing().await;
}

/// Queues tasks of one client behind a blocker, and returns once the first has the lock.
async fn local_line(case: &Case, ttl: Duration, followers: usize) -> (Guard, Vec<Call<Guard>>) {
    let (blocker, lock) = (case.blocker().await, case.lock(&case.client().await).ttl(ttl));
    let mut calls: Vec<_> = (0..=followers).map(|_| lock.lock()).collect();
    for call in &mut calls {
        drive_until(call, async {}).await;
    }
    drop(blocker);
    (soon("the first wins", calls.remove(0)).await.unwrap(), calls)
}

async fn a_cancelled_task_does_not_stop_the_local_line(case: Case) {
    let (guard, mut calls) = local_line(&case, LONG, 3).await;
    let last = calls.pop().unwrap();
    drop(calls.pop());
    drop(guard);
    // It has been passed the lock, and never learns of it.
    drop(calls);
    let guard = within(PROMPTLY, "the last wins", last).await.unwrap();
    case.stays_held(guard, Duration::ZERO).await;
    case.leaves_nothing().await;
}

async fn a_lost_mutex_is_not_passed_on(case: Case) {
    let (guard, mut calls) = local_line(&case, TTL, 1).await;
    case.delete_keys().await;
    let blocker = case.blocker().await;
    soon("lost", guard.lost()).await;
    drop(guard);
    drive_until(&mut calls[0], sleep(SLACK)).await;
    drop(blocker);
    assert!(within(PROMPTLY, "it wins", calls.remove(0)).await.unwrap().is_held());
}

async fn polling_alone_is_enough(case: Case) {
    let client = case.builder().polling_only(true).connect().await.unwrap();
    let blocker = case.blocker().await;
    let first = case.enqueue(&case.lock(&client).ttl(LONG).label("first")).await;
    let second = case.enqueue(&case.rival(&client).ttl(LONG)).await;
    sleep(TTL).await;
    drop(blocker);
    let guard = first.wins_within(SLACK).await;
    second.still_waits();
    drop(guard);
    drop(second.wins_within(SLACK).await);
    assert_eq!(case.calls(&["subscribe", "ssubscribe", "psubscribe"]).await, 0);
}
