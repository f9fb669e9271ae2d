//! The calls on one cached value, and `clear` for a family.

use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, TryFutureExt, join_all};
use tokio::task::coop::consume_budget;
use tokio::time::Instant;
use tracing::Instrument;

use super::change;
use super::enclosing::EnclosingLoads;
use super::handle::{Cache, OneKey};
use super::load::{Caller, Right, load};
use super::loaded::{Codec, LoadOutput, Loaded};
use super::lookup::{Glance, Lookup, Miss, decode};
use super::names::Tag;
use super::options::Entry;
use super::search::{Next, Search};
use super::stored::Seen;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::telemetry;
use crate::engine::WorkGuard;
use crate::handles::lease::Lease;
use crate::recipes::value;

/// Where a read stands once it has no more to wait for.
enum Found<V> {
    Answer(Option<V>),
    /// A shutdown waits for the load while the guard is kept.
    MustLoad(Box<Right>, WorkGuard),
}

impl<C> Cache<OneKey, C> {
    /// The cached value. If there is none, one caller runs `load`, and the rest
    /// wait and get its value together.
    ///
    /// If the load fails, panics or is cancelled, or its process dies, the newest waiting
    /// caller takes over; errors are not cached. A load that finishes returns its
    /// value even if Redis does not store it. It may give a [`Loaded`] in place of the value.
    ///
    /// It is safe to cancel.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # async fn render(_: u32) -> std::io::Result<String> { Ok("a page".into()) }
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let client = redlatch::Client::in_memory();
    /// let page: String = client
    ///     .cache("product:42")
    ///     .keep_for(Duration::from_secs(300))
    ///     .get_or_load(|_lease| render(42))
    ///     .await??;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The inner error is the load's. The outer is [`Lost`](ErrorKind::Lost) if the load's lease ends,
    /// which drops it; [`TimedOut`](ErrorKind::TimedOut) after [`max_wait`](Self::max_wait) or
    /// [`load_timeout`](Self::load_timeout); [`LoadFailed`](ErrorKind::LoadFailed) during [`fail_for`](Self::fail_for),
    /// or after waiting for two loads that failed;
    /// [`Overloaded`](ErrorKind::Overloaded) beyond [`max_waiters`](Self::max_waiters);
    /// [`Conflict`](ErrorKind::Conflict) if the stored value does not decode;
    /// [`InvalidInput`](ErrorKind::InvalidInput) if the loaded one is too large or does not encode, or a load reads its own key; or one
    /// of [those of any request](crate::Client#errors).
    pub async fn get_or_load<Output, E, Load>(
        &self,
        load: impl FnOnce(Lease) -> Load,
    ) -> Result<Result<Output::Value, E>>
    where
        Load: Future<Output = Result<Output, E>>,
        Output: LoadOutput<C>,
        C: Codec<Output::Value>,
    {
        required(self.read_or_load(false, |lease| load(lease).map_ok(|output| Some(output.into_loaded()))).await?)
    }

    /// Like [`get_or_load`](Self::get_or_load), for a load that may find nothing.
    /// That is remembered too, for a [shorter time](Self::keep_missing_for). It is safe to cancel.
    ///
    /// ```
    /// # async fn find_user(_: u32) -> std::io::Result<Option<String>> { Ok(None) }
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let client = redlatch::Client::in_memory();
    /// let user = client.cache("user:7").get_or_load_optional(|_| find_user(7)).await??;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`get_or_load`](Self::get_or_load).
    pub async fn get_or_load_optional<Output, E, Load>(
        &self,
        load: impl FnOnce(Lease) -> Load,
    ) -> Result<Result<Option<Output::Value>, E>>
    where
        Load: Future<Output = Result<Option<Output>, E>>,
        Output: LoadOutput<C>,
        C: Codec<Output::Value>,
    {
        self.read_or_load(true, |lease| load(lease).map_ok(|found| found.map(Output::into_loaded))).await
    }

    /// Like [`get_or_load`](Self::get_or_load), but the load runs on a task of its own, and fills the cache even if this
    /// is cancelled. If there is a value to serve meanwhile, under [`stale_for`](Self::stale_for) or
    /// [`refresh_ahead`](Self::refresh_ahead), this returns it at once, and an error of the load goes unseen.
    ///
    /// ```
    /// # async fn render(_: u32) -> std::io::Result<String> { Ok("a page".into()) }
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let client = redlatch::Client::in_memory();
    /// let page = client.cache("product:42").refresh_ahead(0.8).get_or_spawn(|_lease| render(42)).await??;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`get_or_load`](Self::get_or_load).
    pub async fn get_or_spawn<Output, E, Load>(
        &self,
        load: impl FnOnce(Lease) -> Load + Send + 'static,
    ) -> Result<Result<Output::Value, E>>
    where
        Load: Future<Output = Result<Output, E>> + Send + 'static,
        Output: LoadOutput<C, Value: Send> + 'static,
        E: Send + 'static,
        C: Codec<Output::Value> + 'static,
    {
        required(self.read_or_spawn(false, |lease| load(lease).map_ok(|output| Some(output.into_loaded()))).await?)
    }

    /// Like [`get_or_spawn`](Self::get_or_spawn), for a load that may find nothing. That is remembered too, for a
    /// [shorter time](Self::keep_missing_for).
    ///
    /// # Errors
    ///
    /// As for [`get_or_load`](Self::get_or_load).
    pub async fn get_or_spawn_optional<Output, E, Load>(
        &self,
        load: impl FnOnce(Lease) -> Load + Send + 'static,
    ) -> Result<Result<Option<Output::Value>, E>>
    where
        Load: Future<Output = Result<Option<Output>, E>> + Send + 'static,
        Output: LoadOutput<C, Value: Send> + 'static,
        E: Send + 'static,
        C: Codec<Output::Value> + 'static,
    {
        self.read_or_spawn(true, |lease| load(lease).map_ok(|found| found.map(Output::into_loaded))).await
    }

    /// The value, if it is fresh or within this handle's [`stale_for`](Self::stale_for). It neither loads nor waits for a
    /// load. Cancelling it has no effect.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// let motto = client.cache("motto");
    /// assert_eq!(motto.get::<String>().await?, None);
    /// motto.set(&"Boil on".to_string()).await?;
    /// assert_eq!(motto.get::<String>().await?.as_deref(), Some("Boil on"));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Conflict`](ErrorKind::Conflict) if the stored value does not decode, and [those of any
    /// request](crate::Client#errors).
    pub async fn get<V>(&self) -> Result<Option<V>>
    where
        C: Codec<V>,
    {
        let (name, lookup) = (self.name()?, self.lookup(true)?);
        let (miss, _work) = match quick_hit::<C, V>(lookup, name).await? {
            Ok(found) => return Ok(found),
            Err(miss_and_work) => miss_and_work,
        };
        let entry = Box::pin(read_once(lookup, name, miss)).await?;
        let entry = entry.filter(|entry| self.context.options.serves_meanwhile(entry));
        telemetry::cache_read(entry.as_ref().map_or("miss", |entry| if entry.is_fresh() { "hit" } else { "stale" }));
        entry.map_or(Ok(None), |entry| decode::<C, V>(name, entry))
    }

    /// Replaces the value, and removes those of other [versions](Self::version). No read that starts after this has returned
    /// gets an older one. A load that is under way is given 100 ms, and is then overtaken as by [`invalidate`](Self::invalidate).
    /// The new value has this handle's tags, and no others.
    ///
    /// If the value cannot be stored, the old one still goes. If Redis is out of reach, or this is cancelled, the key is
    /// invalidated later, as there.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) if the value is too large or does not encode, and [those of any
    /// request](crate::Client#errors).
    pub fn set<V>(&self, value: &V) -> impl Future<Output = Result<()>> + Send + 'static + use<V, C>
    where
        C: Codec<V>,
    {
        let options = &self.context.options;
        let encode = |()| C::encode(value).map_err(value::unencodable);
        let body = options.check().and_then(encode);
        let body = body.and_then(|body| value::check_size("the value", body.len(), options.max_bytes).map(|()| body));
        self.set_encoded(body)
    }

    fn set_encoded(&self, body: Result<bytes::Bytes>) -> BoxFuture<'static, Result<()>> {
        let cache = self.with_codec::<()>();
        let set = async move {
            let (name, _work, context) = (cache.name()?, cache.begin_change()?, &cache.context);
            match (body, &cache.tags) {
                (Ok(body), Ok(tags)) => context.engine().gate.admit(change::set(context, tags, name, body)).await,
                (Err(error), _) => change::invalidate(context, name).await.and(Err(error)),
                (_, Err(error)) => change::invalidate(context, name).await.and(Err(error.clone())),
            }
        };
        set.boxed()
    }

    /// Removes the value, fresh or stale and of every version, and keeps a load that is under way
    /// from storing its own. No read that starts after this has returned gets a
    /// value whose load began before it. So change the source first.
    ///
    /// No read waits for such a load either: the first takes its lock and loads anew.
    /// If the old load is still running at its next renewal, it is dropped, and its
    /// caller gets the new value.
    ///
    /// If Redis is out of reach, this fails, but the client also keeps the invalidation. It sends it when Redis is back,
    /// and before it reads the key again. So it does if this is cancelled. It keeps up to 100,000, while it lives.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// client.cache("product:42").invalidate().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Only [those of any request](crate::Client#errors).
    pub async fn invalidate(&self) -> Result<()> {
        let (name, _work) = (self.name()?, self.begin_change()?);
        change::invalidate(&self.context, name).await
    }

    /// [Invalidates](Self::invalidate) this key and every value of its family, with the same promises, in a time that does not
    /// depend on how many they are. The values take memory until they expire.
    ///
    /// It reaches whatever is read or was stored through [`key`](Self::key) or [`keys`](Self::keys). A value that was stored under
    /// its whole key, and is read in the same way, belongs to no family.
    ///
    /// # Errors
    ///
    /// Only [those of any request](crate::Client#errors).
    pub async fn clear(&self) -> Result<()> {
        let (name, _work) = (self.name()?, self.begin_change()?);
        let family = Tag::of_family(name);
        let mark = family.mark().expect("a family has a mark");
        // The mark goes first. Otherwise a value with no stamp of the family could be read, and copied, after the copies were recalled.
        let marked = change::invalidate(&self.context, mark.name()).await;
        let each = [family.name(), name].map(|name| change::invalidate(&self.context, name));
        join_all(each).await.into_iter().chain([marked]).collect()
    }

    /// The size of the value, which is `None` for a key that is cached as missing, and for how long it stays fresh. It is for
    /// the command, and no part of the stable API.
    #[doc(hidden)]
    #[allow(clippy::missing_errors_doc)]
    pub async fn describe(&self) -> Result<Option<(Option<usize>, Duration)>> {
        let cache = self.with_codec::<super::AnyValue>();
        let (name, lookup) = (cache.name()?, cache.lookup::<()>(true)?);
        let _work = lookup.context.engine().begin()?;
        let describe = |entry: Entry| {
            (entry.value.map(|value| value.len()), Duration::from_millis(entry.fresh_ms.try_into().unwrap_or(0)))
        };
        Ok(read_once(lookup, name, Miss::Unread(0)).await?.map(describe))
    }

    async fn find<V>(&self, optional: bool) -> Result<Found<V>>
    where
        C: Codec<V>,
    {
        let (name, lookup) = (self.name()?, self.lookup(optional)?);
        let (miss, work) = match quick_hit::<C, V>(lookup, name).await? {
            Ok(found) => return Ok(Found::Answer(found)),
            Err(miss_and_work) => miss_and_work,
        };
        let search = Search::new(lookup, name)?;
        let deadline = Instant::now().checked_add(self.context.options.max_wait);
        let entry = match Box::pin(search.next(miss, deadline)).await? {
            Next::Load(right) => return Ok(Found::MustLoad(right, work)),
            Next::Return(entry) => entry,
            Next::TimeUp(last) => search.after_time_up(last)?,
        };
        search.deliver::<C, V>(entry).map(Found::Answer)
    }

    async fn read_or_load<V, E, Work: Future<Output = Result<Option<Loaded<V>>, E>>>(
        &self,
        optional: bool,
        work: impl FnOnce(Lease) -> Work,
    ) -> Result<Result<Option<V>, E>>
    where
        C: Codec<V>,
    {
        let (right, _work) = match self.find(optional).await? {
            Found::Answer(found) => return Ok(Ok(found)),
            Found::MustLoad(right, work) => (right, work),
        };
        Box::pin(load_one::<C, V, E, Work>(right, Caller::OfOneKey, work)).await
    }

    async fn read_or_spawn<V, E, Work>(
        &self,
        optional: bool,
        work: impl FnOnce(Lease) -> Work + Send + 'static,
    ) -> Result<Result<Option<V>, E>>
    where
        Work: Future<Output = Result<Option<Loaded<V>>, E>> + Send + 'static,
        V: Send + 'static,
        E: Send + 'static,
        C: Codec<V> + 'static,
    {
        let (right, counted) = match self.find(optional).await? {
            Found::Answer(found) => return Ok(Ok(found)),
            Found::MustLoad(right, counted) => (right, counted),
        };
        let meanwhile = right.served_meanwhile().map(|entry| right.search.deliver::<C, V>(entry));
        let (caller, enclosing) = match meanwhile {
            Some(_) => (Caller::Gone, EnclosingLoads::default()),
            None => (Caller::OfOneKey, EnclosingLoads::current()),
        };
        let loading = load_one::<C, V, E, Work>(right, caller, work).inspect(|_| drop(counted));
        let loading = tokio::spawn(enclosing.cover(loading).in_current_span());
        match meanwhile {
            Some(found) => found.map(Ok),
            None => match loading.await.map_err(|ended| ended.try_into_panic()) {
                Ok(loaded) => loaded,
                Err(Ok(panic)) => std::panic::resume_unwind(panic),
                Err(Err(_)) => Err(Error::closed()),
            },
        }
    }
}

/// Gives the answer, or where the search for one starts. A shutdown waits for a read from when it needs the store.
async fn quick_hit<C: Codec<V>, V>(lookup: Lookup<'_>, name: &str) -> Result<Result<Option<V>, (Miss, WorkGuard)>> {
    // A task whose reads are all local would otherwise never let another run.
    consume_budget().await;
    if let Some(copy) = lookup.current_copy(name)
        && let Some(found) = lookup.hit::<C, V>(name, copy, "local_hit")?
    {
        return Ok(Ok(found));
    }
    let work = lookup.context.engine().begin()?;
    let outcome = match lookup.glance(&[name]).await?.pop() {
        Some(Glance::Current(entry)) => lookup.hit::<C, V>(name, entry, "hit")?.ok_or(Miss::Unread(0)),
        Some(Glance::Miss(miss)) => Err(miss),
        None => Err(Miss::Unread(0)),
    };
    Ok(outcome.map_err(|miss| (miss, work)))
}

/// What the store has for a reader that neither loads nor waits. With `fail_open`, a failure gives the local copy.
async fn read_once(lookup: Lookup<'_>, name: &str, miss: Miss) -> Result<Option<Entry>> {
    let search = Search::new(lookup, name)?;
    let size = match miss {
        Miss::Seen(view) if view.seen.value.is_some() => return Ok(search.entry_in(&view)),
        Miss::Seen(_) => 0,
        Miss::Unread(size) => size,
    };
    match search.viewer().read(&Seen::nothing(), size).await {
        Ok(view) => Ok(search.entry_in(&view).inspect(|entry| lookup.keep_copy(name, entry))),
        Err(error) => {
            lookup.context.ignore_if_fail_open(name, error).map(|()| search.entry_in(&search.view_without_store()))
        }
    }
}

async fn load_one<C: Codec<V>, V, E, Work: Future<Output = Result<Option<Loaded<V>>, E>>>(
    right: Box<Right>,
    caller: Caller,
    work: impl FnOnce(Lease) -> Work,
) -> Result<Result<Option<V>, E>> {
    let loaded = load::<C, V, E, _>(vec![*right], caller, |lease| work(lease).map_ok(|found| vec![found])).await?;
    Ok(loaded.map(|mut values| values.pop().flatten()))
}

fn required<V, E>(found: Result<Option<V>, E>) -> Result<Result<V, E>> {
    found.transpose().ok_or_else(|| Error::new(ErrorKind::Protocol, "the cache had no value after a load"))
}
