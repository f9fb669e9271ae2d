//! Old and new clients in one queue, serving each other.

use futures_util::{FutureExt, StreamExt};
use redlatch::Redlock;

use super::{FENCE, OLD, Planted, QUEUE};
use crate::fixtures::{TTL, patient_builder, patient_client, subscription};
use crate::raw::Raw;
use crate::wait::{eventually, secs, soon};

const HELD: &[&str] = &["SET", "lock:stock", "rl1 1700000000000001 <old>:1 mutex - 1 1 - 4121 web-1 "];

impl Planted {
    pub(super) async fn add_waiter(&self, place: &str, entry: &str) {
        let id = entry.split(' ').next().unwrap();
        self.add(&[&["ZADD", QUEUE, place, entry, &format!("-{place}"), id]]).await;
    }

    /// The next message for the old client, after `cause`.
    pub(super) async fn message_after(&self, cause: impl Future<Output = redlatch::Result<()>>) -> String {
        let mut listener = redis::Client::open(self.server.url()).unwrap().get_async_pubsub().await.unwrap();
        listener.subscribe(format!("lock:__redlatch:client:{OLD}")).await.unwrap();
        cause.await.unwrap();
        soon("a message", listener.on_message().next()).await.unwrap().get_payload().unwrap()
    }
}

#[tokio::test]
async fn a_new_waiter_takes_its_place_among_old_ones() {
    let old = Planted::start(&[HELD]).await;
    old.add_waiter("1094014069637121", "<old>:2 <in-1h> 11 grant plain 1 <old>:2 write - 1 1 - 977 web-2 urgent").await;
    old.add_waiter("1099511627776001", "<old>:3 <1h-ago> 12 grant plain 1 <old>:3 read - 1 0 - 977 web-2 dead").await;
    old.add_waiter("1099511627776002", "<old>:4 <in-1h> 13 grant plain 1 <old>:4 semaphore - 2 3 - 977 web-2 old")
        .await;
    tokio::spawn(old.client.mutex("stock").label("last").lock());
    tokio::spawn(old.client.mutex("stock").label("between").priority(1).lock());

    let waiters = async || old.client.inspect("stock").await.unwrap().waiters;
    eventually("both stand in the queue", async || waiters().await.len() == 4).await;
    let waiters = waiters().await;
    let order: Vec<_> = waiters.iter().map(|it| (&*it.label, it.kind.as_str(), it.count, it.priority)).collect();
    assert_eq!(
        order,
        [("urgent", "write", 1, 5), ("between", "mutex", 1, 1), ("old", "semaphore", 2, 0), ("last", "mutex", 1, 0)]
    );
    assert_eq!((waiters[0].process, &*waiters[0].host), (977, "web-2"));
}

#[tokio::test]
async fn a_release_hands_the_lock_to_an_old_waiter() {
    let old = Planted::start(&[]).await;
    let guard = old.client.mutex("stock").lock().await.unwrap();
    let released = guard.fence();
    old.add_waiter("1099511627776001", "<old>:2 <in-1h> 4711 grant plain 64 <old>:2 mutex - 1 1 - 977 web-2 next")
        .await;

    let message = old.message_after(guard.release()).await;
    let fence = old.client.inspect("stock").await.unwrap().holders[0].fence.unwrap();
    assert!(fence > released);
    assert_eq!(message, format!("grant {OLD}:2 {fence} 64 4711"));
    let stored: String = old.server.query(&["GET", "lock:stock"]).await;
    assert_eq!(stored, format!("rl1 {fence} {OLD}:2 mutex - 1 1 - 977 web-2 next"));
    assert!(!old.server.exists(QUEUE).await);
}

/// The waiter would not ask again for twenty minutes, so it has read the message.
#[tokio::test]
async fn a_new_waiter_takes_an_old_clients_grant() {
    let old = Planted::start(&[HELD]).await;
    let waiting = tokio::spawn(old.client.mutex("stock").lock());
    eventually("it stands in the queue", async || old.server.exists(QUEUE).await).await;
    let [_, entry]: [String; 2] = old.server.query(&["ZRANGE", QUEUE, "0", "-1"]).await;
    let [id, _, stamp, _, _, _, hold] = entry.splitn(7, ' ').collect::<Vec<_>>().try_into().unwrap();
    let channel = format!("lock:__redlatch:client:{}", id.split_once(':').unwrap().0);
    subscription(&old.server, &channel).await;

    old.add(&[
        &["SET", "lock:stock", &format!("rl1 1700000000000002 {hold}")],
        &["DEL", QUEUE],
        &["PUBLISH", &channel, "a message of a later release"],
        &["PUBLISH", &channel, &format!("grant {id} 1700000000000002 1 {stamp}")],
    ])
    .await;
    let guard = soon("the grant", waiting).await.unwrap().unwrap();
    assert_eq!(guard.fence().get(), FENCE + 1);
    guard.release().await.unwrap();
}

#[tokio::test]
async fn on_redlock_an_old_waiter_is_woken_and_not_overtaken() {
    let mut old = Planted::start(&[]).await;
    old.client = patient_client(Redlock::new([old.server.url()]).max_ttl(TTL)).await;
    let guard = old.client.mutex("stock").lock().await.unwrap();
    old.add_waiter("1700000000000000", "<old>:2 <in-1h> 11 wake plain 1 <old>:2.3 mutex - 1 1 - 977 web-2 next").await;

    assert_eq!(old.message_after(guard.release()).await, format!("wake {OLD}:2"));
    assert!(!old.server.exists("lock:stock").await);
    old.assert_excludes().await;

    old.add(&[&["SET", "lock:stock", "rl1 1700000000000001 <old>:2.4 mutex - 1 1 - 977 web-2 next"]]).await;
    assert_eq!(old.holders().await, [r#"mutex None 1/None Some(1700000000000001) 977@web-2 "next""#]);
}

/// An old client sends no recall.
#[tokio::test]
async fn a_retained_lock_goes_to_an_old_waiter() {
    let old = Planted::start(&[]).await;
    let client = patient_builder(old.server.url()).waiter_lease(secs(3)).connect().await.unwrap();
    let lock = client.mutex("stock").retain_for(TTL);
    drop(lock.lock().await.unwrap());
    let reused = lock.lock().await.unwrap().fence();
    eventually("it is retained", async || old.server.exists(QUEUE).await).await;

    let entry = "<old>:2 <in-1h> 4711 grant plain 1 <old>:2 mutex - 1 1 - 977 web-2 next";
    let message = old.message_after(old.add_waiter("1099511627776001", entry).map(Ok)).await;
    let fence = old.client.inspect("stock").await.unwrap().holders[0].fence.unwrap();
    assert!(fence > reused);
    assert_eq!(message, format!("grant {OLD}:2 {fence} 1 4711"));
    assert!(lock.try_lock().await.unwrap().is_none());
}
