//! How long a call waits, and how it tells "busy" from "the store is not answering" when its time is up.

use std::future::pending;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::settings::Settings;
use crate::base::error::Error;
use crate::base::telemetry;

/// How long a short wait may overrun to hear the store's answer. Without this, a wait that is shorter than a round
/// trip would always fail as `Unavailable`.
const OVERRUN: Duration = Duration::from_millis(500);
/// About the least time in which a caller can join the store's queue behind a few others, and be served.
const LAST_CHANCE: Duration = Duration::from_millis(20);
/// A wait of this length counts as endless, which keeps later sums from overflowing.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

pub(super) fn overrun(settings: &Settings) -> Duration {
    OVERRUN.min(settings.request_timeout)
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Wait {
    No,
    For(Duration),
}

/// How long one call is prepared to wait.
#[derive(Clone, Copy, Debug)]
pub(super) struct WaitDeadline {
    pub(super) started: Instant,
    /// `None` is for ever.
    pub(super) end: Option<Instant>,
    /// The call is `try_lock`. It never waits for a holder, but gives the store the whole request timeout.
    pub(super) only_try: bool,
    /// The call has found the lock busy, in the local queue or in the store.
    contended: bool,
}

impl WaitDeadline {
    pub(super) fn starting_now(wait: Wait) -> Self {
        let (started, span) = (Instant::now(), if let Wait::For(span) = wait { span } else { Duration::ZERO });
        Self { started, end: (span < CENTURY).then(|| started + span), only_try: span.is_zero(), contended: false }
    }

    pub(super) fn note_contention(&mut self, kind: &'static str) {
        if !std::mem::replace(&mut self.contended, true) {
            telemetry::contended(kind);
        }
    }

    pub(super) fn is_over(&self) -> bool {
        self.end.is_some_and(|end| end <= Instant::now())
    }

    pub(super) fn is_nearly_over(&self, now: Instant) -> bool {
        self.end.is_some_and(|end| end <= now + LAST_CHANCE.min((end - self.started) / 2))
    }

    pub(super) async fn passed(&self) {
        match self.end {
            Some(end) => sleep_until(end).await,
            None => pending().await,
        }
    }

    /// The same call with no time left to wait.
    pub(super) fn cut_short(self) -> Self {
        Self { end: Some(self.end.into_iter().fold(Instant::now(), Instant::min)), ..self }
    }

    /// When to fail as `Unavailable`, if the store has given no usable answer since `silent_since`.
    pub(super) fn give_up_at(&self, silent_since: Instant, settings: &Settings) -> Instant {
        let since = silent_since.max(self.started);
        if self.only_try {
            return since + settings.request_timeout;
        }
        let outage_end = since + settings.outage_limit.max(settings.request_timeout);
        let overrun_end = since + overrun(settings);
        self.end.map_or(outage_end, |end| outage_end.min(end.max(overrun_end)))
    }

    /// The same for a request that waits in a backlog, which last `moved` then. It does not overrun the wait.
    pub(super) fn give_up_in_backlog(&self, moved: Instant, settings: &Settings) -> Instant {
        self.end.filter(|_| !self.only_try).into_iter().fold(self.give_up_at(moved, settings), Instant::min)
    }
}

/// Since when requests have had no usable answer, and the last error.
#[derive(Default)]
pub(super) struct UnansweredSince(Mutex<Option<(Instant, Option<Box<Error>>)>>);

impl UnansweredSince {
    /// Notes that a request is unanswered. Returns since when that has been so.
    pub(super) fn begin(&self, now: Instant) -> Instant {
        self.0.lock().get_or_insert((now, None)).0
    }

    pub(super) fn note_error(&self, error: Error) {
        self.0.lock().get_or_insert_with(|| (Instant::now(), None)).1 = Some(Box::new(error));
    }

    pub(super) fn end(&self) {
        *self.0.lock() = None;
    }

    pub(super) fn last_error(&self) -> Option<Error> {
        self.0.lock().as_ref()?.1.as_deref().cloned()
    }

    pub(super) fn since(&self) -> Option<Instant> {
        self.0.lock().as_ref().map(|&(since, _)| since)
    }

    /// Takes over the outage that another call has met.
    pub(super) fn continue_from(&self, other: &Self) {
        let outage = other.0.lock().clone();
        *self.0.lock() = outage;
    }
}
