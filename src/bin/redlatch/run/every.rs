//! `run --every`: of the machines that call at about the same time, one runs the command.
//!
//! A call runs it unless the job last started too recently, by Redis's clock. Neither the machines' clocks nor the edge of a
//! calendar period play any part.

use std::io::{self, IsTerminal};
use std::time::Duration;

use super::supervisor::Ending;
use super::{Session, program};
use crate::exit::{self, Failure};
use crate::output::complain;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(60 * 60);
const PERIODS: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(366 * 24 * HOUR.as_secs());

/// By how much the clocks of two machines, and the times that their calls take, may differ.
fn jitter(period: Duration) -> Duration {
    (period / 2).min(MINUTE / 2)
}

/// The least time from one start to the next. It is less than the period, since the last start may have been late, and since a
/// change to summer time brings a call an hour early.
fn least_gap(period: Duration) -> Duration {
    let summer_time = if period >= 2 * HOUR { HOUR + 5 * MINUTE } else { Duration::ZERO };
    period - (period / 4).max(jitter(period)).max(summer_time)
}

impl Session<'_> {
    /// Takes the present period. Gives how the process is to end, if the command is not to run.
    pub(super) async fn take_period(&mut self, period: Duration) -> Result<Option<Ending>, Failure> {
        if !PERIODS.contains(&period) {
            return Err(Failure::new(exit::USAGE, "--every must be from 1s to 366d"));
        }
        if !self.args.connection.is_named {
            let why = "--every needs --url, REDIS_URL or REDLATCH_URL: cron passes none by itself, and with a Redis on each \
                       machine the command would run on all of them";
            return Err(Failure::new(exit::USAGE, why));
        }
        // The other machines would take this one's start for a run.
        program::check(&self.args.command[0])?;
        let job = self.client.job(&self.args.name);
        let is_first = tokio::select! {
            biased;
            signal = self.signals.request_to_end() => return Ok(Some(Ending::by(signal))),
            is_first = job.take_period(least_gap(period), period - jitter(period)) => is_first?,
        };
        if !is_first && io::stderr().is_terminal() {
            complain(format!("{:?} has already started in this period", self.args.name));
        }
        // That another machine has this period is no failure.
        Ok((!is_first).then_some(Ending::Exited(0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_is_early_by_summer_time_or_half_a_minute_runs_and_one_in_the_same_round_does_not() {
        for hours in [2, 3, 6, 12, 24, 7 * 24] {
            assert!(least_gap(hours * HOUR) < (hours - 1) * HOUR - MINUTE, "{hours}");
        }
        for period in [1, 5, 7, 60, 120, 24 * 60].map(|minutes| minutes * MINUTE) {
            assert!((period * 2 / 5..=period - MINUTE / 2).contains(&least_gap(period)), "{period:?}");
        }
    }
}
