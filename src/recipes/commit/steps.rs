//! The step of a commit, which only Redis can run. `lua/commit/commit.lua` says what it does.

use std::time::Duration;

use bytes::Bytes;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::limits::RESERVED;
use crate::store::memory::Server;
use crate::store::redis::protocol::call::Call;
use crate::store::redis::protocol::reply;
use crate::store::redis::protocol::script::{Script, lazy, lock_reader, lua, on_a_lock, with_copies};
use crate::store::redis::protocol::slot::Slot;
use crate::store::redis::records::{as_holder, call};
use crate::store::redis::{Redis, Request, ScriptReply, Sharding};
use crate::store::{GuardId, Key, Pending, RecordKey, RecordStep, RecordStore, Written};

static COMMIT: Script = Script::knowing_server(concat!(
    on_a_lock!(),
    lock_reader!(),
    lua!("recipes/lib/touch", "recipes/lib/expiry", "commit/writes", "commit/commit"),
));

/// One write, by the name that `lua/commit/writes.lua` gives it.
#[derive(Clone)]
pub(super) struct Write {
    pub(super) op: &'static str,
    pub(super) key: String,
    pub(super) operands: [Bytes; 2],
}

/// Makes the writes if the guard holds and the store's clock has not passed the deadline. The step's record is its receipt.
pub(super) struct MakeWrites<'a> {
    pub(super) guard: GuardId,
    pub(super) writes: &'a [Write],
    pub(super) deadline_ms: u64,
    /// The receipt outlasts the deadline by this, so a repeat either finds it or is too late.
    pub(super) window: Duration,
}

pub(crate) enum Commit {
    /// The commit has run, now or already. It gave these sums, or this error.
    Ran(Result<Vec<i64>>),
    /// Its deadline had passed. This is the store's clock, in ms since 1970.
    Late(u64),
    /// The guard no longer holds the lock.
    Gone,
}

impl RecordStep for MakeWrites<'_> {
    type Reply = Written<Commit>;

    fn on_redis(&self, redis: &Redis, key: &RecordKey) -> Pending<Written<Commit>> {
        let (keys, ops): (Vec<_>, Vec<_>) = self.writes.iter().map(|write| (write.key.clone(), write.op)).unzip();
        let call = keys.iter().fold(call(&COMMIT, key), |call, key| call.key(key));
        let call = as_holder(call, self.guard).number(self.deadline_ms).millis(self.window).arg(ops.join(" "));
        let call = self.writes.iter().flat_map(|write| &write.operands).fold(call, Call::value);
        let size = call.size();
        redis.send_write(Request::lasting(call), size, move |ScriptReply { value, resent, .. }| {
            let text = redis::from_redis_value_ref::<String>(&value).unwrap_or_default();
            let outcome = read_commit(text, &keys).ok_or_else(|| reply::unexpected(&value).after_sending(true))?;
            Ok(Written { outcome, resent })
        })
    }

    fn in_memory(&self, _: &mut Server, _: &RecordKey) -> Result<Written<Commit>> {
        Err(not_in_memory())
    }
}

fn not_in_memory() -> Error {
    Error::unsupported("a commit writes to Redis keys, which a store in memory does not have")
}

/// Fails unless a commit under `lock` can make these writes.
pub(super) async fn check_keys(records: RecordStore<'_>, lock: &Key, writes: &[Write]) -> Result<()> {
    let RecordStore::Redis(redis) = records else {
        return Err(not_in_memory());
    };
    let slot = Slot::of(lock.as_str());
    let sharding = redis.sharding(slot).await?;
    if sharding == Sharding::Opaque {
        return Err(Error::unsupported("this proxy would send a commit to the lock's server, whichever has its keys"));
    }
    for Write { key, .. } in writes {
        if key == lock.as_str() || key.strip_prefix(lock.prefix()).is_some_and(|name| name.starts_with(RESERVED)) {
            return Err(Error::invalid(format!("a commit must not write {key:?}, which is redlatch's own")));
        }
        if sharding == Sharding::BySlot && Slot::of(key) != slot {
            return Err(Error::invalid(format!(
                "the key {key:?} must share a hash tag with the lock {:?}, \
                 as the server is a cluster or is not proven to be a single Redis",
                lock.as_str()
            )));
        }
    }
    Ok(())
}

/// `keys` are those of the commit's writes.
pub(crate) fn read_commit(reply: String, keys: &[String]) -> Option<Commit> {
    let Some(verdict) = reply.strip_prefix("rl1 ") else {
        return if reply == "gone" {
            Some(Commit::Gone)
        } else {
            reply.strip_prefix("late ")?.parse().ok().map(Commit::Late)
        };
    };
    let (word, rest) = verdict.split_once(' ').unwrap_or((verdict, ""));
    let sums = match word {
        "done" => Ok(rest.split_whitespace().map(|sum| sum.parse().ok()).collect::<Option<_>>()?),
        "unfit" => {
            let (index, why) = rest.split_once(' ')?;
            let key = keys.get(index.parse::<usize>().ok()?)?;
            Err(Error::new(ErrorKind::Conflict, format!("nothing was written: {key:?} {why}")))
        }
        "denied" => Err(Error::new(ErrorKind::Denied, format!("nothing was written: Redis denies {rest}"))),
        "broken" => Err(Error::new(
            ErrorKind::OutcomeUnknown,
            format!("Redis refused a write partway through the commit, so those before it were made: {rest}"),
        )),
        _ => return None,
    };
    Some(Commit::Ran(sums))
}
