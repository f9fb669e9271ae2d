//! The conditions under which the promises are made. Every excuse that the checker accepts is here.

use std::collections::BTreeSet;
use std::time::Duration;

use super::facts::{Call, Facts};
use super::history::{Effect, NEMESIS, Process, Time};

/// How long the clients may take to recover from a fault, or the locks of the dead to expire.
const AFTERMATH: Duration = Duration::from_secs(2);

impl<'a> Facts<'a> {
    /// The fault that let Redis grant `name` at `granted`, although `hold` relied on it until `until`.
    ///
    /// The hold must date from before the loss, the grant from after it, and the reliance must end
    /// within one lease, since no renewal can succeed.
    pub fn forgotten(&self, hold: &Call, name: &str, granted: Time, until: Time) -> Option<&'a str> {
        let mut faults = self.faults_between(hold.origin.max(until.saturating_sub(hold.lease)), granted);
        let loss = faults.find(|&(fault, end)| match &fault.effect {
            Effect::Erased { spared, .. } => !spared.iter().any(|other| other == name) && self.erased_a_quorum(end),
            Effect::Promoted { spared } => !spared.iter().any(|other| other == name) && !self.setup.min_replicas,
            _ => false,
        });
        loss.map(|(fault, _)| fault.name.as_str())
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
        let loss = self.faults_between(hold.origin, at).find(|(fault, _)| match &fault.effect {
            Effect::Erased { spared, .. } | Effect::Promoted { spared } => {
                hold.request.names.iter().any(|name| !spared.contains(name))
            }
            _ => false,
        });
        loss.map(|(fault, _)| fault.name.as_str()).or_else(|| self.missed_a_break(hold, at))
    }

    /// Whether a release that ended at `at` can only have found its hold gone, and knew that it was not the cause.
    ///
    /// One that passes the lock to a local task does not ask. One that may have run twice cannot tell.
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
            Effect::Promoted { .. } => !self.setup.min_replicas,
            _ => false,
        });
        loss.map(|(fault, _)| fault.name.as_str())
    }

    /// The failover in this time whose old master may still have answered reads. `min_replicas` does not prevent that.
    pub fn had_two_masters(&self, from: Time, to: Time) -> Option<&'a str> {
        let failover = self.faults_between(from, to).find(|(fault, _)| matches!(fault.effect, Effect::Promoted { .. }));
        failover.map(|(fault, _)| fault.name.as_str())
    }
}
