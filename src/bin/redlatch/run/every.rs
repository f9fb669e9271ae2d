//! `run --every`: each period is one tick of a job, so it runs once however many machines call for it.

use std::io::{self, IsTerminal};
use std::pin::pin;
use std::time::{Duration, SystemTime};

use redlatch::Lease;
use tokio::sync::oneshot;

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
    pub(super) async fn once_in(mut self, period: Duration) -> Result<Ending, Failure> {
        if !PERIODS.contains(&period) {
            return Err(Failure::new(exit::USAGE, "--every must be from 1s to 366d"));
        }
        let (args, tick) = (self.args, tick_at(SystemTime::now(), period));
        let job = self.client.job(&args.name).ttl(args.ttl).keep_for(32 * DAY + period);
        let job = job.wait_for_previous(args.wait.unwrap_or_default());
        // The job drops its work when the lock is lost, but the command must be stopped in good order. So the work only
        // keeps the lock, and the command is supervised beside it.
        let ((grant, granted), (finish, finished)) = (oneshot::channel(), oneshot::channel::<()>());
        let mut holding = pin!(job.offer_tick(tick, async |lease| {
            let _ = grant.send(lease);
            let _ = finished.await;
        }));
        let lease: Lease = tokio::select! {
            biased;
            signal = self.signals.request_to_end() => return Ok(Ending::by(signal)),
            outcome = &mut holding => return Ok(self.passed_over(outcome?.is_some()).await),
            Ok(lease) = granted => lease,
        };
        let command = async {
            let _finish = finish;
            // A lock that was handed over starts on a short lease, which is being extended.
            while lease.is_held() && lease.valid_for() < args.ttl / 2 {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            if !lease.is_held() {
                return Err(Failure::new(
                    exit::LOST,
                    format!("the lock {:?} was lost before the command began", args.name),
                ));
            }
            let fence = lease.fence();
            self.supervise(lease, Some(fence)).await
        };
        tokio::join!(command, holding).0
    }

    /// That another machine has this period is no failure. That the run of an earlier one is still going is.
    async fn passed_over(&self, was_skipped: bool) -> Ending {
        if was_skipped {
            return self.busy(&format!("__redlatch:job:{}", self.args.name)).await;
        } else if io::stderr().is_terminal() {
            complain(format!("{:?} has been taken for this period", self.args.name));
        }
        Ending::Exited(0)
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
