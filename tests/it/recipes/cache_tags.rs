//! Invalidating by tag.

use std::collections::HashMap;

use redlatch::Memory;
use redlatch::recipes::Loaded;
use test_support::millis;
use tokio::time::sleep;

use super::cache::{loading, reading};
use super::*;

on_each_store! {
    a_tag_reaches_the_values_that_have_it_however_they_are_read,
    a_load_that_a_tag_overtook_reaches_no_later_reader,
    nobody_waits_for_a_hung_load_whose_tag_was_invalidated,
    a_tag_that_only_the_load_names_counts_if_it_is_older_than_the_load,
    handles_with_different_tags_come_to_share_a_value,
    a_tag_recalls_local_copies,
    a_slow_load_of_a_brief_value_keeps_its_stamps,
    tags_are_any_text_within_their_limits,
}

async fn a_tag_reaches_the_values_that_have_it_however_they_are_read(store: Store) {
    let (server, client) = store.start().await;
    let other = connect(&server.url()).await;
    let page = |key: &str, tags: &[&str]| client.cache(key).keep_for(HOUR).stale_if_error(HOUR).tags(tags);
    get(&page("loaded", &["seller:7", "red"]), "old").await;
    page("set", &["seller:7"]).set(&"old".to_string()).await.unwrap();
    get(&page("another's", &["seller:8", "red"]), "old").await;
    let many = client.cache_many(["a", "b"]).keep_for(HOUR).tags(["seller:7"]);
    let read_many = async |value: &str| {
        let load = async |keys: Vec<String>| {
            Ok::<HashMap<_, _>, ()>(keys.into_iter().map(|key| (key, value.to_owned())).collect())
        };
        many.get_or_load(load).await.unwrap().unwrap()["b"].clone()
    };
    assert_eq!((&*read_many("old").await, &*read_many("wrong").await), ("old", "old"));
    assert_eq!(peek(&other.cache("loaded")).await.as_deref(), Some("old"));

    other.invalidate_tag("seller:7").await.unwrap();
    assert_eq!((peek(&other.cache("loaded")).await, peek(&page("set", &["seller:7"])).await), (None, None));
    let failing = page("loaded", &["seller:7", "red"]).get_or_load(|_| async { Err::<String, _>("down") }).await;
    assert_eq!(failing.unwrap(), Err("down"), "it is not served as stale either");
    assert_eq!((&*read_many("new").await, &*read_many("wrong").await), ("new", "new"));
    assert_eq!(get(&page("another's", &["red"]), "wrong").await, "old");
}

async fn a_load_that_a_tag_overtook_reaches_no_later_reader(store: Store) {
    for is_named_by_the_load in [false, true] {
        let (server, client) = store.start().await;
        get(&client.cache("another").keep_for(HOUR).tags(["seller"]), "this makes the stamp").await;
        let tags = if is_named_by_the_load { &[][..] } else { &["seller"] };
        let cache = client.cache("page").local_for(HOUR).tags(tags);
        let loader = cache.clone();
        let work = async |gate: Gate| gate.work().await.map(|page| Loaded::new(page).tags(["seller"]));
        let load = Gated::begin(|gate| async move { loader.get_or_load(|_| work(gate)).await }).await;
        connect(&server.url()).await.invalidate_tag("seller").await.unwrap();
        let reader = reading(cache.clone(), "new".into());
        let waits = || client.stats().names.values().any(|name| name.waiting == 1);
        eventually("it waits, or has an answer", async || waits() || reader.is_finished()).await;

        assert_eq!(load.finish("old").await.unwrap().unwrap(), "old");
        assert_eq!(reader.await.unwrap(), "new");
        assert_eq!(get(&cache, "wrong").await, "new");
    }
}

async fn nobody_waits_for_a_hung_load_whose_tag_was_invalidated(store: Store) {
    let (server, client) = store.start().await;
    let page = |client: &Client| client.cache("page").tags(["seller"]).load_timeout(HOUR);
    let _hung = loading(&page(&client)).await;
    let other = connect(&server.url()).await;
    other.invalidate_tag("seller").await.unwrap();
    assert_eq!(get(&page(&other), "new").await, "new");
}

async fn a_tag_that_only_the_load_names_counts_if_it_is_older_than_the_load(store: Store) {
    let (server, client) = store.start().await;
    let read = async |client: &Client, key: &str, value: &str| {
        let load = async |_| Ok::<_, Infallible>(Loaded::new(value.to_owned()).tags(["seller"]));
        client.cache(key).keep_for(HOUR).get_or_load(load).await.unwrap().unwrap()
    };
    assert_eq!(read(&client, "page", "before the stamp").await, "before the stamp");
    assert_eq!(read(&client, "page", "kept").await, "kept");
    assert_eq!(read(&client, "page", "wrong").await, "kept");
    // Another client has not met the stamp, and goes by its age.
    let other = connect(&server.url()).await;
    sleep(millis(500)).await;
    assert_eq!(read(&other, "other", "kept").await, "kept");
    assert_eq!(read(&other, "other", "wrong").await, "kept");

    client.invalidate_tag("seller").await.unwrap();
    assert_eq!((peek(&other.cache("page")).await, peek(&other.cache("other")).await), (None, None));
}

async fn handles_with_different_tags_come_to_share_a_value(store: Store) {
    let (_server, client) = store.start().await;
    let [red, blue] = ["red", "blue"].map(|tag| client.cache("page").keep_for(HOUR).tags([tag]));
    assert_eq!((&*get(&red, "first").await, &*get(&blue, "second").await), ("first", "second"));
    assert_eq!((&*get(&red, "wrong").await, &*get(&blue, "wrong").await), ("second", "second"));
    client.invalidate_tag("red").await.unwrap();
    assert_eq!(peek(&red).await, None);
}

async fn a_tag_recalls_local_copies(store: Store) {
    let (server, client) = store.start().await;
    let cache = client.cache("page").keep_for(HOUR).local_for(HOUR).tags(["seller"]);
    get(&cache, "first").await;
    client.invalidate_tag("seller").await.unwrap();
    assert_eq!(get(&cache, "second").await, "second");
    connect(&server.url()).await.invalidate_tag("seller").await.unwrap();
    eventually("the copy is dropped", async || get(&cache, "third").await == "third").await;
    assert_eq!(get(&cache.clone().tags(["another"]), "fourth").await, "fourth", "the copy lacks that tag");
    assert_eq!(get(&cache.version(2), "fifth").await, "fifth", "the copy is of another version");
}

async fn a_slow_load_of_a_brief_value_keeps_its_stamps(store: Store) {
    let (_server, client) = store.start().await;
    let cache = client.cache("page").keep_for(millis(1)).tags(["seller"]);
    let load = async |_| {
        sleep(secs(3)).await;
        Ok::<_, Infallible>(Loaded::new("slow".to_owned()).keep_for(HOUR))
    };
    cache.get_or_load(load).await.unwrap().unwrap();
    sleep(millis(2100)).await;
    assert_eq!(get(&cache, "wrong").await, "slow");
}

async fn tags_are_any_text_within_their_limits(store: Store) {
    let (_server, client) = store.start().await;
    let odd = ["", " ", "a\nb\0", "{slot}", "*", "cache:page", "family:product", "é"].map(String::from);
    let tags: Vec<_> = odd.into_iter().chain((8..64).map(|number| format!("{number:01024}"))).collect();
    let cache = client.cache("product").keep_for(HOUR).key(1).tags(&tags).tags(&tags);
    for (round, tag) in tags.iter().take(9).enumerate() {
        assert_eq!(get(&cache, &round.to_string()).await, round.to_string());
        assert_eq!(get(&cache, "wrong").await, round.to_string());
        client.invalidate_tag(tag).await.unwrap();
    }
    let too_many = "the number of tags on a key must be 0 to 64, not 65";
    fails_saying(cache.clone().tags(["one more"]).get_or_load(never_run).await, ErrorKind::InvalidInput, too_many);
    let load = async |_| Ok::<_, Infallible>(Loaded::new(()).tags(["one more"]));
    fails_saying(cache.get_or_load(load).await, ErrorKind::InvalidInput, too_many);
    fails_saying(
        client.invalidate_tag("t".repeat(1025)).await,
        ErrorKind::InvalidInput,
        "a tag must be 0 to 1024 bytes",
    );
}

#[tokio::test]
async fn a_stamp_that_is_lost_counts_as_invalidated_and_unused_tags_leave_nothing() {
    let (server, client) = start().await;
    let cache = client.cache("page").keep_for(HOUR).tags(["seller"]);
    get(&cache, "old").await;
    server.run(&["DEL", &server.keys("*}:tag:seller").await[0]]).await;
    assert_eq!(get(&cache, "new").await, "new");

    client.invalidate_tag("never used").await.unwrap();
    assert!(server.keys("*never used").await.is_empty());
    get(&client.cache("brief").keep_for(millis(1)).tags(["brief"]), "").await;
    client.invalidate_tag("brief").await.unwrap();
    eventually("the value and the stamp expire", async || server.keys("*brief").await.is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn a_tag_or_a_family_that_could_not_be_invalidated_is_invalidated_afterwards() {
    let memory = Memory::new();
    let (client, other) =
        (Client::connect(memory.clone()).await.unwrap(), Client::connect(memory.clone()).await.unwrap());
    let pages = |client: &Client| [client.cache("page").tags(["seller"]), client.cache("product").key(1)];
    for page in pages(&client) {
        get(&page.keep_for(HOUR), "old").await;
    }
    memory.set_available(false);
    fails_saying(client.invalidate_tag("seller").await, ErrorKind::Unavailable, "invalidate the tag when it can");
    fails_saying(client.cache("product").clear().await, ErrorKind::Unavailable, "invalidate the family when it can");
    memory.set_available(true);
    assert_eq!(peek(&client.cache("page")).await, None);
    sleep(secs(1)).await;
    for page in pages(&other) {
        assert_eq!(peek(&page).await, None);
    }
}
