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

use futures_util::future::{BoxFuture, FutureExt, MaybeDone, maybe_done};
use tokio::sync::{Mutex, Notify, OwnedMutexGuard};

use super::core::Core;
use super::pacer::{Pacer, Pause, Woken};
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
pub(super) struct RedissonPacer {
    turn: MaybeDone<Turn>,
    turns: RedissonTurns,
    /// Only a client's first waiter listens for releases, and not in a crowd of clients.
    releases: Option<Subscriber>,
    /// It marks this client's subscription to Redisson's channel as not being Java's, and lets others count it.
    _marker: Subscriber,
}

impl RedissonTurns {
    pub(super) fn join(&self, core: &Core, key: &Key) -> RedissonPacer {
        let turn = match self.turn.clone().try_lock_owned() {
            Ok(turn) => MaybeDone::Done(turn),
            Err(_) => maybe_done::<Turn>(Box::pin(self.turn.clone().lock_owned())),
        };
        RedissonPacer {
            turn,
            turns: self.clone(),
            releases: None,
            _marker: core.store.subscribe(Topic::RedissonWaiters(key)),
        }
    }

    /// The time between polls, if there are too many clients for all to listen.
    fn crowded_poll(&self) -> Option<Duration> {
        let rivals = self.rivals.load(Relaxed);
        (rivals >= CROWD_OF_CLIENTS).then(|| POLL_PER_CLIENT * rivals)
    }
}

impl RedissonPacer {
    fn is_first(&self) -> bool {
        matches!(self.turn, MaybeDone::Done(_))
    }

    /// Subscribes or unsubscribes, as its place asks. Gives true if it has just begun to listen.
    fn update_subscription(&mut self, pause: &Pause<'_>) -> bool {
        let listens = self.is_first() && self.turns.crowded_poll().is_none();
        let begins = listens && self.releases.is_none();
        if begins {
            self.releases = Some(pause.core.store.subscribe(Topic::Redisson(&pause.spec.key)));
        } else if !listens {
            self.releases = None;
        }
        begins
    }

    /// Leaves the asking to the first waiter. It ends when this one is the first, the first has met an outage, this one is
    /// woken, or its time is up.
    async fn wait_for_turn(&mut self, pause: &Pause<'_>) {
        tokio::select! {
            biased;
            () = &mut self.turn => {}
            () = self.turns.outage.notified() => {}
            _ = pause.inbox.next(|| true) => {}
            () = pause.deadline.passed() => {}
        }
    }
}

impl Pacer for RedissonPacer {
    fn before_request(&mut self) {
        if let Some(releases) = &mut self.releases {
            releases.catch_up();
        }
    }

    /// Makes the others ask for themselves, so that they meet an outage together and not one after another.
    fn note_outage(&self) {
        if self.is_first() {
            self.turns.outage.notify_waiters();
        }
    }

    fn pause<'a>(&'a mut self, pause: Pause<'a>) -> BoxFuture<'a, Woken> {
        // The store gives the number of other clients that wait in place of a position in a queue.
        self.turns.rivals.store(pause.busy.ahead, Relaxed);
        let pausing = async move {
            if !self.is_first() {
                self.wait_for_turn(&pause).await;
                self.update_subscription(&pause);
                return Woken::MustAsk;
            }
            // The release may have come between the request and the subscription.
            let poll = match (self.update_subscription(&pause), self.turns.crowded_poll()) {
                (true, _) => Some(Duration::ZERO),
                (false, Some(interval)) => Some(pause.core.random.jittered(interval)),
                (false, None) => pause.poll_interval(self.releases.as_ref(), 0),
            };
            pause.sleep(poll, self.releases.as_mut()).await
        };
        pausing.boxed()
    }
}
