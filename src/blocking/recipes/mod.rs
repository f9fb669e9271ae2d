//! The blocking forms of the [recipes](crate::recipes). Their values and results are the async ones.
//!
//! ```
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let client = redlatch::blocking::Client::in_memory();
//! let page = client.cache("product:42").get_or_load(|_lease| std::io::Result::Ok(String::from("a page")))??;
//! # Ok(()) }
//! ```
//!
//! Your work runs on the calling thread, and cannot be stopped from outside. Where the async call would drop it, because
//! its lease has ended or its time is up, its lock is given up just the same, and the call fails once the work returns. So
//! long work should watch its lease. A shutdown does not turn away the calls that the work makes on its own thread.

/// A call that does just what the one of the async type `$like` does. Its arguments are copied for the client's thread.
macro_rules! calls {
    ($like:ident: $($name:ident$(<$generic:ident>)?($($value:ident: $type:ty $(=> $borrow:ident)?),*) -> $output:ty;)+) => {$(
        #[doc = concat!(
            "See [the async `", stringify!($name), "`](crate::recipes::", stringify!($like), "::", stringify!($name), ").",
            "\n\n# Errors\n\nAs there."
        )]
        pub fn $name$(<$generic: Value + Send + 'static>)?(&self $(, $value: $type)*) -> Result<$output> {
            let inner = self.inner.clone();
            $(let $value = $value.to_owned();)*
            self.bridge.call(async move { inner.$name($($value$(.$borrow())?),*).await })
        }
    )+};
}

/// A public type around the async one of the same name.
macro_rules! wrapper {
    ($($name:ident),+) => {$(
        #[doc = concat!("The blocking form of [`crate::recipes::", stringify!($name), "`].")]
        #[derive(Clone, Debug)]
        #[must_use = "a handle does nothing until it is called"]
        pub struct $name {
            inner: crate::recipes::$name,
            bridge: Bridge,
        }
    )+};
}

mod batcher;
mod cache;
mod fenced;
mod idempotent;
mod sale;
mod schedule;

pub use self::batcher::Batcher;
pub use self::cache::{Cache, CacheMany};
pub use self::fenced::FencedValue;
pub use self::idempotent::Idempotent;
pub use self::sale::{Events, Sale, Stock};
pub use self::schedule::{Candidate, Election, Job};
