//! Puts a result in the place of its claim, and frees the lock.

use std::io::Write;
use std::time::Duration;

use bytes::Bytes;

use crate::base::error::Result;
use crate::store::memory::Server;
use crate::store::memory::records::{entry, holder, store};
use crate::store::redis::protocol::call::Call;
use crate::store::redis::protocol::reply;
use crate::store::redis::protocol::script::{Script, lazy, lock_reader, lua, on_a_lock, with_copies};
use crate::store::redis::records::{MAX_SHARED_RESULT, call, found, write_head};
use crate::store::redis::{Lane, Rank, Redis, Request};
use crate::store::{Found, GuardId, Pending, Record, RecordKey, RecordStep, extra_time_for};

static SCRIPT: Script = Script::knowing_server(concat!(
    on_a_lock!(),
    lua!("lock/lib/clock", "lock/lib/hold", "recipes/lib/touch", "recipes/lib/expiry", "recipes/lib/announce"),
    lua!("recipes/lib/run", "claims/marks", "claims/store_and_release"),
));

pub(crate) struct StoreAndRelease {
    pub(crate) worker: GuardId,
    pub(crate) record: Record,
    pub(crate) keep_for: Duration,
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
    /// Another worker has taken over, or another result is stored.
    Refused,
}

/// Finds out whether the store takes small writes to a record. It changes nothing.
pub(crate) struct Probe;

impl StoreAndRelease {
    pub(crate) fn size(&self) -> usize {
        self.record.body().map_or(0, Bytes::len)
    }
}

fn step(name: &'static str, key: &RecordKey) -> Call {
    call(&SCRIPT, key).into_step(name)
}

impl RecordStep for StoreAndRelease {
    type Reply = Stored;

    fn on_redis(&self, redis: &Redis, key: &RecordKey) -> Pending<Stored> {
        // A replica gets the record and the release together, so it has either the lock or the result.
        let call = step(if self.may_release { "store_and_release" } else { "store" }, key)
            .arg_with(|out| {
                let _ = write!(out, "rl1 {:016} ", self.worker.fence.get());
                self.worker.token.write(out);
                out.push(b' ');
            })
            .arg_with(|out| write_head(out, &self.record))
            .millis(self.keep_for)
            .value(self.record.body().unwrap_or(&Bytes::new()));
        let mut request = Request::confirmed(call).ranked(Rank::Finish).with_extra_time(extra_time_for(self.size()));
        if self.size() > MAX_SHARED_RESULT {
            request = request.alone().on(if self.may_open_a_connection { Lane::Bulk } else { Lane::Locks });
        }
        redis.submit(request, |reply| match reply::text(&reply.value) {
            Some("released") => Ok(Stored::AndReleased),
            _ => Ok(if found(reply)? == Found::Held { Stored::Yes } else { Stored::Refused }),
        })
    }

    /// In memory the release costs no request, so it is left to the guard.
    fn in_memory(&self, server: &mut Server, key: &RecordKey) -> Result<Stored> {
        let has_later_holder = holder(server, key).is_some_and(|holder| holder.fence > self.worker.fence);
        let entry = entry(server, key);
        let has_the_claim = entry.claimant.is_some_and(|(token, _)| token == self.worker.token);
        Ok(match &entry.record {
            Some(result @ Record::Submitted { .. }) => match *result == self.record {
                true => Stored::Yes,
                false => Stored::Refused,
            },
            _ if has_later_holder && !has_the_claim => Stored::Refused,
            _ => {
                store(server, key, self.record.clone(), self.keep_for);
                Stored::Yes
            }
        })
    }
}

impl RecordStep for Probe {
    type Reply = ();

    fn on_redis(&self, redis: &Redis, key: &RecordKey) -> Pending<()> {
        let call = ["", "", "", ""].iter().fold(step("store", key), Call::arg);
        redis.submit(Request::script(call).ranked(Rank::Finish), |reply| found(reply).map(drop))
    }

    fn in_memory(&self, _: &mut Server, _: &RecordKey) -> Result<()> {
        Ok(())
    }
}
