//! Work runs once: for an idempotency key, for a tick of a job, and for an item of a batch.

use std::collections::{BTreeMap, BTreeSet};

use super::{Call, Calls, Facts, Promise, Run, Verdict, show};
use crate::history::is_released_worker;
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
    let mut replayed = BTreeSet::new();
    for replay in calls.values().filter(|call| matches!(call.request, Request::Submit { .. })) {
        let Some(Answer::ResultOf(id)) = replay.answer else { continue };
        let ran = |first: &&Call| first.request == replay.request && first.runs.iter().any(|run| run.is_finished);
        if calls.get(id).filter(ran).is_none() {
            let what = "a replay is not the result of work with its key and fingerprint";
            verdict.broken(Promise::Idempotency, format!("{what}{}", show(facts, &[replay])));
        }
        replayed.insert(*id);
    }
    // Work may have its effect as soon as it starts, so nothing but the loss of its claim excuses a second start.
    for pair in by_key.values().flat_map(|runs| runs.windows(2)) {
        let ((first, _), (second, again)) = (pair[0], pair[1]);
        let is_unclaimed = facts.setup.has_released_workers && is_released_worker(first.id.0);
        let is_in_its_gap = is_unclaimed && is_in_the_gap(facts, pair[0], again);
        let loss = facts.lost_records(first.asked.min(second.asked), again.started);
        let excuse = loss.or(is_in_its_gap.then_some("an old worker's interruption"));
        let what = || format!("work ran again for one key{}", show(facts, &[first, second]));
        verdict.broken_unless(excuse, Promise::Idempotency, what);
    }
    let interruptions = check_interruptions(facts, calls, verdict);
    verdict.tally.judge("results replayed", replayed.len());
    verdict.tally.judge("interrupted keys", interruptions);
}

/// A worker of the released version makes no claim. So its work runs again if that is cut off, or if a fault keeps its result
/// from being stored within its lease.
fn is_in_the_gap(facts: &Facts, (call, run): (&Call, Run), again: Run) -> bool {
    let promised = facts.calls[&run.hold].promised;
    !run.is_finished || again.started >= promised && !facts.is_quiet(call.id.0, call.asked, promised)
}

/// A key counts as interrupted only if an earlier call's work did not finish, or if a fault came between that call and the store.
/// Gives how many calls were told so.
fn check_interruptions(facts: &Facts, calls: &Calls, verdict: &mut Verdict) -> usize {
    let refused: Vec<_> = calls.values().filter(|call| call.answer == Some(&Answer::Interrupted)).collect();
    for call in &refused {
        let may_be_the_cause = |earlier: &Call| {
            let was_cut_off = earlier.runs.iter().any(|run| !run.is_finished);
            was_cut_off || !facts.is_quiet(earlier.id.0, earlier.asked, call.answered)
        };
        let mut earlier = calls.values().filter(|other| other.request == call.request && other.asked < call.answered);
        if !earlier.any(|other| other.id != call.id && may_be_the_cause(other)) {
            let what = "a key counts as interrupted, though no work for it was";
            verdict.broken(Promise::Idempotency, format!("{what}{}", show(facts, &[call])));
        }
    }
    refused.len()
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
