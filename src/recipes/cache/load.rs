//! The right to load one value, and what is done with the outcome.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::{Instant, timeout};

use super::fill::{Answer, Fill, Next};
use super::local_loads::Member;
use super::lookup::user_key;
use super::options::{Entry, Options, millis};
use super::readers::Reader;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::{limits, telemetry};
use crate::engine::LossReason;
use crate::handles::guard::Guard;
use crate::handles::lease::Lease;
use crate::recipes::value::{self, Value};
use crate::store::{Found, Pending, RecordStore};

pub(super) struct Load {
    pub(super) fill: Arc<Fill>,
    /// `None` while `fail_open` does without the store. The guard is dropped first, so that its release is on its way
    /// when the other readers hear of the end.
    lock: Option<(Guard, Reader)>,
    /// With `fail_open`, it keeps the loads that have no lock from running beside this one.
    member: Option<Member>,
    /// The value that this load is to replace.
    last: Option<Entry>,
    began: Instant,
}

/// Runs the user's load, for no longer than `load_timeout`. `what` names it in the error.
pub(super) async fn in_time<T>(options: &Options, what: &str, load: impl Future<Output = T>) -> Result<T> {
    timeout(options.load_timeout, load).await.map_err(|_| {
        let limit = limits::in_words(options.load_timeout);
        Error::new(ErrorKind::TimedOut, format!("the load of {what:?} took longer than the load_timeout of {limit}"))
    })
}

impl Load {
    pub(super) fn under_lock(fill: &Arc<Fill>, guard: Guard, reader: Reader, last: Option<Entry>) -> Box<Self> {
        let mut member = fill.options.fail_open.then(|| fill.state.local_loads.join(fill.name()));
        member.iter_mut().for_each(|member| _ = member.start(false));
        Box::new(Self { fill: fill.clone(), lock: Some((guard, reader)), member, last, began: Instant::now() })
    }

    pub(super) fn without_lock(fill: &Arc<Fill>, member: Member, last: Option<Entry>) -> Box<Self> {
        Box::new(Self { fill: fill.clone(), lock: None, member: Some(member), last, began: Instant::now() })
    }

    /// The value that other readers get while this load runs.
    pub(super) fn served_meanwhile(&self) -> Option<Answer> {
        let entry = self.last.clone().filter(|last| self.fill.options.serves_meanwhile(last))?;
        Some(Answer { entry, waited: false })
    }

    /// Loads the value, and gives the caller's answer. `is_awaited` says whether there is a caller to count it for.
    pub(super) async fn run<V: Value, E, Work: Future<Output = Result<Option<V>, E>>>(
        self: Box<Self>,
        load: impl FnOnce(Lease) -> Work,
        is_awaited: bool,
    ) -> Result<Result<Option<V>, E>> {
        let fill = self.fill.clone();
        let work = in_time(&fill.options, user_key(fill.name()), self.supervise(load));
        let failure = match fill.handle.engine.gate.admit(work).await {
            Ok(Ok(Ok(loaded))) => {
                let encoded = self.encode(loaded.as_ref())?;
                self.succeed(encoded).await;
                is_awaited.then(|| telemetry::cache_read("miss"));
                return Ok(Ok(loaded));
            }
            Ok(Err(lost)) => return fill.deliver(self.after_loss(lost).await?).map(Ok),
            Ok(Ok(Err(error))) => Ok(error),
            Err(timed_out) => Err(timed_out),
        };
        match self.fail(failure.is_err()).await.filter(|_| is_awaited) {
            Some(last) => fill.deliver(last).map(Ok),
            None => failure.map(Err),
        }
    }

    /// With `fail_open` the load goes on whatever becomes of its lease.
    async fn supervise<Work: Future>(&self, load: impl FnOnce(Lease) -> Work) -> Result<Work::Output> {
        match &self.lock {
            Some((guard, _)) if !self.fill.options.fail_open => guard.supervise(load).await,
            Some((guard, _)) => Ok(load(guard.lease()).await),
            None => Ok(load(Lease::never_held(self.fill.spec.name())).await),
        }
    }

    async fn after_loss(self: Box<Self>, lost: Error) -> Result<Answer> {
        telemetry::cache_loaded("lost");
        let was_refused = |(guard, _): &(Guard, _)| guard.raw.first.validity().until() == Err(LossReason::Refused);
        if !self.lock.as_ref().is_some_and(was_refused) {
            return self.cover().await.ok_or(lost);
        }
        // A reader may have taken the lock after an invalidation. Its value serves this caller too.
        let fill = self.fill.clone();
        drop(self);
        if let Ok(Next::Return(answer)) = fill.next().await { Ok(answer) } else { Err(lost) }
    }

    /// Gives `None` if the value cannot be cached, and `fail_open` excuses that.
    pub(super) fn encode<V: Value>(&self, loaded: Option<&V>) -> Result<Option<Option<Bytes>>> {
        let Fill { options, spec, .. } = &*self.fill;
        match loaded.map(|value| value::encode(value, options.max_bytes)).transpose() {
            Err(error) if options.fail_open => {
                telemetry::not_recorded(spec.name(), &error);
                Ok(None)
            }
            encoded => encoded.map(Some),
        }
    }

    /// Stores what [`encode`](Self::encode) gave, and shares it with this client's readers.
    pub(super) async fn succeed(self, encoded: Option<Option<Bytes>>) {
        telemetry::cache_loaded("loaded");
        let (Some(body), fill) = (encoded, &self.fill) else { return };
        let (value, offered) = (fill.options.new_value(body, &fill.handle.engine.random), Instant::now());
        let size = value.body.as_ref().map_or(0, Bytes::len);
        let stored = self
            .write(size, |records, guard| records.store_value(&fill.handle.key, guard.raw.first.id(), &value))
            .await;
        // Unless Redis has taken it, it may have been invalidated since the load began.
        let as_of = if stored == Some(Found::Held) { offered } else { self.began };
        let entry = Entry { value: value.body, as_of, fresh_ms: millis(value.fresh_for) };
        if stored != Some(Found::Gone) {
            fill.terms().keep_copy(fill.name(), &entry, fill.version);
            self.member.iter().for_each(|member| member.share(&entry));
        }
        self.lock.iter().for_each(|(_, reader)| reader.share(as_of, Ok(entry.clone())));
    }

    /// Notes that the load has failed. Gives the last value, if that may stand in for it.
    pub(super) async fn fail(self, timed_out: bool) -> Option<Answer> {
        telemetry::cache_loaded(if timed_out { "timed_out" } else { "failed" });
        let Fill { handle, options, state, .. } = &*self.fill;
        if !options.fail_for.is_zero() {
            state.copies.note_failure(&handle.key.name, options.fail_for);
            self.write(0, |records, guard| records.note_failure(&handle.key, guard.raw.first.id(), options.fail_for))
                .await;
        }
        let cover = self.cover().await?;
        self.lock.iter().for_each(|(_, reader)| reader.share(cover.entry.as_of, Ok(cover.entry.clone())));
        Some(cover)
    }

    /// The value may have been invalidated or replaced during the load, so the store is asked again if it can be.
    async fn cover(&self) -> Option<Answer> {
        let (Fill { handle, options, state, .. }, terms) = (&*self.fill, self.fill.terms());
        let covers = |entry: &Entry| options.covers_failure(entry) && !state.unsent.has(self.fill.name());
        let mut entry = self.last.clone().filter(covers)?;
        if !terms.is_away(self.fill.name()) {
            match handle.read().await.and_then(|reading| terms.entry(&handle.key, &reading)) {
                // A load without a lock stores nothing, so its client's copy may be all that there is.
                Ok(None) if self.lock.is_none() => entry = terms.copy(self.fill.name()).filter(covers)?,
                Ok(stored) => entry = stored.filter(covers)?,
                Err(error) => drop(terms.excuse(handle, error)),
            }
        } else if self.lock.is_none() && self.fill.version.is_some() {
            // A change that this client has heard of has removed its copy.
            terms.copy(self.fill.name())?;
        }
        telemetry::load_covered(self.fill.spec.name());
        Some(Answer { entry, waited: false })
    }

    /// Gives `None` if the store did not answer. Replicas need not confirm it, since a lost value is loaded again.
    async fn write(&self, bytes: usize, send: impl Fn(&dyn RecordStore, &Guard) -> Pending<Found>) -> Option<Found> {
        let (Fill { handle, options, state, .. }, (guard, _)) = (&*self.fill, self.lock.as_ref()?);
        let write = handle.retry(bytes, |records| send(records, guard));
        let written = if options.fail_open { state.outages.unless_out(handle, write).await? } else { write.await };
        let report = |error: &Error| {
            telemetry::not_recorded(handle.key.lock.name(), error);
            let _ = self.fill.terms().excuse(handle, error.clone());
        };
        written.inspect_err(report).ok()
    }
}
