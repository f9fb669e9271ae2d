//! The order among one client's waiters for a Redisson lock, whatever their owners.
//!
//! Such a lock has no queue in the store, and each release is announced to everyone. Only the first waiter asks, so
//! that a release does not set off a request from each. Every waiter asks once before it joins, since its owner may
//! hold the lock already.
//!
//! Among many clients even that is too much, since each release would cost a message and a request for each. They then
//! stop listening, and poll at a rate that together does not grow with their number.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::{MaybeDone, maybe_done};
use tokio::sync::{Mutex, Notify, OwnedMutexGuard};

use super::deadline::WaitDeadline;
use super::inbox::Inbox;
use super::local_queue::LocalQueue;
use crate::store::{Key, Subscriber, Topic};

/// When so many other clients wait, this one polls.
const CROWD_OF_CLIENTS: u32 = 16;
/// The polls of a crowd of clients come to about 4,000 a second.
const POLL_PER_CLIENT: Duration = Duration::from_micros(250);

/// What the waiters for one name share.
#[derive(Clone, Default)]
pub(super) struct RedissonTurns {
    turn: Arc<Mutex<()>>,
    outage: Arc<Notify>,
    /// How many other clients wait, as of the last answer.
    rivals: Arc<AtomicU32>,
}

type Turn = Pin<Box<dyn Future<Output = OwnedMutexGuard<()>> + Send + Sync>>;

/// One waiter's place.
pub(super) struct RedissonQueue {
    turn: MaybeDone<Turn>,
    outage: Arc<Notify>,
    rivals: Arc<AtomicU32>,
    /// It marks this client's subscription to Redisson's channel as not being Java's, and lets others count it.
    _marker: Subscriber,
}

impl RedissonQueue {
    pub(super) fn join(queue: &LocalQueue, key: &Key) -> Self {
        let RedissonTurns { turn, outage, rivals } = queue.redisson_turns().clone();
        let turn = match turn.clone().try_lock_owned() {
            Ok(turn) => MaybeDone::Done(turn),
            Err(_) => maybe_done::<Turn>(Box::pin(turn.lock_owned())),
        };
        Self { turn, outage, rivals, _marker: queue.engine.store.subscribe(Topic::RedissonWaiters(key)) }
    }

    pub(super) fn note_rivals(&self, clients: u32) {
        self.rivals.store(clients, Relaxed);
    }

    /// The time between polls, if there are too many clients for all to listen.
    pub(super) fn crowded_poll(&self) -> Option<Duration> {
        let rivals = self.rivals.load(Relaxed);
        (rivals >= CROWD_OF_CLIENTS).then(|| POLL_PER_CLIENT * rivals)
    }

    pub(super) fn is_first(&self) -> bool {
        matches!(self.turn, MaybeDone::Done(_))
    }

    /// Only a client's first waiter listens for releases, and not in a crowd of clients.
    pub(super) fn listens(&self) -> bool {
        self.is_first() && self.crowded_poll().is_none()
    }

    /// Leaves the asking to the first waiter. It ends when this one is the first, the first has met an outage, this one is
    /// woken, or its time is up.
    pub(super) async fn wait_to_ask(&mut self, inbox: &Inbox, deadline: &WaitDeadline) {
        tokio::select! {
            biased;
            () = &mut self.turn => {}
            () = self.outage.notified() => {}
            _ = inbox.next(|| true) => {}
            () = deadline.passed() => {}
        }
    }

    /// Makes the others ask for themselves, so that they meet an outage together and not one after another.
    pub(super) fn announce_outage(&self) {
        if self.is_first() {
            self.outage.notify_waiters();
        }
    }
}
