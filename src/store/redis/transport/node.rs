//! One server: the queues of its links and of its listeners, each started on first use.

use std::sync::{Arc, Once, OnceLock};

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::Instant;

use super::dial::Source;
use super::knowledge::heartbeat;
use super::profile::Profile;
use super::request::QueuedRequest;
use super::router::Transport;
use super::subscription::ChannelSubscription;
use super::{link, listener};
use crate::store::ServerId;

/// What a node's tasks share. They do not keep the node itself, so they end
/// once the router has let go of it.
pub(super) struct Endpoint {
    pub(super) source: Source,
    /// What the latest connection found.
    pub(super) profile: Mutex<Option<Arc<Profile>>>,
    /// When a request to it last left the backlog.
    pub(super) backlog_moved: Mutex<Option<Instant>>,
    /// Changes when every connection must be dropped and dialled again.
    pub(super) redial: watch::Sender<()>,
    /// Tells the heartbeat that the server has closed a connection.
    pub(super) closed: Notify,
}

impl Endpoint {
    pub(super) fn id(&self) -> ServerId {
        ServerId(std::ptr::from_ref(self).addr())
    }

    pub(super) fn run_id(&self) -> Option<String> {
        self.profile.lock().as_ref()?.run_id.clone()
    }
}

pub(super) struct Node {
    pub(super) endpoint: Arc<Endpoint>,
    links: [OnceLock<mpsc::UnboundedSender<Box<QueuedRequest>>>; 3],
    /// The client's own channels have the second, since a server closes the connection of a paused client that others
    /// flood with messages, and that would look like the client's death.
    listeners: [OnceLock<mpsc::UnboundedSender<Arc<ChannelSubscription>>>; 2],
    heartbeat: Once,
}

impl Node {
    pub(super) fn new(source: Source, redial: watch::Sender<()>) -> Arc<Self> {
        let endpoint = Arc::new(Endpoint {
            source,
            profile: Mutex::new(None),
            backlog_moved: Mutex::new(None),
            redial,
            closed: Notify::new(),
        });
        Arc::new(Self { endpoint, links: Default::default(), listeners: Default::default(), heartbeat: Once::new() })
    }

    /// If the link's task is gone the request is dropped, which its caller sees as `Closed`.
    pub(super) fn send(self: &Arc<Self>, transport: &Arc<Transport>, queued: QueuedRequest) {
        let lane = queued.request.lane;
        let link = self.links[lane as usize].get_or_init(|| {
            self.heartbeat.call_once(|| heartbeat::start(transport, self));
            link::start(transport, &self.endpoint, lane)
        });
        let _ = link.send(Box::new(queued));
    }

    pub(super) fn listen(&self, transport: &Arc<Transport>, subscription: Arc<ChannelSubscription>) {
        let listener = &self.listeners[usize::from(subscription.channel.is_own)];
        let _ = listener.get_or_init(|| listener::start(transport, &self.endpoint)).send(subscription);
    }
}
