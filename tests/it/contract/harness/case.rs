//! One kind of lock, under one name, on a running deployment.

use std::rc::Rc;

use redis::FromRedisValue;
use redlatch::inspect::{Holder, Status};
use redlatch::testing::Server;
use redlatch::{Builder, Fence};
use test_support::{Deployment, Endpoint, Relays, SharedDeployment, eventually_within};
use tokio::sync::Barrier;
use tokio::task::JoinHandle;

use super::*;

/// What the cases of one test share.
pub(super) struct Site {
    pub(super) deployment: SharedDeployment,
    players: usize,
    barrier: Barrier,
}

impl Site {
    pub(super) fn new(deployment: SharedDeployment, players: usize) -> Self {
        Self { deployment, players, barrier: Barrier::new(players) }
    }
}

pub struct Case {
    pub kind: &'static Kind,
    pub name: String,
    site: Rc<Site>,
    /// Each lock key with the URL of each master that has it.
    homes: Vec<(String, String)>,
    observer: Client,
}

pub(super) fn with_settings(builder: Builder, kind: &Kind) -> Builder {
    builder.prefix(kind.prefix()).ttl(TTL).waiter_lease(LONG)
}

/// Handles and clients.
impl Case {
    pub(super) async fn new(site: Rc<Site>, kind: &'static Kind) -> Self {
        let observer = with_settings(site.deployment.builder(), kind).request_timeout(LONG).connect_lazy().unwrap();
        let unnamed = Self { kind, name: String::new(), site, homes: Vec::new(), observer };
        unnamed.named("the-name").await
    }

    /// The same kind under another name.
    pub async fn named(&self, name: &str) -> Self {
        let mut homes = Vec::new();
        for member in (self.kind.names)(name) {
            let key = self.prefix() + &member;
            let servers = self.deployment().servers_of(&key).await;
            homes.extend(servers.iter().map(|server| (key.clone(), server.url())));
        }
        Self { kind: self.kind, name: name.into(), site: self.site.clone(), homes, observer: self.observer() }
    }

    pub fn prefix(&self) -> String {
        self.kind.prefix()
    }

    pub fn names(&self) -> Vec<String> {
        (self.kind.names)(&self.name)
    }

    pub fn lock(&self, client: &Client) -> Lock {
        (self.kind.lock)(client, &self.name)
    }

    /// A handle that conflicts with every other.
    pub fn rival(&self, client: &Client) -> Lock {
        (self.kind.rival)(client, &self.name)
    }

    pub fn fences(&self, guard: &Guard) -> Vec<Fence> {
        guard.fences(&self.names())
    }

    /// `earlier` are the fences of a guard from [`Self::lock`], which must have none if its kind is shared.
    #[track_caller]
    pub fn fences_rise(&self, earlier: &[Fence], later: &Guard) {
        if self.kind.is_fenced { fences_rise(earlier, &self.fences(later)) } else { assert_eq!(earlier, []) }
    }

    pub fn builder(&self) -> Builder {
        with_settings(self.deployment().builder(), self.kind)
    }

    pub fn builder_for(&self, endpoint: &Endpoint) -> Builder {
        with_settings(endpoint.builder(), self.kind)
    }

    pub async fn client(&self) -> Client {
        self.builder().connect().await.unwrap()
    }

    /// A client with a network of its own, already connected to the masters of the name.
    pub async fn relayed(&self) -> (Client, Relays) {
        self.relayed_with(|builder| builder).await
    }

    pub async fn relayed_with(&self, settings: fn(Builder) -> Builder) -> (Client, Relays) {
        let relays = self.deployment().relays();
        let client = settings(self.builder_for(&relays.endpoint())).connect().await.unwrap();
        for name in self.names() {
            client.inspect(name).await.unwrap();
        }
        (client, relays)
    }

    /// A client that no fault is aimed at.
    pub fn observer(&self) -> Client {
        self.observer.clone()
    }
}

/// Moves that many scenarios make.
impl Case {
    /// A guard, with a `LONG` TTL, of a rival on another client.
    pub async fn blocker(&self) -> Guard {
        take(&self.rival(&self.observer).ttl(LONG)).await
    }

    /// Starts a task that waits for `lock`, and returns once it is in the queue.
    pub async fn enqueue(&self, lock: &Lock) -> Waiting<Guard> {
        self.enqueue_call(lock.lock()).await
    }

    pub async fn enqueue_call<T: Send + 'static>(&self, call: Call<T>) -> Waiting<T> {
        let ahead = self.status().await.waiters.len();
        let task = spawn(call);
        self.queue_reaches(ahead + 1).await;
        Waiting(task)
    }

    pub async fn queue_reaches(&self, length: usize) {
        let what = format!("the queue has {length} waiters");
        eventually(&what, async || self.status().await.waiters.len() == length).await;
    }

    /// Waits until every kind has come this far, and runs `fault` for one of them.
    pub async fn together(&self, fault: impl Future<Output = ()>) {
        if self.site.barrier.wait().await.is_leader() {
            fault.await;
        }
        self.site.barrier.wait().await;
    }

    /// Waits for every kind, so that none is timed while others start processes and connect.
    pub async fn all_set(&self) {
        self.site.barrier.wait().await;
    }

    /// Runs a command on every master, once for all kinds.
    pub async fn together_run(&self, command: &[&str]) {
        self.together(async {
            join_all(self.masters().iter().map(|master| master.run(command))).await;
        })
        .await;
    }

    /// This case's share of a load that is meant for the whole deployment.
    pub fn share_of(&self, total: usize) -> usize {
        total.div_ceil(self.site.players)
    }
}

/// What the store has.
impl Case {
    pub fn deployment(&self) -> &Deployment {
        &self.site.deployment
    }

    pub fn topology(&self) -> Topology {
        self.deployment().topology()
    }

    pub fn has_messages(&self) -> bool {
        self.topology() != Topology::Pool
    }

    pub fn masters(&self) -> &[Server] {
        let servers = self.deployment().servers();
        if self.topology() == Topology::Sentinel { &servers[..1] } else { servers }
    }

    pub async fn status(&self) -> Status {
        self.observer.inspect(&self.name).await.unwrap()
    }

    /// Runs `<command> <key> <args>` for each lock key, wherever it belongs.
    pub async fn on_keys<T: FromRedisValue>(&self, command: &str, args: &[&str]) -> Vec<T> {
        assert!(!self.homes.is_empty(), "memory takes no Redis command");
        let mut replies = Vec::new();
        for (key, url) in &self.homes {
            replies.push(url.query(&[&[command, key], args].concat()).await);
        }
        replies
    }

    /// The holders of each name, if the store is in memory.
    async fn holders_in_memory(&self) -> Option<Vec<Holder>> {
        self.deployment().memory()?;
        let statuses = try_join_all(self.names().into_iter().map(|name| self.observer.inspect(name))).await.unwrap();
        Some(statuses.into_iter().flat_map(|status| status.holders).collect())
    }

    /// The holders are not told.
    pub async fn delete_keys(&self) {
        match self.deployment().memory() {
            Some(_) => drop(
                try_join_all(self.names().into_iter().map(|name| self.observer.force_release(name))).await.unwrap(),
            ),
            None => drop(self.on_keys::<u32>("DEL", &[]).await),
        }
    }

    /// Until the last lock key expires.
    pub async fn time_left(&self) -> Duration {
        match self.holders_in_memory().await {
            Some(holders) => holders.iter().map(|holder| holder.time_left).max().unwrap_or_default(),
            None => millis(self.on_keys::<i64>("PTTL", &[]).await.into_iter().max().unwrap().max(0) as u64),
        }
    }

    pub async fn has_no_key(&self) -> bool {
        match self.holders_in_memory().await {
            Some(holders) => holders.is_empty(),
            None => !self.on_keys::<bool>("EXISTS", &[]).await.contains(&true),
        }
    }

    pub async fn is_freed_within(&self, limit: Duration) {
        eventually_within(limit, "the lock key goes", async || self.has_no_key().await).await;
    }

    pub async fn is_freed(&self) {
        self.is_freed_within(PROMPTLY).await;
    }

    /// Checks that Redis turns a rival away.
    pub async fn is_taken(&self) {
        let won = self.rival(&self.observer).try_lock().await.unwrap();
        assert!(won.is_none(), "a rival got the lock");
    }

    /// Checks that the guard and Redis both keep the lock for that long, then releases it.
    pub async fn stays_held(&self, guard: Guard, span: Duration) {
        lasts(&guard, span).await;
        self.is_taken().await;
        guard.release().await.unwrap();
    }

    /// The keys under the prefix, less the fence counters, which outlast their locks.
    pub async fn residue(&self) -> Vec<String> {
        if self.deployment().memory().is_some() {
            let mut locks = self.observer.list("*").await.unwrap();
            locks.extend(Some(self.status().await).filter(|status| !status.waiters.is_empty()));
            return locks.into_iter().map(|status| status.name).collect();
        }
        let pattern = self.prefix() + "*";
        let keys = join_all(self.masters().iter().map(|master| master.keys(&pattern))).await;
        keys.into_iter().flatten().filter(|key| !key.ends_with("}:fence")).collect()
    }

    pub async fn leaves_nothing(&self) {
        eventually_within(LONG / 3, "no lock or queue is left", async || self.residue().await.is_empty()).await;
    }

    /// How many channels under the prefix have a subscriber, on all masters together.
    pub async fn channels(&self) -> usize {
        let (pattern, mut count) = (self.prefix() + "*", 0);
        for master in self.masters() {
            for listing in ["CHANNELS", "SHARDCHANNELS"] {
                // Redis 6.2 has no shard channels.
                let channels = master.try_query::<Vec<String>>(&["PUBSUB", listing, &pattern]).await;
                count += channels.map_or(0, |channels| channels.len());
            }
        }
        count
    }

    /// How often these commands have run on the busiest master.
    pub async fn calls(&self, commands: &[&str]) -> u64 {
        let mut most = 0;
        for master in self.masters() {
            let calls = join_all(commands.iter().map(|command| master.calls(command))).await;
            most = most.max(calls.into_iter().sum());
        }
        most
    }

    /// How many messages the master of the name has published. On a Cluster, another master may have had more connections, each
    /// of which publishes once to find out whether it may.
    pub async fn messages(&self) -> u64 {
        let (_, master) = &self.homes[0];
        master.calls("publish").await + master.calls("spublish").await
    }

    pub async fn script_calls(&self) -> u64 {
        self.calls(&["eval", "evalsha"]).await
    }
}

/// A task that waits for a lock.
pub struct Waiting<T>(JoinHandle<redlatch::Result<T>>);

impl<T> Waiting<T> {
    pub async fn wins_within(self, limit: Duration) -> T {
        self.ends_within(limit).await.unwrap()
    }

    pub async fn wins(self) -> T {
        self.wins_within(PROMPTLY).await
    }

    pub async fn ends_within(self, limit: Duration) -> redlatch::Result<T> {
        within(limit, "the wait ends", self.0).await.unwrap()
    }

    #[track_caller]
    pub fn still_waits(&self) {
        assert!(!self.0.is_finished(), "the wait ended too soon");
    }
}
