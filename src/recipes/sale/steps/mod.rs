//! The atomic steps on a sale. Each has a form for Redis, whose scripts are under `lua/sale`, and a form for memory.

mod build;
mod cart;
mod events;
mod manage;
mod memory;
mod read;
pub(crate) mod redis;

pub(super) use self::build::{Close, Create, Empty, Load, Part};
pub(super) use self::cart::{CartCall, CartStep};
pub(super) use self::events::{Take, Undelivered};
pub(super) use self::manage::{Adjust, Remove, Resume};
use self::memory::Place;
pub(super) use self::read::{CartQuery, Counts, Cursor, ItemPage, Summarize, Summary};
use self::redis::{Answer, Keys, Read, read_reply};
use super::knowledge::Stamp;
use super::refusal::Refusal;
use crate::base::error::Result;
use crate::store::memory::Server;
use crate::store::redis::{Redis, Request};
use crate::store::{Pending, RecordKey, RecordStep};

/// A step must be safe to repeat, and both its forms must give the same answers.
pub(super) trait SaleStep: Sync {
    type Output: Send + 'static;

    /// Whether a try that got no answer leaves the caller in doubt.
    const IS_A_CHANGE: bool;

    fn request(&self, keys: Keys<'_>) -> Request;

    /// Reads an answer from Redis that is no refusal.
    fn read(answer: Answer<'_>) -> Option<Self::Output>;

    fn in_memory(&self, place: &mut Place<'_>) -> Result<Self::Output, Refusal>;
}

/// A step, with the latest change that its client has seen.
pub(super) struct Trip<'a, Step> {
    pub(super) step: &'a Step,
    pub(super) seen: Stamp,
}

/// What a [`Trip`] brings back.
pub(crate) struct Sent<Output> {
    pub(super) outcome: Result<Output, Refusal>,
    /// What the request carried.
    pub(super) seen: Stamp,
    /// The sale's latest change, if the reply reports a change.
    pub(super) stamp: Stamp,
    /// It is a stock, and nothing was available after the step.
    pub(super) is_sold_out: bool,
}

impl<Step: SaleStep> RecordStep for Trip<'_, Step> {
    type Reply = Sent<Step::Output>;

    fn on_redis(&self, redis: &Redis, key: &RecordKey) -> Pending<Self::Reply> {
        let (read, seen): (Read<Step::Output>, _) = (Step::read, self.seen);
        redis.submit(self.step.request(Keys { record: key, seen }), move |reply| read_reply(&reply, seen, read))
    }

    /// A store in memory never goes back in time, so it has no use for stamps.
    fn in_memory(&self, server: &mut Server, key: &RecordKey) -> Result<Self::Reply> {
        let mut place = Place::of(server, key);
        let outcome = self.step.in_memory(&mut place);
        Ok(Sent { outcome, seen: self.seen, stamp: Stamp::default(), is_sold_out: place.is_a_sold_out_stock() })
    }
}
