//! The recipes' records in memory. Each step does what its namesake under `lua/recipes` does.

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
    ClientId, Commit, Found, GuardId, Key, NewValue, OVERTAKEN, Peeked, Pending, Read, Record, RecordKey, RecordStore,
    ServerId, Snapshot, Stored, SubmissionResult, Tick, Token, Write, Written,
};

const TICKS_KEPT: usize = 1000;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// By the key of the recipe's lock.
#[derive(Default)]
pub(super) struct Records(HashMap<Box<str>, Entry>);

#[derive(Default)]
struct Entry {
    deadline: Duration,
    record: Option<Record>,
    /// For a cached value: until when nobody is to load it.
    failed_until: Duration,
    /// For a fenced value: the serial number of each client's latest write under the present fence.
    writers: BTreeMap<ClientId, u64>,
    /// For a job: the latest ticks in ms, each with its claim.
    ticks: BTreeMap<u128, Token>,
    /// The latest tick that was dropped. It and all before it count as taken.
    floor: Option<u128>,
}

impl Records {
    pub(super) fn has(&self, lock: &Key, now: Duration) -> bool {
        self.0.get(lock.as_str()).is_some_and(|entry| entry.deadline > now)
    }

    /// Drops what has expired, and says how many records are left.
    pub(super) fn expire(&mut self, now: Duration) -> usize {
        self.0.retain(|_, entry| entry.deadline > now);
        self.0.len()
    }
}

/// The live entry for `key`, or an empty one that counts as expired until its deadline is set.
fn entry<'a>(server: &'a mut Server, key: &RecordKey) -> &'a mut Entry {
    let now = server.now();
    let entry = server.records.0.entry(key.lock.as_str().into()).or_default();
    if entry.deadline <= now {
        *entry = Entry::default();
    }
    entry
}

fn holder<'a>(server: &'a mut Server, key: &RecordKey) -> Option<&'a mut Holder> {
    server.lock(&key.lock)?.holders.first_mut()
}

fn is_guard(holder: &Holder, guard: GuardId) -> bool {
    holder.hold.token == guard.token && holder.fence == guard.fence
}

/// Whether the loader holds its lock, and has not been overtaken.
fn may_store(server: &mut Server, key: &RecordKey, loader: GuardId) -> bool {
    holder(server, key)
        .is_some_and(|holder| is_guard(holder, loader) && holder.hold.role.label.as_deref() != Some(OVERTAKEN))
}

fn store(server: &mut Server, key: &RecordKey, record: Record, keep_for: Duration) -> Found {
    *entry(server, key) = Entry { deadline: server.now() + keep_for, record: Some(record), ..Entry::default() };
    server.announce(key);
    Found::Held
}

/// A `keep_for` of `None` is for good.
pub(super) fn deadline_after(start: Duration, keep_for: Option<Duration>) -> Duration {
    keep_for.map_or(Duration::MAX, |span| start + span)
}

fn no_commits() -> Error {
    Error::unsupported("a commit writes to Redis keys, which a store in memory does not have")
}

impl RecordStore for Connection {
    fn read(&self, key: &RecordKey, _max_bytes: usize) -> Pending<Read> {
        self.run(|server| {
            let (now, holder) = (server.now(), holder(server, key).map(|holder| holder.info()));
            let Entry { record, failed_until, .. } = entry(server, key);
            let (now_ms, has_failed) = (now.as_millis() as u64, *failed_until > now);
            Ok(Read::Whole(Snapshot { now_ms, holder, record: record.clone(), has_failed }))
        })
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

    fn forget(&self, key: &RecordKey, guard: GuardId) -> Pending<Found> {
        self.run(|server| {
            if !holder(server, key).is_some_and(|holder| is_guard(holder, guard)) {
                return Ok(Found::Gone);
            }
            server.records.0.remove(key.lock.as_str());
            Ok(Found::Held)
        })
    }

    fn store_result(&self, key: &RecordKey, result: &SubmissionResult) -> Pending<Stored> {
        self.run(|server| {
            if let Some(Record::Submitted { fingerprint, result: body }) = &entry(server, key).record {
                let is_same = **fingerprint == *result.fingerprint && body.is_some() == result.body.is_some();
                return Ok(if is_same { Stored::Yes } else { Stored::Refused });
            }
            if holder(server, key).is_some_and(|holder| !is_guard(holder, result.worker)) {
                return Ok(Stored::Refused);
            }
            let record =
                Record::Submitted { fingerprint: result.fingerprint.as_ref().into(), result: result.body.clone() };
            store(server, key, record, result.keep_for);
            Ok(Stored::Yes)
        })
    }

    fn probe(&self, _: &RecordKey, _: GuardId) -> Pending<Found> {
        self.run(|_| Ok(Found::Held))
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

    fn take_tick(&self, key: &RecordKey, tick: Duration, claim: Token, keep_for: Option<Duration>) -> Pending<Tick> {
        self.run(|server| {
            let (now, entry, tick_ms) = (server.now(), entry(server, key), tick.as_millis());
            if tick > now + DAY {
                return Ok(Tick::TooEarly);
            }
            if entry.floor >= Some(tick_ms) || *entry.ticks.entry(tick_ms).or_insert(claim) != claim {
                return Ok(Tick::Taken);
            }
            // The floor never passes the clock, or one replica with a fast clock could block ticks to come.
            while entry.ticks.len() > TICKS_KEPT
                && let Some(oldest) = entry.ticks.first_entry().filter(|oldest| *oldest.key() <= now.as_millis())
            {
                entry.floor = Some(oldest.remove_entry().0);
            }
            entry.deadline = entry.deadline.max(deadline_after(now.max(tick), keep_for));
            Ok(Tick::Won)
        })
    }

    fn check_commit<'a>(&'a self, _: &'a Key, _: &'a [Write]) -> BoxFuture<'a, Result<()>> {
        future::err(no_commits()).boxed()
    }

    fn commit(&self, _: &RecordKey, _: GuardId, _: &[Write], _: u64, _: Duration) -> Pending<Written<Commit>> {
        future::err(no_commits()).boxed()
    }
}
