//! Records that a submission's work has run. Without the record, a duplicate would run it again.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{self, BoxFuture, FutureExt, OptionFuture};
use tokio::time::{Instant, sleep, timeout};

use crate::base::backoff::MAX_RETRY_PAUSE;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::telemetry;
use crate::engine::Engine;
use crate::handles::guard::Guard;
use crate::recipes::handle::RecordHandle;
use crate::store::{Stored, SubmissionResult, Tries, extra_time_for};

/// A result is given up once it has failed so many times on a server that takes small writes.
const MAX_REFUSALS: u32 = 2;
/// A result is tried for so long even once its lease has ended, since a failover can take longer than that. It then reaches
/// the new master during the grace, ahead of any duplicate.
const LONGEST_FAILOVER: Duration = Duration::from_secs(180);

/// A result on its way to the store. Its guard keeps duplicates out until it is there.
pub(super) struct Recorder {
    pub(super) handle: RecordHandle,
    pub(super) guard: Guard,
    pub(super) result: SubmissionResult,
}

/// Work that the engine finishes if this is dropped first.
struct FinishOnDrop {
    engine: Arc<Engine>,
    work: Option<BoxFuture<'static, ()>>,
}

impl Drop for FinishOnDrop {
    fn drop(&mut self) {
        self.work.take().into_iter().for_each(|work| self.engine.spawn(work));
    }
}

impl Recorder {
    /// Waits for one request timeout at most. Neither that limit nor a cancellation may free the key of work that is
    /// done, so after either the storing goes on in the background.
    pub(super) async fn store(mut self) {
        let size = self.result.body.as_ref().map_or(0, |body| body.len());
        let (engine, limit) =
            (self.handle.engine.clone(), self.handle.engine.settings.request_timeout + extra_time_for(size));
        // A renewal that came just behind the release would report the lock as lost.
        self.result.may_release = self.guard.raw.first.rests_for(limit);
        let first_try = self.handle.records().map(|records| records.store_result(&self.handle.key, &self.result));
        let storing = async move {
            match async { first_try?.await }.await {
                Ok(Stored::AndReleased) => self.guard.raw.first.mark_released(),
                stored => {
                    let outcome = Box::pin(self.keep_trying(stored)).await;
                    outcome.unwrap_or_else(|error| telemetry::not_recorded(self.handle.key.lock.name(), &error));
                }
            }
        };
        let mut storing = FinishOnDrop { engine, work: Some(storing.boxed()) };
        if timeout(limit, OptionFuture::from(storing.work.as_mut())).await.is_ok() {
            storing.work = None;
        }
    }

    /// `stored` is the outcome of the first try.
    async fn keep_trying(&mut self, stored: Result<Stored>) -> Result<()> {
        let Self { handle, guard, result } = self;
        result.may_release = false;
        let mut first = Some(future::ready(stored).boxed());
        let (engine, records, key, worker) = (&handle.engine, handle.records()?, &handle.key, result.worker);
        let (began, mut refusals) = (Instant::now(), 0);
        let has_time = || {
            let limit = if guard.is_held() { engine.settings.outage_limit } else { Duration::ZERO };
            let limit = if engine.gate.is_closed() { limit } else { limit.max(LONGEST_FAILOVER) };
            began.elapsed() < limit.max(engine.settings.request_timeout)
        };
        loop {
            let kept = result.body.is_some();
            let error = match first.take().unwrap_or_else(|| records.store_result(key, result)).await {
                Ok(Stored::Yes | Stored::AndReleased) => return Ok(()),
                Ok(Stored::Refused) => return Err(Error::new(ErrorKind::Lost, "another worker has taken over")),
                // The error does not tell a refused result from an outage, since a server may just hang up on it.
                Err(error) if kept && !error.is_unconfirmed && records.probe(key, worker).await.is_ok() => {
                    refusals += 1;
                    if refusals == MAX_REFUSALS {
                        telemetry::not_recorded(key.lock.name(), &error);
                        result.body = None;
                    }
                    continue;
                }
                Err(error) => error,
            };
            if !error.is_transient() || !has_time() {
                return Err(error);
            }
            // During an outage only a probe is sent over and over, and not a result that may be large.
            refusals = 0;
            sleep(engine.random.jittered(MAX_RETRY_PAUSE / 4)).await;
            engine
                .retry_while(&key.lock, &mut Tries::default(), Duration::ZERO, has_time, |_| records.probe(key, worker))
                .await?;
        }
    }
}
