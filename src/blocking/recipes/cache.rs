use std::collections::HashMap;
use std::fmt::{self, Display};
use std::hash::Hash;
use std::time::Duration;

use crate::Result;
use crate::blocking::bridge::Bridge;
use crate::blocking::{Client, Lease};
use crate::recipes::{AnyValue, Codec, LoadOutput, ManyKeys, OneKey};

/// The blocking form of [`crate::recipes::Cache`].
#[must_use = "a handle does nothing until it is called"]
pub struct Cache<Keys = OneKey, C = AnyValue> {
    inner: crate::recipes::Cache<Keys, C>,
    bridge: Bridge,
}

/// The blocking form of [`crate::recipes::CacheMany`].
pub type CacheMany<Id = String, C = AnyValue> = Cache<ManyKeys<Id>, C>;

impl Client {
    /// See [the async `cache`](crate::Client::cache).
    pub fn cache(&self, key: impl AsRef<str>) -> Cache {
        Cache { inner: self.inner.cache(key), bridge: self.bridge.clone() }
    }

    /// See [the async `cache_many`](crate::Client::cache_many).
    pub fn cache_many(&self, keys: impl IntoIterator<Item = impl AsRef<str>>) -> CacheMany {
        Cache { inner: self.inner.cache_many(keys), bridge: self.bridge.clone() }
    }

    /// See [the async `invalidate_tag`](crate::Client::invalidate_tag).
    ///
    /// # Errors
    ///
    /// As there.
    pub fn invalidate_tag(&self, tag: impl AsRef<str>) -> Result<()> {
        self.bridge.call(self.inner.invalidate_tag(tag))
    }
}

impl<Keys, C> Cache<Keys, C> {
    options! { recipes::Cache:
        version(version: u32);
        keep_for(span: Duration);
        keep_missing_for(span: Duration);
        jitter(share: f64);
        local_for(span: Duration);
        stale_for(span: Duration);
        stale_if_error(span: Duration);
        refresh_ahead(share: f64);
        fail_open();
        fail_for(span: Duration);
        load_timeout(limit: Duration);
        max_wait(wait: Duration);
        max_waiters(most: usize);
        max_bytes(most: usize);
        lock_ttl(ttl: Duration);
        tags(tags: impl IntoIterator<Item = impl AsRef<str>>);
    }

    /// See [the async `json`](crate::recipes::Cache::json).
    #[cfg(feature = "json")]
    pub fn json<T>(&self) -> Cache<Keys, crate::recipes::Json<T>>
    where
        Keys: Clone,
    {
        Cache { inner: self.inner.json(), bridge: self.bridge.clone() }
    }
}

impl<C: 'static> Cache<OneKey, C> {
    calls! { Cache:
        invalidate() -> ();
        clear() -> ();
    }

    /// See [the async `key`](crate::recipes::Cache::key).
    pub fn key(&self, id: impl Display) -> Self {
        Cache { inner: self.inner.key(id), bridge: self.bridge.clone() }
    }

    /// See [the async `keys`](crate::recipes::Cache::keys).
    pub fn keys<Id: Display>(&self, ids: impl IntoIterator<Item = Id>) -> CacheMany<Id, C> {
        Cache { inner: self.inner.keys(ids), bridge: self.bridge.clone() }
    }

    /// See [the async `get`](crate::recipes::Cache::get).
    ///
    /// # Errors
    ///
    /// As there.
    pub fn get<V: Send + 'static>(&self) -> Result<Option<V>>
    where
        C: Codec<V>,
    {
        let inner = self.inner.clone();
        self.bridge.call(async move { inner.get().await })
    }

    /// The cached value. If there is none, one caller runs `load`, on its own thread, and the rest wait and get its value.
    ///
    /// # Errors
    ///
    /// As for [the async `get_or_load`](crate::recipes::Cache::get_or_load).
    pub fn get_or_load<Output, E>(
        &self,
        load: impl FnOnce(Lease) -> Result<Output, E>,
    ) -> Result<Result<Output::Value, E>>
    where
        Output: LoadOutput<C, Value: Send> + Send + 'static,
        C: Codec<Output::Value>,
    {
        let inner = self.inner.clone();
        self.bridge.call_under_lease(load, async move |load| inner.get_or_load(move |lease| load.call(lease)).await)
    }

    /// Like [`get_or_load`](Self::get_or_load), for a load that may find nothing.
    ///
    /// # Errors
    ///
    /// As for [the async `get_or_load`](crate::recipes::Cache::get_or_load).
    pub fn get_or_load_optional<Output, E>(
        &self,
        load: impl FnOnce(Lease) -> Result<Option<Output>, E>,
    ) -> Result<Result<Option<Output::Value>, E>>
    where
        Output: LoadOutput<C, Value: Send> + Send + 'static,
        C: Codec<Output::Value>,
    {
        let inner = self.inner.clone();
        self.bridge
            .call_under_lease(load, async move |load| inner.get_or_load_optional(move |lease| load.call(lease)).await)
    }

    /// Replaces the value.
    ///
    /// # Errors
    ///
    /// As for [the async `set`](crate::recipes::Cache::set).
    pub fn set<V>(&self, value: &V) -> Result<()>
    where
        C: Codec<V>,
    {
        self.bridge.call(self.inner.set(value))
    }
}

impl<Id: Clone + Eq + Hash + Send + Sync + 'static, C: 'static> Cache<ManyKeys<Id>, C> {
    calls! { Cache: invalidate() -> (); }

    /// The values by their ids. `load` is given the ids that have none and that nobody else is loading.
    ///
    /// # Errors
    ///
    /// As for [the async `get_or_load`](crate::recipes::Cache::get_or_load).
    pub fn get_or_load<Output, E>(
        &self,
        load: impl FnMut(Vec<Id>) -> Result<HashMap<Id, Output>, E>,
    ) -> Result<Result<HashMap<Id, Output::Value>, E>>
    where
        Output: LoadOutput<C, Value: Send> + Send + 'static,
        C: Codec<Output::Value>,
    {
        let inner = self.inner.clone();
        self.bridge.call_with(load, async move |load| inner.get_or_load(move |ids| load.call(ids)).await)
    }
}

impl<Keys: Clone, C> Clone for Cache<Keys, C> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), bridge: self.bridge.clone() }
    }
}

impl<Keys: fmt::Debug, C> fmt::Debug for Cache<Keys, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
