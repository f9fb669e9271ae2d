//! A flash sale as a shop would run it: `scripts/flash-sale`.
//!
//! `service/` is the part to copy. Buyers reserve carts in Redis, a payment provider's webhook confirms them, and the sale's
//! events carry the orders to PostgreSQL, under a fence. `drill/` sends a crowd at several instances, stages four accidents,
//! and then checks Redis, PostgreSQL and what the buyers were told against each other.

mod drill;
mod service;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand, value_parser};
use redlatch::recipes::BoxError;
use tokio::net::TcpListener;

use self::service::{Offer, Shop};

type Result<T> = std::result::Result<T, BoxError>;

/// Runs a flash sale on the PostgreSQL that DATABASE_URL names. With no command it runs the drill, which starts a Sentinel
/// group of its own, since it wipes Redis.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    drill: drill::Options,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the shop on the Redis that REDIS_URL names, and announce the sale if it is new
    Serve {
        /// The name of the sale
        #[arg(default_value = "noon")]
        sale: String,
        /// Where to listen
        #[arg(long, default_value = "127.0.0.1:3000")]
        listen: SocketAddr,
        /// In how many seconds a new sale opens
        #[arg(long, default_value_t = 15, value_parser = value_parser!(u64).range(1..=31_536_000))]
        opens_in: u64,
    },
    /// Rebuild a sale that has stopped, or that Redis has lost, from the orders in PostgreSQL
    Rebuild {
        /// The name of the sale
        #[arg(default_value = "noon")]
        sale: String,
    },
    /// Be one instance in the drill
    #[command(hide = true)]
    Instance { sale: String },
}

fn variable(name: &str) -> Result<String> {
    let value = std::env::var(name).ok().filter(|value| !value.trim().is_empty());
    Ok(value.ok_or(format!("set {name}, or run scripts/flash-sale"))?.trim().into())
}

async fn shop(sale: &str) -> Result<Shop> {
    Shop::connect(&variable("REDIS_URL")?, &variable("DATABASE_URL")?, sale).await
}

async fn run(arguments: Arguments) -> Result<()> {
    match arguments.command {
        None => drill::run(&variable("DATABASE_URL")?, &arguments.drill).await,
        Some(Command::Instance { sale }) => drill::be_an_instance(shop(&sale).await?).await,
        Some(Command::Rebuild { sale }) => shop(&sale).await?.rebuild().await,
        Some(Command::Serve { sale, listen, opens_in }) => {
            let listener =
                TcpListener::bind(listen).await.map_err(|error| format!("cannot listen on {listen}: {error}"))?;
            let shop = shop(&sale).await?;
            let items = [("Copper kettle", 5), ("Tea towel", 40), ("Teapot", 12)];
            shop.announce(&Offer {
                items: &items,
                opens_in: Duration::from_secs(opens_in),
                hold_for: Duration::from_secs(120),
            })
            .await?;
            println!("The shop is at http://{}", listener.local_addr()?);
            shop.serve(listener, async { tokio::signal::ctrl_c().await.unwrap_or_default() }).await
        }
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()).await else {
        return ExitCode::SUCCESS;
    };
    let cause =
        error.source().map(|cause| format!(": {cause}")).filter(|cause| !error.to_string().contains(&cause[2..]));
    eprintln!("flash-sale: {error}{}", cause.unwrap_or_default());
    ExitCode::FAILURE
}
