//! The records that recipes keep beside their locks. Each step is atomic, and safe to repeat.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::{Found, HoldInfo, Key, Pending, StockStore, Token};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::fence::Fence;
use crate::base::limits::RESERVED;

/// The label that an invalidation gives the lock of a load that is under way.
pub(crate) const OVERTAKEN: &str = "overtaken";

#[derive(Clone, Debug)]
pub(crate) struct RecordKey {
    /// The record is kept on the master of this lock.
    pub(crate) lock: Key,
    /// `<recipe>:<key>`
    pub(crate) name: Arc<str>,
}

impl RecordKey {
    pub(crate) fn new(prefix: &str, name: Arc<str>) -> Self {
        Self { lock: Key::of_parts(prefix, &[RESERVED, ":", &name]), name }
    }

    /// The name of the record that goes with a lock, if that is a recipe's.
    pub(crate) fn name_of(lock: &Key) -> Option<&str> {
        lock.name().strip_prefix(RESERVED)?.strip_prefix(':')
    }

    pub(crate) fn unreadable(&self) -> Error {
        Self::unreadable_named(&self.name)
    }

    pub(crate) fn unreadable_named(name: &str) -> Error {
        let lock = [RESERVED, ":", name].concat();
        Error::new(ErrorKind::Protocol, format!("the record of {lock:?} is not in format version 1"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Record {
    /// A cached value, or `None` for "not found". The time is the store's, in ms since 1970.
    Cached { value: Option<Bytes>, fresh_until_ms: u64 },
    /// A submission has run. `None` is a result that could not be kept.
    Submitted { fingerprint: Box<str>, result: Option<Bytes> },
    /// A fenced value, and the largest fence that it has seen. It is `None` until it is written.
    Fenced { fence: Fence, value: Option<Bytes> },
}

/// A record and the holder of its lock, at one moment.
#[derive(Clone)]
pub(crate) struct Snapshot {
    /// The store's clock, in ms since 1970.
    pub(crate) now_ms: u64,
    pub(crate) holder: Option<HoldInfo>,
    pub(crate) record: Option<Record>,
    /// A load of a cached value has failed, and its loader asked that nobody load yet.
    pub(crate) has_failed: bool,
}

/// A record, and a time on the store's clock no earlier than its reading, in ms since 1970.
#[derive(Clone)]
pub(crate) struct Peeked {
    pub(crate) now_ms: u64,
    pub(crate) record: Record,
}

/// Tells apart the servers that one client's records are on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ServerId(pub(crate) usize);

pub(crate) enum Read {
    Whole(Snapshot),
    /// The record's value has this many bytes, which is more than was asked for.
    TooLarge(usize),
}

/// One guard. A late copy of an acquire can give a token a second grant, so the fence counts too.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GuardId {
    pub(crate) token: Token,
    pub(crate) fence: Fence,
}

/// The answer to a write whose caller must know whether an earlier copy of it may have run.
pub(crate) struct Written<T> {
    pub(crate) outcome: T,
    pub(crate) resent: bool,
}

pub(crate) enum Tick {
    /// This claim has the tick, now or already.
    Won,
    Taken,
    /// It is more than a day ahead of the store's clock.
    TooEarly,
}

/// One write of a commit, by the name that `lua/recipes/lib/writes.lua` gives it.
#[derive(Clone)]
pub(crate) struct Write {
    pub(crate) op: &'static str,
    pub(crate) key: String,
    pub(crate) operands: [Bytes; 2],
}

pub(crate) enum Commit {
    /// The commit has run, now or already. It gave these sums, or this error.
    Ran(Result<Vec<i64>>),
    /// Its deadline had passed. This is the store's clock, in ms since 1970.
    Late(u64),
    /// The guard no longer holds the lock.
    Gone,
}

/// What to add to the request timeout for a value of this size: a second for each whole 2 MiB.
pub(crate) fn extra_time_for(bytes: usize) -> Duration {
    Duration::from_secs((bytes >> 21) as u64)
}

/// A step that answers [`Found`] gives `Held` if it was done, now or already. A `keep_for` of `None` is for good. Each
/// write but a load's counts only once the master's replicas have it.
pub(crate) trait RecordStore: StockStore {
    fn read(&self, key: &RecordKey, max_bytes: usize) -> Pending<Read>;

    /// Reads a record in the cheapest way, which gives up soon and does not work everywhere. So `None` means only that
    /// the caller must [`read`](Self::read) it.
    fn peek(&self, key: &RecordKey) -> BoxFuture<'static, Option<Peeked>>;

    fn peek_many(&self, keys: &[RecordKey]) -> BoxFuture<'static, Vec<Option<Peeked>>>;

    fn server_of(&self, key: &RecordKey) -> ServerId;

    /// Stores what was loaded and wakes the readers, unless the loader has lost its lock or was overtaken.
    fn store_value(&self, key: &RecordKey, loader: GuardId, value: &NewValue) -> Pending<Found>;

    /// Notes that nobody is to load for so long, on the same terms.
    fn note_failure(&self, key: &RecordKey, loader: GuardId, span: Duration) -> Pending<Found>;

    /// Removes a cached value and its local copies, and labels a load that is under way as [`OVERTAKEN`].
    fn invalidate(&self, key: &RecordKey) -> Pending<Found>;

    /// Removes the record of a submission, if the guard holds its lock.
    fn forget(&self, key: &RecordKey, guard: GuardId) -> Pending<Found>;

    /// Records that a submission has run and wakes its duplicates, unless another worker has taken over. A worker
    /// whose lease has just ended may still do so while the lock is free, since its effect has happened.
    fn store_result(&self, key: &RecordKey, result: &SubmissionResult) -> Pending<Stored>;

    /// Finds out whether the store takes small writes to this record. It changes nothing.
    fn probe(&self, key: &RecordKey, worker: GuardId) -> Pending<Found>;

    /// Stamps a value with a fence, and perhaps writes it, unless it has seen a larger fence. The token orders one
    /// client's writes under one fence, so that a late copy cannot undo a later write.
    fn stamp(
        &self,
        key: &RecordKey,
        fence: Fence,
        keep_for: Option<Duration>,
        write: Option<(Token, &Bytes)>,
    ) -> Pending<Written<Found>>;

    /// Gives one tick of a job, named by its time since 1970, to the first claim.
    fn take_tick(&self, key: &RecordKey, tick: Duration, claim: Token, keep_for: Option<Duration>) -> Pending<Tick>;

    /// Fails unless a commit under `lock` can make these writes.
    fn check_commit<'a>(&'a self, lock: &'a Key, writes: &'a [Write]) -> BoxFuture<'a, Result<()>>;

    /// Makes the writes if the guard holds and the store's clock has not passed the deadline. The receipt, at `key`,
    /// outlasts the deadline by `window`, so a repeat either finds it or is too late.
    fn commit(
        &self,
        key: &RecordKey,
        guard: GuardId,
        writes: &[Write],
        deadline_ms: u64,
        window: Duration,
    ) -> Pending<Written<Commit>>;
}

pub(crate) struct NewValue {
    /// `None` is "not found".
    pub(crate) body: Option<Bytes>,
    pub(crate) fresh_for: Duration,
    pub(crate) keep_for: Duration,
    /// It replaces a value that may still be fresh, so clients must drop their local copies.
    pub(crate) recalls_copies: bool,
}

pub(crate) struct SubmissionResult {
    pub(crate) worker: GuardId,
    pub(crate) fingerprint: Arc<str>,
    /// `None` records only that the work has run.
    pub(crate) body: Option<Bytes>,
    pub(crate) keep_for: Duration,
    /// This is the first try, and the store may release the lock in the same step.
    pub(crate) may_release: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stored {
    /// Now or already.
    Yes,
    AndReleased,
    /// Another worker has taken over, or another result is recorded.
    Refused,
}
