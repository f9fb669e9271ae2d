//! A request that the tower layer has recorded, as seen from outside the layer.

use bytes::Bytes;

use super::{Idempotent, Recorded};
use crate::base::error::{Error, Result};
use crate::handles::client::Client;

/// The record of one request to the tower layer, from [`Client::http_submission`].
#[derive(Clone, Debug)]
#[must_use = "a handle does nothing until it is called"]
pub struct HttpSubmission(Result<Idempotent>);

impl Client {
    /// The record that the tower layer keeps under a scoped key. That is what the layer gives its handler as a `ScopedKey`,
    /// and not the request's own `Idempotency-Key`.
    pub fn http_submission(&self, scoped_key: impl AsRef<str>) -> HttpSubmission {
        let key = scoped_key.as_ref().trim().to_ascii_lowercase();
        HttpSubmission(match key.len() == 64 && key.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            true => Ok(Idempotent::new(self, "http", &key)),
            false => {
                Err(Error::invalid("a scoped key is 64 hexadecimal digits, and is not the Idempotency-Key itself"))
            }
        })
    }
}

impl HttpSubmission {
    /// As [`Idempotent::lookup`]. The result is the response as it is stored: the status, a line for each header, an empty
    /// line and the body.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the key is no scoped key, and
    /// [those of any request](crate::Client#errors).
    pub async fn lookup(&self) -> Result<Option<Recorded<Bytes>>> {
        self.0.clone()?.lookup().await
    }

    /// As [`Idempotent::forget`].
    ///
    /// # Errors
    ///
    /// As there, and [`InvalidInput`](crate::ErrorKind::InvalidInput) if the key is no scoped key.
    pub async fn forget(&self) -> Result<bool> {
        self.0.clone()?.forget().await
    }
}
