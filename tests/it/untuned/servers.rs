//! Servers that cannot keep a lock, for good or for a while.

use redlatch::Redlock;
use redlatch::recipes::Writes;
use redlatch::testing::Relay;
use test_support::Port;
use test_support::rewriter::overwriting;

use super::*;

#[tokio::test]
async fn any_role_but_master_is_refused() {
    let server = Server::start().await.unwrap();
    // The longer role takes the place of the next line too.
    let url = overwriting(server.addr(), "role:master\r\nconnected_slaves", "role:active-replica\r\nxxxxxxxx").await;
    assert_error(&Client::connect(url).await.unwrap_err(), ErrorKind::Unsupported, "active-replica");
}

#[tokio::test]
async fn garnet_is_refused_unless_its_scripts_are_known_to_be_atomic() {
    let server = Server::start().await.unwrap();
    let url = overwriting(server.addr(), "redis_git_sha1:", "garnet_version:").await;
    assert_error(&Client::connect(url).await.unwrap_err(), ErrorKind::Unsupported, "--lua-transaction-mode");
}

#[tokio::test]
async fn a_demoted_master_that_still_takes_writes_grants_nothing() {
    let server = Server::builder().args(["--replica-read-only", "no"]).start().await.unwrap();
    let (client, nobody) = (connect(Client::builder(server.url())).await, Port::reserve().unwrap());
    take(&client.mutex("job")).await.release().await.unwrap();
    server.run(&["REPLICAOF", "127.0.0.1", &nobody.addr().port().to_string()]).await;
    assert_error(&client.mutex("job").try_lock().await.unwrap_err(), ErrorKind::Unavailable, "replica");
    assert_eq!(client.health().await.state, State::Down);
}

#[tokio::test]
async fn a_redlock_master_that_was_a_replica_is_not_trusted_however_long_it_has_been_up() {
    const MAX_TTL: Duration = secs(3);
    let (others, pair) = (Deployment::start(Topology::Redlock(2)).await, Deployment::start(Topology::Replicated).await);
    let ([first, second], [old, promoted]) = (others.servers(), pair.servers()) else { unreachable!() };
    promoted.until_trusted(MAX_TTL).await;
    let redlock = async |urls: [String; 3]| connect(Client::builder(Redlock::new(urls).max_ttl(MAX_TTL))).await;
    let out_of_reach = Relay::start(second.addr()).unwrap();
    out_of_reach.refuse();

    cut_link(promoted).await;
    let guard = take(&redlock([first.url(), out_of_reach.url(), old.url()]).await.mutex("job")).await;
    promoted.run(&["REPLICAOF", "NO", "ONE"]).await;
    let rival = redlock([first.url(), second.url(), promoted.url()]).await;
    assert!(!matches!(rival.mutex("job").try_lock().await, Ok(Some(_))), "two holders");
    assert!(guard.is_held());
}

#[tokio::test]
async fn scripts_that_may_not_call_time_are_found_on_connecting_and_by_health() {
    let server = Server::start().await.unwrap();
    add_user(&server, "~* &* +@all").await;
    let client = connect(Client::builder(as_user(&server.url()))).await;
    add_user(&server, "-time").await;
    assert_error(&Client::connect(as_user(&server.url())).await.unwrap_err(), ErrorKind::Denied, "TIME");
    assert_eq!(client.health().await.state, State::Down);

    add_user(&server, "+time -set").await;
    assert_eq!(client.health().await.state, State::Down);
    add_user(&server, "+set").await;
    until_health_is(&client, State::Ready).await;
}

#[tokio::test]
async fn a_server_at_maxclients_says_so_and_all_is_as_before_once_there_is_room() {
    let server = Server::start().await.unwrap();
    let (client, mut admin) = (connect(Client::builder(server.url())).await, server.connection().await);
    let mut run = async |command: &[&str]| redis::Cmd::new().arg(command).exec_async(&mut admin).await.unwrap();
    run(&["CONFIG", "SET", "maxclients", "1"]).await;
    run(&["CLIENT", "KILL", "TYPE", "normal"]).await;
    for _ in 0..20 {
        assert_error(&Client::connect(server.url()).await.unwrap_err(), ErrorKind::Unavailable, "too many clients");
    }
    assert_error(&client.mutex("job").try_lock().await.unwrap_err(), ErrorKind::Unavailable, "too many clients");

    run(&["CONFIG", "SET", "maxclients", "100"]).await;
    let guard = take(&client.mutex("job")).await;
    assert_eq!(guard.commit(Writes::new().increment("sold", 1)).await.unwrap().sums, [1]);
    assert_eq!(client.list("*").await.unwrap().len(), 1);
}
