//! `sale`: looks at a sale or a stock, adjusts its units, and resumes it.

use std::collections::BTreeMap;
use std::time::SystemTime;

use clap::{Args, Subcommand};
use redlatch::Client;
use redlatch::recipes::{ItemStatus, Reservation, SalePhase, SaleStatus, StockCounts};
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::exit::Failure;
use crate::output::{escaped, print};
use crate::table::table;
use crate::{duration, json};

#[derive(Subcommand)]
pub enum SaleCommand {
    /// Show its items, their counts, its terms, and how far each consumer is behind
    Show {
        #[command(flatten)]
        sale: Named,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Show one cart
    Cart {
        #[command(flatten)]
        sale: Named,
        /// The cart's id
        id: String,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Put units of an item in, or take them out
    #[command(after_help = "Example:\n  redlatch sale adjust noon --item shirt --by -5 --id water-damage")]
    Adjust {
        #[command(flatten)]
        sale: Named,
        /// The item, which is added if the sale lacks it
        #[arg(long, required_unless_present = "stock", conflicts_with = "stock")]
        item: Option<String>,
        /// How many units to put in; a negative number takes them out
        #[arg(long, value_name = "UNITS", allow_negative_numbers = true)]
        by: i64,
        /// A name for this adjustment, so that running the command again changes nothing
        #[arg(long)]
        id: String,
    },
    /// Open a stopped sale as it is; units whose sale Redis has lost will be sold again
    Resume {
        #[command(flatten)]
        sale: Named,
    },
}

#[derive(Args)]
pub struct Named {
    /// The sale's name
    name: String,
    /// It is the name of a stock
    #[arg(long)]
    stock: bool,
    #[command(flatten)]
    connection: Connection,
}

/// A cart of a sale, or a reservation of a stock.
struct Cart {
    buyer: String,
    state: Reservation,
    time_left: Option<std::time::Duration>,
    /// For each item, its units and how many of those have been refunded.
    lines: BTreeMap<String, (u64, u64)>,
}

impl SaleCommand {
    pub fn connection(&mut self) -> &mut Connection {
        let (Self::Show { sale, .. } | Self::Cart { sale, .. } | Self::Adjust { sale, .. } | Self::Resume { sale }) =
            self;
        &mut sale.connection
    }

    pub async fn perform(self) -> Result<(), Failure> {
        let (Self::Show { sale, .. } | Self::Cart { sale, .. } | Self::Adjust { sale, .. } | Self::Resume { sale }) =
            &self;
        let client = sale.connection.connect().await?;
        let (name, is_stock) = (&sale.name, sale.stock);
        print(match &self {
            Self::Show { json, .. } => {
                let status =
                    if is_stock { client.stock(name).status().await } else { client.sale(name).status().await }?;
                if *json { json::text(&status_as_json(name, &status)) } else { status_as_text(name, &status) }
            }
            Self::Cart { id, json, .. } => match sale.cart(&client, id).await? {
                cart if *json => json::text(&cart.map_or(Value::Null, |cart| cart.as_json(id))),
                Some(cart) => cart.as_text(id),
                None => format!("{} has no cart {}\n", escaped(name), escaped(id)),
            },
            Self::Adjust { item, by, id, .. } => {
                let was_new = match item {
                    Some(item) => client.sale(name).adjust(id, item, *by).await,
                    None => client.stock(name).adjust(id, *by).await,
                }?;
                format!("{} {} by {by}\n", escaped(name), if was_new { "is adjusted" } else { "was already adjusted" })
            }
            Self::Resume { .. } => {
                let was_stopped =
                    if is_stock { client.stock(name).resume().await } else { client.sale(name).resume().await }?;
                format!("{} {}\n", escaped(name), if was_stopped { "is resumed" } else { "was running" })
            }
        })
    }
}

impl Named {
    async fn cart(&self, client: &Client, id: &str) -> redlatch::Result<Option<Cart>> {
        if self.stock {
            return Ok(client.stock(&self.name).get(id).await?.map(|found| {
                let lines = [(String::new(), (found.units, found.refunded))].into();
                Cart { buyer: found.buyer, state: found.state, time_left: found.time_left, lines }
            }));
        }
        Ok(client.sale(&self.name).get(id).await?.map(|found| {
            let with_refunds =
                |(item, &units): (&String, _)| (item.clone(), (units, *found.refunded.get(item).unwrap_or(&0)));
            let lines = found.lines.iter().map(with_refunds).collect();
            Cart { buyer: found.buyer, state: found.state, time_left: found.time_left, lines }
        }))
    }
}

impl Cart {
    fn state(&self) -> &'static str {
        match self.state {
            Reservation::Reserved => "reserved",
            Reservation::Confirmed => "confirmed",
            Reservation::Expired => "expired",
            Reservation::SoldOut => "sold_out",
            _ => "cancelled",
        }
    }

    fn as_json(&self, id: &str) -> Value {
        let line = |(item, (units, refunded))| json!({ "item": item, "units": units, "refunded": refunded });
        json!({
            "id": id,
            "buyer": self.buyer,
            "state": self.state(),
            "time_left_ms": self.time_left.map(json::millis),
            "lines": self.lines.iter().map(|(item, &counts)| line((item, counts))).collect::<Value>(),
        })
    }

    fn as_text(&self, id: &str) -> String {
        let left = self.time_left.map(|left| format!(", with {} left", duration::show(left))).unwrap_or_default();
        let rows = self
            .lines
            .iter()
            .map(|(item, (units, refunded))| vec![shown(item), units.to_string(), refunded.to_string()]);
        let heading =
            format!("{} of {} is {}{left}", escaped(id), escaped(&self.buyer), self.state().replace('_', " "));
        format!("{heading}\n\n{}", table(&["ITEM", "UNITS", "REFUNDED"], rows))
    }
}

/// A stock's one item has no name.
fn shown(item: &str) -> String {
    if item.is_empty() { "-" } else { item }.into()
}

pub fn phase_of(status: &SaleStatus) -> &'static str {
    match status.phase {
        SalePhase::Running => "running",
        SalePhase::Stopped => "stopped",
        _ => "building",
    }
}

fn status_as_json(name: &str, status: &SaleStatus) -> Value {
    let unix_ms = |time: SystemTime| json::millis(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
    let item = |(name, item): (&String, &ItemStatus)| {
        let StockCounts { available, reserved, sold, owed, .. } = item.counts;
        json!({
            "item": name, "available": available, "reserved": reserved, "sold": sold, "owed": owed,
            "limit_per_buyer": item.limit_per_buyer,
        })
    };
    json!({
        "name": name,
        "phase": phase_of(status),
        "items": status.items.iter().map(item).collect::<Value>(),
        "limit_per_buyer": status.limit_per_buyer,
        "hold_for_ms": json::millis(status.hold_for),
        "max_hold_ms": status.max_hold.map(json::millis),
        "opens_at_unix_ms": status.opens_at.map(unix_ms),
        "closes_at_unix_ms": status.closes_at.map(unix_ms),
        "consumers": status.behind.iter().map(|(name, behind)| json!({ "name": name, "behind": behind })).collect::<Value>(),
    })
}

fn status_as_text(name: &str, status: &SaleStatus) -> String {
    let when = |time: SystemTime, [will, did]: [&str; 2]| match time.elapsed() {
        Ok(since) => format!("{did} {} ago", duration::show(since)),
        Err(until) => format!("{will} in {}", duration::show(until.duration())),
    };
    let terms = [
        status.opens_at.map(|time| when(time, ["opens", "opened"])),
        status.closes_at.map(|time| when(time, ["closes", "closed"])),
        Some(format!("holds a cart for {}", duration::show(status.hold_for))),
        status.max_hold.map(|span| format!("extends it to {} at most", duration::show(span))),
        status.limit_per_buyer.map(|limit| format!("limits each buyer to {limit}")),
    ];
    let phase = match status.phase {
        SalePhase::Running => "is running",
        SalePhase::Stopped => "has stopped, as Redis may have lost some of its changes; rebuild it, or resume it",
        _ => "is being created or rebuilt",
    };
    let mut text =
        format!("{} {phase}\nIt {}.\n\n", escaped(name), Vec::from_iter(terms.into_iter().flatten()).join(", "));

    let rows = status.items.iter().map(|(name, item)| {
        let StockCounts { available, reserved, sold, owed, .. } = item.counts;
        let limit = item.limit_per_buyer.map_or("-".into(), |limit| limit.to_string());
        [shown(name)]
            .into_iter()
            .chain([available, reserved, sold, owed].map(|it| it.to_string()))
            .chain([limit])
            .collect()
    });
    text += &table(&["ITEM", "AVAILABLE", "RESERVED", "SOLD", "OWED", "LIMIT"], rows);
    if !status.behind.is_empty() {
        let rows = status.behind.iter().map(|(name, behind)| vec![name.clone(), behind.to_string()]);
        text += &format!("\n{}", table(&["CONSUMER", "EVENTS BEHIND"], rows));
    }
    text
}
