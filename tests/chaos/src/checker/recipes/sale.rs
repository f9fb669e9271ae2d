//! A sale never sells a unit more than it has, nor half a cart, and its consumer hears of every change, in order.

use std::collections::{BTreeMap, BTreeSet};

use super::{Call, Calls, Facts, Promise, Time, Verdict, events, show};
use crate::history::recipes::{Answer, Change, Event, Request, STOCK_UNITS, SaleEvent, SaleStep, WRITTEN_OFF};

/// All that happened to one sale.
#[derive(Default)]
struct Sale<'a> {
    steps: Vec<(SaleStep, &'a Call<'a>)>,
    /// In the order in which consumers were given them, with repeats.
    consumed: Vec<(Time, &'a SaleEvent)>,
}

pub(super) fn check(facts: &Facts, calls: &Calls, verdict: &mut Verdict) {
    let mut sales = BTreeMap::<u64, Sale>::new();
    for call in calls.values() {
        if let Request::Sale(sale, step) = call.request {
            sales.entry(*sale).or_default().steps.push((*step, call));
        }
    }
    for (record, event) in events(facts) {
        if let Event::Consumed { sale, events } = event {
            sales.entry(*sale).or_default().consumed.extend(events.iter().map(|event| (record.at, event)));
        }
    }
    let (mut heard, mut refunds) = (0, 0);
    for (number, sale) in sales {
        let opened = sale.steps.iter().map(|(_, call)| call.asked).min().unwrap_or_default();
        for &(step, call) in &sale.steps {
            let shown = |what| format!("{what}{}", show(facts, &[call]));
            if let Some(what) = flaw_in_the_books(call) {
                verdict.broken(Promise::Stock, shown(what));
            }
            if let Some(what) = sale.problem_with(step, call) {
                let stale = facts
                    .had_two_masters(call.asked, call.answered)
                    .filter(|_| call.failure().is_some_and(|it| it.kind == "NotFound"));
                verdict
                    .broken_unless(facts.lost_records(opened, call.answered).or(stale), Promise::Stock, || shown(what));
            }
            let Some((expected, drained)) = event_of(step, call).zip(sale.drained_after(facts, call.answered)) else {
                continue;
            };
            let loss = facts.lost_records(opened, drained);
            heard += usize::from(loss.is_none());
            refunds += usize::from(loss.is_none() && expected.0 == Change::Refunded);
            if !sale.consumed.iter().any(|(_, event)| (event.change, &event.id) == (expected.0, &expected.1)) {
                verdict.broken_unless(loss, Promise::Stock, || shown("no consumer heard of a change"));
            }
        }
        if let Some((at, what)) = sale.flaw_in_the_events() {
            verdict.broken_unless(facts.lost_records(opened, at), Promise::Stock, || {
                format!("{what}, in sale {number} at {}{}", facts.clock(at), facts.show_faults(at))
            });
        }
    }
    verdict.tally.judge("changes that a consumer had to hear of", heard);
    verdict.tally.judge("refunds in a whole sale", refunds);
}

/// No loss of data excuses these, since a sale is lost or goes back in time as a whole.
fn flaw_in_the_books(call: &Call) -> Option<&'static str> {
    let Some(Answer::Books { items, .. }) = call.answer else { return None };
    let &[[put_in, reserved, sold], [other_put_in, other_reserved, other_sold]] = &items[..] else {
        return Some("a sale has lost or gained an item");
    };
    first_of([
        (
            ![STOCK_UNITS, STOCK_UNITS - WRITTEN_OFF].contains(&put_in) || other_put_in != STOCK_UNITS,
            "the units do not add up",
        ),
        (sold > put_in || other_reserved + other_sold > other_put_in, "more units were taken than there are"),
        ((reserved, sold) != (other_reserved, other_sold), "half a cart is reserved or sold"),
    ])
}

fn first_of<const COUNT: usize>(problems: [(bool, &'static str); COUNT]) -> Option<&'static str> {
    problems.into_iter().find(|&(is_there, _)| is_there).map(|(_, what)| what)
}

/// The change and the id of the event that this call's answer vouches for.
fn event_of(step: SaleStep, call: &Call) -> Option<(Change, String)> {
    let change = match (step, call.answer?) {
        (SaleStep::WriteOff, Answer::Done | Answer::Duplicate) => return Some((Change::WrittenOff, "damp".into())),
        (SaleStep::Reserve(_), Answer::Reserved) => Change::Reserved,
        (SaleStep::Change(_), Answer::Reserved) => Change::Changed,
        (SaleStep::Refund(_), Answer::Done) => Change::Refunded,
        (_, Answer::Confirmed) => Change::Confirmed,
        (_, Answer::Ended) => Change::Ended,
        _ => return None,
    };
    Some((change, step.order()?.id.to_string()))
}

impl Sale<'_> {
    /// When it was first seen, after `time`, that the consumer had had every event. A replaced master may say so too early.
    fn drained_after(&self, facts: &Facts, time: Time) -> Option<Time> {
        let shows_it = |call: &Call| matches!(call.answer, Some(Answer::Books { behind: 0, .. })) && call.asked > time;
        let calls = self.steps.iter().map(|&(_, call)| call).filter(|call| shows_it(call));
        calls.filter(|call| facts.had_two_masters(call.asked, call.answered).is_none()).map(|call| call.answered).min()
    }

    fn problem_with(&self, step: SaleStep, call: &Call) -> Option<&'static str> {
        let was_told = |answer: Answer, is_meant: &dyn Fn(SaleStep) -> bool| {
            self.steps.iter().any(|&(other, it)| is_meant(other) && it.is(&answer) && it.answered < call.asked)
        };
        let id = step.order().map(|order| order.id);
        let is_sold = id.is_some() && was_told(Answer::Confirmed, &|other| other.order().map(|order| order.id) == id);
        let kind = call.failure().map(|failure| failure.kind.as_str());
        first_of([
            (is_sold && (call.is(&Answer::Ended) || call.is(&Answer::Refused)), "a sold cart has ended"),
            (call.is(&Answer::NotFound), "a cart is gone, or no longer sold"),
            (kind == Some("Stopped"), "a sale has stopped"),
            (kind == Some("NotFound") && was_told(Answer::Done, &|other| other == SaleStep::Create), "a sale is gone"),
        ])
    }

    /// Goes through the events as a database would that ignores repeats.
    fn flaw_in_the_events(&self) -> Option<(Time, &'static str)> {
        let (mut had, mut changes) = (Vec::<&SaleEvent>::new(), BTreeSet::new());
        let (mut sold, mut put_in) = (0, STOCK_UNITS);
        for &(at, event) in &self.consumed {
            if let Some(&earlier) = had.get(event.number as usize - 1) {
                if earlier != event {
                    return Some((at, "two events have one number"));
                }
                continue;
            }
            had.push(event);
            match event.change {
                Change::Confirmed => sold += event.units[0],
                Change::Refunded => sold = sold.saturating_sub(event.units[0]),
                Change::WrittenOff => put_in = STOCK_UNITS - WRITTEN_OFF,
                _ => {}
            }
            let flaw = first_of([
                (event.number != had.len() as u64, "an event was skipped"),
                (!changes.insert((event.change, &event.id)), "one change has two events"),
                (event.units[0] != event.units[1], "an event has half a cart"),
                (sold > put_in, "more units were sold than there are"),
            ]);
            if let Some(what) = flaw {
                return Some((at, what));
            }
        }
        None
    }
}
