//! Redlock: a store over several independent masters of any kind.
//!
//! Every step goes to all masters at once, and is decided as soon as the vote is certain. Masters that are slow
//! still get their requests, in order.

mod grant;
mod listing;
mod restore;
mod votes;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use futures_util::future::{FutureExt, TryFutureExt, join_all};

use self::votes::{GONE, HELD, Verdict, Votes};
use super::*;
use crate::base::backoff::Random;
use crate::base::clock::WallClock;

/// A mistake in the set-up shows in a master's first answer, so that is worth waiting for.
const STRAGGLER_WAIT_AT_CONNECT: Duration = Duration::from_millis(250);

/// The masters of a Redlock. Its requests are those of [`Store`], which says what each does. It is cheap to clone, for the
/// rounds that follow a first.
#[derive(Clone)]
pub(crate) struct Quorum(Arc<Shared>);

struct Shared {
    masters: Vec<Arc<dyn Master>>,
    max_ttl: Duration,
    clock: WallClock,
    random: Random,
    /// The least fence that may be proposed next.
    next_proposal: AtomicU64,
}

impl Quorum {
    pub(crate) fn new(masters: Vec<Arc<dyn Master>>, max_ttl: Duration, clock: WallClock, random: Random) -> Self {
        Self(Arc::new(Shared { masters, max_ttl, clock, random, next_proposal: AtomicU64::new(0) }))
    }

    fn ask(&self, key: &Key, step: &Step, lease: Option<Duration>) -> Votes {
        Votes::new(self, |master| master.send(key, step, lease))
    }

    pub(super) fn capabilities(&self) -> Capabilities {
        Capabilities {
            queue_order: Err("fair and priority need one queue, and Redlock has none across its masters"),
            semaphores: Err("a semaphore is not safe on Redlock: 2 permits on 3 masters would admit 3 holders"),
            redisson: Err("a Redisson lock lives on one master, so Redlock cannot share it"),
            atomic: false,
            max_ttl: Some(self.0.max_ttl),
        }
    }

    pub(super) fn masters(&self) -> &[Arc<dyn Master>] {
        &self.0.masters
    }

    pub(super) fn connect(&self) -> Pending<()> {
        let mut votes = Votes::new(self, |master| master.connect());
        votes.straggler_wait = STRAGGLER_WAIT_AT_CONNECT;
        let rule = |votes: &Votes| match votes.errors().find(|error| !error.is_transient()) {
            Some(mistake) => Verdict::Certain(Err(mistake.clone())),
            None => votes.once_most_answer(|| ()),
        };
        votes.decide(rule).boxed()
    }

    pub(super) fn acquire(&self, key: &Key, request: Acquire) -> Pending<Attempted> {
        grant::acquire(self, key, request).map_ok(|acquired| Attempted { acquired, left_backlog: None }).boxed()
    }

    pub(super) fn renew(&self, key: &Key, request: Renew, lease: Duration) -> Pending<Renewal> {
        let mut votes = self.ask(key, &Step::Renew(request), Some(lease));
        async move {
            let found = votes.count_until(held_by_most).await?;
            let is_partial = found == Found::Held && votes.count(|vote| vote.reply == HELD) < votes.masters();
            Ok(Renewal {
                found,
                is_reclaimable: false,
                missing: is_partial.then(|| restore::missing_copies(votes).boxed()),
            })
        }
        .boxed()
    }

    pub(super) fn transfer(&self, key: &Key, request: Transfer) -> Pending<Found> {
        let lease = Some(request.ttl);
        self.ask(key, &Step::Transfer(request), lease).decide(held_by_most).boxed()
    }

    pub(super) fn release(&self, key: &Key, request: Release, lease: Duration, earlier: Tries) -> Pending<Found> {
        let mut votes = self.ask(key, &Step::Release(request), Some(lease));
        votes.earlier = earlier;
        votes.decide(released).boxed()
    }

    pub(super) fn inspect(&self, key: &Key, max: usize) -> Pending<Listing> {
        self.ask(key, &Step::Inspect(max), None)
            .decide(|votes| votes.once_most_answer(|| listing::merge(votes)))
            .boxed()
    }

    /// Waiters here are in order of their own clocks, so no place is reserved.
    pub(super) fn report(&self, key: &Key, request: Report) -> Pending<Reported> {
        let owner = |votes: &Votes| votes.iter().find_map(|vote| vote.reply.clone().reported().ok()?.owner);
        self.ask(key, &Step::Report(Report { reserve: None, ..request }), Some(request.lease))
            .decide(move |votes| votes.once_most_answer(|| Reported { first_place: None, owner: owner(votes) }))
            .boxed()
    }

    pub(super) fn monitor(&self, key: &Key, request: Monitor) -> Pending<Monitored> {
        self.ask(key, &Step::Monitor(request), None).decide(|votes| votes.once_most_answer(|| monitored(votes))).boxed()
    }

    pub(super) fn scan(&self, prefix: &str, pattern: &str) -> Pending<Vec<String>> {
        let each = join_all(self.masters().iter().map(|master| master.scan(prefix, pattern)));
        async move {
            let scans = each.await;
            // A lock is on a majority, so any majority shows it.
            match scans.iter().filter_map(|scan| scan.as_ref().err()).nth((scans.len() - 1) / 2) {
                Some(error) => Err(error.clone()),
                None => Ok(scans.into_iter().flatten().flatten().collect()),
            }
        }
        .boxed()
    }

    pub(super) async fn health(&self) -> Health {
        let each = join_all(self.masters().iter().map(|master| master.check())).await;
        let mut masters: Vec<_> = each.into_iter().flatten().collect();
        let is_trusted = |master: &Checked| master.uptime.is_some_and(|uptime| uptime >= self.0.max_ttl);
        let grants = masters.iter().all(Checked::is_up)
            || masters.iter().filter(|master| is_trusted(master)).count() > masters.len() / 2;
        for young in masters.iter_mut().filter(|master| !is_trusted(master)) {
            young.degrade("is not known to have been up for max_ttl, so its vote counts only if all masters agree");
        }
        Health::of(masters, grants)
    }
}

fn held_by_most(votes: &Votes) -> Verdict<Found> {
    votes.confirmation(votes.count(|vote| vote.reply == HELD) >= votes.quorum())
}

/// A rival asks every master, so one that has a waiter is enough. A minority may lack the hold, or have just been given it.
fn monitored(votes: &Votes) -> Monitored {
    let count = |answer| votes.count(|vote| vote.reply == Reply::Monitored(answer));
    if count(Monitored::Wanted) > 0 {
        Monitored::Wanted
    } else if votes.blocks_quorum(count(Monitored::Gone)) {
        Monitored::Gone
    } else if count(Monitored::Began) > count(Monitored::Quiet) {
        Monitored::Began
    } else {
        Monitored::Quiet
    }
}

/// The rule for a release. The hold was lost if too many masters are certain not to have had it.
fn released(votes: &Votes) -> Verdict<Found> {
    let gone = votes.count(|vote| vote.reply == GONE && !vote.repeated);
    let found = if votes.blocks_quorum(gone) { Found::Gone } else { Found::Held };
    // Masters that may have restarted grant only unanimously, so the next holder needs all of those to be free.
    let is_free = votes.count(|vote| vote.trusted) >= votes.quorum();
    if is_free && (found == Found::Gone || !votes.blocks_quorum(gone + votes.pending())) {
        return Verdict::Certain(Ok(found));
    }
    match votes.once_most_answer(|| found) {
        // A master that said "gone", or was never reached, has ended nothing. One that is pending may be either.
        Verdict::Certain(Err(error)) => Verdict::Likely(Err(
            error.after_sending_to(votes.may_have_run_on(|vote| vote.reply == HELD || vote.repeated))
        )),
        verdict => verdict,
    }
}
