//! One key of one recipe: its lock, its record, and the requests that recipes make on them.
//!
//! The lock is an ordinary mutex named `__redlatch:<recipe>:<key>`, which users cannot take.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use super::record::steps::ReadRecord;
use super::shared_reads::SharedReads;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::limits;
use crate::engine::acquire::{self, HandOver};
use crate::engine::{Engine, MaxWaiters, Options, Retried, Spec, Wait};
use crate::handles::client::Client;
use crate::handles::guard::Guard;
use crate::handles::members::Members;
use crate::recipes::record::{Read, Snapshot};
use crate::store::{
    FIRST_READ_BYTES, LockKind, Pending, RecordKey, RecordStore, Role, Subscriber, Topic, Tries, Written,
    extra_time_for,
};

pub(super) const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// How long a record may be kept.
pub(super) const KEEP: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(3650 * DAY.as_secs());
pub(super) const UP_TO_KEEP: RangeInclusive<Duration> = Duration::ZERO..=*KEEP.end();

#[derive(Clone)]
pub(super) struct RecordHandle {
    pub(super) engine: Arc<Engine>,
    pub(super) key: RecordKey,
    max_waiters: MaxWaiters,
    shared_reads: Option<Arc<SharedReads<Result<Snapshot>>>>,
}

impl RecordHandle {
    pub(super) fn new(engine: &Arc<Engine>, recipe: &str, key: &str) -> Result<Self> {
        Ok(Self::of(engine, RecordKey::new(&engine.settings.prefix, record_name(recipe, key)?)))
    }

    pub(super) fn of(engine: &Arc<Engine>, key: RecordKey) -> Self {
        Self { engine: engine.clone(), key, max_waiters: MaxWaiters::default(), shared_reads: None }
    }

    /// Bounds the tasks that wait for its lock.
    pub(super) fn with_max_waiters(self, max_waiters: MaxWaiters) -> Result<Self> {
        max_waiters.validate().map(|()| Self { max_waiters, ..self })
    }

    /// Its reads share their requests with those of the client's other tasks.
    pub(super) fn sharing_reads(self, client: &Client) -> Self {
        Self { shared_reads: Some(client.recipe_state()), ..self }
    }

    /// Fails if the store keeps no records. `purpose` says in that error what the recipe needs them for.
    pub(super) fn needing_records(self, purpose: &str) -> Result<Self> {
        self.engine.store.records_to(purpose)?;
        Ok(self)
    }

    pub(super) fn records(&self) -> Result<RecordStore<'_>> {
        self.engine.store.records_to("keep a record on")
    }

    pub(super) fn subscribe(&self) -> Subscriber {
        self.engine.store.subscribe(Topic::Record(&self.key))
    }

    /// Sends a request until there is an answer, for one request timeout and the extra time for so many bytes.
    pub(super) async fn retry<T>(&self, bytes: usize, send: impl Fn(RecordStore<'_>) -> Pending<T>) -> Result<T> {
        self.retry_counting(&mut Tries::default(), bytes, send).await
    }

    /// The same for a write whose caller must know whether an unanswered copy may have run.
    pub(super) async fn write<T>(
        &self,
        bytes: usize,
        send: impl Fn(RecordStore<'_>) -> Pending<Written<T>>,
    ) -> Retried<T> {
        match self.records() {
            Ok(records) => self.engine.retry_write(&self.key.lock, extra_time_for(bytes), || send(records)).await,
            Err(error) => Retried { outcome: Err(error), in_doubt: false },
        }
    }

    /// `tries` records whether a try that failed may have run.
    pub(super) async fn retry_counting<T>(
        &self,
        tries: &mut Tries,
        bytes: usize,
        send: impl Fn(RecordStore<'_>) -> Pending<T>,
    ) -> Result<T> {
        let records = self.records()?;
        self.engine.retry_while(&self.key.lock, tries, extra_time_for(bytes), || false, |_| send(records)).await
    }

    pub(super) async fn read(&self) -> Result<Snapshot> {
        let Some(reads) = &self.shared_reads else {
            return self.read_alone().await;
        };
        let handle = self.clone();
        let read = async move |earlier: Option<Result<Snapshot>>| match earlier {
            // An outage that has lasted until now is not waited out a second time.
            Some(Err(outage)) if outage.is_transient() => Err(outage),
            _ => handle.read_alone().await,
        };
        reads.read(&self.key.name, read).await
    }

    async fn read_alone(&self) -> Result<Snapshot> {
        let mut max_bytes = FIRST_READ_BYTES;
        loop {
            match self.retry(max_bytes, |records| records.run(&self.key, &ReadRecord { max_bytes })).await? {
                Read::Whole(snapshot) => return Ok(snapshot),
                // The next read has room for a value that grows meanwhile.
                Read::TooLarge(size) => max_bytes = size + size / 4,
            }
        }
    }

    /// Reads again once the lock is won, since the last holder may have just stored a record.
    pub(super) async fn read_as(&self, guard: &Guard) -> Result<Snapshot> {
        let snapshot = self.read().await?;
        // A server that lacks the hold is not the one that granted it, and may lack the record too.
        match &snapshot.holder {
            Some(holder) if holder.token == guard.raw.first.id().token => Ok(snapshot),
            _ => Err(Error::unavailable("Redis granted the lock and then did not have it, as in a failover")),
        }
    }

    pub(super) fn mutex(&self, label: Option<Arc<str>>, options: Options) -> Result<Arc<Spec>> {
        options.ttl.map_or(Ok(()), |ttl| limits::check_span("lock_ttl", ttl, limits::TTL))?;
        Spec::new(&self.engine, self.key.lock.clone(), Role { label, ..Role::new(LockKind::Mutex) }, options)
    }

    /// The lock is never handed over locally, since the store must be able to tell one guard from the next.
    pub(super) async fn lock(&self, spec: &Arc<Spec>, wait: Wait) -> Result<Option<Guard>> {
        let guard = acquire::one(&self.engine, spec, wait, self.max_waiters, HandOver::Never).await?;
        Ok(guard.map(|guard| Guard::new(Members::one(guard))))
    }
}

/// Checks a user's key, and gives the name of its record.
pub(super) fn record_name(recipe: &str, key: &str) -> Result<Arc<str>> {
    if !limits::NAME_BYTES.contains(&key.len()) {
        limits::check_bytes(&format!("the {recipe} key"), key, limits::NAME_BYTES)?;
    }
    Ok([recipe, ":", key].concat().into())
}

/// Checks a `keep_for` that may be left unset.
pub(super) fn check_keep_for(keep_for: Option<Duration>) -> Result<()> {
    keep_for.map_or(Ok(()), |span| limits::check_span("keep_for", span, KEEP))
}

pub(super) fn with_ttl(ttl: Option<Duration>) -> Options {
    Options { ttl, ..Options::default() }
}

/// For the lock of work that others wait for. If the work ends with no result, the newest waiter takes over,
/// since the oldest is the nearest to its own timeout.
pub(super) fn for_takeover(ttl: Option<Duration>) -> Options {
    Options { newest_first: true, ..with_ttl(ttl) }
}

pub(super) fn outcome_unknown(what: &str, cause: Error) -> Error {
    Error::new(ErrorKind::OutcomeUnknown, format!("{what} may or may not have taken effect: {cause}")).caused_by(cause)
}
