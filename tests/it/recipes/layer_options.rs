//! Browsers, and the closures that fit the layer to a service. It is called directly, on the store in memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use axum::body::{Body, to_bytes};
use axum::http::{Request, StatusCode};
use axum::response::IntoResponse;
use axum::{Extension, Router};
use redlatch::recipes::tower::{IdempotencyLayer, NoEffect, RefusalKind};
use tokio::time::sleep;
use tower::ServiceExt;

use super::*;

const KEY: (&str, &str) = ("idempotency-key", "k");
const BROWSER: (&str, &str) = ("accept", "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8");

tokio::task_local! {
    static TENANT: &'static str;
}

/// Its handler answers with the number of its run, after as many seconds as the body says.
fn app(options: impl FnOnce(IdempotencyLayer) -> IdempotencyLayer) -> Router {
    let runs = Arc::new(AtomicU32::new(0));
    let handler = async move |body: String| {
        let run = format!("run {}{}", runs.fetch_add(1, SeqCst) + 1, TENANT.try_get().unwrap_or_default());
        sleep(secs(body.parse().unwrap_or(0))).await;
        match &*body {
            "invalid" => (Extension(NoEffect), run).into_response(),
            "later" => (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "1")], run).into_response(),
            _ => ([("set-cookie", "session=1")], run).into_response(),
        }
    };
    Router::new().fallback(handler).layer(options(IdempotencyLayer::new(Client::in_memory(), |_| Some("ada"))))
}

/// The status, the headers and the body, as one text.
async fn post(app: &Router, headers: &[(&str, &str)], body: &'static str) -> String {
    let request = headers.iter().fold(Request::post("/"), |request, &(name, value)| request.header(name, value));
    let (head, body) = app.clone().oneshot(request.body(Body::from(body)).unwrap()).await.unwrap().into_parts();
    format!(
        "{} {:?} {}",
        head.status.as_u16(),
        head.headers,
        String::from_utf8_lossy(&to_bytes(body, usize::MAX).await.unwrap())
    )
}

#[track_caller]
fn assert_has(answer: &str, words: &[&str]) {
    assert!(words.iter().all(|words| answer.contains(words)), "not all of {words:?} in: {answer}");
}

#[tokio::test(start_paused = true)]
async fn a_browser_waits_for_the_first_answer_and_is_refused_with_a_page() {
    for (body, second_click) in [("9", &["200 {", "run 1"][..]), ("11", &["409 {", "text/html", "<h1", "retry-after"])]
    {
        let app = app(|layer| layer);
        let (_, (program, browser)) = tokio::join!(post(&app, &[KEY, BROWSER], body), async {
            sleep(test_support::millis(1)).await;
            (post(&app, &[KEY, ("accept", "*/*")], body).await, post(&app, &[KEY, BROWSER], body).await)
        });
        assert_has(&program, &["409 {", "application/problem+json"]);
        assert_has(&browser, second_click);
        assert_has(&post(&app, &[KEY, BROWSER], "changed").await, &["422 {", "already been sent"]);
        assert_has(
            &post(&app, &[KEY, ("accept", "application/json, text/html;q=0.9")], "changed").await,
            &["problem+json"],
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_that_says_that_nothing_was_done_frees_the_key_for_any_payload() {
    let app = app(|layer| layer);
    for (body, run) in [("invalid", "run 1"), ("later", "run 2"), ("later", "run 3"), ("", "run 4"), ("", "run 4")] {
        assert_has(&post(&app, &[KEY], body).await, &[run]);
    }
}

#[tokio::test(start_paused = true)]
async fn around_carries_a_task_local_to_the_handler() {
    let app = app(|layer| layer.around(|task| TENANT.scope(TENANT.get(), task)));
    assert_has(&TENANT.scope(" for acme", post(&app, &[KEY], "")).await, &["run 1 for acme"]);
}

#[tokio::test(start_paused = true)]
async fn the_key_may_come_from_another_header_or_from_the_body() {
    let app = app(|layer| {
        layer.key_from(|head, body| {
            head.headers.get("webhook-id").map(|id| id.as_bytes()).or(body.strip_prefix(b"id=")).map(Vec::from)
        })
    });
    for (headers, body, run) in
        [(&[("webhook-id", "1")][..], "", "run 1"), (&[], "id=2", "run 2"), (&[KEY], "", "run 3")]
    {
        assert_has(&post(&app, headers, body).await, &[run]);
        assert_has(&post(&app, headers, body).await, &[run, "idempotent-replayed"]);
    }
    assert_has(&post(&app, &[], "id=é").await, &["400 {"]);
    assert_has(&post(&app, &[], "no key").await, &["run 4"]);
}

#[tokio::test(start_paused = true)]
async fn cookies_refusals_and_reruns_can_be_chosen() {
    let app = app(|layer| {
        let own_page = |refusal: &redlatch::recipes::tower::Refusal, _: &_| {
            (refusal.status(), format!("sorry: {}", refusal.kind() == RefusalKind::Interrupted)).into_response()
        };
        layer.replay_cookies(true).on_refusal(own_page).work_timeout(secs(5)).rerun_if_interrupted()
    });
    post(&app, &[KEY], "").await;
    assert_has(&post(&app, &[KEY], "").await, &["idempotent-replayed", "session=1"]);
    assert_has(&post(&app, &[KEY, BROWSER], "changed").await, &["422 {", "sorry: false"]);
    for _ in 0..2 {
        assert_has(&post(&app, &[("idempotency-key", "hangs")], "60").await, &["503 {", "sorry: true"]);
    }
    assert_has(&post(&app, &[], "").await, &["run 4"]);
}
