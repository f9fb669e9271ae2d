//! Carries requests to one deployment (a server, a Sentinel group, a Cluster or
//! a pool) and messages back.
//!
//! [`Transport::submit`] queues a request at once, without waiting, so requests
//! on one lock keep the order in which they were made. The router picks a
//! node; each node has a link for each [`Lane`], and listeners for messages.
//! What the client [knows](knowledge) of each master decides when a request may run, and when it counts.
//! A request may reach Redis twice, and its [`Reply`] says when it might have.

mod batch;
mod byte_count;
mod cluster;
#[cfg(feature = "cli")]
pub(crate) mod diagnosis;
mod dial;
mod driver;
mod failure;
mod health;
mod knowledge;
mod link;
mod listener;
mod login;
mod masters;
#[cfg(not(feature = "tls"))]
mod no_tls;
mod node;
mod pool;
mod profile;
mod pubsub;
mod request;
mod router;
mod scan;
mod sentinel;
mod slot_runs;
mod subscription;
mod tasks;
#[cfg(feature = "tls")]
mod tls;
mod url;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::dial::Origin;
#[cfg(not(feature = "tls"))]
pub(crate) use self::no_tls::Certificates;
pub(crate) use self::profile::Sharding;
pub(crate) use self::request::{Lane, PendingReply, Rank, Reply, Request, TokenUse};
pub(crate) use self::router::Transport;
pub(crate) use self::subscription::Channel;
pub(crate) use self::tasks::Tasks;
#[cfg(feature = "tls")]
pub(crate) use self::tls::Certificates;
#[cfg(feature = "tls")]
pub use self::tls::Tls;
pub(crate) use self::url::{Url, redact, unquoted};
use crate::store::Provider;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) prefix: Arc<str>,
    pub(crate) request_timeout: Duration,
    /// `None` is as many as the master is known to have.
    pub(crate) min_replicas: Option<u32>,
    pub(crate) restart_grace: Duration,
    pub(crate) allow_eviction: bool,
    pub(crate) polling_only: bool,
    pub(crate) messages_url: Option<Url>,
    pub(crate) certificates: Certificates,
    pub(crate) credentials: Option<Provider>,
    /// One master of a Redlock. While it is down its requests fail at once, so
    /// that they cannot pile up, and it is redialled without being asked.
    pub(crate) quorum_member: bool,
    /// The URL names several servers, so each must prove to be a node of a cluster.
    pub(crate) several_seeds: bool,
}
