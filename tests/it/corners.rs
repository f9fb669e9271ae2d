//! Rare orders of events, each of which could break a promise.

use std::pin::pin;

use futures_util::poll;
use redlatch::testing::{Direction, Flow, Relay, Server};
use redlatch::{Client, ErrorKind, Owner, Redlock};
use test_support::{Deployment, Raw, Topology, eventually, millis, secs, soon};

async fn server() -> Server {
    Server::builder().process().start().await.unwrap()
}

async fn millis_left(server: &Server, key: &str) -> i64 {
    server.query(&["PTTL", key]).await
}

async fn is_watched(server: &Server, key: &str) -> bool {
    server.query::<String>(&["GET", key]).await.contains(" plain:")
}

#[tokio::test]
async fn a_waiter_with_another_prefix_finds_the_holders_sign_of_life() {
    let server = server().await;
    let holder = Client::connect(server.url()).await.unwrap();
    let other = Client::builder(server.url()).prefix("lock:shop:").connect().await.unwrap();
    let _guard = holder.mutex("shop:x").release_on_disconnect(millis(500)).lock().await.unwrap();
    assert!(is_watched(&server, "lock:shop:x").await);

    assert!(other.mutex("x").try_lock().await.unwrap().is_none());
    assert!(millis_left(&server, "lock:shop:x").await > 10_000);
}

#[tokio::test]
async fn a_promoted_replica_does_not_take_a_holder_for_gone() {
    let deployment = Deployment::start(Topology::Replicated).await;
    let [master, replica] = deployment.servers() else { unreachable!() };
    let holder = Client::connect(master.url()).await.unwrap();
    let _guard = holder.mutex("x").release_on_disconnect(millis(500)).lock().await.unwrap();
    eventually("the hold is replicated", async || replica.exists("lock:x").await).await;
    replica.run(&["REPLICAOF", "NO", "ONE"]).await;
    assert!(is_watched(replica, "lock:x").await);

    let other = Client::connect(replica.url()).await.unwrap();
    assert!(other.mutex("x").try_lock().await.unwrap().is_none());
    assert!(millis_left(replica, "lock:x").await > 10_000);
}

#[tokio::test]
async fn a_server_that_was_busy_at_first_is_probed_again() {
    let server = Server::builder().process().args(["--lua-time-limit", "10"]).start().await.unwrap();
    let mut connection = server.connection().await;
    tokio::spawn(async move { redis::cmd("EVAL").arg("while true do end").arg(0).exec_async(&mut connection).await });
    eventually("the server is busy", async || {
        server.try_query::<()>(&["GET", "x"]).await.is_err_and(|error| error.code() == Some("BUSY"))
    })
    .await;
    let client = Client::builder(server.url()).request_timeout(millis(500)).connect_lazy().unwrap();
    assert_eq!(client.mutex("x").try_lock().await.unwrap_err().kind(), ErrorKind::Unavailable);

    server.run(&["SCRIPT", "KILL"]).await;
    // Only a server that is known to allow INFO and PUBLISH gets a watched hold.
    let _guard = client.mutex("x").release_on_disconnect(millis(500)).lock().await.unwrap();
    assert!(is_watched(&server, "lock:x").await);
}

#[tokio::test]
async fn a_ticket_that_fails_halfway_frees_its_other_names() {
    let server = server().await;
    let client = Client::connect(server.url()).await.unwrap();
    let ticket = client.all(["a", "b", "c"]).lock().await.unwrap().detach(secs(600)).await.unwrap();
    server.run(&["DEL", "lock:b"]).await;

    assert_eq!(client.resume(&ticket).await.unwrap_err().kind(), ErrorKind::Lost);
    client.shutdown().await;
    assert!(!server.exists("lock:a").await && !server.exists("lock:c").await);
}

#[tokio::test]
async fn a_lock_passed_to_a_future_that_nobody_polls_is_not_renewed() {
    let server = server().await;
    let client = Client::builder(server.url()).ttl(secs(1)).connect().await.unwrap();
    let other = Client::connect(server.url()).await.unwrap();
    let lock = client.mutex("x");

    // The second asks Redis with the third behind it, so it gets fences to pass on.
    let first = lock.lock().await.unwrap();
    let (mut second, mut forgotten) = (pin!(lock.lock()), pin!(lock.lock()));
    assert!(poll!(&mut second).is_pending() && poll!(&mut forgotten).is_pending());
    drop(first);
    drop(second.await.unwrap());

    let taken = soon("another client gets the lock", other.mutex("x").lock()).await.unwrap();
    let fence = taken.fence();
    assert!(poll!(&mut forgotten).is_pending());
    drop(taken);
    assert!(soon("the forgotten one gets it afresh", forgotten).await.unwrap().fence() > fence);
}

#[tokio::test]
async fn a_reentry_on_redlock_waits_for_a_slow_master_to_keep_its_fence() {
    let deployment = Deployment::start(Topology::Redlock(3)).await;
    let [slow, quick, forgetful] = deployment.servers() else { unreachable!() };
    for master in deployment.servers() {
        master.until_trusted(secs(3)).await;
    }
    let relay = Relay::start(slow.addr()).unwrap();
    let masters = Redlock::new([relay.url(), quick.url(), forgetful.url()]).max_ttl(secs(3));
    let lock = Client::connect(masters).await.unwrap().reentrant("x", &Owner::new());
    let outer = soon("every master has it under one fence", async {
        // A master that the request reaches late issues a fence of its own.
        loop {
            let outer = lock.lock().await.unwrap();
            let mut alike = true;
            for master in deployment.servers() {
                eventually("the master has it", async || master.exists("lock:x").await).await;
                let mark: Option<String> = master.query(&["HGET", "lock:x", "__redlatch"]).await;
                alike &= mark.is_some_and(|mark| mark.contains(&outer.fence().to_string()));
            }
            if alike {
                return outer;
            }
        }
    })
    .await;

    forgetful.run(&["DEL", "lock:x"]).await;
    relay.set(Direction::Replies, Flow::Delay(millis(200)));
    assert_eq!(lock.lock().await.unwrap().fence(), outer.fence());
}

/// On Redlock an earlier start outranks; elsewhere, a higher priority. No release is coming to serve it.
#[tokio::test]
async fn a_reader_that_outranks_the_queue_joins_the_readers_at_once() {
    let server = server().await;
    let client = Client::builder(server.url()).ttl(secs(600)).waiter_lease(secs(600)).connect().await.unwrap();
    let lock = client.rwlock("x");
    let _reading = lock.read().lock().await.unwrap();
    let _writer = tokio::spawn(lock.write().lock());
    eventually("the writer waits, and listens", async || {
        client.inspect("x").await.unwrap().waiters.len() == 1
            && !server.query::<Vec<String>>(&["PUBSUB", "CHANNELS"]).await.is_empty()
    })
    .await;

    assert!(lock.read().try_lock_for(millis(100)).await.unwrap().is_none());
    let _urgent = soon("the urgent reader enters", lock.read().priority(1).lock()).await.unwrap();
}
