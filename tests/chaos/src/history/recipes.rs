//! The part of the history that is about recipes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{CallId, Failure, Process, Time};

/// For how long a [`CacheKey::Local`] value is kept in a process.
pub const LOCAL_FOR: Duration = Duration::from_millis(200);
/// What each stock is created with, and what its one restocking adds.
pub const STOCK_UNITS: u64 = 30;
pub const RESTOCK_UNITS: u64 = 10;
pub const LIMIT_PER_BUYER: u64 = 4;
/// A sale has as many units of each of its two items as a stock has. Its one adjustment takes so many of the first out.
pub const WRITTEN_OFF: u64 = 12;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    /// Timed before the call.
    Asked(CallId, Request),
    /// Timed after the call.
    Answered(CallId, Answer),
    /// Work for these calls has begun, under the lease of `hold`.
    Started { hold: CallId, calls: Vec<CallId> },
    /// The work under this hold has had its effect, and is about to return its result.
    Finished(CallId),
    /// The worker's stream of an election's changes showed this leader.
    SawLeader { process: Process, term: u64 },
    /// The consumer of the sale of this number was given a batch.
    Consumed { sale: u64, events: Vec<SaleEvent> },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    Read(Vec<CacheKey>),
    Invalidate(CacheKey),
    Set(CacheKey),
    /// A call to `idempotent`.
    Submit {
        key: u64,
        fingerprint: u8,
    },
    /// An item for the batcher. The item is the id of the call.
    Item,
    Tick(u64),
    /// A step on the stock of this number.
    Stock(u64, StockStep),
    Sale(u64, SaleStep),
}

/// Each key has its own options.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CacheKey {
    Plain,
    FailOpen,
    Local,
    /// It has no options, and is read through `cache_many` with [`Plain`](Self::Plain).
    Second,
    /// A member of a family, with a tag on its handle. An invalidation is of the key, of the tag or of the family.
    Tagged,
    /// The same, with local copies.
    TaggedLocal,
    /// The same as `Tagged`, but only its loads name the tag.
    TaggedByLoad,
}

impl CacheKey {
    pub fn has_local_copies(self) -> bool {
        matches!(self, Self::Local | Self::TaggedLocal)
    }

    pub fn is_tagged(self) -> bool {
        matches!(self, Self::Tagged | Self::TaggedLocal | Self::TaggedByLoad)
    }
}

/// A cached value says where it came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// A load read it from its source at this time.
    Loaded(Time),
    Set(CallId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StockStep {
    Create,
    Restock,
    Reserve(Order),
    Confirm(Order),
    Cancel(Order),
    Count,
}

/// An order's units are those of each of the two items.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SaleStep {
    Create,
    WriteOff,
    Reserve(Order),
    Change(Order),
    /// It also takes an expired cart.
    Confirm(Order),
    Cancel(Order),
    /// It is for one unit of each item.
    Refund(Order),
    Count,
}

impl SaleStep {
    pub fn order(self) -> Option<Order> {
        match self {
            Self::Reserve(order)
            | Self::Change(order)
            | Self::Confirm(order)
            | Self::Cancel(order)
            | Self::Refund(order) => Some(order),
            Self::Create | Self::WriteOff | Self::Count => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SaleEvent {
    /// A sale's events are numbered from 1.
    pub number: u64,
    pub change: Change,
    pub id: String,
    pub units: [u64; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Change {
    Reserved,
    Changed,
    Confirmed,
    /// The cart has expired or was cancelled.
    Ended,
    Refunded,
    WrittenOff,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Order {
    pub id: CallId,
    pub buyer: u8,
    pub units: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// The call did what it was asked to.
    Done,
    /// Another call had done it, or was doing it.
    Duplicate,
    /// One for each key that was read.
    Values(Vec<Origin>),
    /// The result that the work gave for this call of a submission, or for this item of a batch.
    ResultOf(CallId),
    Mismatch,
    /// An earlier call's work for this key was cut off.
    Interrupted,
    Reserved,
    Confirmed,
    /// The reservation has expired or was cancelled.
    Ended,
    /// The stock is sold out, or the buyer is at the limit.
    Refused,
    /// The stock has no such reservation.
    NotFound,
    Counts {
        available: u64,
        reserved: u64,
        sold: u64,
    },
    /// For each item of a sale: the units put in, those reserved and those sold. Then the events that the consumer has yet to get.
    Books {
        items: Vec<[u64; 3]>,
        behind: u64,
    },
    Failed(Failure),
    Cancelled,
}
