//! Giving back some permits, and changing a semaphore's limit.

use futures_util::FutureExt;
use redlatch::Ticket;
use redlatch::kind::Permits;

use crate::contract::harness::*;

scenarios! { Plan::MUTEX =>
    some_permits_go_back_and_the_rest_stay_held: memory standalone | pool cluster,
    each_call_on_a_resizable_semaphore_keeps_to_its_own_limit: memory standalone | pool cluster,
    permits_go_back_once_when_the_reply_is_lost: standalone,
    a_cancelled_return_goes_ahead_and_a_lost_hold_is_reported: memory,
    the_tasks_of_a_crowd_get_the_permits_that_go_back: memory,
}

async fn in_use(case: &Case) -> u32 {
    case.status().await.holders.iter().map(|holder| holder.count).sum()
}

async fn some_permits_go_back_and_the_rest_stay_held(case: Case) {
    let (client, other) = (case.client().await, case.observer());
    let mut guard = client.semaphore(&case.name, 5).permits(5).ttl(LONG).lock().await.unwrap();
    let lease = guard.lease();
    let waiter = case.enqueue(&other.semaphore(&case.name, 5).permits(2).ttl(LONG).into()).await;
    guard.release_permits(1).await.unwrap();
    assert_eq!((guard.permits(), in_use(&case).await), (4, 4));
    waiter.still_waits();
    guard.release_permits(1).await.unwrap();
    let two = waiter.wins().await;
    for too_many in [3, u32::MAX] {
        fails_saying(guard.release_permits(too_many).await, ErrorKind::InvalidInput, "must keep one");
    }
    assert_eq!((guard.permits(), in_use(&case).await, lease.is_held()), (3, 5, true));

    let resumed = other.resume(&guard.detach(LONG).await.unwrap()).await.unwrap();
    assert_eq!((resumed.permits(), in_use(&case).await), (3, 5));
    drop((resumed, two));
    case.leaves_nothing().await;
}

async fn permits_go_back_once_when_the_reply_is_lost(case: Case) {
    let (client, network) = case.relayed().await;
    let mut guard = client.semaphore(&case.name, 5).permits(5).ttl(LONG).lock().await.unwrap();
    network.lose_reply_to("reduce");
    guard.release_permits(2).await.unwrap();
    assert_eq!((network.lost_replies(), in_use(&case).await), (1, 3));
}

async fn a_cancelled_return_goes_ahead_and_a_lost_hold_is_reported(case: Case) {
    let memory = case.deployment().memory().unwrap();
    let mut guard = case.client().await.semaphore(&case.name, 5).permits(5).ttl(LONG).lock().await.unwrap();
    memory.set_available(false);
    assert!(guard.release_permits(2).now_or_never().is_none());
    assert_eq!(guard.permits(), 3);
    memory.set_available(true);
    eventually("they are back", async || in_use(&case).await == 3).await;

    case.delete_keys().await;
    fails(guard.release_permits(1).await, ErrorKind::Lost);
    assert!(!guard.is_held());
}

async fn the_tasks_of_a_crowd_get_the_permits_that_go_back(case: Case) {
    let (blocker, client) = (case.blocker().await, case.client().await);
    let semaphore = client.semaphore(&case.name, 4).ttl(LONG);
    let large = spawn(semaphore.clone().permits(4).lock());
    let small: Vec<_> = (0..200).map(|_| spawn(semaphore.lock())).collect();
    sleep(millis(10)).await;
    drop(blocker);
    let mut guard = large.await.unwrap().unwrap();
    guard.release_permits(3).await.unwrap();
    eventually("three more hold", async || small.iter().filter(|task| task.is_finished()).count() == 3).await;
    assert_eq!(in_use(&case).await, 4);
}

async fn each_call_on_a_resizable_semaphore_keeps_to_its_own_limit(case: Case) {
    let client = case.builder().ttl(LONG).connect().await.unwrap();
    let within = |limit| client.semaphore(&case.name, limit).resizable();
    let first = within(1).lock().await.unwrap();
    assert!(within(1).try_lock().await.unwrap().is_none());
    let more = take(&within(3).permits(2).into()).await;
    assert!(within(3).try_lock().await.unwrap().is_none());
    assert!(client.semaphore(&case.name, 9).try_lock().await.unwrap().is_none());
    let holders = case.status().await.holders;
    assert_eq!(Vec::from_iter(holders.iter().map(|it| (it.limit, &it.party))), [(Some(1), &None), (Some(3), &None)]);

    // The end of a hold whose limit is 1 does not leave the semaphore empty.
    let lowered = case.enqueue(&within(2).into()).await;
    let ticket: Ticket<Permits> = first.detach(TTL).await.unwrap().to_string().parse().unwrap();
    client.resume(&ticket).await.unwrap().release().await.unwrap();
    assert_eq!(in_use(&case).await, 2);
    lowered.still_waits();
    drop(more);
    drop(lowered.wins().await);
    case.leaves_nothing().await;
}
