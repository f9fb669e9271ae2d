//! The steps that look at a sale. `lua/sale/reads.lua` says what each does.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::SaleStep;
use super::memory::{Phase, Place};
use super::redis::{Answer, Keys, READS, read_cart, read_item, read_request, with_field};
use crate::base::encoding::unescape;
use crate::recipes::sale::lines::escape;
use crate::recipes::sale::refusal::Refusal;
use crate::recipes::sale::terms::{self, Rules};
use crate::recipes::sale::{Cart, ItemStatus, SalePhase, StockCounts};
use crate::store::redis::Request;

pub(crate) struct Summarize;

pub(crate) struct Summary {
    pub(crate) phase: SalePhase,
    /// What tells this sale from an earlier or a later one of the same name.
    pub(crate) made: String,
    pub(crate) epoch: u64,
    pub(crate) rules: Rules,
    pub(crate) behind: BTreeMap<String, u64>,
}

impl SaleStep for Summarize {
    type Output = Summary;
    const IS_A_CHANGE: bool = false;

    fn request(&self, keys: Keys<'_>) -> Request {
        read_request(keys.single(&READS, "summary"))
    }

    fn read(answer: Answer<'_>) -> Option<Summary> {
        let phase = match answer.value::<String>(0)?.as_str() {
            "open" => SalePhase::Running,
            "stopped" => SalePhase::Stopped,
            _ => SalePhase::Building,
        };
        let (rules, consumers) =
            answer.value::<Option<String>>(3)?.map_or(Some(Default::default()), |it| terms::parse(&it))?;
        let event_count: u64 = answer.value(4)?;
        let behind = |(consumer, position): (String, String)| {
            Some((consumer, event_count.checked_sub(position.split_once('-')?.1.parse().ok()?)?))
        };
        let behind = consumers.into_iter().zip(answer.value::<Vec<String>>(5)?).map(behind).collect::<Option<_>>()?;
        Some(Summary { phase, made: answer.value(1)?, epoch: answer.value(2)?, rules, behind })
    }

    fn in_memory(&self, place: &mut Place<'_>) -> Result<Summary, Refusal> {
        let sale = place.sale()?;
        let phase = if sale.phase == Phase::Open { SalePhase::Running } else { SalePhase::Building };
        Ok(Summary { phase, made: sale.made.clone(), epoch: 0, rules: sale.rules, behind: sale.events.behind() })
    }
}

pub(crate) struct Counts<'a> {
    pub(crate) items: &'a [&'a str],
    /// Every expired cart must have been swept.
    pub(crate) is_exact: bool,
}

impl SaleStep for Counts<'_> {
    type Output = Vec<StockCounts>;
    const IS_A_CHANGE: bool = false;

    fn request(&self, keys: Keys<'_>) -> Request {
        let call = keys.single(&READS, "counts").arg(if self.is_exact { "exact" } else { "quick" });
        read_request(self.items.iter().fold(call, |call, item| call.arg(&*escape(item))))
    }

    fn read(answer: Answer<'_>) -> Option<Self::Output> {
        answer.value::<Vec<String>>(0)?.iter().map(|item| Some(read_item(item)?.counts)).collect()
    }

    fn in_memory(&self, place: &mut Place<'_>) -> Result<Self::Output, Refusal> {
        let sale = place.running()?;
        self.items.iter().map(|name| Ok(sale.item(name)?.status().counts)).collect()
    }
}

/// Some of the items that follow the first `skipped`. There are none after the last.
pub(crate) struct ItemPage {
    pub(crate) skipped: usize,
}

impl SaleStep for ItemPage {
    type Output = Vec<(String, ItemStatus)>;
    const IS_A_CHANGE: bool = false;

    fn request(&self, keys: Keys<'_>) -> Request {
        read_request(keys.single(&READS, "items").number(self.skipped + 1))
    }

    fn read(answer: Answer<'_>) -> Option<Self::Output> {
        let (names, items): (Vec<String>, Vec<String>) = (answer.value(0)?, answer.value(1)?);
        names.iter().zip(&items).map(|(name, item)| Some((unescape(name), read_item(item)?))).collect()
    }

    fn in_memory(&self, place: &mut Place<'_>) -> Result<Self::Output, Refusal> {
        Ok(place.sale()?.items.iter().skip(self.skipped).map(|(name, item)| (name.clone(), item.status())).collect())
    }
}

/// Where a page of carts starts. The default is the first page.
#[derive(Clone, Default)]
pub(crate) struct Cursor {
    position: String,
    /// A position in the list of all carts means nothing to any server but the one that gave it.
    pub(crate) server: Option<Arc<str>>,
}

pub(crate) enum CartQuery<'a> {
    One(&'a str),
    OfBuyer(&'a str, &'a Cursor),
    All(&'a Cursor),
}

#[derive(Default)]
pub(crate) struct CartPage {
    pub(crate) carts: Vec<Cart>,
    pub(crate) next: Option<Cursor>,
    pub(crate) server: Option<Arc<str>>,
    /// It is false if a buyer's carts were asked for, and the stock has no lists of those.
    pub(crate) is_indexed: bool,
}

impl SaleStep for CartQuery<'_> {
    type Output = CartPage;
    const IS_A_CHANGE: bool = false;

    fn request(&self, keys: Keys<'_>) -> Request {
        read_request(match self {
            Self::One(id) => with_field(keys.single(&READS, "get"), "r:", id),
            Self::OfBuyer(buyer, cursor) => {
                with_field(keys.single(&READS, "of_buyer"), "b:", buyer).arg(&cursor.position)
            }
            Self::All(cursor) => keys.single(&READS, "list").arg(&cursor.position),
        })
    }

    fn read(answer: Answer<'_>) -> Option<CartPage> {
        if answer.word == "unindexed" {
            return Some(CartPage::default());
        }
        let (now_ms, position): (u64, String) = (answer.value(0)?, answer.value(1)?);
        let fields: Vec<(String, String)> = answer.value(2)?;
        Some(CartPage {
            carts: fields.iter().map(|(field, value)| read_cart(field, value, now_ms)).collect::<Option<_>>()?,
            next: (!position.is_empty()).then(|| Cursor { position, server: answer.server.clone() }),
            server: answer.server.clone(),
            is_indexed: true,
        })
    }

    fn in_memory(&self, place: &mut Place<'_>) -> Result<CartPage, Refusal> {
        let sale = place.running()?;
        let carts = match *self {
            Self::One(id) => sale.cart(id).into_iter().collect(),
            Self::OfBuyer(buyer, _) => sale.carts_of(buyer),
            Self::All(_) => sale.all_carts(),
        };
        Ok(CartPage { carts, is_indexed: true, ..CartPage::default() })
    }
}
