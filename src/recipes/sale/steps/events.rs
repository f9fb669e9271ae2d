//! The steps that read a sale's events. `lua/sale/events.lua` says what each does.

use std::time::{Duration, SystemTime};

use redis::Value;

use super::SaleStep;
use super::memory::Place;
use super::redis::{Answer, Keys, READS, read_request};
use crate::recipes::sale::lines::{self, escape};
use crate::recipes::sale::refusal::Refusal;
use crate::recipes::sale::{Event, EventKind};
use crate::store::redis::protocol::reply::text;
use crate::store::redis::{Rank, Request};

const EVENTS_IN_A_PAGE: usize = 500;

/// Notes what a consumer has finished with, and gives its next events.
pub(crate) struct Take<'a> {
    pub(crate) consumer: &'a str,
    /// The position of the last event that it has finished with, if that is news.
    pub(crate) done: Option<&'a str>,
    pub(crate) wants_more: bool,
}

pub(crate) struct EventPage {
    pub(crate) events: Vec<Event>,
    /// The store's clock, since 1970.
    pub(crate) now: Duration,
    /// More carts have expired than one request sweeps.
    pub(crate) has_expired_carts: bool,
}

impl Take<'_> {
    fn most(&self) -> usize {
        if self.wants_more { EVENTS_IN_A_PAGE } else { 0 }
    }
}

impl SaleStep for Take<'_> {
    type Output = EventPage;
    const IS_A_CHANGE: bool = false;

    /// It goes ahead of new reservations, or a crowd would leave the consumer ever further behind.
    fn request(&self, keys: Keys<'_>) -> Request {
        let call = keys.single(&READS, "take").arg(&*escape(self.consumer));
        read_request(call.arg(self.done.unwrap_or_default()).number(self.most())).ranked(Rank::Finish)
    }

    fn read(answer: Answer<'_>) -> Option<EventPage> {
        let events = answer.values.get(2)?.as_sequence()?.iter().map(read_event).collect::<Option<_>>()?;
        Some(EventPage { events, now: Duration::from_millis(answer.value(0)?), has_expired_carts: answer.value(1)? })
    }

    fn in_memory(&self, place: &mut Place<'_>) -> Result<EventPage, Refusal> {
        if let Some(position) = self.done {
            place.sale()?.events.acknowledge(self.consumer, position);
        }
        let sale = place.running()?;
        let events = sale.events.for_consumer(self.consumer).ok_or(Refusal::UnknownConsumer)?;
        Ok(EventPage { events: events.take(self.most()).cloned().collect(), now: sale.now, has_expired_carts: false })
    }
}

/// Gives some of the events that any consumer has yet to finish with.
pub(crate) struct Undelivered<'a> {
    /// The position of the last event of the previous page.
    pub(crate) after: Option<&'a str>,
}

impl SaleStep for Undelivered<'_> {
    type Output = Vec<Event>;
    const IS_A_CHANGE: bool = false;

    fn request(&self, keys: Keys<'_>) -> Request {
        read_request(keys.single(&READS, "undelivered").arg(self.after.unwrap_or("0-0")).number(EVENTS_IN_A_PAGE))
    }

    fn read(answer: Answer<'_>) -> Option<Vec<Event>> {
        Take::read(answer).map(|page| page.events)
    }

    fn in_memory(&self, place: &mut Place<'_>) -> Result<Vec<Event>, Refusal> {
        Ok(place.sale()?.events.after(self.after).take(EVENTS_IN_A_PAGE).cloned().collect())
    }
}

/// Reads an entry of the stream: its id, and its fields with their values.
fn read_event(entry: &Value) -> Option<Event> {
    let [position, fields] = entry.as_sequence()? else {
        return None;
    };
    let fields = fields.as_sequence()?;
    let field = |name| text(&fields.chunks_exact(2).find(|pair| text(&pair[0]) == Some(name))?[1]);
    let mut lines = field("lines")?;
    let kind = match field("type")? {
        "reserved" => EventKind::Reserved,
        "changed" => EventKind::Changed,
        "confirmed" => EventKind::Confirmed,
        "cancelled" => EventKind::Cancelled,
        "expired" => EventKind::Expired,
        "refunded" => EventKind::Refunded { refund_id: field("refund")?.into() },
        "adjusted" => {
            let (item, units) = lines::parse(std::mem::take(&mut lines))?.pop_first()?;
            EventKind::Adjusted { item, units }
        }
        "rebuilt" => EventKind::Rebuilt,
        _ => return None,
    };
    Some(Event {
        kind,
        id: field("id")?.into(),
        buyer: field("buyer")?.into(),
        lines: lines::parse(lines)?,
        at: SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(field("at")?.parse().ok()?))?,
        position: text(position)?.into(),
    })
}
