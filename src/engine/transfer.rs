//! Moves a hold to a new token without freeing the lock. Detach, resume and downgrade all do that.
//!
//! Until the store has answered, either token may hold, so each has a [`TokenGuard`].
//!
//! That the old token holds does not show that it has held all along: its hold may have run out, and a late copy of its
//! acquire may have been granted after somebody else's turn. One master tells that by the larger fence. The masters of a
//! Redlock may differ in their fences, so there the answer has to come within the old lease.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, try_join_all};
use tokio::time::Instant;

use super::core::WorkGuard;
use super::hold::Holds;
use super::liveness::Liveness;
use super::parts::Engine;
use super::raw_guard::{Bounds, RawGuard, Transferable};
use super::spec::{Options, Spec};
use super::token_guard::TokenGuard;
use super::validity::{Confirmed, LossReason, Won, ttl_covering};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::fence::Fence;
use crate::base::limits;
use crate::store::{Found, Grant, LockKind, Role, Token, Transfer, TransferPurpose};

/// A hold that no guard has. The bounds in its spec are what was left of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Detached {
    pub(crate) spec: Spec,
    pub(crate) token: Token,
    pub(crate) fence: Fence,
}

/// If this is dropped, the old token is released first. A transfer that arrives after that finds nothing to move.
struct Move {
    from: TokenGuard,
    to: TokenGuard,
    fence: Fence,
    /// Until when the old token is certain to hold. A ticket does not say.
    held_until: Option<Instant>,
}

impl Move {
    fn new(from: TokenGuard, spec: Arc<Spec>, fence: Fence, held_until: Option<Instant>) -> Self {
        let mut to = TokenGuard::new(WorkGuard::new(from.core()), spec);
        to.keep_until = from.keep_until;
        Self { from, to, fence, held_until }
    }

    /// Gives `None` if the old token may not have held all along, or the new lease is already over.
    async fn run(&mut self, ttl: Duration, liveness: &Liveness) -> Result<Option<Confirmed>> {
        self.to.sent = true;
        let core = self.to.core();
        let max_fence = core.capabilities.atomic.then_some(self.fence);
        let purpose = if self.held_until.is_none() { TransferPurpose::Resumption } else { TransferPurpose::Conversion };
        let request = Transfer { from: self.from.id, max_fence, to: self.to.to_hold(liveness.grace()), ttl, purpose };
        let mut sent = Instant::now();
        let send = || {
            sent = Instant::now();
            core.store.transfer(&self.to.spec.key, request.clone())
        };
        let found = core.retry(&self.to.spec.key, send).await?;
        let is_late = max_fence.is_none() && self.held_until.is_some_and(|until| Instant::now() >= until);
        if found == Found::Gone || is_late {
            return Ok(None);
        }
        // In a store that is not atomic, some masters may still have the old token's hold or entry.
        self.from.sent &= !core.capabilities.atomic;
        Ok(Some(Confirmed { sent, ttl }).filter(|&confirmed| Instant::now() < liveness.safe_until(confirmed)))
    }

    fn into_guard(self, holds: &Arc<Holds>, liveness: Liveness, confirmed: Confirmed, bounds: Bounds) -> RawGuard {
        let won = Won { grant: Grant { fence: self.fence, fence_count: 1 }, confirmed };
        RawGuard::new(holds, (self.to, liveness), won, None, bounds)
    }
}

/// The time until `bound`, in whole milliseconds as a ticket has it.
fn rest_of(bound: Option<Instant>, now: Instant) -> Option<Duration> {
    bound.map(|bound| Duration::from_millis(bound.saturating_duration_since(now).as_millis() as u64))
}

/// Turns a write hold into a read hold, with what is left of its lease and its bounds.
pub(crate) async fn downgrade(guard: RawGuard) -> Result<RawGuard> {
    let (fence, old, holds) = (guard.validity().fence, guard.spec().clone(), guard.hold.schedule.clone());
    let Transferable { token, liveness, until, ends_by } = guard.into_transferable()?;
    let now = Instant::now();
    let left = until.saturating_duration_since(now);
    let ttl = if old.options.renew && left <= old.ttl { old.ttl } else { ttl_covering(left) };
    let caps = [rest_of(ends_by, now), token.core().capabilities.max_ttl];
    let ttl = caps.into_iter().flatten().fold(ttl, Duration::min).max(Duration::from_millis(1));

    let role = Role { label: old.role.label.clone(), ..Role::new(LockKind::Read) };
    let bounds = Bounds::Inherited { keep_until: token.keep_until, ends_by };
    let mut moving = Move::new(token, Arc::new(Spec { role, ..Spec::clone(&old) }), fence, Some(until));
    let confirmed = moving.run(ttl, &liveness).await?.ok_or_else(|| LossReason::Refused.error(old.name()))?;
    Ok(moving.into_guard(&holds, liveness, confirmed, bounds))
}

/// Leaves each lock taken for `span`, under a token that only the result knows.
pub(crate) async fn detach(guards: Vec<RawGuard>, span: Duration) -> Result<Vec<Detached>> {
    for guard in &guards {
        limits::check_lease("detach", span, guard.core().capabilities.max_ttl)?;
        guard.check_max_hold("detach", span)?;
    }
    let (mut moves, mut tickets) = (Vec::new(), Vec::new());
    for guard in guards {
        let (fence, held) = (guard.validity().fence, guard.spec().clone());
        let Transferable { token, until, ends_by, .. } = guard.into_transferable()?;
        let (now, mut spec) = (Instant::now(), Spec::clone(&held));
        spec.options.retain = None;
        spec.options.min_hold = rest_of(token.keep_until, now).filter(|rest| !rest.is_zero());
        spec.options.max_hold = rest_of(ends_by, now).map(|rest| rest.max(span));
        let moving = Move::new(token, held, fence, Some(until));
        tickets.push(Detached { spec, token: moving.to.id, fence });
        moves.push(moving);
    }
    let transfers = moves.iter_mut().zip(&tickets).map(|(moving, ticket)| async move {
        let ttl = span.max(ticket.spec.options.min_hold.unwrap_or_default());
        moving.run(ttl, &Liveness::default()).await?.ok_or_else(|| LossReason::Refused.error(ticket.spec.name()))
    });
    try_join_all(transfers).await?;
    moves.iter_mut().for_each(|moving| moving.to.sent = false);
    Ok(tickets)
}

/// Takes over the holds of one ticket.
pub(crate) async fn resume(engine: &Arc<Engine>, holds: Vec<Detached>) -> Result<Vec<RawGuard>> {
    let Some(first) = holds.first().map(|hold| Arc::new(hold.spec.clone())) else {
        return Ok(Vec::new());
    };
    let work = Resumption { engine: engine.clone(), work: None }.run(holds);
    // A ticket works once, so this cannot start again after a stall. It gets as long as an unrenewed hold would last.
    let guards = engine.pending_calls.run(&first, first.ttl, work.boxed()).await;
    guards.unwrap_or_else(|| Err(LossReason::Expired.error(first.name())))
}

/// If this is dropped, the work is finished in the background, and what it won is released. It cannot simply be dropped, since
/// only the answer for the first name tells whether the other names are this caller's to release.
struct Resumption {
    engine: Arc<Engine>,
    work: Option<BoxFuture<'static, Result<Vec<RawGuard>>>>,
}

impl Resumption {
    async fn run(mut self, holds: Vec<Detached>) -> Result<Vec<RawGuard>> {
        let guards = self.work.insert(resume_in_order(self.engine.clone(), holds).boxed()).await;
        drop(self.work.take());
        guards
    }
}

impl Drop for Resumption {
    fn drop(&mut self) {
        if let Some(work) = self.work.take() {
            self.engine.background.post(work.map(drop).boxed());
        }
    }
}

/// Of two callers with one ticket, only one finds the first token still there. The rest are then that caller's.
async fn resume_in_order(engine: Arc<Engine>, holds: Vec<Detached>) -> Result<Vec<RawGuard>> {
    let _work = engine.begin()?;
    let mut moves = holds.iter().map(|hold| move_from_ticket(&engine, hold)).collect::<Result<VecDeque<_>>>()?;
    let mut guards = Vec::new();
    while let Some(mut moving) = moves.pop_front() {
        let spec = moving.to.spec.clone();
        let liveness = Liveness::establish(&engine, &spec).await?;
        let Some(confirmed) = moving.run(spec.ttl, &liveness).await? else {
            let message = format!("the ticket for {:?} has been used, or has expired", spec.name());
            return Err(Error::new(ErrorKind::Lost, message));
        };
        if guards.is_empty() {
            moves.iter_mut().for_each(|later| later.from.sent = true);
        }
        guards.push(moving.into_guard(&engine.holds, liveness, confirmed, Bounds::FromGrant));
    }
    Ok(guards)
}

fn move_from_ticket(engine: &Arc<Engine>, hold: &Detached) -> Result<Move> {
    let (Spec { key, role, ttl, options }, prefix) = (&hold.spec, &*engine.settings.prefix);
    if key.prefix() != prefix {
        return Err(Error::invalid(format!("the ticket is for the prefix {:?}, not {prefix:?}", key.prefix())));
    }
    let options = Options { ttl: Some(*ttl), ..options.clone() };
    let spec = Spec::new(engine, engine.key(key.name())?, role.clone(), options)?;
    let mut from = TokenGuard::new(WorkGuard::new(engine), spec.clone());
    from.id = hold.token;
    Ok(Move::new(from, spec, hold.fence, None))
}
