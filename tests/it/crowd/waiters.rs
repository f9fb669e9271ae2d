//! A crowd that waits for one name.

use std::sync::Arc;

use parking_lot::Mutex;

use super::*;
use crate::contract::harness::{Case, run, scenarios};

const CROWD: usize = 300;

scenarios! { Plan::EVERY_KIND.heavy() =>
    all_are_counted_and_served_though_few_have_a_place: standalone | cluster redlock,
}

async fn all_are_counted_and_served_though_few_have_a_place(case: Case) {
    let (blocker, client, mut tasks) = (case.blocker().await, case.client().await, JoinSet::new());
    for task in 0..CROWD {
        let waiting = case.rival(&client).ttl(LONG).label(&task.to_string()).lock();
        tasks.spawn(async move { waiting.await.unwrap().release().await.unwrap() });
    }
    eventually("they are counted", async || case.status().await.waiting == CROWD).await;
    assert!(case.status().await.waiters.len() <= 64);

    blocker.release().await.unwrap();
    soon("all are served", tasks.join_all()).await;
    eventually("the count is taken back", async || case.status().await.waiting == 0).await;
    assert!(client.stats().names.is_empty());
}

#[tokio::test]
async fn another_client_counts_the_tasks_behind_a_local_holder() {
    let (server, client) = server_and_client().await;
    let (guard, other) = (client.mutex("x").lock().await.unwrap(), Client::connect(server.url()).await.unwrap());
    let mut tasks: JoinSet<_> = (0..300).map(|_| client.mutex("x").lock()).collect();
    eventually("they are counted", async || other.inspect("x").await.unwrap().waiting == 300).await;

    tasks.shutdown().await;
    drop(guard);
    eventually("only the fence counter is left", async || server.keys("*").await.len() == 1).await;
}

#[tokio::test]
async fn a_label_that_is_passed_the_lock_is_shown() {
    let (_server, client) = server_and_client().await;
    let label = async || client.inspect("x").await.unwrap().holders.remove(0).label;
    let first = client.mutex("x").label("first").lock().await.unwrap();
    let mut tasks = JoinSet::new();
    for task in 0..100 {
        let waiting = client.mutex("x").label(task.to_string()).lock();
        tasks.spawn(async move { Some((task, waiting.await.unwrap())).filter(|_| task % 25 == 24) });
    }
    until_waiting(&client, "x", 100).await;
    drop(first);
    while let Some(kept) = soon("a turn", tasks.join_next()).await {
        if let Some((task, _guard)) = kept.unwrap() {
            eventually("its label is shown", async || label().await == task.to_string()).await;
        }
    }
}

#[tokio::test]
async fn a_fair_crowd_keeps_its_order_against_later_waiters_of_another_client() {
    let _seats = take_seats(Plan::MUTEX.heavy()).await;
    let (server, client) = server_and_client().await;
    let other = Client::connect(server.url()).await.unwrap();
    let (blocker, served, mut tasks) =
        (other.mutex("x").lock().await.unwrap(), Arc::new(Mutex::new(Vec::new())), JoinSet::new());
    for (group, client) in [&client, &other, &client].into_iter().enumerate() {
        for _ in 0..100 {
            let (lock, served) = (client.mutex("x").fair(), served.clone());
            tasks.spawn(async move {
                let guard = lock.lock().await.unwrap();
                served.lock().push(group);
                guard.release().await.unwrap();
            });
        }
        eventually("they are counted", async || other.inspect("x").await.unwrap().waiting == 100 * (group + 1)).await;
    }
    drop(blocker);
    soon("all are served", tasks.join_all()).await;
    assert!(served.lock().is_sorted(), "{served:?}");
}

#[tokio::test]
async fn a_crowd_of_readers_does_not_starve_a_writer() {
    let _seats = take_seats(Plan::MUTEX.heavy()).await;
    let (server, client) = server_and_client().await;
    let mut readers = JoinSet::new();
    for _ in 0..CROWD {
        let lock = client.rwlock("x").read();
        readers.spawn(async move { while lock.lock().await.unwrap().release().await.is_ok() {} });
    }
    eventually("they are reading", async || server.calls("zincrby").await > 1000).await;
    for writer in [&client, &Client::connect(server.url()).await.unwrap()] {
        let _guard = soon("the writer's turn", writer.rwlock("x").write().lock()).await.unwrap();
        assert_eq!(client.inspect("x").await.unwrap().holders.len(), 1);
    }
    assert!(readers.try_join_next().is_none(), "a reader failed");
}

#[tokio::test]
async fn an_owner_reenters_from_the_back_of_a_crowd() {
    let (server, client) = server_and_client().await;
    let (owner, other) = (Owner::new(), Client::connect(server.url()).await.unwrap());
    for holder in [&client, &other] {
        let first = holder.reentrant("x", &owner).lock().await.unwrap();
        let mut crowd: JoinSet<_> = (0..CROWD).map(|_| client.reentrant("x", &Owner::new()).lock()).collect();
        until_waiting(&client, "x", CROWD).await;
        let again = soon("the re-entry", client.reentrant("x", &owner).lock()).await.unwrap();
        assert_eq!(again.fence(), first.fence());
        crowd.shutdown().await;
    }
}

#[tokio::test]
async fn tries_of_a_full_semaphore_share_their_refusals() {
    let (server, client) = server_and_client().await;
    let (full, other) = (client.semaphore("x", 1), client.mutex("other"));
    let _permit = full.lock().await.unwrap();
    let before = server.calls("type").await;
    let tries: JoinSet<_> = (0..5000).map(|_| full.try_lock()).collect();
    assert!(other.try_lock().await.unwrap().is_some());
    assert!(tries.join_all().await.into_iter().all(|tried| tried.unwrap().is_none()));
    let asked = server.calls("type").await - before;
    assert!(asked < 1000, "Redis was asked {asked} times");
}
