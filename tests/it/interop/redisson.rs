//! The layout and the messages of Redisson's `RLock`. No Java runs here: these
//! tests send the commands that it sends, and watch for those that it needs.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, UNIX_EPOCH};

use futures_util::StreamExt;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, PushInfo, PushKind};
use redlatch::testing::Server;
use redlatch::{ErrorKind, Owner};
use test_support::{Deployment, Raw, Topology, eventually, millis, secs, soon};
use tokio::sync::mpsc;

use super::unprefixed;

const JAVA_THREAD: &str = "0f8fad5b-d9cb-469f-a165-70867728950e:57";
const NAMES: [(&str, &str); 2] =
    [("job", "redisson_lock__channel:{job}"), ("{tenant}:job", "redisson_lock__channel:{tenant}:job")];

/// Redisson's side of one lock.
struct Java<'a> {
    server: &'a Server,
    name: &'a str,
    channel: &'a str,
    /// "S" where messages stay on their shard.
    shard: &'static str,
}

impl<'a> Java<'a> {
    async fn new(deployment: &'a Deployment, (name, channel): (&'a str, &'a str)) -> Self {
        let server = deployment.server_of(name).await;
        let is_old = server.is_before_7().await;
        let sharded = deployment.topology() == Topology::Cluster && !is_old;
        let shard = if sharded { "S" } else { "" };
        Self { server, name, channel, shard }
    }

    async fn try_lock(&self) -> bool {
        let script = "
            local may = redis.call('EXISTS', KEYS[1]) == 0 or redis.call('HEXISTS', KEYS[1], ARGV[1]) == 1
            if may then
              redis.call('HINCRBY', KEYS[1], ARGV[1], 1)
              redis.call('PEXPIRE', KEYS[1], 600000)
            end
            return may and 1 or 0";
        self.server.query(&["EVAL", script, "1", self.name, JAVA_THREAD]).await
    }

    /// Either side of its read-write lock enters a key that has no field `mode`.
    async fn read_write_lock_would_enter(&self) -> bool {
        !self.server.query::<bool>(&["HEXISTS", self.name, "mode"]).await
    }

    async fn announce_release(&self) {
        let publish = format!("{}PUBLISH", self.shard);
        self.server.run(&[&publish, self.channel, "0"]).await;
    }

    async fn listeners(&self) -> u32 {
        let count = if self.shard.is_empty() { "NUMSUB" } else { "SHARDNUMSUB" };
        self.server.query::<(String, u32)>(&["PUBSUB", count, self.channel]).await.1
    }

    async fn subscribe(&self) -> Messages {
        self.subscribe_to(self.shard, self.channel).await
    }

    async fn subscribe_to(&self, shard: &str, channel: &str) -> Messages {
        let (sender, pushes) = mpsc::unbounded_channel();
        let client = redis::Client::open(format!("{}?protocol=resp3", self.server.url())).unwrap();
        let config = AsyncConnectionConfig::new().set_push_sender(sender);
        let config = config.set_connection_timeout(None).set_response_timeout(None);
        let mut connection = client.get_multiplexed_async_connection_with_config(&config).await.unwrap();
        let mut subscribe = redis::cmd(&format!("{shard}SUBSCRIBE"));
        subscribe.arg(channel).exec_async(&mut connection).await.unwrap();
        Messages { connection, pushes }
    }
}

struct Messages {
    connection: MultiplexedConnection,
    pushes: mpsc::UnboundedReceiver<PushInfo>,
}

impl Messages {
    /// All that were published since the last call.
    async fn take(&mut self) -> Vec<String> {
        redis::cmd("PING").exec_async(&mut self.connection).await.unwrap();
        std::iter::from_fn(|| self.pushes.try_recv().ok())
            .filter(|push| matches!(push.kind, PushKind::Message | PushKind::SMessage))
            .map(|push| redis::from_redis_value_ref(&push.data[1]).unwrap())
            .collect()
    }
}

async fn on_each_topology(test: impl AsyncFn(&str, Java<'_>)) {
    for topology in [Topology::Standalone, Topology::Cluster] {
        let deployment = Deployment::start(topology).await;
        for names in NAMES {
            test(&deployment.urls()[0], Java::new(&deployment, names).await).await;
        }
    }
}

#[tokio::test]
async fn holds_are_counted_in_the_owners_field_and_the_last_release_publishes_zero() {
    on_each_topology(async |url, java| {
        let (owner, server) = (Owner::new(), java.server);
        let lock = unprefixed(url).await.redisson(java.name, &owner);
        let count = async || server.query::<Option<u32>>(&["HGET", java.name, owner.as_str()]).await;
        let mut messages = java.subscribe().await;

        let (outer, inner) = (lock.lock().await.unwrap(), lock.lock().await.unwrap());
        assert_eq!(count().await, Some(2));
        assert!((1..=30_000).contains(&server.query::<i64>(&["PTTL", java.name]).await));
        assert!(!java.try_lock().await);
        inner.release().await.unwrap();
        assert_eq!((count().await, messages.take().await), (Some(1), vec![]));
        outer.release().await.unwrap();
        assert_eq!(messages.take().await, ["0"]);
        assert!(java.try_lock().await);
    })
    .await;
}

#[tokio::test]
async fn a_forced_release_is_published_too() {
    on_each_topology(async |url, java| {
        let client = unprefixed(url).await;
        let mut messages = java.subscribe().await;
        let _guard = client.redisson(java.name, &Owner::new()).lock().await.unwrap();
        assert!(client.force_release(java.name).await.unwrap());
        assert_eq!(messages.take().await, ["0"]);
    })
    .await;
}

#[tokio::test]
async fn a_waiter_listens_on_the_channel_takes_no_place_and_spares_javas_hold() {
    on_each_topology(async |url, java| {
        assert!(java.try_lock().await);
        let client = unprefixed(url).await;
        let waiter = tokio::spawn(client.redisson(java.name, &Owner::new()).lock());
        eventually("it listens", async || java.listeners().await == 1).await;
        assert!(java.try_lock().await && !waiter.is_finished());
        let fields: Vec<String> = java.server.query(&["HGETALL", java.name]).await;
        assert_eq!(fields, [JAVA_THREAD, "2"]);
        assert!(java.server.keys("*:queue:*").await.is_empty());

        java.server.run(&["DEL", java.name]).await;
        java.announce_release().await;
        let guard = soon("it wins", waiter).await.unwrap().unwrap();
        guard.release().await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn the_message_alone_wakes_a_waiter() {
    on_each_topology(async |url, java| {
        // With these, a waiter behind a redlatch holder asks again only after 200 s.
        let builder = redlatch::Client::builder(url).prefix("").ttl(secs(600));
        let client = builder.waiter_lease(secs(600)).connect().await.unwrap();
        let _holder = client.redisson(java.name, &Owner::new()).lock().await.unwrap();
        let waiter = tokio::spawn(client.redisson(java.name, &Owner::new()).lock());
        eventually("it listens", async || java.listeners().await == 1).await;
        tokio::time::sleep(millis(500)).await;
        java.server.run(&["DEL", java.name]).await;
        tokio::time::sleep(millis(200)).await;
        assert!(!waiter.is_finished());
        java.announce_release().await;
        drop(soon("it wins", waiter).await.unwrap().unwrap());
    })
    .await;
}

#[tokio::test]
async fn tasks_of_one_client_free_the_key_and_publish_between_turns() {
    on_each_topology(async |url, java| {
        let client = unprefixed(url).await;
        let mut messages = java.subscribe().await;
        let turn = async |_| {
            let guard = client.redisson(java.name, &Owner::new()).lock().await.unwrap();
            guard.release().await.unwrap();
        };
        let turns = futures_util::stream::iter(0..20).for_each_concurrent(4, turn);
        soon("every task has its turn", turns).await;
        assert_eq!(messages.take().await, ["0"; 20]);
    })
    .await;
}

#[tokio::test]
async fn options_that_need_a_queue_are_refused() {
    let server = Server::start().await.unwrap();
    let lock = unprefixed(&server.url()).await.redisson("job", &Owner::new());
    for lock in [lock.clone().fair(), lock.priority(1)] {
        assert_eq!(lock.lock().await.unwrap_err().kind(), ErrorKind::Unsupported);
    }
}

#[tokio::test]
async fn javas_read_write_lock_is_kept_out_and_then_woken() {
    on_each_topology(async |url, java| {
        let client = unprefixed(url).await;
        let channel = java.channel.replace("redisson_lock__channel", "redisson_rwlock");
        let mut messages = java.subscribe_to(java.shard, &channel).await;
        for owner in [Owner::new(), "mode".parse().unwrap()] {
            let guard = client.redisson(java.name, &owner).lock().await.unwrap();
            let guard = client.resume(&guard.detach(secs(60)).await.unwrap()).await.unwrap();
            assert!(!java.read_write_lock_would_enter().await);
            messages.take().await;
            guard.release().await.unwrap();
            assert_eq!(messages.take().await, ["1"]);
            assert!(!java.server.exists(java.name).await);
        }
    })
    .await;
}

#[tokio::test]
async fn a_fair_waiter_and_one_without_sharded_subscriptions_are_woken() {
    on_each_topology(async |url, java| {
        let queue = java.channel.replace("redisson_lock__channel", "redisson_lock_queue");
        java.server.run(&["RPUSH", &queue, JAVA_THREAD, "a later thread"]).await;
        let mut fair = java.subscribe_to(java.shard, &format!("{}:{JAVA_THREAD}", java.channel)).await;
        let mut unsharded = java.subscribe_to("", java.channel).await;
        let lock = unprefixed(url).await.redisson(java.name, &Owner::new());
        lock.lock().await.unwrap().release().await.unwrap();
        assert_eq!([fair.take().await, unsharded.take().await], [["0"], ["0"]]);
    })
    .await;
}

#[tokio::test]
async fn java_is_told_whenever_the_expiry_comes_sooner() {
    on_each_topology(async |url, java| {
        let lock = unprefixed(url).await.redisson(java.name, &Owner::new()).ttl(secs(600));
        let mut messages = java.subscribe().await;
        let mut is_told = async |how| {
            assert_eq!(messages.take().await, ["0"], "after {how}");
            java.server.run(&["DEL", java.name]).await;
        };
        lock.clone().min_hold(secs(60)).lock().await.unwrap().release().await.unwrap();
        is_told("a release before min_hold").await;
        let _ticket = lock.lock().await.unwrap().detach(secs(60)).await.unwrap();
        is_told("a detach").await;
        let _brief = lock.clone().ttl(secs(60)).lock().await.unwrap();
        lock.lock().await.unwrap().release().await.unwrap();
        is_told("the release of the longer of two entries").await;
    })
    .await;
}

#[tokio::test]
async fn one_waiter_of_a_client_asks_at_each_release() {
    let server = Server::start().await.unwrap();
    let client = unprefixed(&server.url()).await;
    let turn = async |_| {
        let guard = client.redisson("job", &Owner::new()).lock().await.unwrap();
        tokio::time::sleep(millis(2)).await;
        guard.release().await.unwrap();
    };
    soon("every task has its turn", futures_util::future::join_all((0..128).map(turn))).await;
    // Each attempt and each release reads the key's type once or twice.
    let reads = server.calls("type").await;
    assert!(reads < 128 * 8, "{reads} reads for 128 grants");
}

#[tokio::test]
async fn an_owner_enters_past_the_other_waiters_of_its_client() {
    let server = Server::start().await.unwrap();
    let client =
        redlatch::Client::builder(server.url()).ttl(secs(600)).waiter_lease(secs(600)).connect().await.unwrap();
    let blocker = client.redisson("job", &Owner::new()).lock().await.unwrap();
    let (ada, bob) = (client.redisson("job", &Owner::new()), client.redisson("job", &Owner::new()));
    let [first, stranger, second] = [&ada, &bob, &ada].map(|lock| tokio::spawn(lock.lock()));
    eventually("they wait", async || !server.query::<Vec<String>>(&["PUBSUB", "CHANNELS"]).await.is_empty()).await;
    blocker.release().await.unwrap();
    let guards = soon("both calls of one owner win", async { [first.await, second.await] }).await;
    let third = soon("a new call of that owner wins", ada.lock()).await;
    assert!(!stranger.is_finished());
    drop((guards, third));
    drop(soon("the other owner wins", stranger).await.unwrap().unwrap());
}

#[tokio::test]
async fn a_slower_java_and_a_busy_rust_both_get_their_share() {
    let deployment = Deployment::start(Topology::Standalone).await;
    let (java, client) = (Java::new(&deployment, NAMES[0]).await, unprefixed(&deployment.urls()[0]).await);
    let grants = [AtomicU32::new(0), AtomicU32::new(0)];
    let hold = async |side: usize| {
        grants[side].fetch_add(1, Relaxed);
        tokio::time::sleep(millis(10)).await;
    };
    let rust = async |_| loop {
        let guard = client.redisson(java.name, &Owner::new()).lock().await.unwrap();
        hold(0).await;
        guard.release().await.unwrap();
    };
    // It connects anew for each command, so it loses every race with a client that is connected.
    let java_thread = async {
        let mut messages = java.subscribe().await;
        loop {
            while !java.try_lock().await {
                messages.pushes.recv().await;
            }
            hold(1).await;
            java.server.run(&["DEL", java.name]).await;
            java.announce_release().await;
        }
    };
    let total = || grants.iter().map(|side| side.load(Relaxed)).sum::<u32>();
    tokio::select! {
        _ = futures_util::future::join_all((0..4).map(rust)) => {}
        _ = java_thread => {}
        () = eventually("200 grants", async || total() >= 200) => {}
    }
    assert!(grants.iter().all(|side| side.load(Relaxed) >= 30), "{grants:?}");
}

#[tokio::test]
async fn a_crowd_of_clients_stops_listening_and_is_still_served() {
    let deployment = Deployment::start(Topology::Standalone).await;
    let (java, url) = (Java::new(&deployment, NAMES[0]).await, &deployment.urls()[0]);
    let holder = unprefixed(url).await.redisson(java.name, &Owner::new()).lock().await.unwrap();
    let mut waiters = tokio::task::JoinSet::new();
    for clients in 1..=20 {
        let waiting = unprefixed(url).await.redisson(java.name, &Owner::new()).lock();
        waiters.spawn(async move { waiting.await.unwrap().release().await.unwrap() });
        if clients == 16 {
            eventually("so few all listen", async || java.listeners().await == 16).await;
        }
    }
    eventually("they poll", async || java.listeners().await == 0).await;
    drop(holder);
    soon("all are served", waiters.join_all()).await;
}

#[tokio::test]
async fn a_waiter_stands_back_during_javas_turn() {
    let (server, client) = test_support::server_and_client().await;
    let begin_turn = async |at: Duration| {
        server.run(&["ZADD", "lock:__redlatch:{41171}:queue:stock", &format!("-{}", at.as_millis()), "redisson"]).await;
    };
    let (now, hour) = (UNIX_EPOCH.elapsed().unwrap(), Duration::from_secs(3600));
    let lock = client.redisson("stock", &"ada".parse().unwrap());
    begin_turn(now + hour).await;
    assert!(lock.try_lock_for(millis(200)).await.unwrap().is_none());
    begin_turn(now - hour).await;
    soon("the turn is over", lock.lock()).await.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn a_release_wakes_the_first_waiter_of_javas_fair_lock() {
    let (server, client) = test_support::server_and_client().await;
    server.run(&["RPUSH", "redisson_lock_queue:{lock:stock}", "first:1", "second:1"]).await;
    let mut java = redis::Client::open(server.url()).unwrap().get_async_pubsub().await.unwrap();
    java.subscribe("redisson_lock__channel:{lock:stock}:first:1").await.unwrap();
    client.redisson("stock", &"ada".parse().unwrap()).lock().await.unwrap().release().await.unwrap();
    assert_eq!(soon("a message", java.on_message().next()).await.unwrap().get_payload::<String>().unwrap(), "0");
}
