//! Reads, keeps or replaces the stamp of a tag.

use std::time::Duration;

use tokio::time::Instant;

use super::memory;
use crate::base::error::Result;
use crate::recipes::cache::stored::{Stamp, StampId};
use crate::store::memory::Server;
use crate::store::memory::records::{Entry, entry};
use crate::store::redis::protocol::script::{Script, lua};
use crate::store::redis::records::call;
use crate::store::redis::{Redis, Request};
use crate::store::{Pending, RecordKey, RecordStep};

static SCRIPT: Script = Script::knowing_server(lua!(
    "server",
    "lock/lib/clock",
    "lock/lib/info",
    "lock/lib/master",
    "cache/room",
    "cache/record",
    "cache/stamp"
));

pub(crate) struct StampStep {
    pub(crate) action: StampAction,
    /// For a stamp that is made.
    pub(crate) random: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum StampAction {
    Read,
    /// Makes a stamp if there is none, and sees that it lasts for at least so long.
    Keep(Duration),
    Replace,
    Mark,
    ReadMark,
}

impl RecordStep for StampStep {
    /// The stamp that the tag has. After a change it says nothing.
    type Reply = Option<Stamp>;

    fn on_redis(&self, redis: &Redis, key: &RecordKey) -> Pending<Option<Stamp>> {
        let (action, life) = match self.action {
            StampAction::Read => ("read", Duration::ZERO),
            StampAction::Keep(life) => ("keep", life),
            StampAction::Replace => ("replace", Duration::ZERO),
            StampAction::Mark => ("mark", Duration::ZERO),
            StampAction::ReadMark => ("read_mark", Duration::ZERO),
        };
        let call = call(&SCRIPT, key).arg(action).arg(format!("{:016x}", self.random));
        let call = call.millis(life).number(key.lock.prefix().len());
        let (asked, name) = (Instant::now(), key.name.clone());
        // A stamp may have been made on another server, whose clock was behind by so much.
        let allowance_us = redis.clock_allowance().as_micros() as u64;
        let read = move |reply: crate::store::redis::ScriptReply| {
            let unreadable = || RecordKey::unreadable_named(&name);
            let (now_us, text): (u64, Option<Vec<u8>>) =
                redis::from_redis_value(reply.value).map_err(|_| unreadable())?;
            Ok(text.and_then(|text| Stamp::parse(&text, now_us.saturating_sub(allowance_us), asked)))
        };
        match self.action {
            StampAction::Replace | StampAction::Mark => redis.send_write(Request::confirmed(call), 0, read),
            _ => redis.submit(Request::script(call), read),
        }
    }

    fn in_memory(&self, server: &mut Server, key: &RecordKey) -> Result<Option<Stamp>> {
        let now = server.now();
        let (id, new_id) = (memory::stamp_id(server, key), StampId::new(now.as_micros(), self.random));
        let record = entry(server, key);
        let stamp = |id: StampId, deadline| Entry::new(id, deadline);
        match self.action {
            StampAction::Keep(life) if record.deadline < now + life => {
                *record = stamp(id.unwrap_or(new_id), now + 2 * life)
            }
            StampAction::Replace => {
                *record = stamp(new_id, record.deadline);
                server.recall_copies(key);
            }
            StampAction::Mark => *record = stamp(new_id, Duration::MAX),
            StampAction::Keep(_) | StampAction::Read | StampAction::ReadMark => {}
        }
        Ok(in_memory(server, key))
    }
}

pub(super) fn in_memory(server: &mut Server, key: &RecordKey) -> Option<Stamp> {
    let expiry_ms = entry(server, key).deadline.as_millis().try_into().unwrap_or(u64::MAX);
    Some(Stamp {
        id: memory::stamp_id(server, key)?,
        expiry_ms,
        now_us: server.now().as_micros() as u64,
        asked: Instant::now(),
    })
}
