//! How long one guard may rely on its lock.
//!
//! Validity counts from when a request was *sent*, since Redis started its own
//! count no earlier, and it ends by the clock alone, without waiting for any
//! reply. Once it has ended nothing revives it.

use std::fmt;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::base::error::{Error, ErrorKind};
use crate::base::fence::Fence;
use crate::store::Grant;

/// Why a lease is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LossReason {
    /// Its time ran out: renewal was off, had reached `max_hold`, or could not get through.
    Expired,
    /// Redis no longer has the hold: it was deleted or forced, or was not put back in time after a restart.
    Refused,
    /// The guard was released, dropped, detached or downgraded.
    Released,
    /// The client's runtime is gone, so nothing renews the lock.
    Closed,
    /// The time that [`shutdown_within`](crate::Client::shutdown_within) allowed ran out.
    ShutDown,
}

impl LossReason {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Expired => "expired",
            Self::Refused => "refused",
            Self::Released => "released",
            Self::Closed => "closed",
            Self::ShutDown => "shutdown",
        }
    }

    pub(crate) fn error(self, name: &str) -> Error {
        Error::new(ErrorKind::Lost, format!("the lock {name:?} is no longer held: {self}"))
    }
}

impl fmt::Display for LossReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Expired => "its lease ran out",
            Self::Refused => "Redis does not have it",
            Self::Released => "it was released",
            Self::Closed => "the client's runtime is gone",
            Self::ShutDown => "the client was shut down",
        })
    }
}

/// Clocks may run 1% apart, and Redis counts in whole milliseconds.
const ROUNDING: Duration = Duration::from_millis(2);

/// Until when a hold is safe, if Redis was asked at `sent` to keep it for `ttl`.
pub(super) fn safe_until(sent: Instant, ttl: Duration) -> Instant {
    sent + ttl.saturating_sub(ttl / 100 + ROUNDING)
}

/// The TTL that is safe for `span`.
pub(super) fn ttl_covering(span: Duration) -> Duration {
    (span + ROUNDING) * 100 / 99 + Duration::from_millis(1)
}

/// The store was asked at `sent` to keep a hold for `ttl`, and did.
#[derive(Clone, Copy, Debug)]
pub(super) struct Confirmed {
    pub(super) sent: Instant,
    pub(super) ttl: Duration,
}

/// A grant that is still valid.
#[derive(Clone, Copy)]
pub(super) struct Won {
    pub(super) grant: Grant,
    pub(super) confirmed: Confirmed,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Term {
    pub(super) until: Instant,
    /// A handed-over grant starts short and is extended at once. Until then,
    /// or this time at the latest, its shortness is no reason to wind down.
    pub(super) settling_until: Option<Instant>,
}

#[derive(Debug)]
pub(crate) struct Validity {
    pub(crate) fence: Fence,
    term: Mutex<Result<Term, LossReason>>,
    changed: Notify,
}

impl Validity {
    /// A validity that no hold stands behind. It lasts for so long, or has ended for this reason.
    pub(crate) fn for_test(fence: Fence, lasts: Result<Duration, LossReason>) -> Self {
        let term = lasts.map(|span| Term { until: Instant::now() + span, settling_until: None });
        Self { fence, term: Mutex::new(term), changed: Notify::new() }
    }

    pub(super) fn new(fence: Fence, term: Term) -> Self {
        Self { fence, term: Mutex::new(Ok(term)), changed: Notify::new() }
    }

    /// The clock is read while the term is locked, so a renewal cannot revive a lease that was seen to be over.
    fn update(&self, change: impl FnOnce(&mut Result<Term, LossReason>)) -> Result<Term, LossReason> {
        let mut term = self.term.lock();
        if term.is_ok_and(|term| term.until <= Instant::now()) {
            *term = Err(LossReason::Expired);
        }
        let before = *term;
        if before.is_ok() {
            change(&mut term);
        }
        before
    }

    fn change(&self, change: impl FnOnce(&mut Result<Term, LossReason>)) -> Result<Term, LossReason> {
        let before = self.update(change);
        self.changed.notify_waiters();
        before
    }

    pub(crate) fn until(&self) -> Result<Instant, LossReason> {
        self.update(|_| {}).map(|term| term.until)
    }

    pub(super) fn extend(&self, until: Instant) {
        let _ =
            self.change(|term| *term = term.map(|term| Term { until: term.until.max(until), settling_until: None }));
    }

    /// A renewal is on its way, so until `time` the shortness of the term is no reason to wind down.
    pub(super) fn settle_by(&self, time: Instant) {
        let _ = self.update(|term| *term = term.map(|term| Term { settling_until: Some(time), ..term }));
    }

    pub(super) fn shorten(&self, until: Instant) {
        let _ =
            self.change(|term| *term = term.map(|term| Term { until: term.until.min(until), settling_until: None }));
    }

    /// Returns what was left, or why it had ended already.
    pub(super) fn end(&self, reason: LossReason) -> Result<Term, LossReason> {
        self.change(|term| *term = Err(reason))
    }

    /// Waits until less than `margin` is left. Gives the reason if nothing is.
    pub(crate) async fn ending(&self, margin: Duration) -> Option<LossReason> {
        loop {
            let changed = self.changed.notified();
            let Term { until, settling_until } = match self.update(|_| {}) {
                Ok(term) => term,
                Err(reason) => return Some(reason),
            };
            let now = Instant::now();
            let low = until.checked_sub(margin).unwrap_or(now);
            let low = settling_until.map_or(low, |settled| low.max(settled.min(until)));
            if low <= now {
                return self.until().err();
            }
            let _ = timeout_at(low, changed).await;
        }
    }

    pub(crate) async fn lost(&self) -> LossReason {
        loop {
            if let Some(reason) = self.ending(Duration::ZERO).await {
                return reason;
            }
        }
    }
}
