use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::FutureExt;
use tracing::Instrument;

use super::client::Client;
use super::guard::Guard;
use super::kind::{Exclusive, Kind, Multi, Permits};
use super::members::Members;
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::base::owner::Owner;
use crate::base::telemetry::TimedCall;
use crate::engine::acquire::{self, HandOver};
use crate::engine::{Engine, MaxWaiters, Options, RawGuard, Spec, Wait};
use crate::store::{LockKind, Role};

#[derive(Clone, Debug)]
pub(crate) enum Names {
    One(Arc<str>),
    /// Sorted, and different.
    All(Arc<[Box<str>]>),
}

/// A lock that can be taken: a name, a [kind](crate::kind) and options.
///
/// A handle is cheap, holds nothing, and can be kept, cloned and taken any
/// number of times. Clones exclude each other like anyone else.
///
/// # Cancellation
///
/// The futures of [`lock`](Self::lock), [`try_lock`](Self::try_lock) and
/// [`try_lock_for`](Self::try_lock_for) are `Send + 'static`, and may be dropped
/// at any time. That gives up the place in the queue, and releases a grant that
/// was on its way.
///
/// A future that is kept but no longer polled, as after `select!` on `&mut`, does
/// the same within one [waiter lease](crate::Builder::waiter_lease) of holding
/// anyone up. If it is polled later, it asks again from the back of the queue.
#[derive(Clone, Debug)]
#[must_use = "a handle holds nothing until it is locked"]
pub struct Lock<K: Kind = Exclusive> {
    client: Client,
    names: Names,
    role: Role,
    options: Options,
    max_waiters: MaxWaiters,
    kind: PhantomData<K>,
}

impl<K: Kind> Lock<K> {
    pub(crate) fn new(client: Client, names: Names, role: Role) -> Self {
        Self { client, names, role, options: Options::default(), max_waiters: MaxWaiters::default(), kind: PhantomData }
    }

    /// How long the lock outlasts a holder that dies: 50 ms to 30 days. It is
    /// renewed at a third of this. The default is the [client's](crate::Builder::ttl).
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.options.ttl = Some(ttl);
        self
    }

    /// With `false` the lease ends after one TTL, unless it is [extended](Guard::extend_to).
    pub fn renew(mut self, renew: bool) -> Self {
        self.options.renew = renew;
        self
    }

    /// Up to 256 bytes of text that [inspection](Client::inspect) shows.
    pub fn label(mut self, label: impl AsRef<str>) -> Self {
        self.role.label = Some(label.as_ref()).filter(|label| !label.is_empty()).map(Arc::from);
        self
    }

    /// Strict order of arrival, across tasks and processes.
    ///
    /// Otherwise the tasks of one client pass a lock among themselves, for up to 64 turns or 10 ms (up to 50 ms where
    /// Redis is far away), before the next client has it; that is much faster. They always do so with a mutex, and in
    /// a crowd also with a read-write lock or a semaphore. The other kinds are always served in order. Not on Redlock.
    pub fn fair(mut self) -> Self {
        self.options.fair = true;
        self
    }

    /// Waiters with a higher priority go first, and can starve those with a
    /// lower one: -1,000 to 1,000. The default is 0. Not on Redlock.
    pub fn priority(mut self, priority: i32) -> Self {
        self.options.priority = priority;
        self
    }

    /// Fails at once with [`Overloaded`](crate::ErrorKind::Overloaded) if so many tasks of this client already wait
    /// for the name, through any handle. It is at least 1, and by default there is no limit. It refuses neither
    /// [`try_lock`](Self::try_lock) nor a re-entry into a lock that the owner holds through this client.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// match client.semaphore("database", 20).max_waiters(500).lock().await {
    ///     Ok(_permit) => { /* ... */ }
    ///     Err(error) if error.kind() == redlatch::ErrorKind::Overloaded => println!("try again later"),
    ///     Err(error) => return Err(error),
    /// }
    /// # Ok(()) }
    /// ```
    pub fn max_waiters(mut self, most: usize) -> Self {
        self.max_waiters = MaxWaiters(Some(most));
        self
    }

    /// Renewal stops, so that the lease ends this long after the grant at the
    /// latest, even if the holder hangs. At least 50 ms.
    pub fn max_hold(mut self, most: Duration) -> Self {
        self.options.max_hold = Some(most);
        self
    }

    /// A release sooner than this after the grant leaves the lock taken until
    /// then, so that a quick job does not run twice. Up to 30 days.
    pub fn min_hold(mut self, least: Duration) -> Self {
        self.options.min_hold = Some(least).filter(|least| !least.is_zero());
        self
    }

    /// Frees the lock soon after its holder *crashes*, instead of after the TTL.
    ///
    /// The holder's subscription is its sign of life. A waiter that finds it
    /// gone cuts the lease to `grace`, which is at least 100 ms. A paused holder
    /// stays connected and keeps the lock. One whose connection breaks counts
    /// its lease from the break and renews, so it keeps the lock or is told first.
    ///
    /// That holds if the holder sees the break within `grace` of Redis seeing it.
    /// So choose a grace well above the network's delay; the client logs a warning
    /// if a round trip takes over half of it. A break that only the server sees, as
    /// when a firewall resets one side or the holder is paused at that moment, leaves
    /// the holder believing in a lock that has moved on. Only a
    /// [fence](crate::Fence) then stops its writes.
    ///
    /// Where Redis cannot tell who is subscribed (Redlock, pools, proxies,
    /// clusters before 7.0, or without pub/sub rights) the TTL applies as usual.
    pub fn release_on_disconnect(mut self, grace: Duration) -> Self {
        self.options.disconnect_grace = Some(grace);
        self
    }

    /// After a release, the client keeps the lock for up to `idle`, in case it wants it again. Its next call then needs
    /// no I/O, and still gets a larger fence. One call in 1,000 goes back to Redis for more fences.
    ///
    /// A rival's request recalls the lock, and an idle client gives it up at once. So a rival's
    /// [`try_lock`](Self::try_lock) can find it busy once though nobody is using it. The lock is then not retained for
    /// a [waiter lease](crate::Builder::waiter_lease). An idle lock is not renewed, so it is also given up when a third
    /// of its TTL is left, and on [shutdown](Client::shutdown).
    ///
    /// It is for a mutex, [`all`](Client::all), or either side of a read-write lock, with no owner. It cannot go with
    /// `fair`, `priority`, `max_hold`, `min_hold` or `renew(false)`. Zero turns it off.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// let cart = client.mutex("cart:7").retain_for(std::time::Duration::from_secs(2));
    /// let first = cart.lock().await?.fence();
    /// assert!(cart.lock().await?.fence() > first);
    /// # Ok(()) }
    /// ```
    pub fn retain_for(mut self, idle: Duration) -> Self {
        self.options.retain = Some(idle).filter(|idle| !idle.is_zero());
        self
    }

    /// The lock's name, without the prefix. For [`all`](crate::Client::all) it is the first of the names in order.
    pub fn name(&self) -> &str {
        self.names.first()
    }

    /// Waits for the lock, however long that takes. It is [safe to cancel](Self#cancellation).
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// let guard = client.mutex("stock:42").lock().await?;
    /// // ...
    /// guard.release().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Conflict`](crate::ErrorKind::Conflict) if a semaphore is in use with another limit,
    /// [`Overloaded`](crate::ErrorKind::Overloaded) beyond [`max_waiters`](Self::max_waiters), and [those of
    /// any request](crate::Client#errors). It is [`Unavailable`](crate::ErrorKind::Unavailable) only once
    /// Redis has been out of reach for the [outage limit](crate::Builder::outage_limit).
    pub fn lock(&self) -> impl Future<Output = Result<Guard<K>>> + Send + 'static + use<K> {
        self.clone().acquire(Wait::For(Duration::MAX)).map(|guard| guard?.ok_or_else(Error::closed))
    }

    /// Takes the lock if it is free and nobody is queued for it; otherwise
    /// `None`. It is [safe to cancel](Self#cancellation).
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// // Not `.is_some()`, which would drop the guard at once.
    /// if let Some(guard) = client.mutex("report").try_lock().await? {
    ///     guard.run(|_| async { /* ... */ }).await?;
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`lock`](Self::lock), but it fails within the [request
    /// timeout](crate::Builder::request_timeout) if Redis is out of reach.
    pub fn try_lock(&self) -> impl Future<Output = Result<Option<Guard<K>>>> + Send + 'static + use<K> {
        self.clone().acquire(Wait::No)
    }

    /// Waits for the lock for up to `wait`; `Duration::MAX` is for ever.
    ///
    /// `None` means that the lock was busy. The call has left the queue by then,
    /// unless Redis takes over 250 ms to answer. It is [safe to cancel](Self#cancellation).
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// let wait = std::time::Duration::from_secs(2);
    /// let Some(guard) = client.mutex("stock:42").try_lock_for(wait).await? else {
    ///     return Ok(()); // too busy
    /// };
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`lock`](Self::lock), and [`Unavailable`](crate::ErrorKind::Unavailable) if Redis is not
    /// answering when the time is up. A request that is out by then gets up to half a second in all.
    pub fn try_lock_for(
        &self,
        wait: Duration,
    ) -> impl Future<Output = Result<Option<Guard<K>>>> + Send + 'static + use<K> {
        self.clone().acquire(Wait::For(wait))
    }

    async fn acquire(self, wait: Wait) -> Result<Option<Guard<K>>> {
        let acquisition = TimedCall::acquire(self.names.first(), self.role.kind.as_str());
        let (engine, span) = (self.client.engine(), acquisition.span.clone());
        // Boxed, so that callers' futures stay small and quick to compile.
        let raw = match &self.names {
            Names::One(name) => {
                match engine.key(name).and_then(|key| Spec::new(engine, key, self.role, self.options)) {
                    Ok(spec) => acquire::one(engine, &spec, wait, self.max_waiters, HandOver::WherePossible)
                        .instrument(span)
                        .await
                        .map(|guard| guard.map(Members::one)),
                    Err(error) => Err(error),
                }
            }
            Names::All(names) => {
                Box::pin(take_all(engine, names, &self.role, &self.options, wait, self.max_waiters))
                    .instrument(span)
                    .await
            }
        };
        acquisition.end(match raw {
            Ok(Some(_)) => "granted",
            Ok(None) => "busy",
            Err(_) => "error",
        });
        Ok(raw?.map(Guard::new))
    }
}

impl Names {
    fn first(&self) -> &str {
        match self {
            Self::One(name) => name,
            Self::All(names) => names.first().map_or("", |name| name),
        }
    }
}

async fn take_all(
    engine: &Arc<Engine>,
    names: &[Box<str>],
    role: &Role,
    options: &Options,
    wait: Wait,
    max_waiters: MaxWaiters,
) -> Result<Option<Members<RawGuard>>> {
    limits::check_number("the number of different names in all", names.len(), limits::NAMES_IN_ALL)?;
    let specs = names.iter().map(|name| Spec::new(engine, engine.key(name)?, role.clone(), options.clone()));
    Ok(acquire::all(engine, specs.collect::<Result<_>>()?, wait, max_waiters).await?.and_then(Members::collect))
}

impl Lock<Permits> {
    /// How many permits to take at once: from 1, the default, to the limit.
    pub fn permits(mut self, permits: u32) -> Self {
        self.role.weight = permits;
        self
    }

    /// Lets the limit change while the semaphore is in use. Each call is granted once the permits in use, with its own,
    /// are within the limit that it names. So a larger limit applies once those who were already waiting have been
    /// served, and a smaller one as holders leave.
    ///
    /// Calls with and without this option take turns, as two groups do, so a fixed limit is never passed.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// let _old = client.semaphore("exports", 1).resizable().lock().await?;
    /// assert!(client.semaphore("exports", 2).resizable().try_lock().await?.is_some());
    /// # Ok(()) }
    /// ```
    pub fn resizable(mut self) -> Self {
        self.role.party = Some(Role::RESIZABLE.into());
        self
    }
}

impl Lock<Multi> {
    /// Its different names, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let names = match &self.names {
            Names::All(names) => &names[..],
            Names::One(_) => &[],
        };
        names.iter().map(|name| &**name)
    }

    /// Takes each name as a [reentrant](Client::reentrant) lock of `owner`, who may hold some of them already.
    ///
    /// The fixed order prevents a deadlock only among calls that hold nothing else while they wait.
    pub fn reentrant(mut self, owner: &Owner) -> Self {
        self.role = Role { label: self.role.label, ..Role::owned(LockKind::Reentrant, owner) };
        self
    }
}
