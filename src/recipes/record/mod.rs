//! The records of submissions and of fenced values, which have one layout and are read by one step.

pub(crate) mod steps;

use bytes::Bytes;

use crate::base::fence::Fence;
use crate::store::HoldInfo;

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

pub(crate) enum Read {
    Whole(Snapshot),
    /// The record's value has this many bytes, which is more than was asked for.
    TooLarge(usize),
}
