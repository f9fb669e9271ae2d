//! Cache fill: one load for any number of readers, in any number of processes.
//!
//! A read tries [the quick ways](lookup) first. If they have no current value, it becomes a [`Fill`], which
//! [searches](search) the store under the key's lock, and may end in a [`Load`](load::Load).

mod change;
mod copies;
#[cfg(feature = "cli")]
mod describe;
mod fill;
mod load;
mod local_loads;
mod lookup;
mod many;
mod options;
mod outages;
mod readers;
mod search;
mod setters;
mod state;
mod unsent;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, TryFutureExt};
use tokio::task::coop::consume_budget;
use tracing::Instrument;

use self::fill::{Fill, Next};
use self::load::Load;
use self::lookup::{Terms, Wanted, decode, record_name, user_key};
pub use self::many::CacheMany;
use self::options::Options;
use self::setters::setters;
use self::state::ClientState;
use super::value::{self, Value};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::telemetry;
use crate::engine::WorkGuard;
use crate::handles::client::Client;
use crate::handles::lease::Lease;

/// One cached value, from [`Client::cache`].
///
/// How long a value is fresh, and then kept, is settled by the handle that loads it. Most pages want these options:
///
/// ```
/// # use std::time::Duration;
/// # async fn render(_: u32) -> std::io::Result<String> { Ok("a page".into()) }
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let client = redlatch::Client::in_memory();
/// let page: String = client
///     .cache("product:42")
///     .keep_for(Duration::from_secs(300))
///     .local_for(Duration::from_secs(5)) // most hits need no request
///     .fail_open() // the page is served while Redis is away
///     .stale_if_error(Duration::from_secs(3600)) // and while the database is
///     .load_timeout(Duration::from_secs(10))
///     .fail_for(Duration::from_secs(1))
///     .get_or_spawn(|_lease| render(42)) // the load finishes even if this caller gives up
///     .await??;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "a handle does nothing until it is read"]
pub struct Cache {
    client: Client,
    state: Arc<ClientState>,
    /// That of its record.
    name: Result<Arc<str>>,
    options: Options,
}

/// Where a read stands once it has no more to wait for.
enum Found<V> {
    Answer(Option<V>),
    /// A shutdown waits for the load while the guard is kept.
    MustLoad(Box<Load>, WorkGuard),
}

impl Client {
    /// A value that is loaded once when it is missing, however many ask for it.
    /// The key is any text of 1 to 1,024 bytes. Not on Redlock.
    pub fn cache(&self, key: impl AsRef<str>) -> Cache {
        let (state, name) = (ClientState::of(self), record_name(key.as_ref()));
        Cache { client: self.clone(), state, name, options: Options::default() }
    }
}

impl Cache {
    setters!();

    /// The cached value. If there is none, one caller runs `load`, and the rest
    /// wait and get its value together.
    ///
    /// If the load fails, panics or is cancelled, or its process dies, the newest waiting
    /// caller takes over; errors are not cached. A load that finishes returns its
    /// value even if Redis does not store it. A load must not read its own key.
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
    /// [`load_timeout`](Self::load_timeout); [`LoadFailed`](ErrorKind::LoadFailed) during [`fail_for`](Self::fail_for);
    /// [`Overloaded`](ErrorKind::Overloaded) beyond [`max_waiters`](Self::max_waiters);
    /// [`Conflict`](ErrorKind::Conflict) if the stored value does not decode;
    /// [`InvalidInput`](ErrorKind::InvalidInput) if the loaded one is too large or does not encode; or one
    /// of [those of any request](crate::Client#errors).
    pub async fn get_or_load<V: Value, E, Load: Future<Output = Result<V, E>>>(
        &self,
        load: impl FnOnce(Lease) -> Load,
    ) -> Result<Result<V, E>> {
        required(self.read_or_load(false, |lease| load(lease).map_ok(Some)).await?)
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
    pub async fn get_or_load_optional<V: Value, E, Load: Future<Output = Result<Option<V>, E>>>(
        &self,
        load: impl FnOnce(Lease) -> Load,
    ) -> Result<Result<Option<V>, E>> {
        self.read_or_load(true, load).await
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
    pub async fn get_or_spawn<V, E, Load>(
        &self,
        load: impl FnOnce(Lease) -> Load + Send + 'static,
    ) -> Result<Result<V, E>>
    where
        V: Value + Send + 'static,
        E: Send + 'static,
        Load: Future<Output = Result<V, E>> + Send + 'static,
    {
        let (right, work) = match self.find(false).await? {
            Found::Answer(found) => return required(Ok(found)),
            Found::MustLoad(right, work) => (right, work),
        };
        let meanwhile = right.served_meanwhile().map(|answer| right.fill.deliver(answer));
        let loading = right.run(|lease| load(lease).map_ok(Some), meanwhile.is_none()).inspect(|_| drop(work));
        let loading = tokio::spawn(loading.in_current_span());
        match meanwhile {
            Some(found) => required(Ok(found?)),
            None => match loading.await.map_err(|ended| ended.try_into_panic()) {
                Ok(loaded) => required(loaded?),
                Err(Ok(panic)) => std::panic::resume_unwind(panic),
                Err(Err(_)) => Err(Error::closed()),
            },
        }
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
    pub async fn get<V: Value>(&self) -> Result<Option<V>> {
        let (terms, (name, _work)) = (self.terms::<V>(true), self.begin()?);
        if let Some(found) = quick_hit(terms, name).await? {
            return Ok(found);
        }
        let entry = Box::pin(terms.read(name)).await?.filter(|entry| self.options.is_within_stale_for(entry));
        telemetry::cache_read(entry.as_ref().map_or("miss", |entry| if entry.is_fresh() { "hit" } else { "stale" }));
        entry.map_or(Ok(None), |entry| decode(name, entry))
    }

    /// Replaces the value. No read that starts after this has returned gets an older one. A load that is under way is
    /// given 100 ms, and is then overtaken as by [`invalidate`](Self::invalidate).
    ///
    /// If Redis is out of reach, or this is cancelled, the key is invalidated later, as there.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) if the value is too large or does not encode, and [those of any
    /// request](crate::Client#errors).
    pub fn set<V: Value>(&self, value: &V) -> impl Future<Output = Result<()>> + Send + 'static + use<V> {
        self.clone().set_encoded(self.options.check().and_then(|()| value::encode(value, self.options.max_bytes)))
    }

    fn set_encoded(self, body: Result<bytes::Bytes>) -> BoxFuture<'static, Result<()>> {
        let set = async move {
            // Like an invalidation, this follows a change to the source, so to refuse it would leave the old value.
            let engine = self.client.engine();
            let _work = engine.begin_finishing()?;
            let set = async {
                let (name, _work) = self.begin()?;
                change::set(self.terms::<()>(true), name, body?).await
            };
            engine.gate.admit(set).await
        };
        set.boxed()
    }

    /// Removes the value, fresh or stale, and keeps a load that is under way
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
        let (terms, name) = (self.terms::<()>(true), self.name.as_ref().map_err(Error::clone)?);
        terms.check_store()?;
        let _work = terms.engine.begin_finishing()?;
        change::invalidate(terms, name).await
    }

    fn terms<V: Value>(&self, optional: bool) -> Terms<'_> {
        Terms {
            engine: self.client.engine(),
            state: &self.state,
            options: &self.options,
            wanted: Wanted::of::<V>(optional),
        }
    }

    /// Checks the key and the options, and gives the name of the record.
    fn begin(&self) -> Result<(&Arc<str>, WorkGuard)> {
        self.options.check()?;
        let name = self.name.as_ref().map_err(Error::clone)?;
        self.terms::<()>(true).check_store()?;
        Ok((name, self.client.engine().begin()?))
    }

    async fn find<V: Value>(&self, optional: bool) -> Result<Found<V>> {
        let (terms, (name, work)) = (self.terms::<V>(optional), self.begin()?);
        if let Some(found) = quick_hit(terms, name).await? {
            return Ok(Found::Answer(found));
        }
        let fill = Fill::new(&self.client, terms, name)?;
        let answer = match fill.next().await? {
            Next::Load(right) => return Ok(Found::MustLoad(right, work)),
            Next::Return(answer) => answer,
            Next::TimeUp(last) => fill.after_time_up(last)?,
        };
        fill.deliver(answer).map(Found::Answer)
    }

    async fn read_or_load<V: Value, E, Load: Future<Output = Result<Option<V>, E>>>(
        &self,
        optional: bool,
        load: impl FnOnce(Lease) -> Load,
    ) -> Result<Result<Option<V>, E>> {
        let (right, _work) = match self.find(optional).await? {
            Found::Answer(found) => return Ok(Ok(found)),
            Found::MustLoad(right, work) => (right, work),
        };
        Box::pin(right.run(load, true)).await
    }
}

async fn quick_hit<V: Value>(terms: Terms<'_>, name: &Arc<str>) -> Result<Option<Option<V>>> {
    // A task whose reads are all local would otherwise never let another run.
    consume_budget().await;
    if let Some(found) = terms.hit(name, terms.copy(name), "local_hit")? {
        return Ok(Some(found));
    }
    terms.hit(name, terms.peek(name).await, "hit")
}

fn required<V, E>(found: Result<Option<V>, E>) -> Result<Result<V, E>> {
    found.transpose().ok_or_else(|| Error::new(ErrorKind::Protocol, "the cache had no value after a load"))
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = self.name.as_ref().map(|name| user_key(name));
        f.debug_struct("Cache").field("key", &key).field("options", &self.options).finish_non_exhaustive()
    }
}
