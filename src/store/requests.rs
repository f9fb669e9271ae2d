//! The requests that the engine makes, each as a step for one master or as a vote of several.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{self, FutureExt};
use tokio::time::Instant;

use super::redlock::Quorum;
use super::*;
use crate::base::error::Error;

/// Where one client keeps its locks.
pub(crate) enum Store {
    /// A deployment that has one master for each lock: a server, a Sentinel group, a Cluster, a proxy, or memory.
    Single(Arc<dyn Master>),
    Redlock(Quorum),
}

fn read<T: 'static>(
    response: Pending<Response>,
    read: impl FnOnce(Response) -> Result<T> + Send + 'static,
) -> Pending<T> {
    response.map(|response| read(response?)).boxed()
}

fn renewal(Response { reply, .. }: Response) -> Result<Renewal> {
    let is_reclaimable = reply == Reply::Reclaimable;
    Ok(Renewal { found: if is_reclaimable { Found::Gone } else { reply.found()? }, is_reclaimable, missing: None })
}

/// The requests on one lock.
impl Store {
    pub(crate) fn acquire(&self, key: &Key, request: Acquire) -> Pending<Attempted> {
        let lease = if let IfBusy::Queue(entry) = request.if_busy { entry.lease } else { request.ttl };
        let attempted =
            |Response { reply, left_backlog, .. }| Ok(Attempted { acquired: reply.acquired()?, left_backlog });
        match self {
            Self::Single(master) => read(master.send(key, &Step::Acquire(request), Some(lease)), attempted),
            Self::Redlock(quorum) => quorum.acquire(key, request),
        }
    }

    /// `lease` is the lease that depends on the answer. A silent connection is replaced well within it.
    pub(crate) fn renew(&self, key: &Key, request: Renew, lease: Duration) -> Pending<Renewal> {
        match self {
            Self::Single(master) => read(master.send(key, &Step::Renew(request), Some(lease)), renewal),
            Self::Redlock(quorum) => quorum.renew(key, request, lease),
        }
    }

    /// A renewal that also puts a missing hold back, if the master is in the grace of a new run. The masters of a Redlock have
    /// no grace. A copy is [restored](Self::restore) there only once a majority has confirmed the hold.
    pub(crate) fn reclaim(&self, key: &Key, request: Restore, lease: Duration) -> Pending<Renewal> {
        let Restore { ref hold, ttl, .. } = request;
        match self {
            Self::Single(master) => read(master.send(key, &Step::Reclaim(request), Some(lease)), renewal),
            Self::Redlock(quorum) => quorum.renew(key, Renew { kind: hold.role.kind, token: hold.token, ttl }, lease),
        }
    }

    /// Puts a hold back on one master. If that fails, the next renewal finds the copy still missing.
    pub(crate) fn restore(&self, key: &Key, request: Restore, copy: &MissingCopy) {
        drop(self.masters()[copy.master].send(key, &Step::Restore(request, copy.run_id.clone()), None));
    }

    /// `Held` means that the new holder may rely on its lease.
    pub(crate) fn transfer(&self, key: &Key, request: Transfer) -> Pending<Found> {
        let lease = Some(request.ttl);
        match self {
            Self::Single(master) => {
                read(master.send(key, &Step::Transfer(request), lease), |response| response.reply.found())
            }
            Self::Redlock(quorum) => quorum.transfer(key, request),
        }
    }

    /// `Held` means that this request, or one of its `earlier` tries, may have ended the hold.
    pub(crate) fn release(&self, key: &Key, request: Release, lease: Duration, earlier: Tries) -> Pending<Found> {
        match self {
            Self::Single(master) => {
                let sent = Instant::now();
                read(master.send(key, &Step::Release(request), Some(lease)), move |response| {
                    let may_be_a_repeat = earlier.may_be_a_repeat(0, sent, &response);
                    response.reply.found().map(|found| if may_be_a_repeat { Found::Held } else { found })
                })
            }
            Self::Redlock(quorum) => quorum.release(key, request, lease, earlier),
        }
    }

    /// Lists up to `max` holders, and as many waiters.
    pub(crate) fn inspect(&self, key: &Key, max: usize) -> Pending<Listing> {
        match self {
            Self::Single(master) => {
                read(master.send(key, &Step::Inspect(max), None), |response| response.reply.listing())
            }
            Self::Redlock(quorum) => quorum.inspect(key, max),
        }
    }

    pub(crate) fn report(&self, key: &Key, request: Report) -> Pending<Reported> {
        let lease = Some(request.lease);
        match self {
            Self::Single(master) => {
                read(master.send(key, &Step::Report(request), lease), |response| response.reply.reported())
            }
            Self::Redlock(quorum) => quorum.report(key, request),
        }
    }

    pub(crate) fn monitor(&self, key: &Key, request: Monitor) -> Pending<Monitored> {
        match self {
            Self::Single(master) => {
                read(master.send(key, &Step::Monitor(request), None), |response| response.reply.monitored())
            }
            Self::Redlock(quorum) => quorum.monitor(key, request),
        }
    }

    /// Starts the grace of the holders that have disconnected. Redlock cannot tell which those are.
    pub(crate) fn look_ahead(&self, key: &Key) -> Pending<()> {
        match self {
            Self::Single(master) => read(master.send(key, &Step::LookAhead, None), |_| Ok(())),
            Self::Redlock(_) => future::ok(()).boxed(),
        }
    }

    /// Nothing depends on a label but inspection, so the answer is not awaited.
    pub(crate) fn relabel(&self, key: &Key, token: Token, label: Option<Arc<str>>) {
        let step = Step::Relabel(token, label);
        self.masters().iter().for_each(|master| drop(master.send(key, &step, None)));
    }

    /// Whether a grant that came by message counts only after a renewal, because replicas must confirm it.
    pub(crate) fn confirms_grants(&self, key: &Key) -> bool {
        self.masters().iter().any(|master| master.confirms_grants(key))
    }
}

/// Messages, and the records of recipes.
impl Store {
    pub(crate) fn subscribe(&self, topic: Topic<'_>) -> Subscriber {
        self.masters().iter().map(|master| master.subscribe(topic)).collect()
    }

    /// A live subscription by which the store can tell that this client is alive, or `None` if it cannot tell.
    pub(crate) fn liveness(&self, topic: Topic<'_>) -> Pending<Option<Subscriber>> {
        match self {
            Self::Single(master) => master.liveness(topic),
            Self::Redlock(_) => future::ok(None).boxed(),
        }
    }

    /// Wakes the subscribers of a record, without waiting for an answer.
    pub(crate) fn announce(&self, record: &RecordKey) {
        self.masters().iter().for_each(|master| master.announce(record));
    }

    /// Redlock keeps no records, since its masters could disagree.
    pub(crate) fn records(&self) -> Option<RecordStore<'_>> {
        match self {
            Self::Single(master) => Some(master.records()),
            Self::Redlock(_) => None,
        }
    }

    /// The same, or an error in which `purpose` says what the records are needed for.
    pub(crate) fn records_to(&self, purpose: &str) -> Result<RecordStore<'_>> {
        self.records().ok_or_else(|| {
            Error::unsupported(format!(
                "Redlock has no one master to {purpose}, and its masters could disagree; \
                 use a client of one server, Sentinel group or Cluster"
            ))
        })
    }
}

/// The store as a whole.
impl Store {
    pub(crate) fn masters(&self) -> &[Arc<dyn Master>] {
        match self {
            Self::Single(master) => std::slice::from_ref(master),
            Self::Redlock(quorum) => quorum.masters(),
        }
    }

    pub(crate) fn capabilities(&self) -> Capabilities {
        match self {
            Self::Single(_) => {
                Capabilities { queue_order: Ok(()), semaphores: Ok(()), redisson: Ok(()), atomic: true, max_ttl: None }
            }
            Self::Redlock(quorum) => quorum.capabilities(),
        }
    }

    pub(crate) fn connect(&self) -> Pending<()> {
        match self {
            Self::Single(master) => read(master.connect(), |response| match response.reply {
                Reply::Postponed(left) => Err(Error::postponed(left)),
                _ => Ok(()),
            }),
            Self::Redlock(quorum) => quorum.connect(),
        }
    }

    /// Lets the masters reach the client's holds.
    pub(crate) fn attach(&self, holds: Arc<dyn ClientHolds>) {
        self.masters().iter().for_each(|master| master.attach(holds.clone()));
    }

    /// The keys under `prefix` whose names match a glob pattern, without records and other helper keys. Some may
    /// come twice.
    pub(crate) fn scan(&self, prefix: &str, pattern: &str) -> Pending<Vec<String>> {
        match self {
            Self::Single(master) => master.scan(prefix, pattern),
            Self::Redlock(quorum) => quorum.scan(prefix, pattern),
        }
    }

    /// It ends within the request timeout.
    pub(crate) async fn health(&self) -> Health {
        match self {
            Self::Single(master) => {
                let servers = master.check().await;
                // Each shard of a cluster has names of its own, so any one of them can grant some.
                let grants = servers.iter().any(Checked::is_up);
                Health::of(servers, grants)
            }
            Self::Redlock(quorum) => quorum.health().await,
        }
    }

    /// How many requests wait in the client for room on a connection.
    pub(crate) fn backlog(&self) -> usize {
        self.masters().iter().map(|master| master.backlog()).sum()
    }

    /// When the backlog last moved on a majority of the servers that have this key. Requests that wait for a replica count as
    /// a backlog that moves. The backlogs of other servers say nothing of whether these are silent.
    pub(crate) fn backlog_moved(&self, key: &Key) -> Option<Instant> {
        let mut times: Vec<_> = self.masters().iter().map(|master| master.backlog_moved(key)).collect();
        times.sort_unstable();
        times[(times.len() - 1) / 2]
    }

    /// For a request whose time ran out with no word of why.
    pub(crate) fn timeout_error(&self) -> Error {
        let addresses: Vec<_> = self.masters().iter().map(|master| master.address()).collect();
        Error::silent(&addresses.join(", "))
    }

    /// Ends its connections and its tasks.
    pub(crate) fn stop(&self) {
        self.masters().iter().for_each(|master| master.stop());
    }
}
