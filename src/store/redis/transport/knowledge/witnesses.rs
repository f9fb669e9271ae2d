//! Finds out whether it is safe to go on without a replica that has stopped confirming.
//!
//! From the master's side, a dead replica looks just like a failover or a partition. So those who would fail the master over
//! are asked: a majority of the sentinels, or of the Cluster's masters, must have heard from it since the stall began, no
//! failover may be running, and no replica may answer as a master. Behind a plain address nobody else can be asked.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use redis::{Cmd, ConnectionInfo, FromRedisValue, InfoDict};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::base::planted::is_planted;
use crate::store::redis::transport::dial::{self, Source, untimed};
use crate::store::redis::transport::node::{Endpoint, Node};
use crate::store::redis::transport::profile::{self, Findings, Profile};
use crate::store::redis::transport::request::Lane;
use crate::store::redis::transport::router::Transport;
use crate::store::redis::transport::sentinel::{Fields, Sentinels};
use crate::store::redis::transport::url::moved_to;
use crate::store::redis::transport::{Settings, cluster, login};

/// A witness that takes longer is not heard, and a replica that does counts as down.
const ANSWER_TIME: Duration = Duration::from_millis(400);
const RETRY: Duration = Duration::from_millis(200);

/// Returns once it is safe, and not before `earliest`. `stalled` is a time at which the replica had stopped.
pub(in super::super) async fn consent(
    transport: Arc<Transport>,
    endpoint: Arc<Endpoint>,
    server: Arc<Profile>,
    stalled: Instant,
    earliest: Instant,
) {
    sleep_until(earliest).await;
    if is_planted("no-witnesses") {
        return;
    }
    loop {
        let is_sole_master = async {
            match &endpoint.source {
                Source::Master(sentinels) => sentinels_vouch(sentinels, &transport.settings, &server, stalled).await,
                _ if transport.map.read().masters().is_some() => cluster_vouches(&transport, &endpoint, stalled).await,
                _ => still_leads_there(&transport, &endpoint, &server).await,
            }
        };
        let replicas = transport.named_replicas(&endpoint).unwrap_or_default();
        let promotions = join_all(replicas.iter().map(|replica| answers_as_master(replica, &transport.settings)));
        let (is_sole_master, promotions) = tokio::join!(is_sole_master, promotions);
        if is_sole_master && !promotions.contains(&true) {
            return;
        }
        sleep(RETRY).await;
    }
}

/// Asks a data server one thing, on a connection of its own. Also gives when the question was sent.
pub(in super::super) async fn ask<T: FromRedisValue>(
    server: &ConnectionInfo,
    settings: &Settings,
    question: &[&str],
    limit: Duration,
) -> Option<(T, Instant)> {
    let asking = async {
        let mut connection = login::dial(server, settings, untimed(), Lane::Locks).await.ok()?;
        let sent = Instant::now();
        let answer = connection.send_packed_command(Cmd::new().arg(question)).await.ok()?;
        Some((redis::from_redis_value(answer).ok()?, sent))
    };
    timeout(limit, asking).await.ok()?
}

async fn answers_as_master(replica: &ConnectionInfo, settings: &Settings) -> bool {
    let answer = ask::<InfoDict>(replica, settings, &["INFO", "replication"], ANSWER_TIME).await;
    answer.is_some_and(|(info, _)| info.get::<String>("role").as_deref() == Some("master"))
}

/// A name or a proxy may have been moved to a new master while the old one keeps its connections.
async fn still_leads_there(transport: &Transport, endpoint: &Endpoint, server: &Arc<Profile>) -> bool {
    let settings = &transport.settings;
    let dialling = profile::connect(&endpoint.source, settings, Some(server.clone()), Lane::Locks);
    let Ok((_, Findings::New(found))) = dial::within(settings.request_timeout, &endpoint.source, dialling).await else {
        return false;
    };
    let is_same = server.run.includes(&found.surveys);
    if !is_same {
        endpoint.redial.send_replace(());
    }
    is_same
}

/// What one sentinel says of the master.
struct Testimony {
    /// How many sentinels there are.
    total: usize,
    vouches: bool,
    is_failing_over: bool,
    peers: Vec<ConnectionInfo>,
}

async fn sentinels_vouch(sentinels: &Sentinels, settings: &Settings, server: &Profile, stalled: Instant) -> bool {
    let hear = async |witnesses: &[ConnectionInfo]| -> Vec<Testimony> {
        let testify = |it| timeout(ANSWER_TIME, testimony(it, &sentinels.name, settings, &server.address, stalled));
        join_all(witnesses.iter().map(testify)).await.into_iter().flatten().flatten().collect()
    };
    let mut heard = hear(&sentinels.addresses).await;
    let total = heard.iter().map(|testimony| testimony.total).fold(sentinels.addresses.len(), usize::max);
    // The URL names only some of them. One sentinel and its peers are all of them, with none counted twice.
    if total > sentinels.addresses.len() && !heard.iter().any(|testimony| testimony.is_failing_over) {
        heard.truncate(1);
        heard.extend(hear(&heard[0].peers).await);
    }
    !heard.iter().any(|testimony| testimony.is_failing_over)
        && heard.iter().filter(|testimony| testimony.vouches).count() > total / 2
}

async fn testimony(
    sentinel: &ConnectionInfo,
    name: &str,
    settings: &Settings,
    master: &str,
    stalled: Instant,
) -> Option<Testimony> {
    let mut connection = dial::dial(sentinel, &settings.certificates, untimed(), Lane::Locks).await.ok()?;
    let mut questions = redis::pipe();
    for subject in ["MASTER", "GET-MASTER-ADDR-BY-NAME", "SENTINELS"] {
        questions.cmd("SENTINEL").arg(subject).arg(name);
    }
    let stalled_for = stalled.elapsed();
    let [state, address, peers] = connection.send_packed_commands(&questions, 0, 3).await.ok()?.try_into().ok()?;
    let (host, port): (String, u16) = redis::from_redis_value(address).ok()?;
    let names_master = moved_to(sentinel, &host, port).addr().to_string() == master;
    // A sentinel that may not show the master's state can only name it.
    let state: Fields = redis::from_redis_value(state).unwrap_or_default();
    let number = |field: &str| state.get(field).and_then(|text| text.parse::<u64>().ok());
    let flags = state.get("flags").map_or("", String::as_str);
    let has_heard = number("last-ok-ping-reply").is_none_or(|ago| Duration::from_millis(ago) < stalled_for);
    let peer = |peer: &Fields| Some(moved_to(sentinel, peer.get("ip")?, peer.get("port")?.parse().ok()?));
    Some(Testimony {
        total: number("num-other-sentinels").unwrap_or(0) as usize + 1,
        vouches: names_master && has_heard && !flags.contains("_down"),
        is_failing_over: !names_master || flags.contains("failover_in_progress"),
        peers: redis::from_redis_value::<Vec<Fields>>(peers).unwrap_or_default().iter().filter_map(peer).collect(),
    })
}

/// The master itself counts among those that have heard from it.
async fn cluster_vouches(transport: &Arc<Transport>, endpoint: &Arc<Endpoint>, stalled: Instant) -> bool {
    let (masters, id) = {
        let map = transport.map.read();
        (map.masters().unwrap_or_default(), map.id_of(endpoint).unwrap_or_default())
    };
    let own_view = View::of(endpoint, &transport.settings).await;
    let vouches = async |witness: &Arc<Node>| {
        let Some(view) = View::of(&witness.endpoint, &transport.settings).await else {
            // It may not show whom it has heard from, but it stops naming a replica that a majority finds to have failed.
            let is_short = timeout(ANSWER_TIME, cluster::is_short_of_replicas_at(transport, witness, &id)).await;
            return matches!(is_short, Ok(Ok(true)));
        };
        // Each node pings only one other in a second. An answer in either direction shows that the two are in touch.
        let witness_id = transport.map.read().id_of(&witness.endpoint).unwrap_or_default();
        let has_answered = own_view.as_ref().is_some_and(|own| own.has_had_a_pong_since(&witness_id, stalled));
        view.is_sound_master(&id) && (has_answered || view.has_had_a_pong_since(&id, stalled))
    };
    let others = masters.iter().filter(|node| !Arc::ptr_eq(&node.endpoint, endpoint));
    let vouching = join_all(others.map(&vouches)).await.into_iter().filter(|&vouches| vouches).count();
    transport.is_master(endpoint) && 1 + vouching > masters.len() / 2
}

/// What one node of a cluster says of the others.
struct View {
    /// Its answer to CLUSTER NODES.
    nodes: String,
    /// When it was asked, by this clock and by its own.
    asked: Instant,
    its_time: Duration,
}

impl View {
    /// It asks on a connection of its own, since the client's other connections to the node may be held up by WAIT.
    async fn of(node: &Endpoint, settings: &Settings) -> Option<Self> {
        let asking = async {
            let mut connection = node.source.dial(settings, Lane::Locks).await.ok()?;
            let (mut questions, asked) = (redis::pipe(), Instant::now());
            questions.cmd("CLUSTER").arg("NODES").cmd("TIME");
            let [nodes, time] = connection.send_packed_commands(&questions, 0, 2).await.ok()?.try_into().ok()?;
            let (seconds, micros): (u64, u64) = redis::from_redis_value(time).ok()?;
            let its_time = Duration::from_secs(seconds).checked_add(Duration::from_micros(micros))?;
            Some(Self { nodes: redis::from_redis_value(nodes).ok()?, asked, its_time })
        };
        timeout(ANSWER_TIME, asking).await.ok()?
    }

    /// One of the words in the line about the node with this id.
    fn word(&self, id: &str, index: usize) -> Option<&str> {
        self.nodes.lines().find(|line| line.split(' ').next() == Some(id))?.split(' ').nth(index)
    }

    fn is_sound_master(&self, id: &str) -> bool {
        self.word(id, 2).is_some_and(|flags| flags.split(',').any(|flag| flag == "master") && !flags.contains("fail"))
    }

    fn has_had_a_pong_since(&self, id: &str, since: Instant) -> bool {
        let last_pong = self.word(id, 5).and_then(|millis| millis.parse().ok()).map(Duration::from_millis);
        last_pong.is_some_and(|pong| self.its_time.saturating_sub(pong) < self.asked.saturating_duration_since(since))
    }
}
