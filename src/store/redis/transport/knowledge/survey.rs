//! Asks a server about its present run. `lua/survey.lua` says what that does.

use std::time::Duration;

use redis::{Cmd, InfoDict, RedisResult, Value};

use super::Run;
use crate::base::error::{Error, ErrorKind, Result};
use crate::store::redis::protocol::keys::{grace_flag_name, marker_name, swept_names};
use crate::store::redis::protocol::reply;
use crate::store::redis::protocol::script::{IDENTIFY, SURVEY};
use crate::store::redis::protocol::server::{MemoryPolicy, list_of_runs};
use crate::store::redis::transport::driver::Connection;
use crate::store::redis::transport::profile::Profile;
use crate::store::redis::transport::{Settings, failure};
use crate::store::replicas::{PATIENCE, Sighting};

/// So many keys find each of up to eight servers behind a proxy, but for one time in 600.
const MARKERS_TRIED_AT_ONCE: u32 = 64;
/// A node of a cluster that has none of these has very few slots. Each client then keeps a grace of its own there.
const MAX_MARKERS_TRIED: u32 = 1024;

/// What one server said of itself.
#[derive(Clone, Debug)]
pub(crate) struct Survey {
    /// It is `None` where INFO is denied.
    pub(super) run: Option<String>,
    pub(crate) role: Option<String>,
    /// These three are in ms on the server's clock. The last two are zero if the run had no grace.
    now: u64,
    grace_start: u64,
    pub(super) grace_end: u64,
    was_promoted: bool,
    pub(super) memory: MemoryPolicy,
    /// How much it has written to its replicas.
    pub(super) offset: u64,
    replicas: Vec<Replica>,
}

#[derive(Clone, Debug)]
struct Replica {
    is_online: bool,
    /// For how long it has not been heard from.
    lag: Duration,
    offset: u64,
}

impl Replica {
    /// Reads a line of INFO such as `ip=10.0.0.2,port=6379,state=online,offset=812,lag=0`.
    fn parse(line: &str) -> Self {
        let field = |name| line.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        let number = |name| field(name).and_then(|text| text.parse().ok()).unwrap_or(0);
        Self {
            is_online: field("state") == Some("online"),
            lag: Duration::from_secs(number("lag")),
            offset: number("offset"),
        }
    }
}

impl Survey {
    /// Gives `None` for a refusal, which may pass or concern only one server of a proxy.
    pub(crate) fn read(address: &str, value: &Value) -> Result<Option<Self>> {
        if let Some(why) = reply::text(value).and_then(|text| text.strip_prefix("unfit ")) {
            return Err(unfit(address, why));
        }
        let Ok((now, run, grace_start, grace_end, info)) = redis::from_redis_value_ref::<(_, _, _, _, String)>(value)
        else {
            return Ok(None);
        };
        let info = InfoDict::new(&info);
        let text = |name: &str| info.get::<String>(name);
        let number = |name: &str| text(name).and_then(|text| text.parse().ok()).unwrap_or(0);
        Ok(Some(Self {
            run,
            role: text("role"),
            now,
            grace_start,
            grace_end,
            was_promoted: text("master_replid2").is_some_and(|id| id.contains(|digit| digit != '0')),
            memory: MemoryPolicy::of(number("maxmemory"), &text("maxmemory_policy").unwrap_or_default()),
            offset: number("master_repl_offset"),
            replicas: (0..)
                .map_while(|index| text(&format!("slave{index}")))
                .map(|line| Replica::parse(&line))
                .collect(),
        }))
    }

    pub(crate) fn is_of_a_master(&self) -> bool {
        self.role.as_deref().is_none_or(|role| role == "master")
    }

    pub(super) fn hides_replicas(&self) -> bool {
        self.role.is_none()
    }

    /// Whether there may be any use for WAIT.
    pub(crate) fn may_have_replicas(&self) -> bool {
        self.hides_replicas() || !self.replicas.is_empty()
    }

    pub(super) fn grace_left(&self) -> Option<Duration> {
        (self.grace_end > self.now).then(|| Duration::from_millis(self.grace_end - self.now))
    }

    /// For how long clients have known it as a promoted server.
    pub(super) fn promoted_for(&self) -> Option<Duration> {
        (self.was_promoted && self.grace_start > 0)
            .then(|| Duration::from_millis(self.now.saturating_sub(self.grace_start)))
    }

    /// `earlier_offset` is how much the master had written at the survey before.
    pub(super) fn sighting(&self, earlier_offset: u64) -> Sighting {
        let count = |which: &dyn Fn(&Replica) -> bool| self.replicas.iter().filter(|it| which(it)).count() as u32;
        let is_prompt = |replica: &Replica| replica.is_online && replica.lag < PATIENCE;
        Sighting {
            online: count(&|replica| replica.is_online),
            prompt: count(&is_prompt),
            caught_up: count(&|replica| is_prompt(replica) && replica.offset >= earlier_offset),
            copying: count(&|replica| !replica.is_online),
            named: None,
        }
    }
}

fn unfit(address: &str, why: &str) -> Error {
    match why.strip_prefix("TIME ") {
        Some(why) => Error::new(
            ErrorKind::Denied,
            format!("Redis at {address} does not let scripts call TIME, which every lock needs ({why})"),
        ),
        None => Error::unsupported(format!(
            "Redis at {address} is a 32-bit build, whose scripts cannot write a fence or a time; use a 64-bit one"
        )),
    }
}

/// One survey for each server at the other end. They begin no grace on the run that is `known`, which has had its own.
pub(crate) fn commands(server: &Profile, settings: &Settings, known: Option<&Run>) -> Vec<Cmd> {
    let grace = match settings.restart_grace.as_millis() {
        // A Redlock master has no grace, but its marker tells when it was promoted.
        _ if settings.quorum_member => "0".into(),
        0 => String::new(),
        millis => millis.to_string(),
    };
    let (source, known) = (SURVEY.source(), list_of_runs(known.map_or(&[], Run::names)));
    let command = |marker: Option<&String>| {
        let mut keys = Vec::from_iter(marker.cloned());
        if let Some(marker) = marker.filter(|_| server.takes_any_keys()) {
            keys.push(grace_flag_name(marker));
            keys.extend(swept_names(&settings.prefix, 0));
        }
        let mut command = redis::cmd("EVAL");
        command.arg(&source).arg(keys.len()).arg(keys).arg(&grace).arg(&known);
        command
    };
    match &server.markers[..] {
        [] => vec![command(None)],
        markers => markers.iter().map(Some).map(command).collect(),
    }
}

/// The key that marks the runs of each server at the other end. Every client finds the same: the first that is routed there.
/// A key that a proxy could not deliver may be that of a server which is down, so it counts too. Its survey shows a new run once
/// the server is back, and the connection is then made anew.
///
/// The inner error is that of a cluster that is down. A grace must not begin yet, since no holder could use it.
pub(crate) async fn find_markers(
    connection: &mut Connection,
    server: &Profile,
    prefix: &str,
) -> RedisResult<Result<Vec<String>>> {
    if server.single {
        return Ok(Ok(vec![marker_name(prefix, 0)]));
    }
    let (source, mut markers, mut servers) = (IDENTIFY.source(), Vec::new(), Vec::new());
    for first in (0..MAX_MARKERS_TRIED).step_by(MARKERS_TRIED_AT_ONCE as usize).take_while(|_| !server.is_replica) {
        let names: Vec<_> = (first..first + MARKERS_TRIED_AT_ONCE).map(|number| marker_name(prefix, number)).collect();
        let mut questions = redis::pipe();
        for name in &names {
            questions.cmd("EVAL").arg(&source).arg(1).arg(name);
        }
        let answers = connection.send_packed_commands(&questions, 0, names.len()).await?;
        if let Some(Value::ServerError(error)) = answers.iter().find(|answer| failure::is_cluster_down(answer)) {
            return Ok(Err(failure::from_server(&server.address, error)));
        }
        let is_elsewhere = answers.iter().all(failure::is_redirect);
        for (name, answer) in names.into_iter().zip(answers) {
            match &answer {
                Value::BulkString(_) if !servers.contains(&answer) => {
                    markers.push(name);
                    servers.push(answer);
                }
                Value::ServerError(error)
                    if !server.cluster && failure::from_server(&server.address, error).is_transient() =>
                {
                    markers.push(name);
                }
                _ => {}
            }
        }
        if !is_elsewhere {
            break;
        }
    }
    Ok(Ok(markers))
}
