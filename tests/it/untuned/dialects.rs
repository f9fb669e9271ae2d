//! The scripts keep to what older servers, proxies and other implementations of Redis allow.

use std::collections::HashMap;
use std::path::PathBuf;

use redis::Value;
use redlatch::recipes::Writes;

use super::prelude::with_prelude;
use super::*;

/// What follows the opening bracket of each call to Redis, up to the end of its line, and whether the script needs it to work.
fn calls_in_scripts() -> Vec<(String, bool)> {
    let (mut paths, mut calls) = (vec![PathBuf::from("../../lua")], Vec::new());
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let source = std::fs::read_to_string(&path).unwrap();
        for rest in source.split("redis.").skip(1) {
            let is_needed = rest.starts_with("call");
            if let Some(rest) = rest.strip_prefix("call").or_else(|| rest.strip_prefix("pcall")) {
                calls.push((rest.strip_prefix('(').unwrap_or(rest).lines().next().unwrap().into(), is_needed));
            }
        }
    }
    assert!(calls.len() > 200);
    calls
}

#[test]
fn every_command_is_named_by_a_literal() {
    for (call, _) in calls_in_scripts() {
        let (name, rest) =
            call.strip_prefix('\'').and_then(|call| call.split_once('\'')).unwrap_or_else(|| panic!("{call}"));
        assert!(name.bytes().all(|byte| byte.is_ascii_uppercase()) && rest.starts_with([',', ')']), "{call}");
    }
}

/// The words of a command that came after Redis 6.0, by the server's own account. The command itself may be one.
fn newer_words(name: &str, docs: &Value) -> Vec<String> {
    let docs: HashMap<String, Value> = redis::from_redis_value_ref(docs).unwrap();
    let text = |field| docs.get(field).map(|value| redis::from_redis_value_ref::<String>(value).unwrap());
    let name = text("token").unwrap_or(name.into());
    let arguments = docs.get("arguments").and_then(Value::as_sequence).unwrap_or_default();
    if text("since").is_some_and(|since| since.as_str() >= "6.1") {
        let tokens = arguments.iter().map(|it| redis::from_redis_value_ref::<HashMap<String, Value>>(it).unwrap());
        let tokens = tokens.filter_map(|it| redis::from_redis_value_ref(it.get("token")?).ok());
        return tokens.chain([name]).collect();
    }
    arguments.iter().flat_map(|argument| newer_words("", argument)).filter(|word| !word.is_empty()).collect()
}

#[tokio::test]
async fn the_scripts_need_nothing_that_redis_6_0_lacks() {
    let server = Server::start().await.unwrap();
    if server.is_before_7().await {
        // It has no COMMAND DOCS.
        return;
    }
    let docs: HashMap<String, Value> = server.query(&["COMMAND", "DOCS"]).await;
    let newer = |command: &str| newer_words(command, &docs[&command.to_lowercase()]);
    assert!(newer("SET").contains(&"GET".into()) && newer("ZADD").contains(&"LT".into()));
    for (call, is_needed) in calls_in_scripts() {
        let words: Vec<_> = call.split('\'').skip(1).step_by(2).collect();
        // A newer command may be tried, where the script can do without it.
        let used = &words[usize::from(!is_needed)..];
        assert!(!newer(words[0]).iter().any(|word| used.contains(&&**word)), "{call}");
    }
}

async fn everything_works(url: &str) {
    let (client, rival) = (connect(Client::builder(url)).await, connect(Client::builder(url)).await);
    Holdings::take(&client, "").await.are_kept_from(&rival).await;
    let held = take(&client.mutex("job").fair()).await;
    let next = hand_over(held, queue_up(&rival, "job").await).await;
    assert_eq!(next.commit(Writes::new().increment("sold", 1)).await.unwrap().sums, [1]);
    client.stock("sku").create(1).await.unwrap();
    assert_eq!(client.stock("sku").reserve("first", "ann", 1).await.unwrap(), Reservation::Reserved);
    assert_eq!(rival.stock("sku").reserve("second", "bob", 1).await.unwrap(), Reservation::SoldOut);
    assert!(submits(&client, "form").await && !submits(&rival, "form").await);
    assert_eq!([cached(&client, "page", "first").await, cached(&rival, "page", "second").await], ["first"; 2]);
    assert!(offer_tick(&client, "report", std::time::SystemTime::now()).await.unwrap());
    assert_eq!(client.health().await.state, State::Ready);
}

#[tokio::test]
async fn everything_works_where_time_gives_integers() {
    const PRELUDE: &str = "local function numbers(run) return function(command, ...)
          local reply = run(command, ...)
          return command == 'TIME' and { tonumber(reply[1]), tonumber(reply[2]) } or reply
        end end
        local redis = setmetatable({ call = numbers(redis.call), pcall = numbers(redis.pcall) }, { __index = redis })\n";
    let server = Server::start().await.unwrap();
    everything_works(&with_prelude(server.addr(), PRELUDE).await).await;
}

#[tokio::test]
async fn everything_works_without_the_commands_that_came_after_6_0() {
    let lacking = ["hrandfield", "getex", "getdel", "zmscore", "spublish", "copy"];
    let server =
        Server::builder().args(lacking.iter().flat_map(|name| ["--rename-command", name, ""])).start().await.unwrap();
    everything_works(&test_support::rewriter::overwriting(server.addr(), "redis_version:", "redis_version:6.0").await)
        .await;
}

#[tokio::test]
async fn a_32_bit_server_is_refused_on_connecting() {
    const PRELUDE: &str = "local format = string.format
        local string = setmetatable({ format = function(pattern, first, ...)
          return format(pattern, pattern == '%d' and math.min(first, 2 ^ 31 - 1) or first, ...)
        end }, { __index = string })\n";
    let server = Server::start().await.unwrap();
    let error = Client::connect(with_prelude(server.addr(), PRELUDE).await).await.unwrap_err();
    assert_error(&error, ErrorKind::Unsupported, "32-bit");
}
