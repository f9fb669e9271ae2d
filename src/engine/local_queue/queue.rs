//! A local queue, and the places that tasks have in it. Each place is given up when it is dropped.
//!
//! The queue locks its [state](super::state) only to decide. It sends handoffs and takes parked guards afterwards, because a
//! guard or a head that is dropped comes back to the queue.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

use super::caller::Caller;
use super::followers::{Queued, SortKey};
use super::report::{ReportedQueue, Reporting};
use super::state::{Granted, Promoted, State};
use super::table::Table;
use super::tries::SharedTries;
use super::window::Feedback;
use crate::base::error::Result;
use crate::engine::core::Core;
use crate::engine::deadline::UnansweredSince;
use crate::engine::redisson::RedissonTurns;
use crate::engine::slow::{WaitWarning, is_a_long_wait};
use crate::engine::spec::{MaxWaiters, Spec};
use crate::engine::token_guard::PendingRelease;
use crate::engine::waiter::{Refusal, Waiter};
use crate::store::{OwnerHash, Reported, Token};

/// Where the guard of a retained hold is kept while no task uses it.
pub(in crate::engine) type ParkingSlot<Guard> = Mutex<Option<Guard>>;
type Mailbox<Guard> = oneshot::Sender<Handoff<Guard>>;
type QueueState<Guard> = State<Mailbox<Guard>, Weak<ParkingSlot<Guard>>>;

pub(in crate::engine) enum Handoff<Guard> {
    /// The lock itself, from its last holder.
    Lock(Guard),
    /// The task may now ask the store.
    Head(QueueHead<Guard>),
}

pub(in crate::engine) enum Joined<Guard> {
    Head(QueueHead<Guard>),
    Behind(Follower<Guard>),
    /// The client has kept the lock since its last release.
    Retained(Box<Guard>),
    /// The call does not wait, so it asks once, outside the queue.
    Outside,
}

/// All the local queues of a client.
pub(in crate::engine) struct LocalQueues<Guard> {
    core: Arc<Core>,
    table: Table<LocalQueue<Guard>>,
}

impl<Guard> LocalQueues<Guard> {
    pub(in crate::engine) fn new(core: Arc<Core>) -> Arc<Self> {
        Arc::new(Self { core, table: Table::default() })
    }

    pub(in crate::engine) fn of(self: &Arc<Self>, spec: &Arc<Spec>) -> Arc<LocalQueue<Guard>> {
        let new = || LocalQueue {
            all: self.clone(),
            spec: spec.clone(),
            state: Mutex::default(),
            rarely_used: OnceLock::new(),
        };
        self.table.get_or_insert(spec, new)
    }

    /// In the order of their names, so that a simulation repeats exactly.
    pub(in crate::engine) fn all(&self) -> Vec<Arc<LocalQueue<Guard>>> {
        let mut queues = self.table.all();
        queues.sort_by(|one, other| one.name().cmp(other.name()));
        queues
    }

    /// Wakes every follower with no handoff, and releases every hold that is only retained.
    pub(in crate::engine) fn dismiss_all(&self) {
        for queue in self.all() {
            let mut state = queue.state.lock();
            state.followers_mut().dismiss();
            release_parked(&mut state);
        }
    }
}

fn take_parked<Guard>(slot: &Weak<ParkingSlot<Guard>>) -> Option<Guard> {
    slot.upgrade()?.lock().take()
}

/// It unlocks the state for a moment.
fn release_parked<Guard>(state: &mut MutexGuard<'_, QueueState<Guard>>) {
    let slots = state.unpark_all();
    MutexGuard::unlocked(state, || slots.iter().filter_map(take_parked).for_each(drop));
}

pub(in crate::engine) struct LocalQueue<Guard> {
    all: Arc<LocalQueues<Guard>>,
    /// That of the first caller. Its key is the queue's.
    spec: Arc<Spec>,
    state: Mutex<QueueState<Guard>>,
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
    reporting: Reporting,
    retention_bars: AtomicUsize,
}

impl<Guard: Send + 'static> LocalQueue<Guard> {
    pub(in crate::engine) fn join(self: &Arc<Self>, caller: &Caller, max_waiters: MaxWaiters) -> Result<Joined<Guard>> {
        max_waiters.validate()?;
        let mut state = self.state.lock();
        while state.idle_count() > 0 {
            let Some(slot) = state.unpark_for(caller) else {
                // They would be in this caller's way. Their releases go ahead of its request.
                release_parked(&mut state);
                continue;
            };
            if let Some(guard) = MutexGuard::unlocked(&mut state, || take_parked(&slot)) {
                return Ok(Joined::Retained(Box::new(guard)));
            }
        }
        // A re-entry does not wait, and to refuse it would only make the hold last longer.
        let owner = caller.spec.role.owner_hash();
        let reenters = owner.is_some_and(|owner| state.is_held_by(owner));
        if !caller.deadline.only_try && !reenters {
            max_waiters.check(state.waiters(), caller.spec.name())?;
        }
        let (sort_key, now) = (state.new_sort_key(caller), Instant::now());
        if let Some(unanswered) = state.promote_at_once(caller, sort_key, now) {
            return Ok(Joined::Head(QueueHead::new(self, sort_key.number, unanswered, None)));
        } else if caller.deadline.only_try {
            return Ok(Joined::Outside);
        }

        let (mailbox, handoff) = oneshot::channel();
        let queued = Queued::new(caller.clone(), mailbox, self.needs_place(caller));
        let (may_reenter, needs_report) = state.followers_mut().add(sort_key, queued);
        let promoted = state.promote_after_joining(caller, now);
        drop(state);
        // Only the store knows whether an owner is among the readers.
        let asks_at_once = reenters || caller.spec.role.is_owned_read();
        may_reenter.iter().filter(|_| asks_at_once).for_each(|signal| signal.notify_one());
        self.rarely_used().followed.notify_waiters();
        self.rarely_used().reporting.ensure(self, self.core(), &self.spec, needs_report);
        self.tell_promoted(promoted, None);
        Ok(Joined::Behind(Follower { queue: self.clone(), sort_key, owner, handoff, may_reenter }))
    }
}

impl<Guard> LocalQueue<Guard> {
    pub(in crate::engine) fn core(&self) -> &Arc<Core> {
        &self.all.core
    }

    pub(in crate::engine) fn name(&self) -> &str {
        self.spec.name()
    }

    fn rarely_used(&self) -> &RarelyUsed {
        self.rarely_used.get_or_init(Box::default)
    }

    pub(in crate::engine) fn tries(&self) -> &SharedTries {
        &self.rarely_used().tries
    }

    pub(in crate::engine) fn redisson_turns(&self) -> &RedissonTurns {
        &self.rarely_used().redisson
    }

    /// Whether a follower keeps its order of arrival among the waiters of other clients.
    fn needs_place(&self, Caller { spec, passes, .. }: &Caller) -> bool {
        let has_queue = self.core().capabilities.queue_order.is_ok() && spec.role.kind.has_queue();
        has_queue && !passes && !spec.options.newest_first
    }

    /// Tells followers that they are now heads. Each inherits `outage`, so that they meet one together and not one
    /// after another.
    fn tell_promoted(self: &Arc<Self>, promoted: Vec<Promoted<Mailbox<Guard>>>, outage: Option<&UnansweredSince>) {
        promoted.into_iter().for_each(|promoted| self.tell_one_promoted(promoted, outage, None));
    }

    fn tell_one_promoted(
        self: &Arc<Self>,
        promoted: Promoted<Mailbox<Guard>>,
        outage: Option<&UnansweredSince>,
        waiter: Option<Box<Waiter>>,
    ) {
        outage.iter().for_each(|outage| promoted.unanswered.continue_from(outage));
        let mut head = QueueHead::new(self, promoted.number, promoted.unanswered, promoted.queued.place());
        head.waiter = waiter;
        let _ = promoted.queued.mailbox.send(Handoff::Head(head));
    }

    /// Changes the state, and then promotes whoever may ask as a result.
    fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut QueueState<Guard>) -> T) -> T {
        let mut state = self.state.lock();
        let output = change(&mut state);
        let promoted = if state.has_followers() { state.promote(Instant::now()) } else { Vec::new() };
        drop(state);
        self.tell_promoted(promoted, None);
        output
    }

    fn note_answer(&self, had_place: bool) -> Feedback {
        self.rarely_used.get().iter().for_each(|parts| parts.answered.notify_waiters());
        Feedback { is_congested: self.core().round_trip.is_congested(), had_place }
    }

    /// `number` is that of the caller, if it is a head.
    pub(in crate::engine) fn note_refusal(
        self: &Arc<Self>,
        number: Option<i64>,
        Refusal { busy, is_first, had_place }: Refusal,
    ) {
        let feedback = self.note_answer(had_place);
        self.update(|state| state.note_refusal(number, feedback, is_first.then_some(busy.ahead)));
    }

    /// Notes a grant from the store. Gives the head that the holder is to keep, if the queue has a use for one.
    pub(in crate::engine) fn note_grant(
        self: &Arc<Self>,
        caller: &Caller,
        head: Option<QueueHead<Guard>>,
        waiter: &Waiter,
    ) -> Option<HolderHead<Guard>> {
        let feedback = self.note_answer(head.as_ref().is_some_and(|head| head.place.is_some()));
        let (token, number) = (waiter.bid.token(), head.and_then(|mut head| head.number.take()));
        let granted = Granted { token, number, waited: waiter.was_refused };
        let stays = self.update(|state| state.note_grant(caller, granted, feedback, Instant::now()));
        caller.spec.role.owner_hash().into_iter().for_each(|owner| self.wake_owner(owner));
        stays.then(|| HolderHead { queue: self.clone(), token })
    }

    /// It does nothing if that holder has left already.
    pub(in crate::engine) fn remove_holder(self: &Arc<Self>, token: Token) {
        self.update(|state| state.remove_holder(token));
    }

    /// `owner` holds the lock, so those of its calls that wait for it can re-enter.
    pub(in crate::engine) fn wake_owner(&self, owner: OwnerHash) {
        self.core().inboxes.wake_owner(&self.spec.key, owner);
        self.state.lock().wake_owner(owner);
    }

    pub(in crate::engine) fn has_followers(&self) -> bool {
        self.state.lock().has_followers()
    }

    /// Waits until there is a follower.
    pub(in crate::engine) async fn followed(&self) {
        loop {
            let followed = self.rarely_used().followed.notified();
            if self.has_followers() {
                return;
            }
            followed.await;
        }
    }

    /// How many holds are retained and not in use.
    pub(in crate::engine) fn idle_count(&self) -> usize {
        self.state.lock().idle_count()
    }

    pub(in crate::engine) fn allows_retention(&self) -> bool {
        self.rarely_used.get().is_none_or(|parts| parts.retention_bars.load(SeqCst) == 0)
    }

    /// No new hold of this name is retained until the result is dropped.
    pub(in crate::engine) fn bar_retention(&self) -> RetentionBar<'_> {
        let bars = &self.rarely_used().retention_bars;
        bars.fetch_add(1, SeqCst);
        RetentionBar(bars)
    }

    /// Counts a task that waits for the name by other means, until the result is dropped.
    pub(in crate::engine) fn watch(self: &Arc<Self>, max_waiters: MaxWaiters) -> Result<Watcher<Guard>> {
        let mut state = self.state.lock();
        max_waiters.check(state.waiters(), self.spec.name())?;
        Ok(Watcher { queue: self.clone(), number: state.add_watcher(Instant::now()) })
    }

    /// How many tasks wait, and for how long the first of them has.
    pub(in crate::engine) fn waiting(&self) -> (usize, Duration) {
        let state = self.state.lock();
        (state.waiters(), state.oldest_wait().map_or(Duration::ZERO, |since| Instant::now() - since))
    }

    /// Warns if a call that has waited `since` then has waited too long.
    pub(in crate::engine) fn check_wait(&self, spec: &Arc<Spec>, since: Instant) {
        if is_a_long_wait(self.core(), spec, since.elapsed()) {
            self.rarely_used().wait_warning.give(self.core(), spec, since);
        }
    }
}

impl<Guard: Send + 'static> ReportedQueue for LocalQueue<Guard> {
    fn take_news(self: Arc<Self>) -> (usize, Vec<SortKey>) {
        self.update(|state| (state.follower_count(), state.followers_mut().take_unplaced()))
    }

    fn check_oldest_wait(&self) -> Option<Instant> {
        let since = self.state.lock().oldest_wait();
        since.inspect(|&since| self.check_wait(&self.spec, since))
    }

    fn note_reply(self: Arc<Self>, sort_keys: &[SortKey], Reported { first_place, owner }: Reported) {
        self.update(|state| state.followers_mut().set_places(sort_keys, first_place));
        owner.into_iter().for_each(|owner| self.wake_owner(owner));
    }
}

impl<Guard> Drop for LocalQueue<Guard> {
    fn drop(&mut self) {
        self.all.table.remove_if_unused(&self.spec.key);
    }
}

/// A task that waits in this process.
pub(in crate::engine) struct Follower<Guard> {
    queue: Arc<LocalQueue<Guard>>,
    sort_key: SortKey,
    owner: Option<OwnerHash>,
    pub(in crate::engine) handoff: oneshot::Receiver<Handoff<Guard>>,
    /// For a lock with an owner, signalled when that owner is seen to hold it.
    pub(in crate::engine) may_reenter: Option<Arc<Notify>>,
}

impl<Guard> Follower<Guard> {
    /// Stops waiting. Gives the handoff if one came at the last moment.
    pub(in crate::engine) fn leave(&mut self) -> Option<Handoff<Guard>> {
        self.handoff.close();
        self.handoff.try_recv().ok()
    }

    /// Leaves the queue when the caller's time is up. Gives `None` if the lock is known to be busy. Otherwise the caller
    /// must ask, and continues the outage that is given.
    pub(in crate::engine) async fn doubt(self, caller: &Caller) -> Option<UnansweredSince> {
        let queue = self.queue.clone();
        let answered = queue.rarely_used().answered.notified();
        let (doubt, is_in_a_crowd) = {
            let state = queue.state.lock();
            (state.doubt(caller, Instant::now()), state.is_a_crowd())
        };
        drop(self);
        // If each of a crowd asked whenever the store is slow, it would only be slower. They wait for the heads' answer.
        let Some(silent_since) = doubt.as_ref().and_then(UnansweredSince::since).filter(|_| is_in_a_crowd) else {
            return doubt;
        };
        timeout_at(caller.deadline.give_up_at(silent_since, &queue.core().settings), answered).await.err()?;
        Some(queue.state.lock().doubt(caller, Instant::now()).unwrap_or_default())
    }
}

impl<Guard> Drop for Follower<Guard> {
    fn drop(&mut self) {
        let mut state = self.queue.state.lock();
        // It may have been in the way of a caller of another kind.
        let was_waiting = state.followers_mut().remove(self.sort_key, self.owner).is_some();
        let promoted = if was_waiting { state.promote(Instant::now()) } else { Vec::new() };
        drop(state);
        self.queue.tell_promoted(promoted, None);
    }
}

/// The right to ask the store.
pub(in crate::engine) struct QueueHead<Guard> {
    queue: Arc<LocalQueue<Guard>>,
    /// `None` once it has left the queue.
    pub(in crate::engine) number: Option<i64>,
    pub(in crate::engine) unanswered: Arc<UnansweredSince>,
    /// The place in the store's queue that was reserved for it while it followed.
    pub(in crate::engine) place: Option<u64>,
    /// It has the entry in the store's queue, which an equal follower inherits.
    pub(in crate::engine) waiter: Option<Box<Waiter>>,
}

impl<Guard> QueueHead<Guard> {
    fn new(queue: &Arc<LocalQueue<Guard>>, number: i64, unanswered: Arc<UnansweredSince>, place: Option<u64>) -> Self {
        Self { queue: queue.clone(), number: Some(number), unanswered, place, waiter: None }
    }

    /// Leaves without the lock. Gives the release of its entry in the store, unless a follower has inherited that.
    pub(in crate::engine) fn leave(&mut self) -> Option<PendingRelease> {
        let number = self.number.take()?;
        let mut state = self.queue.state.lock();
        let (passed, mut promoted) = (state.remove_asker(number), state.promote(Instant::now()));
        drop(state);

        let is_heir = |caller: &Caller| caller.passes && Some(&caller.spec) == passed.as_ref();
        let heir = promoted.iter().position(|next| is_heir(&next.queued.caller));
        if let Some(heir) = heir.filter(|_| self.waiter.as_ref().is_some_and(|waiter| waiter.waits)) {
            self.queue.tell_one_promoted(promoted.remove(heir), Some(&self.unanswered), self.waiter.take());
        }
        let release = self.waiter.take().and_then(|mut waiter| waiter.bid.release());
        self.queue.tell_promoted(promoted, Some(&self.unanswered));
        release
    }
}

impl<Guard> Drop for QueueHead<Guard> {
    fn drop(&mut self) {
        self.leave();
    }
}

/// A holder that keeps its place as a head, so that the tasks which could only wait for it do not ask the store.
pub(in crate::engine) struct HolderHead<Guard> {
    queue: Arc<LocalQueue<Guard>>,
    token: Token,
}

impl<Guard> HolderHead<Guard> {
    pub(in crate::engine) fn queue(&self) -> &Arc<LocalQueue<Guard>> {
        &self.queue
    }

    /// Takes the follower to which the hold may be passed.
    pub(in crate::engine) fn next_holder(&self) -> Option<Mailbox<Guard>> {
        let mut state = self.queue.state.lock();
        state.has_followers().then(|| state.take_next_holder(self.token, Instant::now()))?
    }

    /// Sends the next caller to `slot` for its guard. Gives false if another task of this client needs the hold to end.
    pub(in crate::engine) fn mark_parked(&self, slot: &Arc<ParkingSlot<Guard>>) -> bool {
        // The gate is checked with the state locked, or a shutdown could dismiss the queue between the two.
        let mut state = self.queue.state.lock();
        !self.queue.core().gate.is_closed() && state.park(self.token, Arc::downgrade(slot))
    }
}

impl<Guard> Drop for HolderHead<Guard> {
    fn drop(&mut self) {
        self.queue.remove_holder(self.token);
    }
}

pub(in crate::engine) struct RetentionBar<'a>(&'a AtomicUsize);

impl Drop for RetentionBar<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

pub(crate) struct Watcher<Guard> {
    queue: Arc<LocalQueue<Guard>>,
    number: i64,
}

impl<Guard> Drop for Watcher<Guard> {
    fn drop(&mut self) {
        self.queue.state.lock().followers_mut().watchers.remove(&self.number);
    }
}
