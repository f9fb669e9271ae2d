//! Each exclusive grant of a name has a larger fence than all before it.

use super::facts::{Call, Facts};
use super::{Promise, Verdict};
use crate::history::Mode;

pub fn check(facts: &Facts, verdict: &mut Verdict) {
    for (name, holds) in facts.holds_by_name(|hold| hold.answered) {
        // In order of fence, so that those a newcomer fails to exceed are at the end.
        let mut earlier: Vec<(u64, &Call)> = Vec::new();
        for (fence, hold) in holds.into_iter().filter_map(|hold| Some((hold.fence_of(name)?, hold))) {
            if let Some(parent) = facts.parent(hold).filter(|parent| parent.fence_of(name) != Some(fence)) {
                let what = format!("a ticket for {name:?} changed its fence{}", facts.show(&[parent, hold]));
                verdict.broken(Promise::Fences, what);
            }
            let place = earlier.partition_point(|&(other, _)| other < fence);
            let rivals =
                earlier[place..].iter().filter(|&&(other, rival)| !continues(facts, hold, rival, other == fence));
            let excuses = rivals.map(|&(_, rival)| (excuse(facts, name, rival, hold), rival));
            // One without an excuse, if there is any.
            if let Some((excuse, rival)) = excuses.min_by_key(|(excuse, _)| excuse.is_some()) {
                let what = || format!("the fence of {name:?} did not rise{}", facts.show(&[rival, hold]));
                verdict.broken_unless(excuse, Promise::Fences, what);
            }
            earlier.insert(place, (fence, hold));
        }
    }
}

/// A ticket and a re-entry keep their fence. On Redlock a re-entry may get another.
fn continues(facts: &Facts, hold: &Call, earlier: &Call, same_fence: bool) -> bool {
    match hold.request.mode {
        Mode::Owner(_) if hold.request.mode == earlier.request.mode => {
            same_fence || facts.setup.redlock_masters.is_some()
        }
        _ => same_fence && hold.request.continues.is_some(),
    }
}

/// Fences follow the clock, so they rise through any loss of data. But two holds that such a loss let
/// overlap may learn of their grants in either order.
fn excuse<'a>(facts: &Facts<'a>, name: &str, earlier: &Call, hold: &Call) -> Option<&'a str> {
    let keeps_an_older_fence = hold.request.continues.is_some() || matches!(hold.request.mode, Mode::Owner(_));
    if earlier.answered < hold.origin && !keeps_an_older_fence {
        return None;
    }
    let forgotten = |victim: &Call| facts.forgotten(victim, name, hold.answered, victim.answered);
    let loss = forgotten(hold).or_else(|| forgotten(earlier)).or_else(|| facts.restart_under_a_ticket(hold));
    loss.or_else(|| facts.missed_a_break(hold, hold.answered))
}
