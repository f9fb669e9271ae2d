//! `status`, `list` and `release`.

use serde_json::{Value, json};
use test_support::{Deployment, Raw, Topology};

use super::*;

async fn json_of(url: &str, args: &[&str]) -> Value {
    serde_json::from_str(&redlatch(url, args).await.success()).unwrap()
}

#[tokio::test]
async fn status_shows_holders_and_waiters() {
    let (server, client) = server_and_client().await;
    let url = server.url();
    assert_eq!(redlatch(&url, &["status", "job"]).await.success(), "job is free\n");
    assert_eq!(
        json_of(&url, &["status", "job", "--json"]).await,
        json!({ "name": "job", "held": false, "holders": [], "waiters": [], "waiting": 0, "longest_wait_ms": 0, "foreign": null })
    );

    let guard = client.mutex("job").label("first").lock().await.unwrap();
    let _waiter = tokio::spawn(client.mutex("job").label("second").priority(7).lock());
    until_waiting(&client, "job", 1).await;
    let table = redlatch(&url, &["status", "job"]).await.success();
    let lines: Vec<_> = table.lines().collect();
    assert_eq!(lines[0], "job is held");
    assert_eq!(lines[2].find("FENCE").unwrap(), lines[3].find(&guard.fence().to_string()).unwrap());
    assert_eq!(lines[2].find("LABEL").unwrap(), lines[3].rfind("first").unwrap());
    assert!(lines[8].split_whitespace().skip(3).eq(["7", "second"]), "{table}");

    let status = json_of(&url, &["status", "--json", "job"]).await;
    let holder = &status["holders"][0];
    assert_eq!(status["held"], true);
    assert_eq!(holder["kind"], "mutex");
    assert_eq!(holder["fence"], guard.fence().get());
    assert_eq!(holder["process"], std::process::id());
    assert!((1..=30_000).contains(&holder["time_left_ms"].as_u64().unwrap()));
    assert_eq!(status["waiters"][0]["label"], "second");
}

#[tokio::test]
async fn list_finds_matching_locks_on_every_shard() {
    let deployment = Deployment::start(Topology::Cluster).await;
    let url = deployment.servers()[0].url();
    let client = Client::builder(&url).prefix("app:").connect().await.unwrap();
    let names: Vec<_> = (10..30).map(|number| format!("job:{number}")).collect();
    let _jobs = client.all(&names).lock().await.unwrap();
    let _permits = client.semaphore("pool", 5).permits(2).lock().await.unwrap();

    let listed = json_of(&url, &["list", "job:*", "--json", "--prefix", "app:"]).await;
    let listed: Vec<_> = listed.as_array().unwrap().iter().map(|lock| &lock["name"]).collect();
    assert_eq!(json!(listed), json!(names));
    let table = redlatch(&url, &["list", "--prefix", "app:"]).await.success();
    assert!(table.lines().count() == 22 && table.contains("semaphore 2/5"), "{table}");
    assert_eq!(redlatch(&url, &["list"]).await.success(), "No matching lock is held\n");
    assert_eq!(json_of(&url, &["list", "--json"]).await, json!([]));
}

#[tokio::test]
async fn control_characters_are_escaped_and_json_keeps_the_text() {
    let (server, client) = server_and_client().await;
    let (url, text) = (server.url(), "é\x1b[2J\r\n\t\x7f\u{9b}\u{202e}end");
    let _guard = client.group(text, text).label(text).lock().await.unwrap();
    let status = json_of(&url, &["status", text, "--json"]).await;
    assert_eq!([&status["name"], &status["holders"][0]["label"]], [text, text]);
    for args in [
        &["status", text][..],
        &["list"],
        &["list", "--json"],
        &["run", "--no-wait", text, "--", "true"],
        &["doctor", text],
        &["release", "--force", text],
    ] {
        let ended = redlatch(&url, args).await;
        let shown = ended.out + &ended.err;
        let plain = |c| matches!(c, ' '..='~' | '\n' | 'é');
        assert!(shown.contains('é') && shown.chars().all(plain), "{shown:?}");
    }
}

#[tokio::test]
async fn release_needs_force_and_spares_what_is_not_a_lock() {
    let (server, client) = server_and_client().await;
    let url = server.url();
    let _guard = client.mutex("job").lock().await.unwrap();
    redlatch(&url, &["release", "job"]).await.assert_failure(2, "--force");
    assert!(server.exists("lock:job").await);
    let release = || redlatch(&url, &["release", "--force", "job"]);
    assert_eq!(release().await.success(), "job is released\n");
    assert_eq!(release().await.success(), "job was free\n");

    server.run(&["RPUSH", "lock:job", "data"]).await;
    release().await.assert_failure(1, "left alone");
    assert_eq!(
        json_of(&url, &["status", "job", "--json"]).await["foreign"],
        json!({ "key_type": "list", "time_left_ms": null })
    );
}

#[tokio::test]
async fn a_lock_that_java_holds_is_shown_and_freed_only_when_asked_for() {
    let server = Server::start().await.unwrap();
    let (url, thread) = (server.url(), "0f8fad5b-d9cb-469f-a165-70867728950e:57");
    server.run(&["HSET", "lock:job", thread, "2"]).await;
    server.run(&["HSET", "lock:data", "visits", "2"]).await;
    let shown = redlatch(&url, &["status", "job"]).await.success();
    assert!(shown.contains("Redisson") && shown.contains(&format!("{thread} x2")), "{shown}");
    let status = json_of(&url, &["status", "job", "--json"]).await;
    assert_eq!(status["foreign"]["redisson"], json!([{ "owner": thread, "count": 2 }]));

    redlatch(&url, &["release", "--force", "job"]).await.assert_failure(1, "--redisson");
    redlatch(&url, &["release", "--force", "--redisson", "data"]).await.assert_failure(1, "left alone");
    assert_eq!(redlatch(&url, &["release", "--force", "--redisson", "job"]).await.success(), "job is released\n");
    assert_eq!(server.keys("lock:*").await, ["lock:data"]);
}

#[tokio::test]
async fn a_streamed_list_reads_as_one_printed_whole() {
    let (server, client) = server_and_client().await;
    assert_eq!(redlatch(&server.url(), &["list", "--json"]).await.success(), "[]\n");
    let _guard = client.all((0..200).map(|number| format!("job\n{number}"))).lock().await.unwrap();
    let text = redlatch(&server.url(), &["list", "--json"]).await.success();
    let locks: Value = serde_json::from_str(&text).unwrap();
    assert_eq!((locks.as_array().unwrap().len(), format!("{locks:#}\n")), (200, text));
}
