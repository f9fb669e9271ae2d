//! Decides which tasks of a local queue may ask the store, and to which a hold may be passed.
//!
//! While a client has few waiters for a name, each has its own entry in the store's queue. In a crowd only those that
//! could be granted next have one. The exception is a mutex that may be passed on: its callers with equal specs, called
//! twins here, always share one entry.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::Caller;
use super::followers::{Followers, Queued, SortKey};
use crate::engine::deadline::Outage;
use crate::engine::{RawGuard, Spec};
use crate::store::{LockKind, OwnerHash};

/// Up to so many waiters all ask the store, unless its queue is long.
const FEW: usize = 8;
/// Up to so many do too, while the store's queue is shorter than this and hand-overs would not serve them sooner.
/// Any more are a crowd.
const MANY: usize = 64;
/// Hand-overs are of no use to the waiters once no task of this client has had the lock for so long.
const STANDSTILL: Duration = Duration::from_millis(20);

/// How many heads of a crowd ask at a time. With several, the next is in the store's queue before its turn comes.
const WINDOW: u8 = 8;
/// The window while the store's queue is at least [`LONG_QUEUE`], or the store is congested. Many clients then do
/// not multiply its work.
const NARROW_WINDOW: u8 = 2;
const LONG_QUEUE: u32 = 128;
/// So many ask before the store has said anything of this lock. Hundreds of clients may be starting on it at once.
const FIRST_ASKS: usize = 2;
/// The window grows to this while the lock is granted without a wait, as it is to readers.
const WIDE_WINDOW: u8 = 128;
/// Heads are searched one by one, so only so many holders stay heads.
const MAX_HOLDING_HEADS: usize = 64;

/// In a crowd some request is nearly always unanswered. That is no sign of an outage until it is this old.
const USUAL_SILENCE: Duration = Duration::from_millis(25);

pub(super) struct Head {
    number: i64,
    pub(super) spec: Arc<Spec>,
    pub(super) passes: bool,
    /// The next guard of a hold that is retained, while no task uses it.
    idle: Option<Box<RawGuard>>,
    /// `None` once it holds the lock.
    asking: Option<Box<Asking>>,
}

struct Asking {
    /// `None` for a call that does not wait.
    waiting_since: Option<Instant>,
    outage: Arc<Outage>,
    is_answered: bool,
}

/// A follower that has become a head, and has yet to be told.
pub(super) struct Admitted {
    pub(super) number: i64,
    pub(super) outage: Arc<Outage>,
    pub(super) queued: Queued,
}

pub(super) struct State {
    heads: SmallVec<[Head; 1]>,
    followers: Option<Box<Followers>>,
    arrivals: i64,
    last_grant: Option<Instant>,
    /// The store's queue was shorter than [`MANY`] when that was last known.
    is_short: bool,
    /// It was at least [`LONG_QUEUE`] then.
    is_long: bool,
    window: u8,
    /// The store has refused a head, and has granted none at once since.
    is_busy: bool,
    /// Requests queue up in the store, as of the last answer.
    pub(super) is_congested: bool,
}

impl Default for State {
    fn default() -> Self {
        Self {
            heads: SmallVec::new(),
            followers: None,
            arrivals: 0,
            last_grant: None,
            is_short: false,
            is_long: false,
            window: WINDOW,
            is_busy: false,
            is_congested: false,
        }
    }
}

/// Who is here.
impl State {
    pub(super) fn followers_mut(&mut self) -> &mut Followers {
        self.followers.get_or_insert_default()
    }

    fn queued(&self) -> impl Iterator<Item = (&SortKey, &Queued)> {
        self.followers.iter().flat_map(|followers| &followers.in_order)
    }

    pub(super) fn follower_count(&self) -> usize {
        self.followers.as_ref().map_or(0, |followers| followers.in_order.len())
    }

    pub(super) fn has_followers(&self) -> bool {
        self.follower_count() > 0
    }

    fn asking(&self) -> impl Iterator<Item = (&Head, &Asking)> {
        self.heads.iter().filter_map(|head| Some((head, head.asking.as_deref()?)))
    }

    /// The followers, and the heads that do not hold the lock.
    fn callers(&self) -> usize {
        self.asking().count() + self.follower_count()
    }

    pub(super) fn is_a_crowd(&self) -> bool {
        self.callers() > MANY
    }

    /// The tasks that wait, which leaves out calls that only try. If a name has watchers, its callers are among them.
    pub(super) fn waiters(&self) -> usize {
        let watchers = self.followers.as_ref().map_or(0, |followers| followers.watchers.len());
        watchers.max(self.asking().filter(|(_, asking)| asking.waiting_since.is_some()).count() + self.follower_count())
    }

    pub(super) fn oldest_wait(&self) -> Option<Instant> {
        let heads = self.asking().filter_map(|(_, asking)| asking.waiting_since);
        let watchers = self.followers.iter().flat_map(|followers| followers.watchers.values().copied());
        heads.chain(watchers).chain(self.queued().map(|(_, queued)| queued.caller.deadline.started)).min()
    }

    pub(super) fn is_held_by(&self, owner: OwnerHash) -> bool {
        self.heads.iter().any(|head| head.asking.is_none() && head.spec.role.owner_hash() == Some(owner))
    }

    fn new_number(&mut self) -> i64 {
        self.arrivals += 1;
        self.arrivals
    }

    pub(super) fn new_sort_key(&mut self, Caller { spec, .. }: &Caller) -> SortKey {
        let number = if spec.options.newest_first { -self.new_number() } else { self.new_number() };
        SortKey { is_late: false, priority: Reverse(spec.options.priority), number }
    }

    pub(super) fn add_watcher(&mut self) -> i64 {
        let number = self.new_number();
        self.followers_mut().watchers.insert(number, Instant::now());
        number
    }

    pub(super) fn wake_owner(&self, owner: OwnerHash) {
        self.followers.iter().for_each(|followers| followers.wake_owner(owner));
    }

    pub(super) fn dismiss(&mut self) -> Vec<RawGuard> {
        self.followers.iter_mut().for_each(|followers| followers.dismiss());
        self.take_idle()
    }

    pub(super) fn remove_head(&mut self, number: i64) -> Option<Head> {
        Some(self.heads.swap_remove(self.heads.iter().position(|head| head.number == number)?))
    }
}

/// Retained holds.
impl State {
    pub(super) fn idle_count(&self) -> usize {
        self.heads.iter().filter(|head| head.idle.is_some()).count()
    }

    /// Gives `None` if the hold would be in the way of a caller. Readers are not in each other's.
    pub(super) fn idle_slot(&mut self, number: i64) -> Option<&mut Option<Box<RawGuard>>> {
        let index = self.heads.iter().position(|head| head.number == number)?;
        let reads = |head: &Head| head.spec.role.kind == LockKind::Read;
        let is_unwanted =
            !self.has_followers() && self.asking().all(|(head, _)| reads(head) && reads(&self.heads[index]));
        is_unwanted.then(|| &mut self.heads[index].idle)
    }

    pub(super) fn take_idle_for(&mut self, Caller { spec, passes, .. }: &Caller) -> Option<Box<RawGuard>> {
        let head =
            self.heads.iter_mut().find(|head| *passes && head.idle.is_some() && head.spec.is_interchangeable(spec))?;
        head.spec = spec.clone();
        head.idle.take()
    }

    pub(super) fn take_idle(&mut self) -> Vec<RawGuard> {
        self.heads.iter_mut().filter_map(|head| Some(*head.idle.take()?)).collect()
    }
}

/// Who may ask.
impl State {
    fn has_twin(&self, Caller { spec, passes, .. }: &Caller) -> bool {
        *passes && spec.role.kind == LockKind::Mutex && self.heads.iter().any(|head| head.passes && head.spec == *spec)
    }

    /// Whether the heads that could pass the lock to `caller` already ask for, or hold, too much of it to leave room.
    fn is_claimed(&self, Caller { spec, passes, .. }: &Caller) -> bool {
        let role = &spec.role;
        if !passes || spec.options.priority != 0 || role.limit == 0 {
            return false;
        }
        let peers = self.heads.iter().filter(|head| head.passes).map(|head| &head.spec.role);
        let peers = peers.filter(|peer| (peer.kind, peer.limit) == (role.kind, role.limit));
        peers.chain([role]).map(|role| u64::from(role.weight)).sum::<u64>() > u64::from(role.limit)
    }

    /// Whether `caller` may ask once nobody is ahead of it. It is counted in `callers`.
    fn has_room_for(&self, caller: &Caller, callers: usize) -> bool {
        let is_short = self.is_short && !self.is_congested;
        let is_at_a_standstill = || self.last_grant.is_none_or(|grant| grant.elapsed() > STANDSTILL);
        let priority = caller.spec.options.priority;
        let rivals = || self.asking().filter(|(head, _)| head.spec.options.priority >= priority).count();
        !self.has_twin(caller)
            && self.may_ask_one_more()
            && (callers <= FEW && !self.is_long
                || callers <= MANY && is_short && (!caller.passes || is_at_a_standstill())
                || !self.is_claimed(caller) && rivals() + usize::from(self.has_counted_holder()) < self.window.into())
    }

    /// Waiters join a busy lock's queue a few at a time, since each answer may show that it has become long. Those who
    /// are granted at once ask a window at a time, since each answer may show that the store is congested.
    fn may_ask_one_more(&self) -> bool {
        let most = match (self.is_busy, self.last_grant) {
            (true, _) => FEW,
            (false, None) => FIRST_ASKS,
            (false, Some(_)) => self.window.into(),
        };
        self.asking().filter(|(_, asking)| !asking.is_answered).count() < most
    }

    /// In the narrow window an exclusive holder still takes up room. The request of the next head then goes to the store
    /// along with the release, which saves a script call.
    fn counts_holder(&self, kind: LockKind) -> bool {
        self.window == NARROW_WINDOW && kind.is_exclusive()
    }

    fn has_counted_holder(&self) -> bool {
        self.heads.iter().any(|head| head.asking.is_none() && self.counts_holder(head.spec.role.kind))
    }

    /// The follower whose turn it is to ask. Outside a crowd, twins do not hold up those behind them.
    fn first_in_line(&self, callers: usize) -> Option<(&SortKey, &Queued)> {
        self.queued().find(|(_, queued)| callers > MANY || !self.has_twin(&queued.caller))
    }

    fn add_head(&mut self, number: i64, Caller { spec, passes, deadline }: &Caller) -> Arc<Outage> {
        let outage = Arc::<Outage>::default();
        let asking = Asking {
            waiting_since: (!deadline.only_try).then_some(deadline.started),
            outage: outage.clone(),
            is_answered: false,
        };
        self.heads.push(Head {
            number,
            spec: spec.clone(),
            passes: *passes,
            idle: None,
            asking: Some(Box::new(asking)),
        });
        outage
    }

    /// Makes a newcomer a head if it need not follow.
    pub(super) fn admit_at_once(&mut self, caller: &Caller, sort_key: SortKey) -> Option<Arc<Outage>> {
        let callers = self.callers() + 1;
        let may_ask = (callers <= FEW || !caller.deadline.only_try)
            && self.has_room_for(caller, callers)
            && self.first_in_line(callers).is_none_or(|(first, _)| sort_key < *first);
        may_ask.then(|| self.add_head(sort_key.number, caller))
    }

    /// A twin changes nothing for the others, which saves a search on the busiest path.
    pub(super) fn admit_after_joining(&mut self, newcomer: &Caller) -> Vec<Admitted> {
        if self.has_twin(newcomer) { Vec::new() } else { self.admit() }
    }

    /// Makes heads of the followers that may now ask.
    pub(super) fn admit(&mut self) -> Vec<Admitted> {
        let mut admitted = Vec::new();
        while self.has_followers() {
            let callers = self.callers();
            if callers > MANY {
                self.followers_mut().pass_over_late(Instant::now());
            }
            let may_ask = |queued: &Queued| !queued.awaits_place() && self.has_room_for(&queued.caller, callers);
            let first =
                self.first_in_line(callers).filter(|(_, queued)| may_ask(queued)).map(|(&sort_key, _)| sort_key);
            let Some((sort_key, queued)) =
                first.and_then(|sort_key| Some((sort_key, self.followers_mut().take(sort_key)?)))
            else {
                break;
            };
            admitted.push(Admitted {
                number: sort_key.number,
                outage: self.add_head(sort_key.number, &queued.caller),
                queued,
            });
        }
        admitted
    }

    /// For a follower whose time is up: `None` if the lock is known to be busy, and otherwise the outage so far.
    pub(super) fn doubt(&self, caller: &Caller) -> Option<Outage> {
        let silences = self.asking().filter_map(|(_, asking)| Some((asking.outage.since()?, &*asking.outage)));
        let is_usual = |since: Instant, outage: &Outage| {
            self.callers() > FEW && since.elapsed() < USUAL_SILENCE && outage.last_error().is_none()
        };
        let doubt = Outage::default();
        match silences.min_by_key(|&(since, _)| since) {
            Some((since, outage)) if !is_usual(since, outage) => doubt.continue_from(outage),
            _ if self.is_busy || self.has_twin(caller) || self.is_claimed(caller) => return None,
            _ => {}
        }
        Some(doubt)
    }
}

/// What the heads learn, and hand-overs.
impl State {
    /// `outage` tells which head was refused. `ahead` is given for one that has just joined the store's queue.
    pub(super) fn note_busy(&mut self, outage: &Outage, ahead: Option<u32>, had_place: bool) {
        self.is_busy = true;
        let mut heads = self.heads.iter_mut().filter_map(|head| head.asking.as_mut());
        heads.find(|asking| std::ptr::eq(&*asking.outage, outage)).into_iter().for_each(|head| head.is_answered = true);
        if let Some(ahead) = ahead {
            self.note_length(ahead, had_place);
            self.window = if ahead < LONG_QUEUE && !self.is_congested { WINDOW } else { NARROW_WINDOW };
        }
    }

    /// A head that had a reserved place did not join at the end, so few ahead of it do not make a short queue.
    fn note_length(&mut self, ahead: u32, had_place: bool) {
        self.is_short = (ahead as usize) < MANY && (self.is_short || !had_place);
        self.is_long = ahead >= LONG_QUEUE;
    }

    /// `number` is the caller's, if it is a head. Gives the number under which it is a head as a holder, if it is.
    pub(super) fn note_grant(
        &mut self,
        caller: &Caller,
        number: Option<i64>,
        waited: bool,
        had_place: bool,
    ) -> Option<i64> {
        self.last_grant = Some(Instant::now());
        if !waited {
            self.is_busy = false;
            self.note_length(0, had_place);
            self.window = match self.is_congested {
                true => (self.window - 1).max(NARROW_WINDOW),
                false => (self.window + u8::from(self.has_followers())).min(WIDE_WINDOW),
            };
        }
        let _head = number.and_then(|number| self.remove_head(number));
        let kind = caller.spec.role.kind;
        let may_pass = caller.passes && number.is_some() && (kind == LockKind::Mutex || self.has_followers());
        let may_retain = caller.passes && caller.spec.options.retain.is_some();
        let holders = self.heads.len() - self.asking().count();
        ((may_pass || may_retain || caller.spec.role.owner().is_some() || self.counts_holder(kind) && !caller.passes)
            && holders < MAX_HOLDING_HEADS)
            .then(|| {
                let number = self.new_number();
                self.heads.push(Head {
                    number,
                    spec: caller.spec.clone(),
                    passes: caller.passes,
                    idle: None,
                    asking: None,
                });
                number
            })
    }

    /// Takes the follower to which the head `number` may pass its hold.
    pub(super) fn take_next_holder(&mut self, number: i64) -> Option<Queued> {
        let index = self.heads.iter().position(|head| head.number == number && head.passes)?;
        let held = &self.heads[index].spec;
        // A follower with another label waits for its own twin, if it has one.
        let is_fit = |next: &Caller| {
            next.passes && held.is_interchangeable(&next.spec) && (*held == next.spec || !self.has_twin(next))
        };
        let looked_at = if held.role.kind == LockKind::Mutex && self.follower_count() <= MANY { MANY } else { 1 };
        let (&sort_key, _) = self.queued().take(looked_at).find(|(_, queued)| is_fit(&queued.caller))?;
        let queued = self.followers_mut().take(sort_key)?;
        self.heads[index].spec = queued.caller.spec.clone();
        self.last_grant = Some(Instant::now());
        // Hand-overs cost the store nothing, so the window makes way for them.
        self.window -= u8::from(self.window > WINDOW);
        Some(queued)
    }
}
