//! No conflicting holds at once: neither while both say so, nor while one has been told that it is safe.

use super::facts::{Call, Facts};
use super::{Promise, Verdict};
use crate::history::{Mode, Time};

pub fn check(facts: &Facts, verdict: &mut Verdict) {
    for (name, holds) in facts.holds_by_name(|hold| hold.since) {
        let mut present: Vec<&Call> = Vec::new();
        for hold in holds {
            present.retain(|other| end(other) > hold.since);
            for &other in present.iter().filter(|other| !may_share(other.request.mode, hold.request.mode)) {
                let (granted, until) = (other.answered.max(hold.answered), end(other).min(end(hold)));
                let excuse = |victim| {
                    let loss = facts.forgotten(victim, name, granted, until);
                    // The time for which a ticket was on its way counts as part of the hold that resumed it.
                    let ticket = || facts.restart_under_a_ticket(victim).filter(|_| until <= victim.answered);
                    loss.or_else(ticket).or_else(|| facts.missed_a_break(victim, granted))
                };
                report(facts, verdict, name, &[other, hold], excuse(other).or_else(|| excuse(hold)));
            }
            present.push(hold);
            count_permits(facts, verdict, name, &present);
        }
    }
}

fn end(hold: &Call) -> Time {
    hold.protected_until().max(hold.seen.unwrap_or_default())
}

fn may_share(one: Mode, other: Mode) -> bool {
    match (one, other) {
        (Mode::Alone, _) => false,
        (Mode::Permits(_), Mode::Permits(_)) => true,
        _ => one == other,
    }
}

fn permits(hold: &Call) -> u32 {
    if let Mode::Permits(permits) = hold.request.mode { permits } else { 0 }
}

/// The last of `present` has just arrived. Only the permits that Redis may have forgotten are let off.
fn count_permits(facts: &Facts, verdict: &mut Verdict, name: &str, present: &[&Call]) {
    let newest = present[present.len() - 1];
    let too_many = |holds: &[&Call]| holds.iter().map(|hold| permits(hold)).sum::<u32>() > facts.setup.semaphore_limit;
    if permits(newest) > 0 && too_many(present) {
        let loss = |hold: &Call| facts.forgotten(hold, name, newest.since, newest.since);
        let known: Vec<_> = present.iter().copied().filter(|hold| loss(hold).is_none()).collect();
        let excuse = present.iter().find_map(|hold| loss(hold)).filter(|_| !too_many(&known));
        report(facts, verdict, name, present, excuse);
    }
}

fn report(facts: &Facts, verdict: &mut Verdict, name: &str, holds: &[&Call], excuse: Option<&str>) {
    let newest = holds[holds.len() - 1];
    let (promise, what) = match holds.iter().all(|hold| hold.seen >= Some(newest.since)) {
        true => (Promise::Exclusion, "is held by guards that conflict"),
        false => (Promise::Warning, "is granted while another guard's lease is still valid"),
    };
    verdict.broken_unless(excuse, promise, || format!("{name:?} {what}{}", facts.show(holds)));
}
