//! A recipe's work, which shutdown waits for, may use the client until it ends.

use std::time::SystemTime;

use redlatch::recipes::Submission::Ran;
use redlatch::recipes::tower::IdempotencyLayer;
use test_support::http;

use super::*;

on_each_store! {
    a_submission_a_load_and_a_tick_finish_during_a_shutdown,
    the_work_of_one_client_does_not_reopen_another,
}

/// Begins a shutdown while it waits for a lock, and goes on to use the client in other ways.
async fn work(client: Client) -> redlatch::Result<String> {
    let blocker = client.mutex("stock").lock().await?;
    let release = async {
        tokio::task::yield_now().await;
        let closing = client.clone();
        tokio::spawn(async move { closing.shutdown().await });
        // Until a call from outside the work is refused.
        while tokio::spawn(client.mutex("other").try_lock()).await.unwrap().is_ok() {}
        blocker.release().await
    };
    let (in_line, in_redis) = (client.mutex("stock"), client.rwlock("stock").write());
    let turns = async {
        tokio::try_join!(async { in_line.lock().await?.release().await }, async {
            in_redis.lock().await?.release().await
        })
    };
    tokio::try_join!(turns, release)?;
    client.all(["a", "b"]).lock().await?.release().await?;
    Ok(client.cache("price").get_or_load(|_| text("done")).await?.unwrap())
}

async fn a_submission_a_load_and_a_tick_finish_during_a_shutdown(store: Store) {
    let (server, client) = store.start().await;
    let submission = client.idempotent("form").run(|_| work(client.clone())).await;
    assert_eq!(submission.unwrap().unwrap(), Ran("done".into()));
    soon("the shutdown ends", client.shutdown()).await;

    let client = connect(&server.url()).await;
    assert_eq!(client.cache("page").get_or_load(|_| work(client.clone())).await.unwrap().unwrap(), "done");
    soon("the shutdown ends", client.shutdown()).await;

    let client = connect(&server.url()).await;
    let ran = client.job("report").run_tick(SystemTime::now(), |_| work(client.clone())).await;
    assert_eq!(ran.unwrap().into_output().unwrap().unwrap(), "done");
    soon("the shutdown ends", client.shutdown()).await;
}

#[tokio::test]
async fn a_handler_finishes_during_a_shutdown() {
    let (_server, client) = start().await;
    let layer = IdempotencyLayer::new(client.clone(), |_| Some("ada"));
    let handler = async move || work(client).await.unwrap_or_else(|error| error.to_string());
    let address = http::serve(axum::Router::new().fallback(handler).layer(layer)).await;
    assert_eq!(http::request(address, "POST /", &["Idempotency-Key: k"], "").await.body, "done");
}

async fn the_work_of_one_client_does_not_reopen_another(store: Store) {
    let (server, client) = store.start().await;
    let closed = connect(&server.url()).await;
    let _held = closed.mutex("held").lock().await.unwrap();
    futures_util::FutureExt::now_or_never(closed.shutdown());
    let refused = client.cache("page").get_or_load(|_| async { closed.mutex("job").lock().await.map(drop) }).await;
    fails(refused.unwrap(), ErrorKind::Closed);
}
