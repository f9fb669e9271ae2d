//! Idempotent submission: the first runs, and duplicates get its result.
//!
//! The key is [claimed](claim) before the work starts. So work that is cancelled, panics, times out or dies leaves its
//! key interrupted, and no duplicate runs it again.

mod attempt;
mod claim;
mod ending;
#[cfg(any(feature = "tower", feature = "cli"))]
pub(super) mod http_key;
#[cfg(any(feature = "tower", feature = "cli"))]
mod http_submission;
mod policy;
mod record;
mod steps;
#[cfg(feature = "tower")]
pub mod tower;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use sha2::{Digest, Sha256};
use tracing::Instrument;

use self::attempt::{Begun, Duplicate};
#[cfg(any(feature = "tower", feature = "cli"))]
pub use self::http_submission::HttpSubmission;
use self::policy::{Policy, policy_setters};
pub use self::record::{Progress, Recorded};
use super::handle::RecordHandle;
use super::value::{self, DEFAULT_MAX_BYTES, Value};
use crate::base::error::{Error, ErrorKind, Result};
use crate::engine::Admission;
use crate::handles::client::Client;
use crate::handles::lease::Lease;
use crate::recipes::record::Fingerprint;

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
    fingerprint: Fingerprint,
    policy: Policy,
    max_bytes: usize,
    keeps_key_on_error: bool,
}

impl Client {
    /// Work that runs once for `key`, however often it is submitted. The key is
    /// any text of 1 to 1,024 bytes. If callers choose it, put their identity in
    /// it, or one could be given another's result. Not on Redlock.
    pub fn idempotent(&self, key: impl AsRef<str>) -> Idempotent {
        Idempotent::new(self, "idempotent", key.as_ref())
    }
}

fn fingerprint_of(payload: impl AsRef<[u8]>) -> Fingerprint {
    Fingerprint(Sha256::digest(payload).into())
}

static NO_PAYLOAD: LazyLock<Fingerprint> = LazyLock::new(|| fingerprint_of(b""));

impl Idempotent {
    fn new(client: &Client, recipe: &'static str, key: &str) -> Self {
        Self {
            client: client.clone(),
            recipe,
            key: key.into(),
            fingerprint: *NO_PAYLOAD,
            policy: Policy::default(),
            max_bytes: DEFAULT_MAX_BYTES,
            keeps_key_on_error: false,
        }
    }

    /// What was submitted. The same key with other bytes is a
    /// [`Mismatch`](Submission::Mismatch). Only their SHA-256 is stored.
    pub fn fingerprint(mut self, payload: impl AsRef<[u8]>) -> Self {
        self.fingerprint = fingerprint_of(payload);
        self
    }

    policy_setters!();

    /// For work whose `Err` may follow its effect, such as a payment whose answer never came. The key is then left
    /// interrupted, where by default an `Err` frees it. After an error that is known to be harmless, [`forget`](Self::forget)
    /// frees the key.
    pub fn keep_key_on_error(mut self) -> Self {
        self.keeps_key_on_error = true;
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

    /// Runs `work` on this task, unless it has run or is running for this key. In a request's handler, which is cancelled when
    /// its caller hangs up, use [`spawn`](Self::spawn).
    ///
    /// | If the work | Then a duplicate |
    /// |---|---|
    /// | gives `Ok` | gets that result |
    /// | gives `Err`, which asserts that it had no effect | runs its own work, with any fingerprint |
    /// | is cancelled, panics, times out, loses its lease or dies | fails with [`OutcomeUnknown`](ErrorKind::OutcomeUnknown), until [`forget`](Self::forget) |
    ///
    /// A cancellation before the work begins frees the key. Once the work has finished, its result is stored even if this is
    /// cancelled. If Redis is out of reach just then, this still gives `Ran`, and the storing goes on in the background for three
    /// minutes. If Redis takes small writes but refuses the result, as when it is full, the result is [not kept](Self::max_bytes).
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
    /// The inner error is the work's. The outer is [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) if an earlier run was
    /// interrupted; [`Lost`](ErrorKind::Lost) if the lease ends, which drops the work; [`Conflict`](ErrorKind::Conflict) if an
    /// earlier result was [not kept](Self::max_bytes) or does not decode; [`TimedOut`](ErrorKind::TimedOut) after
    /// [`work_timeout`](Self::work_timeout); [`Overloaded`](ErrorKind::Overloaded) beyond [`max_waiters`](Self::max_waiters);
    /// or one of [those of any request](crate::Client#errors).
    pub async fn run<V: Value, E, Work: Future<Output = Result<V, E>>>(
        &self,
        work: impl FnOnce(Lease) -> Work,
    ) -> Result<Result<Submission<V>, E>> {
        let attempt = match self.begin(&|_| false).await? {
            Begun::First(attempt) => attempt,
            Begun::Duplicate(duplicate) => return self.answer(duplicate).map(Ok),
        };
        match attempt.run(work).await? {
            (Ok(result), finished) => {
                let body = value::encode(&result, self.max_bytes);
                finished.store(body.clone().ok()).await;
                body.map_err(|error| Error::invalid(format!("the work ran, but {error}")))?;
                Ok(Ok(Submission::Ran(result)))
            }
            (Err(error), finished) => {
                if self.keeps_key_on_error {
                    finished.interrupt().await
                } else {
                    finished.free_key().await
                }
                Ok(Err(error))
            }
        }
    }

    /// Does what [`run`](Self::run) does, on a task of its own. So the work ends and its result is stored even if this call is
    /// cancelled, as a handler is when its caller hangs up. A panic in the work is passed on to this call.
    ///
    /// ```
    /// # async fn charge(_: String) -> std::io::Result<String> { Ok("receipt 1".into()) }
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let (client, key, form) = (redlatch::Client::in_memory(), "order-1", String::from("2 kettles"));
    /// let submission = client.idempotent(key).fingerprint(&form).spawn(|_lease| charge(form)).await??;
    /// # assert_eq!(submission.into_value().unwrap(), "receipt 1");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run).
    pub async fn spawn<V, E, Work>(
        &self,
        work: impl FnOnce(Lease) -> Work + Send + 'static,
    ) -> Result<Result<Submission<V>, E>>
    where
        V: Value + Send + 'static,
        E: Send + 'static,
        Work: Future<Output = Result<V, E>> + Send + 'static,
    {
        let submission = self.clone();
        let running = Admission::current().cover(async move { submission.run(work).await });
        match tokio::spawn(running.in_current_span()).await.map_err(|ended| ended.try_into_panic()) {
            Ok(outcome) => outcome,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            Err(Err(_)) => Err(Error::closed()),
        }
    }

    fn answer<V: Value>(&self, duplicate: Duplicate) -> Result<Submission<V>> {
        let refusal = |kind, what: &str| Err(Error::new(kind, format!("the work for {:?} {what}", self.key)));
        match duplicate {
            Duplicate::Done(body) => value::decode(&self.key, body).map(Submission::Replayed),
            Duplicate::InProgress => Ok(Submission::InProgress),
            Duplicate::Mismatch => Ok(Submission::Mismatch),
            Duplicate::NotKept => refusal(ErrorKind::Conflict, "has run, but its result could not be kept"),
            Duplicate::Interrupted => refusal(
                ErrorKind::OutcomeUnknown,
                "was interrupted, and may have had its effect; if it did not, call forget to let it run again",
            ),
        }
    }

    /// Also checks the options.
    fn handle(&self) -> Result<RecordHandle> {
        self.policy.check()?;
        value::check_max_bytes("max_bytes", self.max_bytes)?;
        RecordHandle::new(self.client.engine(), self.recipe, &self.key)?
            .with_max_waiters(self.policy.max_waiters)?
            .needing_records("keep a submission's result on")
    }
}
