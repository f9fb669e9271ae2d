//! A token is never used again once its release has been sent, because that release may still arrive.

use redlatch::testing::Server;
use redlatch::{Client, Guard};
use test_support::{PATIENCE, Raw, millis, secs, soon};
use tokio::time::sleep;

/// The server logs every command, and has the script.
async fn start() -> (Server, Client) {
    let log = ["--slowlog-log-slower-than", "0", "--slowlog-max-len", "10000"];
    let server = Server::builder().process().args(log).start().await.unwrap();
    let client = Client::builder(server.url()).request_timeout(PATIENCE).connect().await.unwrap();
    client.mutex("other").lock().await.unwrap().release().await.unwrap();
    server.run(&["SLOWLOG", "RESET"]).await;
    (server, client)
}

/// Runs every request so far once more, as if each had a copy that was held up on an old connection.
async fn survives_late_copies(server: &Server, guard: Guard) {
    guard.extend_to(secs(60)).await.unwrap();
    let stored: String = server.query(&["GET", "lock:x"]).await;

    type Entry = (u64, u64, u64, Vec<String>, String, String);
    let log: Vec<Entry> = server.query(&["SLOWLOG", "GET", "10000"]).await;
    let requests: Vec<_> = log.iter().rev().map(|entry| &entry.3).filter(|words| words[0] == "EVALSHA").collect();
    assert!(requests.len() >= 3, "no grant, release and second grant in {requests:?}");
    for request in requests {
        server.run(&request.iter().map(String::as_str).collect::<Vec<_>>()).await;
        let now: Option<String> = server.query(&["GET", "lock:x"]).await;
        assert_eq!(now.as_ref(), Some(&stored), "a late request ended a newer hold: {request:?}");
    }
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_late_release_spares_the_same_clients_next_hold() {
    let (server, client) = start().await;
    let lock = client.mutex("x");
    lock.lock().await.unwrap().release().await.unwrap();
    survives_late_copies(&server, lock.lock().await.unwrap()).await;
}

#[tokio::test]
async fn the_release_of_a_lapsed_grant_spares_the_same_calls_next_grant() {
    let (server, client) = start().await;
    let (ttl, releases) = (secs(2), server.calls("del").await);

    // The first grant comes when its lease is over, so the call gives it back and asks again.
    server.pause().await.unwrap();
    let (guard, ()) = tokio::join!(soon("a grant", client.mutex("x").ttl(ttl).lock()), async {
        sleep(ttl + millis(100)).await;
        server.resume().await.unwrap();
    });
    assert!(server.calls("del").await > releases, "no grant was given back");
    survives_late_copies(&server, guard.unwrap()).await;
}
