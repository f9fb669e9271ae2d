//! One guard's use of a hold. Dropping it passes the lock to the next local task, parks it, or releases it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::FutureExt;
use tokio::time::Instant;

use super::core::Core;
use super::hold::{ActiveHold, HoldState, Holds, LossObserver, Receipt};
use super::liveness::Liveness;
use super::local_queue::{Handoff, HolderHead, LocalQueue, MAX_LOCAL_HOLDERS};
use super::monitor::Monitor;
use super::retention::{MAX_RETAINED_USES, Parkable, Retention, last_reuse};
use super::slow;
use super::spec::Spec;
use super::token_guard::{PendingRelease, TokenGuard};
use super::validity::{LossReason, Term, Validity, Won, safe_until};
use crate::base::error::Result;
use crate::base::planted::is_planted;
use crate::base::telemetry;
use crate::store::{Found, GuardId, Token};

/// How long the first extension of a handed-over grant may take, before its short lease counts as ending.
const SETTLING_TIME: Duration = Duration::from_millis(500);

pub(crate) struct RawGuard {
    pub(super) hold: Arc<ActiveHold>,
    /// It is the hold's or [interchangeable](Spec::is_interchangeable) with that, unless permits have been given back.
    pub(super) spec: Arc<Spec>,
    validity: Arc<Validity>,
    /// `None` once the guard has been released or transferred.
    pub(super) token: Option<TokenGuard>,
    /// `None` unless the local queue has a use for this holder.
    sharing: Option<Box<Sharing>>,
    is_last_guard: AtomicBool,
}

/// What the guards of one hold pass from each to the next.
struct Sharing {
    head: HolderHead<RawGuard>,
    /// How many local hand-overs are left, and until when. An exclusive hold has a fence reserved for each.
    hand_overs_left: u32,
    hand_overs_end: Instant,
    retention: Weak<Retention<RawGuard>>,
    /// Set while the guard is parked. From then on no task may use it.
    parked_until: Option<Instant>,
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

/// What is left of a guard whose hold is to move to another token.
pub(super) struct Transferable {
    pub(super) token: TokenGuard,
    pub(super) liveness: Liveness,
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

/// A holder that is lost lets the local queue move on.
impl LossObserver for LocalQueue<RawGuard> {
    fn note_loss(self: Arc<Self>, token: Token) {
        self.remove_holder(token);
    }
}

impl RawGuard {
    pub(super) fn new(
        holds: &Arc<Holds>,
        (token, liveness): (TokenGuard, Liveness),
        Won { grant, confirmed }: Won,
        head: Option<HolderHead<Self>>,
        bounds: Bounds,
    ) -> Self {
        let now = Instant::now();
        let spec = token.spec.clone();
        // A grant that came by message has only what was left of the waiter lease.
        let is_short = confirmed.ttl < spec.ttl && spec.options.renew;
        let span = liveness.reliable_span(confirmed);
        let term =
            Term { until: safe_until(confirmed.sent, span), settling_until: is_short.then(|| now + SETTLING_TIME) };
        let validity = Arc::new(Validity::new(grant.fence, term));
        let hold = Arc::new(ActiveHold::new(holds, &token, liveness, grant, validity.clone(), now));
        let sharing = head.map(|head| Box::new(Sharing::new(&hold, head, grant.fence_count, now)));
        let mut guard = Self { hold, spec, validity, token: Some(token), sharing, is_last_guard: false.into() };
        match bounds {
            Bounds::FromGrant => guard.start_bounds(),
            Bounds::Later => {}
            Bounds::Inherited { keep_until, ends_by } => guard.set_bounds(keep_until, ends_by),
        }

        let hold = &guard.hold;
        let span = span.min(hold.spec.ttl);
        let (renewal, slack) = if is_short { (now, Duration::ZERO) } else { (confirmed.sent + span / 3, span / 24) };
        let mut state = hold.state.lock();
        let renewal = state.is_renewing.then_some(renewal);
        hold.schedule(&mut state, renewal, slack);
        drop(state);
        if holds.may_have_missed_reclaim(confirmed.sent) {
            hold.reclaim_soon();
        }
        if hold.liveness.grace().is_some() {
            let (watched, cut) = (hold.clone(), hold.clone());
            let watch =
                hold.liveness.clone().watch(confirmed.sent, move || watched.validity(), move |end| cut.cut_short(end));
            hold.core().background.post(Box::pin(watch));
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
        if let Some(token) = &mut self.token {
            token.keep_until = keep_until;
        }
        let mut state = self.hold.state.lock();
        state.is_renewing = self.hold.spec.options.renew;
        state.ends_by = ends_by;
        if let Some(end) = ends_by.filter(|&end| self.validity.until().is_ok_and(|until| until > end)) {
            self.validity.shorten(end);
        }
    }

    /// Takes over a lock that has been passed on or parked. Gives `None` if it has not lasted until now.
    pub(super) fn received(mut self, spec: &Arc<Spec>) -> Option<Self> {
        let hold = self.hold.clone();
        let now = Instant::now();
        let mut state = hold.state.lock();
        let sharing = self.sharing.as_mut().expect("only a shared hold is passed on");
        let is_unasked_for = || sharing.retention.upgrade().is_some_and(|retention| retention.is_unasked_for(now));
        let has_lasted = |valid_until| {
            sharing.parked_until.is_none_or(|until| now < until.min(last_reuse(valid_until, spec)) && is_unasked_for())
        };
        if !self.validity.until().is_ok_and(has_lasted) {
            drop(state);
            return None;
        }
        sharing.parked_until = None;
        state.is_parked = false;
        state.since = now;
        state.has_warned = false;
        hold.relabel(&mut state, spec, sharing.hand_overs_end);
        self.spec = spec.clone();
        if let Some(token) = &mut self.token {
            token.spec = spec.clone();
        }
        if std::mem::replace(&mut state.receipt, Receipt::Received) == Receipt::MissedRenewal {
            self.validity.settle_by(now + SETTLING_TIME);
            hold.schedule(&mut state, Some(now), Duration::ZERO);
            drop(state);
            // By the time that the watchdog looked, the hold might be between two guards again.
            if let Some(renewal) = hold.clone().on_due() {
                hold.core().spawn(renewal);
            }
        }
        Some(self)
    }

    pub(crate) fn validity(&self) -> &Arc<Validity> {
        &self.validity
    }

    pub(crate) fn spec(&self) -> &Arc<Spec> {
        &self.spec
    }

    pub(crate) fn core(&self) -> &Arc<Core> {
        self.hold.core()
    }

    pub(super) fn queue(&self) -> Option<&Arc<LocalQueue<Self>>> {
        self.sharing.as_ref().map(|sharing| sharing.head.queue())
    }

    pub(super) fn leave_local_queue(&mut self) {
        self.sharing = None;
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
        self.is_last_guard.store(true, SeqCst);
    }

    pub(crate) fn has_no_renewal_due_within(&self, span: Duration) -> bool {
        self.hold.state.lock().due.is_some_and(|due| due > Instant::now() + span)
    }

    /// Ends a guard whose hold the store has released as part of another request.
    pub(crate) fn mark_released(mut self) {
        self.forbid_hand_over();
        if let Some(token) = &mut self.token {
            token.sent = false;
        }
    }

    /// Ends the guard's `Lease`s and queues the release before it returns.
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

    /// The guard's `Lease`s end first, so that they say "not held" before anyone else can hold.
    fn end(&mut self) -> Result<Ended, LossReason> {
        let Some(token) = self.token.take() else {
            return Ok(Ended::PassedOn);
        };
        let now = Instant::now();
        let sharing = self.sharing.take();
        // It may come to own the next guard, which must not end while the state is locked. So it is dropped last.
        let retention = sharing.as_ref().and_then(|sharing| sharing.retention.upgrade());
        let mut state = self.hold.state.lock();
        let left = self.validity.end(LossReason::Released);
        let was_in_use = state.receipt == Receipt::Received;
        let held_for = was_in_use.then(|| now.saturating_duration_since(state.since));
        let long_hold = left.ok().and_then(|_| self.hold.take_long_hold(&mut state, now));
        let fate = match (left, sharing) {
            (Ok(term), Some(sharing)) => {
                self.keep_in_client(&mut state, Leftover { token, sharing, term }, retention.as_deref(), now)
            }
            (_, sharing) => Fate::Release(token, sharing),
        };
        let is_unreported = !state.is_over;
        if let Fate::Release(..) = fate {
            self.hold.stop(&mut state);
            // A `Lease` may keep the hold, which must not keep the queue.
            state.loss_observer = None;
        }
        drop(state);

        // Each of these may run the user's code, or end another guard of this hold.
        let ended = match fate {
            Fate::Parked => Ended::Retained,
            Fate::PassOn(follower, next) => {
                let _ = follower.send(Handoff::Lock(next));
                Ended::PassedOn
            }
            Fate::Release(mut token, sharing) => {
                let release = token.release();
                // The next task becomes the head only now, so that its request goes behind the release, and as a rule in
                // the same script call.
                drop(sharing);
                release.map_or(Ended::PassedOn, Ended::Released)
            }
        };
        if let Some(reason) = left.err().filter(|_| is_unreported) {
            telemetry::lost(self.spec.name(), self.spec.kind(), reason.as_str());
        }
        if let Some(span) = held_for {
            telemetry::released(self.spec.kind(), span);
        }
        if let Some(span) = long_hold {
            slow::warn_of_hold(&self.spec, span);
        }
        left.map(|_| ended)
    }

    /// Finds another task of this client for a hold that is still valid, or parks it for one.
    fn keep_in_client(
        &self,
        state: &mut HoldState,
        mut leftover: Leftover,
        retention: Option<&Retention<Self>>,
        now: Instant,
    ) -> Fate {
        let Leftover { sharing, term, .. } = &mut leftover;
        let retention = retention.filter(|retention| !retention.is_recalled());
        if retention.is_none() {
            sharing.hand_overs_left = sharing.hand_overs_left.min(MAX_LOCAL_HOLDERS - 1);
        }
        // While nobody else wants the lock, there is no hurry to give it back.
        let retention = retention.filter(|retention| retention.is_unasked_for(now));
        let may_go_on =
            sharing.hand_overs_left > 0 && sharing.parked_until.is_none() && !self.is_last_guard.load(SeqCst);
        if may_go_on
            && (now < sharing.hand_overs_end || retention.is_some())
            && let Some(follower) = sharing.head.next_holder()
        {
            return Fate::PassOn(follower, self.successor(state, leftover, None));
        }
        let last_reuse = last_reuse(term.until, &self.spec);
        if let Some((retention, idle)) = retention.zip(self.spec.options.retain)
            && may_go_on
            && state.receipt == Receipt::Received
            && now < last_reuse
        {
            let next = |leftover| self.successor(state, leftover, Some(now + idle));
            match retention.park(leftover, |leftover| &leftover.sharing.head, next) {
                Ok(()) => return Fate::Parked,
                Err(unparked) => leftover = unparked,
            }
        }
        Fate::Release(leftover.token, Some(leftover.sharing))
    }

    /// The guard of the hold's next user, which has the next fence.
    fn successor(&self, state: &mut HoldState, leftover: Leftover, parked_until: Option<Instant>) -> Self {
        let Leftover { token, mut sharing, term } = leftover;
        sharing.hand_overs_left -= 1;
        sharing.parked_until = parked_until;
        state.is_parked = parked_until.is_some();
        if state.receipt == Receipt::Received {
            state.receipt = Receipt::Awaited;
        }
        let takes_a_new_fence = self.spec.role.kind.is_exclusive() && !is_planted("hand-over-keeps-the-fence");
        let fence = self.validity.fence.plus(takes_a_new_fence.into());
        debug_assert!(fence <= self.hold.last_fence, "a guard has a fence that its grant has reserved");
        state.validity = Arc::new(Validity::new(fence, term));
        Self {
            hold: self.hold.clone(),
            spec: self.spec.clone(),
            validity: state.validity.clone(),
            token: Some(token),
            sharing: Some(sharing),
            is_last_guard: false.into(),
        }
    }

    /// Ends the guard's `Lease`s and the renewal, but leaves the hold in the store.
    pub(super) fn into_transferable(mut self) -> Result<Transferable> {
        let mut state = self.hold.state.lock();
        let left = self.validity.end(LossReason::Released);
        let HoldState { since, ends_by, is_over, .. } = *state;
        self.hold.stop(&mut state);
        let _observer = state.loss_observer.take();
        drop(state);
        telemetry::released(self.spec.kind(), since.elapsed());
        if let Some(reason) = left.err().filter(|_| !is_over) {
            telemetry::lost(self.spec.name(), self.spec.kind(), reason.as_str());
        }
        match (left, self.token.take()) {
            (Ok(Term { until, .. }), Some(token)) => {
                Ok(Transferable { token, liveness: self.hold.liveness.clone(), until, ends_by })
            }
            (left, _) => Err(left.err().unwrap_or(LossReason::Released).error(self.spec.name())),
        }
    }
}

impl Parkable for RawGuard {
    fn parked_until(&self) -> Instant {
        let idle_until = self.sharing.as_ref().and_then(|sharing| sharing.parked_until);
        let both = idle_until.zip(self.validity.until().ok());
        both.map_or_else(Instant::now, |(idle_until, valid_until)| idle_until.min(last_reuse(valid_until, &self.spec)))
    }
}

impl Drop for RawGuard {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

/// What a guard that has ended leaves of a shared hold that is still valid.
struct Leftover {
    token: TokenGuard,
    sharing: Box<Sharing>,
    term: Term,
}

/// What is to become of a hold. It is decided while the hold's state is locked, and carried out afterwards.
enum Fate {
    PassOn(tokio::sync::oneshot::Sender<Handoff<RawGuard>>, RawGuard),
    Parked,
    Release(TokenGuard, Option<Box<Sharing>>),
}

impl Sharing {
    /// `fence_count` is that of the hold's grant.
    fn new(hold: &ActiveHold, head: HolderHead<RawGuard>, fence_count: u32, now: Instant) -> Self {
        let (core, spec, queue) = (hold.core(), &hold.spec, head.queue());
        let monitor = (spec.options.retain.is_some() && queue.allows_retention())
            .then(|| Monitor::start(core, spec, hold.token, true));
        let most_uses = if monitor.is_some() { MAX_RETAINED_USES } else { MAX_LOCAL_HOLDERS };
        let uses = if spec.role.kind.is_exclusive() { fence_count.min(most_uses) } else { most_uses };
        let start_retention = |monitor| Retention::start(monitor, queue.clone(), spec.waiter_lease(core));
        let retention = monitor.clone().map(start_retention).unwrap_or_default();
        let mut state = hold.state.lock();
        state.monitor = monitor;
        state.loss_observer = Some(queue.clone());
        let hand_overs_end = now + core.round_trip.hand_over_time();
        Self { head, hand_overs_left: uses - 1, hand_overs_end, retention, parked_until: None }
    }
}
