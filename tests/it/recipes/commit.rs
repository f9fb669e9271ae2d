use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::join_all;
use redlatch::recipes::Writes;
use redlatch::testing::{Direction, Flow};
use redlatch::{Guard, Owner};
use test_support::millis;

use super::*;

pub(super) fn sale() -> Writes {
    Writes::new().increment("{sku}:stock", -1).push("{sku}:sales", "sold")
}

async fn sales(url: &str) -> u32 {
    url.query(&["LLEN", "{sku}:sales"]).await
}

async fn held(client: &Client) -> Guard {
    soon("the lock", client.mutex("{sku}").lock()).await.unwrap()
}

/// Loads the script and opens the connection, so that the next commit is one request.
async fn warm_up(guard: &Guard) {
    guard.commit(Writes::new().delete("nothing")).await.unwrap();
}

#[tokio::test]
async fn a_paused_seller_cannot_oversell() {
    if let Some(args) = child::role("worker") {
        let lock = connect(&args[0]).await.mutex("{sku}").ttl(SHORT_TTL);
        let guard = lock.lock().await.unwrap();
        work_for_parent(guard.lease()).await.unwrap();
        fails(guard.commit(sale()).await, ErrorKind::Lost);
        return;
    }
    let (server, client) = start().await;
    server.run(&["SET", "{sku}:stock", "10"]).await;
    let worker = working_child(&server).await;
    worker.pause();
    let buy = || async {
        let guard = held(&client).await;
        if server.query::<i64>(&["GET", "{sku}:stock"]).await > 0 {
            guard.commit(sale()).await.unwrap();
        }
    };
    join_all((0..30).map(|_| buy())).await;
    resume_as_lost(worker).await;
    assert_eq!(sales(&server.url()).await, 10);
    assert_eq!(server.query::<i64>(&["GET", "{sku}:stock"]).await, 0);
}

#[tokio::test]
async fn redis_checks_the_hold_of_every_fenced_kind() {
    let (server, client) = start().await;
    let guards = [
        client.mutex("0").lock().await.unwrap(),
        client.reentrant("1", &Owner::new()).lock().await.unwrap(),
        client.redisson("2", &Owner::new()).lock().await.unwrap(),
        client.rwlock("3").write().lock().await.unwrap().into(),
    ];
    for (n, guard) in guards.iter().enumerate() {
        guard.commit(sale()).await.unwrap();
        client.force_release(n.to_string()).await.unwrap();
        let _next = client.mutex(n.to_string()).fair().lock().await.unwrap();
        fails(guard.commit(sale()).await, ErrorKind::Lost);
    }
    assert_eq!(sales(&server.url()).await, 4);
}

#[tokio::test]
async fn every_kind_of_write_is_made_in_order() {
    let (server, client) = start().await;
    server.run(&["RPUSH", "was a list", "x"]).await;
    let writes = Writes::new()
        .set("n", "5")
        .increment("n", 2)
        .increment("n", -10)
        .set_for("brief", [0, 255], secs(100))
        .delete("was a list")
        .hash_set("was a list", "a", "not a number")
        .hash_delete("was a list", "a")
        .hash_increment("was a list", "a", (1 << 53) - 1)
        .insert_member("set", "x")
        .insert_member("set", "y")
        .remove_member("set", "x")
        .expire("set", secs(100));
    let committed = held(&client).await.commit(writes).await.unwrap();
    assert_eq!(committed.sums, [7, -3, (1 << 53) - 1]);
    assert_eq!(server.query::<Vec<u8>>(&["GET", "brief"]).await, [0, 255]);
    assert_eq!(server.query::<Vec<String>>(&["SMEMBERS", "set"]).await, ["y"]);
    for (key, ttls) in [("brief", 1..=100), ("set", 1..=100), ("n", -1..=-1)] {
        assert!(ttls.contains(&server.query::<i64>(&["TTL", key]).await), "{key}");
    }
}

#[tokio::test]
async fn a_write_that_would_fail_stops_them_all() {
    let (server, client) = start().await;
    server.run(&["MSET", "text", "abc", "padded", "007", "huge", "9007199254740991"]).await;
    let guard = held(&client).await;
    for (writes, why) in [
        (sale().push("text", ""), r#""text" holds a string, not a list"#),
        (sale().increment("text", 1), "not a whole number"),
        (sale().increment("padded", 1), "not a whole number"),
        (sale().increment("huge", 1), "below 2^53"),
        (sale().hash_set("{sku}:sales", "", ""), "holds a list, not a hash"),
        (sale().set("new", "1.5").increment("new", 1), "not a whole number"),
        (sale().hash_set("new", "f", "").hash_increment("new", "f", 1), "not a whole number"),
    ] {
        fails_saying(guard.commit(writes).await, ErrorKind::Conflict, why);
    }
    assert_eq!(server.keys("{sku}*").await, [""; 0]);
}

#[tokio::test]
async fn bad_writes_are_refused_before_they_are_sent() {
    let (server, client) = start().await;
    let guard = held(&client).await;
    for (writes, why) in [
        (Writes::new(), "1 to 1000, not 0"),
        (sale().max_bytes(10), "max_bytes is 10"),
        (sale().increment("n", i64::MIN), "an increment must be"),
        (sale().expire("n", Duration::ZERO), "an expiry must be 1 ms"),
        (sale().delete("lock:{sku}"), "redlatch's own"),
        (sale().delete("lock:__redlatch:cache:page"), "redlatch's own"),
    ] {
        fails_saying(guard.commit(writes).await, ErrorKind::InvalidInput, why);
    }
    assert_eq!(sales(&server.url()).await, 0);
}

#[tokio::test]
async fn a_refusal_by_the_server_is_not_an_unknown_outcome() {
    let (server, client) = start().await;
    let hasty = Client::connect(server.url()).await.unwrap();
    let guard = held(&hasty).await;
    server.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    let refused = guard.commit(Writes::new().delete("x").push("{sku}:sales", "")).await;
    fails_saying(refused, ErrorKind::Unavailable, "out of memory");
    server.run(&["CONFIG", "SET", "maxmemory", "0"]).await;
    drop(guard);

    server.run(&["ACL", "SETUSER", "default", "resetkeys", "~lock:*"]).await;
    fails_saying(held(&client).await.commit(sale()).await, ErrorKind::Denied, "denied");
    server.run(&["ACL", "SETUSER", "default", "allkeys", "-rpush"]).await;
    let refused = held(&client).await.commit(sale()).await;
    if server.is_before_7().await {
        fails_saying(refused, ErrorKind::OutcomeUnknown, "partway");
    } else {
        fails_saying(refused, ErrorKind::Denied, "denies RPUSH");
        assert_eq!(server.keys("{sku}*").await, [""; 0]);
    }
}

#[tokio::test]
async fn a_resent_commit_is_made_once() {
    let server = Server::start().await.unwrap();
    let (relay, client) = relayed(&server).await;
    let guard = held(&client).await;
    relay.lose_reply_to("{sku}:sales");
    assert_eq!(guard.commit(sale()).await.unwrap().sums, [-1]);
    assert_eq!(relay.lost_replies(), 1);
    assert_eq!(guard.commit(sale()).await.unwrap().sums, [-2]);
}

#[tokio::test]
async fn a_commit_with_no_answer_is_reported_as_unknown() {
    let server = Server::start().await.unwrap();
    let (relay, client) = relayed(&server).await;
    let guard = held(&client).await;
    warm_up(&guard).await;
    relay.set(Direction::Replies, Flow::Drop);
    fails(guard.commit(sale()).await, ErrorKind::OutcomeUnknown);
    assert_eq!(sales(&server.url()).await, 1);
}

#[tokio::test]
async fn a_cancelled_commit_is_not_passed_to_the_next_local_holder() {
    let (server, client) = start().await;
    let lock = client.mutex("{sku}");
    // Whether the second of two queued tasks got the lock under the first one's token.
    let shares_token = async |cancel: bool| {
        let blocker = lock.lock().await.unwrap();
        let (mut first, mut second) = (pin!(lock.lock()), pin!(lock.lock()));
        assert!(first.as_mut().now_or_never().is_none() && second.as_mut().now_or_never().is_none());
        drop(blocker);
        let guard = first.await.unwrap();
        if cancel {
            assert!(guard.commit(sale()).now_or_never().is_none());
        }
        drop(guard);
        let guard = second.await.unwrap();
        let stored = client.inspect("{sku}").await.unwrap().holders[0].fence.unwrap();
        let passed = stored < guard.fence();
        guard.commit(Writes::new().delete("nothing")).await.unwrap();
        guard.release().await.unwrap();
        passed
    };
    eventually("a lock is passed on locally", async || shares_token(false).await).await;
    for _ in 0..20 {
        assert!(!shares_token(true).await);
    }
    assert!(sales(&server.url()).await <= 20);
}

#[tokio::test]
async fn a_late_copy_lands_neither_after_a_release_nor_after_its_deadline() {
    for release in [true, false] {
        let server = Server::start().await.unwrap();
        let (relay, client) = relayed(&server).await;
        let guard = held(&client).await;
        warm_up(&guard).await;
        relay.set_open(Direction::Requests, Flow::Hold);
        let sent = relay.received(Direction::Requests);
        assert!(guard.commit(sale()).now_or_never().is_none());
        eventually("the commit is sent", async || relay.received(Direction::Requests) > sent).await;
        if release {
            server.run(&["DEL", "lock:{sku}"]).await;
        } else {
            // Past the request timeout and the allowance for clocks, while no copy gets through.
            relay.set(Direction::Requests, Flow::Hold);
            tokio::time::sleep(secs(4) + millis(200)).await;
        }
        let checks = server.calls("time").await;
        relay.restore();
        eventually("the copy arrives", async || server.calls("time").await > checks).await;
        assert_eq!(sales(&server.url()).await, 0);
        assert_eq!(server.exists("lock:{sku}").await, !release);
    }
}
