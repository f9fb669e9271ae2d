//! The calls that set a cache's options. They are the same for one key and for many.

macro_rules! setters {
    () => {
        /// How long a value is fresh: 1 ms to 3,650 days. The default is a minute.
        pub fn keep_for(mut self, span: Duration) -> Self {
            self.options.keep_for = span;
            self
        }

        /// How long "not found" is remembered. The default is a tenth of [`keep_for`](Self::keep_for).
        pub fn keep_missing_for(mut self, span: Duration) -> Self {
            self.options.keep_missing_for = Some(span);
            self
        }

        /// Each value is fresh for up to this share less, at random, so that values
        /// loaded together do not expire together: 0 to 1. The default is 0.1.
        pub fn jitter(mut self, share: f64) -> Self {
            self.options.jitter = share;
            self
        }

        /// Also keeps a fresh value in this process for up to so long, where a hit needs no request. The default is zero.
        ///
        /// This client's own changes show at once, and another client's as soon as its message arrives. If there is no
        /// message, as behind twemproxy, a read may be this much out of date. The copies take
        /// [a bounded amount of memory](crate::Builder::local_cache_bytes).
        pub fn local_for(mut self, span: Duration) -> Self {
            self.options.local_for = span;
            self
        }

        /// For this long after it stops being fresh, a value is still served while
        /// one caller loads the next. Only that caller waits, and only it sees the
        /// load fail. The default is zero.
        pub fn stale_for(mut self, span: Duration) -> Self {
            self.options.stale_for = span;
            self
        }

        /// For this long after it stops being fresh, the last value stands in for a load that fails or passes
        /// [`load_timeout`](Self::load_timeout), and for a wait that passes [`max_wait`](Self::max_wait). A value that was
        /// invalidated does not, unless Redis is away and this client has not heard of that. The default is zero.
        ///
        /// Redis keeps the value so much longer, so handles without this option serve it as under [`stale_for`](Self::stale_for).
        pub fn stale_if_error(mut self, span: Duration) -> Self {
            self.options.stale_if_error = span;
            self
        }

        /// Once a value has had this share of its fresh time, the next caller loads it again, while the others still get
        /// it: 0 to 1. With [`get_or_spawn`](crate::recipes::Cache::get_or_spawn) that caller does not wait either.
        /// The default is 1, which is never.
        pub fn refresh_ahead(mut self, share: f64) -> Self {
            self.options.refresh_ahead = share;
            self
        }

        /// Whatever is wrong on the cache's side is a miss, and no error: Redis is away or full, or a value does not
        /// decode, or is too large to store.
        ///
        /// After the first timeout, callers no longer wait for that server until it answers a probe. Meanwhile one load at a
        /// time runs for each key in this client, with a lease that is not held. No load is dropped for losing its lease.
        pub fn fail_open(mut self) -> Self {
            self.options.fail_open = true;
            self
        }

        /// After a load fails or times out, no handle with this option loads that key for so long, in any process. Callers
        /// get a stale value if their options allow, and otherwise [`LoadFailed`](crate::ErrorKind::LoadFailed). It ends
        /// early if the key is invalidated, or its last value expires. The default is zero.
        pub fn fail_for(mut self, span: Duration) -> Self {
            self.options.fail_for = span;
            self
        }

        /// A load that takes longer is dropped as [`TimedOut`](crate::ErrorKind::TimedOut), and another caller may load.
        /// It is at least 1 ms, and by default there is no limit.
        pub fn load_timeout(mut self, limit: Duration) -> Self {
            self.options.load_timeout = limit;
            self
        }

        /// How long to wait for another caller's load before failing with
        /// [`TimedOut`](crate::ErrorKind::TimedOut). It bounds neither a hit nor this
        /// caller's own load. The default is for ever.
        pub fn max_wait(mut self, wait: Duration) -> Self {
            self.options.max_wait = wait;
            self
        }

        /// A reader that would wait for another caller's load fails with [`Overloaded`](crate::ErrorKind::Overloaded) if so
        /// many tasks of this client already do. A hit is never refused. It is at least 1, and by default there is no limit.
        pub fn max_waiters(mut self, most: usize) -> Self {
            self.options.max_waiters = crate::engine::MaxWaiters(Some(most));
            self
        }

        /// A larger value is refused as [`InvalidInput`](crate::ErrorKind::InvalidInput).
        /// Up to 256 MiB; the default is 16 MiB.
        pub fn max_bytes(mut self, most: usize) -> Self {
            self.options.max_bytes = most;
            self
        }

        /// The [TTL](crate::Lock::ttl) of the loader's lock: how long readers wait
        /// for a loader that has died.
        pub fn ttl(mut self, ttl: Duration) -> Self {
            self.options.ttl = Some(ttl);
            self
        }
    };
}
pub(super) use setters;
