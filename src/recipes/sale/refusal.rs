//! Why the store did not take a step on a sale, and what the caller is told.

use super::lines::{MAX_UNITS, STOCK_ITEM};
use super::terms::MAX_ITEMS;
use crate::base::encoding::unescape;
use crate::base::error::{Error, ErrorKind};

/// The scripts under `lua/sale` say when each is given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// The answer depends on expired carts, of which the store sweeps only some at each request.
    Again,
    Missing,
    Unreadable,
    Stopped,
    Broken,
    Rebuilding,
    Lost,
    TooLate,
    OtherItems,
    Superseded,
    UnknownItem(String),
    UnknownConsumer,
    OverRefund(String),
    OtherAdjustment,
    TooFew,
    TooManyUnits,
    TooManyItems,
}

impl Refusal {
    pub(super) fn parse(text: &str) -> Option<Self> {
        Some(match text.split_once(' ').unwrap_or((text, "")) {
            ("again", _) => Self::Again,
            ("missing", _) => Self::Missing,
            ("unreadable", _) => Self::Unreadable,
            ("stopped", _) => Self::Stopped,
            ("broken", _) => Self::Broken,
            ("rebuilding", _) => Self::Rebuilding,
            ("lost", _) => Self::Lost,
            ("too_late", _) => Self::TooLate,
            ("other_items", _) => Self::OtherItems,
            ("superseded", _) => Self::Superseded,
            ("unknown_item", item) => Self::UnknownItem(unescape(item)),
            ("unknown_consumer", _) => Self::UnknownConsumer,
            ("over_refund", item) => Self::OverRefund(unescape(item)),
            ("other_adjustment", _) => Self::OtherAdjustment,
            ("too_few", _) => Self::TooFew,
            ("too_many_units", _) => Self::TooManyUnits,
            ("too_many_items", _) => Self::TooManyItems,
            _ => return None,
        })
    }

    /// `noun` is "sale" or "stock".
    pub(super) fn into_error(self, noun: &str, name: &str) -> Error {
        use ErrorKind::{Conflict, InvalidInput, NotFound, Protocol, Stopped, Unavailable};

        let sale = format!("the {noun} {name:?}");
        let (kind, message) = match self {
            Self::Again => (Unavailable, format!("{sale} has changed meanwhile")),
            Self::Missing => (
                NotFound,
                format!(
                    "there is no {noun} {name:?}: it was never created, or it was removed or lost; rebuild one that is lost"
                ),
            ),
            Self::Unreadable => (Protocol, format!("{sale} is not in format version 1 or 2")),
            Self::Stopped => (
                Stopped,
                format!(
                    "{sale} has stopped, since Redis has restarted or failed over and may have lost some of its changes; \
                     rebuild it from the database's orders, or resume it as it is"
                ),
            ),
            Self::Broken => (Stopped, format!("{sale} is not whole, as it was lost or only partly built; rebuild it")),
            Self::Rebuilding => (Stopped, format!("{sale} is being rebuilt; if that rebuild has died, run it again")),
            Self::Lost => (
                Stopped,
                format!(
                    "Redis has lost {sale}, which this client has used; rebuild it from the database's orders, or remove \
                     it first to begin afresh"
                ),
            ),
            Self::TooLate => (
                Stopped,
                format!(
                    "Redis does not have {sale}, and its opens_at has passed, so it may have been lost; rebuild it from \
                     the database's orders, or leave opens_at out if it is new"
                ),
            ),
            Self::OtherItems => (
                Conflict,
                format!("another call has begun to create {sale} with other items; remove it if that call has died"),
            ),
            Self::Superseded => (Conflict, format!("{sale} was removed, resumed or rebuilt by another call meanwhile")),
            Self::UnknownItem(item) => (InvalidInput, format!("{sale} has no item {item:?}")),
            Self::UnknownConsumer => (InvalidInput, format!("the terms of {sale} have no events_for this consumer")),
            Self::OverRefund(item) => (InvalidInput, over_refund(&item)),
            Self::OtherAdjustment => {
                (Conflict, format!("this id has adjusted {sale} by another number of units, or for another item"))
            }
            Self::TooFew => {
                (InvalidInput, format!("{sale} cannot lose more units of an item than are available and reserved"))
            }
            Self::TooManyUnits => (InvalidInput, format!("so many more units would take {sale} past {MAX_UNITS}")),
            Self::TooManyItems => (InvalidInput, format!("{sale} has {MAX_ITEMS} items, and can have no more")),
        };
        Error::new(kind, message)
    }
}

pub(super) fn over_refund(item: &str) -> String {
    let of_item = if item == STOCK_ITEM { String::new() } else { format!(" of {item:?}") };
    format!("the refund is for more units{of_item} than the cart was sold and has not had refunded")
}
