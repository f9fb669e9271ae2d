//! Many cached values in one read, and the missing ones in one load.
//!
//! A call goes in rounds. In each it reads the keys that it lacks, loads every one whose lock it can get without waiting, and
//! lets go of those. Only then does it wait for the rest. So it never waits while it holds a lock, and calls on overlapping
//! keys cannot deadlock.
//!
//! It waits for only a few of the keys, chosen at random, and starts the next round when one has been loaded. A load mostly
//! fills many keys at once, and a waiter for each of thousands would overload the store.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{FutureExt, TryFutureExt, join_all, select_all, try_join_all};
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, timeout_at};

use super::change;
use super::handle::{Cache, ManyKeys};
use super::load::{Caller, Right, load};
use super::loaded::{Codec, LoadOutput};
use super::lookup::{Glance, Lookup, Miss};
use super::options::Entry;
use super::search::{Next, Search};
use crate::base::error::{Error, Result};

const KEYS_WAITED_FOR: usize = 8;
/// The other keys are looked at again after this pause, or after so many times as long as the last round took.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const PAUSE_IN_ROUNDS: u32 = 4;

impl<Id: Clone + Eq + Hash, C> Cache<ManyKeys<Id>, C> {
    /// The values by their ids. `load` is given the ids that have none and that nobody else is loading, in any process.
    /// The call then waits for the rest.
    ///
    /// An id that `load` leaves out is "not found": it is left out of the answer, and that is remembered for
    /// [a while](Self::keep_missing_for). An id that it was not given is ignored. It is called again only if another
    /// caller's load gives no value, and never twice for one id. It has no lease, and is not dropped if a lock is lost; Redis then
    /// refuses that key's value. This is safe to cancel.
    ///
    /// ```
    /// use std::collections::HashMap;
    ///
    /// # async fn titles_of(ids: Vec<u32>) -> std::io::Result<HashMap<u32, String>> {
    /// #     Ok(ids.into_iter().map(|id| (id, "A kettle".into())).collect())
    /// # }
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// let titles: HashMap<u32, String> = client.cache("title").keys([1, 2]).get_or_load(titles_of).await??;
    /// # assert_eq!(titles.len(), 2);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for one key. One key's error is that of the whole call.
    pub async fn get_or_load<Output, E, Load>(
        &self,
        load: impl FnMut(Vec<Id>) -> Load,
    ) -> Result<Result<HashMap<Id, Output::Value>, E>>
    where
        Load: Future<Output = Result<HashMap<Id, Output>, E>>,
        Output: LoadOutput<C>,
        C: Codec<Output::Value>,
    {
        let (members, lookup) = (self.members()?, self.lookup(true)?);
        let _work = lookup.context.engine().begin()?;
        consume_budget().await;
        let mut call = Call { lookup, members, found: HashMap::with_capacity(members.len()) };
        let lacking = call.take_copies::<C>()?;
        let misses = call.take_hits::<C>(lacking, "hit").await?;
        if misses.is_empty() {
            return Ok(Ok(call.found));
        }
        Ok(Box::pin(call.fill::<C, Output, E, Load>(misses, load)).await?.map(|()| call.found))
    }

    /// Invalidates every key, as for one. If some fail, the others are still invalidated.
    ///
    /// # Errors
    ///
    /// The first error of any key.
    pub async fn invalidate(&self) -> Result<()> {
        let (members, _work) = (self.members()?, self.begin_change()?);
        let mut each = Vec::with_capacity(members.len());
        for (_, name) in members {
            each.push(change::invalidate(&self.context, name));
        }
        join_all(each).await.into_iter().collect()
    }

    fn members(&self) -> Result<&[(Id, String)]> {
        self.keys.members.as_deref().map_err(Error::clone)
    }
}

/// One call. It knows each key by its position among the members.
struct Call<'a, Id, V> {
    lookup: Lookup<'a>,
    members: &'a [(Id, String)],
    found: HashMap<Id, V>,
}

/// A key that somebody else is loading, with its last value.
struct Busy {
    position: usize,
    last: Option<Entry>,
}

impl<Id: Clone + Eq + Hash, V> Call<'_, Id, V> {
    fn add(&mut self, position: usize, value: Option<V>) {
        if let Some(value) = value {
            self.found.insert(self.members[position].0.clone(), value);
        }
    }

    /// Gives the keys that are left.
    fn take_copies<C: Codec<V>>(&mut self) -> Result<Vec<usize>> {
        let mut lacking = Vec::with_capacity(self.members.len());
        for (position, (_, name)) in self.members.iter().enumerate() {
            let copy = self.lookup.current_copy(name);
            match copy.map(|copy| self.lookup.hit::<C, V>(name, copy, "local_hit")).transpose()?.flatten() {
                Some(value) => self.add(position, value),
                None => lacking.push(position),
            }
        }
        Ok(lacking)
    }

    /// Gives the keys that are left. `outcome` is for the metrics.
    async fn take_hits<C: Codec<V>>(
        &mut self,
        positions: Vec<usize>,
        outcome: &'static str,
    ) -> Result<Vec<(usize, Miss)>> {
        let (members, mut misses) = (self.members, Vec::new());
        if positions.is_empty() {
            return Ok(misses);
        }
        let names: Vec<&str> = positions.iter().map(|&position| members[position].1.as_str()).collect();
        for (position, glance) in positions.into_iter().zip(self.lookup.glance(&names).await?) {
            match glance {
                Glance::Current(entry) => match self.lookup.hit::<C, V>(&members[position].1, entry, outcome)? {
                    Some(value) => self.add(position, value),
                    None => misses.push((position, Miss::Unread(0))),
                },
                Glance::Miss(miss) => misses.push((position, miss)),
            }
        }
        Ok(misses)
    }

    async fn fill<
        C: Codec<V>,
        Output: LoadOutput<C, Value = V>,
        E,
        Load: Future<Output = Result<HashMap<Id, Output>, E>>,
    >(
        &mut self,
        mut misses: Vec<(usize, Miss)>,
        mut work: impl FnMut(Vec<Id>) -> Load,
    ) -> Result<Result<(), E>> {
        let mut searches = HashMap::with_capacity(misses.len());
        for (position, _) in &misses {
            searches.insert(*position, Search::new(self.lookup, &self.members[*position].1)?);
        }
        let mut deadline = Instant::now().checked_add(self.lookup.context.options.max_wait);
        let mut won = Vec::new();
        loop {
            let (began, mut busy) = (Instant::now(), Vec::new());
            let mut asking = Vec::with_capacity(misses.len());
            for (position, miss) in misses {
                asking.push(searches[&position].next(miss, Some(began)).map_ok(move |next| (position, next)));
            }
            for (position, next) in try_join_all(asking).await? {
                self.follow::<C>(position, next, &searches[&position], &mut won, &mut busy)?;
            }

            let (round_took, load_began, has_loaded) = (began.elapsed(), Instant::now(), !won.is_empty());
            if let Err(error) = self.load::<C, Output, E, Load>(std::mem::take(&mut won), &mut work).await? {
                return Ok(Err(error));
            }
            // `max_wait` does not bound this call's own load.
            deadline = deadline.and_then(|deadline| deadline.checked_add(load_began.elapsed()));
            // What is known of the other keys is as old as that load, so they are looked at again before the time counts as up.
            if busy.is_empty() || !has_loaded && deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                for Busy { position, last } in busy {
                    let search = &searches[&position];
                    self.add(position, search.deliver::<C, V>(search.after_time_up(last)?)?);
                }
                return Ok(Ok(()));
            }

            self.lookup.context.engine().random.0.lock().shuffle(&mut busy);
            let next_round = Instant::now() + SHORTEST_PAUSE.max(round_took * PAUSE_IN_ROUNDS);
            let mut waits = Vec::new();
            for Busy { position, .. } in busy.iter().take(KEYS_WAITED_FOR) {
                waits.push(searches[position].next(Miss::Unread(0), deadline).boxed());
            }
            // If it waits for all the keys, it has no others to look at.
            let waiting = select_all(waits).map(|(next, index, _)| (next, index));
            let ended = if busy.len() > KEYS_WAITED_FOR {
                timeout_at(next_round, waiting).await.ok()
            } else {
                Some(waiting.await)
            };
            if let Some((next, index)) = ended {
                let position = busy.swap_remove(index).position;
                self.follow::<C>(position, next?, &searches[&position], &mut won, &mut busy)?;
            }
            let mut lacking: Vec<usize> = busy.into_iter().map(|busy| busy.position).collect();
            lacking.sort_unstable();
            misses = self.take_hits::<C>(lacking, "miss").await?;
        }
    }

    fn follow<C: Codec<V>>(
        &mut self,
        position: usize,
        next: Next,
        search: &Arc<Search>,
        won: &mut Vec<(usize, Right)>,
        busy: &mut Vec<Busy>,
    ) -> Result<()> {
        match next {
            Next::Return(entry) => self.add(position, search.deliver::<C, V>(entry)?),
            Next::Load(right) => won.push((position, *right)),
            Next::TimeUp(last) => busy.push(Busy { position, last }),
        }
        Ok(())
    }

    async fn load<
        C: Codec<V>,
        Output: LoadOutput<C, Value = V>,
        E,
        Load: Future<Output = Result<HashMap<Id, Output>, E>>,
    >(
        &mut self,
        won: Vec<(usize, Right)>,
        work: impl FnOnce(Vec<Id>) -> Load,
    ) -> Result<Result<(), E>> {
        if won.is_empty() {
            return Ok(Ok(()));
        }
        let (positions, rights): (Vec<_>, Vec<_>) = won.into_iter().unzip();
        let ids: Vec<Id> = positions.iter().map(|&position| self.members[position].0.clone()).collect();
        let given = ids.clone();
        let in_order = move |mut loaded: HashMap<Id, Output>| {
            ids.iter().map(|id| loaded.remove(id).map(Output::into_loaded)).collect()
        };
        let values = load::<C, V, E, _>(rights, Caller::OfManyKeys, |_| work(given).map_ok(in_order)).await?;
        Ok(values
            .map(|values| positions.into_iter().zip(values).for_each(|(position, value)| self.add(position, value))))
    }
}
