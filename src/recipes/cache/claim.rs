//! The cache's use of [the two steps](crate::recipes::claims) by which one caller makes a record.

use std::sync::Arc;

use super::steps::{Claim, LoadRecord};
use super::stored::Fetched;
use crate::base::error::Result;
use crate::engine::{Adoption, Retried, Spec};
use crate::handles::guard::Guard;
use crate::handles::members::Members;
use crate::recipes::claims::{self, Answer, GetOrClaim, Outcome, Storable, StoreAndRelease, Stored};
use crate::recipes::handle::RecordHandle;
use crate::store::extra_time_for;

/// Takes the key's lock, or gives what stands in the way.
pub(super) async fn take(handle: &RecordHandle, spec: &Arc<Spec>, record: &Claim) -> Result<Result<Guard, Fetched>> {
    let adoption = Adoption::new(&handle.engine, spec.clone())?;
    let step = GetOrClaim { hold: &adoption.to_hold(), spec, takes_lock: true, record };
    let Retried { outcome: answer, in_doubt: has_late_copy } = claims::ask(handle, &step).await;
    let found = match answer {
        Ok(Answer { outcome: Outcome::Claimed(fence), sent }) => {
            return Ok(Ok(Guard::new(Members::one(adoption.into_guard(&handle.engine, fence, sent)))));
        }
        Ok(Answer { outcome: Outcome::Found(found), .. }) => Ok(Err(found)),
        Err(error) => Err(error),
    };
    if !has_late_copy {
        adoption.abandon();
    }
    found
}

/// For a caller that has waited for the lock and been given it. Gives what stands in the way of its load, if anything does.
pub(super) async fn confirm(
    handle: &RecordHandle,
    spec: &Spec,
    guard: &Guard,
    record: &Claim,
) -> Result<Option<Fetched>> {
    let step = GetOrClaim { hold: &claims::hold_of(guard, spec), spec, takes_lock: false, record };
    Ok(match claims::ask(handle, &step).await.outcome?.outcome {
        Outcome::Claimed(_) => None,
        Outcome::Found(found) => Some(found),
    })
}

/// Ends a load and frees its lock. Gives false if the load had lost the lock or been overtaken. With `hands_over`, the lock
/// goes to the newest waiter, which takes a request of its own.
pub(super) async fn end(handle: &RecordHandle, guard: Guard, record: LoadRecord, hands_over: bool) -> Result<bool> {
    let size = record.size();
    let limit = handle.engine.settings.request_timeout + extra_time_for(size);
    let may_release = !hands_over && claims::may_release(&guard, limit);
    let step = StoreAndRelease { worker: guard.raw.first.id(), record, may_release, may_open_a_connection: true };
    let stored = handle.retry(size, |records| records.run(&handle.key, &step)).await?;
    if stored == Stored::AndReleased {
        guard.raw.first.mark_released();
    }
    Ok(stored != Stored::Refused)
}
