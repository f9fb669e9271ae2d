//! The records that recipes keep beside their locks. Each step is atomic, and safe to repeat.

use std::sync::Arc;
use std::time::Duration;

use super::{Key, Token};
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

/// Tells apart the servers that one client's records are on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ServerId(pub(crate) usize);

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
