//! The shop's routes.
//!
//! | Route | Answers |
//! |---|---|
//! | `GET /` | the page |
//! | `GET /left` | the units that are left of each item, and the time until the opening |
//! | `PUT /carts/{id}` | 200 the cart is held; 410 sold out, or the cart has ended; 403 over the limit; 425 not open yet |
//! | `GET /carts/{id}` | `sold`, `held`, `paid` (the order is on its way to the database) or `ended` |
//! | `POST /payments` | the provider's webhook: `captured` once the database has the order, or else `refunded` |
//!
//! The buyer chooses the cart's id. After a 503 or no answer, the caller sends the same request again, to any instance.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::extract::{Extension, Json, Path, State};
use axum::http::header::RETRY_AFTER;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{Router, get, post, put};
use redlatch::ErrorKind;
use redlatch::recipes::{BoxError, Reservation};
use serde::Deserialize;
use serde_json::{Value, json};

use super::database::{Lines, StoredTerms};
use super::{LIMIT_PER_BUYER, Shop};

/// A webhook looks for its order so many times, so far apart, before it asks to be sent again.
const LOOKS_FOR_AN_ORDER: usize = 20;
const BETWEEN_LOOKS: Duration = Duration::from_millis(40);

pub fn all(shop: Shop, terms: StoredTerms) -> Router {
    Router::new()
        .route("/", get(Html(include_str!("page.html"))))
        .route("/left", get(left).layer(Extension(Arc::new(terms))))
        .route("/carts/{id}", put(hold_cart).get(state_of_cart))
        .route("/payments", post(take_payment))
        .with_state(shop)
}

async fn left(State(shop): State<Shop>, Extension(terms): Extension<Arc<StoredTerms>>) -> Result<Json<Value>, Failure> {
    let names = terms.items.keys();
    let left: BTreeMap<_, _> = names.clone().zip(shop.sale.available(names).await?).collect();
    let opens_in = terms.opens_at.duration_since(SystemTime::now()).unwrap_or_default();
    Ok(Json(json!({ "left": left, "opens_in_ms": opens_in.as_millis() as u64, "limit": LIMIT_PER_BUYER })))
}

/// The buyer, and the id of the cart in the sale. That has the buyer in it, so that nobody can touch another's cart.
/// A real shop takes the buyer from its authentication, never from the caller's word.
fn buyer_and_cart(headers: &HeaderMap, id: &str) -> Result<(String, String), Failure> {
    let buyer = headers.get("x-buyer").and_then(|buyer| buyer.to_str().ok()).filter(|buyer| !buyer.contains('/'));
    let buyer = buyer.ok_or_else(|| Failure::BadRequest("X-Buyer is missing, or has a slash".into()))?;
    // PostgreSQL cannot store every character, and an order that it refused would hold up all those behind it.
    if id.contains(char::is_control) {
        return Err(Failure::BadRequest("the id of a cart must have no control characters".into()));
    }
    Ok((buyer.into(), format!("{buyer}/{id}")))
}

/// Reserves the cart, or gives it these lines if the buyer has it already.
async fn hold_cart(
    State(shop): State<Shop>,
    Path(id): Path<String>,
    headers: HeaderMap,
    Json(lines): Json<Lines>,
) -> Result<(StatusCode, &'static str), Failure> {
    let (buyer, cart) = buyer_and_cart(&headers, &id)?;
    let answer = match shop.sale.reserve(&cart, &buyer, &lines).await? {
        Reservation::Mismatch => shop.sale.change(&cart, &lines).await?,
        answer => answer,
    };
    Ok(match answer {
        Reservation::Reserved => (StatusCode::OK, "held"),
        Reservation::NotOpen => (StatusCode::TOO_EARLY, "not open"),
        Reservation::OverLimit => (StatusCode::FORBIDDEN, "over the limit"),
        Reservation::SoldOut => (StatusCode::GONE, "sold out"),
        _ => (StatusCode::GONE, "ended"),
    })
}

async fn state_of_cart(
    State(shop): State<Shop>,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Result<&'static str, Failure> {
    let (_, cart) = buyer_and_cart(&headers, &id)?;
    if shop.database.has_order(&cart).await? {
        return Ok("sold");
    }
    Ok(match shop.sale.get(&cart).await?.map(|cart| cart.state) {
        Some(Reservation::Reserved) => "held",
        Some(Reservation::Confirmed) => "paid",
        _ => "ended",
    })
}

#[derive(Deserialize)]
struct Payment {
    cart: String,
    /// What was paid for.
    lines: Lines,
}

/// A provider sends its webhook until it is answered, sometimes twice, and sometimes after the cart has expired. Each step
/// here is safe to repeat, and every copy comes to the same verdict. A real shop first checks the provider's signature.
async fn take_payment(
    State(shop): State<Shop>,
    Json(Payment { cart, lines }): Json<Payment>,
) -> Result<&'static str, Failure> {
    if shop.sale.confirm_late(&cart, &lines).await? != Reservation::Confirmed {
        // The cancellation keeps a later copy of this webhook from buying the cart after the refund. Another copy may just
        // have bought it, or another payment for other lines, so a sold cart is asked about once more.
        let is_sold = shop.sale.cancel(&cart).await? == Reservation::Confirmed;
        if !is_sold || shop.sale.confirm(&cart, &lines).await? != Reservation::Confirmed {
            return Ok("refunded");
        }
    }
    // The sale's events bring the order to the database, even if this instance dies now.
    for _ in 0..LOOKS_FOR_AN_ORDER {
        tokio::time::sleep(BETWEEN_LOOKS).await;
        if shop.database.has_order(&cart).await? {
            return Ok("captured");
        }
    }
    Err(Failure::TryLater("the order has yet to reach the database".into()))
}

enum Failure {
    BadRequest(String),
    TryLater(String),
}

impl From<redlatch::Error> for Failure {
    fn from(error: redlatch::Error) -> Self {
        match error.kind() {
            ErrorKind::InvalidInput => Self::BadRequest(error.to_string()),
            ErrorKind::Stopped | ErrorKind::NotFound => Self::TryLater("the sale is paused".into()),
            _ => Self::TryLater("the shop cannot reach its stock".into()),
        }
    }
}

impl From<BoxError> for Failure {
    fn from(error: BoxError) -> Self {
        eprintln!("flash-sale: the database has failed: {error}");
        Self::TryLater("the shop cannot reach its orders".into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        match self {
            Self::BadRequest(why) => (StatusCode::BAD_REQUEST, why).into_response(),
            Self::TryLater(why) => (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, "1")], why).into_response(),
        }
    }
}
