//! The readers of one key in one client. One at a time deals with Redis, and
//! the rest take what it finds.
//!
//! A reader takes only an answer that was true at some moment after it asked.
//! So one that starts after an invalidation never gets the value from before.
//!
//! A reader that loads does not keep the lead. The next one watches its load, and so notices an invalidation even if
//! the load never ends.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{self, watch};
use tokio::time::Instant;

use super::fill::Fill;
use super::options::{Entry, Tolerance};
use crate::base::error::Result;
use crate::base::tables::shrink_if_sparse;
use crate::engine::Watcher;
use crate::handles::guard::Guard;
use crate::store::Token;

/// Readers are in one group if they would all take the same answers.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Name {
    record: Arc<str>,
    ttl: Duration,
    optional: bool,
    /// With `fail_open`, a value that is not of this type is a miss.
    type_name: Option<&'static str>,
    tolerance: Tolerance,
}

/// The groups of one client, each with the number of its readers.
#[derive(Default)]
pub(super) struct ReaderGroups(Mutex<HashMap<Name, (Arc<ReaderGroup>, usize)>>);

#[derive(Default)]
struct ReaderGroup {
    lead: sync::Mutex<()>,
    state: Mutex<State>,
    changes: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    /// With the latest moment at which it is known to have been true.
    answer: Option<(Instant, Result<Entry>)>,
    /// The readers that are not loading, numbered in order of arrival.
    waiting: BTreeSet<u64>,
    next_number: u64,
    /// The lock, on its way to the newest of them, and the value that the load is to replace.
    offer: Option<(Guard, Option<Entry>)>,
    /// The token under which one of these readers has the lock.
    loading: Option<Token>,
    /// Since the last answer, the lead has found that there is no value and that it must wait for one.
    is_missing: bool,
}

pub(super) struct Reader {
    all: Arc<ReaderGroups>,
    name: Name,
    group: Arc<ReaderGroup>,
    number: u64,
    since: Instant,
    loading: Option<Token>,
    /// Counts it among the client's waiters, once it is known to wait for a load.
    watcher: OnceLock<Watcher>,
}

/// What the other readers can give one.
pub(super) enum Given {
    Answer(Result<Entry>),
    /// These two come with the last value, if there is one.
    Lock(Guard, Option<Entry>),
    TimeUp(Option<Entry>),
    /// There is no value, so this reader is now a waiter and must be counted as one.
    Miss,
}

/// The right to deal with Redis. It goes to the next reader when dropped.
pub(super) type Lead<'a> = sync::MutexGuard<'a, ()>;

impl Reader {
    pub(super) fn join(fill: &Fill) -> Self {
        let name = Name {
            record: fill.name().clone(),
            ttl: fill.spec.ttl,
            optional: fill.wanted.optional,
            type_name: fill.options.fail_open.then_some(fill.wanted.type_name),
            tolerance: fill.options.tolerance(),
        };
        let all = &fill.state.readers;
        let mut groups = all.0.lock();
        let (group, readers) = groups.entry(name.clone()).or_default();
        *readers += 1;
        let mut state = group.state.lock();
        state.next_number += 1;
        let number = state.next_number;
        state.waiting.insert(number);
        Self {
            all: all.clone(),
            name,
            group: group.clone(),
            number,
            since: Instant::now(),
            loading: None,
            watcher: OnceLock::new(),
        }
    }

    pub(super) fn try_lead(&self) -> Option<Lead<'_>> {
        self.group.lead.try_lock().ok()
    }

    pub(super) async fn lead(&self) -> Lead<'_> {
        self.group.lead.lock().await
    }

    pub(super) async fn given(&self) -> Given {
        self.until(|state| match &state.answer {
            Some((as_of, answer)) if *as_of > self.since => Some(Given::Answer(answer.clone())),
            _ => match state.offer.take_if(|_| state.waiting.last() == Some(&self.number)) {
                Some((guard, last)) => Some(Given::Lock(guard, last)),
                None => (state.is_missing && self.watcher.get().is_none()).then_some(Given::Miss),
            },
        })
        .await
    }

    pub(super) fn share(&self, as_of: Instant, answer: Result<Entry>) {
        let mut state = self.group.state.lock();
        (state.answer, state.is_missing) = (Some((as_of, answer)), false);
        self.group.changes.send_replace(());
    }

    /// Makes this reader a waiter, unless it is one already.
    pub(super) fn count_as_waiter(&self, watch: impl FnOnce() -> Result<Watcher>) -> Result<()> {
        if self.watcher.get().is_none() {
            let _ = self.watcher.set(watch()?);
        }
        Ok(())
    }

    pub(super) fn has_waited(&self) -> bool {
        self.watcher.get().is_some()
    }

    pub(super) fn share_miss(&self) {
        if !std::mem::replace(&mut self.group.state.lock().is_missing, true) {
            self.group.changes.send_replace(());
        }
    }

    /// Leaves the lock for the newest reader, which is the furthest from any timeout of its caller.
    pub(super) fn offer(&self, guard: Guard, last: Option<Entry>) {
        let mut state = self.group.state.lock();
        state.loading = Some(guard.raw.first.id().token);
        state.offer = Some((guard, last));
        self.group.changes.send_replace(());
    }

    pub(super) fn start_loading(&mut self, guard: &Guard) {
        self.watcher.take();
        let mut state = self.group.state.lock();
        state.waiting.remove(&self.number);
        self.loading = Some(guard.raw.first.id().token);
        state.loading = self.loading;
    }

    /// Whether one of these readers has the lock under `token`.
    pub(super) fn is_local(&self, token: Token) -> bool {
        self.group.state.lock().loading == Some(token)
    }

    pub(super) async fn load_ends(&self, token: Token) {
        self.until(|state| (state.loading != Some(token)).then_some(())).await;
    }

    async fn until<T>(&self, found: impl Fn(&mut State) -> Option<T>) -> T {
        let mut changes = self.group.changes.subscribe();
        loop {
            if let Some(found) = found(&mut self.group.state.lock()) {
                return found;
            }
            let _ = changes.changed().await;
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let mut state = self.group.state.lock();
        state.waiting.remove(&self.number);
        let nobody_waits = state.waiting.is_empty();
        let unwanted = state.offer.take_if(|_| nobody_waits);
        let ended = state.loading.take_if(|token| unwanted.is_some() || self.loading == Some(*token));
        if ended.is_some() || state.offer.is_some() {
            self.group.changes.send_replace(());
        }
        drop(state);

        let mut groups = self.all.0.lock();
        if let Some((_, readers)) = groups.get_mut(&self.name) {
            *readers -= 1;
            if *readers == 0 {
                groups.remove(&self.name);
                shrink_if_sparse(&mut groups);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_group_ends_with_its_last_reader() {
        let cache = crate::Client::in_memory().cache("page");
        let fill = Fill::new(&cache.client, cache.terms::<()>(false), &"cache:page".into()).unwrap();
        let (first, second) = [0, 1].map(|_| Reader::join(&fill)).into();
        let groups = || fill.state.readers.0.lock().len();
        drop(first);
        assert_eq!(groups(), 1);
        drop(second);
        assert_eq!(groups(), 0);
    }
}
