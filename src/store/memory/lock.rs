//! One lock in memory: a list of holders and a queue of waiters, with one rule for every kind.
//!
//! Each step does what its namesake under `lua/lock/steps` does. A differential test runs random steps through both,
//! and compares their replies, their messages and what they keep.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::base::fence::Fence;
use crate::store::{
    Acquire, Acquired, Busy, ClientId, Found, Grant, HOST, Hold, HoldInfo, IfBusy, ListedHolder, ListedWaiter, Listing,
    LockKind, Message, Order, Places, QueueEntry, Release, Reply, Report, Reported, Restore, Role, Step, Token,
    Transfer,
};

/// The places of one priority lie in a band of this width.
const PRIORITY_BAND: i64 = 1 << 40;
/// After so many grants in one step, the next waiter is woken to carry on.
const GRANTS_PER_STEP: usize = 16;
/// How far into the queue an owner's other waiters are looked for.
const WAITERS_SEARCHED: usize = 64;

/// What a lock needs from its store.
pub(crate) trait Context {
    /// The time since 1970.
    fn now(&self) -> Duration;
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

#[derive(Debug, Default)]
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
    /// How many tasks of each client wait without an entry, and until when that counts.
    unlisted: BTreeMap<ClientId, (usize, Duration)>,
}

impl Holder {
    pub(super) fn info(&self) -> HoldInfo {
        info_of(&self.hold)
    }
}

fn info_of(hold: &Hold) -> HoldInfo {
    HoldInfo { token: hold.token, role: hold.role.clone(), process: std::process::id(), host: HOST.clone() }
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
        }
        self.has_queue() || !self.holders.is_empty() || !self.unlisted.is_empty()
    }

    pub(crate) fn run(&mut self, step: &Step, store: &mut dyn Context) -> Reply {
        self.expire(store.now());
        let held = match step {
            Step::Acquire(request) => return Reply::Acquired(self.acquire(request, store)),
            Step::Inspect(max) => return Reply::Listing(self.inspect(*max, store.now())),
            Step::Report(request) => return Reply::Reported(self.report(*request, store.now())),
            Step::Relabel(token, label) => {
                self.position(*token).map(|at| self.holders[at].hold.role.label.clone_from(label)).is_some()
            }
            Step::Renew(request) => self.extend(request.token, store.now() + request.ttl).is_some(),
            Step::Transfer(request) | Step::Release(Release::Park(request)) => self.transfer(request, store),
            Step::Release(Release::Token(_, token)) => self.release(*token, false, store),
            Step::Release(Release::Undo(token)) => self.release(*token, true, store),
            Step::Release(Release::Force(token)) => self.force_release(*token, store),
            // Java cannot hold a lock here.
            Step::Release(Release::ForceRedisson(_)) => false,
            Step::StoreFence(token, grant) => self.store_fence(*token, *grant, store),
            Step::Restore(request, _) => self.restore(request, store),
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
            return Acquired::Granted(Grant { fence, fence_count: 1 });
        }
        let rival = self.serve(Some(hold.token), store).filter(|head| head.id() != hold.token.waiter_id());
        if let Some(peer) = self.peer(&hold.role).filter(|peer| peer.limit != hold.role.limit) {
            return Acquired::Conflict { limit: peer.limit };
        }
        let entry = if let IfBusy::Queue(entry) = request.if_busy { Some(entry) } else { None };
        let outranks = |rival: &Waiter| {
            entry.is_some_and(|entry| matches!(entry.order, Order::First) || self.new_place(entry.order) < rival.place)
        };
        if self.admits(&hold.role) && (self.owner().is_some() || rival.as_ref().is_none_or(outranks)) {
            let grant = self.grant(hold, deadline, request.proposed_fence, request.fence_count, store);
            self.serve(None, store);
            return Acquired::Granted(grant);
        }

        let ahead = entry.map_or(0, |entry| self.stand_in_queue(request, entry, store.now()));
        if ahead == 0 {
            self.cut_disconnected(store);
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
        let held = self.position(token).map(|at| self.holders.remove(at));
        match &held {
            Some(held) => {
                // Redisson's waiters sleep until the expiry that they last saw, so a much earlier one is announced.
                let is_much_earlier = |end| end + Duration::from_secs(1) < held.deadline;
                let ends_sooner = self.holders.iter().map(|holder| holder.deadline).all(is_much_earlier);
                if held.hold.role.kind == LockKind::Redisson && ends_sooner {
                    store.wake_redisson();
                }
            }
            None if keeps_entry => {}
            None => self.leave_queue(token),
        }
        self.serve(keeps_entry.then_some(token), store);
        if self.queue.is_empty() {
            self.queue_deadline = self.reserved_until;
        }
        held.is_some()
    }

    fn force_release(&mut self, token: Token, store: &mut dyn Context) -> bool {
        self.position(token).is_some() && {
            self.holders.retain(|holder| holder.hold.token == token);
            self.release(token, false, store)
        }
    }

    fn transfer(&mut self, Transfer { from, to, ttl }: &Transfer, store: &mut dyn Context) -> bool {
        let deadline = store.now() + *ttl;
        if self.extend(to.token, deadline).is_some() {
            return true;
        }
        let Some(held) = self.position(*from).map(|at| &mut self.holders[at]) else {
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
        self.position(hold.token).is_some()
            || self.admits(&hold.role) && {
                store.raise_fences(grant.last());
                let fence = self.owner().map_or(grant.fence, |owner| owner.fence);
                self.holders.push(Holder { hold: hold.clone(), fence, deadline: store.now() + *ttl });
                self.leave_queue(hold.token);
                true
            }
    }

    fn report(&mut self, Report { client, waiting, lease, reserve }: Report, now: Duration) -> Reported {
        self.unlisted.remove(&client);
        self.unlisted.extend((waiting > 0).then_some((client, (waiting, now + lease))));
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
        let holder =
            |holder: &Holder| ListedHolder { left: holder.deadline - now, fence: holder.fence, hold: holder.info() };
        let waiter = |waiter: &Waiter| ListedWaiter { priority: waiter.priority(), hold: info_of(&waiter.hold) };
        Listing {
            foreign: None,
            holders: self.holders.iter().take(max).map(holder).collect(),
            waiters: self.queue.iter().take(max).filter(|waiter| waiter.deadline > now).map(waiter).collect(),
            unlisted: self.unlisted.values().map(|&(count, _)| count).sum(),
        }
    }
}

/// A hold may be cut to its grace only if its client was seen to be subscribed when it was granted.
fn as_stored(hold: &Hold, store: &dyn Context) -> Hold {
    Hold { grace: hold.grace.filter(|_| store.is_subscribed(hold.token.client)), ..hold.clone() }
}

/// The holders.
impl Lock {
    fn position(&self, token: Token) -> Option<usize> {
        self.holders.iter().position(|holder| holder.hold.token == token)
    }

    /// Makes a hold last until `deadline` at least, and gives its fence.
    fn extend(&mut self, token: Token, deadline: Duration) -> Option<Fence> {
        let held = self.position(token).map(|at| &mut self.holders[at])?;
        held.deadline = held.deadline.max(deadline);
        Some(held.fence)
    }

    /// The first holder, if the lock is held by an owner who may re-enter.
    fn owner(&self) -> Option<&Holder> {
        self.holders.first().filter(|holder| holder.hold.role.kind.has_owner())
    }

    /// The role of the holders, if it has the kind and the party of `role`.
    fn peer(&self, role: &Role) -> Option<&Role> {
        let same_kind = |other: &Role| other.kind == role.kind || other.kind.has_owner() && role.kind.has_owner();
        let present = self.holders.first().map(|holder| &holder.hold.role);
        present.filter(|other| same_kind(other) && other.party == role.party)
    }

    fn admits(&self, role: &Role) -> bool {
        let used = || self.holders.iter().map(|holder| u64::from(holder.hold.role.weight)).sum::<u64>();
        let has_room = || role.limit == 0 || used() + u64::from(role.weight) <= u64::from(role.limit);
        self.holders.is_empty() || self.peer(role).is_some_and(|peer| peer.limit == role.limit && has_room())
    }

    fn grant(&mut self, hold: &Hold, deadline: Duration, proposed: u64, count: u32, store: &mut dyn Context) -> Grant {
        // If this makes an owner, that owner's other waiters may re-enter from wherever they stand.
        if hold.role.kind.has_owner() && self.holders.is_empty() {
            let now = store.now();
            for waiter in self.queue.iter().take(WAITERS_SEARCHED).filter(|waiter| waiter.deadline > now) {
                let Role { kind, party, .. } = &waiter.hold.role;
                if *kind == LockKind::Reentrant && *party == hold.role.party && waiter.id() != hold.token.waiter_id() {
                    store.send(Message::Wake { token: waiter.id() });
                }
            }
        }
        let grant = match self.owner() {
            Some(owner) => Grant { fence: owner.fence, fence_count: 1 },
            None => store.reserve_fences(hold.token, proposed, count),
        };
        self.holders.push(Holder { hold: as_stored(hold, store), fence: grant.fence, deadline });
        self.leave_queue(hold.token);
        grant
    }

    fn cut_disconnected(&mut self, store: &mut dyn Context) {
        for Holder { hold, deadline, .. } in &mut self.holders {
            if let Some(end) = hold.grace.map(|grace| store.now() + grace).filter(|end| end < deadline)
                && !store.is_subscribed(hold.token.client)
            {
                *deadline = end;
                if hold.role.kind == LockKind::Redisson {
                    store.wake_redisson();
                }
            }
        }
    }
}

/// The queue.
impl Lock {
    /// Grants the lock to waiters in order while they fit, stopping at `caller`. Returns the one that it stopped at.
    fn serve(&mut self, caller: Option<Token>, store: &mut dyn Context) -> Option<Waiter> {
        let mut served = 0;
        loop {
            let head = self.waiter_behind(0, store.now())?.clone();
            if caller.map(Token::waiter_id) == Some(head.id()) || !self.admits(&head.hold.role) {
                return Some(head);
            }
            if head.only_woken || served == GRANTS_PER_STEP || served > 0 && !store.may_grant_more() {
                store.send(Message::Wake { token: head.id() });
                return Some(head);
            }
            // The grant ends when the entry would have, so a dead waiter costs no more than its entry.
            let grant = self.grant(&head.hold, head.deadline, 0, head.fence_count, store);
            store.send(Message::Grant { token: head.id(), grant, stamp: head.stamp });
            if head.hold.role.limit == 1 && caller.is_none() {
                return None;
            }
            served += 1;
        }
    }

    /// The first live waiter behind `place`. Dead ones on the way are removed.
    fn waiter_behind(&mut self, place: i64, now: Duration) -> Option<&Waiter> {
        let first = self.queue.partition_point(|waiter| waiter.place <= place);
        let dead = self.queue[first..].iter().take_while(|waiter| waiter.deadline <= now).count();
        self.queue.drain(first..first + dead);
        self.queue.get(first)
    }

    fn has_queue(&self) -> bool {
        !(self.queue.is_empty() && self.reserved.is_empty())
    }

    fn leave_queue(&mut self, token: Token) {
        self.queue.retain(|waiter| waiter.id() != token.waiter_id());
    }

    fn new_place(&self, order: Order) -> i64 {
        match (order, self.queue.first()) {
            (Order::Since(place) | Order::Reserved(place), _) => place.cast_signed(),
            (Order::First, Some(head)) => (head.place - 1).max(1),
            (Order::First, None) => self.new_place(Order::Priority(0)),
            (Order::Priority(priority), _) => {
                let band = i64::from(1000 - priority) * PRIORITY_BAND;
                let ahead = &self.queue[..self.queue.partition_point(|waiter| waiter.place < band + PRIORITY_BAND)];
                let last = ahead.last().map(|last| last.place).max(self.reserved.get(&priority).copied());
                last.map_or(band, |last| last.max(band)) + 1
            }
        }
    }

    /// Adds a waiter, or refreshes it where it stands. Returns how many are ahead, dead or alive.
    fn stand_in_queue(&mut self, request: &Acquire, entry: QueueEntry, now: Duration) -> usize {
        let id = request.hold.token.waiter_id();
        if !self.has_queue() {
            self.queue_deadline = now;
        }
        let old_place = self.queue.iter().position(|waiter| waiter.id() == id).map(|at| self.queue.remove(at).place);
        let place = old_place.unwrap_or_else(|| self.new_place(entry.order));
        let waiter = Waiter {
            hold: request.hold.clone(),
            place,
            deadline: now + entry.lease,
            stamp: entry.stamp,
            fence_count: request.fence_count,
            only_woken: matches!(entry.order, Order::Since(_)),
        };
        self.queue_deadline = self.queue_deadline.max(waiter.deadline);
        // Redis orders the members of one score by their text.
        let is_ahead =
            |other: &Waiter| other.place < place || other.place == place && other.id().to_string() < id.to_string();
        self.queue.insert(self.queue.partition_point(is_ahead), waiter);
        // Each waiter clears the dead behind it, so that they cannot pile up under a long hold.
        if old_place.is_some() {
            self.waiter_behind(place, now);
        }
        self.queue.partition_point(|waiter| waiter.place < place)
    }
}
