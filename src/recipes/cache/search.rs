//! A read that found no current value in the quick ways. It joins the key's [flight](super::flight), and judges what the
//! [lead](super::lead) reports until it has an answer or is to load.

use std::sync::Arc;

use futures_util::future::{FutureExt, OptionFuture};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::context::Context;
use super::enclosing::EnclosingLoads;
use super::flight::{FlightKey, Member, News, Offer, Shared};
use super::lead;
use super::load::Right;
use super::loaded::Codec;
use super::lookup::{Lookup, Miss, Wanted, decode};
use super::names::user_key;
use super::options::Entry;
use super::stored::Failures;
use super::view::{View, Viewer};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::{limits, telemetry};
use crate::engine::{Spec, Watcher};
use crate::recipes::handle::RecordHandle;

/// A reader that has waited for so many failed loads waits for no more.
const MAX_FAILED_LOADS: u64 = 2;

pub(super) struct Search {
    pub(super) context: Arc<Context>,
    pub(super) handle: RecordHandle,
    pub(super) spec: Arc<Spec>,
    flight: Arc<FlightKey>,
    wanted: Wanted,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    has_waited: bool,
    /// The failures that the store last showed.
    failures: Option<Failures>,
    failed_loads: u64,
}

/// What a reader is to do.
pub(super) enum Next {
    Return(Entry),
    Load(Box<Right>),
    /// Another caller was still loading at the deadline. The last value comes with it, if there is one.
    TimeUp(Option<Entry>),
}

impl Search {
    pub(super) fn new(Lookup { context, tags, wanted }: Lookup<'_>, record_name: &str) -> Result<Arc<Self>> {
        let (handle, options) = (context.handle(record_name), &context.options);
        let spec = handle.mutex(None, options.for_lock(handle.engine.settings.ttl))?;
        let flight = Arc::new(FlightKey {
            record_name: handle.key.name.clone(),
            version: options.version,
            tags: tags.clone(),
            fail_open: options.fail_open,
            lock_ttl: spec.ttl,
            load_timeout: options.load_timeout,
        });
        Ok(Arc::new(Self { context: context.clone(), handle, spec, flight, wanted, progress: Mutex::default() }))
    }

    pub(super) fn name(&self) -> &str {
        &self.handle.key.name
    }

    pub(super) fn lookup(&self) -> Lookup<'_> {
        Lookup { context: &self.context, tags: &self.flight.tags, wanted: self.wanted }
    }

    pub(super) fn viewer(&self) -> Viewer<'_> {
        Viewer { context: &self.context, tags: &self.flight.tags, handle: &self.handle }
    }

    /// The view for `fail_open`, when the store cannot be read.
    pub(super) fn view_without_store(&self) -> View {
        View::without_store(self.lookup().copy(self.name()))
    }

    /// The entry of a view, if this reader can use it.
    pub(super) fn entry_in(&self, view: &View) -> Option<Entry> {
        view.entry.clone().filter(|entry| self.lookup().accepts(entry))
    }

    pub(super) fn has_waited(&self) -> bool {
        self.progress.lock().has_waited
    }

    /// Waits for another caller's load until `deadline`, where `None` is for ever.
    pub(super) async fn next(self: &Arc<Self>, miss: Miss, deadline: Option<Instant>) -> Result<Next> {
        let start = || self.clone().join_flight(miss.clone(), deadline).boxed();
        self.handle.engine.restart_if_stalled(&self.spec, start).await
    }

    async fn join_flight(self: Arc<Self>, miss: Miss, deadline: Option<Instant>) -> Result<Next> {
        let mut member = self.context.state.flights.join(self.flight.clone());
        let view = if let Miss::Seen(view) = &miss { Some(view.clone()) } else { None };
        let mut reader =
            Reader { search: &self, member: &member, deadline, view, waiting: None, unrecorded_failures: 0 };
        // The reader judges each report before the lead goes on. So a lead that goes on knows that its reader needs a load.
        let verdict = tokio::select! {
            biased;
            verdict = reader.follow() => verdict?,
            error = lead::lead(&self, &member, miss) => return Err(error),
        };
        let last = reader.last();
        drop(reader);
        Ok(match verdict {
            Verdict::Return(entry) => Next::Return(entry),
            Verdict::TimeUp => Next::TimeUp(last),
            Verdict::Load(Offer { guard, token, view }) => {
                member.start_loading(token);
                Next::Load(Box::new(Right { search: self, guard, token, member, view, last }))
            }
        })
    }

    /// What a reader gets when its wait is over.
    pub(super) fn after_time_up(&self, last: Option<Entry>) -> Result<Entry> {
        last.filter(|entry| self.context.options.covers_failure(entry)).ok_or_else(|| {
            let (key, wait) = (user_key(self.name()), limits::in_words(self.context.options.max_wait));
            let message = format!("another caller was still loading {key:?} after the max_wait of {wait}");
            Error::new(ErrorKind::TimedOut, message)
        })
    }

    pub(super) fn deliver<C: Codec<V>, V>(&self, entry: Entry) -> Result<Option<V>> {
        telemetry::cache_read(match entry.is_fresh() {
            false => "stale",
            true if self.has_waited() => "miss",
            true => "hit",
        });
        decode::<C, V>(self.name(), entry)
    }
}

enum Verdict {
    Return(Entry),
    Load(Offer),
    TimeUp,
}

/// One reader, for as long as it is in a flight.
struct Reader<'a> {
    search: &'a Search,
    member: &'a Member,
    deadline: Option<Instant>,
    /// The latest that covers it.
    view: Option<Arc<View>>,
    waiting: Option<Waiting>,
    /// How many of those in its news it has counted.
    unrecorded_failures: u64,
}

/// A reader that knows that it must wait for another caller's load.
struct Waiting {
    /// Counts the reader among the client's waiters.
    _watcher: Watcher,
    /// Since when the reports have been of an outage.
    outage_since: Option<Instant>,
}

impl Reader<'_> {
    fn last(&self) -> Option<Entry> {
        self.search.entry_in(self.view.as_ref()?)
    }

    async fn follow(&mut self) -> Result<Verdict> {
        loop {
            let [changed, reported] = self.member.next_news();
            let news = self.member.news();
            let is_covered = news.report.is_some();
            if let Some(verdict) = self.judge(news)? {
                return Ok(verdict);
            }
            // A hit never times out, so the deadline counts only once there is a load to wait for.
            let deadline = self.deadline.filter(|_| self.waiting.is_some());
            tokio::select! {
                biased;
                () = changed => {}
                () = reported, if !is_covered => {}
                Some(()) = OptionFuture::from(deadline.map(sleep_until)) => return Ok(Verdict::TimeUp),
            }
        }
    }

    /// Gives `None` if the reader must wait for more news.
    fn judge(&mut self, news: News) -> Result<Option<Verdict>> {
        let (search, options) = (self.search, &self.search.context.options);
        let failed_loads = self.count_failed_loads(&news);
        match news.loaded {
            Some(Shared::Value(entry)) if search.lookup().accepts(&entry) => return Ok(Some(Verdict::Return(entry))),
            Some(Shared::Nothing) => {
                let (token, view) = (search.handle.engine.new_token(), Arc::new(View::without_store(None)));
                return Ok(Some(Verdict::Load(Offer { guard: None, token, view })));
            }
            _ => {}
        }
        let reported = news.report.as_ref().and_then(|report| report.as_ref().ok());
        self.view = reported.cloned().or(self.view.take());
        let last = self.last();
        if let Some(entry) = last.as_ref().filter(|entry| options.is_current(entry)) {
            // A view without failures was made from the copy itself.
            if reported.is_some_and(|view| view.failures.is_some()) {
                search.lookup().keep_copy(search.name(), entry);
            }
            return Ok(last.map(Verdict::Return));
        }
        if let Some(offer) = self.member.take_offer() {
            return Ok(Some(Verdict::Load(offer)));
        }

        let has_failed_here = || search.context.state.copies.has_failed(search.name(), options.version);
        let is_held_off =
            !options.fail_for.is_zero() && self.view.as_ref().is_some_and(|view| view.is_held_off || has_failed_here());
        let has_failed = is_held_off || failed_loads > 0;
        // A full server can still be read, so a claim that fails is no reason to refuse a value that may be served stale.
        let has_outage = matches!(&news.report, Some(Err(error)) if error.is_transient());
        let will_do = |entry: &Entry| {
            (news.was_being_loaded || has_failed || has_outage) && options.serves_meanwhile(entry)
                || has_failed && options.covers_failure(entry)
        };
        if let Some(entry) = last.filter(will_do) {
            return Ok(Some(Verdict::Return(entry)));
        }
        let key = user_key(search.name());
        if is_held_off {
            let message = format!("a load of {key:?} has just failed, and fail_for has not passed");
            return Err(Error::new(ErrorKind::LoadFailed, message));
        } else if failed_loads >= MAX_FAILED_LOADS {
            return Err(Error::new(
                ErrorKind::LoadFailed,
                format!("two loads of {key:?} failed while this reader waited"),
            ));
        }
        match news.report {
            Some(Ok(view)) => self.wait_if_loading(&view),
            Some(Err(error)) => self.ride_out(error).map(|()| None),
            None => Ok(None),
        }
    }

    /// How many loads have failed since the search began.
    fn count_failed_loads(&mut self, news: &News) -> u64 {
        let mut progress = self.search.progress.lock();
        progress.failed_loads += news.unrecorded_failures - self.unrecorded_failures;
        self.unrecorded_failures = news.unrecorded_failures;
        progress.failures = progress.failures.or(news.earlier_failures);
        if let Some(Ok(view)) = &news.report
            && let Some(failures) = view.failures
        {
            progress.failed_loads += progress.failures.replace(failures).map_or(0, |earlier| failures.since(earlier));
        }
        progress.failed_loads
    }

    fn wait_if_loading(&mut self, view: &View) -> Result<Option<Verdict>> {
        let search = self.search;
        let Some(loader) = view.loader else { return Ok(None) };
        if EnclosingLoads::current().contains(loader) {
            let key = user_key(search.name());
            return Err(Error::invalid(format!("the load of {key:?} reads its own key, and would wait for itself")));
        }
        search.progress.lock().has_waited = true;
        if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Ok(Some(Verdict::TimeUp));
        }
        match &mut self.waiting {
            Some(waiting) => waiting.outage_since = None,
            None => {
                let watcher = search.handle.engine.watch(&search.spec, search.context.options.max_waiters)?;
                self.waiting = Some(Waiting { _watcher: watcher, outage_since: None });
            }
        }
        Ok(None)
    }

    /// A reader that waits for a load outlasts an outage, as a waiter for a lock does. Any other is given the error.
    fn ride_out(&mut self, error: Error) -> Result<()> {
        let Some(waiting) = self.waiting.as_mut().filter(|_| error.is_transient()) else { return Err(error) };
        let has_lasted = waiting.outage_since.get_or_insert_with(Instant::now).elapsed();
        if has_lasted < self.search.handle.engine.settings.outage_limit { Ok(()) } else { Err(error) }
    }
}
