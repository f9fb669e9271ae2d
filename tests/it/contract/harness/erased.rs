//! Handles, guards and leases without their marker, so that a scenario is compiled once.

use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, TryFutureExt};
use redlatch::kind::{Exclusive, Kind, Multi, Permits, Shared, Write};
use redlatch::{Client, Fence, LossReason, Result};

macro_rules! erase {
    ($($(#[$derive:meta])* $name:ident),+) => {
        $(erase!(@ $(#[$derive])* $name: Exclusive, Write, Shared, Permits, Multi);)+
    };
    (@ $(#[$derive:meta])* $name:ident: $($marker:ident),+) => {
        $(#[$derive])*
        #[derive(Debug)]
        pub enum $name {
            $($marker(redlatch::$name<$marker>)),+
        }

        $(impl From<redlatch::$name<$marker>> for $name {
            fn from(inner: redlatch::$name<$marker>) -> Self {
                Self::$marker(inner)
            }
        })+
    };
}

erase!(
    #[derive(Clone)]
    Lock,
    Guard,
    #[derive(Clone)]
    Lease
);

macro_rules! each {
    ($value:expr, $inner:ident => $body:expr) => {
        match $value {
            Self::Exclusive($inner) => $body,
            Self::Write($inner) => $body,
            Self::Shared($inner) => $body,
            Self::Permits($inner) => $body,
            Self::Multi($inner) => $body,
        }
    };
}

macro_rules! options {
    ($($option:ident: $type:ty),+) => {
        $(pub fn $option(self, value: $type) -> Self {
            each!(self, lock => lock.$option(value).into())
        })+
    };
}

/// Boxing as this also checks that the futures are `Send + 'static`.
pub type Call<T> = BoxFuture<'static, Result<T>>;

impl Lock {
    options!(ttl: Duration, renew: bool, label: &str, max_hold: Duration, min_hold: Duration);
    options!(priority: i32, release_on_disconnect: Duration, retain_for: Duration);

    pub fn lock(&self) -> Call<Guard> {
        each!(self, lock => lock.lock().map_ok(Guard::from).boxed())
    }

    pub fn try_lock(&self) -> Call<Option<Guard>> {
        each!(self, lock => lock.try_lock().map_ok(|won| won.map(Guard::from)).boxed())
    }

    pub fn try_lock_for(&self, wait: Duration) -> Call<Option<Guard>> {
        each!(self, lock => lock.try_lock_for(wait).map_ok(|won| won.map(Guard::from)).boxed())
    }

    /// Resumes the text of a ticket that came from a handle like this one.
    pub fn resume(&self, client: &Client, ticket: &str) -> Call<Guard> {
        async fn resume<K: Kind>(
            _like: redlatch::Lock<K>,
            client: Client,
            ticket: String,
        ) -> Result<redlatch::Guard<K>> {
            client.resume(&ticket.parse()?).await
        }
        each!(self.clone(), lock => resume(lock, client.clone(), ticket.into()).map_ok(Guard::from).boxed())
    }
}

impl Guard {
    pub fn release(self) -> Call<()> {
        each!(self, guard => guard.release().boxed())
    }

    pub fn detach(self, span: Duration) -> Call<String> {
        each!(self, guard => guard.detach(span).map_ok(|ticket| ticket.to_string()).boxed())
    }

    pub fn run(self, work: impl FnOnce(Lease) -> BoxFuture<'static, u32> + Send + 'static) -> Call<u32> {
        self.run_boxed(Box::new(work))
    }

    fn run_boxed(self, work: Box<dyn FnOnce(Lease) -> BoxFuture<'static, u32> + Send>) -> Call<u32> {
        each!(self, guard => guard.run(|lease| work(lease.into())).boxed())
    }

    pub fn extend_to(&self, span: Duration) -> BoxFuture<'_, Result<()>> {
        each!(self, guard => guard.extend_to(span).boxed())
    }

    pub fn lease(&self) -> Lease {
        each!(self, guard => guard.lease().into())
    }

    /// One for each of `names`, or none if the guard is shared.
    pub fn fences(&self, names: &[String]) -> Vec<Fence> {
        match self {
            Self::Exclusive(guard) => vec![guard.fence()],
            Self::Write(guard) => vec![guard.fence()],
            Self::Multi(guard) => names.iter().map(|name| guard.fence_of(name).unwrap()).collect(),
            Self::Shared(_) | Self::Permits(_) => Vec::new(),
        }
    }
}

macro_rules! views {
    ($($name:ident),+) => {
        $(impl $name {
            pub fn is_held(&self) -> bool {
                each!(self, view => view.is_held())
            }

            pub fn valid_for(&self) -> Duration {
                each!(self, view => view.valid_for())
            }

            pub fn lost(&self) -> BoxFuture<'static, LossReason> {
                each!(self, view => view.lost().boxed())
            }

            pub fn ending(&self, margin: Duration) -> BoxFuture<'static, ()> {
                each!(self, view => view.ending(margin).boxed())
            }

            pub fn wanted(&self) -> BoxFuture<'static, ()> {
                each!(self, view => view.wanted().boxed())
            }
        })+
    };
}

views!(Guard, Lease);
