//! The service. Any number of instances can run it together.
//!
//! | Route | Answers |
//! |---|---|
//! | `POST /reservations` | 201 the unit is held; 410 sold out, or the reservation is over; 403 the buyer has one already |
//! | `POST /payments`, with an `Idempotency-Key` | 201 the order is placed; 410 the reservation is over |
//!
//! Both take the form field `id`, which the buyer chooses. After a 503, a 409 or no answer, the buyer sends the same request
//! again, to any instance.

pub mod database;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Form, State};
use axum::http::header::RETRY_AFTER;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{Router, post};
use redlatch::recipes::tower::IdempotencyLayer;
use redlatch::recipes::{Batcher, BoxError, Reservation, Stock};
use redlatch::{Client, ErrorKind};
use serde::Deserialize;

use self::database::{Database, Order};

/// How long the other instances wait for one that has died or stalled.
const TTL: Duration = Duration::from_secs(1);

pub struct Servers {
    pub redis: Client,
    pub database: Arc<Database>,
}

impl Servers {
    pub async fn connect(redis_url: &str, database_url: &str) -> Result<Self, BoxError> {
        let redis = Client::builder(redis_url).ttl(TTL).connect().await?;
        Ok(Self { redis, database: Database::connect(database_url).await?.into() })
    }

    /// PostgreSQL has the product first, since it is the last word on what there is to sell.
    pub async fn open_sale(&self, sku: &str, units: u32) -> Result<(), BoxError> {
        self.database.add_product(sku, units).await?;
        self.redis.stock(sku).keep_for(Duration::from_secs(24 * 60 * 60)).create(units.into()).await?;
        Ok(())
    }
}

#[derive(Clone)]
struct Sale {
    sku: Arc<str>,
    stock: Stock,
    /// Each result says whether the order is in the database.
    orders: Batcher<Order, bool, BoxError>,
}

pub async fn routes(Servers { redis, database }: Servers, sku: &str, hold_for: Duration) -> Result<Router, BoxError> {
    let stock = redis.stock(sku).limit_per_buyer(1).hold_for(hold_for);
    // An instance that is started for a sale that does not exist fails now, and not at its first buyer.
    stock.counts().await?;
    let orders = redis.batcher(move |sku: String, orders: Vec<Order>, lease| {
        let database = database.clone();
        async move { database.place(&sku, &orders, lease.fence()).await }
    });
    // Each step of a payment is safe to repeat, so a retry may finish what an instance that died had begun.
    let once =
        IdempotencyLayer::new(redis, |request| buyer_of(&request.headers).ok()).required(true).rerun_if_interrupted();
    Ok(Router::new().route("/reservations", post(reserve)).route("/payments", post(pay).layer(once)).with_state(Sale {
        sku: sku.into(),
        stock,
        orders: orders.max_pending(10_000),
    }))
}

/// A real shop takes the buyer from its authentication, never from the caller's word.
fn buyer_of(headers: &HeaderMap) -> Result<String, Failure> {
    let buyer = headers.get("x-buyer").and_then(|buyer| buyer.to_str().ok());
    Ok(buyer.filter(|buyer| !buyer.contains('/')).ok_or(Failure::BadRequest)?.into())
}

#[derive(Deserialize)]
struct Purchase {
    id: String,
    /// The buyer has sent this before, and so may have a reservation already.
    #[serde(default)]
    is_retry: bool,
}

/// The buyer is part of the id, so that nobody can touch another's reservation.
pub fn reservation_id(buyer: &str, id: &str) -> String {
    format!("{buyer}/{id}")
}

async fn reserve(
    State(sale): State<Sale>,
    headers: HeaderMap,
    Form(purchase): Form<Purchase>,
) -> Result<StatusCode, Failure> {
    let buyer = buyer_of(&headers)?;
    if !purchase.is_retry && sale.stock.looks_sold_out() {
        return Ok(StatusCode::GONE);
    }
    Ok(match sale.stock.reserve(&reservation_id(&buyer, &purchase.id), &buyer, 1).await? {
        Reservation::Reserved | Reservation::Confirmed => StatusCode::CREATED,
        Reservation::OverLimit => StatusCode::FORBIDDEN,
        _ => StatusCode::GONE,
    })
}

/// Each step is safe to repeat, so an instance may die between any two: the buyer's retry finishes the purchase.
async fn pay(
    State(sale): State<Sale>,
    headers: HeaderMap,
    Form(purchase): Form<Purchase>,
) -> Result<StatusCode, Failure> {
    let buyer = buyer_of(&headers)?;
    let id = reservation_id(&buyer, &purchase.id);
    // A real shop authorises the payment here, with `id` as its key, and captures it once the order is placed.
    if sale.stock.confirm(&id).await? != Reservation::Confirmed {
        return Ok(StatusCode::GONE);
    }
    let order = Order { id: id.clone(), buyer };
    if sale.orders.submit(&sale.sku, order).await?.map_err(|error| Failure::TryLater(error.to_string()))? {
        return Ok(StatusCode::CREATED);
    }
    // The database has no unit left, so Redis must have lost a sale in a failover.
    sale.stock.cancel(&id).await?;
    Ok(StatusCode::GONE)
}

enum Failure {
    BadRequest,
    TryLater(String),
}

impl From<redlatch::Error> for Failure {
    fn from(error: redlatch::Error) -> Self {
        if error.kind() == ErrorKind::InvalidInput { Self::BadRequest } else { Self::TryLater(error.to_string()) }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        match self {
            Self::BadRequest => {
                (StatusCode::BAD_REQUEST, "X-Buyer or the id is missing or malformed.\n").into_response()
            }
            Self::TryLater(cause) => {
                eprintln!("  an instance asks a buyer to try again: {cause}");
                (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, "1")], "Please try again.\n").into_response()
            }
        }
    }
}
