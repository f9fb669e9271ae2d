//! The layer with no option set, in every order with tower-http's compression, CORS, timeout and request id.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{HeaderMap, Request, StatusCode};
use redlatch::recipes::tower::IdempotencyLayer;
use tokio::time::sleep;
use tower::{ServiceBuilder, ServiceExt};
use tower_http::compression::CompressionLayer;
use tower_http::cors::{AllowOrigin, CorsLayer};
use tower_http::request_id::{MakeRequestUuid, PropagateRequestIdLayer, SetRequestIdLayer};
use tower_http::timeout::TimeoutLayer;

use super::*;

const MIDDLEWARE: [&str; 5] = ["once", "compression", "cors", "timeout", "request id"];
const PAGE: &str = "A page that is long enough for the compression to take it on.";

fn orders(of: &[&'static str]) -> Vec<Vec<&'static str>> {
    let starting_with = |&first: &&'static str| {
        let rest: Vec<_> = of.iter().copied().filter(|&other| other != first).collect();
        orders(&rest).into_iter().map(move |order| [vec![first], order].concat())
    };
    if of.is_empty() { vec![Vec::new()] } else { of.iter().flat_map(starting_with).collect() }
}

/// The handler makes a row. On `/slow` it then outlasts the timeout. The first of `order` is the innermost.
fn app(order: &[&str], rows: Arc<AtomicU32>) -> Router {
    let handler = async move |uri: axum::http::Uri| {
        rows.fetch_add(1, SeqCst);
        sleep(if uri == "/slow" { secs(10) } else { secs(0) }).await;
        PAGE
    };
    order.iter().fold(Router::new().fallback(handler), |app, &middleware| match middleware {
        "once" => app.layer(IdempotencyLayer::new(Client::in_memory(), |_| Some("ada"))),
        "compression" => app.layer(CompressionLayer::new()),
        "cors" => app.layer(CorsLayer::new().allow_origin(AllowOrigin::mirror_request()).allow_credentials(true)),
        "timeout" => app.layer(TimeoutLayer::with_status_code(StatusCode::REQUEST_TIMEOUT, secs(5))),
        _ => app.layer(
            ServiceBuilder::new()
                .layer(SetRequestIdLayer::x_request_id(MakeRequestUuid))
                .layer(PropagateRequestIdLayer::x_request_id()),
        ),
    })
}

/// The body is decoded as its headers say.
async fn post(app: &Router, path: &str, headers: &[(&str, &str)]) -> (StatusCode, HeaderMap, String) {
    let request = headers.iter().fold(Request::post(path), |request, &(name, value)| request.header(name, value));
    let response = app.clone().oneshot(request.header("idempotency-key", "k").body(Body::empty()).unwrap());
    let (head, body) = response.await.unwrap().into_parts();
    let (body, mut text) = (to_bytes(body, usize::MAX).await.unwrap(), String::new());
    if let Some(length) = head.headers.get("content-length") {
        assert_eq!(length, &body.len().to_string());
    }
    match head.headers.get("content-encoding").map(|encoding| encoding.to_str().unwrap()) {
        Some("gzip") => flate2::read::GzDecoder::new(&body[..]).read_to_string(&mut text),
        Some(_) => flate2::read::ZlibDecoder::new(&body[..]).read_to_string(&mut text),
        None => (&body[..]).read_to_string(&mut text),
    }
    .unwrap();
    (head.status, head.headers, text)
}

#[tokio::test(start_paused = true)]
async fn a_replay_fits_its_own_request() {
    let (shop, other) = ("https://shop.example", "https://other.example");
    for order in orders(&MIDDLEWARE) {
        let rows = Arc::default();
        let app = app(&order, Arc::clone(&rows));
        for (id, origin, accepted, encoding) in [
            ("first", shop, "deflate, gzip;q=0.5", None),
            ("same", shop, "gzip", Some("gzip")),
            ("plain", other, "identity", Some("")),
            ("refusing", other, "gzip;q=0", Some("")),
        ] {
            let headers = [("x-request-id", id), ("origin", origin), ("accept-encoding", accepted)];
            let (status, headers, text) = post(&app, "/", &headers).await;
            let header = |name| headers.get(name).map_or("", |value| value.to_str().unwrap());
            let case = format!("{id} in {order:?}: {headers:?}");
            assert_eq!((status, &*text, header("x-request-id")), (StatusCode::OK, PAGE, id), "{case}");
            assert!(
                encoding.map_or(!header("content-encoding").is_empty(), |it| header("content-encoding") == it),
                "{case}"
            );
            let allowed = header("access-control-allow-origin");
            assert!(allowed == origin || origin == other && allowed.is_empty(), "{case}");
            assert_eq!(allowed.is_empty(), header("access-control-allow-credentials").is_empty(), "{case}");
        }
        assert_eq!(rows.load(SeqCst), 1, "{order:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_after_the_effect_makes_one_row_in_three_tries() {
    for order in orders(&MIDDLEWARE) {
        let rows = Arc::default();
        let app = app(&order, Arc::clone(&rows));
        assert_eq!(post(&app, "/slow", &[]).await.0, StatusCode::REQUEST_TIMEOUT);
        for _ in 0..2 {
            sleep(secs(20)).await;
            assert!(post(&app, "/slow", &[]).await.1.contains_key("idempotent-replayed"), "{order:?}");
        }
        assert_eq!(rows.load(SeqCst), 1, "{order:?}");
    }
}
