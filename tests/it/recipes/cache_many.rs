use std::collections::HashMap;

use futures_util::future::join_all;
use parking_lot::Mutex;
use redlatch::recipes::CacheMany;
use redlatch::testing::{Direction, Flow};
use test_support::millis;
use tokio::time::sleep;

use super::cache::loading;
use super::*;

on_each_store! {
    only_the_missing_keys_are_loaded_and_those_left_out_are_remembered,
    overlapping_calls_load_each_key_once,
    it_loads_what_it_can_before_it_waits_and_takes_over_from_a_failure,
    the_last_values_cover_a_failed_load_only_if_all_are_there,
}

/// Each value is its key in upper case. Keys that start with "no" are not found.
#[derive(Default)]
struct Source(Mutex<Vec<Vec<String>>>);

impl Source {
    async fn load(&self, keys: Vec<String>) -> Result<HashMap<String, String>, Infallible> {
        self.0.lock().push(keys.clone());
        sleep(millis(20)).await;
        let found = keys.into_iter().filter(|key| !key.starts_with("no")).chain(["unasked".into()]);
        Ok(found.map(|key| (key.clone(), key.to_uppercase())).collect())
    }

    /// The values, in the order of their keys.
    async fn read(&self, cache: &CacheMany) -> Vec<String> {
        let values = soon("a read", cache.get_or_load(|keys| self.load(keys))).await.unwrap().unwrap();
        std::collections::BTreeMap::from_iter(values).into_values().collect()
    }

    fn loads(&self) -> Vec<String> {
        self.0.lock().iter().map(|keys| keys.join(" ")).collect()
    }
}

async fn only_the_missing_keys_are_loaded_and_those_left_out_are_remembered(store: Store) {
    let ((_server, client), source) = (store.start().await, Source::default());
    get(&client.cache("b"), "single").await;
    let cache = client.cache_many(["c", "b", "none", "a", "c"]).keep_missing_for(secs(600));
    for _ in 0..2 {
        assert_eq!(source.read(&cache).await, ["A", "single", "C"]);
    }
    assert_eq!(
        (get(&client.cache("a"), "wrong").await, get(&client.cache("unasked"), "new").await),
        ("A".into(), "new".into())
    );
    cache.invalidate().await.unwrap();
    assert_eq!(source.read(&cache.local_for(secs(600))).await, ["A", "B", "C"]);
    assert!(source.read(&client.cache_many([""; 0])).await.is_empty());
    assert_eq!(source.loads(), ["c none a", "c b none a"]);

    fails_saying(client.cache_many(["a", ""]).invalidate().await, ErrorKind::InvalidInput, "the cache key must be");
    let too_many = client.cache_many((0..=10_000).map(|key| key.to_string()));
    fails_saying(
        too_many.get_or_load(|keys| source.load(keys)).await,
        ErrorKind::InvalidInput,
        "0 to 10000, not 10001",
    );
}

async fn overlapping_calls_load_each_key_once(store: Store) {
    let ((server, client), source) = (store.start().await, Source::default());
    let clients = [client, connect(&server.url()).await, connect(&server.url()).await];
    let keys_of = |call: usize| {
        let mut keys: Vec<_> = (call..call + 10).map(|key| format!("k{key:02}")).collect();
        fastrand::Rng::with_seed(call as u64).shuffle(&mut keys);
        keys
    };
    let read = async |call: usize| {
        let values = source.read(&clients[call % 3].cache_many(keys_of(call))).await;
        assert_eq!(values, (call..call + 10).map(|key| format!("K{key:02}")).collect::<Vec<_>>());
    };
    join_all((0..15).map(read)).await;
    let mut loaded = source.0.lock().concat();
    loaded.sort();
    assert_eq!(loaded, (0..24).map(|key| format!("k{key:02}")).collect::<Vec<_>>());
}

async fn it_loads_what_it_can_before_it_waits_and_takes_over_from_a_failure(store: Store) {
    let ((server, client), source) = (store.start().await, Source::default());
    let other = connect(&server.url()).await;
    let (slow, failing) = (loading(&client.cache("slow")).await, loading(&other.cache("failing")).await);
    let cache = client.cache_many(["slow", "free", "failing"]);
    let meanwhile = async {
        eventually("the free key is stored", async || other.cache("free").get::<String>().await.unwrap().is_some())
            .await;
        let hasty = cache.clone().max_wait(millis(20));
        fails(hasty.get_or_load(|keys| source.load(keys)).await, ErrorKind::TimedOut);
        failing.suffer(Mishap::Fail).await;
        eventually("it takes over", async || source.loads().len() == 2).await;
        slow.finish("single").await.unwrap().unwrap();
    };
    assert_eq!(tokio::join!(source.read(&cache), meanwhile).0, ["FAILING", "FREE", "single"]);
    assert_eq!(source.loads(), ["free", "failing"]);
}

async fn the_last_values_cover_a_failed_load_only_if_all_are_there(store: Store) {
    let ((server, client), source) = (store.start().await, Source::default());
    let cache = |keys: &[&str]| client.cache_many(keys).keep_for(millis(1)).stale_if_error(secs(600));
    source.read(&cache(&["a", "b"])).await;
    sleep(millis(5)).await;
    let fails = |_| async { Err::<HashMap<String, String>, _>("down") };
    assert_eq!(cache(&["a", "b"]).get_or_load(fails).await.unwrap().unwrap().len(), 2);
    server.all_released().await;
    assert_eq!(cache(&["a", "c"]).get_or_load(fails).await.unwrap(), Err("down"));
    server.all_released().await;
}

#[tokio::test]
async fn fifty_hits_are_sent_before_any_is_answered_and_need_no_script() {
    let (server, source) = (Server::start().await.unwrap(), Source::default());
    let (relay, client) = relayed_with(&server, |client| client.request_timeout(secs(120))).await;
    let cache = client.cache_many((0..50).map(|key| key.to_string()));
    source.read(&cache).await;
    eventually("the locks are released", async || server.keys("lock:__redlatch:cache:*").await.is_empty()).await;
    server.run(&["CONFIG", "RESETSTAT"]).await;
    relay.set(Direction::Replies, Flow::Hold);
    let all_arrive = async {
        eventually("all have arrived", async || server.calls("hmget").await == 50).await;
        relay.restore();
    };
    assert_eq!(tokio::join!(source.read(&cache), all_arrive).0.len(), 50);
    assert_eq!(server.calls("evalsha").await + server.calls("eval").await, 0);
}

#[tokio::test(start_paused = true)]
async fn with_fail_open_overlapping_calls_are_served_while_the_store_is_away() {
    let (memory, source) = (redlatch::Memory::new(), Source::default());
    let client = Client::connect(memory.clone()).await.unwrap();
    memory.set_available(false);
    let [one, other] = [["a", "b"], ["b", "a"]].map(|keys| client.cache_many(keys).fail_open());
    assert_eq!(join_all([source.read(&one), source.read(&other)]).await, [["A", "B"]; 2]);
}

#[tokio::test(start_paused = true)]
async fn its_own_load_does_not_count_towards_max_wait() {
    let client = Client::in_memory();
    let other = loading(&client.cache("b")).await;
    let slow = async |keys| {
        sleep(secs(2)).await;
        Source::default().load(keys).await
    };
    let cache = client.cache_many(["a", "b"]).max_wait(secs(1));
    let (values, _) = tokio::join!(cache.get_or_load(slow), async {
        sleep(millis(2500)).await;
        other.finish("other").await
    });
    assert_eq!(values.unwrap().unwrap()["b"], "other");
}

#[tokio::test(start_paused = true)]
async fn keys_that_were_loaded_during_the_call_s_own_load_do_not_time_out() {
    let client = Client::in_memory();
    let slow = |span| async move {
        tokio::time::sleep(span).await;
        text("slow").await
    };
    let (one, many) = (client.cache("page").key(1), client.cache("page").max_wait(Duration::ZERO).keys([1, 2]));
    let both = async {
        tokio::time::sleep(secs(1)).await;
        many.get_or_load(|ids| async move { Ok::<_, Infallible>(HashMap::from([(ids[0], slow(secs(5)).await?)])) })
            .await
    };
    let (_, both) = tokio::join!(one.get_or_load(|_| slow(secs(2))), both);
    assert_eq!(both.unwrap().unwrap().len(), 2);
}
