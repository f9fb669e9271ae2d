//! Decides which node gets a request or a subscription.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::RwLock;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::cluster::{self, SlotMap};
use super::dial::{Origin, Source};
use super::knowledge::clocks::{self, Clocks};
use super::knowledge::survey::Survey;
use super::knowledge::{Activity, Run};
use super::node::{Endpoint, Node};
use super::profile::{Profile, Sharding};
use super::request::{PendingReply, QueuedRequest, Reply, Request};
use super::sentinel::{Sentinels, Signals};
use super::subscription::{Channel, ChannelSubscription, Subscriptions};
use super::tasks::Tasks;
use super::url::Url;
use super::{Settings, login};
use crate::base::error::{Error, Result};
use crate::base::telemetry;
use crate::store::redis::protocol::slot::Slot;
use crate::store::{ServerId, Subscriber};

pub(crate) struct Transport {
    pub(super) settings: Settings,
    pub(crate) tasks: Arc<Tasks>,
    /// The nodes that the target names. The first takes all that the map does not place.
    pub(super) seeds: Vec<Arc<Node>>,
    /// Empty unless this turns out to be a cluster.
    pub(super) map: RwLock<SlotMap>,
    /// Asks the sentinels, or the cluster, who the masters are now.
    pub(super) topology_check: Arc<Notify>,
    pub(super) subscriptions: Subscriptions,
    /// How many requests wait for room, on all links together.
    pub(crate) backlog: AtomicUsize,
    pub(crate) activity: Arc<Activity>,
    pub(crate) clocks: Clocks,
    following_cluster: AtomicBool,
    sharded: AtomicBool,
}

impl Transport {
    /// Does no I/O of its own. The transport lives until `tasks` is stopped.
    pub(crate) fn new(origin: Origin, mut settings: Settings, tasks: Arc<Tasks>) -> Result<Arc<Self>> {
        let topology_check = Arc::new(Notify::new());
        let (activity, clocks) = (Arc::new(Activity::default()), Clocks::default());
        let url = if let Origin::Url(url) = &origin { Some(url) } else { settings.messages_url.as_ref() };
        // Bad certificates are refused now, not at the first dial.
        settings.certificates.prepare(url.map_or(&[], Url::seeds))?;
        match url {
            Some(Url::Servers(servers)) => login::refuse_two_passwords(&settings, servers)?,
            Some(Url::Sentinel { data, .. }) => login::refuse_two_passwords(&settings, std::slice::from_ref(data))?,
            None => {}
        }
        let seeds = match origin {
            Origin::Pool(pool) => vec![Node::new(Source::Pool(pool), watch::Sender::new(()))],
            Origin::Url(Url::Servers(servers)) => {
                settings.several_seeds = servers.len() > 1;
                servers.into_iter().map(|info| Node::new(Source::Fixed(info), watch::Sender::new(()))).collect()
            }
            Origin::Url(Url::Sentinel { sentinels, master, data }) => {
                let signals = Signals {
                    topology_check: topology_check.clone(),
                    servers_changed: clocks.servers_changed.clone(),
                    activity: activity.clone(),
                };
                let sentinels = Sentinels::follow(sentinels, master, *data, &settings, &tasks, signals);
                vec![Node::new(Source::Master(sentinels.clone()), sentinels.switched.clone())]
            }
        };
        let transport = Arc::new(Self {
            settings,
            tasks,
            seeds,
            map: RwLock::default(),
            topology_check,
            subscriptions: Subscriptions::default(),
            backlog: AtomicUsize::new(0),
            activity,
            clocks,
            following_cluster: AtomicBool::new(false),
            sharded: AtomicBool::new(false),
        });
        if transport.seeds.len() > 1 {
            transport.follow_cluster();
        }
        if matches!(transport.seeds[0].endpoint.source, Source::Master(_)) {
            transport.tasks.spawn(clocks::follow(transport.clone()));
        }
        Ok(transport)
    }

    /// Queues the request before it returns.
    pub(crate) fn submit(self: &Arc<Self>, request: Request) -> PendingReply {
        let (queued, pending) = QueuedRequest::new(request, self.settings.request_timeout);
        self.route(queued);
        pending
    }

    pub(super) fn submit_to(self: &Arc<Self>, node: &Arc<Node>, request: Request) -> PendingReply {
        let (queued, pending) = QueuedRequest::new(request, self.settings.request_timeout);
        node.send(self, queued);
        pending
    }

    /// Connects, and in a cluster finds the other nodes.
    pub(crate) fn connect(self: &Arc<Self>) -> BoxFuture<'static, Result<Reply>> {
        let known = self.map.read().nodes();
        let mut attempts: FuturesUnordered<_> =
            self.seeds.iter().chain(&known).map(|node| self.submit_to(node, Request::connect())).collect();
        let this = self.clone();
        async move {
            let mut errors = Vec::new();
            while let Some(attempt) = attempts.next().await {
                let Ok(reply) = attempt.map_err(|error| errors.push(error)) else { continue };
                if this.settings.several_seeds {
                    cluster::check_seeds(&this).await?;
                }
                if reply.server.cluster && known.is_empty() {
                    // If CLUSTER is denied, redirects fill the map in instead.
                    let _ = cluster::refresh(&this).await;
                }
                return Ok(reply);
            }
            Err(errors.into_iter().min_by_key(Error::is_transient).unwrap_or_else(Error::closed))
        }
        .boxed()
    }

    pub(crate) fn addresses(&self) -> String {
        self.seeds.iter().map(|seed| seed.endpoint.source.to_string()).collect::<Vec<_>>().join(", ")
    }

    /// Whether messages stay on their shard. Known once any request has been answered.
    pub(crate) fn is_sharded(&self) -> bool {
        self.sharded.load(Ordering::Relaxed)
    }

    /// It connects only if the master of `slot` has never been reached.
    pub(crate) async fn sharding(self: &Arc<Self>, slot: Slot) -> Result<Sharding> {
        let known = self.node_of(slot).endpoint.profile.lock().clone();
        Ok(match known {
            Some(server) => server.sharding(),
            None => self.connect().await?.server.sharding(),
        })
    }

    /// Whether a script here can count this client among a channel's listeners.
    pub(crate) fn sees_listeners(&self, server: &Profile) -> bool {
        let own_address =
            !matches!(self.seeds[0].endpoint.source, Source::Pool(_)) && self.settings.messages_url.is_none();
        own_address && server.can_publish && (server.single || server.sharded)
    }

    /// Listens on a channel for as long as the subscription is kept, and a little longer.
    pub(crate) fn subscribe(self: &Arc<Self>, channel: Channel) -> Subscriber {
        let (subscriber, new) = self.subscriptions.subscribe(channel, self.is_sharded());
        new.into_iter().for_each(|subscription| self.place(subscription));
        subscriber
    }

    pub(super) fn place(self: &Arc<Self>, subscription: Arc<ChannelSubscription>) {
        self.node_of(subscription.slot).listen(self, subscription);
    }

    pub(super) fn route(self: &Arc<Self>, queued: QueuedRequest) {
        self.with_node(queued.slot().unwrap_or_default(), |node| node.send(self, queued));
    }

    pub(crate) fn backlog_moved(&self, slot: Slot) -> Option<Instant> {
        *self.node_of(slot).endpoint.backlog_moved.lock()
    }

    pub(crate) fn server_of(&self, slot: Slot) -> ServerId {
        self.with_node(slot, |node| node.endpoint.id())
    }

    pub(super) fn routes_to(&self, slot: Slot, endpoint: &Arc<Endpoint>) -> bool {
        Arc::ptr_eq(&self.node_of(slot).endpoint, endpoint)
    }

    /// How many replicas must confirm a write to the master of `slot`.
    pub(super) fn replicas_needed(&self, slot: Slot) -> u32 {
        let server = self.with_node(slot, |node| node.endpoint.profile.lock().clone());
        server.map_or(self.settings.min_replicas.unwrap_or(0), |server| server.run.replicas_needed(&self.settings))
    }

    pub(crate) fn waits_for_replicas(&self, slot: Slot) -> bool {
        self.replicas_needed(slot) > 0
    }

    fn node_of(&self, slot: Slot) -> Arc<Node> {
        self.with_node(slot, Arc::clone)
    }

    /// `work` must not use the map.
    fn with_node<T>(&self, slot: Slot, work: impl FnOnce(&Arc<Node>) -> T) -> T {
        match self.following_cluster.load(Ordering::Relaxed) {
            true => work(self.map.read().master_of(slot).unwrap_or(&self.seeds[0])),
            false => work(&self.seeds[0]),
        }
    }

    /// Follows MOVED or ASK. `to` is `<slot> <host>:<port>`.
    pub(super) fn redirect(self: &Arc<Self>, mut queued: QueuedRequest, from: &Endpoint, to: &str, ask: bool) {
        let Some(node) = self.map.write().redirect(&self.seeds, from, to, queued.slot().filter(|_| !ask)) else {
            return queued.answer(Err(Error::unsupported(format!(
                "Redis at {} is a cluster node; give the client its URL, not a pool",
                from.source
            ))));
        };
        self.follow_cluster();
        (queued.asking, queued.request.alone) = (ask, queued.request.alone || ask);
        node.send(self, queued);
        if !ask {
            self.check_topology();
        }
    }

    /// Takes in what a new connection has found.
    pub(super) fn learn(self: &Arc<Self>, endpoint: &Endpoint, mut profile: Profile) -> Arc<Profile> {
        let mut latest = endpoint.profile.lock();
        let former_run = latest.as_ref().map(|known| known.run.clone());
        let same_run = former_run.clone().filter(|run| run.includes(&profile.surveys));
        // Where INFO is denied, any new connection may be to a new run.
        let may_be_new = former_run.is_some() && same_run.as_ref().is_none_or(|run| run.names().is_empty());
        if former_run.is_some() && same_run.is_none() {
            telemetry::new_run(&profile.address);
        }
        profile.run = same_run.unwrap_or_else(|| Arc::new(Run::named_in(&profile.surveys)));
        if profile.lacks_wait {
            profile.run.note_lack_of_wait();
        }
        let profile = latest.insert(Arc::new(profile)).clone();
        drop(latest);
        if self.observe(endpoint, &profile.run, &profile.surveys) || may_be_new && !self.settings.quorum_member {
            self.activity.reclaim_holds();
        }
        self.sharded.store(profile.sharded, Ordering::Relaxed);
        if profile.cluster {
            self.follow_cluster();
        }
        profile
    }

    /// Gives true if the client's holds must be reclaimed.
    pub(super) fn observe(&self, endpoint: &Endpoint, run: &Run, surveys: &[Survey]) -> bool {
        let named = self.named_replicas(endpoint).map(|replicas| replicas.len() as u32);
        run.observe(surveys, named.or_else(|| endpoint.profile.lock().as_ref()?.own_replicas))
    }

    /// Something failed, perhaps because a master has changed.
    pub(super) fn check_topology(&self) {
        self.topology_check.notify_waiters();
    }

    fn follow_cluster(self: &Arc<Self>) {
        if !self.following_cluster.swap(true, Ordering::Relaxed) {
            self.tasks.spawn(cluster::follow(self.clone()));
            self.tasks.spawn(clocks::follow(self.clone()));
        }
    }
}
