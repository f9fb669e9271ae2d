//! The store of a deployment that has one master for each lock.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::FutureExt;
use tokio::time::Instant;

use super::*;

pub(crate) struct Single {
    pub(crate) master: Arc<dyn Master>,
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

impl Store for Single {
    fn capabilities(&self) -> Capabilities {
        Capabilities { queue_order: Ok(()), semaphores: Ok(()), redisson: Ok(()), atomic: true, max_ttl: None }
    }

    fn masters(&self) -> &[Arc<dyn Master>] {
        std::slice::from_ref(&self.master)
    }

    fn connect(&self) -> Pending<()> {
        read(self.master.connect(), |response| match response.reply {
            Reply::Postponed(left) => Err(Error::postponed(left)),
            _ => Ok(()),
        })
    }

    fn acquire(&self, key: &Key, request: Acquire) -> Pending<Attempted> {
        let lease = if let IfBusy::Queue(entry) = request.if_busy { entry.lease } else { request.ttl };
        read(self.master.send(key, &Step::Acquire(request), Some(lease)), |Response { reply, left_backlog, .. }| {
            Ok(Attempted { acquired: reply.acquired()?, left_backlog })
        })
    }

    fn renew(&self, key: &Key, request: Renew, lease: Duration) -> Pending<Renewal> {
        read(self.master.send(key, &Step::Renew(request), Some(lease)), renewal)
    }

    fn reclaim(&self, key: &Key, request: Restore, lease: Duration) -> Pending<Renewal> {
        read(self.master.send(key, &Step::Reclaim(request), Some(lease)), renewal)
    }

    fn transfer(&self, key: &Key, request: Transfer) -> Pending<Found> {
        let lease = Some(request.ttl);
        read(self.master.send(key, &Step::Transfer(request), lease), |response| response.reply.found())
    }

    fn release(&self, key: &Key, request: Release, lease: Duration, earlier: Tries) -> Pending<Found> {
        let sent = Instant::now();
        read(self.master.send(key, &Step::Release(request), Some(lease)), move |response| {
            let may_be_a_repeat = earlier.may_be_a_repeat(0, sent, &response);
            response.reply.found().map(|found| if may_be_a_repeat { Found::Held } else { found })
        })
    }

    fn inspect(&self, key: &Key, max: usize) -> Pending<Listing> {
        read(self.master.send(key, &Step::Inspect(max), None), |response| response.reply.listing())
    }

    fn report(&self, key: &Key, request: Report) -> Pending<Reported> {
        read(self.master.send(key, &Step::Report(request), Some(request.lease)), |response| response.reply.reported())
    }

    fn monitor(&self, key: &Key, request: Monitor) -> Pending<Monitored> {
        read(self.master.send(key, &Step::Monitor(request), None), |response| response.reply.monitored())
    }

    fn scan(&self, prefix: &str, pattern: &str) -> Pending<Vec<String>> {
        self.master.scan(prefix, pattern)
    }

    /// Each shard of a cluster has names of its own, so any one of them can grant some.
    fn health(&self) -> BoxFuture<'_, Health> {
        let judge = |servers: Vec<Checked>| {
            let grants = servers.iter().any(Checked::is_up);
            Health::of(servers, grants)
        };
        self.master.check().map(judge).boxed()
    }

    fn liveness(&self, topic: Topic<'_>) -> Pending<Option<Subscriber>> {
        self.master.liveness(topic)
    }

    fn look_ahead(&self, key: &Key) -> Pending<()> {
        read(self.master.send(key, &Step::LookAhead, None), |_| Ok(()))
    }

    fn records(&self) -> Option<RecordStore<'_>> {
        Some(self.master.records())
    }
}
