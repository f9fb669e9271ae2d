//! Finds every master, even of a cluster that denies CLUSTER or INFO.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::future::try_join_all;
use redis::ConnectionInfo;

use super::cluster;
use super::dial::Source;
use super::node::{Endpoint, Node};
use super::profile::Profile;
use super::request::{Lane, Request};
use super::router::Transport;
use crate::base::error::{Error, Result};
use crate::base::limits::RESERVED;
use crate::store::redis::protocol::keys::probe_name;
use crate::store::redis::protocol::slot::{SLOTS, Slot};

const SLOTS_ASKED_AT_ONCE: usize = 512;

impl Transport {
    /// All that may hold a lock. `server` is any that has answered.
    pub(super) async fn masters(self: &Arc<Self>, server: &Profile) -> Result<Vec<Arc<Node>>> {
        if !server.cluster && !self.settings.several_seeds && (server.run_id.is_some() || server.hangs_up) {
            return Ok(self.seeds.clone());
        }
        let stem = format!("{}{RESERVED}:probe:", self.settings.prefix);
        let names = (0..u32::MAX).map(|number| format!("{stem}{number}"));
        // Only a cluster refuses keys of several slots, or sends them elsewhere.
        if !server.cluster {
            match self.servers_of(&[names.clone().take(8).collect()]).await {
                Err(error) if error.to_string().contains("CROSSSLOT") => {}
                found => return found,
            }
        }
        if cluster::refresh(self).await.is_ok() {
            let masters = self.map.read().masters();
            // The map is left empty for a cluster with a single master.
            return match masters {
                Some(masters) => Ok(masters),
                None => self.servers_of(&[names.take(1).collect()]).await,
            };
        }
        // With no slot map, only a key in each slot is sure to reach every master.
        let mut slots = HashMap::new();
        for name in names.take(32 * SLOTS) {
            slots.entry(Slot::of(&name)).or_insert_with(|| vec![name]);
            if slots.len() == SLOTS {
                break;
            }
        }
        self.servers_of(&Vec::from_iter(slots.into_values())).await
    }

    /// Whether any slot is routed there.
    pub(super) fn is_master(&self, endpoint: &Arc<Endpoint>) -> bool {
        let masters = self.map.read().masters();
        masters.unwrap_or_default().iter().any(|node| Arc::ptr_eq(&node.endpoint, endpoint))
            || self.routes_to(Slot::default(), endpoint)
    }

    /// The replicas of a master that Sentinel or the Cluster names, and does not flag as down. It is `None` if neither
    /// speaks of this master.
    pub(super) fn named_replicas(&self, master: &Endpoint) -> Option<Vec<ConnectionInfo>> {
        match &master.source {
            Source::Master(sentinels) => Some(sentinels.servers().get(1..)?.into()),
            _ => self.map.read().replicas_of(master),
        }
    }

    /// Every master and replica that Sentinel or the Cluster names.
    pub(super) fn named_servers(&self) -> Vec<ConnectionInfo> {
        if let Source::Master(sentinels) = &self.seeds[0].endpoint.source {
            return sentinels.servers();
        }
        let address =
            |node: &Arc<Node>| if let Source::Fixed(info) = &node.endpoint.source { Some(info.clone()) } else { None };
        self.map.read().nodes().iter().filter_map(address).collect()
    }

    /// A name in one of that node's slots.
    pub(super) fn probe_name_on(&self, endpoint: &Arc<Endpoint>) -> String {
        let name = || probe_name(&self.settings.prefix);
        std::iter::repeat_with(name)
            .take(8 * SLOTS)
            .find(|name| self.routes_to(Slot::of(name), endpoint))
            .unwrap_or_else(name)
    }

    /// The nodes that answer for these groups of keys, once redirects have been followed.
    async fn servers_of(self: &Arc<Self>, groups: &[Vec<String>]) -> Result<Vec<Arc<Node>>> {
        let first = self.seeds.iter().find(|seed| seed.endpoint.profile.lock().is_some()).unwrap_or(&self.seeds[0]);
        let ask = |keys| self.submit_to(first, Request::command(redis::Cmd::exists(keys)).on(Lane::Bulk));
        let mut addresses = HashSet::new();
        for groups in groups.chunks(SLOTS_ASKED_AT_ONCE) {
            let replies = try_join_all(groups.iter().map(ask)).await?;
            addresses.extend(replies.iter().map(|reply| reply.server.address.clone()));
        }
        let known = self.map.read().nodes();
        let nodes = known.into_iter().chain(self.seeds.iter().cloned());
        let nodes = nodes.filter(|node| addresses.remove(&node.endpoint.source.to_string())).collect();
        if addresses.is_empty() { Ok(nodes) } else { Err(Error::unavailable("the master has changed")) }
    }
}
