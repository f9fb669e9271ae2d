//! A job that runs once in each period, and works out its ticks itself.

use std::fmt::Display;
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep};

use super::{Job, TickOutcome};
use crate::base::error::{ErrorKind, Result};
use crate::base::{limits, telemetry};
use crate::handles::lease::Lease;
use crate::recipes::handle::DAY;

const PERIODS: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(10)..=Duration::from_secs(366 * DAY.as_secs());
/// The pause before a tick that Redis did not answer is offered again.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// What the work of [`Job::run_every`] may give: `()`, or a `Result` whose error is logged.
pub trait JobOutput {
    /// The error, if the work has failed.
    fn error(&self) -> Option<&dyn Display>;
}

impl JobOutput for () {
    fn error(&self) -> Option<&dyn Display> {
        None
    }
}

impl<T, E: Display> JobOutput for Result<T, E> {
    fn error(&self) -> Option<&dyn Display> {
        self.as_ref().err().map(|error| error as &dyn Display)
    }
}

impl Job {
    /// Runs `work` once in each period, on whichever replica is first, until the client shuts down. Every replica makes this
    /// same call.
    ///
    /// Periods are counted from 1970 in UTC, and last from 10 ms to 366 days, in whole milliseconds. The present one is offered
    /// at once, so a period that began while no replica was up still runs. Each is a [tick](Self::run_tick) of this job. One
    /// that Redis does not answer is offered again until the next is due. An `Err` from the work and a lost lease are logged as
    /// warnings, and the next period runs as usual. If this is cancelled, work that is running is dropped.
    ///
    /// ```
    /// # async fn send_report() -> std::io::Result<()> { Ok(()) }
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// # tokio::spawn({ let client = client.clone(); async move { client.shutdown().await } });
    /// let hour = std::time::Duration::from_secs(3600);
    /// client.job("report").run_every(hour, |_lease| send_report()).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// It ends only for an error that no later period would escape, such as [`InvalidInput`](ErrorKind::InvalidInput) or
    /// [`Denied`](ErrorKind::Denied).
    pub async fn run_every<Work: Future<Output: JobOutput>>(
        &self,
        period: Duration,
        mut work: impl FnMut(Lease) -> Work,
    ) -> Result<()> {
        let mut schedule = Schedule::new(self, period)?;
        while let Some(tick) = schedule.next_tick().await {
            schedule.note(self.run_tick(tick, &mut work).await)?;
        }
        Ok(())
    }
}

/// Says which tick to offer next, and when. Times are since 1970.
pub(crate) struct Schedule {
    job: Job,
    period: Duration,
    /// The tick that was offered last.
    offered: Duration,
    /// When the schedule began, by tokio's clock and by the real one. They part only where a test has paused tokio's.
    began: (Instant, std::time::Instant),
    wake_at: Duration,
}

impl Schedule {
    pub(crate) fn new(job: &Job, period: Duration) -> Result<Self> {
        limits::check_span("the period", period, PERIODS)?;
        if !period.subsec_nanos().is_multiple_of(1_000_000) {
            return Err(crate::Error::invalid("the period must be a whole number of milliseconds"));
        }
        let began = (Instant::now(), std::time::Instant::now());
        Ok(Self { job: job.clone(), period, offered: Duration::ZERO, began, wake_at: Duration::ZERO })
    }

    /// The system's time of day, so that a correction of it counts at once, moved by as much as tokio's clock has been.
    fn now(&self) -> Duration {
        let (by_tokio, really) = (self.began.0.elapsed(), self.began.1.elapsed());
        (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + by_tokio).saturating_sub(really)
    }

    /// Waits until a tick is due. Gives `None` once the client shuts down.
    pub(crate) async fn next_tick(&mut self) -> Option<SystemTime> {
        tokio::select! {
            biased;
            () = self.job.client.closing() => return None,
            () = sleep(self.wake_at.saturating_sub(self.now())) => {}
        }
        let (now, period) = (self.now().as_millis() as u64, self.period.as_millis() as u64);
        let tick = Duration::from_millis(now - now % period);
        if !self.offered.is_zero() && tick > self.offered + self.period {
            telemetry::tick_skipped(&self.job.name);
        }
        self.offered = tick;
        Some(SystemTime::UNIX_EPOCH + tick)
    }

    /// Takes the outcome of the last tick. Fails if the schedule cannot go on.
    pub(crate) fn note(&mut self, outcome: Result<TickOutcome<impl JobOutput>>) -> Result<()> {
        self.wake_at = self.offered + self.period;
        match outcome {
            Ok(TickOutcome::Ran(output)) => {
                if let Some(error) = output.error() {
                    telemetry::tick_failed(&self.job.name, error);
                }
            }
            Ok(_) => {}
            Err(error) => match error.kind() {
                ErrorKind::Closed if self.job.client.is_closing() => {}
                ErrorKind::Lost => telemetry::tick_failed(&self.job.name, &error),
                ErrorKind::Unavailable | ErrorKind::Overloaded => {
                    telemetry::tick_failed(&self.job.name, &error);
                    self.wake_at = self.wake_at.min(self.now() + RETRY_PAUSE);
                }
                _ => return Err(error),
            },
        }
        Ok(())
    }
}
