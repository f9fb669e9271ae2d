//! What Redis and PostgreSQL each say of a sale that is over, and whether they agree.

use std::collections::HashSet;

use redlatch::recipes::{ListedReservation, Reservation, StockCounts};

#[derive(Clone)]
pub struct Books {
    units: u64,
    /// These are Redis's.
    available: u64,
    sold: u64,
    confirmed: HashSet<String>,
    expired: usize,
    /// These are PostgreSQL's.
    units_left: u64,
    orders: HashSet<String>,
}

impl Books {
    pub fn new(
        units: u64,
        counts: StockCounts,
        reservations: Vec<ListedReservation>,
        units_left: u64,
        orders: HashSet<String>,
    ) -> Self {
        let in_state = |state| reservations.iter().filter(move |reservation| reservation.state == state);
        let confirmed = in_state(Reservation::Confirmed).map(|reservation| reservation.id.clone()).collect();
        let StockCounts { available, sold, .. } = counts;
        Self { units, available, sold, confirmed, expired: in_state(Reservation::Expired).count(), units_left, orders }
    }

    pub fn print(&self) {
        let Self { available, sold, expired, units_left, .. } = self;
        println!("  Redis:      {sold} sold, {available} available, {expired} reservations expired");
        println!("  PostgreSQL: {} orders, {units_left} units left", self.orders.len());
    }

    /// `promised` are the orders that buyers were told they have.
    pub fn reconcile(&self, promised: &HashSet<String>) -> Result<(), String> {
        let lacking = |all: &HashSet<_>, some: &HashSet<_>| all.difference(some).count() as u64;
        let faults = [
            (self.units.abs_diff(self.available + self.sold), "units were lost or gained in Redis"),
            (
                self.units.abs_diff(self.units_left + self.orders.len() as u64),
                "units were lost or gained in PostgreSQL",
            ),
            (self.sold.abs_diff(self.confirmed.len() as u64), "units in Redis's count do not match its reservations"),
            (lacking(&self.confirmed, &self.orders), "confirmed reservations have no order"),
            (lacking(&self.orders, &self.confirmed), "orders have no confirmed reservation"),
            (lacking(promised, &self.orders), "buyers were promised an order that is not there"),
            (lacking(&self.orders, promised), "orders are for buyers who were told no"),
        ];
        let faults: Vec<_> =
            faults.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")).collect();
        if faults.is_empty() { Ok(()) } else { Err(faults.join("; ")) }
    }
}

#[test]
fn each_disagreement_is_named() {
    let ids = |ids: &str| ids.split(' ').map(String::from).collect::<HashSet<_>>();
    let sound =
        Books { units: 5, available: 3, sold: 2, confirmed: ids("a b"), expired: 1, units_left: 3, orders: ids("a b") };
    assert_eq!(sound.reconcile(&ids("a b")), Ok(()));
    for (books, promised, words) in [
        (Books { available: 4, ..sound.clone() }, "a b", "1 units were lost or gained in Redis"),
        (Books { units_left: 2, ..sound.clone() }, "a b", "gained in PostgreSQL"),
        (Books { sold: 3, available: 2, ..sound.clone() }, "a b", "do not match its reservations"),
        (Books { orders: ids("a"), units_left: 4, ..sound.clone() }, "a", "have no order"),
        (Books { orders: ids("a b c"), units_left: 2, ..sound.clone() }, "a b c", "no confirmed reservation"),
        (sound.clone(), "a b c", "promised an order"),
        (sound.clone(), "a", "told no"),
    ] {
        let faults = books.reconcile(&ids(promised)).unwrap_err();
        assert!(faults.contains(words) && !faults.contains(';'), "{faults}");
    }
}
