//! Finds owners that wait for each other's locks.

mod search;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, StreamExt, TryStreamExt};

use self::search::cycles;
use super::client::Client;
use super::inspect::{Holder, INSPECTED_AT_ONCE, MAX_LISTED, holder};
use crate::base::error::Result;
use crate::engine::inspect::{listing, names, visible_key};
use crate::store::{HoldInfo, Listing, Token};

/// Locks are read one after another, so one look can show a cycle that never existed at one moment. One that is still there
/// after this pause, with the same holds and the same waiters, did.
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);

/// Owners that each wait for a lock that the next one holds. See [`Client::deadlocks`].
///
/// Its `Display` is one line, with names and owners quoted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Deadlock {
    /// At least two. The holder in each is the waiter in the next, and that in the last is the waiter in the first. The
    /// first has the youngest hold.
    pub cycle: Vec<Blocked>,
}

/// One owner's wait for another's lock.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Blocked {
    /// The [`Owner`](crate::Owner) that waits.
    pub owner: String,
    /// The lock that it waits for.
    pub waits_for: String,
    /// Who holds that. Its `party` is the other owner.
    pub holder: Holder,
}

impl Deadlock {
    /// The name of the youngest hold. To [force](Client::force_release) that one undoes the least work.
    #[must_use]
    pub fn youngest(&self) -> &str {
        self.cycle.first().map_or("", |blocked| &blocked.waits_for)
    }
}

impl fmt::Display for Deadlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.cycle.iter().map(Blocked::to_string)).join("; "))
    }
}

impl fmt::Display for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { owner, waits_for: name, holder: Holder { party, process, host, .. } } = self;
        let other = party.as_deref().unwrap_or_default();
        write!(f, "{owner:?} waits for {name:?}, which {other:?} holds in process {process} on {host:?}")
    }
}

#[derive(Clone)]
struct Wait {
    blocked: Blocked,
    waiter: Token,
}

impl Wait {
    fn holder(&self) -> &str {
        self.blocked.holder.party.as_deref().unwrap_or_default()
    }

    fn is_unchanged(&self, later: &Self) -> bool {
        let (this, that) = (&self.blocked, &later.blocked);
        (self.waiter, &this.waits_for, this.holder.fence) == (later.waiter, &that.waits_for, that.holder.fence)
    }
}

impl Client {
    /// Finds [`Owner`](crate::Owner)s that wait for each other's locks, in any processes, and confirms each cycle by a
    /// second look. Forcing the [youngest](Deadlock::youngest) hold of each breaks them all. It goes through every lock, as
    /// [`list`](Self::list) does. Cancelling it has no effect.
    ///
    /// It traces [reentrant](Self::reentrant) locks, which include an owner's write side and `all` with an owner. **A guard
    /// with no owner cannot be traced**, since nothing says who else it works for. Nor can a reader, a waiter for a
    /// `redisson` lock, or one of a crowd that has no place in the queue yet. To take several names with
    /// [`all`](Self::all) avoids the problem.
    ///
    /// A cycle ends by itself if one of its waits has a deadline, or if an owner has another task that will release.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// for deadlock in client.deadlocks().await? {
    ///     eprintln!("{deadlock}; forcing {:?}", deadlock.youngest());
    ///     client.force_release(deadlock.youngest()).await?;
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Only [those of any request](crate::Client#errors).
    pub async fn deadlocks(&self) -> Result<Vec<Deadlock>> {
        self.find_deadlocks(names(self.engine(), "*").await?).await
    }

    /// Finds the deadlocks among the locks that have these names.
    pub(crate) async fn find_deadlocks(&self, names: BTreeSet<String>) -> Result<Vec<Deadlock>> {
        let first = self.waits_for(names).await?;
        if cycles(first.clone()).is_empty() {
            return Ok(Vec::new());
        }
        tokio::time::sleep(BETWEEN_LOOKS).await;
        let mut second = self.waits_for(first.iter().map(|wait| wait.blocked.waits_for.clone()).collect()).await?;
        let first: BTreeMap<_, _> = first.iter().map(|wait| (wait.waiter, wait)).collect();
        second.retain(|wait| first.get(&wait.waiter).is_some_and(|earlier| earlier.is_unchanged(wait)));
        Ok(cycles(second))
    }

    async fn waits_for(&self, names: BTreeSet<String>) -> Result<Vec<Wait>> {
        let engine = self.engine().clone();
        let read = move |name: String| {
            let (engine, key) = (engine.clone(), visible_key(&engine, &name).ok()?);
            Some(async move { Ok(waits_in(&name, listing(&engine, &key, MAX_LISTED).await?)) })
        };
        stream::iter(names.into_iter().filter_map(read)).buffered(INSPECTED_AT_ONCE).boxed().try_concat().await
    }
}

fn owner_of(hold: &HoldInfo) -> Option<&Arc<str>> {
    hold.role.party.as_ref().filter(|_| hold.role.kind.has_owner())
}

fn waits_in(name: &str, Listing { holders, waiters, .. }: Listing) -> Vec<Wait> {
    let Some(held) = holders.into_iter().find(|held| owner_of(&held.hold).is_some()) else {
        return Vec::new();
    };
    let others = waiters.iter().filter(|waiter| owner_of(&waiter.hold) != owner_of(&held.hold));
    let wait = |hold: &HoldInfo| {
        let blocked =
            Blocked { owner: owner_of(hold)?.to_string(), waits_for: name.into(), holder: holder(held.clone()) };
        Some(Wait { blocked, waiter: hold.token.waiter_id() })
    };
    others.filter_map(|waiter| wait(&waiter.hold)).collect()
}
