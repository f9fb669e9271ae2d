use std::collections::HashMap;
use std::time::Duration;

use crate::Result;
use crate::blocking::bridge::Bridge;
use crate::blocking::{Client, Lease};
use crate::recipes::Value;

wrapper!(Cache, CacheMany);

macro_rules! cache_options {
    () => {
        options! { recipes::Cache:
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
            ttl(ttl: Duration);
        }
    };
}

impl Client {
    /// A value that is loaded once when it is missing: see [`crate::Client::cache`].
    pub fn cache(&self, key: impl AsRef<str>) -> Cache {
        Cache { inner: self.inner.cache(key), bridge: self.bridge.clone() }
    }

    /// Several cached values, read together: see [`crate::Client::cache_many`].
    pub fn cache_many(&self, keys: impl IntoIterator<Item = impl AsRef<str>>) -> CacheMany {
        CacheMany { inner: self.inner.cache_many(keys), bridge: self.bridge.clone() }
    }
}

impl Cache {
    cache_options!();

    calls! { Cache:
        get<V>() -> Option<V>;
        invalidate() -> ();
    }

    /// The cached value. If there is none, one caller runs `load`, and the rest get its value.
    ///
    /// # Errors
    ///
    /// As for [the async `get_or_load`](crate::recipes::Cache::get_or_load).
    pub fn get_or_load<V: Value + Send + 'static, E>(
        &self,
        load: impl FnOnce(Lease) -> Result<V, E>,
    ) -> Result<Result<V, E>> {
        let inner = self.inner.clone();
        self.bridge.call_under_lease(load, async move |load| inner.get_or_load(move |lease| load.call(lease)).await)
    }

    /// The same, for a load that may find nothing.
    ///
    /// # Errors
    ///
    /// As for [the async `get_or_load`](crate::recipes::Cache::get_or_load).
    pub fn get_or_load_optional<V: Value + Send + 'static, E>(
        &self,
        load: impl FnOnce(Lease) -> Result<Option<V>, E>,
    ) -> Result<Result<Option<V>, E>> {
        let inner = self.inner.clone();
        self.bridge
            .call_under_lease(load, async move |load| inner.get_or_load_optional(move |lease| load.call(lease)).await)
    }

    /// Replaces the value.
    ///
    /// # Errors
    ///
    /// As for [the async `set`](crate::recipes::Cache::set).
    pub fn set<V: Value>(&self, value: &V) -> Result<()> {
        self.bridge.call(self.inner.set(value))
    }
}

impl CacheMany {
    cache_options!();

    calls! { CacheMany: invalidate() -> (); }

    /// The values by their keys. `load` is given the keys that have none, and that nobody else is loading.
    ///
    /// # Errors
    ///
    /// As for [the async `get_or_load`](crate::recipes::CacheMany::get_or_load).
    pub fn get_or_load<V: Value + Send + 'static, E>(
        &self,
        load: impl FnMut(Vec<String>) -> Result<HashMap<String, V>, E>,
    ) -> Result<Result<HashMap<String, V>, E>> {
        let inner = self.inner.clone();
        self.bridge.call_with(load, async move |load| inner.get_or_load(move |keys| load.call(keys)).await)
    }
}
