//! The stock and the orders, kept on the same Redis as their lock.

use std::collections::HashMap;
use std::time::Duration;

use deadpool_redis::{Config, Pool, Runtime};
use redis::AsyncCommands;
use redlatch::Client;
use redlatch::recipes::{BoxError, Cache, Writes};

const LOCK: &str = "{kettle}";
const STOCK: &str = "shop:{kettle}:stock";
/// Each order's number, by its key.
const ORDERS: &str = "shop:{kettle}:orders";
const RENDERS: &str = "shop:{kettle}:renders";

#[derive(Clone)]
pub struct Store {
    pub client: Client,
    redis: Pool,
}

pub struct Product {
    pub stock: i64,
    pub renders: u64,
}

pub struct Order {
    pub number: u64,
    pub units: u32,
}

pub enum Refusal {
    BadUnits,
    SoldOut,
    Busy,
    Failed(BoxError),
}

impl<E: Into<BoxError>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl Store {
    /// The first instance to open sets the stock.
    pub async fn open(client: Client, url: &str, stock: i64) -> Result<Self, BoxError> {
        let redis = Config::from_url(url).create_pool(Some(Runtime::Tokio1))?;
        let _: bool = redis.get().await?.set_nx(STOCK, stock).await?;
        Ok(Self { client, redis })
    }

    pub fn page(&self) -> Cache {
        self.client
            .cache("page")
            .keep_for(Duration::from_secs(60))
            .local_for(Duration::from_secs(5))
            .refresh_ahead(0.8)
            .fail_open()
            .stale_if_error(Duration::from_secs(3600))
            .load_timeout(Duration::from_secs(5))
            .fail_for(Duration::from_secs(1))
            .key("kettle")
    }

    /// Stands for the slow query that a cache is there to spare.
    pub async fn describe_product(&self) -> Result<Product, Refusal> {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let mut redis = self.redis.get().await?;
        Ok(Product { stock: redis.get(STOCK).await?, renders: redis.incr(RENDERS, 1).await? })
    }

    /// Stands for one query that fetches all the rows that the cache lacks.
    pub async fn describe_teas(&self, keys: Vec<String>) -> Result<HashMap<String, String>, Refusal> {
        tokio::time::sleep(Duration::from_millis(100)).await;
        Ok(keys.into_iter().map(|key| (key.clone(), key.replace("tea:", "Loose-leaf "))).collect())
    }

    pub async fn place_order(&self, key: &str, units: u32) -> Result<Order, Refusal> {
        if !(1..=5).contains(&units) {
            return Err(Refusal::BadUnits);
        }
        let lock = self.client.mutex(LOCK).ttl(Duration::from_secs(5));
        let guard = lock.try_lock_for(Duration::from_secs(10)).await?.ok_or(Refusal::Busy)?;
        let (stock, placed, earlier): (i64, u64, Option<u64>) =
            redis::pipe().get(STOCK).hlen(ORDERS).hget(ORDERS, key).query_async(&mut self.redis.get().await?).await?;
        // The unique key: an earlier try may have placed this order, and then failed.
        if let Some(number) = earlier {
            return Ok(Order { number, units });
        }
        if stock < units.into() {
            return Err(Refusal::SoldOut);
        }

        // If this instance was paused since it read, and the lock has moved on, Redis refuses.
        let number = placed + 1;
        let sale = Writes::new().increment(STOCK, -i64::from(units)).hash_set(ORDERS, key, number.to_string());
        guard.commit(sale).await?;
        drop(guard);

        if let Err(error) = self.page().invalidate().await {
            eprintln!("shop: the page may show the old stock for a while: {error}");
        }
        Ok(Order { number, units })
    }
}
