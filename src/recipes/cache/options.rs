//! The options of a cache's handle, and what they make of an entry's age.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::copies::ChangeCount;
use super::steps::NewValue;
use super::stored::Stamps;
use crate::base::backoff::Random;
use crate::base::error::Result;
use crate::base::limits::{MAX_HOLD, TTL, check_number, check_span};
use crate::engine::{self, MaxWaiters};
use crate::recipes::handle::{KEEP, UP_TO_KEEP, for_takeover};
use crate::recipes::value::{self, DEFAULT_MAX_BYTES};

/// However short `max_wait` is, `fail_open` gives Redis so long to answer a request.
const LEAST_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
pub(super) struct Options {
    pub(super) keep_for: Duration,
    pub(super) keep_missing_for: Option<Duration>,
    pub(super) jitter: f64,
    pub(super) local_for: Duration,
    pub(super) stale_for: Duration,
    pub(super) stale_if_error: Duration,
    pub(super) refresh_ahead: f64,
    pub(super) fail_open: bool,
    pub(super) fail_for: Duration,
    pub(super) load_timeout: Duration,
    pub(super) max_wait: Duration,
    pub(super) max_waiters: MaxWaiters,
    pub(super) max_bytes: usize,
    pub(super) lock_ttl: Option<Duration>,
    pub(super) version: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            keep_for: Duration::from_secs(60),
            keep_missing_for: None,
            jitter: 0.1,
            local_for: Duration::ZERO,
            stale_for: Duration::ZERO,
            stale_if_error: Duration::ZERO,
            refresh_ahead: 1.0,
            fail_open: false,
            fail_for: Duration::ZERO,
            load_timeout: Duration::from_secs(60),
            max_wait: Duration::MAX,
            max_waiters: MaxWaiters::default(),
            max_bytes: DEFAULT_MAX_BYTES,
            lock_ttl: None,
            version: 0,
        }
    }
}

/// A cached value, as it was at one moment.
#[derive(Clone)]
pub(super) struct Entry {
    /// `None` is "not found".
    pub(super) value: Option<Bytes>,
    pub(super) stamps: Stamps,
    /// How many changes this client had heard of before the value was read or loaded.
    pub(super) changes_before: ChangeCount,
    /// It shows every change that was made before this.
    pub(super) as_of: Instant,
    /// For how many ms it had yet to be fresh. It is negative if the value was stale.
    pub(super) fresh_ms: i64,
    /// For how many ms it was fresh when it was new, if that is known.
    pub(super) fresh_for_ms: Option<u64>,
}

impl Entry {
    pub(super) fn is_fresh(&self) -> bool {
        self.fresh_ms >= 0
    }

    /// For how many ms it is fresh from now.
    pub(super) fn fresh_ms_left(&self) -> i64 {
        self.fresh_ms.saturating_sub(millis(self.as_of.elapsed()))
    }
}

pub(super) fn millis(span: Duration) -> i64 {
    span.as_millis().try_into().unwrap_or(i64::MAX)
}

impl Options {
    pub(super) fn check(&self) -> Result<()> {
        check_span("keep_for", self.keep_for, KEEP)?;
        self.keep_missing_for.map_or(Ok(()), |span| check_span("keep_missing_for", span, KEEP))?;
        check_number("jitter", self.jitter, 0.0..=1.0)?;
        check_span("local_for", self.local_for, UP_TO_KEEP)?;
        check_span("stale_for", self.stale_for, UP_TO_KEEP)?;
        check_span("stale_if_error", self.stale_if_error, UP_TO_KEEP)?;
        check_number("refresh_ahead", self.refresh_ahead, 0.0..=1.0)?;
        check_span("fail_for", self.fail_for, UP_TO_KEEP)?;
        check_span("load_timeout", self.load_timeout, *KEEP.start()..=Duration::MAX)?;
        self.max_waiters.validate()?;
        self.lock_ttl.map_or(Ok(()), |ttl| check_span("lock_ttl", ttl, TTL))?;
        value::check_max_bytes("max_bytes", self.max_bytes)
    }

    /// For the lock under which a value is loaded or set. It ends even if the load is never polled again.
    pub(super) fn for_lock(&self, default_ttl: Duration) -> engine::Options {
        let max_hold = self.load_timeout.saturating_add(self.lock_ttl.unwrap_or(default_ttl));
        let max_hold = Some(max_hold).filter(|span| MAX_HOLD.contains(span));
        engine::Options { is_expendable: true, max_hold, ..for_takeover(self.lock_ttl) }
    }

    /// How long a reader waits for the answer to one request, if that is to be less than the request's own time.
    pub(super) fn patience(&self) -> Option<Duration> {
        (self.fail_open && self.max_wait != Duration::MAX).then(|| self.max_wait.max(LEAST_PATIENCE))
    }

    pub(super) fn fresh_for(&self, is_found: bool) -> Duration {
        if is_found { self.keep_for } else { self.keep_missing_for.unwrap_or(self.keep_for / 10) }
    }

    /// For how long past its fresh time a store must keep a value.
    pub(super) fn longest_staleness(&self) -> Duration {
        self.stale_for.max(self.stale_if_error)
    }

    /// A value is due for a refresh once it is fresh for less than this. The margin is a part of the value's own fresh time, which
    /// may be shorter than this handle's. Otherwise a new value could be due at once.
    pub(super) fn refresh_margin_ms(&self, fresh_for_ms: Option<u64>, is_found: bool) -> i64 {
        let least_of_this_handle = || self.fresh_for(is_found).as_secs_f64() * 1000.0 * (1.0 - self.jitter);
        (fresh_for_ms.map_or_else(least_of_this_handle, |ms| ms as f64) * (1.0 - self.refresh_ahead)) as i64
    }

    /// Whether the entry is fresh, and not yet due for a refresh.
    pub(super) fn is_current(&self, entry: &Entry) -> bool {
        entry.fresh_ms >= self.refresh_margin_ms(entry.fresh_for_ms, entry.value.is_some())
    }

    /// Whether the entry is served while another caller loads. "Not found" is never served stale.
    pub(super) fn serves_meanwhile(&self, entry: &Entry) -> bool {
        entry.is_fresh() || entry.value.is_some() && entry.fresh_ms >= -millis(self.stale_for)
    }

    /// Whether the entry stands in for a load that has failed, or takes too long.
    pub(super) fn covers_failure(&self, entry: &Entry) -> bool {
        let allowed = if entry.value.is_some() { self.stale_if_error } else { Duration::ZERO };
        entry.fresh_ms_left() >= -millis(allowed)
    }

    /// `fresh_for` is before jitter.
    pub(super) fn new_value(
        &self,
        body: Option<Bytes>,
        stamps: Stamps,
        fresh_for: Duration,
        random: &Random,
    ) -> NewValue {
        let stale_for = if body.is_some() { self.longest_staleness() } else { Duration::ZERO };
        let fresh_for = fresh_for.mul_f64(1.0 - self.jitter * random.0.lock().f64()).max(*KEEP.start());
        NewValue { body, stamps, fresh_for, kept_for: fresh_for + stale_for }
    }
}
