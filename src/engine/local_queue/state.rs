//! Decides which tasks of a local queue may ask the store, and to which a hold may be passed.
//!
//! While a client has few waiters for a name, each has its own entry in the store's queue. In a crowd only those that
//! could be granted next have one. The exception is a mutex that may be passed on: its callers with equal specs always
//! share one entry.
//!
//! The state only decides. It reads no clock, sends nothing and owns no guard, so no change of it can cause another.
//! `Mailbox` is how a follower is reached, and `Slot` is where a parked guard is found.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::caller::Caller;
use super::followers::{Followers, Queued, SortKey};
use super::window::{FEW, Feedback, MANY, Window};
use crate::engine::deadline::UnansweredSince;
use crate::engine::spec::Spec;
use crate::store::{LockKind, OwnerHash, Token};

/// Heads are searched one by one, so only so many holders stay heads.
const MAX_HOLDERS: usize = 64;
/// In a crowd some request is nearly always unanswered. That is no sign of an outage until it is this old.
const USUAL_SILENCE: Duration = Duration::from_millis(25);

/// A head that asks the store.
struct Asker {
    number: i64,
    spec: Arc<Spec>,
    passes: bool,
    /// `None` for a call that does not wait.
    waiting_since: Option<Instant>,
    unanswered: Arc<UnansweredSince>,
    was_refused: bool,
}

/// A head that has the lock.
struct Holder<Slot> {
    token: Token,
    spec: Arc<Spec>,
    passes: bool,
    /// Set while the hold is retained and no task uses it.
    parked: Option<Slot>,
}

/// A follower that has become a head, and has yet to be told.
pub(super) struct Promoted<Mailbox> {
    pub(super) number: i64,
    pub(super) unanswered: Arc<UnansweredSince>,
    pub(super) queued: Queued<Mailbox>,
}

pub(super) struct State<Mailbox, Slot> {
    askers: SmallVec<[Asker; 1]>,
    holders: SmallVec<[Holder<Slot>; 1]>,
    followers: Option<Box<Followers<Mailbox>>>,
    arrivals: i64,
    window: Window,
}

impl<Mailbox, Slot> Default for State<Mailbox, Slot> {
    fn default() -> Self {
        Self {
            askers: SmallVec::new(),
            holders: SmallVec::new(),
            followers: None,
            arrivals: 0,
            window: Window::default(),
        }
    }
}

/// Who is here.
impl<Mailbox, Slot> State<Mailbox, Slot> {
    pub(super) fn followers_mut(&mut self) -> &mut Followers<Mailbox> {
        self.followers.get_or_insert_default()
    }

    fn queued(&self) -> impl Iterator<Item = (&SortKey, &Queued<Mailbox>)> {
        self.followers.iter().flat_map(|followers| &followers.in_order)
    }

    pub(super) fn follower_count(&self) -> usize {
        self.followers.as_ref().map_or(0, |followers| followers.in_order.len())
    }

    pub(super) fn has_followers(&self) -> bool {
        self.follower_count() > 0
    }

    /// The specs of the heads that may pass the lock on.
    fn passing_heads(&self) -> impl Iterator<Item = &Arc<Spec>> {
        let askers = self.askers.iter().filter(|asker| asker.passes).map(|asker| &asker.spec);
        askers.chain(self.holders.iter().filter(|holder| holder.passes).map(|holder| &holder.spec))
    }

    /// The followers, and the heads that do not hold the lock.
    fn callers(&self) -> usize {
        self.askers.len() + self.follower_count()
    }

    pub(super) fn is_a_crowd(&self) -> bool {
        self.callers() > MANY
    }

    /// The tasks that wait, which leaves out calls that only try. If a name has watchers, its callers are among them.
    pub(super) fn waiters(&self) -> usize {
        let watchers = self.followers.as_ref().map_or(0, |followers| followers.watchers.len());
        watchers.max(self.askers.iter().filter(|asker| asker.waiting_since.is_some()).count() + self.follower_count())
    }

    pub(super) fn oldest_wait(&self) -> Option<Instant> {
        let askers = self.askers.iter().filter_map(|asker| asker.waiting_since);
        let watchers = self.followers.iter().flat_map(|followers| followers.watchers.values().copied());
        askers.chain(watchers).chain(self.queued().map(|(_, queued)| queued.caller.deadline.started)).min()
    }

    pub(super) fn is_held_by(&self, owner: OwnerHash) -> bool {
        self.holders.iter().any(|holder| holder.spec.role.owner_hash() == Some(owner))
    }

    fn new_number(&mut self) -> i64 {
        self.arrivals += 1;
        self.arrivals
    }

    pub(super) fn new_sort_key(&mut self, Caller { spec, .. }: &Caller) -> SortKey {
        let number = if spec.options.newest_first { -self.new_number() } else { self.new_number() };
        SortKey { is_late: false, priority: Reverse(spec.options.priority), number }
    }

    pub(super) fn add_watcher(&mut self, now: Instant) -> i64 {
        let number = self.new_number();
        self.followers_mut().watchers.insert(number, now);
        number
    }

    pub(super) fn wake_owner(&self, owner: OwnerHash) {
        self.followers.iter().for_each(|followers| followers.wake_owner(owner));
    }

    /// Gives the asker's spec if it could have passed the lock on.
    pub(super) fn remove_asker(&mut self, number: i64) -> Option<Arc<Spec>> {
        let asker = self.askers.swap_remove(self.askers.iter().position(|asker| asker.number == number)?);
        asker.passes.then_some(asker.spec)
    }

    pub(super) fn remove_holder(&mut self, token: Token) {
        self.holders.retain(|holder| holder.token != token);
    }

    /// What must be true whenever the followers that may ask have been promoted.
    fn check_invariants(&self) {
        let is_stranded = |(_, first): (_, &Queued<Mailbox>)| {
            self.askers.is_empty() && self.holders.is_empty() && !first.awaits_place()
        };
        debug_assert!(!self.queued().next().is_some_and(is_stranded), "a follower has a head to wait for");
        debug_assert!(self.idle_count() == 0 || !self.has_followers(), "no task waits while a guard is parked");
        debug_assert!(self.holders.len() <= MAX_HOLDERS);
    }
}

/// Retained holds.
impl<Mailbox, Slot> State<Mailbox, Slot> {
    pub(super) fn idle_count(&self) -> usize {
        self.holders.iter().filter(|holder| holder.parked.is_some()).count()
    }

    /// Gives false if the hold would be in the way of a caller. Readers are not in each other's.
    pub(super) fn park(&mut self, token: Token, slot: Slot) -> bool {
        let reads = |spec: &Spec| spec.role.kind == LockKind::Read;
        let has_followers = self.has_followers();
        let is_unwanted =
            |held: &Spec| !has_followers && self.askers.iter().all(|asker| reads(&asker.spec) && reads(held));
        let holder = self.holders.iter_mut().find(|holder| holder.token == token && is_unwanted(&holder.spec));
        holder.map(|holder| holder.parked = Some(slot)).is_some()
    }

    pub(super) fn unpark_for(&mut self, Caller { spec, passes, .. }: &Caller) -> Option<Slot> {
        let is_fit =
            |holder: &&mut Holder<Slot>| *passes && holder.parked.is_some() && holder.spec.is_interchangeable(spec);
        let holder = self.holders.iter_mut().find(is_fit)?;
        holder.spec = spec.clone();
        holder.parked.take()
    }

    pub(super) fn unpark_all(&mut self) -> Vec<Slot> {
        self.holders.iter_mut().filter_map(|holder| holder.parked.take()).collect()
    }
}

/// Who may ask.
impl<Mailbox, Slot> State<Mailbox, Slot> {
    /// Such a head will pass its mutex to `caller`, who therefore does not ask.
    fn has_head_with_same_spec(&self, Caller { spec, passes, .. }: &Caller) -> bool {
        *passes && spec.role.kind == LockKind::Mutex && self.passing_heads().any(|head| head == spec)
    }

    /// Whether the heads that could pass the lock to `caller` already ask for, or hold, too much of it to leave room.
    fn is_claimed(&self, Caller { spec, passes, .. }: &Caller) -> bool {
        let role = &spec.role;
        if !passes || spec.options.priority != 0 || role.limit == 0 {
            return false;
        }
        let peers = self
            .passing_heads()
            .map(|head| &head.role)
            .filter(|peer| (peer.kind, peer.limit) == (role.kind, role.limit));
        peers.chain([role]).map(|role| u64::from(role.weight)).sum::<u64>() > u64::from(role.limit)
    }

    /// Whether `caller` may ask once nobody is ahead of it. It is counted in `callers`.
    fn has_room_for(&self, caller: &Caller, callers: usize, now: Instant) -> bool {
        let fits_the_window = || {
            let rivals = self.askers.iter().filter(|asker| asker.spec.options.priority >= caller.spec.options.priority);
            let has_counted_holder = self.holders.iter().any(|holder| self.counts_holder(holder.spec.role.kind));
            !self.is_claimed(caller) && rivals.count() + usize::from(has_counted_holder) < self.window.size()
        };
        !self.has_head_with_same_spec(caller)
            && self.askers.iter().filter(|asker| !asker.was_refused).count() < self.window.most_unanswered()
            && (self.window.has_room_for_all(callers, caller.passes, now) || fits_the_window())
    }

    /// In the narrow window an exclusive holder still takes up room. The request of the next head then goes to the store
    /// along with the release, which saves a script call.
    fn counts_holder(&self, kind: LockKind) -> bool {
        self.window.is_narrow() && kind.is_exclusive()
    }

    /// The follower whose turn it is to ask. Outside a crowd, those that wait for a head with their own spec hold nobody up.
    fn first_in_line(&self, callers: usize) -> Option<(&SortKey, &Queued<Mailbox>)> {
        self.queued().find(|(_, queued)| callers > MANY || !self.has_head_with_same_spec(&queued.caller))
    }

    fn add_asker(&mut self, number: i64, Caller { spec, passes, deadline }: &Caller) -> Arc<UnansweredSince> {
        let unanswered = Arc::<UnansweredSince>::default();
        self.askers.push(Asker {
            number,
            spec: spec.clone(),
            passes: *passes,
            waiting_since: (!deadline.only_try).then_some(deadline.started),
            unanswered: unanswered.clone(),
            was_refused: false,
        });
        unanswered
    }

    /// Makes a newcomer a head if it need not follow.
    pub(super) fn promote_at_once(
        &mut self,
        caller: &Caller,
        sort_key: SortKey,
        now: Instant,
    ) -> Option<Arc<UnansweredSince>> {
        let callers = self.callers() + 1;
        let may_ask = (callers <= FEW || !caller.deadline.only_try)
            && self.has_room_for(caller, callers, now)
            && self.first_in_line(callers).is_none_or(|(first, _)| sort_key < *first);
        may_ask.then(|| self.add_asker(sort_key.number, caller))
    }

    /// A newcomer that waits for a head with its own spec changes nothing for the others, which saves a search on the busiest path.
    pub(super) fn promote_after_joining(&mut self, newcomer: &Caller, now: Instant) -> Vec<Promoted<Mailbox>> {
        if self.has_head_with_same_spec(newcomer) { Vec::new() } else { self.promote(now) }
    }

    /// Makes heads of the followers that may now ask.
    pub(super) fn promote(&mut self, now: Instant) -> Vec<Promoted<Mailbox>> {
        let promoted = std::iter::from_fn(|| self.promote_next(now)).collect();
        self.check_invariants();
        promoted
    }

    fn promote_next(&mut self, now: Instant) -> Option<Promoted<Mailbox>> {
        let callers = self.callers();
        if callers > MANY {
            self.followers.as_mut()?.pass_over_late(now);
        }
        let may_ask =
            |queued: &Queued<Mailbox>| !queued.awaits_place() && self.has_room_for(&queued.caller, callers, now);
        let (&sort_key, _) = self.first_in_line(callers).filter(|(_, queued)| may_ask(queued))?;
        let queued = self.followers_mut().take(sort_key)?;
        Some(Promoted { number: sort_key.number, unanswered: self.add_asker(sort_key.number, &queued.caller), queued })
    }

    /// For a follower whose time is up: `None` if the lock is known to be busy, and otherwise the outage so far.
    pub(super) fn doubt(&self, caller: &Caller, now: Instant) -> Option<UnansweredSince> {
        let silences = self.askers.iter().filter_map(|asker| Some((asker.unanswered.since()?, &*asker.unanswered)));
        let is_usual = |since: Instant, unanswered: &UnansweredSince| {
            self.callers() > FEW
                && now.saturating_duration_since(since) < USUAL_SILENCE
                && unanswered.last_error().is_none()
        };
        let doubt = UnansweredSince::default();
        match silences.min_by_key(|&(since, _)| since) {
            Some((since, unanswered)) if !is_usual(since, unanswered) => doubt.continue_from(unanswered),
            _ if self.window.is_busy() || self.has_head_with_same_spec(caller) || self.is_claimed(caller) => {
                return None;
            }
            _ => {}
        }
        Some(doubt)
    }
}

/// A grant from the store.
pub(super) struct Granted {
    pub(super) token: Token,
    /// That of the caller, if it is a head.
    pub(super) number: Option<i64>,
    pub(super) waited: bool,
}

/// What the heads learn, and hand-overs.
impl<Mailbox, Slot> State<Mailbox, Slot> {
    /// `number` is the caller's, if it is a head. `ahead` is given for one that has just joined the store's queue.
    pub(super) fn note_refusal(&mut self, number: Option<i64>, feedback: Feedback, ahead: Option<u32>) {
        self.askers.iter_mut().filter(|asker| Some(asker.number) == number).for_each(|asker| asker.was_refused = true);
        self.window.note_refusal(feedback, ahead);
    }

    /// Says whether the caller is a head as a holder.
    pub(super) fn note_grant(
        &mut self,
        Caller { spec, passes, .. }: &Caller,
        granted: Granted,
        feedback: Feedback,
        now: Instant,
    ) -> bool {
        self.window.note_grant(feedback, granted.waited, self.has_followers(), now);
        granted.number.and_then(|number| self.remove_asker(number));
        let kind = spec.role.kind;
        let is_of_use = match passes {
            true => {
                spec.options.retain.is_some()
                    || granted.number.is_some() && (kind == LockKind::Mutex || self.has_followers())
            }
            false => self.counts_holder(kind),
        };
        let stays = (is_of_use || spec.role.owner().is_some()) && self.holders.len() < MAX_HOLDERS;
        if stays {
            self.holders.push(Holder { token: granted.token, spec: spec.clone(), passes: *passes, parked: None });
        }
        stays
    }

    /// Takes the follower to which the holder of `token` may pass its hold.
    pub(super) fn take_next_holder(&mut self, token: Token, now: Instant) -> Option<Mailbox> {
        let index = self.holders.iter().position(|holder| holder.token == token && holder.passes)?;
        let held = &self.holders[index].spec;
        // A follower with another label waits for the head with that label, if there is one.
        let is_fit = |next: &Caller| {
            next.passes
                && held.is_interchangeable(&next.spec)
                && (*held == next.spec || !self.has_head_with_same_spec(next))
        };
        let looked_at = if held.role.kind == LockKind::Mutex && self.follower_count() <= MANY { MANY } else { 1 };
        let (&sort_key, _) = self.queued().take(looked_at).find(|(_, queued)| is_fit(&queued.caller))?;
        let queued = self.followers_mut().take(sort_key)?;
        self.holders[index].spec = queued.caller.spec;
        self.window.note_hand_over(now);
        Some(queued.mailbox)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::deadline::{Wait, WaitDeadline};
    use crate::engine::spec::Options;
    use crate::store::{ClientId, Key, Role};

    /// A follower is reached by its number, and a parked guard by its token.
    type Queue = State<i64, Token>;
    const FEEDBACK: Feedback = Feedback { is_congested: false, had_place: false };

    fn caller(kind: LockKind, passes: bool) -> Caller {
        let spec = Spec {
            key: Key::new("", "name"),
            role: Role::new(kind),
            ttl: Duration::from_secs(30),
            options: Options::default(),
        };
        Caller { spec: Arc::new(spec), passes, deadline: WaitDeadline::starting_now(Wait::For(Duration::MAX)) }
    }

    /// Gives the newcomer's number.
    fn join(queue: &mut Queue, caller: &Caller) -> i64 {
        let sort_key = queue.new_sort_key(caller);
        if queue.promote_at_once(caller, sort_key, Instant::now()).is_none() {
            queue.followers_mut().add(sort_key, Queued::new(caller.clone(), sort_key.number, false));
        }
        sort_key.number
    }

    fn grant(queue: &mut Queue, caller: &Caller, number: i64) -> Token {
        let token = Token { client: ClientId::random(), serial: 1, attempt: 0 };
        assert!(queue.note_grant(
            caller,
            Granted { token, number: Some(number), waited: false },
            FEEDBACK,
            Instant::now()
        ));
        token
    }

    fn promoted(queue: &mut Queue) -> Vec<i64> {
        queue.promote(Instant::now()).into_iter().map(|promoted| promoted.queued.mailbox).collect()
    }

    #[test]
    fn equal_callers_of_a_mutex_have_one_head_and_are_served_in_order() {
        let (mut queue, caller) = (Queue::default(), caller(LockKind::Mutex, true));
        let [first, second, third, fourth] = [(); 4].map(|()| join(&mut queue, &caller));
        assert_eq!((queue.waiters(), queue.follower_count()), (4, 3));
        let token = grant(&mut queue, &caller, first);
        assert!(promoted(&mut queue).is_empty());
        assert_eq!(queue.take_next_holder(token, Instant::now()), Some(second));
        queue.remove_holder(token);
        assert_eq!(queue.take_next_holder(token, Instant::now()), None);
        assert_eq!(promoted(&mut queue), [third]);
        queue.remove_asker(third);
        assert_eq!(promoted(&mut queue), [fourth]);
    }

    #[test]
    fn a_crowd_asks_a_few_at_a_time_and_fewer_behind_a_long_queue() {
        for (ahead, askers) in [(0, 8), (1000, 2)] {
            let (mut queue, caller) = (Queue::default(), caller(LockKind::Mutex, false));
            let numbers: Vec<i64> = (0..1000).map(|_| join(&mut queue, &caller)).collect();
            assert_eq!(queue.askers.len(), 2, "nothing is known of the lock yet");
            for number in numbers {
                queue.note_refusal(Some(number), FEEDBACK, Some(ahead));
                promoted(&mut queue);
            }
            assert_eq!(queue.askers.len(), askers);
        }
    }

    #[test]
    fn a_hold_is_parked_only_while_nobody_waits_and_goes_only_to_a_caller_that_fits() {
        let (mut queue, mutex) = (Queue::default(), caller(LockKind::Mutex, true));
        let first = join(&mut queue, &mutex);
        let token = grant(&mut queue, &mutex, first);
        let second = join(&mut queue, &mutex);
        assert!(!queue.park(token, token));
        assert_eq!(queue.take_next_holder(token, Instant::now()), Some(second));
        assert!(queue.park(token, token));
        assert_eq!(queue.unpark_for(&caller(LockKind::Mutex, false)), None);
        assert_eq!(queue.unpark_for(&caller(LockKind::Write, true)), None);
        assert_eq!([(); 2].map(|()| queue.unpark_for(&mutex)), [Some(token), None]);
    }

    #[test]
    fn a_follower_whose_time_is_up_doubts_a_head_that_has_had_no_answer() {
        let (mut queue, caller) = (Queue::default(), caller(LockKind::Mutex, true));
        let (sort_key, now) = (queue.new_sort_key(&caller), Instant::now());
        let unanswered = queue.promote_at_once(&caller, sort_key, now).unwrap();
        unanswered.begin(now);
        assert_eq!(queue.doubt(&caller, now).unwrap().since(), Some(now));
        unanswered.end();
        assert!(queue.doubt(&caller, now).is_none());
    }
}
