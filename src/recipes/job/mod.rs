//! Scheduled jobs: each tick is taken once, and runs never overlap.

#[cfg(feature = "cli")]
mod period;
mod schedule;
mod steps;
mod unstarted;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

pub use self::schedule::JobOutput;
#[cfg(feature = "blocking")]
pub(crate) use self::schedule::Schedule;
use self::steps::{TakeTick, Taken};
use self::unstarted::UnstartedTick;
use super::handle::{RecordHandle, check_keep_for, with_ttl};
use crate::base::error::{Error, Result};
use crate::base::telemetry;
use crate::engine::{MaxWaiters, Spec, Wait};
use crate::handles::client::Client;
use crate::handles::guard::Guard;
use crate::handles::lease::Lease;
use crate::store::{RecordStep, Tries};

/// What became of a [tick](Job::run_tick). To drop it is worth a warning, since that would drop the work's error too:
///
/// ```compile_fail
/// #![deny(unused_must_use)]
/// async fn offer(job: redlatch::recipes::Job, time: std::time::SystemTime) -> redlatch::Result<()> {
///     job.run_tick(time, |_| async { Err::<(), _>("not sent") }).await?;
///     Ok(())
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use = "the tick may have been skipped, or its work may have failed"]
pub enum TickOutcome<T> {
    /// This call ran the work, which gave this.
    Ran(T),
    /// Another call has the tick, and is told what became of it.
    TakenElsewhere,
    /// This call had the tick, but an earlier one was still running, or its runner had only just died. Nobody will run it.
    Skipped,
}

impl<T> TickOutcome<T> {
    /// What the work gave, if this call ran it.
    #[must_use = "the work may have failed"]
    pub fn into_output(self) -> Option<T> {
        if let Self::Ran(output) = self { Some(output) } else { None }
    }
}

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
    /// many already wait in this client. Only this client can still run it. This is at least 1, and by default there is no limit.
    pub fn max_waiters(mut self, most: usize) -> Self {
        self.max_waiters = MaxWaiters(Some(most));
        self
    }

    /// The [TTL](crate::Lock::ttl) of the lock that keeps runs from overlapping:
    /// how long a runner that has died still counts as running.
    pub fn lock_ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(ttl);
        self
    }

    /// Runs `work` if this call is the first to offer the tick. For a fixed period, [`run_every`](Self::run_every) is simpler.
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
    /// If Redis stalls when it may have given this call the tick, the call waits for it, up to the
    /// [outage limit](crate::Builder::outage_limit). After an error or a cancellation before the work began, offer the tick again
    /// through the same client, which may be the only one that can still have it. A shutdown waits for a tick that is taken.
    ///
    /// ```
    /// use redlatch::recipes::TickOutcome;
    ///
    /// # async fn send_report() -> std::io::Result<()> { Ok(()) }
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let client = redlatch::Client::in_memory();
    /// # let midnight = std::time::SystemTime::now();
    /// match client.job("daily-report").run_tick(midnight, |_lease| send_report()).await? {
    ///     TickOutcome::Ran(sent) => sent?,
    ///     TickOutcome::TakenElsewhere => {}
    ///     TickOutcome::Skipped => eprintln!("yesterday's report is still being sent"),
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
    ) -> Result<TickOutcome<Work::Output>> {
        let handle = self.handle()?;
        let spec = handle.mutex(None, with_ttl(self.ttl))?;
        let _work = handle.engine.begin()?;
        let tick = scheduled.into().duration_since(SystemTime::UNIX_EPOCH);
        let tick = tick.map_err(|_| Error::invalid("the scheduled time must not be before 1970"))?;

        // The tick goes first, so that the lock is busy only while a tick really runs.
        let mut unstarted = UnstartedTick::new(&self.client, &self.name, tick);
        if !self.take_tick(&handle, tick, &unstarted).await? {
            unstarted.settle();
            return Ok(TickOutcome::TakenElsewhere);
        }
        unstarted.mark_taken();
        let guard = handle.engine.gate.admit(self.lock_for_taken_tick(&handle, &spec)).await?;
        unstarted.settle();
        let Some(guard) = guard else {
            telemetry::tick_skipped(&self.name);
            return Ok(TickOutcome::Skipped);
        };
        let output = handle.engine.gate.admit(guard.supervise(work)).await?;
        // The tick has run once, whatever the release finds. A loss is still logged and counted.
        let _ = guard.release().await;
        Ok(TickOutcome::Ran(output))
    }

    fn handle(&self) -> Result<RecordHandle> {
        check_keep_for(self.keep_for)?;
        RecordHandle::new(self.client.engine(), "job", &self.name)?
            .with_max_waiters(self.max_waiters)?
            .needing_records("remember a job's ticks on")
    }

    /// The other replicas have been told that the tick is taken, so an outage is waited out.
    async fn lock_for_taken_tick(&self, handle: &RecordHandle, spec: &Arc<Spec>) -> Result<Option<Guard>> {
        let (taken, mut least_wait) = (Instant::now(), Duration::ZERO);
        loop {
            let wait = self.wait_for_previous.saturating_sub(taken.elapsed()).max(least_wait);
            match handle.lock(spec, Wait::For(wait)).await {
                // The failed try may have taken the lock, and its release may arrive after the next try.
                Err(error) if is_worth_waiting_out(handle, &error, taken) => {
                    least_wait = handle.engine.settings.request_timeout;
                }
                guard => return guard,
            }
        }
    }

    async fn take_tick(&self, handle: &RecordHandle, tick: Duration, unstarted: &UnstartedTick) -> Result<bool> {
        for &claim in &unstarted.claims {
            if take(handle, &TakeTick { tick, claim, keep_for: self.keep_for }).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Says whether the step's claim has the tick. Once a try may have taken it, only an answer tells whether anybody will run it.
async fn take(handle: &RecordHandle, step: &(impl RecordStep<Reply = Taken> + Sync)) -> Result<bool> {
    let (began, mut tries) = (Instant::now(), Tries::default());
    loop {
        return match handle.retry_counting(&mut tries, 0, |records| records.run(&handle.key, step)).await {
            Ok(Taken::Here) => Ok(true),
            Ok(Taken::Elsewhere) => Ok(false),
            Ok(Taken::TooEarly) => {
                Err(Error::invalid("the scheduled time must be no more than a day ahead of Redis's clock"))
            }
            Err(error) if tries.may_have_run() && is_worth_waiting_out(handle, &error, began) => continue,
            Err(error) => Err(error),
        };
    }
}

fn is_worth_waiting_out(handle: &RecordHandle, error: &Error, since: Instant) -> bool {
    error.is_transient() && since.elapsed() < handle.engine.settings.outage_limit && !handle.engine.gate.is_closed()
}
