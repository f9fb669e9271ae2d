//! Keeps the loads of one key in one client apart, for when there is no lock in Redis to do that.
//!
//! A reader takes the value only of a load that began after it asked. Another client may have changed the source and
//! invalidated the key just before that, unheard.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::options::Entry;
use crate::base::tables::shrink_if_sparse;

/// The loads of one record, with the number of its members.
type Slot = (watch::Sender<State>, usize);

#[derive(Default)]
pub(super) struct LocalLoads(Mutex<HashMap<Arc<str>, Slot>>);

#[derive(Default)]
struct State {
    running: usize,
    started: u64,
    /// The latest value, with the number of its load.
    loaded: Option<(u64, Entry)>,
}

/// One reader that may load.
pub(super) struct Member {
    all: Arc<LocalLoads>,
    name: Arc<str>,
    state: watch::Sender<State>,
    changes: watch::Receiver<State>,
    /// How many loads had started when it asked.
    earlier_loads: u64,
    own_load: Option<u64>,
}

impl LocalLoads {
    pub(super) fn join(self: &Arc<Self>, name: &Arc<str>) -> Member {
        let mut all = self.0.lock();
        let (state, members) = all.entry(name.clone()).or_default();
        *members += 1;
        let (state, changes, earlier_loads) = (state.clone(), state.subscribe(), state.borrow().started);
        Member { all: self.clone(), name: name.clone(), state, changes, earlier_loads, own_load: None }
    }
}

impl Member {
    /// The value of a load that began after this reader asked.
    pub(super) fn loaded(&mut self) -> Option<Entry> {
        let state = self.changes.borrow_and_update();
        state.loaded.as_ref().filter(|(number, _)| *number > self.earlier_loads).map(|(_, entry)| entry.clone())
    }

    /// Starts this reader's load, unless it must be `alone` and another is running. Says whether it did.
    pub(super) fn start(&mut self, alone: bool) -> bool {
        self.state.send_if_modified(|state| {
            if !alone || state.running == 0 {
                (state.running, state.started) = (state.running + 1, state.started + 1);
                self.own_load = Some(state.started);
            }
            false
        });
        self.own_load.is_some()
    }

    /// The others get it when this reader is dropped.
    pub(super) fn share(&self, entry: &Entry) {
        self.state.send_if_modified(|state| {
            state.loaded = self.own_load.map(|number| (number, entry.clone()));
            false
        });
    }

    /// Waits for a load to end that had not when [`loaded`](Self::loaded) was last called.
    pub(super) async fn load_ends(&mut self) {
        let _ = self.changes.changed().await;
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if self.own_load.is_some() {
            self.state.send_modify(|state| state.running -= 1);
        }
        let mut all = self.all.0.lock();
        if let Some((_, members)) = all.get_mut(&self.name) {
            *members -= 1;
            if *members == 0 {
                all.remove(&self.name);
                shrink_if_sparse(&mut all);
            }
        }
    }
}
