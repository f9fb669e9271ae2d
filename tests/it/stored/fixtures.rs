//! Clients and work for the tests of stored data.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::handler::HandlerWithoutStateExt;
use axum::http::{Request, Response};
use redlatch::recipes::tower::IdempotencyLayer;
use redlatch::testing::Server;
use redlatch::{Builder, Client, Lease, Target};
use test_support::{PATIENCE, Raw, secs};
use tower_layer::Layer;
use tower_service::Service;

pub const fn hours(count: u64) -> Duration {
    secs(count * 60 * 60)
}

pub const TTL: Duration = hours(2);
pub const WAITER_LEASE: Duration = hours(1);

/// Its spans are so long that nothing is renewed or refreshed during a test, however slow.
pub fn patient_builder(target: impl Into<Target>) -> Builder {
    Client::builder(target).ttl(TTL).waiter_lease(WAITER_LEASE).request_timeout(PATIENCE)
}

pub async fn patient_client(target: impl Into<Target>) -> Client {
    patient_builder(target).connect().await.unwrap()
}

pub async fn now_ms(server: &Server) -> u64 {
    let (seconds, micros): (u64, u64) = server.query(&["TIME"]).await;
    seconds * 1000 + micros / 1000
}

pub async fn gives(text: &str) -> Result<String, Infallible> {
    Ok(text.into())
}

pub async fn never_runs(_: Lease) -> Result<String, Infallible> {
    panic!("the work ran, though its result was stored")
}

/// Sends a request with a fixed key through the tower layer, to a handler that answers with `body`.
pub async fn post(client: &Client, content_type: &str, sent: &'static str, body: &'static str) -> Response<String> {
    let handler = move || async move {
        let head = Response::builder().status(201).header("location", "/orders/7").header("keep-alive", "timeout=5");
        head.body(Body::from(body)).unwrap()
    };
    let layer = IdempotencyLayer::new(client.clone(), |_| Some("ada")).scope("shop").keep_for(hours(5));
    let request = Request::post("/orders?gift=1")
        .header("idempotency-key", "k-1")
        .header("content-type", content_type)
        .header("host", "shop.example");
    let response = layer.layer(handler.into_service()).call(request.body(Body::from(sent)).unwrap()).await;
    let (head, body) = response.unwrap().into_parts();
    let body = to_bytes(Body::new(body), usize::MAX).await.unwrap();
    Response::from_parts(head, String::from_utf8(body.into()).unwrap())
}
