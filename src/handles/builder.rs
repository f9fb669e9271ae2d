use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::FutureExt;
use tokio::runtime::Handle;

use super::client::Client;
use super::config::Config;
use crate::base::backoff::Random;
use crate::base::error::Result;
use crate::base::{limits, runtime};
use crate::engine::{self, standby};
use crate::store::{self, Certificates, ClientId, ConnectOptions, Credentials, Provider, ProviderError, Target};

const DEFAULT_PREFIX: &str = "lock:";
const DEFAULT_TTL: Duration = Duration::from_secs(30);
const DEFAULT_REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const DEFAULT_OUTAGE_LIMIT: Duration = Duration::from_secs(30);
const DEFAULT_WAITER_LEASE: Duration = Duration::from_secs(3);
const DEFAULT_LOCAL_CACHE_BYTES: usize = 64 << 20;
const DEFAULT_WARN_AFTER_WAIT: Duration = Duration::from_secs(30);
const DEFAULT_WARN_AFTER_HOLD: Duration = Duration::from_secs(300);

/// Settings for a [`Client`]. A bad one is reported when it connects.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    target: Target,
    /// The settings that are plain data. Its target and its files have been read into the other fields.
    config: Config,
    certificates: Certificates,
    credentials: Option<Provider>,
}

impl Builder {
    pub(super) fn new(target: Target, config: Config) -> Self {
        Self { target, config, certificates: Certificates::default(), credentials: None }
    }

    /// What every key starts with. The default, `lock:`, keeps the lock
    /// `stock:42` apart from the data at `stock:42`. Use `""` to share locks
    /// with other libraries. At most 1,024 bytes; its first `{`, if any, must be
    /// closed and not empty.
    pub fn prefix(mut self, prefix: impl AsRef<str>) -> Self {
        self.config.prefix = Some(prefix.as_ref().into());
        self
    }

    /// The lease of locks that set no [`ttl`](crate::Lock::ttl) of their own:
    /// 50 ms to 30 days. The default is 30 s, or a Redlock's `max_ttl` if that is less.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.config.ttl = Some(ttl);
        self
    }

    /// How long one request may take, reconnecting and resending included:
    /// 10 ms to an hour. The default is 2 s.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.config.request_timeout = Some(timeout);
        self
    }

    /// How long a waiting call rides out an outage before it fails as
    /// [`Unavailable`](crate::ErrorKind::Unavailable): up to 30 days, and never
    /// less than the request timeout. The default is 30 s.
    pub fn outage_limit(mut self, limit: Duration) -> Self {
        self.config.outage_limit = Some(limit);
        self
    }

    /// How long a place in a queue lasts unless its waiter refreshes it, and so
    /// the most that dead waiters can delay live ones: 50 ms to 30 days. The
    /// default is 3 s. A lock's TTL is used if that is shorter.
    pub fn waiter_lease(mut self, lease: Duration) -> Self {
        self.config.waiter_lease = Some(lease);
        self
    }

    /// The most memory that the copies made by [`local_for`](crate::recipes::Cache::local_for) may take, with their
    /// keys: at least 64 KiB. The default is 64 MiB. A value that would take over a twentieth of it is not copied.
    pub fn local_cache_bytes(mut self, bytes: usize) -> Self {
        self.config.local_cache_bytes = Some(bytes);
        self
    }

    /// Logs a warning, with who holds the lock, when a call has waited for so long: up to 30 days, and zero for never. The
    /// default is 30 s. Those who wait for one name at the same time cause one warning. An election's candidates cause none.
    pub fn warn_after_wait(mut self, wait: Duration) -> Self {
        self.config.warn_after_wait = Some(wait);
        self
    }

    /// Logs a warning, once, when a guard has been held for so long: up to 30 days, and zero for never. The default is 5
    /// minutes. It comes with the guard's next renewal, or its release. An election's leader causes none.
    pub fn warn_after_hold(mut self, hold: Duration) -> Self {
        self.config.warn_after_hold = Some(hold);
        self
    }

    /// Gets the login from `provider`, for cloud tokens and passwords that are rotated. The URL must then have no password.
    ///
    /// It is asked for each new connection, with the address of the server, and again before what it gave
    /// [expires](Credentials::expires_in). It has two thirds of the request timeout to answer, so one that makes a request
    /// of its own should keep the result. While it fails, new connections fail as
    /// [`Unavailable`](crate::ErrorKind::Unavailable), and those that are open go on.
    ///
    /// It is for the servers that keep locks. Sentinels have their login in the URL.
    ///
    /// ```
    /// use std::time::Duration;
    /// use redlatch::{Client, Credentials};
    ///
    /// let builder = Client::builder("redis://app@cache:6379").credentials(|_request| async {
    ///     let token = tokio::fs::read_to_string("/run/secrets/redis").await?;
    ///     std::io::Result::Ok(Credentials::new(token.trim()).expires_in(Duration::from_secs(600)))
    /// });
    /// ```
    pub fn credentials<Fetch, E>(
        mut self,
        provider: impl Fn(crate::CredentialsRequest) -> Fetch + Send + Sync + 'static,
    ) -> Self
    where
        Fetch: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let fetch = move |request| {
            let fetching = provider(request);
            async { fetching.await.map_err(Into::<ProviderError>::into) }.boxed()
        };
        self.credentials = Some(Provider(Arc::new(fetch)));
        self
    }

    /// Fixes how many replicas must confirm a write before it counts. A call fails if fewer do within a quarter of the
    /// request timeout, and a grant is then undone. Zero turns the wait off, so that a failover can lose locks and sales.
    ///
    /// By default all the replicas that the master is known to have must confirm, and calls wait for them. After 3 s the
    /// client goes on without one that has stopped, if that is safe. Not for Redlock, which counts masters instead.
    pub fn min_replicas(mut self, replicas: u32) -> Self {
        self.config.min_replicas = Some(replicas);
        self
    }

    /// For how long a server that has just started or been promoted grants nothing, so that holders can put their locks
    /// back: up to 10 minutes. The default is 2 s. Calls wait it out, whatever their own deadlines.
    ///
    /// The first client to reach the server sets the grace for all, so give all clients the same. With zero this client
    /// begins none. Not for Redlock, which goes by its `max_ttl` instead.
    pub fn restart_grace(mut self, grace: Duration) -> Self {
        self.config.restart_grace = Some(grace);
        self
    }

    /// Accepts a server that has `maxmemory` and an `allkeys-*` policy, although it may evict a held lock, a sale or a
    /// submission. By default only the cache works there, and all else is [`Unsupported`](crate::ErrorKind::Unsupported).
    pub fn allow_eviction(mut self, allow: bool) -> Self {
        self.config.allow_eviction = Some(allow);
        self
    }

    /// Never subscribes: waiters poll. The client falls back to this by itself
    /// where messages are not allowed.
    pub fn polling_only(mut self, polling_only: bool) -> Self {
        self.config.polling_only = Some(polling_only);
        self
    }

    /// For a pool, which does not tell its address: the URL of the same server,
    /// so that waiters are told of a release instead of polling for it.
    pub fn messages_url(mut self, url: impl Into<String>) -> Self {
        self.config.messages_url = Some(url.into());
        self
    }

    /// Certificates for `rediss://` URLs.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: crate::Tls) -> Self {
        self.certificates.given = Some(tls);
        self
    }

    /// Runs the connections and the watchdog on a thread of their own, so that releases and other tasks' calls go on
    /// while the caller's runtime is blocked. A client that is built outside any runtime always does.
    ///
    /// Renewal does not need this: while the runtime is blocked, a standby thread renews for up to five minutes.
    pub fn own_thread(mut self, own_thread: bool) -> Self {
        self.config.own_thread = Some(own_thread);
        self
    }

    /// Connects, and waits out the [grace](Self::restart_grace) of a new server. On Redlock a majority is enough.
    /// Cancelling it closes whatever it had opened.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let redis_url = "memory://";
    /// let client = redlatch::Client::builder(redis_url).prefix("shop:lock:").connect().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Unavailable`](crate::ErrorKind::Unavailable) if Redis cannot be reached within the request
    /// timeout, [`Denied`](crate::ErrorKind::Denied) if it refuses the login,
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if it is too old, and those of
    /// [`connect_lazy`](Self::connect_lazy).
    pub async fn connect(self) -> Result<Client> {
        self.connect_lazy()?.reach().await
    }

    /// Checks the settings and returns at once, so that a service can start
    /// while Redis is down. Calls connect as they need to.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a bad URL or setting, and
    /// [`Unsupported`](crate::ErrorKind::Unsupported) for a setting that the target cannot have.
    pub fn connect_lazy(self) -> Result<Client> {
        self.start().map(|(client, _)| client)
    }

    /// Also gives the runtime that the engine is on.
    pub(crate) fn start(self) -> Result<(Client, Handle)> {
        let settings = self.engine_settings()?;
        let (runtime, thread) = match Handle::try_current() {
            Ok(current) if self.config.own_thread != Some(true) => (current, None),
            _ => runtime::start("redlatch").map(|(runtime, thread)| (runtime, Some(thread)))?,
        };
        #[cfg(feature = "metrics")]
        crate::base::metric_catalogue::register();
        let needs_standby = thread.is_none() && self.target.has_servers();
        let Self { target, config, certificates, credentials } = self;
        let (prefix, request_timeout) = (settings.prefix.clone(), settings.request_timeout);
        let options = ConnectOptions {
            min_replicas: config.min_replicas,
            restart_grace: config.restart_grace,
            allow_eviction: config.allow_eviction.unwrap_or_default(),
            polling_only: config.polling_only.unwrap_or_default(),
            messages_url: config.messages_url,
            certificates,
            credentials,
        };
        let open_store =
            move |runtime: &Handle| store::open(&target, options.clone(), prefix.clone(), request_timeout, runtime);
        let store = open_store(&runtime)?;
        let (engine, watchdog) = engine::start(settings, store, ClientId::random(), Random::default());
        runtime.spawn(watchdog);
        if needs_standby {
            standby::provide(&engine, runtime.clone(), Box::new(open_store), standby::MAX_BLOCKED);
        }
        if let Some(thread) = thread {
            let engine = engine.clone();
            let _ = thread.send(Box::pin(async move { engine.gate.stopped().await }));
        }
        Ok((Client::new(engine), runtime))
    }

    fn engine_settings(&self) -> Result<engine::Settings> {
        let config = &self.config;
        let mut ttls = limits::TTL;
        if let Some(max_ttl) = self.target.max_ttl() {
            limits::check_span("max_ttl", max_ttl, limits::TTL)?;
            ttls = *ttls.start()..=max_ttl;
        }
        let span = |setting, given: Option<Duration>, default, bounds| {
            let span = given.unwrap_or(default);
            limits::check_span(setting, span, bounds).map(|()| span)
        };
        let ttl_setting = if ttls == limits::TTL { "ttl" } else { "ttl, being bound by max_ttl," };
        let settings = engine::Settings {
            prefix: config.prefix.as_deref().unwrap_or(DEFAULT_PREFIX).into(),
            ttl: span(ttl_setting, config.ttl, DEFAULT_TTL.min(*ttls.end()), ttls)?,
            request_timeout: span(
                "request_timeout",
                config.request_timeout,
                DEFAULT_REQUEST_TIMEOUT,
                limits::REQUEST_TIMEOUT,
            )?,
            outage_limit: span("outage_limit", config.outage_limit, DEFAULT_OUTAGE_LIMIT, limits::UP_TO_TTL)?,
            waiter_lease: span("waiter_lease", config.waiter_lease, DEFAULT_WAITER_LEASE, limits::TTL)?,
            local_cache_bytes: config.local_cache_bytes.unwrap_or(DEFAULT_LOCAL_CACHE_BYTES),
            warn_after_wait: span(
                "warn_after_wait",
                config.warn_after_wait,
                DEFAULT_WARN_AFTER_WAIT,
                limits::UP_TO_TTL,
            )?,
            warn_after_hold: span(
                "warn_after_hold",
                config.warn_after_hold,
                DEFAULT_WARN_AFTER_HOLD,
                limits::UP_TO_TTL,
            )?,
        };
        limits::check_prefix(&settings.prefix)?;
        limits::check_number("local_cache_bytes", settings.local_cache_bytes, limits::LOCAL_CACHE_BYTES)?;
        Ok(settings)
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("target", &self.target)
            .field("prefix", &self.config.prefix.as_deref().unwrap_or(DEFAULT_PREFIX))
            .field("ttl", &self.config.ttl)
            .finish_non_exhaustive()
    }
}
