//! The options of a cache's handle, and what they make of an entry's age.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use crate::base::backoff::Random;
use crate::base::error::Result;
use crate::base::limits::{TTL, check_number, check_span};
use crate::engine::MaxWaiters;
use crate::recipes::handle::{KEEP, UP_TO_KEEP};
use crate::recipes::value::{self, DEFAULT_MAX_BYTES};
use crate::store::{NewValue, Record};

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
    pub(super) ttl: Option<Duration>,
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
            load_timeout: Duration::MAX,
            max_wait: Duration::MAX,
            max_waiters: MaxWaiters::default(),
            max_bytes: DEFAULT_MAX_BYTES,
            ttl: None,
        }
    }
}

/// A cached value, as it was at one moment.
#[derive(Clone)]
pub(super) struct Entry {
    /// `None` is "not found".
    pub(super) value: Option<Bytes>,
    /// It shows every change that was made before this.
    pub(super) as_of: Instant,
    /// For how many ms it had yet to be fresh. It is negative if the value was stale.
    pub(super) fresh_ms: i64,
}

impl Entry {
    /// `now_ms` is the store's clock. Gives `None` for the record of another recipe.
    pub(super) fn of(record: Record, as_of: Instant, now_ms: u64) -> Option<Self> {
        let Record::Cached { value, fresh_until_ms } = record else { return None };
        Some(Self {
            value,
            as_of,
            fresh_ms: (fresh_until_ms.min(i64::MAX as u64) as i64).saturating_sub(now_ms as i64),
        })
    }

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

/// The options that decide which answers a reader takes. Readers share answers only where these are equal.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Tolerance {
    stale_spans: Option<[Duration; 2]>,
    refresh_margin: i64,
    fail_open: bool,
    heeds_failures: bool,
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
        self.ttl.map_or(Ok(()), |ttl| check_span("ttl", ttl, TTL))?;
        value::check_max_bytes("max_bytes", self.max_bytes)
    }

    pub(super) fn tolerance(&self) -> Tolerance {
        Tolerance {
            stale_spans: (!self.stale_if_error.is_zero()).then_some([self.stale_for, self.stale_if_error]),
            refresh_margin: self.refresh_margin(true),
            fail_open: self.fail_open,
            heeds_failures: !self.fail_for.is_zero(),
        }
    }

    fn fresh_for(&self, is_found: bool) -> Duration {
        if is_found { self.keep_for } else { self.keep_missing_for.unwrap_or(self.keep_for / 10) }
    }

    /// It allows for the most jitter, or a new value could be due at once.
    fn refresh_margin(&self, is_found: bool) -> i64 {
        (self.fresh_for(is_found).as_secs_f64() * 1000.0 * (1.0 - self.jitter) * (1.0 - self.refresh_ahead)) as i64
    }

    /// Whether it is fresh, and not yet due for a refresh.
    pub(super) fn is_current(&self, entry: &Entry) -> bool {
        entry.fresh_ms >= self.refresh_margin(entry.value.is_some())
    }

    /// Whether it is served while another caller loads. Without `stale_if_error`, the handle that stored a value has
    /// settled that by how long it is kept.
    pub(super) fn serves_meanwhile(&self, entry: &Entry) -> bool {
        self.stale_if_error.is_zero() || self.is_within_stale_for(entry)
    }

    pub(super) fn is_within_stale_for(&self, entry: &Entry) -> bool {
        entry.fresh_ms >= -millis(self.stale_for)
    }

    /// Whether a store would still have it, if this handle had stored it.
    pub(super) fn is_kept(&self, entry: &Entry) -> bool {
        entry.fresh_ms >= -millis(self.stale_for.max(self.stale_if_error))
    }

    /// Whether it stands in for a load that has failed, or takes too long.
    pub(super) fn covers_failure(&self, entry: &Entry) -> bool {
        entry.fresh_ms_left() >= -millis(self.stale_if_error)
    }

    /// "Not found" is never served stale.
    pub(super) fn new_value(&self, body: Option<Bytes>, random: &Random) -> NewValue {
        let stale_for = body.as_ref().map_or(Duration::ZERO, |_| self.stale_for.max(self.stale_if_error));
        let fresh_for = self.fresh_for(body.is_some()).mul_f64(1.0 - self.jitter * random.0.lock().f64());
        let fresh_for = fresh_for.max(*KEEP.start());
        NewValue { body, fresh_for, keep_for: fresh_for + stale_for, recalls_copies: false }
    }
}
