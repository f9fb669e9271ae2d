//! Clients and masters in memory, with a network between them that a test can spoil. It is no part of the API.
//!
//! The project's simulation runs its workers on this. All of it is meant for one thread and a paused clock, where the random
//! generators that it is given make every choice.

#![allow(missing_debug_implementations)]

mod link;
mod network;
mod replication;

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{BoxFuture, FutureExt};
use uuid::Uuid;

pub use self::link::{Fault, Link};
pub use self::network::Network;
pub use self::replication::Run;
use crate::Client;
use crate::base::backoff::Random;
use crate::engine::Settings;
use crate::store::redlock::Quorum;
use crate::store::{self, ClientId, Master, Store};

pub const DEFAULT_RESTART_GRACE: Duration = store::DEFAULT_RESTART_GRACE;

/// The deployment, and the settings of its clients.
pub struct Terms {
    pub prefix: String,
    /// With `None` there is one master, and no Redlock.
    pub redlock_masters: Option<usize>,
    pub restart_grace: Duration,
    pub longest_lease: Duration,
    pub ttl: Duration,
    pub request_timeout: Duration,
}

/// A client, its watchdog's task, and its link to each master.
pub fn connect(network: &Arc<Network>, rng: &mut Rng) -> (Client, BoxFuture<'static, ()>, Vec<Arc<Link>>) {
    let links: Vec<_> = (0..network.master_count()).map(|master| Link::new(network, master)).collect();
    let masters: Vec<_> = links.iter().map(|link| link.clone() as Arc<dyn Master>).collect();
    let store = if network.terms.redlock_masters.is_some() {
        let clock = network.wall_clock(Duration::from_millis(rng.u64(..150)));
        Store::Redlock(Quorum::new(masters, network.terms.longest_lease, clock, Random(rng.fork().into())))
    } else {
        Store::Single(masters[0].clone())
    };
    let settings = Settings {
        warn_after_wait: Duration::ZERO,
        warn_after_hold: Duration::ZERO,
        local_cache_bytes: 0,
        prefix: network.terms.prefix.as_str().into(),
        ttl: network.terms.ttl,
        request_timeout: network.terms.request_timeout,
        outage_limit: Duration::from_secs(30),
        waiter_lease: Duration::from_secs(3),
    };
    let (engine, watchdog) =
        crate::engine::start(settings, store, ClientId(Uuid::from_u128(rng.u128(..))), Random(rng.fork().into()));
    (Client::new(engine), watchdog.boxed(), links)
}
