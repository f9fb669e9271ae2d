use std::borrow::Borrow;
use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use futures_util::stream::{Stream, StreamExt, TryStreamExt};
use tokio::sync::oneshot;

use crate::Result;
use crate::blocking::bridge::{Bridge, Callback};
use crate::blocking::{Client, Lease};
use crate::recipes::{
    Booking, BoxError, Cart, Event, Fences, JobOutput, ListedReservation, Reservation, SaleStatus, StockCounts, Terms,
};

wrapper!(Sale, Stock, Events);

/// Calls of [`Sale`] that take some texts, and then the lines of a cart.
macro_rules! calls_with_lines {
    ($($name:ident($($text:ident),+);)+) => {$(
        #[doc = concat!(
            "See [the async `", stringify!($name), "`](crate::recipes::Sale::", stringify!($name), ").\n\n# Errors\n\nAs there."
        )]
        pub fn $name(
            &self,
            $($text: &str,)+
            lines: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<u64>)>,
        ) -> Result<Reservation> {
            let inner = self.inner.clone();
            let lines: Vec<_> = lines.into_iter().map(|(item, units)| (item.as_ref().to_owned(), *units.borrow())).collect();
            $(let $text = $text.to_owned();)+
            self.bridge.call(async move { inner.$name($(&$text,)+ lines).await })
        }
    )+};
}

/// What [`Sale`] and [`Stock`] have in common. `$offer` is what their `rebuild` takes, and `$entry` what their `list` gives.
macro_rules! calls_of_both {
    ($like:ident, $offered:ident: $offer:ty, $entry:ty) => {
        calls! { $like:
            create($offered: $offer) -> bool;
            extend(id: &str => as_str, span: Duration) -> Reservation;
            cancel(id: &str => as_str) -> Reservation;
            get(id: &str => as_str) -> Option<$entry>;
            of_buyer(buyer: &str => as_str) -> Vec<$entry>;
            status() -> SaleStatus;
            resume() -> bool;
            remove() -> bool;
        }

        /// See [the async `list`](crate::recipes::Sale::list).
        pub fn list(&self) -> impl Iterator<Item = Result<$entry>> + use<> {
            iterate(self.bridge.clone(), self.inner.list())
        }

        /// See [the async `events`](crate::recipes::Sale::events).
        pub fn events(&self, consumer: impl Into<String>) -> Events {
            Events { inner: self.inner.events(consumer), bridge: self.bridge.clone() }
        }

        /// See [the async `rebuild`](crate::recipes::Sale::rebuild). The orders are read on this thread.
        ///
        /// # Errors
        ///
        /// As there.
        pub fn rebuild<Orders: IntoIterator<Item: Into<Booking>>, E: Into<BoxError>>(
            &self,
            $offered: $offer,
            read_orders: impl FnOnce() -> Result<Orders, E>,
        ) -> Result<()> {
            let inner = self.inner.clone();
            let rebuild = async move |reader| inner.rebuild($offered, || read(reader, Fences::new())).await;
            with_reader(&self.bridge, |_| read_orders(), rebuild)
        }

        /// See [the async `rebuild_fenced`](crate::recipes::Sale::rebuild_fenced).
        ///
        /// # Errors
        ///
        /// As there.
        pub fn rebuild_fenced<Orders: IntoIterator<Item: Into<Booking>>, E: Into<BoxError>>(
            &self,
            $offered: $offer,
            read_orders: impl FnOnce(Fences) -> Result<Orders, E>,
        ) -> Result<()> {
            let inner = self.inner.clone();
            let rebuild = async move |reader| inner.rebuild_fenced($offered, |fences| read(reader, fences)).await;
            with_reader(&self.bridge, read_orders, rebuild)
        }
    };
}

impl Client {
    /// A sale of limited items that is kept in Redis: see [`crate::Client::sale`].
    pub fn sale(&self, name: impl AsRef<str>) -> Sale {
        Sale { inner: self.inner.sale(name), bridge: self.bridge.clone() }
    }

    /// A stock of units that is kept in Redis: see [`crate::Client::stock`].
    pub fn stock(&self, name: impl AsRef<str>) -> Stock {
        Stock { inner: self.inner.stock(name), bridge: self.bridge.clone() }
    }
}

impl Sale {
    calls_of_both!(Sale, terms: Terms, Cart);

    calls_with_lines! {
        reserve(id, buyer);
        change(id);
        confirm(id);
        confirm_late(id);
        refund(id, refund_id);
    }

    calls! { Sale:
        adjust(adjust_id: &str => as_str, item: &str => as_str, units: i64) -> bool;
        counts(item: &str => as_str) -> StockCounts;
    }

    /// See [the async `available`](crate::recipes::Sale::available).
    ///
    /// # Errors
    ///
    /// As there.
    pub fn available(&self, items: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<u64>> {
        let inner = self.inner.clone();
        let items: Vec<_> = items.into_iter().map(|item| item.as_ref().to_owned()).collect();
        self.bridge.call(async move { inner.available(items).await })
    }
}

impl Stock {
    options! { recipes::Stock:
        limit_per_buyer(units: u64);
        hold_for(span: Duration);
        max_hold(span: Duration);
        opens_at(time: impl Into<SystemTime>);
        closes_at(time: impl Into<SystemTime>);
        events_for(consumer: impl Into<String>);
        keep_for(span: Duration);
    }

    calls_of_both!(Stock, units: u64, ListedReservation);

    calls! { Stock:
        reserve(id: &str => as_str, buyer: &str => as_str, units: u64) -> Reservation;
        confirm(id: &str => as_str) -> Reservation;
        confirm_late(id: &str => as_str) -> Reservation;
        refund(id: &str => as_str, refund_id: &str => as_str, units: u64) -> Reservation;
        add(id: &str => as_str, units: u64) -> bool;
        adjust(adjust_id: &str => as_str, units: i64) -> bool;
        counts() -> StockCounts;
        available() -> u64;
    }

    /// See [the async `looks_sold_out`](crate::recipes::Stock::looks_sold_out).
    #[must_use]
    pub fn looks_sold_out(&self) -> bool {
        self.inner.looks_sold_out()
    }
}

impl Events {
    /// Gives the events to `work`, on this thread, until the client shuts down: see
    /// [the async `consume`](crate::recipes::Events::consume).
    ///
    /// # Errors
    ///
    /// As there.
    pub fn consume<Output: JobOutput>(&self, mut work: impl FnMut(Vec<Event>, Lease) -> Output) -> Result<()> {
        let on_this_thread = |(events, inner)| {
            let output = work(events, Lease { inner, bridge: self.bridge.clone() });
            Ok::<_, Infallible>(output.error().map_or(Ok(()), |error| Err(error.to_string())))
        };
        // If the work panics, this ends the loop on the client's thread, which would otherwise go on taking the lock.
        let (_caller, caller_gone) = oneshot::channel::<()>();
        let inner = self.inner.clone();
        let consume = async move |callback: Callback<_, Result<(), String>>| {
            let give = |events, lease| {
                let given = callback.call((events, lease));
                async { given.await.unwrap_or_else(|_| Err(PANICKED.into())) }
            };
            tokio::select! {
                ended = inner.consume(give) => ended.map(Ok),
                _ = caller_gone => Ok(Ok(())),
            }
        };
        self.bridge.call_with(on_this_thread, consume).map(drop)
    }
}

const PANICKED: &str = "the caller's thread has panicked";

/// It reads the orders on the caller's thread.
type Reader = Callback<Fences, Result<Vec<Booking>, BoxError>>;

async fn read(reader: Reader, fences: Fences) -> Result<Vec<Booking>, BoxError> {
    reader.call(fences).await.unwrap_or_else(|_| Err(PANICKED.into()))
}

fn with_reader<Orders: IntoIterator<Item: Into<Booking>>, E: Into<BoxError>, Rebuild>(
    bridge: &Bridge,
    read_orders: impl FnOnce(Fences) -> Result<Orders, E>,
    rebuild: impl FnOnce(Reader) -> Rebuild,
) -> Result<()>
where
    Rebuild: Future<Output = Result<()>> + Send + 'static,
{
    let mut read_orders = Some(read_orders);
    let on_this_thread = |fences| {
        let orders = read_orders.take().expect("the orders are read once")(fences);
        Ok::<_, Infallible>(orders.map(|orders| orders.into_iter().map(Into::into).collect()).map_err(Into::into))
    };
    let start = |reader| {
        let rebuilding = rebuild(reader);
        async { rebuilding.await.map(Ok) }
    };
    bridge.call_with(on_this_thread, start).map(drop)
}

/// Reads the stream on the client's thread, a few hundred entries at a time.
fn iterate<T: Send + 'static>(
    bridge: Bridge,
    entries: impl Stream<Item = Result<T>> + Send + Unpin + 'static,
) -> impl Iterator<Item = Result<T>> {
    let mut rest = Some(entries.try_chunks(256));
    let next_chunk = move || {
        let Some((chunk, more)) = bridge.wait(rest.take()?.into_future()) else {
            return Some(vec![Err(crate::Error::closed())]);
        };
        rest = Some(more);
        let (read, error) = chunk?.map_or_else(|failed| (failed.0, Some(failed.1)), |read| (read, None));
        Some(read.into_iter().map(Ok).chain(error.map(Err)).collect())
    };
    std::iter::from_fn(next_chunk).flatten()
}
