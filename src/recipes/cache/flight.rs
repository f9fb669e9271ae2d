//! The readers of one key in one client that found no current value. This is the cache's only single-flight in a process.
//!
//! One reader at a time, the lead, deals with the store and reports what it sees. Each reader judges those reports by its own
//! options. A reader that loads does not keep the lead, so the next one notices an invalidation even if the load never ends.
//!
//! Readers are numbered as they join. A report or a loaded value *covers* the readers up to some number: those who had
//! joined at a moment when it is known to have been true. A reader takes only what covers it, so one that starts after an
//! invalidation never gets the value from before.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::futures::Notified;
use tokio::sync::{self, Notify};
use tokio::time::Instant;

use super::copies::ChangeCount;
use super::names::Tags;
use super::options::Entry;
use super::stored::Failures;
use super::view::View;
use crate::base::error::Result;
use crate::base::tables::shrink_if_sparse;
use crate::handles::guard::Guard;
use crate::store::Token;

/// Readers are in one flight if any of them would ask the store the same. Those of different flights meet at the key's lock.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct FlightKey {
    pub(super) record_name: Arc<str>,
    pub(super) version: u32,
    pub(super) tags: Tags,
    pub(super) fail_open: bool,
    pub(super) lock_ttl: Duration,
    pub(super) load_timeout: Duration,
}

/// The flights of one client, each with the number of its members.
#[derive(Default)]
pub(super) struct Flights(Mutex<HashMap<Arc<FlightKey>, CountedFlight>>);

#[derive(Default)]
struct CountedFlight {
    flight: Arc<Flight>,
    members: usize,
}

#[derive(Default)]
struct Flight {
    lead: sync::Mutex<()>,
    state: Mutex<State>,
    /// Signalled at each report, for the readers that no report has covered yet.
    reported: Notify,
    /// Signalled at each change that may give an answer to a reader who waits for a load.
    changed: Notify,
    joined: Notify,
}

#[derive(Default)]
struct State {
    /// The number of the newest reader.
    arrivals: u64,
    /// The readers that are not loading.
    waiting: BTreeSet<u64>,
    /// These two come with the number of the last reader that they cover.
    report: Option<(u64, Result<Arc<View>>)>,
    loaded: Option<(u64, Shared)>,
    /// With the reader that it is for, or `None` for whichever is the newest.
    offer: Option<(Option<u64>, Offer)>,
    load: Option<RunningLoad>,
    /// The failures that the store showed first, and last.
    failures: Option<(Failures, Failures)>,
    /// How many loads have failed without the store noting it.
    unrecorded_failures: u64,
}

/// What a load leaves for the readers that waited for it.
#[derive(Clone)]
pub(super) enum Shared {
    Value(Entry),
    /// The value could not be encoded, so each of them must load its own.
    Nothing,
}

/// The right to load, on its way to a reader.
pub(super) struct Offer {
    /// `None` while `fail_open` does without the store.
    pub(super) guard: Option<Guard>,
    pub(super) token: Token,
    /// The view on which the lead made its claim.
    pub(super) view: Arc<View>,
}

#[derive(Clone, Copy)]
pub(super) struct RunningLoad {
    pub(super) token: Token,
    pub(super) has_lock: bool,
    /// How many changes the client had heard of when it began.
    pub(super) changes_before: ChangeCount,
    /// From then on nobody waits for it, even if its task has not noticed.
    ends_by: Option<Instant>,
}

/// What one reader has to go on.
pub(super) struct News {
    pub(super) report: Option<Result<Arc<View>>>,
    pub(super) loaded: Option<Shared>,
    /// The key was being loaded when that was last known, which may be from before the reader joined.
    pub(super) was_being_loaded: bool,
    /// The failures in the store when the reader joined, or when the flight first learnt of them.
    pub(super) earlier_failures: Option<Failures>,
    /// Since the reader joined.
    pub(super) unrecorded_failures: u64,
}

/// One reader's place in a flight.
pub(super) struct Member {
    all: Arc<Flights>,
    key: Arc<FlightKey>,
    flight: Arc<Flight>,
    number: u64,
    failures_at_joining: (Option<Failures>, u64),
    loading: Option<Token>,
}

impl Flights {
    pub(super) fn join(self: &Arc<Self>, key: Arc<FlightKey>) -> Member {
        let flight = {
            let mut flights = self.0.lock();
            let CountedFlight { flight, members } = flights.entry(key.clone()).or_default();
            *members += 1;
            flight.clone()
        };
        let mut state = flight.state.lock();
        state.arrivals += 1;
        let number = state.arrivals;
        state.waiting.insert(number);
        let failures_at_joining = (state.failures.map(|(_, last)| last), state.unrecorded_failures);
        drop(state);
        flight.joined.notify_waiters();
        Member { all: self.clone(), key, flight, number, failures_at_joining, loading: None }
    }
}

impl State {
    fn running_load(&self) -> Option<RunningLoad> {
        self.load.filter(|load| load.ends_by.is_none_or(|end| Instant::now() < end))
    }

    fn note_failures(&mut self, failures: Failures) {
        self.failures.get_or_insert((failures, failures)).1 = failures;
    }
}

/// What every reader does.
impl Member {
    /// Ends at the next news that matters to a reader which has, or has not, been covered by a report. It counts from this call.
    pub(super) fn next_news(&self) -> [Notified<'_>; 2] {
        [self.flight.changed.notified(), self.flight.reported.notified()]
    }

    pub(super) fn news(&self) -> News {
        let state = self.flight.state.lock();
        let reported_loader = matches!(&state.report, Some((_, Ok(view))) if view.loader.is_some());
        let (failures, unrecorded_failures) = self.failures_at_joining;
        News {
            report: self.if_covered(&state.report),
            loaded: self.if_covered(&state.loaded),
            was_being_loaded: state.running_load().is_some() || reported_loader,
            earlier_failures: failures.or(state.failures.map(|(first, _)| first)),
            unrecorded_failures: state.unrecorded_failures - unrecorded_failures,
        }
    }

    fn if_covered<T: Clone>(&self, covering: &Option<(u64, T)>) -> Option<T> {
        covering.as_ref().filter(|(covers, _)| self.number <= *covers).map(|(_, news)| news.clone())
    }

    pub(super) fn take_offer(&self) -> Option<Offer> {
        let mut state = self.flight.state.lock();
        let newest = state.waiting.last().copied();
        state.offer.take_if(|(addressee, _)| addressee.or(newest) == Some(self.number)).map(|(_, offer)| offer)
    }

    /// What is sent or begun after this call covers the readers up to the result.
    pub(super) fn arrivals(&self) -> u64 {
        self.flight.state.lock().arrivals
    }
}

/// What the lead does.
impl Member {
    /// The lead goes to the next reader when the result is dropped.
    pub(super) async fn lead(&self) -> sync::MutexGuard<'_, ()> {
        self.flight.lead.lock().await
    }

    pub(super) fn report(&self, covers: u64, outcome: Result<Arc<View>>) {
        let mut state = self.flight.state.lock();
        let is_same = match (&state.report, &outcome) {
            (Some((_, Ok(before))), Ok(view)) => {
                let summary = |view: &View| (view.entry.is_some(), view.loader, view.failures, view.is_held_off);
                before.seen.state == view.seen.state && summary(before) == summary(view)
            }
            _ => false,
        };
        if let Some(failures) = outcome.as_ref().ok().and_then(|view| view.failures) {
            state.note_failures(failures);
        }
        state.report = Some((covers, outcome));
        drop(state);
        self.flight.reported.notify_waiters();
        if !is_same {
            self.flight.changed.notify_waiters();
        }
    }

    /// Offers the load to this reader, or to the newest, which is the furthest from any timeout of its caller.
    pub(super) fn offer(&self, offer: Offer, to_newest: bool, changes_before: ChangeCount) {
        let mut state = self.flight.state.lock();
        let has_lock = offer.guard.is_some();
        if has_lock {
            // The claim has shown that the store has no other failures than those of the view.
            state.note_failures(offer.view.failures.unwrap_or_default());
        }
        let ends_by = Instant::now().checked_add(self.key.load_timeout);
        state.load = Some(RunningLoad { token: offer.token, has_lock, changes_before, ends_by });
        let _earlier = state.offer.replace(((!to_newest).then_some(self.number), offer));
        drop(state);
        self.flight.changed.notify_waiters();
    }

    pub(super) fn running_load(&self) -> Option<RunningLoad> {
        self.flight.state.lock().running_load()
    }

    pub(super) async fn load_ends(&self, token: Token) {
        self.until(&self.flight.changed, |state| state.load.is_none_or(|load| load.token != token)).await;
    }

    /// Waits until there is a reader that no report covers.
    pub(super) async fn has_newcomer(&self) {
        let is_uncovered =
            |state: &State| state.waiting.last().copied() > state.report.as_ref().map(|(covers, _)| *covers);
        self.until(&self.flight.joined, is_uncovered).await;
    }

    async fn until(&self, signal: &Notify, condition: impl Fn(&State) -> bool) {
        loop {
            let signalled = signal.notified();
            if condition(&self.flight.state.lock()) {
                return;
            }
            signalled.await;
        }
    }
}

/// What a loader does. The other readers hear of it when the loader is dropped.
impl Member {
    pub(super) fn start_loading(&mut self, token: Token) {
        self.flight.state.lock().waiting.remove(&self.number);
        self.loading = Some(token);
    }

    pub(super) fn share(&self, covers: u64, loaded: Shared) {
        let mut state = self.flight.state.lock();
        if state.loaded.as_ref().is_none_or(|(earlier, _)| *earlier <= covers) {
            state.loaded = Some((covers, loaded));
        }
    }

    pub(super) fn note_unrecorded_failure(&self) {
        self.flight.state.lock().unrecorded_failures += 1;
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let mut state = self.flight.state.lock();
        let was_newest = state.waiting.last() == Some(&self.number);
        state.waiting.remove(&self.number);
        let is_deserted = state.waiting.is_empty();
        let unwanted = state.offer.take_if(|(addressee, _)| is_deserted || *addressee == Some(self.number));
        let ended = self.loading.or(unwanted.as_ref().map(|(_, offer)| offer.token));
        state.load.take_if(|load| Some(load.token) == ended);
        let has_news = ended.is_some() || was_newest && state.offer.is_some();
        drop(state);
        // The release of an unwanted lock goes ahead of the next claim.
        drop(unwanted);
        if has_news {
            self.flight.changed.notify_waiters();
        }

        let mut flights = self.all.0.lock();
        if let Some(CountedFlight { members, .. }) = flights.get_mut(&self.key) {
            *members -= 1;
            if *members == 0 {
                flights.remove(&self.key);
                shrink_if_sparse(&mut flights);
            }
        }
    }
}
