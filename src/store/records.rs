//! The records that recipes keep beside their locks. Each step is atomic, and safe to repeat.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::{Backend, Found, HoldInfo, Key, Pending, Token};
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

    pub(crate) fn unreadable(&self) -> Error {
        Self::unreadable_named(&self.name)
    }

    pub(crate) fn unreadable_named(name: &str) -> Error {
        let lock = [RESERVED, ":", name].concat();
        Error::new(ErrorKind::Protocol, format!("the record of {lock:?} is not in format version 1"))
    }
}

/// The SHA-256 of what was submitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fingerprint(pub(crate) [u8; 32]);

impl Fingerprint {
    pub(crate) fn from_hex(digits: &str) -> Option<Self> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(digits, &mut bytes).ok().map(|()| Self(bytes))
    }

    pub(crate) fn to_hex(self) -> String {
        hex::encode(self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Record {
    /// A cached value, or `None` for "not found". The time is the store's, in ms since 1970.
    Cached { value: Option<Bytes>, fresh_until_ms: u64 },
    /// The work of a submission has begun. It is still running if the lock is held, and otherwise it was interrupted.
    Claimed { fingerprint: Fingerprint },
    /// A submission has run. `None` is a result that could not be kept.
    Submitted { fingerprint: Fingerprint, result: Option<Bytes> },
    /// A fenced value, and the largest fence that it has seen. It is `None` until it is written.
    Fenced { fence: Fence, value: Option<Bytes> },
}

impl Record {
    pub(crate) fn body(&self) -> Option<&Bytes> {
        match self {
            Self::Cached { value: body, .. }
            | Self::Submitted { result: body, .. }
            | Self::Fenced { value: body, .. } => body.as_ref(),
            Self::Claimed { .. } => None,
        }
    }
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
pub(crate) trait RecordStore: Send + Sync {
    fn backend(&self) -> Backend<'_>;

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

    /// Stamps a value with a fence, and perhaps writes it, unless it has seen a larger fence. The token orders one
    /// client's writes under one fence, so that a late copy cannot undo a later write.
    fn stamp(
        &self,
        key: &RecordKey,
        fence: Fence,
        keep_for: Option<Duration>,
        write: Option<(Token, &Bytes)>,
    ) -> Pending<Written<Found>>;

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
