//! `retain_for`: a client keeps a lock that nobody else wants.

use redlatch::Owner;

use crate::contract::harness::*;

scenarios! { Plan::MUTEX =>
    an_idle_lock_is_reused_until_a_rival_recalls_it: memory standalone pool cluster redlock | sentinel,
    a_lock_that_was_won_after_a_wait_is_recalled_too: memory,
    the_shorter_retention_of_a_later_guard_counts: memory,
    a_try_finds_it_busy_once: memory standalone redlock,
    a_shutdown_or_a_forced_release_ends_the_retention: memory standalone redlock,
    reuse_makes_no_request: standalone,
    a_client_that_never_pauses_still_lets_a_rival_in: standalone,
    it_is_released_when_it_has_been_idle_for_so_long: memory,
    an_idle_lock_is_not_renewed_but_one_in_use_is: memory,
    without_messages_a_rival_is_found_by_asking: memory,
    other_calls_of_the_client_are_not_kept_out: memory,
    it_is_not_handed_out_once_it_is_lost: memory,
    what_cannot_be_retained_is_refused: memory,
}
scenarios! { Plan::only("write") =>
    an_idle_write_lock_is_reused_and_recalled: memory standalone redlock,
}
scenarios! { Plan::only("read") =>
    an_idle_read_lock_is_reused_and_recalled: memory standalone redlock,
    a_writer_recalls_more_readers_than_one_step_tells: memory standalone redlock,
}

async fn an_idle_write_lock_is_reused_and_recalled(case: Case) {
    an_idle_lock_is_reused_until_a_rival_recalls_it(case).await;
}

async fn an_idle_read_lock_is_reused_and_recalled(case: Case) {
    an_idle_lock_is_reused_until_a_rival_recalls_it(case).await;
}

fn retaining(case: &Case, client: &Client) -> Lock {
    case.lock(client).ttl(LONG).retain_for(LONG)
}

/// Holders and idle holds, as the client counts them.
fn counts(case: &Case, client: &Client) -> (usize, usize) {
    client.stats().names.get(&case.name).map_or((0, 0), |name| (name.holders, name.retained))
}

/// Returns once the lock is idle, and the store knows that it is retained. A grant that comes within a millisecond of
/// another may have no fences to spare, and is then not retained.
async fn leave_idle(case: &Case, lock: &Lock) {
    eventually("it is retained", async || {
        win(lock).await.release().await.unwrap();
        case.status().await.holders.iter().any(|holder| holder.retains)
    })
    .await;
}

async fn an_idle_lock_is_reused_until_a_rival_recalls_it(case: Case) {
    let client = case.client().await;
    let lock = retaining(&case, &client);
    leave_idle(&case, &lock).await;
    assert_eq!(counts(&case, &client), (0, 1));
    let granted = case.status().await.holders[0].since;

    let first = take(&lock).await;
    let (mut fences, lease) = (case.fences(&first), first.lease());
    assert_eq!(counts(&case, &client), (1, 0));
    drop(first);
    assert!(!lease.is_held());
    for _ in 0..100 {
        let guard = take(&lock).await;
        if case.kind.is_fenced {
            fences_rise(&fences, &case.fences(&guard));
        }
        fences = case.fences(&guard);
    }
    assert_eq!(case.status().await.holders[0].since, granted);

    // The holder would not ask again for 10 s, so it has been told or is polling.
    let rival = win(&case.rival(&case.client().await)).await;
    case.fences_rise(&fences, &rival);
    assert_eq!(counts(&case, &client), (0, 0));
    assert!(lock.try_lock().await.unwrap().is_none());
    drop(rival);
    case.leaves_nothing().await;
}

async fn a_writer_recalls_more_readers_than_one_step_tells(case: Case) {
    let mut clients = Vec::new();
    for _ in 0..3 {
        let client = case.client().await;
        let lock = retaining(&case, &client);
        drop(try_join_all((0..50).map(|_| lock.lock())).await.unwrap());
        eventually("they are idle", async || counts(&case, &client) == (0, 50)).await;
        clients.push(client);
    }
    drop(win(&case.rival(&case.observer())).await);
    case.leaves_nothing().await;
}

async fn a_try_finds_it_busy_once(case: Case) {
    let lock = retaining(&case, &case.client().await);
    leave_idle(&case, &lock).await;
    case.is_taken().await;
    case.is_freed().await;
    // The holder goes on using the lock, but leaves it free in between.
    win(&lock).await.release().await.unwrap();
    take(&case.rival(&case.observer())).await.release().await.unwrap();
}

async fn reuse_makes_no_request(case: Case) {
    let lock = retaining(&case, &case.client().await);
    leave_idle(&case, &lock).await;
    let (before, mut fences) = (case.script_calls().await, Vec::new());
    for _ in 0..5_000 {
        let guard = take(&lock).await;
        fences.extend(case.fences(&guard));
        guard.release().await.unwrap();
    }
    assert!(fences.is_sorted_by(|earlier, later| earlier < later));
    let calls = case.script_calls().await - before;
    assert!(calls < 50, "{calls} calls");
}

async fn a_client_that_never_pauses_still_lets_a_rival_in(case: Case) {
    let (busy, other) = (retaining(&case, &case.client().await), retaining(&case, &case.client().await));
    let task = spawn(async move {
        loop {
            drop(busy.lock().await.unwrap());
        }
    });
    for _ in 0..10 {
        eventually("the lock is in use", async || !case.has_no_key().await).await;
        win(&other).await.release().await.unwrap();
    }
    assert!(!task.is_finished());
    task.abort();
}

async fn a_shutdown_or_a_forced_release_ends_the_retention(case: Case) {
    let client = case.client().await;
    let lock = retaining(&case, &client);
    leave_idle(&case, &lock).await;
    assert!(case.observer().force_release(&case.name).await.unwrap());
    within(PROMPTLY, "it is told", eventually("it lets go", async || counts(&case, &client) == (0, 0))).await;

    let client = case.client().await;
    leave_idle(&case, &retaining(&case, &client)).await;
    let in_use = take(&retaining(&case.named("in use").await, &client)).await;
    join!(within(PROMPTLY, "the shutdown", client.shutdown()), async { drop(in_use) });
    case.leaves_nothing().await;
}

async fn it_is_released_when_it_has_been_idle_for_so_long(case: Case) {
    let lock = retaining(&case, &case.client().await).retain_for(millis(100));
    // Neither the time in use nor an earlier idle spell counts.
    for in_use in [Duration::ZERO, secs(1), Duration::ZERO] {
        let guard = take(&lock).await;
        sleep(in_use).await;
        drop(guard);
        sleep(millis(95)).await;
        assert!(!case.has_no_key().await);
    }
    sleep(millis(10)).await;
    assert_eq!(case.residue().await, [""; 0]);
}

async fn an_idle_lock_is_not_renewed_but_one_in_use_is(case: Case) {
    let lock = retaining(&case, &case.client().await).ttl(TTL);
    leave_idle(&case, &lock).await;
    sleep(TTL * 6 / 10).await;
    assert!((TTL / 4..TTL / 2).contains(&case.time_left().await));
    sleep(TTL / 10).await;
    assert!(case.has_no_key().await);

    leave_idle(&case, &lock).await;
    let granted = case.status().await.holders[0].since;
    for _ in 0..10 {
        sleep(TTL * 4 / 10).await;
        drop(take(&lock).await);
    }
    sleep(TTL * 6 / 10).await;
    let guard = take(&lock).await;
    assert!(tokio::time::timeout(3 * TTL, guard.ending(TTL / 2)).await.is_err());
    assert_eq!(case.status().await.holders[0].since, granted);
}

async fn without_messages_a_rival_is_found_by_asking(case: Case) {
    let lock = retaining(&case, &case.builder().polling_only(true).connect().await.unwrap());
    leave_idle(&case, &lock).await;
    case.is_taken().await;
    case.is_freed_within(millis(100)).await;
    // After a try it is not retained for a waiter lease.
    sleep(LONG).await;
    leave_idle(&case, &lock).await;
    drop(within(millis(100), "the rival wins", case.rival(&case.observer()).lock()).await.unwrap());
}

async fn other_calls_of_the_client_are_not_kept_out(case: Case) {
    let client = case.client().await;
    let (lock, plain) = (retaining(&case, &client), case.lock(&client).ttl(LONG));
    let others = [client.mutex(&case.name).fair().into(), client.rwlock(&case.name).read().into(), plain.clone()];
    for other in others {
        leave_idle(&case, &lock).await;
        take(&other).await.release().await.unwrap();
        assert!(case.has_no_key().await);
    }

    leave_idle(&case, &lock).await;
    let granted = case.status().await.holders[0].since;
    for label in ["first", "second"] {
        let _guard = take(&lock.clone().label(label)).await;
        sleep(millis(50)).await;
        let holder = case.status().await.holders.remove(0);
        assert_eq!((holder.since, &*holder.label), (granted, label));
    }
}

async fn it_is_not_handed_out_once_it_is_lost(case: Case) {
    let (memory, client) = (case.deployment().memory().unwrap(), case.client().await);
    let lock = retaining(&case, &client);
    leave_idle(&case, &lock).await;
    assert!(memory.lose(&case.name));
    let blocker = case.blocker().await;
    assert!(lock.try_lock().await.unwrap().is_none());
    blocker.release().await.unwrap();

    // A client that cannot hear of rivals does not keep the lock from them.
    let lock = retaining(&case, &case.client().await);
    leave_idle(&case, &lock).await;
    memory.set_available(false);
    sleep(millis(1)).await;
    fails(lock.try_lock().await, ErrorKind::Unavailable);
}

async fn what_cannot_be_retained_is_refused(case: Case) {
    let (client, owner) = (case.client().await, Owner::new());
    let mutex = client.mutex("name");
    let refused: [(Lock, &str); 10] = [
        (mutex.clone().fair().into(), "fair"),
        (mutex.clone().priority(1).into(), "priority"),
        (mutex.clone().max_hold(LONG).into(), "max_hold"),
        (mutex.clone().min_hold(TTL).into(), "min_hold"),
        (mutex.clone().renew(false).into(), "renew(false)"),
        (client.reentrant("name", &owner).into(), "only for"),
        (client.rwlock("name").reentrant(&owner).read().into(), "no owner"),
        (client.semaphore("name", 2).into(), "only for"),
        (client.group("name", "red").into(), "only for"),
        (client.all(["name"]).reentrant(&owner).into(), "only for"),
    ];
    for (lock, cause) in refused {
        fails_saying(lock.retain_for(TTL).lock().await, ErrorKind::InvalidInput, cause);
    }
    fails_saying(mutex.clone().retain_for(Duration::MAX).lock().await, ErrorKind::InvalidInput, "30 days");
    mutex.fair().retain_for(Duration::ZERO).lock().await.unwrap().release().await.unwrap();
}

async fn a_lock_that_was_won_after_a_wait_is_recalled_too(case: Case) {
    let (client, other) = (case.client().await, case.client().await);
    let (lock, first) = (retaining(&case, &client), win(&case.rival(&other)).await);
    let let_go = async {
        sleep(millis(100)).await;
        drop(first);
    };
    drop(tokio::join!(win(&lock), let_go));
    sleep(millis(100)).await;
    assert_eq!(counts(&case, &client), (0, 1));
    let asked = tokio::time::Instant::now();
    let _rival = win(&case.rival(&other)).await;
    assert!(asked.elapsed() < millis(100), "the holder has not been told, and has found out by asking");
}

async fn the_shorter_retention_of_a_later_guard_counts(case: Case) {
    let lock = retaining(&case, &case.client().await);
    leave_idle(&case, &lock).await;
    sleep(millis(10)).await;
    drop(take(&lock.retain_for(millis(10))).await);
    sleep(millis(20)).await;
    assert!(case.status().await.holders.is_empty());
}
