//! Holds of each kind, and tickets.

use std::time::{Duration, UNIX_EPOCH};

use redlatch::kind::{Multi, Permits, Shared};
use redlatch::{ErrorKind, Redlock, Ticket};
use test_support::{Raw, eventually, soon};

use super::fixtures::{TTL, hours, patient_client};
use super::{COUNTER, FENCE, Planted};

const MUTEX: &[&str] = &["SET", "lock:stock", "rl1 1700000000000001 <old>:7 mutex - 1 1 - 4121 web%201 night shift"];

#[tokio::test]
async fn a_mutex_excludes_is_listed_and_can_be_broken() {
    let old = Planted::start(&[MUTEX]).await;
    assert_eq!(old.holders().await, [r#"mutex None 1/None Some(1700000000000001) 4121@web 1 "night shift""#]);
    old.assert_excludes().await;
    let [listed] = old.client.list("*").await.unwrap().try_into().unwrap();
    assert_eq!((&*listed.name, listed.holders[0].since), ("stock", UNIX_EPOCH + Duration::from_micros(FENCE)));
    assert!(old.client.force_release("stock").await.unwrap());
    assert!(!old.server.exists("lock:stock").await);
}

#[tokio::test]
async fn fences_go_on_from_a_counter_that_is_ahead_of_the_clock() {
    let old = Planted::start(&[&["SET", COUNTER, "9000000000000000"]]).await;
    assert_eq!(old.client.mutex("stock").lock().await.unwrap().fence().get(), 9_000_000_000_000_001);
}

#[tokio::test]
async fn an_owner_enters_again_with_the_same_fence() {
    for kind in ["reentrant", "redisson"] {
        let hold = format!("<in-1h> <old>:1 {kind} order:7 1 0 - 4121 web-1 ");
        let old = Planted::start(&[
            &["HSET", "lock:stock", "order:7", "2"],
            &["HSET", "lock:stock", "__redlatch", "rl1 1700000000000001 <in-1h> order:7"],
            &["HSET", "lock:stock", "__redlatch:<old>:1", &hold],
            &["HSET", "lock:stock", "__redlatch:<old>:2", &hold.replace(">:1", ">:2")],
        ])
        .await;
        let held = [format!(r#"{kind} Some("order:7") 2/None Some(1700000000000001) 4121@web-1 """#)];
        assert_eq!(old.holders().await, held);
        old.assert_excludes().await;

        let (client, owner) = (&old.client, "order:7".parse().unwrap());
        let lock =
            if kind == "reentrant" { client.reentrant("stock", &owner) } else { client.redisson("stock", &owner) };
        let again = lock.try_lock().await.unwrap().unwrap();
        assert_eq!(again.fence().get(), FENCE);
        assert_eq!(old.server.query::<u32>(&["HGET", "lock:stock", "order:7"]).await, 3);
        again.release().await.unwrap();
        assert_eq!(old.holders().await, held);
    }
}

/// One hold in the sorted-set layout, given its words from the kind to the limit.
async fn shared(words: &str, weight: u32, deadline: &str) -> Planted {
    let stored = format!("rl1 1700000000000001 <old>:1 {words} - 4121 web-1 ");
    Planted::start(&[
        &["ZADD", "lock:stock", deadline, "<old>:1"],
        &["ZADD", "lock:stock", "-1700000000000001", "#<old>:1"],
        &["ZADD", "lock:stock", "-1700000000000001", &stored],
        &["ZADD", "lock:stock", &format!("-{weight}"), "__redlatch"],
    ])
    .await
}

#[tokio::test]
async fn a_reader_admits_only_readers() {
    let old = shared("read - 1 0", 1, "<in-1h>").await;
    old.client.rwlock("stock").read().try_lock().await.unwrap().unwrap().release().await.unwrap();
    assert_eq!(old.holders().await, [r#"read None 1/None None 4121@web-1 """#]);
    old.assert_excludes().await;
}

#[tokio::test]
async fn a_writer_admits_nobody() {
    let old = shared("write - 1 1", 1, "<in-1h>").await;
    assert_eq!(old.holders().await, [r#"write None 1/None Some(1700000000000001) 4121@web-1 """#]);
    old.assert_excludes().await;
    assert!(old.client.rwlock("stock").read().try_lock().await.unwrap().is_none());
}

#[tokio::test]
async fn permits_count_against_the_limit() {
    let old = shared("semaphore - 3 5", 3, "<in-1h>").await;
    assert_eq!(old.holders().await, [r#"semaphore None 3/Some(5) None 4121@web-1 """#]);
    old.assert_excludes().await;
    assert_eq!(old.client.semaphore("stock", 6).try_lock().await.unwrap_err().kind(), ErrorKind::Conflict);
    assert!(old.client.semaphore("stock", 5).permits(3).try_lock().await.unwrap().is_none());
    assert!(old.client.semaphore("stock", 5).permits(2).try_lock().await.unwrap().is_some());
}

#[tokio::test]
async fn a_group_admits_its_members() {
    let old = shared("group %C3%A9quipe%20100%25 1 0", 1, "<in-1h>").await;
    assert_eq!(old.holders().await, [r#"group Some("équipe 100%") 1/None None 4121@web-1 """#]);
    old.assert_excludes().await;
    assert!(old.client.group("stock", "équipe 100%").try_lock().await.unwrap().is_some());
}

#[tokio::test]
async fn a_hold_past_its_deadline_is_dead() {
    let old = shared("read - 1 0", 1, "<1h-ago>").await;
    assert!(old.client.mutex("stock").try_lock().await.unwrap().is_some());
}

#[tokio::test]
async fn a_holder_that_no_longer_listens_is_cut_to_its_grace() {
    let stored = "rl1 1700000000000001 <old>:1 mutex - 1 1 plain:100:5:<replid> 4121 web-1 ";
    let old = Planted::start(&[&["SET", "lock:stock", stored]]).await;
    drop(soon("the lock", old.client.mutex("stock").lock()).await.unwrap());
}

#[tokio::test]
async fn a_lock_of_a_later_format_counts_as_held_and_is_left_alone() {
    for command in [
        &["SET", "lock:stock", "rl2 anything"][..],
        &["HSET", "lock:stock", "__redlatch", "rl2 anything"],
        &["ZADD", "lock:stock", "-1", "__redlatch2"],
    ] {
        let later = Planted::start(&[command]).await;
        let before: Vec<u8> = later.server.query(&["DUMP", "lock:stock"]).await;
        later.assert_excludes().await;
        assert_eq!(later.client.force_release("stock").await.unwrap_err().kind(), ErrorKind::Conflict);
        assert_eq!(later.server.query::<Vec<u8>>(&["DUMP", "lock:stock"]).await, before);
    }
}

#[tokio::test]
async fn a_ticket_is_resumed_once() {
    // lock: stock <old>:7 1700000000000001 mutex % 1 1 night%20shift 7200000 true % % %
    let ticket: Ticket =
        "rlt1.bG9jazogc3RvY2sgMDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY6NyAxNzAwMDAwMDAwMDAwMDAxIG11\
        dGV4ICUgMSAxIG5pZ2h0JTIwc2hpZnQgNzIwMDAwMCB0cnVlICUgJSAl.7e858b61"
            .parse()
            .unwrap();
    let old = Planted::start(&[MUTEX]).await;
    let guard = old.client.resume(&ticket).await.unwrap();
    assert_eq!(guard.fence().get(), FENCE);
    let [holder] = old.client.inspect("stock").await.unwrap().holders.try_into().unwrap();
    assert_eq!((holder.process, &*holder.label), (std::process::id(), "night shift"));
    assert_eq!(old.client.resume(&ticket).await.unwrap_err().kind(), ErrorKind::Lost);
}

#[tokio::test]
async fn a_ticket_keeps_its_names_and_its_hold_bounds() {
    // lock: a <old>:1 1700000000000001 mutex % 1 1 % 7200000 false 14400000 3600000 %, and the like for b
    let ticket: Ticket<Multi> = "rlt1.bG9jazogYSAwMTIzNDU2Nzg5YWJjZGVmMDEyMzQ1Njc4OWFiY2RlZjoxIDE3MDAwMDAwMDAwMDAwMDEg\
        bXV0ZXggJSAxIDEgJSA3MjAwMDAwIGZhbHNlIDE0NDAwMDAwIDM2MDAwMDAgJQpsb2NrOiBiIDAxMjM0NTY3ODlhYmNkZWYwMTIzNDU2Nzg5YWJj\
        ZGVmOjIgMTcwMDAwMDAwMDAwMDAwMiBtdXRleCAlIDEgMSAlIDcyMDAwMDAgZmFsc2UgMTQ0MDAwMDAgMzYwMDAwMCAl.ba4654fc"
        .parse()
        .unwrap();
    let old = Planted::start(&[
        &["SET", "lock:a", "rl1 1700000000000001 <old>:1 mutex - 1 1 - 4121 web-1 "],
        &["SET", "lock:b", "rl1 1700000000000002 <old>:2 mutex - 1 1 - 4121 web-1 "],
    ])
    .await;
    let guard = old.client.resume(&ticket).await.unwrap();
    assert_eq!(["a", "b"].map(|name| guard.fence_of(name).unwrap().get()), [FENCE, FENCE + 1]);
    let past_max_hold = guard.extend_to(hours(5)).await;
    assert_eq!(past_max_hold.unwrap_err().kind(), ErrorKind::InvalidInput);
    guard.release().await.unwrap();
    assert!(old.server.exists("lock:a").await && old.server.exists("lock:b").await, "min_hold keeps them");
}

#[tokio::test]
async fn a_ticket_keeps_its_permits() {
    // lock: stock <old>:1 1700000000000001 semaphore % 2 3 % 7200000 true % % 3600000
    let ticket: Ticket<Permits> =
        "rlt1.bG9jazogc3RvY2sgMDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY6MSAxNzAwMDAwMDAwMDAw\
        MDAxIHNlbWFwaG9yZSAlIDIgMyAlIDcyMDAwMDAgdHJ1ZSAlICUgMzYwMDAwMA.dccba6c3"
            .parse()
            .unwrap();
    let old = shared("semaphore - 2 3", 2, "<in-1h>").await;
    let guard = old.client.resume(&ticket).await.unwrap();
    let [holder] = old.client.inspect("stock").await.unwrap().holders.try_into().unwrap();
    assert_eq!((holder.process, holder.count, holder.limit), (std::process::id(), 2, Some(3)));
    guard.release().await.unwrap();
    assert!(!old.server.exists("lock:stock").await);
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
async fn an_owner_that_reads_reenters_past_a_waiting_writer_and_its_ticket_is_resumed() {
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
    tokio::spawn(old.client.rwlock("stock").write().lock());
    eventually("the writer waits", async || old.client.inspect("stock").await.unwrap().waiting == 1).await;
    let read = |owner: &str| old.client.rwlock("stock").reentrant(&owner.parse().unwrap()).read().try_lock();
    assert!(read("bob").await.unwrap().is_none());
    read("ada").await.unwrap().unwrap().release().await.unwrap();
    assert!(old.client.resume(&ticket).await.unwrap().is_held());
}

#[tokio::test]
async fn a_hold_from_a_later_attempt_on_redlock_excludes() {
    let mut old =
        Planted::start(&[&["SET", "lock:stock", "rl1 1700000000000001 <old>:2.4 mutex - 1 1 - 977 web-2 next"]]).await;
    old.client = patient_client(Redlock::new([old.server.url()]).max_ttl(TTL)).await;
    assert_eq!(old.holders().await, [r#"mutex None 1/None Some(1700000000000001) 977@web-2 "next""#]);
    old.assert_excludes().await;
}
