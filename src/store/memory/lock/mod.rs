//! One lock in memory: a list of holders and a queue of waiters, with one rule for every kind.
//!
//! Each step does what its namesake under `lua/lock/steps` does. A differential test runs random steps through both,
//! and compares their replies, their messages and what they keep.

mod holders;
mod monitors;
mod queue;
mod reclaim;

use std::collections::BTreeMap;
use std::time::Duration;

use self::holders::{agree_on_the_limit, as_stored};
use self::monitors::Monitoring;
use crate::base::fence::Fence;
use crate::store::{
    Acquire, Acquired, Busy, ClientId, Found, Grant, HOST, Hold, HoldInfo, IfBusy, ListedHolder, ListedWaiter, Listing,
    LockKind, Message, Order, Places, Release, Reply, Report, Reported, Restore, Role, Step, Token, Transfer,
    TransferPurpose,
};

/// The places of one priority lie in a band of this width.
const PRIORITY_BAND: i64 = 1 << 40;

/// What a lock needs from its store.
pub(crate) trait Context {
    /// The time since 1970.
    fn now(&self) -> Duration;
    /// What is left of the grace of a new run, during which nothing is granted.
    fn grace_left(&self) -> Option<Duration>;
    fn reserve_fences(&mut self, holder: Token, proposed: u64, count: u32) -> Grant;
    /// Makes every later fence larger than `last`, which was issued elsewhere.
    fn raise_fences(&mut self, last: Fence);
    /// Whether a step may make more than one grant. In Redis the steps of one call share a limit.
    fn may_grant_more(&self) -> bool {
        true
    }
    fn send(&mut self, message: Message);
    fn wake_redisson(&mut self);
    fn is_subscribed(&self, client: ClientId) -> bool;
}

#[derive(Clone, Debug)]
pub(crate) struct Holder {
    pub(crate) hold: Hold,
    pub(crate) fence: Fence,
    pub(crate) deadline: Duration,
}

#[derive(Clone, Debug)]
pub(crate) struct Waiter {
    pub(crate) hold: Hold,
    pub(crate) place: i64,
    /// After this it is dead. It keeps its place until a step comes upon it.
    pub(crate) deadline: Duration,
    pub(crate) stamp: u64,
    pub(crate) fence_count: u32,
    /// In its turn it is woken, and not granted the lock.
    pub(crate) only_woken: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Lock {
    pub(crate) holders: Vec<Holder>,
    /// In order of service.
    pub(crate) queue: Vec<Waiter>,
    /// No entry of the queue lasts longer.
    pub(crate) queue_deadline: Duration,
    /// The last place that is reserved at each priority. These end with the queue.
    reserved: BTreeMap<i32, i64>,
    /// A queue that has only reservations left lasts until this.
    reserved_until: Duration,
    /// The last report of each client whose tasks wait without an entry, and until when it counts.
    unlisted: BTreeMap<ClientId, (Report, Duration)>,
    /// The holders that are to be told of a rival. These end with the queue too.
    monitors: Vec<Monitoring>,
}

impl Holder {
    pub(crate) fn info(&self) -> HoldInfo {
        info_of(&self.hold)
    }
}

fn info_of(hold: &Hold) -> HoldInfo {
    HoldInfo { token: hold.token, role: without_reader(&hold.role), process: std::process::id(), host: HOST.clone() }
}

/// A reader's owner is neither listed nor queued.
fn without_reader(role: &Role) -> Role {
    Role { party: role.party.clone().filter(|_| !role.is_owned_read()), ..role.clone() }
}

impl Waiter {
    fn id(&self) -> Token {
        self.hold.token.waiter_id()
    }

    fn priority(&self) -> i32 {
        if self.only_woken { 0 } else { 1000 - (self.place / PRIORITY_BAND) as i32 }
    }
}

/// The steps.
impl Lock {
    /// Drops what has expired. Returns whether anything is left.
    pub(crate) fn expire(&mut self, now: Duration) -> bool {
        self.holders.retain(|holder| holder.deadline > now);
        self.unlisted.retain(|_, &mut (_, deadline)| deadline > now);
        if !self.has_queue() || self.queue_deadline <= now {
            (self.queue, self.reserved, self.reserved_until, self.queue_deadline) = Default::default();
            self.monitors.clear();
        }
        self.has_queue() || !self.holders.is_empty() || !self.unlisted.is_empty()
    }

    pub(crate) fn run(&mut self, step: &Step, store: &mut dyn Context) -> Reply {
        self.expire(store.now());
        if let Some(reply) = store.grace_left().and_then(|left| self.run_in_grace(step, left, store)) {
            return reply;
        }
        let held = match step {
            Step::Acquire(request) => return Reply::Acquired(self.acquire(request, store)),
            Step::Inspect(max) => return Reply::Listing(self.inspect(*max, store.now())),
            Step::Report(request) => return Reply::Reported(self.report(*request, store.now())),
            Step::Monitor(request) => return Reply::Monitored(self.monitor(*request, store)),
            Step::Relabel(token, label) => {
                self.position(*token).map(|at| self.holders[at].hold.role.label.clone_from(label)).is_some()
            }
            Step::Renew(request) => self.extend(request.token, store.now() + request.ttl).is_some(),
            Step::Transfer(request) | Step::Release(Release::Linger(request)) => {
                self.transfer(request, store)
                    || request.purpose == TransferPurpose::Release && store.grace_left().is_some()
            }
            Step::Release(Release::Token(_, token)) => {
                self.release(*token, false, store) || store.grace_left().is_some()
            }
            Step::Release(Release::AllBut(token, permits)) => self.reduce(*token, *permits, store),
            Step::Release(Release::Undo(token)) => self.release(*token, true, store) || store.grace_left().is_some(),
            Step::Release(Release::Force(token)) => self.force_release(*token, store),
            // Java cannot hold a lock here.
            Step::Release(Release::ForceRedisson(_)) => false,
            Step::StoreFence(token, grant) => self.store_fence(*token, *grant, store),
            Step::Restore(request, _) => self.restore(request, store),
            Step::Reclaim(request) => self.reclaim(request, store),
            Step::LookAhead => {
                self.cut_disconnected(store);
                true
            }
        };
        Reply::Found(if held { Found::Held } else { Found::Gone })
    }

    fn acquire(&mut self, request: &Acquire, store: &mut dyn Context) -> Acquired {
        let (hold, deadline) = (&request.hold, store.now() + request.ttl);
        if let Some(fence) = self.extend(hold.token, deadline) {
            let readers = self.holders.iter_mut().filter(|held| held.hold.role.kind == LockKind::Read);
            // A grant from the queue does not know a reader's owner.
            readers
                .filter(|held| held.hold.token == hold.token)
                .for_each(|held| held.hold.role.party.clone_from(&hold.role.party));
            return Acquired::Granted(Grant { fence, fence_count: 1 });
        }
        let rival = self.serve(Some(hold.token), store).filter(|head| head.id() != hold.token.waiter_id());
        let hold = &self.resolve_reader(hold);
        if let Some(peer) = self.peer(&hold.role).filter(|peer| !agree_on_the_limit(peer, &hold.role)) {
            return Acquired::Conflict { limit: peer.limit };
        }
        let entry = if let IfBusy::Queue(entry) = request.if_busy { Some(entry) } else { None };
        let outranks = |rival: &Waiter| {
            entry.is_some_and(|entry| matches!(entry.order, Order::First) || self.new_place(entry.order) < rival.place)
        };
        if self.admits(&hold.role) && (self.is_reentry(&hold.role) || rival.as_ref().is_none_or(outranks)) {
            let grant = self.grant(hold, deadline, request.proposed_fence, request.fence_count, store);
            self.serve(None, store);
            return Acquired::Granted(grant);
        }

        let ahead = entry.map_or(0, |entry| self.stand_in_queue(request, entry, store.now()));
        if ahead == 0 && !self.holders.is_empty() {
            self.cut_disconnected(store);
            self.tell_monitors(!matches!(request.if_busy, IfBusy::GiveUp), store);
        }
        // An owner's lock is free once all its holds have ended. Any other may have room after the first.
        let ends = self.holders.iter().map(|holder| holder.deadline);
        let vacancy = if self.owner().is_some() { ends.max() } else { ends.min() };
        let next_chance = vacancy.into_iter().chain(rival.map(|rival| rival.deadline)).min();
        let polls = matches!(request.if_busy, IfBusy::Poll);
        Acquired::Busy(Busy {
            expires_in: next_chance.map(|end| end - store.now()),
            ahead: ahead as u32,
            foreign: false,
            owner: self.owner().filter(|_| polls).and_then(|holder| holder.hold.role.owner_hash()),
        })
    }

    fn release(&mut self, token: Token, keeps_entry: bool, store: &mut dyn Context) -> bool {
        let held = self.remove(token, store);
        if !held && !keeps_entry {
            self.leave_queue(token);
        }
        self.after_release(keeps_entry.then_some(token), store);
        held
    }

    fn after_release(&mut self, caller: Option<Token>, store: &mut dyn Context) {
        self.serve(caller, store);
        if self.queue.is_empty() && !self.reserved.is_empty() {
            self.queue_deadline = self.reserved_until;
        }
    }

    fn force_release(&mut self, token: Token, store: &mut dyn Context) -> bool {
        self.position(token).is_some() && {
            self.holders.retain(|holder| holder.hold.token == token);
            self.remove(token, store);
            self.tell_monitors(false, store);
            self.after_release(None, store);
            true
        }
    }

    fn reduce(&mut self, token: Token, permits: u32, store: &mut dyn Context) -> bool {
        let Some(role) = self.position(token).map(|at| &mut self.holders[at].hold.role) else {
            return false;
        };
        if permits < role.weight {
            role.weight = permits;
            self.serve(None, store);
        }
        true
    }

    fn transfer(&mut self, Transfer { from, max_fence, to, ttl, .. }: &Transfer, store: &mut dyn Context) -> bool {
        let deadline = store.now() + *ttl;
        if self.extend(to.token, deadline).is_some() {
            return true;
        }
        let to = &self.resolve_reader(to);
        let held = self.position(*from).map(|at| &mut self.holders[at]);
        let Some(held) = held.filter(|held| max_fence.is_none_or(|max| held.fence <= max)) else {
            return false;
        };
        if held.hold.role.kind == LockKind::Redisson && deadline < held.deadline {
            store.wake_redisson();
        }
        *held = Holder { hold: as_stored(to, store), fence: held.fence, deadline };
        self.leave_queue(*from);
        // The expiry that the first waiter counts on has changed.
        if let Some(head) = self.serve(None, store) {
            store.send(Message::Wake { token: head.id() });
        }
        true
    }

    fn store_fence(&mut self, token: Token, grant: Grant, store: &mut dyn Context) -> bool {
        self.position(token).is_some() && {
            store.raise_fences(grant.last());
            // The holds of an owner have one fence between them.
            let holds =
                self.holders.iter_mut().filter(|held| held.hold.token == token || held.hold.role.kind.has_owner());
            holds.for_each(|held| held.fence = held.fence.max(grant.fence));
            true
        }
    }

    fn restore(&mut self, Restore { hold, ttl, grant }: &Restore, store: &mut dyn Context) -> bool {
        let hold = &self.resolve_reader(hold);
        self.position(hold.token).is_some()
            || self.admits(&hold.role) && {
                store.raise_fences(grant.last());
                let fence = self.owner().map_or(grant.fence, |owner| owner.fence);
                self.holders.push(Holder { hold: hold.clone(), fence, deadline: store.now() + *ttl });
                self.leave_queue(hold.token);
                true
            }
    }

    fn report(&mut self, report: Report, now: Duration) -> Reported {
        let Report { client, waiting, lease, reserve, .. } = report;
        self.unlisted.remove(&client);
        self.unlisted.extend((waiting > 0).then_some((client, (report, now + lease))));
        let first_place = reserve.map(|Places { priority, count }| {
            let first = self.new_place(Order::Priority(priority));
            self.reserved.insert(priority, first + count as i64 - 1);
            first.cast_unsigned()
        });
        if waiting > 0 || first_place.is_some() {
            self.queue_deadline = self.queue_deadline.max(now + lease);
            if !self.reserved.is_empty() {
                self.reserved_until = self.reserved_until.max(now + lease);
            }
        } else if self.unlisted.is_empty() {
            (self.reserved, self.reserved_until) = Default::default();
        }
        Reported { first_place, owner: self.owner().and_then(|holder| holder.hold.role.owner_hash()) }
    }

    fn inspect(&self, max: usize, now: Duration) -> Listing {
        let holder = |holder: &Holder| ListedHolder {
            left: holder.deadline - now,
            fence: holder.fence,
            hold: holder.info(),
            retains: self.is_retaining(holder.hold.token, now),
        };
        let waiter = |waiter: &Waiter| ListedWaiter {
            stamp: waiter.stamp,
            priority: waiter.priority(),
            hold: info_of(&waiter.hold),
        };
        Listing {
            foreign: None,
            holders: self.holders.iter().take(max).map(holder).collect(),
            waiters: self.queue.iter().take(max).filter(|waiter| waiter.deadline > now).map(waiter).collect(),
            unlisted: self.unlisted.values().map(|(report, _)| report.waiting).sum(),
            unlisted_wait: self.unlisted.values().map(|(report, _)| report.longest_wait).max().unwrap_or_default(),
        }
    }
}
