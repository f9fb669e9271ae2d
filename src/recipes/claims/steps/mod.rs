//! The two steps, for Redis and for memory. The files under `lua/claims` say what each does.

mod get_or_claim;
mod store_and_release;

pub(crate) use self::get_or_claim::{Answer, Claimable, GetOrClaim, Outcome, get_or_claim_script};
pub(crate) use self::store_and_release::{Storable, StoreAndRelease, Stored, store_script};
