//! The conditions under which the promises are made. Every excuse that the checker accepts is here.

use std::collections::BTreeSet;
use std::time::Duration;

use super::facts::{Call, Facts};
use crate::history::{Effect, Fault, NEMESIS, Process, Style, Time};

/// How long the clients may take to recover from a fault, or the locks of the dead to expire.
const AFTERMATH: Duration = Duration::from_secs(2);
/// What a spoilt network has held up arrives within this time of its repair.
const LATE_ARRIVALS: Duration = Duration::from_millis(250);

impl<'a> Facts<'a> {
    /// The fault that let Redis grant `name` at `granted`, although `hold` relied on it until `until`.
    ///
    /// The hold must date from before the loss, the grant from after it, and the reliance must end
    /// within one lease, since no renewal can succeed.
    pub fn forgotten(&self, hold: &Call, name: &str, granted: Time, until: Time) -> Option<&'a str> {
        let mut faults = self.faults_between(hold.origin.max(until.saturating_sub(hold.lease)), granted);
        let loss = faults.find(|&(fault, end)| {
            let is_harmless = matches!(fault.effect, Effect::Erased { .. }) && !self.erased_a_quorum(end);
            !is_harmless && self.loses(fault, end, hold, name, granted)
        });
        loss.map(|(fault, _)| fault.name.as_str())
    }

    /// Whether a server may lack `hold` on `name` at `at`, and refuse to take it back, because of a fault that ended at `end`.
    fn loses(&self, fault: &Fault, end: Time, hold: &Call, name: &str, at: Time) -> bool {
        let is_hit = |spared: &[String]| !spared.iter().any(|other| other == name);
        match &fault.effect {
            Effect::Erased { spared, .. } if !self.has_grace() => is_hit(spared),
            Effect::Erased { spared, .. } => {
                let (from, to) = self.grace_after(end);
                // A hold that is being released is not put back.
                let is_abandoned = hold.let_go.is_some_and(|let_go| let_go < to);
                is_hit(spared) && to <= at && (is_abandoned || !self.could_reclaim(hold.id.0, from, to))
            }
            Effect::Promoted { spared } => is_hit(spared) && self.setup.has_released_workers,
            _ => false,
        }
    }

    fn has_grace(&self) -> bool {
        !self.setup.restart_grace.is_zero() && self.setup.redlock_masters.is_none() && !self.setup.has_released_workers
    }

    /// The earliest that the grace can have begun and ended, after a master was `erased`.
    fn grace_after(&self, erased: Time) -> (Time, Time) {
        let outage = self.faults_between(erased, erased).find(|(fault, _)| fault.effect == Effect::Outage);
        let back = outage.map_or(erased, |(_, end)| end);
        (back, back + self.setup.restart_grace)
    }

    /// Whether the worker was running and could reach Redis for half of this grace at a stretch.
    fn could_reclaim(&self, worker: Process, from: Time, to: Time) -> bool {
        let its_own = [Effect::Paused(worker), Effect::Hindered(worker), Effect::Disconnected(worker)];
        let faults = self.faults.iter().filter(|(fault, _)| its_own.contains(&fault.effect));
        let stalls = self.stalls.iter().filter(|stall| [worker, NEMESIS].contains(&stall.0));
        let last_sign_of_life = self.records.iter().rfind(|record| record.by == worker).map_or(from, |it| it.at);
        let absences: Vec<_> = (faults.map(|&(fault, end)| (fault.since, end + LATE_ARRIVALS)))
            .chain(stalls.map(|&(_, since, until)| (since, until)))
            .chain([(last_sign_of_life, Time::MAX)])
            .collect();
        let is_clear = |start: Time| {
            let end = start.saturating_add((to - from) / 2);
            end <= to && absences.iter().all(|&(since, until)| until <= start || end <= since)
        };
        absences.iter().map(|&(_, until)| until.max(from)).chain([from]).any(is_clear)
    }

    /// The restart that a ticket was outstanding in. Nobody can reclaim a ticket, and a snapshot may bring back a spent one.
    pub fn restart_under_a_ticket(&self, resumed: &Call) -> Option<&'a str> {
        let issued = self.parent(resumed).filter(|_| resumed.request.style == Style::Resumed)?.let_go?;
        self.lost_records(issued, resumed.answered)
    }

    /// On Redlock, restarts do harm only if a majority has them within `max_ttl`.
    fn erased_a_quorum(&self, at: Time) -> bool {
        let recent = self.faults_between(at.saturating_sub(self.setup.longest_lease), at);
        let erased = recent.filter_map(|(fault, _)| match fault.effect {
            Effect::Erased { server, .. } => Some(server),
            _ => None,
        });
        erased.collect::<BTreeSet<_>>().len() > self.setup.redlock_masters.unwrap_or(1) / 2
    }

    /// With `release_on_disconnect`, a holder that is not running when its connection breaks may lose
    /// the lock unawares, once the grace is over.
    pub fn missed_a_break(&self, hold: &Call, at: Time) -> Option<&'a str> {
        let (grace, worker) = (hold.request.grace?, hold.id.0);
        // The break may come before the hold, which then trusts a subscription that is already gone.
        let mut breaks = self.faults_between(hold.origin.saturating_sub(hold.lease), at.checked_sub(grace)?);
        let missed = breaks.any(|(fault, _)| {
            let (from, to) = (fault.since, fault.since + grace / 4);
            let paused = self.faults_between(from, to).any(|(other, _)| other.effect == Effect::Paused(worker));
            fault.effect == Effect::Disconnected(worker) && (paused || !self.stalled(worker, from, to).is_zero())
        });
        missed.then_some("an unseen disconnection")
    }

    /// With `release_on_disconnect`, a holder whose pings went unanswered counts its grace from the last that was
    /// answered. That can end its lease sooner than it had been told.
    pub fn may_have_seen_a_break(&self, hold: &Call, at: Time) -> bool {
        let from = hold.origin.saturating_sub(AFTERMATH);
        let is_disturbed =
            self.faults_between(from, at).next().is_some() || !self.stalled(hold.id.0, from, at).is_zero();
        hold.request.grace.is_some() && is_disturbed
    }

    /// The fault that let a server say at `at` that it does not have `hold`. Where that does not break
    /// exclusion, the holder still has to stop.
    pub fn mislaid(&self, hold: &Call, at: Time) -> Option<&'a str> {
        // On Redlock a lease rests on a majority, which restarts long ago may have worn down.
        let mut faults = self.faults_between(hold.origin, at);
        let loss =
            faults.find(|&(fault, end)| hold.request.names.iter().any(|name| self.loses(fault, end, hold, name, at)));
        loss.map(|(fault, _)| fault.name.as_str()).or_else(|| self.missed_a_break(hold, at))
    }

    /// Whether a release that ended at `at` can only have found its hold gone, and knew that it was not the cause.
    ///
    /// One that passes the lock to a local task does not ask. One that may have run twice cannot tell. Where there is a
    /// grace, the hold may have been put back.
    pub fn must_report_a_loss(&self, hold: &Call, at: Time) -> bool {
        let Some(let_go) = hold.let_go.filter(|_| !hold.request.style.passes_locally()) else {
            return false;
        };
        let erased = self.faults_between(hold.answered, let_go).any(|(fault, end)| {
            let is_hit =
                matches!(&fault.effect, Effect::Erased { spared, .. } if !spared.contains(&hold.request.names[0]));
            is_hit && hold.answered < fault.since && end < let_go
        });
        erased
            && self.setup.redlock_masters.is_none()
            && self.setup.restart_grace.is_zero()
            && self.faults_between(let_go, at).all(|(fault, _)| fault.effect == Effect::Outage)
            && self.stalled(hold.id.0, let_go, at).is_zero()
    }

    /// For how much of this time the machine did not run the worker, or its relays.
    pub fn stalled(&self, worker: Process, from: Time, to: Time) -> Duration {
        let of = |process| {
            let stalls = self.stalls.iter().filter(|stall| stall.0 == process);
            stalls.map(|&(_, since, until)| until.min(to).saturating_sub(since.max(from))).sum::<Duration>()
        };
        of(worker).max(of(NEMESIS))
    }

    /// Whether the call had a healthy deployment and a machine that kept up.
    pub fn is_undisturbed(&self, call: &Call) -> bool {
        self.is_quiet(call.id.0, call.origin, call.answered)
    }

    pub fn is_quiet(&self, worker: Process, from: Time, to: Time) -> bool {
        self.faults_between(from.saturating_sub(AFTERMATH), to).next().is_none()
            && self.stalled(worker, from, to).is_zero()
    }

    /// The fault in this time that may have lost what a recipe had written. It counts on whichever shard it was.
    pub fn lost_records(&self, from: Time, to: Time) -> Option<&'a str> {
        let loss = self.faults_between(from, to).find(|(fault, _)| match fault.effect {
            Effect::Erased { .. } => true,
            Effect::Promoted { .. } => self.setup.has_released_workers,
            _ => false,
        });
        loss.map(|(fault, _)| fault.name.as_str())
    }

    /// The failover in this time whose old master may still have answered reads, which no replica confirms.
    pub fn had_two_masters(&self, from: Time, to: Time) -> Option<&'a str> {
        let failover = self.faults_between(from, to).find(|(fault, _)| matches!(fault.effect, Effect::Promoted { .. }));
        failover.map(|(fault, _)| fault.name.as_str())
    }
}
