//! Moves a cluster's slot as `redis-cli` would, but one step at a time.

use redlatch::testing::Server;

use super::{Deployment, Raw, eventually, slot_of};

pub struct SlotMove<'a> {
    slot: String,
    from: &'a Server,
    to: &'a Server,
}

async fn id_of(node: &Server) -> String {
    node.query(&["CLUSTER", "MYID"]).await
}

/// The highest epoch of the cluster that the node has heard of.
async fn epoch_known_to(node: &Server) -> u64 {
    let info: String = node.query(&["CLUSTER", "INFO"]).await;
    info.lines().find_map(|line| line.strip_prefix("cluster_current_epoch:")?.trim().parse().ok()).expect("an epoch")
}

impl<'a> SlotMove<'a> {
    /// Begins to move the slot of `key`.
    pub async fn begin(cluster: &'a Deployment, key: &str, to: &'a Server) -> Self {
        let (slot, from) = (slot_of(key).to_string(), cluster.server_of(key).await);
        // The target takes an epoch above those that it knows. If it had not heard of the source's, its claim could lose.
        let epoch = epoch_known_to(from).await;
        eventually("the target knows the source's epoch", async || epoch_known_to(to).await >= epoch).await;
        to.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id_of(from).await]).await;
        from.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id_of(to).await]).await;
        Self { slot, from, to }
    }

    /// Some of the keys that have yet to move.
    pub async fn keys_left(&self) -> Vec<String> {
        self.from.query(&["CLUSTER", "GETKEYSINSLOT", &self.slot, "10"]).await
    }

    /// It fails if the target has that key already.
    pub async fn migrate(&self, key: &str) {
        self.from.run(&["MIGRATE", "127.0.0.1", &self.to.addr().port().to_string(), key, "0", "20000"]).await;
    }

    pub async fn finish(self) {
        while let Some(key) = self.keys_left().await.first() {
            self.migrate(key).await;
        }
        let owner = id_of(self.to).await;
        for node in [self.to, self.from] {
            node.run(&["CLUSTER", "SETSLOT", &self.slot, "NODE", &owner]).await;
        }
    }
}
