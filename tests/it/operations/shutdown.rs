//! `shutdown_within`, and the names that handles and guards tell.

use std::future::pending;
use std::time::Duration;

use redlatch::{Client, ErrorKind, LossReason, Memory, Owner};
use test_support::{millis, secs};
use tokio::time::{Instant, sleep};

async fn two_clients() -> [Client; 2] {
    let memory = Memory::new();
    [Client::connect(memory.clone()).await.unwrap(), Client::connect(memory).await.unwrap()]
}

#[tokio::test(start_paused = true)]
async fn work_that_finishes_in_time_is_not_cut_short() {
    let [client, other] = two_clients().await;
    let work = tokio::spawn(client.mutex("job").lock().await.unwrap().run(|_| sleep(secs(100))));
    let started = Instant::now();
    assert_eq!(client.shutdown_within(Duration::MAX).await, None);
    assert!(work.await.unwrap().is_ok() && started.elapsed() < secs(101));
    assert!(other.mutex("job").try_lock().await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn work_that_does_not_is_dropped_and_named_and_its_locks_are_freed() {
    let [client, other] = two_clients().await;
    let quick = tokio::spawn(client.mutex("quick").lock().await.unwrap().run(|_| sleep(secs(1))));
    let slow = tokio::spawn(client.all(["b", "a"]).lock().await.unwrap().run(|_| pending::<()>()));
    let (order, inner) = (client.idempotent("order"), client.mutex("elsewhere"));
    let _blocker = other.mutex("elsewhere").lock().await.unwrap();
    let submission = tokio::spawn(async move { order.run(async |_| inner.lock().await.map(|_| String::new())).await });
    sleep(millis(10)).await;

    let started = Instant::now();
    let cut = client.shutdown_within(secs(5)).await.unwrap();
    assert_eq!(
        (cut.locks, cut.has_stopped),
        (["__redlatch:idempotent:order", "a", "b"].map(String::from).into(), true)
    );
    assert!((secs(5)..secs(5) + millis(100)).contains(&started.elapsed()));
    assert!(quick.await.unwrap().is_ok());
    let error = slow.await.unwrap().unwrap_err();
    assert!(error.kind() == ErrorKind::Lost && error.to_string().contains("shut down"), "{error}");
    assert_eq!(submission.await.unwrap().unwrap_err().kind(), ErrorKind::Lost);
    assert_eq!(
        Vec::from_iter(other.list("*").await.unwrap().iter().map(|it| (&*it.name, it.waiting))),
        [("elsewhere", 0)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_guard_that_is_kept_is_told_and_its_lock_is_left_to_expire() {
    let [client, other] = two_clients().await;
    let guard = client.mutex("job").ttl(secs(30)).lock().await.unwrap();
    let cut = client.shutdown_within(secs(1)).await.unwrap();
    assert_eq!((cut.locks, cut.has_stopped), (vec!["job".to_owned()], false));
    assert_eq!(guard.lost().await, LossReason::ShutDown);
    assert!(other.mutex("job").try_lock_for(secs(20)).await.unwrap().is_none());
    assert!(other.mutex("job").try_lock_for(secs(10)).await.unwrap().is_some());
}

#[tokio::test]
async fn handles_guards_and_leases_tell_their_names() {
    let client = Client::in_memory();
    let (prices, both) = (client.rwlock("prices"), client.all(["b", "a", "b"]));
    let (reading, holding) = (prices.read().lock().await.unwrap(), both.lock().await.unwrap());
    assert_eq!([prices.name(), prices.reentrant(&Owner::new()).name(), prices.write().name()], ["prices"; 3]);
    assert_eq!([reading.name(), reading.lease().name(), both.name(), holding.name()], ["prices", "prices", "a", "a"]);
    assert!(both.names().eq(["a", "b"]) && holding.names().eq(["a", "b"]) && holding.lease().names().eq(["a", "b"]));
}
