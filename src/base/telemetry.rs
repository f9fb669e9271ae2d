//! Every span, event and metric, so that they stay out of the logic.
//!
//! Lock names appear in spans and events, escaped. They are never metric
//! labels, since there is no bound on how many there are. The key of a recipe is [redacted](redaction).

use std::fmt::Display;
use std::time::Duration;

use tokio::time::Instant;
use tracing::field::Empty;
use tracing::info_span;

use super::error::Error;
use super::redaction;

/// The span and the duration of one call. Both end when it is dropped.
pub(crate) struct TimedCall {
    pub(crate) span: tracing::Span,
    histogram: &'static str,
    label: Option<(&'static str, &'static str)>,
    outcome: &'static str,
    /// Only the histogram needs it.
    started: Option<Instant>,
}

impl TimedCall {
    fn start(span: tracing::Span, histogram: &'static str, label: Option<(&'static str, &'static str)>) -> Self {
        Self { span, histogram, label, outcome: "cancelled", started: cfg!(feature = "metrics").then(Instant::now) }
    }

    pub(crate) fn acquire(name: &str, kind: &'static str) -> Self {
        let span = info_span!(target: "redlatch", "redlatch.acquire", name = ?name, kind, outcome = Empty);
        Self::start(span, "redlatch_wait_seconds", Some(("kind", kind)))
    }

    pub(crate) fn submit(name: &str) -> Self {
        let span = info_span!(target: "redlatch", "redlatch.submit", name = ?name, outcome = Empty);
        Self::start(span, "redlatch_submit_seconds", None)
    }

    pub(crate) fn batch(name: &str, items: usize) -> Self {
        record("redlatch_batch_items", &[], items as f64);
        let span = info_span!(target: "redlatch", "redlatch.batch", name = ?name, items, outcome = Empty);
        Self::start(span, "redlatch_batch_seconds", None)
    }

    pub(crate) fn stock(name: &str, call: &'static str) -> Self {
        let span = info_span!(target: "redlatch", "redlatch.stock", name = ?name, call, outcome = Empty);
        Self::start(span, "redlatch_stock_seconds", Some(("call", call)))
    }

    pub(crate) fn sale(name: &str, call: &'static str) -> Self {
        let span = info_span!(target: "redlatch", "redlatch.sale", name = ?name, call, outcome = Empty);
        Self::start(span, "redlatch_sale_seconds", Some(("call", call)))
    }

    /// `lag` is the age of the oldest of these events.
    pub(crate) fn events(name: &str, consumer: &str, events: usize, lag: Duration) -> Self {
        record("redlatch_sale_events", &[], events as f64);
        record("redlatch_sale_lag_seconds", &[], lag.as_secs_f64());
        let span = info_span!(target: "redlatch", "redlatch.events", name = ?name, consumer = ?consumer, events, outcome = Empty);
        Self::start(span, "redlatch_sale_consume_seconds", None)
    }

    pub(crate) fn end(mut self, outcome: &'static str) {
        self.outcome = outcome;
    }
}

impl Drop for TimedCall {
    fn drop(&mut self) {
        self.span.record("outcome", self.outcome);
        if let Some(started) = self.started {
            let labels: Vec<_> = self.label.into_iter().chain([("outcome", self.outcome)]).collect();
            record(self.histogram, &labels, started.elapsed().as_secs_f64());
        }
    }
}

pub(crate) fn contended(kind: &'static str) {
    count("redlatch_contended_total", &[("kind", kind)]);
}

pub(crate) fn released(kind: &'static str, held: Duration) {
    record("redlatch_hold_seconds", &[("kind", kind)], held.as_secs_f64());
}

pub(crate) fn renewed(kind: &'static str) {
    count("redlatch_renewals_total", &[("kind", kind), ("outcome", "renewed")]);
}

/// Only the first of a series of failures is a warning.
pub(crate) fn renewal_failed(name: &str, kind: &'static str, error: &Error, first: bool) {
    if first {
        tracing::warn!(target: "redlatch", name = ?redaction::name(name), kind, error = %redaction::error(name, error), "a renewal failed");
    } else {
        tracing::debug!(target: "redlatch", name = ?redaction::name(name), kind, error = %redaction::error(name, error), "a renewal failed again");
    }
    count("redlatch_renewals_total", &[("kind", kind), ("outcome", "failed")]);
}

pub(crate) fn lost(name: &str, kind: &'static str, reason: &'static str) {
    tracing::warn!(target: "redlatch", name = ?redaction::name(name), kind, reason, "a lock was lost");
    count("redlatch_losses_total", &[("kind", kind), ("reason", reason)]);
}

pub(crate) fn grace_too_short(grace: Duration, round_trip: Duration) {
    tracing::warn!(
        target: "redlatch", ?grace, ?round_trip,
        "Redis is too slow for the grace of release_on_disconnect, so a holder may learn of a break too late"
    );
}

pub(crate) fn login_failed(server: &str, error: &Error) {
    tracing::warn!(target: "redlatch", server, %error, "the login could not be renewed");
}

/// `holder` is the host, the process and the label of the oldest holder, if that is known.
pub(crate) fn long_wait(name: &str, kind: &'static str, waited: Duration, holder: Option<(&str, u32, &str)>) {
    let (host, process, label) = (holder.map(|it| it.0), holder.map(|it| it.1), holder.map(|it| it.2));
    tracing::warn!(target: "redlatch", name = ?redaction::name(name), kind, ?waited, host, process, label, "a wait for a lock is unusually long");
}

pub(crate) fn long_hold(name: &str, kind: &'static str, held: Duration, host: &str, label: &str) {
    let process = std::process::id();
    tracing::warn!(target: "redlatch", name = ?redaction::name(name), kind, ?held, host, process, label, "a lock has been held unusually long");
}

pub(crate) fn stalled(name: &str) {
    tracing::warn!(
        target: "redlatch", name = ?redaction::name(name),
        "a waiting future is not being polled, so it gave up its place and will ask again when it is"
    );
}

pub(crate) fn release_failed(name: &str, error: &Error) {
    tracing::warn!(target: "redlatch", name = ?redaction::name(name), error = %redaction::error(name, error), "a release failed; the lock is left to expire");
}

pub(crate) fn not_recorded(name: &str, error: &Error) {
    tracing::warn!(target: "redlatch", name = ?redaction::name(name), error = %redaction::error(name, error), "the work finished, but its result was not stored");
}

pub(crate) fn not_given_back(name: &str, error: &Error) {
    tracing::warn!(target: "redlatch", name = ?redaction::name(name), error = %redaction::error(name, error), "work had no effect, but its key may count as interrupted");
}

#[cfg(feature = "tower")]
pub(crate) fn request_refused(error: &Error) {
    tracing::warn!(target: "redlatch", %error, "a request with an Idempotency-Key was refused");
}

#[cfg(feature = "tower")]
pub(crate) fn response_not_kept(why: &'static str) {
    tracing::warn!(target: "redlatch", why, "a response was not kept");
}

pub(crate) fn cache_read(outcome: &'static str) {
    count("redlatch_cache_reads_total", &[("outcome", outcome)]);
}

pub(crate) fn cache_loaded(outcome: &'static str) {
    count("redlatch_cache_loads_total", &[("outcome", outcome)]);
}

pub(crate) fn cache_bypassed(name: &str, error: &Error) {
    tracing::warn!(target: "redlatch", name = ?redaction::name(name), error = %redaction::error(name, error), "the cache cannot be used, so values are loaded without it");
}

pub(crate) fn load_covered(name: &str) {
    tracing::warn!(target: "redlatch", name = ?redaction::name(name), "a load failed, and the last value is served");
}

pub(crate) fn submitted(outcome: &'static str) {
    count("redlatch_submissions_total", &[("outcome", outcome)]);
}

pub(crate) fn batch_in_doubt(name: &str, error: &Error) {
    tracing::warn!(target: "redlatch", name = ?name, %error, "a batch did not finish");
}

pub(crate) fn sale_stopped() {
    count("redlatch_sale_stopped_total", &[]);
}

pub(crate) fn consumer_waits(name: &str, consumer: &str, error: &dyn Display) {
    tracing::warn!(target: "redlatch", name = ?name, consumer = ?consumer, %error, "events were not consumed, and will be tried again");
}

pub(crate) fn tick_skipped(name: &str) {
    tracing::warn!(target: "redlatch", name = ?name, "a tick was skipped, as an earlier run is still going");
}

pub(crate) fn tick_failed(name: &str, error: &dyn std::fmt::Display) {
    tracing::warn!(target: "redlatch", name = ?name, %error, "a tick failed");
}

pub(crate) fn blocked_for_ever(prefix: &str, name: &str) {
    let key = [prefix, &redaction::name(name)].concat();
    tracing::warn!(
        target: "redlatch", key = ?key,
        "the key holds foreign data with no expiry, so the wait will not end until someone deletes it"
    );
}

pub(crate) fn reconnecting(server: &dyn Display, error: &Error) {
    tracing::warn!(target: "redlatch", %server, %error, "reconnecting");
    count("redlatch_reconnects_total", &[]);
}

pub(crate) fn polling(server: &dyn Display, why: &dyn Display) {
    tracing::warn!(target: "redlatch", %server, %why, "no messages; waiters fall back to polling");
}

pub(crate) fn in_memory(name: &str) {
    tracing::warn!(target: "redlatch", name = ?name, "locks are kept in memory, so they exclude no other process");
}

pub(crate) fn new_run(server: &str) {
    tracing::info!(target: "redlatch", server, "the server has restarted or been promoted, so holds are put back");
}

pub(crate) fn replica_given_up(server: &str, confirming: u32) {
    tracing::warn!(
        target: "redlatch", server, confirming,
        "a replica has stopped confirming, so writes count without it, and a failover to it could lose them"
    );
}

pub(crate) fn renewing_from_standby() {
    tracing::warn!(target: "redlatch", "the runtime is blocked or a renewal is overdue, so another thread renews");
}

pub(crate) fn standby_gave_up(after: Duration) {
    tracing::warn!(target: "redlatch", ?after, "the runtime has made no progress, so its locks are left to expire");
}

pub(crate) fn master_changed(master: &dyn Display) {
    tracing::info!(target: "redlatch", %master, "Sentinel names a new master");
}

type Labels<'a> = &'a [(&'static str, &'static str)];

#[cfg(feature = "metrics")]
fn labelled(labels: Labels<'_>) -> Vec<metrics::Label> {
    labels.iter().map(|&(key, value)| metrics::Label::from_static_parts(key, value)).collect()
}

#[cfg(feature = "metrics")]
fn count(name: &'static str, labels: Labels<'_>) {
    metrics::counter!(name, labelled(labels)).increment(1);
}

#[cfg(feature = "metrics")]
fn record(name: &'static str, labels: Labels<'_>, sample: f64) {
    metrics::histogram!(name, labelled(labels)).record(sample);
}

#[cfg(not(feature = "metrics"))]
fn count(_: &'static str, _: Labels<'_>) {}

#[cfg(not(feature = "metrics"))]
fn record(_: &'static str, _: Labels<'_>, _: f64) {}
