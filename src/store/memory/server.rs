//! All that a store in memory keeps: its locks and records, its fence counter and its subscriptions.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use uuid::Uuid;

use super::glob;
use super::lock::{Context, Lock};
use super::records::Records;
use crate::base::clock::WallClock;
use crate::base::fence::Fence;
use crate::store::{
    ClientHolds, ClientId, Found, Grant, Instance, Key, Message, RecordKey, Release, Reply, Step, Subscriber,
    Subscription, Token, Topic,
};

/// A proposed fence that is further ahead of the clock than this comes from a bad clock.
const PROPOSAL_LEAD_US: u64 = 100_000;
/// Reserved fences never take the counter so far ahead of the clock.
const MAX_RESERVED_US: u64 = 1000;

pub(super) type ConnectionId = u64;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Channel {
    Client(ClientId),
    /// These two go by the key of the lock.
    Redisson(Box<str>),
    Record(Box<str>),
    /// This goes by the prefix.
    CachedValues(Box<str>),
    Silent,
}

pub(crate) struct Server {
    clock: WallClock,
    started: Duration,
    run_id: String,
    available: bool,
    /// By the text of the key, which clients with different prefixes can share.
    locks: HashMap<Box<str>, (Key, Lock)>,
    pub(super) records: Records,
    shared: Shared,
    pub(super) clients: BTreeMap<ConnectionId, Arc<dyn ClientHolds>>,
    connections: ConnectionId,
    requests_until_sweep: usize,
}

/// What all locks use.
struct Shared {
    /// The time of the present request, since 1970. It never goes back.
    now: Duration,
    /// When the grace of this run ends. Only the simulation's runs have one.
    grace_end: Duration,
    last_fence: u64,
    subscriptions: BTreeMap<(Channel, ConnectionId), Arc<Subscription>>,
}

impl Server {
    pub(super) fn new(clock: WallClock) -> Self {
        Self {
            clock,
            started: clock.now(),
            run_id: Uuid::new_v4().simple().to_string(),
            available: true,
            locks: HashMap::new(),
            records: Records::default(),
            shared: Shared {
                now: clock.now(),
                grace_end: Duration::ZERO,
                last_fence: 0,
                subscriptions: BTreeMap::new(),
            },
            clients: BTreeMap::new(),
            connections: 0,
            requests_until_sweep: 0,
        }
    }

    /// A new run that has the locks and the fence counter of this one.
    #[cfg(feature = "test-hooks")]
    pub(super) fn snapshot(&self) -> Self {
        let mut copy = Self { locks: self.locks.clone(), ..Self::new(self.clock) };
        copy.shared.last_fence = self.shared.last_fence;
        // As in Redis, only the run that saw a holder listen may take its silence for a disconnection.
        copy.locks
            .values_mut()
            .flat_map(|(_, lock)| &mut lock.holders)
            .for_each(|holder| holder.hold.disconnect_grace = None);
        copy
    }

    #[cfg(feature = "test-hooks")]
    pub(super) fn begin_grace(&mut self, grace: Duration) {
        self.shared.grace_end = self.clock.now() + grace;
    }

    pub(super) fn accept(&mut self) -> (ConnectionId, Instance) {
        self.connections += 1;
        (self.connections, Instance::new(Some(&self.run_id)))
    }

    pub(super) fn disconnect(&mut self, connection: ConnectionId) {
        self.shared.subscriptions.retain(|&(_, owner), _| owner != connection);
        self.clients.remove(&connection);
    }

    pub(super) fn set_available(&mut self, available: bool) {
        if std::mem::replace(&mut self.available, available) != available {
            self.shared.subscriptions.values().for_each(|subscription| set_status(subscription, available));
        }
    }

    /// Reads the clock for a new request. Returns false during an outage.
    pub(super) fn begin_request(&mut self) -> bool {
        let now = self.clock.now().max(self.shared.now);
        self.shared.now = now;
        // What has expired unseen is removed once in as many requests as there are keys, at a constant cost for each.
        self.requests_until_sweep = self.requests_until_sweep.checked_sub(1).unwrap_or_else(|| {
            self.locks.retain(|_, (_, lock)| lock.expire(now));
            self.shared.subscriptions.retain(|_, subscription| !subscription.is_unused_for(Duration::ZERO));
            self.locks.len() + self.shared.subscriptions.len() + self.records.expire(now)
        });
        self.available
    }

    pub(crate) fn now(&self) -> Duration {
        self.shared.now
    }

    pub(super) fn uptime(&self) -> Duration {
        self.shared.now - self.started
    }

    pub(crate) fn run(&mut self, key: &Key, step: &Step) -> Reply {
        if matches!(step, Step::Restore(_, run_id) if **run_id != self.run_id) {
            return Reply::Found(Found::Gone);
        }
        let (_, lock) = self.locks.entry(key.as_str().into()).or_insert_with(|| (key.clone(), Lock::default()));
        let reply = lock.run(step, &mut LockContext { key, shared: &mut self.shared });
        if !lock.expire(self.shared.now) {
            self.locks.remove(key.as_str());
        }
        reply
    }

    /// Runs a step as if nobody waited for the lock.
    pub(crate) fn run_ahead_of_queue(&mut self, key: &Key, step: &Step) -> Reply {
        let waiting = self.lock(key).map(|lock| (std::mem::take(&mut lock.queue), lock.queue_deadline));
        let reply = self.run(key, step);
        if let Some(((queue, deadline), (_, lock))) = waiting.zip(self.locks.get_mut(key.as_str())) {
            (lock.queue, lock.queue_deadline) = (queue, deadline);
        }
        reply
    }

    /// The lock at `key` as it is now, unless nobody holds it or waits for it.
    pub(super) fn lock(&mut self, key: &Key) -> Option<&mut Lock> {
        let (_, lock) = self.locks.get_mut(key.as_str())?;
        lock.expire(self.shared.now).then_some(lock)
    }

    pub(super) fn scan(&self, prefix: &str, pattern: &str) -> Vec<String> {
        let matches = |key: &&str| key.strip_prefix(prefix).is_some_and(|name| glob::matches(pattern, name));
        self.locks.keys().map(|key| &**key).filter(matches).map(String::from).collect()
    }

    /// The live holds on the locks of this name.
    pub(super) fn holds_named(&mut self, name: &str) -> Vec<(Key, Token)> {
        self.begin_request();
        let mut holds = Vec::new();
        for (key, lock) in self.locks.values_mut().filter(|(key, _)| key.name() == name) {
            lock.expire(self.shared.now);
            holds.extend(lock.holders.iter().map(|holder| (key.clone(), holder.hold.token)));
        }
        holds
    }

    pub(crate) fn force_release(&mut self, key: &Key, token: Token) {
        self.run(key, &Step::Release(Release::Force(token)));
    }

    pub(super) fn subscribe(&mut self, connection: ConnectionId, topic: Topic<'_>) -> Subscriber {
        let channel = match topic {
            Topic::Client(client, ..) => Channel::Client(client),
            Topic::Redisson(key) => Channel::Redisson(key.as_str().into()),
            Topic::Record(record) => Channel::Record(record.lock.as_str().into()),
            Topic::CachedValues(prefix, _) => Channel::CachedValues(prefix.into()),
            Topic::RedissonWaiters(_) => Channel::Silent,
        };
        let new = || {
            let subscription = Subscription::new(topic.handler(), Arc::default());
            set_status(&subscription, self.available);
            subscription
        };
        self.shared.subscriptions.entry((channel, connection)).or_insert_with(new).subscriber()
    }

    pub(crate) fn recall_copies(&self, record: &RecordKey) {
        let listeners = self.shared.listeners(Channel::CachedValues(record.lock.prefix().into()));
        listeners.for_each(|subscription| subscription.deliver_change(Some(&record.name)));
    }

    pub(crate) fn announce(&self, record: &RecordKey) {
        self.shared.publish(Channel::Record(record.lock.as_str().into()), None);
    }
}

fn set_status(subscription: &Subscription, live: bool) {
    // No network lies between, so the client sees a break at the very moment that the store does.
    subscription.note_alive(Instant::now());
    if live { subscription.set_live() } else { subscription.set_broken() }
}

impl Shared {
    fn listeners(&self, channel: Channel) -> impl Iterator<Item = &Arc<Subscription>> {
        let all = self.subscriptions.range((channel.clone(), 0)..=(channel, ConnectionId::MAX));
        all.map(|(_, subscription)| subscription).filter(|subscription| subscription.is_live())
    }

    fn publish(&self, channel: Channel, message: Option<Message>) {
        self.listeners(channel).for_each(|subscription| subscription.deliver(message));
    }
}

struct LockContext<'a> {
    key: &'a Key,
    shared: &'a mut Shared,
}

impl Context for LockContext<'_> {
    fn now(&self) -> Duration {
        self.shared.now
    }

    fn grace_left(&self) -> Option<Duration> {
        self.shared.grace_end.checked_sub(self.shared.now).filter(|left| !left.is_zero())
    }

    /// Fences follow the clock, as in Redis, so they rise from one `Memory` to the next too.
    fn reserve_fences(&mut self, _: Token, proposed: u64, count: u32) -> Grant {
        let now = self.shared.now.as_micros() as u64;
        let start = if (now..=now + PROPOSAL_LEAD_US).contains(&proposed) { proposed } else { now };
        let first = start.max(self.shared.last_fence + 1);
        let fence_count = u64::from(count).min((start + MAX_RESERVED_US).saturating_sub(first)).max(1);
        self.shared.last_fence = first + fence_count - 1;
        Grant { fence: Fence::issued(first), fence_count: fence_count as u32 }
    }

    fn raise_fences(&mut self, last: Fence) {
        self.shared.last_fence = self.shared.last_fence.max(last.get());
    }

    fn send(&mut self, message: Message) {
        self.shared.publish(Channel::Client(message.token().client), Some(message));
    }

    fn wake_redisson(&mut self) {
        self.shared.publish(Channel::Redisson(self.key.as_str().into()), None);
    }

    fn is_subscribed(&self, client: ClientId) -> bool {
        self.shared.listeners(Channel::Client(client)).next().is_some()
    }
}
