//! The settings of one client that the engine and the recipes go by.

use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) prefix: Arc<str>,
    pub(crate) ttl: Duration,
    pub(crate) request_timeout: Duration,
    pub(crate) outage_limit: Duration,
    pub(crate) waiter_lease: Duration,
    pub(crate) local_cache_bytes: usize,
    pub(crate) warn_after_wait: Duration,
    pub(crate) warn_after_hold: Duration,
}
