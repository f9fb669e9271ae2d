//! Buyers at a series of short sales. A loss of data spoils only the sale that is open at the time.

use std::time::Duration;

use redlatch::recipes::Reservation;
use redlatch::{Client, Result};
use tokio::time::sleep;

use super::super::millis;
use super::Task;
use crate::history::recipes::{Answer, LIMIT_PER_BUYER, Order, RESTOCK_UNITS, Request, STOCK_UNITS, StockStep};

const SALE_LASTS: Duration = millis(1500);
/// Some buyers take longer than this to pay.
const HOLD_FOR: Duration = millis(100);
const BUYERS: u8 = 16;
const TRIES: usize = 3;

async fn run(client: Client, sale: u64, step: StockStep) -> Result<Answer> {
    let stock = client.stock(format!("sale-{sale}")).hold_for(HOLD_FOR).limit_per_buyer(LIMIT_PER_BUYER);
    let done = |by_this_call| if by_this_call { Answer::Done } else { Answer::Duplicate };
    Ok(match step {
        StockStep::Create => done(stock.create(STOCK_UNITS).await?),
        StockStep::Restock => done(stock.add("restock", RESTOCK_UNITS).await?),
        StockStep::Reserve(Order { id, buyer, units }) => {
            answer_of(stock.reserve(&id.to_string(), &buyer.to_string(), units).await?)
        }
        StockStep::Confirm(order) => answer_of(stock.confirm(&order.id.to_string()).await?),
        StockStep::Cancel(Order { id, units, .. }) => match stock.cancel(&id.to_string()).await? {
            Reservation::Confirmed => answer_of(stock.refund(&id.to_string(), &id.to_string(), units).await?),
            unpaid => answer_of(unpaid),
        },
        StockStep::Count => {
            let counts = stock.counts().await?;
            Answer::Counts { available: counts.available, reserved: counts.reserved, sold: counts.sold }
        }
    })
}

pub(super) fn answer_of(reservation: Reservation) -> Answer {
    match reservation {
        Reservation::Reserved => Answer::Reserved,
        Reservation::Confirmed => Answer::Confirmed,
        Reservation::Expired | Reservation::Cancelled | Reservation::Refunded => Answer::Ended,
        Reservation::SoldOut | Reservation::OverLimit => Answer::Refused,
        Reservation::NotFound => Answer::NotFound,
        _ => Answer::Mismatch,
    }
}

impl Task {
    /// Asks again if it gets no answer, as the manual advises, and sometimes although it got one.
    pub(super) async fn insist<Call>(&mut self, request: Request, call: impl Fn(Client) -> Call) -> Answer
    where
        Call: Future<Output = Result<Answer>>,
    {
        let mut answer = Answer::Cancelled;
        for _ in 0..TRIES {
            let client = self.worker.client.clone();
            answer = self.ask(request.clone(), |_| call(client)).await;
            if !matches!(answer, Answer::Failed(_) | Answer::Cancelled) && !self.one_in(6) {
                break;
            }
        }
        answer
    }

    async fn on_stock(&mut self, sale: u64, step: StockStep) -> Answer {
        self.insist(Request::Stock(sale, step), |client| run(client, sale, step)).await
    }

    pub(super) async fn buy(&mut self) {
        let sale = self.period(SALE_LASTS);
        let order = Order { id: self.worker.new_call(), buyer: self.rng.u8(..BUYERS), units: self.rng.u64(1..=2) };
        self.on_stock(sale, StockStep::Create).await;
        if self.one_in(10) {
            self.on_stock(sale, StockStep::Restock).await;
        }
        let is_reserved = self.on_stock(sale, StockStep::Reserve(order)).await == Answer::Reserved;
        if is_reserved {
            let max_millis = if self.one_in(8) { 200 } else { 5 };
            sleep(self.span(max_millis)).await;
            if !self.one_in(10) {
                self.on_stock(sale, StockStep::Confirm(order)).await;
            }
        }
        if !is_reserved || self.one_in(10) {
            self.on_stock(sale, StockStep::Cancel(order)).await;
        }
        self.on_stock(sale, StockStep::Count).await;
    }
}
