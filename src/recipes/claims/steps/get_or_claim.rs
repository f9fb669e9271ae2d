//! Gives a record, or takes its lock and claims the work of making it.

use std::time::Duration;

use tokio::time::Instant;

use crate::base::error::{Error, Result};
use crate::base::fence::Fence;
use crate::recipes::claims::Terms;
use crate::store::memory::Server;
use crate::store::memory::records::{Entry, entry, holder, snapshot};
use crate::store::redis::protocol::keys::Keys;
use crate::store::redis::protocol::script::{Script, lazy, lock_reader, lua, on_a_lock, with_copies};
use crate::store::redis::protocol::{hold, reply};
use crate::store::redis::records::{MAX_SHARED_RESULT, call, read_snapshot, write_head};
use crate::store::redis::{Redis, Request, ScriptReply};
use crate::store::{Acquire, Acquired, Hold, IfBusy, Pending, Read, Record, RecordKey, RecordStep, Reply, Step};

static SCRIPT: Script = Script::granting_locks(concat!(
    on_a_lock!(),
    lua!("lock/lib/clock", "lock/lib/counter", "lock/shortcuts/fence"),
    lua!("recipes/lib/expiry", "recipes/lib/run", "claims/take"),
    lazy!(
        "load_step_in_use",
        lua!("lock/header", "lock/lib/hold", "lock/lib/master", "lock/lib/grace", "lock/lib/fence"),
        lua!("recipes/lib/snapshot", "claims/marks", "claims/in_use"),
    ),
    lua!("claims/get_or_claim"),
));

pub(crate) struct GetOrClaim<'a> {
    pub(crate) hold: &'a Hold,
    pub(crate) terms: &'a Terms,
    /// With `false`, it claims only if the hold's token has the lock already.
    pub(crate) takes_lock: bool,
}

pub(crate) struct Answer {
    pub(crate) outcome: Outcome,
    /// The request that was answered left no sooner than this.
    pub(crate) sent: Instant,
    /// An earlier copy of the request may have run too, or may yet.
    pub(crate) resent: bool,
}

pub(crate) enum Outcome {
    Claimed(Fence),
    Found(Read),
}

impl RecordStep for GetOrClaim<'_> {
    type Reply = Answer;

    fn on_redis(&self, redis: &Redis, key: &RecordKey) -> Pending<Answer> {
        let Terms { spec, claim, keep_for, replaces } = self.terms;
        let (name, ttl) = match self.takes_lock {
            true => ("get_or_claim", spec.ttl + redis.clock_allowance()),
            false => ("claim_as_holder", Duration::ZERO),
        };
        let head_of = |record: &Option<Record>, out: &mut Vec<u8>| record.iter().for_each(|it| write_head(out, it));
        let call = call(&SCRIPT, key)
            .into_step(name)
            .key_with(|out| Keys::of(&key.lock).write_helper(out, &["fence"]))
            .arg_with(|out| hold::write(out, self.hold, false))
            .millis(ttl)
            .arg_with(|out| head_of(claim, out))
            .millis(*keep_for)
            .arg_with(|out| head_of(replaces, out));
        let mut request = Request::script(call).for_lease(Some(spec.ttl));
        request.needs_replicas = Some(reply::says_held);
        request.must_be_kept = !spec.options.is_expendable;
        request.is_dropped_with_caller = true;

        let (asked, key) = (Instant::now(), key.clone());
        redis.submit(request, move |ScriptReply { value, resent, left_backlog, .. }| {
            let outcome = if let Some(Reply::Postponed(left)) = reply::in_grace(&value) {
                return Err(Error::postponed(left));
            } else if let Some(fence) = reply::text(&value) {
                Outcome::Claimed(fence.parse().map_err(|_| reply::unexpected(&value).after_sending(true))?)
            } else {
                Outcome::Found(read_snapshot(value, MAX_SHARED_RESULT).ok_or_else(|| key.unreadable())?)
            };
            Ok(Answer { outcome, sent: left_backlog.unwrap_or(asked), resent })
        })
    }

    fn in_memory(&self, server: &mut Server, key: &RecordKey) -> Result<Answer> {
        let Terms { claim, keep_for, replaces, .. } = self.terms;
        let token = self.hold.token;
        let claimant = match entry(server, key) {
            Entry { record: None, .. } => Some((token, false)),
            Entry { claimant: Some(own), .. } if own.0 == token => Some(*own),
            Entry { record, .. } => (record == replaces).then_some((token, true)),
        };
        let outcome = match claimant.and_then(|_| self.lock_in_memory(server, key)) {
            Some(fence) => {
                if claim.is_some() {
                    let deadline = server.now() + *keep_for;
                    let entry = entry(server, key);
                    (entry.record, entry.claimant, entry.deadline) = (claim.clone(), claimant, deadline);
                }
                Outcome::Claimed(fence)
            }
            None => Outcome::Found(Read::Whole(snapshot(server, key))),
        };
        Ok(Answer { outcome, sent: Instant::now(), resent: false })
    }
}

impl GetOrClaim<'_> {
    /// The fence under which the token holds the lock, now or already.
    fn lock_in_memory(&self, server: &mut Server, key: &RecordKey) -> Option<Fence> {
        if !self.takes_lock {
            return holder(server, key)
                .filter(|holder| holder.hold.token == self.hold.token)
                .map(|holder| holder.fence);
        }
        let acquire = Acquire {
            hold: self.hold.clone(),
            ttl: self.terms.spec.ttl,
            fence_count: 1,
            proposed_fence: 0,
            if_busy: IfBusy::GiveUp,
            is_first: true,
            is_expendable: self.terms.spec.options.is_expendable,
        };
        match server.run(&key.lock, &Step::Acquire(acquire)) {
            Reply::Acquired(Acquired::Granted(grant)) => Some(grant.fence),
            _ => None,
        }
    }
}
