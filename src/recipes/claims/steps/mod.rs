//! The steps of a claim, for Redis and for memory. The files under `lua/claims` say what each does.

mod get_or_claim;
mod give_back;
mod store_and_release;

pub(super) use self::get_or_claim::{Answer, GetOrClaim, Outcome};
pub(super) use self::give_back::GiveBack;
pub(super) use self::store_and_release::{Probe, StoreAndRelease, Stored};
