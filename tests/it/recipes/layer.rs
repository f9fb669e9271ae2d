//! The tower layer, in an axum server.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use axum::body::Body;
use axum::extract::Extension;
use axum::http::StatusCode;
use axum::response::{AppendHeaders, IntoResponse};
use futures_util::stream;
use redlatch::recipes::tower::{IdempotencyLayer, ScopedKey};
use redlatch::{Error, Lease};
use test_support::http::{self, Answer};
use tokio::sync::Semaphore;

use super::*;

const ADA: [&str; 2] = ["Account: ada", "Idempotency-Key: \"k\""];

struct App {
    server: Server,
    client: Client,
    address: SocketAddr,
    runs: Arc<AtomicU32>,
    /// A request whose body is "wait" needs a permit to finish.
    gate: Arc<Semaphore>,
}

impl App {
    async fn start(options: impl FnOnce(IdempotencyLayer) -> IdempotencyLayer) -> Self {
        let server = Server::start().await.unwrap();
        let client = Client::connect(server.url()).await.unwrap();
        let layer =
            IdempotencyLayer::new(client.clone(), |request| Some(request.headers.get("account")?.as_bytes().to_vec()));
        let (runs, gate) = (Arc::new(AtomicU32::new(0)), Arc::new(Semaphore::new(0)));
        let state = (runs.clone(), gate.clone());
        let handler = |key: Option<Extension<ScopedKey>>, lease: Option<Extension<Lease>>, body: String| async move {
            let run = state.0.fetch_add(1, SeqCst) + 1;
            assert_eq!(key.is_some(), lease.is_some_and(|lease| lease.is_held()));
            match &*body {
                "wait" => state.1.acquire().await.unwrap().forget(),
                "panic" if run == 1 => panic!("the handler panics, as the test asks"),
                "busy" if run == 1 => return Extension(Error::new(ErrorKind::Overloaded, "busy")).into_response(),
                "fail" => return (StatusCode::BAD_GATEWAY, run.to_string()).into_response(),
                "stream" => {
                    return Body::from_stream(stream::iter(["0123456789"; 10].map(Ok::<_, Infallible>)))
                        .into_response();
                }
                _ => {}
            }
            let headers = AppendHeaders([
                ("link", "</a:1>"),
                ("link", "</b>"),
                ("empty", ""),
                ("keep-alive", "timeout=5"),
                ("set-cookie", "session=s3cret"),
            ]);
            (StatusCode::CREATED, headers, format!("run {run}\n\n{body}")).into_response()
        };
        let address = http::serve(axum::Router::new().fallback(handler).layer(options(layer))).await;
        Self { server, client, address, runs, gate }
    }

    async fn post(&self, headers: &[&str], body: &str) -> Answer {
        http::request(self.address, "POST /orders", headers, body).await
    }

    async fn has_run(&self, times: u32) {
        eventually("the handler runs", async || self.runs.load(SeqCst) == times).await;
    }

    /// Retries after each 409, as a client would.
    async fn settled(&self, body: &str) -> Answer {
        let retry = async {
            loop {
                let answer = self.post(&ADA, body).await;
                if answer.status != 409 {
                    return answer;
                }
            }
        };
        soon("the key settles", retry).await
    }
}

#[tokio::test]
async fn a_repeat_gets_the_same_status_headers_and_body() {
    let app = App::start(|layer| layer).await;
    let first = app.post(&ADA, "kettle").await;
    let repeat = app.post(&["Account: ada", "Idempotency-Key: k"], "kettle").await;
    for answer in [&first, &repeat] {
        assert_eq!((answer.status, &*answer.body), (201, "run 1\n\nkettle"));
        for header in ["link: </a:1>\r\nlink: </b>", "empty: ", "content-type: text/plain", "content-length: 13"] {
            assert!(answer.head.contains(header), "{header}: {answer:?}");
        }
    }
    assert!(!first.is_replay() && repeat.is_replay());
    assert!(first.head.contains("keep-alive") && !repeat.head.contains("keep-alive"));
}

#[tokio::test]
async fn a_caller_that_hangs_up_gets_409_and_then_its_replay() {
    let app = App::start(|layer| layer).await;
    let connection = http::send(app.address, "POST /orders", &ADA, "wait").await;
    app.has_run(1).await;
    drop(connection);
    let running = app.post(&ADA, "wait").await;
    assert_eq!(running.status, 409);
    assert!(running.head.contains("application/problem+json") && running.head.contains("retry-after"));
    assert_eq!(app.post(&ADA, "other").await.status, 422);

    app.gate.add_permits(2);
    assert_eq!(app.settled("wait").await.body, "run 1\n\nwait");
    assert_eq!(app.post(&ADA, "other").await.status, 422);
    assert_eq!(http::request(app.address, "POST /orders?gift", &ADA, "wait").await.status, 422);
}

#[tokio::test]
async fn nobody_is_replayed_another_callers_path_or_methods_response() {
    let app = App::start(|layer| layer).await;
    for (what, headers) in [
        ("POST /orders", ADA),
        ("POST /orders", ["Account: bob", ADA[1]]),
        ("POST /orders", ["Account: ad", "Idempotency-Key: ak"]),
        ("POST /refunds", ADA),
        ("PATCH /orders", ADA),
        ("GET /orders", ADA),
        ("GET /orders", ADA),
        ("POST /orders", [ADA[0], "No-Key: here"]),
        ("POST /orders", [ADA[0], "No-Key: here"]),
    ] {
        let answer = http::request(app.address, what, &headers, "").await;
        assert!(answer.status == 201 && !answer.is_replay(), "{what} {headers:?}: {answer:?}");
    }
    app.has_run(9).await;
}

#[tokio::test]
async fn bad_requests_do_not_reach_the_handler() {
    let app = App::start(|layer| layer.required(true).max_request_bytes(10)).await;
    let key_of = |bytes| format!("Idempotency-Key: {}", "k".repeat(bytes));
    for headers in [
        &[ADA[0]][..],
        &[ADA[1]],
        &[ADA[0], ADA[1], ADA[1]],
        &[ADA[0], &key_of(0)],
        &[ADA[0], &key_of(256)],
        &[ADA[0], "Idempotency-Key: \"open"],
        &[ADA[0], "Idempotency-Key: \"a\", \"b\""],
        &[ADA[0], "Idempotency-Key: é"],
    ] {
        assert_eq!(app.post(headers, "").await.status, 400, "{headers:?}");
    }
    assert_eq!(app.post(&ADA, "eleven long").await.status, 413);
    assert_eq!(app.runs.load(SeqCst), 0);
    assert_eq!(app.post(&[ADA[0], &key_of(255)], "ten long..").await.status, 201);
}

#[tokio::test]
async fn without_redis_the_answer_is_503_and_the_handler_does_not_run() {
    let app = App::start(|layer| layer).await;
    app.server.kill().await.unwrap();
    assert_eq!(app.post(&ADA, "").await.status, 503);
    assert_eq!(app.runs.load(SeqCst), 0);
    app.server.restart().await.unwrap();
    assert_eq!(app.post(&ADA, "").await.status, 201);
}

#[tokio::test]
async fn a_handler_that_loses_its_lease_is_stopped() {
    let app = App::start(|layer| layer.lock_ttl(SHORT_TTL)).await;
    let connection = http::send(app.address, "POST /orders", &ADA, "wait").await;
    app.has_run(1).await;
    app.server.run(&["FLUSHALL"]).await;
    let answer = http::answer(connection).await;
    assert!(answer.status == 500 && answer.body.contains("#interrupted"), "{answer:?}");
}

#[tokio::test]
async fn a_response_too_large_to_keep_reaches_the_first_caller_whole() {
    let app = App::start(|layer| layer.max_response_bytes(25)).await;
    assert_eq!(app.post(&ADA, "stream").await.body, "0123456789".repeat(10));
    assert_eq!(app.post(&ADA, "stream").await.status, 410);
    assert_eq!(app.runs.load(SeqCst), 1);
}

#[tokio::test]
async fn a_failure_is_replayed_unless_keep_if_frees_the_key_and_a_panic_never_frees_it() {
    let keeping = App::start(|layer| layer).await;
    let freeing = App::start(|layer| layer.keep_if(|status| status.is_success())).await;
    for (app, second) in [(keeping, "1"), (freeing, "2")] {
        assert_eq!(app.post(&ADA, "fail").await.body, "1");
        let again = app.post(&ADA, "fail").await;
        assert_eq!((again.status, &*again.body), (502, second));
    }
    let app = App::start(|layer| layer.lock_ttl(secs(600))).await;
    let _connection = http::send(app.address, "POST /orders", &ADA, "panic").await;
    app.has_run(1).await;
    let again = app.settled("panic").await;
    assert!(
        again.status == 500 && again.body.contains("#interrupted") && !again.head.contains("retry-after"),
        "{again:?}"
    );
    assert_eq!(app.runs.load(SeqCst), 1);
}

#[tokio::test]
async fn the_part_of_a_path_that_a_nested_router_strips_counts_too() {
    let (_server, client) = start().await;
    let layer = IdempotencyLayer::new(client, |_| Some("ada"));
    let order = axum::routing::post(async |axum::extract::Path(shop): axum::extract::Path<String>| shop);
    let shop = axum::Router::new().route("/orders", order).layer(layer);
    let address = http::serve(axum::Router::new().nest("/shops/{shop}", shop)).await;
    for (shop, is_replay) in [("1", false), ("2", false), ("1", true), ("2", true)] {
        let answer = http::request(address, &format!("POST /shops/{shop}/orders"), &ADA, "").await;
        assert_eq!((&*answer.body, answer.is_replay()), (shop, is_replay));
    }
}

#[tokio::test]
async fn repeats_wait_for_the_response_and_one_too_many_is_told_to_retry() {
    let app = App::start(|layer| layer.max_wait(secs(60)).max_waiters(2)).await;
    let first = http::send(app.address, "POST /orders", &ADA, "wait").await;
    app.has_run(1).await;
    let repeats =
        futures_util::future::join_all([(); 2].map(|()| http::send(app.address, "POST /orders", &ADA, "wait"))).await;
    eventually("they wait", async || app.client.stats().names.values().any(|name| name.waiting == 2)).await;

    let refused = app.post(&ADA, "wait").await;
    assert!(refused.status == 503 && refused.head.contains("retry-after: 1"), "{refused:?}");
    app.gate.add_permits(1);
    assert_eq!(http::answer(first).await.status, 201);
    for repeat in repeats {
        assert!(http::answer(repeat).await.is_replay());
    }
    assert_eq!(app.post(&ADA, "wait").await.status, 201);
}

#[tokio::test]
async fn a_handler_that_is_overloaded_is_answered_with_503_and_not_recorded() {
    let app = App::start(|layer| layer).await;
    let refused = app.post(&ADA, "busy").await;
    assert!(refused.status == 503 && refused.head.contains("retry-after: 1"), "{refused:?}");
    let retried = app.post(&ADA, "busy").await;
    assert!(retried.status == 201 && !retried.is_replay(), "{retried:?}");
}

#[tokio::test]
async fn a_cookie_is_neither_stored_nor_replayed() {
    let app = App::start(|layer| layer).await;
    assert!(app.post(&ADA, "").await.head.contains("s3cret"));
    let repeat = app.post(&ADA, "").await;
    assert!(repeat.is_replay() && !repeat.head.contains("set-cookie"), "{repeat:?}");
    let stored: String = app.server.query(&["GET", &app.server.keys("*}:http:*").await[0]]).await;
    assert!(stored.contains("\n201") && !stored.contains("s3cret"), "{stored}");
}

#[tokio::test]
async fn one_host_is_never_replayed_the_answer_of_another() {
    let app = App::start(|layer| layer).await;
    for (key, (first, second, status)) in [
        ("Host: a.example", "Host: b.example", 422),
        ("Host: 10.0.0.1", "Host: b.example", 422),
        ("Host: a.example", "Host: 10.0.0.1", 422),
        ("Host: app\r\nX-Forwarded-Host: a.example", "Host: app\r\nX-Forwarded-Host: b.example", 422),
        ("Host: app\r\nForwarded: for=x;host=a.example", "Host: app\r\nForwarded: for=x;host=b.example", 422),
        ("Host: a.example", "Host: b.example\r\nX-Forwarded-Host: a.example", 422),
        ("Host: a.example", "Host: A.Example.:8080", 201),
        ("Host: a.example", "Host: 10.0.0.1\r\nX-Forwarded-Host: a.example", 201),
        ("Host: 10.0.0.1:3000", "Host: [::1]:3001", 201),
    ]
    .into_iter()
    .enumerate()
    {
        let key = format!("Idempotency-Key: {key}");
        assert_eq!(app.post(&[ADA[0], &key, first], "").await.status, 201);
        let answer = app.post(&[ADA[0], &key, second], "").await;
        assert_eq!((answer.status, answer.is_replay()), (status, status == 201), "{first} and then {second}");
    }
}
