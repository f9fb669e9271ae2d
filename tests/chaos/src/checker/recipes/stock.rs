//! A stock's units add up, agree with what the buyers were told, and are never sold twice.

use std::collections::BTreeMap;

use super::{Call, Calls, Facts, Promise, Time, Verdict, show};
use crate::history::recipes::{Answer, LIMIT_PER_BUYER, Order, RESTOCK_UNITS, Request, STOCK_UNITS, StockStep};

/// When each thing first happened to an order. It is `Time::MAX` if it never did.
struct Timeline {
    reserve_asked: Time,
    confirm_asked: Time,
    cancel_asked: Time,
    told_confirmed: Time,
    told_ended: Time,
}

/// All the calls on one stock.
struct Sale<'a> {
    steps: Vec<(StockStep, &'a Call<'a>)>,
    orders: BTreeMap<Order, Timeline>,
}

pub(super) fn check(facts: &Facts, calls: &Calls, verdict: &mut Verdict) {
    let mut sales = BTreeMap::<_, Vec<_>>::new();
    for call in calls.values() {
        if let Request::Stock(sale, step) = call.request {
            sales.entry(sale).or_default().push((*step, call));
        }
    }
    let (mut counts, mut sold) = (0, 0);
    for sale in sales.into_values().map(Sale::new) {
        let opened = sale.first(|_, call| Some(call.asked));
        for &(step, call) in &sale.steps {
            let Some(answer) = call.answer else { continue };
            let shown = |what| format!("{what}{}", show(facts, &[call]));
            if sale.does_not_add_up(call) {
                verdict.broken(Promise::Stock, shown("the units do not add up to what was put in"));
            }
            let loss = facts.lost_records(opened, call.answered);
            counts += usize::from(loss.is_none() && matches!(answer, Answer::Counts { .. }));
            sold += usize::from(loss.is_none() && *answer == Answer::Confirmed);
            if let Some(what) = sale.problem_with(step, call, answer) {
                let is_read = step == StockStep::Count || call.failure().is_some();
                let stale = facts.had_two_masters(call.asked, call.answered).filter(|_| is_read);
                verdict.broken_unless(loss.or(stale), Promise::Stock, || shown(what));
            }
        }
    }
    verdict.tally.judge("counts of a whole stock", counts);
    verdict.tally.judge("confirmations in a whole stock", sold);
}

impl<'a> Sale<'a> {
    fn new(steps: Vec<(StockStep, &'a Call<'a>)>) -> Self {
        let mut sale = Self { steps, orders: BTreeMap::new() };
        for &(step, _) in &sale.steps {
            let StockStep::Reserve(order) = step else { continue };
            let asked = |wanted| sale.first(|step, call| (step == wanted).then_some(call.asked));
            let told = |answer| {
                sale.first(|step, call| (order_of(step) == Some(order) && call.is(&answer)).then_some(call.answered))
            };
            let timeline = Timeline {
                reserve_asked: asked(step),
                confirm_asked: asked(StockStep::Confirm(order)),
                cancel_asked: asked(StockStep::Cancel(order)),
                told_confirmed: told(Answer::Confirmed),
                told_ended: told(Answer::Ended),
            };
            sale.orders.insert(order, timeline);
        }
        sale
    }

    fn first(&self, time_of: impl Fn(StockStep, &Call) -> Option<Time>) -> Time {
        self.steps.iter().filter_map(|&(step, call)| time_of(step, call)).min().unwrap_or(Time::MAX)
    }

    fn units(&self, counts: impl Fn(&Order, &Timeline) -> bool) -> u64 {
        self.orders.iter().filter(|(order, timeline)| counts(order, timeline)).map(|(order, _)| order.units).sum()
    }

    /// The most that can have been put in by this time.
    fn most_units(&self, at: Time) -> u64 {
        let restocked = self.first(|step, call| (step == StockStep::Restock).then_some(call.asked));
        STOCK_UNITS + if restocked < at { RESTOCK_UNITS } else { 0 }
    }

    /// No loss of data excuses this, since a stock is lost or goes back in time as a whole.
    fn does_not_add_up(&self, call: &Call) -> bool {
        matches!(call.answer, Some(Answer::Counts { available, reserved, sold })
            if ![STOCK_UNITS, self.most_units(call.answered)].contains(&(available + reserved + sold)))
    }

    fn problem_with(&self, step: StockStep, call: &Call, answer: &Answer) -> Option<&'static str> {
        let (from, to) = (call.asked, call.answered);
        let succeeded = |wanted| self.first(|step, it| (step == wanted && it.is(&Answer::Done)).then_some(it.answered));
        let own = order_of(step).and_then(|order| Some((order, self.orders.get(&order)?)));
        let is_sold = |it: &Timeline| it.told_confirmed <= to && it.cancel_asked > to;
        let problems: &[(bool, &str)] = &match (answer, own) {
            (&Answer::Counts { available, reserved, sold }, _) => {
                let surely_sold = self.units(|_, it| it.told_confirmed < from && it.cancel_asked > to);
                let maybe_sold = self.units(|_, it| it.confirm_asked < to && it.told_ended > from);
                let maybe_held =
                    self.units(|_, it| it.reserve_asked < to && it.told_confirmed.min(it.told_ended) > from);
                let lacks_restock = succeeded(StockStep::Restock) < from && available + reserved + sold == STOCK_UNITS;
                vec![
                    (sold < surely_sold, "a confirmed order is not counted as sold"),
                    (sold > maybe_sold, "units are sold that nobody has"),
                    (reserved > maybe_held, "units are reserved that nobody has"),
                    (lacks_restock, "a restocking is gone"),
                ]
            }
            (Answer::Confirmed, Some((order, own))) => vec![
                (self.units(|_, it| is_sold(it)) > self.most_units(to), "more units were sold than were put in"),
                (
                    self.units(|other, it| other.buyer == order.buyer && is_sold(it)) > LIMIT_PER_BUYER,
                    "a buyer got more than the limit",
                ),
                (own.told_ended < from, "a reservation came back after its end"),
            ],
            (Answer::Reserved, Some((_, own))) => {
                vec![(own.told_ended < from, "a reservation came back after its end")]
            }
            (Answer::Ended, Some((_, own))) => {
                vec![(own.told_confirmed < from && own.cancel_asked > to, "a confirmed order has ended")]
            }
            // A buyer confirms only what was reserved, and never changes an order.
            (Answer::NotFound | Answer::Mismatch, _) => vec![(true, "a reservation is gone or changed")],
            (Answer::Done, _) => vec![(succeeded(step) < to, "a stock was created or restocked twice")],
            (Answer::Failed(failure), _) => {
                vec![
                    (failure.kind == "NotFound" && succeeded(StockStep::Create) < from, "a stock is gone"),
                    (failure.kind == "Stopped", "a stock has stopped"),
                ]
            }
            _ => Vec::new(),
        };
        problems.iter().find(|(is_there, _)| *is_there).map(|&(_, what)| what)
    }
}

fn order_of(step: StockStep) -> Option<Order> {
    match step {
        StockStep::Reserve(order) | StockStep::Confirm(order) | StockStep::Cancel(order) => Some(order),
        StockStep::Create | StockStep::Restock | StockStep::Count => None,
    }
}
