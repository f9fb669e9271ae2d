//! What a client connects to.

use std::fmt;
use std::time::Duration;

use super::Memory;
use super::redis::{redact, unquoted};
use crate::redlock::Redlock;

/// What a [`Client`](crate::Client) connects to: a URL, a [`Redlock`], a [`Memory`], or a
/// deadpool-redis pool.
///
/// | URL | Deployment |
/// |---|---|
/// | `redis://user:password@host:6379/0`, `valkey://..` | one server, a proxy, or any node of a cluster |
/// | `unix:///run/redis.sock?db=0&user=..&pass=..` | one server |
/// | `redis+cluster://host1:7000,host2:7000` | a cluster, found through any of them |
/// | `redis+sentinel://host1:26379,host2:26379/master/0` | the master that the sentinels name |
/// | `rediss://..`, `rediss+cluster://..`, `rediss+sentinel://..` | the same over TLS, with the `tls` feature |
/// | `memory://name` | the [`Memory`] of that name in this process |
///
/// A URL may also have the options `db`, `username`, `password`, `ssl`, `ssl_cert_reqs` and
/// `protocol`, and end in `#insecure` to accept any certificate. Anything else is refused.
///
/// In a Sentinel URL, `user:password@` is for the data nodes, and
/// `?sentinel_username=..&sentinel_password=..` for the sentinels.
///
/// The pool is that of deadpool-redis 0.23. From it the client makes connections
/// of its own, with the pool's settings but without its hooks or its slots, so a
/// busy pool delays nothing. Its waiters poll, unless
/// [`messages_url`](crate::Builder::messages_url) is set.
#[derive(Clone)]
pub struct Target(pub(super) TargetKind);

#[derive(Clone)]
pub(super) enum TargetKind {
    Url(String),
    Redlock(Redlock),
    Pool(deadpool_redis::Pool),
    Memory(Memory),
    /// What follows `memory://`.
    NamedMemory(String),
}

impl Target {
    /// On Redlock, the bound on every lease.
    pub(crate) fn max_ttl(&self) -> Option<Duration> {
        match &self.0 {
            TargetKind::Redlock(masters) => Some(masters.max_ttl),
            _ => None,
        }
    }

    pub(crate) fn has_servers(&self) -> bool {
        !matches!(self.0, TargetKind::Memory(_) | TargetKind::NamedMemory(_))
    }
}

impl From<String> for Target {
    fn from(url: String) -> Self {
        Self(match unquoted(&url).split_once("://") {
            Some((scheme, name)) if scheme.eq_ignore_ascii_case("memory") => TargetKind::NamedMemory(name.into()),
            _ => TargetKind::Url(url),
        })
    }
}

impl From<&String> for Target {
    fn from(url: &String) -> Self {
        url.clone().into()
    }
}

impl From<&str> for Target {
    fn from(url: &str) -> Self {
        url.to_owned().into()
    }
}

impl From<Redlock> for Target {
    fn from(masters: Redlock) -> Self {
        Self(TargetKind::Redlock(masters))
    }
}

impl From<deadpool_redis::Pool> for Target {
    fn from(pool: deadpool_redis::Pool) -> Self {
        Self(TargetKind::Pool(pool))
    }
}

impl From<Memory> for Target {
    fn from(memory: Memory) -> Self {
        Self(TargetKind::Memory(memory))
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            TargetKind::Url(url) => f.debug_tuple("Url").field(&redact(url)).finish(),
            TargetKind::Redlock(masters) => masters.fmt(f),
            TargetKind::Pool(_) => f.write_str("Pool"),
            TargetKind::Memory(_) | TargetKind::NamedMemory(_) => f.write_str("Memory"),
        }
    }
}
