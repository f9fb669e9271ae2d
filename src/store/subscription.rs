//! Messages from a store, and knowing whether any could have been missed.
//!
//! A master keeps one [`Subscription`] for each topic and reports on it. The tasks that care about the topic each
//! have a [`Subscriber`]. Messages only save time: a task always asks the store again after a while.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::{ClientId, Key, Message, RecordKey};
use crate::base::telemetry;

pub(crate) type MessageHandler = Arc<dyn Fn(Message) + Send + Sync>;

/// It is given the name of a cached value's record that has changed, or `None` if any may have.
pub(crate) type ChangeHandler = Arc<dyn Fn(Option<&str>) + Send + Sync>;

#[derive(Clone)]
pub(crate) enum Handler {
    Messages(MessageHandler),
    Changes(ChangeHandler),
}

#[derive(Clone, Copy)]
pub(crate) enum Topic<'a> {
    /// The messages for one client about a lock, and perhaps about others too. They go to the handler.
    Client(ClientId, &'a Key, &'a MessageHandler),
    /// A Redisson lock has been released, or expires sooner.
    Redisson(&'a Key),
    /// Nothing is published here. It lets a store tell this library's waiters for a Redisson lock from Java's.
    RedissonWaiters(&'a Key),
    /// A recipe's record has changed.
    Record(&'a RecordKey),
    /// A cached value under this prefix has been set or invalidated.
    CachedValues(&'a str, &'a ChangeHandler),
}

impl Topic<'_> {
    pub(crate) fn handler(self) -> Option<Handler> {
        match self {
            Self::Client(_, _, handler) => Some(Handler::Messages(handler.clone())),
            Self::CachedValues(_, handler) => Some(Handler::Changes(handler.clone())),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Starting,
    /// Every message since this time has been received.
    Live(Instant),
    Broken,
}

/// The end of a subscription. The server saw it at some moment between these two times.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Break {
    /// When the last request that proved the subscription alive was sent.
    pub(crate) last_alive: Option<Instant>,
    /// When this client saw the break.
    pub(crate) seen: Instant,
}

struct State {
    status: Status,
    /// Counts the changes of status, and the messages that have no handler.
    changes: u64,
    subscribers: usize,
    last_used: Instant,
    last_alive: Option<Instant>,
    last_break: Option<Break>,
    /// The shortest grace of the holds that have relied on the subscription.
    grace: Option<Duration>,
    warned_of_delay: bool,
}

pub(crate) struct Subscription {
    handler: Option<Handler>,
    state: Mutex<State>,
    changed: Notify,
    /// Tells the master that the subscription needs more frequent pings.
    pings_changed: Arc<Notify>,
}

impl Subscription {
    pub(crate) fn new(handler: Option<Handler>, pings_changed: Arc<Notify>) -> Arc<Self> {
        let state = State {
            status: Status::Starting,
            changes: 0,
            subscribers: 0,
            last_used: Instant::now(),
            last_alive: None,
            last_break: None,
            grace: None,
            warned_of_delay: false,
        };
        Arc::new(Self { handler, state: Mutex::new(state), changed: Notify::new(), pings_changed })
    }

    pub(crate) fn subscriber(self: &Arc<Self>) -> Subscriber {
        let mut state = self.state.lock();
        state.subscribers += 1;
        Subscriber(vec![(self.clone(), state.changes)])
    }

    /// Whether it has had no subscriber for so long.
    pub(crate) fn is_unused_for(&self, span: Duration) -> bool {
        let state = self.state.lock();
        state.subscribers == 0 && state.last_used.elapsed() >= span
    }

    pub(crate) fn is_live(&self) -> bool {
        matches!(self.state.lock().status, Status::Live(_))
    }

    /// Whether it has been live, without a break, since `then` or earlier.
    pub(crate) fn covers(&self, then: Instant) -> bool {
        matches!(self.state.lock().status, Status::Live(since) if since <= then)
    }

    pub(crate) fn last_break(&self) -> Option<Break> {
        self.state.lock().last_break
    }

    /// From now on it is proven alive several times within `grace`.
    pub(crate) fn ping_within(&self, grace: Duration) {
        let mut state = self.state.lock();
        if state.grace.is_none_or(|shortest| grace < shortest) {
            state.grace = Some(grace);
            self.pings_changed.notify_waiters();
        }
    }

    pub(crate) fn ping_interval(&self) -> Option<Duration> {
        self.state.lock().grace.map(|grace| grace / 4)
    }

    /// The server has answered a request that was sent at `sent`, on the connection that has this subscription.
    pub(crate) fn note_alive(&self, sent: Instant) {
        let (mut state, round_trip) = (self.state.lock(), sent.elapsed());
        state.last_alive = Some(sent);
        if let Some(grace) = state.grace.filter(|&grace| round_trip > grace / 2)
            && !std::mem::replace(&mut state.warned_of_delay, true)
        {
            telemetry::grace_too_short(grace, round_trip);
        }
    }

    pub(crate) fn set_live(&self) {
        self.deliver_change(None);
        self.change(|state| state.status = Status::Live(Instant::now()));
    }

    pub(crate) fn set_broken(&self) {
        if self.state.lock().status != Status::Broken {
            self.change(|state| {
                state.last_break = Some(Break { last_alive: state.last_alive, seen: Instant::now() });
                state.status = Status::Broken;
            });
        }
    }

    /// Without a handler, any message counts as a change, even one that is not a [`Message`].
    pub(crate) fn deliver(&self, message: Option<Message>) {
        match &self.handler {
            Some(Handler::Messages(handler)) => message.into_iter().for_each(&**handler),
            Some(Handler::Changes(_)) => {}
            None => self.change(|_| {}),
        }
    }

    pub(crate) fn deliver_change(&self, record: Option<&str>) {
        if let Some(Handler::Changes(handler)) = &self.handler {
            handler(record);
        }
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        state.changes += 1;
        drop(state);
        self.changed.notify_waiters();
    }

    /// Waits for the first attempt to subscribe to end.
    pub(crate) async fn started(&self) {
        self.until(|state| state.status != Status::Starting).await;
    }

    async fn until(&self, condition: impl Fn(&State) -> bool) {
        loop {
            let changed = self.changed.notified();
            if condition(&self.state.lock()) {
                return;
            }
            changed.await;
        }
    }
}

/// One task's interest in a topic: a subscription on each master, with the count of changes that the task has seen.
pub(crate) struct Subscriber(Vec<(Arc<Subscription>, u64)>);

impl Subscriber {
    /// The first master's, which is the only one where liveness is known.
    pub(crate) fn subscription(&self) -> &Arc<Subscription> {
        &self.0[0].0
    }

    /// Whether a message can be expected. A majority of the masters includes one that the holder has.
    pub(crate) fn is_live(&self) -> bool {
        self.0.iter().filter(|(subscription, _)| subscription.is_live()).count() > self.0.len() / 2
    }

    /// Whether it became live at `then` or later, and so may have missed a message.
    pub(crate) fn began_after(&self, then: Instant) -> bool {
        self.0.iter().any(|(one, _)| matches!(one.state.lock().status, Status::Live(since) if since >= then))
    }

    /// Forgets the changes so far. Call it before asking the store how things stand.
    pub(crate) fn catch_up(&mut self) {
        self.0.iter_mut().for_each(|(subscription, seen)| *seen = subscription.state.lock().changes);
    }

    /// Waits until a subscription begins or breaks, or a topic with no handler has a message.
    pub(crate) async fn changed(&mut self) {
        let each = self.0.iter().map(|(one, seen)| Box::pin(one.until(move |state| state.changes != *seen)));
        select_all(each).await;
        self.catch_up();
    }

    /// Waits for a change, or for the time of the next poll.
    pub(crate) async fn wait(&mut self, next_poll: Instant) {
        let _ = timeout_at(next_poll, self.changed()).await;
    }
}

impl FromIterator<Self> for Subscriber {
    fn from_iter<I: IntoIterator<Item = Self>>(each: I) -> Self {
        Self(each.into_iter().flat_map(|mut one| std::mem::take(&mut one.0)).collect())
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        for (subscription, _) in &self.0 {
            let mut state = subscription.state.lock();
            (state.subscribers, state.last_used) = (state.subscribers - 1, Instant::now());
        }
    }
}
