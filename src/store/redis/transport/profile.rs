//! Finds out, on each new connection, what is at the other end and what it allows.

use std::sync::Arc;

use redis::{InfoDict, RedisResult, Value};

use super::dial::{self, Source};
use super::driver::Connection;
use super::knowledge::Run;
use super::knowledge::survey::{self, Survey};
use super::request::Lane;
use super::{Settings, cluster, failure};
use crate::base::error::{Error, ErrorKind, Result};
use crate::store::redis::protocol::keys::grace_flag_name;
use crate::store::redis::protocol::keys::probe_name;
use crate::store::redis::protocol::script::{IDENTIFY, lua};

/// A proxy over two servers sends all of these to one of them once in 2^31.
const PROOF_KEYS: usize = 32;

#[derive(Clone, Debug, Default)]
pub(crate) struct Profile {
    pub(crate) address: String,
    pub(crate) run_id: Option<String>,
    pub(super) cluster: bool,
    /// Messages stay on their shard.
    pub(super) sharded: bool,
    /// Proven to be one Redis, so that different names may share a script call.
    pub(super) single: bool,
    pub(super) can_publish: bool,
    pub(super) denies_plain_reads: bool,
    /// A proxy that closes the connection on a command that it does not know.
    pub(super) hangs_up: bool,
    /// It is a replica in a cluster, so it has no slots until it is promoted.
    pub(super) is_replica: bool,
    /// It would go on taking writes as a replica, so only WAIT shows at once that it has been demoted.
    pub(super) writes_as_a_replica: bool,
    pub(super) lacks_wait: bool,
    /// The key that marks the runs of each server at the other end.
    pub(super) markers: Vec<String>,
    /// The key that exists during the grace of each, if steps are to look for that.
    pub(super) grace_flags: Vec<String>,
    /// How many replicas a cluster's master names as its own. The first calls go by this, before there is a map of slots.
    pub(super) own_replicas: Option<u32>,
    /// What those servers said when the connection was made.
    pub(super) surveys: Vec<Survey>,
    /// The transport fills this in when it [learns](super::Transport::learn) of the connection.
    pub(crate) run: Arc<Run>,
    /// The version that it reports, if that is before 6.0. Some that imitate Redis can do more than theirs says.
    old_version: Option<(u32, u32)>,
}

/// Which keys a script may name beside its first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sharding {
    /// Any: it is proven to be one Redis.
    None,
    /// Those of the same slot: it is a cluster, or may be a sharded service.
    BySlot,
    /// None that another client could find again: a proxy places them by rules of its own.
    Opaque,
}

impl Profile {
    /// It must be known not to be a proxy over several servers.
    pub(super) fn takes_plain_reads(&self) -> bool {
        (self.single || self.cluster) && !self.denies_plain_reads
    }

    /// Whether a script may name keys of any slot beside its first. A proxy that hangs up looks only at the first.
    pub(super) fn takes_any_keys(&self) -> bool {
        self.single || self.hangs_up
    }

    pub(super) fn sharding(&self) -> Sharding {
        match (self.single, self.hangs_up) {
            (true, _) => Sharding::None,
            (false, false) => Sharding::BySlot,
            (false, true) => Sharding::Opaque,
        }
    }
}

/// What a new connection has found of its server.
pub(super) enum Findings {
    New(Box<Profile>),
    /// The server was not probed again.
    AsKnown(Arc<Profile>),
}

/// Dials, probes and surveys. `known` is what the last connection found.
pub(super) async fn connect(
    source: &Source,
    settings: &Settings,
    known: Option<Arc<Profile>>,
    lane: Lane,
) -> Result<(Connection, Findings)> {
    if let Some(known) = known.as_ref().filter(|known| lane == Lane::Reads && known.takes_plain_reads())
        && let Some(connection) = dial_same_master(source, settings, known).await?
    {
        return Ok((connection, Findings::AsKnown(known.clone())));
    }
    let (mut connection, mut profile) = dial_and_probe(source, settings, known.as_deref(), lane).await?;
    let surveyed = first_survey(&mut connection, &mut profile, settings, known.as_deref()).await;
    surveyed.map_err(|error| failure::from_client(&profile.address, error))??;
    if let (Source::Fixed(asked), Some(marker), None) = (source, profile.markers.first(), known)
        && profile.cluster
    {
        let slots = connection.send_packed_command(redis::cmd("CLUSTER").arg("SLOTS")).await;
        let slots = slots.map_err(|error| failure::from_client(&profile.address, error))?;
        profile.own_replicas = cluster::replicas_in(asked, &slots, marker);
    }
    Ok((connection, Findings::New(Box::new(profile))))
}

/// Opens a connection for plain reads, if the server is still the known one and a master. Probes and surveys write, so they
/// would not be answered while writes are paused.
async fn dial_same_master(source: &Source, settings: &Settings, known: &Profile) -> Result<Option<Connection>> {
    let mut connection = source.dial(settings, Lane::Reads).await?;
    let info = connection.send_packed_command(&redis::cmd("INFO")).await;
    let found = info.ok().and_then(|info| read_info(source, settings, &info).ok());
    let is_same = |found: Profile| found.run_id.is_some() && found.run_id == known.run_id && !found.is_replica;
    Ok(found.is_some_and(is_same).then_some(connection))
}

/// The outer error is the connection's; the inner one, a server that will not do.
async fn first_survey(
    connection: &mut Connection,
    server: &mut Profile,
    settings: &Settings,
    known: Option<&Profile>,
) -> RedisResult<Result<()>> {
    server.markers = match survey::find_markers(connection, server, &settings.prefix).await? {
        Ok(markers) => markers,
        Err(error) => return Ok(Err(error)),
    };
    if server.takes_any_keys() && !settings.quorum_member {
        server.grace_flags = server.markers.iter().map(|marker| grace_flag_name(marker)).collect();
    }
    let mut questions = redis::pipe();
    for command in survey::commands(server, settings, known.map(|known| &*known.run)) {
        questions.add_command(command);
    }
    let answers = connection.send_packed_commands(&questions, 0, questions.len()).await?;
    let surveys = answers.iter().filter_map(|answer| Survey::read(&server.address, answer).transpose()).collect();
    server.surveys = match (surveys, not_ready(&server.address, &answers)) {
        (Ok(surveys), None) => surveys,
        (Err(error), _) | (_, Some(error)) => return Ok(Err(error)),
    };
    if let Some(error) = server.surveys.iter().find_map(|survey| odd_role(&server.address, survey.role.as_deref()?)) {
        return Ok(Err(error));
    }
    server.lacks_wait = server.hangs_up;
    if !server.hangs_up
        && !server.is_replica
        && settings.min_replicas.is_none()
        && server.surveys.iter().any(Survey::may_have_replicas)
    {
        let answer = connection.send_packed_command(redis::cmd("WAIT").arg(0).arg(1)).await?;
        server.lacks_wait = matches!(&answer, Value::ServerError(error) if failure::lacks_wait(error));
    }
    Ok(Ok(()))
}

pub(super) async fn dial_and_probe(
    source: &Source,
    settings: &Settings,
    known: Option<&Profile>,
    lane: Lane,
) -> Result<(Connection, Profile)> {
    let mut connection = source.dial(settings, lane).await?;
    if let Ok(profile) = probe(&mut connection, source, settings, known).await {
        return Ok((connection, profile?));
    }
    // A network that resets connections for a while must not be taken for a proxy. So this time the probe follows a PING.
    let mut connection = dial_and_ping(source, settings, lane).await?;
    if let Ok(profile) = probe(&mut connection, source, settings, known).await {
        return Ok((connection, profile?));
    }
    // Some proxies hang up on any command that they do not know. Assume the least.
    let (mut connection, address) = (dial_and_ping(source, settings, lane).await?, source.to_string());
    if settings.several_seeds {
        return Err(no_cluster(&address));
    }
    if settings.min_replicas > Some(0) {
        let answer = connection.send_packed_command(redis::cmd("WAIT").arg(0).arg(1)).await;
        answer.map_err(|error| {
            Error::unsupported(format!("min_replicas needs WAIT, which the proxy at {address} does not pass on"))
                .caused_by(error)
        })?;
    }
    Ok((connection, Profile { address, hangs_up: true, ..Profile::default() }))
}

async fn dial_and_ping(source: &Source, settings: &Settings, lane: Lane) -> Result<Connection> {
    let (mut connection, address) = (source.dial(settings, lane).await?, source.to_string());
    let error = match (connection.send_packed_command(&redis::cmd("PING")).await, source.locate().await?) {
        (Ok(pong), _) => return check_login(&address, &pong).map(|()| connection),
        (Err(error), Some(info)) => return Err(dial::explain_refusal(&info, &settings.certificates, error).await),
        (Err(error), None) => error,
    };
    Err(failure::from_client(&address, error))
}

/// The outer error is the connection's; the inner one, a server that will not do.
async fn probe(
    connection: &mut Connection,
    source: &Source,
    settings: &Settings,
    known: Option<&Profile>,
) -> RedisResult<Result<Profile>> {
    let mut questions = redis::pipe();
    questions.cmd("INFO");
    if !settings.polling_only {
        questions.cmd("PUBLISH").arg(probe_name(&settings.prefix)).arg("");
    }
    let answers = connection.send_packed_commands(&questions, 0, questions.len()).await?;
    if let Some(error) = not_ready(&source.to_string(), &answers) {
        return Ok(Err(error));
    }
    let mut profile = match read_info(source, settings, answers.first().unwrap_or(&Value::Nil)) {
        Ok(profile) => profile,
        refused => return Ok(refused),
    };
    profile.can_publish = matches!(answers.get(1), Some(Value::Int(_)));
    if is_garnet(&answers[0]) && setting(connection, "lua-transaction-mode").await?.as_deref() != Some("yes") {
        return Ok(Err(Error::unsupported(format!(
            "the server at {} is Garnet, whose scripts are atomic only with --lua-transaction-mode, and it does not show \
             that to be on",
            profile.address
        ))));
    }
    if settings.several_seeds && !profile.cluster && !acts_as_cluster(connection, &settings.prefix).await? {
        return Ok(Err(no_cluster(&profile.address)));
    }
    if (known.is_none() || profile.old_version.is_some())
        && let Some(error) = try_basics(connection, &profile, &settings.prefix).await?
    {
        return Ok(Err(error));
    }
    if let (Some(run_id), false) = (&profile.run_id, profile.cluster) {
        let proven = known.is_some_and(|known| known.single && known.run_id == profile.run_id);
        profile.single = proven || {
            let answers = identify(connection, &settings.prefix).await?;
            if let Some(error) = not_ready(&source.to_string(), &answers) {
                return Ok(Err(error));
            }
            answers.iter().all(|answer| matches!(answer, Value::BulkString(id) if id == run_id.as_bytes()))
        };
    }
    if profile.single {
        profile.writes_as_a_replica = setting(connection, "replica-read-only").await?.as_deref() == Some("no");
    }
    Ok(Ok(profile))
}

/// `None` if the server does not show it.
async fn setting(connection: &mut Connection, name: &str) -> RedisResult<Option<String>> {
    let answer = connection.send_packed_command(redis::cmd("CONFIG").arg("GET").arg(name)).await?;
    Ok(redis::from_redis_value::<(String, String)>(answer).ok().map(|(_, value)| value))
}

fn is_garnet(info: &Value) -> bool {
    redis::from_redis_value_ref::<InfoDict>(info).is_ok_and(|info| info.contains_key(&"garnet_version"))
}

/// A server that is neither a master nor a replica, such as an active replica of KeyDB, grants beside its peers.
fn odd_role(address: &str, role: &str) -> Option<Error> {
    let error =
        || Error::unsupported(format!("Redis at {address} has the role {role:?}, and locks need a sole master"));
    (!matches!(role, "master" | "slave" | "replica")).then(error)
}

fn no_cluster(address: &str) -> Error {
    Error::invalid(format!(
        "Redis at {address} is not a cluster node; for independent servers use Redlock, or one --url for each"
    ))
}

/// For a server whose INFO does not say so. Any of these commands may be denied.
async fn acts_as_cluster(connection: &mut Connection, prefix: &str) -> RedisResult<bool> {
    let mut questions = redis::pipe();
    questions.cmd("CLUSTER").arg("SLOTS").cmd("HELLO").arg(2).exists([(); 8].map(|()| probe_name(prefix)).as_slice());
    Ok(match &connection.send_packed_commands(&questions, 0, 3).await?[..] {
        [Value::Array(_), ..] => true,
        [_, Value::Array(hello), _] if hello.contains(&Value::BulkString("cluster".into())) => true,
        [.., Value::ServerError(error)] => matches!(error.code(), "CROSSSLOT" | "MOVED" | "CLUSTERDOWN"),
        _ => false,
    })
}

/// Why no lock could work here, if a script shows that. A script's own error would not name the command.
async fn try_basics(connection: &mut Connection, server: &Profile, prefix: &str) -> RedisResult<Option<Error>> {
    // A cluster node runs the script only for the keys that it owns.
    let (calls, keys) = match (server.cluster, server.old_version) {
        (false, _) => (1, 1),
        (true, None) => (1, 0),
        (true, Some(_)) => (PROOF_KEYS, 1),
    };
    let mut questions = redis::pipe();
    for _ in 0..calls {
        questions.cmd("EVAL").arg(lua!("try_basics")).arg(keys).arg((keys > 0).then(|| probe_name(prefix)));
    }
    let address = &server.address;
    Ok(connection.send_packed_commands(&questions, 0, calls).await?.iter().find_map(|answer| {
        let answer = redis::from_redis_value_ref::<String>(answer).ok()?;
        let (command, why) = answer.split_once(' ')?;
        if why.contains(failure::NOT_FROM_SCRIPTS) {
            let message = format!("Redis at {address} does not let scripts call {command} ({why})");
            return Some(Error::new(ErrorKind::Denied, message));
        }
        let (major, minor) = server.old_version.filter(|_| !why.contains("OOM "))?;
        Some(Error::unsupported(format!(
            "Redis at {address} is version {major}.{minor}, and lacks what 6.0 or later has ({command}: {why})"
        )))
    }))
}

/// A refusal that will pass must not be taken for what the server allows.
fn not_ready(address: &str, answers: &[Value]) -> Option<Error> {
    answers.iter().find_map(|answer| match answer {
        Value::ServerError(error) if matches!(error.code(), "BUSY" | "LOADING" | "MASTERDOWN") => {
            Some(failure::from_server(address, error))
        }
        _ => None,
    })
}

fn check_login(address: &str, answer: &Value) -> Result<()> {
    match answer {
        Value::ServerError(error) if matches!(error.code(), "NOAUTH" | "DENIED") || failure::is_crowded(error) => {
            Err(failure::from_server(address, error))
        }
        _ => Ok(()),
    }
}

fn read_info(source: &Source, settings: &Settings, answer: &Value) -> Result<Profile> {
    let address = source.to_string();
    check_login(&address, answer)?;
    let Ok(info) = redis::from_redis_value_ref::<InfoDict>(answer) else {
        return Ok(Profile { address, ..Profile::default() });
    };
    let field = |name: &str| info.get::<String>(name);
    let mode = field("redis_mode").or_else(|| field("server_mode")).unwrap_or_default();
    let cluster = mode == "cluster";
    let version = field("redis_version").and_then(|version| {
        let mut numbers = version.split('.').map(|number| number.parse::<u32>().ok());
        Some((numbers.next()??, numbers.next()??))
    });

    if mode == "sentinel" {
        return Err(Error::invalid(format!("{address} is a Sentinel; use redis+sentinel://{address}/<master name>")));
    }
    if cluster && (settings.quorum_member || !matches!(source, Source::Fixed(_))) {
        return Err(Error::invalid(format!("Redis at {address} is a cluster node; give the client its URL alone")));
    }
    let role = field("role").unwrap_or_else(|| "master".into());
    odd_role(&address, &role).map_or(Ok(()), Err)?;
    if !cluster && role != "master" {
        let listed_by_mistake = settings.quorum_member && matches!(source, Source::Fixed(_));
        return Err(failure::replica(
            &address,
            if listed_by_mistake { ErrorKind::InvalidInput } else { ErrorKind::Unavailable },
        ));
    }
    Ok(Profile {
        address,
        run_id: field("run_id"),
        cluster,
        is_replica: role != "master",
        old_version: version.filter(|&version| version < (6, 0)),
        sharded: cluster && version >= Some((7, 0)),
        ..Profile::default()
    })
}

/// INFO alone proves nothing: a proxy may pass it to one of its shards. So ask
/// who runs scripts for many keys, and whether one call may name them all.
async fn identify(connection: &mut Connection, prefix: &str) -> RedisResult<Vec<Value>> {
    let keys: Vec<String> = (0..PROOF_KEYS).map(|_| probe_name(prefix)).collect();
    let mut questions = redis::pipe();
    for keys in keys.chunks(1).chain([&keys[..]]) {
        questions.cmd("EVAL").arg(IDENTIFY.source()).arg(keys.len()).arg(keys);
    }
    connection.send_packed_commands(&questions, 0, questions.len()).await
}
