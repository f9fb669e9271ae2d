//! What Redis, PostgreSQL, the buyers and the payment provider each say of a sale that is over, and whether they agree.

use std::collections::BTreeMap;

use futures_util::TryStreamExt;
use redlatch::recipes::Reservation;

use super::buyers::Visit;
use crate::Result;
use crate::service::Shop;
use crate::service::database::Lines;

/// The lines of each cart, by its id.
type Carts = BTreeMap<String, Lines>;
/// The units of an item that are available, and those that are sold.
type Counts = (u64, u64);

#[derive(Clone)]
pub struct Books {
    /// These are Redis's.
    counts: BTreeMap<String, Counts>,
    confirmed: Carts,
    /// These are PostgreSQL's.
    put_in: Lines,
    orders: Carts,
}

impl Books {
    pub async fn read(shop: &Shop) -> Result<Self> {
        let items = shop.sale.status().await?.items.into_iter();
        let confirmed =
            |cart: redlatch::recipes::Cart| (cart.state == Reservation::Confirmed).then_some((cart.id, cart.lines));
        Ok(Self {
            counts: items.map(|(name, item)| (name, (item.counts.available, item.counts.sold))).collect(),
            confirmed: shop.sale.list().try_filter_map(async |cart| Ok(confirmed(cart))).try_collect().await?,
            put_in: shop.database.terms().await?.items,
            orders: shop.database.orders().await?.into_iter().map(|(id, _, lines)| (id, lines)).collect(),
        })
    }

    fn ordered(&self, item: &str) -> u64 {
        self.orders.values().filter_map(|lines| lines.get(item)).sum()
    }

    pub fn print(&self) {
        for (item, (available, sold)) in &self.counts {
            println!(
                "  {item}: Redis has {sold} sold and {available} available, and PostgreSQL {} ordered",
                self.ordered(item)
            );
        }
        println!("  Redis has {} confirmed carts, and PostgreSQL {} orders", self.confirmed.len(), self.orders.len());
    }

    /// `untold` is the cart of the buyer who never asked again, and so must have an order without having been told.
    pub fn reconcile(&self, visits: &[Visit], untold: &str) -> std::result::Result<(), String> {
        let items = |is_wrong: &dyn Fn(&str, u64, Counts) -> bool| {
            let counts = |item| self.counts.get(item).copied().unwrap_or_default();
            self.put_in.iter().filter(|&(item, &put_in)| is_wrong(item, put_in, counts(item))).count()
        };
        let differing =
            |all: &Carts, others: &Carts| all.iter().filter(|&(id, lines)| others.get(id) != Some(lines)).count();
        let has_order = |visit: &Visit| self.orders.get(&visit.cart) == Some(&visit.lines);
        let count = |is_wrong: &dyn Fn(&Visit) -> bool| visits.iter().filter(|visit| is_wrong(visit)).count();
        let told = count(&|visit| visit.was_told_sold && has_order(visit));
        let faults = [
            (
                items(&|_, put_in, (available, sold)| available + sold != put_in),
                "items have lost or gained units in Redis",
            ),
            (items(&|item, _, (_, sold)| self.ordered(item) != sold), "items have other units ordered than sold"),
            (differing(&self.confirmed, &self.orders), "confirmed carts have no such order"),
            (differing(&self.orders, &self.confirmed), "orders have no such confirmed cart"),
            (
                count(&|visit| visit.was_told_sold && !has_order(visit)),
                "buyers were promised an order that is not there",
            ),
            (
                self.orders.keys().filter(|&id| id != untold).count() - told,
                "orders are for buyers who were not told so",
            ),
            (
                count(&|visit| visit.captures.contains(&!has_order(visit))),
                "payments were kept with no order, or refunded with one",
            ),
            (usize::from(!self.orders.contains_key(untold)), "order was lost with the instance that was killed"),
        ];
        let faults: Vec<_> =
            faults.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")).collect();
        if faults.is_empty() { Ok(()) } else { Err(faults.join("; ")) }
    }
}

#[test]
fn each_disagreement_is_named() {
    let caps = |units| Lines::from([("cap".into(), units)]);
    let carts = |ids: &str| ids.split(' ').map(|id| (id.into(), caps(1))).collect::<Carts>();
    let counts = |available, sold| BTreeMap::from([("cap".into(), (available, sold))]);
    let sound = Books { counts: counts(3, 2), confirmed: carts("a x"), put_in: caps(5), orders: carts("a x") };
    let visit = |id: &str, captures: &[bool], was_told_sold| {
        vec![Visit { cart: id.into(), lines: caps(1), captures: captures.into(), was_told_sold, paid_late: false }]
    };
    let bought = || visit("a", &[true, true], true);
    assert_eq!(sound.reconcile(&bought(), "x"), Ok(()));
    for (books, visits, words) in [
        (Books { counts: counts(4, 2), ..sound.clone() }, bought(), "1 items have lost or gained"),
        (Books { counts: counts(2, 3), ..sound.clone() }, bought(), "other units ordered"),
        (Books { confirmed: carts("a b x"), ..sound.clone() }, bought(), "no such order"),
        (Books { confirmed: carts("a"), ..sound.clone() }, bought(), "no such confirmed cart"),
        (sound.clone(), [bought(), visit("b", &[], true)].concat(), "promised an order"),
        (sound.clone(), visit("a", &[true], false), "not told so"),
        (sound.clone(), visit("a", &[true, false], true), "refunded with one"),
        (sound.clone(), [bought(), visit("b", &[true], false)].concat(), "kept with no order"),
        (
            Books { counts: counts(4, 1), confirmed: carts("a"), orders: carts("a"), ..sound.clone() },
            bought(),
            "was killed",
        ),
    ] {
        let faults = books.reconcile(&visits, "x").unwrap_err();
        assert!(faults.contains(words) && !faults.contains(';'), "{faults}");
    }
}
