//! What a database gives for a sale to be rebuilt from: the paid orders, and the adjustments.

use super::lines::{Lines, STOCK_ITEM};
use crate::base::error::Result;
use std::borrow::Borrow;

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
    pub(super) id: String,
    pub(super) buyer: String,
    pub(super) lines: Result<Lines>,
    pub(super) refunds: Vec<(String, Result<Lines>)>,
}

impl Order {
    /// The cart of this id, with the lines that were paid for, including any that have been refunded.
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

/// An [adjustment](super::Sale::adjust) as the database has it. A rebuild adds its units to those of the terms, and a repeat of
/// it changes nothing.
#[derive(Clone, Debug)]
#[must_use]
pub struct Adjustment {
    pub(super) id: String,
    pub(super) item: String,
    pub(super) units: i64,
}

impl Adjustment {
    /// The arguments are those of [`Sale::adjust`](super::Sale::adjust).
    pub fn new(adjust_id: impl Into<String>, item: impl Into<String>, units: i64) -> Self {
        Self { id: adjust_id.into(), item: item.into(), units }
    }

    /// The same for a stock.
    pub fn of_stock(adjust_id: impl Into<String>, units: i64) -> Self {
        Self::new(adjust_id, STOCK_ITEM, units)
    }
}

/// One thing that a [rebuild](super::Sale::rebuild) is given. Anything that converts to an [`Order`] converts to this, and so
/// does an [`Adjustment`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Booking {
    /// A paid order.
    Order(Order),
    /// Units that were put in or taken out.
    Adjustment(Adjustment),
}

impl<AnyOrder: Into<Order>> From<AnyOrder> for Booking {
    fn from(order: AnyOrder) -> Self {
        Self::Order(order.into())
    }
}

impl From<Adjustment> for Booking {
    fn from(adjustment: Adjustment) -> Self {
        Self::Adjustment(adjustment)
    }
}
