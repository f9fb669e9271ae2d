//! Every topology, as real processes behind one type. The store in memory counts as one, with no process.

mod cluster;
mod endpoint;
mod relays;
mod sentinel;
mod shared;
mod twemproxy;

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::join_all;
use redlatch::testing::Server;
use redlatch::{Builder, Client, Memory};

pub use cluster::slot_of;
pub use endpoint::Endpoint;
pub use relays::Relays;
pub use sentinel::MASTER_NAME;
pub use shared::SharedDeployment;
use twemproxy::Twemproxy;

use super::clock_ahead::with_clock_ahead;
use super::lasting_proxy::lasting_proxy;
use super::raw::Raw;
use super::wait::eventually;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    /// Clients reach it only through [`Deployment::builder`].
    Memory,
    Standalone,
    /// One server, reached through a deadpool-redis pool with no URL for messages.
    Pool,
    /// One server and its replica, with nothing to promote it.
    Replicated,
    /// A master, a replica and three sentinels. It fails over by itself only after `arm_failover`.
    Sentinel,
    /// Three masters.
    Cluster,
    /// Three masters with a replica each. It fails over by itself only after `arm_failover`.
    ReplicatedCluster,
    /// This many independent masters, all just started.
    Redlock(usize),
    /// twemproxy over two servers.
    Twemproxy,
}

#[derive(Debug)]
pub struct Deployment {
    topology: Topology,
    memory: Option<Memory>,
    proxy: Option<Twemproxy>,
    sentinels: Vec<Server>,
    servers: Vec<Server>,
}

impl Deployment {
    pub async fn start(topology: Topology) -> Self {
        Self::start_with(topology, &[]).await
    }

    /// Starts it with these arguments for every data server.
    pub async fn start_with(topology: Topology, args: &[&str]) -> Self {
        Self::start_with_clock_ahead(topology, args, Duration::ZERO).await
    }

    /// The same, but the clock of the last data server is so far `ahead`.
    pub async fn start_with_clock_ahead(topology: Topology, args: &[&str], ahead: Duration) -> Self {
        let (count, own_args) = match topology {
            Topology::Memory => (0, &[][..]),
            Topology::Standalone | Topology::Pool => (1, &[][..]),
            Topology::Replicated | Topology::Sentinel | Topology::Twemproxy => (2, &[][..]),
            Topology::Cluster => (cluster::SHARDS, cluster::ARGS),
            Topology::ReplicatedCluster => (2 * cluster::SHARDS, cluster::ARGS),
            Topology::Redlock(masters) => (masters, &[][..]),
        };
        // A replica comes online sooner through a file.
        let servers = start_servers(count, &[&["--repl-diskless-sync", "no"], own_args, args].concat(), ahead).await;
        let (mut proxy, mut sentinels) = (None, Vec::new());
        match topology {
            Topology::Memory | Topology::Standalone | Topology::Pool | Topology::Redlock(_) => {}
            Topology::Replicated => replicate(&servers[0], &servers[1]).await,
            Topology::Sentinel => {
                replicate(&servers[0], &servers[1]).await;
                sentinels = sentinel::watch(&servers[0]).await;
            }
            Topology::Cluster | Topology::ReplicatedCluster => cluster::form(&servers).await,
            Topology::Twemproxy => proxy = Some(Twemproxy::start(&servers).await),
        }
        Self { topology, memory: (topology == Topology::Memory).then(Memory::new), proxy, sentinels, servers }
    }

    pub fn memory(&self) -> Option<&Memory> {
        self.memory.as_ref()
    }

    pub fn topology(&self) -> Topology {
        self.topology
    }

    /// Every data server: first those that started as masters, then their replicas in the same order.
    pub fn servers(&self) -> &[Server] {
        &self.servers
    }

    pub fn sentinels(&self) -> &[Server] {
        &self.sentinels
    }

    /// The masters that hold `key` now: all of them on Redlock, and one elsewhere. The key is given
    /// whole, with its prefix.
    pub async fn servers_of(&self, key: &str) -> Vec<&Server> {
        let master = match self.topology {
            Topology::Memory | Topology::Redlock(_) => return self.servers.iter().collect(),
            Topology::Standalone | Topology::Pool | Topology::Replicated => &self.servers[0],
            Topology::Sentinel => self.server_at(sentinel::master_port(&self.sentinels[0]).await),
            Topology::Cluster | Topology::ReplicatedCluster => {
                self.server_at(cluster::master_port(&self.servers, slot_of(key)).await)
            }
            Topology::Twemproxy => &self.servers[twemproxy::shard_of(key)],
        };
        vec![master]
    }

    /// The first of `servers_of`.
    pub async fn server_of(&self, key: &str) -> &Server {
        self.servers_of(key).await[0]
    }

    fn server_at(&self, port: u16) -> &Server {
        self.servers.iter().find(|server| server.addr().port() == port).expect("one of our servers")
    }

    /// From now on, a master that is silent for a second or two is replaced.
    pub async fn arm_failover(&self) {
        match self.topology {
            Topology::Sentinel => sentinel::arm_failover(&self.sentinels).await,
            Topology::ReplicatedCluster => cluster::arm_failover(&self.servers).await,
            other => panic!("{other:?} has no failover"),
        }
    }

    /// How a client reaches it directly.
    pub fn endpoint(&self) -> Endpoint {
        self.endpoint_through(|addr| addr)
    }

    pub fn builder(&self) -> Builder {
        self.memory.clone().map_or_else(|| self.endpoint().builder(), Client::builder)
    }

    /// The URLs of `endpoint`: one for each master on Redlock, and one elsewhere.
    pub fn urls(&self) -> Vec<String> {
        self.endpoint().urls().to_vec()
    }

    /// A new set of relays that carries all the traffic of the clients built from it.
    pub fn relays(&self) -> Relays {
        let addrs = match &self.proxy {
            Some(proxy) => vec![proxy.addr()],
            None => self.servers.iter().chain(&self.sentinels).map(Server::addr).collect(),
        };
        Relays::start(self, addrs.into_iter().map(|addr| (addr, addr)))
    }

    /// The same, but between each relay and its server is a [`lasting_proxy`].
    pub async fn relays_to_lasting_proxies(&self) -> Relays {
        let route = async |server: &Server| (server.addr(), lasting_proxy(server.addr()).await);
        Relays::start(self, join_all(self.servers.iter().map(route)).await)
    }

    fn endpoint_through(&self, route: impl Fn(SocketAddr) -> SocketAddr) -> Endpoint {
        let url = |addr| format!("redis://{}", route(addr));
        let hosts = |servers: &[Server]| {
            servers.iter().map(|server| route(server.addr()).to_string()).collect::<Vec<_>>().join(",")
        };
        let first = self.proxy.as_ref().map_or(self.servers[0].addr(), Twemproxy::addr);
        match self.topology {
            Topology::Standalone | Topology::Replicated | Topology::Twemproxy => Endpoint::Url(url(first)),
            Topology::Memory => unreachable!("memory has no address"),
            Topology::Pool => Endpoint::Pool(url(first)),
            Topology::Sentinel => Endpoint::Url(format!("redis+sentinel://{}/{MASTER_NAME}", hosts(&self.sentinels))),
            Topology::Cluster | Topology::ReplicatedCluster => {
                Endpoint::Url(format!("redis+cluster://{}", hosts(&self.servers)))
            }
            Topology::Redlock(_) => Endpoint::Redlock(self.servers.iter().map(|server| url(server.addr())).collect()),
        }
    }
}

async fn start_servers(count: usize, args: &[&str], last_is_ahead_by: Duration) -> Vec<Server> {
    let start = |number| {
        let server = Server::builder().process().args(args.iter().copied());
        let is_ahead = number + 1 == count && !last_is_ahead_by.is_zero();
        if is_ahead { with_clock_ahead(server, last_is_ahead_by) } else { server }.start()
    };
    join_all((0..count).map(start)).await.into_iter().map(Result::unwrap).collect()
}

fn port_of(server: &Server) -> String {
    server.addr().port().to_string()
}

async fn replicate(master: &Server, replica: &Server) {
    replica.run(&["REPLICAOF", "127.0.0.1", &port_of(master)]).await;
    replica_is_online(master, replica).await;
}

async fn replica_is_online(master: &Server, replica: &Server) {
    eventually("the replica is online", async || {
        master.info("slave0").await.is_some_and(|state| state.contains("state=online"))
            && replica.info("master_link_status").await.as_deref() == Some("up")
    })
    .await;
}
