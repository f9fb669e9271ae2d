//! One place that runs steps atomically, and what it says of itself with each reply.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::{Checked, Key, Pending, RecordKey, RecordStore, Reply, Step, Subscriber, Token, Topic};

/// What a master may ask of a client's holds, and tell them.
pub(crate) trait ClientHolds: Send + Sync {
    /// Whether the client holds anything.
    fn any(&self) -> bool;

    /// The master may have lost holds, or must store them in another way. So each is to be [reclaimed](Step::Reclaim) now.
    fn reclaim(&self);

    /// The master knows that this hold is lost.
    fn lose(&self, token: Token);
}

/// A client's way to one master for each lock. The methods without a comment are those of [`Store`](super::Store).
pub(crate) trait Master: Send + Sync {
    /// For error messages.
    fn address(&self) -> String;

    fn connect(&self) -> Pending<Response>;

    /// `lease` is the lease that depends on the answer, if there is one.
    fn send(&self, key: &Key, step: &Step, lease: Option<Duration>) -> Pending<Response>;

    fn scan(&self, prefix: &str, pattern: &str) -> Pending<Vec<String>>;

    /// Finds out whether each of its servers would grant a lock.
    fn check(&self) -> BoxFuture<'_, Vec<Checked>> {
        Box::pin(async {
            let sent = Instant::now();
            vec![Checked::new(self.address(), self.connect().await.map(|_| sent.elapsed()))]
        })
    }

    fn subscribe(&self, topic: Topic<'_>) -> Subscriber;

    fn liveness(&self, topic: Topic<'_>) -> Pending<Option<Subscriber>>;

    fn announce(&self, record: &RecordKey);

    fn records(&self) -> RecordStore<'_>;

    fn backlog(&self) -> usize {
        0
    }

    fn backlog_moved(&self, _key: &Key) -> Option<Instant> {
        None
    }

    fn attach(&self, holds: Arc<dyn ClientHolds>);

    fn confirms_grants(&self, _key: &Key) -> bool {
        false
    }

    fn stop(&self);
}

#[derive(Clone, Debug)]
pub(crate) struct Response {
    pub(crate) reply: Reply,
    /// The connection broke and the request was sent again, so an earlier copy may have run too.
    pub(crate) resent: bool,
    pub(crate) instance: Instance,
    /// If the request had to wait in the backlog: no copy of it was sent before this.
    pub(crate) left_backlog: Option<Instant>,
}

/// One run of a server, from its start to its end.
///
/// A connection does not identify it, since a proxy can keep that open while the server behind it restarts. So a
/// Redlock master reports it with each vote.
#[derive(Clone, Debug)]
pub(crate) struct Instance {
    /// Its run id, or `None` if it does not tell.
    pub(crate) id: Option<Arc<str>>,
    /// When this client first heard from it.
    pub(crate) first_seen: Instant,
    /// The least time for which it had been up when it last reported that.
    pub(crate) uptime: Option<Duration>,
    /// When it may have taken another server's place. It may lack what that one had, however long it has been up.
    pub(crate) took_over: Option<Instant>,
}

impl Instance {
    pub(crate) fn new(id: Option<&str>) -> Self {
        Self { id: id.map(Arc::from), first_seen: Instant::now(), uptime: None, took_over: None }
    }

    /// Notes what the server has said of itself. One that gives no id is taken to be the same as before.
    pub(crate) fn update(&mut self, id: Option<&str>, uptime: Option<Duration>) {
        if id.is_some() && id != self.id.as_deref() {
            *self = Self { took_over: self.id.is_some().then(Instant::now), ..Self::new(id) };
        }
        self.uptime = uptime.map(|uptime| self.took_over.map_or(uptime, |since| uptime.min(since.elapsed())));
    }
}
