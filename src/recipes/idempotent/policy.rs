//! The options that a submission from code and the tower layer have in common.

use std::time::Duration;

use crate::base::error::Result;
use crate::base::limits;
use crate::engine::{MaxWaiters, Options, Settings};
use crate::recipes::handle::{DAY, KEEP, for_takeover};

#[derive(Clone, Copy, Debug)]
pub(super) struct Policy {
    pub(super) keep_for: Duration,
    pub(super) work_timeout: Duration,
    /// `None` is not to wait, except that the layer then lets a browser wait.
    pub(super) max_wait: Option<Duration>,
    pub(super) max_waiters: MaxWaiters,
    pub(super) ttl: Option<Duration>,
    pub(super) reruns_if_interrupted: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            keep_for: DAY,
            work_timeout: Duration::MAX,
            max_wait: None,
            max_waiters: MaxWaiters::default(),
            ttl: None,
            reruns_if_interrupted: false,
        }
    }
}

impl Policy {
    pub(super) fn check(&self) -> Result<()> {
        limits::check_span("keep_for", self.keep_for, KEEP)?;
        limits::check_span("work_timeout", self.work_timeout, *KEEP.start()..=Duration::MAX)
    }

    /// Work that blocks its thread cannot be dropped. Its lock is then no longer renewed, once work that had finished in time
    /// would have given up on storing its result.
    pub(super) fn lock_options(&self, settings: &Settings) -> Options {
        let time_to_store = (settings.request_timeout + settings.outage_limit).max(*limits::MAX_HOLD.start());
        let max_hold = self.work_timeout.checked_add(time_to_store).filter(|max| limits::MAX_HOLD.contains(max));
        Options { max_hold, ..for_takeover(self.ttl) }
    }
}

/// The setters of a type whose field `policy` is a [`Policy`].
macro_rules! policy_setters {
    () => {
        /// For how long a result is replayed, or an interrupted key is refused: 1 ms to 3,650 days. After that the key runs
        /// again. The default is a day.
        pub fn keep_for(mut self, span: Duration) -> Self {
            self.policy.keep_for = span;
            self
        }

        /// Work that takes longer is dropped, and leaves its key interrupted. The limit is at least 1 ms, and by default there
        /// is none.
        pub fn work_timeout(mut self, limit: Duration) -> Self {
            self.policy.work_timeout = limit;
            self
        }

        /// Lets a duplicate run the work again if an earlier run was cancelled, panicked, timed out or died. That run may have
        /// had its effect, so this is only for work that is safe to repeat, as it is when a unique column refuses the second row.
        pub fn rerun_if_interrupted(mut self) -> Self {
            self.policy.reruns_if_interrupted = true;
            self
        }

        /// For how long a duplicate waits for the result of work that is still running. If that work frees its key meanwhile,
        /// one waiting duplicate runs its own. `Duration::MAX` is for ever. By default a duplicate does not wait, except that
        /// the layer lets a request that prefers HTML wait for 10 s.
        pub fn max_wait(mut self, wait: Duration) -> Self {
            self.policy.max_wait = Some(wait);
            self
        }

        /// A duplicate that would [wait](Self::max_wait) is refused as [`Overloaded`](crate::ErrorKind::Overloaded) if so many
        /// tasks of this client already wait for the key. It is at least 1, and by default there is no limit.
        pub fn max_waiters(mut self, most: usize) -> Self {
            self.policy.max_waiters = $crate::engine::MaxWaiters(Some(most));
            self
        }

        /// The [TTL](crate::Lock::ttl) of the worker's lock: for how long a key is still in progress after its worker has died,
        /// before it counts as interrupted.
        pub fn lock_ttl(mut self, ttl: Duration) -> Self {
            self.policy.ttl = Some(ttl);
            self
        }
    };
}
pub(super) use policy_setters;
