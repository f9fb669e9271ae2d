//! Passing a lock to another process.

use super::harness::*;

scenarios! { Plan::EVERY_KIND =>
    a_ticket_carries_the_lock_to_another_process: standalone | pool sentinel cluster redlock,
    a_ticket_resumes_once_and_only_in_time: memory standalone cluster redlock | pool sentinel,
}

async fn a_ticket_carries_the_lock_to_another_process(case: Case) {
    let ttl = 2 * TTL;
    let mut worker = Puppet::start(&case, LONG).await;
    let (client, rival) = (case.client().await, case.client().await);
    case.all_set().await;
    let guard = take(&case.lock(&client).ttl(ttl)).await;
    let (fences, lease) = (case.fences(&guard), guard.lease());
    let waiter = case.enqueue(&case.rival(&rival)).await;
    let ticket = guard.detach(LONG).await.unwrap();
    assert!(!lease.is_held());
    soon("shutdown", client.shutdown()).await;

    sleep(ttl * 9 / 8).await;
    assert_eq!(worker.resume(&ticket).await, fences);
    sleep(ttl * 9 / 8).await;
    waiter.still_waits();
    assert_eq!(case.status().await.holders[0].process, worker.process.id());
    assert_eq!(worker.release().await, "Ok(())");
    case.fences_rise(&fences, &waiter.wins().await);
}

async fn a_ticket_resumes_once_and_only_in_time(case: Case) {
    let (one, other) = (case.client().await, case.client().await);
    let lock = case.lock(&one).ttl(LONG);
    let ticket = take(&lock).await.detach(LONG).await.unwrap();
    let guard = lock.resume(&other, &ticket).await.unwrap();
    for client in [&one, &other] {
        fails(lock.resume(client, &ticket).await, ErrorKind::Lost);
    }
    case.stays_held(guard, Duration::ZERO).await;

    for _ in 0..5 {
        let ticket = win(&lock).await.detach(LONG).await.unwrap();
        let (first, second) = join!(lock.resume(&one, &ticket), lock.resume(&other, &ticket));
        let (winner, loser) = if first.is_ok() { (first, second) } else { (second, first) };
        fails(loser, ErrorKind::Lost);
        winner.unwrap().release().await.unwrap();
    }

    let ticket = win(&lock).await.detach(TTL / 2).await.unwrap();
    let next = win(&case.rival(&other).ttl(LONG)).await;
    fails(lock.resume(&one, &ticket).await, ErrorKind::Lost);
    case.stays_held(next, Duration::ZERO).await;
}
