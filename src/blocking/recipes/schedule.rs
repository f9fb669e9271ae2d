use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use crate::Result;
use crate::blocking::bridge::Bridge;
use crate::blocking::{Client, Guard, Lease};
use crate::recipes::{JobOutput, Leader, Schedule, TickOutcome};

wrapper!(Election, Candidate, Job);

impl Client {
    /// An office that one process holds at a time: see [`crate::Client::election`].
    pub fn election(&self, name: impl AsRef<str>) -> Election {
        Election { inner: self.inner.election(name), bridge: self.bridge.clone() }
    }

    /// A job whose every tick runs at most once: see [`crate::Client::job`].
    pub fn job(&self, name: impl AsRef<str>) -> Job {
        Job { inner: self.inner.job(name), bridge: self.bridge.clone() }
    }
}

impl Election {
    /// See [the async `candidate`](crate::recipes::Election::candidate).
    pub fn candidate(&self, id: impl AsRef<str>) -> Candidate {
        Candidate { inner: self.inner.candidate(id), bridge: self.bridge.clone() }
    }

    calls! { Election: leader() -> Option<Leader>; }
}

impl Candidate {
    options! { recipes::Candidate:
        lock_ttl(ttl: Duration);
        release_on_disconnect(grace: Duration);
        max_waiters(most: usize);
    }

    /// Waits until this candidate is the leader.
    ///
    /// # Errors
    ///
    /// As for [the async `campaign`](crate::recipes::Candidate::campaign).
    pub fn campaign(&self) -> Result<Guard> {
        Ok(Guard::new(self.bridge.call(self.inner.campaign())?, &self.bridge))
    }

    /// Takes the office if it is vacant.
    ///
    /// # Errors
    ///
    /// As for [the async `try_campaign`](crate::recipes::Candidate::try_campaign).
    pub fn try_campaign(&self) -> Result<Option<Guard>> {
        Ok(self.bridge.call(self.inner.try_campaign())?.map(|office| Guard::new(office, &self.bridge)))
    }
}

impl Job {
    options! { recipes::Job:
        keep_for(span: Duration);
        wait_for_previous(wait: Duration);
        max_waiters(most: usize);
        lock_ttl(ttl: Duration);
    }

    /// Runs `work` if this call is the first to offer the tick.
    ///
    /// # Errors
    ///
    /// As for [the async `run_tick`](crate::recipes::Job::run_tick).
    pub fn run_tick<T>(
        &self,
        scheduled: impl Into<SystemTime>,
        work: impl FnOnce(Lease) -> T,
    ) -> Result<TickOutcome<T>> {
        let (inner, scheduled, mut output) = (self.inner.clone(), scheduled.into(), None);
        let run = |lease| {
            output = Some(work(lease));
            Ok::<_, Infallible>(())
        };
        let Ok(is_skipped) = self.bridge.call_under_lease(run, async move |run| {
            let outcome = inner.run_tick(scheduled, move |lease| run.call(lease)).await?;
            Ok(Ok(matches!(outcome, TickOutcome::Skipped)))
        })?;
        Ok(output.map_or(if is_skipped { TickOutcome::Skipped } else { TickOutcome::TakenElsewhere }, TickOutcome::Ran))
    }

    /// Runs `work` once in each period, on whichever replica is first, until the client shuts down.
    ///
    /// # Errors
    ///
    /// As for [the async `run_every`](crate::recipes::Job::run_every).
    pub fn run_every<Output: JobOutput>(&self, period: Duration, mut work: impl FnMut(Lease) -> Output) -> Result<()> {
        let mut schedule = Schedule::new(&self.inner, period)?;
        while let Some((Some(tick), mut due)) = self.bridge.wait(async move { (schedule.next_tick().await, schedule) })
        {
            due.note(self.run_tick(tick, &mut work))?;
            schedule = due;
        }
        Ok(())
    }
}
