//! Many cached values in one read, and the missing ones in one load.
//!
//! A call first loads every key whose lock it can get without waiting, and lets go of those. Only then does it wait
//! for the rest. So it never waits while it holds a lock, and calls on overlapping keys cannot deadlock.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{FutureExt, join_all, try_join_all};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::task::coop::consume_budget;
use tokio::time::Instant;

use super::change;
use super::fill::{Answer, Fill, Next};
use super::load::{Load, in_time};
use super::lookup::{Terms, Wanted, entry_of_peek, record_name, user_key};
use super::options::{Entry, Options};
use super::setters::setters;
use super::state::ClientState;
use crate::base::error::{Error, Result};
use crate::base::{limits, telemetry};
use crate::handles::client::Client;
use crate::recipes::value::Value;
use crate::store::RecordKey;

const MAX_KEYS: usize = 10_000;

/// Several cached values, from [`Client::cache_many`]. They are the same values as [`Client::cache`] has for those keys.
#[derive(Clone)]
#[must_use = "a handle does nothing until it is read"]
pub struct CacheMany {
    client: Client,
    state: Arc<ClientState>,
    /// Those of their records, each once, in the order given.
    names: Result<Vec<Arc<str>>>,
    options: Options,
}

impl Client {
    /// Up to 10,000 [cached values](Self::cache), read together. A key that is given twice counts once. Not on Redlock.
    pub fn cache_many(&self, keys: impl IntoIterator<Item = impl AsRef<str>>) -> CacheMany {
        let names =
            keys.into_iter().map(|key| record_name(key.as_ref())).collect::<Result<Vec<_>>>().and_then(|mut names| {
                let mut seen = std::collections::HashSet::with_capacity(names.len());
                names.retain(|name| seen.insert(name.clone()));
                limits::check_number("the number of different keys", names.len(), 0..=MAX_KEYS).map(|()| names)
            });
        CacheMany { client: self.clone(), state: ClientState::of(self), names, options: Options::default() }
    }
}

impl CacheMany {
    setters!();

    /// The values by their keys. `load` is given the keys that have none and that nobody else is loading, in any process.
    /// The call then waits for the rest.
    ///
    /// A key that `load` leaves out is "not found": it is left out of the answer, and that is remembered for
    /// [a while](Self::keep_missing_for). A key that it was not given is ignored. It is called again only if another
    /// caller's load fails, and never twice for one key. It has no lease, and is not dropped if a lock is lost; Redis then
    /// refuses that key's value. This is safe to cancel.
    ///
    /// ```
    /// use std::collections::HashMap;
    ///
    /// # async fn titles_of(ids: Vec<String>) -> std::io::Result<HashMap<String, String>> {
    /// #     Ok(ids.into_iter().map(|id| (id, "A kettle".into())).collect())
    /// # }
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let client = redlatch::Client::in_memory();
    /// let keys = ["title:1", "title:2"];
    /// let titles: HashMap<String, String> = client.cache_many(keys).get_or_load(titles_of).await??;
    /// # assert_eq!(titles.len(), 2);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Cache::get_or_load`](super::Cache::get_or_load). One key's error is that of the whole call.
    pub async fn get_or_load<V: Value, E, Load: Future<Output = Result<HashMap<String, V>, E>>>(
        &self,
        load: impl FnMut(Vec<String>) -> Load,
    ) -> Result<Result<HashMap<String, V>, E>> {
        self.options.check()?;
        let (terms, names) = self.terms::<V>()?;
        let _work = terms.engine.begin()?;
        consume_budget().await;

        let mut found = Values(HashMap::with_capacity(names.len()));
        let rest = found.add_hits(terms, names.iter().map(|name| (name, terms.copy(name))), "local_hit")?;
        let entries = peek(terms, &rest).await?;
        let rest = found.add_hits(terms, rest.into_iter().zip(entries), "hit")?;
        if rest.is_empty() {
            return Ok(Ok(found.0));
        }
        let fills = rest.into_iter().map(|name| Fill::new(&self.client, terms, name)).collect::<Result<_>>()?;
        Ok(Box::pin(found.fill(fills, load)).await?.map(|()| found.0))
    }

    /// [Invalidates](super::Cache::invalidate) every key. If some fail, the others are still invalidated.
    ///
    /// # Errors
    ///
    /// The first error of any key.
    pub async fn invalidate(&self) -> Result<()> {
        let (terms, names) = self.terms::<()>()?;
        let _work = terms.engine.begin_finishing()?;
        join_all(names.iter().map(|name| change::invalidate(terms, name))).await.into_iter().collect()
    }

    fn terms<V: Value>(&self) -> Result<(Terms<'_>, &[Arc<str>])> {
        let (engine, wanted) = (self.client.engine(), Wanted::of::<V>(true));
        let terms = Terms { engine, state: &self.state, options: &self.options, wanted };
        let names = self.names.as_ref().map_err(Error::clone)?;
        terms.check_store().map(|()| (terms, &names[..]))
    }
}

/// What a plain read finds for each name.
async fn peek(terms: Terms<'_>, names: &[&Arc<str>]) -> Result<Vec<Option<Entry>>> {
    let mut entries = vec![None; names.len()];
    if names.is_empty() {
        return Ok(entries);
    }
    terms.prepare_copies().await;
    let versions: Vec<_> = names.iter().map(|name| terms.version(name)).collect();
    let readable = names.iter().enumerate().filter(|(_, name)| terms.may_peek(name));
    let (positions, keys): (Vec<_>, Vec<_>) =
        readable.map(|(at, &name)| (at, RecordKey::new(&terms.engine.settings.prefix, name.clone()))).unzip();
    let asked = Instant::now();
    let records = terms.engine.store.records_to("keep a cached value on")?;
    for (at, peeked) in positions.into_iter().zip(records.peek_many(&keys).await) {
        entries[at] = entry_of_peek(peeked, asked).inspect(|entry| terms.keep_copy(names[at], entry, versions[at]));
    }
    Ok(entries)
}

/// The answer so far, by the users' keys.
struct Values<V>(HashMap<String, V>);

impl<V: Value> Values<V> {
    fn insert(&mut self, name: &str, found: Option<V>) {
        self.0.extend(found.map(|value| (user_key(name).into(), value)));
    }

    fn add(&mut self, fill: &Fill, answer: Answer) -> Result<()> {
        fill.deliver(answer).map(|found| self.insert(fill.name(), found))
    }

    /// Gives the names that are left.
    fn add_hits<'a>(
        &mut self,
        terms: Terms<'_>,
        entries: impl Iterator<Item = (&'a Arc<str>, Option<Entry>)>,
        outcome: &'static str,
    ) -> Result<Vec<&'a Arc<str>>> {
        let mut rest = Vec::new();
        for (name, entry) in entries {
            match terms.hit(name, entry, outcome)? {
                Some(found) => self.insert(name, found),
                None => rest.push(name),
            }
        }
        Ok(rest)
    }

    async fn fill<E, Work: Future<Output = Result<HashMap<String, V>, E>>>(
        &mut self,
        mut fills: Vec<Arc<Fill>>,
        mut load: impl FnMut(Vec<String>) -> Work,
    ) -> Result<Result<(), E>> {
        let mut rights = Vec::new();
        while !(fills.is_empty() && rights.is_empty()) {
            let hasty: Vec<_> = fills.iter().map(|fill| fill.without_waiting()).collect();
            let mut busy = Vec::new();
            for (fill, next) in fills.into_iter().zip(try_join_all(hasty.iter().map(Fill::next)).await?) {
                match next {
                    Next::Return(answer) => self.add(&fill, answer)?,
                    Next::Load(right) => rights.push(*right),
                    Next::TimeUp(_) => busy.push(fill),
                }
            }
            let began = Instant::now();
            if let Err(error) = self.load(std::mem::take(&mut rights), &mut load).await? {
                return Ok(Err(error));
            }
            // `max_wait` does not bound this call's own load.
            (fills, rights) = self.wait(busy.iter().map(|fill| fill.postponed(began.elapsed())).collect()).await?;
        }
        Ok(Ok(()))
    }

    /// Waits for other callers' loads, until all have ended or this call is to take one over. Gives the keys that are
    /// left beside that one.
    async fn wait(&mut self, busy: Vec<Arc<Fill>>) -> Result<(Vec<Arc<Fill>>, Vec<Load>)> {
        let mut left: Vec<_> = busy.iter().cloned().map(Some).collect();
        let mut waits: FuturesUnordered<_> =
            busy.iter().enumerate().map(|(at, fill)| fill.next().map(move |next| (at, next))).collect();
        while let Some((at, next)) = waits.next().await {
            left[at] = None;
            match next? {
                Next::Return(answer) => self.add(&busy[at], answer)?,
                Next::TimeUp(last) => self.add(&busy[at], busy[at].after_time_up(last)?)?,
                Next::Load(right) => return Ok((left.into_iter().flatten().collect(), vec![*right])),
            }
        }
        Ok(Default::default())
    }

    async fn load<E, Work: Future<Output = Result<HashMap<String, V>, E>>>(
        &mut self,
        rights: Vec<Load>,
        load: impl FnOnce(Vec<String>) -> Work,
    ) -> Result<Result<(), E>> {
        let fills: Vec<_> = rights.iter().map(|right| right.fill.clone()).collect();
        let Some(first) = fills.first() else {
            return Ok(Ok(()));
        };
        let keys = fills.iter().map(|fill| user_key(fill.name()).into()).collect();
        let work = in_time(&first.options, user_key(first.name()), async { load(keys).await });
        let failure = match first.handle.engine.gate.admit(work).await {
            Ok(Ok(mut loaded)) => {
                let mut storing = Vec::new();
                for (fill, right) in fills.iter().zip(rights) {
                    let found = loaded.remove(user_key(fill.name()));
                    let encoded = right.encode(found.as_ref())?;
                    storing.push(right.succeed(encoded));
                    telemetry::cache_read("miss");
                    self.insert(fill.name(), found);
                }
                join_all(storing).await;
                return Ok(Ok(()));
            }
            Ok(Err(error)) => Ok(error),
            Err(timed_out) => Err(timed_out),
        };
        let timed_out = failure.is_err();
        let covers = join_all(rights.into_iter().map(|right| right.fail(timed_out))).await;
        let Some(covers) = covers.into_iter().collect::<Option<Vec<_>>>() else {
            return failure.map(Err);
        };
        fills.iter().zip(covers).try_for_each(|(fill, cover)| self.add(fill, cover)).map(Ok)
    }
}

impl fmt::Debug for CacheMany {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = self.names.as_ref().map(Vec::len);
        f.debug_struct("CacheMany").field("keys", &keys).field("options", &self.options).finish_non_exhaustive()
    }
}
