//! Asks the store for a lock until it is granted, the wait is over, or the store has been out of reach for too long.
//!
//! Each request also refreshes the waiter's entry in the store's queue. Between requests the waiter sleeps until a
//! message comes, the holder's lease could have run out, or the entry needs refreshing.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::Spec;
use super::backlog::answer_by;
use super::deadline::{Outage, WaitDeadline, overrun};
use super::hold::{Confirmed, Liveness};
use super::inbox::{Handed, Inbox};
use super::local_queue::LocalQueue;
use super::redisson_queue::RedissonQueue;
use super::shutdown::WorkGuard;
use super::token_guard::TokenGuard;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::planted::is_planted;
use crate::base::telemetry;
use crate::store::{
    Acquire, Acquired, Attempted, Busy, Found, Grant, IfBusy, LockKind, Order, Pending, QueueEntry, Renew, Subscriber,
    Topic,
};

/// With no message to expect, the first waiter of a queue asks at least this often.
pub(super) const MAX_POLL: Duration = Duration::from_millis(50);
const MIN_POLL: Duration = Duration::from_millis(2);

/// A grant that is still valid.
#[derive(Clone, Copy)]
pub(super) struct Won {
    pub(super) grant: Grant,
    pub(super) confirmed: Confirmed,
}

enum Attempt {
    Won(Won),
    /// With the time at which the request was sent.
    Busy(Busy, Instant),
    /// A grant message is of no use, which says nothing about the store.
    Stale,
    /// The store is in the grace of a new run, of which so much is left.
    Postponed(Duration),
}

/// How a sleep between two requests ended.
enum Woken {
    Handed(Handed),
    /// The last answer is out of date, so the waiter asks again even if its time is up.
    MustAsk,
    StillBusy,
}

pub(super) struct Waiter {
    pub(super) token: TokenGuard,
    pub(super) liveness: Option<Liveness>,
    /// It wants to prove that it is alive, and has yet to learn whether the store can tell.
    seeks_liveness: bool,
    /// Whether it takes an entry in the store's queue.
    queues: bool,
    /// It is opened before the first request, because a message can overtake a reply. A call that only tries has none.
    inbox: Option<Inbox>,
    subscriber: Option<Subscriber>,
    redisson: Option<Box<RedissonQueue>>,
    started: Instant,
    /// When the call that made it began, which may be well before that call's turn to ask. Its stamps count from here.
    call_began: Instant,
    /// The place that was reserved for it in the store's queue.
    place: Option<u64>,
    pub(super) was_refused: bool,
    /// In a store that is not atomic, an attempt has been sent and has not been undone.
    attempt_open: bool,
    warned: bool,
}

impl Waiter {
    pub(super) fn new(work: WorkGuard, spec: Arc<Spec>, call_began: Instant, waits: bool) -> Self {
        let token = TokenGuard::new(work, spec);
        Self {
            liveness: None,
            seeks_liveness: token.spec.options.grace.is_some(),
            queues: waits && token.spec.role.kind != LockKind::Redisson,
            inbox: waits.then(|| token.engine().inboxes.open(token.id.serial, &token.spec)),
            subscriber: None,
            redisson: None,
            started: Instant::now(),
            call_began,
            place: None,
            was_refused: false,
            attempt_open: false,
            warned: false,
            token,
        }
    }

    /// Stands in the store's queue as if it had joined when its call began.
    pub(super) fn keep_order_of_arrival(&mut self, place: Option<u64>) {
        (self.started, self.place) = (self.call_began, place);
    }

    pub(super) fn waits(&self) -> bool {
        self.inbox.is_some()
    }

    /// What a guard needs of it. The inbox is closed, so that the hold can open one under the same token.
    pub(super) fn into_holder(self) -> (TokenGuard, Option<Liveness>) {
        (self.token, self.liveness)
    }

    fn lease(&self) -> Duration {
        self.token.engine().waiter_lease(&self.token.spec)
    }

    /// `fence_count` says how many fences to reserve, as of each request.
    pub(super) async fn acquire(
        &mut self,
        queue: &Arc<LocalQueue>,
        mut deadline: WaitDeadline,
        outage: &Outage,
        fence_count: impl Fn() -> u32,
    ) -> Result<Option<Won>> {
        let engine = self.token.engine().clone();
        let unavailable = || outage.last_error().unwrap_or_else(|| engine.store.timeout_error());
        let (mut handed, mut failures) = (None, 0);
        loop {
            engine.gate.check_open()?;
            let now = Instant::now();
            let silent_since = outage.begin(now);
            // Time in a backlog that moves is not silence.
            let moved = || {
                engine
                    .store
                    .backlog_moved(queue.key())
                    .filter(|&moved| moved > silent_since && outage.last_error().is_none())
            };
            let since = if silent_since < now { moved().unwrap_or(silent_since) } else { now };
            let give_up = deadline.give_up_at(since, &engine.settings);
            if give_up <= now {
                return Err(unavailable());
            }
            let limit = || moved().map_or(give_up, |moved| deadline.give_up_in_backlog(moved, &engine.settings));
            let Some(attempt) = answer_by(give_up, limit, self.attempt(handed.take(), fence_count())).await else {
                // A wait that was all spent behind other requests says nothing against the store.
                let is_moving = moved().is_some_and(|moved| moved.elapsed() < overrun(&engine.settings));
                return if is_moving && !deadline.only_try { Ok(None) } else { Err(unavailable()) };
            };
            match attempt {
                Ok(Attempt::Won(won)) => {
                    outage.end();
                    return Ok(Some(won));
                }
                Ok(Attempt::Busy(busy, asked)) => {
                    outage.end();
                    failures = 0;
                    let is_first = !std::mem::replace(&mut self.was_refused, true) && self.waits();
                    queue.note_busy(outage, busy, is_first, self.place.is_some());
                    deadline.note_contention(self.token.spec.kind());
                    queue.check_wait(&self.token.spec, deadline.started);
                    // Sending the request cleared any wake-up, and that may have been the one from a shutdown.
                    engine.gate.check_open()?;
                    if !deadline.is_over() {
                        self.undo_attempt();
                        match Box::pin(self.sleep(queue, busy, asked, &deadline)).await {
                            Woken::Handed(grant) => handed = Some(grant),
                            Woken::MustAsk => continue,
                            Woken::StillBusy => {}
                        }
                    }
                    if handed.is_none() && deadline.is_over() {
                        // A refusal that left nothing in the store needs no release.
                        self.token.sent &= self.queues || !engine.capabilities.atomic;
                        return Ok(None);
                    }
                }
                Ok(Attempt::Stale) => {}
                Ok(Attempt::Postponed(left)) => {
                    outage.end();
                    failures = 0;
                    // Its entry in the queue is refreshed meanwhile.
                    sleep_until(Instant::now() + left.min(self.lease() / 3)).await;
                }
                Err(error) if error.is_transient() => {
                    outage.note_error(error);
                    self.redisson.iter().for_each(|queue| queue.announce_outage());
                    // Its entry goes too, or it would block other clients on the masters that it can still reach.
                    if !engine.capabilities.atomic {
                        self.start_over();
                    }
                    sleep_until(give_up.min(engine.next_try(failures))).await;
                    failures += 1;
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn attempt(&mut self, handed: Option<Handed>, fence_count: u32) -> Result<Attempt> {
        if let Some(handed) = handed {
            return self.accept(handed).await;
        }
        if self.seeks_liveness {
            self.liveness = Box::pin(Liveness::establish(self.token.engine(), &self.token.spec)).await?;
            self.seeks_liveness = false;
        }
        let asked = Instant::now();
        let reply = self.send(asked, fence_count);
        let Attempted { acquired, left_backlog } = tokio::select! {
            biased;
            reply = reply => match reply {
                Ok(attempted) => attempted,
                Err(error) => return error.postponed_for().map(Attempt::Postponed).ok_or(error),
            },
            handed = self.handed() => return self.accept(handed.ok_or_else(Error::closed)?).await,
        };
        let sent = left_backlog.unwrap_or(asked);
        self.token.engine().round_trip.note(sent, Instant::now());
        match acquired {
            Acquired::Busy(busy) => Ok(Attempt::Busy(busy, sent)),
            Acquired::Granted(grant) => match self.check(grant, sent, self.token.spec.ttl, false).await? {
                Some(won) => Ok(Attempt::Won(won)),
                None => Err(Error::unavailable("Redis granted the lock, but the lease was over before that was known")),
            },
            Acquired::Conflict { limit } => {
                let (name, asked) = (self.token.spec.name(), self.token.spec.role.limit);
                let message = format!("the semaphore {name:?} is in use with a limit of {limit}, not {asked}");
                Err(Error::new(ErrorKind::Conflict, message))
            }
        }
    }

    /// Asks for the lock, or refreshes the entry in its queue.
    fn send(&mut self, now: Instant, fence_count: u32) -> Pending<Attempted> {
        self.undo_attempt();
        self.inbox.iter().for_each(Inbox::forget_wake_up);
        self.subscriber.iter_mut().for_each(Subscriber::catch_up);
        let is_first = !std::mem::replace(&mut self.token.sent, true);
        self.attempt_open = !self.token.engine().capabilities.atomic;

        let (engine, spec) = (self.token.engine(), &self.token.spec);
        let if_busy = match (self.queues, self.waits()) {
            (true, _) => IfBusy::Queue(QueueEntry {
                lease: self.lease(),
                stamp: (now - self.call_began).as_micros() as u64,
                waiting_since: self.started,
                order: match self.place {
                    Some(place) => Order::Reserved(place),
                    None if spec.options.newest_first => Order::First,
                    None => Order::Priority(spec.options.priority),
                },
            }),
            (false, true) => IfBusy::Poll,
            (false, false) => IfBusy::GiveUp,
        };
        let hold = self.token.hold(self.liveness.as_ref());
        let request = Acquire {
            hold,
            ttl: spec.ttl,
            fence_count,
            proposed_fence: 0,
            if_busy,
            is_first,
            is_expendable: spec.options.is_expendable,
        };
        engine.store.acquire(&spec.key, request)
    }

    /// Waits for a grant that comes by message. Gives `None` if the client closes first.
    async fn handed(&self) -> Option<Handed> {
        match &self.inbox {
            Some(inbox) => inbox.next(|| self.token.engine().gate.check_open().is_err()).await,
            None => pending().await,
        }
    }

    /// A grant that came by message lasts for a waiter lease from the request that its stamp names.
    async fn accept(&mut self, Handed { grant, stamp }: Handed) -> Result<Attempt> {
        let sent = self.call_began.checked_add(Duration::from_micros(stamp));
        // The queue does not know a reader's owner. The next request finds the grant, and records that.
        let Some(sent) = sent.filter(|&sent| sent <= Instant::now() && !self.token.spec.role.is_owned_read()) else {
            return Ok(Attempt::Stale);
        };
        let sent = if is_planted("stale-grant-message") { Instant::now() } else { sent };
        // With renewal off the watchdog will not extend it to the TTL, so that is done here.
        // Replicas apply writes in order, so one that confirms a renewal has the grant too.
        let spec = &self.token.spec;
        let extend_first = !spec.options.renew || self.token.engine().store.confirms_grants(&spec.key);
        Ok(self.check(grant, sent, self.lease(), extend_first).await?.map_or(Attempt::Stale, Attempt::Won))
    }

    /// Makes sure that a grant can be relied on. If it cannot, it is released and the waiter takes a new token,
    /// because the store could grant the old one again under another fence.
    async fn check(&mut self, grant: Grant, sent: Instant, ttl: Duration, extend_first: bool) -> Result<Option<Won>> {
        let mut confirmed = Confirmed { sent, ttl };
        let until = confirmed.safe_until(self.liveness.as_ref());
        let mut outcome = Ok(Found::Held);
        let (engine, spec) = (self.token.engine(), &self.token.spec);
        if Instant::now() < until && extend_first {
            confirmed = Confirmed { sent: Instant::now(), ttl: spec.ttl };
            let renew = Renew { kind: spec.role.kind, token: self.token.id, ttl: spec.ttl };
            outcome = engine.store.renew(&spec.key, renew, spec.ttl).await.map(|renewal| renewal.found);
        }
        if matches!(outcome, Ok(Found::Held)) && Instant::now() < until {
            return Ok(Some(Won { grant, confirmed }));
        }
        self.start_over();
        outcome.map(|_| None)
    }

    /// An attempt that fell short of a majority must not keep the masters that it won.
    fn undo_attempt(&mut self) {
        if std::mem::take(&mut self.attempt_open) {
            self.token.next_attempt();
        }
    }

    /// Takes a new token and a new inbox, since messages for the old token may still be on their way.
    fn start_over(&mut self) {
        self.token.replace();
        self.attempt_open = false;
        if self.inbox.is_some() {
            self.inbox = Some(self.token.engine().inboxes.open(self.token.id.serial, &self.token.spec));
        }
    }

    /// Waits for a grant, or for a reason to ask again, until `deadline` at most.
    async fn sleep(&mut self, queue: &LocalQueue, busy: Busy, asked: Instant, deadline: &WaitDeadline) -> Woken {
        let (engine, spec) = (self.token.engine(), &self.token.spec);
        if busy.foreign && busy.expires_in.is_none() && !std::mem::replace(&mut self.warned, true) {
            telemetry::blocked_for_ever(spec.key.prefix(), spec.name());
        }
        let mut next = asked + self.lease() / 3;
        if self.queues && self.subscriber.is_none() {
            let subscriber = engine.store.subscribe(Topic::Client(engine.id, &spec.key, &engine.inboxes.handler()));
            // The release may have come between the request and the subscription.
            if self.subscriber.insert(subscriber).began_after(asked) {
                next = asked;
            }
        } else if !self.queues {
            let turns = self.redisson.get_or_insert_with(|| Box::new(RedissonQueue::join(queue, &spec.key)));
            turns.note_rivals(busy.ahead);
            if !turns.is_first() {
                if let Some(inbox) = &self.inbox {
                    turns.wait_to_ask(inbox, deadline).await;
                }
                self.listen_to_redisson();
                return Woken::MustAsk;
            } else if self.listen_to_redisson() {
                next = asked;
            }
        }
        // That owner took the lock in another process, so none of its calls here has been told.
        busy.owner.into_iter().for_each(|owner| queue.wake_owner(owner));

        let now = Instant::now();
        let expects_message = self.subscriber.as_ref().is_some_and(Subscriber::is_live) && !busy.foreign;
        let poll = match self.redisson.as_ref().and_then(|turns| turns.crowded_poll()) {
            Some(pause) => Some(self.token.engine().random.jittered(pause)),
            None => (!expects_message).then(|| self.poll_interval(if self.queues { busy.ahead } else { 0 })),
        };
        let expiry = busy.expires_in.map(|left| left + Duration::from_millis(1));
        let sooner = poll.into_iter().chain(expiry).filter_map(|pause| now.checked_add(pause));
        let next = sooner.chain(deadline.end).fold(next, Instant::min);

        let Some(inbox) = &self.inbox else {
            return Woken::StillBusy;
        };
        let pause = async {
            match &mut self.subscriber {
                Some(subscriber) => subscriber.wait(next).await,
                None => sleep_until(next).await,
            }
        };
        tokio::select! {
            biased;
            handed = inbox.next(|| true) => handed.map_or(Woken::MustAsk, Woken::Handed),
            () = pause => Woken::StillBusy,
        }
    }

    /// Subscribes or unsubscribes, as its place among Redisson's waiters asks. Gives true if it has just begun to listen.
    fn listen_to_redisson(&mut self) -> bool {
        let listens = self.redisson.as_ref().is_some_and(|turns| turns.listens());
        let begins = listens && self.subscriber.is_none();
        if begins {
            self.subscriber = Some(self.token.engine().store.subscribe(Topic::Redisson(&self.token.spec.key)));
        } else if !listens {
            self.subscriber = None;
        }
        begins
    }

    /// Polls are quick at first and near the front of the queue, where the lock is likeliest to come soon.
    fn poll_interval(&self, ahead: u32) -> Duration {
        let engine = self.token.engine();
        let alone = (self.started.elapsed() / 8).clamp(MIN_POLL, MAX_POLL) * ahead.saturating_add(1);
        engine.random.jittered(alone.max(engine.inboxes.min_poll_interval()))
    }
}
