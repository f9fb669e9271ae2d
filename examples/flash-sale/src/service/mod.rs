//! The shop. Any number of instances can run it together.
//!
//! Redis decides who gets a unit. PostgreSQL has the terms and the orders, and is the last word: a buyer is told "sold" only
//! once it has the order, and a sale that Redis has lost is rebuilt from it.

pub mod database;
mod routes;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::serve::ListenerExt;
use redlatch::recipes::{Adjustment, Booking, BoxError, Event, Fences, Sale, Terms};
use redlatch::{Client, ErrorKind};
use tokio::net::TcpListener;

use self::database::{Database, StoredTerms};

/// The consumer that carries the sale's events to PostgreSQL.
pub const ORDERS: &str = "orders";
pub const LIMIT_PER_BUYER: u64 = 3;

/// A sale that is to be announced.
pub struct Offer<'a> {
    pub items: &'a [(&'a str, u32)],
    pub opens_in: Duration,
    pub hold_for: Duration,
}

#[derive(Clone)]
pub struct Shop {
    redis: Client,
    pub sale: Sale,
    pub database: Arc<Database>,
}

impl StoredTerms {
    fn for_redis(&self) -> Terms {
        let terms = Terms::new().items(self.items.clone()).opens_at(self.opens_at).hold_for(self.hold_for);
        terms.limit_per_buyer(LIMIT_PER_BUYER).events_for(ORDERS)
    }
}

impl Shop {
    pub async fn connect(redis_url: &str, database_url: &str, name: &str) -> Result<Self, BoxError> {
        let database = Database::connect(database_url, name).await?.into();
        let redis = Client::connect(redis_url).await?;
        Ok(Self { sale: redis.sale(name), redis, database })
    }

    /// Every instance may call this as it starts. The first stores the terms, and a later one changes nothing. Once the sale
    /// has opened, Redis refuses to make it afresh, so one that is lost stays closed until it is rebuilt.
    pub async fn announce(&self, offer: &Offer<'_>) -> Result<(), BoxError> {
        self.database.add_sale(offer.items, SystemTime::now() + offer.opens_in, offer.hold_for).await?;
        match self.sale.create(self.database.terms().await?.for_redis()).await {
            // The instance starts all the same, and asks buyers to wait.
            Err(error) if error.kind() == ErrorKind::Stopped => eprintln!("flash-sale: {error}"),
            created => drop(created?),
        }
        Ok(())
    }

    /// Serves buyers, and takes turns with the other instances at storing the orders, until `stop` resolves.
    pub async fn serve(
        self,
        listener: TcpListener,
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> Result<(), BoxError> {
        let routes = routes::all(self.clone(), self.database.terms().await?);
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let serve_buyers = async {
            axum::serve(listener, routes).with_graceful_shutdown(stop).await?;
            self.redis.shutdown().await;
            Ok::<_, BoxError>(())
        };
        let store =
            async |events: Vec<Event>, lease: redlatch::Lease| self.database.store(&events, lease.fence()).await;
        let store_orders = async { Ok(self.sale.events(ORDERS).consume(store).await?) };
        tokio::try_join!(serve_buyers, store_orders).map(drop)
    }

    /// Buyers may keep coming meanwhile, and are asked to try again.
    pub async fn rebuild(&self) -> Result<(), BoxError> {
        let terms = self.database.terms().await?.for_redis();
        let read_orders = async |fences: Fences| {
            // From here on the database refuses a consumer that has not noticed that its lock is gone.
            self.database.store(&[], fences[ORDERS]).await?;
            let orders = self.database.orders().await?.into_iter().map(Booking::from);
            let adjustments = self.database.adjustments().await?.into_iter();
            Ok::<_, BoxError>(
                orders.chain(adjustments.map(|(id, item, units)| Adjustment::new(id, item, units).into())),
            )
        };
        Ok(self.sale.rebuild_fenced(terms, read_orders).await?)
    }
}
