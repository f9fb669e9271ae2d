//! The step of a fenced value, for Redis and for memory. `lua/fenced/stamp.lua` says what it does.

use std::time::Duration;

use bytes::Bytes;

use crate::base::error::Result;
use crate::base::fence::Fence;
use crate::recipes::record::Record;
use crate::recipes::record::steps::MemoryRecord;
use crate::store::memory::Server;
use crate::store::memory::records::{Entry, deadline_after, entry};
use crate::store::redis::protocol::script::{Script, lua};
use crate::store::redis::records::{call, found, kept_for};
use crate::store::redis::{Redis, Request, ScriptReply};
use crate::store::{Found, Pending, RecordKey, RecordStep, Token, Written};

static STAMP: Script = Script::new(lua!("lock/lib/clock", "lock/lib/hold", "recipes/lib/keep", "fenced/stamp"));

/// Stamps a value with a fence, and perhaps writes it. It gives `Gone` if the value has seen a larger fence.
pub(super) struct Stamp<'a> {
    pub(super) fence: Fence,
    /// `None` is for good.
    pub(super) keep_for: Option<Duration>,
    /// The token orders one client's writes under one fence, so that a late copy cannot undo a later write.
    pub(super) write: Option<(Token, &'a Bytes)>,
}

impl RecordStep for Stamp<'_> {
    type Reply = Written<Found>;

    fn on_redis(&self, redis: &Redis, key: &RecordKey) -> Pending<Written<Found>> {
        let mut call = kept_for(call(&STAMP, key).arg(format!("rl1 {:016}", self.fence.get())), self.keep_for);
        if let Some((token, body)) = self.write {
            call = call.arg(format!("by:{}", token.client)).arg(format!("rl1 {:016}", token.serial)).value(body);
        }
        let read = |reply: ScriptReply| Ok(Written { resent: reply.resent, outcome: found(reply)? });
        redis.send_write(Request::lasting(call), self.write.map_or(0, |(_, body)| body.len()), read)
    }

    fn in_memory(&self, server: &mut Server, key: &RecordKey) -> Result<Written<Found>> {
        let Self { fence, keep_for, write } = *self;
        let (deadline, entry) = (deadline_after(server.now(), keep_for), entry(server, key));
        let (seen, mut value, mut writers) = match entry.get() {
            Some(MemoryRecord { record: Record::Fenced { fence, value }, writers, .. }) => {
                (Some(*fence), value.clone(), writers.clone())
            }
            _ => Default::default(),
        };
        if seen > Some(fence) {
            return Ok(Written { outcome: Found::Gone, resent: false });
        } else if seen < Some(fence) {
            writers.clear();
        }
        if let Some((token, body)) = write.filter(|(token, _)| writers.get(&token.client) < Some(&token.serial)) {
            writers.insert(token.client, token.serial);
            value = Some(body.clone());
        }
        let stamped = MemoryRecord { writers, ..MemoryRecord::new(Record::Fenced { fence, value }) };
        *entry = Entry::new(stamped, entry.deadline.max(deadline));
        Ok(Written { outcome: Found::Held, resent: false })
    }
}
