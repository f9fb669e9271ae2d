//! Three candidates each lead until they are shut down, while an observer follows the changes.
//!
//! `cargo run --example leader` starts a Redis of its own unless `REDIS_URL` names one.

use std::error::Error;
use std::time::Duration;

use redlatch::Client;
use redlatch::testing::Server;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let (url, _own_redis) = match std::env::var("REDIS_URL") {
        Ok(url) if !url.is_empty() => (url, None),
        _ => Server::start().await.map(|server| (server.url(), Some(server)))?,
    };

    let mut changes = Client::connect(&url).await?.election("scheduler").changes();
    let observer = tokio::spawn(async move {
        while let Some(Ok(leader)) = changes.next().await {
            println!("observer: the leader is {:?}", leader.map(|leader| leader.id));
        }
    });

    let mut replicas = JoinSet::new();
    for id in ["alpha", "beta", "gamma"] {
        let client = Client::connect(&url).await?;
        let (elected, on_elected) = oneshot::channel();
        replicas.spawn(serve(client.clone(), id, elected));
        // This stands for a deployment that stops each replica half a second into its term.
        tokio::spawn(async move {
            let _ = on_elected.await;
            tokio::time::sleep(Duration::from_millis(500)).await;
            client.shutdown().await;
        });
    }
    replicas.join_all().await.into_iter().collect::<redlatch::Result<()>>()?;
    observer.abort();
    Ok(())
}

async fn serve(client: Client, id: &str, elected: oneshot::Sender<()>) -> redlatch::Result<()> {
    let office = client.election("scheduler").candidate(id).campaign().await?;
    // `run` stops the work if the office is lost, and resigns when the work ends.
    office
        .run(|lease| async move {
            println!("{id}: leading in term {}", lease.fence());
            let _ = elected.send(());
            // A shutdown waits for the leader, so the leader must watch for it.
            client.closing().await;
            println!("{id}: shutting down, so resigning");
        })
        .await
}
