//! The cache with large values, many keys, exact numbers, and a server that takes no writes.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::future::join_all;
use redlatch::recipes::{Bytes, Json};
use test_support::SlowLink;

use super::*;

#[tokio::test]
async fn numbers_in_json_come_back_exactly() {
    let client = Client::in_memory();
    let numbers: Vec<f64> = (1..=1000).map(|n| f64::from(n).sqrt() / 7.0).collect();
    let work = |_| async { Ok::<_, Infallible>(Json(numbers.clone())) };
    for _ in 0..2 {
        assert!(client.cache("numbers").get_or_load(work).await.unwrap().unwrap().0 == numbers);
        assert!(client.idempotent("numbers").run(work).await.unwrap().unwrap().into_value().unwrap().0 == numbers);
    }
}

#[tokio::test]
async fn a_set_that_is_refused_removes_the_old_value() {
    let cache = Client::in_memory().cache("page");
    get(&cache, "old").await;
    fails_saying(cache.clone().max_bytes(1).set(&vec![0; 2]).await, ErrorKind::InvalidInput, "max_bytes is 1");
    assert_eq!(get(&cache, "new").await, "new");
    fails_saying(cache.set(&Json(f64::NAN)).await, ErrorKind::InvalidInput, "read back");
    assert_eq!(get(&cache, "newer").await, "newer");
}

#[tokio::test]
async fn values_on_a_slow_link_are_fetched_once_and_do_not_time_out() {
    for (size, keys, bytes_per_second) in [(1 << 20, 40, 12 << 20), (100 << 10, 120, 3 << 20), (1 << 20, 1, 300 << 10)]
    {
        let (server, direct) = start().await;
        let value = Bytes::from(vec![7; size]);
        for key in 0..keys {
            direct.cache(key.to_string()).keep_for(HOUR).set(&value).await.unwrap();
        }
        let link = SlowLink::start(server.addr(), bytes_per_second).await;
        let client = Client::connect(link.url()).await.unwrap();
        let reads = (0..keys).map(async |key| client.cache(key.to_string()).get::<Bytes>().await);
        for read in soon("the reads", join_all(reads)).await {
            assert!(read.unwrap() == Some(value.clone()));
        }
        assert!(link.carried() < size * keys + (256 << 10), "{} bytes for {keys} values of {size}", link.carried());
    }
}

#[tokio::test]
async fn a_small_hit_does_not_wait_behind_large_values() {
    let (server, direct) = start().await;
    direct.cache("large").keep_for(HOUR).set(&Bytes::from(vec![7; 4 << 20])).await.unwrap();
    direct.cache("small").keep_for(HOUR).set(&"small".to_string()).await.unwrap();
    let link = SlowLink::start(server.addr(), 256 << 10).await;
    let client = Client::builder(link.url()).request_timeout(secs(600)).connect().await.unwrap();
    let small = async {
        eventually("the large value is on its way", async || link.carried() > 128 << 10).await;
        get(&client.cache("small"), "wrong").await
    };
    let large = client.cache("large");
    tokio::select! {
        _ = large.get::<Bytes>() => panic!("the large value came first"),
        small = small => assert_eq!(small, "small"),
    }
    assert!(link.carried() < 3 << 20);
}

#[tokio::test]
async fn eight_clients_on_the_same_cold_keys_load_each_once() {
    const KEYS: usize = 5000;
    let (server, _) = start().await;
    let loaded = AtomicUsize::new(0);
    let load = async |keys: Vec<String>| {
        loaded.fetch_add(keys.len(), SeqCst);
        tokio::time::sleep(secs(1)).await;
        Ok::<_, Infallible>(keys.into_iter().map(|key| (key.clone(), key)).collect::<HashMap<_, _>>())
    };
    let clients = join_all((0..8).map(async |_| connect(&server.url()).await)).await;
    let read = async |client: &Client| {
        client.cache_many((0..KEYS).map(|key| key.to_string())).keep_for(HOUR).get_or_load(load).await
    };
    for values in test_support::within(secs(120), "the reads", join_all(clients.iter().map(read))).await {
        assert_eq!(values.unwrap().unwrap().len(), KEYS);
    }
    assert_eq!(loaded.load(SeqCst), KEYS);
    // A waiter for each key in each client is what would overload the server.
    assert!(server.calls("subscribe").await < KEYS as u64 / 2);
}

#[tokio::test]
async fn hits_are_served_while_writes_are_paused() {
    let (server, client) = start().await;
    get(&client.cache("page"), "stored").await;
    let unused = Client::connect(server.url()).await.unwrap();
    server.run(&["CLIENT", "PAUSE", "60000", "WRITE"]).await;
    for client in [client, unused] {
        assert_eq!(get(&client.cache("page"), "wrong").await, "stored");
    }
    server.run(&["CLIENT", "UNPAUSE"]).await;
}
