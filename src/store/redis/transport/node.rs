//! One server: the queues of its links and of its listener, each started on first use.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::dial::Source;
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
    links: [OnceLock<mpsc::UnboundedSender<QueuedRequest>>; 4],
    listener: OnceLock<mpsc::UnboundedSender<Arc<ChannelSubscription>>>,
}

impl Node {
    pub(super) fn new(source: Source, redial: watch::Sender<()>) -> Arc<Self> {
        let endpoint =
            Arc::new(Endpoint { source, profile: Mutex::new(None), backlog_moved: Mutex::new(None), redial });
        Arc::new(Self { endpoint, links: Default::default(), listener: OnceLock::new() })
    }

    /// If the link's task is gone the request is dropped, which its caller sees as `Closed`.
    pub(super) fn send(&self, transport: &Arc<Transport>, queued: QueuedRequest) {
        let lane = queued.request.lane;
        let link = self.links[lane as usize].get_or_init(|| link::start(transport, &self.endpoint, lane));
        let _ = link.send(queued);
    }

    pub(super) fn listen(&self, transport: &Arc<Transport>, subscription: Arc<ChannelSubscription>) {
        let _ = self.listener.get_or_init(|| listener::start(transport, &self.endpoint)).send(subscription);
    }
}
