use std::fmt;
use std::time::Duration;

use futures_util::FutureExt;

use super::bridge::Bridge;
use crate::kind::{Exclusive, Fenced, Kind, Multi};
use crate::{Fence, LossReason};

/// The blocking form of [`crate::Lease`]: a view of a guard's lease, for the
/// work and for other threads. It does not keep the lock.
#[derive(Clone)]
pub struct Lease<K: Kind = Exclusive> {
    pub(super) inner: crate::Lease<K>,
    pub(super) bridge: Bridge,
}

impl<K: Kind> Lease<K> {
    /// The lock's name, without the prefix. For [`all`](crate::Client::all) it is the first of the names in order.
    pub fn name(&self) -> &str {
        self.inner.name()
    }

    /// Whether the lock is certainly still held. Once false, false for ever.
    #[must_use]
    pub fn is_held(&self) -> bool {
        self.inner.is_held()
    }

    /// How long the lock is certain to last with no further renewal.
    pub fn valid_for(&self) -> Duration {
        self.inner.valid_for()
    }

    /// Blocks until the lease is over, and says why.
    pub fn lost(&self) -> LossReason {
        // The client's thread ends only after its leases, whose reason is then at hand.
        let known = || (!self.is_held()).then(|| self.inner.lost().now_or_never())?;
        self.bridge.wait(self.inner.lost()).or_else(known).unwrap_or(LossReason::Closed)
    }

    /// Blocks until less than `margin` of validity is left: see [`crate::Lease::ending`].
    pub fn ending(&self, margin: Duration) {
        self.bridge.wait(self.inner.ending(margin));
    }

    /// Blocks until somebody else waits for the lock, or the lease is over: see [`crate::Lease::wanted`].
    pub fn wanted(&self) {
        self.bridge.wait(self.inner.wanted());
    }

    /// See [`crate::Lease::is_wanted`].
    #[must_use]
    pub fn is_wanted(&self) -> bool {
        self.inner.is_wanted()
    }
}

impl<K: Fenced> Lease<K> {
    /// This grant's fence: larger than that of every earlier grant of the name.
    pub fn fence(&self) -> Fence {
        self.inner.fence()
    }
}

impl Lease<Multi> {
    /// Its different names, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.inner.names()
    }

    /// The fence of one of the names, or `None` if it is not among them.
    pub fn fence_of(&self, name: impl AsRef<str>) -> Option<Fence> {
        self.inner.fence_of(name)
    }
}

impl<K: Kind> fmt::Debug for Lease<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
