//! Claims on the work of making a record. A first run takes two requests: "get or claim", and then "store and release".
//!
//! A claim is written in the record, under its lock, before the work starts. It outlasts the lock, so work that was cut off
//! leaves a trace. Only a result replaces it. It is given back if its work never starts, or says that it had no effect.
//!
//! Nothing here knows what the record is for. A recipe that needs no trace, such as a cache, sets no [`Terms::claim`].

mod ending;
mod steps;

use std::sync::Arc;
use std::time::Duration;

use self::steps::{Answer, GetOrClaim, GiveBack, Outcome};
use super::handle::{Reading, RecordHandle};
use crate::base::error::Result;
use crate::engine::{Adoption, Spec};
use crate::handles::guard::Guard;
use crate::handles::members::Members;
use crate::store::{Hold, Read, Record, Tries};

/// What to claim, and under which lock.
pub(crate) struct Terms {
    pub(super) spec: Arc<Spec>,
    /// What the record says until the result is stored. With `None`, only the lock is taken.
    pub(super) claim: Option<Record>,
    /// For how long the claim lasts.
    pub(super) keep_for: Duration,
    /// A record that the claim may replace, if its lock is free.
    pub(super) replaces: Option<Record>,
}

pub(super) enum Asked {
    Claimed(Unstarted<Guard>),
    /// The record is there, or somebody else holds its lock.
    Found(Reading),
}

/// A claim, and the lock that it was made under. Dropping it releases the lock and leaves the claim.
pub(super) struct Claim<Lock = Guard> {
    handle: RecordHandle,
    give_back: GiveBack,
    lock: Lock,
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
    let hold = adoption.hold();
    let unstarted = Unstarted::new(handle, &hold, adoption);
    let (answer, has_late_copy) = ask(handle, &GetOrClaim { hold: &hold, terms, takes_lock: true }).await;
    if let Ok(Answer { outcome: Outcome::Claimed(fence), sent, .. }) = answer {
        let Claim { handle, lock, .. } = unstarted.keep();
        let lock = Guard::new(Members::one(lock.into_guard(fence, sent)));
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
    let hold = hold_of(&guard, terms);
    let mut unstarted = Unstarted::new(handle, &hold, guard);
    let (answer, has_late_copy) = ask(handle, &GetOrClaim { hold: &hold, terms, takes_lock: false }).await;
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
        let hold = hold_of(&self.lock, terms);
        let _ = ask(&self.handle, &GetOrClaim { hold: &hold, terms, takes_lock: false }).await;
    }
}

fn hold_of(guard: &Guard, terms: &Terms) -> Hold {
    Hold { token: guard.raw.first.id().token, role: terms.spec.role.clone(), grace: None }
}

/// Also says whether a copy of the request whose reply never came may have run, or may yet.
async fn ask(handle: &RecordHandle, step: &GetOrClaim<'_>) -> (Result<Answer>, bool) {
    let mut tries = Tries::default();
    let answer = handle.retry_counting(&mut tries, 0, |records| records.run(&handle.key, step)).await;
    let has_late_copy = tries.may_have_run() || answer.as_ref().is_ok_and(|answer| answer.resent);
    (answer, has_late_copy)
}

async fn found(handle: &RecordHandle, answer: Answer) -> Result<Asked> {
    Ok(Asked::Found(match answer.outcome {
        Outcome::Found(Read::Whole(snapshot)) => Reading { asked: answer.sent, snapshot },
        _ => Box::pin(handle.read()).await?,
    }))
}
