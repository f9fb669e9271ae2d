//! The steps that change a sale as a whole. `lua/sale/manage.lua` says what each does.

use super::SaleStep;
use super::memory::{Phase, Place};
use super::redis::{Answer, CHANGES, Keys, change_request, with_field};
use crate::recipes::sale::lines::escape;
use crate::recipes::sale::refusal::Refusal;
use crate::store::Token;
use crate::store::redis::Request;

/// Gives true if it was this token's call that made the adjustment.
pub(crate) struct Adjust<'a> {
    /// That of the sale's summary, so that a late copy leaves a later sale alone.
    pub(crate) made: &'a str,
    pub(crate) token: Token,
    pub(crate) id: &'a str,
    pub(crate) item: &'a str,
    pub(crate) units: i64,
}

impl SaleStep for Adjust<'_> {
    type Output = bool;
    const IS_A_CHANGE: bool = true;

    fn request(&self, keys: Keys<'_>) -> Request {
        let call = keys.single(&CHANGES, "adjust").arg(self.made).arg_with(|out| self.token.write(out));
        change_request(with_field(call, "a:", self.id).arg(&*escape(self.item)).number(self.units))
    }

    fn read(answer: Answer<'_>) -> Option<bool> {
        answer.value(0)
    }

    fn in_memory(&self, place: &mut Place<'_>) -> Result<bool, Refusal> {
        let sale = place.running()?;
        if sale.made == self.made { sale.adjust(self) } else { Err(Refusal::Missing) }
    }
}

pub(crate) struct Resume {
    /// That of the sale's summary, so that a late copy does not resume a later stop.
    pub(crate) epoch: u64,
}

impl SaleStep for Resume {
    type Output = ();
    const IS_A_CHANGE: bool = true;

    fn request(&self, keys: Keys<'_>) -> Request {
        change_request(keys.single(&CHANGES, "resume").number(self.epoch))
    }

    fn read(answer: Answer<'_>) -> Option<()> {
        answer.is_ok()
    }

    fn in_memory(&self, place: &mut Place<'_>) -> Result<(), Refusal> {
        let sale = place.sale()?;
        if sale.phase == Phase::Closed {
            sale.phase = Phase::Open;
        }
        place.running().map(drop)
    }
}

pub(crate) struct Remove<'a> {
    /// That of the sale's summary, or nothing if there was no sale.
    pub(crate) made: &'a str,
}

impl SaleStep for Remove<'_> {
    type Output = ();
    const IS_A_CHANGE: bool = true;

    fn request(&self, keys: Keys<'_>) -> Request {
        change_request(keys.single(&CHANGES, "remove").arg(self.made))
    }

    fn read(answer: Answer<'_>) -> Option<()> {
        answer.is_ok()
    }

    fn in_memory(&self, place: &mut Place<'_>) -> Result<(), Refusal> {
        if place.sale().is_ok_and(|sale| sale.made == self.made) {
            place.clear();
        }
        Ok(())
    }
}
