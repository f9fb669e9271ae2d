//! What happens in one case. A plan names no tokens, only "some holder" or
//! "some waiter", so it still makes sense when shrinking takes parts away.

use std::cmp::Ordering;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::NAMES;
use super::ticks::Ticks;
use crate::store::{LockKind, Order, Role};

#[derive(Clone, Debug)]
pub(super) struct Plan {
    /// How many of the names are in use.
    pub(super) names: usize,
    pub(super) roles: Vec<Role>,
    /// The server is one master of a Redlock: waiters are woken, and fences proposed.
    pub(super) redlock: bool,
    /// The server may evict keys, so the script keeps a copy of each lock.
    pub(super) evicts: bool,
    pub(super) rounds: Vec<Round>,
}

#[derive(Clone, Debug)]
pub(super) enum Round {
    /// One script call.
    Call(Vec<Op>),
    Age(Ticks),
    Foreign {
        name: usize,
        key_type: &'static str,
        ttl: Option<Ticks>,
    },
    LoseCounters,
    /// The grace of a new run begins, or ends.
    Grace(bool),
    /// Every lock key is evicted, if the server evicts.
    Evict,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Op {
    /// An acquire with a new token. Without an order it does not wait.
    Arrive {
        name: usize,
        role: usize,
        order: Option<Order>,
        ask: Ask,
    },
    AskAgain(Who, Ask),
    Release(Who),
    Undo(Who),
    Renew(Who, Ticks),
    Transfer {
        who: Who,
        downgrade: bool,
        /// Whether the fence that it names, if it names one, is below that of every hold.
        outdated: Option<bool>,
        ttl: Ticks,
    },
    StoreFence {
        who: Who,
        ahead: bool,
        fence_count: u32,
    },
    Restore(Who, Ticks),
    /// Its fence is the same as that of the lock's first holder, or else older or newer than any.
    Reclaim {
        who: Who,
        ttl: Ticks,
        fence: Ordering,
    },
    ForceRelease(Who),
    LookAhead(Who),
    Inspect(Who),
    /// Its client reports so many waiters, and reserves places for them at this priority.
    Report {
        who: Who,
        waiting: usize,
        priority: Option<i32>,
        lease: Ticks,
    },
    Relabel(Who),
    /// A lease of zero stops it.
    Monitor {
        who: Who,
        lease: Ticks,
        retains: bool,
    },
    /// It keeps one permit.
    Reduce(Who),
    /// A copy of the step that was made so many steps before the last.
    Resend(usize),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Ask {
    pub(super) ttl: Ticks,
    pub(super) lease: Ticks,
    pub(super) fence_count: u32,
    pub(super) clock: Clock,
}

/// The clock that proposes a fence, against the server's.
#[derive(Clone, Copy, Debug)]
pub(super) enum Clock {
    Right,
    Behind,
    FarAhead,
}

/// The number chooses among those that there are, newest first.
#[derive(Clone, Copy, Debug)]
pub(super) enum Who {
    Holder(usize),
    Waiter(usize),
    Anyone(usize),
}

pub(super) fn plans() -> impl Strategy<Value = Plan> {
    let names = prop_oneof![2 => Just(1), 1 => 2..=NAMES.len()];
    let server = (prop::bool::weighted(0.3), prop::bool::weighted(0.4));
    let plan = |(names, roles, (redlock, evicts), rounds)| Plan { names, roles, redlock, evicts, rounds };
    (names, roles(), server, vec(round(), 1..40)).prop_map(plan)
}

/// Mostly one family of lock, as in real use, and sometimes all of them on one name.
fn roles() -> impl Strategy<Value = Vec<Role>> {
    let party = |kind, party: &str| Role { party: Some(party.into()), ..Role::new(kind) };
    let permits = |weight, limit| Role { weight, limit, ..Role::new(LockKind::Semaphore) };
    let resizable = |weight, limit| Role { party: Some(Role::RESIZABLE.into()), ..permits(weight, limit) };
    let mutexes =
        vec![Role::new(LockKind::Mutex), Role { label: Some("a b\n%é ".into()), ..Role::new(LockKind::Mutex) }];
    let families = [
        mutexes.clone(),
        vec![Role::new(LockKind::Read), Role::new(LockKind::Write)],
        vec![party(LockKind::Reentrant, "ann"), party(LockKind::Reentrant, "bö:1"), party(LockKind::Redisson, "ann")],
        vec![permits(1, 3), permits(2, 3), permits(1, 3), permits(3, 3), permits(1, 1)],
        vec![party(LockKind::Group, "red team"), party(LockKind::Group, "-")],
        vec![resizable(1, 1), resizable(1, 3), resizable(2, 4), permits(1, 3)],
        vec![
            party(LockKind::Read, "ann"),
            party(LockKind::Read, "-"),
            party(LockKind::Reentrant, "ann"),
            Role::new(LockKind::Read),
            Role::new(LockKind::Write),
        ],
    ];
    prop_oneof![1 => Just(mutexes), 4 => select(families.to_vec()), 1 => Just(families.concat())]
}

fn round() -> impl Strategy<Value = Round> {
    let key_type = select(&["string", "hash", "zset", "list"][..]);
    let foreign = (0..NAMES.len(), key_type, prop::option::weighted(0.8, 1..3_i64));
    // More than the script grants in one step, and deeper than it sweeps at once.
    let crowd = (arrival(), 17..20_usize).prop_map(|(op, count)| vec![op; count]);
    prop_oneof![
        80 => vec(op(), 1).prop_map(Round::Call),
        40 => vec(op(), 2..7).prop_map(Round::Call),
        // The shortcuts work on runs of one step.
        10 => vec(arrival(), 2..5).prop_map(Round::Call),
        10 => vec(who().prop_map(Op::Release), 2..5).prop_map(Round::Call),
        6 => vec(renewal(), 2..5).prop_map(Round::Call),
        2 => crowd.prop_map(Round::Call),
        24 => (1..4_i64).prop_map(Round::Age),
        3 => foreign.prop_map(|(name, key_type, ttl)| Round::Foreign { name, key_type, ttl }),
        1 => Just(Round::LoseCounters),
        10 => prop::bool::weighted(0.35).prop_map(Round::Grace),
        12 => Just(Round::Evict),
    ]
}

fn op() -> impl Strategy<Value = Op> {
    prop_oneof![
        12 => arrival(),
        6 => (waiter(), ask()).prop_map(|(who, ask)| Op::AskAgain(who, ask)),
        10 => who().prop_map(Op::Release),
        2 => who().prop_map(Op::Undo),
        4 => renewal(),
        3 => (who(), any::<bool>(), proptest::option::of(proptest::bool::weighted(0.25)), lease())
            .prop_map(|(who, downgrade, outdated, ttl)| Op::Transfer { who, downgrade, outdated, ttl }),
        2 => (who(), any::<bool>(), fence_count()).prop_map(|(who, ahead, fence_count)| Op::StoreFence { who, ahead, fence_count }),
        1 => (waiter(), lease()).prop_map(|(who, ttl)| Op::Restore(who, ttl)),
        6 => (waiter(), lease(), select(&[Ordering::Less, Ordering::Equal, Ordering::Greater][..]))
            .prop_map(|(who, ttl, fence)| Op::Reclaim { who, ttl, fence }),
        1 => who().prop_map(Op::ForceRelease),
        1 => prop_oneof![1 => who().prop_map(Op::LookAhead), 3 => who().prop_map(Op::Inspect)],
        3 => (who(), 0..3_usize, prop::option::of(select(&[0, 0, 1, -1000][..])), lease())
            .prop_map(|(who, waiting, priority, lease)| Op::Report { who, waiting, priority, lease }),
        1 => who().prop_map(Op::Relabel),
        5 => (who(), 0..7_i64, any::<bool>()).prop_map(|(who, lease, retains)| Op::Monitor { who, lease, retains }),
        2 => who().prop_map(Op::Reduce),
        5 => prop_oneof![0..2_usize, 0..40_usize].prop_map(Op::Resend),
    ]
}

fn arrival() -> impl Strategy<Value = Op> {
    let priority = select(&[0, 0, 0, 0, 1, -1, 1000, -1000][..]).prop_map(Order::Priority);
    // These are among the first places at priority 0, so they fall before, on and behind those that are taken.
    let reserved = (1..6_u64).prop_map(|arrival| Order::Reserved((1000 << 40) + arrival));
    let order = prop::option::weighted(0.7, prop_oneof![8 => priority, 1 => reserved, 1 => Just(Order::First)]);
    (0..6_usize, 0..60_usize, order, ask()).prop_map(|(name, role, order, ask)| Op::Arrive { name, role, order, ask })
}

fn renewal() -> impl Strategy<Value = Op> {
    (who(), lease()).prop_map(|(who, ttl)| Op::Renew(who, ttl))
}

fn ask() -> impl Strategy<Value = Ask> {
    let clock = select(&[Clock::Right, Clock::Right, Clock::Behind, Clock::FarAhead][..]);
    (lease(), lease(), fence_count(), clock).prop_map(|(ttl, lease, fence_count, clock)| Ask {
        ttl,
        lease,
        fence_count,
        clock,
    })
}

fn lease() -> impl Strategy<Value = Ticks> {
    1..7_i64
}

fn fence_count() -> impl Strategy<Value = u32> {
    select(&[1, 1, 1, 1, 2, 64, 900][..])
}

fn who() -> impl Strategy<Value = Who> {
    prop_oneof![3 => (0..20_usize).prop_map(Who::Holder), 2 => waiter()]
}

fn waiter() -> impl Strategy<Value = Who> {
    prop_oneof![(0..20_usize).prop_map(Who::Waiter), (0..20_usize).prop_map(Who::Anyone)]
}
