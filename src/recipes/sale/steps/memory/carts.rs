//! The carts of a sale in memory. Each step does what its namesake in `lua/sale/cart_steps.lua` does.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, SystemTime};

use super::MemorySale;
use crate::recipes::sale::Reservation::{self, *};
use crate::recipes::sale::lines::Lines;
use crate::recipes::sale::orders::Adjustment;
use crate::recipes::sale::plan::Entry;
use crate::recipes::sale::refusal::Refusal;
use crate::recipes::sale::steps::CartCall;
use crate::recipes::sale::terms::Rules;
use crate::recipes::sale::{Cart, EventKind};

const MARK_LASTS: Duration = Duration::from_secs(300);

/// The units of each item.
type Units = BTreeMap<String, u64>;

#[derive(Default)]
pub(crate) struct Carts {
    by_id: BTreeMap<String, StoredCart>,
    /// The reserved carts and the marks of cancelled ids, by their deadlines.
    expiries: BTreeSet<(Duration, String)>,
    buyers: HashMap<String, Buyer>,
    /// By their ids: the cart and the lines.
    refunds: HashMap<String, (String, Units)>,
}

#[derive(Clone)]
struct StoredCart {
    id: String,
    buyer: String,
    state: Reservation,
    lines: Units,
    refunded: Units,
    began: Duration,
    deadline: Duration,
    /// It was cancelled or refused after it had expired, so it cannot be confirmed late.
    is_withdrawn: bool,
}

#[derive(Default)]
struct Buyer {
    /// What is reserved or bought.
    units: Units,
    carts: Vec<String>,
}

impl StoredCart {
    /// What it counts for, against its items and its buyer.
    fn held(&self) -> impl Iterator<Item = (&String, u64)> {
        let counts = matches!(self.state, Reserved | Confirmed);
        self.lines.iter().filter(move |_| counts).map(|(item, units)| (item, units - units_of(&self.refunded, item)))
    }

    fn has_a_deadline(&self) -> bool {
        self.state == Reserved || self.lines.is_empty()
    }
}

fn units_of(lines: &Units, item: &str) -> u64 {
    lines.get(item).copied().unwrap_or(0)
}

impl MemorySale {
    /// Stores a cart in place of any that has its id, and moves the units as the difference demands. Gives its state.
    fn store(&mut self, cart: StoredCart, event: Option<EventKind>) -> Reservation {
        match self.carts.by_id.remove(&cart.id) {
            Some(old) => {
                self.count(&old, u64::saturating_sub);
                self.carts.expiries.remove(&(old.deadline, old.id));
            }
            None if cart.lines.is_empty() => {}
            None => self.carts.buyers.entry(cart.buyer.clone()).or_default().carts.push(cart.id.clone()),
        }
        self.count(&cart, u64::saturating_add);
        if cart.has_a_deadline() {
            self.carts.expiries.insert((cart.deadline, cart.id.clone()));
        }
        if let Some(kind) = event {
            self.add_event(kind, &cart.id, &cart.buyer, cart.lines.clone());
        }
        self.carts.by_id.entry(cart.id.clone()).or_insert(cart).state
    }

    fn count(&mut self, cart: &StoredCart, apply: fn(u64, u64) -> u64) {
        for (name, units) in cart.held() {
            let item = self.items.entry(name.clone()).or_default();
            let of_item = if cart.state == Reserved { &mut item.reserved } else { &mut item.sold };
            let of_buyer =
                self.carts.buyers.entry(cart.buyer.clone()).or_default().units.entry(name.clone()).or_default();
            for count in [of_item, of_buyer] {
                *count = apply(*count, units);
            }
        }
    }

    pub(super) fn sweep(&mut self) {
        while self.carts.expiries.first().is_some_and(|(deadline, _)| *deadline <= self.now)
            && let Some((_, id)) = self.carts.expiries.pop_first()
        {
            let cart = self.carts.by_id[&id].clone();
            if cart.lines.is_empty() {
                self.carts.by_id.remove(&id);
            } else {
                let _ = self.store(StoredCart { state: Expired, ..cart }, Some(EventKind::Expired));
            }
        }
    }

    fn new_cart(&self, id: &str, buyer: &str, state: Reservation, lines: Units, lasts: Duration) -> StoredCart {
        StoredCart {
            id: id.into(),
            buyer: buyer.into(),
            state,
            lines,
            refunded: Units::new(),
            began: self.now,
            deadline: self.now + lasts,
            is_withdrawn: false,
        }
    }

    /// Why a buyer who has the lines `had` in a cart cannot have `lines` in their place.
    fn refusal_of(&self, rules: Rules, buyer: &str, lines: &Units, had: &Units) -> Option<Reservation> {
        let none = Units::new();
        let of_buyer = self.carts.buyers.get(buyer).map_or(&none, |buyer| &buyer.units);
        let total = |lines: &Units| lines.values().sum::<u64>();
        let is_over =
            |has: u64, more: u64, limit: Option<u64>| more > 0 && limit.is_some_and(|limit| has + more > limit);
        let more = || lines.iter().map(|(item, units)| (item, units.saturating_sub(units_of(had, item))));
        if is_over(total(of_buyer), total(lines).saturating_sub(total(had)), rules.limit_per_buyer)
            || more().any(|(item, more)| is_over(units_of(of_buyer, item), more, self.items[item].limit_per_buyer))
        {
            return Some(OverLimit);
        }
        more().any(|(item, more)| more > self.items[item].status().counts.available).then_some(SoldOut)
    }

    fn outside_hours(&self, rules: Rules) -> Option<Reservation> {
        let now = SystemTime::UNIX_EPOCH + self.now;
        let not_open = rules.opens_at.filter(|&time| now < time).map(|_| NotOpen);
        not_open.or(rules.closes_at.filter(|&time| now >= time).map(|_| Closed))
    }

    /// `rules` are the handle's own.
    pub(crate) fn on_cart(&mut self, id: &str, call: &CartCall<'_>, rules: Rules) -> Result<Reservation, Refusal> {
        let rules = self.rules.and(rules);
        let lines = call.lines().map(Lines::to_map).unwrap_or_default();
        lines.keys().try_for_each(|item| self.item(item).map(drop))?;
        Ok(match (call, self.carts.by_id.get(id).cloned()) {
            (CartCall::Refund { refund_id, .. }, cart) => self.refund(id, cart, refund_id, lines)?,
            (CartCall::Reserve { buyer, .. }, None) => self.reserve(id, buyer, lines, rules),
            (CartCall::Cancel, None) => self.store(self.new_cart(id, "", Cancelled, lines, MARK_LASTS), None),
            (_, None) => NotFound,
            (_, Some(mark)) if mark.lines.is_empty() => Cancelled,
            (CartCall::Reserve { buyer, .. }, Some(cart)) if cart.buyer != *buyer || cart.lines != lines => Mismatch,
            (CartCall::Confirm { lines: Some(_), .. }, Some(cart)) if cart.lines != lines => Mismatch,
            (&CartCall::Confirm { takes_expired, .. }, Some(cart)) => self.confirm(cart, takes_expired, rules),
            (CartCall::Cancel, Some(cart)) if cart.state == Expired => {
                self.store(StoredCart { is_withdrawn: true, ..cart }, None)
            }
            (_, Some(cart)) if cart.state != Reserved => cart.state,
            (CartCall::Reserve { .. }, Some(_)) => Reserved,
            (CartCall::Change(_), Some(cart)) => self.change(cart, lines, rules),
            (&CartCall::Extend(span), Some(cart)) => {
                let latest = rules.max_hold.map_or(Duration::MAX, |max_hold| cart.began + max_hold);
                self.store(StoredCart { deadline: (self.now + span).min(latest).max(cart.deadline), ..cart }, None)
            }
            (CartCall::Cancel, Some(cart)) => {
                self.store(StoredCart { state: Cancelled, ..cart }, Some(EventKind::Cancelled))
            }
        })
    }

    fn reserve(&mut self, id: &str, buyer: &str, lines: Units, rules: Rules) -> Reservation {
        match self.outside_hours(rules).or_else(|| self.refusal_of(rules, buyer, &lines, &Units::new())) {
            Some(refusal) => refusal,
            None => {
                self.store(self.new_cart(id, buyer, Reserved, lines, rules.first_hold()), Some(EventKind::Reserved))
            }
        }
    }

    fn change(&mut self, cart: StoredCart, lines: Units, rules: Rules) -> Reservation {
        let takes_more = lines.iter().any(|(item, &units)| units > units_of(&cart.lines, item));
        let outside_hours = self.outside_hours(rules).filter(|_| takes_more);
        match outside_hours.or_else(|| self.refusal_of(rules, &cart.buyer, &lines, &cart.lines)) {
            Some(refusal) => refusal,
            None if lines == cart.lines => Reserved,
            None => self.store(StoredCart { lines, ..cart }, Some(EventKind::Changed)),
        }
    }

    fn confirm(&mut self, cart: StoredCart, takes_expired: bool, rules: Rules) -> Reservation {
        let is_taken_out = |(item, units): (&String, &u64)| self.items[item].sold + units > self.items[item].put_in;
        let refusal = match cart.state {
            Reserved if cart.lines.iter().any(is_taken_out) => {
                return self.store(StoredCart { state: SoldOut, ..cart }, Some(EventKind::Cancelled));
            }
            Reserved => None,
            Expired if takes_expired && !cart.is_withdrawn => {
                let refusal = self.refusal_of(rules, &cart.buyer, &cart.lines, &Units::new());
                refusal.inspect(|_| {
                    let _ = self.store(StoredCart { is_withdrawn: true, ..cart.clone() }, None);
                })
            }
            state => Some(state),
        };
        refusal.unwrap_or_else(|| self.store(StoredCart { state: Confirmed, ..cart }, Some(EventKind::Confirmed)))
    }

    fn refund(
        &mut self,
        id: &str,
        cart: Option<StoredCart>,
        refund_id: &str,
        lines: Units,
    ) -> Result<Reservation, Refusal> {
        if let Some((earlier_id, earlier_lines)) = self.carts.refunds.get(refund_id) {
            return Ok(if earlier_id == id && *earlier_lines == lines { Refunded } else { Mismatch });
        }
        let Some(mut cart) = cart else {
            return Ok(NotFound);
        };
        for (item, units) in &lines {
            let refunded = cart.refunded.entry(item.clone()).or_default();
            *refunded += units;
            if cart.state != Confirmed || *refunded > units_of(&cart.lines, item) {
                return Err(Refusal::OverRefund(item.clone()));
            }
        }
        self.add_event(EventKind::Refunded { refund_id: refund_id.into() }, id, &cart.buyer, lines.clone());
        self.carts.refunds.insert(refund_id.into(), (id.into(), lines));
        let _ = self.store(cart, None);
        Ok(Refunded)
    }

    /// The entry has been checked, so a refund fits its order.
    pub(super) fn load_entry(&mut self, entry: &Entry) {
        match entry {
            Entry::Order { id, buyer, lines } => {
                let _ = self.store(self.new_cart(id, buyer, Confirmed, lines.to_map(), Duration::ZERO), None);
            }
            Entry::Refund { id, refund_id, lines } => {
                let _ = self.refund(id, self.carts.by_id.get(id).cloned(), refund_id, lines.to_map());
            }
            Entry::Adjustment(Adjustment { id, item, units }) => {
                self.adjustments.insert(id.clone(), (item.clone(), *units, None));
            }
        }
    }

    pub(crate) fn cart(&self, id: &str) -> Option<Cart> {
        let StoredCart { id, buyer, state, lines, refunded, deadline, .. } = self.carts.by_id.get(id)?.clone();
        Some(Cart { id, buyer, lines, refunded, state, time_left: (state == Reserved).then(|| deadline - self.now) })
    }

    pub(crate) fn carts_of(&self, buyer: &str) -> Vec<Cart> {
        let ids = self.carts.buyers.get(buyer).into_iter().flat_map(|buyer| buyer.carts.iter().rev());
        ids.filter_map(|id| self.cart(id)).collect()
    }

    pub(crate) fn all_carts(&self) -> Vec<Cart> {
        self.carts.by_id.keys().filter_map(|id| self.cart(id)).collect()
    }
}
