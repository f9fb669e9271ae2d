//! The paid orders from which a sale is rebuilt.

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashSet};

use super::events::{Event, EventKind};
use super::lines::{Lines, MAX_UNITS, check_text};
use super::refusal::over_refund;
use super::terms::CheckedTerms;
use crate::base::error::{Error, Result};

/// A paid order as the database has it, for [`Sale::rebuild`](super::Sale::rebuild). A tuple of an id, a buyer and lines
/// converts to one.
///
/// ```
/// use redlatch::recipes::Order;
///
/// let order = Order::new("order-1", "ada", [("shirt", 1), ("cap", 2)]).refund("refund-1", [("cap", 1)]);
/// ```
///
/// A bad value is reported by the rebuild.
#[derive(Clone, Debug)]
#[must_use]
pub struct Order {
    id: String,
    buyer: String,
    lines: Result<Lines>,
    refunds: Vec<(String, Result<Lines>)>,
}

impl Order {
    /// The cart of this id, with the lines that were paid for.
    pub fn new(
        id: impl Into<String>,
        buyer: impl Into<String>,
        lines: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<u64>)>,
    ) -> Self {
        Self { id: id.into(), buyer: buyer.into(), lines: Lines::new(lines), refunds: Vec::new() }
    }

    /// Adds a refund that the order has had. Its units are on sale again, and a repeat of it changes nothing.
    pub fn refund(
        mut self,
        refund_id: impl Into<String>,
        lines: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<u64>)>,
    ) -> Self {
        self.refunds.push((refund_id.into(), Lines::new(lines)));
        self
    }

    /// The same as [`new`](Self::new), for [`Stock::rebuild`](super::Stock::rebuild).
    pub fn of_stock(id: impl Into<String>, buyer: impl Into<String>, units: u64) -> Self {
        Self { id: id.into(), buyer: buyer.into(), lines: Lines::of_stock(units), refunds: Vec::new() }
    }

    /// The same as [`refund`](Self::refund), for an order of a stock.
    pub fn refund_of_stock(mut self, refund_id: impl Into<String>, units: u64) -> Self {
        self.refunds.push((refund_id.into(), Lines::of_stock(units)));
        self
    }
}

impl<Id, Buyer, AllLines, Item, Units> From<(Id, Buyer, AllLines)> for Order
where
    Id: Into<String>,
    Buyer: Into<String>,
    AllLines: IntoIterator<Item = (Item, Units)>,
    Item: AsRef<str>,
    Units: Borrow<u64>,
{
    fn from((id, buyer, lines): (Id, Buyer, AllLines)) -> Self {
        Self::new(id, buyer, lines)
    }
}

/// An order or a refund that has been checked. A refund follows its order.
pub(crate) struct Entry {
    pub(super) id: String,
    pub(super) buyer: String,
    pub(super) lines: Lines,
    pub(super) refund_id: Option<String>,
}

/// Adds the orders that the sale has confirmed and the database has yet to hear of, since their events will still reach it.
pub(super) fn add_undelivered(orders: &mut Vec<Order>, events: Vec<Event>) {
    let known: HashSet<&str> = orders.iter().map(|order| order.id.as_str()).collect();
    let mut undelivered = BTreeMap::new();
    for Event { kind, id, buyer, lines, .. } in events.into_iter().filter(|event| !known.contains(event.id.as_str())) {
        let lines = Ok(Lines::of_map(&lines));
        match (kind, undelivered.get_mut(&id)) {
            (EventKind::Confirmed, None) => {
                undelivered.insert(id.clone(), Order { id, buyer, lines, refunds: Vec::new() });
            }
            (EventKind::Refunded { refund_id }, Some(Order { refunds, .. }))
                if refunds.iter().all(|(known_id, _)| *known_id != refund_id) =>
            {
                refunds.push((refund_id, lines));
            }
            _ => {}
        }
    }
    orders.extend(undelivered.into_values());
}

/// Fails for the first order that the sale could not hold.
pub(super) fn check(orders: Vec<Order>, terms: &CheckedTerms) -> Result<Vec<Entry>> {
    let mut tally = Tally::default();
    for order in &orders {
        let named = |error| Error::invalid(format!("the order {:?} cannot be loaded: {error}", order.id));
        tally.add(order, terms).map_err(named)?;
    }

    let mut entries = Vec::with_capacity(orders.len());
    for Order { id, buyer, lines, refunds } in orders {
        let refunds = refunds.into_iter().map(|(refund_id, lines)| (Some(refund_id), lines));
        for (refund_id, lines) in [(None, lines)].into_iter().chain(refunds) {
            entries.push(Entry { id: id.clone(), buyer: buyer.clone(), lines: lines?, refund_id });
        }
    }
    Ok(entries)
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
