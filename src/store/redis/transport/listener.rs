//! Keeps one node's subscriptions live, over one connection that exists only
//! while there are any. Where messages are not to be had the subscriptions stay
//! broken, and their users poll.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use futures_util::stream::{BoxStream, StreamExt};
use redis::ConnectionInfo;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::dial::within;
use super::failure;
use super::node::Endpoint;
use super::pubsub::{Event, PubSubConnection};
use super::router::Transport;
use super::subscription::ChannelSubscription;
use super::url::Url;
use crate::base::error::{Error, Result};
use crate::base::tables::shrink_if_sparse;
use crate::base::{backoff, telemetry};
use crate::store::redis::protocol::reply;

/// The connection is tested, and unwanted channels are dropped, at least this often.
const UPKEEP: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(100);
const RETRY_WHEN_DENIED: Duration = Duration::from_secs(30);
const SUBSCRIBED_AT_ONCE: usize = 256;

struct Entry {
    subscription: Arc<ChannelSubscription>,
    /// When to subscribe; `None` once that has worked.
    due: Option<Instant>,
}

struct Listener {
    transport: Arc<Transport>,
    endpoint: Arc<Endpoint>,
    incoming: mpsc::UnboundedReceiver<Arc<ChannelSubscription>>,
    /// Leads back to `incoming`, for subscriptions that the server has ended.
    again: mpsc::WeakUnboundedSender<Arc<ChannelSubscription>>,
    entries: HashMap<String, Entry>,
    /// Failures since a subscription last worked.
    failures: u32,
}

pub(super) fn start(
    transport: &Arc<Transport>,
    endpoint: &Arc<Endpoint>,
) -> mpsc::UnboundedSender<Arc<ChannelSubscription>> {
    let (subscriptions, incoming) = mpsc::unbounded_channel();
    let listener = Listener {
        transport: transport.clone(),
        endpoint: endpoint.clone(),
        incoming,
        again: subscriptions.downgrade(),
        entries: HashMap::new(),
        failures: 0,
    };
    transport.tasks.spawn(listener.run());
    subscriptions
}

impl Listener {
    async fn run(mut self) {
        loop {
            if self.entries.is_empty() {
                match self.incoming.recv().await {
                    Some(subscription) => self.adopt(subscription),
                    None => return,
                }
            }
            let Err(error) = self.listen().await else {
                continue;
            };
            self.report(&error);
            for entry in self.entries.values_mut() {
                entry.subscription.state.set_broken();
                entry.due = Some(Instant::now());
            }
            let pause = if error.is_transient() {
                backoff::pause_after(self.failures - 1, 5 * RETRY)
            } else {
                RETRY_WHEN_DENIED
            };
            self.pause(pause).await;
        }
    }

    fn adopt(&mut self, subscription: Arc<ChannelSubscription>) {
        self.entries.insert(subscription.channel.name.clone(), Entry { subscription, due: Some(Instant::now()) });
    }

    fn report(&mut self, error: &Error) {
        if self.failures == 0 && !self.transport.settings.polling_only {
            telemetry::polling(&self.endpoint.source, error);
        }
        self.failures = self.failures.saturating_add(1);
        if error.is_transient() {
            self.transport.check_topology();
        }
    }

    async fn pause(&mut self, pause: Duration) {
        let mut redial = self.endpoint.redial.subscribe();
        let pause = sleep(pause);
        tokio::pin!(pause);
        loop {
            tokio::select! {
                () = &mut pause => break,
                _ = redial.changed() => break,
                Some(subscription) = self.incoming.recv() => {
                    subscription.state.set_broken();
                    self.adopt(subscription);
                }
            }
        }
        self.drop_unused();
    }

    /// Returns when no subscription is left.
    async fn listen(&mut self) -> Result<()> {
        let Some(sharded) = self.entries.values().next().map(|entry| entry.subscription.sharded) else {
            return Ok(());
        };
        let (transport, endpoint, again) = (self.transport.clone(), self.endpoint.clone(), self.again.clone());
        let mut redial = endpoint.redial.subscribe();
        let opening =
            async { PubSubConnection::open(address(&transport, &endpoint).await?, &transport.settings, sharded).await };
        let listening = async {
            let (connection, events) = within(transport.settings.request_timeout, &endpoint.source, opening).await?;
            tokio::select! {
                biased;
                () = deliver(&transport, events, again) => Err(Error::unavailable("the connection for messages was closed")),
                result = self.keep_subscribed(connection) => result,
            }
        };
        tokio::select! {
            result = listening => result,
            _ = redial.changed() => Err(Error::unavailable("the master has changed")),
        }
    }

    async fn keep_subscribed(&mut self, connection: PubSubConnection) -> Result<()> {
        let (mut kept_up, mut pinged) = (Instant::now(), Instant::now());
        let (server, pings_changed) = (self.endpoint.run_id(), self.transport.subscriptions.pings_changed.clone());
        while !self.entries.is_empty() {
            let pings_changed = pings_changed.notified();
            let intervals = self.entries.values().filter_map(|entry| entry.subscription.state.ping_interval());
            let next_ping = pinged + intervals.fold(UPKEEP, Duration::min);
            let lingers = self.entries.values().map(|entry| entry.subscription.channel.linger);
            let upkeep = kept_up + lingers.fold(UPKEEP, Duration::min);
            let due = self.entries.values().filter_map(|entry| entry.due).fold(upkeep.min(next_ping), Instant::min);
            if due > Instant::now() {
                tokio::select! {
                    Some(subscription) = self.incoming.recv() => self.adopt(subscription),
                    () = pings_changed => {}
                    () = sleep_until(due) => {}
                }
            }
            while let Ok(subscription) = self.incoming.try_recv() {
                self.adopt(subscription);
            }
            let retrying = self.failures > 0;
            if retrying || Instant::now() >= upkeep {
                let unused = self.drop_unused();
                self.exchange(try_join_all(unused.iter().map(|channel| connection.clone().unsubscribe(channel))))
                    .await?;
            }
            if Instant::now() >= upkeep {
                // One address may lead to a new master while the old one keeps its subscribers.
                if server.is_some() && self.endpoint.run_id() != server {
                    return Err(Error::unavailable("the master has changed"));
                }
                kept_up = Instant::now();
            }
            if Instant::now() >= next_ping {
                pinged = Instant::now();
                // Subscriptions that only linger need no proof, and an idle client sends nothing.
                if self.entries.values().all(|entry| entry.subscription.state.is_unused_for(Duration::ZERO)) {
                    self.subscribe_due(&connection).await?;
                    continue;
                }
                self.exchange(connection.clone().ping()).await?;
                let live = self.entries.values().filter(|entry| entry.subscription.state.is_live());
                live.for_each(|entry| entry.subscription.state.note_alive(pinged));
            }
            self.subscribe_due(&connection).await?;
        }
        Ok(())
    }

    async fn subscribe_due(&mut self, connection: &PubSubConnection) -> Result<()> {
        let now = Instant::now();
        let due = self.entries.iter().filter(|(_, entry)| entry.due.is_some_and(|due| due <= now));
        let due: Vec<String> = due.map(|(channel, _)| channel.clone()).take(SUBSCRIBED_AT_ONCE).collect();
        let subscribe = |name| connection.clone().subscribe(name, self.entries[name].subscription.channel.is_broadcast);
        let answers = join_all(due.iter().map(String::as_str).map(subscribe));
        let answers = self.exchange(async { Ok(answers.await) }).await?;
        for (channel, answer) in due.iter().zip(answers) {
            let Some(entry) = self.entries.get_mut(channel) else {
                continue;
            };
            let Err(error) = answer else {
                entry.subscription.state.note_alive(now);
                entry.subscription.state.set_live();
                (entry.due, self.failures) = (None, 0);
                continue;
            };
            let refused = error.code().is_some();
            let error = failure::from_client(&self.endpoint.source.to_string(), error);
            if !refused {
                return Err(error);
            }
            entry.subscription.state.set_broken();
            entry.due = Some(now + if error.is_transient() { RETRY } else { RETRY_WHEN_DENIED });
            self.report(&error);
        }
        Ok(())
    }

    async fn exchange<T>(&self, work: impl Future<Output = redis::RedisResult<T>>) -> Result<T> {
        let source = &self.endpoint.source;
        let work = async { work.await.map_err(|error| failure::from_client(&source.to_string(), error)) };
        within(self.transport.settings.request_timeout, source, work).await
    }

    /// Drops subscriptions that nobody wants, and passes on those whose slot is
    /// elsewhere now. Returns the unwanted ones that the server still has.
    fn drop_unused(&mut self) -> Vec<String> {
        let mut still_subscribed = Vec::new();
        self.entries.retain(|channel, Entry { subscription, due }| {
            if self.transport.subscriptions.forget_if_unwanted(subscription) {
                still_subscribed.extend(due.is_none().then(|| channel.clone()));
                return false;
            }
            let moved = due.is_some() && !self.transport.routes_to(subscription.slot, &self.endpoint);
            if moved {
                self.transport.place(subscription.clone());
            }
            !moved
        });
        shrink_if_sparse(&mut self.entries);
        still_subscribed
    }
}

pub(super) async fn address(transport: &Transport, endpoint: &Endpoint) -> Result<ConnectionInfo> {
    if transport.settings.polling_only {
        return Err(Error::unsupported("polling_only is set"));
    }
    if endpoint.profile.lock().as_ref().is_some_and(|server| !server.can_publish) {
        return Err(Error::unsupported("the server does not allow PUBLISH"));
    }
    match &transport.settings.messages_url {
        Some(Url::Servers(servers)) => Ok(servers[0].clone()),
        _ => endpoint.source.locate().await?.ok_or_else(|| Error::unsupported("a pool needs messages_url")),
    }
}

async fn deliver(
    transport: &Transport,
    mut events: BoxStream<'static, Event>,
    again: mpsc::WeakUnboundedSender<Arc<ChannelSubscription>>,
) {
    while let Some(event) = events.next().await {
        match event {
            Event::Message { channel, payload } => {
                if let Some(subscription) = transport.subscriptions.get(&channel) {
                    match reply::changed_record(&payload) {
                        Some(record) => subscription.state.deliver_change(Some(record)),
                        None => subscription.state.deliver(reply::message(&payload)),
                    }
                }
            }
            Event::Unsubscribed { channel } => {
                if let Some(subscription) = transport.subscriptions.get(&channel) {
                    subscription.state.set_broken();
                    let _ = again.upgrade().map(|again| again.send(subscription));
                }
            }
        }
    }
}
