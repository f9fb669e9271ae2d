//! Reads one version of a cached key, and the cache's part in "get or claim".

use bytes::Bytes;
use redis::Value;

use super::memory;
use crate::base::error::Result;
use crate::base::fence::Fence;
use crate::recipes::cache::stored::{Failures, Fetched, Field, Seen, Snapshot, StoredValue};
use crate::recipes::claims::{Claimable, Outcome, get_or_claim_script};
use crate::store::memory::Server;
use crate::store::memory::records::{displace_holder, holder};
use crate::store::redis::Redis;
use crate::store::redis::protocol::call::Call;
use crate::store::redis::protocol::script::{Script, lazy, lock_reader, lua, on_a_lock, with_copies};
use crate::store::redis::records::{MAX_SHARED_RESULT, call, read_holder};
use crate::store::{Pending, RecordKey, RecordStep, Token};

static READ: Script = Script::knowing_server(concat!(
    on_a_lock!(),
    lua!("lock/lib/clock", "lock/lib/master", "cache/record", "cache/snapshot", "cache/read"),
));

static CLAIM: Script = get_or_claim_script!("cache/claim"; "cache/record", "cache/snapshot", "cache/in_use");

pub(crate) struct Read<'a> {
    pub(crate) version: u32,
    /// The state of the caller's [`Seen`], whose value need not be sent again.
    pub(crate) seen_state: &'a str,
    pub(crate) max_bytes: usize,
}

impl RecordStep for Read<'_> {
    type Reply = Fetched;

    fn on_redis(&self, redis: &Redis, key: &RecordKey) -> Pending<Fetched> {
        let call = call(&READ, key).number(self.version).arg(self.seen_state).number(self.max_bytes);
        let (name, max_bytes) = (key.name.clone(), self.max_bytes);
        redis.send_read(call, max_bytes, move |reply| {
            read_snapshot(reply.value, max_bytes).ok_or_else(|| RecordKey::unreadable_named(&name))
        })
    }

    fn in_memory(&self, server: &mut Server, key: &RecordKey) -> Result<Fetched> {
        Ok(Fetched::Whole(memory::snapshot(server, key, self.version)))
    }
}

/// As `lua/cache/snapshot.lua` gives it.
type RawSnapshot = (u64, Option<Vec<u8>>, String, Option<String>, usize, Option<Vec<u8>>, Option<Vec<u8>>);

fn read_snapshot(reply: Value, max_bytes: usize) -> Option<Fetched> {
    let (now_ms, lock, state, failure, size, field, body): RawSnapshot = redis::from_redis_value(reply).ok()?;
    if size > max_bytes {
        return Some(Fetched::TooLarge(size));
    }
    let has_same_value = field.as_deref() == Some(b"same");
    let value = match field.filter(|_| !has_same_value) {
        Some(field) => Some(match Field::parse(field.into())? {
            Field::Whole(value) => value,
            Field::BodyApart(value, _) => {
                StoredValue { body: Some(body.map(Bytes::from).unwrap_or_default()), ..value }
            }
        }),
        None => None,
    };
    let token_in =
        |lock: Vec<u8>| read_holder(&String::from_utf8_lossy(&lock)).map_or(Token::UNREADABLE, |hold| hold.token);
    let failures = failure.map_or(Some(Failures::default()), |failure| Failures::parse(&failure))?;
    let seen = Seen { state, value };
    Some(Fetched::Whole(Snapshot { now_ms, seen, has_same_value, loader: lock.map(token_in), failures }))
}

pub(crate) struct Claim {
    pub(crate) version: u32,
    pub(crate) condition: Condition,
}

/// When a claim goes ahead.
pub(crate) enum Condition {
    /// The version is in this [state](Seen::state), and nobody loads the key.
    AsSeen(String),
    NobodyLoads,
    /// It takes the lock from whoever holds it.
    Always,
}

impl Claimable for Claim {
    type Found = Fetched;

    fn script() -> &'static Script {
        &CLAIM
    }

    fn add_arguments(&self, call: Call, _: Token) -> Call {
        call.number(self.version).arg(match &self.condition {
            Condition::AsSeen(state) => state.as_str(),
            Condition::NobodyLoads => "any",
            Condition::Always => "overtake",
        })
    }

    fn read_found(reply: Value) -> Option<Fetched> {
        read_snapshot(reply, MAX_SHARED_RESULT)
    }

    fn claim_in_memory(
        &self,
        server: &mut Server,
        key: &RecordKey,
        token: Token,
        take_lock: impl FnOnce(&mut Server) -> Option<Fence>,
    ) -> Outcome<Fetched> {
        let snapshot = memory::snapshot(server, key, self.version);
        if matches!(&self.condition, Condition::AsSeen(state) if *state != snapshot.seen.state) {
            return Outcome::Found(Fetched::Whole(snapshot));
        }
        let is_own = holder(server, key).is_some_and(|holder| holder.hold.token == token);
        if is_own && memory::is_overtaken(server, key) {
            return Outcome::Found(Fetched::Whole(snapshot));
        } else if !is_own && (memory::is_overtaken(server, key) || matches!(self.condition, Condition::Always)) {
            displace_holder(server, key);
        }
        match take_lock(server) {
            Some(fence) => Outcome::Claimed(fence),
            None => Outcome::Found(Fetched::Whole(memory::snapshot(server, key, self.version))),
        }
    }
}
