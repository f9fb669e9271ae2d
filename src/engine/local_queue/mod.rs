//! The tasks of one client that want one name.
//!
//! Only a bounded number of them, the [heads](QueueHead), deal with the store. The others are
//! [followers](Follower), and wait in this process for a [`Handoff`]. So a crowd of tasks costs the store no more than
//! a few do. [`state`] decides who is a head, and [`report`] tells the store of the followers.
//!
//! Dropping a handoff or an idle guard passes it to the next task, and dropping a queue locks the table. So all three are
//! dropped only while no mutex is locked.

mod followers;
mod report;
mod state;
mod table;
mod tries;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

use self::followers::{Queued, SortKey};
use self::state::{Admitted, State};
pub(super) use self::table::LocalQueues;
use self::tries::SharedTries;
use super::deadline::{Outage, WaitDeadline};
use super::redisson_queue::RedissonTurns;
use super::slow::WaitWarning;
use super::token_guard::PendingRelease;
use super::waiter::Waiter;
use super::{Engine, MaxWaiters, RawGuard, Spec};
use crate::base::error::Result;
use crate::store::{Busy, Key, LockKind, OwnerHash};

/// How many tasks of one client may use one grant in turn, before other clients get theirs.
pub(super) const MAX_LOCAL_HOLDERS: u32 = 64;

/// One call that wants the lock.
#[derive(Clone)]
pub(super) struct Caller {
    pub(super) spec: Arc<Spec>,
    /// It may be passed the lock by another task of this client, and may pass it on.
    pub(super) passes: bool,
    pub(super) deadline: WaitDeadline,
}

pub(super) enum Handoff {
    /// The lock itself, from its last holder.
    Lock(RawGuard),
    /// The task may now ask the store.
    Head(QueueHead),
}

pub(super) enum Joined {
    Head(QueueHead),
    Behind(Follower),
    /// The client has kept the lock since its last release.
    Retained(Box<RawGuard>),
    /// The call does not wait, so it asks once, outside the queue.
    Outside,
}

pub(super) struct LocalQueue {
    pub(super) engine: Arc<Engine>,
    /// That of the first caller. Its key is the queue's.
    spec: Arc<Spec>,
    state: Mutex<State>,
    rarely_used: OnceLock<Box<RarelyUsed>>,
}

/// Most queues only ever have one task, which needs none of this.
#[derive(Default)]
struct RarelyUsed {
    tries: SharedTries,
    /// Signalled at each answer from the store.
    answered: Notify,
    /// Signalled when a task has become a follower.
    followed: Notify,
    redisson: RedissonTurns,
    wait_warning: WaitWarning,
    /// Wakes the task that [reports](report) this queue.
    reporter: OnceLock<Arc<Notify>>,
}

impl LocalQueue {
    fn rarely_used(&self) -> &RarelyUsed {
        self.rarely_used.get_or_init(Box::default)
    }

    pub(super) fn tries(&self) -> &SharedTries {
        &self.rarely_used().tries
    }

    pub(super) fn redisson_turns(&self) -> &RedissonTurns {
        &self.rarely_used().redisson
    }

    pub(super) fn join(self: &Arc<Self>, caller: &Caller, max_waiters: MaxWaiters) -> Result<Joined> {
        max_waiters.validate()?;
        let mut state = self.state.lock();
        while state.idle_count() > 0 {
            if let Some(guard) = state.take_idle_for(caller) {
                return Ok(Joined::Retained(guard));
            }
            // They would be in this caller's way. Their releases go ahead of its request.
            let idle = state.take_idle();
            MutexGuard::unlocked(&mut state, || drop(idle));
        }
        // A re-entry does not wait, and to refuse it would only make the hold last longer.
        let reenters = caller.spec.role.owner_hash().is_some_and(|owner| state.is_held_by(owner));
        if !caller.deadline.only_try && !reenters {
            max_waiters.check(state.waiters(), caller.spec.name())?;
        }
        let sort_key = state.new_sort_key(caller);
        if let Some(outage) = state.admit_at_once(caller, sort_key) {
            return Ok(Joined::Head(QueueHead::new(self, sort_key.number, outage, None)));
        } else if caller.deadline.only_try {
            return Ok(Joined::Outside);
        }

        let (sender, handoff) = oneshot::channel();
        let queued = Queued::new(caller.clone(), sender, self.needs_place(caller));
        let (may_reenter, needs_report) = state.followers_mut().add(sort_key, queued);
        let admitted = state.admit_after_joining(caller);
        drop(state);
        // Only the store knows whether an owner is among the readers.
        let asks_at_once = reenters || caller.spec.role.is_owned_read();
        may_reenter.iter().filter(|_| asks_at_once).for_each(|signal| signal.notify_one());
        self.rarely_used().followed.notify_waiters();
        report::ensure(self, needs_report);
        self.promote(admitted, None);
        let owner = caller.spec.role.owner_hash();
        Ok(Joined::Behind(Follower { queue: self.clone(), sort_key, owner, handoff, may_reenter }))
    }

    /// Whether a follower keeps its order of arrival among the waiters of other clients.
    fn needs_place(&self, Caller { spec, passes, .. }: &Caller) -> bool {
        let has_queue = self.engine.capabilities.queue_order.is_ok() && spec.role.kind != LockKind::Redisson;
        has_queue && !passes && !spec.options.newest_first
    }

    /// Tells followers that they are now heads. Each inherits `outage`, so that they meet one together and not one
    /// after another.
    fn promote(self: &Arc<Self>, admitted: Vec<Admitted>, outage: Option<&Outage>) {
        admitted.into_iter().for_each(|admitted| self.promote_one(admitted, outage, None));
    }

    fn promote_one(self: &Arc<Self>, admitted: Admitted, outage: Option<&Outage>, waiter: Option<Box<Waiter>>) {
        outage.iter().for_each(|outage| admitted.outage.continue_from(outage));
        let mut head = QueueHead::new(self, admitted.number, admitted.outage, admitted.queued.place());
        head.waiter = waiter;
        let _ = admitted.queued.handoff.send(Handoff::Head(head));
    }

    /// Changes the state, and then admits whoever may ask as a result.
    fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let (output, admitted) = (change(&mut state), state.admit());
        drop(state);
        self.promote(admitted, None);
        output
    }

    fn note_answer<T>(self: &Arc<Self>, note: impl FnOnce(&mut State) -> T) -> T {
        self.rarely_used.get().iter().for_each(|parts| parts.answered.notify_waiters());
        self.update(|state| {
            state.is_congested = self.engine.round_trip.is_congested();
            note(state)
        })
    }

    pub(super) fn has_followers(&self) -> bool {
        self.state.lock().has_followers()
    }

    /// Waits until there is a follower.
    pub(super) async fn followed(&self) {
        loop {
            let followed = self.rarely_used().followed.notified();
            if self.has_followers() {
                return;
            }
            followed.await;
        }
    }

    /// How many holds are retained and not in use.
    pub(super) fn idle_count(&self) -> usize {
        self.state.lock().idle_count()
    }

    /// `is_first` says that it is the first answer to a caller that waits, so it shows how long the queue is.
    pub(super) fn note_busy(self: &Arc<Self>, outage: &Outage, busy: Busy, is_first: bool, had_place: bool) {
        self.note_answer(|state| state.note_busy(outage, is_first.then_some(busy.ahead), had_place));
    }

    /// `owner` holds the lock, so those of its calls that wait for it can re-enter.
    pub(super) fn wake_owner(&self, owner: OwnerHash) {
        self.engine.inboxes.wake_owner(&self.spec, owner);
        self.state.lock().wake_owner(owner);
    }

    /// Notes a grant from the store. Gives the head that the holder is to keep, if the queue has a use for one.
    pub(super) fn note_grant(
        self: &Arc<Self>,
        caller: &Caller,
        head: Option<QueueHead>,
        waited: bool,
    ) -> Option<HolderHead> {
        let had_place = head.as_ref().is_some_and(|head| head.place.is_some());
        let number = head.and_then(|mut head| head.number.take());
        let kept = self.note_answer(|state| state.note_grant(caller, number, waited, had_place));
        caller.spec.role.owner_hash().into_iter().for_each(|owner| self.wake_owner(owner));
        kept.map(|number| HolderHead { queue: self.clone(), number })
    }

    /// Counts a task that waits for the name by other means, until the result is dropped.
    pub(super) fn watch(self: &Arc<Self>, max_waiters: MaxWaiters) -> Result<Watcher> {
        let mut state = self.state.lock();
        max_waiters.check(state.waiters(), self.spec.name())?;
        Ok(Watcher { queue: self.clone(), number: state.add_watcher() })
    }

    /// How many tasks wait, and for how long the first of them has.
    pub(super) fn waiting(&self) -> (usize, Duration) {
        let state = self.state.lock();
        (state.waiters(), state.oldest_wait().map_or(Duration::ZERO, |since| Instant::now() - since))
    }

    /// Warns if a call that has waited `since` then has waited too long.
    pub(super) fn check_wait(&self, spec: &Arc<Spec>, since: Instant) {
        if self.engine.is_a_long_wait(spec, since.elapsed()) {
            self.rarely_used().wait_warning.give(&self.engine, spec, since);
        }
    }

    pub(super) fn key(&self) -> &Key {
        &self.spec.key
    }

    pub(super) fn name(&self) -> &str {
        self.spec.name()
    }
}

impl Drop for LocalQueue {
    fn drop(&mut self) {
        self.engine.local_queues.remove_if_unused(&self.spec.key);
        self.rarely_used.get().and_then(|parts| parts.reporter.get()).iter().for_each(|wake| wake.notify_one());
    }
}

/// A task that waits in this process. It leaves the queue when it is dropped.
pub(super) struct Follower {
    queue: Arc<LocalQueue>,
    sort_key: SortKey,
    owner: Option<OwnerHash>,
    pub(super) handoff: oneshot::Receiver<Handoff>,
    /// For a lock with an owner, signalled when that owner is seen to hold it.
    pub(super) may_reenter: Option<Arc<Notify>>,
}

impl Follower {
    /// Stops waiting. Gives the handoff if one came at the last moment.
    pub(super) fn leave(&mut self) -> Option<Handoff> {
        self.handoff.close();
        self.handoff.try_recv().ok()
    }

    /// Leaves the queue when the caller's time is up. Gives `None` if the lock is known to be busy. Otherwise the caller
    /// must ask, and continues the outage that is given.
    pub(super) async fn doubt(self, caller: &Caller) -> Option<Outage> {
        let queue = self.queue.clone();
        let answered = queue.rarely_used().answered.notified();
        let (doubt, is_in_a_crowd) = {
            let state = queue.state.lock();
            (state.doubt(caller), state.is_a_crowd())
        };
        drop(self);
        // If each of a crowd asked whenever the store is slow, it would only be slower. They wait for the heads' answer.
        let Some(silent_since) = doubt.as_ref().and_then(Outage::since).filter(|_| is_in_a_crowd) else {
            return doubt;
        };
        timeout_at(caller.deadline.give_up_at(silent_since, &queue.engine.settings), answered).await.err()?;
        queue.state.lock().doubt(caller).or_else(|| Some(Outage::default()))
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        let mut state = self.queue.state.lock();
        // It may have been in the way of a caller of another kind.
        let was_waiting = state.followers_mut().remove(self.sort_key, self.owner).is_some();
        let admitted = if was_waiting { state.admit() } else { Vec::new() };
        drop(state);
        self.queue.promote(admitted, None);
    }
}

/// The right to ask the store. It goes to a follower when it is dropped.
pub(super) struct QueueHead {
    queue: Arc<LocalQueue>,
    /// `None` once it has left the queue.
    number: Option<i64>,
    pub(super) outage: Arc<Outage>,
    /// The place in the store's queue that was reserved for it while it followed.
    pub(super) place: Option<u64>,
    /// It has the entry in the store's queue, which an equal follower inherits.
    pub(super) waiter: Option<Box<Waiter>>,
}

impl QueueHead {
    fn new(queue: &Arc<LocalQueue>, number: i64, outage: Arc<Outage>, place: Option<u64>) -> Self {
        Self { queue: queue.clone(), number: Some(number), outage, place, waiter: None }
    }

    /// Leaves without the lock. Gives the release of its entry in the store, unless a follower has inherited that.
    pub(super) fn leave(&mut self) -> Option<PendingRelease> {
        let number = self.number.take()?;
        let mut state = self.queue.state.lock();
        let (head, mut admitted) = (state.remove_head(number), state.admit());
        drop(state);
        let passed = head.and_then(|head| head.passes.then_some(head.spec));

        let is_heir = |next: &Admitted| next.queued.caller.passes && Some(&next.queued.caller.spec) == passed.as_ref();
        let heir = admitted.iter().position(is_heir).filter(|_| self.waiter.as_ref().is_some_and(|it| it.waits()));
        if let Some(heir) = heir {
            self.queue.promote_one(admitted.remove(heir), Some(&self.outage), self.waiter.take());
        }
        let release = self.waiter.take().and_then(|mut waiter| waiter.token.release());
        self.queue.promote(admitted, Some(&self.outage));
        release
    }
}

impl Drop for QueueHead {
    fn drop(&mut self) {
        self.leave();
    }
}

/// A holder that keeps its place as a head, so that the tasks which could only wait for it do not ask the store.
pub(super) struct HolderHead {
    queue: Arc<LocalQueue>,
    number: i64,
}

impl HolderHead {
    /// Takes the follower to which the hold may be passed.
    pub(super) fn next_holder(&self) -> Option<oneshot::Sender<Handoff>> {
        let queued = self.queue.state.lock().take_next_holder(self.number)?;
        Some(queued.handoff)
    }

    pub(super) fn idle_slot(&self) -> IdleSlot {
        IdleSlot { queue: self.queue.clone(), number: self.number }
    }
}

/// Where a [`HolderHead`] keeps a retained hold between two guards.
pub(super) struct IdleSlot {
    queue: Arc<LocalQueue>,
    number: i64,
}

impl IdleSlot {
    /// Gives `None` if another task of this client needs the hold to end. No task can join while the result lasts.
    pub(super) fn lock_if_unwanted(&self) -> Option<MappedMutexGuard<'_, Option<Box<RawGuard>>>> {
        // The gate is checked with the state locked, or a shutdown could dismiss the queue between the two.
        let state = Some(self.queue.state.lock()).filter(|_| !self.queue.engine.gate.is_closed())?;
        MutexGuard::try_map(state, |state| state.idle_slot(self.number)).ok()
    }
}

impl Drop for HolderHead {
    fn drop(&mut self) {
        let _head = self.queue.update(|state| state.remove_head(self.number));
    }
}

pub(crate) struct Watcher {
    queue: Arc<LocalQueue>,
    number: i64,
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.queue.state.lock().followers_mut().watchers.remove(&self.number);
    }
}
