use std::time::Duration;

use super::bridge::Bridge;
use super::client::Client;
use crate::Result;

/// Settings for a blocking [`Client`]. A bad one is reported when it connects.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    inner: crate::Builder,
}

impl Builder {
    options! { Builder:
        prefix(prefix: impl AsRef<str>);
        ttl(ttl: Duration);
        request_timeout(timeout: Duration);
        outage_limit(limit: Duration);
        waiter_lease(lease: Duration);
        local_cache_bytes(bytes: usize);
        warn_after_wait(wait: Duration);
        warn_after_hold(hold: Duration);
        min_replicas(replicas: u32);
        restart_grace(grace: Duration);
        allow_eviction(allow: bool);
        polling_only(polling_only: bool);
        messages_url(url: impl Into<String>);
        #[cfg(feature = "tls")]
        tls(tls: crate::Tls);
    }

    /// See [`crate::Builder::credentials`]. The provider runs on the client's thread, so it must not block.
    pub fn credentials<Fetch, E>(
        self,
        provider: impl Fn(crate::CredentialsRequest) -> Fetch + Send + Sync + 'static,
    ) -> Self
    where
        Fetch: Future<Output = Result<crate::Credentials, E>> + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.inner.credentials(provider).into()
    }

    /// Connects, and fails if Redis cannot be reached within the request timeout.
    ///
    /// # Errors
    ///
    /// As for [the async `connect`](crate::Builder::connect).
    pub fn connect(self) -> Result<Client> {
        let client = self.connect_lazy()?;
        client.call(crate::Client::reach)?;
        Ok(client)
    }

    /// Checks the settings and returns at once. Calls connect as they need to.
    ///
    /// # Errors
    ///
    /// As for [the async `connect_lazy`](crate::Builder::connect_lazy).
    pub fn connect_lazy(self) -> Result<Client> {
        let (inner, runtime) = self.inner.own_thread(true).start()?;
        Ok(Client { inner, bridge: Bridge(runtime) })
    }
}

/// The same settings, except that a blocking client always has its own thread.
impl From<crate::Builder> for Builder {
    fn from(inner: crate::Builder) -> Self {
        Self { inner }
    }
}
