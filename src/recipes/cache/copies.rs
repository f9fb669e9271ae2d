//! The copies of cached values that one client keeps in its process, for `local_for`.
//!
//! A read that was under way when a value changed must not leave its answer here afterwards. So changes are numbered, and an entry
//! notes how many had been heard of before its read. It counts only while its key and its tags have had no later change.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Once};
use std::time::Duration;

use bytes::Bytes;
use foldhash::fast::RandomState;
use parking_lot::Mutex;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::names::{Named, Tag};
use super::options::{Entry, millis};
use crate::base::backoff::MAX_RETRY_PAUSE;
use crate::engine::Engine;
use crate::store::{ChangeHandler, Topic};

/// What a copy takes beside its name and its value: its slot, the allocator's headers, and the history that decides
/// which copies to evict.
const OVERHEAD_BYTES: usize = 400;
/// One value can take most of a shard, but no more.
const SHARDS: usize = 16;
/// Keys share so many numbers. A change to one key only keeps the reads of a few others from being copied.
const KEY_BUCKETS: usize = 256;
/// The same for tags. A change to one tag also ends the copies that have a tag in its bucket.
const TAG_BUCKETS: usize = 4096;
const MAX_FAILURES: usize = 10_000;

#[derive(Clone)]
struct InBytes;

impl Weighter<Arc<str>, LocalCopy> for InBytes {
    fn weight(&self, name: &Arc<str>, LocalCopy { entry, .. }: &LocalCopy) -> u64 {
        (OVERHEAD_BYTES + name.len() + entry.stamps.size() + entry.value.as_ref().map_or(0, Bytes::len)) as u64
    }
}

/// How many changes this client has made or heard of.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ChangeCount(u64);

#[derive(Clone)]
struct LocalCopy {
    version: u32,
    entry: Entry,
}

/// All are by the name of the record.
pub(super) struct Copies {
    entries: Cache<Arc<str>, LocalCopy, InBytes, RandomState>,
    /// Which version nobody is to load, and until when, for when Redis could not be told of the failure.
    failures: Cache<Arc<str>, (u32, Instant)>,
    changes: AtomicU64,
    /// The number of the last change to a key of each bucket, to a tag of each bucket, and to everything.
    key_changes: Box<[Mutex<u64>]>,
    tag_changes: Box<[AtomicU64]>,
    last_total_change: AtomicU64,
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
            changes: AtomicU64::new(0),
            key_changes: (0..KEY_BUCKETS).map(|_| Mutex::new(0)).collect(),
            tag_changes: (0..TAG_BUCKETS).map(|_| AtomicU64::new(0)).collect(),
            last_total_change: AtomicU64::new(0),
            hasher: RandomState::default(),
            listening: Once::new(),
            has_tried_listening: watch::Sender::new(false),
        }
    }

    fn last_change_to_key(&self, name: &str) -> &Mutex<u64> {
        &self.key_changes[self.hasher.hash_one(name) as usize % KEY_BUCKETS]
    }

    fn last_change_to_tag(&self, name: &[u8]) -> &AtomicU64 {
        &self.tag_changes[self.hasher.hash_one(name) as usize % TAG_BUCKETS]
    }

    /// To be taken before a value is read or loaded.
    pub(super) fn change_count(&self) -> ChangeCount {
        ChangeCount(self.changes.load(SeqCst))
    }

    fn has_unchanged_tags(&self, Entry { stamps, changes_before, .. }: &Entry) -> bool {
        let is_earlier = |change: &AtomicU64| change.load(SeqCst) <= changes_before.0;
        is_earlier(&self.last_total_change) && stamps.raw().all(|(tag, _)| is_earlier(self.last_change_to_tag(tag)))
    }

    /// Whether this client knows of no change to the entry's key or tags since it was read.
    pub(super) fn is_unchanged(&self, name: &str, entry: &Entry) -> bool {
        *self.last_change_to_key(name).lock() <= entry.changes_before.0 && self.has_unchanged_tags(entry)
    }

    /// Whether this client has heard of no change to the key, or to any of these tags, since the count was `count`.
    pub(super) fn has_no_change_since(&self, name: &str, tags: &[Tag], count: ChangeCount) -> bool {
        let of_tags = tags.iter().map(|tag| self.last_change_to_tag(tag.name().as_bytes()).load(SeqCst));
        of_tags.chain([*self.last_change_to_key(name).lock()]).all(|change| change <= count.0)
    }

    /// The copy as of now, for a reader that has these tags and takes copies up to `max_age` old. It is stale once it is older
    /// than that.
    pub(super) fn get(&self, name: &str, version: u32, tags: &[Tag], max_age: Duration) -> Option<Entry> {
        let copy = self.entries.get(name).filter(|copy| copy.version == version)?.entry;
        if !self.has_unchanged_tags(&copy) || !copy.stamps.has_all(tags) {
            return None;
        }
        let now = Instant::now();
        // Rounding must not let a copy outlast its bound.
        let age_ms = millis(now - copy.as_of) + 1;
        let max_age_ms = millis(max_age);
        // Until then it is as fresh as the value itself, or `refresh_ahead` would find every copy due.
        let fresh_ms = if age_ms <= max_age_ms { copy.fresh_ms } else { copy.fresh_ms.min(max_age_ms) };
        Some(Entry { as_of: now, fresh_ms: fresh_ms.saturating_sub(age_ms), ..copy })
    }

    pub(super) fn keep(&self, name: &str, version: u32, entry: &Entry) {
        // The value may be part of a larger buffer, which would not be counted.
        let value = entry.value.as_deref().map(Bytes::copy_from_slice);
        let copy = LocalCopy { version, entry: Entry { value, stamps: entry.stamps.detached(), ..*entry } };
        let last_change = self.last_change_to_key(name).lock();
        if *last_change <= entry.changes_before.0 {
            self.entries.insert(name.into(), copy);
        }
    }

    pub(super) fn note_failure(&self, name: &Arc<str>, version: u32, span: Duration) {
        self.failures.insert(name.clone(), (version, Instant::now() + span));
    }

    pub(super) fn has_failed(&self, name: &str, version: u32) -> bool {
        self.failures.get(name).is_some_and(|(failed, until)| failed == version && until > Instant::now())
    }

    fn next_change(&self) -> u64 {
        self.changes.fetch_add(1, SeqCst) + 1
    }

    /// Ends the copy of a value, or all copies that have a tag.
    pub(super) fn note_change(&self, name: &str) {
        if Named::by(name) != Named::Value {
            self.last_change_to_tag(name.as_bytes()).fetch_max(self.next_change(), SeqCst);
            return;
        }
        let mut last_change = self.last_change_to_key(name).lock();
        *last_change = self.next_change();
        self.entries.remove(name);
        self.failures.remove(name);
    }

    fn clear(&self) {
        self.last_total_change.fetch_max(self.next_change(), SeqCst);
        self.entries.clear();
    }

    pub(super) fn has_tried_listening(&self) -> bool {
        *self.has_tried_listening.borrow()
    }

    /// Starts to listen for other clients' changes. All copies are dropped whenever the subscription begins, since some
    /// may have missed a message. So the first readers wait a moment for it, or their copies would be dropped at once.
    pub(super) async fn listen(self: &Arc<Self>, engine: &Arc<Engine>, patience: Duration) {
        self.listening.call_once(|| engine.spawn(self.clone().keep_listening(engine.clone())));
        let mut has_tried = self.has_tried_listening.subscribe();
        let _ = timeout(patience, has_tried.wait_for(|&has_tried| has_tried)).await.map(drop);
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
            Arc::new(move |name| name.map_or_else(|| copies.clear(), |name| copies.note_change(name)));
        let subscriber = engine.store.subscribe(Topic::CachedValues(&engine.settings.prefix, &handler));
        let _ = timeout(engine.settings.request_timeout, subscriber.subscription().started()).await;
        self.has_tried_listening.send_replace(true);
        std::future::pending().await
    }
}
