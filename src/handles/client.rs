use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::builder::Builder;
use super::guard::Guard;
use super::kind::{Exclusive, Kind, Multi, Permits, Shared};
use super::lock::{Lock, Names};
use super::members::Members;
use super::rwlock::RwLock;
use super::ticket::Ticket;
use crate::base::error::{Error, Result};
use crate::base::owner::Owner;
use crate::base::planted::is_planted;
#[cfg(feature = "blocking")]
use crate::engine::Admission;
use crate::engine::{CutShort, Engine, Stats, transfer};
use crate::store::{LockKind, Memory, Role, Target};

/// The way to every lock. Make one and clone it: clones share its connections,
/// its watchdog and its local hand-over.
///
/// The calls that make handles do no I/O and cannot fail. A bad name or option
/// is reported when the lock is taken. A name is any text of 1 to 1,024 bytes
/// that does not start with `__redlatch`. Locks of different kinds under one
/// name exclude each other.
///
/// Handles and guards keep the client working after its last clone is gone.
///
/// # Errors
///
/// Any call that makes a request to Redis can fail with these. Each call names what it adds.
///
/// | Kind | When |
/// |---|---|
/// | [`Unavailable`](crate::ErrorKind::Unavailable) | Redis is down, silent, full or a replica, or too few masters or replicas answered |
/// | [`Denied`](crate::ErrorKind::Denied) | the password, the certificate or a command is refused |
/// | [`InvalidInput`](crate::ErrorKind::InvalidInput) | a name, key or option is out of bounds |
/// | [`Unsupported`](crate::ErrorKind::Unsupported) | this deployment cannot do it safely |
/// | [`Closed`](crate::ErrorKind::Closed) | the client is shut down, or its runtime is gone |
/// | [`Protocol`](crate::ErrorKind::Protocol) | this version does not understand the answer |
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    engine: Arc<Engine>,
    /// What the recipes keep for this client, with one value of each type.
    recipe_state: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
}

/// Nothing can start new work on the engine any more.
impl Drop for Inner {
    fn drop(&mut self) {
        self.engine.close();
    }
}

impl Client {
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        Self(Arc::new(Inner { engine, recipe_state: Mutex::default() }))
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    /// The right of the running code to go on during a shutdown, which the blocking client carries between threads.
    #[cfg(feature = "blocking")]
    pub(crate) fn current_admission() -> Admission {
        Admission::current()
    }

    /// This client's one value of a type, which is made on first use.
    pub(crate) fn recipe_state<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        self.recipe_state_or(T::default)
    }

    pub(crate) fn recipe_state_or<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> Arc<T> {
        let mut all = self.0.recipe_state.lock();
        let known = all.iter().find(|state| state.is::<T>()).and_then(|state| state.clone().downcast().ok());
        known.unwrap_or_else(|| {
            let new = Arc::new(make());
            all.push(new.clone());
            new
        })
    }

    /// Opens the connection that a lazy client leaves for its first call.
    pub(crate) async fn reach(self) -> Result<Self> {
        self.engine().connect().await?;
        Ok(self)
    }

    /// Connects with the default settings. Cancelling it closes whatever it had opened.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let redis_url = "memory://";
    /// let client = redlatch::Client::connect(redis_url).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Builder::connect`].
    pub async fn connect(target: impl Into<Target>) -> Result<Self> {
        Self::builder(target).connect().await
    }

    /// A client with a [`Memory`] of its own and the default settings, for tests. It does no I/O.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// let client = redlatch::Client::in_memory();
    /// let _guard = client.mutex("stock:42").lock().await?;
    /// assert!(client.mutex("stock:42").try_lock().await?.is_none());
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime it starts a thread, and panics if the system refuses one.
    pub fn in_memory() -> Self {
        Self::builder(Memory::new()).connect_lazy().unwrap_or_else(|error| panic!("{error}"))
    }

    /// Starts on a client with other settings.
    pub fn builder(target: impl Into<Target>) -> Builder {
        Builder::new(target.into(), super::config::Config::default())
    }

    fn lock<K: Kind>(&self, name: &str, role: Role) -> Lock<K> {
        Lock::new(self.clone(), Names::One(name.into()), role)
    }

    /// A lock with one holder at a time. Tasks of one process exclude each other too.
    pub fn mutex(&self, name: impl AsRef<str>) -> Lock<Exclusive> {
        self.lock(name.as_ref(), Role::new(LockKind::Mutex))
    }

    /// A lock with one [`Owner`] at a time, who may take it again, from any
    /// process, without queueing. It is free once every guard is gone. All of
    /// them have the first one's fence; but on Redlock a re-entry gets a larger
    /// one if no majority that has the first is in reach.
    pub fn reentrant(&self, name: impl AsRef<str>, owner: &Owner) -> Lock<Exclusive> {
        self.lock(name.as_ref(), Role::owned(LockKind::Reentrant, owner))
    }

    /// A [reentrant](Self::reentrant) lock in the layout of Redisson's `RLock`,
    /// announced on its channel. The key is the prefix and the name, so use an
    /// empty [prefix](Builder::prefix).
    ///
    /// Its waiters do not queue, since that would starve Java's, so they are
    /// served in no order. Fences rise only among redlatch holders.
    pub fn redisson(&self, name: impl AsRef<str>, owner: &Owner) -> Lock<Exclusive> {
        let common_owner = is_planted("redisson-one-owner").then(|| "all".parse().expect("a valid owner"));
        self.lock(name.as_ref(), Role::owned(LockKind::Redisson, common_owner.as_ref().unwrap_or(owner)))
    }

    /// A lock for many readers or one writer.
    pub fn rwlock(&self, name: impl AsRef<str>) -> RwLock {
        RwLock { client: self.clone(), name: name.as_ref().into() }
    }

    /// A lock with `limit` permits, of which the handle takes one, or
    /// [several](Lock::permits). Requests are served in order, so a large one
    /// is not starved. While any permit is out, a call with another limit is a
    /// [`Conflict`](crate::ErrorKind::Conflict), unless the semaphore is [resizable](Lock::resizable).
    pub fn semaphore(&self, name: impl AsRef<str>, limit: u32) -> Lock<Permits> {
        self.lock(name.as_ref(), Role { limit, ..Role::new(LockKind::Semaphore) })
    }

    /// A lock for any number of members of one group, but never of two. A group
    /// is any text of 1 to 256 bytes.
    pub fn group(&self, name: impl AsRef<str>, group: impl AsRef<str>) -> Lock<Shared> {
        self.lock(name.as_ref(), Role { party: Some(group.as_ref().into()), ..Role::new(LockKind::Group) })
    }

    /// The mutexes of 1 to 1,000 different names, all or nothing.
    ///
    /// They are taken in one fixed order however they are listed, so two such
    /// calls cannot deadlock. The first are held while the rest are waited for.
    /// The guard is lost when any of them is.
    pub fn all(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Lock<Multi> {
        let mut names: Vec<Box<str>> = names.into_iter().map(|name| name.as_ref().into()).collect();
        names.sort_unstable();
        names.dedup();
        Lock::new(self.clone(), Names::All(names.into()), Role::new(LockKind::Mutex))
    }

    /// Takes over a lock that was [detached](Guard::detach), with its options
    /// and its fence. A ticket works once.
    ///
    /// If this is cancelled or fails, the ticket either still works or its lock
    /// is released. If Redis stops answering, some of several names may stay
    /// taken until the ticket expires.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// # let text = client.mutex("job").lock().await?.detach(std::time::Duration::from_secs(60)).await?.to_string();
    /// let ticket: redlatch::Ticket = text.parse()?;
    /// let guard = client.resume(&ticket).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the ticket is used or has expired,
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if it is for another prefix, and [those of any
    /// request](crate::Client#errors).
    pub async fn resume<K: Kind>(&self, ticket: &Ticket<K>) -> Result<Guard<K>> {
        let raw = transfer::resume(self.engine(), ticket.holds.iter().cloned().collect()).await?;
        Members::collect(raw).map(Guard::new).ok_or_else(Error::closed)
    }

    /// What this client holds and waits for, and how many of its requests wait to be sent. It does no I/O, and
    /// takes time in proportion to the holders and waiters.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// let _guard = client.mutex("stock:42").lock().await?;
    /// let stock = client.stats().names["stock:42"];
    /// assert_eq!((stock.holders, stock.waiting), (1, 0));
    /// # Ok(()) }
    /// ```
    pub fn stats(&self) -> Stats {
        self.engine().stats()
    }

    /// Turns away new calls and waiters with [`Closed`](crate::ErrorKind::Closed),
    /// and returns when every guard is gone and its release has been answered
    /// or has timed out. Guards are renewed until then, so drop your own first.
    ///
    /// Work that has begun can finish, so these are not turned away until the client has stopped:
    ///
    /// - the calls of work under [`run`](Guard::run) or a [recipe](crate::recipes), such as a handler under the
    ///   idempotency layer, but not those of tasks that it spawns;
    /// - a re-entry by an [`Owner`] for whom this client holds the lock;
    /// - a stock's `confirm` and `cancel`, a guard's `commit`, a fenced `write`, and a cache's `set` and `invalidate`.
    ///
    /// [`closing`](Self::closing) tells such work to come to an end.
    ///
    /// Call it before `main` returns: a guard dropped as the runtime ends cannot
    /// send its release. Cancelling it does not reopen the client.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// drop(client.mutex("report").lock().await?);
    /// client.shutdown().await;
    /// # Ok(()) }
    /// ```
    pub async fn shutdown(&self) {
        self.engine().close();
        self.engine().gate.stopped().await;
    }

    /// Resolves once a shutdown has begun, or the client's runtime is gone. A shutdown waits for every guard, so work
    /// with no end of its own, such as a leader's, should stop then. Cancelling it has no effect.
    ///
    /// ```
    /// # async fn lead() { std::future::pending().await }
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// let office = client.election("scheduler").candidate("ada").campaign().await?;
    /// let closing = client.closing();
    /// let term = tokio::spawn(office.run(|_lease| async {
    ///     tokio::select! {
    ///         () = lead() => {}
    ///         () = closing => {}
    ///     }
    /// }));
    /// client.shutdown().await;
    /// # term.await.unwrap() }
    /// ```
    pub fn closing(&self) -> impl Future<Output = ()> + Send + 'static + use<> {
        // The future keeps a clone, since dropping the last one closes the engine too, and is no shutdown.
        let client = self.clone();
        async move { client.engine().gate.closed().await }
    }

    /// Whether [`closing`](Self::closing) would resolve at once.
    #[must_use]
    pub fn is_closing(&self) -> bool {
        self.engine().gate.is_closed()
    }

    /// The same as [`shutdown`](Self::shutdown), but running work has only `limit` to finish. It gives `None` if all did.
    ///
    /// Otherwise every lease then ends, as [`LossReason::ShutDown`](crate::LossReason::ShutDown). Work under
    /// [`run`](Guard::run) or a recipe is dropped, and its lock released, for which this waits up to half a second more.
    /// The lock of a guard that is not dropped is left to expire, since its work may still be running.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// if let Some(cut_short) = client.shutdown_within(std::time::Duration::from_secs(20)).await {
    ///     eprintln!("the work under these locks did not finish: {:?}", cut_short.locks);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn shutdown_within(&self, limit: Duration) -> Option<CutShort> {
        if self.engine().stops_within(limit).await {
            return None;
        }
        let locks = self.engine().cut_short();
        Some(CutShort { locks, has_stopped: self.engine().stops_within(CutShort::LAST_RELEASES).await })
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = &self.engine().settings;
        f.debug_struct("Client").field("prefix", &settings.prefix).field("ttl", &settings.ttl).finish_non_exhaustive()
    }
}
