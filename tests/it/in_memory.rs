//! The ways to a store in memory, what it refuses, and the values that a user's test can make.

use futures_util::FutureExt;
use redlatch::recipes::Writes;
use redlatch::{Client, ErrorKind, Fence, Lease, LossReason, Memory, Redlock};
use test_support::{fails, fails_saying, millis, secs};
use tokio::time::{Instant, sleep};

async fn exclude_each_other(one: &Client, other: &Client) -> bool {
    let guard = one.mutex("name").lock().await.unwrap();
    let excluded = other.mutex("name").try_lock().await.unwrap().is_none();
    guard.release().await.unwrap();
    excluded
}

#[tokio::test]
async fn clients_share_a_store_by_its_clones_or_by_its_name() {
    let connect = async |url| Client::connect(url).await.unwrap();
    let shop = connect("memory://shop").await;
    for same in ["memory://shop", "memory://shop/", " \"MEMORY://shop\"\n"] {
        assert!(exclude_each_other(&shop, &connect(same).await).await, "{same:?}");
    }
    assert!(!exclude_each_other(&shop, &connect("memory://office").await).await);
    assert!(!exclude_each_other(&Client::in_memory(), &Client::in_memory()).await);

    let memory = Memory::new();
    let (one, other) = (Client::connect(memory.clone()).await.unwrap(), Client::connect(memory).await.unwrap());
    assert!(exclude_each_other(&one, &other).await);
}

#[test]
fn a_client_made_outside_a_runtime_works_inside_any() {
    let client = Client::in_memory();
    assert!(tokio::runtime::Runtime::new().unwrap().block_on(exclude_each_other(&client, &client)));
}

#[tokio::test]
async fn what_memory_cannot_do_is_refused_by_name() {
    let builder = Client::builder(Memory::new());
    fails_saying(builder.clone().min_replicas(1).connect().await, ErrorKind::Unsupported, "min_replicas");
    fails_saying(builder.messages_url("redis://127.0.0.1").connect().await, ErrorKind::InvalidInput, "messages_url");
    for url in ["memory://shop?db=1", "memory://:hunter2@shop", "memory://shop/1"] {
        let error = fails_saying(Client::connect(url).await, ErrorKind::InvalidInput, "only a name");
        assert!(!format!("{error} {:?}", Client::builder(url)).contains("hunter2"));
    }
    fails_saying(
        Client::connect(Redlock::new(["memory://a", "memory://b", "memory://c"])).await,
        ErrorKind::InvalidInput,
        "master 1",
    );
    let guard = Client::in_memory().mutex("stock").lock().await.unwrap();
    fails_saying(guard.commit(Writes::new().increment("sold", 1)).await, ErrorKind::Unsupported, "memory");
}

#[tokio::test(start_paused = true)]
async fn a_lock_can_be_lost_during_an_outage() {
    let memory = Memory::new();
    let guard = Client::connect(memory.clone()).await.unwrap().mutex("stock").lock().await.unwrap();
    memory.set_available(false);
    fails(Client::connect(memory.clone()).await, ErrorKind::Unavailable);
    assert!(memory.lose("stock"));
    assert_eq!(guard.lost().now_or_never(), Some(LossReason::Refused));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_is_told_at_once_or_polls() {
    let memory = Memory::new();
    let mut waits = Vec::new();
    for polling_only in [false, true] {
        let lock =
            Client::builder(memory.clone()).polling_only(polling_only).connect().await.unwrap().mutex("name").fair();
        let (guard, waiter) = (lock.lock().await.unwrap(), tokio::spawn(lock.lock()));
        sleep(millis(500)).await;
        let released = Instant::now();
        drop(guard);
        drop(waiter.await.unwrap().unwrap());
        waits.push(released.elapsed());
    }
    assert!(waits[0].is_zero() && waits[1] <= millis(50), "{waits:?}");
}

#[tokio::test(start_paused = true)]
async fn a_lease_for_a_test_runs_out_or_is_lost_already() {
    let (fence, started): (Fence, _) = ("7".parse().unwrap(), Instant::now());
    let lease: Lease = Lease::for_test("stock", fence, secs(60));
    assert_eq!((lease.is_held(), lease.fence(), lease.valid_for()), (true, fence, secs(60)));
    assert_eq!((lease.lost().await, started.elapsed()), (LossReason::Expired, secs(60)));

    let lost: Lease = Lease::lost_for_test("stock", fence, LossReason::Refused);
    assert_eq!((lost.is_held(), lost.lost().now_or_never()), (false, Some(LossReason::Refused)));
}
