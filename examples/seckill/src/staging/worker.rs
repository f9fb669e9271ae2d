//! A worker process: serves its share of the buyers, several at a time.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io, process, thread};

use futures_util::stream::{self, StreamExt, TryStreamExt};
use redlatch::Client;
use rustix::process::{Signal, getpid, kill_process};
use tokio::sync::oneshot;

use super::{BUYERS, DATABASE, TTL, WORKERS, Way, says};
use crate::buy::buy;
use crate::shop::Shop;
use crate::{Result, batch};

const BUYERS_AT_ONCE: usize = 8;
const PAYMENT: Duration = Duration::from_millis(1);
/// Each befalls the first worker to check out once this many units are sold.
const ACCIDENTS: [(u32, &str); 2] = [(100, says::KILL_ME), (250, says::PAUSE_ME)];

pub async fn run(way: &str, index: u32, dir: &Path) -> Result<()> {
    let way = Way::ALL.into_iter().find(|known| known.name() == way).ok_or("no such way")?;
    let shop = Shop::open(&dir.join(DATABASE))?;
    let client = Client::connect(env::var("REDIS_URL")?).await?;
    // Named after this sale's directory, so that two sales on one Redis do not meet.
    let product = format!("stock:{}", dir.display());
    let (lock, own_dir) = (client.mutex(&product).ttl(TTL), dir.to_owned());
    let sales = batch::sales(&client, Shop::open(&dir.join(DATABASE))?, move |sold| check_out(sold, own_dir.clone()))
        .lock_ttl(TTL);
    let check_out = async || check_out(shop.sold()?, dir.into()).await;
    wait_for_the_start().await?;

    let serve = async |buyer| {
        match way {
            Way::NoLock => buy_unfenced(&shop, buyer, &check_out).await?,
            Way::Lock => {
                let _guard = lock.lock().await?;
                buy_unfenced(&shop, buyer, &check_out).await?;
            }
            Way::LockAndFence => buy(&lock, &shop, buyer, &check_out).await?,
            Way::Batcher => batch::buy(&sales, &product, buyer).await?,
        }
        println!("{buyer}");
        Result::Ok(())
    };
    let buyers = (index..BUYERS).step_by(WORKERS as usize);
    stream::iter(buyers).map(Ok).try_for_each_concurrent(BUYERS_AT_ONCE, &serve).await?;
    client.shutdown().await;
    Ok(())
}

async fn buy_unfenced(shop: &Shop, buyer: u32, check_out: impl AsyncFn() -> Result<()>) -> Result<()> {
    let left = shop.read_stock(None)?.unwrap_or(0);
    if left > 0 && !shop.has_order(buyer)? {
        check_out().await?;
        shop.place_orders(&[buyer], left - 1, None)?;
    }
    Ok(())
}

/// Lies between the read and the write, which is the worst moment for an accident.
async fn check_out(sold: u32, dir: PathBuf) -> Result<()> {
    for (due, accident) in ACCIDENTS {
        if sold >= due && File::create_new(dir.join(accident)).is_ok() {
            println!("{accident}");
            return Ok(kill_process(getpid(), Signal::STOP)?);
        }
    }
    tokio::time::sleep(PAYMENT).await;
    Ok(())
}

/// A line on standard input starts the worker, and its closing ends it.
async fn wait_for_the_start() -> Result<()> {
    let (start, started) = oneshot::channel();
    thread::spawn(move || {
        let mut lines = io::stdin().lines();
        if lines.next().is_some() {
            let _ = start.send(());
            lines.for_each(drop);
        }
        process::exit(1);
    });
    println!("{}", says::READY);
    Ok(started.await?)
}
