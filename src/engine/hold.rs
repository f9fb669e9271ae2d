//! One token's hold on a lock, as the watchdog sees it: when to renew it, and
//! what each answer means. Under local hand-over several guards use it in turn.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::FutureExt;
use parking_lot::Mutex;

use super::Engine;
use super::claim::Presence;
use super::line::Turn;
use super::spec::Spec;
use super::validity::{LossReason, Validity, safe_until};
use crate::backend::Outcome;
use crate::base::error::Result;
use crate::base::{backoff, telemetry};
use crate::protocol::reply::Found;
use crate::protocol::steps;
use crate::protocol::token::Token;

/// Redis was asked at `sent` to keep a hold for `ttl`, and did.
#[derive(Clone, Copy, Debug)]
pub(super) struct Confirmed {
    pub(super) sent: Instant,
    pub(super) ttl: Duration,
}

impl Confirmed {
    /// Unless the sign of life has been unbroken since, a waiter may have cut it short.
    pub(super) fn reliable_span(self, presence: Option<&Presence>) -> Duration {
        match presence {
            Some(presence) if !presence.subscription.covers(self.sent) => self.ttl.min(presence.after_break()),
            _ => self.ttl,
        }
    }
}

/// When `renew(false)`, `max_hold` and `min_hold` start to count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Bounds {
    FromGrant,
    /// Until then the hold is simply renewed.
    Later,
}

/// A lock passed to a future that nobody polls has no guard, so it is not renewed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Custody {
    Guarded,
    Passed { renewal_owed: bool },
}

pub(super) struct Hold {
    pub(super) engine: Arc<Engine>,
    pub(super) spec: Arc<Spec>,
    pub(super) token: Token,
    pub(super) presence: Option<Presence>,
    pub(super) state: Mutex<State>,
}

pub(super) struct State {
    /// The present guard's.
    pub(super) validity: Arc<Validity>,
    pub(super) custody: Custody,
    pub(super) turn: Option<Turn>,
    /// Fences left for local hand-overs, and until when they may be used.
    pub(super) passes: u32,
    pub(super) pass_until: Instant,
    pub(super) renewing: bool,
    /// From `max_hold`.
    pub(super) ends_by: Option<Instant>,
    /// When the watchdog next looks at it.
    pub(super) due: Option<Instant>,
    pub(super) failures: u32,
    /// Released or lost: the watchdog has no more to do with it.
    pub(super) over: bool,
}

impl Hold {
    /// Extends the validity by what Redis confirmed, and plans the next renewal.
    pub(super) fn count(self: &Arc<Self>, state: &mut State, confirmed: Confirmed) {
        let Confirmed { sent, ttl } = confirmed;
        let span = confirmed.reliable_span(self.presence.as_ref());
        state.validity.extend(safe_until(sent, span));
        state.failures = 0;
        let last = span == ttl && state.ends_by.is_some_and(|end| sent + ttl >= end);
        let period = span.min(self.spec.ttl) / 3;
        self.plan(state, (state.renewing && !last).then(|| sent + period), period / 8);
    }

    /// The watchdog comes back at `renewal`, or up to `slack` sooner, and in any
    /// case when the validity ends.
    pub(super) fn plan(self: &Arc<Self>, state: &mut State, renewal: Option<Instant>, slack: Duration) {
        let until = state.validity.until().unwrap_or_else(|_| Instant::now());
        let due = renewal.map_or(until, |renewal| self.engine.on_grid(renewal, slack).min(until));
        self.engine.watchdog.reschedule(self, state, Some(due));
    }

    /// Called by the watchdog when the hold is due. Gives the renewal that it sent, if any.
    pub(super) fn attend(self: Arc<Self>) -> Option<impl Future<Output = ()> + Send> {
        let mut state = self.state.lock();
        let now = Instant::now();
        if state.over || state.due.is_some_and(|due| due > now) {
            return None;
        }
        if let Err(reason) = state.validity.until() {
            drop(state);
            self.lose(reason);
            return None;
        }
        self.plan(&mut state, None, Duration::ZERO);
        let ttl = state.ends_by.map_or(self.spec.ttl, |end| self.spec.ttl.min(end.saturating_duration_since(now)));
        if !state.renewing || ttl.is_zero() {
            return None;
        }
        if let Custody::Passed { renewal_owed } = &mut state.custody {
            *renewal_owed = true;
            return None;
        }
        // Queued under the lock, so that it cannot follow this token's release.
        let reply = self.renew(ttl);
        drop(state);
        Some(reply.map(move |reply| self.renewed(Confirmed { sent: now, ttl }, &reply)))
    }

    pub(super) fn renew(&self, ttl: Duration) -> Outcome<Found> {
        let urgency =
            self.presence.as_ref().filter(|presence| !presence.subscription.is_live()).map(Presence::after_break);
        let step = steps::renew(&self.spec.keys, self.spec.role.kind, self.token, ttl);
        self.engine.backend.keep(step, urgency.unwrap_or(self.spec.ttl))
    }

    pub(super) fn renewed(self: &Arc<Self>, asked: Confirmed, reply: &Result<Found>) {
        let mut state = self.state.lock();
        if state.over {
            return;
        }
        match reply {
            Ok(Found::Held) => {
                self.count(&mut state, asked);
                drop(state);
                telemetry::renewed(self.spec.kind());
            }
            Ok(Found::Gone) => {
                drop(state);
                self.lose(LossReason::Refused);
            }
            // Whatever the error, the hold is good until its validity ends.
            Err(error) => {
                let span = asked.reliable_span(self.presence.as_ref());
                let pause = backoff::pause_after(
                    state.failures,
                    (span / 12).clamp(Duration::from_millis(5), Duration::from_secs(1)),
                );
                state.failures += 1;
                let first = state.failures == 1;
                self.plan(&mut state, Some(Instant::now() + pause), Duration::ZERO);
                drop(state);
                telemetry::renewal_failed(self.spec.name(), self.spec.kind(), error, first);
            }
        }
    }

    /// Tells the holder, and lets the local line move on. Nothing is released
    /// until the guard is dropped.
    pub(super) fn lose(self: &Arc<Self>, reason: LossReason) {
        let mut state = self.state.lock();
        if state.over {
            return;
        }
        let reason = state.validity.end(reason).err().unwrap_or(reason);
        let _turn = self.retire(&mut state);
        drop(state);
        telemetry::lost(self.spec.name(), self.spec.kind(), reason.as_str());
    }

    /// Takes the hold off the watchdog. Drop the turn only once `state` is unlocked.
    #[must_use]
    pub(super) fn retire(self: &Arc<Self>, state: &mut State) -> Option<Turn> {
        state.over = true;
        self.engine.watchdog.reschedule(self, state, None);
        state.turn.take()
    }

    /// Counts the validity from each break in the sign of life, and renews at once.
    pub(super) async fn watch_presence(self: Arc<Self>, presence: Presence, mut since: Instant) {
        let mut changes = presence.subscription.changes();
        loop {
            let validity = {
                let mut state = self.state.lock();
                if state.over {
                    return;
                }
                if let Some(broken) = presence.subscription.last_break().filter(|&broken| broken > since) {
                    since = broken;
                    state.validity.shorten(safe_until(broken, presence.after_break()));
                    self.plan(&mut state, Some(Instant::now()), Duration::ZERO);
                }
                state.validity.clone()
            };
            tokio::select! {
                _ = changes.changed() => {}
                _ = validity.lost() => tokio::task::yield_now().await,
            }
        }
    }
}
