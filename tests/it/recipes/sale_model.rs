//! Random calls on a sale, beside a plain model that counts everything afresh from a list of carts.
//!
//! `REDLATCH_SEEDS` names one seed to run again.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::TryStreamExt;
use futures_util::future::join_all;
use redlatch::recipes::Reservation::{self, *};
use redlatch::recipes::{Cart, EventKind, Order, Sale, Terms};
use test_support::millis;
use tokio::time::sleep;

use super::sale::counts;
use super::sale_events::drain;
use super::*;

on_each_store! { the_sale_agrees_with_the_model }

/// The sale begins with the first two, and an adjustment may add the third.
const ITEMS: [&str; 3] = ["cap", "shirt", "sock"];
const LIMIT: u64 = 9;
const CAP_LIMIT: u64 = 3;

type Lines = BTreeMap<String, u64>;
/// The kind, the id and the lines.
type Event = (EventKind, String, Lines);

#[derive(Clone, Debug)]
enum Call {
    Reserve(String, Lines),
    Change(Lines),
    Extend,
    Confirm(Lines),
    ConfirmLate(Lines),
    Cancel,
    Refund(String, Lines),
    Adjust(&'static str, i64),
}

#[derive(Clone)]
struct ModelCart {
    id: String,
    buyer: String,
    lines: Lines,
    state: Reservation,
    refunds: Vec<(String, Lines)>,
    is_withdrawn: bool,
}

impl ModelCart {
    fn kept(&self, item: &str) -> u64 {
        units(&self.lines, item) - self.refunds.iter().map(|(_, lines)| units(lines, item)).sum::<u64>()
    }
}

fn units(lines: &Lines, item: &str) -> u64 {
    *lines.get(item).unwrap_or(&0)
}

struct Model {
    put_in: Lines,
    adjustments: BTreeMap<String, (&'static str, i64)>,
    carts: Vec<ModelCart>,
    events: Vec<Event>,
}

impl Model {
    fn units(&self, item: &str, states: &[Reservation], buyer: Option<&str>) -> u64 {
        let counted = |cart: &&ModelCart| states.contains(&cart.state) && buyer.is_none_or(|buyer| buyer == cart.buyer);
        self.carts.iter().filter(counted).map(|cart| cart.kept(item)).sum()
    }

    fn counts(&self, item: &str) -> [u64; 4] {
        let [reserved, sold] = [Reserved, Confirmed].map(|state| self.units(item, &[state], None));
        [
            self.put_in[item].saturating_sub(reserved + sold),
            reserved,
            sold,
            (reserved + sold).saturating_sub(self.put_in[item]),
        ]
    }

    /// It is asked of a cart that is not among the reserved ones, but may have had `had`.
    fn refusal(&self, buyer: &str, lines: &Lines, had: &Lines) -> Option<Reservation> {
        let has = |item| self.units(item, &[Reserved, Confirmed], Some(buyer));
        let total = |lines: &Lines| lines.values().sum::<u64>();
        let grows = |item: &str| units(lines, item) > units(had, item);
        if total(lines) > total(had) && ITEMS.map(has).iter().sum::<u64>() + total(lines) > LIMIT
            || grows("cap") && has("cap") + lines["cap"] > CAP_LIMIT
        {
            return Some(OverLimit);
        }
        lines.iter().any(|(item, &units)| grows(item) && units > self.counts(item)[0]).then_some(SoldOut)
    }

    fn set(&mut self, at: usize, state: Reservation, event: EventKind) -> Reservation {
        self.carts[at].state = state;
        self.events.push((event, self.carts[at].id.clone(), self.carts[at].lines.clone()));
        state
    }

    fn add(&mut self, id: &str, buyer: &str, lines: &Lines, state: Reservation) -> usize {
        let (id, buyer, lines) = (id.into(), buyer.into(), lines.clone());
        self.carts.push(ModelCart { id, buyer, lines, state, refunds: Vec::new(), is_withdrawn: false });
        self.carts.len() - 1
    }

    fn adjust(&mut self, id: &str, item: &'static str, units: i64) -> Result<bool, ErrorKind> {
        if let Some(&earlier) = self.adjustments.get(id) {
            return if earlier == (item, units) { Ok(false) } else { Err(ErrorKind::Conflict) };
        }
        let put_in = self::units(&self.put_in, item).checked_add_signed(units);
        let put_in =
            put_in.filter(|&left| left >= self.units(item, &[Confirmed], None)).ok_or(ErrorKind::InvalidInput)?;
        self.put_in.insert(item.into(), put_in);
        self.adjustments.insert(id.into(), (item, units));
        self.events.push((EventKind::Adjusted { item: item.into(), units }, id.into(), Lines::new()));
        Ok(true)
    }

    fn refund(
        &mut self,
        id: &str,
        at: Option<usize>,
        refund_id: &str,
        lines: &Lines,
    ) -> Result<Reservation, ErrorKind> {
        let mut all = self.carts.iter().flat_map(|cart| cart.refunds.iter().map(move |refund| (&cart.id, refund)));
        if let Some((cart, (_, earlier))) = all.find(|(_, (earlier_id, _))| earlier_id == refund_id) {
            return Ok(if cart == id && earlier == lines { Refunded } else { Mismatch });
        }
        let Some(cart) = at.map(|at| &mut self.carts[at]) else { return Ok(NotFound) };
        if cart.state != Confirmed || lines.iter().any(|(item, &units)| units > cart.kept(item)) {
            return Err(ErrorKind::InvalidInput);
        }
        cart.refunds.push((refund_id.into(), lines.clone()));
        self.events.push((EventKind::Refunded { refund_id: refund_id.into() }, id.into(), lines.clone()));
        Ok(Refunded)
    }

    fn on_cart(&mut self, id: &str, call: &Call) -> Result<Reservation, ErrorKind> {
        use Call::*;
        if let Reserve(_, lines) | Change(lines) | Confirm(lines) | ConfirmLate(lines) | Refund(_, lines) = call
            && lines.keys().any(|item| !self.put_in.contains_key(item))
        {
            return Err(ErrorKind::InvalidInput);
        }
        let none = Lines::new();
        let at = match (call, self.carts.iter().position(|cart| cart.id == id)) {
            (Refund(refund_id, lines), at) => return self.refund(id, at, refund_id, lines),
            (Reserve(buyer, lines), None) => {
                return Ok(self.refusal(buyer, lines, &none).unwrap_or_else(|| {
                    let at = self.add(id, buyer, lines, Reserved);
                    self.set(at, Reserved, EventKind::Reserved)
                }));
            }
            (Cancel, None) => self.add(id, "", &none, Cancelled),
            (_, None) => return Ok(NotFound),
            (_, Some(at)) => at,
        };
        let cart = self.carts[at].clone();
        Ok(match (call, cart.state) {
            _ if cart.lines.is_empty() => Cancelled,
            (Reserve(buyer, lines), _) if (buyer, lines) != (&cart.buyer, &cart.lines) => Mismatch,
            (Confirm(lines) | ConfirmLate(lines), _) if *lines != cart.lines => Mismatch,
            (Confirm(lines) | ConfirmLate(lines), Reserved) => {
                match lines.iter().all(|(item, units)| self.counts(item)[2] + units <= self.put_in[item]) {
                    true => self.set(at, Confirmed, EventKind::Confirmed),
                    false => self.set(at, SoldOut, EventKind::Cancelled),
                }
            }
            (ConfirmLate(lines), Expired) if !cart.is_withdrawn => {
                let refusal = self.refusal(&cart.buyer, lines, &none);
                self.carts[at].is_withdrawn = refusal.is_some();
                refusal.unwrap_or_else(|| self.set(at, Confirmed, EventKind::Confirmed))
            }
            (Change(lines), Reserved) if *lines != cart.lines => {
                self.carts[at].state = Cancelled;
                let refusal = self.refusal(&cart.buyer, lines, &cart.lines);
                self.carts[at].state = Reserved;
                refusal.unwrap_or_else(|| {
                    self.carts[at].lines = lines.clone();
                    self.set(at, Reserved, EventKind::Changed)
                })
            }
            (Cancel, Reserved) => self.set(at, Cancelled, EventKind::Cancelled),
            (_, state) => {
                self.carts[at].is_withdrawn |= matches!(call, Cancel);
                state
            }
        })
    }

    fn run(&mut self, id: &str, call: &Call) -> String {
        match *call {
            Call::Adjust(item, units) => format!("{:?}", self.adjust(id, item, units)),
            _ => format!("{:?}", self.on_cart(id, call)),
        }
    }

    fn expire(&mut self) {
        for at in 0..self.carts.len() {
            if self.carts[at].state == Reserved {
                let _ = self.set(at, Expired, EventKind::Expired);
            }
        }
    }

    fn terms(&self, hold_for: Duration) -> Terms {
        let terms = Terms::new().items(self.put_in.clone()).limit_per_buyer(LIMIT).item_limit("cap", CAP_LIMIT);
        terms.hold_for(hold_for).events_for("orders").events_for("mail")
    }

    /// The orders that a database would have. It forgets all else, as a rebuild does.
    fn orders(&mut self) -> Vec<Order> {
        self.carts.retain(|cart| cart.state == Confirmed);
        self.adjustments.clear();
        self.events.push((EventKind::Rebuilt, String::new(), Lines::new()));
        let order = |cart: &ModelCart| {
            let order = Order::new(&cart.id, &cart.buyer, &cart.lines);
            cart.refunds.iter().fold(order, |order, (refund_id, lines)| order.refund(refund_id, lines))
        };
        self.carts.iter().map(order).collect()
    }
}

async fn run(sale: &Sale, id: &str, call: &Call) -> String {
    let answer = match call {
        Call::Reserve(buyer, lines) => sale.reserve(id, buyer, lines).await,
        Call::Change(lines) => sale.change(id, lines).await,
        Call::Extend => sale.extend(id, secs(3600)).await,
        Call::Confirm(lines) => sale.confirm(id, lines).await,
        Call::ConfirmLate(lines) => sale.confirm_late(id, lines).await,
        Call::Cancel => sale.cancel(id).await,
        Call::Refund(refund_id, lines) => sale.refund(id, refund_id, lines).await,
        Call::Adjust(item, units) => {
            return format!("{:?}", sale.adjust(id, item, *units).await.map_err(|it| it.kind()));
        }
    };
    format!("{:?}", answer.map_err(|error| error.kind()))
}

fn any_call(random: &mut fastrand::Rng, model: &Model, round: u32) -> (String, Call) {
    let id = format!("{:03}", (2 * round).saturating_sub(random.u32(..7)));
    let mut lines = Lines::from([(ITEMS[random.usize(..2)].into(), random.u64(1..4))]);
    lines.extend((random.u8(..3) == 0).then(|| (ITEMS[random.usize(..3)].into(), 1)));
    let own = model.carts.iter().find(|cart| cart.id == id && !cart.lines.is_empty() && random.u8(..6) > 0);
    let paid_for = own.map_or(lines.clone(), |cart| cart.lines.clone());
    let call = match random.u8(..20) {
        0..7 => Call::Reserve(random.u8(..4).to_string(), lines),
        7..9 => Call::Change(lines),
        9 => Call::Extend,
        10..12 => Call::Confirm(paid_for),
        12..15 => Call::ConfirmLate(paid_for),
        15 => Call::Cancel,
        16..18 => Call::Refund((round / 2).to_string(), paid_for.into_keys().take(1).map(|item| (item, 1)).collect()),
        _ => Call::Adjust(ITEMS[random.usize(..3)], [-3, -1, 2, 4][random.usize(..4)]),
    };
    (id, call)
}

async fn assert_agrees(sale: &Sale, model: &Model, seed: u64) {
    for item in model.put_in.keys() {
        assert_eq!(counts(sale, item).await, model.counts(item), "seed {seed}: {item}");
    }
    let available: Vec<_> = model.put_in.keys().map(|item| model.counts(item)[0]).collect();
    assert_eq!(sale.available(model.put_in.keys()).await.unwrap(), available, "seed {seed}");
    let shown = |cart: Cart| {
        let kept = ITEMS.map(|item| units(&cart.lines, item) - units(&cart.refunded, item));
        (cart.id, cart.buyer, cart.lines, kept, cart.state)
    };
    let expected =
        |it: &ModelCart| (it.id.clone(), it.buyer.clone(), it.lines.clone(), ITEMS.map(|item| it.kept(item)), it.state);
    assert_eq!(sale.list().try_collect::<Vec<_>>().await.unwrap().len(), model.carts.len(), "seed {seed}");
    for cart in &model.carts {
        assert_eq!(sale.get(&cart.id).await.unwrap().map(shown), Some(expected(cart)), "seed {seed}");
    }
    let of_buyer = model.carts.iter().rev().filter(|cart| cart.buyer == "0").map(expected);
    assert!(sale.of_buyer("0").await.unwrap().into_iter().map(shown).eq(of_buyer), "seed {seed}");
}

async fn assert_has_had(sale: &Sale, consumer: &str, expected: &[Event], seed: u64) {
    let had: Vec<_> =
        drain(sale, consumer).await.into_iter().map(|event| (event.kind, event.id, event.lines)).collect();
    assert_eq!(had, expected, "seed {seed}: {consumer}");
}

/// With odd seeds a cart lasts for a millisecond, so calls are made one at a time, and it expires before the next.
/// With even seeds the calls of a round are sent in order, and share a script call.
async fn try_seed(client: &Client, seed: u64, answers_seen: &mut BTreeSet<String>) {
    let (mut random, sale, is_brief) = (fastrand::Rng::with_seed(seed), client.sale(seed.to_string()), seed % 2 == 1);
    let put_in = ITEMS[..2].iter().map(|&item| (item.into(), random.u64(..14))).collect();
    let mut model = Model { put_in, adjustments: BTreeMap::new(), carts: Vec::new(), events: Vec::new() };
    let hold_for = if is_brief { millis(1) } else { secs(3600) };
    sale.create(model.terms(hold_for)).await.unwrap();
    let mut events_had = 0;
    for round in 0..40 {
        let mut calls: Vec<_> = (0..random.usize(1..8)).map(|_| any_call(&mut random, &model, round)).collect();
        while !calls.is_empty() {
            // An adjustment first asks which sale there is, so it would take effect after the calls that are sent with it.
            let together = calls.iter().take_while(|(_, call)| !is_brief && !matches!(call, Call::Adjust(..))).count();
            let calls: Vec<_> = calls.drain(..together.max(1)).collect();
            let answers = join_all(calls.iter().map(|(id, call)| run(&sale, id, call))).await;
            let expected: Vec<_> = calls.iter().map(|(id, call)| model.run(id, call)).collect();
            assert_eq!(answers, expected, "seed {seed}, round {round}: {calls:?}");
            if is_brief && answers == ["Ok(Reserved)"] {
                sleep(millis(2)).await;
                model.expire();
                // An adjustment does not sweep, so the order of the events depends on this.
                sale.available(["cap"]).await.unwrap();
            }
            answers_seen.extend(answers);
        }
        if round % 10 == 9 {
            assert_agrees(&sale, &model, seed).await;
            assert_has_had(&sale, "orders", &model.events[events_had..], seed).await;
            events_had = model.events.len();
        }
        if round == 24 {
            // The terms include the adjustments, so no consumer may still be waiting to hear of one.
            assert_has_had(&sale, "orders", &model.events[events_had..], seed).await;
            assert_has_had(&sale, "mail", &std::mem::take(&mut model.events), seed).await;
            events_had = 0;
            let (terms, orders) = (model.terms(hold_for), model.orders());
            sale.rebuild(terms, async || Ok::<_, Infallible>(orders)).await.unwrap();
        }
    }
    assert_has_had(&sale, "mail", &model.events, seed).await;
}

async fn the_sale_agrees_with_the_model(store: Store) {
    let (_server, client) = store.start().await;
    let chosen = std::env::var("REDLATCH_SEEDS").ok().and_then(|seed| seed.parse().ok());
    let mut answers_seen = BTreeSet::new();
    for seed in chosen.map_or(0..=23, |seed| seed..=seed) {
        try_seed(&client, seed, &mut answers_seen).await;
    }
    assert!(chosen.is_some() || answers_seen.len() == 13, "{answers_seen:?}");
}
