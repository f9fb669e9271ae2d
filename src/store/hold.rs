//! What a hold is, in any store.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::Token;
use crate::base::owner::Owner;

/// The name of this machine, which inspection shows beside each hold.
pub(crate) static HOST: LazyLock<String> = LazyLock::new(|| {
    let host = gethostname::gethostname();
    if host.is_empty() { "-".into() } else { host.to_string_lossy().into() }
});

/// The key of a lock: the client's prefix, and then the lock's name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    text: Box<str>,
    prefix_len: usize,
}

impl Key {
    pub(crate) fn new(prefix: &str, name: &str) -> Self {
        Self::of_parts(prefix, &[name])
    }

    pub(crate) fn of_parts(prefix: &str, name: &[&str]) -> Self {
        let mut text = String::with_capacity(prefix.len() + name.iter().map(|part| part.len()).sum::<usize>());
        text.extend([prefix].iter().chain(name).copied());
        Self { text: text.into(), prefix_len: prefix.len() }
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    pub(crate) fn prefix(&self) -> &str {
        &self.text[..self.prefix_len]
    }

    pub(crate) fn name(&self) -> &str {
        &self.text[self.prefix_len..]
    }
}

/// The kind of a hold, as Redis stores it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LockKind {
    /// A mutex, or one name of [`all`](crate::Client::all).
    Mutex,
    /// A reentrant lock.
    Reentrant,
    /// A reentrant lock that Redisson clients share.
    Redisson,
    /// The read side of a read-write lock.
    Read,
    /// The write side of a read-write lock.
    Write,
    /// Permits of a semaphore.
    Semaphore,
    /// Membership of a group lock.
    Group,
    /// A kind that a later version wrote. It counts as held.
    Unknown,
}

impl LockKind {
    /// The kind in one lower-case word.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Mutex => "mutex",
            Self::Reentrant => "reentrant",
            Self::Redisson => "redisson",
            Self::Read => "read",
            Self::Write => "write",
            Self::Semaphore => "semaphore",
            Self::Group => "group",
            Self::Unknown => "unknown",
        }
    }

    /// `None` unless this version can take a lock of that kind.
    pub(crate) fn parse(word: &str) -> Option<Self> {
        [Self::Mutex, Self::Reentrant, Self::Redisson, Self::Read, Self::Write, Self::Semaphore, Self::Group]
            .into_iter()
            .find(|kind| kind.as_str() == word)
    }

    pub(crate) fn is_exclusive(self) -> bool {
        self == Self::Mutex || self == Self::Write || self.has_owner()
    }

    pub(crate) fn has_owner(self) -> bool {
        matches!(self, Self::Reentrant | Self::Redisson)
    }

    /// Whether its waiters take entries in a queue in the store. A queue would starve Java's waiters for a Redisson lock.
    pub(crate) fn has_queue(self) -> bool {
        self != Self::Redisson
    }
}

impl fmt::Display for LockKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// What a hold asks of its lock. Holds of one kind and party share it, while
/// their weights stay within the limit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Role {
    pub(crate) kind: LockKind,
    /// The owner or the group, or the mark of a resizable semaphore. Readers share whatever their owners.
    pub(crate) party: Option<Arc<str>>,
    pub(crate) weight: u32,
    /// Zero is no limit.
    pub(crate) limit: u32,
    pub(crate) label: Option<Arc<str>>,
}

impl Role {
    /// The party of a resizable semaphore's holds.
    pub(crate) const RESIZABLE: &str = "resizable";

    pub(crate) fn new(kind: LockKind) -> Self {
        let limit = u32::from(matches!(kind, LockKind::Mutex | LockKind::Write));
        Self { kind, party: None, weight: 1, limit, label: None }
    }

    pub(crate) fn owned(kind: LockKind, owner: &Owner) -> Self {
        Self { party: Some(owner.as_str().into()), ..Self::new(kind) }
    }

    pub(crate) fn owner(&self) -> Option<&str> {
        self.party.as_deref().filter(|_| self.kind.has_owner() || self.kind == LockKind::Read)
    }

    pub(crate) fn owner_hash(&self) -> Option<OwnerHash> {
        self.owner().map(OwnerHash::of)
    }

    pub(crate) fn is_owned_read(&self) -> bool {
        self.kind == LockKind::Read && self.party.is_some()
    }

    /// Such holds share a semaphore whatever their limits, and each is granted within its own.
    pub(crate) fn is_resizable(&self) -> bool {
        self.kind == LockKind::Semaphore && self.party.is_some()
    }
}

/// A hash of an owner's text. It only decides whom to wake, so a collision does no harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct OwnerHash(u64);

impl OwnerHash {
    pub(crate) fn of(owner: &str) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one(owner))
    }
}

/// A hold, as a client asks for it.
#[derive(Clone, Debug)]
pub(crate) struct Hold {
    pub(crate) token: Token,
    pub(crate) role: Role,
    /// Asks waiters to cut the hold to this long once its client is no longer subscribed.
    pub(crate) disconnect_grace: Option<Duration>,
}

/// A hold, as it is read back from a store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct HoldInfo {
    pub(crate) token: Token,
    pub(crate) role: Role,
    pub(crate) process: u32,
    pub(crate) host: String,
}
