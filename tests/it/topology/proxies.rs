//! Sharded services that pose as one server.

use futures_util::future::join_all;
use redlatch::testing::{Direction, Server};
use redlatch::{Builder, Client, ErrorKind};
use test_support::{Deployment, PATIENCE, Raw, Topology, eventually};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::checks::*;

async fn a_hundred_busy_names(builder: impl Fn() -> Builder) {
    // On a loaded machine, 300 waiters can keep a request waiting for seconds.
    let patient = |_| connect(builder().request_timeout(PATIENCE).waiter_lease(PATIENCE));
    let clients = join_all((0..3).map(patient)).await;
    contend(&clients, &names(100), 2).await;
}

#[tokio::test]
async fn a_one_node_cluster_that_hides_what_it_is_never_answers_crossslot() {
    let server = Server::builder().args(["--cluster-enabled", "yes"]).start().await.unwrap();
    let slots: Vec<u16> = (0..16_384).collect();
    redis::cmd("CLUSTER").arg("ADDSLOTS").arg(slots).exec_async(&mut server.connection().await).await.unwrap();
    eventually("the node serves", async || server.try_query::<bool>(&["EXISTS", "key"]).await.is_ok()).await;
    add_user(&server, "~* &* +@all -info -cluster -hello").await;

    a_hundred_busy_names(|| Client::builder(as_user(&server.url()))).await;
    a_hundred_busy_names(|| Client::builder(server.url())).await;
    assert_eq!(server.info("errorstat_CROSSSLOT").await, None);
}

#[tokio::test]
async fn exclusion_holds_behind_twemproxy() {
    let deployment = Deployment::start(Topology::Twemproxy).await;
    a_hundred_busy_names(|| deployment.builder()).await;
}

/// Behind a proxy each name has a call of its own, and each call that finds no script is sent again with a copy of it.
#[tokio::test]
async fn a_connection_that_has_carried_many_scripts_is_replaced_to_free_its_buffer() {
    let deployment = Deployment::start(Topology::Twemproxy).await;
    let relays = deployment.relays();
    let client = connect(relays.builder().request_timeout(PATIENCE).ttl(10 * PATIENCE)).await;
    let guards = join_all(names(30).into_iter().map(async |name| take(&client.mutex(name)).await)).await;
    join_all(deployment.servers().iter().map(|server| server.run(&["SCRIPT", "FLUSH"]))).await;
    join_all(guards.into_iter().map(async |guard| guard.release().await.unwrap())).await;

    // Every shard has the script again, so only a new connection sends it in full.
    eventually("the connection is replaced", async || {
        let before = relays.received(Direction::Requests);
        take(&client.mutex("job")).await.release().await.unwrap();
        relays.received(Direction::Requests) > before + (32 << 10)
    })
    .await;
}

/// twemproxy closes its connection to a server that says that it is full. It then answers every request that was on that
/// connection with an error of its own, although the server has run them.
#[tokio::test]
async fn a_release_that_the_proxy_answers_with_its_own_error_is_not_a_loss() {
    let deployment = Deployment::start(Topology::Twemproxy).await;
    let relays = deployment.relays();
    let client = connect(relays.builder().request_timeout(PATIENCE).ttl(10 * PATIENCE)).await;
    let (guard, server) = (take(&client.mutex("job")).await, deployment.server_of("lock:job").await);
    let mut neighbour = TcpStream::connect(deployment.urls()[0].trim_start_matches("redis://")).await.unwrap();
    server.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    server.pause().await.unwrap();
    neighbour.write_all(&redis::cmd("APPEND").arg("lock:job").arg("").get_packed_command()).await.unwrap();

    // The proxy has one thread, so once the other shard has answered, it has passed on what it was sent before.
    let other_shard = async || {
        for key in names(20) {
            if deployment.server_of(&key).await.addr() != server.addr() {
                return deployment.urls()[0].run(&["EXISTS", &key]).await;
            }
        }
    };
    other_shard().await;
    let sent = || relays.received(Direction::Requests);
    let (before, release) = (sent(), tokio::spawn(guard.release()));
    eventually("the release is sent", async || sent() > before).await;
    other_shard().await;
    let once = sent();
    server.resume().await.unwrap();
    release.await.unwrap().unwrap();
    assert!(sent() > once && !server.exists("lock:job").await, "the release was sent again");
}

#[tokio::test]
async fn names_taken_together_each_reach_their_own_shard() {
    let deployment = Deployment::start(Topology::Twemproxy).await;
    let client = connect(deployment.builder()).await;
    let held = join_all(names(100).iter().map(|name| client.mutex(name).try_lock())).await;
    assert!(held.iter().all(|attempt| matches!(attempt, Ok(Some(_)))));
    let mut total = 0;
    for server in deployment.servers() {
        for key in lock_keys(server).await {
            assert_eq!(deployment.server_of(&key).await.addr(), server.addr(), "{key} is on the wrong shard");
            total += 1;
        }
    }
    assert_eq!(total, 100);
}

#[tokio::test]
async fn listing_behind_twemproxy_is_refused_and_harms_no_holder() {
    let deployment = Deployment::start(Topology::Twemproxy).await;
    let client = connect(deployment.builder()).await;
    let held = take(&client.mutex("job")).await;
    assert_error(&client.list("*").await.unwrap_err(), ErrorKind::Unsupported, "SCAN");
    held.release().await.unwrap();
}

#[tokio::test]
async fn a_server_behind_a_few_resets_is_not_taken_for_a_proxy() {
    let server = redlatch::testing::Server::builder().process().start().await.unwrap();
    for resets in 1..=4 {
        let (listener, address) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), server.addr());
        let url = format!("redis://{}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            for _ in 0..resets {
                drop(listener.accept().await.unwrap());
            }
            while let Ok((mut client, _)) = listener.accept().await {
                let mut server = tokio::net::TcpStream::connect(address).await.unwrap();
                tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
            }
        });
        let client = redlatch::Client::builder(url).connect_lazy().unwrap();
        let guard = client.mutex(resets.to_string()).lock().await.unwrap();
        // Behind a proxy this is refused.
        guard.commit(redlatch::recipes::Writes::new().increment("sold", 1)).await.unwrap();
    }
}
