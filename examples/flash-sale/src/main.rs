//! A flash sale as a shop would run it: `scripts/flash-sale`.
//!
//! `service/` is the part to copy. Buyers reserve in Redis and pay through the idempotency layer, and their orders reach
//! PostgreSQL in batches, under a fence. `drill/` starts several instances, sends a crowd at them, kills one and pauses
//! another, and then checks Redis and PostgreSQL against each other and against what the buyers were told.

mod drill;
mod service;

use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, value_parser};
use redlatch::recipes::BoxError;

type Result<T> = std::result::Result<T, BoxError>;

/// Runs a flash sale on the servers that REDIS_URL and DATABASE_URL name.
#[derive(Parser)]
struct Options {
    /// How many buyers come at once. Each wants one unit, and one in ten never pays
    #[arg(long, default_value_t = 20_000, value_parser = value_parser!(u32).range(100..=1_000_000))]
    buyers: u32,
    /// How many units are for sale
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(100..))]
    units: u32,
    /// How many instances of the service to start
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u8).range(2..=32))]
    instances: u8,
    /// For how many seconds a reservation waits for its payment
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u64).range(1..=3600))]
    hold: u64,
    /// Be one instance, for this product
    #[arg(long, hide = true)]
    serve: Option<String>,
}

fn variable(name: &str) -> Result<String> {
    let value = std::env::var(name).ok().filter(|value| !value.trim().is_empty());
    Ok(value.ok_or(format!("set {name}, or run scripts/flash-sale"))?.trim().into())
}

async fn run(options: Options) -> Result<()> {
    let servers = service::Servers::connect(&variable("REDIS_URL")?, &variable("DATABASE_URL")?).await?;
    match &options.serve {
        Some(sku) => {
            drill::be_an_instance(service::routes(servers, sku, Duration::from_secs(options.hold)).await?).await
        }
        None => drill::run(servers, &options).await,
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = run(Options::parse()).await else {
        return ExitCode::SUCCESS;
    };
    let cause =
        error.source().map(|cause| format!(": {cause}")).filter(|cause| !error.to_string().contains(&cause[2..]));
    eprintln!("flash-sale: {error}{}", cause.unwrap_or_default());
    ExitCode::FAILURE
}
