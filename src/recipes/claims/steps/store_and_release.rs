//! Stores the outcome of work that was claimed, and frees the lock.

use std::io::Write;

use crate::base::error::Result;
use crate::store::memory::Server;
use crate::store::redis::protocol::call::Call;
use crate::store::redis::protocol::reply;
use crate::store::redis::protocol::script::Script;
use crate::store::redis::records::{MAX_SHARED_RESULT, call, found};
use crate::store::redis::{Lane, Rank, Redis, Request};
use crate::store::{Found, GuardId, Pending, RecordKey, RecordStep, extra_time_for};

/// The script for one recipe's records. It is given the recipe's files.
macro_rules! store_script {
    ($($file:literal),+) => {{
        use $crate::store::redis::protocol::script::{Script, lazy, lock_reader, lua, on_a_lock, with_copies};
        Script::knowing_server(concat!(
            on_a_lock!(),
            lua!("lock/lib/clock", "lock/lib/hold", "recipes/lib/expiry", "recipes/lib/announce", "recipes/lib/run"),
            lua!($($file),+, "claims/store_and_release"),
        ))
    }};
}
pub(crate) use store_script;

/// A recipe's part in [`StoreAndRelease`].
pub(crate) trait Storable: Sync {
    /// Made by [`store_script`].
    fn script() -> &'static Script;

    /// How many bytes of the user's it carries. With more than [`MAX_SHARED_RESULT`], it has a script call to itself.
    fn size(&self) -> usize;

    fn add_arguments(&self, call: Call, key: &RecordKey) -> Call;

    /// Says whether it is stored, now or already.
    fn store_in_memory(&self, server: &mut Server, key: &RecordKey, worker: GuardId) -> bool;
}

pub(crate) struct StoreAndRelease<Record> {
    pub(crate) worker: GuardId,
    pub(crate) record: Record,
    /// This is the first try, and the store may release the lock in the same step.
    pub(crate) may_release: bool,
    /// A large result travels on a connection of its own, where it cannot delay a renewal. A small one always goes the way
    /// that its claim went, which is known to be open.
    pub(crate) may_open_a_connection: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stored {
    /// Now or already.
    Yes,
    AndReleased,
    Refused,
}

impl<Record: Storable> RecordStep for StoreAndRelease<Record> {
    type Reply = Stored;

    fn on_redis(&self, redis: &Redis, key: &RecordKey) -> Pending<Stored> {
        // A replica gets the record and the release together, so it has either the lock or the result.
        let name = if self.may_release { "store_and_release" } else { "store" };
        let call = call(Record::script(), key).into_step(name).arg_with(|out| {
            let _ = write!(out, "rl1 {:016} ", self.worker.fence.get());
            self.worker.token.write(out);
            out.push(b' ');
        });
        let size = self.record.size();
        let mut request = Request::confirmed(self.record.add_arguments(call, key))
            .ranked(Rank::Finish)
            .with_extra_time(extra_time_for(size));
        if size > MAX_SHARED_RESULT {
            request = request.alone().on(if self.may_open_a_connection { Lane::Bulk } else { Lane::Locks });
        }
        redis.submit(request, |reply| match reply::text(&reply.value) {
            Some("released") => Ok(Stored::AndReleased),
            _ => Ok(if found(reply)? == Found::Held { Stored::Yes } else { Stored::Refused }),
        })
    }

    /// In memory the release costs no request, so it is left to the guard.
    fn in_memory(&self, server: &mut Server, key: &RecordKey) -> Result<Stored> {
        Ok(if self.record.store_in_memory(server, key, self.worker) { Stored::Yes } else { Stored::Refused })
    }
}
