//! The cache's part in "store and release".

use std::io::Write;
use std::time::Duration;

use bytes::Bytes;

use super::memory::{self, Version, Versions};
use crate::base::encoding::millis_up;
use crate::recipes::cache::stored::{Failures, Field, MAX_INLINE_BODY, Stamps, StoredValue};
use crate::recipes::claims::{Storable, store_script};
use crate::store::memory::Server;
use crate::store::memory::records::{Entry, entry, holder, is_guard};
use crate::store::redis::protocol::call::Call;
use crate::store::redis::protocol::script::Script;
use crate::store::{GuardId, RecordKey};

static SCRIPT: Script = store_script!("lock/lib/info", "cache/room", "cache/record", "cache/store");

/// A failure is noted for at least so long, in which every reader that waited for the load looks.
const FAILURE_KEPT_FOR: Duration = Duration::from_secs(2);

pub(crate) struct LoadRecord {
    pub(crate) version: u32,
    pub(crate) ending: Ending,
}

pub(crate) enum Ending {
    Value(NewValue),
    /// The other versions go, and so do all local copies.
    Replacement(NewValue),
    /// Under `fail_for`, nobody is to load for so long.
    Failure(Duration),
    /// The loaded value is not to be kept.
    Nothing,
}

pub(crate) struct NewValue {
    /// `None` is "not found".
    pub(crate) body: Option<Bytes>,
    pub(crate) stamps: Stamps,
    pub(crate) fresh_for: Duration,
    pub(crate) kept_for: Duration,
}

impl Ending {
    fn value(&self) -> Option<&NewValue> {
        match self {
            Self::Value(value) | Self::Replacement(value) => Some(value),
            Self::Failure(_) | Self::Nothing => None,
        }
    }

    /// Its name in the script, for how many ms it is fresh, and for how many it is kept.
    fn terms(&self) -> (&'static str, u64, u64) {
        let (name, fresh_for, kept_for) = match self {
            Self::Value(value) => ("value", value.fresh_for, value.kept_for),
            Self::Replacement(value) => ("replace", value.fresh_for, value.kept_for),
            Self::Failure(hold_off) => ("failure", *hold_off, FAILURE_KEPT_FOR.max(*hold_off)),
            Self::Nothing => ("nothing", Duration::ZERO, Duration::ZERO),
        };
        (name, millis_up(fresh_for), millis_up(kept_for))
    }
}

impl Storable for LoadRecord {
    fn script() -> &'static Script {
        &SCRIPT
    }

    fn size(&self) -> usize {
        self.ending.value().map_or(0, |value| value.stamps.size() + value.body.as_ref().map_or(0, Bytes::len))
    }

    fn add_arguments(&self, call: Call, key: &RecordKey) -> Call {
        let (name, fresh_ms, kept_ms) = self.ending.terms();
        let prefix_bytes = key.lock.prefix().len();
        let call =
            call.arg_with(|out| drop(write!(out, "{name} {} {fresh_ms} {kept_ms} {prefix_bytes}", self.version)));
        let Some(NewValue { body, stamps, .. }) = self.ending.value() else {
            return call.arg("");
        };
        let call = call.arg_with(|out| Field::write(out, stamps, body.as_ref(), fresh_ms));
        body.iter().filter(|body| body.len() > MAX_INLINE_BODY).fold(call, Call::value)
    }

    fn store_in_memory(&self, server: &mut Server, key: &RecordKey, worker: GuardId) -> bool {
        if !holder(server, key).is_some_and(|holder| is_guard(holder, worker)) || memory::is_overtaken(server, key) {
            return false;
        }
        let (now_ms, id) = (memory::now_ms(server), worker.fence.get());
        let (_, fresh_ms, kept_ms) = self.ending.terms();
        let record = entry(server, key);
        let mut versions: Versions = record.take().unwrap_or_default();
        if matches!(self.ending, Ending::Replacement(_)) {
            versions.0.clear();
        }
        versions.0.retain(|&number, version| number == self.version || version.kept_until_ms >= now_ms);
        let version = versions.0.entry(self.version).or_default();
        if let Some(NewValue { body, stamps, .. }) = self.ending.value() {
            let value = StoredValue {
                id,
                fresh_until_ms: now_ms + fresh_ms,
                fresh_for_ms: Some(fresh_ms),
                stamps: stamps.clone(),
                body: body.clone(),
            };
            *version = Version { value: Some(value), failures: Failures::default(), kept_until_ms: now_ms + kept_ms };
        } else if matches!(self.ending, Ending::Failure(_)) {
            let held_off_until_ms = if fresh_ms == 0 { 0 } else { now_ms + fresh_ms };
            version.failures = Failures { count: version.failures.count + 1, id, held_off_until_ms };
            version.kept_until_ms = version.kept_until_ms.max(now_ms + kept_ms);
        }
        let deadline_ms = versions.0.values().map(|version| version.kept_until_ms).max().unwrap_or_default();
        *record = Entry::new(versions, Duration::from_millis(deadline_ms));
        if matches!(self.ending, Ending::Replacement(_)) {
            server.recall_copies(key);
        }
        server.announce(key);
        true
    }
}
