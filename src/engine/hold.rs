//! One token's hold on a lock, as the watchdog sees it: when to renew it, and what each answer means.
//!
//! Under local hand-over, several guards use one hold in turn. A hold owns none of them.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::FutureExt;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::core::Core;
use super::liveness::Liveness;
use super::monitor::Monitor;
use super::schedule::{Due, Schedule};
use super::slow;
use super::spec::Spec;
use super::token_guard::TokenGuard;
use super::validity::{Confirmed, LossReason, Validity, safe_until, ttl_covering};
use crate::base::error::Result;
use crate::base::fence::Fence;
use crate::base::planted::is_planted;
use crate::base::telemetry;
use crate::store::{Found, Grant, Hold, MissingCopy, Pending, Renew, Renewal, Restore, Store, Token};

/// All the holds of one client.
pub(super) type Holds = Schedule<ActiveHold>;

/// Whether a task has taken the lock that was passed on or retained. Until then it is not renewed, since there may be no
/// such task, or its future may never be polled again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Receipt {
    Received,
    Awaited,
    /// It is still awaited, and a renewal has come due meanwhile.
    MissedRenewal,
}

/// It is told when a hold is lost while its guard lives on.
pub(super) trait LossObserver: Send + Sync {
    fn note_loss(self: Arc<Self>, token: Token);
}

pub(super) struct ActiveHold {
    pub(super) schedule: Arc<Holds>,
    pub(super) spec: Arc<Spec>,
    pub(super) token: Token,
    /// The last of the fences that the grant has reserved.
    pub(super) last_fence: Fence,
    pub(super) liveness: Liveness,
    pub(super) state: Mutex<HoldState>,
}

pub(super) struct HoldState {
    /// The validity of the present guard.
    pub(super) validity: Arc<Validity>,
    pub(super) receipt: Receipt,
    /// When the present guard got the lock.
    pub(super) since: Instant,
    /// That guard has caused its warning of a long hold.
    pub(super) has_warned: bool,
    /// The spec of the present guard, once the hold has been passed to a guard with another label, or permits have been
    /// given back.
    pub(super) changed_spec: Option<Arc<Spec>>,
    /// The store is yet to be given that label.
    is_relabel_due: bool,
    pub(super) monitor: Option<Arc<Monitor>>,
    pub(super) loss_observer: Option<Arc<dyn LossObserver>>,
    /// Its guard waits for a task that may never come, so the hold is not worth putting back.
    pub(super) is_parked: bool,
    pub(super) is_renewing: bool,
    /// From `max_hold`.
    pub(super) ends_by: Option<Instant>,
    /// When the watchdog next looks at it.
    pub(super) due: Option<Instant>,
    /// When the standby steps in, unless the renewal that is due has been answered by then.
    pub(super) overdue: Option<Instant>,
    /// The next renewal is to put the hold back if the store lacks it.
    needs_reclaim: bool,
    failures: u32,
    /// It is released or lost, so the watchdog has no more to do with it.
    pub(super) is_over: bool,
}

/// A reclaim that the watchdog has not sent by then is overdue, since it must arrive within the grace.
const MAX_RECLAIM_DELAY: Duration = Duration::from_millis(400);

/// When a renewal that is due at `time` is overdue. For an ordinary one that is half-way through the lease.
fn overdue_after(time: Instant, valid_until: Instant) -> Instant {
    time + valid_until.saturating_duration_since(time) / 4
}

impl HoldState {
    pub(super) fn is_due(&self, now: Instant) -> bool {
        self.due.is_none_or(|due| due <= now)
    }

    /// The TTL that covers what the guard counts on.
    pub(super) fn ttl_relied_on(&self, now: Instant) -> Duration {
        ttl_covering(self.validity.until().map_or(Duration::ZERO, |until| until.saturating_duration_since(now)))
    }
}

impl ActiveHold {
    /// The hold is not renewed until it is [scheduled](Self::schedule).
    pub(super) fn new(
        schedule: &Arc<Holds>,
        token: &TokenGuard,
        liveness: Liveness,
        grant: Grant,
        validity: Arc<Validity>,
        since: Instant,
    ) -> Self {
        let state = HoldState {
            validity,
            receipt: Receipt::Received,
            since,
            has_warned: false,
            changed_spec: None,
            is_relabel_due: false,
            monitor: None,
            loss_observer: None,
            is_parked: false,
            is_renewing: true,
            ends_by: None,
            due: None,
            overdue: None,
            needs_reclaim: false,
            failures: 0,
            is_over: false,
        };
        let (spec, last_fence) = (token.spec.clone(), grant.last());
        Self { schedule: schedule.clone(), spec, token: token.id, last_fence, liveness, state: Mutex::new(state) }
    }

    pub(super) fn core(&self) -> &Arc<Core> {
        &self.schedule.core
    }

    fn present_spec<'a>(&'a self, state: &'a HoldState) -> &'a Arc<Spec> {
        state.changed_spec.as_ref().unwrap_or(&self.spec)
    }

    /// The watchdog comes back at `renewal`, or up to `slack` sooner, and in any case when the validity ends.
    pub(super) fn schedule(self: &Arc<Self>, state: &mut HoldState, renewal: Option<Instant>, slack: Duration) {
        let until = state.validity.until().unwrap_or_else(|_| Instant::now());
        // Renewals that are near each other move back to the same point of a grid, so that they go in one batch.
        let cell = slack.min(Duration::from_millis(50)).as_nanos().max(1);
        let offset = |time: Instant| time.saturating_duration_since(self.schedule.epoch).as_nanos() % cell;
        let due = renewal.map_or(until, |time| until.min(time - Duration::from_nanos(offset(time) as u64)));
        let max_delay = if state.needs_reclaim { MAX_RECLAIM_DELAY } else { self.spec.ttl };
        state.overdue = renewal.map(|time| overdue_after(time, until).min(time + max_delay));
        let (before, overdue) = (state.due.replace(due), state.overdue);
        if let Err(reason) = self.schedule.set(self, self.token.serial, before, Due { at: due, overdue }) {
            let _ = state.validity.end(reason);
        }
    }

    /// Takes the hold off the schedule. Whatever is sent afterwards follows every request of its monitor.
    pub(super) fn stop(&self, state: &mut HoldState) {
        state.is_over = true;
        if let Some(due) = state.due.take() {
            self.schedule.remove(self.token.serial, due);
        }
        if let Some(monitor) = state.monitor.take() {
            monitor.stop();
        }
    }

    /// The watchdog calls this when the hold is due. It gives the renewal that it sent, if any.
    pub(super) fn on_due(self: Arc<Self>) -> Option<impl Future<Output = ()> + Send> {
        let core = self.core().clone();
        self.renew_if(&core.store, HoldState::is_due)
    }

    /// Does what is due through `store`, if `is_due` says so.
    pub(super) fn renew_if(
        self: Arc<Self>,
        store: &Store,
        is_due: fn(&HoldState, Instant) -> bool,
    ) -> Option<impl Future<Output = ()> + Send + use<>> {
        let mut state = self.state.lock();
        let now = Instant::now();
        if state.is_over || !is_due(&state, now) {
            return None;
        }
        if let Err(reason) = state.validity.until() {
            drop(state);
            self.lose(reason);
            return None;
        }
        self.schedule(&mut state, None, Duration::ZERO);
        if let Some(held) = self.take_long_hold(&mut state, now) {
            let spec = self.present_spec(&state).clone();
            self.core().background.post(Box::pin(async move { slow::warn_of_hold(&spec, held) }));
        }
        let ttl = state.ends_by.map_or(self.spec.ttl, |end| self.spec.ttl.min(end.saturating_duration_since(now)));
        let mut renews = state.is_renewing && !ttl.is_zero();
        if renews && state.receipt != Receipt::Received {
            (state.receipt, renews) = (Receipt::MissedRenewal, false);
        }
        let reclaims = std::mem::take(&mut state.needs_reclaim);
        let ttl = match (renews, reclaims) {
            (false, false) => return None,
            (true, false) => ttl,
            (false, true) => state.ttl_relied_on(now),
            (true, true) => state.ttl_relied_on(now).max(ttl),
        };
        // It is queued while the state is locked, so that it cannot follow this token's release.
        // A plain renewal names fewer keys, so it gets through while a slot moves. It shows whether a reclaim is needed.
        let reply = if reclaims && state.failures == 0 {
            self.send_reclaim(store, &state, ttl)
        } else {
            self.send_renewal(store, ttl)
        };
        state.overdue = state.validity.until().ok().map(|until| overdue_after(now, until));
        drop(state);
        Some(reply.map(move |reply| {
            if reclaims && reply.is_err() {
                self.state.lock().needs_reclaim = true;
            }
            let sent = if is_planted("validity-from-the-reply") { Instant::now() } else { now };
            self.on_renewal(Confirmed { sent, ttl }, reply);
        }))
    }

    /// For how long the present guard has held, the first time that this is found to be too long.
    pub(super) fn take_long_hold(&self, state: &mut HoldState, now: Instant) -> Option<Duration> {
        let held = now.saturating_duration_since(state.since);
        let is_long = state.receipt == Receipt::Received && slow::is_a_long_hold(self.core(), &self.spec, held);
        (is_long && !std::mem::replace(&mut state.has_warned, true)).then_some(held)
    }

    pub(super) fn send_renewal(&self, store: &Store, ttl: Duration) -> Pending<Renewal> {
        store.renew(
            &self.spec.key,
            Renew { kind: self.spec.role.kind, token: self.token, ttl },
            self.liveness.lease_at_stake(self.spec.ttl),
        )
    }

    pub(super) fn send_reclaim(&self, store: &Store, state: &HoldState, ttl: Duration) -> Pending<Renewal> {
        store.reclaim(&self.spec.key, self.to_restore(state, ttl), self.liveness.lease_at_stake(self.spec.ttl))
    }

    /// The hold as a master that lacks it is to be given it. That master has not seen the client listen, so no waiter
    /// may cut the hold short there.
    fn to_restore(&self, state: &HoldState, ttl: Duration) -> Restore {
        let role = self.present_spec(state).role.clone();
        let fence = state.validity.fence;
        let grant = Grant { fence, fence_count: self.last_fence.get().saturating_sub(fence.get()) as u32 + 1 };
        Restore { hold: Hold { token: self.token, role, disconnect_grace: None }, ttl, grant }
    }

    pub(super) fn on_renewal(self: &Arc<Self>, asked: Confirmed, reply: Result<Renewal>) {
        let mut state = self.state.lock();
        if state.is_over {
            return;
        }
        let span = self.liveness.reliable_span(asked);
        match reply {
            Ok(Renewal { found: Found::Held, missing, .. }) => {
                state.validity.extend(state.ends_by.into_iter().fold(safe_until(asked.sent, span), Instant::min));
                state.failures = 0;
                let is_last = span == asked.ttl && state.ends_by.is_some_and(|end| asked.sent + asked.ttl >= end);
                let period = span.min(self.spec.ttl) / 3;
                let next = (state.is_renewing && !is_last).then(|| asked.sent + period);
                let next = state.needs_reclaim.then(Instant::now).or(next);
                self.schedule(&mut state, next, period / 8);
                drop(state);
                if let Some(missing) = missing {
                    let hold = self.clone();
                    self.core().background.post(Box::pin(missing.map(move |copies| hold.restore(&copies, asked))));
                }
                telemetry::renewed(self.spec.kind());
            }
            Ok(Renewal { is_reclaimable: true, .. }) if !self.spec.options.is_expendable => {
                drop(state);
                self.reclaim_soon();
            }
            Ok(Renewal { found: Found::Gone, .. }) => {
                drop(state);
                self.lose(LossReason::Refused);
            }
            // Whatever the error, the hold is good until its validity ends.
            Err(error) => {
                let longest = Duration::from_millis(if state.needs_reclaim { 100 } else { 1000 });
                let max_pause = (span / 12).clamp(Duration::from_millis(5), longest);
                let next = Instant::now() + self.core().random.pause_after(state.failures, max_pause);
                state.failures += 1;
                let is_first = state.failures == 1;
                self.schedule(&mut state, Some(next), Duration::ZERO);
                drop(state);
                telemetry::renewal_failed(self.spec.name(), self.spec.kind(), &error, is_first);
            }
        }
    }

    /// Gives masters the copies that they lack, to last as long as those that `renewal` confirmed.
    fn restore(&self, copies: &[MissingCopy], renewal: Confirmed) {
        // They are queued while the state is locked, so that they cannot follow this token's release.
        let state = self.state.lock();
        let ttl = renewal.ttl.saturating_sub(renewal.sent.elapsed());
        if state.is_over || state.validity.until().is_err() || ttl.is_zero() {
            return;
        }
        let request = self.to_restore(&state, ttl);
        copies.iter().for_each(|copy| self.core().store.restore(&self.spec.key, request.clone(), copy));
    }

    /// Notes the label of a guard to which the hold has come. The store is given the label that it has once the
    /// hand-overs are over. That is only for inspection, so it is sent once.
    pub(super) fn relabel(self: &Arc<Self>, state: &mut HoldState, spec: &Arc<Spec>, end_of_hand_overs: Instant) {
        if spec.role.label == self.present_spec(state).role.label {
            return;
        }
        state.changed_spec = Some(spec.clone());
        if !std::mem::replace(&mut state.is_relabel_due, true) {
            self.core().background.post(Box::pin(Self::relabel_at(Arc::downgrade(self), end_of_hand_overs)));
        }
    }

    async fn relabel_at(hold: Weak<Self>, end_of_hand_overs: Instant) {
        sleep_until(end_of_hand_overs).await;
        let Some(hold) = hold.upgrade() else {
            return;
        };
        let mut state = hold.state.lock();
        state.is_relabel_due = false;
        if let Some(spec) = state.changed_spec.as_ref().filter(|_| !state.is_over) {
            hold.core().store.relabel(&spec.key, hold.token, spec.role.label.clone());
        }
    }

    /// Sees that the hold is put back if the store lacks it. An expendable or a parked hold is only renewed, if at all.
    pub(super) fn reclaim_soon(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if let Some(monitor) = &state.monitor {
            monitor.recall();
        }
        if !state.is_over {
            state.needs_reclaim = !self.spec.options.is_expendable && !state.is_parked;
            state.failures = 0;
            self.schedule(&mut state, Some(Instant::now()), Duration::ZERO);
        }
    }

    /// The hold may end as soon as `end`, unless a renewal gets through first.
    pub(super) fn cut_short(self: &Arc<Self>, end: Instant) {
        let mut state = self.state.lock();
        if !state.is_over {
            state.validity.shorten(end);
            self.schedule(&mut state, Some(Instant::now()), Duration::ZERO);
        }
    }

    /// The validity of the present guard, unless the hold is over.
    pub(super) fn validity(&self) -> Option<Arc<Validity>> {
        let state = self.state.lock();
        (!state.is_over).then(|| state.validity.clone())
    }

    /// Tells the holder and the observer. Nothing is released until the guard is dropped.
    pub(super) fn lose(self: &Arc<Self>, reason: LossReason) {
        let mut state = self.state.lock();
        if state.is_over {
            return;
        }
        let reason = state.validity.end(reason).err().unwrap_or(reason);
        self.stop(&mut state);
        let observer = state.loss_observer.take();
        drop(state);
        telemetry::lost(self.spec.name(), self.spec.kind(), reason.as_str());
        if let Some(observer) = observer {
            observer.note_loss(self.token);
        }
    }
}
