//! A reentrant lock by hand, in Redisson's manner: a hash counts each owner's entries, a release is published, and each
//! message lets one of the process's waiters try again.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::StreamExt;
use redis::Script;
use redis::aio::MultiplexedConnection;
use tokio::sync::Notify;

const CHANNEL: &str = "hash-counter:released";

/// It gives 0, or for how many ms another owner still has the lock.
static ENTER: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local left = redis.call('PTTL', KEYS[1])
        if left ~= -2 and redis.call('HEXISTS', KEYS[1], ARGV[1]) == 0 then return math.max(left, 1) end
        redis.call('HINCRBY', KEYS[1], ARGV[1], '1')
        redis.call('PEXPIRE', KEYS[1], '30000')
        return 0",
    )
});
static LEAVE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local entries = redis.call('HGET', KEYS[1], ARGV[1])
        if entries == '1' then
          redis.call('DEL', KEYS[1])
          redis.call('PUBLISH', ARGV[2], '')
        elseif entries then
          redis.call('HINCRBY', KEYS[1], ARGV[1], '-1')
        end
        return entries and 1 or 0",
    )
});

/// One process's connections, for one name at a time.
#[derive(Clone)]
pub struct HashCounter {
    connection: MultiplexedConnection,
    released: Arc<Notify>,
}

impl HashCounter {
    pub async fn start(connection: MultiplexedConnection, url: &str) -> Self {
        let mut subscription = redis::Client::open(url).unwrap().get_async_pubsub().await.unwrap();
        subscription.subscribe(CHANNEL).await.unwrap();
        let released = Arc::new(Notify::new());
        let (mut messages, waiters) = (subscription.into_on_message(), Arc::downgrade(&released));
        tokio::spawn(async move {
            while let Some(waiters) = messages.next().await.and_then(|_| waiters.upgrade()) {
                waiters.notify_one();
            }
        });
        Self { connection, released }
    }

    pub async fn enter(&mut self, name: &str, owner: &str) {
        while let left_ms @ 1.. = ENTER.key(name).arg(owner).invoke_async::<u64>(&mut self.connection).await.unwrap() {
            let _ = tokio::time::timeout(Duration::from_millis(left_ms), self.released.notified()).await;
        }
    }

    pub async fn leave(&mut self, name: &str, owner: &str) {
        assert!(LEAVE.key(name).arg(owner).arg(CHANNEL).invoke_async::<bool>(&mut self.connection).await.unwrap());
    }
}
