//! One read of one key, and its two quick ways to a value: a local copy, and a plain read from the store.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{FutureExt, OptionFuture};
use tokio::time::Instant;

use super::copies::Version;
use super::options::{Entry, Options};
use super::outages::Outage;
use super::state::ClientState;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::telemetry;
use crate::engine::Engine;
use crate::recipes::handle::{Reading, RecordHandle};
use crate::recipes::value::{self, Value};
use crate::store::{Peeked, RecordKey};

const RECIPE: &str = "cache";

pub(super) fn record_name(key: &str) -> Result<Arc<str>> {
    crate::recipes::handle::record_name(RECIPE, key)
}

pub(super) fn user_key(record_name: &str) -> &str {
    &record_name[RECIPE.len() + 1..]
}

/// What a reader takes for an answer.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    /// Whether "not found" is one.
    pub(super) optional: bool,
    pub(super) type_name: &'static str,
    decodes: fn(&Bytes) -> bool,
}

impl Wanted {
    pub(super) fn of<V: Value>(optional: bool) -> Self {
        Self { optional, type_name: std::any::type_name::<V>(), decodes: |bytes| V::from_bytes(bytes.clone()).is_ok() }
    }
}

/// What is the same for each key of a call.
#[derive(Clone, Copy)]
pub(super) struct Terms<'a> {
    pub(super) engine: &'a Arc<Engine>,
    pub(super) state: &'a Arc<ClientState>,
    pub(super) options: &'a Options,
    pub(super) wanted: Wanted,
}

impl Terms<'_> {
    pub(super) fn check_store(self) -> Result<()> {
        self.engine.store.records_to("keep a cached value on").map(drop)
    }

    pub(super) fn handle(self, name: &Arc<str>) -> RecordHandle {
        RecordHandle::of(self.engine, RecordKey::new(&self.engine.settings.prefix, name.clone()))
    }

    pub(super) fn has_copies(self) -> bool {
        !self.options.local_for.is_zero()
    }

    pub(super) fn copy(self, name: &str) -> Option<Entry> {
        self.has_copies().then(|| self.state.copies.get(name, self.options.local_for))?
    }

    /// The reader's answer, if this entry is one that needs no load. With `fail_open`, one that does not decode is none.
    pub(super) fn hit<V: Value>(
        self,
        name: &str,
        entry: Option<Entry>,
        outcome: &'static str,
    ) -> Result<Option<Option<V>>> {
        let is_answer =
            |entry: &Entry| self.options.is_current(entry) && (self.wanted.optional || entry.value.is_some());
        let Some(entry) = entry.filter(is_answer) else {
            return Ok(None);
        };
        match decode(name, entry) {
            Err(_) if self.options.fail_open => Ok(None),
            found => found.inspect(|_| telemetry::cache_read(outcome)).map(Some),
        }
    }

    /// Whether the reader can use this entry at all, whatever its age.
    pub(super) fn accepts(self, entry: &Entry) -> bool {
        match &entry.value {
            Some(bytes) => !self.options.fail_open || (self.wanted.decodes)(bytes),
            None => self.wanted.optional,
        }
    }

    /// It must be awaited before a read whose answer may be copied.
    pub(super) async fn prepare_copies(self) {
        if self.has_copies() {
            self.state.copies.listen(self.engine).await;
        }
    }

    pub(super) fn version(self, name: &str) -> Option<Version> {
        self.has_copies().then(|| self.state.copies.version(name))
    }

    pub(super) fn keep_copy(self, name: &Arc<str>, entry: &Entry, before: Option<Version>) {
        if let Some(version) = before.filter(|_| entry.is_fresh()) {
            self.state.copies.keep(name, entry, version);
        }
    }

    pub(super) fn is_away(self, name: &Arc<str>) -> bool {
        let outages = &self.state.outages;
        self.options.fail_open && !outages.is_empty() && outages.of(&self.handle(name)) == Some(Outage::Away)
    }

    pub(super) fn may_peek(self, name: &Arc<str>) -> bool {
        !self.is_away(name) && !self.state.unsent.has(name)
    }

    /// Gives `None` if the store has no value, or could not be read in this way. The tasks of a client share these reads.
    pub(super) async fn peek(self, name: &Arc<str>) -> Option<Entry> {
        self.prepare_copies().await;
        let version = self.version(name);
        if !self.may_peek(name) {
            return None;
        }
        let (engine, own_name) = (self.engine.clone(), name.clone());
        let peek = move |_| {
            let (asked, key) = (Instant::now(), RecordKey::new(&engine.settings.prefix, own_name));
            let peeking = OptionFuture::from(engine.store.records().map(|records| records.peek(&key)));
            peeking.map(move |peeked| entry_of_peek(peeked?, asked))
        };
        let entry = self.state.peeks.read(name, peek).await?;
        self.keep_copy(name, &entry, version);
        Some(entry)
    }

    /// The entry of a full reading, if the reader can use it.
    pub(super) fn entry(self, key: &RecordKey, Reading { asked, snapshot }: &Reading) -> Result<Option<Entry>> {
        let entry = snapshot
            .record
            .clone()
            .map(|record| Entry::of(record, *asked, snapshot.now_ms).ok_or_else(|| key.unreadable()));
        Ok(entry.transpose()?.filter(|entry| self.accepts(entry)))
    }

    /// Gives the error back, unless `fail_open` makes a miss of it.
    pub(super) fn excuse(self, handle: &RecordHandle, error: Error) -> Result<()> {
        match error.kind() {
            _ if !self.options.fail_open => return Err(error),
            ErrorKind::Unavailable => self.state.outages.note(handle, &error),
            ErrorKind::Denied | ErrorKind::Conflict | ErrorKind::Protocol => {
                telemetry::cache_bypassed(handle.key.lock.name(), &error);
            }
            _ => return Err(error),
        }
        Ok(())
    }

    /// One full reading, with no lock. With `fail_open`, a failure gives `None`.
    pub(super) async fn read(self, name: &Arc<str>) -> Result<Option<Entry>> {
        if self.is_away(name) {
            return Ok(None);
        }
        let (handle, version) = (self.handle(name), self.version(name));
        let read = async {
            self.state.unsent.send(&handle).await?;
            self.entry(&handle.key, &handle.read().await?)
        };
        let entry = read.await.or_else(|error| self.excuse(&handle, error).map(|()| None))?;
        Ok(entry.inspect(|entry| self.keep_copy(name, entry, version)))
    }
}

pub(super) fn entry_of_peek(peeked: Option<Peeked>, asked: Instant) -> Option<Entry> {
    peeked.and_then(|Peeked { now_ms, record }| Entry::of(record, asked, now_ms))
}

pub(super) fn decode<V: Value>(name: &str, entry: Entry) -> Result<Option<V>> {
    entry.value.map(|bytes| value::decode(user_key(name), bytes)).transpose()
}
