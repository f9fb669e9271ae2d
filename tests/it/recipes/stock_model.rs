//! Random calls on a stock, beside a plain model that counts everything afresh from a list.
//!
//! `REDLATCH_SEEDS` names one seed to run again.

use futures_util::future::join_all;
use redlatch::recipes::Reservation::{self, *};
use redlatch::recipes::Stock;
use test_support::millis;
use tokio::time::sleep;

use super::stock::{counts, listed};
use super::*;

on_each_store! { the_stock_agrees_with_the_model }

#[derive(Clone, Copy, Debug)]
enum Call {
    /// A brief one expires before the next call.
    Reserve {
        id: u8,
        buyer: u8,
        units: u64,
        limit: u64,
        is_brief: bool,
    },
    Confirm(u8),
    Cancel(u8),
    Add(u8),
}

#[derive(Default)]
struct Model {
    put_in: u64,
    added: Vec<u8>,
    /// The id, the buyer, the units and the state.
    reservations: Vec<(u8, u8, u64, Reservation)>,
}

impl Model {
    fn units(&self, states: &[Reservation], of: Option<u8>) -> u64 {
        let counted = self
            .reservations
            .iter()
            .filter(|(_, buyer, _, state)| states.contains(state) && of.is_none_or(|of| of == *buyer));
        counted.map(|&(_, _, units, _)| units).sum()
    }

    fn counts(&self) -> [u64; 3] {
        let [reserved, sold] = [Reserved, Confirmed].map(|state| self.units(&[state], None));
        [self.put_in - reserved - sold, reserved, sold]
    }

    fn run(&mut self, call: Call) -> String {
        let (Call::Reserve { id, .. } | Call::Confirm(id) | Call::Cancel(id) | Call::Add(id)) = call;
        let known = self.reservations.iter().position(|reservation| reservation.0 == id);
        let answer = match (call, known.map(|at| (at, self.reservations[at]))) {
            (Call::Add(_), _) => {
                let is_new = !self.added.contains(&id);
                self.added.push(id);
                self.put_in += 2 * u64::from(is_new);
                return is_new.to_string();
            }
            (Call::Reserve { buyer, units, .. }, Some((_, (_, owner, held, state)))) => {
                if held == 0 || (owner, held) == (buyer, units) { state } else { Mismatch }
            }
            (Call::Reserve { buyer, units, limit, .. }, None)
                if self.units(&[Reserved, Confirmed], Some(buyer)) + units > limit =>
            {
                OverLimit
            }
            (Call::Reserve { units, .. }, None) if units > self.counts()[0] => SoldOut,
            (Call::Reserve { buyer, units, is_brief, .. }, None) => {
                self.reservations.push((id, buyer, units, if is_brief { Expired } else { Reserved }));
                Reserved
            }
            (Call::Confirm(_), None) => NotFound,
            (Call::Confirm(_), Some((at, (.., Reserved)))) => {
                self.reservations[at].3 = Confirmed;
                Confirmed
            }
            (Call::Confirm(_), Some((_, (.., state)))) => state,
            (Call::Cancel(_), known) => {
                match known {
                    None => self.reservations.push((id, 0, 0, Cancelled)),
                    Some((_, (.., Expired))) => {}
                    Some((at, _)) => self.reservations[at].3 = Cancelled,
                }
                return String::new();
            }
        };
        format!("{answer:?}")
    }
}

async fn run(stock: &Stock, call: Call) -> String {
    match call {
        Call::Reserve { id, buyer, units, limit, is_brief } => {
            let stock = stock.clone().limit_per_buyer(limit).hold_for(if is_brief { millis(1) } else { secs(3600) });
            format!("{:?}", stock.reserve(&format!("{id:03}"), &buyer.to_string(), units).await.unwrap())
        }
        Call::Confirm(id) => format!("{:?}", stock.confirm(&format!("{id:03}")).await.unwrap()),
        Call::Cancel(id) => stock.cancel(&format!("{id:03}")).await.map(|()| String::new()).unwrap(),
        Call::Add(id) => stock.add(&id.to_string(), 2).await.unwrap().to_string(),
    }
}

fn any_call(random: &mut fastrand::Rng, newest_id: u8, is_brief: bool) -> Call {
    let id = newest_id.saturating_sub(random.u8(..8));
    match random.u8(..10) {
        0..5 => Call::Reserve { id, buyer: random.u8(..4), units: random.u64(1..4), limit: random.u64(2..9), is_brief },
        5..7 => Call::Confirm(id),
        7..9 => Call::Cancel(id),
        _ => Call::Add(id / 16),
    }
}

async fn the_stock_agrees_with_the_model(store: Store) {
    let (_server, client) = store.start().await;
    let chosen = std::env::var("REDLATCH_SEEDS").ok().and_then(|seed| seed.parse().ok());
    let mut answers_seen = std::collections::BTreeSet::new();
    for seed in chosen.map_or(0..=19, |seed| seed..=seed) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut model, stock) =
            (Model { put_in: random.u64(..12), ..Model::default() }, client.stock(seed.to_string()));
        stock.create(model.put_in).await.unwrap();
        for round in 0..40 {
            // The calls of a round are sent in order, and as a rule share one script call.
            let length = random.usize(1..8);
            let mut calls: Vec<_> = (1..=length).map(|at| any_call(&mut random, 3 * round, at == length)).collect();
            // A restock first asks which stock there is, so it takes effect after the other calls of its round.
            calls.sort_by_key(|call| matches!(call, Call::Add(_)));
            let answers = join_all(calls.iter().map(|&call| run(&stock, call))).await;
            let expected: Vec<_> = calls.iter().map(|&call| model.run(call)).collect();
            assert_eq!(answers, expected, "seed {seed}, round {round}: {calls:?}");
            answers_seen.extend(answers);
            sleep(millis(2)).await;
            if random.bool() {
                assert_eq!(counts(&stock).await, model.counts(), "seed {seed}, round {round}");
            }
        }
        model.reservations.sort_by_key(|reservation| reservation.0);
        let states: Vec<_> =
            listed(&stock).await.iter().map(|one| (one.id.parse().unwrap(), one.units, one.state)).collect();
        assert_eq!(
            states,
            model.reservations.iter().map(|&(id, _, units, state)| (id, units, state)).collect::<Vec<_>>()
        );
    }
    assert!(chosen.is_some() || answers_seen.len() == 11, "{answers_seen:?}");
}
