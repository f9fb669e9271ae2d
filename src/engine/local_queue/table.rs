//! Finds the local queue of a name. A queue lasts for as long as any task refers to it.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::LocalQueue;
use crate::base::tables::shrink_if_sparse;
use crate::engine::{Engine, Spec};
use crate::store::Key;

/// A spec that stands for its key, which saves a copy of that.
struct KeyOf(Arc<Spec>);

impl Borrow<Key> for KeyOf {
    fn borrow(&self) -> &Key {
        &self.0.key
    }
}

impl Hash for KeyOf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.key.hash(state);
    }
}

impl PartialEq for KeyOf {
    fn eq(&self, other: &Self) -> bool {
        self.0.key == other.0.key
    }
}

impl Eq for KeyOf {}

#[derive(Default)]
pub(in crate::engine) struct LocalQueues(Mutex<HashMap<KeyOf, Weak<LocalQueue>>>);

impl LocalQueue {
    pub(in crate::engine) fn of(engine: &Arc<Engine>, spec: &Arc<Spec>) -> Arc<Self> {
        let mut table = engine.local_queues.0.lock();
        let entry = table.entry(KeyOf(spec.clone())).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let (engine, spec) = (engine.clone(), spec.clone());
            let queue = Arc::new(Self { engine, spec, state: Mutex::default(), rarely_used: OnceLock::new() });
            *entry = Arc::downgrade(&queue);
            queue
        })
    }
}

impl LocalQueues {
    /// In the order of their names, so that a simulation repeats exactly.
    pub(in crate::engine) fn all(&self) -> Vec<Arc<LocalQueue>> {
        let mut queues: Vec<_> = self.0.lock().values().filter_map(Weak::upgrade).collect();
        queues.sort_by(|one, other| one.name().cmp(other.name()));
        queues
    }

    /// Wakes every follower with no handoff, and releases every idle hold.
    pub(in crate::engine) fn dismiss_all(&self) {
        for queue in self.all() {
            let _idle = queue.state.lock().dismiss();
        }
    }

    /// A new queue may already have taken the place of the one that is being dropped.
    pub(super) fn remove_if_unused(&self, key: &Key) {
        let mut table = self.0.lock();
        if let Some((key, newer)) = table.remove_entry(key).filter(|(_, queue)| queue.strong_count() > 0) {
            table.insert(key, newer);
        }
        shrink_if_sparse(&mut table);
    }
}
