//! The calls that set a cache's options. They are the same for one key, for a family and for many keys.

use std::sync::Arc;
use std::time::Duration;

use super::Cache;
use super::names::add_tags;
use super::options::Options;

impl<Keys, C> Cache<Keys, C> {
    fn with(mut self, set: impl FnOnce(&mut Options)) -> Self {
        let context = Arc::make_mut(&mut self.context);
        set(&mut context.options);
        context.has_valid_options = context.options.check().is_ok();
        self
    }

    /// Adds tags, by which [`invalidate_tag`](crate::Client::invalidate_tag) reaches the values. A key has up to 64, each of any
    /// text of up to 1,024 bytes. They cost a hit no further round trip.
    ///
    /// A value that was stored without one of these tags is a miss for this handle.
    pub fn tags(mut self, tags: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        add_tags(&mut self.tags, tags);
        self
    }

    /// The version of the values' type. Raise it when the type changes. The default is 0.
    ///
    /// Values of different versions are kept side by side under one key, and a change to the key reaches them all. So while a
    /// deploy runs, old and new processes each have their hits, and neither misses the other's invalidation.
    pub fn version(self, version: u32) -> Self {
        self.with(|options| options.version = version)
    }

    /// How long a value is fresh: 1 ms to 3,650 days. The default is a minute.
    pub fn keep_for(self, span: Duration) -> Self {
        self.with(|options| options.keep_for = span)
    }

    /// How long "not found" is remembered. The default is a tenth of [`keep_for`](Self::keep_for).
    pub fn keep_missing_for(self, span: Duration) -> Self {
        self.with(|options| options.keep_missing_for = Some(span))
    }

    /// Each value is fresh for up to this share less, at random, so that values
    /// loaded together do not expire together: 0 to 1. The default is 0.1.
    pub fn jitter(self, share: f64) -> Self {
        self.with(|options| options.jitter = share)
    }

    /// Also keeps a fresh value in this process for up to so long, where a hit needs no request. The default is zero.
    ///
    /// This client's own changes show at once, and another client's as soon as its message arrives. If there is no
    /// message, as behind twemproxy, a read may be this much out of date. The copies take
    /// [a bounded amount of memory](crate::Builder::local_cache_bytes).
    pub fn local_for(self, span: Duration) -> Self {
        self.with(|options| options.local_for = span)
    }

    /// For this long after it stops being fresh, a value is still served while
    /// one caller loads the next. Only that caller waits, and only it sees the
    /// load fail. The default is zero.
    pub fn stale_for(self, span: Duration) -> Self {
        self.with(|options| options.stale_for = span)
    }

    /// For this long after it stops being fresh, the last value stands in for a load that fails or passes
    /// [`load_timeout`](Self::load_timeout), and for a wait that passes [`max_wait`](Self::max_wait). A value that was
    /// invalidated does not, unless Redis is away and this client has not heard of that. The default is zero.
    pub fn stale_if_error(self, span: Duration) -> Self {
        self.with(|options| options.stale_if_error = span)
    }

    /// Once a value has had this share of its fresh time, the next caller loads it again, while the others still get
    /// it: 0 to 1. With [`get_or_spawn`](crate::recipes::Cache::get_or_spawn) that caller does not wait either.
    /// The default is 1, which is never.
    pub fn refresh_ahead(self, share: f64) -> Self {
        self.with(|options| options.refresh_ahead = share)
    }

    /// Whatever is wrong on the cache's side is a miss, and no error: Redis is away or full, or a value does not
    /// decode, or is too large to store.
    ///
    /// After the first timeout, callers no longer wait for that server until it answers a probe. Meanwhile one load at a
    /// time runs for each key in this client, with a lease that is not held. No load is dropped for losing its lease.
    pub fn fail_open(self) -> Self {
        self.with(|options| options.fail_open = true)
    }

    /// After a load fails or times out, no handle with this option loads that key for so long, in any process. Callers
    /// get a stale value if their options allow, and otherwise [`LoadFailed`](crate::ErrorKind::LoadFailed). It ends
    /// early if the key is invalidated. The default is zero.
    pub fn fail_for(self, span: Duration) -> Self {
        self.with(|options| options.fail_for = span)
    }

    /// A load that takes longer is dropped as [`TimedOut`](crate::ErrorKind::TimedOut), and another caller may load.
    /// It is at least 1 ms, and the default is 60 s.
    pub fn load_timeout(self, limit: Duration) -> Self {
        self.with(|options| options.load_timeout = limit)
    }

    /// How long to wait for another caller's load before failing with
    /// [`TimedOut`](crate::ErrorKind::TimedOut). It bounds neither a hit nor this
    /// caller's own load. The default is for ever. With [`fail_open`](Self::fail_open), Redis also counts as away once it has
    /// left a request unanswered for so long, or for 500 ms if that is more.
    pub fn max_wait(self, wait: Duration) -> Self {
        self.with(|options| options.max_wait = wait)
    }

    /// A reader that would wait for another caller's load fails with [`Overloaded`](crate::ErrorKind::Overloaded) if so
    /// many tasks of this client already do. A hit is never refused. It is at least 1, and by default there is no limit.
    pub fn max_waiters(self, most: usize) -> Self {
        self.with(|options| options.max_waiters = crate::engine::MaxWaiters(Some(most)))
    }

    /// A larger value is refused as [`InvalidInput`](crate::ErrorKind::InvalidInput).
    /// Up to 256 MiB; the default is 16 MiB.
    pub fn max_bytes(self, most: usize) -> Self {
        self.with(|options| options.max_bytes = most)
    }

    /// The [TTL](crate::Lock::ttl) of the loader's lock: how long readers wait
    /// for a loader that has died. The default is the client's TTL. For how long a value lasts, see [`keep_for`](Self::keep_for).
    pub fn lock_ttl(self, ttl: Duration) -> Self {
        self.with(|options| options.lock_ttl = Some(ttl))
    }
}
