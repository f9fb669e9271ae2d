use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use tokio::time::Instant;

use super::kind::{Exclusive, Fenced, Kind, Multi};
use super::members::Members;
use crate::base::error::Error;
use crate::base::fence::Fence;
use crate::base::limits;
use crate::engine::{Demand, LossReason, Options, RawGuard, Spec, Validity};
use crate::store::{Key, LockKind, Role};

#[derive(Clone)]
struct View {
    validity: Arc<Validity>,
    spec: Arc<Spec>,
    demand: Demand,
}

/// A view of a [`Guard`](crate::Guard)'s lease, for the work and for other tasks.
///
/// It does not keep the lock: it ends when the guard does. Only [`wanted`](Self::wanted) and [`is_wanted`](Self::is_wanted) do I/O.
#[derive(Clone)]
pub struct Lease<K: Kind = Exclusive> {
    views: Members<View>,
    kind: PhantomData<K>,
}

impl<K: Kind> Lease<K> {
    pub(super) fn new(raw: &Members<RawGuard>) -> Self {
        Self {
            views: raw.map(|guard| View {
                validity: guard.validity().clone(),
                spec: guard.spec().clone(),
                demand: guard.demand(),
            }),
            kind: PhantomData,
        }
    }

    /// A lease that no lock stands behind, for a test to pass to code that takes one. It is held for `valid_for`,
    /// up to 10 years, and has then [expired](LossReason::Expired).
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let lease: redlatch::Lease = redlatch::Lease::for_test("stock:42", 7u64.try_into()?, Duration::MAX);
    /// assert!(lease.is_held());
    /// assert_eq!(lease.fence().get(), 7);
    /// # Ok::<(), redlatch::Error>(())
    /// ```
    pub fn for_test(name: impl AsRef<str>, fence: Fence, valid_for: Duration) -> Self {
        Self::without_lock(name.as_ref(), fence, Ok(valid_for.min(*limits::MAX_HOLD.end())))
    }

    /// Like [`for_test`](Self::for_test), but it is already over, for this reason.
    pub fn lost_for_test(name: impl AsRef<str>, fence: Fence, reason: LossReason) -> Self {
        Self::without_lock(name.as_ref(), fence, Err(reason))
    }

    /// For work that goes ahead without its lock. Its fence is smaller than that of any grant.
    pub(crate) fn never_held(name: &str) -> Self {
        Self::without_lock(name, Fence::issued(0), Err(LossReason::Expired))
    }

    fn without_lock(name: &str, fence: Fence, lasts: Result<Duration, LossReason>) -> Self {
        let (key, role) = (Key::new("", name), Role::new(LockKind::Mutex));
        let spec = Arc::new(Spec { key, role, ttl: Duration::ZERO, options: Options::default() });
        Self {
            views: Members::one(View {
                validity: Arc::new(Validity::for_test(fence, lasts)),
                spec,
                demand: Demand::default(),
            }),
            kind: PhantomData,
        }
    }

    /// The lock's name, without the prefix. For [`all`](crate::Client::all) it is the first of the names in order.
    pub fn name(&self) -> &str {
        self.views.first.spec.name()
    }

    /// Whether the lock is certainly still held. Once false, false for ever.
    ///
    /// It turns false before anyone else can be granted the lock. But a process
    /// can be paused just after asking, so guard a store with the [fence](Fence).
    #[must_use]
    pub fn is_held(&self) -> bool {
        self.views.iter().all(|view| view.validity.until().is_ok())
    }

    /// How long the lock is certain to last with no further renewal.
    pub fn valid_for(&self) -> Duration {
        let until = self.views.iter().map(|view| view.validity.until().ok()).min().flatten();
        until.map_or(Duration::ZERO, |until| until.saturating_duration_since(Instant::now()))
    }

    /// Waits until the lease is over, and says why. Cancelling it has no effect.
    ///
    /// ```
    /// # async fn serve() {}
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let lease: redlatch::Lease = redlatch::Lease::for_test("job", "1".parse()?, std::time::Duration::from_secs(5));
    /// tokio::select! {
    ///     reason = lease.lost() => eprintln!("stopping: {reason}"),
    ///     () = serve() => {}
    /// }
    /// # Ok(()) }
    /// ```
    pub fn lost(&self) -> impl Future<Output = LossReason> + Send + 'static + use<K> {
        let views = self.views.clone();
        async move { select_all(views.iter().map(|view| Box::pin(view.validity.lost()))).await.0 }
    }

    /// Waits until less than `margin` of validity is left: time to wind down.
    /// Cancelling it has no effect.
    ///
    /// A healthy lease keeps about two thirds of its TTL, so choose a margin
    /// well below that.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let lease: redlatch::Lease = redlatch::Lease::for_test("job", "1".parse()?, std::time::Duration::from_secs(5));
    /// lease.ending(std::time::Duration::from_secs(5)).await;
    /// // Save what is done, and stop.
    /// # Ok(()) }
    /// ```
    pub fn ending(&self, margin: Duration) -> impl Future<Output = ()> + Send + 'static + use<K> {
        let views = self.views.clone();
        async move {
            select_all(views.iter().map(|view| Box::pin(view.validity.ending(margin)))).await;
        }
    }

    /// Waits until somebody else waits for the lock, in this process or another, or until the lease is over. So a
    /// holder can work for as long as it is in nobody's way. A `try_lock` does not count. Cancelling it has no effect.
    ///
    /// It is a hint: the waiter may have left since. As a rule it comes with one message. Without messages, or for a
    /// waiter of Redisson's, it takes up to a third of a [waiter
    /// lease](crate::Builder::waiter_lease). From the first call on, the hold asks Redis that often.
    ///
    /// ```
    /// # async fn index_next_page() {}
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// let guard = client.mutex("index").lock().await?;
    /// # tokio::spawn(client.mutex("index").lock());
    /// tokio::select! {
    ///     () = guard.wanted() => {}
    ///     () = async { loop { index_next_page().await; tokio::task::yield_now().await } } => {}
    /// }
    /// guard.release().await?;
    /// # Ok(()) }
    /// ```
    pub fn wanted(&self) -> impl Future<Output = ()> + Send + 'static + use<K> {
        let (views, lost) = (self.views.clone(), self.lost());
        async move {
            tokio::select! {
                biased;
                _ = lost => {}
                _ = select_all(views.iter().map(|view| Box::pin(view.demand.wait_for_rival()))) => {}
            }
        }
    }

    /// Whether [`wanted`](Self::wanted) would end now, for a loop that looks between its steps. It does not wait for Redis, so
    /// the first call does not know of a waiter in another process yet.
    #[must_use]
    pub fn is_wanted(&self) -> bool {
        !self.is_held() || self.views.iter().any(|view| view.demand.has_rival())
    }

    /// The `Lost` error, if the lease is over.
    pub(crate) fn loss(&self) -> Option<Error> {
        self.views.iter().find_map(|view| Some(view.validity.until().err()?.error(view.spec.key.name())))
    }
}

impl<K: Fenced> Lease<K> {
    /// This grant's fence: larger than that of every earlier grant of the name.
    pub fn fence(&self) -> Fence {
        self.views.first.validity.fence
    }
}

impl Lease<Multi> {
    /// Its different names, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.views.iter().map(|view| view.spec.name())
    }

    /// The fence of one of the names, or `None` if it is not among them.
    pub fn fence_of(&self, name: impl AsRef<str>) -> Option<Fence> {
        self.views.iter().find(|view| view.spec.key.name() == name.as_ref()).map(|view| view.validity.fence)
    }
}

impl<K: Kind> fmt::Debug for Lease<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.views.iter().map(|view| view.spec.key.name()).collect();
        f.debug_struct("Lease").field("names", &names).field("valid_for", &self.valid_for()).finish()
    }
}
