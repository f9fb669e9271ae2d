//! One client's view of the network: a relay to every node, controlled together.
//!
//! The relays translate the addresses that Sentinel and Cluster announce, so no traffic goes round them.

use std::net::SocketAddr;

use parking_lot::Mutex;
use redlatch::Builder;
use redlatch::testing::{Direction, Flow, Relay, Server};

use super::{Deployment, Endpoint, Topology};

#[derive(Debug)]
pub struct Relays {
    relays: Vec<(SocketAddr, Relay)>,
    endpoint: Endpoint,
    /// The nodes that `restore` leaves out of reach.
    beyond_partition: Mutex<Vec<SocketAddr>>,
}

impl Relays {
    /// Each route is the address of a node, and the address by which its relay reaches it.
    pub(super) fn start(deployment: &Deployment, routes: impl IntoIterator<Item = (SocketAddr, SocketAddr)>) -> Self {
        let relays: Vec<_> = routes.into_iter().map(|(node, by)| (node, Relay::start(by).unwrap())).collect();
        if matches!(deployment.topology, Topology::Sentinel | Topology::Cluster | Topology::ReplicatedCluster) {
            for (_, relay) in &relays {
                for (real, other) in &relays {
                    relay.translate(*real, other.addr());
                }
            }
        }
        let endpoint = deployment.endpoint_through(|addr| find(&relays, addr).addr());
        Self { relays, endpoint, beyond_partition: Mutex::default() }
    }

    pub fn endpoint(&self) -> Endpoint {
        self.endpoint.clone()
    }

    pub fn builder(&self) -> Builder {
        self.endpoint.builder()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Relay> {
        self.relays.iter().map(|(_, relay)| relay)
    }

    /// The relay to one server. Behind twemproxy there is only the relay to the proxy.
    pub fn to(&self, server: &Server) -> &Relay {
        find(&self.relays, server.addr())
    }

    pub fn set(&self, direction: Direction, flow: Flow) {
        self.iter().for_each(|relay| relay.set(direction, flow));
    }

    pub fn set_open(&self, direction: Direction, flow: Flow) {
        self.iter().for_each(|relay| relay.set_open(direction, flow));
    }

    pub fn cut(&self) {
        self.iter().for_each(Relay::cut);
    }

    pub fn refuse(&self) {
        self.iter().for_each(Relay::refuse);
    }

    pub fn restore(&self) {
        let beyond = self.beyond_partition.lock();
        self.relays.iter().filter(|(node, _)| !beyond.contains(node)).for_each(|(_, relay)| relay.restore());
    }

    pub fn is_partitioned(&self) -> bool {
        !self.beyond_partition.lock().is_empty()
    }

    /// Puts these nodes out of reach until the next call, and brings back those of the last.
    pub fn partition<'a>(&self, beyond: impl IntoIterator<Item = &'a Server>) {
        let beyond: Vec<_> = beyond.into_iter().map(Server::addr).collect();
        for node in std::mem::replace(&mut *self.beyond_partition.lock(), beyond.clone()) {
            find(&self.relays, node).restore();
        }
        beyond.into_iter().for_each(|node| find(&self.relays, node).refuse());
    }

    /// Arms every relay, so each loses one reply. `restore` disarms those that saw no such request.
    pub fn lose_reply_to(&self, marker: &str) {
        self.iter().for_each(|relay| relay.lose_reply_to(marker));
    }

    pub fn lost_replies(&self) -> usize {
        self.iter().map(Relay::lost_replies).sum()
    }

    pub fn connections(&self) -> usize {
        self.iter().map(Relay::connections).sum()
    }

    pub fn received(&self, direction: Direction) -> u64 {
        self.iter().map(|relay| relay.received(direction)).sum()
    }
}

fn find(relays: &[(SocketAddr, Relay)], addr: SocketAddr) -> &Relay {
    &relays.iter().find(|(real, _)| *real == addr).expect("a relayed address").1
}
