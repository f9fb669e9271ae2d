//! The tasks of a local queue that do not deal with the store, in the order in which they are served.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::caller::Caller;
use crate::store::OwnerHash;

/// So many of an owner's followers are woken at a time. Each one that re-enters wakes the next.
const REENTRIES_AT_ONCE: usize = 32;

/// The least is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SortKey {
    /// Its wait is nearly over, so it has been moved behind those that still have time for a turn.
    pub(super) is_late: bool,
    pub(super) priority: Reverse<i32>,
    /// It rises with each arrival. It is negated for a caller that joins at the front.
    pub(super) number: i64,
}

impl SortKey {
    fn as_late(self) -> Self {
        Self { is_late: true, ..self }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    /// It joins the store's queue at the end, when its turn to ask comes.
    None,
    /// It may not ask until the store has said where it stands.
    Awaited,
    Reserved(u64),
}

pub(super) struct Queued<Mailbox> {
    pub(super) caller: Caller,
    /// How the task is told of a handoff.
    pub(super) mailbox: Mailbox,
    place: Place,
}

impl<Mailbox> Queued<Mailbox> {
    pub(super) fn new(caller: Caller, mailbox: Mailbox, needs_place: bool) -> Self {
        Self { caller, mailbox, place: if needs_place { Place::Awaited } else { Place::None } }
    }

    pub(super) fn awaits_place(&self) -> bool {
        self.place == Place::Awaited
    }

    pub(super) fn place(&self) -> Option<u64> {
        if let Place::Reserved(place) = self.place { Some(place) } else { None }
    }
}

pub(super) struct Followers<Mailbox> {
    pub(super) in_order: BTreeMap<SortKey, Queued<Mailbox>>,
    /// Those for which no place has been asked yet.
    unplaced: BTreeSet<SortKey>,
    by_owner: BTreeMap<(OwnerHash, i64), Arc<Notify>>,
    /// Since when each task has waited that is only counted here.
    pub(super) watchers: BTreeMap<i64, Instant>,
}

impl<Mailbox> Default for Followers<Mailbox> {
    fn default() -> Self {
        Self {
            in_order: BTreeMap::new(),
            unplaced: BTreeSet::new(),
            by_owner: BTreeMap::new(),
            watchers: BTreeMap::new(),
        }
    }
}

impl<Mailbox> Followers<Mailbox> {
    /// Gives the follower's signal to re-enter, and whether it needs the answer to a report.
    pub(super) fn add(&mut self, sort_key: SortKey, queued: Queued<Mailbox>) -> (Option<Arc<Notify>>, bool) {
        let (owner, awaits_place) = (queued.caller.spec.role.owner_hash(), queued.awaits_place());
        let may_reenter = owner.map(|owner| self.by_owner.entry((owner, sort_key.number)).or_default().clone());
        self.unplaced.extend(awaits_place.then_some(sort_key));
        self.in_order.insert(sort_key, queued);
        (may_reenter, awaits_place || owner.is_some())
    }

    /// `sort_key` may be the one that it joined with.
    pub(super) fn remove(&mut self, sort_key: SortKey, owner: Option<OwnerHash>) -> Option<Queued<Mailbox>> {
        owner.and_then(|owner| self.by_owner.remove(&(owner, sort_key.number)));
        self.unplaced.remove(&sort_key);
        self.in_order.remove(&sort_key).or_else(|| self.in_order.remove(&sort_key.as_late()))
    }

    pub(super) fn take(&mut self, sort_key: SortKey) -> Option<Queued<Mailbox>> {
        let owner = self.in_order.get(&sort_key)?.caller.spec.role.owner_hash();
        self.remove(sort_key, owner)
    }

    /// Moves the callers at the front whose wait is nearly over to the back. In a crowd of impatient callers the first
    /// is always about to give up, and would leave the store's queue just after joining it.
    pub(super) fn pass_over_late(&mut self, now: Instant) {
        while let Some(first) = self.in_order.first_entry()
            && !first.key().is_late
            && first.get().caller.deadline.is_nearly_over(now)
        {
            let (sort_key, queued) = first.remove_entry();
            self.in_order.insert(sort_key.as_late(), queued);
        }
    }

    pub(super) fn wake_owner(&self, owner: OwnerHash) {
        let signals = self.by_owner.range((owner, i64::MIN)..=(owner, i64::MAX));
        signals.take(REENTRIES_AT_ONCE).for_each(|(_, signal)| signal.notify_one());
    }

    /// Takes the followers that need a place, in order.
    pub(super) fn take_unplaced(&mut self) -> Vec<SortKey> {
        std::mem::take(&mut self.unplaced).into_iter().collect()
    }

    /// Gives `ranks` the places from `first` on, or lets them do without.
    pub(super) fn set_places(&mut self, ranks: &[SortKey], first: Option<u64>) {
        for (offset, &sort_key) in (0..).zip(ranks) {
            let sort_key = if self.in_order.contains_key(&sort_key) { sort_key } else { sort_key.as_late() };
            if let Some(queued) = self.in_order.get_mut(&sort_key) {
                queued.place = first.map_or(Place::None, |first| Place::Reserved(first + offset));
            }
        }
    }

    /// Each follower is woken with no handoff, and takes itself out of the other tables.
    pub(super) fn dismiss(&mut self) {
        self.in_order.clear();
    }
}
