//! The records that recipes keep beside their locks. Each step is atomic, and safe to repeat.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::{HoldInfo, Key, Token};
use crate::base::error::{Error, ErrorKind};
use crate::base::fence::Fence;
use crate::base::limits::RESERVED;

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
        Error::new(ErrorKind::Protocol, format!("the record of {lock:?} is not in a format that this version reads"))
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
            Self::Submitted { result: body, .. } | Self::Fenced { value: body, .. } => body.as_ref(),
            Self::Claimed { .. } => None,
        }
    }
}

/// A record and the holder of its lock, at one moment.
#[derive(Clone)]
pub(crate) struct Snapshot {
    pub(crate) holder: Option<HoldInfo>,
    pub(crate) record: Option<Record>,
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

/// How large a value is asked for at first. A larger one takes a second request, which is given the time that it needs.
pub(crate) const FIRST_READ_BYTES: usize = 256 << 10;

/// What to add to the request timeout for a value of this size: a second for each whole 2 MiB.
pub(crate) fn extra_time_for(bytes: usize) -> Duration {
    Duration::from_secs((bytes >> 21) as u64)
}
