//! The user's own deadpool-redis pool.

use deadpool_redis::{Config, Pool, PoolConfig, Runtime};
use redlatch::testing::{Direction, Flow, Relay, Server};
use redlatch::{Client, ErrorKind};
use test_support::{Deployment, Raw, Topology, secs, soon, within};
use tokio::time::timeout;

use super::checks::*;

fn pool_of_one(url: String) -> Pool {
    let config = Config { pool: Some(PoolConfig::new(1)), ..Config::from_url(url) };
    config.create_pool(Some(Runtime::Tokio1)).unwrap()
}

#[tokio::test]
async fn an_exhausted_pool_starves_nothing() {
    let server = Server::start().await.unwrap();
    let pool = pool_of_one(server.url());
    let _only_connection = pool.get().await.unwrap();
    locks_work(|| Client::builder(pool.clone())).await;
}

#[tokio::test]
async fn the_timeouts_of_the_pool_do_not_cut_the_request_timeout_short() {
    let server = Server::start().await.unwrap();
    let relay = Relay::start(server.addr()).unwrap();
    relay.set(Direction::Replies, Flow::Hold);
    let pool = pool_of_one(relay.url());
    let mut connecting = Box::pin(Client::builder(pool.clone()).request_timeout(secs(60)).connect());
    let early = timeout(secs(2), &mut connecting).await;
    assert!(early.is_err(), "it did not wait: {early:?}");
    let impatient = refusal(Client::builder(pool).request_timeout(secs(1))).await;
    assert_error(&impatient, ErrorKind::Unavailable, "did not answer in time");

    relay.restore();
    let client = soon("the client connects", connecting).await.unwrap();
    take(&client.mutex("job")).await.release().await.unwrap();
}

#[tokio::test]
async fn the_login_and_database_of_the_pool_are_used_and_not_shown() {
    let server = Server::builder().args(["--requirepass", "hunter2"]).start().await.unwrap();
    let url = format!("redis://:hunter2@{}/3", server.addr());
    let builder = Client::builder(pool_of_one(url.clone()));
    assert_not_shown("hunter2", &builder);
    let client = connect(builder).await;
    let held = take(&client.mutex("job")).await;
    assert!(url.exists("lock:job").await);
    assert_not_shown("hunter2", &(client, held));

    let error = refusal(Client::builder(pool_of_one(url.replace("hunter2", "hunter3")))).await;
    assert_error(&error, ErrorKind::Denied, "password");
    assert_hidden("hunter3", &error);
}

#[tokio::test]
async fn a_url_for_messages_ends_a_wait_without_polling() {
    let server = Server::start().await.unwrap();
    let builder = || {
        Client::builder(pool_of_one(server.url())).messages_url(server.url()).ttl(NO_POLLING).waiter_lease(NO_POLLING)
    };
    let (a, b) = (connect(builder()).await, connect(builder()).await);
    let held = take(&a.mutex("job")).await;
    let waiter = queue_up(&b, "job").await;
    listened_to(&server, "CHANNELS").await;
    let _next = within(secs(5), "hand-over by message", hand_over(held, waiter)).await;
}

#[tokio::test]
async fn a_url_for_messages_that_leads_elsewhere_costs_only_time() {
    let (server, other) = (Server::start().await.unwrap(), Server::start().await.unwrap());
    locks_work(|| Client::builder(pool_of_one(server.url())).messages_url(other.url())).await;
}

#[tokio::test]
async fn a_pool_of_a_cluster_node_is_refused() {
    let cluster = Deployment::start(Topology::Cluster).await;
    let error = refusal(Client::builder(pool_of_one(cluster.servers()[0].url()))).await;
    assert_error(&error, ErrorKind::InvalidInput, "cluster");
}

/// A pool gives up a dial after a second.
#[tokio::test]
async fn a_server_that_is_slow_to_greet_is_reached() {
    let server = Server::start().await.unwrap();
    let url = test_support::rewriter::rewriter(server.addr(), test_support::millis(1500), |_| {}).await;
    let client = connect(Client::builder(pool_of_one(url)).request_timeout(secs(10))).await;
    take(&client.mutex("job")).await.release().await.unwrap();
}
