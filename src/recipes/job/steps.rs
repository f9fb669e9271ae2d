//! The steps of a job, for Redis and for memory. The files under `lua/job` say what each does.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::base::error::Result;
use crate::recipes::handle::DAY;
use crate::store::memory::Server;
use crate::store::memory::records::{deadline_after, entry};
use crate::store::redis::protocol::reply;
use crate::store::redis::protocol::script::{Script, lua};
use crate::store::redis::records::{call, found, kept_for};
use crate::store::redis::{Redis, Request, ScriptReply};
use crate::store::{Found, Pending, RecordKey, RecordStep, Token};

static TAKE_TICK: Script = Script::new(lua!("lock/lib/clock", "lock/lib/hold", "recipes/lib/keep", "job/take_tick"));
const TICKS_KEPT: usize = 1000;

pub(super) enum Taken {
    /// This claim has the tick, now or already.
    Here,
    Elsewhere,
    /// The tick is more than a day ahead of the store's clock.
    TooEarly,
}

pub(super) fn read_taken(reply: ScriptReply) -> Result<Taken> {
    match reply::text(&reply.value) {
        Some("ahead") => Ok(Taken::TooEarly),
        _ => Ok(if found(reply)? == Found::Held { Taken::Here } else { Taken::Elsewhere }),
    }
}

/// Gives one tick, named by its time since 1970, to the first claim.
pub(super) struct TakeTick {
    pub(super) tick: Duration,
    pub(super) claim: Token,
    pub(super) keep_for: Option<Duration>,
}

/// A job's record in memory.
#[derive(Default)]
struct Ticks {
    /// The latest ticks in ms, each with its claim.
    latest: BTreeMap<u128, Token>,
    /// The latest tick that was dropped. It and all before it count as taken.
    floor: Option<u128>,
}

impl RecordStep for TakeTick {
    type Reply = Taken;

    fn on_redis(&self, redis: &Redis, key: &RecordKey) -> Pending<Taken> {
        let call = call(&TAKE_TICK, key).number(self.tick.as_millis()).arg_with(|out| self.claim.write(out));
        redis.send_write(Request::lasting(kept_for(call, self.keep_for)), 0, read_taken)
    }

    fn in_memory(&self, server: &mut Server, key: &RecordKey) -> Result<Taken> {
        let Self { tick, claim, keep_for } = *self;
        let (now, entry, tick_ms) = (server.now(), entry(server, key), tick.as_millis());
        if tick > now + DAY {
            return Ok(Taken::TooEarly);
        }
        let Ticks { latest, floor } = entry.get_or_default();
        if *floor >= Some(tick_ms) || *latest.entry(tick_ms).or_insert(claim) != claim {
            return Ok(Taken::Elsewhere);
        }
        // The floor never passes the clock, or one replica with a fast clock could block ticks to come.
        while latest.len() > TICKS_KEPT
            && let Some(oldest) = latest.first_entry().filter(|oldest| *oldest.key() <= now.as_millis())
        {
            *floor = Some(oldest.remove_entry().0);
        }
        entry.deadline = entry.deadline.max(deadline_after(now.max(tick), keep_for));
        Ok(Taken::Here)
    }
}
