//! Moves a cluster's slot as `redis-cli` would, but one step at a time.

use redlatch::testing::Server;

use super::{Deployment, Raw, slot_of};

pub struct SlotMove<'a> {
    slot: String,
    from: &'a Server,
    to: &'a Server,
}

async fn id_of(node: &Server) -> String {
    node.query(&["CLUSTER", "MYID"]).await
}

impl<'a> SlotMove<'a> {
    /// Begins to move the slot of `key`.
    pub async fn begin(cluster: &'a Deployment, key: &str, to: &'a Server) -> Self {
        let (slot, from) = (slot_of(key).to_string(), cluster.server_of(key).await);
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
