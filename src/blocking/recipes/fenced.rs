use std::time::Duration;

use crate::blocking::bridge::Bridge;
use crate::blocking::{Client, Guard};
use crate::kind::Fenced;
use crate::recipes::{Committed, Value, Writes};
use crate::{Error, Fence, Result};

wrapper!(FencedValue);

impl Client {
    /// A value that refuses a stale fence: see [`crate::Client::fenced`].
    pub fn fenced(&self, key: impl AsRef<str>) -> FencedValue {
        FencedValue { inner: self.inner.fenced(key), bridge: self.bridge.clone() }
    }
}

impl FencedValue {
    options! { recipes::FencedValue:
        keep_for(span: Duration);
        max_bytes(most: usize);
    }

    calls! { FencedValue:
        read<V>(fence: Fence) -> Option<V>;
        peek<V>() -> Option<V>;
    }

    /// Replaces the value, unless it has seen a larger fence.
    ///
    /// # Errors
    ///
    /// As for [the async `write`](crate::recipes::FencedValue::write).
    pub fn write<V: Value>(&self, fence: Fence, value: &V) -> Result<()> {
        let bytes =
            value.to_bytes().map_err(|error| Error::invalid(format!("the value cannot be encoded: {error}")))?;
        let inner = self.inner.clone();
        self.bridge.call(async move { inner.write(fence, &bytes).await })
    }
}

impl<K: Fenced> Guard<K> {
    /// Makes writes to the lock's own Redis, only while this guard holds.
    ///
    /// # Errors
    ///
    /// As for [the async `commit`](crate::Guard::commit).
    pub fn commit(&self, writes: Writes) -> Result<Committed> {
        self.call(async move |guard| guard.commit(writes).await)
    }
}
