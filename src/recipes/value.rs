//! What recipes can store, and how much of it.

use bytes::Bytes;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::limits;

/// Any error.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A value that a recipe can keep in Redis.
///
/// Bytes and text are stored as they are. With the feature `json`, `Json<T>`
/// stores any serde type. Implement this for another encoding.
pub trait Value: Sized {
    /// The bytes to store.
    ///
    /// # Errors
    ///
    /// Recipes report an error as [`InvalidInput`](ErrorKind::InvalidInput), with its message.
    fn to_bytes(&self) -> Result<Bytes, BoxError>;

    /// The value that [`to_bytes`](Self::to_bytes) made these bytes of.
    ///
    /// # Errors
    ///
    /// Recipes report an error as [`Conflict`](ErrorKind::Conflict), with its message.
    fn from_bytes(bytes: Bytes) -> Result<Self, BoxError>;
}

impl Value for Bytes {
    fn to_bytes(&self) -> Result<Bytes, BoxError> {
        Ok(self.clone())
    }

    fn from_bytes(bytes: Bytes) -> Result<Self, BoxError> {
        Ok(bytes)
    }
}

impl Value for Vec<u8> {
    fn to_bytes(&self) -> Result<Bytes, BoxError> {
        Ok(Bytes::copy_from_slice(self))
    }

    fn from_bytes(bytes: Bytes) -> Result<Self, BoxError> {
        Ok(bytes.into())
    }
}

impl Value for String {
    fn to_bytes(&self) -> Result<Bytes, BoxError> {
        Ok(Bytes::copy_from_slice(self.as_bytes()))
    }

    fn from_bytes(bytes: Bytes) -> Result<Self, BoxError> {
        // Not the whole error, which holds the bytes and would print them.
        Ok(Self::from_utf8(bytes.into()).map_err(|error| error.utf8_error())?)
    }
}

/// For work that has no result to replay.
impl Value for () {
    fn to_bytes(&self) -> Result<Bytes, BoxError> {
        Ok(Bytes::new())
    }

    fn from_bytes(_: Bytes) -> Result<Self, BoxError> {
        Ok(())
    }
}

/// Any serde type, stored as JSON.
///
/// A value that could not be read back is refused. JSON has no NaN or infinity, so an `f64`
/// that is one is refused, and an `Option<f64>` comes back as `None`.
#[cfg(feature = "json")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Json<T>(pub T);

#[cfg(feature = "json")]
impl<T: serde::Serialize + serde::de::DeserializeOwned> Value for Json<T> {
    fn to_bytes(&self) -> Result<Bytes, BoxError> {
        to_json(&self.0)
    }

    fn from_bytes(bytes: Bytes) -> Result<Self, BoxError> {
        Ok(Self(serde_json::from_slice(&bytes)?))
    }
}

#[cfg(feature = "json")]
pub(super) fn to_json<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> Result<Bytes, BoxError> {
    let json = serde_json::to_vec(value)?;
    // serde_json writes some values that it cannot read, such as NaN, which becomes null.
    serde_json::from_slice::<T>(&json).map_err(|error| format!("its JSON could not be read back: {error}"))?;
    Ok(json.into())
}

pub(super) const DEFAULT_MAX_BYTES: usize = 16 << 20;
/// Half of the most that Redis takes in one argument.
pub(super) const LARGEST_MAX_BYTES: usize = 256 << 20;

pub(super) fn check_max_bytes(what: &str, most: usize) -> Result<()> {
    limits::check_number(what, most, 0..=LARGEST_MAX_BYTES)
}

pub(super) fn check_size(what: &str, size: usize, most: usize) -> Result<()> {
    if size > most {
        return Err(Error::invalid(format!("{what} is {size} bytes, and max_bytes is {most}")));
    }
    Ok(())
}

pub(super) fn encode(value: &impl Value, most: usize) -> Result<Bytes> {
    let bytes = value.to_bytes().map_err(unencodable)?;
    check_size("the value", bytes.len(), most)?;
    Ok(bytes)
}

pub(super) fn decode<V: Value>(key: &str, bytes: Bytes) -> Result<V> {
    V::from_bytes(bytes).map_err(|error| undecodable::<V>(key, &error))
}

pub(super) fn unencodable(error: BoxError) -> Error {
    Error::invalid(format!("the value cannot be encoded: {error}"))
}

pub(super) fn undecodable<V>(key: &str, error: &BoxError) -> Error {
    let wanted = std::any::type_name::<V>();
    Error::new(ErrorKind::Conflict, format!("the value stored for {key:?} is not a {wanted}: {error}"))
}
