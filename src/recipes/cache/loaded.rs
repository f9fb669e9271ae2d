//! What a load may give, and how a handle turns values into bytes.

use std::time::Duration;

use bytes::Bytes;

use super::names::{Tags, add_tags};
use crate::base::error::Result;
use crate::recipes::value::{BoxError, Value};

/// A loaded value, with terms of its own. A load may give this in place of the value, and its caller still gets the value alone.
///
/// ```
/// use redlatch::recipes::Loaded;
/// use std::time::Duration;
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// # let client = redlatch::Client::in_memory();
/// let load = async |_lease| {
///     let (page, seller) = ("A kettle".to_string(), 7);
///     anyhow::Ok(Loaded::new(page).keep_for(Duration::from_secs(30)).tags([format!("seller:{seller}")]))
/// };
/// let page: String = client.cache("product").key(42).get_or_load(load).await??;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Loaded<V> {
    pub(super) value: V,
    pub(super) is_stored: bool,
    pub(super) keep_for: Option<Duration>,
    pub(super) tags: Result<Tags>,
}

impl<V> Loaded<V> {
    /// A value that is kept as its handle says.
    pub fn new(value: V) -> Self {
        Self { value, is_stored: true, keep_for: None, tags: Ok(Tags::default()) }
    }

    /// A value that is not kept, such as a partial page. The readers in this client that wait for the load still get it.
    pub fn unstored(value: V) -> Self {
        Self { is_stored: false, ..Self::new(value) }
    }

    /// How long this value is fresh, in place of the handle's [`keep_for`](super::Cache::keep_for).
    pub fn keep_for(self, span: Duration) -> Self {
        Self { keep_for: Some(span), ..self }
    }

    /// Adds to the handle's [`tags`](super::Cache::tags).
    ///
    /// A hit on this value takes a second round trip, to check them. If no cached value has had one of the tags, nothing shows
    /// whether it was invalidated during the load. The value is then not kept, and the next one is.
    pub fn tags(mut self, tags: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        add_tags(&mut self.tags, tags);
        self
    }
}

/// How a [`Cache`](super::Cache) turns values of the type `V` into bytes.
#[diagnostic::on_unimplemented(
    message = "this cache cannot keep a `{V}`",
    note = "for a serde type, call `.json::<T>()` on the handle, with the feature `json`; otherwise implement `Value`"
)]
pub trait Codec<V>: sealed::Sealed {
    #[doc(hidden)]
    fn encode(value: &V) -> Result<Bytes, BoxError>;

    #[doc(hidden)]
    fn decode(bytes: Bytes) -> Result<V, BoxError>;
}

/// What a load may give to a cache with the [`Codec`] `C`: a value, or a [`Loaded`] value.
#[diagnostic::on_unimplemented(
    message = "a load of this cache cannot give a `{Self}`",
    note = "for a serde type, call `.json::<T>()` on the handle, with the feature `json`; otherwise implement `Value`"
)]
pub trait LoadOutput<C> {
    /// What the caller gets.
    type Value;

    #[doc(hidden)]
    fn into_loaded(self) -> Loaded<Self::Value>;
}

mod sealed {
    pub trait Sealed {}
}

/// The [`Codec`] of a handle that takes any [`Value`].
#[derive(Debug)]
pub enum AnyValue {}

impl sealed::Sealed for AnyValue {}

impl<V: Value> Codec<V> for AnyValue {
    fn encode(value: &V) -> Result<Bytes, BoxError> {
        value.to_bytes()
    }

    fn decode(bytes: Bytes) -> Result<V, BoxError> {
        V::from_bytes(bytes)
    }
}

impl<V: Value> LoadOutput<AnyValue> for V {
    type Value = V;

    fn into_loaded(self) -> Loaded<V> {
        Loaded::new(self)
    }
}

impl<V: Value> LoadOutput<AnyValue> for Loaded<V> {
    type Value = V;

    fn into_loaded(self) -> Self {
        self
    }
}

#[cfg(feature = "json")]
mod json {
    use serde::Serialize;
    use serde::de::DeserializeOwned;

    use super::*;
    use crate::recipes::value::{Json, to_json};

    impl<T> sealed::Sealed for Json<T> {}

    impl<T: Serialize + DeserializeOwned> Codec<T> for Json<T> {
        fn encode(value: &T) -> Result<Bytes, BoxError> {
            to_json(value)
        }

        fn decode(bytes: Bytes) -> Result<T, BoxError> {
            Self::from_bytes(bytes).map(|json| json.0)
        }
    }

    impl<T> LoadOutput<Json<T>> for T {
        type Value = T;

        fn into_loaded(self) -> Loaded<T> {
            Loaded::new(self)
        }
    }

    impl<T> LoadOutput<Json<T>> for Loaded<T> {
        type Value = T;

        fn into_loaded(self) -> Self {
            self
        }
    }
}
