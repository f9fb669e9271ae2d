//! Reads one round's history for broken promises. It is a pure function of the records.

mod conditions;
mod conduct;
mod exclusion;
mod facts;
mod fences;
mod progress;
mod recipes;
mod tally;

use std::fmt;

use crate::history::{Event, Record};
use facts::Facts;
pub use tally::Tally;

/// Those of `docs/reference/guarantees.md`, and then those of the recipes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    Exclusion,
    Warning,
    Fences,
    Cancellation,
    Resending,
    Progress,
    Errors,
    NoLeaks,
    Cache,
    Idempotency,
    Batcher,
    Stock,
    Election,
    Jobs,
}

#[derive(Debug)]
pub struct Violation {
    pub promise: Promise,
    pub what: String,
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub violations: Vec<Violation>,
    pub tally: Tally,
}

impl Verdict {
    fn broken(&mut self, promise: Promise, what: String) {
        self.violations.push(Violation { promise, what });
    }

    fn broken_unless(&mut self, excuse: Option<&str>, promise: Promise, what: impl FnOnce() -> String) {
        match excuse {
            Some(excuse) => self.tally.excuse(promise, excuse),
            None => self.broken(promise, what()),
        }
    }
}

/// `records` are in order of time. It fails if they are not the history of a whole round.
pub fn check(records: &[Record]) -> Result<Verdict, String> {
    let facts = Facts::gather(records)?;
    let mut verdict = Verdict { violations: Vec::new(), tally: Tally::of(&facts) };
    exclusion::check(&facts, &mut verdict);
    fences::check(&facts, &mut verdict);
    conduct::check(&facts, &mut verdict);
    progress::check(&facts, &mut verdict);
    recipes::check(&facts, &mut verdict)?;
    if facts.setup.has_released_workers {
        // Old and new clients owe each other only these. A worker that has crashed cannot show that it keeps them.
        if let Some(crash) = records.iter().find(|record| matches!(record.event, Event::Crashed(_))) {
            return Err(format!("a worker crashed: {:?}", crash.event));
        }
        verdict.violations.retain(|violation| matches!(violation.promise, Promise::Exclusion | Promise::Idempotency));
    }
    verdict.violations.sort_by_key(|violation| violation.promise);
    Ok(verdict)
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.promise, self.what)
    }
}
