//! A client that holds nothing and is not in use sends nothing.

use redlatch::testing::Direction;

use super::*;

async fn an_idle_client_is_silent(topology: Topology) {
    let deployment = Deployment::start(topology).await;
    let relays = deployment.relays();
    let client = connect(relays.builder()).await;
    Holdings::take(&client, "").await.are_kept_from(&client).await;
    let is_silent_for_a_while = async || {
        let before = relays.received(Direction::Requests);
        sleep(secs(6)).await;
        relays.received(Direction::Requests) == before
    };
    eventually("the client falls silent", is_silent_for_a_while).await;
    take(&client.mutex("job")).await.release().await.unwrap();
}

#[tokio::test]
async fn an_idle_client_is_silent_on_every_topology() {
    let topologies = [Topology::Standalone, Topology::Sentinel, Topology::ReplicatedCluster];
    futures_util::future::join_all(topologies.map(an_idle_client_is_silent)).await;
}
