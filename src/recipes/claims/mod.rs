//! The two steps by which one caller makes a record that many may want: "get or claim", and then "store and release".
//!
//! The steps deal with the record's lock, and know nothing of what the record is. A recipe says that through [`Claimable`] and
//! [`Storable`], and through its own part of each script. Submissions and the cache both do.

mod steps;

use std::time::Duration;

pub(super) use self::steps::{
    Answer, Claimable, GetOrClaim, Outcome, Storable, StoreAndRelease, Stored, get_or_claim_script, store_script,
};
use super::handle::RecordHandle;
use crate::engine::{Retried, Spec};
use crate::handles::guard::Guard;
use crate::store::Hold;

/// Runs "get or claim".
pub(super) async fn ask<Record: Claimable + 'static>(
    handle: &RecordHandle,
    step: &GetOrClaim<'_, Record>,
) -> Retried<Answer<Record::Found>> {
    handle.write(0, |records| records.run(&handle.key, step)).await
}

/// The hold with which a caller that has the lock already makes its claim.
pub(super) fn hold_of(guard: &Guard, spec: &Spec) -> Hold {
    Hold { token: guard.raw.first.id().token, role: spec.role.clone(), disconnect_grace: None }
}

/// Whether a step that is answered within `limit` may free the guard's lock. A renewal that came just behind the release
/// would report the lock as lost.
pub(super) fn may_release(guard: &Guard, limit: Duration) -> bool {
    guard.raw.first.has_no_renewal_due_within(limit)
}
