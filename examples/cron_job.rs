//! A job on a cron expression in a time zone. Any number of replicas may run this, and each tick runs once.
//!
//! `cargo run --example cron_job -- '30 6 * * MON-FRI' Europe/London` runs until it is interrupted. With no arguments it ticks
//! every other second. It starts a Redis of its own unless `REDIS_URL` names one.

use std::env;
use std::error::Error;
use std::time::{Duration, SystemTime};

use chrono::{DateTime, Utc};
use chrono_tz::Tz;
use croner::Cron;
use redlatch::recipes::{Job, TickOutcome};
use redlatch::testing::Server;
use redlatch::{Client, ErrorKind};
use tokio::time::sleep;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let cron: Cron = env::args().nth(1).as_deref().unwrap_or("*/2 * * * * *").parse()?;
    let zone: Tz = env::args().nth(2).as_deref().unwrap_or("Europe/London").parse()?;
    let (url, _own_redis) = match env::var("REDIS_URL") {
        Ok(url) if !url.is_empty() => (url, None),
        _ => Server::start().await.map(|server| (server.url(), Some(server)))?,
    };
    let job = Client::connect(&url).await?.job("report");
    tokio::select! {
        outcome = follow(&job, &cron, zone) => outcome,
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
    }
}

async fn follow(job: &Job, cron: &Cron, zone: Tz) -> Result<(), Box<dyn Error>> {
    let mut tick = Utc::now().with_timezone(&zone);
    loop {
        // The schedule's time names the tick, so every replica means the same one, also when summer time begins or ends.
        tick = cron.find_next_occurrence(&tick, false)?;
        sleep(SystemTime::from(tick).duration_since(SystemTime::now()).unwrap_or_default()).await;
        loop {
            match job.run_tick(tick, |_lease| send_report(tick)).await {
                Ok(TickOutcome::Ran(Ok(())) | TickOutcome::TakenElsewhere) => {}
                Ok(TickOutcome::Ran(Err(error))) => eprintln!("the report of {tick} failed: {error}"),
                Ok(TickOutcome::Skipped) => {
                    eprintln!("the report of {tick} is skipped, as the last is still being sent")
                }
                Err(error) if error.kind() == ErrorKind::Lost => eprintln!("the report of {tick} was cut off: {error}"),
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    sleep(Duration::from_secs(1)).await;
                    continue;
                }
                Err(error) => return Err(error.into()),
            }
            break;
        }
    }
}

async fn send_report(tick: DateTime<Tz>) -> std::io::Result<()> {
    println!("sending the report of {tick}");
    Ok(())
}
