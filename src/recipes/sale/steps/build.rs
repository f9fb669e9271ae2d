//! The steps that create and rebuild a sale. `lua/sale/build.lua` says what each does.

use super::SaleStep;
use super::memory::{MemorySale, Phase, Place};
use super::redis::{Answer, CHANGES, Keys, change_request, with_field};
use crate::base::encoding::unescape;
use crate::base::fence::Fence;
use crate::recipes::sale::lines::escape;
use crate::recipes::sale::orders::Adjustment;
use crate::recipes::sale::plan::Entry;
use crate::recipes::sale::refusal::Refusal;
use crate::recipes::sale::terms::{CheckedTerms, Offer, since_1970};
use crate::store::Token;
use crate::store::redis::Request;
use crate::store::redis::protocol::call::Call;
use crate::store::redis::records::kept_for;

/// As much of a sale as one request loads.
pub(crate) struct Part<'a> {
    pub(crate) items: Vec<(&'a str, Offer)>,
    pub(crate) entries: &'a [Entry],
}

impl Part<'_> {
    pub(crate) fn items_text(&self) -> String {
        let text = |(name, offer): &(&str, Offer)| {
            format!("{}={}={}&", escape(name), offer.units, offer.limit_per_buyer.unwrap_or(0))
        };
        self.items.iter().map(text).collect()
    }
}

fn with_terms(call: Call, token: Token, terms: &CheckedTerms, part_count: usize) -> Call {
    kept_for(call.arg_with(|out| token.write(out)).arg_with(|out| terms.write(out)), terms.keep_for).number(part_count)
}

pub(crate) struct Create<'a> {
    pub(crate) token: Token,
    pub(crate) terms: &'a CheckedTerms,
    pub(crate) part_count: usize,
    /// It is equal for calls that have equal parts.
    pub(crate) digest: &'a str,
    pub(crate) first: &'a Part<'a>,
}

pub(crate) struct Created {
    /// The token of the call that made the sale.
    pub(crate) made: String,
    pub(crate) has_more_parts: bool,
}

impl SaleStep for Create<'_> {
    type Output = Created;
    const IS_A_CHANGE: bool = true;

    fn request(&self, keys: Keys<'_>) -> Request {
        let call = with_terms(keys.single(&CHANGES, "create"), self.token, self.terms, self.part_count);
        change_request(call.arg(self.digest).arg(self.first.items_text()))
    }

    fn read(answer: Answer<'_>) -> Option<Created> {
        Some(Created { made: answer.value(0)?, has_more_parts: answer.value(1)? })
    }

    fn in_memory(&self, place: &mut Place<'_>) -> Result<Created, Refusal> {
        if place.sale().is_err() {
            if self.terms.rules.opens_at.is_some_and(|time| since_1970(time) <= place.now()) {
                return Err(Refusal::TooLate);
            }
            let mut sale = MemorySale::default();
            sale.begin(Phase::Creating, self.token, self.terms, self.part_count);
            sale.digest = self.digest.into();
            place.put(sale, self.terms.keep_for).load(1, self.first);
        }
        let sale = match place.sale()? {
            sale if sale.phase == Phase::Creating && sale.digest != self.digest => return Err(Refusal::OtherItems),
            sale if sale.phase == Phase::Creating => sale,
            _ => place.running()?,
        };
        Ok(Created { made: sale.made.clone(), has_more_parts: sale.phase == Phase::Creating })
    }
}

pub(crate) struct Load<'a> {
    pub(crate) made: &'a str,
    /// The first part has the number 1.
    pub(crate) number: usize,
    pub(crate) part: &'a Part<'a>,
}

impl SaleStep for Load<'_> {
    type Output = ();
    const IS_A_CHANGE: bool = true;

    fn request(&self, keys: Keys<'_>) -> Request {
        let mut call = keys.single(&CHANGES, "load").arg(self.made).number(self.number).arg(self.part.items_text());
        for entry in self.part.entries {
            call = match entry {
                Entry::Order { id, buyer, lines } => {
                    with_field(with_field(call.arg(""), "r:", id), "b:", buyer).arg(lines.as_str())
                }
                Entry::Refund { id, refund_id, lines } => {
                    with_field(with_field(call, "f:", refund_id), "r:", id).arg("").arg(lines.as_str())
                }
                Entry::Adjustment(Adjustment { id, item, units }) => {
                    with_field(call, "a:", id).arg(&*escape(item)).arg("").number(*units)
                }
            };
        }
        change_request(call)
    }

    fn read(answer: Answer<'_>) -> Option<()> {
        answer.is_ok()
    }

    fn in_memory(&self, place: &mut Place<'_>) -> Result<(), Refusal> {
        match place.sale()? {
            sale if sale.phase == Phase::Broken => Err(Refusal::Broken),
            sale if sale.made != self.made => Err(Refusal::Superseded),
            sale => {
                sale.load(self.number, self.part);
                Ok(())
            }
        }
    }
}

/// Begins a rebuild.
pub(crate) struct Close {
    pub(crate) fence: Fence,
}

pub(crate) struct Closed {
    /// Until this step it was running, so nothing is known to have been lost.
    pub(crate) was_running: bool,
    pub(crate) consumers: Vec<String>,
}

impl SaleStep for Close {
    type Output = Closed;
    const IS_A_CHANGE: bool = true;

    fn request(&self, keys: Keys<'_>) -> Request {
        change_request(keys.single(&CHANGES, "close").number(self.fence.get()))
    }

    fn read(answer: Answer<'_>) -> Option<Closed> {
        let consumers = answer.value::<String>(1)?.split_terminator('&').map(unescape).collect();
        Some(Closed { was_running: answer.value(0)?, consumers })
    }

    fn in_memory(&self, place: &mut Place<'_>) -> Result<Closed, Refusal> {
        if place.sale().is_err() {
            place.put(MemorySale::default(), None);
        }
        let sale = place.sale()?;
        if sale.fence > Some(self.fence) {
            return Err(Refusal::Superseded);
        }
        let was_running = sale.phase == Phase::Open;
        let is_whole = matches!(sale.phase, Phase::Open | Phase::Closed);
        sale.phase = if is_whole { Phase::Closed } else { Phase::Broken };
        sale.fence = Some(self.fence);
        Ok(Closed { was_running, consumers: sale.events.behind().into_keys().collect() })
    }
}

/// Replaces a closed sale's ledger with an empty one, whose parts are then loaded.
pub(crate) struct Empty<'a> {
    pub(crate) fence: Fence,
    pub(crate) token: Token,
    pub(crate) terms: &'a CheckedTerms,
    pub(crate) part_count: usize,
}

impl SaleStep for Empty<'_> {
    type Output = ();
    const IS_A_CHANGE: bool = true;

    fn request(&self, keys: Keys<'_>) -> Request {
        let call = keys.single(&CHANGES, "empty").number(self.fence.get());
        change_request(with_terms(call, self.token, self.terms, self.part_count))
    }

    fn read(answer: Answer<'_>) -> Option<()> {
        answer.is_ok()
    }

    fn in_memory(&self, place: &mut Place<'_>) -> Result<(), Refusal> {
        let old = place.sale()?;
        if old.made == self.token.to_string() {
            return Ok(());
        } else if old.fence != Some(self.fence) || !matches!(old.phase, Phase::Closed | Phase::Broken) {
            return Err(Refusal::Superseded);
        }
        let mut sale =
            MemorySale { events: std::mem::take(&mut old.events), fence: old.fence, ..MemorySale::default() };
        sale.begin(Phase::Loading, self.token, self.terms, self.part_count);
        place.put(sale, self.terms.keep_for);
        Ok(())
    }
}
