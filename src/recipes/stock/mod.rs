//! A stock that is kept in Redis, and sold by reservation with no lock.

mod hints;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use tokio::time::Instant;
use tracing::Instrument;

use self::hints::SoldOutHints;
use super::handle::{KEEP, RecordHandle, check_keep_for, outcome_unknown};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::limits;
use crate::base::telemetry::TimedCall;
use crate::handles::client::Client;
use crate::store::{
    Found, ListedReservation, MAX_UNITS, Pending, RecordStore, Reservation, StockAnswer, StockCounts, StockCursor,
    StockReply, StockStep, Token, Written,
};

const DEFAULT_HOLD: Duration = Duration::from_secs(15 * 60);

/// Units for sale, from [`Client::stock`].
///
/// A buyer [reserves](Self::reserve) units, pays, and has them [confirmed](Self::confirm). Units that are not paid for
/// in time come back by themselves. Each call is one atomic step in Redis, so no lock is needed.
///
/// ```
/// use redlatch::recipes::Reservation;
///
/// # async fn pay(_: &str) {}
/// # #[tokio::main] async fn main() -> redlatch::Result<()> {
/// # let client = redlatch::Client::in_memory();
/// let stock = client.stock("sku:42").limit_per_buyer(1);
/// stock.create(500).await?;
///
/// if stock.reserve("order-1", "ada", 1).await? == Reservation::Reserved {
///     // A repeat also gives `Reserved`, so the payment takes the id as its idempotency key.
///     pay("order-1").await;
///     assert_eq!(stock.confirm("order-1").await?, Reservation::Confirmed);
/// }
/// assert_eq!(stock.counts().await?.available, 499);
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// Any call that makes a request can fail with [those of any request](crate::Client#errors), and with these.
///
/// | Kind | When |
/// |---|---|
/// | [`NotFound`](ErrorKind::NotFound) | Redis has no such stock. It was never created, or it was removed or lost. |
/// | [`Conflict`](ErrorKind::Conflict) | Redis has other data in one of the stock's keys. Nothing was changed. |
/// | [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) | A change got no answer, or too few replicas confirmed it. |
///
/// A change that failed in the second way, or was cancelled, may have been made. Call again with the same id to find out.
#[derive(Clone)]
#[must_use = "a handle does nothing until it is called"]
pub struct Stock {
    /// It keeps the engine open.
    _client: Client,
    name: Arc<str>,
    handle: Result<RecordHandle>,
    hints: Arc<SoldOutHints>,
    limit_per_buyer: Option<u64>,
    hold_for: Duration,
    keep_for: Option<Duration>,
}

impl Client {
    /// A stock of units that is kept in Redis, and cannot be oversold. The name is any text of 1 to 1,024 bytes.
    /// Not on Redlock.
    pub fn stock(&self, name: impl AsRef<str>) -> Stock {
        let handle = RecordHandle::new(self.engine(), "stock", name.as_ref());
        Stock {
            _client: self.clone(),
            name: name.as_ref().into(),
            handle: handle.and_then(|handle| handle.needing_records("keep a stock on")),
            hints: self.recipe_state(),
            limit_per_buyer: None,
            hold_for: DEFAULT_HOLD,
            keep_for: None,
        }
    }
}

impl Stock {
    /// The most units that one buyer may have reserved or bought, which is at least 1. The handle that reserves applies
    /// it, and counts what the buyer has through any handle. By default there is no limit.
    pub fn limit_per_buyer(mut self, units: u64) -> Self {
        self.limit_per_buyer = Some(units);
        self
    }

    /// How long the reservations that this handle makes wait to be confirmed: 1 ms to 3,650 days. The default is
    /// 15 minutes.
    pub fn hold_for(mut self, span: Duration) -> Self {
        self.hold_for = span;
        self
    }

    /// How long a stock that this handle [creates](Self::create) is kept, with all its reservations: 1 ms to 3,650
    /// days. A server with a `volatile-*` policy may then evict it. By default it is kept until it is removed.
    pub fn keep_for(mut self, span: Duration) -> Self {
        self.keep_for = Some(span);
        self
    }

    /// Makes the stock with so many units, from 0 to 2^53 - 1. Returns false if there is one already, which is left
    /// as it is. Call it once, to open the sale: after [`remove`](Self::remove), or after Redis has lost the stock, it
    /// makes the stock afresh.
    ///
    /// # Errors
    ///
    /// [Those of any call](Self#errors).
    pub async fn create(&self, units: u64) -> Result<bool> {
        let create = async {
            limits::check_number("units", units, 0..=MAX_UNITS)?;
            let handle = self.handle()?;
            let token = handle.engine.new_token();
            let made = self.write(|records| records.create_stock(&handle.key, units, token, self.keep_for)).await?;
            self.hints.note(&self.name, None);
            Ok(made == Found::Held)
        };
        self.timed("create", create, |&made| if made { "done" } else { "repeated" }).await
    }

    /// Holds `units` for `buyer`, all or none, until the reservation is confirmed, is cancelled or
    /// [expires](Self::hold_for).
    ///
    /// The id and the buyer are any text of 1 to 1,024 bytes. An id reserves once: a repeat, from any process, gives
    /// the present state of its first reservation, even when the stock is sold out. If buyers choose the ids, put the
    /// buyer in the id, or one could cancel another's.
    ///
    /// # Errors
    ///
    /// [Those of any call](Self#errors).
    pub async fn reserve(&self, id: &str, buyer: &str, units: u64) -> Result<Reservation> {
        let step = StockStep::Reserve { id, buyer, units, limit: self.limit_per_buyer, hold_for: self.hold_for };
        self.timed("reserve", self.on_reservation(step), outcome_of).await
    }

    /// Sells the units of a reservation for good, unless it has expired or was cancelled. Redis's clock decides between
    /// this and the expiry, and only one of them wins. If it does not give `Confirmed`, refund the payment.
    ///
    /// # Errors
    ///
    /// [Those of any call](Self#errors).
    pub async fn confirm(&self, id: &str) -> Result<Reservation> {
        self.timed("confirm", self.settle(StockStep::Confirm(id)), outcome_of).await
    }

    /// Returns the units of a reservation to the stock, even if it was confirmed. An id that has not been reserved yet
    /// stays cancelled when its [`reserve`](Self::reserve) arrives.
    ///
    /// So once a payment has begun, cancel only if you also refund it. A reservation that is left alone expires.
    ///
    /// # Errors
    ///
    /// [Those of any call](Self#errors).
    pub async fn cancel(&self, id: &str) -> Result<()> {
        self.timed("cancel", self.settle(StockStep::Cancel(id)), outcome_of).await.map(drop)
    }

    /// Puts more units in, once for each id. Returns false if that id has added them already. These ids are apart from
    /// those of reservations.
    ///
    /// # Errors
    ///
    /// [`Conflict`](ErrorKind::Conflict) if the id has added another number of units,
    /// [`InvalidInput`](ErrorKind::InvalidInput) if the stock would pass 2^53 - 1, and [those of any call](Self#errors).
    pub async fn add(&self, id: &str, units: u64) -> Result<bool> {
        let add = async {
            let (name, token) = (&self.name, self.handle()?.engine.new_token());
            check_id(id).and(check_units(units))?;
            let made_by = self.maker().await?.ok_or_else(|| self.missing())?;
            match self.run(StockStep::Add { id, units, token, made_by }).await? {
                StockAnswer::Added(by_this_call) => Ok(by_this_call),
                StockAnswer::TooMany => {
                    Err(Error::invalid(format!("{units} more units would take the stock {name:?} past {MAX_UNITS}")))
                }
                StockAnswer::Reservation(Reservation::Mismatch) => Err(Error::new(
                    ErrorKind::Conflict,
                    format!("{id:?} has added another number of units to {name:?}"),
                )),
                other => Err(unexpected(other)),
            }
        };
        self.timed("add", add, |&added| if added { "done" } else { "repeated" }).await
    }

    /// Where the units are at one moment, with those of every expired reservation available again.
    ///
    /// # Errors
    ///
    /// [Those of any call](Self#errors).
    pub async fn counts(&self) -> Result<StockCounts> {
        let count = async {
            match self.run(StockStep::Count).await? {
                StockAnswer::Counts(counts) => Ok(counts),
                other => Err(unexpected(other)),
            }
        };
        self.timed("counts", count, |_| "done").await
    }

    /// Every reservation, in no order, read a page at a time. One that is made or changed meanwhile may show in
    /// either state, or not at all if it is new. The stream ends after an error.
    ///
    /// ```
    /// use futures_util::TryStreamExt;
    ///
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let stock = redlatch::Client::in_memory().stock("sku:42");
    /// # stock.create(1).await?;
    /// let mut reservations = stock.list();
    /// while let Some(reservation) = reservations.try_next().await? {
    ///     println!("{} is {:?}", reservation.id, reservation.state);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn list(&self) -> impl Stream<Item = Result<ListedReservation>> + Send + Unpin + 'static + use<> {
        let next_page = async |(stock, cursor): (Self, Option<StockCursor>)| {
            let Some(cursor) = cursor else {
                return Ok::<_, Error>(None);
            };
            let handle = stock.handle()?;
            let _work = handle.engine.begin()?;
            let page = handle.retry(0, |records| records.list_stock(&handle.key, &cursor)).await?;
            let page = page.ok_or_else(|| stock.missing())?;
            Ok(Some((stream::iter(page.reservations).map(Ok), (stock, page.next))))
        };
        stream::try_unfold((self.clone(), Some(StockCursor::default())), next_page).try_flatten().boxed()
    }

    /// Deletes the stock and all its reservations, for when a sale is over. Returns false if there was none.
    ///
    /// # Errors
    ///
    /// [Those of any call](Self#errors).
    pub async fn remove(&self) -> Result<bool> {
        let remove = async {
            let key = &self.handle()?.key;
            let made_by = self.maker().await?;
            if made_by.is_some() {
                self.write(|records| records.remove_stock(key, made_by)).await?;
            }
            self.hints.note(&self.name, None);
            Ok(made_by.is_some())
        };
        self.timed("remove", remove, |_| "done").await
    }

    /// Whether this client has heard, within the last 250 ms, that nothing is available. It does no I/O.
    ///
    /// It is a hint for turning new buyers away at the front door. A buyer who may have a reservation already must
    /// still get through to [`reserve`](Self::reserve), which never answers from the hint.
    #[must_use]
    pub fn looks_sold_out(&self) -> bool {
        self.hints.looks_sold_out(&self.name)
    }

    /// Also checks the options.
    fn handle(&self) -> Result<&RecordHandle> {
        limits::check_span("hold_for", self.hold_for, KEEP)?;
        check_keep_for(self.keep_for)?;
        limits::check_number("limit_per_buyer", self.limit_per_buyer.unwrap_or(1), 1..=MAX_UNITS)?;
        self.handle.as_ref().map_err(Error::clone)
    }

    async fn timed<T>(
        &self,
        call: &'static str,
        work: impl Future<Output = Result<T>>,
        outcome: fn(&T) -> &'static str,
    ) -> Result<T> {
        let timed = TimedCall::stock(&self.name, call);
        let result = work.instrument(timed.span.clone()).await;
        timed.end(result.as_ref().map_or("error", outcome));
        result
    }

    async fn write<T>(&self, send: impl Fn(&dyn RecordStore) -> Pending<Written<T>>) -> Result<T> {
        let handle = self.handle()?;
        let _work = handle.engine.begin()?;
        match handle.write(0, send).await {
            (Err(error), true) => Err(outcome_unknown("the change to the stock", error)),
            (outcome, _) => outcome,
        }
    }

    /// The token of the call that made the stock, if there is one.
    async fn maker(&self) -> Result<Option<Token>> {
        let handle = self.handle()?;
        let _work = handle.engine.begin()?;
        handle.retry(0, |records| records.stock_maker(&handle.key)).await
    }

    /// Confirms or cancels a reservation. Either finishes a sale that has begun, so a shutdown admits it.
    async fn settle(&self, step: StockStep<'_>) -> Result<Reservation> {
        let engine = &self.handle()?.engine;
        let _work = engine.begin_finishing()?;
        engine.gate.admit(self.on_reservation(step)).await
    }

    async fn on_reservation(&self, step: StockStep<'_>) -> Result<Reservation> {
        match self.run(step).await? {
            StockAnswer::Reservation(reservation) => Ok(reservation),
            other => Err(unexpected(other)),
        }
    }

    /// It asks again for as long as expired reservations are in the way. Each request returns some of them.
    async fn run(&self, step: StockStep<'_>) -> Result<StockAnswer> {
        check(step)?;
        let handle = self.handle()?;
        let send = |records: &dyn RecordStore| records.run_on_stock(&handle.key, step);
        loop {
            let asked = Instant::now();
            let StockReply { answer, is_sold_out } = if let StockStep::Count = step {
                let _work = handle.engine.begin()?;
                handle.retry(0, send).await?.outcome
            } else {
                self.write(send).await?
            };
            self.hints.note(&self.name, is_sold_out.then_some(asked));
            match answer {
                StockAnswer::Again => {}
                StockAnswer::Missing => return Err(self.missing()),
                answer => return Ok(answer),
            }
        }
    }

    fn missing(&self) -> Error {
        let message = format!("there is no stock {:?}: it was never created, or it was removed or lost", self.name);
        Error::new(ErrorKind::NotFound, message)
    }
}

impl fmt::Debug for Stock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stock")
            .field("name", &self.name)
            .field("limit_per_buyer", &self.limit_per_buyer)
            .field("hold_for", &self.hold_for)
            .finish_non_exhaustive()
    }
}

fn check_id(id: &str) -> Result<()> {
    limits::check_bytes("id", id, limits::NAME_BYTES)
}

fn check_units(units: u64) -> Result<()> {
    limits::check_number("units", units, 1..=MAX_UNITS)
}

fn check(step: StockStep<'_>) -> Result<()> {
    match step {
        StockStep::Reserve { id, buyer, units, .. } => {
            check_id(id).and(limits::check_bytes("buyer", buyer, limits::NAME_BYTES)).and(check_units(units))
        }
        StockStep::Confirm(id) | StockStep::Cancel(id) => check_id(id),
        StockStep::Add { .. } | StockStep::Count => Ok(()),
    }
}

fn unexpected(answer: StockAnswer) -> Error {
    Error::new(ErrorKind::Protocol, format!("Redis gave an unexpected answer about a stock: {answer:?}"))
}

fn outcome_of(reservation: &Reservation) -> &'static str {
    match reservation {
        Reservation::Reserved => "reserved",
        Reservation::Confirmed => "confirmed",
        Reservation::Expired => "expired",
        Reservation::Cancelled => "withdrawn",
        Reservation::SoldOut => "sold_out",
        Reservation::OverLimit => "over_limit",
        Reservation::Mismatch => "mismatch",
        Reservation::NotFound => "not_found",
    }
}
