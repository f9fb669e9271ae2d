//! The attempts to open a link's next connection.
//!
//! A dial that hangs is not abandoned, since the network may just be slow. Others join it, at growing intervals, and
//! the first to end decides.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::Instant;

use crate::base::error::Result;
use crate::store::redis::transport::dial;
use crate::store::redis::transport::driver::Connection;
use crate::store::redis::transport::node::Endpoint;
use crate::store::redis::transport::profile::{self, Findings};
use crate::store::redis::transport::request::Lane;
use crate::store::redis::transport::router::Transport;

/// How a dial has ended, and how long it took.
pub(super) type Dialled = (Result<(Connection, Findings)>, Duration);

#[derive(Default)]
pub(super) struct Dials {
    attempts: FuturesUnordered<BoxFuture<'static, Dialled>>,
    latest: Option<Instant>,
}

impl Dials {
    pub(super) fn is_empty(&self) -> bool {
        self.attempts.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.attempts.clear();
    }

    /// Starts the first dial, or another if the last has had `patience` for each that is under way. Each dial costs the
    /// server work, so more of them would keep an overloaded one from ever catching up.
    pub(super) fn add_if_due(
        &mut self,
        transport: &Arc<Transport>,
        endpoint: &Arc<Endpoint>,
        lane: Lane,
        patience: Option<Duration>,
    ) {
        let waited = self.latest.map_or(Duration::MAX, |latest| latest.elapsed());
        if !self.is_empty() && patience.is_none_or(|patience| waited < patience * self.attempts.len() as u32) {
            return;
        }
        let (transport, endpoint, started) = (transport.clone(), endpoint.clone(), Instant::now());
        let attempt = async move {
            let known = endpoint.profile.lock().clone();
            let connecting = profile::connect(&endpoint.source, &transport.settings, known, lane);
            (dial::within(transport.settings.request_timeout, &endpoint.source, connecting).await, started.elapsed())
        };
        self.attempts.push(attempt.boxed());
        self.latest = Some(started);
    }

    /// Waits for one to end, and drops the others. It is safe to cancel, and waits for ever if there is none.
    pub(super) async fn first(&mut self) -> Dialled {
        let Some(dialled) = self.attempts.next().await else {
            return pending().await;
        };
        self.clear();
        dialled
    }
}
