//! Waiters are served: in their turn while all is well, and in any case once the faults have stopped.
//!
//! Time in which the machine did not run a worker is not counted against it.

use std::collections::BTreeSet;
use std::time::Duration;

use super::facts::{Call, Facts};
use super::{Promise, Verdict};
use crate::history::{Answer, Event, Style, Time, Wait};

/// For the clients to reconnect, and for a restarted Redlock master to be trusted.
const RECOVERY: Duration = Duration::from_secs(5);
/// About twice the number of tasks, each of which may have been just ahead on its way to Redis.
const MAX_OVERTAKERS: usize = 40;

pub fn check(facts: &Facts, verdict: &mut Verdict) {
    check_calm(facts, verdict);
    for (name, holds) in facts.holds_by_name(|hold| hold.answered) {
        // Whatever late requests and dead waiters have left behind costs one lease.
        let first = holds.iter().find(|hold| hold.answered > facts.calm);
        if let Some(first) = first.filter(|first| is_too_long(facts, first, facts.calm, first.answered)) {
            let what = format!("{name:?} stayed blocked after the faults had stopped{}", facts.show(&[first]));
            verdict.broken(Promise::Resending, what);
        }
        if facts.setup.redlock_masters.is_none() {
            check_order(facts, verdict, name, &holds);
        }
    }
}

fn is_too_long(facts: &Facts, call: &Call, from: Time, to: Time) -> bool {
    let from = from.max(call.asked);
    to.saturating_sub(from).saturating_sub(facts.stalled(call.id.0, from, to)) > facts.setup.longest_lease + RECOVERY
}

/// The calm has a fixed amount of work. A busy machine may take long over it, but must never stand still.
fn check_calm(facts: &Facts, verdict: &mut Verdict) {
    let granted = facts.calls.values().filter(|call| call.is_granted() && call.answered > facts.calm);
    let moments: BTreeSet<_> = granted.map(|call| call.answered).chain([facts.calm]).collect();
    let survivors = facts.survivors();
    let waiters = facts.calls.values().filter(|call| call.request.wait == Wait::ForEver && call.answered > facts.calm);
    for call in waiters.filter(|call| survivors.contains(&call.id.0) && call.request.continues.is_none()) {
        let mut gaps = moments.iter().zip(moments.iter().skip(1));
        let starved = || facts.stalled(call.id.0, call.asked, call.answered) > (call.answered - call.asked) / 2;
        let what = match call.answer {
            None => "was never served",
            Some(Answer::Failed(_)) if call.asked > facts.calm && !starved() => "was turned away",
            _ if gaps.any(|(&from, &to)| is_too_long(facts, call, from, to.min(call.answered))) => {
                "waited long while nobody was served"
            }
            _ => continue,
        };
        verdict
            .broken(Promise::Progress, format!("after the faults had stopped, a call {what}{}", facts.show(&[call])));
    }
    if !facts.records.iter().any(|record| matches!(record.event, Event::Idle { .. })) {
        verdict.broken(Promise::Progress, "no worker finished after the faults had stopped".into());
    }
}

/// `holds` are in order of their grants.
fn check_order(facts: &Facts, verdict: &mut Verdict, name: &str, holds: &[&Call]) {
    let queues = |call: &Call| {
        matches!(call.request.style, Style::Fair | Style::Write | Style::Read | Style::Group | Style::Semaphore)
    };
    for (index, &waiter) in holds.iter().enumerate().filter(|(_, hold)| queues(hold)) {
        let meanwhile = holds[..index].iter().rev().take_while(|other| other.answered > waiter.asked);
        let overtakers = meanwhile.filter(|other| queues(other) && other.asked > waiter.asked).count();
        if overtakers > MAX_OVERTAKERS && facts.is_undisturbed(waiter) {
            let what = format!("{overtakers} later callers got {name:?} before a waiter{}", facts.show(&[waiter]));
            verdict.broken(Promise::Progress, what);
        }
    }
}
