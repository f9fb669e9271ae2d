//! `status --recipe` and `list --recipe`: sales, stocks, cached values and submissions.

use std::collections::BTreeSet;
use std::time::Duration;

use clap::ValueEnum;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use redlatch::command::Discovered;
use redlatch::recipes::{Bytes, Recorded, SaleStatus};
use redlatch::{Client, ErrorKind};
use serde_json::{Map, Value};

use crate::exit::Failure;
use crate::output::{escaped, print};
use crate::{duration, json, sale, submission, table};

const READ_AT_ONCE: usize = 16;

#[derive(Clone, Copy, ValueEnum)]
pub enum Recipe {
    Sale,
    Stock,
    Cache,
    Idempotent,
    Http,
}

/// One field of a record. Its column and its JSON have the same name.
enum Field {
    Text(String),
    Number(u64),
    Span(Duration),
    Absent,
}

impl Field {
    fn size(bytes: Option<usize>) -> Self {
        bytes.map_or(Self::Absent, |bytes| Self::Number(bytes as u64))
    }

    fn cell(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Number(number) => number.to_string(),
            Self::Span(span) => duration::show(*span),
            Self::Absent => "-".into(),
        }
    }

    fn json(&self) -> Value {
        match self {
            Self::Text(text) => text.as_str().into(),
            Self::Number(number) => (*number).into(),
            Self::Span(span) => json::millis(*span).into(),
            Self::Absent => Value::Null,
        }
    }
}

/// The key, and then the fields that [`Recipe::columns`] names.
type Row = [Field; 4];

impl Recipe {
    fn name(self) -> &'static str {
        match self {
            Self::Sale => "sale",
            Self::Stock => "stock",
            Self::Cache => "cache",
            Self::Idempotent => "idempotent",
            Self::Http => "http",
        }
    }

    fn columns(self) -> [&'static str; 4] {
        match self {
            Self::Sale => ["key", "phase", "items", "sold"],
            Self::Stock => ["key", "available", "reserved", "sold"],
            Self::Cache => ["key", "state", "bytes", "fresh_for_ms"],
            Self::Idempotent | Self::Http => ["key", "state", "bytes", "fingerprint"],
        }
    }

    async fn read(self, client: &Client, key: String) -> redlatch::Result<Option<Row>> {
        let fields = match self {
            Self::Sale => unless_missing(client.sale(&key).status().await)?.map(|status| {
                let sold = status.items.values().map(|item| item.counts.sold).sum();
                [
                    Field::Text(sale::phase_of(&status).into()),
                    Field::Number(status.items.len() as u64),
                    Field::Number(sold),
                ]
            }),
            // A stopped stock has no `counts`, and must not end a listing.
            Self::Stock => unless_missing(client.stock(&key).status().await)?.map(|status| {
                let counts = status.items.values().next().map(|item| item.counts).unwrap_or_default();
                [counts.available, counts.reserved, counts.sold].map(Field::Number)
            }),
            Self::Cache => client.cache(&key).describe().await?.map(|(bytes, fresh_for)| {
                let state = bytes.map_or("missing", |_| if fresh_for.is_zero() { "stale" } else { "fresh" });
                [Field::Text(state.into()), Field::size(bytes), Field::Span(fresh_for)]
            }),
            Self::Idempotent => client.idempotent(&key).lookup().await?.map(fields_of),
            Self::Http => client.http_submission(&key).lookup().await?.map(fields_of),
        };
        Ok(fields.map(|[first, second, third]| [Field::Text(key), first, second, third]))
    }

    fn json(self, row: &Row) -> Value {
        Map::from_iter(self.columns().into_iter().map(String::from).zip(row.iter().map(Field::json))).into()
    }

    fn table(self, rows: &[Row]) -> String {
        let titles = self.columns().map(|name| name.trim_end_matches("_ms").replace('_', " ").to_uppercase());
        table::table(
            &titles.each_ref().map(String::as_str),
            rows.iter().map(|row| row.iter().map(Field::cell).collect()),
        )
    }

    pub async fn status(self, client: &Client, key: String, as_json: bool) -> Result<(), Failure> {
        print(match self.read(client, key.clone()).await? {
            row if as_json => json::text(&row.map_or(Value::Null, |row| self.json(&row))),
            Some(row) => self.table(&[row]),
            None => format!("{} has no record\n", escaped(&key)),
        })
    }

    pub async fn list(self, client: &Client, pattern: &str, as_json: bool) -> Result<(), Failure> {
        let (mut pages, mut keys) = (redlatch::command::discover(client, pattern), BTreeSet::new());
        while let Some(page) = pages.try_next().await? {
            keys.extend(page.into_iter().filter_map(|found| match found {
                Discovered::Record { recipe, key } if recipe == self.name() => Some(key),
                _ => None,
            }));
        }
        let records = stream::iter(keys).map(|key| self.read(client, key)).buffered(READ_AT_ONCE);
        let records = records.try_filter_map(async |row| Ok(row));
        if as_json {
            return json::print_array(records.map_ok(|row| self.json(&row))).await;
        }
        let rows: Vec<Row> = records.try_collect().await?;
        print(if rows.is_empty() { "No matching record is kept\n".into() } else { self.table(&rows) })
    }
}

fn unless_missing(status: redlatch::Result<SaleStatus>) -> redlatch::Result<Option<SaleStatus>> {
    match status {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        status => status.map(Some),
    }
}

fn fields_of(recorded: Recorded<Bytes>) -> [Field; 3] {
    let ((state, _), size) = (submission::state_of(Some(&recorded)), submission::result_of(&recorded).map(Bytes::len));
    [Field::Text(state.into()), Field::size(size), Field::Text(recorded.fingerprint)]
}
