//! Several names, all or nothing.

use crate::contract::harness::*;

scenarios! { Plan::MUTEX =>
    no_order_of_listing_deadlocks: memory standalone cluster redlock | pool sentinel,
    giving_up_frees_what_was_taken: memory standalone | pool sentinel cluster redlock,
    early_names_are_renewed_and_one_loss_is_the_loss_of_all: memory | standalone pool sentinel cluster redlock,
    names_won_by_a_future_that_is_no_longer_polled_are_given_back: memory,
    names_won_by_a_wait_that_times_out_are_free_when_it_returns: standalone redlock | pool sentinel cluster,
}

async fn no_order_of_listing_deadlocks(case: Case) {
    let lists: [&[&str]; 5] = [&["a", "b", "c"], &["c", "b", "a"], &["b", "a"], &["c", "a", "c"], &["b", "c"]];
    let (clients, mut tasks) = ([case.client().await, case.client().await], Vec::new());
    for (names, client) in lists.iter().cycle().zip(clients.iter().cycle()).take(10) {
        let lock = client.all(*names).ttl(LONG);
        tasks.push(spawn(async move {
            for _ in 0..10 {
                let guard = lock.lock().await.unwrap();
                sleep(millis(1)).await;
                guard.release().await.unwrap();
            }
        }));
    }
    soon("all turns", try_join_all(tasks)).await.unwrap();
    case.leaves_nothing().await;
}

async fn giving_up_frees_what_was_taken(case: Case) {
    let (first, last) = (case.named("a").await, case.named("z").await);
    let _blocker = last.blocker().await;
    let both = case.client().await.all(["z", "a"]).ttl(LONG);
    for lock in [both.clone(), both.min_hold(LONG)] {
        assert!(lock.try_lock().await.unwrap().is_none());
        first.is_freed().await;
        assert!(lock.try_lock_for(millis(200)).await.unwrap().is_none());
        first.is_freed().await;

        last.queue_reaches(0).await;
        let mut cancelled = Box::pin(lock.lock());
        drive_until(&mut cancelled, last.queue_reaches(1)).await;
        first.is_taken().await;
        drop(cancelled);
        first.is_freed().await;
    }
}

async fn early_names_are_renewed_and_one_loss_is_the_loss_of_all(case: Case) {
    let (first, last) = (case.named("a").await, case.named("z").await);
    let blocker = last.blocker().await;
    let waiter = last.enqueue(&case.client().await.all(["a", "z"]).into()).await;
    sleep(TTL * 3 / 2).await;
    let held = first.status().await.holders.remove(0);
    drop(blocker);
    let Guard::Multi(guard) = waiter.wins().await else { unreachable!() };
    assert_eq!(guard.fence_of("a"), held.fence);
    assert_eq!(guard.fence_of("m"), None);

    last.delete_keys().await;
    assert_eq!(within(TTL, "lost", guard.lost()).await, LossReason::Refused);
    assert!(!guard.is_held());
    fails_saying(guard.release().await, ErrorKind::Lost, "\"z\"");
    first.is_freed_within(SLACK).await;
}

async fn names_won_by_a_future_that_is_no_longer_polled_are_given_back(case: Case) {
    let (first, second) = (case.named("a").await, case.named("b").await);
    let blocker = second.blocker().await;
    let mut kept = Lock::from(case.client().await.all(["a", "b"])).lock();
    drive_until(&mut kept, second.queue_reaches(1)).await;
    first.is_taken().await;
    first.is_freed_within(TTL + SLACK).await;
    blocker.release().await.unwrap();
    assert!(within(PROMPTLY, "it wins once it is polled", kept).await.unwrap().is_held());
}

async fn names_won_by_a_wait_that_times_out_are_free_when_it_returns(case: Case) {
    let (first, second) = (case.named("a").await, case.named("b").await);
    let (client, network) = case.relayed().await;
    let _blocker = second.blocker().await;
    network.set(Direction::Requests, Flow::Delay(millis(30)));
    for wait in [TTL, Duration::ZERO] {
        assert!(client.all(["a", "b"]).try_lock_for(wait).await.unwrap().is_none());
        assert!(first.has_no_key().await, "after a wait of {wait:?}");
    }
}
