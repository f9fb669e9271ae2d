//! The recipes' records in memory.

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::lock::Holder;
use super::server::Server;
use crate::store::{Found, GuardId, Record, RecordKey, Snapshot, Token};

/// By the key of the recipe's lock.
#[derive(Default)]
pub(super) struct Records(HashMap<Box<str>, Entry>);

#[derive(Default)]
pub(crate) struct Entry {
    pub(crate) deadline: Duration,
    pub(crate) record: Option<Record>,
    /// For a claim: whose it is, and whether it has replaced the claim of work that was interrupted.
    pub(crate) claimant: Option<(Token, bool)>,
    /// For a job: the latest ticks in ms, each with its claim.
    pub(crate) ticks: BTreeMap<u128, Token>,
    /// The latest tick that was dropped. It and all before it count as taken.
    pub(crate) floor: Option<u128>,
    /// What a recipe keeps in a type of its own.
    pub(crate) custom: Option<Box<dyn Any + Send>>,
}

impl Records {
    /// Drops what has expired, and says how many records are left.
    pub(super) fn expire(&mut self, now: Duration) -> usize {
        self.0.retain(|_, entry| entry.deadline > now);
        self.0.len()
    }
}

/// The live entry for `key`, or an empty one that counts as expired until its deadline is set.
pub(crate) fn entry<'a>(server: &'a mut Server, key: &RecordKey) -> &'a mut Entry {
    let now = server.now();
    let entry = server.records.0.entry(key.lock.as_str().into()).or_default();
    if entry.deadline <= now {
        *entry = Entry::default();
    }
    entry
}

pub(crate) fn holder<'a>(server: &'a mut Server, key: &RecordKey) -> Option<&'a mut Holder> {
    server.lock(&key.lock)?.holders.first_mut()
}

/// Ends the hold on a record's lock, and hands the lock to nobody.
pub(crate) fn displace_holder(server: &mut Server, key: &RecordKey) {
    if let Some(lock) = server.lock(&key.lock) {
        lock.holders.clear();
    }
}

pub(crate) fn is_guard(holder: &Holder, guard: GuardId) -> bool {
    holder.hold.token == guard.token && holder.fence == guard.fence
}

pub(crate) fn store(server: &mut Server, key: &RecordKey, record: Record, keep_for: Duration) -> Found {
    *entry(server, key) = Entry { deadline: server.now() + keep_for, record: Some(record), ..Entry::default() };
    server.announce(key);
    Found::Held
}

/// A `keep_for` of `None` is for good.
pub(crate) fn deadline_after(start: Duration, keep_for: Option<Duration>) -> Duration {
    keep_for.map_or(Duration::MAX, |span| start + span)
}

pub(crate) fn snapshot(server: &mut Server, key: &RecordKey) -> Snapshot {
    Snapshot { holder: holder(server, key).map(|holder| holder.info()), record: entry(server, key).record.clone() }
}
