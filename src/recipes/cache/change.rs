//! Invalidates a cached value or a tag, and replaces a value.

use std::time::Duration;

use bytes::Bytes;

use super::claim;
use super::context::Context;
use super::names::{Named, Tags};
use super::outages::Access;
use super::stamps;
use super::steps::{Claim, Condition, Ending, LoadRecord};
use super::stored::Stamps;
use super::unsent::{MAX_UNSENT, send_invalidation};
use crate::base::error::{Error, Result};
use crate::engine::Wait;
use crate::handles::guard::Guard;
use crate::recipes::handle::RecordHandle;

/// How long a `set` lets the holder of the lock finish, which is time enough for another `set`.
const PATIENCE: Duration = Duration::from_millis(100);
/// A `set` that other changes overtake so many times counts as one that was made just before the last of them.
const MAX_SET_TRIES: usize = 8;

/// A change that is under way. If it is cancelled, its record is invalidated in the background.
struct Change<'a> {
    context: &'a Context,
    handle: RecordHandle,
    has_ended: bool,
}

impl Drop for Change<'_> {
    fn drop(&mut self) {
        if !self.has_ended {
            self.context.state.unsent.keep(&self.handle);
        }
        // A read may have copied the old value while the change was on its way.
        self.context.state.copies.note_change(&self.handle.key.name);
    }
}

/// The record may be that of a value, of a tag, of a family or of a family's mark.
pub(super) async fn invalidate(context: &Context, record_name: &str) -> Result<()> {
    let mut change = Change::begin(context, record_name);
    let outcome = change.unless_away(change.invalidate()).await;
    change.end(outcome)
}

pub(super) async fn set(context: &Context, tags: &Tags, record_name: &str, body: Bytes) -> Result<()> {
    let mut change = Change::begin(context, record_name);
    let outcome = change.unless_away(change.set(tags, body)).await;
    change.end(outcome)
}

impl<'a> Change<'a> {
    fn begin(context: &'a Context, record_name: &str) -> Self {
        context.state.copies.note_change(record_name);
        Self { context, handle: context.handle(record_name), has_ended: false }
    }

    /// A server that is only full still takes an invalidation.
    async fn unless_away(&self, change: impl Future<Output = Result<()>>) -> Result<()> {
        self.context.request(&self.handle, Access::Read, None, change).await
    }

    fn end(&mut self, outcome: Result<()>) -> Result<()> {
        self.has_ended = true;
        match outcome {
            Err(error) if error.is_transient() => {
                let what = match Named::by(&self.handle.key.name) {
                    Named::Value => "key",
                    Named::Tag => "tag",
                    Named::Family | Named::Mark => "family",
                };
                let sequel = match self.context.state.unsent.keep(&self.handle) {
                    true => format!("this client will invalidate the {what} when it can"),
                    false => format!("this client cannot do it later, as {MAX_UNSENT} invalidations already wait"),
                };
                Err(Error::unavailable(format!("{error}; {sequel}")).caused_by(error))
            }
            outcome => outcome,
        }
    }

    async fn invalidate(&self) -> Result<()> {
        self.handle.retry(0, |records| send_invalidation(&self.handle.engine, records, &self.handle.key)).await
    }

    /// The value is stored under the key's lock, as a loaded one is. So a late copy of the request cannot bring it back
    /// after a later change.
    async fn set(&self, tags: &Tags, body: Bytes) -> Result<()> {
        let (handle, options) = (&self.handle, &self.context.options);
        self.context.state.unsent.send(handle).await?;
        let life = stamps::life_for(options.keep_for + options.longest_staleness());
        let current = stamps::keep(self.context, tags.iter().cloned().collect(), life).await?;
        let stamps: Option<Stamps> = tags.iter().map(|tag| Some((tag.name(), (*current.get(tag)?)?.id))).collect();
        let Some(stamps) = stamps else {
            return self.invalidate().await;
        };
        for _ in 0..MAX_SET_TRIES {
            let Some(guard) = self.take_lock().await? else { continue };
            let value = options.new_value(Some(body.clone()), stamps.clone(), options.keep_for, &handle.engine.random);
            let record = LoadRecord { version: options.version, ending: Ending::Replacement(value) };
            if claim::end(handle, guard, record, false).await? {
                return Ok(());
            }
        }
        self.invalidate().await
    }

    /// One try. It takes the lock from a load that is in its way for long, since that one's value would be older.
    async fn take_lock(&self) -> Result<Option<Guard>> {
        let (handle, options) = (&self.handle, &self.context.options);
        let spec = handle.mutex(None, options.for_lock(handle.engine.settings.ttl))?;
        let claim_if = |condition| Claim { version: options.version, condition };
        if let Ok(guard) = claim::take(handle, &spec, &claim_if(Condition::NobodyLoads)).await? {
            return Ok(Some(guard));
        }
        if let Some(guard) = handle.lock(&spec, Wait::For(handle.engine.random.jittered(PATIENCE))).await? {
            return Ok(Some(guard));
        }
        Ok(claim::take(handle, &spec, &claim_if(Condition::Always)).await?.ok())
    }
}
