//! Gives a record, or takes its lock and claims the work of making it.

use std::time::Duration;

use redis::Value;
use tokio::time::Instant;

use crate::base::error::{Error, Result};
use crate::base::fence::Fence;
use crate::engine::Spec;
use crate::store::memory::Server;
use crate::store::memory::records::holder;
use crate::store::redis::protocol::call::Call;
use crate::store::redis::protocol::keys::Keys;
use crate::store::redis::protocol::script::Script;
use crate::store::redis::protocol::{hold, reply};
use crate::store::redis::records::call;
use crate::store::redis::{Redis, Request, ScriptReply};
use crate::store::{Acquire, Acquired, Hold, IfBusy, Pending, RecordKey, RecordStep, Reply, Step, Token, Written};

/// The script for one recipe's records. It is given the recipe's file for new keys, and its files for keys in use.
macro_rules! get_or_claim_script {
    ($new:literal; $($in_use:literal),+) => {{
        use $crate::store::redis::protocol::script::{Script, lazy, lock_reader, lua, on_a_first_call, on_a_lock, with_copies};
        Script::granting_locks(concat!(
            on_a_first_call!(),
            on_a_lock!(),
            lua!("recipes/lib/run", "lock/lib/clock", "lock/lib/counter", "lock/shortcuts/fence"),
            lua!("recipes/lib/expiry", "claims/take", $new),
            lazy!(
                "load_step_in_use",
                lua!("lock/header", "lock/lib/hold", "lock/lib/master", "lock/lib/grace", "lock/lib/fence"),
                lua!($($in_use),+, "claims/in_use"),
            ),
            lua!("claims/get_or_claim"),
        ))
    }};
}
pub(crate) use get_or_claim_script;

/// A recipe's part in [`GetOrClaim`].
pub(crate) trait Claimable: Sync {
    /// What a caller is given in place of the claim.
    type Found: Send + 'static;

    /// Made by [`get_or_claim_script`].
    fn script() -> &'static Script;

    fn add_arguments(&self, call: Call, token: Token) -> Call;

    fn read_found(reply: Value) -> Option<Self::Found>;

    /// `take_lock` gives the fence under which the token holds the lock, now or already.
    fn claim_in_memory(
        &self,
        server: &mut Server,
        key: &RecordKey,
        token: Token,
        take_lock: impl FnOnce(&mut Server) -> Option<Fence>,
    ) -> Outcome<Self::Found>;
}

pub(crate) struct GetOrClaim<'a, Record> {
    pub(crate) hold: &'a Hold,
    pub(crate) spec: &'a Spec,
    /// With `false`, it claims only if the hold's token has the lock already.
    pub(crate) takes_lock: bool,
    pub(crate) record: &'a Record,
}

pub(crate) struct Answer<Found> {
    pub(crate) outcome: Outcome<Found>,
    /// The request that was answered left no sooner than this.
    pub(crate) sent: Instant,
}

pub(crate) enum Outcome<Found> {
    Claimed(Fence),
    Found(Found),
}

impl<Record: Claimable + 'static> RecordStep for GetOrClaim<'_, Record> {
    type Reply = Written<Answer<Record::Found>>;

    fn on_redis(&self, redis: &Redis, key: &RecordKey) -> Pending<Self::Reply> {
        let (name, ttl) = match self.takes_lock {
            true => ("get_or_claim", self.spec.ttl + redis.clock_allowance()),
            false => ("claim_as_holder", Duration::ZERO),
        };
        let call = call(Record::script(), key)
            .into_step(name)
            .key_with(|out| Keys::of(&key.lock).write_helper(out, &["fence"]))
            .arg_with(|out| hold::write(out, self.hold, false))
            .millis(ttl);
        let mut request =
            Request::script(self.record.add_arguments(call, self.hold.token)).for_lease(Some(self.spec.ttl));
        request.needs_replicas = Some(reply::says_held);
        request.must_be_kept = !self.spec.options.is_expendable;
        request.is_dropped_with_caller = true;

        let (asked, name) = (Instant::now(), key.name.clone());
        redis.submit(request, move |ScriptReply { value, resent, left_backlog, .. }| {
            let outcome = if let Some(Reply::Postponed(left)) = reply::in_grace(&value) {
                return Err(Error::postponed(left));
            } else if let Some(fence) = reply::text(&value) {
                Outcome::Claimed(fence.parse().map_err(|_| reply::unexpected(&value).after_sending(true))?)
            } else {
                Outcome::Found(Record::read_found(value).ok_or_else(|| RecordKey::unreadable_named(&name))?)
            };
            Ok(Written { outcome: Answer { outcome, sent: left_backlog.unwrap_or(asked) }, resent })
        })
    }

    fn in_memory(&self, server: &mut Server, key: &RecordKey) -> Result<Self::Reply> {
        let outcome =
            self.record.claim_in_memory(server, key, self.hold.token, |server| self.lock_in_memory(server, key));
        Ok(Written { outcome: Answer { outcome, sent: Instant::now() }, resent: false })
    }
}

impl<Record> GetOrClaim<'_, Record> {
    fn lock_in_memory(&self, server: &mut Server, key: &RecordKey) -> Option<Fence> {
        if !self.takes_lock {
            return holder(server, key)
                .filter(|holder| holder.hold.token == self.hold.token)
                .map(|holder| holder.fence);
        }
        let acquire = Acquire {
            hold: self.hold.clone(),
            ttl: self.spec.ttl,
            fence_count: 1,
            proposed_fence: 0,
            if_busy: IfBusy::GiveUp,
            is_first: true,
            is_expendable: self.spec.options.is_expendable,
        };
        match server.run_ahead_of_queue(&key.lock, &Step::Acquire(acquire)) {
            Reply::Acquired(Acquired::Granted(grant)) => Some(grant.fence),
            _ => None,
        }
    }
}
