//! Asks the store for a lock until it is granted, the wait is over, or the store has been out of reach for too long.
//!
//! Each request also refreshes the waiter's entry in the store's queue. A [pacer](super::pacer) fills the time between them.

use std::future::pending;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::bid::Bid;
use super::deadline::{UnansweredSince, WaitDeadline, overrun};
use super::inbox::{Handed, Inbox};
use super::pacer::{Pacer, Pause, Woken};
use super::retry::answer_by;
use super::validity::{Confirmed, Won};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::planted::is_planted;
use crate::base::telemetry;
use crate::store::{Acquire, Acquired, Attempted, Busy, Found, Grant, IfBusy, Order, Pending, QueueEntry, Renew};

/// What a waiter asks of the call that it works for, and tells it.
pub(super) trait Requester {
    /// How many fences to reserve with the next request.
    fn fence_count(&self) -> u32;

    fn note_refusal(&self, refusal: Refusal);

    /// It is asked once, at the first pause.
    fn pacer(&self) -> Box<dyn Pacer>;
}

pub(super) struct Refusal {
    pub(super) busy: Busy,
    /// It is the first answer to a call that waits, so it shows how long the queue is.
    pub(super) is_first: bool,
    /// The waiter has a place in the store's queue that was reserved for it.
    pub(super) had_place: bool,
}

enum Answer {
    Won(Won),
    /// With the time at which the request was sent.
    Busy(Busy, Instant),
    /// A grant message is of no use, which says nothing about the store.
    Stale,
    /// The store is in the grace of a new run, of which so much is left.
    Postponed(Duration),
}

pub(super) struct Waiter {
    pub(super) bid: Bid,
    /// With `false` it asks once, and gives up if it is refused.
    pub(super) waits: bool,
    pub(super) was_refused: bool,
    /// Most calls are granted at once, so these two are made at the first pause.
    inbox: Option<Inbox>,
    pacer: Option<Box<dyn Pacer>>,
    /// How many messages had found no inbox when the last request was sent.
    undelivered_before: u64,
    started: Instant,
    /// When the call that made it began, which may be well before that call's turn to ask. Its stamps count from here.
    call_began: Instant,
    /// The place that was reserved for it in the store's queue.
    place: Option<u64>,
    has_warned: bool,
}

impl Waiter {
    pub(super) fn new(bid: Bid, call_began: Instant, waits: bool) -> Self {
        let mut waiter = Self {
            bid,
            waits,
            was_refused: false,
            inbox: None,
            pacer: None,
            undelivered_before: 0,
            started: Instant::now(),
            call_began,
            place: None,
            has_warned: false,
        };
        // Another call of the same owner wakes it without a message, and that must not be missed.
        if waits && waiter.bid.spec().role.owner().is_some() {
            waiter.open_inbox();
        }
        waiter
    }

    /// Stands in the store's queue as if it had joined when its call began.
    pub(super) fn keep_order_of_arrival(&mut self, place: Option<u64>) {
        self.started = self.call_began;
        self.place = place;
    }

    /// Closes the inbox, so that the hold's monitor can open one for the same token.
    pub(super) fn into_bid(self) -> Bid {
        self.bid
    }

    fn open_inbox(&mut self) {
        let spec = self.bid.spec();
        self.inbox = Some(self.bid.core().inboxes.open(self.bid.token().serial, &spec.key, spec.role.owner_hash()));
    }

    fn lease(&self) -> Duration {
        self.bid.spec().waiter_lease(self.bid.core())
    }

    /// Whether it takes an entry in the store's queue.
    fn queues(&self) -> bool {
        self.waits && self.bid.spec().role.kind.has_queue()
    }

    pub(super) async fn acquire(
        &mut self,
        requester: &impl Requester,
        mut deadline: WaitDeadline,
        unanswered: &UnansweredSince,
    ) -> Result<Option<Won>> {
        let (core, spec) = (self.bid.core().clone(), self.bid.spec().clone());
        let unavailable = || unanswered.last_error().unwrap_or_else(|| core.store.timeout_error());
        let mut handed = None;
        let mut failures = 0;
        loop {
            core.gate.check_open()?;
            let now = Instant::now();
            let silent_since = unanswered.begin(now);
            // Time in a backlog that moves is not silence.
            let moved = || {
                let moved = core.store.backlog_moved(&spec.key);
                moved.filter(|&moved| moved > silent_since && unanswered.last_error().is_none())
            };
            let since = if silent_since < now { moved().unwrap_or(silent_since) } else { now };
            let give_up = deadline.give_up_at(since, &core.settings);
            if give_up <= now {
                return Err(unavailable());
            }
            let limit = || moved().map_or(give_up, |moved| deadline.give_up_in_backlog(moved, &core.settings));
            let Some(answer) = answer_by(give_up, limit, self.ask(handed.take(), requester.fence_count())).await else {
                // A wait that was all spent behind other requests says nothing against the store.
                let is_moving = moved().is_some_and(|moved| moved.elapsed() < overrun(&core.settings));
                return if is_moving && !deadline.only_try { Ok(None) } else { Err(unavailable()) };
            };
            match answer {
                Ok(Answer::Won(won)) => {
                    unanswered.end();
                    return Ok(Some(won));
                }
                Ok(Answer::Busy(busy, asked)) => {
                    unanswered.end();
                    failures = 0;
                    let is_first = !std::mem::replace(&mut self.was_refused, true) && self.waits;
                    requester.note_refusal(Refusal { busy, is_first, had_place: self.place.is_some() });
                    deadline.note_contention(spec.kind());
                    // Sending the request cleared any wake-up, and that may have been the one from a shutdown.
                    core.gate.check_open()?;
                    if !deadline.is_over() {
                        match Box::pin(self.pause(requester, busy, asked, &deadline)).await {
                            Woken::Handed(grant) => handed = Some(grant),
                            Woken::MustAsk => continue,
                            Woken::StillBusy => {}
                        }
                    }
                    if handed.is_none() && deadline.is_over() {
                        self.bid.give_up(self.queues());
                        return Ok(None);
                    }
                }
                Ok(Answer::Stale) => {}
                Ok(Answer::Postponed(left)) => {
                    unanswered.end();
                    failures = 0;
                    // Its entry in the queue is refreshed meanwhile.
                    sleep_until(Instant::now() + left.min(self.lease() / 3)).await;
                }
                Err(error) if error.is_transient() => {
                    unanswered.note_error(error);
                    if let Some(pacer) = &self.pacer {
                        pacer.note_outage();
                    }
                    if self.bid.is_spoilt_by_failure() {
                        self.start_over();
                    }
                    sleep_until(give_up.min(core.next_try(failures))).await;
                    failures += 1;
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn ask(&mut self, handed: Option<Handed>, fence_count: u32) -> Result<Answer> {
        if let Some(handed) = handed {
            return Box::pin(self.accept(handed)).await;
        }
        if !self.bid.is_prepared() {
            Box::pin(self.bid.prepare()).await?;
        }
        let asked = Instant::now();
        let reply = self.send(asked, fence_count);
        let Attempted { acquired, left_backlog } = tokio::select! {
            biased;
            reply = reply => match reply {
                Ok(attempted) => attempted,
                Err(error) => return error.postponed_for().map(Answer::Postponed).ok_or(error),
            },
            handed = self.handed() => return Box::pin(self.accept(handed.ok_or_else(Error::closed)?)).await,
        };
        let sent = left_backlog.unwrap_or(asked);
        let answered = Instant::now();
        self.bid.core().round_trip.note(sent, answered);
        let spec = self.bid.spec();
        match acquired {
            Acquired::Busy(busy) => Ok(Answer::Busy(busy, sent)),
            Acquired::Granted(grant) => {
                let confirmed = Confirmed { sent, ttl: spec.ttl };
                if answered < self.bid.safe_until(confirmed) {
                    return Ok(Answer::Won(Won { grant, confirmed }));
                }
                self.start_over();
                Err(Error::unavailable("Redis granted the lock, but the lease was over before that was known"))
            }
            Acquired::Conflict { limit } => {
                let message = format!(
                    "the semaphore {:?} is in use with a limit of {limit}, not {}",
                    spec.name(),
                    spec.role.limit
                );
                Err(Error::new(ErrorKind::Conflict, message))
            }
        }
    }

    /// Asks for the lock, or refreshes the entry in its queue.
    fn send(&mut self, now: Instant, fence_count: u32) -> Pending<Attempted> {
        let (hold, is_first) = self.bid.begin_request();
        let (core, spec) = (self.bid.core(), self.bid.spec());
        match &self.inbox {
            Some(inbox) => inbox.forget_wake_up(),
            None => self.undelivered_before = core.inboxes.undelivered(),
        }
        if let Some(pacer) = &mut self.pacer {
            pacer.before_request();
        }
        let if_busy = match (self.queues(), self.waits) {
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
        let is_expendable = spec.options.is_expendable;
        let request = Acquire { hold, ttl: spec.ttl, fence_count, proposed_fence: 0, if_busy, is_first, is_expendable };
        core.store.acquire(&spec.key, request)
    }

    /// Waits for a grant that comes by message. Gives `None` if the client closes first.
    async fn handed(&self) -> Option<Handed> {
        let gate = &self.bid.core().gate;
        match &self.inbox {
            Some(inbox) => return inbox.next(|| gate.check_open().is_err()).await,
            None if self.waits => gate.closed().await,
            None => {}
        }
        if self.waits && gate.check_open().is_err() { None } else { pending().await }
    }

    /// A grant that came by message lasts for a waiter lease from the request that its stamp names.
    async fn accept(&mut self, Handed { grant, stamp }: Handed) -> Result<Answer> {
        let sent = self.call_began.checked_add(Duration::from_micros(stamp));
        // The queue does not know a reader's owner. The next request finds the grant, and records that.
        let Some(sent) = sent.filter(|&sent| sent <= Instant::now() && !self.bid.spec().role.is_owned_read()) else {
            return Ok(Answer::Stale);
        };
        let sent = if is_planted("stale-grant-message") { Instant::now() } else { sent };
        let won = self.confirm(grant, Confirmed { sent, ttl: self.lease() }).await;
        if !matches!(won, Ok(Some(_))) {
            self.start_over();
        }
        Ok(won?.map_or(Answer::Stale, Answer::Won))
    }

    /// Gives `None` if a grant that came by message cannot be relied on.
    async fn confirm(&self, grant: Grant, mut confirmed: Confirmed) -> Result<Option<Won>> {
        let (core, spec) = (self.bid.core(), self.bid.spec());
        let until = self.bid.safe_until(confirmed);
        // With renewal off the watchdog will not extend it to the TTL, so that is done here.
        // Replicas apply writes in order, so one that confirms a renewal has the grant too.
        if Instant::now() < until && (!spec.options.renew || core.store.confirms_grants(&spec.key)) {
            confirmed = Confirmed { sent: Instant::now(), ttl: spec.ttl };
            let renew = Renew { kind: spec.role.kind, token: self.bid.token(), ttl: spec.ttl };
            if core.store.renew(&spec.key, renew, spec.ttl).await?.found == Found::Gone {
                return Ok(None);
            }
        }
        Ok((Instant::now() < until).then_some(Won { grant, confirmed }))
    }

    /// Releases the token, because the store could grant it again under another fence. Messages for it may still be on their way,
    /// so the new token has a new inbox.
    fn start_over(&mut self) {
        self.bid.start_over();
        if self.inbox.is_some() {
            self.open_inbox();
        }
    }

    async fn pause(
        &mut self,
        requester: &impl Requester,
        busy: Busy,
        asked: Instant,
        deadline: &WaitDeadline,
    ) -> Woken {
        self.bid.pause();
        if self.inbox.is_none() {
            self.open_inbox();
            // A message can overtake a reply, and a shutdown wakes only the inboxes that are open.
            let core = self.bid.core();
            if core.inboxes.undelivered() != self.undelivered_before || core.gate.check_open().is_err() {
                return Woken::MustAsk;
            }
        }
        let (core, spec) = (self.bid.core(), self.bid.spec());
        if busy.foreign && busy.expires_in.is_none() && !std::mem::replace(&mut self.has_warned, true) {
            telemetry::blocked_for_ever(spec.key.prefix(), spec.name());
        }
        let inbox = self.inbox.as_ref().expect("the inbox has been opened");
        let pause = Pause { core, spec, inbox, deadline, busy, asked, waiting_since: self.started };
        self.pacer.get_or_insert_with(|| requester.pacer()).pause(pause).await
    }
}
