//! What the command shows of a cached value. It is no part of the stable API.

use std::time::Duration;

use super::Cache;
use crate::base::error::Result;
use crate::recipes::handle::RecordHandle;
use crate::store::{Record, RecordKey};

impl Cache {
    /// The size of the value, which is `None` for a key that is cached as missing, and for how long it stays fresh.
    #[doc(hidden)]
    #[allow(clippy::missing_errors_doc)]
    pub async fn describe(&self) -> Result<Option<(Option<usize>, Duration)>> {
        let (name, _work) = self.begin()?;
        let engine = self.client.engine();
        let key = RecordKey::new(&engine.settings.prefix, name.clone());
        let snapshot = RecordHandle::of(engine, key).read().await?.snapshot;
        let Some(Record::Cached { value, fresh_until_ms }) = snapshot.record else {
            return Ok(None);
        };
        Ok(Some((
            value.map(|value| value.len()),
            Duration::from_millis(fresh_until_ms.saturating_sub(snapshot.now_ms)),
        )))
    }
}
