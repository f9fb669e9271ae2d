//! Turns a plan's operations into steps. Unlike real clients, these go on
//! using a token after its release, as a late request would.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::plan::{Ask, Clock, Op, Plan, Who};
use super::ticks::span;
use super::twin::Twin;
use crate::Fence;
use crate::store::{
    Acquire, Grant, Hold, IfBusy, LockKind, Monitor, Order, Places, QueueEntry, Release, Renew, Report, Restore, Role,
    Step, Token, Transfer, TransferPurpose,
};

/// How far ahead a right clock proposes, and another master's fence may be.
const LEAD_US: u64 = 20_000;
const DAY_US: u64 = 86_400_000_000;

#[derive(Clone, Debug)]
pub(super) struct Request {
    /// Which of the names.
    pub(super) name: usize,
    pub(super) step: Step,
    /// The least fence that a fresh grant to the caller may have.
    pub(super) min_fence: u64,
}

#[derive(Clone)]
struct Caller {
    name: usize,
    hold: Hold,
    order: Option<Order>,
}

pub(super) struct Clients<'a> {
    plan: &'a Plan,
    run_id: Arc<str>,
    callers: Vec<Caller>,
    sent: Vec<Request>,
}

impl<'a> Clients<'a> {
    pub(super) fn new(plan: &'a Plan, run_id: &str) -> Self {
        Self { plan, run_id: run_id.into(), callers: Vec::new(), sent: Vec::new() }
    }

    /// `None` if there is nobody yet to do it.
    pub(super) fn request(&mut self, op: &Op, twins: &[Twin], now_us: u64) -> Option<Request> {
        let at = match *op {
            Op::Resend(back) => return self.sent.iter().rev().cycle().nth(back).cloned(),
            Op::Arrive { name, role, order, .. } => self.arrive(name, role, order),
            Op::AskAgain(who, _) | Op::Renew(who, _) | Op::Restore(who, _) | Op::Relabel(who) => {
                self.find(who, twins)?
            }
            Op::Monitor { who, .. } | Op::Reclaim { who, .. } | Op::Reduce(who) => self.find(who, twins)?,
            Op::Transfer { who, .. } | Op::StoreFence { who, .. } | Op::Report { who, .. } => self.find(who, twins)?,
            Op::Release(who) | Op::Undo(who) | Op::ForceRelease(who) | Op::LookAhead(who) | Op::Inspect(who) => {
                self.find(who, twins)?
            }
        };
        let Caller { name, hold, .. } = self.callers[at].clone();
        let (token, kind, mut min_fence) = (hold.token, hold.role.kind, now_us);
        let step = match *op {
            Op::Arrive { ask, .. } | Op::AskAgain(_, ask) => {
                let proposed_fence = match ask.clock {
                    _ if !self.plan.redlock => 0,
                    Clock::Right => {
                        min_fence += LEAD_US;
                        min_fence
                    }
                    Clock::Behind => now_us - DAY_US,
                    Clock::FarAhead => now_us + DAY_US,
                };
                let (fence_count, if_busy) = (ask.fence_count, self.if_busy(at, ask));
                Step::Acquire(Acquire {
                    hold,
                    ttl: span(ask.ttl),
                    fence_count,
                    proposed_fence,
                    if_busy,
                    is_first: false,
                    is_expendable: false,
                })
            }
            Op::Release(_) => Step::Release(Release::Token(kind, token)),
            Op::Undo(_) => {
                self.callers[at].hold.token.attempt += u32::from(self.plan.redlock);
                Step::Release(Release::Undo(token))
            }
            Op::Renew(_, ttl) => Step::Renew(Renew { kind, token, ttl: span(ttl) }),
            Op::Transfer { downgrade, outdated, ttl, .. } => {
                let role = if downgrade && kind == LockKind::Write { Role::new(LockKind::Read) } else { hold.role };
                let to = Hold { token: self.new_token(), role, disconnect_grace: None };
                self.callers.push(Caller { hold: to.clone(), ..self.callers[at].clone() });
                let max_fence =
                    outdated.map(|old| Fence::issued(if old { now_us - 2 * DAY_US } else { now_us + 2 * DAY_US }));
                let purpose = match at % 2 {
                    0 => TransferPurpose::Resumption,
                    _ if !downgrade && max_fence.is_none() => TransferPurpose::Release,
                    _ => TransferPurpose::Conversion,
                };
                let request = Transfer { from: token, max_fence, to, ttl: span(ttl), purpose };
                if purpose == TransferPurpose::Release {
                    Step::Release(Release::Linger(request))
                } else {
                    Step::Transfer(request)
                }
            }
            // Only an exclusive hold stores a fence, and this would lose the index of the reader's owner.
            Op::StoreFence { .. } if hold.role.is_owned_read() => return None,
            Op::StoreFence { ahead, fence_count, .. } => {
                let fence = Fence::issued(if ahead { now_us + LEAD_US } else { now_us - DAY_US });
                Step::StoreFence(token, Grant { fence, fence_count })
            }
            Op::Restore(_, ttl) => {
                let grant = Grant { fence: Fence::issued(now_us - DAY_US + self.sent.len() as u64), fence_count: 1 };
                Step::Restore(Restore { hold, ttl: span(ttl), grant }, self.run_id.clone())
            }
            Op::Reclaim { ttl, fence, .. } => {
                let fence = match (fence, twins[name].lock.holders.first()) {
                    (Ordering::Equal, Some(holder)) if twins[name].foreign.is_none() => holder.fence,
                    (Ordering::Greater, _) => Fence::issued(twins[name].last_fence.max(now_us) + 1),
                    _ => Fence::issued(now_us - DAY_US + self.sent.len() as u64),
                };
                Step::Reclaim(Restore { hold, ttl: span(ttl), grant: Grant { fence, fence_count: 1 } })
            }
            Op::ForceRelease(_) => Step::Release(Release::Force(token)),
            Op::LookAhead(_) => Step::LookAhead,
            Op::Report { waiting, priority, lease, .. } => {
                let reserve = priority.filter(|_| !self.plan.redlock).map(|priority| Places { priority, count: 2 });
                Step::Report(Report {
                    client: token.client,
                    waiting,
                    longest_wait: span(lease),
                    lease: span(lease),
                    reserve,
                })
            }
            // A hold with an owner is never passed on.
            Op::Relabel(_) if hold.role.owner().is_some() => return None,
            Op::Relabel(_) => Step::Relabel(token, Some("new label".into())),
            Op::Monitor { lease, retains, .. } => {
                let lease = if lease == 0 { Duration::ZERO } else { span(lease) };
                Step::Monitor(Monitor { token, lease, retains })
            }
            Op::Reduce(_) if kind != LockKind::Semaphore => return None,
            Op::Reduce(_) => {
                self.callers[at].hold.role.weight = 1;
                Step::Release(Release::AllBut(token, 1))
            }
            Op::Inspect(_) | Op::Resend(_) => Step::Inspect(10_000),
        };
        self.sent.push(Request { name, step, min_fence });
        self.sent.last().cloned()
    }

    /// Serials go 1000, 10000, 100000, 1001 and so on, so that tokens are the start of others.
    fn new_token(&self) -> Token {
        let (stem, zeros) = (1000 + self.callers.len() / 3, self.callers.len() % 3);
        let (client, serial) = (["a", "b"][stem % 2], format!("{stem}{}", "0".repeat(zeros)));
        Token::parse(&format!("{}:{serial}", client.repeat(32))).unwrap()
    }

    fn arrive(&mut self, name: usize, role: usize, order: Option<Order>) -> usize {
        let (at, role) = (self.callers.len(), self.plan.roles[role % self.plan.roles.len()].clone());
        let order = order.map(|order| match order {
            _ if !self.plan.redlock => order,
            // Clocks differ, so some come out of order and some tie.
            Order::Priority(lead) => Order::Since((1_800_000_000_000_000 + at as i64 - i64::from(lead)) as u64),
            _ => Order::Since(1_700_000_000_000_000),
        });
        let hold = Hold { token: self.new_token(), role, disconnect_grace: None };
        self.callers.push(Caller { name: name % self.plan.names, hold, order });
        at
    }

    fn if_busy(&self, at: usize, ask: Ask) -> IfBusy {
        let (Caller { hold, order, .. }, stamp) = (&self.callers[at], self.sent.len() as u64);
        match *order {
            None => IfBusy::GiveUp,
            Some(_) if hold.role.kind == LockKind::Redisson => IfBusy::Poll,
            Some(order) => {
                IfBusy::Queue(QueueEntry { lease: span(ask.lease), stamp, waiting_since: Instant::now(), order })
            }
        }
    }

    /// If nobody is of the kind asked for, anyone will do.
    fn find(&self, who: Who, twins: &[Twin]) -> Option<usize> {
        let (Who::Holder(choice) | Who::Waiter(choice) | Who::Anyone(choice)) = who;
        let everyone = (0..self.callers.len()).rev();
        let fitting = everyone.clone().filter(|&at| {
            let (lock, token) = (&twins[self.callers[at].name].lock, self.callers[at].hold.token);
            match who {
                Who::Holder(_) => lock.holders.iter().any(|holder| holder.hold.token == token),
                Who::Waiter(_) => lock.queue.iter().any(|waiter| waiter.hold.token.serial == token.serial),
                Who::Anyone(_) => true,
            }
        });
        fitting.cycle().nth(choice).or_else(|| everyone.cycle().nth(choice))
    }
}
