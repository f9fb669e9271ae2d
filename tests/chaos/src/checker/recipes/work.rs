//! Work runs once: for an idempotency key, for a tick of a job, and for an item of a batch.

use std::collections::BTreeMap;

use super::{Call, Calls, Facts, Promise, Run, Verdict, show};
use crate::history::recipes::{Answer, Request};

/// The runs of the calls that have a key, by key and in order of time.
fn runs_by_key<'a>(calls: &'a Calls, key: fn(&Request) -> Option<u64>) -> BTreeMap<u64, Vec<(&'a Call<'a>, Run)>> {
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for (key, call) in calls.values().filter_map(|call| Some((key(call.request)?, call))) {
        by_key.entry(key).or_default().extend(call.runs.iter().map(|&run| (call, run)));
    }
    by_key.values_mut().for_each(|runs| runs.sort_by_key(|(_, run)| run.started));
    by_key
}

pub(super) fn check_ticks(facts: &Facts, calls: &Calls, verdict: &mut Verdict) {
    let ticks = runs_by_key(calls, |request| if let Request::Tick(tick) = request { Some(*tick) } else { None });
    for pair in ticks.values().flat_map(|runs| runs.windows(2)) {
        let ((first, _), (second, run)) = (pair[0], pair[1]);
        let what = || format!("a tick ran twice{}", show(facts, &[first, second]));
        verdict.broken_unless(facts.lost_records(first.asked.min(second.asked), run.started), Promise::Jobs, what);
    }
    verdict.tally.judge("ticks that ran", ticks.values().filter(|runs| !runs.is_empty()).count());
}

pub(super) fn check_submissions(facts: &Facts, calls: &Calls, verdict: &mut Verdict) {
    let by_key =
        runs_by_key(calls, |request| if let Request::Submit { key, .. } = request { Some(*key) } else { None });
    let mut first_replays = BTreeMap::new();
    for replay in calls.values().filter(|call| matches!(call.request, Request::Submit { .. })) {
        let Some(Answer::ResultOf(id)) = replay.answer else { continue };
        let ran = |first: &&Call| first.request == replay.request && first.runs.iter().any(|run| run.is_finished);
        if calls.get(id).filter(ran).is_none() {
            let what = "a replay is not the result of work with its key and fingerprint";
            verdict.broken(Promise::Idempotency, format!("{what}{}", show(facts, &[replay])));
        }
        let earliest = first_replays.entry(*id).or_insert(replay.answered);
        *earliest = replay.answered.min(*earliest);
    }
    for runs in by_key.values() {
        for (at, &(first, run)) in runs.iter().enumerate().filter(|(_, (_, run))| run.is_finished) {
            let Some(&(second, again)) = runs.get(at + 1) else { continue };
            // The documented gap is a lease that ends between the effect and its record.
            let lease = &facts.calls[&run.hold];
            let is_in_the_gap = again.started >= lease.promised
                && !facts.is_quiet(first.id.0, first.asked, lease.promised)
                && first_replays.get(&first.id).is_none_or(|&replayed| replayed > second.asked);
            let excuse = is_in_the_gap.then_some("an unrecorded effect");
            let loss = facts.lost_records(first.asked.min(second.asked), again.started);
            let what = || format!("work ran again after its effect{}", show(facts, &[first, second]));
            verdict.broken_unless(loss.or(excuse), Promise::Idempotency, what);
        }
    }
    verdict.tally.judge("results replayed", first_replays.len());
}

pub(super) fn check_batches(facts: &Facts, calls: &Calls, verdict: &mut Verdict) {
    let mut results = 0;
    for call in calls.values().filter(|call| *call.request == Request::Item) {
        let what = match (call.answer, &call.runs[..]) {
            (_, [_, _, ..]) => "an item was given to the work twice",
            (Some(Answer::ResultOf(item)), _) if *item != call.id => "a caller got another item's result",
            (Some(Answer::ResultOf(_)), [Run { is_finished: true, .. }]) => {
                results += 1;
                continue;
            }
            (Some(Answer::ResultOf(_)), _) => "a caller got a result that no work gave",
            (Some(Answer::Failed(failure)), [_]) if failure.kind != "OutcomeUnknown" => {
                "an error says that the work has not seen an item, but it has"
            }
            _ => continue,
        };
        verdict.broken(Promise::Batcher, format!("{what}{}", show(facts, &[call])));
    }
    verdict.tally.judge("items answered", results);
}
