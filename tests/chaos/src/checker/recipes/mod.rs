//! The promises of the recipes. Their leases are checked with those of the locks.

mod cache;
mod election;
mod sale;
mod stock;
mod work;

use std::collections::BTreeMap;
use std::fmt::Write;

use super::conduct::STRAY_FAILURES;
use super::facts::Facts;
use super::{Promise, Verdict};
use crate::history::recipes::{Answer, Event, Request};
use crate::history::{self, CallId, Failure, Style, Time};

/// One call to a recipe.
struct Call<'a> {
    id: CallId,
    request: &'a Request,
    asked: Time,
    answer: Option<&'a Answer>,
    /// It is `Time::MAX` if there is no answer.
    answered: Time,
    /// The holds under which work was begun for it.
    runs: Vec<Run>,
}

#[derive(Clone, Copy)]
struct Run {
    hold: CallId,
    started: Time,
    is_finished: bool,
}

type Calls<'a> = BTreeMap<CallId, Call<'a>>;

impl Call<'_> {
    fn is(&self, answer: &Answer) -> bool {
        self.answer == Some(answer)
    }

    fn failure(&self) -> Option<&Failure> {
        if let Some(Answer::Failed(failure)) = self.answer { Some(failure) } else { None }
    }
}

pub fn check(facts: &Facts, verdict: &mut Verdict) -> Result<(), String> {
    let (calls, styles) = (gather(facts)?, Style::of_recipes(facts.setup));
    check_answers(facts, &calls, verdict);
    if styles.contains(&Style::Batch) {
        election::check(facts, verdict);
        work::check_batches(facts, &calls, verdict);
    }
    if styles.contains(&Style::Submission) {
        cache::check(facts, &calls, verdict);
        stock::check(facts, &calls, verdict);
        sale::check(facts, &calls, verdict);
        work::check_submissions(facts, &calls, verdict);
        work::check_ticks(facts, &calls, verdict);
    }
    Ok(())
}

fn events<'a>(facts: &Facts<'a>) -> impl Iterator<Item = (&'a history::Record, &'a Event)> {
    facts.records.iter().filter_map(|record| match &record.event {
        history::Event::Recipe(event) => Some((record, event)),
        _ => None,
    })
}

fn gather<'a>(facts: &Facts<'a>) -> Result<Calls<'a>, String> {
    let (mut calls, mut served) = (Calls::new(), BTreeMap::new());
    let unknown = |id: &CallId| format!("{id} was never asked");
    for (&history::Record { at, .. }, event) in events(facts) {
        match event {
            &Event::Asked(id, ref request) => {
                calls.insert(id, Call { id, request, asked: at, answer: None, answered: Time::MAX, runs: Vec::new() });
            }
            Event::Answered(id, answer) => {
                let call = calls.get_mut(id).ok_or_else(|| unknown(id))?;
                (call.answer, call.answered) = (Some(answer), at);
            }
            &Event::Started { hold, calls: ref ids } => {
                served.insert(hold, ids);
                for id in ids {
                    calls.get_mut(id).ok_or_else(|| unknown(id))?.runs.push(Run {
                        hold,
                        started: at,
                        is_finished: false,
                    });
                }
            }
            Event::Finished(hold) => {
                for id in *served.get(hold).ok_or_else(|| unknown(hold))? {
                    let runs = calls.get_mut(id).into_iter().flat_map(|call| &mut call.runs);
                    runs.filter(|run| run.hold == *hold).for_each(|run| run.is_finished = true);
                }
            }
            Event::SawLeader { .. } | Event::Consumed { .. } => {}
        }
    }
    Ok(calls)
}

/// Every call is answered, and fails only as a fault explains.
fn check_answers(facts: &Facts, calls: &Calls, verdict: &mut Verdict) {
    let survivors = facts.survivors();
    let mut needless = Vec::new();
    for call in calls.values() {
        if call.answer.is_none() && survivors.contains(&call.id.0) {
            verdict.broken(Promise::Progress, format!("a recipe never answered{}", show(facts, &[call])));
        }
        let Some(Failure { kind, .. }) = call.failure() else { continue };
        let is_explained = match (kind.as_str(), call.request) {
            ("Unavailable", _) => true,
            ("OutcomeUnknown", Request::Item | Request::Stock(..) | Request::Sale(..)) => true,
            // The checks of stocks and sales judge whether one had to be there, and running.
            ("NotFound" | "Stopped", Request::Stock(..) | Request::Sale(..)) => continue,
            ("Lost", Request::Read(_) | Request::Submit { .. } | Request::Tick(_)) => true,
            _ => false,
        };
        if !is_explained {
            verdict.broken(Promise::Errors, format!("no fault explains a recipe's error{}", show(facts, &[call])));
        } else if facts.is_quiet(call.id.0, call.asked, call.answered) {
            needless.push(call);
        }
    }
    if needless.len() > STRAY_FAILURES {
        let what =
            format!("{} calls to recipes failed with nothing wrong{}", needless.len(), show(facts, &needless[..3]));
        verdict.broken(Promise::Errors, what);
    }
}

/// The calls, and the faults around the last of them, each on a line of its own.
fn show(facts: &Facts, calls: &[&Call]) -> String {
    let (mut text, mut last) = (String::new(), facts.began);
    for call in calls {
        let _ = write!(text, "\n    call {} {:?}: asked {}", call.id, call.request, facts.clock(call.asked));
        for run in &call.runs {
            let _ = write!(text, ", run as {} {}", run.hold, facts.clock(run.started));
        }
        text.extend(call.answer.map(|answer| format!(", {answer:?} {}", facts.clock(call.answered))));
        last = call.answer.map_or(call.asked, |_| call.answered);
    }
    text + &facts.show_faults(last)
}
