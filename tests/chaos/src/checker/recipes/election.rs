//! A follower sees terms in order, each with the candidate that won it.

use std::collections::BTreeMap;

use super::{Event, Facts, Promise, Style, Verdict, events};

pub(super) fn check(facts: &Facts, verdict: &mut Verdict) {
    let offices = facts.calls.values().filter(|call| call.request.style == Style::Elected);
    let winners: BTreeMap<_, _> =
        offices.filter_map(|office| Some((office.fence_of(&office.request.names[0])?, office.id.0))).collect();
    let (mut highest, mut seen) = (BTreeMap::new(), 0);
    for (record, event) in events(facts) {
        let &Event::SawLeader { process, term } = event else { continue };
        let mut broken = |what: String| {
            let when = facts.clock(record.at);
            verdict.broken(Promise::Election, format!("{what}, for worker {} at {when}", record.by));
        };
        if let Some(before) = highest.insert(record.by, term).filter(|&before| before > term) {
            broken(format!("a follower saw an older term after a newer: {term} after {before}"));
        }
        // A term that no candidate heard of was won by one that was cancelled or killed.
        if let Some(&winner) = winners.get(&term) {
            seen += 1;
            if winner != process {
                broken(format!("a follower saw the wrong leader: {process} in term {term}, which {winner} won"));
            }
        }
    }
    verdict.tally.judge("leaders seen", seen);
}
