//! One sale under a crowd, on Sentinel with default settings, with accidents.

mod accidents;
mod books;
mod buyers;
mod instance;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use clap::{Args, value_parser};
use futures_util::future::try_join_all;
use test_support::{Deployment, Topology, eventually_within};
use tokio::task::JoinSet;
use tokio::time::timeout;

use self::accidents::Stage;
use self::books::Books;
use self::buyers::{Crowd, ITEMS, Visit};
use self::instance::Instance;
pub use self::instance::be_an_instance;
use crate::Result;
use crate::service::{ORDERS, Offer, Shop};

#[derive(Args)]
pub struct Options {
    /// How many buyers come at once. Each wants one to three items
    #[arg(long, default_value_t = 20_000, value_parser = value_parser!(u32).range(2000..=1_000_000))]
    buyers: u32,
    /// How many units there are of each of the three items
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(1000..))]
    units: u32,
    /// How many instances of the service to start
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u8).range(3..=32))]
    instances: u8,
    /// For how many seconds a cart waits for its payment
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u64).range(1..=3600))]
    hold: u64,
}

pub async fn run(database_url: &str, &Options { buyers, units, instances, hold }: &Options) -> Result<()> {
    let redis = Deployment::start(Topology::Sentinel).await;
    redis.arm_failover().await;
    // Each run has a sale of its own, so it can share its database with earlier ones.
    let (url, name) = (&redis.urls()[0], format!("drill-{}", SystemTime::UNIX_EPOCH.elapsed()?.as_micros()));
    let (shop, hold_for) = (Shop::connect(url, database_url, &name).await?, Duration::from_secs(hold));
    shop.announce(&Offer { items: &ITEMS.map(|item| (item, units)), opens_in: Duration::from_secs(3), hold_for })
        .await?;
    let running = try_join_all((0..instances).map(|_| Instance::start(url, &name))).await?;
    println!("{instances} instances, {buyers} buyers, {units} units of each of three items, carts held for {hold} s");

    let (crowd, began) =
        (Arc::new(Crowd::new(running.iter().map(|instance| instance.address), hold_for)), Instant::now());
    let visits = JoinSet::from_iter((0..buyers).map(|buyer| crowd.clone().visit(buyer))).join_all();
    let mut stage =
        Stage { redis: &redis, database_url, sale_name: &name, shop: &shop, crowd: &crowd, instances: running };
    let accidents = async {
        // All four come while there are still units to sell.
        let until_tenths = |tenths| crowd.until_entered(400 + buyers.min(units) * tenths / 10);
        until_tenths(0).await;
        let untold = stage.kill_after_a_confirm(buyers).await?;
        until_tenths(2).await;
        stage.pause_the_consumer().await?;
        until_tenths(5).await;
        stage.fail_over().await?;
        until_tenths(8).await;
        stage.wipe_and_rebuild().await?;
        Result::Ok((untold, shop.database.orders().await?.len()))
    };
    let limit = Duration::from_secs(180 + hold + u64::from(buyers) / 100);
    let both =
        async { tokio::try_join!(async { visits.await.into_iter().collect::<Result<Vec<Visit>>>() }, accidents) };
    let (visits, (untold, orders_at_the_rebuild)) =
        timeout(limit, both).await.map_err(|_| "the sale did not end")??;
    print_visits(&visits, began.elapsed(), crowd.retries(), orders_at_the_rebuild);

    println!("Waiting for the unpaid carts to expire");
    let is_settled = async || {
        let status = shop.sale.status().await;
        status.is_ok_and(|it| it.behind[ORDERS] == 0 && it.items.values().all(|item| item.counts.reserved == 0))
    };
    eventually_within(limit, "the sale is settled", is_settled).await;
    let books = Books::read(&shop).await?;
    books.print();
    books.reconcile(&visits, &untold)?;
    println!("Redis, PostgreSQL, the payments and the buyers agree.");
    Ok(())
}

fn print_visits(visits: &[Visit], took: Duration, retries: usize, orders_at_the_rebuild: usize) {
    let count = |is_counted: fn(&Visit) -> bool| visits.iter().filter(|visit| is_counted(visit)).count();
    let sold = count(|visit| visit.was_told_sold);
    println!("{sold} buyers were told \"sold\" in {took:.1?}, with {retries} retries");
    println!("  {} orders came after the rebuild", (sold + 1).saturating_sub(orders_at_the_rebuild));
    println!("  {} webhooks came twice", count(|visit| visit.captures.len() > 1));
    println!("  {} late payments still got their carts", count(|visit| visit.paid_late && visit.was_told_sold));
    println!("  {} payments were refunded", count(|visit| visit.captures.contains(&false)));
}
