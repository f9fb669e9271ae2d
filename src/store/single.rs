//! The store of a deployment that has one master for each lock.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::FutureExt;
use tokio::time::Instant;

use super::*;

pub(crate) struct Single {
    pub(crate) master: Arc<dyn Master>,
    /// The master waits for its replicas on each renewal. They apply writes in order, so that confirms the grant too.
    pub(crate) confirms_grants: bool,
}

fn read<T: 'static>(
    response: Pending<Response>,
    read: impl FnOnce(Response) -> Result<T> + Send + 'static,
) -> Pending<T> {
    response.map(|response| read(response?)).boxed()
}

impl Store for Single {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            queue_order: Ok(()),
            semaphores: Ok(()),
            redisson: Ok(()),
            atomic: true,
            confirms_grants: self.confirms_grants,
            max_ttl: None,
        }
    }

    fn masters(&self) -> &[Arc<dyn Master>] {
        std::slice::from_ref(&self.master)
    }

    fn connect(&self) -> Pending<()> {
        read(self.master.connect(), |_| Ok(()))
    }

    fn acquire(&self, key: &Key, request: Acquire) -> Pending<Attempted> {
        let lease = if let IfBusy::Queue(entry) = request.if_busy { entry.lease } else { request.ttl };
        read(self.master.send(key, &Step::Acquire(request), Some(lease)), |Response { reply, left_backlog, .. }| {
            Ok(Attempted { acquired: reply.acquired()?, left_backlog })
        })
    }

    fn renew(&self, key: &Key, request: Renew, lease: Duration) -> Pending<Renewal> {
        let response = self.master.send(key, &Step::Renew(request), Some(lease));
        read(response, |response| Ok(Renewal { found: response.reply.found()?, missing: None }))
    }

    fn transfer(&self, key: &Key, request: Transfer) -> Pending<Found> {
        let lease = Some(request.ttl);
        read(self.master.send(key, &Step::Transfer(request), lease), |response| response.reply.found())
    }

    fn release(&self, key: &Key, request: Release, lease: Duration, earlier: Tries) -> Pending<Found> {
        let sent = Instant::now();
        read(self.master.send(key, &Step::Release(request), Some(lease)), move |response| {
            if earlier.may_be_a_repeat(0, sent, &response) { Ok(Found::Held) } else { response.reply.found() }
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

    fn records(&self) -> Option<&dyn RecordStore> {
        Some(self.master.records())
    }
}
