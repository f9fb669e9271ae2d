//! Works out what a rebuilt sale is to hold, from what the database has and from the events that have yet to reach it.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::events::{Event, EventKind};
use super::lines::{Lines, MAX_UNITS, STOCK_ITEM, check_text};
use super::orders::{Adjustment, Booking, Order};
use super::refusal::over_refund;
use super::terms::{CheckedTerms, MAX_ITEMS, Offer};
use crate::base::error::{Error, Result};
use crate::base::limits;

/// One thing to load, which has been checked. A refund follows its order.
pub(crate) enum Entry {
    Order {
        id: String,
        buyer: String,
        lines: Lines,
    },
    Refund {
        id: String,
        refund_id: String,
        lines: Lines,
    },
    /// The units of the terms include it, so only its id is still to be stored.
    Adjustment(Adjustment),
}

impl Entry {
    pub(super) fn line_count(&self) -> usize {
        match self {
            Self::Order { lines, .. } | Self::Refund { lines, .. } => lines.count(),
            Self::Adjustment(_) => 1,
        }
    }
}

/// Whether a rebuild has any use for this event.
pub(super) fn outlasts_a_rebuild(event: &Event) -> bool {
    matches!(event.kind, EventKind::Confirmed | EventKind::Refunded { .. } | EventKind::Adjusted { .. })
}

/// Gives the entries, and adds the adjustments to the terms. It fails for the first booking that the sale could not hold.
pub(super) fn plan(terms: &mut CheckedTerms, bookings: Vec<Booking>, undelivered: Vec<Event>) -> Result<Vec<Entry>> {
    let (mut orders, mut adjustments) = (Vec::new(), Vec::new());
    for booking in bookings {
        match booking {
            Booking::Order(order) => orders.push(order),
            Booking::Adjustment(adjustment) => adjustments.push(adjustment),
        }
    }
    add_undelivered_adjustments(&mut adjustments, &undelivered, terms);
    adjust(terms, &adjustments)?;
    add_undelivered_orders(&mut orders, undelivered);

    let mut tally = Tally::default();
    for order in &orders {
        let named = |error| Error::invalid(format!("the order {:?} cannot be loaded: {error}", order.id));
        tally.add(order, terms).map_err(named)?;
    }
    let mut entries: Vec<_> = adjustments.into_iter().map(Entry::Adjustment).collect();
    entries.reserve(orders.len());
    for Order { id, buyer, lines, refunds } in orders {
        entries.push(Entry::Order { id: id.clone(), buyer, lines: lines? });
        for (refund_id, lines) in refunds {
            entries.push(Entry::Refund { id: id.clone(), refund_id, lines: lines? });
        }
    }
    Ok(entries)
}

/// The terms may or may not include an adjustment that the database has not named. So one that takes units out is applied, and
/// one that puts units in is not, unless the terms lack its item. Either error leaves units unsold, and never sells too many.
fn add_undelivered_adjustments(adjustments: &mut Vec<Adjustment>, undelivered: &[Event], terms: &CheckedTerms) {
    let mut ids: HashSet<String> = adjustments.iter().map(|adjustment| adjustment.id.clone()).collect();
    for event in undelivered {
        if let &EventKind::Adjusted { ref item, units } = &event.kind
            && (units < 0 || !terms.items.contains_key(item))
            && ids.insert(event.id.clone())
        {
            adjustments.push(Adjustment::new(&event.id, item, units));
        }
    }
}

fn adjust(terms: &mut CheckedTerms, adjustments: &[Adjustment]) -> Result<()> {
    let (mut ids, mut sums) = (HashSet::new(), BTreeMap::<_, i128>::new());
    let is_a_stock = terms.items.contains_key(STOCK_ITEM);
    for Adjustment { id, item, units } in adjustments {
        let named = |error| Error::invalid(format!("the adjustment {id:?} cannot be loaded: {error}"));
        check_text("its id", id)
            .and(limits::check_number("units", units.unsigned_abs(), 1..=MAX_UNITS))
            .map_err(named)?;
        if !ids.insert(id) {
            return Err(named(Error::invalid("it is given twice")));
        } else if !is_a_stock {
            check_text("an item", item).map_err(named)?;
        } else if item != STOCK_ITEM {
            return Err(named(Error::invalid("a stock has no named items")));
        }
        *sums.entry(item).or_default() += i128::from(*units);
    }
    for (item, sum) in sums {
        let offer = terms.items.entry(item.clone()).or_insert(Offer { units: 0, limit_per_buyer: None });
        offer.units = u64::try_from((i128::from(offer.units) + sum).max(0)).unwrap_or(u64::MAX);
    }
    let all_units = terms.items.values().map(|offer| u128::from(offer.units)).sum();
    limits::check_number("the units with their adjustments", all_units, 0..=u128::from(MAX_UNITS))?;
    limits::check_number("the number of items", terms.items.len(), 0..=MAX_ITEMS)
}

/// Adds what the sale has confirmed or refunded and the database does not show, since those events will still reach it.
fn add_undelivered_orders(orders: &mut Vec<Order>, undelivered: Vec<Event>) {
    let mentioned: HashSet<&str> = undelivered.iter().map(|event| event.id.as_str()).collect();
    let is_mentioned = |(_, order): &(usize, &Order)| mentioned.contains(order.id.as_str());
    let mut places: HashMap<_, _> =
        orders.iter().enumerate().filter(is_mentioned).map(|(at, order)| (order.id.clone(), at)).collect();
    for Event { kind, id, buyer, lines, .. } in undelivered {
        match (kind, places.get(&id)) {
            (EventKind::Confirmed, None) => {
                places.insert(id.clone(), orders.len());
                orders.push(Order { id, buyer, lines: Ok(Lines::of_map(&lines)), refunds: Vec::new() });
            }
            (EventKind::Refunded { refund_id }, Some(&at))
                if orders[at].refunds.iter().all(|(known, _)| *known != refund_id) =>
            {
                orders[at].refunds.push((refund_id, Ok(Lines::of_map(&lines))));
            }
            _ => {}
        }
    }
}

/// What the orders that have been checked so far have used.
#[derive(Default)]
struct Tally<'a> {
    ids: HashSet<&'a str>,
    refund_ids: HashSet<&'a str>,
    units: u64,
}

impl<'a> Tally<'a> {
    fn add(&mut self, order: &'a Order, terms: &CheckedTerms) -> Result<()> {
        check_text("id", &order.id).and(check_text("buyer", &order.buyer))?;
        let mut left = order.lines.as_ref().map_err(Error::clone)?.to_map();
        self.units = left.values().fold(self.units, |sum, &units| sum.saturating_add(units));
        if !self.ids.insert(&order.id) {
            return Err(Error::invalid("it is given twice"));
        } else if let Some(item) = left.keys().find(|item| !terms.items.contains_key(*item)) {
            return Err(Error::invalid(format!("the terms have no item {item:?}")));
        } else if self.units > MAX_UNITS {
            return Err(Error::invalid(format!("the orders have more than {MAX_UNITS} units")));
        }
        for (refund_id, lines) in &order.refunds {
            check_text("the id of a refund", refund_id)?;
            if !self.refund_ids.insert(refund_id) {
                return Err(Error::invalid(format!("the refund {refund_id:?} is given twice")));
            }
            for (item, units) in lines.as_ref().map_err(Error::clone)?.to_map() {
                let rest = left.get(&item).and_then(|had| had.checked_sub(units));
                left.insert(item.clone(), rest.ok_or_else(|| Error::invalid(over_refund(&item)))?);
            }
        }
        Ok(())
    }
}
