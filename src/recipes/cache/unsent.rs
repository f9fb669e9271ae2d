//! The invalidations that did not reach Redis. The client sends them when it is back, and before it reads their keys or tags.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use futures_util::future::{FutureExt, TryFutureExt, join_all};
use parking_lot::RwLock;
use tokio::time::sleep;

use super::names::Named;
use super::steps::{Invalidate, StampAction, StampStep};
use crate::base::backoff::MAX_RETRY_PAUSE;
use crate::base::error::Result;
use crate::engine::Engine;
use crate::recipes::handle::RecordHandle;
use crate::store::{Pending, RecordKey, RecordStore};

pub(super) const MAX_UNSENT: usize = 100_000;
const SENT_AT_ONCE: usize = 64;

/// Sends the invalidation of whatever the record is: a value, a tag or a family. For a family's mark, it sets that.
pub(super) fn send_invalidation(engine: &Engine, records: RecordStore<'_>, key: &RecordKey) -> Pending<()> {
    let action = match Named::by(&key.name) {
        Named::Value => return records.run(key, &Invalidate::Key),
        Named::Tag | Named::Family => StampAction::Replace,
        Named::Mark => StampAction::Mark,
    };
    let random = engine.random.0.lock().u64(..);
    records.run(key, &StampStep { action, random }).map_ok(drop).boxed()
}

#[derive(Default)]
pub(super) struct UnsentInvalidations(RwLock<State>);

#[derive(Default)]
struct State {
    /// The name of each record, with a number that changes if it is invalidated again. A request that was sent before
    /// that does not settle the later invalidation.
    names: BTreeMap<Arc<str>, u64>,
    last_number: u64,
    has_sender: bool,
}

impl UnsentInvalidations {
    /// Returns false if there is no room for it.
    pub(super) fn keep(self: &Arc<Self>, handle: &RecordHandle) -> bool {
        let state = &mut *self.0.write();
        if state.names.len() >= MAX_UNSENT && !state.names.contains_key(&handle.key.name) {
            return false;
        }
        state.last_number += 1;
        state.names.insert(handle.key.name.clone(), state.last_number);
        if !std::mem::replace(&mut state.has_sender, true) {
            handle.engine.spawn(self.clone().send_all(handle.engine.clone()));
        }
        true
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.read().names.is_empty()
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.0.read().names.contains_key(name)
    }

    fn settle(&self, name: &str, number: u64) {
        let mut state = self.0.write();
        if state.names.get(name) == Some(&number) {
            state.names.remove(name);
        }
    }

    /// Sends this record's invalidation now, if it has one.
    pub(super) async fn send(&self, handle: &RecordHandle) -> Result<()> {
        let Some(number) = self.0.read().names.get(&handle.key.name).copied() else {
            return Ok(());
        };
        handle.retry(0, |records| send_invalidation(&handle.engine, records, &handle.key)).await?;
        self.settle(&handle.key.name, number);
        Ok(())
    }

    /// The next few after `last`, and then round again, so that one server that stays away holds up no other.
    /// Gives none only when the sender must end.
    fn next_after(&self, last: &str) -> Vec<(Arc<str>, u64)> {
        let mut state = self.0.write();
        state.has_sender = !state.names.is_empty();
        let later = state.names.range::<str, _>((Bound::Excluded(last), Bound::Unbounded));
        let next = later.chain(&state.names).take(SENT_AT_ONCE.min(state.names.len()));
        next.map(|(name, &number)| (name.clone(), number)).collect()
    }

    async fn send_all(self: Arc<Self>, engine: Arc<Engine>) {
        let Some(records) = engine.store.records() else { return };
        let mut next = self.next_after("");
        while let Some((last, _)) = next.last() {
            let send = |(name, _): &(Arc<str>, u64)| {
                send_invalidation(&engine, records, &RecordKey::new(&engine.settings.prefix, name.clone()))
            };
            let outcomes = join_all(next.iter().map(send)).await;
            let ended = next
                .iter()
                .zip(outcomes)
                .filter(|(_, outcome)| !outcome.as_ref().is_err_and(|error| error.is_transient()));
            if ended.map(|((name, number), _)| self.settle(name, *number)).count() == 0 {
                sleep(engine.random.jittered(MAX_RETRY_PAUSE)).await;
            }
            next = self.next_after(last);
        }
    }
}
