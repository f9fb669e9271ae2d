//! The recipes' records in memory. Each step does what its namesake under `lua/recipes` does.

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{self, BoxFuture, FutureExt};

use super::connection::Connection;
use super::lock::Holder;
use super::server::Server;
use crate::base::encoding::millis_up;
use crate::base::error::{Error, Result};
use crate::base::fence::Fence;
use crate::store::{
    Backend, ClientId, Commit, Found, GuardId, Key, NewValue, OVERTAKEN, Peeked, Pending, Read, Record, RecordKey,
    RecordStore, ServerId, Snapshot, Token, Write, Written,
};

/// By the key of the recipe's lock.
#[derive(Default)]
pub(super) struct Records(HashMap<Box<str>, Entry>);

#[derive(Default)]
pub(crate) struct Entry {
    pub(crate) deadline: Duration,
    pub(crate) record: Option<Record>,
    /// For a claim: whose it is, and whether it has replaced the claim of work that was interrupted.
    pub(crate) claimant: Option<(Token, bool)>,
    /// For a cached value: until when nobody is to load it.
    failed_until: Duration,
    /// For a fenced value: the serial number of each client's latest write under the present fence.
    writers: BTreeMap<ClientId, u64>,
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

pub(crate) fn is_guard(holder: &Holder, guard: GuardId) -> bool {
    holder.hold.token == guard.token && holder.fence == guard.fence
}

/// Whether the loader holds its lock, and has not been overtaken.
fn may_store(server: &mut Server, key: &RecordKey, loader: GuardId) -> bool {
    holder(server, key)
        .is_some_and(|holder| is_guard(holder, loader) && holder.hold.role.label.as_deref() != Some(OVERTAKEN))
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

fn no_commits() -> Error {
    Error::unsupported("a commit writes to Redis keys, which a store in memory does not have")
}

pub(crate) fn snapshot(server: &mut Server, key: &RecordKey) -> Snapshot {
    let (now, holder) = (server.now(), holder(server, key).map(|holder| holder.info()));
    let Entry { record, failed_until, .. } = entry(server, key);
    Snapshot { now_ms: now.as_millis() as u64, holder, record: record.clone(), has_failed: *failed_until > now }
}

impl RecordStore for Connection {
    fn backend(&self) -> Backend<'_> {
        Backend::Memory(self)
    }

    fn read(&self, key: &RecordKey, _max_bytes: usize) -> Pending<Read> {
        self.run(|server| Ok(Read::Whole(snapshot(server, key))))
    }

    fn peek(&self, key: &RecordKey) -> BoxFuture<'static, Option<Peeked>> {
        self.peek_many(std::slice::from_ref(key)).map(|mut found| found.pop()?).boxed()
    }

    fn peek_many(&self, keys: &[RecordKey]) -> BoxFuture<'static, Vec<Option<Peeked>>> {
        let peeking = self.run(|server| {
            let now_ms = server.now().as_millis() as u64;
            Ok(keys.iter().map(|key| Some(Peeked { now_ms, record: entry(server, key).record.clone()? })).collect())
        });
        let count = keys.len();
        peeking.map(move |found| found.unwrap_or_else(|_| vec![None; count])).boxed()
    }

    fn server_of(&self, _: &RecordKey) -> ServerId {
        ServerId::default()
    }

    fn store_value(&self, key: &RecordKey, loader: GuardId, value: &NewValue) -> Pending<Found> {
        self.run(|server| {
            if !may_store(server, key, loader) {
                return Ok(Found::Gone);
            } else if value.recalls_copies {
                server.recall_copies(key);
            }
            let fresh_until_ms = server.now().as_millis() as u64 + millis_up(value.fresh_for);
            Ok(store(server, key, Record::Cached { value: value.body.clone(), fresh_until_ms }, value.keep_for))
        })
    }

    fn note_failure(&self, key: &RecordKey, loader: GuardId, span: Duration) -> Pending<Found> {
        self.run(|server| {
            if !may_store(server, key, loader) {
                return Ok(Found::Gone);
            }
            let (until, entry) = (server.now() + span, entry(server, key));
            entry.failed_until = until;
            if entry.record.is_none() {
                entry.deadline = until;
            }
            server.announce(key);
            Ok(Found::Held)
        })
    }

    fn invalidate(&self, key: &RecordKey) -> Pending<Found> {
        self.run(|server| {
            server.records.0.remove(key.lock.as_str());
            holder(server, key).into_iter().for_each(|loader| loader.hold.role.label = Some(OVERTAKEN.into()));
            server.recall_copies(key);
            Ok(Found::Held)
        })
    }

    fn stamp(
        &self,
        key: &RecordKey,
        fence: Fence,
        keep_for: Option<Duration>,
        write: Option<(Token, &Bytes)>,
    ) -> Pending<Written<Found>> {
        self.run(|server| {
            let (deadline, entry) = (deadline_after(server.now(), keep_for), entry(server, key));
            let (seen, mut value) = match entry.record.clone() {
                Some(Record::Fenced { fence, value }) => (Some(fence), value),
                _ => (None, None),
            };
            if seen > Some(fence) {
                return Ok(Written { outcome: Found::Gone, resent: false });
            }
            if seen != Some(fence) {
                entry.writers.clear();
            }
            if let Some((token, body)) =
                write.filter(|(token, _)| entry.writers.get(&token.client) < Some(&token.serial))
            {
                entry.writers.insert(token.client, token.serial);
                value = Some(body.clone());
            }
            (entry.record, entry.deadline) = (Some(Record::Fenced { fence, value }), entry.deadline.max(deadline));
            Ok(Written { outcome: Found::Held, resent: false })
        })
    }

    fn check_commit<'a>(&'a self, _: &'a Key, _: &'a [Write]) -> BoxFuture<'a, Result<()>> {
        future::err(no_commits()).boxed()
    }

    fn commit(&self, _: &RecordKey, _: GuardId, _: &[Write], _: u64, _: Duration) -> Pending<Written<Commit>> {
        future::err(no_commits()).boxed()
    }
}
