//! Three replicas all run a job each second, and leave one after another. Each period runs once.
//!
//! `cargo run --example scheduled_job` starts a Redis of its own unless `REDIS_URL` names one.

use std::error::Error;
use std::time::Duration;

use redlatch::Client;
use redlatch::testing::Server;
use tokio::task::JoinSet;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let (url, _own_redis) = match std::env::var("REDIS_URL") {
        Ok(url) if !url.is_empty() => (url, None),
        _ => Server::start().await.map(|server| (server.url(), Some(server)))?,
    };

    let mut replicas = JoinSet::new();
    for (name, seconds) in [("alpha", 1), ("beta", 3), ("gamma", 5)] {
        let client = Client::connect(&url).await?;
        let job = client.job("report");
        // This ends when its client shuts down.
        replicas.spawn(async move { job.run_every(Duration::from_secs(1), |_lease| send_report(name)).await });
        tokio::spawn(async move {
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            println!("{name} shuts down");
            client.shutdown().await;
        });
    }
    replicas.join_all().await.into_iter().collect::<redlatch::Result<()>>()?;
    Ok(())
}

async fn send_report(replica: &str) -> std::io::Result<()> {
    println!("{replica} sends the report");
    Ok(())
}
