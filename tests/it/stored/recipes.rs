//! The recipes' records and locks.

use std::time::UNIX_EPOCH;

use axum::http::Request;
use redlatch::recipes::Submission::{InProgress, Mismatch, Replayed};
use redlatch::recipes::tower::fingerprint;
use redlatch::recipes::{Bytes, Json, Progress, Writes};
use redlatch::{ErrorKind, Fence};
use test_support::{Raw, millis, soon};

use super::fixtures::{gives, hours, never_runs, post};
use super::{FENCE, OLD, Planted};

const PAGE: &str = "lock:__redlatch:{15219}:cache:page";
const FORM: &str = "lock:__redlatch:{21505}:idempotent:form";
const SHA256_OF_ONE_BOOK: &str = "1ec1be0ef8edc8b81f7c4feae23ae975c223cfb912ea3b9ab779a6f863850031";

#[tokio::test]
async fn a_cached_value_is_a_hit() {
    let old = Planted::start(&[&["HSET", PAGE, "head", "rl1 value <in-1h>", "body", "a page"]]).await;
    let page = old.client.cache("page");
    assert_eq!(page.get_or_load(never_runs).await.unwrap().unwrap(), "a page");

    old.add(&[&["HSET", PAGE, "head", "rl1 missing <in-1h>", "body", ""]]).await;
    let missing = page.get_or_load_optional(|lease| async { never_runs(lease).await.map(Some) }).await;
    assert_eq!(missing.unwrap().unwrap(), None);

    old.add(&[&["HSET", PAGE, "head", "rl1 void", "body", ""]]).await;
    assert_eq!(page.get_or_load(|_| gives("a new page")).await.unwrap().unwrap(), "a new page");
}

#[tokio::test]
async fn a_cached_value_is_a_hit_for_its_family_until_that_is_cleared() {
    let old = Planted::start(&[]).await;
    let products = old.client.cache("product");
    old.client.cache("product:1").set(&String::new()).await.unwrap();
    let key = old.server.keys("*}:cache:product:1").await.remove(0);
    old.add(&[&["DEL", &key], &["HSET", &key, "head", "rl1 value <in-1h>", "body", "a page"]]).await;
    assert_eq!(products.key(1).get_or_load(never_runs).await.unwrap().unwrap(), "a page");
    products.clear().await.unwrap();
    assert_eq!(products.key(1).get::<String>().await.unwrap(), None);
}

#[tokio::test]
async fn the_changes_of_an_old_client_reach_every_version() {
    let old = Planted::start(&[&["HSET", PAGE, "head", "rl1 value <in-1h>", "body", "a page"]]).await;
    let (plain, second) = (old.client.cache("page"), old.client.cache("page").version(2));
    second.get_or_load(|_| gives("second")).await.unwrap().unwrap();
    assert_eq!(old.server.query::<String>(&["HGET", PAGE, "body"]).await, "a page", "the old client keeps its hits");
    assert_eq!(second.get::<String>().await.unwrap().unwrap(), "second");

    // This is how it invalidates. The next store must not bring the second version back.
    old.add(&[&["HDEL", PAGE, "body", "failed"], &["HSET", PAGE, "head", "rl1 void", "body", ""]]).await;
    assert_eq!(plain.get_or_load(|_| gives("new")).await.unwrap().unwrap(), "new");
    assert_eq!(second.get::<String>().await.unwrap(), None);
}

#[tokio::test]
async fn a_stale_value_is_served_while_an_old_client_loads() {
    let old = Planted::start(&[
        &["HSET", PAGE, "head", "rl1 value <1h-ago>", "body", "a stale page"],
        &["SET", "lock:__redlatch:cache:page", "rl1 1700000000000001 <old>:1 mutex - 1 1 - 4121 web-1 "],
    ])
    .await;
    assert_eq!(
        old.client.cache("page").stale_for(hours(2)).get_or_load(never_runs).await.unwrap().unwrap(),
        "a stale page"
    );
}

#[tokio::test]
async fn a_submission_is_in_progress_and_then_replayed() {
    let running = format!("rl1 1700000000000001 <old>:1 mutex - 1 1 - 4121 web-1 {SHA256_OF_ONE_BOOK}");
    let old = Planted::start(&[&["SET", "lock:__redlatch:idempotent:form", &running]]).await;
    let form = old.client.idempotent("form").fingerprint("one book");
    let other = form.clone().fingerprint("two books");
    assert_eq!(form.run(never_runs).await.unwrap(), Ok(InProgress));
    assert_eq!(other.run(never_runs).await.unwrap(), Ok(Mismatch));

    old.add(&[
        &["DEL", "lock:__redlatch:idempotent:form"],
        &["HSET", FORM, "head", &format!("rl1 kept {SHA256_OF_ONE_BOOK}"), "body", r#"["order",7]"#],
    ])
    .await;
    assert_eq!(form.run(|_| async { Err(()) }).await.unwrap(), Ok(Replayed(Json(("order".to_owned(), 7)))));
    assert_eq!(other.run(never_runs).await.unwrap(), Ok(Mismatch));

    old.add(&[&["HSET", FORM, "head", &format!("rl1 unkept {SHA256_OF_ONE_BOOK}"), "body", ""]]).await;
    assert_eq!(form.run(never_runs).await.unwrap_err().kind(), ErrorKind::Conflict);
}

#[tokio::test]
async fn a_response_is_replayed() {
    let record = "lock:__redlatch:{9820}:http:ba6b3f7190d14f131a333e2db23e8f2c392f76cd8239abf6272dea84894ebf6b";
    let head = "rl1 kept 6cef415b54ae8a49883cbce2044f934b33dd215e4845caddf6248f85f5e90203";
    let old =
        Planted::start(&[&["HSET", record, "head", head, "body", "202\nlocation:/orders/1\n\nlong\n\nago"]]).await;
    let response = post(&old.client, "text/plain", "one book", "placed again").await;
    assert_eq!((response.status().as_u16(), &**response.body()), (202, "long\n\nago"));
    assert_eq!(response.headers()["location"], "/orders/1");
    assert_eq!(response.headers()["idempotent-replayed"], "true");
}

#[tokio::test]
async fn a_leader_stays_in_office() {
    let office = "rl1 1700000000000001 <old>:1 mutex - 1 1 - 4121 web-1 10.0.0.7:8080";
    let old = Planted::start(&[&["SET", "lock:__redlatch:election:boss", office]]).await;
    let election = old.client.election("boss");
    let leader = election.leader().await.unwrap().unwrap();
    assert_eq!(
        (&*leader.id, leader.term.get(), leader.process, &*leader.host),
        ("10.0.0.7:8080", FENCE, 4121, "web-1")
    );
    assert!(election.candidate("new").try_campaign().await.unwrap().is_none());
}

#[tokio::test]
async fn ticks_stay_taken() {
    let record = "lock:__redlatch:{2358}:job:report";
    let old = Planted::start(&[
        &["ZADD", record, "1600000000000", "rl1 floor"],
        &["ZADD", record, "1700000000000", "rl1 1700000000000 <old>:1"],
    ])
    .await;
    let job = old.client.job("report");
    let runs =
        async |tick| job.run_tick(UNIX_EPOCH + millis(tick), |_| async {}).await.unwrap().into_output().is_some();
    assert!(!runs(1_700_000_000_000).await && !runs(1_599_999_999_999).await);
    assert!(runs(1_650_000_000_000).await);

    old.add(&[&["SET", "lock:__redlatch:job:report", "rl1 1700000000000001 <old>:2 mutex - 1 1 - 4121 web-1 "]]).await;
    assert!(!runs(1_700_000_060_000).await, "the old client's run is still going");
}

#[tokio::test]
async fn a_fenced_value_refuses_older_fences() {
    let record = "lock:__redlatch:{42423}:fenced:log";
    let old = Planted::start(&[
        &["HSET", record, "head", "rl1 0000000000000041", "body", "a line"],
        &["HSET", record, "by:<old>", "rl1 0000000000000009"],
    ])
    .await;
    let (log, fence) = (old.client.fenced("log"), |number: u64| Fence::try_from(number).unwrap());
    assert_eq!(log.write(fence(40), &()).await.unwrap_err().kind(), ErrorKind::Lost);
    assert_eq!(log.read::<String>(fence(41)).await.unwrap().unwrap(), "a line");
    log.write(fence(41), &"another".to_owned()).await.unwrap();
    assert_eq!(log.peek::<String>().await.unwrap().unwrap(), "another");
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
async fn a_value_that_is_being_invalidated_or_covers_for_errors_is_read_as_such() {
    let old = Planted::start(&[&[
        "HSET",
        PAGE,
        "head",
        "rl1 value <1h-ago>",
        "body",
        "the last page",
        "failed",
        "rl1 <in-1h>",
    ]])
    .await;
    let covered = old.client.cache("page").stale_if_error(hours(2)).fail_for(hours(1));
    assert_eq!(covered.get_or_load(never_runs).await.unwrap().unwrap(), "the last page");

    old.add(&[
        &["DEL", PAGE],
        &["HSET", PAGE, "head", "rl1 void", "body", ""],
        &["SET", "lock:__redlatch:cache:page", "rl1 1700000000000001 <old>:1 mutex - 1 1 - 4121 web-1 overtaken"],
    ])
    .await;
    let page = old.client.cache("page");
    assert_eq!(page.get::<String>().await.unwrap(), None);
    assert_eq!(soon("a load", page.get_or_load(|_| gives("a new page"))).await.unwrap().unwrap(), "a new page");
}

#[tokio::test]
async fn a_submission_with_no_fingerprint_is_replayed_looked_up_and_forgotten() {
    let head = "rl1 kept e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
    let old = Planted::start(&[&["HSET", FORM, "head", head, "body", "order 7"]]).await;
    let form = old.client.idempotent("form");
    assert_eq!(form.run(never_runs).await.unwrap(), Ok(Replayed("order 7".to_owned())));
    assert_eq!(form.lookup::<String>().await.unwrap().unwrap().progress, Progress::Done("order 7".into()));
    assert!(form.forget().await.unwrap());
    assert!(!old.server.exists(FORM).await);
}

/// Only the client that made a commit reads its receipt, so others need only leave it alone.
#[tokio::test]
async fn the_receipts_of_commits_are_no_locks_and_stop_no_later_commit() {
    let old = Planted::start(&[
        &["HSET", "lock:__redlatch:{8630}:commit:<old>:2", "head", "rl1 done -1 2"],
        &["HSET", "lock:__redlatch:{8630}:commit:<old>:4", "head", "rl1 unfit 1 holds a string, not a list"],
        &["SET", "{sku}:left", "-1"],
    ])
    .await;
    assert!(old.client.list("*").await.unwrap().is_empty());
    let guard = old.client.mutex("{sku}").lock().await.unwrap();
    assert_eq!(guard.commit(Writes::new().increment("{sku}:left", -1)).await.unwrap().sums, [-2]);
    assert_eq!(old.server.keys(&format!("*:commit:{OLD}:*")).await.len(), 2);
}

#[tokio::test]
async fn a_fenced_value_that_was_only_stamped_has_no_value() {
    let old = Planted::start(&[&["HSET", "lock:__redlatch:{42423}:fenced:log", "head", "rl1 0000000000000041"]]).await;
    let log = old.client.fenced("log");
    assert_eq!(log.peek::<String>().await.unwrap(), None);
    assert_eq!(log.write(Fence::try_from(40_u64).unwrap(), &()).await.unwrap_err().kind(), ErrorKind::Lost);
}

#[tokio::test]
async fn a_response_with_a_cookie_or_under_the_content_fingerprint_is_replayed() {
    let record = "lock:__redlatch:{9820}:http:ba6b3f7190d14f131a333e2db23e8f2c392f76cd8239abf6272dea84894ebf6b";
    // This is the SHA-256 of the fingerprint of the JSON in `the_fingerprints_stay_the_same`.
    let head = "rl1 kept d72466be51b42cfe85776078760ad737e10fddb76e3c85b2399b1dfe10a8dc18";
    let old = Planted::start(&[&["HSET", record, "head", head, "body", "201\nset-cookie:session=old\n\nplaced"]]).await;
    let response = post(&old.client, "application/json", r#"{"a":[1.50,"é\n"],"b":null}"#, "placed again").await;
    assert_eq!((response.status().as_u16(), &**response.body()), (201, "placed"));
    assert!(!response.headers().contains_key("set-cookie"));
}
