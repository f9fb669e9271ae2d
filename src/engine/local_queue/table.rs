//! Finds what the tasks of a client share for one name. An entry lasts for as long as any task refers to it.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::base::tables::shrink_if_sparse;
use crate::engine::spec::Spec;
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

pub(super) struct Table<T>(Mutex<HashMap<KeyOf, Weak<T>>>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Table<T> {
    pub(super) fn get_or_insert(&self, spec: &Arc<Spec>, make: impl FnOnce() -> T) -> Arc<T> {
        let mut table = self.0.lock();
        let entry = table.entry(KeyOf(spec.clone())).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let made = Arc::new(make());
            *entry = Arc::downgrade(&made);
            made
        })
    }

    pub(super) fn all(&self) -> Vec<Arc<T>> {
        self.0.lock().values().filter_map(Weak::upgrade).collect()
    }

    /// A new entry may already have taken the place of the one that is being dropped.
    pub(super) fn remove_if_unused(&self, key: &Key) {
        let mut table = self.0.lock();
        if let Some((key, newer)) = table.remove_entry(key).filter(|(_, entry)| entry.strong_count() > 0) {
            table.insert(key, newer);
        }
        shrink_if_sparse(&mut table);
    }
}
