//! How much a run has exercised.

use std::collections::BTreeMap;
use std::fmt;

use super::Promise;
use super::facts::Facts;
use crate::history::{Answer, Event, Style};

const HANDED_OVER: &str = "passed on locally";
const MIN_HOLDS: usize = 20;

type Counts = BTreeMap<String, usize>;

#[derive(Debug, Default)]
pub struct Tally {
    /// Every kind that the topology has is here, if only with a zero.
    holds: Counts,
    /// Holds that were granted between the first fault and the calm, by topology.
    amid_faults: Counts,
    outcomes: Counts,
    /// What the checks of the recipes had to judge. A zero means that one of them had nothing.
    judged: Counts,
    faults: Counts,
    excused: Counts,
}

fn count(counts: &mut Counts, what: impl Into<String>, more: usize) {
    *counts.entry(what.into()).or_default() += more;
}

impl Tally {
    pub(super) fn of(facts: &Facts) -> Self {
        let mut tally = Self::default();
        let others = [Style::Resumed, Style::Downgraded].iter().chain(Style::of_recipes(facts.setup));
        for style in Style::openers(facts.setup).into_iter().chain(others.copied()) {
            let holds = facts.holds().filter(|hold| hold.request.style == style).count();
            count(&mut tally.holds, format!("{style:?}"), holds);
        }
        let storm = facts.faults.iter().map(|(fault, _)| fault.since).min().unwrap_or(facts.calm)..facts.calm;
        let amid_faults = facts.holds().filter(|hold| storm.contains(&hold.answered)).count();
        count(&mut tally.amid_faults, &facts.setup.topology, amid_faults);
        count(&mut tally.outcomes, HANDED_OVER, 0);
        for (name, holds) in facts.holds_by_name(|hold| hold.answered) {
            // Redis issues microseconds, so the very next number comes from a reserved run.
            let passes = holds.windows(2).filter(|pair| {
                let next = pair[0].fence_of(name).map(|fence| fence + 1);
                pair[0].id.0 == pair[1].id.0 && next.is_some() && next == pair[1].fence_of(name)
            });
            count(&mut tally.outcomes, HANDED_OVER, passes.count());
        }
        for call in facts.calls.values() {
            let outcome = match call.answer {
                Some(Answer::Granted(_)) if call.let_go.is_none() => "killed holding",
                Some(Answer::Granted(_)) if call.let_go > Some(call.promised) => "outlived the lease",
                Some(Answer::Granted(_)) => "given up in time",
                Some(Answer::Busy) => "busy",
                Some(Answer::Failed(failure)) => &failure.kind,
                Some(Answer::Cancelled) => "cancelled",
                None => "killed waiting",
            };
            count(&mut tally.outcomes, outcome, 1);
        }
        let extensions = facts.records.iter().filter(|record| matches!(record.event, Event::Extending(..)));
        count(&mut tally.outcomes, "extended", extensions.count());
        facts.faults.iter().for_each(|(fault, _)| count(&mut tally.faults, &fault.name, 1));
        tally
    }

    pub(super) fn excuse(&mut self, promise: Promise, excuse: &str) {
        let what = match promise {
            Promise::Exclusion | Promise::Warning => "overlap",
            Promise::Fences => "fence out of order",
            Promise::Cache => "stale read",
            Promise::Idempotency => "second submission",
            Promise::Stock => "wrong stock",
            Promise::Jobs => "second tick",
            _ => "hold gone",
        };
        count(&mut self.excused, format!("{what} after {excuse}"), 1);
    }

    pub(super) fn judge(&mut self, what: &str, more: usize) {
        count(&mut self.judged, what, more);
    }

    pub fn add(&mut self, other: Self) {
        let Self { holds, amid_faults, outcomes, judged, faults, excused } = self;
        let theirs = [other.holds, other.amid_faults, other.outcomes, other.judged, other.faults, other.excused];
        for (ours, theirs) in [holds, amid_faults, outcomes, judged, faults, excused].into_iter().zip(theirs) {
            theirs.into_iter().for_each(|(what, more)| count(ours, what, more));
        }
    }

    /// Why the run proves too little, if it does.
    pub fn gaps(&self) -> Vec<String> {
        let kinds = self.holds.iter().chain(self.outcomes.get_key_value(HANDED_OVER));
        let missing = kinds.filter(|&(_, &count)| count == 0).map(|(kind, _)| format!("no hold was {kind}"));
        let idle = self.amid_faults.iter().filter(|&(_, &count)| count < MIN_HOLDS);
        let unused =
            self.judged.iter().filter(|&(_, &count)| count == 0).map(|(what, _)| format!("there were no {what}"));
        missing
            .chain(unused)
            .chain(idle.map(|(topology, count)| format!("{topology} had only {count} holds amid faults")))
            .collect()
    }

    pub fn excused_overlaps(&self) -> usize {
        self.excused.iter().filter(|(what, _)| what.starts_with("overlap")).map(|(_, count)| count).sum()
    }

    pub fn summary(&self) -> String {
        let (holds, faults): (usize, usize) = (self.holds.values().sum(), self.faults.values().sum());
        format!("{holds} holds, {faults} faults, {} excused overlaps", self.excused_overlaps())
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { holds, amid_faults, outcomes, judged, faults, excused } = self;
        for (title, counts) in [
            ("holds", holds),
            ("amid faults", amid_faults),
            ("calls", outcomes),
            ("recipes", judged),
            ("faults", faults),
            ("excused", excused),
        ] {
            let counts: Vec<_> = counts.iter().map(|(what, count)| format!("{what} {count}")).collect();
            writeln!(f, "{title}: {}", if counts.is_empty() { "none".into() } else { counts.join(", ") })?;
        }
        write!(f, "in all: {}", self.summary())
    }
}
