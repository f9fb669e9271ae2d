//! One token's hold on a lock, as the watchdog sees it: when to renew it, and what each answer means.
//!
//! Under local hand-over, several guards use one hold in turn.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::FutureExt;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::local_queue::HolderHead;
use super::monitor::Monitor;
use super::retention::Retention;
use super::validity::{LossReason, Validity, safe_until};
use super::{Engine, Spec, slow};
use crate::base::error::Result;
use crate::base::planted::is_planted;
use crate::base::telemetry;
use crate::store::{
    Found, Grant, Hold, MissingCopy, Pending, Renew, Renewal, Restore, Store, Subscriber, Token, Topic,
};

/// For `release_on_disconnect`: the subscription by which the store knows that a holder is alive.
#[derive(Clone)]
pub(super) struct Liveness {
    subscriber: Arc<Subscriber>,
    pub(super) grace: Duration,
}

impl Liveness {
    /// Gives `None` if the spec does not ask for it, or the store cannot tell who is subscribed.
    pub(super) async fn establish(engine: &Engine, spec: &Spec) -> Result<Option<Self>> {
        let Some(grace) = spec.options.grace else {
            return Ok(None);
        };
        let subscribing = engine.store.liveness(Topic::Client(engine.id, &spec.key, &engine.inboxes.handler()));
        let subscriber = subscribing.await?.inspect(|subscriber| subscriber.subscription().ping_within(grace));
        Ok(subscriber.map(|subscriber| Self { subscriber: Arc::new(subscriber), grace }))
    }

    /// The most that the holder may count on, from when it sees its subscription break.
    fn after_break(&self) -> Duration {
        self.grace * 3 / 4
    }
}

/// The store was asked at `sent` to keep a hold for `ttl`, and did.
#[derive(Clone, Copy, Debug)]
pub(super) struct Confirmed {
    pub(super) sent: Instant,
    pub(super) ttl: Duration,
}

impl Confirmed {
    /// If the subscription has broken since the request, a waiter may have cut the hold to its grace.
    pub(super) fn reliable_span(self, liveness: Option<&Liveness>) -> Duration {
        let broken = liveness.filter(|liveness| !liveness.subscriber.subscription().covers(self.sent));
        broken.map_or(self.ttl, |liveness| self.ttl.min(liveness.after_break()))
    }

    pub(super) fn safe_until(self, liveness: Option<&Liveness>) -> Instant {
        safe_until(self.sent, self.reliable_span(liveness))
    }
}

/// When `renew(false)`, `max_hold` and `min_hold` start to count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Bounds {
    FromGrant,
    /// Once all names of the call are held. Until then the hold is simply renewed.
    Later,
    /// They began with the hold that this one continues.
    Inherited {
        keep_until: Option<Instant>,
        ends_by: Option<Instant>,
    },
}

/// Whether a task has taken the lock that was passed on or retained. Until then it is not renewed, since there may be no
/// such task, or its future may never be polled again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Receipt {
    Received,
    Awaited,
    /// It is still awaited, and a renewal has come due meanwhile.
    MissedRenewal,
}

pub(super) struct ActiveHold {
    pub(super) engine: Arc<Engine>,
    pub(super) spec: Arc<Spec>,
    pub(super) token: Token,
    pub(super) liveness: Option<Liveness>,
    pub(super) state: Mutex<State>,
}

pub(super) struct State {
    /// That of the present guard.
    pub(super) validity: Arc<Validity>,
    pub(super) receipt: Receipt,
    /// When the present guard got the lock.
    pub(super) since: Instant,
    /// That guard has caused its warning of a long hold.
    pub(super) has_warned: bool,
    /// That of the present guard, once the hold has been passed to a guard with another label, or permits have been
    /// given back.
    pub(super) relabelled: Option<Arc<Spec>>,
    /// The store is yet to be given that label.
    pub(super) is_relabel_due: bool,
    pub(super) head: Option<HolderHead>,
    pub(super) monitor: Option<Box<Monitor>>,
    /// How many local hand-overs are left, and until when. An exclusive hold has a fence reserved for each.
    pub(super) hand_overs_left: u32,
    pub(super) hand_over_until: Instant,
    pub(super) renewing: bool,
    /// From `max_hold`.
    pub(super) ends_by: Option<Instant>,
    /// When the watchdog next looks at it.
    pub(super) due: Option<Instant>,
    /// When the standby steps in, unless the renewal that is due has been answered by then.
    pub(super) overdue: Option<Instant>,
    /// The next renewal is to put the hold back if the store lacks it.
    pub(super) needs_reclaim: bool,
    pub(super) failures: u32,
    /// It is released or lost, so the watchdog has no more to do with it.
    pub(super) over: bool,
}

impl State {
    pub(super) fn retention(&mut self) -> Option<&mut Retention> {
        self.monitor.as_mut()?.retention.as_mut()
    }
}

/// A reclaim that the watchdog has not sent by then is overdue, since it must arrive within the grace.
const MAX_RECLAIM_DELAY: Duration = Duration::from_millis(400);

/// When a renewal that is due at `time` is overdue. For an ordinary one that is half-way through the lease.
fn overdue_after(time: Instant, valid_until: Instant) -> Instant {
    time + valid_until.saturating_duration_since(time) / 4
}

impl ActiveHold {
    /// The watchdog comes back at `renewal`, or up to `slack` sooner, and in any case when the validity ends.
    pub(super) fn schedule(self: &Arc<Self>, state: &mut State, renewal: Option<Instant>, slack: Duration) {
        let until = state.validity.until().unwrap_or_else(|_| Instant::now());
        // Renewals that are near each other move back to the same point of a grid, so that they go in one batch.
        let cell = slack.min(Duration::from_millis(50)).as_nanos().max(1);
        let offset = |time: Instant| time.saturating_duration_since(self.engine.epoch).as_nanos() % cell;
        let due = renewal.map_or(until, |time| until.min(time - Duration::from_nanos(offset(time) as u64)));
        let max_delay = if state.needs_reclaim { MAX_RECLAIM_DELAY } else { self.spec.ttl };
        state.overdue = renewal.map(|time| overdue_after(time, until).min(time + max_delay));
        self.engine.watchdog.reschedule(self, state, Some(due));
    }

    /// Takes the hold off the watchdog. The head must be dropped only once `state` is unlocked.
    #[must_use]
    pub(super) fn unschedule(self: &Arc<Self>, state: &mut State) -> Option<HolderHead> {
        state.over = true;
        self.engine.watchdog.reschedule(self, state, None);
        state.monitor.take().into_iter().for_each(|monitor| monitor.stop(self));
        state.head.take()
    }

    /// The watchdog calls this when the hold is due. It gives the renewal that it sent, if any.
    pub(super) fn on_due(self: Arc<Self>) -> Option<impl Future<Output = ()> + Send> {
        let engine = self.engine.clone();
        self.renew_if(&*engine.store, |state, now| state.due.is_none_or(|due| due <= now))
    }

    /// Does what is due through `store`, if `is_due` says so.
    pub(super) fn renew_if<IsDue: FnOnce(&State, Instant) -> bool>(
        self: Arc<Self>,
        store: &dyn Store,
        is_due: IsDue,
    ) -> Option<impl Future<Output = ()> + Send + use<IsDue>> {
        let mut state = self.state.lock();
        let now = Instant::now();
        if state.over || !is_due(&state, now) {
            return None;
        }
        if let Err(reason) = state.validity.until() {
            drop(state);
            self.lose(reason);
            return None;
        }
        self.schedule(&mut state, None, Duration::ZERO);
        if let Some(held) = self.take_long_hold(&mut state, now) {
            let spec = state.relabelled.as_ref().unwrap_or(&self.spec).clone();
            self.engine.watchdog.post(Box::pin(async move { slow::warn_of_hold(&spec, held) }));
        }
        let ttl = state.ends_by.map_or(self.spec.ttl, |end| self.spec.ttl.min(end.saturating_duration_since(now)));
        let mut renews = state.renewing && !ttl.is_zero();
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
    pub(super) fn take_long_hold(&self, state: &mut State, now: Instant) -> Option<Duration> {
        let held = now.saturating_duration_since(state.since);
        let is_long = state.receipt == Receipt::Received && self.engine.is_a_long_hold(&self.spec, held);
        (is_long && !std::mem::replace(&mut state.has_warned, true)).then_some(held)
    }

    pub(super) fn send_renewal(&self, store: &dyn Store, ttl: Duration) -> Pending<Renewal> {
        store.renew(&self.spec.key, Renew { kind: self.spec.role.kind, token: self.token, ttl }, self.lease_at_stake())
    }

    pub(super) fn send_reclaim(&self, store: &dyn Store, state: &State, ttl: Duration) -> Pending<Renewal> {
        store.reclaim(&self.spec.key, self.to_restore(state, ttl), self.lease_at_stake())
    }

    /// The lease that depends on the answer to a renewal.
    fn lease_at_stake(&self) -> Duration {
        let broken = self.liveness.as_ref().filter(|liveness| !liveness.subscriber.is_live());
        broken.map_or(self.spec.ttl, Liveness::after_break)
    }

    /// The hold as a master that lacks it is to be given it. That master has not seen the client listen, so no waiter
    /// may cut the hold short there.
    fn to_restore(&self, state: &State, ttl: Duration) -> Restore {
        let role = state.relabelled.as_ref().unwrap_or(&self.spec).role.clone();
        let grant = Grant { fence: state.validity.fence, fence_count: state.hand_overs_left + 1 };
        Restore { hold: Hold { token: self.token, role, grace: None }, ttl, grant }
    }

    pub(super) fn on_renewal(self: &Arc<Self>, asked: Confirmed, reply: Result<Renewal>) {
        let mut state = self.state.lock();
        if state.over {
            return;
        }
        let span = asked.reliable_span(self.liveness.as_ref());
        match reply {
            Ok(Renewal { found: Found::Held, missing, .. }) => {
                state.validity.extend(state.ends_by.into_iter().fold(safe_until(asked.sent, span), Instant::min));
                state.failures = 0;
                let is_last = span == asked.ttl && state.ends_by.is_some_and(|end| asked.sent + asked.ttl >= end);
                let period = span.min(self.spec.ttl) / 3;
                let next = (state.renewing && !is_last).then(|| asked.sent + period);
                let next = state.needs_reclaim.then(Instant::now).or(next);
                self.schedule(&mut state, next, period / 8);
                drop(state);
                if let Some(missing) = missing {
                    let hold = self.clone();
                    self.engine.watchdog.post(Box::pin(missing.map(move |copies| hold.restore(&copies, asked))));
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
                let next = Instant::now() + self.engine.random.pause_after(state.failures, max_pause);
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
        if state.over || state.validity.until().is_err() || ttl.is_zero() {
            return;
        }
        let request = self.to_restore(&state, ttl);
        copies.iter().for_each(|copy| self.engine.store.restore(&self.spec.key, request.clone(), copy));
    }

    /// Notes the label of a guard to which the hold has come. The store is given the label that it has once the
    /// hand-overs are over. That is only for inspection, so it is sent once.
    pub(super) fn relabel(self: &Arc<Self>, state: &mut State, spec: &Arc<Spec>) {
        if spec.role.label == state.relabelled.as_ref().unwrap_or(&self.spec).role.label {
            return;
        }
        state.relabelled = Some(spec.clone());
        if !std::mem::replace(&mut state.is_relabel_due, true) {
            self.engine.watchdog.post(Box::pin(Self::relabel_at(Arc::downgrade(self), state.hand_over_until)));
        }
    }

    async fn relabel_at(hold: Weak<Self>, end_of_hand_overs: Instant) {
        sleep_until(end_of_hand_overs).await;
        let Some(hold) = hold.upgrade() else {
            return;
        };
        let mut state = hold.state.lock();
        state.is_relabel_due = false;
        if let Some(spec) = state.relabelled.as_ref().filter(|_| !state.over) {
            hold.engine.store.relabel(&spec.key, hold.token, spec.role.label.clone());
        }
    }

    /// Tells the holder, and lets the local queue move on. Nothing is released until the guard is dropped.
    pub(super) fn lose(self: &Arc<Self>, reason: LossReason) {
        let mut state = self.state.lock();
        if state.over {
            return;
        }
        let reason = state.validity.end(reason).err().unwrap_or(reason);
        let _head = self.unschedule(&mut state);
        drop(state);
        telemetry::lost(self.spec.name(), self.spec.kind(), reason.as_str());
    }

    /// Shortens the validity at each break of the subscription, and renews at once. `granted` is when the request
    /// that won the lock was sent.
    pub(super) async fn watch_liveness(self: Arc<Self>, liveness: Liveness, granted: Instant) {
        let subscription = liveness.subscriber.subscription();
        let (mut subscriber, mut handled) = (subscription.subscriber(), None);
        loop {
            let validity = {
                let mut state = self.state.lock();
                if state.over {
                    return;
                }
                let is_new = |seen| seen >= granted && Some(seen) > handled;
                if let Some(broken) = subscription.last_break().filter(|broken| is_new(broken.seen)) {
                    handled = Some(broken.seen);
                    // The store may have seen the break long before this client did, and a waiter may have cut the
                    // hold at once. But that was after the store last saw the subscription alive.
                    let alive = broken.last_alive.map_or(granted, |alive| alive.max(granted));
                    let end = safe_until(alive, liveness.grace).min(safe_until(broken.seen, liveness.after_break()));
                    state.validity.shorten(end);
                    self.schedule(&mut state, Some(Instant::now()), Duration::ZERO);
                }
                state.validity.clone()
            };
            tokio::select! {
                biased;
                () = subscriber.changed() => {}
                // The lock may have been passed to another task, whose validity is then the one to watch.
                _ = validity.lost() => tokio::task::yield_now().await,
            }
        }
    }
}
