//! The recipes' records in Redis. Each step is a script under `lua/recipes`.
//!
//! A record is a hash, whose field `head` describes its field `body`. It has a helper key in its lock's slot, and a
//! channel of the same name.

mod commit;
mod snapshot;

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt};

use self::commit::check_keys;
pub(crate) use self::commit::read_commit;
#[cfg(any(test, fuzzing))]
pub(crate) use self::snapshot::read_record;
pub(crate) use self::snapshot::{read_holder, read_snapshot, write_head};
use super::Redis;
use super::protocol::call::Call;
use super::protocol::keys::Keys;
use super::protocol::script::Script;
use super::protocol::slot::Slot;
use super::protocol::{record_scripts as scripts, reply};
use super::transport::{Lane, Rank, Reply, Request};
use crate::base::error::Result;
use crate::base::fence::Fence;
use crate::store::{
    Backend, Commit, FIRST_READ_BYTES, Found, GuardId, Key, Pending, Read, RecordKey, RecordStore, ServerId, Token,
    Write, Written, extra_time_for,
};

/// A larger result has a script call to itself, so that a server which refuses it refuses no other.
pub(crate) const MAX_SHARED_RESULT: usize = 16 << 10;

pub(super) fn name_of(key: &RecordKey) -> String {
    Keys::of(&key.lock).helper(&[&key.name])
}

/// The lock goes first even if the script leaves it alone, because proxies route a call by its first key.
pub(crate) fn call(script: &'static Script, key: &RecordKey) -> Call {
    let keys = Keys::of(&key.lock);
    Call::new(script, keys).key_with(|out| keys.write_helper(out, &[&key.name]))
}

pub(crate) fn as_holder(call: Call, guard: GuardId) -> Call {
    call.arg_with(|out| guard.token.write(out)).number(guard.fence.get())
}

/// The field of a fenced value that orders one client's writes, and what this write puts there.
fn writer_field(token: Token) -> [String; 2] {
    [format!("by:{}", token.client), format!("rl1 {:016}", token.serial)]
}

pub(crate) fn found(reply: Reply) -> Result<Found> {
    reply::found(&reply.value)
}

impl Redis {
    /// Adds the arguments with which a script wakes the record's subscribers.
    pub(crate) fn announcing(&self, call: Call, key: &RecordKey) -> Call {
        call.arg(if self.transport.is_sharded() { "shard" } else { "plain" }).arg(name_of(key))
    }

    /// Sends a read whose reply has up to `max_bytes` of values, on a connection where they cannot delay a renewal.
    pub(crate) fn send_read<T: 'static>(
        &self,
        call: Call,
        max_bytes: usize,
        read: impl FnOnce(Reply) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let mut request = Request::script(call).on(Lane::Bulk).with_extra_time(extra_time_for(max_bytes));
        // A first read is mostly of a small value. A later one knows the size.
        request.reply_bytes = if max_bytes > FIRST_READ_BYTES { max_bytes } else { max_bytes / 32 };
        self.submit(request, read)
    }

    /// Sends a write that carries `bytes` of values, on a connection where they cannot delay a renewal.
    pub(crate) fn send_write<T: 'static>(
        &self,
        request: Request,
        bytes: usize,
        read: impl FnOnce(Reply) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let request = request.on(Lane::Bulk).ranked(Rank::Finish).with_extra_time(extra_time_for(bytes));
        let request = if bytes > MAX_SHARED_RESULT { request.alone() } else { request };
        self.submit(request, read)
    }
}

/// Adds for how long a record is to be kept, where 0 is for good.
pub(crate) fn kept_for(call: Call, keep_for: Option<Duration>) -> Call {
    call.millis(keep_for.unwrap_or_default())
}

impl RecordStore for Redis {
    fn backend(&self) -> Backend<'_> {
        Backend::Redis(self)
    }

    fn read(&self, key: &RecordKey, max_bytes: usize) -> Pending<Read> {
        let (call, key) = (call(&scripts::READ, key).number(max_bytes), key.clone());
        self.send_read(call, max_bytes, move |reply| {
            read_snapshot(reply.value, max_bytes).ok_or_else(|| key.unreadable())
        })
    }

    fn server_of(&self, key: &RecordKey) -> ServerId {
        self.transport.server_of(Keys::of(&key.lock).slot())
    }

    fn stamp(
        &self,
        key: &RecordKey,
        fence: Fence,
        keep_for: Option<Duration>,
        write: Option<(Token, &Bytes)>,
    ) -> Pending<Written<Found>> {
        let call = kept_for(call(&scripts::FENCED, key).arg(format!("rl1 {:016}", fence.get())), keep_for);
        let read = |reply: Reply| Ok(Written { resent: reply.resent, outcome: found(reply)? });
        let (call, bytes) = match write {
            Some((token, body)) => (writer_field(token).iter().fold(call, Call::arg).value(body), body.len()),
            None => (call, 0),
        };
        self.send_write(Request::lasting(call), bytes, read)
    }

    fn check_commit<'a>(&'a self, lock: &'a Key, writes: &'a [Write]) -> BoxFuture<'a, Result<()>> {
        let slot = Slot::of(lock.as_str());
        self.transport.sharding(slot).map(move |sharding| check_keys(lock, slot, writes, sharding?)).boxed()
    }

    fn commit(
        &self,
        key: &RecordKey,
        guard: GuardId,
        writes: &[Write],
        deadline_ms: u64,
        window: Duration,
    ) -> Pending<Written<Commit>> {
        let (keys, ops): (Vec<_>, Vec<_>) = writes.iter().map(|write| (write.key.clone(), write.op)).unzip();
        let call = keys.iter().fold(call(&scripts::COMMIT, key), |call, key| call.key(key));
        let call = as_holder(call, guard).number(deadline_ms).millis(window).arg(ops.join(" "));
        let call = writes.iter().flat_map(|write| &write.operands).fold(call, Call::value);
        let size = call.size();
        self.send_write(Request::lasting(call), size, move |Reply { value, resent, .. }| {
            let text = ::redis::from_redis_value_ref::<String>(&value).unwrap_or_default();
            let outcome = read_commit(text, &keys).ok_or_else(|| reply::unexpected(&value).after_sending(true))?;
            Ok(Written { outcome, resent })
        })
    }
}
