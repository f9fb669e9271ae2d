//! Who waits for a lock in memory, and in what order.

use std::time::Duration;

use super::{Context, Lock, PRIORITY_BAND, Waiter, without_reader};
use crate::store::{Acquire, Hold, Message, Order, QueueEntry, Token};

/// After so many grants in one step, the next waiter is woken to carry on.
const GRANTS_PER_STEP: usize = 16;

impl Lock {
    /// Grants the lock to waiters in order while they fit, stopping at `caller`. Returns the one that it stopped at.
    pub(super) fn serve(&mut self, caller: Option<Token>, store: &mut dyn Context) -> Option<Waiter> {
        let mut served = 0;
        loop {
            let head = self.waiter_behind(0, store.now())?.clone();
            if caller.map(Token::waiter_id) == Some(head.id())
                || !self.admits(&head.hold.role)
                || store.grace_left().is_some()
            {
                return Some(head);
            }
            if head.only_woken || served == GRANTS_PER_STEP || served > 0 && !store.may_grant_more() {
                store.send(Message::Wake { token: head.id() });
                return Some(head);
            }
            // The grant ends when the entry would have, so a dead waiter costs no more than its entry.
            let grant = self.grant(&head.hold, head.deadline, 0, head.fence_count, store);
            store.send(Message::Grant { token: head.id(), grant, stamp: head.stamp });
            if head.hold.role.limit == 1 && !head.hold.role.is_resizable() && caller.is_none() {
                return None;
            }
            served += 1;
        }
    }

    /// The first live waiter behind `place`. Dead ones on the way are removed.
    pub(super) fn waiter_behind(&mut self, place: i64, now: Duration) -> Option<&Waiter> {
        let first = self.queue.partition_point(|waiter| waiter.place <= place);
        let dead = self.queue[first..].iter().take_while(|waiter| waiter.deadline <= now).count();
        self.queue.drain(first..first + dead);
        self.queue.get(first)
    }

    pub(super) fn has_queue(&self) -> bool {
        !(self.queue.is_empty() && self.reserved.is_empty() && self.monitors.is_empty())
    }

    pub(super) fn leave_queue(&mut self, token: Token) {
        self.queue.retain(|waiter| waiter.id() != token.waiter_id());
    }

    pub(super) fn new_place(&self, order: Order) -> i64 {
        match (order, self.queue.first()) {
            (Order::Since(place) | Order::Reserved(place), _) => place.cast_signed(),
            (Order::First, Some(head)) => (head.place - 1).max(1),
            (Order::First, None) => self.new_place(Order::Priority(0)),
            (Order::Priority(priority), _) => {
                let band = i64::from(1000 - priority) * PRIORITY_BAND;
                let ahead = &self.queue[..self.queue.partition_point(|waiter| waiter.place < band + PRIORITY_BAND)];
                let last = ahead.last().map(|last| last.place).max(self.reserved.get(&priority).copied());
                last.map_or(band, |last| last.max(band)) + 1
            }
        }
    }

    /// Adds a waiter, or refreshes it where it stands. Returns how many are ahead, dead or alive.
    pub(super) fn stand_in_queue(&mut self, request: &Acquire, entry: QueueEntry, now: Duration) -> usize {
        let id = request.hold.token.waiter_id();
        if !self.has_queue() {
            self.queue_deadline = now;
        }
        let old_place = self.queue.iter().position(|waiter| waiter.id() == id).map(|at| self.queue.remove(at).place);
        let place = old_place.unwrap_or_else(|| self.new_place(entry.order));
        let waiter = Waiter {
            hold: Hold { role: without_reader(&request.hold.role), ..request.hold.clone() },
            place,
            deadline: now + entry.lease,
            stamp: entry.stamp,
            fence_count: request.fence_count,
            only_woken: matches!(entry.order, Order::Since(_)),
        };
        self.queue_deadline = self.queue_deadline.max(waiter.deadline);
        // Redis orders the members of one score by their text.
        let is_ahead =
            |other: &Waiter| other.place < place || other.place == place && other.id().to_string() < id.to_string();
        self.queue.insert(self.queue.partition_point(is_ahead), waiter);
        // Each waiter clears the dead behind it, so that they cannot pile up under a long hold.
        if old_place.is_some() {
            self.waiter_behind(place, now);
        }
        self.queue.partition_point(|waiter| waiter.place < place)
    }
}
