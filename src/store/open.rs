//! Makes the store for a target. Nothing here does I/O.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use super::redis::{Certificates, Origin, Redis, Settings, Tasks, Url};
use super::redlock::Quorum;
use super::target::{Target, TargetKind};
use super::{Master, Memory, Provider, Store};
use crate::base::backoff::Random;
use crate::base::clock::WallClock;
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::redlock::Redlock;

pub(crate) const DEFAULT_RESTART_GRACE: Duration = Duration::from_secs(2);

/// How requests and messages travel, as the user gave it.
#[derive(Clone, Default)]
pub(crate) struct ConnectOptions {
    pub(crate) min_replicas: Option<u32>,
    pub(crate) restart_grace: Option<Duration>,
    pub(crate) allow_eviction: bool,
    pub(crate) polling_only: bool,
    pub(crate) messages_url: Option<String>,
    pub(crate) certificates: Certificates,
    pub(crate) credentials: Option<Provider>,
}

/// The store's tasks run on `runtime` until it is [stopped](Store::stop).
pub(crate) fn open(
    Target(target): &Target,
    options: ConnectOptions,
    prefix: Arc<str>,
    request_timeout: Duration,
    runtime: &Handle,
) -> Result<Store> {
    let ConnectOptions {
        min_replicas,
        restart_grace,
        allow_eviction,
        polling_only,
        messages_url,
        certificates,
        credentials,
    } = options;
    let messages_url = messages_url.as_deref().map(Url::parse).transpose()?;
    if messages_url.as_ref().is_some_and(|url| url.only_address().is_none() || !matches!(target, TargetKind::Pool(_))) {
        return Err(Error::invalid("messages_url is for a pool, and must name that pool's one server"));
    }
    let is_redlock = matches!(target, TargetKind::Redlock(_));
    if let Some(grace) = restart_grace {
        limits::check_span("restart_grace", grace, limits::RESTART_GRACE)?;
        if is_redlock {
            return Err(Error::unsupported("restart_grace does not apply to Redlock, which goes by max_ttl instead"));
        }
    }
    let settings = Settings {
        prefix,
        request_timeout,
        min_replicas: min_replicas.or(is_redlock.then_some(0)),
        restart_grace: restart_grace.unwrap_or(DEFAULT_RESTART_GRACE),
        allow_eviction,
        polling_only,
        messages_url,
        certificates,
        credentials,
        quorum_member: is_redlock,
        several_seeds: false,
    };
    let tasks = Arc::new(Tasks::new(runtime.clone()));
    open_with(target, &settings, &tasks).inspect_err(|_| tasks.stop())
}

fn open_with(target: &TargetKind, settings: &Settings, tasks: &Arc<Tasks>) -> Result<Store> {
    let needs_replicas = settings.min_replicas > Some(0);
    let redis = |origin| Ok(Arc::new(Redis::new(origin, settings.clone(), tasks.clone())?) as Arc<dyn Master>);
    let in_memory = |memory: &Memory| {
        if needs_replicas {
            return Err(Error::unsupported("min_replicas does not apply to memory, which has no replicas"));
        } else if settings.credentials.is_some() {
            return Err(Error::unsupported("credentials do not apply to memory, which has no login"));
        }
        settings.certificates.clone().prepare(&[])?;
        Ok(memory.connection(settings.polling_only))
    };
    let master = match target {
        TargetKind::Url(url) => redis(Origin::Url(Url::parse(url)?)),
        TargetKind::Pool(pool) => redis(Origin::Pool(pool.clone())),
        TargetKind::Memory(memory) => in_memory(memory),
        TargetKind::NamedMemory(name) => in_memory(&Memory::named(name)?),
        TargetKind::Redlock(_) if needs_replicas => {
            Err(Error::unsupported("min_replicas does not apply to Redlock, which counts masters instead"))
        }
        TargetKind::Redlock(redlock) => {
            let masters = master_urls(redlock)?.into_iter().map(|url| redis(Origin::Url(url)));
            let masters = masters.collect::<Result<_>>()?;
            return Ok(Store::Redlock(Quorum::new(masters, redlock.max_ttl, WallClock::System, Random::default())));
        }
    };
    master.map(Store::Single)
}

fn master_urls(redlock: &Redlock) -> Result<Vec<Url>> {
    limits::check_number("the number of Redlock masters", redlock.urls.len(), limits::MASTERS)?;
    let mut seen = HashSet::new();
    let parse = |(number, url): (u32, &String)| {
        let url =
            Url::parse(url).map_err(|error| Error::new(error.kind(), format!("Redlock master {number}: {error}")))?;
        match url.only_address() {
            Some(address) if seen.insert(address.clone()) => Ok(url),
            Some(address) => Err(Error::invalid(format!(
                "Redlock masters must be independent, but the same server, {address}, is listed twice"
            ))),
            None => Err(Error::invalid(format!(
                "Redlock master {number} must be one server, not a cluster or a Sentinel group"
            ))),
        }
    };
    (1..).zip(&redlock.urls).map(parse).collect()
}
