//! A login that is fetched for each connection, and not written in the URL.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use tokio::time::Instant;

use crate::base::error::{Error, Result};

/// A password or a token, as a [provider](crate::Builder::credentials) gives it.
#[derive(Clone)]
#[must_use]
pub struct Credentials {
    pub(super) username: Option<String>,
    pub(super) password: String,
    pub(super) expiry: Option<Instant>,
}

impl Credentials {
    /// The password of the URL's user, or of Redis's default user if the URL has none.
    pub fn new(password: impl Into<String>) -> Self {
        Self { username: None, password: password.into(), expiry: None }
    }

    /// The user to log in as, in place of the URL's.
    pub fn username(mut self, username: impl Into<String>) -> Self {
        self.username = Some(username.into());
        self
    }

    /// How long they last from now. A clone that is given later has only the rest of that time. When a connection has used
    /// two thirds of what was left, the provider is asked again, and it logs in again without closing.
    /// By default they do not expire.
    pub fn expires_in(mut self, lifetime: Duration) -> Self {
        self.expiry = Instant::now().checked_add(lifetime);
        self
    }

    pub(super) fn time_left(&self) -> Option<Duration> {
        self.expiry.map(|expiry| expiry.saturating_duration_since(Instant::now()))
    }
}

/// What a [provider](crate::Builder::credentials) is asked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CredentialsRequest {
    /// The address of the server that the login is for.
    pub server: String,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("Credentials");
        shown.field("username", &self.username).field("expires_in", &self.time_left()).finish_non_exhaustive()
    }
}

pub(crate) type ProviderError = Box<dyn std::error::Error + Send + Sync>;
type Fetch = dyn Fn(CredentialsRequest) -> BoxFuture<'static, Result<Credentials, ProviderError>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Provider(pub(crate) Arc<Fetch>);

impl Provider {
    /// A failure counts as an outage, so that calls ride it out. A panic must not end the connection's task.
    pub(super) async fn fetch(&self, server: &str) -> Result<Credentials> {
        let fetched = AssertUnwindSafe(async { (self.0)(CredentialsRequest { server: server.into() }).await })
            .catch_unwind()
            .await;
        let fetched = fetched.unwrap_or_else(|_| Err("it panicked".into()));
        fetched.map_err(|why| Error::unavailable(format!("the provider of credentials for {server} failed: {why}")))
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Provider")
    }
}
