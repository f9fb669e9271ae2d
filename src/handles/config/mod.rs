//! Every setting of a client as plain data, from a file or from the environment.

#[cfg(feature = "serde")]
mod deserialize;
mod text;

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::builder::Builder;
use crate::Redlock;
use crate::base::error::{Error, Result};
use crate::store::{Credentials, Target, redact, unquoted};

const VARIABLE_PREFIX: &str = "REDLATCH_";

/// The settings of a [`Builder`], as data. What is `None` keeps the builder's default.
///
/// Each field is also a variable, with its name in capitals behind `REDLATCH_`, as in `REDLATCH_REQUEST_TIMEOUT=500ms`. With
/// the feature `serde` it can be read from any format that describes itself, such as TOML, JSON or YAML. A duration is text
/// with a unit, such as `30s`, `1.5s` or `1h30m`. An unknown field or a bad value is refused by name.
///
/// ```
/// # #[tokio::main] async fn main() -> redlatch::Result<()> {
/// use redlatch::Config;
///
/// // In a service this is `Config::from_env()?`.
/// let config = Config::default().with_vars([("REDLATCH_URL", "memory://"), ("REDLATCH_TTL", "10s")])?;
/// let client = config.builder()?.connect().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// A [target's URL](Target). Either this or `redlock` must be set.
    pub url: Option<String>,
    /// The URLs of the masters of a [`Redlock`]. In a variable they are separated by commas or spaces.
    pub redlock: Vec<String>,
    /// See [`Redlock::max_ttl`].
    pub max_ttl: Option<Duration>,
    /// See [`Builder::prefix`].
    pub prefix: Option<String>,
    /// See [`Builder::ttl`].
    pub ttl: Option<Duration>,
    /// See [`Builder::request_timeout`].
    pub request_timeout: Option<Duration>,
    /// See [`Builder::outage_limit`].
    pub outage_limit: Option<Duration>,
    /// See [`Builder::waiter_lease`].
    pub waiter_lease: Option<Duration>,
    /// See [`Builder::warn_after_wait`].
    pub warn_after_wait: Option<Duration>,
    /// See [`Builder::warn_after_hold`].
    pub warn_after_hold: Option<Duration>,
    /// See [`Builder::local_cache_bytes`].
    pub local_cache_bytes: Option<usize>,
    /// See [`Builder::min_replicas`].
    pub min_replicas: Option<u32>,
    /// See [`Builder::restart_grace`].
    pub restart_grace: Option<Duration>,
    /// See [`Builder::allow_eviction`].
    pub allow_eviction: Option<bool>,
    /// See [`Builder::polling_only`].
    pub polling_only: Option<bool>,
    /// See [`Builder::messages_url`]. It is for [`builder_for`](Self::builder_for) and a pool.
    pub messages_url: Option<String>,
    /// See [`Builder::own_thread`].
    pub own_thread: Option<bool>,
    /// A file that holds the password of the URL's user. It is read for [each new connection](Builder::credentials), so it
    /// may be replaced while the client runs. A line ending is no part of the password.
    pub password_file: Option<PathBuf>,
    /// A file of PEM certificates to trust in place of the system's. The `tls_` settings need the feature `tls`.
    pub tls_ca: Option<PathBuf>,
    /// A file with a PEM client certificate. It needs `tls_key`.
    pub tls_cert: Option<PathBuf>,
    /// A file with the PEM private key of `tls_cert`.
    pub tls_key: Option<PathBuf>,
    /// The name that certificates must be for, whatever host is dialled.
    pub tls_server_name: Option<String>,
}

impl Config {
    /// The settings in this process's `REDLATCH_*` variables. If they name no target, `REDIS_URL` does.
    ///
    /// # Errors
    ///
    /// As for [`with_vars`](Self::with_vars).
    pub fn from_env() -> Result<Self> {
        let mut config = Self::default().with_vars(std::env::vars_os())?;
        if config.url.is_none() && config.redlock.is_empty() {
            config.url = std::env::var("REDIS_URL").ok().filter(|url| !unquoted(url).is_empty());
        }
        Ok(config)
    }

    /// Lets variables override these settings, as in `from_file.with_vars(std::env::vars_os())`. A target of either form
    /// replaces that of the file.
    ///
    /// Quotes and white space around a value are dropped. An empty variable counts as unset, except for the prefix. Those
    /// that do not start with `REDLATCH_` are passed over. So are `REDLATCH_NAME` and `REDLATCH_FENCE`, which `redlatch run`
    /// sets, `REDLATCH_RUN_*`, which a later release of it may set, the `REDLATCH_TEST_*` of the feature `testing`, and those that
    /// Kubernetes sets for a Service whose name starts with `redlatch`.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput), with the name of a variable that is unknown or has a bad value.
    pub fn with_vars(mut self, vars: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>) -> Result<Self> {
        let target = (self.url.take(), std::mem::take(&mut self.redlock));
        for (name, value) in vars {
            let name = name.as_ref().to_string_lossy();
            let Some(field) = field_of(&name, value.as_ref()) else { continue };
            let value = value.as_ref().to_str().map(unquoted).ok_or("it is not UTF-8".into());
            let set =
                value.and_then(|value| self.set(&field, Some(value).filter(|it| !it.is_empty() || field == "prefix")));
            set.map_err(|why| Error::invalid(format!("{}: {why}", name.escape_debug())))?;
        }
        if self.url.is_none() && self.redlock.is_empty() {
            (self.url, self.redlock) = target;
        }
        Ok(self)
    }

    /// A builder with these settings, to which code may add more. It reads the files that they name.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if there is not exactly one target, or as for
    /// [`builder_for`](Self::builder_for).
    pub fn builder(&self) -> Result<Builder> {
        let target: Target = match (&self.url, &self.redlock[..]) {
            (Some(url), []) => url.into(),
            (None, []) => return Err(Error::invalid("neither url nor redlock is set")),
            (None, urls) => self.max_ttl.into_iter().fold(Redlock::new(urls), Redlock::max_ttl).into(),
            (Some(_), _) => return Err(Error::invalid("url and redlock are both set, and only one may be")),
        };
        let max_ttl = self.max_ttl.filter(|_| self.redlock.is_empty());
        Self { url: None, redlock: Vec::new(), max_ttl, ..self.clone() }.builder_for(target)
    }

    /// The same for a target that is made in code, such as a pool.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if a file cannot be read, or a setting does not apply, and
    /// [`Unsupported`](crate::ErrorKind::Unsupported) for a `tls_` setting without that feature. Values that are out of
    /// bounds are refused when the builder connects.
    pub fn builder_for(&self, target: impl Into<Target>) -> Result<Builder> {
        if self.url.is_some() || !self.redlock.is_empty() {
            return Err(Error::invalid("url or redlock is set, but the target is given in code"));
        } else if self.max_ttl.is_some() {
            return Err(Error::invalid("max_ttl is set, but it goes only with redlock"));
        }
        let mut builder = Builder::new(target.into(), self.clone());
        if let Some(path) = self.password_file.clone() {
            let _checked = read_password(&path)?;
            builder = builder.credentials(move |_| std::future::ready(read_password(&path)));
        }
        match (&self.tls_ca, &self.tls_cert, &self.tls_key, &self.tls_server_name) {
            (None, None, None, None) => Ok(builder),
            _ => self.with_tls(builder),
        }
    }

    #[cfg(feature = "tls")]
    fn with_tls(&self, builder: Builder) -> Result<Builder> {
        let read = |setting, path: &Path| std::fs::read(path).map_err(|error| unreadable(setting, path, error));
        let mut tls = self.tls_server_name.iter().fold(crate::Tls::new(), crate::Tls::server_name);
        if let Some(ca) = &self.tls_ca {
            tls = tls.ca_pem(read("tls_ca", ca)?);
        }
        Ok(builder.tls(match (&self.tls_cert, &self.tls_key) {
            (Some(certificate), Some(key)) => tls.client_pem(read("tls_cert", certificate)?, read("tls_key", key)?),
            (None, None) => tls,
            _ => return Err(Error::invalid("tls_cert and tls_key must be set together")),
        }))
    }

    #[cfg(not(feature = "tls"))]
    fn with_tls(&self, _: Builder) -> Result<Builder> {
        Err(Error::unsupported("a tls_ setting is given, but redlatch was built without the feature tls"))
    }
}

/// The field that a variable would set. It is `None` for a variable that is not meant as a setting.
fn field_of(variable: &str, value: &OsStr) -> Option<String> {
    let name = variable.strip_prefix(VARIABLE_PREFIX)?;
    let is_reserved = matches!(name, "NAME" | "FENCE") || name.starts_with("RUN_") || name.starts_with("TEST_");
    (!is_reserved && !is_a_service_link(variable, value)).then(|| name.to_ascii_lowercase())
}

/// Whether Kubernetes sets this variable in every pod, for a Service whose name starts with `redlatch`. A `REDLATCH_PORT` with
/// only a number is a user's mistake, and is refused.
fn is_a_service_link(variable: &str, value: &OsStr) -> bool {
    match variable.split('_').collect::<Vec<_>>()[..] {
        [.., "PORT"] if value.to_string_lossy().contains("://") => true,
        [.., "SERVICE", "HOST"] => true,
        ref words => {
            words.windows(2).any(|words| words == ["SERVICE", "PORT"])
                || words.windows(3).any(|words| matches!(words, ["PORT", _, "TCP" | "UDP" | "SCTP"]))
        }
    }
}

fn read_password(path: &Path) -> Result<Credentials> {
    let text = std::fs::read_to_string(path).map_err(|error| unreadable("password_file", path, error))?;
    Ok(Credentials::new(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n'])))
}

/// A secret may have been given in the place of its file, so only the path of what is public is shown.
fn unreadable(setting: &str, path: &Path, error: std::io::Error) -> Error {
    let file = if setting == "tls_ca" { format!("{path:?}") } else { "the file that it names".into() };
    Error::invalid(format!("{setting}: cannot read {file}: {error}")).caused_by(error)
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("url", &self.url.as_deref().map(redact))
            .field("redlock", &Vec::from_iter(self.redlock.iter().map(|url| redact(url))))
            .field("prefix", &self.prefix)
            .field("ttl", &self.ttl)
            .finish_non_exhaustive()
    }
}
