use std::convert::Infallible;

use axum::body::Body;
use axum::handler::HandlerWithoutStateExt;
use axum::http::Request;
use redlatch::recipes::tower::IdempotencyLayer;
use serde_json::Value;
use tower_layer::Layer;
use tower_service::Service;

use super::*;

#[tokio::test]
async fn a_submission_is_looked_up_and_forgotten() {
    let (server, client) = server_and_client().await;
    let says = async |args: &[&str]| redlatch(&server.url(), args).await.success();
    assert_eq!(says(&["lookup", "form"]).await, "form has no record\n");
    let work = async |_| {
        assert!(says(&["lookup", "form"]).await.starts_with("form is running\nfingerprint: "));
        redlatch(&server.url(), &["forget", "form"]).await.assert_failure(1, "is running now");
        Ok::<_, Infallible>("placed\n\x1b[2J".to_string())
    };
    drop(client.idempotent("form").run(work).await.unwrap());
    assert!(says(&["lookup", "form"]).await.ends_with("result, 11 bytes:\n  placed\n  \\u{1b}[2J\n"));
    let record: Value = serde_json::from_str(&says(&["lookup", "form", "--json"]).await).unwrap();
    assert_eq!((&record["state"], &record["result"]), (&"done".into(), &"placed\n\x1b[2J".into()));
    assert_eq!(
        [says(&["forget", "form"]).await, says(&["forget", "form"]).await],
        ["form is forgotten\n", "form had no record\n"]
    );
}

#[tokio::test]
async fn a_request_is_found_by_its_parts_or_by_its_scoped_key() {
    let (server, client) = server_and_client().await;
    let layer = IdempotencyLayer::new(client.clone(), |_| Some("ada")).scope("shop");
    let key = layer.scoped_key(&axum::http::Method::POST, "/orders", "ada", "first");
    let request = Request::post("/orders").header("idempotency-key", "first").body(Body::empty()).unwrap();
    layer.layer((async || "placed").into_service()).call(request).await.unwrap();
    redlatch(&server.url(), &["lookup", "--scoped-key", "first"]).await.assert_failure(2, "not the Idempotency-Key");
    let by_parts = ["lookup", "\"first\"", "--http", " post /orders?gift=1", "--identity", "ada", "--scope", "shop"];
    assert!(redlatch(&server.url(), &by_parts).await.success().contains("has run"));
    assert!(redlatch(&server.url(), &by_parts[..6]).await.success().contains("has no record"));
    redlatch(&server.url(), &by_parts[..4]).await.assert_failure(2, "--identity");
    redlatch(&server.url(), &["lookup", "k", "--http", "/orders", "--identity", "ada"])
        .await
        .assert_failure(2, "a method and a path");
    assert!(
        redlatch(&server.url(), &["forget", "--scoped-key", &key.as_str().to_uppercase()])
            .await
            .success()
            .contains("is forgotten")
    );
}
