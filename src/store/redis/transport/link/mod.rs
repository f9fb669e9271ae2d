//! One connection to one server, kept working: it dials when there is work,
//! and when a connection breaks or falls silent, dials again and resends what
//! was unanswered, in order. Every request is answered by its deadline, which
//! moves on while the request [waits for room](admission) behind others that are answered.

mod admission;
mod confirmation;
mod dials;
mod dispatch;
mod pipeline;
mod ranked;
mod reads;
mod replies;
mod session;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::FutureExt;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};

use self::dials::{Dialled, Dials};
use self::session::Ended;
use super::driver::Connection;
use super::node::Endpoint;
use super::profile::Findings;
use super::request::{Lane, QueuedRequest};
use super::router::Transport;
use crate::base::error::{Error, Result};
use crate::base::{backoff, telemetry};
use crate::store::Instance;

/// How often deadlines are checked while anything is outstanding.
const TICK: Duration = Duration::from_millis(20);

struct Link {
    transport: Arc<Transport>,
    endpoint: Arc<Endpoint>,
    lane: Lane,
    /// Requests are boxed here, since even an idle channel keeps room for 64 of them.
    incoming: mpsc::UnboundedReceiver<Box<QueuedRequest>>,
    redial: watch::Receiver<()>,
    /// Not yet sent on the present connection.
    outbox: VecDeque<QueuedRequest>,
    dials: Dials,
    /// A dial that has ended, and has yet to be used.
    replacement: Option<Dialled>,
    /// Why the last dial failed, until one succeeds.
    down: Option<Error>,
    round_trip: Duration,
    instance: Instance,
}

pub(super) fn start(
    transport: &Arc<Transport>,
    endpoint: &Arc<Endpoint>,
    lane: Lane,
) -> mpsc::UnboundedSender<Box<QueuedRequest>> {
    let (requests, incoming) = mpsc::unbounded_channel();
    let link = Link {
        transport: transport.clone(),
        endpoint: endpoint.clone(),
        lane,
        incoming,
        redial: endpoint.redial.subscribe(),
        outbox: VecDeque::new(),
        dials: Dials::default(),
        replacement: None,
        down: None,
        round_trip: Duration::ZERO,
        instance: Instance::new(None),
    };
    transport.tasks.spawn(link.run());
    requests
}

impl Link {
    async fn run(mut self) {
        let mut failures = 0;
        loop {
            let redials_unasked = self.transport.settings.quorum_member && self.down.is_some();
            if self.outbox.is_empty() && self.replacement.is_none() && !redials_unasked {
                self.dials.clear();
                match self.incoming.recv().await {
                    Some(queued) => self.outbox.push_back(*queued),
                    None => return,
                }
            }
            match self.connect().await {
                Ok((Connection { requests, mut driver, received }, findings)) => {
                    (self.down, failures) = (None, 0);
                    let profile = match findings {
                        Findings::New(profile) => self.transport.learn(&self.endpoint, *profile),
                        Findings::AsKnown(profile) => profile,
                    };
                    self.instance.update(profile.run_id.as_deref(), None);
                    self.instance.took_over = self.instance.took_over.max(profile.run.promoted());
                    let endpoint = self.endpoint.clone();
                    driver.0 = driver.0.map(|driver| driver.map(move |()| endpoint.closed.notify_one()).boxed());
                    match driver.run(session::serve(&mut self, requests, received, profile)).await {
                        Ended::Broken(error) => telemetry::reconnecting(&self.endpoint.source, &error),
                        Ended::Retired => continue,
                        Ended::Unused => return,
                    }
                    self.transport.check_topology();
                }
                Err(error) => {
                    self.transport.check_topology();
                    self.outbox.drain(..).for_each(|mut queued| queued.answer(Err(error.clone())));
                    self.down = Some(error);
                    let most = Duration::from_millis(if self.transport.settings.quorum_member { 250 } else { 40 });
                    self.queueing_until(sleep(backoff::pause_after(failures, most))).await;
                    failures += 1;
                }
            }
        }
    }

    async fn connect(&mut self) -> Result<(Connection, Findings)> {
        let mut dials = std::mem::take(&mut self.dials);
        loop {
            if self.redial.has_changed().unwrap_or(false) {
                self.redial.mark_unchanged();
                dials.clear();
                self.replacement = None;
            }
            if let Some((connected, took)) = self.replacement.take() {
                self.round_trip = took;
                return connected;
            }
            let patience = self.outbox.iter().map(|queued| self.silence_limit(queued)).min();
            dials.add_if_due(&self.transport, &self.endpoint, self.lane, patience);
            match self.queueing_until(tokio::time::timeout(TICK, dials.first())).await {
                Ok(dialled) => self.replacement = Some(dialled),
                Err(_) => self.check_outbox(),
            }
        }
    }

    async fn queueing_until<T>(&mut self, done: impl Future<Output = T>) -> T {
        tokio::pin!(done);
        loop {
            tokio::select! {
                biased;
                output = &mut done => return output,
                Some(mut queued) = self.incoming.recv() => match &self.down {
                    Some(error) if self.transport.settings.quorum_member => queued.answer(Err(error.clone())),
                    _ => self.outbox.push_back(*queued),
                },
            }
        }
    }

    /// While there is no connection: fails overdue requests, and passes on those
    /// whose slot has found another master.
    fn check_outbox(&mut self) {
        let now = Instant::now();
        for mut queued in std::mem::take(&mut self.outbox) {
            if queued.deadline <= now {
                queued.answer(Err(self.silence()));
            } else if self.has_moved(&queued) {
                self.transport.route(queued);
            } else {
                self.outbox.push_back(queued);
            }
        }
        self.transport.check_topology();
    }

    /// Whether the request's slot has found another master.
    fn has_moved(&self, queued: &QueuedRequest) -> bool {
        !queued.asking && queued.slot().is_some_and(|slot| !self.transport.routes_to(slot, &self.endpoint))
    }

    /// How long a connection may say nothing while it owes `request` an answer.
    fn silence_limit(&self, queued: &QueuedRequest) -> Duration {
        let timeout = self.transport.settings.request_timeout;
        let for_lease = queued.request.silence_limit.unwrap_or(timeout).min(timeout / 2);
        let silence_limit = match self.lane {
            Lane::Locks => for_lease,
            Lane::Bulk => timeout + queued.request.extra_time,
            Lane::Reads => timeout / 4,
        };
        // A link that is known to be slow is not mistaken for a dead one.
        silence_limit.max((self.round_trip * 3).min(timeout))
    }

    /// For how long one WAIT may block the connection. By default another follows it if need be.
    fn replica_wait(&self) -> Duration {
        let settings = &self.transport.settings;
        let most = if settings.min_replicas.is_some() { Duration::MAX } else { Duration::from_millis(500) };
        most.min(settings.request_timeout / 4)
    }

    fn silence(&self) -> Error {
        Error::silent(&self.endpoint.source.to_string())
    }
}
