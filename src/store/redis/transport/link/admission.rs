//! Bounds what is on one connection, so that a renewal never waits long behind other requests.
//!
//! The rest wait in a [`RankedQueue`]. Time there does not count against a request while the server is answering others.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;

use super::ranked::RankedQueue;
use crate::store::redis::transport::node::Endpoint;
use crate::store::redis::transport::request::{QueuedRequest, Rank};
use crate::store::redis::transport::router::Transport;

/// The bound on requests is enough to keep a server busy for a round trip, within these limits.
const MIN_REQUESTS: usize = 128;
const MAX_REQUESTS: usize = 1536;
/// The least time that a server spends on one request.
const QUICKEST_REQUEST: Duration = Duration::from_micros(4);
/// One request is let through however large it is.
const MAX_BYTES: usize = 4 << 20;

/// What has been sent, or is about to be, and is not answered.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    requests: usize,
    bytes: usize,
}

impl Load {
    pub(super) fn of<'a>(requests: impl IntoIterator<Item = &'a QueuedRequest>) -> Self {
        requests.into_iter().map(|queued| Self { requests: 1, bytes: queued.bytes() }).fold(Self::default(), Self::plus)
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self { requests: self.requests + other.requests, bytes: self.bytes + other.bytes }
    }
}

pub(super) enum Decision {
    Now(QueuedRequest),
    Later,
    /// It is a release, and the ask that it was to undo had not been sent. Neither will be.
    Needless(QueuedRequest),
}

pub(super) struct Admission {
    transport: Arc<Transport>,
    endpoint: Arc<Endpoint>,
    waiting: RankedQueue,
    load: Load,
    max_requests: usize,
    /// When the server last answered.
    last_answer: Option<Instant>,
    /// How many of the transport's backlog are counted for this connection.
    published: usize,
}

impl Admission {
    pub(super) fn new(transport: Arc<Transport>, endpoint: Arc<Endpoint>) -> Self {
        let (waiting, load) = Default::default();
        Self { transport, endpoint, waiting, load, max_requests: MIN_REQUESTS, last_answer: None, published: 0 }
    }

    fn has_room(&self) -> bool {
        self.load.requests < self.max_requests && self.load.bytes < MAX_BYTES
    }

    pub(super) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(super) fn admit(&mut self, queued: QueuedRequest) -> Decision {
        if queued.request.rank == Rank::Renewal || self.waiting.is_empty() && self.has_room() {
            self.load = self.load.plus(Load::of([&queued]));
            Decision::Now(queued)
        } else if self.waiting.cancel_asks(&queued) {
            Decision::Needless(queued)
        } else {
            self.waiting.push(queued);
            Decision::Later
        }
    }

    pub(super) fn note_answer(&mut self, now: Instant, quickest_trip: Duration) {
        self.last_answer = Some(now);
        self.max_requests =
            (quickest_trip.div_duration_f32(QUICKEST_REQUEST) as usize).clamp(MIN_REQUESTS, MAX_REQUESTS);
    }

    pub(super) fn set_load(&mut self, load: Load) {
        self.load = load;
    }

    /// Passes on as many waiting requests as there is room for.
    pub(super) fn refill(&mut self, mut send: impl FnMut(QueuedRequest)) {
        let mut moved = None;
        while self.has_room()
            && let Some(mut queued) = self.waiting.pop()
        {
            let now = *moved.get_or_insert_with(Instant::now);
            if !queued.is_abandoned(now) {
                self.restart_deadline(&mut queued);
                queued.left_backlog = Some(now).filter(|_| queued.is_unsent());
                self.load = self.load.plus(Load::of([&queued]));
                send(queued);
            }
        }
        self.publish(moved);
    }

    /// Gives up all that wait, in order, for the next connection.
    pub(super) fn drain(&mut self) -> Vec<QueuedRequest> {
        let mut all: Vec<_> = std::iter::from_fn(|| self.waiting.pop()).collect();
        all.iter_mut().for_each(|queued| self.restart_deadline(queued));
        all
    }

    fn restart_deadline(&self, queued: &mut QueuedRequest) {
        self.last_answer.into_iter().for_each(|answer| queued.extend_deadline(answer, &self.transport.settings));
    }

    fn publish(&mut self, moved: Option<Instant>) {
        if moved.is_some() {
            *self.endpoint.backlog_moved.lock() = moved;
        }
        if self.published != self.waiting.len() {
            let change = self.waiting.len().wrapping_sub(self.published);
            self.transport.backlog.fetch_add(change, Ordering::Relaxed);
            self.published = self.waiting.len();
        }
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.transport.backlog.fetch_sub(self.published, Ordering::Relaxed);
    }
}
