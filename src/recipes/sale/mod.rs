//! A sale that is kept in Redis: carts of limited items, reserved and paid for with no lock.
//!
//! [`Sale`] and [`Stock`] are thin covers over one [`Ledger`], which runs the atomic [steps].

mod answers;
mod building;
mod events;
mod knowledge;
mod ledger;
mod lines;
mod orders;
mod plan;
mod refusal;
pub(crate) mod steps;
mod stock;
mod terms;

use std::borrow::Borrow;
use std::fmt;
use std::time::Duration;

use futures_util::stream::Stream;

pub use self::answers::{Cart, ItemStatus, ListedReservation, Reservation, SalePhase, SaleStatus, StockCounts};
pub use self::building::Fences;
use self::building::LostConsumers;
pub use self::events::{Event, EventKind, Events};
use self::ledger::{Ledger, Recipe, done, done_or_repeated};
use self::lines::{Lines, check_text};
pub use self::orders::{Adjustment, Booking, Order};
use self::steps::CartCall;
pub use self::stock::Stock;
use self::terms::Rules;
pub use self::terms::Terms;
use super::BoxError;
use crate::base::error::Result;
use crate::handles::client::Client;

/// Limited items for sale, from [`Client::sale`].
///
/// A buyer [reserves](Self::reserve) a cart, pays, and has it [confirmed](Self::confirm). A cart that is not paid for in time
/// gives its units back. Each call is one atomic step in Redis, so no lock is needed, and no unit is sold twice.
///
/// ```
/// use redlatch::recipes::{Reservation, Terms};
///
/// # async fn pay(_: &str) {}
/// # #[tokio::main] async fn main() -> redlatch::Result<()> {
/// # let client = redlatch::Client::in_memory();
/// let sale = client.sale("noon");
/// sale.create(Terms::new().item("shirt", 500).item("cap", 200).limit_per_buyer(3)).await?;
///
/// let lines = [("shirt", 1), ("cap", 2)];
/// if sale.reserve("order-1", "ada", lines).await? == Reservation::Reserved {
///     // A repeat also gives `Reserved`, so the payment takes the id as its idempotency key.
///     pay("order-1").await;
///     assert_eq!(sale.confirm("order-1", lines).await?, Reservation::Confirmed);
/// }
/// assert_eq!(sale.counts("cap").await?.available, 198);
/// # Ok(()) }
/// ```
///
/// Ids, buyers and items are any text of 1 to 1,024 bytes. A cart has 1 to 1,000 lines, in any order, each with another item.
///
/// # Errors
///
/// Any call can fail with [the errors of any request](crate::Client#errors), and with these.
///
/// | Kind | When |
/// |---|---|
/// | [`InvalidInput`](crate::ErrorKind::InvalidInput) | An argument is out of bounds, or names an item that the sale lacks. Nothing was changed. |
/// | [`NotFound`](crate::ErrorKind::NotFound) | Redis has no such sale. It was never created, or it was removed or lost. |
/// | [`Stopped`](crate::ErrorKind::Stopped) | Redis may have lost changes to the sale, which must be [rebuilt](Self::rebuild) or [resumed](Self::resume). |
/// | [`Conflict`](crate::ErrorKind::Conflict) | Redis has other data in one of the sale's keys. Nothing was changed. |
/// | [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown) | A change got no answer, or too few replicas confirmed it. |
///
/// A change whose outcome is unknown, or that was cancelled, may have been made. Call again with the same id to find out.
#[derive(Clone)]
#[must_use = "a handle does nothing until it is called"]
pub struct Sale {
    ledger: Ledger,
}

impl Client {
    /// A sale of limited items that is kept in Redis, and cannot be oversold. The name is any text of 1 to 1,024 bytes.
    /// Not on Redlock.
    pub fn sale(&self, name: impl AsRef<str>) -> Sale {
        Sale { ledger: Ledger::new(self, Recipe::Sale, name.as_ref()) }
    }
}

impl Sale {
    /// Makes the sale. Gives false if there is one already, which is left as it is, with its own terms. So every process may
    /// call this as it starts, if the terms have an [`opens_at`](Terms::opens_at).
    ///
    /// # Errors
    ///
    /// [`Stopped`](crate::ErrorKind::Stopped) if the sale is missing, and either its opening time has passed or this client
    /// has used it within a day and nobody has removed it; and [those of any call](Self#errors).
    pub async fn create(&self, terms: Terms) -> Result<bool> {
        self.ledger.timed("create", async { self.ledger.create(&terms.checked()?).await }, done_or_repeated).await
    }

    /// Holds all the lines for `buyer` or none, until the cart is confirmed, is cancelled or [expires](Terms::hold_for).
    ///
    /// It gives `Reserved`, or else `SoldOut`, `OverLimit`, `NotOpen` or `Closed`, which record nothing. An id reserves once: a
    /// repeat, from any process, gives the present state of its cart, or `Mismatch` if that has another buyer or other lines.
    /// If buyers choose the ids, put the buyer in the id, or one could cancel another's.
    ///
    /// # Errors
    ///
    /// [Those of any call](Self#errors).
    pub async fn reserve(
        &self,
        id: &str,
        buyer: &str,
        lines: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<u64>)>,
    ) -> Result<Reservation> {
        self.on_cart("reserve", id, Lines::new(lines).map(|lines| CartCall::Reserve { buyer, lines })).await
    }

    /// Gives a reserved cart these lines in place of its own, and keeps its deadline.
    ///
    /// It gives `Reserved`. After `SoldOut`, `OverLimit` or `Closed` the cart is as it was. A cart can always give units back.
    /// One that is no longer reserved gives its state, and an unknown id gives `NotFound`.
    ///
    /// # Errors
    ///
    /// [Those of any call](Self#errors).
    pub async fn change(
        &self,
        id: &str,
        lines: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<u64>)>,
    ) -> Result<Reservation> {
        self.on_cart("change", id, Lines::new(lines).map(CartCall::Change)).await
    }

    /// Makes a reserved cart last for at least `span` from now, but no longer than [`max_hold`](Terms::max_hold) allows. Call
    /// it when a payment begins. It gives the state of the cart, or `NotFound`.
    ///
    /// # Errors
    ///
    /// [Those of any call](Self#errors).
    pub async fn extend(&self, id: &str, span: Duration) -> Result<Reservation> {
        self.on_cart("extend", id, Ok(CartCall::Extend(span))).await
    }

    /// Sells a reserved cart for good. `lines` are those that were paid for. Redis's clock decides between this and the expiry.
    ///
    /// **If it does not give `Confirmed`, refund the payment.** It gives `Mismatch` if the cart has other lines, `Expired`,
    /// `Cancelled` or `NotFound`, or `SoldOut` if the cart's units were [taken out](Self::adjust).
    ///
    /// # Errors
    ///
    /// [Those of any call](Self#errors).
    pub async fn confirm(
        &self,
        id: &str,
        lines: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<u64>)>,
    ) -> Result<Reservation> {
        let call = Lines::new(lines).map(|lines| CartCall::Confirm { lines: Some(lines), takes_expired: false });
        self.on_cart("confirm", id, call).await
    }

    /// The same as [`confirm`](Self::confirm), but it also takes the units of an expired cart again, if they are free and the
    /// buyer's limits allow. Otherwise it gives `SoldOut` or `OverLimit`, and the cart stays expired for good. So you can
    /// refund the payment, and a repeat gives `Expired` even if the units have become free.
    ///
    /// # Errors
    ///
    /// [Those of any call](Self#errors).
    pub async fn confirm_late(
        &self,
        id: &str,
        lines: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<u64>)>,
    ) -> Result<Reservation> {
        let call = Lines::new(lines).map(|lines| CartCall::Confirm { lines: Some(lines), takes_expired: true });
        self.on_cart("confirm_late", id, call).await
    }

    /// Frees the units of an unpaid cart, and gives `Cancelled`. **A sold cart stays sold, and gives `Confirmed`.** An expired
    /// one gives `Expired`, and can no longer be confirmed late.
    ///
    /// An id that has no cart gives `Cancelled`, and stays so for five minutes, in case its `reserve` is still on its way.
    ///
    /// # Errors
    ///
    /// [Those of any call](Self#errors).
    pub async fn cancel(&self, id: &str) -> Result<Reservation> {
        self.on_cart("cancel", id, Ok(CartCall::Cancel)).await
    }

    /// Puts units of a sold cart back on sale, once for each `refund_id` in the sale. They no longer count against the buyer.
    ///
    /// It gives `Refunded`, also for a repeat; `Mismatch` if that id has refunded another cart or other lines; or `NotFound`.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if that is more than the cart was sold, less its earlier refunds; and
    /// [those of any call](Self#errors).
    pub async fn refund(
        &self,
        id: &str,
        refund_id: &str,
        lines: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<u64>)>,
    ) -> Result<Reservation> {
        self.on_cart("refund", id, Lines::new(lines).map(|lines| CartCall::Refund { refund_id, lines })).await
    }

    /// Puts units of an item in, or takes them out if `units` is negative, once for each `adjust_id`. Gives false if that id
    /// has done so already. An item that the sale lacks is added.
    ///
    /// If more is taken out than is available, the rest is [owed](StockCounts::owed). Carts that end pay that off. Carts are
    /// confirmed for as long as there are units, and then a `confirm` gives `SoldOut`.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for zero units, or for more than are available and reserved;
    /// [`Conflict`](crate::ErrorKind::Conflict) if the id has made another adjustment; and [those of any call](Self#errors).
    pub async fn adjust(&self, adjust_id: &str, item: &str, units: i64) -> Result<bool> {
        let adjust = async {
            check_text("an item", item)?;
            self.ledger.adjust(adjust_id, item, units).await
        };
        self.ledger.timed("adjust", adjust, done_or_repeated).await
    }

    /// Where the units of an item are at one moment. It first sweeps every expired cart, so it is exact.
    ///
    /// # Errors
    ///
    /// [Those of any call](Self#errors).
    pub async fn counts(&self, item: &str) -> Result<StockCounts> {
        let count = async {
            check_text("an item", item)?;
            self.ledger.counts(item).await
        };
        self.ledger.timed("counts", count, done).await
    }

    /// The available units of each of these items, in their order, for showing on a page. Up to 1,000 items take one round
    /// trip. Just after very many carts have expired, it may count too few.
    ///
    /// # Errors
    ///
    /// [Those of any call](Self#errors).
    pub async fn available(&self, items: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<u64>> {
        let items: Vec<String> = items.into_iter().map(|item| item.as_ref().into()).collect();
        let items: Vec<&str> = items.iter().map(String::as_str).collect();
        let count = async {
            items.iter().try_for_each(|item| check_text("an item", item))?;
            self.ledger.available(&items).await
        };
        self.ledger.timed("available", count, done).await
    }

    /// The cart of this id, if there is one.
    ///
    /// # Errors
    ///
    /// [Those of any call](Self#errors).
    pub async fn get(&self, id: &str) -> Result<Option<Cart>> {
        self.ledger.timed("get", self.ledger.get(id), done).await
    }

    /// Every cart of this buyer, in whichever state, the latest first.
    ///
    /// # Errors
    ///
    /// [Those of any call](Self#errors).
    pub async fn of_buyer(&self, buyer: &str) -> Result<Vec<Cart>> {
        self.ledger.timed("of_buyer", self.ledger.of_buyer(buyer), done).await
    }

    /// Every cart, in no order, read a page at a time. One that is made or changed meanwhile may show in either state, or
    /// not at all if it is new. The stream ends after an error.
    pub fn list(&self) -> impl Stream<Item = Result<Cart>> + Send + Unpin + 'static + use<> {
        self.ledger.list()
    }

    /// The sale's items, its terms, and how far each consumer is behind. It answers for a stopped sale too. The items are read
    /// 250 at a time.
    ///
    /// # Errors
    ///
    /// [Those of any call](Self#errors).
    pub async fn status(&self) -> Result<SaleStatus> {
        self.ledger.timed("status", self.ledger.status(), done).await
    }

    /// The events that are kept for this consumer, which the sale's terms [must name](Terms::events_for).
    pub fn events(&self, consumer: impl Into<String>) -> Events {
        Events { ledger: self.ledger.clone(), consumer: consumer.into() }
    }

    /// Makes the sale anew from the database's orders, whether it is stopped, missing or running.
    ///
    /// It closes the sale, takes its consumers' locks, and only then calls `read_orders`, which must give every paid [`Order`].
    /// The sale opens again when it is whole, with those carts confirmed and counted against their buyers. Unpaid carts are gone.
    ///
    /// `terms` have the units that were put in, whether they have been sold or not. If the sale is ever adjusted, give the terms
    /// that it was created with, and let `read_orders` give each [`Adjustment`] too.
    ///
    /// Events that a consumer has yet to get are kept, and so are their orders and refunds. An adjustment among them that
    /// `read_orders` does not give counts only if it takes units out or adds an item. Make any other again, with its id.
    ///
    /// If the sale was not running, Redis may have lost a consumer's lock too, so this first waits 5 s for that lease to end.
    /// [`rebuild_fenced`](Self::rebuild_fenced) needs no wait, and also keeps out a consumer that was paused for longer. If this
    /// fails or is cancelled, the sale may stay closed until it is called again. A consumer's work must not call it.
    ///
    /// ```
    /// use redlatch::recipes::{Order, Terms};
    ///
    /// async fn read_orders() -> std::io::Result<Vec<Order>> {
    ///     Ok(vec![Order::new("order-1", "ada", [("shirt", 2)])])
    /// }
    ///
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let sale = redlatch::Client::in_memory().sale("noon");
    /// sale.rebuild(Terms::new().item("shirt", 500), || read_orders()).await?;
    /// assert_eq!(sale.counts("shirt").await?.available, 498);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`LoadFailed`](crate::ErrorKind::LoadFailed), with the error of `read_orders` as its source, or
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for an order that does not fit the terms. After either the old ledger
    /// is untouched. Also [those of any call](Self#errors).
    pub async fn rebuild<Reading, Orders, E>(&self, terms: Terms, read_orders: impl FnOnce() -> Reading) -> Result<()>
    where
        Reading: Future<Output = Result<Orders, E>>,
        Orders: IntoIterator<Item: Into<Booking>>,
        E: Into<BoxError>,
    {
        self.ledger.rebuild(terms.checked(), LostConsumers::AreWaitedOut, |_| read_orders()).await
    }

    /// The same as [`rebuild`](Self::rebuild), but `read_orders` is given a fence for each consumer. It must store those in the
    /// database before it reads, so that the database refuses whatever an earlier consumer still sends.
    ///
    /// # Errors
    ///
    /// As for [`rebuild`](Self::rebuild).
    pub async fn rebuild_fenced<Reading, Orders, E>(
        &self,
        terms: Terms,
        read_orders: impl FnOnce(Fences) -> Reading,
    ) -> Result<()>
    where
        Reading: Future<Output = Result<Orders, E>>,
        Orders: IntoIterator<Item: Into<Booking>>,
        E: Into<BoxError>,
    {
        self.ledger.rebuild(terms.checked(), LostConsumers::AreFencedOff, read_orders).await
    }

    /// Opens a stopped sale as it is. Gives false if it was running. Units whose sale Redis has lost **will be sold again**, so
    /// call it only if you know that nothing was lost, as after a clean shutdown that saved the data.
    ///
    /// # Errors
    ///
    /// [`Stopped`](crate::ErrorKind::Stopped) if a rebuild has already begun to replace the ledger, and
    /// [those of any call](Self#errors).
    pub async fn resume(&self) -> Result<bool> {
        self.ledger.timed("resume", self.ledger.resume(), done_or_repeated).await
    }

    /// Deletes the sale with all its carts and events, for when it is over. Gives false if there was none.
    ///
    /// # Errors
    ///
    /// [Those of any call](Self#errors).
    pub async fn remove(&self) -> Result<bool> {
        self.ledger.timed("remove", self.ledger.remove(), done).await
    }

    fn on_cart<'a>(
        &'a self,
        name: &'static str,
        id: &'a str,
        call: Result<CartCall<'a>>,
    ) -> impl Future<Output = Result<Reservation>> {
        self.ledger.on_cart(name, id, call, &Rules::NONE)
    }
}

impl fmt::Debug for Sale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sale").field("name", &self.ledger.name).finish_non_exhaustive()
    }
}
