//! The same locks and [`recipes`], for code that is not async.
//!
//! ```
//! # fn main() -> redlatch::Result<()> {
//! # let redis_url = "memory://";
//! let client = redlatch::blocking::Client::connect(redis_url)?;
//! let guard = client.mutex("stock:42").lock()?;
//! // ... for as long as it takes: the lock is renewed meanwhile.
//! guard.release()?;
//! # Ok(()) }
//! ```
//!
//! Each client has one thread, which does all its I/O and renews its locks. The
//! types here mirror the async ones, and share their errors, tickets and owners. They
//! leave out what needs a task or a stream, such as `get_or_spawn` and an election's
//! `changes`, and the tower layer's records.
//!
//! Nothing here panics inside a tokio runtime. But a call that waits blocks its
//! thread, and so every task on that thread, which may include the one that
//! holds the lock. Async code should use [`crate::Client`].

/// Options that do just what those of the async type `$like` do.
macro_rules! options {
    ($($like:ident)::+: $($rest:tt)+) => {
        options! { @like concat!($(stringify!($like), "::"),+), $($rest)+ }
    };
    (@like $like:expr, $($(#[$attribute:meta])* $name:ident($($value:ident: $type:ty)?);)+) => {$(
        #[doc = concat!(
            "See [the async `", stringify!($name), "`](crate::", $like, stringify!($name), ")."
        )]
        $(#[$attribute])*
        pub fn $name(mut self $(, $value: $type)?) -> Self {
            self.inner = self.inner.$name($($value)?);
            self
        }
    )+};
}

mod bridge;
mod builder;
mod client;
mod guard;
mod lease;
mod lock;
pub mod recipes;

pub use self::builder::Builder;
pub use self::client::Client;
pub use self::guard::Guard;
pub use self::lease::Lease;
pub use self::lock::{Lock, ReentrantRwLock, RwLock};
