//! What the calls on a sale or a stock give.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

/// What has become of a cart, or why a call on it changed nothing. Each call says which of these it gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[must_use = "the buyer may not have the units"]
pub enum Reservation {
    /// The units are held for the buyer, until they are paid for or the time is up.
    Reserved,
    /// The units are sold. A cart stays so when it is refunded.
    Confirmed,
    /// It was not confirmed in time, and its units have gone back.
    Expired,
    /// It was cancelled, and any units that it had have gone back.
    Cancelled,
    /// Too few units are available, so nothing is recorded and the call may be tried again. From `confirm` it is final: the
    /// cart's units were taken out of the sale before it was paid for, and the cart has ended.
    SoldOut,
    /// The buyer would have more units than a limit allows. Nothing is recorded.
    OverLimit,
    /// The id is in use for another buyer, or the cart or the refund has other lines. Nothing is changed.
    Mismatch,
    /// No cart has this id.
    NotFound,
    /// The sale has not opened yet. Nothing is recorded.
    NotOpen,
    /// The sale has closed. Nothing is recorded.
    Closed,
    /// The refund has been made, now or already, and its units are on sale again.
    Refunded,
}

impl Reservation {
    /// The outcome that spans and metrics show.
    pub(super) fn outcome(&self) -> &'static str {
        match self {
            Self::Reserved => "reserved",
            Self::Confirmed => "confirmed",
            Self::Expired => "expired",
            // "cancelled" is the outcome of a call that was dropped.
            Self::Cancelled => "withdrawn",
            Self::SoldOut => "sold_out",
            Self::OverLimit => "over_limit",
            Self::Mismatch => "mismatch",
            Self::NotFound => "not_found",
            Self::NotOpen => "not_open",
            Self::Closed => "closed",
            Self::Refunded => "refunded",
        }
    }
}

/// Where the units of an item are. `available + reserved + sold - owed` is always what was put in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct StockCounts {
    /// The units that can be reserved.
    pub available: u64,
    /// The units that are held for buyers who have yet to pay.
    pub reserved: u64,
    /// The units of confirmed carts, less those that were refunded.
    pub sold: u64,
    /// The units that were taken out while buyers held them. Units that come back pay this off before any is available.
    pub owed: u64,
}

impl StockCounts {
    pub(super) fn of(put_in: u64, reserved: u64, sold: u64) -> Self {
        let taken = reserved.saturating_add(sold);
        Self { available: put_in.saturating_sub(taken), reserved, sold, owed: taken.saturating_sub(put_in) }
    }
}

/// One cart of a [`Sale`](super::Sale).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cart {
    /// Its id.
    pub id: String,
    /// It is empty for an id that was cancelled before it was reserved.
    pub buyer: String,
    /// The units of each item, including any that have been refunded. There are none for such an id.
    pub lines: BTreeMap<String, u64>,
    /// The units of each item that have been refunded.
    pub refunded: BTreeMap<String, u64>,
    /// `Reserved`, `Confirmed`, `Expired`, `Cancelled`, or `SoldOut` if its `confirm` gave that.
    pub state: Reservation,
    /// How long it has left, while it is `Reserved`.
    pub time_left: Option<Duration>,
}

/// One reservation of a [`Stock`](super::Stock).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ListedReservation {
    /// Its id.
    pub id: String,
    /// It is empty for an id that was cancelled before it was reserved.
    pub buyer: String,
    /// Its units, including any that have been refunded. It is zero for such an id.
    pub units: u64,
    /// The units that have been refunded.
    pub refunded: u64,
    /// `Reserved`, `Confirmed`, `Expired`, `Cancelled`, or `SoldOut` if its `confirm` gave that.
    pub state: Reservation,
    /// How long it has left, while it is `Reserved`.
    pub time_left: Option<Duration>,
}

impl ListedReservation {
    pub(super) fn of(Cart { id, buyer, lines, refunded, state, time_left }: Cart) -> Self {
        Self { id, buyer, units: lines.values().sum(), refunded: refunded.values().sum(), state, time_left }
    }
}

/// A sale as a whole, from [`Sale::status`](super::Sale::status).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SaleStatus {
    /// Whether it serves calls.
    pub phase: SalePhase,
    /// Each item by its name. A stock's one item has an empty name.
    pub items: BTreeMap<String, ItemStatus>,
    /// See [`Terms::limit_per_buyer`](super::Terms::limit_per_buyer).
    pub limit_per_buyer: Option<u64>,
    /// See [`Terms::hold_for`](super::Terms::hold_for).
    pub hold_for: Duration,
    /// See [`Terms::max_hold`](super::Terms::max_hold).
    pub max_hold: Option<Duration>,
    /// See [`Terms::opens_at`](super::Terms::opens_at).
    pub opens_at: Option<SystemTime>,
    /// See [`Terms::closes_at`](super::Terms::closes_at).
    pub closes_at: Option<SystemTime>,
    /// For each consumer, how many events it has yet to finish with.
    pub behind: BTreeMap<String, u64>,
}

/// One item in a [`SaleStatus`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ItemStatus {
    /// Where its units are.
    pub counts: StockCounts,
    /// See [`Terms::item_limit`](super::Terms::item_limit).
    pub limit_per_buyer: Option<u64>,
}

/// Whether a sale serves calls. Its opening and closing times have no part in this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SalePhase {
    /// It serves calls.
    Running,
    /// It may have lost changes. It can be rebuilt or resumed.
    Stopped,
    /// A creation or a rebuild has begun, and has not ended.
    Building,
}
