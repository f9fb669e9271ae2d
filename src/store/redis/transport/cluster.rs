//! Which master serves each slot of a cluster.
//!
//! redis-rs has a cluster client, but it resends without saying so, sleeps for
//! over a second on TRYAGAIN, and cannot give a lane or a batch to each node.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{self, FutureExt};
use redis::{ConnectionInfo, Value};
use tokio::sync::watch;

use super::dial::Source;
use super::node::{Endpoint, Node};
use super::request::Request;
use super::router::Transport;
use super::slot_runs::SlotRuns;
use super::url::{host_of, moved_to};
use crate::base::error::{Error, ErrorKind, Result};
use crate::store::redis::protocol::reply::unexpected;
use crate::store::redis::protocol::slot::Slot;

const MIN_BETWEEN_REFRESHES: Duration = Duration::from_millis(100);
const MAX_BETWEEN_REFRESHES: Duration = Duration::from_secs(10);
/// Asked together, so that a frozen one delays nothing.
const NODES_ASKED: usize = 3;
/// How long the other seeds get to say which cluster they are in, once one has connected.
const SEED_TIMEOUT: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct SlotMap {
    /// Masters and replicas, by address.
    nodes: HashMap<String, Arc<Node>>,
    masters: SlotRuns<Arc<Node>>,
    /// By the address of the master.
    shards: HashMap<String, Shard>,
}

struct Shard {
    /// The master's node id.
    id: Option<String>,
    /// Those that are not flagged as failed.
    replicas: Vec<ConnectionInfo>,
}

/// Slots `first..=last`, and their master followed by its replicas.
struct Range {
    first: usize,
    last: usize,
    servers: Vec<ConnectionInfo>,
    /// The node ids of those servers.
    ids: Vec<String>,
}

impl SlotMap {
    pub(super) fn master_of(&self, slot: Slot) -> Option<&Arc<Node>> {
        self.masters.get(slot.index())
    }

    pub(super) fn nodes(&self) -> Vec<Arc<Node>> {
        self.nodes.values().cloned().collect()
    }

    /// `None` outside a cluster.
    pub(super) fn masters(&self) -> Option<Vec<Arc<Node>>> {
        let mut masters: Vec<_> = self.masters.values().cloned().collect();
        masters.sort_by_key(Arc::as_ptr);
        masters.dedup_by(|a, b| Arc::ptr_eq(a, b));
        (!masters.is_empty()).then_some(masters)
    }

    /// `None` unless the cluster has named it as a master.
    pub(super) fn replicas_of(&self, master: &Endpoint) -> Option<Vec<ConnectionInfo>> {
        self.shards.get(&master.source.to_string()).map(|shard| shard.replicas.clone())
    }

    pub(super) fn id_of(&self, master: &Endpoint) -> Option<String> {
        self.shards.get(&master.source.to_string())?.id.clone()
    }

    fn node(&mut self, seeds: &[Arc<Node>], info: ConnectionInfo) -> Arc<Node> {
        let address = info.addr().to_string();
        let seed = seeds.iter().find(|seed| seed.endpoint.source.to_string() == address).cloned();
        let made = || seed.unwrap_or_else(|| Node::new(Source::Fixed(info), watch::Sender::new(())));
        self.nodes.entry(address).or_insert_with(made).clone()
    }

    /// The node that a redirect names, now the master of `moved` if that is given.
    pub(super) fn redirect(
        &mut self,
        seeds: &[Arc<Node>],
        from: &Endpoint,
        to: &str,
        moved: Option<Slot>,
    ) -> Option<Arc<Node>> {
        let Source::Fixed(from) = &from.source else {
            return None;
        };
        let (host, port) = to.split_once(' ')?.1.rsplit_once(':')?;
        let node = self.node(seeds, announced(from, host, port.parse().ok()?));
        if let Some(slot) = moved {
            self.masters.set(slot.index()..=slot.index(), node.clone());
        }
        Some(node)
    }

    fn replace(&mut self, seeds: &[Arc<Node>], ranges: Vec<Range>) -> Changes {
        let listed = |address: &String| {
            ranges.iter().flat_map(|range| &range.servers).any(|info| info.addr().to_string() == *address)
        };
        self.nodes.retain(|address, _| listed(address));
        let (former, kept) = (self.masters().unwrap_or_default(), self.nodes.len());
        self.masters = SlotRuns::default();
        self.shards.clear();
        for Range { first, last, servers, ids } in ranges {
            if let Some((master, replicas)) = servers.split_first() {
                let shard = Shard { id: ids.into_iter().next(), replicas: replicas.into() };
                self.shards.insert(master.addr().to_string(), shard);
            }
            let nodes: Vec<_> = servers.into_iter().map(|info| self.node(seeds, info)).collect();
            if let Some(master) = nodes.first() {
                self.masters.set(first..=last, master.clone());
            }
        }
        // A demoted master keeps its subscribers, but the new one cannot count them.
        let present = self.masters().unwrap_or_default();
        let mut changes = Changes { has_new_server: self.nodes.len() > kept, has_lost_a_master: false };
        for demoted in former.iter().filter(|node| !present.iter().any(|master| Arc::ptr_eq(master, node))) {
            demoted.endpoint.redial.send_replace(());
            changes.has_lost_a_master = true;
        }
        changes
    }
}

struct Changes {
    has_new_server: bool,
    has_lost_a_master: bool,
}

/// A node that does not know its host means "the one you asked".
fn announced(asked: &ConnectionInfo, host: &str, port: u16) -> ConnectionInfo {
    let host = host.trim_matches(['[', ']']);
    moved_to(asked, if matches!(host, "" | "?") { host_of(asked) } else { host }, port)
}

fn parse_ranges(asked: &ConnectionInfo, reply: &Value) -> Option<Vec<Range>> {
    let server = |server: &Value| match server.as_sequence()? {
        [host, Value::Int(port), rest @ ..] => {
            let mut host = redis::from_redis_value_ref::<Option<String>>(host).ok()?.unwrap_or_default();
            // A node that should announce a host name but has none gives its address among its details.
            let details = rest.get(1).and_then(|details| redis::from_redis_value_ref(details).ok());
            if let ("?", Some(ip)) = (&*host, details.and_then(|mut all: HashMap<String, String>| all.remove("ip"))) {
                host = ip;
            }
            Some(announced(asked, &host, u16::try_from(*port).ok()?))
        }
        _ => None,
    };
    let id = |server: &Value| redis::from_redis_value_ref(server.as_sequence()?.get(2)?).ok();
    let range = |range: &Value| match range.as_sequence()? {
        [Value::Int(first), Value::Int(last), servers @ ..] => Some(Range {
            first: usize::try_from(*first).ok()?,
            last: usize::try_from(*last).ok()?,
            servers: servers.iter().map(server).collect::<Option<_>>()?,
            ids: servers.iter().filter_map(id).collect(),
        }),
        _ => None,
    };
    reply.as_sequence()?.iter().map(range).collect()
}

/// How many replicas a node names for the master of `key`, in its `reply` to CLUSTER SLOTS.
pub(super) fn replicas_in(asked: &ConnectionInfo, reply: &Value, key: &str) -> Option<u32> {
    let (ranges, slot) = (parse_ranges(asked, reply)?, Slot::of(key).index());
    let range = ranges.iter().find(|range| (range.first..=range.last).contains(&slot))?;
    u32::try_from(range.servers.len().checked_sub(1)?).ok()
}

async fn ranges_at(transport: &Arc<Transport>, node: Arc<Node>) -> Result<Vec<Range>> {
    let mut slots = redis::cmd("CLUSTER");
    slots.arg("SLOTS");
    let value = transport.submit_to(&node, Request::command(slots)).await?.value;
    match &node.endpoint.source {
        Source::Fixed(asked) => parse_ranges(asked, &value).filter(|ranges| !ranges.is_empty()),
        _ => None,
    }
    .ok_or_else(|| unexpected(&value))
}

/// Whether `witness` names the node with this id as a master, and with fewer replicas than this client waits for.
pub(super) async fn is_short_of_replicas_at(transport: &Arc<Transport>, witness: &Arc<Node>, id: &str) -> Result<bool> {
    let ranges = ranges_at(transport, witness.clone()).await?;
    let range = ranges.iter().find(|range| range.ids.first().is_some_and(|master| master == id));
    Ok(range.is_some_and(|range| range.servers.len() <= transport.replicas_needed(Slot::at(range.first)) as usize))
}

/// Fails if a seed that answers promptly is no cluster node, or two of them know no node in common.
/// Clients could otherwise take one lock in two places.
pub(super) async fn check_seeds(transport: &Arc<Transport>) -> Result<()> {
    let ask = |seed: &Arc<Node>| tokio::time::timeout(SEED_TIMEOUT, ranges_at(transport, seed.clone()));
    let mut known = HashSet::new();
    for answer in future::join_all(transport.seeds.iter().map(ask)).await.into_iter().flatten() {
        let ids: HashSet<_> = match answer {
            Err(error) if error.kind() == ErrorKind::InvalidInput => return Err(error),
            ranges => ranges.into_iter().flatten().flat_map(|range| range.ids).collect(),
        };
        if !known.is_empty() && !ids.is_empty() && known.is_disjoint(&ids) {
            return Err(Error::invalid("the hosts of the URL are nodes of different clusters"));
        }
        known.extend(ids);
    }
    Ok(())
}

pub(super) async fn refresh(transport: &Arc<Transport>) -> Result<()> {
    let mut nodes = transport.map.read().nodes();
    let first_time = nodes.is_empty();
    fastrand::shuffle(&mut nodes);
    nodes.truncate(NODES_ASKED);
    // The target's own address may be a name that outlives every node.
    nodes.extend(if first_time {
        transport.seeds.clone()
    } else {
        fastrand::choice(&transport.seeds).into_iter().cloned().collect()
    });

    let (ranges, _) = future::select_ok(nodes.into_iter().map(|node| ranges_at(transport, node).boxed())).await?;
    // A lone node may sit behind an address that it does not know; stay with the one that works.
    let lone = ranges
        .iter()
        .flat_map(|range| &range.servers)
        .all(|info| Some(info.addr()) == ranges[0].servers.first().map(ConnectionInfo::addr));
    if !(lone && first_time && transport.seeds.len() == 1) {
        let changes = transport.map.write().replace(&transport.seeds, ranges);
        if changes.has_new_server {
            transport.clocks.servers_changed.notify_one();
        }
        // The client may have no connection to the successor yet, by which to notice its grace.
        if changes.has_lost_a_master {
            transport.activity.reclaim_holds();
        }
    }
    Ok(())
}

/// Refreshes the map whenever something fails, and now and then while the client is active.
pub(super) async fn follow(transport: Arc<Transport>) {
    loop {
        let requested = transport.topology_check.notified();
        let denied = refresh(&transport).await.is_err_and(|error| !error.is_transient());
        tokio::time::sleep(if denied { MAX_BETWEEN_REFRESHES / 10 } else { MIN_BETWEEN_REFRESHES }).await;
        tokio::select! {
            () = requested => {}
            () = tokio::time::sleep(MAX_BETWEEN_REFRESHES).then(|()| transport.activity.until_active()) => {}
        }
    }
}
