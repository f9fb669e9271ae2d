//! The steps on one cart. `lua/sale/cart_steps.lua` says what each does.

use std::time::Duration;

use super::SaleStep;
use super::memory::Place;
use super::redis::{Answer, CARTS, Keys, read_request, with_field};
use crate::base::encoding::millis_up;
use crate::recipes::sale::Reservation;
use crate::recipes::sale::lines::Lines;
use crate::recipes::sale::refusal::Refusal;
use crate::recipes::sale::terms::Rules;
use crate::store::redis::{Rank, Request};

/// So many lines take a script about as long as a step with one line does.
const LINES_FOR_EACH_COST: usize = 2;

pub(crate) enum CartCall<'a> {
    Reserve {
        buyer: &'a str,
        lines: Lines,
    },
    Change(Lines),
    Extend(Duration),
    /// With no lines, it takes the cart as it is.
    Confirm {
        lines: Option<Lines>,
        takes_expired: bool,
    },
    Cancel,
    Refund {
        refund_id: &'a str,
        lines: Lines,
    },
}

impl CartCall<'_> {
    /// A shutdown admits such a call, and it goes ahead of new reservations on a full connection.
    pub(crate) fn finishes_a_purchase(&self) -> bool {
        !matches!(self, Self::Reserve { .. } | Self::Change(_))
    }

    pub(super) fn lines(&self) -> Option<&Lines> {
        match self {
            Self::Reserve { lines, .. } | Self::Change(lines) | Self::Refund { lines, .. } => Some(lines),
            Self::Confirm { lines, .. } => lines.as_ref(),
            Self::Extend(_) | Self::Cancel => None,
        }
    }
}

pub(crate) struct CartStep<'a> {
    pub(crate) id: &'a str,
    pub(crate) call: CartCall<'a>,
    /// Those of the handle.
    pub(crate) rules: &'a Rules,
}

impl SaleStep for CartStep<'_> {
    type Output = Reservation;
    const IS_A_CHANGE: bool = true;

    fn request(&self, keys: Keys<'_>) -> Request {
        let (name, span, [kind, second_field]) = match self.call {
            CartCall::Reserve { buyer, .. } => ("reserve", 0, ["b:", buyer]),
            CartCall::Change(_) => ("change", 0, ["", ""]),
            CartCall::Extend(span) => ("extend", millis_up(span), ["", ""]),
            CartCall::Confirm { takes_expired: false, .. } => ("confirm", 0, ["", ""]),
            CartCall::Confirm { takes_expired: true, .. } => ("confirm_late", 0, ["", ""]),
            CartCall::Cancel => ("cancel", 0, ["", ""]),
            CartCall::Refund { refund_id, .. } => ("refund", 0, ["f:", refund_id]),
        };
        let lines = self.call.lines();
        let cost = 1 + lines.map_or(0, Lines::count) / LINES_FOR_EACH_COST;
        let call = keys.call(&CARTS).into_step_on_shared_keys("cart", cost).arg_with(|out| {
            for word in [name, " ", itoa::Buffer::new().format(span), " "] {
                out.extend_from_slice(word.as_bytes());
            }
            self.rules.write(out);
            keys.write_seen(out);
        });
        let call = with_field(with_field(call, "r:", self.id), kind, second_field).arg(lines.map_or("", Lines::as_str));
        let mut request = read_request(call);
        request.is_dropped_with_caller = !self.call.finishes_a_purchase();
        request.ranked(if self.call.finishes_a_purchase() { Rank::Finish } else { Rank::Ask })
    }

    fn read(answer: Answer<'_>) -> Option<Reservation> {
        Some(match answer.word {
            "reserved" => Reservation::Reserved,
            "sold_out" | "taken_out" => Reservation::SoldOut,
            "confirmed" => Reservation::Confirmed,
            "expired" => Reservation::Expired,
            "cancelled" => Reservation::Cancelled,
            "over_limit" => Reservation::OverLimit,
            "mismatch" => Reservation::Mismatch,
            "not_found" => Reservation::NotFound,
            "not_open" => Reservation::NotOpen,
            "closed" => Reservation::Closed,
            "refunded" => Reservation::Refunded,
            _ => return None,
        })
    }

    fn in_memory(&self, place: &mut Place<'_>) -> Result<Reservation, Refusal> {
        place.running()?.on_cart(self.id, &self.call, *self.rules)
    }
}
