//! Who holds a lock in memory, and who may join them.

use std::time::Duration;

use super::{Context, Holder, Lock};
use crate::base::fence::Fence;
use crate::store::{Grant, Hold, LockKind, Message, Role, Token};

/// How far into the queue an owner's other waiters are looked for.
const WAITERS_SEARCHED: usize = 64;

/// A hold may be cut to its grace only if its client was seen to be subscribed when it was granted.
pub(super) fn as_stored(hold: &Hold, store: &dyn Context) -> Hold {
    Hold { disconnect_grace: hold.disconnect_grace.filter(|_| store.is_subscribed(hold.token.client)), ..hold.clone() }
}

pub(super) fn agree_on_the_limit(one: &Role, other: &Role) -> bool {
    one.limit == other.limit || one.is_resizable()
}

impl Lock {
    pub(super) fn position(&self, token: Token) -> Option<usize> {
        self.holders.iter().position(|holder| holder.hold.token == token)
    }

    /// Returns whether the token held.
    pub(super) fn remove(&mut self, token: Token, store: &mut dyn Context) -> bool {
        let Some(held) = self.position(token).map(|at| self.holders.remove(at)) else {
            return false;
        };
        // Redisson's waiters sleep until the expiry that they last saw, so a much earlier one is announced.
        let is_much_earlier = |end| end + Duration::from_secs(1) < held.deadline;
        let ends_sooner = self.holders.iter().map(|holder| holder.deadline).all(is_much_earlier);
        if held.hold.role.kind == LockKind::Redisson && ends_sooner {
            store.wake_redisson();
        }
        true
    }

    /// A read by the owner that has the write side, which is a reentrant lock, is a re-entry into that.
    pub(super) fn resolve_reader(&self, hold: &Hold) -> Hold {
        let is_writing =
            hold.role.is_owned_read() && self.owner().is_some_and(|it| it.hold.role.party == hold.role.party);
        let kind = if is_writing { LockKind::Reentrant } else { hold.role.kind };
        Hold { role: Role { kind, ..hold.role.clone() }, ..hold.clone() }
    }

    /// Whether a role that the lock admits may pass the queue.
    pub(super) fn is_reentry(&self, role: &Role) -> bool {
        role.owner().is_some() && self.holders.iter().any(|holder| holder.hold.role.party == role.party)
    }

    /// Makes a hold last until `deadline` at least, and gives its fence.
    pub(super) fn extend(&mut self, token: Token, deadline: Duration) -> Option<Fence> {
        let held = self.position(token).map(|at| &mut self.holders[at])?;
        held.deadline = held.deadline.max(deadline);
        Some(held.fence)
    }

    /// The first holder, if the lock is held by an owner who may re-enter.
    pub(super) fn owner(&self) -> Option<&Holder> {
        self.holders.first().filter(|holder| holder.hold.role.kind.has_owner())
    }

    /// The role of the holders, if it has the kind and the party of `role`.
    pub(super) fn peer(&self, role: &Role) -> Option<&Role> {
        let same_kind = |other: &Role| other.kind == role.kind || other.kind.has_owner() && role.kind.has_owner();
        let present = self.holders.first().map(|holder| &holder.hold.role);
        present.filter(|other| same_kind(other) && (other.party == role.party || role.kind == LockKind::Read))
    }

    pub(super) fn admits(&self, role: &Role) -> bool {
        let used = || self.holders.iter().map(|holder| u64::from(holder.hold.role.weight)).sum::<u64>();
        let has_room = || role.limit == 0 || used() + u64::from(role.weight) <= u64::from(role.limit);
        self.holders.is_empty() || self.peer(role).is_some_and(|peer| agree_on_the_limit(peer, role) && has_room())
    }

    pub(super) fn grant(
        &mut self,
        hold: &Hold,
        deadline: Duration,
        proposed: u64,
        count: u32,
        store: &mut dyn Context,
    ) -> Grant {
        // If this makes an owner, that owner's other waiters may re-enter from wherever they stand.
        if hold.role.kind.has_owner() && self.holders.is_empty() {
            let now = store.now();
            for waiter in self.queue.iter().take(WAITERS_SEARCHED).filter(|waiter| waiter.deadline > now) {
                let Role { kind, party, .. } = &waiter.hold.role;
                if *kind == LockKind::Reentrant && *party == hold.role.party && waiter.id() != hold.token.waiter_id() {
                    store.send(Message::Wake { token: waiter.id() });
                }
            }
        }
        let grant = match self.owner() {
            Some(owner) => Grant { fence: owner.fence, fence_count: 1 },
            None => store.reserve_fences(hold.token, proposed, count),
        };
        self.holders.push(Holder { hold: as_stored(hold, store), fence: grant.fence, deadline });
        self.leave_queue(hold.token);
        grant
    }

    pub(super) fn cut_disconnected(&mut self, store: &mut dyn Context) {
        for Holder { hold, deadline, .. } in &mut self.holders {
            if let Some(end) = hold.disconnect_grace.map(|grace| store.now() + grace).filter(|end| end < deadline)
                && !store.is_subscribed(hold.token.client)
            {
                *deadline = end;
                if hold.role.kind == LockKind::Redisson {
                    store.wake_redisson();
                }
            }
        }
    }
}
