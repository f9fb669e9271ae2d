//! Stock and orders in SQLite, shared by every worker.
//!
//! Reading and writing are separate steps, as they are whenever other work lies between them. Given a
//! fence, both stamp the row and both are refused after a larger one. Stamping the write alone would
//! let a stale write land between the next holder's read and write.

use std::path::Path;
use std::time::Duration;

use redlatch::Fence;
use rusqlite::{Connection, OptionalExtension, Result, Transaction, TransactionBehavior};

const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    CREATE TABLE stock (units INTEGER NOT NULL, fence INTEGER NOT NULL DEFAULT 0);
    CREATE TABLE orders (buyer INTEGER PRIMARY KEY, at REAL NOT NULL DEFAULT (unixepoch('subsec')));
    CREATE TABLE refused_writes (buyer INTEGER NOT NULL);
";

pub struct Shop(Connection);

pub struct Totals {
    pub sold: u32,
    pub refused_writes: u32,
    /// From the first order to the last.
    pub seconds: f64,
}

impl Shop {
    pub fn create(path: &Path, units: u32) -> Result<Self> {
        let shop = Self::open(path)?;
        shop.0.execute_batch(SCHEMA)?;
        shop.0.execute("INSERT INTO stock (units) VALUES (?1)", [units])?;
        Ok(shop)
    }

    pub fn open(path: &Path) -> Result<Self> {
        let connection = Connection::open(path)?;
        connection.busy_timeout(Duration::from_secs(30))?;
        connection.pragma_update(None, "synchronous", "OFF")?;
        Ok(Self(connection))
    }

    /// The units left, or `None` if the fence is stale.
    pub fn read_stock(&self, fence: Option<Fence>) -> Result<Option<u32>> {
        let sql = "UPDATE stock SET fence = ?1 WHERE fence <= ?1 RETURNING units";
        self.0.query_one(sql, [number(fence)], |row| row.get(0)).optional()
    }

    /// Records the orders and sets the stock, unless the fence is stale. Says whether it did.
    pub fn place_orders(&self, buyers: &[u32], left: u32, fence: Option<Fence>) -> Result<bool> {
        let transaction = Transaction::new_unchecked(&self.0, TransactionBehavior::Immediate)?;
        let sql = "UPDATE stock SET units = ?2, fence = ?1 WHERE fence <= ?1";
        let accepted = transaction.execute(sql, (number(fence), left))? == 1;
        let record = match accepted {
            true => "INSERT INTO orders (buyer) VALUES (?1)",
            false => "INSERT INTO refused_writes (buyer) VALUES (?1)",
        };
        for buyer in buyers {
            transaction.execute(record, [buyer])?;
        }
        transaction.commit()?;
        Ok(accepted)
    }

    pub fn has_order(&self, buyer: u32) -> Result<bool> {
        self.0.prepare_cached("SELECT 1 FROM orders WHERE buyer = ?1")?.exists([buyer])
    }

    pub fn sold(&self) -> Result<u32> {
        self.0.query_one("SELECT count(*) FROM orders", [], |row| row.get(0))
    }

    pub fn totals(&self) -> Result<Totals> {
        let sql = "SELECT count(*), (SELECT count(*) FROM refused_writes), ifnull(max(at) - min(at), 0) FROM orders";
        self.0.query_one(sql, [], |row| {
            Ok(Totals { sold: row.get(0)?, refused_writes: row.get(1)?, seconds: row.get(2)? })
        })
    }
}

/// Without fences every statement carries 0, so none is refused.
fn number(fence: Option<Fence>) -> i64 {
    fence.map_or(0, i64::from)
}
