//! Removes a claim whose work never began, or had no effect.

use crate::base::error::Result;
use crate::recipes::record::steps::MemoryRecord;
use crate::store::memory::Server;
use crate::store::memory::records::{Entry, entry};
use crate::store::redis::protocol::script::{Script, lua};
use crate::store::redis::records::{call, found};
use crate::store::redis::{Rank, Redis, Request};
use crate::store::{Pending, RecordKey, RecordStep, Token};

static SCRIPT: Script =
    Script::new(lua!("recipes/lib/touch", "recipes/lib/compact", "idempotent/marks", "idempotent/give_back"));

pub(crate) struct GiveBack {
    pub(crate) token: Token,
    /// A copy of the request that made the claim may still be on its way, and must then claim nothing.
    pub(crate) has_late_copy: bool,
}

impl RecordStep for GiveBack {
    type Reply = ();

    fn on_redis(&self, redis: &Redis, key: &RecordKey) -> Pending<()> {
        let call = call(&SCRIPT, key).arg_with(|out| self.token.write(out)).number(u8::from(self.has_late_copy));
        redis.submit(Request::confirmed(call).ranked(Rank::Finish), |reply| found(reply).map(drop))
    }

    /// A request in memory runs at once, so none is ever late.
    fn in_memory(&self, server: &mut Server, key: &RecordKey) -> Result<()> {
        let entry = entry(server, key);
        if entry.get::<MemoryRecord>().is_some_and(|kept| kept.claimant == Some((self.token, false))) {
            *entry = Entry::default();
        }
        Ok(())
    }
}
