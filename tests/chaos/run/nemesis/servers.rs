//! Faults of the servers.

use std::ptr;
use std::time::Duration;

use chaos::history::{Effect, Setup};
use chaos::workload::HOT_NAMES;
use futures_util::future::join_all;
use redlatch::testing::Server;
use test_support::{Deployment, Port, Raw, Relays, Topology, millis};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Dice, cluster, replication, resources};
use crate::arena::PREFIX;
use crate::journal::{Journal, now};

/// An active client knows of a replica that has come back within this time.
const NOTICE_TIME: Duration = millis(700);
/// Twice as long as a client waits for a replica.
const PARTITION_TIME: Duration = millis(6000);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Fault {
    ScriptFlush,
    PauseServer,
    RestartEmpty,
    /// A server is full, or has too few replicas, for a while.
    RefuseWrites,
    /// A server is at `maxclients` for a while.
    RefuseClients,
    /// A master evicts every key that has an expiry.
    Evict,
    /// It lasts for longer than the clients wait for a replica, or not.
    FreezeReplica,
    /// A master becomes a replica for a while, and keeps its data and its connections. Redlock has no such fault, since it
    /// takes a replica among its masters for a mistake in the set-up.
    Demote,
    /// The master goes on taking writes until it hears of it.
    PlannedFailover,
    FailoverOfPaused,
    /// The replica misses the master's last writes.
    FailoverOfKilled,
    /// The master loses its replica, and one worker can reach nothing else, for longer than it would wait for a replica.
    FailoverOfCutOff,
    /// The master hands over, so nothing is lost.
    FailoverByConsent,
    Reshard,
    /// One worker's locks come to rest on a bare majority, and then one of those masters forgets them.
    RestartOfBareMajority,
}

impl Fault {
    fn begins_a_run(self) -> bool {
        use Fault::*;
        !matches!(self, ScriptFlush | PauseServer | RefuseWrites | RefuseClients | Evict | FreezeReplica | Reshard)
    }
}

pub(super) struct Servers<'a> {
    deployment: &'a Deployment,
    setup: &'a Setup,
    relays: Vec<&'a Relays>,
    journal: &'a Journal,
    dice: Dice,
    /// A cluster node may stand for election only once in several node timeouts.
    elected: Vec<usize>,
}

impl<'a> Servers<'a> {
    pub(super) fn new(
        deployment: &'a Deployment,
        setup: &'a Setup,
        relays: Vec<&'a Relays>,
        journal: &'a Journal,
        dice: Dice,
    ) -> Self {
        Self { deployment, setup, relays, journal, dice, elected: Vec::new() }
    }

    /// `only` is the one kind of fault to inject, if there is to be no other.
    pub(super) async fn torment(mut self, only: Option<Fault>) {
        use Fault::*;
        let (own, gap_millis): (&[Fault], _) = match self.deployment.topology() {
            Topology::Replicated => (&[FreezeReplica, Demote], 500..2000),
            Topology::Sentinel => {
                (&[PlannedFailover, FailoverOfPaused, FailoverOfKilled, FailoverOfCutOff, FreezeReplica], 300..2000)
            }
            Topology::Cluster => (&[Reshard, Reshard, Reshard], 300..1500),
            Topology::ReplicatedCluster => (
                &[PlannedFailover, FailoverOfPaused, FailoverOfKilled, FailoverByConsent, FreezeReplica, Reshard],
                300..1500,
            ),
            // Long enough, as a rule, for a restarted master to be trusted again.
            Topology::Redlock(_) => (&[RestartOfBareMajority, RestartOfBareMajority], 1500..3500),
            _ => (&[Demote, RestartEmpty], 500..2000),
        };
        let evictions: &[Fault] = if self.setup.evicts { &[Evict, Evict] } else { &[] };
        let mut kinds =
            [own, evictions, &[ScriptFlush, PauseServer, RestartEmpty, RefuseWrites, RefuseClients]].concat();
        // A released worker that dials a node at `maxclients` takes it for no cluster node, and gives up for good.
        let has_released_workers_on_a_cluster =
            self.setup.has_released_workers && self.setup.topology.contains("cluster");
        kinds.retain(|&kind| !(has_released_workers_on_a_cluster && matches!(kind, RefuseClients)));
        // The first are the set-up's own, which even the shortest round must see.
        let mut deck = Vec::from_iter(self.dice.rng.choice(own).into_iter().chain(evictions.first()).copied());
        if let Some(fault) = only {
            assert!(kinds.contains(&fault), "this topology and seed have no fault {fault:?}");
            (kinds, deck) = (vec![fault], Vec::new());
        }
        self.heal().await;
        while let Some(fault) = self.dice.next(gap_millis.clone(), &kinds, &mut deck).await {
            let since = now();
            let effect = self.inject(fault).await;
            self.heal().await;
            if let Some(effect) = effect {
                self.journal.note_fault(&format!("{fault:?}"), since, effect);
            }
            // A failover before the clients count the replica again would be beyond the promise. After a grace the
            // workers need time to do something.
            let has_grace = fault.begins_a_run() && self.setup.redlock_masters.is_none();
            sleep(NOTICE_TIME + self.setup.restart_grace * u32::from(has_grace) / 2).await;
        }
    }

    /// `None` if the fault is not possible now.
    async fn inject(&mut self, fault: Fault) -> Option<Effect> {
        let servers = self.deployment.servers();
        let any = &servers[self.dice.rng.usize(..servers.len())];
        let name = self.dice.rng.choice(HOT_NAMES).unwrap();
        let key = format!("{PREFIX}{name}");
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
            Fault::RefuseWrites => resources::refuse_writes(any, self.setup, &mut self.dice).await,
            Fault::RefuseClients => resources::refuse_clients(any, &mut self.dice).await,
            Fault::Evict => resources::evict(self.deployment, name, &mut self.dice).await,
            Fault::FreezeReplica => {
                let replica = self.replica_of(self.deployment.server_of(&key).await).await;
                replica.pause().await.unwrap();
                sleep(millis(self.dice.rng.u64(1000..5000))).await;
                replica.resume().await.unwrap();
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
            Fault::PlannedFailover | Fault::FailoverOfPaused | Fault::FailoverOfKilled | Fault::FailoverOfCutOff => {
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
        let network = *self.dice.rng.choice(&self.relays).unwrap();
        match fault {
            Fault::FailoverOfPaused => master.pause().await.unwrap(),
            Fault::FailoverOfKilled => {
                replication::cut_link(replica).await;
                sleep(millis(100)).await;
                master.kill().await.unwrap();
            }
            Fault::FailoverOfCutOff => {
                network.partition(self.deployment.sentinels().iter().chain([replica]));
                replication::cut_link(replica).await;
            }
            _ => {}
        }
        let cut = Instant::now();
        match self.deployment.topology() {
            Topology::Sentinel => replication::promote(self.deployment, replica).await,
            _ => replica.run(&["CLUSTER", "FAILOVER", "TAKEOVER"]).await,
        }
        self.dice.linger().await;
        match fault {
            Fault::FailoverOfPaused => master.resume().await.unwrap(),
            Fault::FailoverOfKilled => master.restart().await.unwrap(),
            Fault::FailoverOfCutOff => {
                sleep_until(cut + PARTITION_TIME).await;
                network.partition([]);
            }
            _ => {}
        }
        replication::mend_link(replica).await;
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
