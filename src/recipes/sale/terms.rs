//! What a sale offers, and on which conditions.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::lines::{MAX_UNITS, STOCK_ITEM, check_text, escape};
use crate::base::encoding::{millis_up, unescape};
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::recipes::handle::{KEEP, check_keep_for};

pub(super) const MAX_ITEMS: usize = 100_000;
const MAX_CONSUMERS: usize = 16;
const DEFAULT_HOLD: Duration = Duration::from_secs(15 * 60);
/// The start of the year 10000.
const LAST_TIME: Duration = Duration::from_secs(253_402_300_800);

/// The items of a [`Sale`](super::Sale) and its conditions. They are stored with the sale, so every process obeys them.
///
/// ```
/// use redlatch::recipes::Terms;
/// use std::time::Duration;
///
/// let terms = Terms::new()
///     .item("shirt", 500)
///     .item("cap", 200)
///     .limit_per_buyer(3)
///     .item_limit("cap", 1)
///     .hold_for(Duration::from_secs(600))
///     .events_for("orders");
/// ```
///
/// A bad value is reported by the call that is given the terms.
#[derive(Clone, Debug, Default)]
#[must_use = "terms do nothing until a sale is created with them"]
pub struct Terms {
    items: Vec<(String, u64)>,
    item_limits: BTreeMap<String, u64>,
    pub(super) rules: Rules,
    consumers: Vec<String>,
    keep_for: Option<Duration>,
}

/// The terms that a call on a cart obeys.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rules {
    pub(super) limit_per_buyer: Option<u64>,
    pub(super) hold_for: Option<Duration>,
    pub(super) max_hold: Option<Duration>,
    pub(super) opens_at: Option<SystemTime>,
    pub(super) closes_at: Option<SystemTime>,
}

/// An item as a sale begins with it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Offer {
    pub(super) units: u64,
    pub(super) limit_per_buyer: Option<u64>,
}

/// Terms that have been checked.
pub(crate) struct CheckedTerms {
    pub(super) items: BTreeMap<String, Offer>,
    pub(super) rules: Rules,
    pub(super) consumers: Vec<String>,
    pub(super) keep_for: Option<Duration>,
}

impl Terms {
    /// Terms with no items, no limits and no consumers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Offers so many units of an item, whose name is any text of 1 to 1,024 bytes. A sale has up to 100,000 items, and up
    /// to 2^53 - 1 units in all.
    pub fn item(mut self, name: impl Into<String>, units: u64) -> Self {
        self.items.push((name.into(), units));
        self
    }

    /// Offers each of these, as [`item`](Self::item) does.
    pub fn items(self, items: impl IntoIterator<Item = (impl Into<String>, u64)>) -> Self {
        items.into_iter().fold(self, |terms, (name, units)| terms.item(name, units))
    }

    /// The most units, of all items together, that one buyer may have reserved or bought. It is at least 1. Refunded units
    /// do not count. By default there is no limit.
    pub fn limit_per_buyer(mut self, units: u64) -> Self {
        self.rules.limit_per_buyer = Some(units);
        self
    }

    /// The most units of this one item that one buyer may have. It applies beside [`limit_per_buyer`](Self::limit_per_buyer).
    pub fn item_limit(mut self, item: impl Into<String>, units: u64) -> Self {
        self.item_limits.insert(item.into(), units);
        self
    }

    /// How long a new cart waits to be paid for: 1 ms to 3,650 days. The default is 15 minutes, or
    /// [`max_hold`](Self::max_hold) if that is less.
    pub fn hold_for(mut self, span: Duration) -> Self {
        self.rules.hold_for = Some(span);
        self
    }

    /// How long after its reservation a cart can last, however often it is [extended](super::Sale::extend). By default
    /// there is no limit.
    pub fn max_hold(mut self, span: Duration) -> Self {
        self.rules.max_hold = Some(span);
        self
    }

    /// Until this time on Redis's clock, a reservation gives [`NotOpen`](super::Reservation::NotOpen). After it, the sale can
    /// no longer be [created](super::Sale::create), so a process that starts late cannot open a lost sale afresh.
    pub fn opens_at(mut self, time: impl Into<SystemTime>) -> Self {
        self.rules.opens_at = Some(time.into());
        self
    }

    /// From this time on Redis's clock, a reservation gives [`Closed`](super::Reservation::Closed). Carts that exist can
    /// still be paid for.
    pub fn closes_at(mut self, time: impl Into<SystemTime>) -> Self {
        self.rules.closes_at = Some(time.into());
        self
    }

    /// Keeps every event until the consumer of this name [has had it](super::Events::consume). The name is any text of 1 to
    /// 256 bytes, and a sale has up to 16 consumers. A sale that has none writes no events.
    pub fn events_for(mut self, consumer: impl Into<String>) -> Self {
        self.consumers.push(consumer.into());
        self
    }

    /// How long the sale is kept, with its carts and events: 1 ms to 3,650 days. A server with a `volatile-*` policy may
    /// then evict it. By default it is kept until it is removed.
    pub fn keep_for(mut self, span: Duration) -> Self {
        self.keep_for = Some(span);
        self
    }

    /// Checks everything but the items.
    pub(super) fn check_conditions(&self) -> Result<()> {
        self.rules.check()?;
        check_keep_for(self.keep_for)?;
        limits::check_number("the number of consumers", self.consumers.len(), 0..=MAX_CONSUMERS)?;
        self.consumers.iter().try_for_each(|consumer| check_consumer(consumer))
    }

    pub(super) fn checked(self) -> Result<CheckedTerms> {
        self.items.iter().try_for_each(|(name, _)| check_text("an item", name))?;
        self.checked_with_any_names()
    }

    pub(super) fn checked_for_stock(self, units: u64) -> Result<CheckedTerms> {
        self.item(STOCK_ITEM, units).checked_with_any_names()
    }

    fn checked_with_any_names(mut self) -> Result<CheckedTerms> {
        self.check_conditions()?;
        limits::check_number("the number of items", self.items.len(), 0..=MAX_ITEMS)?;
        let all_units = self.items.iter().map(|&(_, units)| u128::from(units)).sum();
        limits::check_number("units", all_units, 0..=u128::from(MAX_UNITS))?;
        let mut items = BTreeMap::new();
        for (name, units) in self.items {
            if items.contains_key(&name) {
                return Err(Error::invalid(format!("the terms name the item {name:?} twice")));
            }
            let limit_per_buyer = self.item_limits.remove(&name);
            limits::check_number("item_limit", limit_per_buyer.unwrap_or(1), 1..=MAX_UNITS)?;
            items.insert(name, Offer { units, limit_per_buyer });
        }
        if let Some(name) = self.item_limits.keys().next() {
            return Err(Error::invalid(format!("item_limit names {name:?}, which is not among the items")));
        }
        self.consumers.sort_unstable();
        self.consumers.dedup();
        Ok(CheckedTerms { items, rules: self.rules, consumers: self.consumers, keep_for: self.keep_for })
    }
}

pub(super) fn check_consumer(name: &str) -> Result<()> {
    limits::check_bytes("the name of a consumer", name, limits::PARTY_BYTES)
}

impl CheckedTerms {
    /// Writes the field `terms` of `lua/sale/ledger.lua`.
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        self.rules.write(out);
        let consumers: Vec<_> = self.consumers.iter().map(|name| escape(name)).collect();
        out.extend_from_slice(consumers.join("&").as_bytes());
    }
}

/// Reads what [`CheckedTerms::write`] wrote: the rules and the consumers.
pub(super) fn parse(text: &str) -> Option<(Rules, Vec<String>)> {
    let (numbers, consumers) = text.rsplit_once(' ')?;
    let numbers: Vec<u64> = numbers.split(' ').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    let [limit, hold_for, max_hold, opens_at, closes_at] = <[u64; 5]>::try_from(numbers).ok()?;
    let set = |number| Some(number).filter(|&number| number > 0);
    let span = |millis| set(millis).map(Duration::from_millis);
    let time = |millis| SystemTime::UNIX_EPOCH.checked_add(span(millis)?);
    let rules = Rules {
        limit_per_buyer: set(limit),
        hold_for: span(hold_for),
        max_hold: span(max_hold),
        opens_at: time(opens_at),
        closes_at: time(closes_at),
    };
    Some((rules, consumers.split_terminator('&').map(unescape).collect()))
}

pub(super) fn since_1970(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

impl Rules {
    pub(super) const NONE: Self =
        Self { limit_per_buyer: None, hold_for: None, max_hold: None, opens_at: None, closes_at: None };

    fn check(&self) -> Result<()> {
        limits::check_number("limit_per_buyer", self.limit_per_buyer.unwrap_or(1), 1..=MAX_UNITS)?;
        for (option, span) in [("hold_for", self.hold_for), ("max_hold", self.max_hold)] {
            span.map_or(Ok(()), |span| limits::check_span(option, span, KEEP))?;
        }
        for (option, time) in [("opens_at", self.opens_at), ("closes_at", self.closes_at)] {
            if time.map(since_1970).is_some_and(|time| time.is_zero() || time >= LAST_TIME) {
                return Err(Error::invalid(format!("{option} must be after 1970 began, and before the year 10000")));
            }
        }
        if self.hold_for.zip(self.max_hold).is_some_and(|(hold_for, max_hold)| hold_for > max_hold) {
            return Err(Error::invalid("hold_for must not be longer than max_hold"));
        } else if self.opens_at.zip(self.closes_at).is_some_and(|(opens_at, closes_at)| closes_at <= opens_at) {
            return Err(Error::invalid("closes_at must be after opens_at"));
        }
        Ok(())
    }

    /// Writes five numbers, each with a space after it. Zero stands for one that is not set.
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        let spans = [self.hold_for, self.max_hold, self.opens_at.map(since_1970), self.closes_at.map(since_1970)];
        for number in [self.limit_per_buyer].into_iter().chain(spans.map(|span| span.map(millis_up))) {
            out.extend_from_slice(itoa::Buffer::new().format(number.unwrap_or(0)).as_bytes());
            out.push(b' ');
        }
    }

    /// For each rule, the stricter of the two.
    pub(super) fn and(self, other: Self) -> Self {
        fn least<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
            one.into_iter().chain(other).min()
        }
        Self {
            limit_per_buyer: least(self.limit_per_buyer, other.limit_per_buyer),
            hold_for: least(self.hold_for, other.hold_for),
            max_hold: least(self.max_hold, other.max_hold),
            opens_at: self.opens_at.max(other.opens_at),
            closes_at: least(self.closes_at, other.closes_at),
        }
    }

    /// How long a new cart lasts.
    pub(super) fn first_hold(&self) -> Duration {
        self.hold_for.unwrap_or(DEFAULT_HOLD).min(self.max_hold.unwrap_or(Duration::MAX))
    }
}
