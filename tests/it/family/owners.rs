//! Re-entry by an `Owner` on the read-write lock and on `all`.

use redlatch::inspect::LockKind;
use redlatch::kind::{Multi, Shared};
use redlatch::{Owner, ReentrantRwLock, Ticket};

use crate::contract::harness::*;

scenarios! { Plan::only("read") =>
    a_reader_reenters_past_a_waiting_writer: memory standalone redlock | pool sentinel cluster,
    a_writer_may_write_and_read_again: memory standalone redlock,
    a_reader_that_waited_or_moved_can_reenter: memory standalone redlock,
    an_owner_takes_all_of_names_that_it_partly_holds: memory standalone redlock,
    a_reader_reenters_past_a_crowd_of_its_own_client: memory,
    a_reader_in_a_crowd_finds_that_its_owner_has_begun_to_read_elsewhere: memory,
}

async fn sides(case: &Case, owner: &Owner) -> ReentrantRwLock {
    case.builder().ttl(LONG).connect().await.unwrap().rwlock(&case.name).reentrant(owner)
}

async fn a_reader_reenters_past_a_waiting_writer(case: Case) {
    // This owner is written like the party of a reader that has none.
    let owner = "-".parse().unwrap();
    let anonymous = take(&case.lock(&case.observer()).ttl(LONG)).await;
    let outer = take(&sides(&case, &owner).await.read().into()).await;
    let writer = case.enqueue(&case.rival(&case.observer()).ttl(LONG)).await;

    let elsewhere = sides(&case, &owner).await;
    let inner = take(&elsewhere.read().into()).await;
    assert!(sides(&case, &Owner::new()).await.read().try_lock().await.unwrap().is_none());
    assert!(elsewhere.write().try_lock().await.unwrap().is_none(), "it was upgraded");
    let holders = case.status().await.holders;
    assert_eq!(Vec::from_iter(holders.iter().map(|it| (it.kind, &it.party))), [(LockKind::Read, &None); 3]);

    try_join_all([outer.release(), inner.release()]).await.unwrap();
    assert!(elsewhere.read().try_lock().await.unwrap().is_none(), "an owner that had left passed the queue");
    writer.still_waits();
    drop(anonymous);
    drop(writer.wins().await);
    case.leaves_nothing().await;
}

async fn a_writer_may_write_and_read_again(case: Case) {
    let owner = Owner::new();
    let (here, elsewhere) = (sides(&case, &owner).await, sides(&case, &owner).await);
    let writing = here.write().lock().await.unwrap();
    let reader = case.enqueue(&case.lock(&case.observer()).ttl(LONG)).await;
    let again = elsewhere.write().try_lock().await.unwrap().unwrap();
    assert_eq!(again.fence(), writing.fence());
    let reading = elsewhere.read().try_lock().await.unwrap().unwrap();
    assert_eq!(case.status().await.holders[0].count, 3);

    let ticket: Ticket<Shared> = reading.detach(TTL).await.unwrap().to_string().parse().unwrap();
    let reading = case.observer().resume(&ticket).await.unwrap();
    try_join_all([writing.release(), again.release()]).await.unwrap();
    case.is_taken().await;
    reader.still_waits();
    reading.release().await.unwrap();
    drop(reader.wins().await);
    case.leaves_nothing().await;
}

async fn a_reader_that_waited_or_moved_can_reenter(case: Case) {
    let (blocker, owner) = (case.blocker().await, Owner::new());
    let read = Lock::from(sides(&case, &owner).await.read());
    let waiting = case.enqueue(&read).await;
    let writer = case.enqueue(&case.rival(&case.observer()).ttl(LONG)).await;
    drop(blocker);
    let outer = waiting.wins().await;
    take(&read).await.release().await.unwrap();

    let outer = read.resume(&case.observer(), &outer.detach(TTL).await.unwrap()).await.unwrap();
    take(&read).await.release().await.unwrap();
    drop(outer);
    drop(writer.wins().await);
    case.leaves_nothing().await;
}

async fn a_reader_reenters_past_a_crowd_of_its_own_client(case: Case) {
    let (client, owner) = (case.client().await, Owner::new());
    let _outer = take(&sides(&case, &owner).await.read().into()).await;
    let _writers: Vec<_> = (0..500).map(|_| spawn(case.rival(&client).lock())).collect();
    eventually("they wait", async || client.stats().names.get(&case.name).is_some_and(|it| it.waiting == 500)).await;
    drop(win(&client.rwlock(&case.name).reentrant(&owner).read().into()).await);
}

async fn a_reader_in_a_crowd_finds_that_its_owner_has_begun_to_read_elsewhere(case: Case) {
    let (client, owner, blocker) = (case.client().await, Owner::new(), case.blocker().await);
    let outer = case.enqueue(&sides(&case, &owner).await.read().into()).await;
    let _writers: Vec<_> = (0..500).map(|_| spawn(case.rival(&client).lock())).collect();
    let waiters = || client.stats().names.get(&case.name).map_or(0, |it| it.waiting);
    eventually("the writers wait", async || waiters() == 500).await;
    let inner = spawn(client.rwlock(&case.name).reentrant(&owner).read().lock());
    eventually("the reader waits", async || waiters() == 501).await;
    drop(blocker);
    let _outer = outer.wins().await;
    drop(within(TTL, "it re-enters", inner).await.unwrap().unwrap());
}

async fn an_owner_takes_all_of_names_that_it_partly_holds(case: Case) {
    let (client, owner) = (case.builder().ttl(LONG).connect().await.unwrap(), Owner::new());
    let first = client.all(["a", "b"]).reentrant(&owner).lock().await.unwrap();
    let second = case.observer().all(["b", "c"]).reentrant(&owner).try_lock().await.unwrap().unwrap();
    assert_eq!(second.fence_of("b"), first.fence_of("b"));
    assert!(client.all(["c", "d"]).reentrant(&Owner::new()).try_lock().await.unwrap().is_none());

    let ticket: Ticket<Multi> = first.detach(TTL).await.unwrap().to_string().parse().unwrap();
    client.resume(&ticket).await.unwrap().release().await.unwrap();
    assert!(client.mutex("b").try_lock().await.unwrap().is_none());
    drop(take(&client.mutex("a").into()).await);
    drop(second);
    case.leaves_nothing().await;
}
