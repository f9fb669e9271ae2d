//! The fixtures themselves: a test is only as good as the faults that it really causes.

use redis::Value;
use test_support::{Deployment, Raw, Topology};

async fn keys_are_where_the_deployment_says(topology: Topology) {
    let deployment = Deployment::start(topology).await;
    for index in 0..20 {
        let key = format!("lock:{index}{{é{}}}", index % 7);
        let holders = deployment.servers_of(&key).await;
        let url = match topology {
            Topology::Twemproxy => deployment.urls().remove(0),
            _ => holders[0].url(),
        };
        url.run(&["SET", &key, "1"]).await;
        assert!(holders[0].exists(&key).await, "{key}");
    }
}

#[tokio::test]
async fn sentinel_names_its_master() {
    keys_are_where_the_deployment_says(Topology::Sentinel).await;
}

#[tokio::test]
async fn a_cluster_names_the_owner_of_a_key() {
    keys_are_where_the_deployment_says(Topology::ReplicatedCluster).await;
}

#[tokio::test]
async fn twemproxy_names_the_owner_of_a_key() {
    keys_are_where_the_deployment_says(Topology::Twemproxy).await;
}

#[tokio::test]
async fn a_relayed_cluster_announces_only_relays() {
    let cluster = Deployment::start(Topology::Cluster).await;
    let relays = cluster.relays();
    let url = relays.to(&cluster.servers()[0]).url();
    let slots = format!("{:?}", url.query::<Value>(&["CLUSTER", "SLOTS"]).await);
    for server in cluster.servers() {
        assert!(slots.contains(&format!("int({})", relays.to(server).addr().port())), "{slots}");
    }
    let moved = url.try_query::<Value>(&["GET", "a"]).await.unwrap_err().to_string();
    assert!(moved.contains(&relays.to(cluster.server_of("a").await).addr().to_string()), "{moved}");
}

#[tokio::test]
async fn a_relayed_sentinel_announces_a_relay() {
    let deployment = Deployment::start(Topology::Sentinel).await;
    let relays = deployment.relays();
    let url = relays.to(&deployment.sentinels()[0]).url();
    let (_, port): (String, u16) = url.query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main"]).await;
    assert_eq!(port, relays.to(&deployment.servers()[0]).addr().port());
}
