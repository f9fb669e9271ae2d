//! Taking a lock: first through the local queue, and then from the store.
//!
//! These give `None` if the lock was still busy when the wait ended. Each level of `async fn` copies the levels
//! within it, so the common way through has few, and the rare ways are boxed.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, join_all};
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, sleep, timeout};

use super::bid::Bid;
use super::deadline::{UnansweredSince, Wait, WaitDeadline};
use super::local_queue::{Caller, Follower, Handoff, Joined, LocalQueue, MAX_LOCAL_HOLDERS, QueueHead};
use super::pacer::{InQueue, Pacer};
use super::parts::Engine;
use super::raw_guard::{Bounds, RawGuard};
use super::retention::MAX_RETAINED_USES;
use super::spec::{MaxWaiters, Spec};
use super::token_guard::PendingRelease;
use super::validity::Won;
use super::waiter::{Refusal, Requester, Waiter};
use crate::base::error::{Error, ErrorKind, Result};

/// A call that gives `None` waits this long for its releases, so that whoever tries next does not find them in the
/// way. If the store is slower, they go on in the background.
const CLEAN_UP_WAIT: Duration = Duration::from_millis(250);

/// Whether a call may be passed the lock by another task of its client, under that task's token.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum HandOver {
    WherePossible,
    /// The token and the fence in the store are then the guard's own.
    Never,
}

pub(crate) fn one(
    engine: &Arc<Engine>,
    spec: &Arc<Spec>,
    wait: Wait,
    max_waiters: MaxWaiters,
    hand_over: HandOver,
) -> impl Future<Output = Result<Option<RawGuard>>> {
    let (deadline, passes) = (WaitDeadline::starting_now(wait), hand_over != HandOver::Never && spec.passes_locally());
    let start = move || {
        let caller = Caller { spec: spec.clone(), passes, deadline };
        let (engine, queue) = (engine.clone(), engine.local_queue(spec));
        let call = Call { engine, queue, caller, max_waiters, bounds: Bounds::FromGrant, later: &[] };
        if spec.role.owner().is_some() { call.take_or_reenter().boxed() } else { call.take().boxed() }
    };
    engine.restart_if_stalled(spec, start)
}

/// One call on one name.
#[derive(Clone)]
struct Call<'a> {
    engine: Arc<Engine>,
    queue: Arc<LocalQueue<RawGuard>>,
    caller: Caller,
    max_waiters: MaxWaiters,
    bounds: Bounds,
    /// The names that the same caller will take next.
    later: &'a [Arc<Spec>],
}

/// How a task's wait in the local queue has ended.
enum Followed {
    Head(QueueHead<RawGuard>),
    /// It has the lock, or its time is up.
    Done(Option<RawGuard>),
}

/// A call as its waiter sees it.
struct Asking<'a> {
    queue: &'a Arc<LocalQueue<RawGuard>>,
    caller: &'a Caller,
    /// Its number as a head. It has none if it asks outside the local queue.
    number: Option<i64>,
}

impl Requester for Asking<'_> {
    fn fence_count(&self) -> u32 {
        let Caller { spec, passes, .. } = self.caller;
        match *passes && self.number.is_some() && spec.role.kind.is_exclusive() {
            true if spec.options.retain.is_some() => MAX_RETAINED_USES,
            true if self.queue.has_followers() => MAX_LOCAL_HOLDERS,
            _ => 1,
        }
    }

    fn note_refusal(&self, refusal: Refusal) {
        // That owner took the lock in another process, so none of its calls here has been told.
        let owner = refusal.busy.owner.filter(|_| self.number.is_some());
        self.queue.note_refusal(self.number, refusal);
        self.queue.check_wait(&self.caller.spec, self.caller.deadline.started);
        owner.into_iter().for_each(|owner| self.queue.wake_owner(owner));
    }

    fn pacer(&self) -> Box<dyn Pacer> {
        match self.caller.spec.role.kind.has_queue() {
            true => Box::new(InQueue::default()),
            false => Box::new(self.queue.redisson_turns().join(self.queue.core(), &self.caller.spec.key)),
        }
    }
}

impl Call<'_> {
    /// Whether the call names an owner for whom this client holds the lock, in a way that lets the owner in at once.
    fn is_reentry(&self) -> bool {
        let spec = &self.caller.spec;
        let covers = |held: &Spec| {
            let is_same_owner = held.key == spec.key && held.role.owner() == spec.role.owner();
            is_same_owner && (held.role.kind == spec.role.kind || spec.role.is_owned_read())
        };
        spec.role.owner().is_some() && self.engine.holds.find(|hold| covers(&hold.spec)).is_some()
    }

    fn new_waiter(&self, waits: bool) -> Result<Waiter> {
        Ok(Waiter::new(Bid::new(self.engine.begin()?, self.caller.spec.clone()), self.caller.deadline.started, waits))
    }

    /// A shutdown waits for an owner's hold, so it must let that owner re-enter. The question is asked after the
    /// refusal, because the shutdown may begin while the call is under way.
    async fn take_or_reenter(self) -> Result<Option<RawGuard>> {
        let engine = &self.engine;
        match self.clone().take().await {
            Err(error) if error.kind() == ErrorKind::Closed && self.is_reentry() => {
                let _work = engine.begin_finishing()?;
                Box::pin(engine.gate.admit(self.clone().take())).await
            }
            outcome => outcome,
        }
    }

    async fn take(mut self) -> Result<Option<RawGuard>> {
        let mut head = match self.queue.join(&self.caller, self.max_waiters)? {
            Joined::Head(head) => head,
            other => match Box::pin(self.follow(other)).await? {
                Followed::Head(head) => head,
                Followed::Done(guard) => return Ok(guard),
            },
        };
        let Caller { passes, deadline, .. } = self.caller;
        let asking = Asking { queue: &self.queue, caller: &self.caller, number: head.number };
        // The head keeps the waiter, so that its entry in the store can outlast a task that gives up.
        let waiter = match head.waiter.take() {
            Some(inherited) => head.waiter.insert(inherited),
            None => {
                let mut waiter = self.new_waiter(!deadline.is_over())?;
                if !passes {
                    waiter.keep_order_of_arrival(head.place);
                }
                head.waiter.insert(Box::new(waiter))
            }
        };
        let won = tokio::select! {
            biased;
            won = waiter.acquire(&asking, deadline, &head.unanswered) => won?,
            never = async { Box::pin(look_ahead(&self.engine, self.later, deadline.started)).await },
                if !self.later.is_empty() => match never {},
        };
        if let Some(won) = won
            && let Some(waiter) = head.waiter.take()
        {
            return Ok(Some(self.guard(*waiter, won, Some(head))));
        }
        Box::pin(clean_up(head.leave())).await;
        Ok(None)
    }

    fn guard(&self, waiter: Waiter, won: Won, head: Option<QueueHead<RawGuard>>) -> RawGuard {
        let head = self.queue.note_grant(&self.caller, head, &waiter);
        RawGuard::new(&self.engine.holds, waiter.into_bid().into_parts(), won, head, self.bounds)
    }

    async fn follow(&mut self, mut joined: Joined<RawGuard>) -> Result<Followed> {
        loop {
            let followed = match joined {
                Joined::Head(head) => return Ok(Followed::Head(head)),
                // Only the store knows whether the lock is free at this moment.
                Joined::Outside => return self.ask_once(&UnansweredSince::default()).await.map(Followed::Done),
                Joined::Behind(follower) => self.wait_for_handoff(follower).await?,
                Joined::Retained(guard) => {
                    // A loop over a retained lock does no I/O, and would otherwise never let a recall be heard.
                    consume_budget().await;
                    self.receive(*guard)
                }
            };
            if let Some(followed) = followed {
                return Ok(followed);
            }
            joined = self.queue.join(&self.caller, MaxWaiters::default())?;
        }
    }

    fn receive(&self, guard: RawGuard) -> Option<Followed> {
        guard.received(&self.caller.spec).map(|guard| Followed::Done(Some(guard)))
    }

    /// Gives `None` if the task must join the queue again.
    async fn wait_for_handoff(&mut self, mut follower: Follower<RawGuard>) -> Result<Option<Followed>> {
        // This check follows the joining, or a shutdown could dismiss the queue between the two.
        self.engine.gate.check_open()?;
        self.caller.deadline.note_contention(self.caller.spec.kind());
        let handoff = loop {
            let may_reenter = async {
                match &follower.may_reenter {
                    // No report says whether an owner is among the readers, so it asks as often as a waiter would.
                    Some(signal) if self.caller.spec.role.is_owned_read() => {
                        let _ = timeout(self.caller.spec.waiter_lease(&self.engine) / 3, signal.notified()).await;
                    }
                    Some(signal) => signal.notified().await,
                    None => pending().await,
                }
            };
            tokio::select! {
                biased;
                handoff = &mut follower.handoff => break Some(handoff),
                () = self.caller.deadline.passed() => break follower.leave().map(Ok),
                // It keeps its place meanwhile, since its owner may have let go by now.
                () = may_reenter => match self.ask_once(&UnansweredSince::default()).await {
                    Ok(Some(guard)) => return Ok(Some(Followed::Done(Some(guard)))),
                    Err(error) if !error.is_transient() => return Err(error),
                    _ => {}
                },
            }
        };
        match handoff {
            Some(Ok(Handoff::Lock(guard))) => Ok(self.receive(guard)),
            Some(Ok(Handoff::Head(head))) => Ok(Some(Followed::Head(head))),
            // The client is shutting down. A call that the shutdown waits for joins again.
            Some(Err(_)) => self.engine.gate.check_open().map(|()| None),
            // The answer is "busy" only if a head has heard so from the store. Otherwise this task finds out.
            None => {
                let doubt = follower.doubt(&self.caller).await;
                let guard = if let Some(outage) = doubt { self.ask_once(&outage).await? } else { None };
                Ok(Some(Followed::Done(guard)))
            }
        }
    }

    /// Asks outside the local queue, and takes no entry in the store's.
    fn ask_once<'a>(&'a self, outage: &'a UnansweredSince) -> BoxFuture<'a, Result<Option<RawGuard>>> {
        let ask = async {
            let mut waiter = self.new_waiter(false)?;
            let asking = Asking { queue: &self.queue, caller: &self.caller, number: None };
            match waiter.acquire(&asking, self.caller.deadline.cut_short(), outage).await? {
                Some(won) => Ok(Some(self.guard(waiter, won, None))),
                None => clean_up(waiter.bid.release()).map(|()| Ok(None)).await,
            }
        };
        self.queue.tries().run(&self.caller.spec.role, self.caller.deadline.only_try, ask).boxed()
    }
}

async fn clean_up(release: Option<PendingRelease>) {
    if let Some(release) = release {
        let _ = timeout(CLEAN_UP_WAIT, release.wait()).await;
    }
}

/// Several mutexes, all or nothing. `specs` are in the order of their keys.
pub(crate) async fn all(
    engine: &Arc<Engine>,
    specs: Arc<[Arc<Spec>]>,
    wait: Wait,
    max_waiters: MaxWaiters,
) -> Result<Option<Vec<RawGuard>>> {
    let (deadline, Some(first)) = (WaitDeadline::starting_now(wait), specs.first()) else {
        return Ok(None);
    };
    let start = || {
        let (engine, specs) = (engine.clone(), specs.clone());
        async move { take_in_order(&engine, &specs, deadline, max_waiters).await }.boxed()
    };
    engine.restart_if_stalled(first, start).await
}

/// Looks at the later names as often as a waiter there would, counting from the start of the call. Otherwise the grace
/// of a holder that has died would start afresh at each of them. Only a head does so, or a crowd would flood the store.
async fn look_ahead(engine: &Engine, later: &[Arc<Spec>], started: Instant) -> Infallible {
    let period = later[0].waiter_lease(engine) / 3;
    loop {
        sleep(period - Duration::from_nanos((started.elapsed().as_nanos() % period.as_nanos()) as u64)).await;
        join_all(later.iter().map(|spec| engine.store.look_ahead(&spec.key))).await;
    }
}

/// Every caller keeps to the same order, so no two can each hold a name that the other waits for.
async fn take_in_order(
    engine: &Arc<Engine>,
    specs: &[Arc<Spec>],
    deadline: WaitDeadline,
    max_waiters: MaxWaiters,
) -> Result<Option<Vec<RawGuard>>> {
    loop {
        let mut guards = Vec::with_capacity(specs.len());
        for (at, spec) in specs.iter().enumerate() {
            let caller = Caller { spec: spec.clone(), passes: spec.passes_locally(), deadline };
            let call = Call {
                engine: engine.clone(),
                queue: engine.local_queue(spec),
                caller,
                max_waiters,
                bounds: Bounds::Later,
                later: &specs[at + 1..],
            };
            match call.take_or_reenter().await? {
                Some(guard) => guards.push(guard),
                None => {
                    let _ = timeout(CLEAN_UP_WAIT, join_all(guards.into_iter().map(RawGuard::release))).await;
                    return Ok(None);
                }
            }
        }
        match check_all_held(&guards).await {
            Ok(()) => {
                guards.iter_mut().for_each(RawGuard::start_bounds);
                return Ok(Some(guards));
            }
            Err(lost) if lost.kind() == ErrorKind::Lost && !deadline.is_over() => {}
            Err(lost) if lost.kind() == ErrorKind::Lost => {
                let message = format!("while the other names were being taken, {lost}");
                return Err(Error::unavailable(message).caused_by(lost));
            }
            Err(error) => return Err(error),
        }
    }
}

/// Checks that the early names outlasted the wait for the rest. With renewal off, all get their full TTL from now.
async fn check_all_held(guards: &[RawGuard]) -> Result<()> {
    let unrenewed = guards.iter().filter(|guard| !guard.spec().options.renew);
    join_all(unrenewed.map(|guard| guard.renew_now(guard.spec().ttl))).await.into_iter().collect::<Result<()>>()?;
    guards.iter().try_for_each(|guard| guard.held_until().map(drop))
}
