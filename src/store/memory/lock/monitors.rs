//! The holders of a lock in memory that are to be told when somebody else wants it.

use std::cmp::Reverse;
use std::time::Duration;

use super::{Context, Lock};
use crate::store::{Message, Monitor, Monitored, Token};

#[derive(Clone, Copy, Debug)]
pub(super) struct Monitoring {
    token: Token,
    retains: bool,
    deadline: Duration,
}

impl Lock {
    pub(super) fn monitor(&mut self, Monitor { token, lease, retains }: Monitor, store: &mut dyn Context) -> Monitored {
        let now = store.now();
        let had_one = self.monitors.extract_if(.., |monitor| monitor.token == token).count() > 0;
        // On Redlock a holder may still stand in the queue of a master that refused it.
        let is_wanted = match self.waiter_behind(0, now).map(|first| (first.id(), first.place)) {
            Some((id, place)) if id == token.waiter_id() => self.waiter_behind(place, now).is_some(),
            first => first.is_some(),
        };
        if is_wanted {
            self.tell_monitors(true, store);
        }
        if lease.is_zero() || self.position(token).is_none() {
            return Monitored::Gone;
        } else if is_wanted {
            return Monitored::Wanted;
        }
        self.monitors.extract_if(.., |dead| dead.retains == retains && dead.deadline <= now).take(2).for_each(drop);
        self.queue_deadline = if self.has_queue() { self.queue_deadline.max(now + lease) } else { now + lease };
        self.monitors.push(Monitoring { token, retains, deadline: now + lease });
        // This is their order in Redis.
        self.monitors.sort_by_key(|monitor| Reverse((monitor.retains, monitor.deadline)));
        if had_one { Monitored::Quiet } else { Monitored::Began }
    }

    /// Each monitor is told once. Only those that retain the lock hear of a caller that does not wait.
    pub(super) fn tell_monitors(&mut self, caller_waits: bool, store: &mut dyn Context) {
        let told = self.monitors.extract_if(.., |monitor| caller_waits || monitor.retains);
        for Monitoring { token, .. } in told {
            store.send(if caller_waits { Message::Wanted { token } } else { Message::Recall { token } });
        }
    }

    pub(super) fn is_retaining(&self, token: Token, now: Duration) -> bool {
        self.monitors.iter().any(|monitor| monitor.token == token && monitor.retains && monitor.deadline > now)
    }
}
