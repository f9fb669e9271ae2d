//! Idempotent submission: the first runs, and duplicates get its result.
//!
//! While the work runs, its lock is the only trace, and the lock's label is the
//! fingerprint. So work that fails, is cancelled or dies leaves the key free.

#[cfg(any(feature = "tower", feature = "cli"))]
pub(super) mod http_key;
#[cfg(any(feature = "tower", feature = "cli"))]
mod http_submission;
mod record;
mod recorder;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::FutureExt;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, timeout};

#[cfg(any(feature = "tower", feature = "cli"))]
pub use self::http_submission::HttpSubmission;
pub use self::record::{Progress, Recorded};
use self::recorder::Recorder;
use super::handle::{DAY, KEEP, RecordHandle, for_takeover};
use super::value::{self, DEFAULT_MAX_BYTES, Value};
use super::waiter::{RecordWaiter, WaitState};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::{limits, telemetry};
use crate::engine::{MaxWaiters, Options, Wait};
use crate::handles::client::Client;
use crate::handles::guard::Guard;
use crate::handles::lease::Lease;
use crate::store::{Record, Snapshot, SubmissionResult};

/// What became of a [submission](Idempotent::run).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[must_use = "the work may not have run"]
pub enum Submission<V> {
    /// This call ran the work.
    Ran(V),
    /// An earlier call ran it, with this result.
    Replayed(V),
    /// Another call is running it now.
    InProgress,
    /// The key is in use with another fingerprint.
    Mismatch,
}

impl<V> Submission<V> {
    /// The work's result, whichever call ran it.
    pub fn into_value(self) -> Option<V> {
        match self {
            Self::Ran(value) | Self::Replayed(value) => Some(value),
            Self::InProgress | Self::Mismatch => None,
        }
    }
}

/// Work that is to run once for its key, from [`Client::idempotent`].
#[derive(Clone, Debug)]
#[must_use = "a handle does nothing until it is run"]
pub struct Idempotent {
    client: Client,
    recipe: &'static str,
    key: Arc<str>,
    fingerprint: Arc<str>,
    /// A record under this one is the same submission too.
    other_fingerprint: Option<Arc<str>>,
    work_timeout: Duration,
    keep_for: Duration,
    max_waiters: MaxWaiters,
    max_wait: Duration,
    max_bytes: usize,
    ttl: Option<Duration>,
}

impl Client {
    /// Work that runs once for `key`, however often it is submitted. The key is
    /// any text of 1 to 1,024 bytes. If callers choose it, put their identity in
    /// it, or one could be given another's result. Not on Redlock.
    pub fn idempotent(&self, key: impl AsRef<str>) -> Idempotent {
        Idempotent::new(self, "idempotent", key.as_ref())
    }
}

/// SHA-256, in hexadecimal.
fn digest(bytes: &[u8]) -> Arc<str> {
    let mut digits = [0; 64];
    hex::encode_to_slice(Sha256::digest(bytes), &mut digits).expect("there are two digits for each byte");
    String::from_utf8_lossy(&digits).into()
}

static NO_PAYLOAD: LazyLock<Arc<str>> = LazyLock::new(|| digest(b""));

impl Idempotent {
    pub(super) fn new(client: &Client, recipe: &'static str, key: &str) -> Self {
        Self {
            client: client.clone(),
            recipe,
            key: key.into(),
            fingerprint: NO_PAYLOAD.clone(),
            other_fingerprint: None,
            work_timeout: Duration::MAX,
            keep_for: DAY,
            max_waiters: MaxWaiters::default(),
            max_wait: Duration::ZERO,
            max_bytes: DEFAULT_MAX_BYTES,
            ttl: None,
        }
    }

    /// What was submitted. The same key with other bytes is a
    /// [`Mismatch`](Submission::Mismatch). Only their SHA-256 is stored.
    pub fn fingerprint(mut self, payload: impl AsRef<[u8]>) -> Self {
        self.fingerprint = digest(payload.as_ref());
        self
    }

    /// Also takes a record for this submission if it was made with this payload. New records never are.
    #[cfg(feature = "tower")]
    pub(super) fn or_fingerprint(mut self, payload: impl AsRef<[u8]>) -> Self {
        self.other_fingerprint = Some(digest(payload.as_ref()));
        self
    }

    /// Work that takes longer is dropped as [`TimedOut`](ErrorKind::TimedOut), and frees the key, so that one which
    /// hangs does not block it for ever. It may have had its effect by then. The limit is at least 1 ms, and by default
    /// there is none.
    pub fn work_timeout(mut self, limit: Duration) -> Self {
        self.work_timeout = limit;
        self
    }

    /// How long the result is kept: 1 ms to 3,650 days. After that the key runs
    /// again. The default is a day.
    pub fn keep_for(mut self, span: Duration) -> Self {
        self.keep_for = span;
        self
    }

    /// How long a duplicate waits for the result before it gives
    /// [`InProgress`](Submission::InProgress). If the work fails meanwhile, one
    /// waiting duplicate runs its own. The default is zero; `Duration::MAX` is for ever.
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.max_wait = wait;
        self
    }

    /// A duplicate that would [wait](Self::max_wait) fails with [`Overloaded`](ErrorKind::Overloaded) if so many tasks
    /// of this client already wait for the key. It is at least 1, and by default there is no limit.
    pub fn max_waiters(mut self, most: usize) -> Self {
        self.max_waiters = MaxWaiters(Some(most));
        self
    }

    /// The largest result to keep: up to 256 MiB. The default is 16 MiB.
    ///
    /// A larger one, or one that cannot be encoded, is refused as
    /// [`InvalidInput`](ErrorKind::InvalidInput). The work has run by then, so
    /// duplicates do not run it again, and fail with [`Conflict`](ErrorKind::Conflict).
    pub fn max_bytes(mut self, most: usize) -> Self {
        self.max_bytes = most;
        self
    }

    /// The [TTL](crate::Lock::ttl) of the worker's lock: how long the key stays
    /// in progress after the worker has died.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(ttl);
        self
    }

    /// Runs `work`, unless it has run or is running for this key.
    ///
    /// An `Err`, a panic or cancellation frees the key. Once the work has
    /// finished, its result is recorded even if this is cancelled. If Redis is out
    /// of reach just then, this still gives `Ran`; the key stays in progress, and
    /// recording goes on in the background while the lease and the
    /// [outage limit](crate::Builder::outage_limit) last.
    ///
    /// If Redis takes small writes but refuses the result, as when it is full or limits
    /// the size of a value, this gives `Ran` too, and the result is [not kept](Self::max_bytes).
    ///
    /// **A crash between the work's effect and the record lets a duplicate run the
    /// work again.** Only the store that has the effect can close that gap: give
    /// the row this key, in a unique column.
    ///
    /// ```
    /// use redlatch::recipes::Submission;
    ///
    /// # async fn place_order(_: &str, _: &[u8]) -> std::io::Result<String> { Ok("order 1".into()) }
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let client = redlatch::Client::in_memory();
    /// # let key = "order-1";
    /// # let form = b"2 kettles";
    /// match client.idempotent(key).fingerprint(form).run(|_lease| place_order(key, form)).await?? {
    ///     Submission::Ran(order) | Submission::Replayed(order) => println!("{order} is placed"),
    ///     Submission::InProgress => println!("still working on it"),
    ///     _ => println!("that key belongs to another order"),
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The inner error is the work's. The outer is [`Lost`](ErrorKind::Lost) if the lease ends, which drops
    /// the work; [`Conflict`](ErrorKind::Conflict) if an earlier result was [not kept](Self::max_bytes) or
    /// does not decode; [`TimedOut`](ErrorKind::TimedOut) after [`work_timeout`](Self::work_timeout);
    /// [`Overloaded`](ErrorKind::Overloaded) beyond [`max_waiters`](Self::max_waiters);
    /// or one of [those of any request](crate::Client#errors).
    pub async fn run<V: Value, E, Work: Future<Output = Result<V, E>>>(
        &self,
        work: impl FnOnce(Lease) -> Work,
    ) -> Result<Result<Submission<V>, E>> {
        let outcome = self.submit(work).await;
        telemetry::submitted(match &outcome {
            Ok(Ok(Submission::Ran(_))) => "ran",
            Ok(Ok(Submission::Replayed(_))) => "replayed",
            Ok(Ok(Submission::InProgress)) => "in_progress",
            Ok(Ok(Submission::Mismatch)) => "mismatch",
            Ok(Err(_)) => "failed",
            Err(_) => "error",
        });
        outcome
    }

    async fn submit<V: Value, E, Work: Future<Output = Result<V, E>>>(
        &self,
        work: impl FnOnce(Lease) -> Work,
    ) -> Result<Result<Submission<V>, E>> {
        let handle = self.handle()?;
        let _work = handle.engine.begin()?;
        let guard = match self.claim(&handle).await? {
            Claim::Won(guard) => guard,
            Claim::Done(body) => {
                return Ok(Ok(Submission::Replayed(value::decode(&self.key, body)?)));
            }
            Claim::InProgress => return Ok(Ok(Submission::InProgress)),
            Claim::Mismatch => return Ok(Ok(Submission::Mismatch)),
        };
        let work = handle.engine.gate.admit(guard.supervise(work));
        let ended =
            if self.work_timeout == Duration::MAX { Ok(work.await) } else { timeout(self.work_timeout, work).await };
        let result = match ended {
            Ok(Ok(Ok(result))) => Ok(result),
            Ok(Ok(Err(error))) => Err(Ok(error)),
            Ok(Err(lost)) => return Err(lost),
            Err(_) => Err(Err(self.timed_out())),
        };
        let result = match result {
            Ok(result) => result,
            Err(failure) => {
                // Awaited, so that a prompt retry finds the key free.
                let _ = guard.release().await;
                return failure.map(Err);
            }
        };

        let body = value::encode(&result, self.max_bytes);
        let fingerprint = self.fingerprint.clone();
        let worker = guard.raw.first.id();
        let record = SubmissionResult {
            worker,
            fingerprint,
            body: body.clone().ok(),
            keep_for: self.keep_for,
            may_release: false,
        };
        Recorder { handle, guard, result: record }.store().await;
        match body {
            Ok(_) => Ok(Ok(Submission::Ran(result))),
            Err(error) => Err(Error::invalid(format!("the work ran, but {error}"))),
        }
    }

    /// Also checks the options.
    fn handle(&self) -> Result<RecordHandle> {
        limits::check_span("keep_for", self.keep_for, KEEP)?;
        limits::check_span("work_timeout", self.work_timeout, *KEEP.start()..=Duration::MAX)?;
        value::check_max_bytes("max_bytes", self.max_bytes)?;
        RecordHandle::new(self.client.engine(), self.recipe, &self.key)?
            .with_max_waiters(self.max_waiters)?
            .needing_records("keep a submission's result on")
    }

    fn timed_out(&self) -> Error {
        let (key, limit) = (&self.key, limits::in_words(self.work_timeout));
        Error::new(ErrorKind::TimedOut, format!("the work for {key:?} took longer than the work_timeout of {limit}"))
    }

    /// Work that blocks its thread cannot be dropped. Its lock is then no longer renewed, once work that had finished in time
    /// would have given up on recording its result.
    fn lock_options(&self) -> Options {
        let settings = &self.client.engine().settings;
        let time_to_record = (settings.request_timeout + settings.outage_limit).max(*limits::MAX_HOLD.start());
        let max_hold = self.work_timeout.checked_add(time_to_record).filter(|max| limits::MAX_HOLD.contains(max));
        Options { max_hold, ..for_takeover(self.ttl) }
    }

    /// Most submissions are new, and for those one request both finds no record and takes the lock.
    async fn claim(&self, handle: &RecordHandle) -> Result<Claim> {
        let if_new = Options { unless_recorded: true, ..self.lock_options() };
        match handle.lock(&handle.mutex(Some(self.fingerprint.clone()), if_new)?, Wait::No).await? {
            Some(guard) => Ok(Claim::Won(guard)),
            None => self.claim_duplicate(&handle.clone().sharing_reads(&self.client)).boxed().await,
        }
    }

    async fn claim_duplicate(&self, handle: &RecordHandle) -> Result<Claim> {
        let spec = handle.mutex(Some(self.fingerprint.clone()), self.lock_options())?;
        let mut waiter = RecordWaiter::new(handle, &spec, Instant::now().checked_add(self.max_wait));
        let (mut reading, mut turn) = (handle.read().await?, WaitState::Watching);
        loop {
            if let Some(claim) = self.settled(handle, &reading.snapshot)? {
                return Ok(claim);
            }
            (reading, turn) = match turn {
                WaitState::Holding(guard) => return Ok(Claim::Won(guard)),
                WaitState::TimeUp => return Ok(Claim::InProgress),
                WaitState::Watching => waiter.next(reading).await?,
            };
        }
    }

    /// The answer for this call, if another call has run the work or is running it with another fingerprint.
    fn settled(&self, handle: &RecordHandle, snapshot: &Snapshot) -> Result<Option<Claim>> {
        let is_other = |seen: &str| *seen != *self.fingerprint && Some(seen) != self.other_fingerprint.as_deref();
        match &snapshot.record {
            None => {
                let running = snapshot.holder.as_ref().and_then(|holder| holder.role.label.as_ref());
                Ok(running.filter(|running| is_other(running)).map(|_| Claim::Mismatch))
            }
            Some(Record::Submitted { fingerprint, .. }) if is_other(fingerprint) => Ok(Some(Claim::Mismatch)),
            Some(Record::Submitted { result: Some(body), .. }) => Ok(Some(Claim::Done(body.clone()))),
            Some(Record::Submitted { .. }) => Err(Error::new(
                ErrorKind::Conflict,
                format!("the work for {:?} has run, but its result could not be kept", self.key),
            )),
            Some(_) => Err(handle.key.unreadable()),
        }
    }
}

enum Claim {
    Won(Guard),
    Done(Bytes),
    InProgress,
    Mismatch,
}
