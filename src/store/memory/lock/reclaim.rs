//! A lock in memory during the grace of a new run. `lua/lock/steps/reclaim.lua` gives the reasons for these rules.

use std::time::Duration;

use super::holders::{agree_on_the_limit, as_stored};
use super::{Context, Holder, Lock};
use crate::base::fence::Fence;
use crate::base::planted::is_planted;
use crate::store::{Acquire, IfBusy, Release, Renew, Reply, Restore, Role, Step, TransferPurpose};

impl Lock {
    /// The reply to a step that is not run during a grace, of which `left` is left.
    pub(super) fn run_in_grace(&mut self, step: &Step, left: Duration, store: &dyn Context) -> Option<Reply> {
        match step {
            Step::Acquire(_) if is_planted("grants-during-the-grace") => return None,
            Step::Acquire(request @ Acquire { if_busy: IfBusy::Queue(entry), hold, .. })
                if self.position(hold.token).is_none() =>
            {
                self.stand_in_queue(request, *entry, store.now());
            }
            Step::Acquire(_) | Step::Release(Release::Force(_)) => {}
            Step::Transfer(request) if request.purpose == TransferPurpose::Resumption => {}
            Step::Release(Release::AllBut(token, _)) if self.position(*token).is_none() => {}
            Step::Renew(Renew { token, .. }) if self.position(*token).is_none() => return Some(Reply::Reclaimable),
            _ => return None,
        }
        Some(Reply::Postponed(left))
    }

    pub(super) fn reclaim(&mut self, Restore { hold, ttl, grant }: &Restore, store: &mut dyn Context) -> bool {
        let mut deadline = store.now() + *ttl;
        if self.extend(hold.token, deadline).is_some() {
            return true;
        } else if store.grace_left().is_none() {
            return false;
        }
        let hold = &self.resolve_reader(hold);
        let largest = self.holders.iter().map(|holder| holder.fence).max();
        if let Some(largest) = largest.filter(|_| !self.may_share(&hold.role, grant.fence)) {
            if largest > grant.fence || is_planted("snapshot-is-not-displaced") && largest < grant.fence {
                return false;
            } else if largest == grant.fence {
                deadline = self.holders.iter().map(|holder| holder.deadline).fold(deadline, Duration::max);
            }
            self.holders.clear();
        }
        store.raise_fences(grant.last());
        self.holders.push(Holder { hold: as_stored(hold, store), fence: grant.fence, deadline });
        self.leave_queue(hold.token);
        true
    }

    fn may_share(&self, role: &Role, fence: Fence) -> bool {
        let is_solitary = role.limit == 1 && !role.is_resizable();
        !is_solitary
            && self.peer(role).is_some_and(|peer| agree_on_the_limit(peer, role))
            && self.owner().is_none_or(|owner| owner.fence == fence)
    }
}
