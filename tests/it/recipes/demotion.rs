//! A master that is demoted and stays up still answers scripts that only read.

use test_support::{Deployment, MASTER_NAME, Port, Topology};

use super::*;

#[tokio::test]
async fn reads_follow_a_sentinel_failover_that_leaves_the_old_master_up() {
    let deployment = Deployment::start(Topology::Sentinel).await;
    let (old, sentinel) = (&deployment.servers()[0], &deployment.sentinels()[0]);
    // The sentinels cannot reconfigure it, so it goes on as a master and keeps its connections.
    old.run(&["ACL", "SETUSER", "default", "-slaveof", "-replicaof", "-client|kill"][..old_rules(old).await]).await;
    let reader = deployment.builder().connect().await.unwrap().cache("page");
    assert_eq!(get(&reader, "old").await, "old");
    eventually("a failover starts", async || {
        sentinel.try_query::<()>(&["SENTINEL", "FAILOVER", MASTER_NAME]).await.is_ok()
    })
    .await;
    eventually("the replica is the master", async || deployment.server_of("").await.addr() != old.addr()).await;
    connect(&deployment.servers()[1].url()).await.cache("page").invalidate().await.unwrap();
    eventually("the reader follows", async || get(&reader, "new").await == "new").await;
}

/// Redis 6.2 cannot deny one subcommand.
async fn old_rules(server: &Server) -> usize {
    if server.is_before_7().await { 5 } else { 6 }
}

#[tokio::test]
async fn a_demoted_master_gives_no_stale_answer() {
    let server = Server::start().await.unwrap();
    let connect = async || Client::connect(server.url()).await.unwrap();
    let clients = [connect().await, connect().await, connect().await, connect().await];
    let _office = clients[0].election("chief").candidate("ada").campaign().await.unwrap();
    for client in &clients {
        assert_eq!(get(&client.cache("page"), "old").await, "old");
    }
    let nobody = Port::reserve().unwrap();
    server.run(&["REPLICAOF", "127.0.0.1", &nobody.addr().port().to_string()]).await;
    let (page, fenced, election) = (clients[0].cache("page"), clients[1].fenced("log"), clients[2].election("chief"));
    let (page, fenced, leader, status) = tokio::join!(
        page.get_or_load(never_run),
        fenced.peek::<String>(),
        election.leader(),
        clients[3].inspect("job")
    );
    fails_saying(page, ErrorKind::Unavailable, "replica");
    fails_saying(fenced, ErrorKind::Unavailable, "replica");
    fails_saying(leader, ErrorKind::Unavailable, "replica");
    fails_saying(status, ErrorKind::Unavailable, "replica");
}
