//! Stocks in memory. Each step does what its namesake under `lua/stock` does.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use super::connection::Connection;
use super::records::deadline_after;
use super::server::Server;
use crate::store::{
    Found, ListedReservation, MAX_UNITS, Pending, RecordKey, Reservation, StockAnswer, StockCounts, StockCursor,
    StockPage, StockReply, StockStep, StockStore, Token, Written,
};

/// By the key that routes each.
#[derive(Default)]
pub(super) struct Stocks(HashMap<Box<str>, Ledger>);

impl Stocks {
    /// Drops what has expired, and says how many stocks are left.
    pub(super) fn expire(&mut self, now: Duration) -> usize {
        self.0.retain(|_, ledger| ledger.deadline > now);
        self.0.len()
    }
}

struct Ledger {
    made_by: Token,
    deadline: Duration,
    counts: StockCounts,
    reservations: BTreeMap<String, Entry>,
    /// The reservations that are `Reserved`, by their deadlines.
    expiries: BTreeSet<(Duration, String)>,
    units_by_buyer: HashMap<String, u64>,
    additions: HashMap<String, (u64, Token)>,
}

struct Entry {
    state: Reservation,
    buyer: String,
    units: u64,
    deadline: Duration,
}

/// The live stock at `key`, with the units of its expired reservations returned.
fn ledger<'a>(server: &'a mut Server, key: &RecordKey) -> Option<&'a mut Ledger> {
    let now = server.now();
    let ledger = server.stocks.0.get_mut(key.lock.as_str()).filter(|ledger| ledger.deadline > now)?;
    while let Some((_, id)) = ledger.expiries.first().filter(|(deadline, _)| *deadline <= now).cloned() {
        let _ = ledger.settle(&id, Reservation::Expired);
    }
    Some(ledger)
}

impl Ledger {
    /// Moves a reservation to the state `to`, if it may go there. Gives the state that it then has.
    fn settle(&mut self, id: &str, to: Reservation) -> Reservation {
        let Some(entry) = self.reservations.get_mut(id) else {
            return Reservation::NotFound;
        };
        match (entry.state, to) {
            (Reservation::Reserved, _) => self.counts.reserved -= entry.units,
            (Reservation::Confirmed, Reservation::Cancelled) => self.counts.sold -= entry.units,
            (state, _) => return state,
        }
        if to == Reservation::Confirmed {
            self.counts.sold += entry.units;
        } else {
            self.counts.available += entry.units;
            *self.units_by_buyer.entry(entry.buyer.clone()).or_default() -= entry.units;
        }
        self.expiries.remove(&(entry.deadline, id.into()));
        entry.state = to;
        to
    }

    fn reserve(&mut self, id: &str, buyer: &str, units: u64, limit: Option<u64>, deadline: Duration) -> Reservation {
        if let Some(earlier) = self.reservations.get(id) {
            let is_same = earlier.units == 0 || (&*earlier.buyer, earlier.units) == (buyer, units);
            return if is_same { earlier.state } else { Reservation::Mismatch };
        }
        let total = self.units_by_buyer.get(buyer).unwrap_or(&0) + units;
        if limit.is_some_and(|limit| total > limit) {
            return Reservation::OverLimit;
        } else if units > self.counts.available {
            return Reservation::SoldOut;
        }
        self.counts.available -= units;
        self.counts.reserved += units;
        self.units_by_buyer.insert(buyer.into(), total);
        self.expiries.insert((deadline, id.into()));
        self.reservations
            .insert(id.into(), Entry { state: Reservation::Reserved, buyer: buyer.into(), units, deadline });
        Reservation::Reserved
    }

    fn add(&mut self, id: &str, units: u64, token: Token) -> StockAnswer {
        let StockCounts { available, reserved, sold } = self.counts;
        match self.additions.get(id) {
            Some(&(earlier, by)) if earlier == units => StockAnswer::Added(by == token),
            Some(_) => StockAnswer::Reservation(Reservation::Mismatch),
            None if available + reserved + sold + units > MAX_UNITS => StockAnswer::TooMany,
            None => {
                self.counts.available += units;
                self.additions.insert(id.into(), (units, token));
                StockAnswer::Added(true)
            }
        }
    }

    fn run(&mut self, step: StockStep<'_>, now: Duration) -> StockAnswer {
        StockAnswer::Reservation(match step {
            StockStep::Reserve { id, buyer, units, limit, hold_for } => {
                self.reserve(id, buyer, units, limit, now + hold_for)
            }
            StockStep::Confirm(id) => self.settle(id, Reservation::Confirmed),
            StockStep::Cancel(id) => {
                let unreserved = Entry { state: Reservation::Cancelled, buyer: String::new(), units: 0, deadline: now };
                self.reservations.entry(id.into()).or_insert(unreserved);
                self.settle(id, Reservation::Cancelled)
            }
            StockStep::Add { made_by, .. } if made_by != self.made_by => return StockAnswer::Missing,
            StockStep::Add { id, units, token, .. } => return self.add(id, units, token),
            StockStep::Count => return StockAnswer::Counts(self.counts),
        })
    }
}

impl StockStore for Connection {
    fn create_stock(
        &self,
        key: &RecordKey,
        units: u64,
        token: Token,
        keep_for: Option<Duration>,
    ) -> Pending<Written<Found>> {
        self.run(|server| {
            let made_by = ledger(server, key).map(|ledger| ledger.made_by).unwrap_or_else(|| {
                let new = Ledger {
                    made_by: token,
                    deadline: deadline_after(server.now(), keep_for),
                    counts: StockCounts { available: units, ..StockCounts::default() },
                    reservations: BTreeMap::new(),
                    expiries: BTreeSet::new(),
                    units_by_buyer: HashMap::new(),
                    additions: HashMap::new(),
                };
                server.stocks.0.insert(key.lock.as_str().into(), new);
                token
            });
            Ok(Written { outcome: if made_by == token { Found::Held } else { Found::Gone }, resent: false })
        })
    }

    fn run_on_stock(&self, key: &RecordKey, step: StockStep<'_>) -> Pending<Written<StockReply>> {
        self.run(|server| {
            let now = server.now();
            let outcome = match ledger(server, key) {
                Some(ledger) => StockReply { answer: ledger.run(step, now), is_sold_out: ledger.counts.available == 0 },
                None => StockReply { answer: StockAnswer::Missing, is_sold_out: false },
            };
            Ok(Written { outcome, resent: false })
        })
    }

    fn list_stock(&self, key: &RecordKey, _: &StockCursor) -> Pending<Option<StockPage>> {
        self.run(|server| {
            let now = server.now();
            let list = |(id, Entry { state, buyer, units, deadline }): (&String, &Entry)| ListedReservation {
                id: id.clone(),
                buyer: buyer.clone(),
                units: *units,
                state: *state,
                time_left: (*state == Reservation::Reserved).then(|| *deadline - now),
            };
            let reservations = ledger(server, key).map(|ledger| ledger.reservations.iter().map(list).collect());
            Ok(reservations.map(|reservations| StockPage { reservations, next: None }))
        })
    }

    fn remove_stock(&self, key: &RecordKey, made_by: Option<Token>) -> Pending<Written<Option<Token>>> {
        self.run(|server| {
            let mut maker = ledger(server, key).map(|ledger| ledger.made_by);
            if maker.take_if(|maker| Some(*maker) == made_by).is_some() {
                server.stocks.0.remove(key.lock.as_str());
            }
            Ok(Written { outcome: maker, resent: false })
        })
    }
}
