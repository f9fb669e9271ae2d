//! The copies of cached values that one client keeps in its process, for `local_for`.
//!
//! A read that was under way when a value changed must not leave its answer here afterwards. So each change advances a
//! version, and a copy is kept only if the version is still the one from before its read.

use std::hash::BuildHasher;
use std::sync::{Arc, Once};
use std::time::Duration;

use bytes::Bytes;
use foldhash::fast::RandomState;
use parking_lot::Mutex;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::options::{Entry, millis};
use crate::base::backoff::MAX_RETRY_PAUSE;
use crate::engine::Engine;
use crate::store::{ChangeHandler, Topic};

/// What a copy takes beside its name and its value: its slot, the allocator's headers, and the history that decides
/// which copies to evict.
const OVERHEAD_BYTES: usize = 400;
/// One value can take most of a shard, but no more.
const SHARDS: usize = 16;
/// Names share so many versions. A change to one only keeps the reads of a few others from being copied.
const VERSIONS: usize = 256;
const MAX_FAILURES: usize = 10_000;

#[derive(Clone)]
struct InBytes;

impl Weighter<Arc<str>, Entry> for InBytes {
    fn weight(&self, name: &Arc<str>, entry: &Entry) -> u64 {
        (OVERHEAD_BYTES + name.len() + entry.value.as_ref().map_or(0, Bytes::len)) as u64
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Version(u64);

/// All are by the name of the record.
pub(super) struct Copies {
    entries: Cache<Arc<str>, Entry, InBytes, RandomState>,
    /// Until when nobody is to load, for when Redis cannot be asked.
    failures: Cache<Arc<str>, Instant>,
    versions: Box<[Mutex<Version>]>,
    hasher: RandomState,
    listening: Once,
    /// Whether there is no more reason to wait for the first subscription.
    has_tried_listening: watch::Sender<bool>,
}

impl Copies {
    pub(super) fn new(max_bytes: usize) -> Self {
        let mut options = OptionsBuilder::new();
        options
            .shards(SHARDS)
            .estimated_items_capacity((max_bytes / 2048).min(1 << 24))
            .weight_capacity(max_bytes as u64);
        let options = options.build().expect("both capacities are given");
        Self {
            entries: Cache::with_options(options, InBytes, RandomState::default(), DefaultLifecycle::default()),
            failures: Cache::new(MAX_FAILURES),
            versions: (0..VERSIONS).map(|_| Mutex::new(Version(0))).collect(),
            hasher: RandomState::default(),
            listening: Once::new(),
            has_tried_listening: watch::Sender::new(false),
        }
    }

    fn version_of(&self, name: &str) -> &Mutex<Version> {
        &self.versions[self.hasher.hash_one(name) as usize % VERSIONS]
    }

    /// To be taken before the value is read or loaded.
    pub(super) fn version(&self, name: &str) -> Version {
        *self.version_of(name).lock()
    }

    /// The copy as of now, for a reader that takes copies up to `max_age` old. It is stale once it is older than that.
    pub(super) fn get(&self, name: &str, max_age: Duration) -> Option<Entry> {
        let (copy, now) = (self.entries.get(name)?, Instant::now());
        // Rounding must not let a copy outlast its bound.
        let age_ms = millis(now - copy.as_of) + 1;
        let max_age_ms = millis(max_age);
        // Until then it is as fresh as the value itself, or `refresh_ahead` would find every copy due.
        let fresh_ms = if age_ms <= max_age_ms { copy.fresh_ms } else { copy.fresh_ms.min(max_age_ms) };
        Some(Entry { value: copy.value, as_of: now, fresh_ms: fresh_ms.saturating_sub(age_ms) })
    }

    pub(super) fn keep(&self, name: &Arc<str>, entry: &Entry, before: Version) {
        // The value may be part of a larger buffer, which would not be counted.
        let copy = Entry { value: entry.value.as_deref().map(Bytes::copy_from_slice), ..*entry };
        let version = self.version_of(name).lock();
        if *version == before {
            self.entries.insert(name.clone(), copy);
        }
    }

    pub(super) fn note_failure(&self, name: &Arc<str>, span: Duration) {
        self.failures.insert(name.clone(), Instant::now() + span);
    }

    pub(super) fn has_failed(&self, name: &str) -> bool {
        self.failures.get(name).is_some_and(|until| until > Instant::now())
    }

    pub(super) fn remove(&self, name: &str) {
        let mut version = self.version_of(name).lock();
        version.0 += 1;
        self.entries.remove(name);
        self.failures.remove(name);
    }

    fn clear(&self) {
        self.versions.iter().for_each(|version| version.lock().0 += 1);
        self.entries.clear();
    }

    /// Starts to listen for other clients' changes. All copies are dropped whenever the subscription begins, since some
    /// may have missed a message. So the first readers wait a moment for it, or their copies would be dropped at once.
    pub(super) async fn listen(self: &Arc<Self>, engine: &Arc<Engine>) {
        if *self.has_tried_listening.borrow() {
            return;
        }
        self.listening.call_once(|| engine.spawn(self.clone().keep_listening(engine.clone())));
        let mut has_tried = self.has_tried_listening.subscribe();
        let _ =
            timeout(engine.settings.request_timeout / 4, has_tried.wait_for(|&has_tried| has_tried)).await.map(drop);
        self.has_tried_listening.send_replace(true);
    }

    async fn keep_listening(self: Arc<Self>, engine: Arc<Engine>) {
        // Which kind of subscription a server takes is known only once there is a connection.
        while engine.store.connect().await.is_err() {
            self.has_tried_listening.send_replace(true);
            sleep(MAX_RETRY_PAUSE).await;
        }
        let copies = self.clone();
        let handler: ChangeHandler =
            Arc::new(move |name| name.map_or_else(|| copies.clear(), |name| copies.remove(name)));
        let subscriber = engine.store.subscribe(Topic::CachedValues(&engine.settings.prefix, &handler));
        let _ = timeout(engine.settings.request_timeout, subscriber.subscription().started()).await;
        self.has_tried_listening.send_replace(true);
        std::future::pending().await
    }
}
