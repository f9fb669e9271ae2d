//! One sale under a crowd, with accidents.

mod books;
mod buyers;
mod instance;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::try_join_all;
use futures_util::stream::TryStreamExt;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use self::books::Books;
use self::buyers::{Crowd, Told};
use self::instance::Instance;
pub use self::instance::be_an_instance;
use crate::service::Servers;
use crate::{Options, Result};

/// Longer than the lease of every lock that the instance may hold.
const PAUSE: Duration = Duration::from_secs(2);

pub async fn run(servers: Servers, options: &Options) -> Result<()> {
    let &Options { buyers, units, instances, hold, .. } = options;
    // Each run has a product of its own, so it can share its servers with earlier ones.
    let sku = format!("kettle-{}", SystemTime::UNIX_EPOCH.elapsed()?.as_micros());
    servers.open_sale(&sku, units).await?;
    let mut running = try_join_all((0..instances).map(|_| Instance::start(&sku, hold))).await?;
    println!("{instances} instances, {buyers} buyers at once, {units} units, held for {hold} s each");

    let crowd = Arc::new(Crowd::new(&sku, running.iter().map(|instance| instance.address)));
    let visits = JoinSet::from_iter((0..buyers).map(|buyer| crowd.clone().visit(buyer))).join_all();
    let accidents = async {
        let expected = buyers.min(units) as usize;
        crowd.until_orders(expected / 10).await;
        running[0].kill().await?;
        println!("  instance 0 is killed");
        crowd.until_orders(expected / 5).await;
        running[1].pause()?;
        println!("  instance 1 is paused for {PAUSE:?}");
        sleep(PAUSE).await;
        running[1].resume()
    };
    let limit = Duration::from_secs(120 + u64::from(buyers) / 200);
    let (visits, accidents) =
        timeout(limit, async { tokio::join!(visits, accidents) }).await.map_err(|_| "the sale did not end")?;
    accidents?;
    let told: Vec<Told> = visits.into_iter().collect::<Result<_>>()?;
    print_speed(&told, crowd.retries());

    println!("Waiting for the unpaid reservations to expire");
    let stock = servers.redis.stock(&sku);
    while stock.counts().await?.reserved > 0 {
        sleep(Duration::from_millis(100)).await;
    }
    let (units_left, orders) = servers.database.books(&sku).await?;
    let books = Books::new(units.into(), stock.counts().await?, stock.list().try_collect().await?, units_left, orders);
    books.print();
    stock.remove().await?;
    books.reconcile(&told.into_iter().filter_map(|told| told.order).collect())?;
    println!("Redis, PostgreSQL and the buyers agree.");
    Ok(())
}

fn print_speed(told: &[Told], retries: usize) {
    let mut waits: Vec<_> = told.iter().filter(|told| told.order.is_some()).map(|told| told.after).collect();
    waits.sort_unstable();
    let (orders, last) = (waits.len(), waits.last().copied().unwrap_or_default());
    let rate = orders as f64 / last.as_secs_f64();
    println!("{orders} orders in {last:.2?}: {rate:.0} orders a second, with both accidents and {retries} retries");
    let [median, slow] = [50, 99].map(|percent| waits.get(orders * percent / 100).copied().unwrap_or_default());
    println!("From the opening to a buyer's order: median {median:.2?}, 99th percentile {slow:.2?}");
}
