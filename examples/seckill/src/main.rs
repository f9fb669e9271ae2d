//! A flash sale that cannot oversell: `scripts/demo`.
//!
//! Four processes sell 500 units to 5,000 buyers while one is killed and another is paused past its
//! lease. `buy.rs` and `batch.rs` are the parts to copy, `shop.rs` is the SQL, and `staging/` is the rest.
//! It sells on the Redis that `REDIS_URL` names. The script starts one if that is not set.

mod batch;
mod buy;
mod shop;
mod staging;

use std::env;
use std::process::ExitCode;

use redlatch::Client;
use shop::Totals;
use staging::{BUYERS, TTL, UNITS, WORKERS, Way, sale, worker};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Err(error) = run().await else {
        return ExitCode::SUCCESS;
    };
    eprintln!("seckill: {error}");
    ExitCode::FAILURE
}

async fn run() -> Result<()> {
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => match env::var("REDIS_URL") {
            Ok(url) if !url.is_empty() => compare(&url).await,
            _ => Err("set REDIS_URL, or run scripts/demo".into()),
        },
        [role, way, index, dir] if role == "worker" => worker::run(way, index.parse()?, dir.as_ref()).await,
        _ => Err("it takes no arguments; set REDIS_URL to use your own Redis".into()),
    }
}

async fn compare(url: &str) -> Result<()> {
    // One error for a bad URL, not one from each worker.
    Client::connect(url).await?;
    println!("{WORKERS} worker processes, {BUYERS} buyers, {UNITS} units, a TTL of {TTL:?}");
    let mut results = Vec::new();
    for way in Way::ALL {
        println!("\nSelling with {}", way.name());
        results.push((way, sale::run(way, url).await?));
    }
    print_table(&results);
    match results.iter().find(|(way, totals)| way.is_fenced() && totals.sold != UNITS) {
        Some((way, _)) => Err(format!("the sale with {} did not sell exactly {UNITS}", way.name()).into()),
        None => Ok(()),
    }
}

fn print_table(results: &[(Way, Totals)]) {
    println!("\n{:14}  sold  oversold  stale writes refused  orders a second", "");
    for (way, Totals { sold, refused_writes, seconds }) in results {
        let (oversold, rate) = (sold.saturating_sub(UNITS), f64::from(*sold) / seconds);
        println!("{:14}  {sold:>4}  {oversold:>8}  {refused_writes:>20}  {rate:>15.0}", way.name());
    }
    println!("\nCounted from the database. The rates include the time lost to both accidents.");
}
