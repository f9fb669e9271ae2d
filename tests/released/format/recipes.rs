//! The recipes' locks, records and messages.

use std::convert::Infallible;
use std::time::UNIX_EPOCH;

use redlatch::Fence;
use redlatch::recipes::{Json, Writes};

use super::scene::play;
use crate::fixtures::{gives, hours, never_runs, post_order};
use crate::raw::Raw;
use crate::wait::{eventually, secs};

#[tokio::test]
async fn cache() {
    play("cache", async |scene| {
        let page =
            scene.ada.cache("page").keep_for(hours(3)).stale_for(hours(2)).keep_missing_for(hours(1)).jitter(0.0);
        let load = async {
            scene.show("loading").await;
            gives("<p>a page</p>").await
        };
        page.get_or_load(|_| load).await.unwrap().unwrap();
        scene.until_none_like("lock:__redlatch:cache:*").await;
        scene.show("stored: fresh for 3h, then stale for 2h").await;

        page.invalidate().await.unwrap();
        let load = async {
            eventually("the record is seen in the second that it lasts", async || {
                page.invalidate().await.unwrap();
                scene.show_if_it_has("lock:__redlatch:{15219}:cache:page", "invalidated during a load").await
            })
            .await;
            gives("out of date").await
        };
        page.get_or_load(|_| load).await.unwrap().unwrap();
        scene.until_none_like("lock:__redlatch:cache:*").await;

        page.get_or_load_optional(|_| async { Ok::<Option<String>, Infallible>(None) }).await.unwrap().unwrap();
        scene.until_none_like("lock:__redlatch:cache:*").await;
        scene.show("not found, which is kept for 1h").await;
    })
    .await;
}

#[tokio::test]
async fn idempotent() {
    play("idempotent", async |scene| {
        let form = scene.ada.idempotent("form").fingerprint("one book").keep_for(hours(5));
        let duplicate = scene.bob.idempotent("form").fingerprint("one book").max_wait(hours(1));
        let work = async {
            scene.show("running").await;
            let replay = tokio::spawn(async move { duplicate.run(never_runs).await });
            scene.note_listener(":idempotent:form").await;
            // Whether the duplicate is ever handed the lock is a race, so it must be gone by then.
            eventually("the duplicate queues", async || !scene.server.keys("*:queue:*").await.is_empty()).await;
            replay.abort();
            scene.until_none_like("*:queue:*").await;
            Ok::<_, Infallible>(Json(("order".to_owned(), 7)))
        };
        drop(form.run(|_| work).await.unwrap());
        scene.until_none_like("lock:__redlatch:idempotent:*").await;
        scene.show("a result as JSON, kept for 5h").await;

        scene.server.run(&["FLUSHALL"]).await;
        let large = scene.ada.idempotent("large").keep_for(hours(5)).max_bytes(1);
        large.run(|_| gives("two bytes or more")).await.unwrap_err();
        scene.until_none_like("lock:__redlatch:idempotent:*").await;
        scene.show("on an empty server, a result that is too large, with no fingerprint").await;
    })
    .await;
}

#[tokio::test]
async fn http() {
    play("http", async |scene| {
        post_order(&scene.ada, "placed").await;
        scene.until_none_like("lock:__redlatch:http:*").await;
        scene.show("a response, kept for 5h").await;
    })
    .await;
}

#[tokio::test]
async fn election() {
    play("election", async |scene| {
        let _office = scene.ada.election("boss").candidate("10.0.0.7:8080").campaign().await.unwrap();
        scene.until_published().await;
        scene.show("elected").await;
        let mut changes = scene.bob.election("boss").changes();
        changes.next().await.unwrap().unwrap();
        scene.note_listener(":election:boss").await;
    })
    .await;
}

#[tokio::test]
async fn job() {
    play("job", async |scene| {
        let job = scene.ada.job("report").keep_for(hours(5));
        job.run_tick(UNIX_EPOCH + secs(1_700_000_000), |_| scene.show("a tick runs")).await.unwrap().unwrap();
        job.run_tick(UNIX_EPOCH + secs(1_700_000_060), |_| async {}).await.unwrap().unwrap();
        scene.show("two ticks have run").await;
    })
    .await;
}

#[tokio::test]
async fn fenced_value() {
    play("fenced", async |scene| {
        let fence = |number: u64| Fence::try_from(number).unwrap();
        let log = scene.ada.fenced("log").keep_for(hours(5));
        log.read::<String>(fence(41)).await.unwrap();
        scene.show("stamped by a read").await;
        log.write(fence(41), &"a line".to_owned()).await.unwrap();
        scene.show("written").await;
        log.read::<String>(fence(42)).await.unwrap();
        scene.show("stamped with a later fence").await;
    })
    .await;
}

#[tokio::test]
async fn commit() {
    play("commit", async |scene| {
        let guard = scene.ada.mutex("{sku}").lock().await.unwrap();
        guard.commit(Writes::new().increment("{sku}:left", -1).hash_increment("{sku}:sold", "ada", 2)).await.unwrap();
        guard.commit(Writes::new().set("{sku}:name", "book")).await.unwrap();
        guard.commit(Writes::new().delete("{sku}:name").push("{sku}:left", "ada")).await.unwrap_err();
        scene.show("two commits made and one refused, each with a window of 1h").await;
    })
    .await;
}

#[tokio::test]
async fn cache_changes() {
    play("cache-changes", async |scene| {
        let page = scene.ada.cache("page").keep_for(hours(3)).stale_if_error(hours(2)).fail_for(hours(1)).jitter(0.0);
        page.get_or_load(|_| async { Err::<String, _>(()) }).await.unwrap().unwrap_err();
        scene.until_none_like("lock:__redlatch:cache:*").await;
        scene.show("a load has failed, and nobody is to load for 1h").await;
        page.set(&"a page".to_owned()).await.unwrap();
        scene.until_none_like("lock:__redlatch:cache:*").await;
        scene.show("set: fresh for 3h, then kept for 2h").await;
        scene.bob.cache("page").local_for(hours(1)).get::<String>().await.unwrap();
        scene.note_listener(":cache").await;
    })
    .await;
}

#[tokio::test]
async fn stock() {
    play("stock", async |scene| {
        let stock = scene.ada.stock("sku").keep_for(hours(5)).hold_for(hours(2));
        stock.create(10).await.unwrap();
        scene.show("created, and kept for 5h").await;
        for (id, units) in [("open", 1), ("paid", 2), ("refunded", 3)] {
            let _ = stock.reserve(id, "a buyer", units).await.unwrap();
        }
        let _ = (stock.confirm("paid").await.unwrap(), stock.confirm("refunded").await.unwrap());
        stock.cancel("refunded").await.and(stock.cancel("early").await).and(stock.add("lorry", 5).await).unwrap();
        scene.show("reservations held for 2h, and a restock").await;
        stock.remove().await.unwrap();
        scene.show("removed").await;
    })
    .await;
}
