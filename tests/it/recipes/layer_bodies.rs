//! Responses that stream through the layer, and requests that are past its limits.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::http::Request;
use axum::response::Response;
use futures_util::future::{FutureExt, join_all};
use futures_util::stream::{self, StreamExt};
use redlatch::recipes::tower::IdempotencyLayer;
use tokio::time::{Instant, sleep};
use tower::ServiceExt;

use super::*;
use crate::family::memory::HEAP;

const MIB: usize = 1 << 20;

fn app(client: &Client, body: impl Fn() -> Body + Clone + Send + Sync + 'static) -> Router {
    Router::new().fallback(async move || body()).layer(IdempotencyLayer::new(client.clone(), |_| Some("ada")))
}

async fn post(app: &Router, key: &str, content_type: &str, body: impl Into<Body>) -> Response {
    let request = Request::post("/").header("idempotency-key", key).header("content-type", content_type);
    app.clone().oneshot(request.body(body.into()).unwrap()).await.unwrap()
}

async fn text_of(response: Response) -> String {
    String::from_utf8(to_bytes(response.into_body(), usize::MAX).await.unwrap().into()).unwrap()
}

/// One event at once, and then one each second. `alive` is dropped with the stream.
fn events(count: u64, alive: Arc<()>) -> Body {
    Body::from_stream(stream::iter(0..count).then(move |number| {
        let _alive = &alive;
        sleep(secs(number.min(1))).map(move |()| Ok::<_, Infallible>(format!("{number};")))
    }))
}

#[tokio::test(start_paused = true)]
async fn a_stream_flows_as_it_is_made_and_is_then_replayed() {
    let (app, began) = (app(&Client::in_memory(), || events(3, Arc::default())), Instant::now());
    let mut chunks = post(&app, "k", "", "").await.into_body().into_data_stream();
    for second in 0..3 {
        assert_eq!(chunks.next().await.unwrap().unwrap(), format!("{second};"));
        assert_eq!(began.elapsed().as_secs(), second);
    }
    assert!(chunks.next().await.is_none());
    assert_eq!(text_of(post(&app, "k", "", "").await).await, "0;1;2;");
}

#[tokio::test(start_paused = true)]
async fn a_short_stream_is_recorded_though_its_caller_hangs_up_or_never_reads() {
    let app = app(&Client::in_memory(), || events(3, Arc::default()));
    drop(post(&app, "gone", "", "").await);
    let unread = post(&app, "slow", "", "").await;
    sleep(secs(5)).await;
    for key in ["gone", "slow"] {
        assert_eq!(text_of(post(&app, key, "", "").await).await, "0;1;2;");
    }
    assert_eq!(text_of(unread).await, "0;1;2;");
}

#[tokio::test(start_paused = true)]
async fn an_endless_stream_leaves_nothing_once_its_caller_has_gone() {
    let (client, alive) = (Client::in_memory(), Arc::new(()));
    let streams = Arc::downgrade(&alive);
    let app = app(&client, move || events(u64::MAX, streams.upgrade().unwrap()));
    let chunks = soon("the response", post(&app, "k", "", "")).await.into_body().into_data_stream();
    assert_eq!(chunks.take(100).count().await, 100);
    sleep(secs(4)).await;
    assert_eq!((Arc::strong_count(&alive), client.list("*").await.unwrap().len()), (1, 0));
    assert_eq!(post(&app, "k", "", "").await.status(), 410);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_breaks_off_does_so_for_its_caller_and_does_not_run_again() {
    let app = app(&Client::in_memory(), || Body::from_stream(stream::iter([Ok("half"), Err("broken")])));
    let chunks: Vec<_> = post(&app, "k", "", "").await.into_body().into_data_stream().collect().await;
    assert!(matches!(&chunks[..], [Ok(half), Err(_)] if half == "half"), "{chunks:?}");
    assert_eq!(post(&app, "k", "", "").await.status(), 410);
}

/// It has a process to itself, so that the cap counts nothing else.
#[tokio::test]
async fn a_body_past_a_limit_is_refused_by_that_limits_name_under_a_cap_on_memory() {
    if child::role("capped").is_none() {
        return Child::spawn("capped", &[]).finish_within(secs(120)).await;
    }
    tokio::time::pause();
    let app = app(&Client::in_memory(), || "placed".into());
    let filled =
        |start: &str, piece: &str, end: &str| [start, &piece.repeat((2 * MIB - 100) / piece.len()), end].concat();
    let (json, form) = ("application/json", "multipart/form-data; boundary=x");
    let nested = |depth| {
        [r#"{"b":0,"a":"#.repeat(depth), "[".into(), "0,".repeat(MIB - 1000), "0]".into(), "}".repeat(depth)].concat()
    };
    let cap_at = |more| HEAP.set_limit(HEAP.allocated() + more).unwrap();

    cap_at(40 * MIB);
    for (key, (content_type, body, status, words)) in (0..).zip([
        (json, "0".repeat(2 * MIB + 1), 413, "2097152 bytes"),
        (json, filled("", "[", ""), 413, "128 levels"),
        (form, filled("", "--x\r\n\r\n\r\n", "--x--\r\n"), 413, "1000 parts"),
        // These are within the limits, and as costly as a body can be.
        (json, filled("{", r#""":{},"#, r#""":0}"#), 200, "placed"),
        (json, nested(30), 200, "placed"),
    ]) {
        let response = post(&app, &format!("{key}"), content_type, body).await;
        assert_eq!(response.status(), status, "{words}");
        let text = text_of(response).await;
        assert!(text.contains(words), "{text}");
    }

    cap_at(160 * MIB);
    let (chunk, began) = (Bytes::from(vec![b' '; 64 << 10]), Instant::now());
    let stalling =
        || Body::from_stream(stream::repeat(chunk.clone()).take(31).chain(stream::pending()).map(Ok::<_, Infallible>));
    let stalled = join_all((0..200).map(async |_| text_of(post(&app, "k", json, stalling()).await).await));
    let (refusals, meanwhile) = tokio::join!(stalled, post(&app, "small", json, "{}"));
    assert_eq!((meanwhile.status().as_u16(), began.elapsed().as_secs()), (200, 30));
    let saying = |words| refusals.iter().filter(|refusal| refusal.contains(words)).count();
    assert_eq!([saying("the limit is 30 s"), saying("the limit is 134217728 bytes")], [64, 136], "{:?}", refusals[0]);
}
