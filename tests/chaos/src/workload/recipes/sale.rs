//! Carts of two items at a series of short sales, and the consumer of their events.
//!
//! Every cart and every refund has as many units of the one item as of the other, so half a cart shows in the counts.

use std::time::Duration;

use redlatch::recipes::{self, EventKind, Reservation, Sale, Terms};
use redlatch::{Client, ErrorKind, Result};
use tokio::time::{sleep, timeout};

use super::super::millis;
use super::stock::answer_of;
use super::{Task, note};
use crate::history::recipes::{
    Answer, Change, Event, LIMIT_PER_BUYER, Order, Request, STOCK_UNITS, SaleEvent, SaleStep, WRITTEN_OFF,
};

const SALE_LASTS: Duration = millis(3000);
/// Some buyers take longer than this to pay.
const HOLD_FOR: Duration = millis(100);
const BUYERS: u8 = 16;
const ITEMS: [&str; 2] = ["left", "right"];
const CONSUMER: &str = "orders";

fn sale_of(client: &Client, number: u64) -> Sale {
    client.sale(format!("pairs-{number}"))
}

fn pairs(units: u64) -> [(&'static str, u64); 2] {
    ITEMS.map(|item| (item, units))
}

async fn run(sale: Sale, step: SaleStep) -> Result<Answer> {
    let done = |by_this_call| if by_this_call { Answer::Done } else { Answer::Duplicate };
    let id = step.order().map(|order| order.id.to_string()).unwrap_or_default();
    Ok(match step {
        SaleStep::Create => {
            let terms = Terms::new().items(pairs(STOCK_UNITS)).item_limit(ITEMS[1], LIMIT_PER_BUYER);
            done(sale.create(terms.hold_for(HOLD_FOR).events_for(CONSUMER)).await?)
        }
        SaleStep::WriteOff => match sale.adjust("damp", ITEMS[0], -WRITTEN_OFF.cast_signed()).await {
            Err(error) if error.kind() == ErrorKind::InvalidInput => Answer::Refused,
            adjusted => done(adjusted?),
        },
        SaleStep::Reserve(order) => answer_of(sale.reserve(&id, &order.buyer.to_string(), pairs(1)).await?),
        SaleStep::Change(order) => answer_of(sale.change(&id, pairs(order.units)).await?),
        SaleStep::Confirm(order) => answer_of(sale.confirm_late(&id, pairs(order.units)).await?),
        SaleStep::Cancel(_) => answer_of(sale.cancel(&id).await?),
        SaleStep::Refund(_) => match sale.refund(&id, &id, pairs(1)).await {
            Ok(Reservation::Refunded) => Answer::Done,
            Err(error) if error.kind() == ErrorKind::InvalidInput => Answer::NotFound,
            other => answer_of(other?),
        },
        SaleStep::Count => {
            let status = sale.status().await?;
            let counts = |item: &recipes::ItemStatus| {
                let recipes::StockCounts { available, reserved, sold, owed, .. } = item.counts;
                [available + reserved + sold - owed, reserved, sold]
            };
            Answer::Books { items: status.items.values().map(counts).collect(), behind: status.behind[CONSUMER] }
        }
    })
}

fn recorded(event: recipes::Event) -> SaleEvent {
    let change = match event.kind {
        EventKind::Reserved => Change::Reserved,
        EventKind::Changed => Change::Changed,
        EventKind::Confirmed => Change::Confirmed,
        EventKind::Refunded { .. } => Change::Refunded,
        EventKind::Adjusted { .. } => Change::WrittenOff,
        _ => Change::Ended,
    };
    let number = event.position.split_once('-').unwrap().1.parse().unwrap();
    SaleEvent { number, change, id: event.id, units: ITEMS.map(|item| *event.lines.get(item).unwrap_or(&0)) }
}

impl Task {
    async fn on_sale(&mut self, sale: u64, step: SaleStep) -> Answer {
        self.insist(Request::Sale(sale, step), |client| run(sale_of(&client, sale), step)).await
    }

    pub(super) async fn check_out(&mut self) {
        let sale = self.period(SALE_LASTS);
        let mut order = Order { id: self.worker.new_call(), buyer: self.rng.u8(..BUYERS), units: 1 };
        self.on_sale(sale, SaleStep::Create).await;
        if self.one_in(10) {
            self.on_sale(sale, SaleStep::WriteOff).await;
        }
        if self.on_sale(sale, SaleStep::Reserve(order)).await == Answer::Reserved {
            let larger = Order { units: 2, ..order };
            if self.one_in(3) && self.on_sale(sale, SaleStep::Change(larger)).await == Answer::Reserved {
                order = larger;
            }
            let max_millis = if self.one_in(8) { 200 } else { 5 };
            sleep(self.span(max_millis)).await;
            let is_sold = !self.one_in(10) && self.on_sale(sale, SaleStep::Confirm(order)).await == Answer::Confirmed;
            if self.one_in(4) {
                self.on_sale(sale, SaleStep::Cancel(order)).await;
            }
            if is_sold && self.one_in(4) {
                self.on_sale(sale, SaleStep::Refund(order)).await;
            }
        }
        self.on_sale(sale, SaleStep::Count).await;
    }

    /// Consumes the events of the present sale, and is cut off at random. In the calm it has what is left of every sale.
    pub(super) async fn consume_events(mut self) {
        let first = self.period(SALE_LASTS);
        while !self.worker.is_calm() {
            let (sale, spell) = (self.period(SALE_LASTS), self.span(1000));
            self.consume_for(sale, spell).await;
            sleep(self.span(500)).await;
        }
        for sale in first..=self.period(SALE_LASTS) {
            while matches!(self.on_sale(sale, SaleStep::Count).await, Answer::Books { behind: 1.., .. })
                && sale_of(&self.worker.client, sale).counts(ITEMS[0]).await.is_ok()
            {
                self.consume_for(sale, millis(100) * self.worker.slowness).await;
            }
        }
    }

    async fn consume_for(&mut self, sale: u64, spell: Duration) {
        let (host, events) = (&self.worker.host, sale_of(&self.worker.client, sale).events(CONSUMER));
        let work = async |batch: Vec<recipes::Event>, _| {
            note(&**host, Event::Consumed { sale, events: batch.into_iter().map(recorded).collect() });
        };
        if let Ok(ended) = timeout(spell, events.consume(work)).await {
            panic!("a consumer has ended: {ended:?}");
        }
    }
}
