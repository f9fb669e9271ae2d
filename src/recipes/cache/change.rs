//! Invalidates a cached value, or replaces it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::sleep;

use super::lookup::Terms;
use super::search::end_overtaken_load;
use super::unsent::MAX_UNSENT;
use crate::base::error::{Error, Result};
use crate::engine::Wait;
use crate::handles::guard::Guard;
use crate::recipes::handle::{RecordHandle, for_cache};
use crate::store::{Found, NewValue};

/// How long a `set` lets the holder of the lock finish, which is time enough for another `set`.
const PATIENCE: Duration = Duration::from_millis(100);
/// A `set` that other changes overtake so many times counts as one that was made just before the last of them.
const MAX_SET_TRIES: usize = 8;

/// A change that is under way. If it is cancelled, the key is invalidated in the background.
struct Change<'a> {
    terms: Terms<'a>,
    handle: RecordHandle,
    has_ended: bool,
}

impl Drop for Change<'_> {
    fn drop(&mut self) {
        if !self.has_ended {
            self.terms.state.unsent.keep(&self.handle);
        }
        // A read may have copied the old value while the change was on its way.
        self.terms.state.copies.remove(&self.handle.key.name);
    }
}

pub(super) async fn invalidate(terms: Terms<'_>, name: &Arc<str>) -> Result<()> {
    let mut change = Change::begin(terms, name);
    let outcome = change.unless_away(change.invalidate()).await;
    change.end(outcome)
}

pub(super) async fn set(terms: Terms<'_>, name: &Arc<str>, body: Bytes) -> Result<()> {
    let mut change = Change::begin(terms, name);
    let outcome = change.unless_away(change.set(body)).await;
    change.end(outcome)
}

impl<'a> Change<'a> {
    fn begin(terms: Terms<'a>, name: &Arc<str>) -> Self {
        terms.state.copies.remove(name);
        Self { terms, handle: terms.handle(name), has_ended: false }
    }

    async fn unless_away(&self, change: impl Future<Output = Result<()>>) -> Result<()> {
        if self.terms.is_away(&self.handle.key.name) {
            return Err(Error::unavailable("Redis has been out of reach, and has not answered since"));
        }
        change.await.inspect_err(|error| drop(self.terms.excuse(&self.handle, error.clone())))
    }

    fn end(&mut self, outcome: Result<()>) -> Result<()> {
        self.has_ended = true;
        match outcome {
            Err(error) if error.is_transient() => {
                let sequel = match self.terms.state.unsent.keep(&self.handle) {
                    true => "this client will invalidate the key when it can".into(),
                    false => format!("this client cannot do it later, as {MAX_UNSENT} invalidations already wait"),
                };
                Err(Error::unavailable(format!("{error}; {sequel}")).caused_by(error))
            }
            outcome => outcome,
        }
    }

    async fn invalidate(&self) -> Result<()> {
        self.handle.retry(0, |records| records.invalidate(&self.handle.key)).await.map(drop)
    }

    /// The value is stored under the key's lock, as a loaded one is. So a late copy of the request cannot bring it back
    /// after a later change.
    async fn set(&self, body: Bytes) -> Result<()> {
        let (handle, size) = (&self.handle, body.len());
        self.terms.state.unsent.send(handle).await?;
        let value =
            NewValue { recalls_copies: true, ..self.terms.options.new_value(Some(body), &handle.engine.random) };
        for _ in 0..MAX_SET_TRIES {
            let Some(guard) = self.take_lock().await? else { continue };
            let id = guard.raw.first.id();
            if handle.retry(size, |records| records.store_value(&handle.key, id, &value)).await? == Found::Held {
                return Ok(());
            }
        }
        self.invalidate().await
    }

    /// One try. It ends a load that is in its way, since that one's value would be older. The newest waiter is the next to
    /// get the lock, so it joins the queue afresh just before that. Otherwise readers could keep going ahead of it.
    async fn take_lock(&self) -> Result<Option<Guard>> {
        let handle = &self.handle;
        let spec = handle.mutex(None, for_cache(self.terms.options.ttl))?;
        if let Some(guard) = handle.lock(&spec, Wait::For(handle.engine.random.jittered(PATIENCE))).await? {
            return Ok(Some(guard));
        }
        let overtake = async {
            self.invalidate().await?;
            end_overtaken_load(handle, &handle.read().await?).await;
            sleep(PATIENCE).await;
            Ok(None)
        };
        tokio::select! {
            biased;
            guard = handle.lock(&spec, Wait::For(Duration::MAX)) => guard?.ok_or_else(Error::closed).map(Some),
            none = overtake => none,
        }
    }
}
