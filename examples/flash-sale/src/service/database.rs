//! Products and orders in PostgreSQL.

use std::collections::HashSet;

use redlatch::Fence;
use redlatch::recipes::BoxError;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, NoTls};

const SCHEMA: &str = "
    CREATE SCHEMA IF NOT EXISTS flash_sale;
    CREATE TABLE IF NOT EXISTS flash_sale.products (
        sku text PRIMARY KEY, units bigint NOT NULL CHECK (units >= 0), fence bigint NOT NULL DEFAULT 0);
    CREATE TABLE IF NOT EXISTS flash_sale.orders (sku text, id text, buyer text NOT NULL, PRIMARY KEY (sku, id));
";

/// It is one statement, so an instance that stalls cannot keep the product's row locked. It changes nothing, and no row,
/// if the product has seen a larger fence.
const PLACE: &str = "
    WITH product AS (SELECT units FROM flash_sale.products WHERE sku = $1 AND fence <= $2 FOR UPDATE),
    placed AS (
        INSERT INTO flash_sale.orders (sku, id, buyer)
        SELECT $1, id, buyer FROM unnest($3, $4) AS new (id, buyer)
        WHERE (SELECT 1 FROM flash_sale.orders WHERE sku = $1 AND id = new.id) IS NULL
        LIMIT coalesce((SELECT units FROM product), 0)
        ON CONFLICT DO NOTHING RETURNING id)
    UPDATE flash_sale.products SET fence = $2, units = units - (SELECT count(*) FROM placed)
    WHERE sku = $1 AND fence <= $2
";
const FIND: &str = "
    SELECT id FROM unnest($2) AS asked (id)
    WHERE (SELECT 1 FROM flash_sale.orders WHERE sku = $1 AND id = asked.id) IS NOT NULL
";

pub struct Order {
    /// That of its reservation. It is unique in the table, so a repeat places nothing.
    pub id: String,
    pub buyer: String,
}

/// One connection is enough, since there is one batch at a time.
pub struct Database(Client);

impl Database {
    pub async fn connect(url: &str) -> Result<Self, BoxError> {
        let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
        tokio::spawn(connection);
        Ok(Self(client))
    }

    pub async fn add_product(&self, sku: &str, units: u32) -> Result<(), BoxError> {
        self.0.batch_execute(SCHEMA).await?;
        let sql = "INSERT INTO flash_sale.products (sku, units) VALUES ($1, $2) ON CONFLICT DO NOTHING";
        self.0.execute(sql, &[&sku, &i64::from(units)]).await?;
        Ok(())
    }

    /// Places the orders in one commit, while units last. Says of each whether it is placed, now or already.
    pub async fn place(&self, sku: &str, orders: &[Order], fence: Fence) -> Result<Vec<bool>, BoxError> {
        let (ids, buyers): (Vec<_>, Vec<_>) = orders.iter().map(|order| (&order.id, &order.buyer)).unzip();
        let (sku, ids) = ((&sku as _, Type::TEXT), (&ids as _, Type::TEXT_ARRAY));
        let (fence, buyers) = (i64::from(fence), (&buyers as _, Type::TEXT_ARRAY));
        if self.0.execute_typed(PLACE, &[sku.clone(), (&fence, Type::INT8), ids.clone(), buyers]).await? == 0 {
            return Err("the database refused a stale fence".into());
        }
        let placed: HashSet<String> =
            self.0.query_typed(FIND, &[sku, ids]).await?.iter().map(|row| row.get(0)).collect();
        Ok(orders.iter().map(|order| placed.contains(&order.id)).collect())
    }

    /// The units that are left, and the id of every order.
    pub async fn books(&self, sku: &str) -> Result<(u64, HashSet<String>), BoxError> {
        let units: i64 =
            self.0.query_one("SELECT units FROM flash_sale.products WHERE sku = $1", &[&sku]).await?.get(0);
        let orders = self.0.query("SELECT id FROM flash_sale.orders WHERE sku = $1", &[&sku]).await?;
        Ok((units.try_into()?, orders.iter().map(|row| row.get(0)).collect()))
    }
}
