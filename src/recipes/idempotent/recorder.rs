//! Records that a submission's work has run. Without the record, a duplicate would run it again.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::base::backoff::MAX_RETRY_PAUSE;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::telemetry;
use crate::handles::guard::Guard;
use crate::recipes::handle::RecordHandle;
use crate::store::{Found, SubmissionResult, Tries, Unconfirmed, extra_time_for};

/// A result is given up once it has failed so many times on a server that takes small writes.
const MAX_REFUSALS: u32 = 2;

/// A result on its way to the store. Its guard keeps duplicates out until it is there.
pub(super) struct Recorder {
    pub(super) handle: RecordHandle,
    pub(super) guard: Guard,
    pub(super) result: SubmissionResult,
}

impl Recorder {
    /// Waits for one request timeout at most. The storing is done on a task of its own, since neither
    /// that limit nor a cancellation may free the key of work that is done.
    pub(super) async fn store(mut self) {
        let size = self.result.body.as_ref().map_or(0, |body| body.len());
        let limit = self.handle.engine.settings.request_timeout + extra_time_for(size);
        let storing = async move {
            if let Err(error) = self.keep_trying().await {
                telemetry::not_recorded(self.handle.key.lock.name(), &error);
            }
        };
        let _ = timeout(limit, tokio::spawn(storing)).await;
    }

    async fn keep_trying(&mut self) -> Result<()> {
        let Self { handle, guard, result } = self;
        let (engine, records, key, worker) = (&handle.engine, handle.records()?, &handle.key, result.worker);
        let (began, mut refusals) = (Instant::now(), 0);
        let has_time = || {
            let limit = if guard.is_held() { engine.settings.outage_limit } else { Duration::ZERO };
            began.elapsed() < limit.max(engine.settings.request_timeout)
        };
        loop {
            let kept = result.body.is_some();
            let error = match records.store_result(key, result).await {
                Ok(Found::Held) => {
                    match handle.confirm(Unconfirmed::Submission { fingerprint: &result.fingerprint, kept }).await {
                        Ok(()) => return Ok(()),
                        Err(error) => error,
                    }
                }
                Ok(Found::Gone) => return Err(Error::new(ErrorKind::Lost, "another worker has taken over")),
                // The error does not tell a refused result from an outage, since a server may just hang up on it.
                Err(error) if kept && records.probe(key, worker).await.is_ok() => {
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
