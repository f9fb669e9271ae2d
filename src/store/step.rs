//! The atomic steps that a master runs on one lock, and what it answers. Each step is safe to repeat.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{ClientId, Hold, HoldInfo, LockKind, OwnerHash, Token};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::fence::Fence;

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Acquire(Acquire),
    Renew(Renew),
    Transfer(Transfer),
    Release(Release),
    /// Records the fence that a Redlock client chose among its masters' answers, if the token holds.
    StoreFence(Token, Grant),
    /// Gives a Redlock master a copy of a hold that a majority has just confirmed. The id is that of the one run of the
    /// master that may take it.
    Restore(Restore, Arc<str>),
    /// Renews a hold, and during the grace of a new run of the master puts it back if it is missing.
    Reclaim(Restore),
    /// Starts the grace of holders that have disconnected, as a waiter would.
    LookAhead,
    /// Lists up to so many holders, and as many waiters.
    Inspect(usize),
    Report(Report),
    /// Gives a hold another label.
    Relabel(Token, Option<Arc<str>>),
    Monitor(Monitor),
}

impl Step {
    /// The same step, with each lease that it asks for longer by `extra`.
    pub(crate) fn lengthened(&self, extra: Duration) -> Self {
        let mut step = self.clone();
        match &mut step {
            Self::Acquire(Acquire { ttl, if_busy, .. }) => {
                *ttl += extra;
                if let IfBusy::Queue(entry) = if_busy {
                    entry.lease += extra;
                }
            }
            Self::Renew(Renew { ttl, .. })
            | Self::Transfer(Transfer { ttl, .. })
            | Self::Release(Release::Linger(Transfer { ttl, .. }))
            | Self::Reclaim(Restore { ttl, .. }) => *ttl += extra,
            _ => {}
        }
        step
    }
}

/// Takes the lock, or an entry in its queue. A repeat finds the same grant, or refreshes the same entry.
#[derive(Clone, Debug)]
pub(crate) struct Acquire {
    pub(crate) hold: Hold,
    pub(crate) ttl: Duration,
    /// How many fences to reserve, for local hand-overs.
    pub(crate) fence_count: u32,
    /// The fence that a Redlock client would like every master to issue, or zero.
    pub(crate) proposed_fence: u64,
    pub(crate) if_busy: IfBusy,
    /// No request has been made with this token before.
    pub(crate) is_first: bool,
    /// To lose the hold does no harm, so a server that may evict any key will do.
    pub(crate) is_expendable: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum IfBusy {
    GiveUp,
    /// The caller waits for a Redisson lock, which has no queue, and will ask again.
    Poll,
    Queue(QueueEntry),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct QueueEntry {
    /// How long the entry lasts unless it is refreshed.
    pub(crate) lease: Duration,
    /// For how many microseconds the waiter had waited when it sent this request. A grant message echoes it.
    pub(crate) stamp: u64,
    pub(crate) waiting_since: Instant,
    pub(crate) order: Order,
}

/// Where a new entry goes in the queue, and how it is served.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Order {
    /// Behind all of at least this priority. The lock is handed to it in its turn.
    Priority(i32),
    /// The same, but ahead of all others.
    First,
    /// By this time of day in microseconds, so that all Redlock masters agree. In its turn it is only woken.
    Since(u64),
    /// At a place that a [`Report`] has reserved. The lock is handed to it in its turn.
    Reserved(u64),
}

/// Says how many tasks of a client wait for a lock without an entry in its queue.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Report {
    pub(crate) client: ClientId,
    pub(crate) waiting: usize,
    pub(crate) longest_wait: Duration,
    /// How long the count lasts unless it is reported again.
    pub(crate) lease: Duration,
    pub(crate) reserve: Option<Places>,
}

/// Places at the end of a priority's waiters. Nobody waits for a place that is not filled.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Places {
    pub(crate) priority: i32,
    pub(crate) count: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Reported {
    /// The places of the reservation are this one and those that follow it.
    pub(crate) first_place: Option<u64>,
    /// Who holds the lock, if it is reentrant.
    pub(crate) owner: Option<OwnerHash>,
}

/// Asks whether anybody waits for a lock. If nobody does, the holder is sent [`Message::Wanted`] when that changes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Monitor {
    pub(crate) token: Token,
    /// For how long the message is to be sent. Zero stops it.
    pub(crate) lease: Duration,
    /// The client keeps the lock between its uses, so it is also told of a call that only tries.
    pub(crate) retains: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Monitored {
    Wanted,
    /// Nobody waits, and nobody has asked since the last request.
    Quiet,
    /// Nobody waits, but the holder was not being monitored. If it had been, a message has been sent.
    Began,
    /// The token does not hold, or has asked to stop.
    Gone,
}

/// Makes a hold last at least `ttl` from now. It never shortens or recreates one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Renew {
    pub(crate) kind: LockKind,
    pub(crate) token: Token,
    pub(crate) ttl: Duration,
}

/// Replaces a hold with another that has the same fence.
#[derive(Clone, Debug)]
pub(crate) struct Transfer {
    pub(crate) from: Token,
    /// A late copy of an acquire can give `from` a second grant. One with a larger fence than this is not moved.
    pub(crate) max_fence: Option<Fence>,
    pub(crate) to: Hold,
    pub(crate) ttl: Duration,
    pub(crate) purpose: TransferPurpose,
}

/// Why a hold is replaced, which decides what happens during a server's grace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TransferPurpose {
    /// A guard is detached or downgraded.
    Conversion,
    /// The old token is a ticket's. A snapshot may have brought back one that is spent, so this waits out a grace.
    Resumption,
    /// A guard is released before its minimum hold. Nobody else has had the lock during a grace, so this succeeds then.
    Release,
}

/// The ways to end a hold, or part of one. Each then serves the queue.
#[derive(Clone, Debug)]
pub(crate) enum Release {
    /// Gives up whatever the token has: a hold, or an entry in the queue.
    Token(LockKind, Token),
    /// Gives up the hold of an attempt that fell short, but keeps its entry.
    Undo(Token),
    /// Gives back all but so many of a hold's permits.
    AllBut(Token, u32),
    /// Leaves the lock taken for the rest of `min_hold`, under a token that nobody has.
    Linger(Transfer),
    /// Ends every hold, provided that this token is still one of them. A repeat therefore spares the next holder.
    Force(Token),
    /// The same for a lock that this owner holds through Redisson.
    ForceRedisson(String),
}

/// A hold that its holder puts back on a master that lacks it.
#[derive(Clone, Debug)]
pub(crate) struct Restore {
    pub(crate) hold: Hold,
    pub(crate) ttl: Duration,
    pub(crate) grant: Grant,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Reply {
    Connected,
    Acquired(Acquired),
    Found(Found),
    Listing(Listing),
    Reported(Reported),
    Monitored(Monitored),
    /// The master is in the grace of a new run, of which so much is left. It has done nothing but refresh an entry.
    Postponed(Duration),
    /// The hold that was to be renewed is missing, but the master is in its grace.
    Reclaimable,
}

impl Reply {
    pub(crate) fn acquired(self) -> Result<Acquired> {
        if let Self::Acquired(acquired) = self { Ok(acquired) } else { Err(self.misplaced()) }
    }

    pub(crate) fn found(self) -> Result<Found> {
        if let Self::Found(found) = self { Ok(found) } else { Err(self.misplaced()) }
    }

    pub(crate) fn listing(self) -> Result<Listing> {
        if let Self::Listing(listing) = self { Ok(listing) } else { Err(self.misplaced()) }
    }

    pub(crate) fn reported(self) -> Result<Reported> {
        if let Self::Reported(reported) = self { Ok(reported) } else { Err(self.misplaced()) }
    }

    pub(crate) fn monitored(self) -> Result<Monitored> {
        if let Self::Monitored(monitored) = self { Ok(monitored) } else { Err(self.misplaced()) }
    }

    /// The error for a reply that is not the step's own.
    fn misplaced(self) -> Error {
        match self {
            Self::Postponed(span) => Error::postponed(span),
            _ => Error::new(ErrorKind::Protocol, format!("the store gave the reply of another step: {self:?}")),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Acquired {
    Granted(Grant),
    Busy(Busy),
    /// The semaphore is in use with another limit.
    Conflict {
        limit: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Grant {
    pub(crate) fence: Fence,
    /// How many numbers, from `fence` on, are the holder's to use.
    pub(crate) fence_count: u32,
}

impl Grant {
    /// The last number that is reserved.
    pub(crate) fn last(self) -> Fence {
        self.fence.plus(self.fence_count - 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Busy {
    /// When an expiry may change the answer.
    pub(crate) expires_in: Option<Duration>,
    /// How many entries are ahead of the caller's. For a Redisson lock, how many other clients are known to wait.
    pub(crate) ahead: u32,
    /// The key is not ours, so no message will tell of its release.
    pub(crate) foreign: bool,
    /// Who holds a Redisson lock, for a waiter that does not queue.
    pub(crate) owner: Option<OwnerHash>,
}

/// Whether the token that a step named held the lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Found {
    Held,
    Gone,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Listing {
    pub(crate) foreign: Option<ForeignKey>,
    pub(crate) holders: Vec<ListedHolder>,
    pub(crate) waiters: Vec<ListedWaiter>,
    /// How many more wait, by their clients' [reports](Report).
    pub(crate) unlisted: usize,
    /// The longest wait that a client has reported.
    pub(crate) unlisted_wait: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ForeignKey {
    pub(crate) key_type: String,
    pub(crate) left: Option<Duration>,
    /// If it is a lock of Redisson's: each owner, and how many holds it has.
    pub(crate) redisson: Vec<(String, u32)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ListedHolder {
    pub(crate) left: Duration,
    pub(crate) fence: Fence,
    pub(crate) hold: HoldInfo,
    pub(crate) retains: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ListedWaiter {
    pub(crate) stamp: u64,
    pub(crate) priority: i32,
    pub(crate) hold: HoldInfo,
}

/// What a master tells one client. Any message may be lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Message {
    /// The lock is the waiter's until its queue entry would have ended. `stamp` names the request that set that time.
    Grant { token: Token, grant: Grant, stamp: u64 },
    /// The waiter should ask again now.
    Wake { token: Token },
    /// Somebody else waits for the lock that this token holds.
    Wanted { token: Token },
    /// Somebody who does not wait has tried or forced the lock that this token retains.
    Recall { token: Token },
}

impl Message {
    pub(crate) fn token(self) -> Token {
        let (Self::Grant { token, .. } | Self::Wake { token } | Self::Wanted { token } | Self::Recall { token }) = self;
        token
    }
}
