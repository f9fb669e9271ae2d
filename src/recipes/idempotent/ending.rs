//! The ways in which a claim ends: its result is stored, it is given back, or it is left as the trace of interrupted work.
//!
//! The lock is kept until the store has answered, so that duplicates are told that the work is in progress until then.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{self, BoxFuture, FutureExt, OptionFuture};
use tokio::time::{Instant, sleep, timeout};

use super::claim::Claim;
use super::steps::{Probe, ResultRecord};
use crate::base::backoff::MAX_RETRY_PAUSE;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::telemetry;
use crate::engine::Engine;
use crate::recipes::claims::{Storable, StoreAndRelease, Stored, may_release};
use crate::recipes::record::Record;
use crate::store::{Tries, extra_time_for};

/// A result is given up once it has failed so many times on a server that takes small writes.
const MAX_REFUSALS: u32 = 2;
/// The end of a claim is tried for so long even once its lease is over, since a failover can take longer than a lease.
const LONGEST_FAILOVER: Duration = Duration::from_secs(180);

/// Work that the engine finishes if this is dropped first.
struct FinishOnDrop {
    engine: Arc<Engine>,
    work: Option<BoxFuture<'static, ()>>,
}

impl Drop for FinishOnDrop {
    fn drop(&mut self) {
        if let Some(work) = self.work.take() {
            self.engine.spawn(work);
        }
    }
}

/// Waits for `work` for so long at most. After that limit, or a cancellation, it goes on in the background.
async fn finish(engine: Arc<Engine>, limit: Duration, work: BoxFuture<'static, ()>) {
    let mut finishing = FinishOnDrop { engine, work: Some(work) };
    if timeout(limit, OptionFuture::from(finishing.work.as_mut())).await.is_ok() {
        finishing.work = None;
    }
}

/// Whether an ending that began at `began` is worth another try. A shutdown waits only for a lease that is still held.
fn has_time(engine: &Engine, began: Instant, is_held: bool) -> bool {
    let limit = if is_held { engine.settings.outage_limit } else { Duration::ZERO };
    let limit = if engine.gate.is_closed() { limit } else { limit.max(LONGEST_FAILOVER) };
    began.elapsed() < limit.max(engine.settings.request_timeout)
}

impl<Lock: Send + 'static> Claim<Lock> {
    /// Gives the lock once the claim is gone, or once there is no more hope of that. A release before then would show the
    /// claim as interrupted.
    async fn without_claim(self) -> Lock {
        let Self { handle, give_back, lock } = self;
        let (engine, began) = (&handle.engine, Instant::now());
        let giving_back = async {
            let (records, has_time) = (handle.records()?, || has_time(engine, began, false));
            let send = |_: &Tries| records.run(&handle.key, &give_back);
            engine.retry_while(&handle.key.lock, &mut Tries::default(), Duration::ZERO, has_time, send).await
        };
        giving_back.await.unwrap_or_else(|error| telemetry::not_given_back(handle.key.lock.name(), &error));
        lock
    }

    pub(super) async fn keep_giving_back(self) {
        drop(self.without_claim().await);
    }
}

impl Claim {
    /// Frees the key, since the work had no effect. It waits for one request timeout at most, so that a prompt retry finds
    /// the key free.
    pub(super) async fn give_back(self) {
        let engine = self.handle.engine.clone();
        let limit = engine.settings.request_timeout;
        finish(engine, limit, self.without_claim().then(|guard| guard.release()).map(drop).boxed()).await;
    }

    /// Leaves the claim in place. It waits for the release, so that a prompt retry finds the work interrupted.
    pub(super) async fn interrupt(self) {
        let _ = self.lock.release().await;
    }

    /// Stores the work's result, and waits for that for one request timeout at most. If the store takes small writes but
    /// refuses `record`, it is given `if_refused`.
    pub(super) async fn store(self, record: Record, if_refused: Record, keep_for: Duration) {
        let (engine, worker) = (self.handle.engine.clone(), self.lock.raw.first.id());
        let record = ResultRecord { record, keep_for };
        let limit = engine.settings.request_timeout + extra_time_for(record.size());
        let may_release = may_release(&self.lock, limit);
        let step = StoreAndRelease { worker, record, may_release, may_open_a_connection: true };
        let first_try = self.handle.records().map(|records| records.run(&self.handle.key, &step));
        let storing = async move {
            match async { first_try?.await }.await {
                Ok(Stored::AndReleased) => self.lock.raw.first.mark_released(),
                stored => {
                    let outcome = Box::pin(self.keep_storing(step, if_refused, stored)).await;
                    outcome.unwrap_or_else(|error| telemetry::not_recorded(self.handle.key.lock.name(), &error));
                }
            }
        };
        finish(engine, limit, storing.boxed()).await;
    }

    /// `first` is the outcome of the first try.
    async fn keep_storing(
        &self,
        mut step: StoreAndRelease<ResultRecord>,
        if_refused: Record,
        first: Result<Stored>,
    ) -> Result<()> {
        step.may_release = false;
        let mut first = Some(future::ready(first).boxed());
        let (engine, records, key) = (&self.handle.engine, self.handle.records()?, &self.handle.key);
        let (began, mut refusals) = (Instant::now(), 0);
        let has_time = || has_time(engine, began, self.lock.is_held());
        loop {
            let error = match first.take().unwrap_or_else(|| records.run(key, &step)).await {
                Ok(Stored::Yes | Stored::AndReleased) => return Ok(()),
                Ok(Stored::Refused) => return Err(Error::new(ErrorKind::Lost, "another worker has taken over")),
                Err(error) => error,
            };
            // The error does not tell a refused result from an outage, since a server may just hang up on it.
            if step.record.record != if_refused && !error.is_unconfirmed && records.run(key, &Probe).await.is_ok() {
                // A server that has too many clients refuses the new connection, and not the result.
                if !error.may_have_run() && std::mem::take(&mut step.may_open_a_connection) {
                    continue;
                }
                refusals += 1;
                if refusals == MAX_REFUSALS {
                    telemetry::not_recorded(key.lock.name(), &error);
                    step.record.record = if_refused.clone();
                }
                continue;
            }
            if !error.is_transient() || !has_time() {
                return Err(error);
            }
            // During an outage only a probe is sent over and over, and not a result that may be large.
            refusals = 0;
            sleep(engine.random.jittered(MAX_RETRY_PAUSE / 4)).await;
            let probe = |_: &Tries| records.run(key, &Probe);
            engine.retry_while(&key.lock, &mut Tries::default(), Duration::ZERO, has_time, probe).await?;
        }
    }
}
