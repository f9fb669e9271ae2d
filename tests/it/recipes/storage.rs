//! What the recipes keep in Redis: its names, its format and its size.

use std::collections::HashMap;
use std::time::UNIX_EPOCH;

use futures_util::StreamExt;
use redlatch::recipes::Submission::Ran;
use redlatch::testing::{Direction, Flow};
use test_support::slot_of;

use super::commit::sale;
use super::fenced::fence;
use super::idempotent::submit;
use super::job::runs;
use super::*;

/// In base64.
const SHA256_OF_ABC: &str = "ungWv48Bz-pBQUDeXa4iI7ADYaOWF3qctBD_YfIAFa0";

async fn only_key(server: &Server, pattern: &str) -> String {
    let [key] = server.keys(pattern).await.try_into().unwrap();
    key
}

async fn fields(server: &Server, pattern: &str) -> HashMap<String, String> {
    server.query(&["HGETALL", &only_key(server, pattern).await]).await
}

#[tokio::test]
async fn one_text_names_a_different_thing_in_each_recipe_in_the_documented_format() {
    let (server, client) = start().await;
    let mut listener = redis::Client::open(server.url()).unwrap().get_async_pubsub().await.unwrap();
    listener.psubscribe("*}:*:k").await.unwrap();
    let guard = client.mutex("k").lock().await.unwrap();
    let _office = client.election("k").candidate("id").campaign().await.unwrap();
    assert_eq!(get(&client.cache("k"), "page").await, "page");
    assert_eq!(
        submit(&client.idempotent("k").lock_ttl(secs(600)).fingerprint("abc"), "order").await,
        Ran("order".into())
    );
    assert!(runs(&client.job("k"), 7).await);
    client.fenced("k").write(fence(5), &"data".to_string()).await.unwrap();
    guard.commit(sale()).await.unwrap();

    assert_eq!(fields(&server, "lock:__redlatch:{*}:commit:*").await["head"], "rl1 done -1");
    let cached = fields(&server, "lock:__redlatch:{*}:cache:k").await;
    assert_eq!((cached.len(), &*cached["failed"]), (2, "rl1 0"));
    let words: Vec<&str> = cached["v0"].split([' ', '\n']).collect();
    assert!(matches!(words[..], ["rl2", _, _, _, "value", "0", "4", _, "page"]), "{cached:?}");
    let kept: String = server.query(&["GET", &only_key(&server, "lock:__redlatch:{*}:idempotent:k").await]).await;
    assert_eq!(kept, format!("rl1 done {SHA256_OF_ABC}\norder"));
    assert_eq!(fields(&server, "lock:__redlatch:{*}:fenced:k").await["head"], "rl1 0000000000000005");
    let job = only_key(&server, "lock:__redlatch:{*}:job:k").await;
    assert_eq!(slot_of(&job), slot_of("lock:__redlatch:job:k"));
    let ticks: Vec<String> = server.query(&["ZRANGE", &job, "0", "-1"]).await;
    assert!(ticks[0] == "rl1 floor" && ticks[1].starts_with("rl1 7000 "), "{ticks:?}");
    let office: String = server.query(&["GET", "lock:__redlatch:election:k"]).await;
    assert!(office.starts_with("rl1 ") && office.ends_with(" id"), "{office}");

    for key in server.keys("*").await.iter().filter(|key| !key.starts_with("{sku}")) {
        let is_kept_for_good = key.ends_with("}:fenced:k") || key.ends_with("}:job:k");
        assert!(key.starts_with("lock:"), "{key}");
        assert_eq!(server.query::<i64>(&["PTTL", key]).await == -1, is_kept_for_good, "{key}");
    }
    let mut heard = Vec::new();
    for message in soon("the messages", listener.on_message().take(3).collect::<Vec<_>>()).await {
        assert_eq!(message.get_payload_bytes(), b"rl1 changed");
        heard.push(message.get_channel_name().split_once("}:").unwrap().1.to_owned());
    }
    heard.sort();
    assert_eq!(heard, ["cache:k", "election:k", "idempotent:k"]);
    let forged = client.mutex("__redlatch:election:k").try_lock().await;
    fails_saying(forged, ErrorKind::InvalidInput, "must not start with");
}

#[tokio::test]
async fn a_record_of_another_version_is_refused() {
    let (server, client) = start().await;
    assert_eq!(submit(&client.idempotent("k"), "order").await, Ran("order".into()));
    let record = only_key(&server, "*}:idempotent:k").await;
    for planted in [&["SET", &record, "rl9 done\n"][..], &["HSET", &record, "head", "rl9 kept"]] {
        server.run(&["DEL", &record]).await;
        server.run(planted).await;
        fails_saying(
            client.idempotent("k").run(never_run).await,
            ErrorKind::Protocol,
            "not in a format that this version reads",
        );
    }
}

#[tokio::test]
async fn bad_keys_and_options_are_refused_by_name() {
    let (server, client) = start().await;
    let cache = || client.cache("k");
    for (cache, why) in [
        (client.cache(""), "the cache key must be 1 to 1024 bytes, not 0"),
        (client.cache("k".repeat(1025)), "not 1025"),
        (cache().keep_for(Duration::ZERO), "keep_for must be 1 ms"),
        (cache().stale_for(Duration::MAX), "stale_for must be"),
        (cache().keep_missing_for(Duration::MAX), "keep_missing_for must be"),
        (cache().jitter(f64::NAN), "jitter must be 0 to 1"),
        (cache().max_bytes(usize::MAX), "max_bytes must be"),
        (cache().lock_ttl(Duration::ZERO), "ttl must be"),
    ] {
        fails_saying(cache.get_or_load(never_run).await, ErrorKind::InvalidInput, why);
    }
    for (refused, why) in [
        (client.idempotent("").run(never_run).await.map(drop), "the idempotent key"),
        (client.idempotent("k").keep_for(Duration::MAX).run(never_run).await.map(drop), "keep_for"),
        (client.job("k").lock_ttl(Duration::ZERO).run_tick(UNIX_EPOCH, never_run).await.map(drop), "ttl"),
        (client.election("k").candidate("").campaign().await.map(drop), "a candidate's id"),
        (client.fenced("k").max_bytes(1).write(fence(1), &vec![0; 2]).await, "max_bytes is 1"),
    ] {
        fails_saying(refused, ErrorKind::InvalidInput, why);
    }
    assert_eq!(server.keys("*").await, [""; 0]);
}

#[tokio::test]
async fn sixteen_mebibytes_are_stored_and_one_byte_more_is_refused() {
    let (_server, client) = start().await;
    let load = async |key, bytes: Vec<u8>| {
        let loaded = client.cache(key).get_or_load(|_| async { Ok::<_, Infallible>(bytes) }).await;
        loaded.map(Result::unwrap)
    };
    let value = [0, 255, b'\r', b'\n'].repeat(4 << 20);
    load("fits", value.clone()).await.unwrap();
    assert!(load("fits", Vec::new()).await.unwrap() == value);
    let refused = load("too large", vec![0; (16 << 20) + 1]).await.map(drop);
    fails_saying(refused, ErrorKind::InvalidInput, "16777217 bytes, and max_bytes is 16777216");
}

#[tokio::test]
async fn a_value_that_is_stuck_on_its_way_delays_no_renewal() {
    let server = Server::start().await.unwrap();
    let relay = Relay::start(server.addr()).unwrap();
    let client = Client::builder(relay.url()).request_timeout(secs(60)).connect_lazy().unwrap();
    // The connection for values opens first, so that it alone is held up.
    let value = client.fenced("value");
    value.write(fence(1), &()).await.unwrap();
    relay.set_open(Direction::Requests, Flow::Hold);
    let guard = soon("the lock", client.mutex("work").ttl(SHORT_TTL).lock()).await.unwrap();

    let large = vec![7; 8 << 20];
    let (written, ()) = tokio::join!(value.write(fence(1), &large), async {
        tokio::time::sleep(2 * SHORT_TTL).await;
        assert!(guard.is_held());
        let record = only_key(&server, "*}:fenced:value").await;
        assert_eq!(server.query::<usize>(&["HSTRLEN", &record, "body"]).await, 0);
        relay.restore();
    });
    written.unwrap();
}
