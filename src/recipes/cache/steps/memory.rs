//! The cache's records in a store in memory.

use std::collections::BTreeMap;

use crate::recipes::cache::stored::{Failures, Seen, Snapshot, StampId, StoredValue};
use crate::store::RecordKey;
use crate::store::memory::Server;
use crate::store::memory::records::{entry, holder};

/// The label that an invalidation gives the lock of a load that is under way.
pub(super) const OVERTAKEN: &str = "overtaken";

#[derive(Default)]
pub(super) struct Versions(pub(super) BTreeMap<u32, Version>);

#[derive(Clone, Default)]
pub(super) struct Version {
    pub(super) value: Option<StoredValue>,
    pub(super) failures: Failures,
    /// Until when the value is kept, in ms since 1970.
    pub(super) kept_until_ms: u64,
}

pub(super) fn now_ms(server: &Server) -> u64 {
    server.now().as_millis() as u64
}

pub(super) fn version(server: &mut Server, key: &RecordKey, number: u32) -> Version {
    entry(server, key).get::<Versions>().and_then(|versions| versions.0.get(&number).cloned()).unwrap_or_default()
}

pub(super) fn stamp_id(server: &mut Server, key: &RecordKey) -> Option<StampId> {
    entry(server, key).get().copied()
}

pub(super) fn is_overtaken(server: &mut Server, key: &RecordKey) -> bool {
    holder(server, key).is_some_and(|holder| holder.hold.role.label.as_deref() == Some(OVERTAKEN))
}

pub(super) fn snapshot(server: &mut Server, key: &RecordKey, number: u32) -> Snapshot {
    let Version { value, failures, .. } = version(server, key, number);
    let loader = holder(server, key).map(|holder| holder.hold.token).filter(|_| !is_overtaken(server, key));
    Snapshot { now_ms: now_ms(server), seen: Seen::new(value, failures), has_same_value: false, loader, failures }
}
