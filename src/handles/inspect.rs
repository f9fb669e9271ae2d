//! Who holds a lock, and who waits for it: see [`Client::inspect`].
//!
//! These are snapshots for people and dashboards. They may be out of date by
//! the time that they are read, so never use one in place of taking the lock.

use std::time::{Duration, SystemTime};

use futures_util::future::TryFutureExt;
use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};

use super::client::Client;
pub use super::deadlocks::{Blocked, Deadlock};
use crate::base::error::Result;
use crate::base::fence::Fence;
use crate::base::limits;
use crate::engine::inspect::{force_release, listing, names, visible_key};
pub use crate::store::LockKind;
use crate::store::{ForeignKey, HoldInfo, Key, ListedHolder, ListedWaiter, Listing, Role};

pub(super) const MAX_LISTED: usize = 10_000;
pub(super) const INSPECTED_AT_ONCE: usize = 64;

/// The state of one name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Status {
    /// The name, without the prefix.
    pub name: String,
    /// Up to 10,000 holders, oldest first. The holds of one owner count as one.
    pub holders: Vec<Holder>,
    /// Up to 10,000 places in the queue, next first. The tasks of one client that pass a mutex among themselves have
    /// one place, and of a crowd of its tasks only the first few have any.
    pub waiters: Vec<Waiter>,
    /// How many tasks wait, with or without a place. It is at most a [waiter lease](crate::Builder::waiter_lease) old.
    pub waiting: usize,
    /// How long the longest of them had waited when its client last told Redis, which it does at a third of the waiter
    /// lease.
    pub longest_wait: Duration,
    /// Set if the key holds something else, such as another library's lock.
    pub foreign: Option<Foreign>,
}

/// One holder of a lock.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Holder {
    /// What it holds.
    pub kind: LockKind,
    /// The owner of a reentrant lock, or the group of a group lock.
    pub party: Option<String>,
    /// Its host name.
    pub host: String,
    /// Its process id.
    pub process: u32,
    /// Its [label](crate::Lock::label), or nothing.
    pub label: String,
    /// When it was granted, by the server's clock.
    pub since: SystemTime,
    /// How long it lasts unless it is renewed.
    pub time_left: Duration,
    /// Its depth of re-entry, or its permits; otherwise 1.
    pub count: u32,
    /// The limit of a semaphore.
    pub limit: Option<u32>,
    /// The fence of an exclusive hold. If the client has since passed the lock
    /// among its own tasks, the present guard's is up to 63 higher, or 999 if it retains the lock.
    pub fence: Option<Fence>,
    /// Its client [keeps the lock between uses](crate::Lock::retain_for), so it may be idle.
    pub retains: bool,
}

/// One place in a lock's queue.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Waiter {
    /// What it waits for.
    pub kind: LockKind,
    /// The owner of a reentrant lock, or the group of a group lock.
    pub party: Option<String>,
    /// Its host name.
    pub host: String,
    /// Its process id.
    pub process: u32,
    /// Its [label](crate::Lock::label), or nothing.
    pub label: String,
    /// The permits that it wants; otherwise 1.
    pub count: u32,
    /// Its [priority](crate::Lock::priority).
    pub priority: i32,
}

/// A key that redlatch did not write. It counts as held, and is never touched.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Foreign {
    /// Its Redis type, such as `string`.
    pub key_type: String,
    /// `None` if it never expires.
    pub time_left: Option<Duration>,
    /// If it is a lock that Java holds through Redisson, its holders. Otherwise none.
    pub redisson: Vec<RedissonHolder>,
}

/// A Java thread that holds a lock through Redisson.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct RedissonHolder {
    /// `<client id>:<thread id>`, with `:write` for the write side of a read-write lock.
    pub owner: String,
    /// Its depth of re-entry.
    pub count: u32,
}

impl Client {
    /// Who holds `name` and who waits for it. Cancelling it has no effect.
    ///
    /// A lock with over 128 holders or waiters is read in pages, so those that come or go meanwhile may be missed.
    ///
    /// The lock of a [recipe](crate::recipes) is named `__redlatch:<recipe>:<key>`, as in
    /// `__redlatch:cache:product:42`. It can be inspected, listed and forced like any other.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// for holder in client.inspect("stock:42").await?.holders {
    ///     println!("process {} on {:?}", holder.process, holder.host);
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Only [those of any request](crate::Client#errors).
    pub async fn inspect(&self, name: impl AsRef<str>) -> Result<Status> {
        let key = visible_key(self.engine(), name.as_ref())?;
        self.status(key).await
    }

    /// The held locks whose names match a Redis glob pattern, in order of name,
    /// from every shard. Keys that are not redlatch's are left out. It uses
    /// SCAN, so it takes time in proportion to the whole database. Cancelling
    /// it has no effect.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// println!("{} items are being sold", client.list("stock:*").await?.len());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Only [those of any request](crate::Client#errors).
    pub async fn list(&self, pattern: impl AsRef<str>) -> Result<Vec<Status>> {
        self.list_stream(pattern.as_ref()).try_collect().await
    }

    /// The same locks as [`list`](Self::list) gives, one at a time. Only their names are all in memory at once.
    ///
    /// ```
    /// use futures_util::TryStreamExt;
    ///
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// let mut locks = client.list_stream("stock:*");
    /// while let Some(lock) = locks.try_next().await? {
    ///     println!("{} has {} waiting", lock.name, lock.waiting);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn list_stream(&self, pattern: &str) -> impl Stream<Item = Result<Status>> + Send + Unpin + 'static + use<> {
        let (client, pattern) = (self.clone(), pattern.to_owned());
        let statuses = async move {
            limits::check_bytes("pattern", &pattern, 1..=2 * limits::NAME_BYTES.end())?;
            let names = names(client.engine(), &pattern).await?;
            let status = move |name: String| {
                let (client, key) = (client.clone(), visible_key(client.engine(), &name).ok()?);
                Some(async move { client.status(key).await })
            };
            Ok(stream::iter(names.into_iter().filter_map(status)).buffered(INSPECTED_AT_ONCE))
        };
        statuses.try_flatten_stream().try_filter(|status| std::future::ready(!status.holders.is_empty())).boxed()
    }

    /// Takes a lock from all its holders and serves the next waiter. Returns
    /// false if it was free.
    ///
    /// The holders learn of it only at their next renewal, so until then two
    /// may believe that they hold: only fences keep them apart. For up to 50 ms the
    /// old holder's client may also pass the lock among its tasks, under fences that
    /// are all smaller than the next holder's. If this is cancelled, the lock may or may not have been released.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// let was_held = client.force_release("stuck-job").await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Conflict`](crate::ErrorKind::Conflict) if the key is not a lock, which is then left alone, and
    /// [those of any request](crate::Client#errors).
    pub async fn force_release(&self, name: impl AsRef<str>) -> Result<bool> {
        let key = visible_key(self.engine(), name.as_ref())?;
        force_release(self.engine(), &key, false).await
    }

    /// Like [`force_release`](Self::force_release), but it also frees a lock that
    /// Java holds through Redisson, and wakes Java's waiters.
    ///
    /// Java's holder is not told, and has no fence. Its holds have no token either, so if
    /// the request has to be sent again, it can also end the same thread's next hold.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// let was_held = client.force_release_redisson("invoice").await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`force_release`](Self::force_release).
    pub async fn force_release_redisson(&self, name: impl AsRef<str>) -> Result<bool> {
        let key = visible_key(self.engine(), name.as_ref())?;
        force_release(self.engine(), &key, true).await
    }

    async fn status(&self, key: Key) -> Result<Status> {
        let Listing { foreign, mut holders, waiters, unlisted, unlisted_wait } =
            listing(self.engine(), &key, MAX_LISTED).await?;
        holders.sort_by_key(|holder| (holder.fence, holder.hold.token.serial));
        let mut holders: Vec<Holder> = holders.into_iter().map(holder).collect();
        holders.dedup_by(|later, first| {
            let reentry = first.kind.has_owner() && later.party == first.party;
            if reentry {
                (first.count, first.time_left) = (first.count + 1, first.time_left.max(later.time_left));
            }
            reentry
        });
        Ok(Status {
            name: key.name().into(),
            holders,
            waiting: waiters.len() + unlisted,
            longest_wait: waiters
                .iter()
                .map(|waiter| Duration::from_micros(waiter.stamp))
                .fold(unlisted_wait, Duration::max),
            waiters: waiters.into_iter().map(waiter).collect(),
            foreign: foreign.map(foreign_key),
        })
    }
}

fn foreign_key(ForeignKey { key_type, left, mut redisson }: ForeignKey) -> Foreign {
    redisson.sort();
    let redisson = redisson.into_iter().map(|(owner, count)| RedissonHolder { owner, count }).collect();
    Foreign { key_type, time_left: left, redisson }
}

fn party(role: &Role) -> Option<String> {
    role.party.as_deref().filter(|_| !role.is_resizable()).map(String::from)
}

pub(super) fn holder(
    ListedHolder { left, fence, hold: HoldInfo { role, process, host, .. }, retains }: ListedHolder,
) -> Holder {
    Holder {
        kind: role.kind,
        party: party(&role),
        host,
        process,
        label: role.label.as_deref().unwrap_or_default().into(),
        // A fence is the server's time in microseconds, or very little more.
        since: SystemTime::UNIX_EPOCH + Duration::from_micros(fence.get()),
        time_left: left,
        count: role.weight,
        limit: (role.kind == LockKind::Semaphore).then_some(role.limit),
        fence: role.kind.is_exclusive().then_some(fence),
        retains,
    }
}

fn waiter(ListedWaiter { priority, hold: HoldInfo { role, process, host, .. }, .. }: ListedWaiter) -> Waiter {
    Waiter {
        kind: role.kind,
        party: party(&role),
        host,
        process,
        label: role.label.as_deref().unwrap_or_default().into(),
        count: role.weight,
        priority,
    }
}
