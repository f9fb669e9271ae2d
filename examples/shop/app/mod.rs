//! The routes.
//!
//! | Route | Shows |
//! |---|---|
//! | `GET /` | a cached page |
//! | `GET /teas` | several cached values in one read |
//! | `GET /order`, `POST /order` | a form that is safe to submit twice |
//! | `POST /api/orders` | the same for API callers, by the `Idempotency-Key` header |

mod pages;
mod store;

use std::time::Duration;

use axum::extract::{Extension, Form, State};
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, RETRY_AFTER};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{Router, get, post};
use redlatch::Client;
use redlatch::recipes::BoxError;
use redlatch::recipes::tower::{IdempotencyLayer, ScopedKey};
use serde::Deserialize;
use uuid::Uuid;

use self::store::{Refusal, Store};

pub async fn open(client: Client, url: &str, stock: i64) -> Result<Router, BoxError> {
    let store = Store::open(client.clone(), url, stock).await?;
    // A real shop takes the account from its authentication, never from the caller's word.
    let for_api =
        IdempotencyLayer::new(client.clone(), |request| Some(request.headers.get("x-account")?.as_bytes().to_vec()));
    // Nobody can guess the key of another's form, so it needs no identity beside it.
    let for_forms = IdempotencyLayer::new(client, |_| Some("anyone")).key_field("key");
    Ok(Router::new()
        .route("/", get(product_page))
        .route("/teas", get(teas))
        .route("/order", get(order_form).post(submit_form).layer(for_forms.required(true)))
        .route("/api/orders", post(api_order).layer(for_api.required(true)))
        .with_state(store))
}

async fn product_page(State(store): State<Store>) -> Result<Html<String>, Refusal> {
    let page = store.page();
    let render = |_lease| async move { store.describe_product().await.map(pages::product) };
    Ok(Html(page.get_or_spawn(render).await??))
}

async fn teas(State(store): State<Store>) -> Result<Html<String>, Refusal> {
    let keys = ["tea:assam", "tea:oolong", "tea:sencha"];
    let cache = store.client.cache_many(keys).local_for(Duration::from_secs(5)).fail_open();
    let mut described = cache.get_or_load(|missing| store.describe_teas(missing)).await??;
    Ok(Html(pages::list(keys.iter().filter_map(|key| described.remove(*key)))))
}

/// Each showing of the form has a key of its own, which every submission of it repeats.
async fn order_form() -> impl IntoResponse {
    // A shared cache must not give two people the same key.
    ([(CACHE_CONTROL, "private, no-cache")], Html(pages::form(Uuid::new_v4())))
}

#[derive(Deserialize)]
struct OrderForm {
    key: String,
    units: u32,
}

async fn submit_form(
    State(store): State<Store>,
    Extension(key): Extension<ScopedKey>,
    Form(form): Form<OrderForm>,
) -> Response {
    if Uuid::parse_str(&form.key).is_err() {
        return (StatusCode::BAD_REQUEST, Html(pages::notice("The form has lost its key. Please reload it.")))
            .into_response();
    }
    match store.place_order(key.as_str(), form.units).await {
        Ok(order) => {
            Html(pages::notice(&format!("Order {} is placed, for {}.", order.number, order.units))).into_response()
        }
        Err(refusal) => refusal.respond(|text| Html(pages::notice(text))),
    }
}

#[derive(Deserialize)]
struct ApiOrder {
    units: u32,
}

async fn api_order(
    State(store): State<Store>,
    Extension(key): Extension<ScopedKey>,
    Form(wanted): Form<ApiOrder>,
) -> Result<(StatusCode, String), Refusal> {
    let order = store.place_order(key.as_str(), wanted.units).await?;
    Ok((StatusCode::CREATED, format!("Order {} is placed, for {}.\n", order.number, order.units)))
}

impl Refusal {
    /// A 422, or a 503 with `Retry-After`, frees the request's key. So the buyer can correct the form, or send it again.
    fn respond<Body: IntoResponse>(self, body: impl FnOnce(&str) -> Body) -> Response {
        let (status, text) = match self {
            Self::BadUnits => {
                (StatusCode::UNPROCESSABLE_ENTITY, "An order is for 1 to 5 kettles. Go back, and correct it.")
            }
            Self::SoldOut => (StatusCode::GONE, "Not enough kettles are left."),
            Self::Busy => (StatusCode::SERVICE_UNAVAILABLE, "The shop is too busy. Please try again."),
            // The order may have been placed. It is unique by its key, so a retry finds it.
            Self::Failed(error) => {
                eprintln!("shop: {error}");
                (StatusCode::SERVICE_UNAVAILABLE, "The shop cannot reach its records. Please try again.")
            }
        };
        let retry_after = (status == StatusCode::SERVICE_UNAVAILABLE).then_some([(RETRY_AFTER, "1")]);
        (status, retry_after, body(text)).into_response()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        self.respond(|text| format!("{text}\n"))
    }
}
