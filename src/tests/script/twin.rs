//! A lock of the store in memory, which is given the same steps as a lock in Redis.
//!
//! Fences follow the server's clock, so they cannot be foretold. The twin takes each from the reply or the message
//! that has it, and checks that it rises.

use std::time::Duration;

use super::clients::Request;
use super::messages::{Messages, Published};
use super::server::{Foreign, StoredHolder, StoredLock, StoredWaiter, by_token};
use super::ticks::{TICK_MS, Ticks, span, ticks};
use crate::Fence;
use crate::store::memory::lock::{Context, Holder, Lock};
use crate::store::{
    Acquired, Busy, ClientId, Grant, Hold, HoldInfo, Listing, LockKind, Message, Reply, Role, Step, Token,
};

/// With more holds than this, a release in Redis leaves a reentrant lock's expiry as it is, to bound its own work.
const MAX_EXACT_DEPTH: usize = 16;
/// Once one call has made so many grants by message, each of its steps makes one at most.
const GRANTS_PER_CALL: usize = 32;

#[derive(Debug, Default)]
pub(super) struct Twin {
    pub(super) lock: Lock,
    now: Duration,
    pub(super) is_in_grace: bool,
    /// Memory has no keys of other libraries. A holder of an unknown kind stands in for one.
    pub(super) foreign: Option<Foreign>,
    /// The last number issued, reserved or stored.
    pub(super) last_fence: u64,
    /// It has had more than [`MAX_EXACT_DEPTH`] re-entries, so its key may outlast its holds.
    deep: bool,
    /// A hold has been put back. Permits are put back even beyond the limit, since some that count may be dead.
    has_reclaimed: bool,
}

impl Twin {
    pub(super) fn age(&mut self, by: Ticks) {
        self.now += Duration::from_millis((by * TICK_MS).try_into().unwrap());
        self.lock.expire(self.now);
        self.foreign.iter_mut().flat_map(|key| &mut key.left).for_each(|left| *left -= by);
        self.foreign.take_if(|_| self.lock.holders.is_empty());
    }

    pub(super) fn set_foreign(&mut self, foreign: Option<Foreign>) {
        let hold = Hold { token: Token::UNREADABLE, role: Role::new(LockKind::Unknown), disconnect_grace: None };
        let deadline = |key: &Foreign| self.now + span(key.left.unwrap_or(1_000_000));
        self.lock.holders = Vec::from_iter(foreign.as_ref().map(|key| Holder {
            hold,
            // No hold that is put back may displace it.
            fence: Fence::issued((1 << 53) - 1),
            deadline: deadline(key),
        }));
        self.foreign = foreign;
    }

    /// Runs the step, which must send the next of `messages`. Gives the reply, and that of Redis, in forms that compare.
    /// `grants` counts the grant messages of this call.
    pub(super) fn run(
        &mut self,
        request: &Request,
        of_redis: Reply,
        messages: &mut Messages,
        grants: &mut usize,
    ) -> [Reply; 2] {
        self.has_reclaimed |= self.is_in_grace && matches!(request.step, Step::Reclaim(_));
        let grace_left = self.is_in_grace.then_some(Duration::MAX);
        let Self { lock, now, last_fence, deep, .. } = self;
        let reply = lock.run(
            &request.step,
            &mut Script { now: *now, grace_left, request, reply: &of_redis, messages, grants, last_fence, deep: *deep },
        );
        lock.expire(*now);
        *deep |= lock.holders.len() > MAX_EXACT_DEPTH && lock.holders[0].hold.role.kind.has_owner();
        match (reply, of_redis) {
            (Reply::Acquired(Acquired::Busy(mut ours)), Reply::Acquired(Acquired::Busy(mut theirs))) => {
                if let Some(key) = &self.foreign {
                    // A key of another library may look like a lock of Redisson's, and so have an owner.
                    ours = Busy { expires_in: key.left.map(span), foreign: true, owner: theirs.owner, ..ours };
                }
                [&mut ours, &mut theirs].into_iter().for_each(|busy| busy.expires_in = busy.expires_in.map(rounded));
                if self.deep && theirs.expires_in > ours.expires_in {
                    ours.expires_in = theirs.expires_in;
                }
                [ours, theirs].map(|busy| Reply::Acquired(Acquired::Busy(busy)))
            }
            (Reply::Listing(ours), Reply::Listing(mut theirs)) => {
                let listed = theirs.foreign.take().map(|key| (key.key_type, key.left.map(ticks)));
                assert_eq!(listed, self.foreign.clone().map(|key| (key.key_type, key.left)), "the listed foreign key");
                [ours, theirs].map(|listing| Reply::Listing(comparable(listing)))
            }
            (ours @ Reply::Postponed(_), Reply::Postponed(_)) => [ours.clone(), ours],
            (ours, theirs) => [ours, theirs],
        }
    }

    pub(super) fn assert_same_as(&self, stored: &StoredLock) {
        let left = |deadline: Duration| ticks(deadline.saturating_sub(self.now));
        let holders = self.lock.holders.iter().filter(|_| self.foreign.is_none()).map(|holder| {
            let HoldInfo { token, role, .. } = holder.info();
            StoredHolder { token, role, fence: holder.fence.get(), left: left(holder.deadline) }
        });
        let queue = self.lock.queue.iter().map(|waiter| StoredWaiter {
            token: waiter.hold.token,
            role: waiter.hold.role.clone(),
            place: waiter.place,
            left: left(waiter.deadline),
            stamp: waiter.stamp,
            fence_count: waiter.fence_count,
            only_woken: waiter.only_woken,
        });
        assert_eq!(stored.holders, by_token(holders.collect()), "the holders");
        assert_eq!(stored.queue, queue.collect::<Vec<_>>(), "the queue");
        assert_eq!(stored.foreign, self.foreign, "the foreign key");
        assert_eq!(stored.queue_left, left(self.lock.queue_deadline), "the queue's expiry");
        let last_end = stored.holders.iter().map(|holder| holder.left).max().unwrap_or(0);
        let agrees = stored.key_left == last_end || self.deep && stored.key_left > last_end;
        assert!(agrees || self.foreign.is_some(), "the expiry {} of {self:?}", stored.key_left);
        assert_exclusion(&stored.holders, self.has_reclaimed);
    }
}

fn rounded(left: Duration) -> Duration {
    if left.is_zero() { left } else { span(ticks(left)) }
}

fn comparable(mut listing: Listing) -> Listing {
    listing.holders.retain(|holder| holder.hold.role.kind != LockKind::Unknown);
    listing.holders.sort_by_key(|holder| holder.hold.token);
    listing.holders.iter_mut().for_each(|holder| holder.left = rounded(holder.left));
    listing
}

/// The promise itself, in terms that owe nothing to the rule of either store.
fn assert_exclusion(holders: &[StoredHolder], has_reclaimed: bool) {
    let Some((first, others)) = holders.split_first() else {
        return;
    };
    let permits: u32 = holders.iter().map(|holder| holder.role.weight).sum();
    let shares = |other: &StoredHolder| match (first.role.kind, other.role.kind) {
        (LockKind::Read, LockKind::Read) => true,
        (LockKind::Group, LockKind::Group) => first.role.party == other.role.party,
        (LockKind::Semaphore, LockKind::Semaphore) if has_reclaimed => true,
        // Those with a larger limit may have left, and none of the plans' is over 4.
        (LockKind::Semaphore, LockKind::Semaphore) if first.role.is_resizable() => {
            other.role.is_resizable() && permits <= 4
        }
        (LockKind::Semaphore, LockKind::Semaphore) => permits <= first.role.limit.min(other.role.limit),
        (one, another) => one.has_owner() && another.has_owner() && first.role.party == other.role.party,
    };
    assert!(others.iter().all(shares), "these holders conflict: {holders:?}");
}

/// What the script did in one step, as the surroundings of the lock in memory.
struct Script<'a> {
    now: Duration,
    grace_left: Option<Duration>,
    request: &'a Request,
    reply: &'a Reply,
    messages: &'a mut Messages,
    grants: &'a mut usize,
    last_fence: &'a mut u64,
    deep: bool,
}

impl Context for Script<'_> {
    fn now(&self) -> Duration {
        self.now
    }

    fn grace_left(&self) -> Option<Duration> {
        self.grace_left
    }

    fn reserve_fences(&mut self, holder: Token, _proposed: u64, count: u32) -> Grant {
        let is_caller = matches!(&self.request.step, Step::Acquire(acquire) if acquire.hold.token == holder);
        let grant = match (is_caller, self.reply, self.messages.front()) {
            (true, Reply::Acquired(Acquired::Granted(grant)), _)
            | (false, _, Some(Published::Client(Message::Grant { grant, .. }))) => *grant,
            _ => panic!("Redis did not grant {holder}: {:?}, {:?}", self.reply, self.messages),
        };
        assert!(grant.fence.get() > *self.last_fence, "{grant:?} is not above {}", self.last_fence);
        assert!(!is_caller || grant.fence.get() >= self.request.min_fence, "{grant:?} is too low");
        assert!(grant.fence_count <= count, "{grant:?}, where {count} were wanted");
        *self.last_fence = grant.last().get();
        grant
    }

    fn raise_fences(&mut self, last: Fence) {
        *self.last_fence = last.get().max(*self.last_fence);
    }

    fn may_grant_more(&self) -> bool {
        *self.grants < GRANTS_PER_CALL
    }

    fn send(&mut self, message: Message) {
        *self.grants += usize::from(matches!(message, Message::Grant { .. }));
        // The order among monitors whose deadlines fall in one tick is not known.
        let is_for_a_monitor =
            |next: &&Published| matches!(next, Published::Client(Message::Wanted { .. } | Message::Recall { .. }));
        let at = self.messages.iter().take_while(is_for_a_monitor).position(|next| *next == Published::Client(message));
        assert_eq!(self.messages.remove(at.unwrap_or(0)), Some(Published::Client(message)), "the next message");
    }

    fn wake_redisson(&mut self) {
        let expected = [Published::Redisson(self.request.name), Published::RedissonReadWrite(self.request.name)];
        if !self.deep || self.messages.front() == Some(&expected[0]) {
            expected
                .into_iter()
                .for_each(|message| assert_eq!(self.messages.pop_front(), Some(message), "the next message"));
        }
    }

    fn is_subscribed(&self, _: ClientId) -> bool {
        false
    }
}
