//! The four accidents of the drill.

use std::time::Duration;

use axum::http::Method;
use redlatch::recipes::Reservation;
use serde_json::json;
use test_support::{Deployment, Raw, eventually_within};
use tokio::time::sleep;

use super::buyers::{Crowd, ITEMS};
use super::instance::Instance;
use crate::Result;
use crate::service::database::{self, Lines};
use crate::service::{ORDERS, Shop};

/// It is longer than the lease of a consumer.
const PAUSE: Duration = Duration::from_secs(6);
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Stage<'a> {
    pub redis: &'a Deployment,
    pub database_url: &'a str,
    pub sale_name: &'a str,
    pub shop: &'a Shop,
    pub crowd: &'a Crowd,
    pub instances: Vec<Instance>,
}

impl Stage<'_> {
    /// Kills the first instance when it has confirmed a cart and the database does not have the order. Nobody sends that
    /// webhook again, and the order must still arrive. Gives the cart's id.
    pub async fn kill_after_a_confirm(&mut self, buyer: u32) -> Result<String> {
        let (cart, lines) = (format!("{buyer}/1"), Lines::from([(ITEMS[0].into(), 1)]));
        // While this transaction has the sale's row, no order can be stored.
        let mut connection = database::connect(self.database_url).await?;
        let blocker = connection.transaction().await?;
        blocker.execute("SELECT FROM flash_sale.sales WHERE name = $1 FOR UPDATE", &[&self.sale_name]).await?;

        if self.shop.sale.reserve(&cart, &buyer.to_string(), &lines).await? != Reservation::Reserved {
            return Err("the sale was sold out before the first accident; give it more units".into());
        }
        let payment = json!({ "cart": cart, "lines": lines });
        let is_confirmed = async || {
            self.shop.sale.get(&cart).await.ok().flatten().is_some_and(|it| it.state == Reservation::Confirmed)
        };
        let webhook = async {
            self.crowd.send(0, buyer, Method::POST, "/payments", &payment).await;
            std::future::pending().await
        };
        tokio::select! {
            () = webhook => {}
            () = eventually_within(PATIENCE, "the cart is confirmed", is_confirmed) => {}
        }
        self.instances[0].kill().await?;
        if self.shop.database.has_order(&cart).await? {
            return Err("the order reached the database before the kill".into());
        }
        blocker.rollback().await?;
        println!("  an instance is killed just after a confirm");
        eventually_within(PATIENCE, "its order arrives", async || {
            self.shop.database.has_order(&cart).await.unwrap_or(false)
        })
        .await;
        Ok(cart)
    }

    /// Pauses the instance that stores the orders, until another has taken over from it.
    pub async fn pause_the_consumer(&self) -> Result<()> {
        let client = self.redis.builder().connect().await?;
        let lock = format!("__redlatch:consumer:{ORDERS}@sale:{}", self.sale_name);
        loop {
            let holders = client.inspect(&lock).await?.holders;
            let is_the_holder =
                |instance: &&Instance| holders.iter().any(|holder| Some(holder.process) == instance.id());
            if let Some(instance) = self.instances.iter().find(is_the_holder) {
                instance.pause()?;
                println!("  the instance that stores the orders is paused for {PAUSE:?}");
                sleep(PAUSE).await;
                return instance.resume();
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    pub async fn fail_over(&self) -> Result<()> {
        let [master, replica] = self.redis.servers() else { return Err("the group must have two servers".into()) };
        master.kill().await?;
        let has_taken_over = async || self.redis.server_of("").await.addr() == replica.addr();
        eventually_within(PATIENCE, "the replica takes over", has_taken_over).await;
        println!("  Redis's master is killed, and its replica has taken over");
        Ok(())
    }

    pub async fn wipe_and_rebuild(&self) -> Result<()> {
        self.redis.server_of("").await.run(&["FLUSHALL"]).await;
        self.shop.rebuild().await?;
        println!("  Redis is wiped, and the sale is rebuilt from PostgreSQL");
        Ok(())
    }
}
