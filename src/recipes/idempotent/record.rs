//! Looks at the record of a submission, and removes it.

use std::time::Duration;

use super::Idempotent;
use super::attempt::fingerprint_in_label;
use super::steps::Forget;
use crate::base::error::{Error, ErrorKind, Result};
use crate::engine::Wait;
use crate::recipes::handle::with_ttl;
use crate::recipes::record::Record;
use crate::recipes::value::{self, Value};
use crate::store::Found;

/// A run that has just stored its result releases its lock within about this time.
const RELEASE_WAIT: Duration = Duration::from_millis(250);

/// What Redis has for the key of a submission, from [`Idempotent::lookup`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recorded<V> {
    /// The SHA-256 of what was submitted, in hexadecimal.
    pub fingerprint: String,
    /// How far its work has got.
    pub progress: Progress<V>,
}

/// How far the work of a [`Recorded`] submission has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress<V> {
    /// It is running now.
    Running,
    /// It has run, with this result.
    Done(V),
    /// It has run, but its result [could not be kept](Idempotent::max_bytes).
    NotKept,
    /// It was cancelled, panicked, timed out or died, and may have had its effect.
    Interrupted,
}

impl Idempotent {
    /// What has become of this key, whatever its fingerprint. It gives `None` if the next submission would run.
    /// Cancelling it has no effect.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let client = redlatch::Client::in_memory();
    /// use redlatch::recipes::Progress;
    ///
    /// let order = client.idempotent("order-1");
    /// let submission = order.run(|_| async { std::io::Result::Ok("placed".to_string()) }).await??;
    /// assert_eq!(submission.into_value().unwrap(), "placed");
    /// assert_eq!(order.lookup::<String>().await?.unwrap().progress, Progress::Done("placed".into()));
    ///
    /// assert!(order.forget().await?);
    /// assert_eq!(order.lookup::<String>().await?, None);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Conflict`](ErrorKind::Conflict) if the result does not decode, and [those of any request](crate::Client#errors).
    pub async fn lookup<V: Value>(&self) -> Result<Option<Recorded<V>>> {
        let handle = self.handle()?;
        let _work = handle.engine.begin()?;
        let snapshot = handle.read().await?;
        let (fingerprint, progress) = match snapshot.record {
            Some(Record::Submitted { fingerprint, result: Some(body) }) => {
                (Some(fingerprint), Progress::Done(value::decode(&self.key, body)?))
            }
            Some(Record::Submitted { fingerprint, result: None }) => (Some(fingerprint), Progress::NotKept),
            Some(Record::Claimed { fingerprint }) if snapshot.holder.is_some() => {
                (Some(fingerprint), Progress::Running)
            }
            Some(Record::Claimed { fingerprint }) => (Some(fingerprint), Progress::Interrupted),
            Some(_) => return Err(handle.key.unreadable()),
            None => (fingerprint_in_label(&snapshot), Progress::Running),
        };
        Ok(fingerprint.map(|fingerprint| Recorded { fingerprint: fingerprint.to_hex(), progress }))
    }

    /// Removes the result, or the trace of work that was interrupted, so that the next submission of this key runs the work again. It gives
    /// false if there was neither. If this fails or is cancelled, it may or may not have taken effect.
    ///
    /// # Errors
    ///
    /// [`Conflict`](ErrorKind::Conflict) if the work is running now, and [those of any request](crate::Client#errors).
    pub async fn forget(&self) -> Result<bool> {
        let handle = self.handle()?;
        let _work = handle.engine.begin()?;
        let Some(guard) = handle.lock(&handle.mutex(None, with_ttl(self.policy.ttl))?, Wait::For(RELEASE_WAIT)).await?
        else {
            return Err(Error::new(ErrorKind::Conflict, format!("the work for {:?} is running now", self.key)));
        };
        let had_record = handle.read_as(&guard).await?.record.is_some();
        let id = guard.raw.first.id();
        if had_record && handle.retry(0, |records| records.run(&handle.key, &Forget(id))).await? == Found::Gone {
            return Err(Error::unavailable("the key's lock was lost before its record could be removed"));
        }
        // Awaited, so that a prompt submission finds the key free.
        let _ = guard.release().await;
        Ok(had_record)
    }
}
