//! A Redis deployment as a [`Master`]: one server, a Sentinel group, a Cluster, a proxy or a pool.
//!
//! [`protocol`] turns steps into script calls and reads their replies. [`transport`] carries them.

mod listing;
mod plain_reads;
pub(crate) mod protocol;
pub(crate) mod records;
pub(crate) mod transport;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ::redis::Value;
use futures_util::future::{BoxFuture, FutureExt, TryFutureExt};
use futures_util::stream::TryStreamExt;
use tokio::time::Instant;

use self::protocol::call::Call;
use self::protocol::keys::{Keys, copies_channel, scan_pattern, start_of_helpers};
use self::protocol::{reply, steps};
#[cfg(feature = "tls")]
pub use self::transport::Tls;
pub(crate) use self::transport::{Certificates, Origin, Settings, Tasks, Url, redact, unquoted};
use self::transport::{Channel, TokenUse, Transport};
pub(crate) use self::transport::{Lane, Rank, Reply as ScriptReply, Request, Sharding};
use super::{
    Checked, ClientHolds, Key, Master, Pending, RecordKey, RecordStore, Release, Reply, Response, Step, Subscriber,
    Topic,
};
use crate::base::error::Result;

pub(crate) struct Redis {
    pub(crate) transport: Arc<Transport>,
    /// It is a Redlock master, so each vote must say which run of the server gave it.
    identifies: bool,
}

impl Redis {
    pub(crate) fn new(origin: Origin, settings: Settings, tasks: Arc<Tasks>) -> Result<Self> {
        let identifies = settings.quorum_member;
        Ok(Self { transport: Transport::new(origin, settings, tasks)?, identifies })
    }

    /// Sends a request, and reads its reply with `read`.
    pub(crate) fn submit<T: 'static>(
        &self,
        request: Request,
        read: impl FnOnce(ScriptReply) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        self.transport.submit(request).map(|reply| read(reply?)).boxed()
    }

    /// A lease is a time on a server's clock, and it may move to a server whose clock is ahead by so much.
    pub(crate) fn clock_allowance(&self) -> Duration {
        self.transport.clocks.allowance().unwrap_or_default()
    }
}

/// `sharded` says whether the server's messages stay on their shard.
fn channel_of(topic: Topic<'_>, sharded: bool) -> Channel {
    let (name, linger_ms) = match topic {
        Topic::Client(client, key, _) => (Keys::of(key).client_channel(client, sharded), 30_000),
        Topic::Redisson(key) => (Keys::of(key).redisson_channel(), 250),
        Topic::RedissonWaiters(key) => (Keys::of(key).own_waiters_channel(), 250),
        Topic::Record(record) => (records::name_of(record), 2_000),
        Topic::CachedValues(prefix, _) => (copies_channel(prefix), u64::MAX),
    };
    let is_broadcast = matches!(topic, Topic::CachedValues(..));
    let is_own = matches!(topic, Topic::Client(..));
    Channel { name, handler: topic.handler(), is_own, is_broadcast, linger: Duration::from_millis(linger_ms) }
}

fn rank_of(step: &Step) -> Rank {
    match step {
        Step::Renew(_) | Step::Reclaim(_) => Rank::Renewal,
        Step::Release(_) | Step::Transfer(_) | Step::StoreFence(..) | Step::Restore(..) => Rank::Finish,
        Step::Acquire(request) if request.is_first => Rank::Ask,
        Step::Acquire(_) | Step::Report(_) | Step::Relabel(..) | Step::Monitor(_) | Step::LookAhead => Rank::Upkeep,
        Step::Inspect(_) => Rank::Ask,
    }
}

fn token_use(step: &Step) -> Option<TokenUse> {
    match step {
        Step::Acquire(request) => Some(TokenUse::Asks { token: request.hold.token, is_first: request.is_first }),
        Step::Release(Release::Token(_, token)) => Some(TokenUse::Releases(*token)),
        _ => None,
    }
}

impl Master for Redis {
    fn address(&self) -> String {
        self.transport.addresses()
    }

    fn connect(&self) -> Pending<Response> {
        let connected = self.transport.connect();
        let respond = |reply: transport::Reply| {
            let grace_left = reply.server.run.grace_left();
            reply.into_response(grace_left.map_or(Reply::Connected, Reply::Postponed))
        };
        connected.map_ok(respond).boxed()
    }

    fn send(&self, key: &Key, step: &Step, lease: Option<Duration>) -> Pending<Response> {
        if let Step::Inspect(max) = step {
            return listing::inspect(&self.transport, key, *max);
        }
        // A lease is a time on a server's clock, and it may move to a server whose clock is ahead.
        let lengthened = self.transport.clocks.allowance().map(|extra| step.lengthened(extra));
        let call = steps::call(key, lengthened.as_ref().unwrap_or(step), self.transport.is_sharded());
        let mut request = Request::script(call).for_lease(lease).ranked(rank_of(step));
        // A Redlock client goes on without a slow master, so more than asks may follow an ask that is still unsent.
        request.token_use = token_use(step).filter(|_| !self.identifies);
        let gives_a_lease = matches!(step, Step::Acquire(_) | Step::Renew(_) | Step::Reclaim(_) | Step::Transfer(_));
        // A release that only the old master has seen would leave the lock held on the new one for the rest of its TTL.
        request.needs_replicas = (gives_a_lease || matches!(step, Step::Release(_))).then_some(reply::says_held);
        request.must_be_kept = matches!(step, Step::Acquire(request) if !request.is_expendable);
        request.is_dropped_with_caller = matches!(step, Step::Acquire(_) | Step::Restore(..));
        request.identifies = self.identifies && (gives_a_lease || matches!(step, Step::StoreFence(..)));
        let read: fn(&Value) -> Result<Reply> = match step {
            Step::Acquire(_) => |value| reply::acquired(value).map(Reply::Acquired),
            Step::Report(_) => |value| reply::reported(value).map(Reply::Reported),
            Step::Monitor(_) => |value| reply::monitored(value).map(Reply::Monitored),
            _ => |value| reply::found(value).map(Reply::Found),
        };
        let respond = move |answer: transport::Reply| {
            let reply = read(&answer.value).or_else(|error| reply::in_grace(&answer.value).ok_or(error))?;
            Ok(answer.into_response(reply))
        };
        self.transport.submit(request).map(move |answer| respond(answer?)).boxed()
    }

    fn attach(&self, holds: Arc<dyn ClientHolds>) {
        self.transport.activity.attach(holds);
    }

    fn confirms_grants(&self, key: &Key) -> bool {
        self.transport.waits_for_replicas(Keys::of(key).slot())
    }

    fn scan(&self, prefix: &str, pattern: &str) -> Pending<Vec<String>> {
        // Records may outnumber locks a million to one, so each page is rid of them as it comes.
        let helpers = start_of_helpers(prefix);
        let without_helpers =
            move |page: Vec<String>| page.into_iter().filter(|key| !key.starts_with(&helpers)).collect::<Vec<_>>();
        self.transport.scan(scan_pattern(prefix, pattern)).map_ok(without_helpers).try_concat().boxed()
    }

    fn check(&self) -> BoxFuture<'_, Vec<Checked>> {
        self.transport.check().boxed()
    }

    fn subscribe(&self, topic: Topic<'_>) -> Subscriber {
        self.transport.subscribe(channel_of(topic, self.transport.is_sharded()))
    }

    fn liveness(&self, topic: Topic<'_>) -> Pending<Option<Subscriber>> {
        // Which of the two channels applies is known only once there is a connection.
        let (transport, [plain, sharded]) = (self.transport.clone(), [false, true].map(|it| channel_of(topic, it)));
        async move {
            if !transport.sees_listeners(&transport.connect().await?.server) {
                return Ok(None);
            }
            let subscriber = transport.subscribe(if transport.is_sharded() { sharded } else { plain });
            subscriber.subscription().started().await;
            Ok(subscriber.is_live().then_some(subscriber))
        }
        .boxed()
    }

    fn announce(&self, record: &RecordKey) {
        let call = self.announcing(Call::new(&records::ANNOUNCE, Keys::of(&record.lock)), record);
        drop(self.transport.submit(Request::script(call)));
    }

    fn backlog(&self) -> usize {
        self.transport.backlog.load(Ordering::Relaxed)
    }

    fn backlog_moved(&self, key: &Key) -> Option<Instant> {
        self.transport.backlog_moved(Keys::of(key).slot())
    }

    fn records(&self) -> RecordStore<'_> {
        RecordStore::Redis(self)
    }

    fn stop(&self) {
        self.transport.tasks.stop();
    }
}
