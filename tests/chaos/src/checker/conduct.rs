//! What each guard, answer and key must be like, whatever the others do.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::facts::{Call, Facts};
use super::{Promise, Verdict};
use crate::history::{Answer, Event, Failure, Record, Step, Style, Wait};

/// An idle worker needs a fraction of this, however many names it has used.
const MAX_IDLE_BYTES: usize = 2 << 20;
/// A call that took longer may have been sent again, and have met its own first copy.
const PROMPT: Duration = Duration::from_millis(100);
/// A thread that the machine starves unnoticed can fail a few calls.
pub const STRAY_FAILURES: usize = 12;
/// What a key has in its name if it has no expiry: it is the marker of a server's run, a job, a stock, a sale, or one of the
/// 1,024 marks of the cache's families that have been cleared.
const KEPT_FOR_GOOD: [&str; 8] =
    ["}:run", "}:cleared:", "}:job:", "}:stock:", "}:expiry:stock:", "}:sale:", "}:expiry:sale:", "}:events:sale:"];
/// These have none on a server that evicts: the copies of locks, the index of deadlines, fence counters and submissions.
const KEPT_FROM_EVICTION: [&str; 4] = ["}:copies", "}:deadlines", "}:fence", "}:idempotent:"];

pub fn check(facts: &Facts, verdict: &mut Verdict) {
    let mut ended = BTreeSet::new();
    for record in facts.records {
        match record.event {
            Event::Over(id) | Event::LettingGo(id) => drop(ended.insert(id)),
            Event::Held(id, _) if ended.contains(&id) => {
                let what = format!("a lease is held after its end{}", facts.show(&[&facts.calls[&id]]));
                verdict.broken(Promise::Warning, what);
            }
            _ => check_record(facts, verdict, record),
        }
    }
    facts.calls.values().for_each(|call| check_answer(facts, verdict, call));
    check_tickets(facts, verdict);

    let failed = |call: &&Call| matches!(call.answer, Some(Answer::Failed(_))) && call.request.continues.is_none();
    let needless: Vec<_> = facts.calls.values().filter(failed).filter(|call| facts.is_undisturbed(call)).collect();
    if needless.len() > STRAY_FAILURES {
        let what = format!("{} calls failed with nothing wrong{}", needless.len(), facts.show(&needless[..3]));
        verdict.broken(Promise::Errors, what);
    }
}

fn check_record(facts: &Facts, verdict: &mut Verdict, Record { at, by, event }: &Record) {
    let show = |id| facts.show(&[&facts.calls[id]]);
    match event {
        Event::Overslept(id) => verdict.broken(Promise::Warning, format!("lost() did not wake{}", show(id))),
        Event::Refused(id) => {
            let what = || format!("Redis no longer had the hold of a live guard at {}{}", facts.clock(*at), show(id));
            verdict.broken_unless(facts.mislaid(&facts.calls[id], *at), Promise::Cancellation, what);
        }
        Event::StepFailed(id, step, Failure { kind, message }) => {
            let what = || format!("{step:?} failed as {kind} at {}: {message}{}", facts.clock(*at), show(id));
            match kind.as_str() {
                "Lost"
                    if message.ends_with("its lease ran out") && facts.may_have_seen_a_break(&facts.calls[id], *at) => {
                }
                // Most likely a release that ran twice, and took its own work for a loss.
                "Lost" if *step == Step::Release && *at < facts.calls[id].promised => {
                    verdict.broken_unless(facts.mislaid(&facts.calls[id], *at), Promise::Resending, what);
                }
                "Lost" | "Unavailable" => {}
                _ => verdict.broken(Promise::Errors, what()),
            }
        }
        Event::Released(id) if facts.must_report_a_loss(&facts.calls[id], *at) => {
            verdict.broken(Promise::Warning, format!("a release hid that the hold had been erased{}", show(id)));
        }
        Event::Crashed(how) => verdict.broken(Promise::Errors, format!("a worker crashed: {how}")),
        Event::Key { name, expires: false } if !may_lack_an_expiry(facts, name) => {
            verdict.broken(Promise::NoLeaks, format!("{name:?} has no expiry"));
        }
        Event::Key { name, .. } if !name.starts_with(&facts.setup.prefix) => {
            verdict.broken(Promise::NoLeaks, format!("{name:?} is outside the prefix"));
        }
        Event::Idle { bytes: Some(bytes) } if *bytes > MAX_IDLE_BYTES => {
            verdict.broken(Promise::NoLeaks, format!("worker {by} keeps {bytes} bytes with no lock in use"));
        }
        Event::Leftover(key) => {
            verdict.broken(Promise::Cancellation, format!("{key:?} is kept alive with no guard or waiter"));
        }
        _ => {}
    }
}

fn may_lack_an_expiry(facts: &Facts, key: &str) -> bool {
    let is_among = |parts: &[&str]| parts.iter().any(|part| key.contains(part));
    is_among(&KEPT_FOR_GOOD) || facts.setup.evicts && is_among(&KEPT_FROM_EVICTION)
}

fn check_answer(facts: &Facts, verdict: &mut Verdict, call: &Call) {
    let took = call.answered - call.asked;
    let what = match (call.answer, call.request.wait) {
        (Some(Answer::Failed(Failure { kind, message })), _) => match kind.as_str() {
            _ if message.is_empty() => "an error does not give its cause",
            "Unavailable" => return,
            "Lost" if call.request.continues.is_some() => return,
            _ => "an error is of a kind that no fault explains",
        },
        (Some(Answer::Busy), Wait::For(wait)) if took < wait => "a call gave up before its time",
        (Some(Answer::Busy), _)
            if call.request.style == Style::Unique && took < PROMPT && facts.is_undisturbed(call) =>
        {
            "a name that nobody else uses was busy"
        }
        _ => return,
    };
    verdict.broken(Promise::Errors, format!("{what}{}", facts.show(&[call])));
}

fn check_tickets(facts: &Facts, verdict: &mut Verdict) {
    let mut used = BTreeMap::new();
    for call in facts.calls.values().filter(|call| call.is_granted()) {
        if let Some(other) = call.request.continues.and_then(|ticket| used.insert(ticket, call)) {
            let restart = facts.restart_under_a_ticket(other).or_else(|| facts.restart_under_a_ticket(call));
            let what = || format!("a ticket worked twice{}", facts.show(&[other, call]));
            verdict.broken_unless(restart, Promise::Resending, what);
        }
    }
}
