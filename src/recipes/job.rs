//! Scheduled jobs: each tick is taken once, and runs never overlap.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::handle::{RecordHandle, check_keep_for, with_ttl};
use crate::base::error::{Error, Result};
use crate::base::telemetry;
use crate::engine::{MaxWaiters, Wait};
use crate::handles::client::Client;
use crate::handles::lease::Lease;
use crate::store::Tick;

/// A job that several replicas are scheduled to run, from [`Client::job`].
#[derive(Clone, Debug)]
#[must_use = "a handle does nothing until it is run"]
pub struct Job {
    client: Client,
    name: Arc<str>,
    keep_for: Option<Duration>,
    wait_for_previous: Duration,
    max_waiters: MaxWaiters,
    ttl: Option<Duration>,
}

impl Client {
    /// A job whose every tick runs at most once, on whichever replica gets there
    /// first. The name is any text of 1 to 1,024 bytes. Not on Redlock.
    pub fn job(&self, name: impl AsRef<str>) -> Job {
        Job {
            client: self.clone(),
            name: name.as_ref().into(),
            keep_for: None,
            wait_for_previous: Duration::ZERO,
            max_waiters: MaxWaiters::default(),
            ttl: None,
        }
    }
}

impl Job {
    /// How long the job's ticks are remembered after the last one was taken: 1 ms
    /// to 3,650 days. A tick that is offered later than that runs again, and a server with a
    /// `volatile-*` policy may evict the ticks sooner. By default they are kept for good, and then stay so.
    pub fn keep_for(mut self, span: Duration) -> Self {
        self.keep_for = Some(span);
        self
    }

    /// How long a tick waits for an earlier one that is still running, before it
    /// is skipped. The default is zero; `Duration::MAX` is for ever.
    pub fn wait_for_previous(mut self, wait: Duration) -> Self {
        self.wait_for_previous = wait;
        self
    }

    /// A tick that would [wait](Self::wait_for_previous) fails with [`Overloaded`](crate::ErrorKind::Overloaded) if so
    /// many already wait in this client. It stays taken. This is at least 1, and by default there is no limit.
    pub fn max_waiters(mut self, most: usize) -> Self {
        self.max_waiters = MaxWaiters(Some(most));
        self
    }

    /// The [TTL](crate::Lock::ttl) of the lock that keeps runs from overlapping:
    /// how long a runner that has died still counts as running.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(ttl);
        self
    }

    /// Runs `work` if this call is the first to offer the tick. It gives `None` if
    /// the tick was taken, or was skipped because an earlier one is still running.
    ///
    /// `scheduled` names the tick, to the millisecond. Pass the time that the
    /// schedule gives, which is the same on every replica, and never the time now.
    /// It may be a day ahead of Redis's clock at most. Ticks may come out of
    /// order, but one older than the latest thousand counts as taken.
    ///
    /// A tick is taken before it runs, and stays taken if the work fails, panics,
    /// is cancelled or dies. Work that finished gives its value, even if the release
    /// then finds the lock gone, since no other replica can have run the same tick.
    ///
    /// ```
    /// # async fn send_report() {}
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// # let midnight = std::time::SystemTime::now();
    /// if client.job("daily-report").run_tick(midnight, |_lease| send_report()).await?.is_none() {
    ///     println!("another replica has it");
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the lease ends, which drops the work;
    /// [`Overloaded`](crate::ErrorKind::Overloaded) beyond [`max_waiters`](Self::max_waiters); and [those of any
    /// request](crate::Client#errors).
    pub async fn run_tick<Work: Future>(
        &self,
        scheduled: impl Into<SystemTime>,
        work: impl FnOnce(Lease) -> Work,
    ) -> Result<Option<Work::Output>> {
        let handle = self.handle()?;
        let spec = handle.mutex(None, with_ttl(self.ttl))?;
        let _work = handle.engine.begin()?;

        // The tick first, so that the lock is busy only while a tick really runs.
        if !self.take_tick(&handle, scheduled.into()).await? {
            return Ok(None);
        }
        let Some(guard) = handle.lock(&spec, Wait::For(self.wait_for_previous)).await? else {
            telemetry::tick_skipped(&self.name);
            return Ok(None);
        };
        let output = handle.engine.gate.admit(guard.supervise(work)).await?;
        // The tick has run once, whatever the release finds. A loss is still logged and counted.
        let _ = guard.release().await;
        Ok(Some(output))
    }

    /// Only takes the tick. It is for the command, which runs under a lock of its own.
    #[cfg(feature = "cli")]
    #[doc(hidden)]
    #[allow(clippy::missing_errors_doc)]
    pub async fn claim_tick(&self, scheduled: SystemTime) -> Result<bool> {
        let handle = self.handle()?;
        let _work = handle.engine.begin()?;
        self.take_tick(&handle, scheduled).await
    }

    fn handle(&self) -> Result<RecordHandle> {
        check_keep_for(self.keep_for)?;
        RecordHandle::new(self.client.engine(), "job", &self.name)?
            .with_max_waiters(self.max_waiters)?
            .needing_records("remember a job's ticks on")
    }

    async fn take_tick(&self, handle: &RecordHandle, scheduled: SystemTime) -> Result<bool> {
        let tick = scheduled
            .duration_since(SystemTime::UNIX_EPOCH)
            .map_err(|_| Error::invalid("the scheduled time must not be before 1970"))?;
        let claim = handle.engine.new_token();
        match handle.retry(0, |records| records.take_tick(&handle.key, tick, claim, self.keep_for)).await? {
            Tick::Won => Ok(true),
            Tick::Taken => Ok(false),
            Tick::TooEarly => {
                Err(Error::invalid("the scheduled time must be no more than a day ahead of Redis's clock"))
            }
        }
    }
}
