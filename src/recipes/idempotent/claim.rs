//! The claim of a submission. A first run takes [two requests](crate::recipes::claims).
//!
//! A claim is written in the record, under its lock, before the work starts. It outlasts the lock, so work that was cut off
//! leaves a trace. Only a result replaces it. It is given back if its work never starts, or says that it had no effect.

use std::sync::Arc;

use super::steps::{ClaimRecord, GiveBack};
use crate::base::error::Result;
use crate::engine::{Adoption, Retried, Spec};
use crate::handles::guard::Guard;
use crate::handles::members::Members;
use crate::recipes::claims::{Answer, GetOrClaim, Outcome, ask, hold_of};
use crate::recipes::handle::RecordHandle;
use crate::recipes::record::{Read, Snapshot};
use crate::store::Hold;

/// What to claim, and under which lock.
pub(super) struct Terms {
    pub(super) spec: Arc<Spec>,
    pub(super) claim: ClaimRecord,
}

impl Terms {
    fn step<'a>(&'a self, hold: &'a Hold, takes_lock: bool) -> GetOrClaim<'a, ClaimRecord> {
        GetOrClaim { hold, spec: &self.spec, takes_lock, record: &self.claim }
    }
}

pub(super) enum Asked {
    Claimed(Unstarted<Guard>),
    /// The record is there, or somebody else holds its lock.
    Found(Snapshot),
}

/// A claim, and the lock that it was made under. Dropping it releases the lock and leaves the claim.
pub(super) struct Claim<Lock = Guard> {
    pub(super) handle: RecordHandle,
    pub(super) give_back: GiveBack,
    pub(super) lock: Lock,
}

/// A claim that may be in the store, and whose work has not begun. Dropping it gives the claim back.
pub(super) struct Unstarted<Lock: Send + 'static>(Option<Claim<Lock>>);

impl<Lock: Send + 'static> Unstarted<Lock> {
    /// Until its request is answered, that request may arrive at any time.
    fn new(handle: &RecordHandle, hold: &Hold, lock: Lock) -> Self {
        let give_back = GiveBack { token: hold.token, has_late_copy: true };
        Self(Some(Claim { handle: handle.clone(), give_back, lock }))
    }

    pub(super) fn lock(&self) -> &Lock {
        &self.0.as_ref().expect("only `keep` takes the claim").lock
    }

    /// From now on the claim is given back only on request.
    pub(super) fn keep(mut self) -> Claim<Lock> {
        self.0.take().expect("only `keep` takes the claim")
    }
}

impl<Lock: Send + 'static> Drop for Unstarted<Lock> {
    fn drop(&mut self) {
        if let Some(claim) = self.0.take() {
            claim.handle.engine.clone().spawn(claim.keep_giving_back());
        }
    }
}

/// Gives the record, or takes the lock and makes the claim. It does not wait for a lock that is held.
pub(super) async fn get_or_claim(handle: &RecordHandle, terms: &Terms) -> Result<Asked> {
    let adoption = Adoption::new(&handle.engine, terms.spec.clone())?;
    let hold = adoption.to_hold();
    let unstarted = Unstarted::new(handle, &hold, adoption);
    let Retried { outcome: answer, in_doubt: has_late_copy } = ask(handle, &terms.step(&hold, true)).await;
    if let Ok(Answer { outcome: Outcome::Claimed(fence), sent }) = answer {
        let Claim { handle, lock, .. } = unstarted.keep();
        let lock = Guard::new(Members::one(lock.into_guard(&handle.engine, fence, sent)));
        let give_back = GiveBack { token: hold.token, has_late_copy };
        return Ok(Asked::Claimed(Unstarted(Some(Claim { handle, give_back, lock }))));
    }
    if has_late_copy {
        drop(unstarted);
    } else {
        unstarted.keep().lock.abandon();
    }
    found(handle, answer?).await
}

/// The same for a caller that has waited for the lock, and holds it now.
pub(super) async fn claim_as_holder(handle: &RecordHandle, terms: &Terms, guard: Guard) -> Result<Asked> {
    let hold = hold_of(&guard, &terms.spec);
    let mut unstarted = Unstarted::new(handle, &hold, guard);
    let Retried { outcome: answer, in_doubt: has_late_copy } = ask(handle, &terms.step(&hold, false)).await;
    if let Some(claim) = &mut unstarted.0 {
        claim.give_back.has_late_copy = has_late_copy;
    }
    match answer? {
        Answer { outcome: Outcome::Claimed(_), .. } => Ok(Asked::Claimed(unstarted)),
        answer => found(handle, answer).await,
    }
}

impl Claim {
    pub(super) fn guard(&self) -> &Guard {
        &self.lock
    }

    /// Makes the claim last for its whole time again, if the lock is still held.
    pub(super) async fn extend(&self, terms: &Terms) {
        let hold = hold_of(&self.lock, &terms.spec);
        let _ = ask(&self.handle, &terms.step(&hold, false)).await;
    }
}

async fn found(handle: &RecordHandle, answer: Answer<Read>) -> Result<Asked> {
    Ok(Asked::Found(match answer.outcome {
        Outcome::Found(Read::Whole(snapshot)) => snapshot,
        _ => Box::pin(handle.read()).await?,
    }))
}
