//! The items that wait for a batch. A name has a queue for exactly as long as it has a worker.
//!
//! Items and answers are the user's own types, so they are dropped only while no mutex is locked.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::tables::shrink_if_sparse;

pub(super) type Entry<Item, Answer> = (Item, oneshot::Sender<Answer>);

type ByName<Item, Answer> = HashMap<Arc<str>, Arc<Queue<Item, Answer>>>;

pub(super) struct Queues<Item, Answer>(Mutex<ByName<Item, Answer>>);

struct Queue<Item, Answer> {
    name: Arc<str>,
    pending: Mutex<Pending<Item, Answer>>,
    /// Signalled when the last item is withdrawn.
    emptied: Notify,
}

struct Pending<Item, Answer> {
    /// By their order of arrival.
    entries: BTreeMap<u64, Entry<Item, Answer>>,
    arrivals: u64,
}

impl<Item, Answer> Default for Queues<Item, Answer> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

/// A caller, and the queue of its name if that is new, and so needs a worker.
type Pushed<Item, Answer> = (Caller<Item, Answer>, Option<OwnedQueue<Item, Answer>>);

impl<Item, Answer> Queues<Item, Answer> {
    pub(super) fn push(self: &Arc<Self>, name: &str, item: Item, max_pending: usize) -> Result<Pushed<Item, Answer>> {
        let (sender, answer) = oneshot::channel();
        // The table stays locked, so that the queue's worker cannot end without seeing this item.
        let mut all = self.0.lock();
        let known = all.get(name).cloned();
        let is_new = known.is_none();
        let queue = known.unwrap_or_else(|| {
            let pending = Mutex::new(Pending { entries: BTreeMap::new(), arrivals: 0 });
            let queue = Arc::new(Queue { name: name.into(), pending, emptied: Notify::new() });
            all.insert(queue.name.clone(), queue.clone());
            queue
        });
        let mut pending = queue.pending.lock();
        if pending.entries.len() >= max_pending {
            let message = format!("max_pending is {max_pending}, and so many items already wait for {name:?}");
            return Err(Error::new(ErrorKind::Overloaded, message));
        }
        pending.arrivals += 1;
        let number = pending.arrivals;
        pending.entries.insert(number, (item, sender));
        drop(pending);
        let owned = is_new.then(|| OwnedQueue { all: self.clone(), queue: queue.clone() });
        Ok((Caller { queue, number: Some(number), answer }, owned))
    }
}

/// Withdraws its item when it is dropped, unless a batch has taken that.
pub(super) struct Caller<Item, Answer> {
    queue: Arc<Queue<Item, Answer>>,
    /// `None` once it has its answer.
    number: Option<u64>,
    answer: oneshot::Receiver<Answer>,
}

impl<Item, Answer> Caller<Item, Answer> {
    /// Gives `None` if the worker was dropped.
    pub(super) async fn answer(&mut self) -> Option<Answer> {
        let answer = (&mut self.answer).await.ok();
        self.number = None;
        answer
    }
}

impl<Item, Answer> Drop for Caller<Item, Answer> {
    fn drop(&mut self) {
        let Some(number) = self.number else { return };
        let mut pending = self.queue.pending.lock();
        let (withdrawn, is_empty) = (pending.entries.remove(&number), pending.entries.is_empty());
        drop(pending);
        if withdrawn.is_some() && is_empty {
            self.queue.emptied.notify_one();
        }
    }
}

/// A worker's queue. If the worker is dropped, the queue goes with it, so that the next item starts another.
pub(super) struct OwnedQueue<Item, Answer> {
    all: Arc<Queues<Item, Answer>>,
    queue: Arc<Queue<Item, Answer>>,
}

impl<Item, Answer> OwnedQueue<Item, Answer> {
    pub(super) fn name(&self) -> &str {
        &self.queue.name
    }

    /// Takes up to `max` items, the oldest first.
    pub(super) fn take(&self, max: usize) -> Vec<Entry<Item, Answer>> {
        let mut pending = self.queue.pending.lock();
        let first_left = pending.entries.keys().nth(max).copied();
        let rest = first_left.map(|number| pending.entries.split_off(&number)).unwrap_or_default();
        let taken = std::mem::replace(&mut pending.entries, rest);
        drop(pending);
        taken.into_values().collect()
    }

    /// Waits until every caller has gone.
    pub(super) async fn emptied(&self) {
        while !self.queue.pending.lock().entries.is_empty() {
            self.queue.emptied.notified().await;
        }
    }

    /// If it returns true, the queue gets no more items, and the worker must end.
    pub(super) fn close_if_empty(&self) -> bool {
        let mut all = self.all.0.lock();
        self.queue.pending.lock().entries.is_empty() && all.remove(self.name()).is_some()
    }
}

impl<Item, Answer> Drop for OwnedQueue<Item, Answer> {
    fn drop(&mut self) {
        let mut all = self.all.0.lock();
        if all.get(self.name()).is_some_and(|queue| Arc::ptr_eq(queue, &self.queue)) {
            all.remove(self.name());
        }
        shrink_if_sparse(&mut all);
        drop(all);
        self.take(usize::MAX);
    }
}
