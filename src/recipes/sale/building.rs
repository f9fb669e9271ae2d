//! Creates a sale, and rebuilds one from the database's orders. Either loads it in parts, so that no script takes long.

use std::collections::{BTreeMap, BTreeSet};

use sha2::{Digest, Sha256};

use super::answers::SalePhase;
use super::events::{Event, LOCK_TTL, take_lock};
use super::ledger::{Ledger, Recipe, done};
use super::orders::Booking;
use super::plan::{self, Entry};
use super::refusal::Refusal;
use super::steps::{Close, Create, Empty, Load, Part, Summarize, Undelivered};
use super::terms::CheckedTerms;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::fence::Fence;
use crate::handles::guard::Guard;
use crate::recipes::BoxError;

const ITEMS_IN_A_PART: usize = 250;
/// A part has no more orders than have so many lines, but at least one.
const LINES_IN_A_PART: usize = 200;

/// For each consumer of a sale, by its name, the fence under which a [rebuild](super::Sale::rebuild_fenced) holds its lock.
pub type Fences = BTreeMap<String, Fence>;

/// How a rebuild keeps out a consumer whose lock Redis has lost, and that may still be writing to the database.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LostConsumers {
    AreWaitedOut,
    AreFencedOff,
}

/// There is always a first part, and it has no orders.
fn parts_of<'a>(terms: &'a CheckedTerms, mut entries: &'a [Entry]) -> Vec<Part<'a>> {
    let items: Vec<_> = terms.items.iter().map(|(name, offer)| (name.as_str(), *offer)).collect();
    let mut parts: Vec<_> =
        items.chunks(ITEMS_IN_A_PART).map(|items| Part { items: items.into(), entries: &[] }).collect();
    if parts.is_empty() {
        parts.push(Part { items: Vec::new(), entries: &[] });
    }
    while !entries.is_empty() {
        let mut lines = 0;
        let fits = |entry: &&Entry| {
            lines += entry.line_count();
            lines <= LINES_IN_A_PART
        };
        let part;
        (part, entries) = entries.split_at(entries.iter().take_while(fits).count().max(1));
        parts.push(Part { items: Vec::new(), entries: part });
    }
    parts
}

impl Ledger {
    /// Gives true if this call made the sale. It also finishes a creation with the same items that another call has begun.
    pub(super) async fn create(&self, terms: &CheckedTerms) -> Result<bool> {
        let token = self.handle()?.engine.new_token();
        let parts = parts_of(terms, &[]);
        let digest =
            hex::encode(parts.iter().fold(Sha256::new(), |sum, part| sum.chain_update(part.items_text())).finalize());
        let create = Create { token, terms, part_count: parts.len(), digest: &digest, first: &parts[0] };
        let created = self.run(&create).await?;
        if created.has_more_parts {
            self.load(&created.made, &parts, 2).await?;
        }
        Ok(created.made == token.to_string())
    }

    async fn load(&self, made: &str, parts: &[Part<'_>], first_number: usize) -> Result<()> {
        for number in first_number..=parts.len() {
            self.run(&Load { made, number, part: &parts[number - 1] }).await?;
        }
        Ok(())
    }

    pub(super) async fn rebuild<Reading, Orders, E>(
        &self,
        terms: Result<CheckedTerms>,
        lost_consumers: LostConsumers,
        read_orders: impl FnOnce(Fences) -> Reading,
    ) -> Result<()>
    where
        Reading: Future<Output = Result<Orders, E>>,
        Orders: IntoIterator<Item: Into<Booking>>,
        E: Into<BoxError>,
    {
        let rebuild = async {
            let (handle, terms) = (self.handle()?, terms?);
            // Rebuilds take turns. The store refuses the steps of one that has lost its turn, by its fence.
            let turn = take_lock(handle).await?;
            let in_turn = self.rebuild_in_turn(turn.fence(), terms, lost_consumers, read_orders);
            handle.engine.gate.admit(in_turn).await
        };
        self.timed("rebuild", rebuild, done).await
    }

    async fn rebuild_in_turn<Reading, Orders, E>(
        &self,
        fence: Fence,
        mut terms: CheckedTerms,
        lost_consumers: LostConsumers,
        read_orders: impl FnOnce(Fences) -> Reading,
    ) -> Result<()>
    where
        Reading: Future<Output = Result<Orders, E>>,
        Orders: IntoIterator<Item: Into<Booking>>,
        E: Into<BoxError>,
    {
        let closed = self.run(&Close { fence }).await?;
        let consumers = closed.consumers.into_iter().chain(terms.consumers.iter().cloned()).collect();
        let (_consumer_locks, fences) = self.lock_consumers(consumers).await?;
        self.keep_stored_terms(&mut terms).await?;
        if !closed.was_running && !fences.is_empty() && lost_consumers == LostConsumers::AreWaitedOut {
            tokio::time::sleep(LOCK_TTL).await;
        }

        let undelivered = self.undelivered_events().await?;
        let bookings = match read_orders(fences).await {
            Ok(bookings) => bookings.into_iter().map(Into::into).collect(),
            Err(error) => return Err(self.unread(error.into())),
        };
        let entries = plan::plan(&mut terms, bookings, undelivered)?;

        let (parts, token) = (parts_of(&terms, &entries), self.handle()?.engine.new_token());
        self.run(&Empty { fence, token, terms: &terms, part_count: parts.len() }).await?;
        self.load(&token.to_string(), &parts, 1).await
    }

    /// A stock's handle can only be stricter than what is stored. A sale's terms replace the stored ones, but must not drop
    /// a consumer together with events that it has yet to get.
    async fn keep_stored_terms(&self, terms: &mut CheckedTerms) -> Result<()> {
        let stored = self.run(&Summarize).await?;
        let mut dropped = stored.behind.into_iter().filter(|(consumer, _)| !terms.consumers.contains(consumer));
        if self.recipe == Recipe::Stock {
            let kept: Vec<_> = dropped.map(|(consumer, _)| consumer).collect();
            terms.consumers.extend(kept);
            terms.rules = terms.rules.and(stored.rules);
        } else if let Some((consumer, behind)) = dropped.find(|&(_, behind)| behind > 0) {
            let message =
                format!("the terms leave out the consumer {consumer:?}, which has yet to get {behind} events");
            return Err(Error::invalid(message));
        }
        Ok(())
    }

    /// A consumer gives its lock up once it has finished its batch, and finds the sale closed.
    async fn lock_consumers(&self, consumers: BTreeSet<String>) -> Result<(Vec<Guard>, Fences)> {
        let (mut guards, mut fences) = (Vec::new(), Fences::new());
        for consumer in consumers {
            let handle = self.consumer_handle(&consumer)?;
            let guard = tokio::select! {
                biased;
                guard = take_lock(&handle) => guard?,
                reopened = self.until_reopened() => return Err(reopened),
            };
            fences.insert(consumer, guard.fence());
            guards.push(guard);
        }
        Ok((guards, fences))
    }

    /// A consumer keeps its lock if somebody resumes the sale, so the wait for it must end then.
    async fn until_reopened(&self) -> Error {
        loop {
            tokio::time::sleep(LOCK_TTL / 5).await;
            match self.run(&Summarize).await {
                Ok(summary) if summary.phase != SalePhase::Running => {}
                Ok(_) => return Refusal::Superseded.into_error(self.recipe.noun(), &self.name),
                Err(error) => return error,
            }
        }
    }

    /// The events that matter to a rebuild, and that some consumer has yet to finish with.
    async fn undelivered_events(&self) -> Result<Vec<Event>> {
        let (mut found, mut last) = (Vec::new(), None);
        loop {
            let events = self.run(&Undelivered { after: last.as_deref() }).await?;
            let Some(event) = events.last() else {
                return Ok(found);
            };
            last = Some(event.position.clone());
            found.extend(events.into_iter().filter(plan::outlasts_a_rebuild));
        }
    }

    fn unread(&self, cause: BoxError) -> Error {
        let (noun, name) = (self.recipe.noun(), &self.name);
        let message = format!("the orders could not be read, so the {noun} {name:?} stays closed: {cause}");
        Error::new(ErrorKind::LoadFailed, message).caused_by(cause)
    }
}
