use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use super::bridge::Bridge;
use super::lease::Lease;
use crate::kind::{Exclusive, Fenced, Kind, Multi, Permits, Shared, Write};
use crate::{Error, ErrorKind, Fence, LossReason, Result, Ticket};

/// The blocking form of [`crate::Guard`]: a held lock, renewed while the guard lives.
///
/// Dropping it releases the lock and waits for Redis, for the request timeout
/// at most, so a guard may be dropped as `main` returns. Inside a tokio runtime
/// the drop does not wait.
#[must_use = "dropping the guard releases the lock at once"]
pub struct Guard<K: Kind = Exclusive> {
    /// Shared with the client's thread during a call. `None` once it is given up.
    held: Option<Arc<crate::Guard<K>>>,
    lease: Lease<K>,
}

impl<K: Kind> Guard<K> {
    pub(super) fn new(guard: crate::Guard<K>, bridge: &Bridge) -> Self {
        Self { lease: Lease { inner: guard.lease(), bridge: bridge.clone() }, held: Some(Arc::new(guard)) }
    }

    /// Runs `work` under the lock, on this thread, then releases it.
    ///
    /// A closure cannot be stopped from outside, so the work must watch its
    /// lease. `Ok` means that the lease outlasted the work. A release that merely
    /// cannot reach Redis goes on in the background, and the work's value is returned.
    ///
    /// A [shutdown](super::Client::shutdown) waits for the work, and does not turn away the calls that it makes on this
    /// thread.
    ///
    /// ```
    /// # fn send(_: u32) {}
    /// # fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::blocking::Client::in_memory();
    /// let sent = client.mutex("mail").lock()?.run(|lease| {
    ///     (0..1000).take_while(|_| lease.is_held()).map(send).count()
    /// })?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the lease is over before the work starts or by the time that it returns,
    /// or if the release finds that Redis no longer has the hold.
    pub fn run<T>(self, work: impl FnOnce(Lease<K>) -> T) -> Result<T> {
        self.lease.inner.loss().map_or(Ok(()), Err)?;
        let core = self.held.as_ref().ok_or_else(Error::closed)?.raw.first.core();
        let output = core.gate.admit_blocking(|| work(self.lease()));
        // The release cannot report a loss once the client's thread has ended.
        self.lease.inner.loss().map_or(Ok(()), Err)?;
        match self.release() {
            Err(lost) if lost.kind() == ErrorKind::Lost => Err(lost),
            _ => Ok(output),
        }
    }

    /// Releases the lock, and waits until Redis has done so. It is
    /// [`Lost`](crate::ErrorKind::Lost) if the lease was already over.
    ///
    /// # Errors
    ///
    /// As for [the async `release`](crate::Guard::release).
    pub fn release(mut self) -> Result<()> {
        self.give_up(crate::Guard::release)
    }

    /// Makes the lock valid for at least `span` from now: see [`crate::Guard::extend_to`].
    ///
    /// # Errors
    ///
    /// As for [the async `extend_to`](crate::Guard::extend_to).
    pub fn extend_to(&self, span: Duration) -> Result<()> {
        self.call(async move |guard| guard.extend_to(span).await)
    }

    /// Turns the guard into a [`Ticket`]: see [`crate::Guard::detach`].
    ///
    /// # Errors
    ///
    /// As for [the async `detach`](crate::Guard::detach).
    pub fn detach(mut self, span: Duration) -> Result<Ticket<K>> {
        self.give_up(|guard| guard.detach(span))
    }

    /// The lock's name, without the prefix. For [`all`](crate::Client::all) it is the first of the names in order.
    pub fn name(&self) -> &str {
        self.lease.name()
    }

    /// A view of this guard's lease, for other threads. It does not keep the lock.
    pub fn lease(&self) -> Lease<K> {
        self.lease.clone()
    }

    /// See [`Lease::is_held`].
    #[must_use]
    pub fn is_held(&self) -> bool {
        self.lease.is_held()
    }

    /// See [`Lease::valid_for`].
    pub fn valid_for(&self) -> Duration {
        self.lease.valid_for()
    }

    /// See [`Lease::lost`].
    pub fn lost(&self) -> LossReason {
        self.lease.lost()
    }

    /// See [`Lease::ending`].
    pub fn ending(&self, margin: Duration) {
        self.lease.ending(margin);
    }

    /// See [`Lease::wanted`].
    pub fn wanted(&self) {
        self.lease.wanted();
    }

    /// See [`Lease::is_wanted`].
    #[must_use]
    pub fn is_wanted(&self) -> bool {
        self.lease.is_wanted()
    }

    pub(super) fn call<T, Work>(&self, work: impl FnOnce(Arc<crate::Guard<K>>) -> Work) -> Result<T>
    where
        T: Send + 'static,
        Work: Future<Output = Result<T>> + Send + 'static,
    {
        self.lease.bridge.call(work(self.held.clone().ok_or_else(Error::closed)?))
    }

    fn give_up<T, Work>(&mut self, work: impl FnOnce(crate::Guard<K>) -> Work) -> Result<T>
    where
        T: Send + 'static,
        Work: Future<Output = Result<T>> + Send + 'static,
    {
        let guard = self.held.take().and_then(Arc::into_inner);
        self.lease.bridge.call(work(guard.ok_or_else(Error::closed)?))
    }
}

impl<K: Fenced> Guard<K> {
    /// See [`Lease::fence`].
    pub fn fence(&self) -> Fence {
        self.lease.fence()
    }
}

impl Guard<Multi> {
    /// Its different names, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.lease.names()
    }

    /// See [`Lease::fence_of`].
    pub fn fence_of(&self, name: impl AsRef<str>) -> Option<Fence> {
        self.lease.fence_of(name)
    }
}

impl Guard<Permits> {
    /// How many permits the guard has.
    pub fn permits(&self) -> u32 {
        self.held.as_ref().map_or(0, |guard| guard.permits())
    }

    /// Gives back `count` of the guard's permits, and keeps the rest. It must keep at least one.
    ///
    /// # Errors
    ///
    /// As for [the async `release_permits`](crate::Guard::release_permits).
    pub fn release_permits(&mut self, count: u32) -> Result<()> {
        let guard = self.held.as_mut().and_then(Arc::get_mut).ok_or_else(Error::closed)?;
        self.lease.bridge.call(guard.raw.first.release_permits(count)?)
    }
}

impl Guard<Write> {
    /// Turns the write guard into a read guard in one step, so that no writer
    /// gets in between. If this fails, the lock is released.
    ///
    /// # Errors
    ///
    /// As for [the async `downgrade`](crate::Guard::downgrade).
    pub fn downgrade(mut self) -> Result<Guard<Shared>> {
        let reading = self.give_up(crate::Guard::downgrade)?;
        Ok(Guard::new(reading, &self.lease.bridge))
    }
}

impl From<Guard<Write>> for Guard<Exclusive> {
    fn from(mut guard: Guard<Write>) -> Self {
        let held = guard.held.take().and_then(Arc::into_inner);
        let held = held.expect("a guard that is owned is in no call");
        Self::new(held.into(), &guard.lease.bridge)
    }
}

impl<K: Kind> Drop for Guard<K> {
    fn drop(&mut self) {
        // Otherwise the async guard is dropped, which releases without waiting.
        if self.held.is_some() && Handle::try_current().is_err() {
            let _ = self.give_up(crate::Guard::release);
        }
    }
}

impl<K: Kind> fmt::Debug for Guard<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Guard").field(&self.lease).finish()
    }
}
