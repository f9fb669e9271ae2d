//! A sale of one item.

use std::fmt;
use std::time::{Duration, SystemTime};

use futures_util::stream::{Stream, TryStreamExt};

use super::building::LostConsumers;
use super::ledger::{Ledger, Recipe, done, done_or_repeated};
use super::lines::{Lines, MAX_UNITS, STOCK_ITEM};
use super::steps::CartCall;
use super::{Booking, Events, Fences, ListedReservation, Reservation, SaleStatus, StockCounts, Terms};
#[cfg(doc)]
use super::{Order, Sale};
use crate::base::error::Result;
use crate::base::limits;
use crate::handles::client::Client;
use crate::recipes::BoxError;

/// Units of one item for sale, from [`Client::stock`]. It is a [`Sale`] whose calls name no item.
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
/// The options of the handle that [creates](Self::create) the stock are stored with it, and every handle obeys them. Where
/// another handle has a limit, a hold or a time of its own, its calls obey the stricter of the two.
#[derive(Clone)]
#[must_use = "a handle does nothing until it is called"]
pub struct Stock {
    ledger: Ledger,
    /// They have no items.
    terms: Terms,
}

impl Client {
    /// A stock of units that is kept in Redis, and cannot be oversold. The name is any text of 1 to 1,024 bytes.
    /// Not on Redlock.
    pub fn stock(&self, name: impl AsRef<str>) -> Stock {
        Stock { ledger: Ledger::new(self, Recipe::Stock, name.as_ref()), terms: Terms::new() }
    }
}

impl Stock {
    /// See [`Terms::limit_per_buyer`].
    pub fn limit_per_buyer(self, units: u64) -> Self {
        Self { terms: self.terms.limit_per_buyer(units), ..self }
    }

    /// See [`Terms::hold_for`].
    pub fn hold_for(self, span: Duration) -> Self {
        Self { terms: self.terms.hold_for(span), ..self }
    }

    /// See [`Terms::max_hold`].
    pub fn max_hold(self, span: Duration) -> Self {
        Self { terms: self.terms.max_hold(span), ..self }
    }

    /// See [`Terms::opens_at`].
    pub fn opens_at(self, time: impl Into<SystemTime>) -> Self {
        Self { terms: self.terms.opens_at(time), ..self }
    }

    /// See [`Terms::closes_at`].
    pub fn closes_at(self, time: impl Into<SystemTime>) -> Self {
        Self { terms: self.terms.closes_at(time), ..self }
    }

    /// See [`Terms::events_for`]. It is for a handle that creates or rebuilds the stock.
    pub fn events_for(self, consumer: impl Into<String>) -> Self {
        Self { terms: self.terms.events_for(consumer), ..self }
    }

    /// See [`Terms::keep_for`]. It is for a handle that creates or rebuilds the stock.
    pub fn keep_for(self, span: Duration) -> Self {
        Self { terms: self.terms.keep_for(span), ..self }
    }

    /// Makes the stock with so many units, from 0 to 2^53 - 1, and with this handle's options. Gives false if there is one
    /// already, which is left as it is.
    ///
    /// # Errors
    ///
    /// As for [`Sale::create`].
    pub async fn create(&self, units: u64) -> Result<bool> {
        let create = async { self.ledger.create(&self.terms.clone().checked_for_stock(units)?).await };
        self.ledger.timed("create", create, done_or_repeated).await
    }

    /// Holds `units` for `buyer`, all or none, once for each id: see [`Sale::reserve`].
    ///
    /// # Errors
    ///
    /// As for [`Sale::reserve`].
    pub async fn reserve(&self, id: &str, buyer: &str, units: u64) -> Result<Reservation> {
        self.on_cart("reserve", id, Lines::of_stock(units).map(|lines| CartCall::Reserve { buyer, lines })).await
    }

    /// Makes a reservation last for at least `span` from now: see [`Sale::extend`].
    ///
    /// # Errors
    ///
    /// As for [`Sale::extend`].
    pub async fn extend(&self, id: &str, span: Duration) -> Result<Reservation> {
        self.on_cart("extend", id, Ok(CartCall::Extend(span))).await
    }

    /// Sells the units of a reservation for good. If it does not give `Confirmed`, refund the payment: see [`Sale::confirm`].
    ///
    /// # Errors
    ///
    /// As for [`Sale::confirm`].
    pub async fn confirm(&self, id: &str) -> Result<Reservation> {
        self.on_cart("confirm", id, Ok(CartCall::Confirm { lines: None, takes_expired: false })).await
    }

    /// The same, but it also takes the units of an expired reservation again, if they are free: see [`Sale::confirm_late`].
    ///
    /// # Errors
    ///
    /// As for [`Sale::confirm_late`].
    pub async fn confirm_late(&self, id: &str) -> Result<Reservation> {
        self.on_cart("confirm_late", id, Ok(CartCall::Confirm { lines: None, takes_expired: true })).await
    }

    /// Frees the units of an unpaid reservation. A sold one stays sold, and gives `Confirmed`: see [`Sale::cancel`].
    ///
    /// # Errors
    ///
    /// As for [`Sale::cancel`].
    pub async fn cancel(&self, id: &str) -> Result<Reservation> {
        self.on_cart("cancel", id, Ok(CartCall::Cancel)).await
    }

    /// Puts sold units back on sale, once for each `refund_id`: see [`Sale::refund`].
    ///
    /// # Errors
    ///
    /// As for [`Sale::refund`].
    pub async fn refund(&self, id: &str, refund_id: &str, units: u64) -> Result<Reservation> {
        self.on_cart("refund", id, Lines::of_stock(units).map(|lines| CartCall::Refund { refund_id, lines })).await
    }

    /// Puts more units in, once for each id. It shares its ids with [`adjust`](Self::adjust), and gives false for a repeat.
    ///
    /// # Errors
    ///
    /// As for [`Sale::adjust`].
    pub async fn add(&self, id: &str, units: u64) -> Result<bool> {
        let add = async {
            limits::check_number("units", units, 1..=MAX_UNITS)?;
            self.ledger()?.adjust(id, STOCK_ITEM, units.cast_signed()).await
        };
        self.ledger.timed("add", add, done_or_repeated).await
    }

    /// Puts units in, or takes them out if `units` is negative, once for each id: see [`Sale::adjust`].
    ///
    /// # Errors
    ///
    /// As for [`Sale::adjust`].
    pub async fn adjust(&self, adjust_id: &str, units: i64) -> Result<bool> {
        self.ledger
            .timed("adjust", async { self.ledger()?.adjust(adjust_id, STOCK_ITEM, units).await }, done_or_repeated)
            .await
    }

    /// Where the units are at one moment, with those of every expired reservation available again.
    ///
    /// # Errors
    ///
    /// As for [`Sale::counts`].
    pub async fn counts(&self) -> Result<StockCounts> {
        self.ledger.timed("counts", async { self.ledger()?.counts(STOCK_ITEM).await }, done).await
    }

    /// The available units, in one round trip. Just after very many reservations have expired, it may count too few.
    ///
    /// # Errors
    ///
    /// As for [`Sale::available`].
    pub async fn available(&self) -> Result<u64> {
        let count = async { Ok(self.ledger()?.available(&[STOCK_ITEM]).await?.iter().sum()) };
        self.ledger.timed("available", count, done).await
    }

    /// The reservation of this id, if there is one.
    ///
    /// # Errors
    ///
    /// As for [`Sale::get`].
    pub async fn get(&self, id: &str) -> Result<Option<ListedReservation>> {
        let get = async { Ok(self.ledger()?.get(id).await?.map(ListedReservation::of)) };
        self.ledger.timed("get", get, done).await
    }

    /// Every reservation of this buyer, the latest first. A stock that was created in format version 1 has no lists of them, so
    /// there this reads every reservation, and gives the buyer's in no order.
    ///
    /// # Errors
    ///
    /// As for [`Sale::of_buyer`].
    pub async fn of_buyer(&self, buyer: &str) -> Result<Vec<ListedReservation>> {
        let find = async { Ok(self.ledger()?.of_buyer(buyer).await?.into_iter().map(ListedReservation::of).collect()) };
        self.ledger.timed("of_buyer", find, done).await
    }

    /// Every reservation, in no order: see [`Sale::list`].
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
        self.ledger.list().map_ok(ListedReservation::of)
    }

    /// The stock's counts, its stored terms, and how far each consumer is behind: see [`Sale::status`].
    ///
    /// # Errors
    ///
    /// As for [`Sale::status`].
    pub async fn status(&self) -> Result<SaleStatus> {
        self.ledger.timed("status", async { self.ledger()?.status().await }, done).await
    }

    /// The events that are kept for this consumer, which the stock [must name](Self::events_for).
    pub fn events(&self, consumer: impl Into<String>) -> Events {
        Events { ledger: self.ledger.clone(), consumer: consumer.into() }
    }

    /// Makes the stock anew, with this handle's options, from the database's orders, each from [`Order::of_stock`]. `units`
    /// are all that were put in, whether they have been sold or not. Options that Redis still has stored are kept: see
    /// [`Sale::rebuild`].
    ///
    /// # Errors
    ///
    /// As for [`Sale::rebuild`].
    pub async fn rebuild<Reading, Orders, E>(&self, units: u64, read_orders: impl FnOnce() -> Reading) -> Result<()>
    where
        Reading: Future<Output = Result<Orders, E>>,
        Orders: IntoIterator<Item: Into<Booking>>,
        E: Into<BoxError>,
    {
        self.ledger
            .rebuild(self.terms.clone().checked_for_stock(units), LostConsumers::AreWaitedOut, |_| read_orders())
            .await
    }

    /// The same, with a fence for each consumer: see [`Sale::rebuild_fenced`].
    ///
    /// # Errors
    ///
    /// As for [`Sale::rebuild`].
    pub async fn rebuild_fenced<Reading, Orders, E>(
        &self,
        units: u64,
        read_orders: impl FnOnce(Fences) -> Reading,
    ) -> Result<()>
    where
        Reading: Future<Output = Result<Orders, E>>,
        Orders: IntoIterator<Item: Into<Booking>>,
        E: Into<BoxError>,
    {
        self.ledger.rebuild(self.terms.clone().checked_for_stock(units), LostConsumers::AreFencedOff, read_orders).await
    }

    /// Opens a stopped stock as it is: see [`Sale::resume`].
    ///
    /// # Errors
    ///
    /// As for [`Sale::resume`].
    pub async fn resume(&self) -> Result<bool> {
        self.ledger.timed("resume", async { self.ledger()?.resume().await }, done_or_repeated).await
    }

    /// Deletes the stock and all its reservations, for when a sale is over. Gives false if there was none.
    ///
    /// # Errors
    ///
    /// As for [`Sale::remove`].
    pub async fn remove(&self) -> Result<bool> {
        self.ledger.timed("remove", async { self.ledger()?.remove().await }, done).await
    }

    /// Whether this client has heard, within the last 250 ms, that nothing is available. It does no I/O.
    ///
    /// It is a hint for turning new buyers away at the front door. A buyer who may have a reservation already must
    /// still get through to [`reserve`](Self::reserve), which never answers from the hint.
    #[must_use]
    pub fn looks_sold_out(&self) -> bool {
        self.ledger.looks_sold_out()
    }

    /// Fails if an option is out of bounds.
    fn ledger(&self) -> Result<&Ledger> {
        self.terms.check_conditions().map(|()| &self.ledger)
    }

    fn on_cart<'a>(
        &'a self,
        name: &'static str,
        id: &'a str,
        call: Result<CartCall<'a>>,
    ) -> impl Future<Output = Result<Reservation>> {
        self.ledger.on_cart(name, id, self.terms.check_conditions().and(call), &self.terms.rules)
    }
}

impl fmt::Debug for Stock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stock")
            .field("name", &self.ledger.name)
            .field("rules", &self.terms.rules)
            .finish_non_exhaustive()
    }
}
