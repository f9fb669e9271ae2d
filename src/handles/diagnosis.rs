//! What the command asks of the library. It is no part of the stable API.

use futures_util::stream::BoxStream;

use super::client::Client;
pub use crate::base::duration;
use crate::base::error::Result;
pub use crate::store::redis::{Diagnosis, Discovered, Facts};

impl Client {
    /// Examines every master. It writes nothing, so cancelling it has no effect.
    #[doc(hidden)]
    pub async fn diagnose(&self) -> Vec<Diagnosis> {
        self.engine().store.diagnose().await
    }

    /// The locks and records whose names match a glob pattern. Each page is one SCAN, which is sent when it is polled.
    #[doc(hidden)]
    pub fn discover(&self, pattern: &str) -> BoxStream<'static, Result<Vec<Discovered>>> {
        self.engine().store.discover(&self.engine().settings.prefix, pattern)
    }
}
