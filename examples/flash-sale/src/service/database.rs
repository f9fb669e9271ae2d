//! The terms and the orders of one sale, in PostgreSQL.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use redlatch::Fence;
use redlatch::recipes::{BoxError, Event, EventKind};
use tokio::sync::Mutex;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, NoTls};

const SCHEMA: &str = "
    SELECT pg_advisory_xact_lock(1);
    CREATE SCHEMA IF NOT EXISTS flash_sale;
    CREATE TABLE IF NOT EXISTS flash_sale.sales (
        name text PRIMARY KEY, opens_at timestamptz NOT NULL, hold_ms bigint NOT NULL, fence bigint NOT NULL DEFAULT 0);
    CREATE TABLE IF NOT EXISTS flash_sale.movements (
        sale text, id text, item text, units bigint NOT NULL, PRIMARY KEY (sale, id, item));
    CREATE TABLE IF NOT EXISTS flash_sale.order_lines (
        sale text, id text, item text, buyer text NOT NULL, units bigint NOT NULL, PRIMARY KEY (sale, id, item));
";

/// The opening units are the movements that have an empty id, which no adjustment can have.
const ADD_SALE: &str = "
    WITH added AS (INSERT INTO flash_sale.sales VALUES ($1, $2, $3) ON CONFLICT DO NOTHING RETURNING name)
    INSERT INTO flash_sale.movements SELECT name, '', item, units FROM added, unnest($4, $5) AS offered (item, units)
";

/// It is one statement, so an instance that stalls cannot keep the sale's row locked. It stores nothing, and gives no row,
/// if the sale has seen a larger fence. A repeat of an event meets the primary key, and changes nothing.
const STORE: &str = "
    WITH sale AS (UPDATE flash_sale.sales SET fence = $2 WHERE name = $1 AND fence <= $2 RETURNING name),
    new AS (SELECT * FROM sale, unnest($3, $4, $5, $6) AS line (id, item, buyer, units)),
    ordered AS (
        INSERT INTO flash_sale.order_lines SELECT name, id, item, buyer, units FROM new WHERE buyer <> '' ON CONFLICT DO NOTHING),
    moved AS (INSERT INTO flash_sale.movements SELECT name, id, item, units FROM new WHERE buyer = '' ON CONFLICT DO NOTHING)
    SELECT name FROM sale
";

/// The units of each item.
pub type Lines = BTreeMap<String, u64>;

/// The id, the buyer and the lines.
pub type Order = (String, String, Lines);

pub struct StoredTerms {
    /// The units with which the sale opened.
    pub items: Lines,
    pub opens_at: SystemTime,
    pub hold_for: Duration,
}

pub struct Database {
    url: String,
    sale: String,
    /// Every task sends its statements down this one connection.
    connection: Mutex<Arc<Client>>,
}

pub async fn connect(url: &str) -> Result<Client, BoxError> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

impl Database {
    pub async fn connect(url: &str, sale: &str) -> Result<Self, BoxError> {
        Ok(Self { url: url.into(), sale: sale.into(), connection: Mutex::new(connect(url).await?.into()) })
    }

    async fn client(&self) -> Result<Arc<Client>, BoxError> {
        let mut connection = self.connection.lock().await;
        if connection.is_closed() {
            *connection = connect(&self.url).await?.into();
        }
        Ok(connection.clone())
    }

    /// A sale that is there already is left as it is.
    pub async fn add_sale(
        &self,
        items: &[(&str, u32)],
        opens_at: SystemTime,
        hold_for: Duration,
    ) -> Result<(), BoxError> {
        let client = self.client().await?;
        client.batch_execute(SCHEMA).await?;
        let (names, units): (Vec<_>, Vec<_>) = items.iter().map(|&(name, units)| (name, i64::from(units))).unzip();
        let hold_ms = i64::try_from(hold_for.as_millis())?;
        let values = [
            (&self.sale as _, Type::TEXT),
            (&opens_at as _, Type::TIMESTAMPTZ),
            (&hold_ms as _, Type::INT8),
            (&names as _, Type::TEXT_ARRAY),
            (&units as _, Type::INT8_ARRAY),
        ];
        client.execute_typed(ADD_SALE, &values).await?;
        Ok(())
    }

    pub async fn terms(&self) -> Result<StoredTerms, BoxError> {
        let client = self.client().await?;
        let sale =
            client.query_opt("SELECT opens_at, hold_ms FROM flash_sale.sales WHERE name = $1", &[&self.sale]).await?;
        let sale = sale.ok_or_else(|| format!("the database has no sale {:?}", self.sale))?;
        let sql = "SELECT item, units FROM flash_sale.movements WHERE sale = $1 AND id = ''";
        let items = client.query(sql, &[&self.sale]).await?;
        Ok(StoredTerms {
            items: items.iter().map(|row| (row.get(0), row.get::<_, i64>(1).unsigned_abs())).collect(),
            opens_at: sale.get(0),
            hold_for: Duration::from_millis(sale.get::<_, i64>(1).try_into()?),
        })
    }

    /// Stores the orders and the adjustments among these events in one commit, unless the fence is stale.
    pub async fn store(&self, events: &[Event], fence: Fence) -> Result<(), BoxError> {
        let mut columns: (Vec<&str>, Vec<&str>, Vec<&str>, Vec<i64>) = Default::default();
        for Event { kind, id, buyer, lines, .. } in events {
            match kind {
                EventKind::Confirmed => {
                    columns.extend(lines.iter().map(|(item, units)| (&**id, &**item, &**buyer, units.cast_signed())));
                }
                EventKind::Adjusted { item, units } => columns.extend([(&**id, &**item, "", *units)]),
                _ => {}
            }
        }
        let ((ids, items, buyers, units), fence) = (columns, i64::from(fence));
        let values = [
            (&self.sale as _, Type::TEXT),
            (&fence as _, Type::INT8),
            (&ids as _, Type::TEXT_ARRAY),
            (&items as _, Type::TEXT_ARRAY),
            (&buyers as _, Type::TEXT_ARRAY),
            (&units as _, Type::INT8_ARRAY),
        ];
        match self.client().await?.query_typed(STORE, &values).await?.len() {
            0 => Err("the database refused a stale fence".into()),
            _ => Ok(()),
        }
    }

    pub async fn has_order(&self, id: &str) -> Result<bool, BoxError> {
        let sql = "SELECT FROM flash_sale.order_lines WHERE sale = $1 AND id = $2 LIMIT 1";
        Ok(!self.client().await?.query_typed(sql, &[(&self.sale, Type::TEXT), (&id, Type::TEXT)]).await?.is_empty())
    }

    /// The id, the item and the units of each.
    pub async fn adjustments(&self) -> Result<Vec<(String, String, i64)>, BoxError> {
        let sql = "SELECT id, item, units FROM flash_sale.movements WHERE sale = $1 AND id <> ''";
        Ok(self
            .client()
            .await?
            .query(sql, &[&self.sale])
            .await?
            .iter()
            .map(|row| (row.get(0), row.get(1), row.get(2)))
            .collect())
    }

    pub async fn orders(&self) -> Result<Vec<Order>, BoxError> {
        let sql = "SELECT id, buyer, array_agg(item), array_agg(units) FROM flash_sale.order_lines WHERE sale = $1 GROUP BY id, buyer";
        let order = |row: &tokio_postgres::Row| {
            let (items, units): (Vec<String>, Vec<i64>) = (row.get(2), row.get(3));
            (row.get(0), row.get(1), items.into_iter().zip(units.into_iter().map(i64::unsigned_abs)).collect())
        };
        Ok(self.client().await?.query(sql, &[&self.sale]).await?.iter().map(order).collect())
    }
}
