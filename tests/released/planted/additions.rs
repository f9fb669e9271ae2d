//! The forms of version 1 that the first release does not write.

use axum::http::Request;
use futures_util::{StreamExt, TryStreamExt};
use redlatch::kind::{Permits, Shared};
use redlatch::recipes::Bytes;
use redlatch::recipes::Reservation::*;
use redlatch::recipes::tower::fingerprint;
use redlatch::{ErrorKind, Ticket};

use super::{FENCE, OLD, Planted, QUEUE};
use crate::fixtures::{hours, never_runs};
use crate::raw::Raw;
use crate::wait::{eventually, millis, soon};

const STOCK: &str = "lock:__redlatch:{45942}:stock:sku";
const INDEX: &str = "lock:__redlatch:{45942}:expiry:stock:sku";
const HELD: &[&str] = &["SET", "lock:stock", "rl1 1700000000000001 <old>:1 mutex - 1 1 - 4121 web-1 "];

#[tokio::test]
async fn a_stock_keeps_its_units_its_reservations_and_its_buyers() {
    let old = Planted::start(&[
        &["HSET", STOCK, "head", "rl1 10 3 2 <1h-ago>", "made", "<old>:1", "a:lorry", "5 <old>:2"],
        &["HSET", STOCK, "r:open", "r 1 <in-1h> b:a buyer", "r:overdue", "r 2 <1h-ago> b:bob", "b:bob", "2"],
        &["HSET", STOCK, "r:paid", "s 2 <1h-ago> b:a buyer", "b:a buyer", "3", "r:unpaid", "e 1 <1h-ago> b:bob"],
        &["HSET", STOCK, "r:refunded", "c 3 <1h-ago> b:a buyer", "r:early", "c 0 0 b:"],
        &["ZADD", INDEX, "<in-1h>", "r:open", "<1h-ago>", "r:overdue"],
    ])
    .await;
    let stock = old.client.stock("sku").limit_per_buyer(3);
    let mut listed: Vec<_> = stock.list().try_collect().await.unwrap();
    listed.sort_by(|one, other| one.id.cmp(&other.id));
    assert_eq!(
        listed.iter().map(|it| (&*it.id, &*it.buyer, it.units, it.state)).collect::<Vec<_>>(),
        [
            ("early", "", 0, Cancelled),
            ("open", "a buyer", 1, Reserved),
            ("overdue", "bob", 2, Expired),
            ("paid", "a buyer", 2, Confirmed),
            ("refunded", "a buyer", 3, Cancelled),
            ("unpaid", "bob", 1, Expired),
        ]
    );
    assert!(!stock.create(1).await.unwrap() && !stock.add("lorry", 5).await.unwrap());
    assert_eq!(stock.reserve("new", "a buyer", 1).await.unwrap(), OverLimit);
    assert_eq!(stock.reserve("early", "bob", 1).await.unwrap(), Cancelled);
    assert_eq!(stock.reserve("new", "bob", 3).await.unwrap(), Reserved);
    assert_eq!(stock.confirm("open").await.unwrap(), Confirmed);
    let counts = stock.counts().await.unwrap();
    assert_eq!([counts.available, counts.reserved, counts.sold], [9, 3, 3]);
    assert!(stock.remove().await.unwrap());
}

#[tokio::test]
async fn a_removed_stock_is_not_found_and_can_be_made_again() {
    let old = Planted::start(&[&["HSET", STOCK, "made", "<old>:1"]]).await;
    let stock = old.client.stock("sku");
    assert_eq!(stock.counts().await.unwrap_err().kind(), ErrorKind::NotFound);
    assert!(stock.create(1).await.unwrap());
}

#[tokio::test]
async fn a_failed_load_holds_off_the_next() {
    let page = "lock:__redlatch:{15219}:cache:page";
    let old = Planted::start(&[&["HSET", page, "head", "rl1 void", "body", "", "failed", "rl1 <in-1h>"]]).await;
    let read = old.client.cache("page").fail_for(hours(1)).get_or_load(never_runs).await;
    assert_eq!(read.unwrap_err().kind(), ErrorKind::LoadFailed);
}

/// Records are kept under these, so a change would refuse an honest repeat.
#[test]
fn the_fingerprints_stay_the_same() {
    let of = |content_type, body: &'static str| {
        let (head, ()) = Request::post("/?gift=1").header("content-type", content_type).body(()).unwrap().into_parts();
        fingerprint::content(&head, &Bytes::from(body))
    };
    let json = of("application/json", r#"{ "b": null, "a": [1.50, "\u00e9\u000a"] }"#);
    assert_eq!(json, "5dcb69c0efa8f0fee1fbcb9740a31a88c6cf866b525cde462c28474f11326a58");
    let form = "--x\r\nContent-Disposition: form-data; name=\"item\"\r\n\r\none book\r\n--x--\r\n";
    let form = of("multipart/form-data; boundary=x", form);
    assert_eq!(form, "7671ffc02fdadb1bf9749c83bd5cc76f1f4385f1c00f48faecaf4acf380711bf");
}

#[tokio::test]
async fn a_resizable_semaphore_is_joined_and_its_ticket_is_resumed() {
    // lock: stock <old>:1 1700000000000001 resizable-semaphore resizable 2 3 % 7200000 true % % %
    let ticket: Ticket<Permits> = "rlt1.bG9jazogc3RvY2sgMDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY6MSAxNzAwMDAwMDA\
        wMDAwMDAxIHJlc2l6YWJsZS1zZW1hcGhvcmUgcmVzaXphYmxlIDIgMyAlIDcyMDAwMDAgdHJ1ZSAlICUgJQ.c9487372"
        .parse()
        .unwrap();
    let old = Planted::start(&[
        &["ZADD", "lock:stock", "<in-1h>", "<old>:1", "-1700000000000001", "#<old>:1", "-2", "__redlatch"],
        &[
            "ZADD",
            "lock:stock",
            "-1700000000000001",
            "rl1 1700000000000001 <old>:1 semaphore resizable 2 3 - 4121 web-1 ",
        ],
    ])
    .await;
    let permits = |limit| old.client.semaphore("stock", limit).resizable().permits(2).try_lock();
    assert!(permits(3).await.unwrap().is_none());
    permits(4).await.unwrap().unwrap().release().await.unwrap();
    old.client.resume(&ticket).await.unwrap().release().await.unwrap();
    assert!(!old.server.exists("lock:stock").await);
}

#[tokio::test]
async fn an_owner_that_reads_passes_a_waiting_writer_and_its_ticket_is_resumed() {
    // lock: stock <old>:1 1700000000000001 owned-read ada 1 0 % 7200000 true % % %
    let ticket: Ticket<Shared> = "rlt1.bG9jazogc3RvY2sgMDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY6MSAxNzAwMDAwMDA\
        wMDAwMDAxIG93bmVkLXJlYWQgYWRhIDEgMCAlIDcyMDAwMDAgdHJ1ZSAlICUgJQ.bd04f4f4"
        .parse()
        .unwrap();
    let old = Planted::start(&[
        &["ZADD", "lock:stock", "<in-1h>", "<old>:1", "-1700000000000001", "#<old>:1", "-1", "__redlatch"],
        &["ZADD", "lock:stock", "-1700000000000001", "rl1 1700000000000001 <old>:1 read - 1 0 - 4121 web-1 "],
        &["ZADD", "lock:stock", "-251702956262956", "@<old>:1"],
    ])
    .await;
    old.add_waiter("1099511627776001", "<old>:2 <in-1h> 11 grant plain 1 <old>:2 write - 1 1 - 977 web-2 ").await;
    let read = |owner: &str| old.client.rwlock("stock").reentrant(&owner.parse().unwrap()).read().try_lock();
    assert!(read("bob").await.unwrap().is_none());
    read("ada").await.unwrap().unwrap().release().await.unwrap();
    assert!(old.client.resume(&ticket).await.unwrap().is_held());
}

#[tokio::test]
async fn waiters_that_a_client_keeps_to_itself_are_counted_and_keep_their_places() {
    let old = Planted::start(&[
        HELD,
        &["HSET", "lock:__redlatch:{41171}:waiting:stock", "<old>", "40 <in-1h> 90000"],
        &["ZADD", QUEUE, "-5603111255146537", "reserved:0"],
    ])
    .await;
    let entry = "<old>:2 <in-1h> 1000000120000000 grant plain 1 <old>:2 mutex - 1 1 - 977 web-2 ";
    old.add_waiter("1099511627776001", entry).await;
    let status = old.client.inspect("stock").await.unwrap();
    assert_eq!(status.waiting, 41);
    assert!(status.longest_wait >= millis(120_000), "{status:?}");

    tokio::spawn(old.client.mutex("stock").fair().lock());
    let after_the_reserved =
        async || old.server.query::<u32>(&["ZCOUNT", QUEUE, "1099511627776042", "+inf"]).await == 1;
    eventually("a newcomer goes behind them", after_the_reserved).await;
}

#[tokio::test]
async fn a_holder_that_has_asked_is_told_of_a_rival() {
    for (score, word) in [("-7009000000000000", "wanted"), ("-8009000000000000", "recall")] {
        let old = Planted::start(&[HELD, &["ZADD", QUEUE, score, "monitor:<old>:1"]]).await;
        let rival = async {
            match word {
                "wanted" => drop(tokio::spawn(old.client.mutex("stock").lock())),
                _ => assert!(old.client.mutex("stock").try_lock().await?.is_none()),
            }
            Ok(())
        };
        assert_eq!(old.message_after(rival).await, format!("{word} {OLD}:1"));
    }
}

#[tokio::test]
async fn a_redisson_lock_with_a_mode_is_entered_again_and_shows_one_holder() {
    let old = Planted::start(&[
        &["HSET", "lock:stock", "order:7", "1", "mode", "write", "__redlatch", "rl1 1700000000000001 <in-1h> order:7"],
        &["HSET", "lock:stock", "__redlatch:<old>:1", "<in-1h> <old>:1 redisson order:7 1 0 - 4121 web-1 "],
    ])
    .await;
    old.assert_excludes().await;
    let again = old.client.redisson("stock", &"order:7".parse().unwrap()).try_lock().await.unwrap().unwrap();
    assert_eq!(again.fence().get(), FENCE);
    again.release().await.unwrap();
    assert_eq!(old.holders().await.len(), 1);
    assert_eq!(old.server.query::<String>(&["HGET", "lock:stock", "mode"]).await, "write");
}

#[tokio::test]
async fn a_waiter_stands_back_during_javas_turn() {
    let old = Planted::start(&[&["ZADD", QUEUE, "-<in-1h>", "redisson"]]).await;
    let lock = old.client.redisson("stock", &"ada".parse().unwrap());
    assert!(lock.try_lock_for(millis(200)).await.unwrap().is_none());
    old.add(&[&["ZADD", QUEUE, "-<1h-ago>", "redisson"]]).await;
    soon("the turn is over", lock.lock()).await.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn a_release_wakes_the_first_waiter_of_javas_fair_lock() {
    let old = Planted::start(&[&["RPUSH", "redisson_lock_queue:{lock:stock}", "first:1", "second:1"]]).await;
    let mut java = redis::Client::open(old.server.url()).unwrap().get_async_pubsub().await.unwrap();
    java.subscribe("redisson_lock__channel:{lock:stock}:first:1").await.unwrap();
    old.client.redisson("stock", &"ada".parse().unwrap()).lock().await.unwrap().release().await.unwrap();
    assert_eq!(soon("a message", java.on_message().next()).await.unwrap().get_payload::<String>().unwrap(), "0");
}

#[tokio::test]
async fn records_lose_the_expiries_that_they_had_by_default_when_they_are_used() {
    let (stock, index) = ("lock:__redlatch:{45942}:stock:sku", "lock:__redlatch:{45942}:expiry:stock:sku");
    let (value, job) = ("lock:__redlatch:{42423}:fenced:log", "lock:__redlatch:{2358}:job:report");
    let old = Planted::start(&[
        &["HSET", stock, "head", "rl1 4 1 0 <in-1h>", "made", "<old>:1", "r:first", "r 1 <in-1h> b:ada", "b:ada", "1"],
        &["ZADD", index, "<in-1h>", "r:first"],
        &["HSET", value, "head", "rl1 0000000000000041", "body", "a line"],
        &["ZADD", job, "-1", "rl1 floor"],
    ])
    .await;
    let time_left = async |key| old.server.query::<i64>(&["TTL", key]).await;
    let reserve = async |id| old.client.stock("sku").reserve(id, "bob", 1).await.unwrap();
    // An hour is no default, so this stock was given it on purpose.
    assert_eq!(reserve("second").await, Reserved);
    assert!(time_left(stock).await > 0);

    for key in [stock, index, value] {
        old.server.run(&["EXPIRE", key, "315360000"]).await;
    }
    assert_eq!(reserve("third").await, Reserved);
    assert_eq!(old.client.fenced("log").read::<String>(41_u64.try_into().unwrap()).await.unwrap().unwrap(), "a line");
    assert!(old.client.job("report").claim_tick(std::time::SystemTime::now()).await.unwrap());
    for key in [stock, index, value, job] {
        assert_eq!(time_left(key).await, -1, "{key}");
    }
    assert_eq!(old.client.stock("sku").counts().await.unwrap().reserved, 3);
}
