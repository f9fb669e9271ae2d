//! Faults of the servers.

use std::ptr;

use futures_util::future::join_all;
use redlatch::testing::Server;
use tokio::time::sleep;

use super::{Dice, cluster, replication};
use crate::arena::PREFIX;
use crate::history::Effect;
use crate::journal::{Journal, now};
use crate::support::{Deployment, Port, Raw, Relays, Topology, millis};
use crate::workload::HOT_NAMES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    ScriptFlush,
    PauseServer,
    RestartEmpty,
    /// A server is full, or has too few replicas, for a while.
    RefuseWrites,
    /// A master becomes a replica for a while, and keeps its data and its connections. Redlock has no such fault, since it
    /// takes a replica among its masters for a mistake in the set-up.
    Demote,
    /// The master goes on granting until it hears of it.
    FailoverOfLive,
    FailoverOfPaused,
    FailoverOfKilled,
    /// The master hands over, so nothing is lost.
    FailoverByConsent,
    Reshard,
    /// One worker's locks come to rest on a bare majority, and then one of those masters forgets them.
    RestartOfBareMajority,
}

pub(super) struct Servers<'a> {
    deployment: &'a Deployment,
    relays: Vec<&'a Relays>,
    journal: &'a Journal,
    dice: Dice,
    /// A cluster node may stand for election only once in several node timeouts.
    elected: Vec<usize>,
}

impl<'a> Servers<'a> {
    pub(super) fn new(deployment: &'a Deployment, relays: Vec<&'a Relays>, journal: &'a Journal, dice: Dice) -> Self {
        Self { deployment, relays, journal, dice, elected: Vec::new() }
    }

    pub(super) async fn torment(mut self) {
        use Fault::*;
        let (own, gap_millis): (&[Fault], _) = match self.deployment.topology() {
            Topology::Sentinel => (&[FailoverOfLive, FailoverOfPaused, FailoverOfKilled], 300..2000),
            Topology::Cluster => (&[Reshard, Reshard, Reshard], 300..1500),
            Topology::ReplicatedCluster => {
                (&[FailoverOfLive, FailoverOfPaused, FailoverOfKilled, FailoverByConsent, Reshard], 300..1500)
            }
            // Long enough, as a rule, for a restarted master to be trusted again.
            Topology::Redlock(_) => (&[RestartOfBareMajority, RestartOfBareMajority], 1500..3500),
            _ => (&[Demote], 500..2000),
        };
        let kinds = [own, &[ScriptFlush, PauseServer, RestartEmpty, RefuseWrites]].concat();
        // The first is one of the topology's own, which even the shortest round must see.
        let mut deck = Vec::from_iter(self.dice.rng.choice(own).copied());
        self.heal().await;
        while let Some(fault) = self.dice.next(gap_millis.clone(), &kinds, &mut deck).await {
            let since = now();
            let effect = self.inject(fault).await;
            self.heal().await;
            if let Some(effect) = effect {
                self.journal.note_fault(&format!("{fault:?}"), since, effect);
            }
        }
    }

    /// `None` if the fault is not possible now.
    async fn inject(&mut self, fault: Fault) -> Option<Effect> {
        let servers = self.deployment.servers();
        let any = &servers[self.dice.rng.usize(..servers.len())];
        let key = format!("{PREFIX}{}", self.dice.rng.choice(HOT_NAMES).unwrap());
        match fault {
            Fault::ScriptFlush => drop(join_all(servers.iter().map(|server| server.run(&["SCRIPT", "FLUSH"]))).await),
            Fault::PauseServer => {
                any.pause().await.unwrap();
                self.dice.linger().await;
                any.resume().await.unwrap();
            }
            Fault::RestartEmpty => {
                self.erase(any).await;
                if self.dice.rng.bool() {
                    self.dice.linger().await;
                }
                any.restart().await.unwrap();
            }
            Fault::RefuseWrites => {
                let (setting, value) =
                    self.dice.rng.choice([("maxmemory", "1"), ("min-replicas-to-write", "9")]).unwrap();
                any.run(&["CONFIG", "SET", setting, value]).await;
                self.dice.linger().await;
                any.run(&["CONFIG", "SET", setting, "0"]).await;
            }
            Fault::Demote => {
                // Nothing listens there, so no other data replaces its own.
                let (master, nobody) = (self.deployment.server_of(&key).await, Port::reserve().unwrap());
                master.run(&["REPLICAOF", "127.0.0.1", &nobody.addr().port().to_string()]).await;
                self.dice.linger().await;
                master.run(&["REPLICAOF", "NO", "ONE"]).await;
            }
            Fault::RestartOfBareMajority => self.restart_under_a_bare_majority().await,
            Fault::Reshard => cluster::move_slot(self.deployment, &key, &mut self.dice).await,
            Fault::FailoverByConsent => {
                let replica = self.replica_of(self.deployment.server_of(&key).await).await;
                if self.elected.contains(&self.number(replica)) {
                    return None;
                }
                self.elected.push(self.number(replica));
                cluster::hand_over(replica).await;
            }
            Fault::FailoverOfLive | Fault::FailoverOfPaused | Fault::FailoverOfKilled => {
                return Some(self.fail_over(fault, self.deployment.server_of(&key).await).await);
            }
        }
        Some(Effect::Hindrance)
    }

    async fn restart_under_a_bare_majority(&mut self) {
        let network = *self.dice.rng.choice(&self.relays).unwrap();
        let mut masters: Vec<_> = self.deployment.servers().iter().collect();
        self.dice.rng.shuffle(&mut masters);
        let (minority, majority) = masters.split_at(masters.len() / 2);
        minority.iter().for_each(|master| network.to(master).refuse());
        // Long enough for the worker's keys to expire there.
        sleep(millis(self.dice.rng.u64(500..1000))).await;
        // Or else its next renewal would tell it to stop.
        network.refuse();
        self.erase(majority[0]).await;
        majority[0].restart().await.unwrap();
        self.dice.linger().await;
        network.restore();
    }

    /// The loss is noted apart from the outage, since only what was granted before it is at risk.
    async fn erase(&self, server: &Server) {
        let is_master = replication::is_master(server).await;
        let (spared, since) = (self.names_not_on(server).await, now());
        server.kill().await.unwrap();
        if is_master {
            self.journal.note_fault("DataLoss", since, Effect::Erased { server: self.number(server), spared });
        }
    }

    async fn fail_over(&mut self, fault: Fault, master: &Server) -> Effect {
        let (spared, replica) = (self.names_not_on(master).await, self.replica_of(master).await);
        match fault {
            Fault::FailoverOfPaused => master.pause().await.unwrap(),
            Fault::FailoverOfKilled => master.kill().await.unwrap(),
            _ => {}
        }
        match self.deployment.topology() {
            Topology::Sentinel => replication::promote(self.deployment, replica).await,
            _ => replica.run(&["CLUSTER", "FAILOVER", "TAKEOVER"]).await,
        }
        self.dice.linger().await;
        match fault {
            Fault::FailoverOfPaused => master.resume().await.unwrap(),
            Fault::FailoverOfKilled => master.restart().await.unwrap(),
            _ => {}
        }
        Effect::Promoted { spared }
    }

    async fn heal(&self) {
        match self.deployment.topology() {
            Topology::Replicated | Topology::Sentinel => replication::heal(self.deployment).await,
            Topology::Cluster | Topology::ReplicatedCluster => cluster::heal(self.deployment).await,
            _ => {}
        }
    }

    async fn names_not_on(&self, server: &Server) -> Vec<String> {
        let mut names = Vec::new();
        for name in HOT_NAMES {
            let masters = self.deployment.servers_of(&format!("{PREFIX}{name}")).await;
            if !masters.iter().any(|&master| ptr::eq(master, server)) {
                names.push(name.into());
            }
        }
        names
    }

    async fn replica_of(&self, master: &Server) -> &'a Server {
        let port = Some(master.addr().port().to_string());
        for server in self.deployment.servers() {
            if server.info("master_port").await == port {
                return server;
            }
        }
        panic!("{} has no replica", master.addr());
    }

    fn number(&self, server: &Server) -> usize {
        self.deployment.servers().iter().position(|other| ptr::eq(other, server)).unwrap()
    }
}
