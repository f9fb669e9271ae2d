//! A value that refuses holders older than the newest it has seen.

mod steps;

use std::sync::Arc;
use std::time::Duration;

use self::steps::Stamp;
use super::handle::{RecordHandle, check_keep_for, outcome_unknown};
use super::value::{self, DEFAULT_MAX_BYTES, Value};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::fence::Fence;
use crate::engine::Retried;
use crate::handles::client::Client;
use crate::recipes::record::Record;
use crate::store::Found;

/// A value that refuses a stale [`Fence`], from [`Client::fenced`].
///
/// It is for data on another Redis than the lock's; on the same one,
/// [`Guard::commit`](crate::Guard::commit) is stricter. Use the fences of one lock only.
#[derive(Clone, Debug)]
#[must_use = "a handle does nothing until it is read or written"]
pub struct FencedValue {
    client: Client,
    key: Arc<str>,
    keep_for: Option<Duration>,
    max_bytes: usize,
}

impl Client {
    /// A value on this client's Redis, guarded by the fences of a lock that may
    /// be anywhere. The key is any text of 1 to 1,024 bytes. This client must not
    /// be a Redlock, though the lock's may.
    pub fn fenced(&self, key: impl AsRef<str>) -> FencedValue {
        FencedValue { client: self.clone(), key: key.as_ref().into(), keep_for: None, max_bytes: DEFAULT_MAX_BYTES }
    }
}

impl FencedValue {
    /// The value and its fence are kept for at least this long after each
    /// [`read`](Self::read) or [`write`](Self::write): 1 ms to 3,650 days. A server with a `volatile-*` policy may then
    /// evict it. By default it is kept for good, and one that has been kept so stays so.
    pub fn keep_for(mut self, span: Duration) -> Self {
        self.keep_for = Some(span);
        self
    }

    /// A larger value is refused as [`InvalidInput`](ErrorKind::InvalidInput).
    /// Up to 256 MiB; the default is 16 MiB.
    pub fn max_bytes(mut self, most: usize) -> Self {
        self.max_bytes = most;
        self
    }

    /// Stamps the value with `fence` and reads it, so that no older holder can
    /// write between this and your own write. If it is cancelled, it may still stamp.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let data = redlatch::Client::in_memory();
    /// # let guard = redlatch::Client::in_memory().mutex("job").lock().await?;
    /// let log = data.fenced("log");
    /// let text: String = log.read(guard.fence()).await?.unwrap_or_default();
    /// log.write(guard.fence(), &(text + "one more line\n")).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Lost`](ErrorKind::Lost) if the value has seen a larger fence, and those of [`peek`](Self::peek).
    pub async fn read<V: Value>(&self, fence: Fence) -> Result<Option<V>> {
        let handle = self.handle()?;
        let _work = handle.engine.begin()?;
        let stamp = Stamp { fence, keep_for: self.keep_for, write: None };
        let stamped = handle.retry(0, |records| records.run(&handle.key, &stamp)).await?;
        if stamped.outcome == Found::Gone {
            return Err(self.stale(fence));
        }
        match handle.read().await?.record {
            Some(Record::Fenced { fence: seen, value }) if seen == fence => {
                value.map(|body| value::decode(&self.key, body)).transpose()
            }
            _ => Err(self.stale(fence)),
        }
    }

    /// Replaces the value. If this is cancelled, the write may or may not be made.
    /// A late copy never undoes a later write by this client or a later holder.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let data = redlatch::Client::in_memory();
    /// # let guard = redlatch::Client::in_memory().mutex("job").lock().await?;
    /// data.fenced("config").write(guard.fence(), &b"workers=4".to_vec()).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Lost`](ErrorKind::Lost) if the value has seen a larger fence,
    /// [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) if Redis may have made the write but that cannot be
    /// learned, and [those of any request](crate::Client#errors).
    pub async fn write<V: Value>(&self, fence: Fence, value: &V) -> Result<()> {
        let handle = self.handle()?;
        let body = value::encode(value, self.max_bytes)?;
        let _work = handle.engine.begin_finishing()?;
        let stamp = Stamp { fence, keep_for: self.keep_for, write: Some((handle.engine.new_token(), &body)) };
        let Retried { outcome: found, in_doubt } =
            handle.write(body.len(), |records| records.run(&handle.key, &stamp)).await;
        let refusal = match found {
            Ok(Found::Held) => return Ok(()),
            Ok(Found::Gone) => self.stale(fence),
            Err(error) => error,
        };
        Err(if in_doubt { outcome_unknown("the write", refusal) } else { refusal })
    }

    /// The value, for those who hold no lock and will not write. Cancelling it has no effect.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let data = redlatch::Client::in_memory();
    /// let config: Option<String> = data.fenced("config").peek().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Conflict`](ErrorKind::Conflict) if the value does not decode, and [those of any
    /// request](crate::Client#errors).
    pub async fn peek<V: Value>(&self) -> Result<Option<V>> {
        let handle = self.handle()?;
        let _work = handle.engine.begin()?;
        match handle.read().await?.record {
            Some(Record::Fenced { value, .. }) => value.map(|body| value::decode(&self.key, body)).transpose(),
            Some(_) => Err(handle.key.unreadable()),
            None => Ok(None),
        }
    }

    fn handle(&self) -> Result<RecordHandle> {
        check_keep_for(self.keep_for)?;
        value::check_max_bytes("max_bytes", self.max_bytes)?;
        RecordHandle::new(self.client.engine(), "fenced", &self.key)?.needing_records("keep a fenced value on")
    }

    fn stale(&self, fence: Fence) -> Error {
        Error::new(ErrorKind::Lost, format!("the value {:?} has seen a larger fence than {fence}", self.key))
    }
}
