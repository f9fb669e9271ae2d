//! `release_on_disconnect` tells a dead holder from a paused one, whatever else the server is doing.

use test_support::{Child, child, server_and_client};

use super::*;

const DISCONNECT_GRACE: Duration = millis(500);

async fn hold_until_killed(url: &str) {
    let client = connect(Client::builder(url)).await;
    let page = client.cache("page").local_for(secs(60));
    page.get_or_load(|_| async { Ok::<_, Infallible>(()) }).await.unwrap().unwrap();
    let _guard = take(&client.mutex("job").ttl(secs(120)).release_on_disconnect(DISCONNECT_GRACE)).await;
    child::say("holding");
    child::hear().await;
}

#[tokio::test]
async fn a_dead_holder_frees_its_lock_after_a_first_replica_has_attached() {
    if let Some(args) = child::role("holder") {
        return hold_until_killed(&args[0]).await;
    }
    let (server, rival) = server_and_client().await;
    let mut holder = Child::spawn("holder", &[&server.url()]);
    holder.expect("holding").await;
    server.run(&["CONFIG", "SET", "repl-diskless-sync", "no"]).await;
    let replica = Server::builder().process().args(["--replicaof", "127.0.0.1", &server.addr().port().to_string()]);
    let replica = replica.start().await.unwrap();
    eventually("the replica attaches", async || replica.info("master_link_status").await.unwrap() == "up").await;
    holder.kill();
    take(&rival.mutex("job")).await.release().await.unwrap();
}

#[tokio::test]
async fn a_paused_holder_keeps_its_lock_through_a_flood_of_invalidations() {
    if let Some(args) = child::role("holder") {
        return hold_until_killed(&args[0]).await;
    }
    let (server, rival) = server_and_client().await;
    server.run(&["CONFIG", "SET", "client-output-buffer-limit", "pubsub 64kb 0 0"]).await;
    let mut holder = Child::spawn("holder", &[&server.url()]);
    holder.expect("holding").await;
    let listened_to = async || server.query::<Vec<String>>(&["PUBSUB", "CHANNELS"]).await.len();
    eventually("the holder listens for invalidations too", async || listened_to().await >= 2).await;
    holder.pause();
    let (before, page) = (listened_to().await, rival.cache("p".repeat(900)));
    eventually("the server hangs up on the flooded connection", async || {
        futures_util::future::try_join_all((0..200).map(|_| page.invalidate())).await.unwrap();
        listened_to().await < before
    })
    .await;
    assert!(rival.mutex("job").try_lock_for(6 * DISCONNECT_GRACE).await.unwrap().is_none());
}
