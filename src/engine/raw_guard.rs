//! One guard's use of a hold. Dropping it passes the lock to the next local task, retains it, or releases it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::FutureExt;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::hold::{ActiveHold, Bounds, Confirmed, Liveness, Receipt, State};
use super::local_queue::{Handoff, HolderHead, MAX_LOCAL_HOLDERS};
use super::monitor::{Demand, Monitor};
use super::retention::{MAX_RETAINED_USES, last_reuse};
use super::token_guard::{PendingRelease, TokenGuard};
use super::validity::{LossReason, Term, Validity, safe_until, ttl_covering};
use super::waiter::Won;
use super::{Engine, Spec, slow};
use crate::base::error::{Error, Result};
use crate::base::planted::is_planted;
use crate::base::{limits, telemetry};
use crate::store::{Found, Grant, GuardId, Release, Renewal, Role};

/// How long the first extension of a handed-over grant may take, before its short lease counts as ending.
const SETTLING_TIME: Duration = Duration::from_millis(500);

pub(crate) struct RawGuard {
    hold: Arc<ActiveHold>,
    /// It is the hold's or [interchangeable](Spec::is_interchangeable) with that, unless permits have been given back.
    spec: Arc<Spec>,
    validity: Arc<Validity>,
    /// `None` once the guard has been released or transferred.
    token: Option<TokenGuard>,
}

/// What is left of a guard whose hold is to move to another token.
pub(super) struct Transferable {
    pub(super) token: TokenGuard,
    pub(super) liveness: Option<Liveness>,
    /// When its validity would have ended.
    pub(super) until: Instant,
    pub(super) ends_by: Option<Instant>,
}

/// What became of the hold when a guard ended.
enum Ended {
    Released(PendingRelease),
    PassedOn,
    Retained,
}

impl RawGuard {
    pub(super) fn new(
        token: TokenGuard,
        liveness: Option<Liveness>,
        won: Won,
        head: Option<HolderHead>,
        bounds: Bounds,
    ) -> Self {
        let Won { grant: Grant { fence, fence_count }, confirmed } = won;
        let (now, spec, engine) = (Instant::now(), token.spec.clone(), token.engine().clone());
        // A grant that came by message has only what was left of the waiter lease.
        let is_short = confirmed.ttl < spec.ttl && spec.options.renew;
        let span = confirmed.reliable_span(liveness.as_ref());
        let term =
            Term { until: safe_until(confirmed.sent, span), settling_until: is_short.then(|| now + SETTLING_TIME) };
        let validity = Arc::new(Validity::new(fence, term));
        let retains = spec.options.retain.is_some() && head.is_some() && !engine.recently_tried.contains(&spec.key);
        let most_uses = if retains { MAX_RETAINED_USES } else { MAX_LOCAL_HOLDERS };
        let state = State {
            validity: validity.clone(),
            receipt: Receipt::Received,
            since: now,
            has_warned: false,
            relabelled: None,
            is_relabel_due: false,
            monitor: None,
            hand_overs_left: match spec.role.kind.is_exclusive() {
                true => fence_count.min(most_uses) - 1,
                false => head.as_ref().map_or(0, |_| most_uses - 1),
            },
            head,
            hand_over_until: now + engine.round_trip.hand_over_time(),
            renewing: true,
            ends_by: None,
            due: None,
            overdue: None,
            needs_reclaim: false,
            failures: 0,
            over: false,
        };
        let hold = Arc::new(ActiveHold { engine, spec, token: token.id, liveness, state: Mutex::new(state) });
        let mut guard = Self { hold: hold.clone(), spec: hold.spec.clone(), validity, token: Some(token) };
        match bounds {
            Bounds::FromGrant => guard.start_bounds(),
            Bounds::Later => {}
            Bounds::Inherited { keep_until, ends_by } => guard.set_bounds(keep_until, ends_by),
        }

        let span = span.min(hold.spec.ttl);
        let (renewal, slack) = if is_short { (now, Duration::ZERO) } else { (confirmed.sent + span / 3, span / 24) };
        let mut state = hold.state.lock();
        let renewal = state.renewing.then_some(renewal);
        hold.schedule(&mut state, renewal, slack);
        if retains {
            Monitor::retain(&hold, &mut state);
        }
        drop(state);
        if hold.engine.last_reclaim.may_have_missed(confirmed.sent) {
            hold.reclaim_soon();
        }
        if let Some(liveness) = hold.liveness.clone() {
            hold.engine.watchdog.post(Box::pin(hold.clone().watch_liveness(liveness, confirmed.sent)));
        }
        guard
    }

    /// `renew(false)`, `max_hold` and `min_hold` count from now.
    pub(super) fn start_bounds(&mut self) {
        if !self.hold.spec.is_open_ended() {
            let (options, now) = (&self.hold.spec.options, Instant::now());
            self.set_bounds(options.min_hold.map(|min| now + min), options.max_hold.map(|max| now + max));
        }
    }

    fn set_bounds(&mut self, keep_until: Option<Instant>, ends_by: Option<Instant>) {
        self.token.iter_mut().for_each(|token| token.keep_until = keep_until);
        let mut state = self.hold.state.lock();
        (state.renewing, state.ends_by) = (self.hold.spec.options.renew, ends_by);
        if let Some(end) = ends_by.filter(|&end| self.validity.until().is_ok_and(|until| until > end)) {
            self.validity.shorten(end);
        }
    }

    /// Takes over a lock that has been passed on or retained. Gives `None` if it has not lasted until now.
    pub(super) fn received(mut self, spec: &Arc<Spec>) -> Option<Self> {
        let (hold, now) = (self.hold.clone(), Instant::now());
        let mut state = hold.state.lock();
        let has_lasted =
            |until| state.retention().is_none_or(|retention| retention.end_idling(now, last_reuse(until, spec)));
        if !self.validity.until().is_ok_and(has_lasted) {
            drop(state);
            return None;
        }
        hold.relabel(&mut state, spec);
        (self.spec, state.since, state.has_warned) = (spec.clone(), now, false);
        self.token.iter_mut().for_each(|token| token.spec = spec.clone());
        if std::mem::replace(&mut state.receipt, Receipt::Received) == Receipt::MissedRenewal {
            self.validity.settle_by(now + SETTLING_TIME);
            hold.schedule(&mut state, Some(now), Duration::ZERO);
            drop(state);
            // By the time that the watchdog looked, the hold might be between two guards again.
            hold.clone().on_due().into_iter().for_each(|renewal| hold.engine.spawn(renewal));
        }
        Some(self)
    }

    pub(crate) fn demand(&self) -> Demand {
        Demand(Arc::downgrade(&self.hold))
    }

    pub(crate) fn validity(&self) -> &Arc<Validity> {
        &self.validity
    }

    pub(crate) fn spec(&self) -> &Arc<Spec> {
        &self.spec
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.hold.engine
    }

    pub(crate) fn id(&self) -> GuardId {
        GuardId { token: self.hold.token, fence: self.validity.fence }
    }

    /// The end of its validity, or the `Lost` error.
    pub(super) fn held_until(&self) -> Result<Instant> {
        self.validity.until().map_err(|reason| reason.error(self.spec().name()))
    }

    /// The token ends with this guard, instead of going to the next local task.
    pub(crate) fn forbid_hand_over(&self) {
        self.hold.state.lock().hand_overs_left = 0;
    }

    pub(crate) fn has_no_renewal_due_within(&self, span: Duration) -> bool {
        self.hold.state.lock().due.is_some_and(|due| due > Instant::now() + span)
    }

    /// Ends a guard whose hold the store has released as part of another request.
    pub(crate) fn mark_released(mut self) {
        self.forbid_hand_over();
        self.token.iter_mut().for_each(|token| token.sent = false);
    }

    /// Ends the leases and queues the release before it returns.
    pub(crate) fn release(mut self) -> impl Future<Output = Result<()>> + Send + 'static {
        let (ended, spec) = (self.end(), self.spec().clone());
        async move {
            let release = match ended.map_err(|reason| reason.error(spec.name()))? {
                Ended::Released(release) => release,
                Ended::Retained => return Ok(()),
                // The next holder runs first, and this task while that one waits for its I/O.
                Ended::PassedOn => return tokio::task::yield_now().map(Ok).await,
            };
            if release.wait().await? == Found::Gone {
                telemetry::lost(spec.name(), spec.kind(), LossReason::Refused.as_str());
                return Err(LossReason::Refused.error(spec.name()));
            }
            Ok(())
        }
    }

    /// The leases end first, so that they say "not held" before anyone else can hold.
    fn end(&mut self) -> Result<Ended, LossReason> {
        let Some(mut token) = self.token.take() else {
            return Ok(Ended::PassedOn);
        };
        let (now, mut state) = (Instant::now(), self.hold.state.lock());
        let (left, was_in_use) = (self.validity.end(LossReason::Released), state.receipt == Receipt::Received);
        let held_for = was_in_use.then(|| now.saturating_duration_since(state.since));
        let long_hold = left.ok().and_then(|_| self.hold.take_long_hold(&mut state, now));
        // It is recorded once the state is unlocked, since that runs the user's code.
        let record = || {
            held_for.into_iter().for_each(|span| telemetry::released(self.spec.kind(), span));
            long_hold.into_iter().for_each(|span| slow::warn_of_hold(&self.spec, span));
        };

        if let Some(term) = left.ok().filter(|_| state.hand_overs_left > 0) {
            // While nobody else wants the lock, there is no hurry to give it back.
            let retains = state.retention().is_some_and(|retention| retention.is_trusted(now));
            if (now < state.hand_over_until || retains)
                && let Some(follower) = state.head.as_ref().and_then(HolderHead::next_holder)
            {
                let next = self.successor(&mut state, token, term);
                drop(state);
                let _ = follower.send(Handoff::Lock(next));
                record();
                return Ok(Ended::PassedOn);
            }
            if let Some(retain) = self.spec.options.retain.filter(|_| retains && was_in_use)
                && now < last_reuse(term.until, &self.spec)
                && let Some(slot) = state.head.as_ref().map(HolderHead::idle_slot)
                && let Some(mut slot) = slot.lock_if_unwanted()
            {
                *slot = Some(Box::new(self.successor(&mut state, token, term)));
                state.monitor.iter_mut().for_each(|monitor| monitor.start_idling(now + retain));
                drop((slot, state));
                record();
                return Ok(Ended::Retained);
            }
        }

        let head = self.stop_renewal(state, left.err());
        let release = token.release();
        // The next task becomes the head only now, so that its request goes behind the release, and as a rule in
        // the same script call.
        drop(head);
        record();
        left.map(|_| release.map_or(Ended::PassedOn, Ended::Released))
    }

    /// The guard of the hold's next user, which has the next fence.
    fn successor(&self, state: &mut State, token: TokenGuard, term: Term) -> Self {
        state.hand_overs_left -= 1;
        if state.receipt == Receipt::Received {
            state.receipt = Receipt::Awaited;
        }
        let takes_a_new_fence = self.spec.role.kind.is_exclusive() && !is_planted("hand-over-keeps-the-fence");
        let fence = self.validity.fence.plus(takes_a_new_fence.into());
        state.validity = Arc::new(Validity::new(fence, term));
        let (hold, spec, validity) = (self.hold.clone(), self.spec.clone(), state.validity.clone());
        Self { hold, spec, validity, token: Some(token) }
    }

    /// Also reports a loss that the watchdog had not yet seen.
    fn stop_renewal(&self, mut state: MutexGuard<'_, State>, loss: Option<LossReason>) -> Option<HolderHead> {
        let unreported = loss.filter(|_| !state.over);
        let head = self.hold.unschedule(&mut state);
        drop(state);
        if let Some(reason) = unreported {
            telemetry::lost(self.spec().name(), self.spec().kind(), reason.as_str());
        }
        head
    }

    /// Ends the leases and the renewal, but leaves the hold in the store.
    pub(super) fn into_transferable(mut self) -> Result<Transferable> {
        let since = self.hold.state.lock().since;
        telemetry::released(self.spec().kind(), since.elapsed());
        let state = self.hold.state.lock();
        let (left, ends_by) = (self.validity.end(LossReason::Released), state.ends_by);
        let _head = self.stop_renewal(state, left.err());
        match (left, self.token.take()) {
            (Ok(Term { until, .. }), Some(token)) => {
                Ok(Transferable { token, liveness: self.hold.liveness.clone(), until, ends_by })
            }
            (left, _) => Err(left.err().unwrap_or(LossReason::Released).error(self.spec().name())),
        }
    }

    /// Makes the lock valid for at least `span` from now.
    pub(crate) async fn extend_to(&self, span: Duration) -> Result<()> {
        limits::check_span("extend_to", span, limits::UP_TO_TTL)?;
        let (wanted, ttl) = (Instant::now() + span, ttl_covering(span));
        if self.held_until()? >= wanted {
            return Ok(());
        }
        limits::check_max_ttl("extend_to, with its allowance for drift,", ttl, self.engine().capabilities.max_ttl)?;
        self.check_max_hold("extend_to", ttl)?;
        // The next local holder did not ask for so long a lease.
        self.forbid_hand_over();
        self.renew_now(ttl).await?;
        if self.held_until()? < wanted {
            return Err(Error::unavailable(
                "the lock cannot be extended past its grace while the client is not subscribed",
            ));
        }
        Ok(())
    }

    /// Stops counting on so many of the guard's permits, and queues the request that gives them back.
    pub(crate) fn release_permits(&mut self, count: u32) -> Result<impl Future<Output = Result<()>> + Send + use<>> {
        let held = self.spec.role.weight;
        let Some(weight) = held.checked_sub(count).filter(|&kept| kept > 0) else {
            let message = format!("the guard has {held} permits and must keep one, so it cannot give back {count}");
            return Err(Error::invalid(message));
        };
        self.held_until()?;
        self.spec = Arc::new(Spec { role: Role { weight, ..self.spec.role.clone() }, ..Spec::clone(&self.spec) });
        self.forbid_hand_over();
        // If the hold has to be put back, it has only the permits that are kept.
        self.hold.state.lock().relabelled = Some(self.spec.clone());
        let release = self.token.as_mut().map(|token| {
            token.spec = self.spec.clone();
            token.send(Release::AllBut(token.id, weight))
        });
        // As a head it would keep the tasks that now have room from asking.
        let head = self.hold.state.lock().head.take();
        drop(head);
        let hold = self.hold.clone();
        Ok(async move {
            if release.ok_or_else(Error::closed)?.wait().await? == Found::Gone {
                hold.lose(LossReason::Refused);
                return Err(LossReason::Refused.error(hold.spec.name()));
            }
            Ok(())
        })
    }

    pub(super) fn check_max_hold(&self, what: &str, span: Duration) -> Result<()> {
        match self.hold.state.lock().ends_by.map(|end| end.saturating_duration_since(Instant::now())) {
            Some(rest) if span > rest => Err(Error::invalid(format!(
                "{what} must end within max_hold, of which {} is left",
                limits::in_words(rest)
            ))),
            _ => Ok(()),
        }
    }

    pub(super) async fn renew_now(&self, ttl: Duration) -> Result<()> {
        let (asked, engine) = (Confirmed { sent: Instant::now(), ttl }, self.engine());
        let reply = engine.retry(&self.spec.key, || self.hold.send_renewal(&*engine.store, ttl)).await;
        if reply.as_ref().is_ok_and(|renewal| renewal.is_reclaimable) {
            return self.reclaim_now(ttl).await;
        }
        self.note_renewal(asked, reply)
    }

    /// Puts the hold back if the store lacks it and still allows that. It lasts for `ttl`, or for as long as it was valid.
    pub(crate) async fn reclaim_now(&self, ttl: Duration) -> Result<()> {
        let (sent, engine) = (Instant::now(), self.engine());
        let ttl = ttl.max(self.hold.state.lock().ttl_relied_on(sent));
        let send = || self.hold.send_reclaim(&*engine.store, &self.hold.state.lock(), ttl);
        self.note_renewal(Confirmed { sent, ttl }, engine.retry(&self.spec.key, send).await)
    }

    fn note_renewal(&self, asked: Confirmed, reply: Result<Renewal>) -> Result<()> {
        let outcome = reply.map(|renewal| self.hold.on_renewal(asked, Ok(renewal)));
        self.held_until()?;
        outcome
    }
}

impl Drop for RawGuard {
    fn drop(&mut self) {
        let _ = self.end();
    }
}
