//! No read that starts after a change has returned gets an older value, or, with `local_for`, none that starts so much later.

use std::collections::BTreeMap;

use super::{Call, Calls, Facts, Promise, Time, Verdict, show};
use crate::history::recipes::{Answer, CacheKey, LOCAL_FOR, Origin, Request};

pub(super) fn check(facts: &Facts, calls: &Calls, verdict: &mut Verdict) {
    let mut changes = BTreeMap::<_, Vec<_>>::new();
    for call in calls.values().filter(|call| call.is(&Answer::Done)) {
        if let Request::Invalidate(key) | Request::Set(key) = call.request {
            changes.entry(*key).or_default().push(call);
        }
    }
    let mut reads = 0;
    for read in calls.values() {
        let (Request::Read(keys), Some(Answer::Values(origins))) = (read.request, read.answer) else { continue };
        for (&key, &origin) in keys.iter().zip(origins) {
            let Some(written) = written_by(calls, key, origin) else {
                verdict.broken(Promise::Cache, format!("a read got another key's value{}", show(facts, &[read])));
                continue;
            };
            let binding = changes.get(&key).into_iter().flatten().filter(|change| binds(key, change, read));
            let Some(change) = binding.max_by_key(|change| change.asked) else { continue };
            reads += 1;
            if written < change.asked {
                let excuse = facts.had_two_masters(read.asked.saturating_sub(allowance(key)), read.answered);
                let what = || format!("a read got a value from before a change{}", show(facts, &[change, read]));
                verdict.broken_unless(excuse.or(facts.lost_records(change.asked, read.answered)), Promise::Cache, what);
            }
        }
    }
    verdict.tally.judge("reads after a change", reads);
}

fn allowance(key: CacheKey) -> Time {
    if key.has_local_copies() { LOCAL_FOR } else { Time::ZERO }
}

/// Whether the read must show the change. A client's own changes show at once, even in its local copies.
fn binds(key: CacheKey, change: &Call, read: &Call) -> bool {
    change.answered + if change.id.0 == read.id.0 { Time::ZERO } else { allowance(key) } < read.asked
}

/// A change that began after this time is newer than the value. A `set` that did not succeed may land at any time.
fn written_by(calls: &Calls, key: CacheKey, origin: Origin) -> Option<Time> {
    match origin {
        Origin::Loaded(at) => Some(at),
        Origin::Set(id) => {
            let set = calls.get(&id).filter(|set| *set.request == Request::Set(key))?;
            Some(if set.is(&Answer::Done) { set.answered } else { Time::MAX })
        }
    }
}
