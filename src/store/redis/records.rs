//! The recipes' records in Redis. Each recipe has its own steps, and these are the parts that they share.
//!
//! A record has a helper key in its lock's slot, and a channel of the same name.

use std::time::Duration;

use super::Redis;
use super::protocol::call::Call;
use super::protocol::keys::Keys;
use super::protocol::script::{Script, lua};
use super::protocol::slot::Slot;
use super::protocol::{hold, reply};
use super::transport::{Lane, Rank, Reply, Request, Sharding};
use crate::base::error::Result;
use crate::store::{FIRST_READ_BYTES, Found, GuardId, HoldInfo, Pending, RecordKey, ServerId, extra_time_for};

pub(super) static ANNOUNCE: Script = Script::new(lua!("recipes/lib/announce", "recipes/elected"));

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

/// The hold in the value of a mutex.
pub(crate) fn read_holder(lock: &str) -> Option<HoldInfo> {
    hold::parse(lock.splitn(3, ' ').nth(2)?)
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

impl Redis {
    pub(in crate::store) fn server_of(&self, key: &RecordKey) -> ServerId {
        self.transport.server_of(Keys::of(&key.lock).slot())
    }

    /// Which keys a script may use along with those of this slot.
    pub(crate) async fn sharding(&self, slot: Slot) -> Result<Sharding> {
        self.transport.sharding(slot).await
    }
}
