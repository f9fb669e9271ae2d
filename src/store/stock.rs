//! A stock of units and its reservations. Each step is atomic, and safe to repeat.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};

use super::{Found, Pending, RecordKey, Token, Written};

/// The most units that a stock can have, since Lua counts exactly only so far.
pub(crate) const MAX_UNITS: u64 = (1 << 53) - 1;

/// What has become of a reservation, or why there is none.
///
/// | Call | Gives |
/// |---|---|
/// | [`reserve`](crate::recipes::Stock::reserve) | any but `NotFound` |
/// | [`confirm`](crate::recipes::Stock::confirm) | `Confirmed`, `Expired`, `Cancelled` or `NotFound` |
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[must_use = "the buyer may not have the units"]
pub enum Reservation {
    /// The units are held for the buyer, until they are paid for or the time is up.
    Reserved,
    /// The units are sold.
    Confirmed,
    /// It was not confirmed in time, and its units have gone back.
    Expired,
    /// It was cancelled, and any units that it had have gone back.
    Cancelled,
    /// Too few units are available. Nothing is recorded, so the id may be tried again.
    SoldOut,
    /// The buyer would have more units than the limit. Nothing is recorded.
    OverLimit,
    /// The id is in use for another buyer, or for another number of units.
    Mismatch,
    /// No reservation has this id.
    NotFound,
}

/// Where the units of a stock are. Their sum is always what was put in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct StockCounts {
    /// The units that can be reserved.
    pub available: u64,
    /// The units that are held for buyers who have yet to pay.
    pub reserved: u64,
    /// The units of confirmed reservations.
    pub sold: u64,
}

/// One reservation, from [`Stock::list`](crate::recipes::Stock::list).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ListedReservation {
    /// Its id.
    pub id: String,
    /// It is empty for an id that was cancelled before it was reserved.
    pub buyer: String,
    /// It is zero for such an id.
    pub units: u64,
    /// `Reserved`, `Confirmed`, `Expired` or `Cancelled`.
    pub state: Reservation,
    /// How long it has left, while it is `Reserved`.
    pub time_left: Option<Duration>,
}

#[derive(Clone, Copy)]
pub(crate) enum StockStep<'a> {
    Reserve {
        id: &'a str,
        buyer: &'a str,
        units: u64,
        limit: Option<u64>,
        hold_for: Duration,
    },
    Confirm(&'a str),
    Cancel(&'a str),
    /// The token tells a resend of this call from another call with the same id. The step applies only to the stock
    /// that `made_by` made, so a late copy adds nothing to a later one.
    Add {
        id: &'a str,
        units: u64,
        token: Token,
        made_by: Token,
    },
    Count,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StockAnswer {
    /// For `Add`, it can only be `Mismatch`.
    Reservation(Reservation),
    /// Whether it was this call that added the units.
    Added(bool),
    /// The stock would pass [`MAX_UNITS`].
    TooMany,
    Counts(StockCounts),
    /// The answer depends on expired reservations, of which the store returns only some at each request.
    Again,
    /// There is no such stock.
    Missing,
}

pub(crate) struct StockReply {
    pub(crate) answer: StockAnswer,
    /// Nothing was available after the step.
    pub(crate) is_sold_out: bool,
}

/// Where a page of a listing starts. It means nothing to any server but the one that gave it.
#[derive(Clone, Default)]
pub(crate) struct StockCursor {
    pub(crate) position: u64,
    pub(crate) server: Option<Arc<str>>,
}

pub(crate) struct StockPage {
    pub(crate) reservations: Vec<ListedReservation>,
    pub(crate) next: Option<StockCursor>,
}

pub(crate) trait StockStore: Send + Sync {
    /// `Held` means that the call with this token made the stock, now or already.
    fn create_stock(
        &self,
        key: &RecordKey,
        units: u64,
        token: Token,
        keep_for: Option<Duration>,
    ) -> Pending<Written<Found>>;

    fn run_on_stock(&self, key: &RecordKey, step: StockStep<'_>) -> Pending<Written<StockReply>>;

    /// Gives `None` if there is no such stock.
    fn list_stock(&self, key: &RecordKey, cursor: &StockCursor) -> Pending<Option<StockPage>>;

    /// Removes the stock if `made_by` made it. Gives the maker of the stock that is there afterwards, if any is.
    fn remove_stock(&self, key: &RecordKey, made_by: Option<Token>) -> Pending<Written<Option<Token>>>;

    /// The token of the call that made the stock, if there is one. A removal that names no maker removes nothing.
    fn stock_maker(&self, key: &RecordKey) -> Pending<Option<Token>> {
        self.remove_stock(key, None).map_ok(|written| written.outcome).boxed()
    }
}
