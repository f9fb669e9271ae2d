//! Removes the record of a submission.

use crate::base::error::Result;
use crate::store::memory::Server;
use crate::store::memory::records::{Entry, entry, holder, is_guard};
use crate::store::redis::protocol::script::{Script, lazy, lock_reader, lua, on_a_lock, with_copies};
use crate::store::redis::records::{as_holder, call, found};
use crate::store::redis::{Redis, Request};
use crate::store::{Found, GuardId, Pending, RecordKey, RecordStep};

static SCRIPT: Script =
    Script::knowing_server(concat!(on_a_lock!(), lua!("lock/lib/clock", "lock/lib/hold", "idempotent/forget"),));

/// Removes the record of a submission, if this guard holds its lock.
pub(crate) struct Forget(pub(crate) GuardId);

impl RecordStep for Forget {
    type Reply = Found;

    fn on_redis(&self, redis: &Redis, key: &RecordKey) -> Pending<Found> {
        redis.send_write(Request::confirmed(as_holder(call(&SCRIPT, key), self.0)), 0, found)
    }

    fn in_memory(&self, server: &mut Server, key: &RecordKey) -> Result<Found> {
        if !holder(server, key).is_some_and(|holder| is_guard(holder, self.0)) {
            return Ok(Found::Gone);
        }
        *entry(server, key) = Entry::default();
        Ok(Found::Held)
    }
}
