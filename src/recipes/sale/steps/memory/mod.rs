//! A sale in a store in memory. It gives the same answers as the scripts under `lua/sale`, but sweeps every expired cart at once.

mod carts;
mod stream;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use self::carts::Carts;
use self::stream::Stream;
use super::{Adjust, Part};
use crate::base::fence::Fence;
use crate::recipes::sale::lines::{MAX_UNITS, STOCK_ITEM};
use crate::recipes::sale::refusal::Refusal;
use crate::recipes::sale::terms::{CheckedTerms, MAX_ITEMS, Rules};
use crate::recipes::sale::{EventKind, ItemStatus, StockCounts};
use crate::store::memory::Server;
use crate::store::memory::records::{Entry, deadline_after, entry};
use crate::store::{RecordKey, Token};

/// Where a sale is kept, or would be.
pub(crate) struct Place<'a> {
    entry: &'a mut Entry,
    now: Duration,
}

impl<'a> Place<'a> {
    pub(super) fn of(server: &'a mut Server, key: &RecordKey) -> Self {
        Self { now: server.now(), entry: entry(server, key) }
    }

    pub(super) fn now(&self) -> Duration {
        self.now
    }

    /// The sale, in whichever phase.
    pub(super) fn sale(&mut self) -> Result<&mut MemorySale, Refusal> {
        let sale: &mut MemorySale = self.entry.get().ok_or(Refusal::Missing)?;
        sale.now = self.now;
        if sale.phase == Phase::Open {
            sale.sweep();
        }
        Ok(sale)
    }

    pub(super) fn running(&mut self) -> Result<&mut MemorySale, Refusal> {
        let sale = self.sale()?;
        match sale.phase {
            Phase::Open => Ok(sale),
            Phase::Creating => Err(Refusal::Missing),
            Phase::Closed | Phase::Loading => Err(Refusal::Rebuilding),
            Phase::Broken => Err(Refusal::Broken),
        }
    }

    pub(super) fn put(&mut self, sale: MemorySale, keep_for: Option<Duration>) -> &mut MemorySale {
        *self.entry = Entry::new(sale, deadline_after(self.now, keep_for));
        self.sale().expect("it has just been put there")
    }

    pub(super) fn clear(&mut self) {
        *self.entry = Entry::default();
    }

    pub(super) fn is_a_sold_out_stock(&mut self) -> bool {
        self.running().is_ok_and(|sale| sale.item(STOCK_ITEM).is_ok_and(|item| item.status().counts.available == 0))
    }
}

/// These are the phases of `lua/sale/ledger.lua`. A sale in memory never stops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    Closed,
    Creating,
    Loading,
    #[default]
    Broken,
}

#[derive(Default)]
pub(super) struct Item {
    put_in: u64,
    reserved: u64,
    sold: u64,
    limit_per_buyer: Option<u64>,
}

impl Item {
    pub(super) fn status(&self) -> ItemStatus {
        ItemStatus {
            counts: StockCounts::of(self.put_in, self.reserved, self.sold),
            limit_per_buyer: self.limit_per_buyer,
        }
    }
}

#[derive(Default)]
pub(super) struct MemorySale {
    /// The time of the present step, since 1970.
    pub(super) now: Duration,
    pub(super) phase: Phase,
    pub(super) made: String,
    pub(super) rules: Rules,
    pub(super) items: BTreeMap<String, Item>,
    pub(super) all_units: u64,
    pub(super) carts: Carts,
    /// By their ids: the item, the units, and the token of the call, unless a rebuild loaded it.
    pub(super) adjustments: HashMap<String, (String, i64, Option<Token>)>,
    pub(super) events: Stream,
    pub(super) parts_loaded: usize,
    pub(super) part_count: usize,
    pub(super) digest: String,
    /// That of the latest rebuild.
    pub(super) fence: Option<Fence>,
}

impl MemorySale {
    pub(super) fn begin(&mut self, phase: Phase, token: Token, terms: &CheckedTerms, part_count: usize) {
        self.phase = phase;
        self.made = token.to_string();
        self.rules = terms.rules;
        self.part_count = part_count;
        self.events.set_consumers(&terms.consumers);
    }

    /// Loads a part if it is the next, and opens the sale if it is the last.
    pub(super) fn load(&mut self, number: usize, part: &Part<'_>) {
        if number != self.parts_loaded + 1 {
            return;
        }
        for &(name, offer) in &part.items {
            let item = Item { put_in: offer.units, limit_per_buyer: offer.limit_per_buyer, ..Item::default() };
            self.items.insert(name.into(), item);
            self.all_units += offer.units;
        }
        part.entries.iter().for_each(|entry| self.load_entry(entry));
        self.parts_loaded = number;
        if number == self.part_count && std::mem::replace(&mut self.phase, Phase::Open) == Phase::Loading {
            self.add_event(EventKind::Rebuilt, "", "", BTreeMap::new());
        }
    }

    pub(super) fn item(&self, name: &str) -> Result<&Item, Refusal> {
        self.items.get(name).ok_or_else(|| Refusal::UnknownItem(name.into()))
    }

    pub(super) fn adjust(&mut self, &Adjust { token, id, item, units, .. }: &Adjust<'_>) -> Result<bool, Refusal> {
        if let Some((earlier_item, earlier_units, by)) = self.adjustments.get(id) {
            let is_same = earlier_item == item && *earlier_units == units;
            return if is_same { Ok(*by == Some(token)) } else { Err(Refusal::OtherAdjustment) };
        }
        if self.all_units.saturating_add_signed(units) > MAX_UNITS {
            return Err(Refusal::TooManyUnits);
        }
        match self.item(item) {
            Ok(known) if units < 0 && known.put_in.checked_add_signed(units) < Some(known.sold) => {
                return Err(Refusal::TooFew);
            }
            Err(unknown) if units < 0 => return Err(unknown),
            Err(_) if self.items.len() >= MAX_ITEMS => return Err(Refusal::TooManyItems),
            _ => {}
        }
        let put_in = &mut self.items.entry(item.into()).or_default().put_in;
        *put_in = put_in.saturating_add_signed(units);
        self.all_units = self.all_units.saturating_add_signed(units);
        self.adjustments.insert(id.into(), (item.into(), units, Some(token)));
        self.add_event(EventKind::Adjusted { item: item.into(), units }, id, "", BTreeMap::new());
        Ok(true)
    }

    fn add_event(&mut self, kind: EventKind, id: &str, buyer: &str, lines: BTreeMap<String, u64>) {
        if self.phase == Phase::Open {
            self.events.add(kind, id, buyer, lines, self.now);
        }
    }
}
