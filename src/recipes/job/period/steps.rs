//! The step that takes a start. `lua/job/take_period.lua` says what it does.

use std::time::Duration;

use crate::base::error::Result;
use crate::recipes::job::steps::{Taken, read_taken};
use crate::store::memory::Server;
use crate::store::redis::protocol::script::{Script, lua};
use crate::store::redis::records::call;
use crate::store::redis::{Redis, Request};
use crate::store::{Pending, RecordKey, RecordStep, Token};

/// Gives a start to the first claim that comes long enough after the job's last start or tick, by the store's clock.
pub(super) struct TakePeriod {
    pub(super) claim: Token,
    pub(super) after_a_start: Duration,
    pub(super) after_a_tick: Duration,
}

impl RecordStep for TakePeriod {
    type Reply = Taken;

    fn on_redis(&self, redis: &Redis, key: &RecordKey) -> Pending<Taken> {
        static SCRIPT: Script =
            Script::new(lua!("lock/lib/clock", "lock/lib/hold", "recipes/lib/keep", "job/take_period"));
        let call = call(&SCRIPT, key).arg_with(|out| self.claim.write(out));
        redis.send_write(Request::lasting(call.millis(self.after_a_start).millis(self.after_a_tick)), 0, read_taken)
    }

    fn in_memory(&self, _: &mut Server, _: &RecordKey) -> Result<Taken> {
        Err(crate::Error::unsupported("only the command takes periods, and it has no store in memory"))
    }
}
