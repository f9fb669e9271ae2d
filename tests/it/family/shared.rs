//! Locks with several holders: read-write, semaphore and group.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use crate::contract::harness::*;

scenarios! { Plan::only("read") =>
    a_waiting_writer_holds_back_readers_who_then_enter_together: memory standalone redlock | pool sentinel cluster,
    a_downgrade_lets_in_readers_and_no_writer: memory standalone redlock | pool sentinel cluster,
    members_of_one_group_share_and_groups_take_turns: memory standalone redlock | pool sentinel cluster,
    a_dead_reader_gives_up_only_its_own_lease: standalone | pool sentinel cluster redlock,
    a_cancelled_downgrade_leaves_nobody_believing: standalone redlock | pool sentinel cluster,
}
scenarios! { Plan::MUTEX =>
    no_more_permits_are_out_than_the_limit: memory standalone | pool cluster,
    a_large_request_is_not_starved: memory standalone | pool cluster,
    a_second_limit_is_a_conflict: memory standalone | pool cluster,
    a_crash_returns_only_its_own_permits: standalone | pool cluster,
}
scenarios! { Plan::EVERY_KIND =>
    kinds_exclude_each_other_under_one_name: memory standalone,
}

/// Tasks whose holds overlap, so that the lock is never free unless they are held back.
async fn keep_overlapping(case: &Case, lock: &Lock) -> tokio::task::JoinSet<()> {
    let mut tasks = tokio::task::JoinSet::new();
    for hold in [70, 110, 170] {
        let lock = lock.clone();
        tasks.spawn(async move {
            loop {
                let _guard = lock.lock().await.unwrap();
                sleep(millis(hold)).await;
            }
        });
    }
    eventually("the holds overlap", async || case.status().await.holders.len() > 1).await;
    tasks
}

async fn a_waiting_writer_holds_back_readers_who_then_enter_together(case: Case) {
    let client = case.client().await;
    let (read, write) = (case.lock(&client).ttl(LONG), case.rival(&case.client().await).ttl(LONG));
    let mut overlapping = keep_overlapping(&case, &read).await;
    drop(win(&write).await);
    overlapping.shutdown().await;
    case.leaves_nothing().await;

    let early = take(&read).await;
    let writer = case.enqueue(&write).await;
    assert!(read.try_lock().await.unwrap().is_none(), "a reader passed the writer");
    let mut readers = Vec::new();
    for _ in 0..40 {
        readers.push(case.enqueue(&read).await);
    }
    drop(early);
    let writing = writer.wins().await;
    readers.iter().for_each(Waiting::still_waits);
    drop(writing);
    let reading = join_all(readers.into_iter().map(Waiting::wins)).await;
    assert!(reading.iter().all(Guard::is_held));
}

async fn a_dead_reader_gives_up_only_its_own_lease(case: Case) {
    let live = take(&case.lock(&case.client().await).ttl(2 * TTL)).await;
    let mut dead = Puppet::start(&case, TTL).await;
    dead.lock().await;
    let writer = case.enqueue(&case.rival(&case.client().await).ttl(LONG)).await;
    assert_eq!(case.status().await.holders.len(), 2);
    dead.kill();
    lasts(&live, TTL + SLACK).await;
    assert_eq!(case.status().await.holders.len(), 1);
    writer.still_waits();
    drop(live);
    writer.wins_within(SLACK).await.release().await.unwrap();
}

async fn a_downgrade_lets_in_readers_and_no_writer(case: Case) {
    let writing = case.client().await.rwlock(&case.name).write().lock().await.unwrap();
    let (lease, other) = (writing.lease(), case.client().await);
    let reader = case.enqueue(&case.lock(&other).ttl(LONG)).await;
    let writer = case.enqueue(&case.rival(&other)).await;
    let reading = Guard::from(writing.downgrade().await.unwrap());
    assert!(!lease.is_held());
    reader.wins().await.release().await.unwrap();

    lasts(&reading, 3 * TTL).await;
    writer.still_waits();
    reading.release().await.unwrap();
    fences_rise(&[lease.fence()], &case.fences(&writer.wins().await));
}

async fn a_cancelled_downgrade_leaves_nobody_believing(case: Case) {
    let (client, network) = case.relayed().await;
    let (write, delay) = (client.rwlock(&case.name).write().ttl(LONG), millis(30));
    network.set(Direction::Both, Flow::Delay(delay));
    for point in 0.. {
        let writing = soon("the lock", write.lock()).await.unwrap();
        let lease = writing.lease();
        let finished = cancel_at(point, writing.downgrade()).await.map(|reading| drop(reading.unwrap()));
        assert!(!lease.is_held());
        case.is_freed().await;
        if finished.is_some() {
            break;
        }
    }
    sleep(4 * delay).await;
    case.leaves_nothing().await;
}

async fn members_of_one_group_share_and_groups_take_turns(case: Case) {
    let clients = [case.client().await, case.client().await];
    let member = |client: usize, group: &str| Lock::from(clients[client].group(&case.name, group).ttl(LONG));
    // Names that a careless encoding would confuse.
    for (ours, theirs) in [("blue", "green"), ("a b", "a%20b"), ("-", "%2D")] {
        let first = [win(&member(0, ours)).await, take(&member(1, ours)).await];
        assert_eq!(case.status().await.holders[0].party.as_deref(), Some(ours));
        let second = [case.enqueue(&member(0, theirs)).await, case.enqueue(&member(1, theirs)).await];
        let late = case.enqueue(&member(0, ours)).await;
        for guard in first {
            second.iter().for_each(Waiting::still_waits);
            guard.release().await.unwrap();
        }
        let second = join_all(second.map(Waiting::wins)).await;
        late.still_waits();
        drop(second);
        late.wins().await.release().await.unwrap();
    }
}

async fn permits(case: &Case, permits: u32, limit: u32) -> Lock {
    case.client().await.semaphore(&case.name, limit).permits(permits).ttl(LONG).into()
}

async fn no_more_permits_are_out_than_the_limit(case: Case) {
    let (out, mut tasks) = (Arc::new(AtomicU32::new(0)), Vec::new());
    for wanted in [1, 1, 1, 2, 2, 3, 5] {
        let (lock, out) = (permits(&case, wanted, 5).await, out.clone());
        tasks.push(spawn(async move {
            for _ in 0..20 {
                let _guard = lock.lock().await.unwrap();
                assert!(out.fetch_add(wanted, SeqCst) + wanted <= 5);
                sleep(millis(2)).await;
                out.fetch_sub(wanted, SeqCst);
            }
        }));
    }
    soon("all turns", try_join_all(tasks)).await.unwrap();

    let _all = [win(&permits(&case, 3, 5).await).await, win(&permits(&case, 2, 5).await).await];
    assert!(permits(&case, 1, 5).await.try_lock().await.unwrap().is_none());
}

async fn a_crash_returns_only_its_own_permits(case: Case) {
    let live = take(&permits(&case, 3, 5).await.ttl(2 * TTL)).await;
    let mut dead = Puppet::start(&case, TTL).await;
    dead.take_permits(2, 5).await;
    let waiter = case.enqueue(&permits(&case, 2, 5).await).await;
    sleep(TTL).await;
    waiter.still_waits();

    dead.kill();
    let _returned = waiter.wins_within(TTL + SLACK).await;
    assert!(permits(&case, 1, 5).await.try_lock_for(TTL).await.unwrap().is_none());
    live.release().await.unwrap();
}

async fn a_large_request_is_not_starved(case: Case) {
    let (small, large) = (permits(&case, 1, 3).await, permits(&case, 3, 3).await);
    let mut overlapping = keep_overlapping(&case, &small).await;
    drop(win(&large).await);
    overlapping.shutdown().await;
    case.leaves_nothing().await;

    // Those behind a large request that gives up need not wait for a release.
    let _one = take(&small).await;
    let mut giving_up = large.lock();
    drive_until(&mut giving_up, case.queue_reaches(1)).await;
    let behind = [case.enqueue(&small).await, case.enqueue(&small).await];
    drop(giving_up);
    join_all(behind.map(Waiting::wins)).await;
}

async fn a_second_limit_is_a_conflict(case: Case) {
    let guard = take(&permits(&case, 1, 3).await).await;
    for limit in [2, 4] {
        let other = permits(&case, 1, limit).await;
        fails_saying(other.try_lock().await, ErrorKind::Conflict, "limit of 3");
        fails_saying(within(PROMPTLY, "the refusal", other.lock()).await, ErrorKind::Conflict, "limit of 3");
    }
    guard.release().await.unwrap();
    take(&permits(&case, 4, 4).await).await.release().await.unwrap();
    case.leaves_nothing().await;
}

async fn kinds_exclude_each_other_under_one_name(case: Case) {
    let (holder, other) = (case.client().await, case.client().await);
    for kind in KINDS {
        let guard = win(&case.lock(&holder).ttl(LONG)).await;
        let waiter = case.enqueue(&(kind.rival)(&other, &case.name).ttl(LONG)).await;
        guard.release().await.unwrap();
        waiter.wins().await.release().await.unwrap();
    }
    case.leaves_nothing().await;
}
