//! Families, versions, typed handles, and loads that set their own terms.

use std::collections::HashMap;

use redlatch::recipes::{Json, Loaded};
use test_support::millis;
use tokio::time::sleep;

use super::cache::{loading, reading};
use super::*;

on_each_store! {
    a_family_gives_its_options_to_the_keys_under_it,
    clear_reaches_its_own_family_and_no_other,
    many_keys_of_a_family_go_by_the_ids_of_their_caller,
    a_json_handle_takes_and_gives_the_type_itself,
    versions_live_side_by_side_and_a_change_reaches_them_all,
    a_load_sets_the_time_of_its_value_or_keeps_it_from_being_stored,
    a_spawned_load_may_find_nothing,
}

async fn a_family_gives_its_options_to_the_keys_under_it(store: Store) {
    let (_server, client) = store.start().await;
    let products = client.cache("product").max_bytes(5);
    assert_eq!(get(&products.key(42), "first").await, "first");
    assert_eq!(peek(&client.cache("product:42")).await.as_deref(), Some("first"));
    client.cache("product:7").set(&"whole".to_string()).await.unwrap();
    assert_eq!(get(&products.key("7"), "wrong").await, "whole");
    fails_saying(products.key(1).get_or_load(|_| text("too long")).await, ErrorKind::InvalidInput, "max_bytes is 5");
    fails_saying(products.key("k".repeat(1017)).invalidate().await, ErrorKind::InvalidInput, "not 1025");
}

async fn clear_reaches_its_own_family_and_no_other(store: Store) {
    for local_for in [Duration::ZERO, HOUR] {
        let (server, client) = store.start().await;
        let family = |name| client.cache(name).keep_for(HOUR).local_for(local_for);
        let (products, users) = (family("product"), family("user"));
        client.cache("product:whole").keep_for(HOUR).set(&"old".to_string()).await.unwrap();
        let members = [products.key(1), products.key(1).key("reviews"), products.key("whole"), products.clone()];
        for cache in members.iter().chain([&users.key(1)]) {
            assert_eq!(get(cache, "old").await, "old");
        }
        let load = loading(&products.key(2)).await;

        products.clear().await.unwrap();
        assert_eq!(load.finish("old").await.unwrap().unwrap(), "old");
        assert_eq!(peek(&connect(&server.url()).await.cache("product:1")).await, None);
        for cache in members.iter().chain([&products.key(2)]) {
            assert_eq!(get(cache, "new").await, "new");
            assert_eq!(get(cache, "wrong").await, "new");
        }
        assert_eq!(get(&users.key(1), "wrong").await, "old");
    }
}

async fn many_keys_of_a_family_go_by_the_ids_of_their_caller(store: Store) {
    let (_server, client) = store.start().await;
    let titles = client.cache("title").keep_for(HOUR);
    get(&titles.key(2), "single").await;
    let read = async |expected: &[u32], title: &str| {
        let load = async |ids: Vec<u32>| {
            assert_eq!(ids, expected);
            Ok::<_, Infallible>(ids.into_iter().filter(|&id| id != 3).map(|id| (id, title.to_owned())).collect())
        };
        titles.keys([1, 2, 3, 1]).get_or_load(load).await.unwrap().unwrap()
    };
    let first = HashMap::from([(1, "many".to_owned()), (2, "single".to_owned())]);
    assert_eq!(read(&[1, 3], "many").await, first);
    assert_eq!(read(&[], "wrong").await, first);
    titles.keys([1]).invalidate().await.unwrap();
    assert_eq!(read(&[1], "again").await[&1], "again");
    titles.clear().await.unwrap();
    assert_eq!(read(&[1, 2, 3], "cleared").await[&2], "cleared");
}

async fn a_json_handle_takes_and_gives_the_type_itself(store: Store) {
    type Page = (u32, Vec<String>);
    let (_server, client) = store.start().await;
    let (products, page): (_, Page) = (client.cache("product"), (7, vec!["a kettle".into()]));
    let pages = products.json::<Page>();
    assert_eq!(pages.key(1).get_or_load(async |_| Ok::<_, ()>(page.clone())).await.unwrap(), Ok(page.clone()));
    assert_eq!(products.key(1).get().await.unwrap(), Some(Json(page.clone())));
    pages.key(2).set(&page).await.unwrap();
    assert_eq!(pages.key(2).get().await.unwrap(), Some(page.clone()));
    let load = async |ids: Vec<u8>| Ok::<_, ()>(HashMap::from([(ids[0], Loaded::new(Page::default()))]));
    let all = pages.keys([1, 3]).get_or_load(load).await.unwrap().unwrap();
    assert_eq!(all, HashMap::from([(1, page), (3, Page::default())]));
}

async fn versions_live_side_by_side_and_a_change_reaches_them_all(store: Store) {
    for size in [1, 200 << 10] {
        let (server, client) = store.start().await;
        let old = client.cache("page").keep_for(HOUR);
        let new = connect(&server.url()).await.cache("page").keep_for(HOUR).version(2);
        let [first, second] = ["1", "2"].map(|digit| digit.repeat(size));
        for _ in 0..2 {
            assert!(get(&old, &first).await == first && get(&new, &second).await == second);
            assert!(get(&old, "wrong").await == first && get(&new, "wrong").await == second);
            old.invalidate().await.unwrap();
            assert_eq!((peek(&old).await, peek(&new).await), (None, None));
        }
        get(&old, &first).await;
        new.set(&second).await.unwrap();
        assert!((peek(&old).await, peek(&new).await) == (None, Some(second)));

        // A value that expires soon does not take the other version with it, and a waiter loads its own version.
        let load = loading(&old.keep_for(millis(1))).await;
        let third = reading(new.clone().version(3), "third".into());
        server.queued(1).await;
        load.finish("brief").await.unwrap().unwrap();
        assert_eq!(third.await.unwrap(), "third");
        sleep(millis(10)).await;
        assert!(peek(&new).await.is_some());
    }
}

async fn a_load_sets_the_time_of_its_value_or_keeps_it_from_being_stored(store: Store) {
    let (_server, client) = store.start().await;
    let cache = client.cache("page").keep_for(HOUR).local_for(HOUR);
    let give = async |loaded: Loaded<String>| cache.get_or_load(async |_| Ok::<_, Infallible>(loaded)).await;
    assert_eq!(give(Loaded::new("brief".into()).keep_for(millis(1))).await.unwrap().unwrap(), "brief");
    sleep(millis(5)).await;
    let for_ever = Loaded::new(String::new()).keep_for(Duration::MAX);
    fails_saying(give(for_ever).await, ErrorKind::InvalidInput, "keep_for must be");

    let loader = cache.clone();
    let load =
        Gated::begin(|gate| async move { loader.get_or_load(async |_| gate.work().await.map(Loaded::unstored)).await })
            .await;
    let reader = reading(cache.clone(), "wrong".into());
    eventually("it waits", async || client.stats().names.values().any(|name| name.waiting == 1)).await;
    load.finish("partial").await.unwrap().unwrap();
    assert_eq!(reader.await.unwrap(), "partial");
    assert_eq!(get(&cache, "whole").await, "whole");
}

async fn a_spawned_load_may_find_nothing(store: Store) {
    let (_server, client) = store.start().await;
    let user = client.cache("user").keep_missing_for(HOUR).key(7);
    for found in [None, Some("wrong".to_owned())] {
        assert_eq!(user.get_or_spawn_optional(|_| async { Ok::<_, Infallible>(found) }).await.unwrap(), Ok(None));
    }
}

#[tokio::test]
async fn a_miss_takes_three_requests() {
    let (server, client) = start().await;
    // The store frees the lock only if no renewal is due within the request timeout, which is long here.
    let products = client.cache("product").keep_for(HOUR).lock_ttl(HOUR).tags(["all"]);
    get(&products.key(0), "this makes the stamps").await;
    server.run(&["CONFIG", "RESETSTAT"]).await;
    let mut monitor = redis::Client::open(server.url()).unwrap().get_async_monitor().await.unwrap();
    get(&products.key(1), "loaded").await;
    server.run(&["ECHO", "the end"]).await;
    let mut requests = Vec::new();
    while let Some(line) = futures_util::StreamExt::next(&mut monitor.on_message::<String>()).await {
        if line.contains("the end") {
            break;
        } else if line.contains("product") && !line.contains(" lua]") {
            requests.extend(line.split('"').nth(1).map(String::from));
        }
    }
    // The first two are one pipeline.
    assert_eq!(requests, ["HMGET", "MGET", "EVALSHA", "EVALSHA"]);
    assert!(!server.exists("lock:__redlatch:cache:product:1").await);
}
