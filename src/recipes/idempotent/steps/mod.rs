//! The steps of a submission, for Redis and for memory. The files under `lua/idempotent` say what each does.

mod claim;
mod forget;
mod give_back;
mod store;

pub(super) use self::claim::ClaimRecord;
pub(super) use self::forget::Forget;
pub(super) use self::give_back::GiveBack;
pub(super) use self::store::{Probe, ResultRecord};
