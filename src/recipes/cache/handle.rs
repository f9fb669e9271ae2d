//! The handle of a cached value, of a family of values, or of several at once.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::sync::Arc;

use foldhash::fast::RandomState;

use super::change;
use super::context::Context;
use super::loaded::{AnyValue, Codec};
use super::lookup::{Lookup, Wanted};
use super::names::{Tag, Tags, member_name, record_name, user_key};
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::engine::WorkGuard;
use crate::handles::client::Client;

const MAX_KEYS: usize = 10_000;

/// Cached values, from [`Client::cache`]. A value that is missing is loaded once, however many tasks and processes ask for it.
///
/// Make one handle for each family of values, with its options, and take each [`key`](Self::key) from that. It is cheap to clone.
///
/// ```
/// # use std::time::Duration;
/// # async fn render(_: u32) -> std::io::Result<String> { Ok("a page".into()) }
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// # let client = redlatch::Client::in_memory();
/// let products = client.cache("product").keep_for(Duration::from_secs(300)).fail_open();
///
/// let page: String = products.key(42).tags(["seller:7"]).get_or_load(|_lease| render(42)).await??;
///
/// products.key(42).invalidate().await?; // one value
/// client.invalidate_tag("seller:7").await?; // all that have a tag
/// products.clear().await?; // the whole family
/// # Ok(()) }
/// ```
///
/// `Keys` is [`OneKey`] or [`ManyKeys`]. `C` is the [`Codec`], which [`json`](Self::json) changes.
#[must_use = "a handle does nothing until it is read"]
pub struct Cache<Keys = OneKey, C = AnyValue> {
    pub(super) context: Arc<Context>,
    pub(super) tags: Result<Tags>,
    pub(super) keys: Keys,
    codec: PhantomData<fn() -> C>,
}

/// Several cached values, from [`Cache::keys`] or [`Client::cache_many`].
pub type CacheMany<Id = String, C = AnyValue> = Cache<ManyKeys<Id>, C>;

/// The key of a [`Cache`] that is for one value, or for the family of the values under that key.
#[derive(Clone)]
pub struct OneKey {
    pub(super) record_name: Result<String>,
}

/// The keys of a [`Cache`] that is for several values, which its caller knows by ids of the type `Id`.
#[derive(Clone)]
pub struct ManyKeys<Id = String> {
    /// Each id with the name of its record. Each is there once, in the order given.
    pub(super) members: Result<Vec<(Id, String)>>,
}

impl<Id> ManyKeys<Id> {
    fn new(members: impl Iterator<Item = Result<(Id, String)>>) -> Self {
        let distinct = |mut members: Vec<(Id, String)>| {
            let mut seen = HashSet::with_capacity_and_hasher(members.len(), RandomState::default());
            let is_first: Vec<bool> = members.iter().map(|(_, name)| seen.insert(name.as_str())).collect();
            let mut is_first = is_first.into_iter();
            members.retain(|_| is_first.next() == Some(true));
            limits::check_number("the number of different keys", members.len(), 0..=MAX_KEYS).map(|()| members)
        };
        let mut all = Vec::with_capacity(members.size_hint().0.min(MAX_KEYS));
        let collected = members.into_iter().try_for_each(|member| member.map(|member| all.push(member)));
        Self { members: collected.and_then(|()| distinct(all)) }
    }
}

impl Client {
    /// A value that is loaded once when it is missing, however many ask for it. It is also the family of the values whose
    /// [keys](Cache::key) start with this one and a colon. A key is any text of 1 to 1,024 bytes. Not on Redlock.
    pub fn cache(&self, key: impl AsRef<str>) -> Cache {
        self.cache_of(OneKey { record_name: record_name(key.as_ref()) })
    }

    /// Up to 10,000 [cached values](Self::cache), read together. A key that is given twice counts once. Not on Redlock.
    pub fn cache_many(&self, keys: impl IntoIterator<Item = impl AsRef<str>>) -> CacheMany {
        let members = keys.into_iter().map(|key| Ok((key.as_ref().to_owned(), record_name(key.as_ref())?)));
        self.cache_of(ManyKeys::new(members))
    }

    fn cache_of<Keys>(&self, keys: Keys) -> Cache<Keys> {
        Cache { context: Arc::new(Context::new(self)), tags: Ok(Tags::default()), keys, codec: PhantomData }
    }

    /// [Invalidates](Cache::invalidate) every cached value that has this [tag](Cache::tags), with the same promises, in a time
    /// that does not depend on how many they are. The values take memory until they expire.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the tag has over 1,024 bytes, and [those of any request](Client#errors).
    pub fn invalidate_tag<Text: AsRef<str>>(
        &self,
        tag: Text,
    ) -> impl Future<Output = Result<()>> + Send + 'static + use<Text> {
        let (context, tag) = (Context::new(self), Tag::new(tag.as_ref()));
        async move {
            context.records()?;
            let _work = context.engine().begin_finishing()?;
            change::invalidate(&context, tag?.name()).await
        }
    }
}

impl<C> Cache<OneKey, C> {
    /// The value of this family that has the key `<this key>:<id>`. It has this handle's options and tags.
    pub fn key(&self, id: impl Display) -> Self {
        self.member(OneKey { record_name: self.name().and_then(|family| member_name(family, &id)) })
    }

    /// Up to 10,000 [values of this family](Self::key), read together. An id that is given twice counts once.
    pub fn keys<Id: Display>(&self, ids: impl IntoIterator<Item = Id>) -> CacheMany<Id, C> {
        let member = |id: Id| member_name(self.name()?, &id).map(|name| (id, name));
        self.member(ManyKeys::new(ids.into_iter().map(member)))
    }

    fn member<Keys>(&self, keys: Keys) -> Cache<Keys, C> {
        let tags = self.tags.clone().and_then(|mut tags| tags.add(Tag::of_family(self.name()?)).map(|()| tags));
        Cache { context: self.context.clone(), tags, keys, codec: PhantomData }
    }

    pub(super) fn name(&self) -> Result<&str> {
        self.keys.record_name.as_deref().map_err(Error::clone)
    }
}

impl<Keys, C> Cache<Keys, C> {
    /// A handle whose calls take and give a `T`, which is stored as JSON in the same way as a [`Json<T>`](crate::recipes::Json).
    #[cfg(feature = "json")]
    pub fn json<T>(&self) -> Cache<Keys, crate::recipes::Json<T>>
    where
        Keys: Clone,
    {
        self.with_codec()
    }

    pub(super) fn with_codec<Other>(&self) -> Cache<Keys, Other>
    where
        Keys: Clone,
    {
        Cache { context: self.context.clone(), tags: self.tags.clone(), keys: self.keys.clone(), codec: PhantomData }
    }

    /// Checks the options and the tags, and that the client takes new calls.
    pub(super) fn lookup<V>(&self, optional: bool) -> Result<Lookup<'_>>
    where
        C: Codec<V>,
    {
        if !self.context.has_valid_options {
            self.context.options.check()?;
        }
        self.context.records()?;
        let tags = self.tags.as_ref().map_err(Error::clone)?;
        self.context.engine().gate.check_open()?;
        Ok(Lookup { context: &self.context, tags, wanted: Wanted::of::<C, V>(optional) })
    }

    /// Starts a change. It follows a change to the source, so a shutdown that refused it would leave the old value.
    pub(super) fn begin_change(&self) -> Result<WorkGuard> {
        self.context.records()?;
        self.context.engine().begin_finishing()
    }
}

impl<Keys: Clone, C> Clone for Cache<Keys, C> {
    fn clone(&self) -> Self {
        self.with_codec()
    }
}

impl<Keys: fmt::Debug, C> fmt::Debug for Cache<Keys, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Cache");
        fields.field("keys", &self.keys).field("tags", &self.tags).field("options", &self.context.options);
        fields.finish_non_exhaustive()
    }
}

impl fmt::Debug for OneKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.record_name.as_deref().map(user_key).fmt(f)
    }
}

impl<Id> fmt::Debug for ManyKeys<Id> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.members.as_ref().map(Vec::len).fmt(f)
    }
}
