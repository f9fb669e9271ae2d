//! A shop with one product, which any number of instances can serve together.
//!
//! `cargo run --example shop` listens on `SHOP_ADDR`, by default 127.0.0.1:3000.
//! It starts a Redis of its own unless `REDIS_URL` names one.

mod app;
#[cfg(test)]
mod tests;

use std::env;
use std::error::Error;

use redlatch::Client;
use redlatch::testing::Server;
use tokio::net::TcpListener;

const OPENING_STOCK: i64 = 10;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let address = env::var("SHOP_ADDR").unwrap_or_else(|_| "127.0.0.1:3000".into());
    let listener = TcpListener::bind(&address)
        .await
        .map_err(|error| format!("cannot listen on {address}; set SHOP_ADDR to another: {error}"))?;
    let (url, own_redis) = match env::var("REDIS_URL") {
        Ok(url) if !url.is_empty() => (url, None),
        _ => Server::start().await.map(|server| (server.url(), Some(server)))?,
    };
    let client = Client::connect(&url).await?;
    let shop = app::open(client.clone(), &url, OPENING_STOCK).await?;

    let home = format!("http://{}", listener.local_addr()?);
    println!("The shop is open at {home}. Try this twice:");
    println!("  curl -i {home}/api/orders -H 'X-Account: ada' -H 'Idempotency-Key: \"first\"' -d units=2");
    if own_redis.is_some() {
        println!("Start a second instance with:");
        println!("  REDIS_URL={url} SHOP_ADDR=127.0.0.1:0 cargo run --example shop");
    }

    let interrupted = async { tokio::signal::ctrl_c().await.unwrap_or_default() };
    axum::serve(listener, shop).with_graceful_shutdown(interrupted).await?;
    client.shutdown().await;
    Ok(())
}
