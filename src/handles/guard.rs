use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::join_all;

use super::kind::{Exclusive, Fenced, Kind, Multi, Permits, Shared, Write};
use super::lease::Lease;
use super::members::Members;
use super::ticket::Ticket;
use crate::base::error::{ErrorKind, Result};
use crate::base::fence::Fence;
use crate::engine::{LossReason, RawGuard, transfer};

/// A held lock. It is renewed while the guard lives, and released when the guard is dropped.
///
/// Dropping works anywhere, even outside a runtime, and does not wait for
/// Redis. These all drop a guard sooner than was meant:
///
/// - `let _ = lock.lock().await?;` (write `let _guard =`);
/// - `lock.try_lock().await?.is_some()`.
///
/// And one that is dropped as `main` returns is too late to be sent, so the lock
/// waits out its TTL: call [`release`](Self::release) or
/// [`Client::shutdown`](crate::Client::shutdown) first.
#[must_use = "dropping the guard releases the lock at once"]
pub struct Guard<K: Kind = Exclusive> {
    pub(crate) raw: Members<RawGuard>,
    kind: PhantomData<K>,
}

impl<K: Kind> Guard<K> {
    pub(crate) fn new(raw: Members<RawGuard>) -> Self {
        Self { raw, kind: PhantomData }
    }

    /// Runs `work` under the lock, then releases it.
    ///
    /// `Ok` means that the lease outlasted the work. A release that merely cannot reach Redis goes on in the
    /// background, and the work's value is returned. Cancelling this drops the work, then the guard.
    ///
    /// A [shutdown](crate::Client::shutdown) waits for the work, and does not turn away its calls. Work with no end of
    /// its own should watch [`closing`](crate::Client::closing).
    ///
    /// ```
    /// # async fn sell_one(_: redlatch::Fence) -> bool { true }
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// let guard = client.mutex("stock:42").lock().await?;
    /// let sold = guard.run(|lease| sell_one(lease.fence())).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the lease ends before the work does, or the release finds that Redis no
    /// longer has the hold. The work is dropped at its next await, so it may have done some, all or none of its job.
    pub async fn run<Work: Future>(self, work: impl FnOnce(Lease<K>) -> Work) -> Result<Work::Output> {
        let output = self.raw.first.core().gate.admit(self.supervise(work)).await?;
        match self.release().await {
            Err(lost) if lost.kind() == ErrorKind::Lost => Err(lost),
            _ => Ok(output),
        }
    }

    /// Runs `work` for as long as the lease lasts. Work that finishes gives its value, even if the lease ended during
    /// its last poll.
    pub(crate) async fn supervise<Work: Future>(&self, work: impl FnOnce(Lease<K>) -> Work) -> Result<Work::Output> {
        let lease = self.lease();
        lease.loss().map_or(Ok(()), Err)?;
        let (mut work, mut lost) = (pin!(work(lease.clone())), pin!(lease.lost()));
        poll_fn(|cx| {
            // By the clock, not the timer: after a pause the timer may fire second.
            if lease.is_held() {
                if let Poll::Ready(output) = work.as_mut().poll(cx) {
                    return Poll::Ready(Ok(output));
                }
                std::task::ready!(lost.as_mut().poll(cx));
            }
            lease.loss().map_or(Poll::Pending, |lost| Poll::Ready(Err(lost)))
        })
        .await
    }

    /// Releases the lock, and waits until Redis has done so, unless the client passes it to its next task or
    /// [retains](crate::Lock::retain_for) it.
    ///
    /// If it is cancelled, the release goes on in the background.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let guard = redlatch::Client::in_memory().mutex("job").lock().await?;
    /// if let Err(error) = guard.release().await {
    ///     eprintln!("the work may not have been alone: {error}");
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the lease was already over, or Redis did not have the hold.
    /// After one of [those of any request](crate::Client#errors), the release goes on in the background.
    pub async fn release(self) -> Result<()> {
        if self.raw.is_one() {
            return self.raw.first.release().await;
        }
        let releases = join_all(self.raw.into_items().map(RawGuard::release)).await;
        // The loss of one name matters more than a server that was out of reach for another.
        let errors = releases.into_iter().filter_map(Result::err);
        errors.min_by_key(|error| error.kind() != ErrorKind::Lost).map_or(Ok(()), Err)
    }

    /// Makes the lock valid for at least `span` from now, up to 30 days. It never
    /// shortens the lease. If it is cancelled, Redis may extend the lock all the
    /// same, but the guard does not count on that.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let guard = redlatch::Client::in_memory().mutex("job").lock().await?;
    /// guard.extend_to(std::time::Duration::from_secs(600)).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the lease is over,
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `span` passes `max_hold` or a Redlock's
    /// `max_ttl`, and [those of any request](crate::Client#errors).
    pub async fn extend_to(&self, span: Duration) -> Result<()> {
        join_all(self.raw.iter().map(|guard| guard.extend_to(span))).await.into_iter().collect()
    }

    /// Turns the guard into a [`Ticket`], which any process can
    /// [resume](crate::Client::resume). Until then the lock stays taken, with
    /// no renewal, for `span`: 50 ms to 30 days.
    ///
    /// What is left of `min_hold` and `max_hold` counts again from the
    /// resumption, and `retain_for` ends. If this fails or is cancelled, the lock is released.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let guard = redlatch::Client::in_memory().mutex("job").lock().await?;
    /// let for_the_worker = guard.detach(std::time::Duration::from_secs(60)).await?.to_string();
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`extend_to`](Self::extend_to).
    pub async fn detach(self, span: Duration) -> Result<Ticket<K>> {
        Ticket::new(transfer::detach(self.raw.into_items().collect(), span).await?)
    }

    /// The lock's name, without the prefix. For [`all`](crate::Client::all) it is the first of the names in order.
    pub fn name(&self) -> &str {
        self.raw.first.spec().name()
    }

    /// A view of this guard's lease, for other tasks. It does not keep the lock.
    pub fn lease(&self) -> Lease<K> {
        Lease::new(&self.raw)
    }

    /// See [`Lease::is_held`].
    #[must_use]
    pub fn is_held(&self) -> bool {
        self.raw.iter().all(|guard| guard.validity().until().is_ok())
    }

    /// See [`Lease::valid_for`].
    pub fn valid_for(&self) -> Duration {
        self.lease().valid_for()
    }

    /// See [`Lease::lost`].
    pub fn lost(&self) -> impl Future<Output = LossReason> + Send + 'static + use<K> {
        self.lease().lost()
    }

    /// See [`Lease::ending`].
    pub fn ending(&self, margin: Duration) -> impl Future<Output = ()> + Send + 'static + use<K> {
        self.lease().ending(margin)
    }

    /// See [`Lease::wanted`].
    pub fn wanted(&self) -> impl Future<Output = ()> + Send + 'static + use<K> {
        self.lease().wanted()
    }

    /// See [`Lease::is_wanted`].
    #[must_use]
    pub fn is_wanted(&self) -> bool {
        self.lease().is_wanted()
    }
}

impl<K: Fenced> Guard<K> {
    /// See [`Lease::fence`].
    pub fn fence(&self) -> Fence {
        self.raw.first.validity().fence
    }
}

impl Guard<Multi> {
    /// Its different names, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.raw.iter().map(|guard| guard.spec().name())
    }

    /// See [`Lease::fence_of`].
    pub fn fence_of(&self, name: impl AsRef<str>) -> Option<Fence> {
        self.lease().fence_of(name)
    }
}

impl Guard<Permits> {
    /// How many permits the guard has.
    pub fn permits(&self) -> u32 {
        self.raw.first.spec().role.weight
    }

    /// Gives back `count` of the guard's permits, and keeps the rest under the same lease. It must keep at least one.
    ///
    /// Once it has been polled, the guard no longer has them. If it is cancelled, or Redis cannot be reached, they are
    /// given back in the background, and at the latest with the rest.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// let mut workers = client.semaphore("encoders", 8).permits(6).lock().await?;
    /// workers.release_permits(4).await?;
    /// assert_eq!(workers.permits(), 2);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if none would be left, and otherwise as for
    /// [`release`](Self::release).
    pub async fn release_permits(&mut self, count: u32) -> Result<()> {
        self.raw.first.release_permits(count)?.await
    }
}

impl Guard<Write> {
    /// Turns the write guard into a read guard in one step, so that no writer
    /// gets in between. Readers at the head of the queue join it. What is left of
    /// `min_hold`, `max_hold`, an [extension](Self::extend_to) or a lease that is
    /// not renewed carries over.
    ///
    /// If this fails or is cancelled, the lock is released.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// let writing = client.rwlock("prices").write().lock().await?;
    /// let reading = writing.downgrade().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the lease is over, and [those of any
    /// request](crate::Client#errors).
    pub async fn downgrade(self) -> Result<Guard<Shared>> {
        Ok(Guard::new(Members::one(transfer::downgrade(self.raw.first).await?)))
    }
}

impl From<Guard<Write>> for Guard<Exclusive> {
    fn from(guard: Guard<Write>) -> Self {
        Self::new(guard.raw)
    }
}

impl<K: Kind> fmt::Debug for Guard<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Guard").field(&self.lease()).finish()
    }
}
