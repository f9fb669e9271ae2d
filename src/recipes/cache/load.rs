//! Runs the user's load for one key or for many, and deals with its failure.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;

use futures_util::future::{FutureExt, join_all};
use tokio::time::{Instant, timeout};

use super::claim;
use super::enclosing::EnclosingLoads;
use super::flight::Member;
use super::loaded::{Codec, Loaded};
use super::lookup::Miss;
use super::names::{Tags, user_key};
use super::options::Entry;
use super::outages::Access;
use super::search::{Next, Search};
use super::steps::{Ending, LoadRecord};
use super::stored::{MAX_INLINE_BODY, Seen};
use super::storing::{self, Encoded, Start};
use super::view::View;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::{limits, telemetry};
use crate::engine::LossReason;
use crate::handles::guard::Guard;
use crate::handles::lease::Lease;
use crate::recipes::claims::Storable;
use crate::store::Token;

/// The right to load one key. If it is dropped, the newest waiter takes over.
pub(super) struct Right {
    pub(super) search: Arc<Search>,
    /// `None` while `fail_open` does without the store. It is dropped before the member, so that its release is on its way
    /// when the other readers hear of the end.
    pub(super) guard: Option<Guard>,
    pub(super) token: Token,
    pub(super) member: Member,
    /// The view on which the claim was made.
    pub(super) view: Arc<View>,
    /// The value that this load is to replace.
    pub(super) last: Option<Entry>,
}

/// Who a load is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Caller {
    /// The load is dropped if its lease ends, unless `fail_open` is set.
    OfOneKey,
    /// The same, but the caller has gone with the last value.
    Gone,
    /// The load goes on whatever becomes of its locks.
    OfManyKeys,
}

/// Runs `work`, which gives a value or "not found" for each right in turn. There is at least one right, and all are of one
/// handle. If the work fails, the last values stand in for it if all may.
pub(super) async fn load<C: Codec<V>, V, E, Work: Future<Output = Result<Vec<Option<Loaded<V>>>, E>>>(
    rights: Vec<Right>,
    caller: Caller,
    work: impl FnOnce(Lease) -> Work,
) -> Result<Result<Vec<Option<V>>, E>> {
    let search = rights[0].search.clone();
    let mut start = Start::prepare(&rights).await?;
    let enclosing = EnclosingLoads::current().with(rights.iter().map(|right| right.token).collect());
    let working = enclosing.cover(timeout(search.context.options.load_timeout, rights[0].supervise(caller, work)));
    let outcome = tokio::select! {
        biased;
        outcome = AssertUnwindSafe(search.handle.engine.gate.admit(working)).catch_unwind() => outcome,
        never = start.watch_stamps(&rights) => match never {},
    };
    let failure = match outcome {
        Ok(Ok(Ok(Ok(values)))) => {
            let each = rights.iter().zip(&values).map(|(right, value)| Encoded::of::<C, V>(right, value.as_ref()));
            return match each.collect() {
                Ok(encoded) => {
                    storing::store(rights, encoded, start, caller).await;
                    Ok(Ok(values.into_iter().map(|loaded| loaded.map(|loaded| loaded.value)).collect()))
                }
                Err(error) => fail_all(rights, "failed").map(|_| Err(error)).await,
            };
        }
        Ok(Ok(Ok(Err(error)))) => Ok(error),
        Ok(Ok(Err(lost))) => {
            let right = rights.into_iter().next().expect("there is a right");
            return search.deliver::<C, V>(right.after_loss(lost).await?).map(|value| Ok(vec![value]));
        }
        Ok(Err(_)) => {
            let (key, limit) = (user_key(search.name()), limits::in_words(search.context.options.load_timeout));
            Err(Error::new(
                ErrorKind::TimedOut,
                format!("the load of {key:?} took longer than the load_timeout of {limit}"),
            ))
        }
        Err(panic) => {
            fail_all(rights, "failed").await;
            resume_unwind(panic)
        }
    };
    let ended = fail_all(rights, if failure.is_ok() { "failed" } else { "timed_out" }).await;
    if caller == Caller::Gone || ended.iter().any(|ended| ended.last.is_none()) {
        return failure.map(Err);
    }
    let Some(covers) = join_all(ended.iter().map(Ended::cover)).await.into_iter().collect::<Option<Vec<_>>>() else {
        return failure.map(Err);
    };
    ended.iter().zip(covers).map(|(ended, cover)| ended.search.deliver::<C, V>(cover)).collect::<Result<_>>().map(Ok)
}

async fn fail_all(rights: Vec<Right>, outcome: &'static str) -> Vec<Ended> {
    join_all(rights.into_iter().map(|right| right.fail(outcome))).await
}

impl Right {
    /// The tags that the value will have, before its load adds any.
    pub(super) fn tags(&self) -> Tags {
        let mut tags = self.search.lookup().tags.clone();
        // Inherited tags only save loads, so those that do not fit are left out.
        self.view.inherited_tags.iter().for_each(|tag| drop(tags.add(tag.clone())));
        tags
    }

    /// The value that other readers get while this load runs.
    pub(super) fn served_meanwhile(&self) -> Option<Entry> {
        self.last.clone().filter(|last| self.search.context.options.serves_meanwhile(last))
    }

    async fn supervise<Work: Future>(&self, caller: Caller, work: impl FnOnce(Lease) -> Work) -> Result<Work::Output> {
        match &self.guard {
            Some(guard) if caller != Caller::OfManyKeys && !self.search.context.options.fail_open => {
                guard.supervise(work).await
            }
            Some(guard) => Ok(work(guard.lease()).await),
            None => Ok(work(Lease::never_held(self.search.spec.name())).await),
        }
    }

    /// Tells the store how the load has ended, and frees the lock. It says whether the store took that, or gives `None` if the
    /// store had no part in the load or did not answer.
    pub(super) async fn end(&mut self, ending: Ending) -> Option<bool> {
        let (Search { context, handle, spec, .. }, guard) = (&*self.search, self.guard.take()?);
        let hands_over = matches!(ending, Ending::Failure(_));
        let record = LoadRecord { version: context.options.version, ending };
        let patience = context.options.patience().filter(|_| record.size() <= MAX_INLINE_BODY);
        let ending = async {
            // An invalidation that has failed during the load must still overtake it.
            context.state.unsent.send(handle).await?;
            claim::end(handle, guard, record, hands_over).await
        };
        let ended = context.request(handle, Access::Write, patience, ending).await;
        ended.inspect_err(|error| telemetry::not_recorded(spec.name(), error)).ok()
    }

    async fn fail(mut self, outcome: &'static str) -> Ended {
        telemetry::cache_loaded(outcome);
        let (context, had_lock) = (self.search.context.clone(), self.guard.is_some());
        let options = &context.options;
        if self.end(Ending::Failure(options.fail_for)).await.is_none() {
            self.member.note_unrecorded_failure();
            if !options.fail_for.is_zero() {
                context.state.copies.note_failure(&self.search.handle.key.name, options.version, options.fail_for);
            }
        }
        self.into_ended(had_lock)
    }

    fn into_ended(self, had_lock: bool) -> Ended {
        let last = self.last.filter(|last| self.search.context.options.covers_failure(last));
        Ended { search: self.search, had_lock, last }
    }

    async fn after_loss(self, lost: Error) -> Result<Entry> {
        telemetry::cache_loaded("lost");
        let was_refused = |guard: &Guard| guard.raw.first.validity().until() == Err(LossReason::Refused);
        let was_refused = self.guard.as_ref().is_some_and(was_refused);
        let ended = self.into_ended(true);
        if !was_refused {
            return ended.cover().await.ok_or(lost);
        }
        // A reader may have taken the lock after an invalidation. Its value serves this caller too.
        let deadline = Instant::now().checked_add(ended.search.context.options.max_wait);
        match ended.search.next(Miss::Unread(0), deadline).await {
            Ok(Next::Return(entry)) => Ok(entry),
            _ => Err(lost),
        }
    }
}

/// A load that has ended with no value.
struct Ended {
    search: Arc<Search>,
    had_lock: bool,
    /// The last value, if its age allows it to stand in for the load.
    last: Option<Entry>,
}

impl Ended {
    /// The value may have been invalidated or replaced during the load, so the store is asked again if it can be.
    async fn cover(&self) -> Option<Entry> {
        let (search, last) = (&self.search, self.last.as_ref()?);
        let entry = match search.viewer().read(&Seen::nothing(), 0).await {
            // A load without a lock stores nothing, so its client's copy may be all that there is.
            Ok(view) if view.entry.is_none() && !self.had_lock => search.entry_in(&search.view_without_store()),
            Ok(view) => search.entry_in(&view),
            Err(_) => search.context.state.copies.is_unchanged(search.name(), last).then(|| last.clone()),
        };
        let entry = entry.filter(|entry| search.context.options.covers_failure(entry))?;
        telemetry::load_covered(search.spec.name());
        Some(entry)
    }
}
