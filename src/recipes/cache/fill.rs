//! A read that found no current value in the quick ways. It waits for another caller's load, or wins the right to load.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use tokio::time::{Instant, timeout_at};

use super::copies::Version;
use super::load::Load;
use super::lookup::{Terms, Wanted, decode, user_key};
use super::options::{Entry, Options};
use super::search;
use super::state::ClientState;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::{limits, telemetry};
use crate::engine::stall::restart_if_stalled;
use crate::engine::{Spec, Watcher};
use crate::handles::client::Client;
use crate::recipes::handle::{RecordHandle, for_cache};
use crate::recipes::value::Value;

#[derive(Clone)]
pub(super) struct Fill {
    pub(super) client: Client,
    pub(super) state: Arc<ClientState>,
    pub(super) options: Options,
    pub(super) wanted: Wanted,
    pub(super) handle: RecordHandle,
    pub(super) spec: Arc<Spec>,
    pub(super) deadline: Option<Instant>,
    /// That of the local copy when this read began, if it makes one.
    pub(super) version: Option<Version>,
}

/// What a reader is to do.
pub(super) enum Next {
    Return(Answer),
    Load(Box<Load>),
    /// Another caller was still loading at the deadline. The last value comes with it, if there is one.
    TimeUp(Option<Entry>),
}

pub(super) struct Answer {
    pub(super) entry: Entry,
    /// The reader had to wait for another caller's load.
    pub(super) waited: bool,
}

impl Fill {
    pub(super) fn new(client: &Client, terms: Terms<'_>, name: &Arc<str>) -> Result<Arc<Self>> {
        let handle = terms.handle(name);
        Ok(Arc::new(Self {
            client: client.clone(),
            state: terms.state.clone(),
            options: *terms.options,
            wanted: terms.wanted,
            spec: handle.mutex(None, for_cache(terms.options.ttl))?,
            handle,
            deadline: Instant::now().checked_add(terms.options.max_wait),
            version: terms.version(name),
        }))
    }

    /// The same read, except that it waits for nobody's load.
    pub(super) fn without_waiting(&self) -> Arc<Self> {
        Arc::new(Self { deadline: Some(Instant::now()), ..self.clone() })
    }

    /// The same read, with so much longer to wait.
    pub(super) fn postponed(&self, by: Duration) -> Arc<Self> {
        Arc::new(Self { deadline: self.deadline.and_then(|deadline| deadline.checked_add(by)), ..self.clone() })
    }

    pub(super) fn terms(&self) -> Terms<'_> {
        Terms { engine: &self.handle.engine, state: &self.state, options: &self.options, wanted: self.wanted }
    }

    pub(super) fn name(&self) -> &Arc<str> {
        &self.handle.key.name
    }

    pub(super) fn next(self: &Arc<Self>) -> BoxFuture<'_, Result<Next>> {
        let with_store = async {
            self.state.unsent.send(&self.handle).await?;
            restart_if_stalled(&self.handle.engine, &self.spec, || search::take_part(self.clone()).boxed()).await
        };
        if !self.options.fail_open {
            return with_store.boxed();
        }
        let either_way = async {
            match self.state.outages.unless_out(&self.handle, with_store).await {
                Some(Ok(next)) => return Ok(next),
                Some(Err(error)) => self.terms().excuse(&self.handle, error)?,
                None => {}
            }
            self.without_lock().await
        };
        either_way.boxed()
    }

    /// For `fail_open`: one reader of this client at a time loads, and the store has no part in that.
    async fn without_lock(self: &Arc<Self>) -> Result<Next> {
        let (terms, name) = (self.terms(), self.name());
        let (mut member, mut watcher) = (self.state.local_loads.join(name), None);
        // A server that takes no writes can still be read.
        let stored = if self.state.outages.of(&self.handle).is_some() { terms.read(name).await? } else { None };
        loop {
            let (loaded, waited) = (member.loaded(), watcher.is_some());
            let entries = [loaded, terms.copy(name), stored.clone()].into_iter().flatten();
            let last = entries.filter(|entry| terms.accepts(entry)).max_by_key(|entry| entry.fresh_ms);
            let answer = |entry| Ok(Next::Return(Answer { entry, waited }));
            // Nothing has removed a local copy that is too old, so its age is judged here.
            let last = last.filter(|entry| self.options.is_kept(entry));
            match last {
                Some(entry) if self.options.is_current(&entry) => return answer(entry),
                _ if !self.options.fail_for.is_zero() && self.state.copies.has_failed(name) => {
                    return answer(self.during_failure(last)?);
                }
                _ if member.start(true) => return Ok(Next::Load(Load::without_lock(self, member, last))),
                Some(entry) if self.options.serves_meanwhile(&entry) => return answer(entry),
                _ if !waited => watcher = Some(self.watch()?),
                _ => {}
            }
            match self.deadline {
                Some(deadline) if timeout_at(deadline, member.load_ends()).await.is_err() => {
                    return Ok(Next::TimeUp(last));
                }
                Some(_) => {}
                None => member.load_ends().await,
            }
        }
    }

    /// Counts this reader among the client's waiters.
    pub(super) fn watch(&self) -> Result<Watcher> {
        self.handle.engine.watch(&self.spec, self.options.max_waiters)
    }

    /// What a reader gets while nobody is to load.
    pub(super) fn during_failure(&self, last: Option<Entry>) -> Result<Entry> {
        last.filter(|entry| self.options.serves_meanwhile(entry) || self.options.covers_failure(entry)).ok_or_else(
            || {
                let message =
                    format!("a load of {:?} has just failed, and fail_for has not passed", user_key(self.name()));
                Error::new(ErrorKind::LoadFailed, message)
            },
        )
    }

    /// What a reader gets when its wait is over.
    pub(super) fn after_time_up(&self, last: Option<Entry>) -> Result<Answer> {
        let entry = last.filter(|entry| self.options.covers_failure(entry)).ok_or_else(|| {
            let (key, wait) = (user_key(self.name()), limits::in_words(self.options.max_wait));
            Error::new(
                ErrorKind::TimedOut,
                format!("another caller was still loading {key:?} after the max_wait of {wait}"),
            )
        });
        Ok(Answer { entry: entry?, waited: true })
    }

    pub(super) fn deliver<V: Value>(&self, Answer { entry, waited }: Answer) -> Result<Option<V>> {
        telemetry::cache_read(match entry.is_fresh() {
            false => "stale",
            true if waited => "miss",
            true => "hit",
        });
        decode(self.name(), entry)
    }
}
