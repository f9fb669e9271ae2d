//! Lets the tasks of one client that read one record share a request.
//!
//! A task shares only a request that is sent after it asked, so it sees every change from before then. One request for
//! a record is out at a time, and all who ask meanwhile share the next.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::{BoxFuture, FutureExt, OptionFuture, Shared, WeakShared};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::base::tables::shrink_if_sparse;

/// Only its own task drives the first read of a record. In case that has stalled, the next waits no longer than this.
const WAIT_FOR_FIRST: Duration = Duration::from_millis(100);

/// A read that others may join until it is sent. Any task that shares it can drive it.
struct Joinable<T> {
    read: WeakShared<BoxFuture<'static, T>>,
    is_sent: Arc<AtomicBool>,
    /// The first read drops this when it ends, which lets the second go.
    first_ended: Option<oneshot::Sender<()>>,
}

/// The records that are being read. Most have only a first read, which is sent at once and costs no allocation.
pub(super) struct SharedReads<T>(Mutex<HashMap<Arc<str>, Option<Joinable<T>>>>);

impl<T> Default for SharedReads<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone + Send + Sync + 'static> SharedReads<T> {
    /// `read` makes the request, unless there is one to share. It is given the outcome of any shared read that it waited for.
    pub(super) async fn read<Read: Future<Output = T> + Send>(
        self: &Arc<Self>,
        name: &Arc<str>,
        read: impl FnOnce(Option<T>) -> Read + Send + 'static,
    ) -> T {
        let first = match self.0.lock().entry(name.clone()) {
            Entry::Occupied(newest) => Err(self.join(name, newest.into_mut(), read)),
            Entry::Vacant(slot) => {
                slot.insert(None);
                Ok(read)
            }
        };
        match first {
            Ok(read) => {
                let _out = FirstRead(self, name);
                read(None).await
            }
            Err(shared) => shared.await,
        }
    }

    fn join<Read: Future<Output = T> + Send>(
        self: &Arc<Self>,
        name: &Arc<str>,
        newest: &mut Option<Joinable<T>>,
        read: impl FnOnce(Option<T>) -> Read + Send + 'static,
    ) -> Shared<BoxFuture<'static, T>> {
        let earlier = match newest.as_ref().and_then(|newest| Some((newest.read.upgrade()?, &newest.is_sent))) {
            Some((unsent, is_sent)) if !is_sent.load(Ordering::SeqCst) => return unsent,
            other => other.map(|(read, _)| read),
        };
        let out = SharedRead { reads: self.clone(), name: name.clone(), is_sent: Arc::default() };
        let ((first_ended, first), is_sent) = (oneshot::channel(), out.is_sent.clone());
        // With no first read to wait for, the sender is dropped at once.
        let first_ended = Some(first_ended).filter(|_| newest.is_none());
        let next = async move {
            let _ = timeout(WAIT_FOR_FIRST, first).await;
            let earlier = OptionFuture::from(earlier).await;
            out.is_sent.store(true, Ordering::SeqCst);
            let outcome = read(earlier).await;
            drop(out);
            outcome
        };
        let next = next.boxed().shared();
        *newest = next.downgrade().map(|read| Joinable { read, is_sent, first_ended });
        next
    }
}

/// These two take a read out of the table when it ends or is abandoned.
struct FirstRead<'a, T>(&'a SharedReads<T>, &'a str);

struct SharedRead<T> {
    reads: Arc<SharedReads<T>>,
    name: Arc<str>,
    is_sent: Arc<AtomicBool>,
}

impl<T> Drop for FirstRead<'_, T> {
    fn drop(&mut self) {
        let mut all = self.0.0.lock();
        if let Some((name, Some(mut next))) = all.remove_entry(self.1) {
            next.first_ended.take();
            all.insert(name, Some(next));
        }
        shrink_if_sparse(&mut all);
    }
}

impl<T> Drop for SharedRead<T> {
    fn drop(&mut self) {
        let mut all = self.reads.0.lock();
        if matches!(all.get(&self.name), Some(Some(newest)) if Arc::ptr_eq(&newest.is_sent, &self.is_sent)) {
            all.remove(&self.name);
            shrink_if_sparse(&mut all);
        }
    }
}
