//! `run --every`: each period is one tick of a job, so it runs once however many machines call for it.

use std::io::{self, IsTerminal};
use std::time::{Duration, SystemTime};

use super::Session;
use super::supervisor::Ending;
use crate::exit::{self, Failure};
use crate::output::complain;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const PERIODS: std::ops::RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(366 * DAY.as_secs());

/// Cron calls on whole minutes. Periods begin half a minute before those, as far from any call as can be.
fn lead(period: Duration) -> Duration {
    (period / 2).min(Duration::from_secs(30))
}

/// The multiple of `period` since 1970 that names the period in which `now` lies.
fn tick_at(now: SystemTime, period: Duration) -> SystemTime {
    let time = (now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default() + lead(period)).as_millis();
    SystemTime::UNIX_EPOCH + Duration::from_millis((time - time % period.as_millis()) as u64)
}

impl Session<'_> {
    /// Takes the present period. Gives how the process is to end, if the command is not to run.
    pub(super) async fn take_period(&mut self, period: Duration) -> Result<Option<Ending>, Failure> {
        if !PERIODS.contains(&period) {
            return Err(Failure::new(exit::USAGE, "--every must be from 1s to 366d"));
        }
        let job = self.client.job(&self.args.name);
        let is_first = tokio::select! {
            biased;
            signal = self.signals.request_to_end() => return Ok(Some(Ending::by(signal))),
            is_first = job.claim_tick(tick_at(SystemTime::now(), period)) => is_first?,
        };
        if !is_first && io::stderr().is_terminal() {
            complain(format!("{:?} has been taken for this period", self.args.name));
        }
        // That another machine has this period is no failure.
        Ok((!is_first).then_some(Ending::Exited(0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_within_half_a_minute_of_a_whole_one_agree_and_the_next_period_differs() {
        let at = |seconds: u64| SystemTime::UNIX_EPOCH + 20_000 * DAY + Duration::from_secs(seconds);
        for minutes in [1, 5, 7, 60, 24 * 60] {
            let period = Duration::from_secs(minutes * 60);
            for call in (1..=minutes).map(|minute| minute * 60) {
                let tick = tick_at(at(call), period);
                assert_eq!([tick_at(at(call - 29), period), tick_at(at(call + 29), period)], [tick; 2]);
                assert_eq!(tick_at(at(call - 29) + period, period), tick + period);
            }
        }
    }
}
