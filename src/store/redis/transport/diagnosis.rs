//! Facts about each master, for `redlatch doctor` to judge.
//!
//! They are gathered on connections of their own, and nothing is written. What
//! a server will not tell is left unknown.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use redis::{Cmd, ConnectionInfo, FromRedisValue, InfoDict, Value};
use tokio::time::Instant;

use super::dial::within;
use super::driver::Connection;
use super::knowledge::witnesses;
use super::node::Endpoint;
use super::profile::{self, Profile};
use super::pubsub::PubSubConnection;
use super::request::Lane;
use super::router::Transport;
use super::url::moved_to;
use super::{failure, listener};
use crate::base::error::{Error, ErrorKind, Result};
use crate::store::redis::protocol::script::{Script, lua};

/// Finds which of the lock script's commands are denied.
static TRY_COMMANDS: Script = Script::new(lua!("try_commands"));

/// One master, and what it said about itself or why it is of no use.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Diagnosis {
    /// Its host and port, or its socket.
    pub address: String,
    /// An error if it is out of reach, refuses the login, is too old or is a replica.
    pub facts: Result<Facts>,
}

/// What a usable master said about itself.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Facts {
    /// The time of a PING.
    pub round_trip: Duration,
    /// Whether it is a node of a cluster.
    pub cluster: bool,
    /// The commands that locks need and that it denies.
    pub denied: Vec<String>,
    /// Why waiters would have to poll, if they would.
    pub no_messages: Option<Error>,
    /// Seconds that its clock is ahead of this machine's, give or take a round trip.
    pub clock_ahead: Option<f64>,
    /// The same for each of its replicas that answers, with the replica's address.
    pub replica_clocks: Vec<(String, f64)>,
    /// Whether it cannot tell that its replicas have a write.
    pub lacks_wait: bool,
    /// Its `appendfsync` setting.
    pub append_fsync: Option<String>,
    info: Option<InfoDict>,
}

impl Facts {
    /// A field of its INFO.
    pub fn info<T: std::str::FromStr>(&self, field: &str) -> Option<T> {
        self.info.as_ref()?.get::<String>(field)?.parse().ok()
    }
}

impl Transport {
    /// Examines every master, in order of address.
    pub(crate) async fn diagnose(self: &Arc<Self>) -> Vec<Diagnosis> {
        let masters = async { self.masters(&self.connect().await?.server).await }.await;
        // If that failed the seeds show why, unless each is sound by itself.
        let unlisted = masters.as_ref().err().cloned();
        let masters = masters.unwrap_or_else(|_| self.seeds.clone());
        let mut diagnoses = join_all(masters.iter().map(|node| async {
            let source = &node.endpoint.source;
            // A handful of round trips, where a request has one.
            let limit = self.settings.request_timeout * 2;
            let facts = within(limit, source, self.examine(&node.endpoint)).await;
            Diagnosis { address: source.to_string(), facts }
        }))
        .await;
        diagnoses.sort_by(|a, b| a.address.cmp(&b.address));
        if let Some(error) = unlisted.filter(|_| diagnoses.iter().all(|master| master.facts.is_ok())) {
            diagnoses.push(Diagnosis { address: "All masters".into(), facts: Err(error) });
        }
        diagnoses
    }

    async fn examine(&self, endpoint: &Arc<Endpoint>) -> Result<Facts> {
        // There is no survey, so that a server which forbids a command gets its whole list.
        let (connection, profile) =
            profile::dial_and_probe(&endpoint.source, &self.settings, None, Lane::Locks).await?;
        let mut server = Probe { connection, probe: self.probe_name_on(endpoint), profile };
        let asked = Instant::now();
        server.ask(&redis::cmd("PING")).await?;
        let round_trip = asked.elapsed();
        let (denied, clock_ahead, no_publish) = server.try_commands().await?;
        let info = server.ask_if_allowed(&["INFO"]).await?;
        let lacks_wait = server.ask_if_allowed::<u32>(&["WAIT", "0", "1"]).await?.is_none();
        let replica_clocks = self.replica_clocks(endpoint, info.as_ref()).await?;
        let fsync: Option<(String, String)> = server.ask_if_allowed(&["CONFIG", "GET", "appendfsync"]).await?;
        Ok(Facts {
            round_trip,
            cluster: server.profile.cluster,
            denied,
            no_messages: self.try_messages(endpoint, &server.profile, &server.probe).await.err().or(no_publish),
            clock_ahead,
            replica_clocks,
            lacks_wait,
            append_fsync: fsync.map(|(_, value)| value),
            info,
        })
    }

    /// The replicas are those that Sentinel or the Cluster names, or else those that the master lists in its `info`.
    async fn replica_clocks(&self, endpoint: &Endpoint, info: Option<&InfoDict>) -> Result<Vec<(String, f64)>> {
        let master = endpoint.source.locate().await?;
        let listed = |index: u32| {
            let line: String = info?.get(&format!("slave{index}"))?;
            let field = |name| line.split(',').find_map(|pair| pair.strip_prefix(name));
            Some(moved_to(master.as_ref()?, field("ip=")?, field("port=")?.parse().ok()?))
        };
        let named = self.named_replicas(endpoint).filter(|named| !named.is_empty());
        let replicas = named.unwrap_or_else(|| (0..).map_while(listed).collect());
        let clock_of = async |replica: &ConnectionInfo| {
            let limit = self.settings.request_timeout / 2;
            let ((seconds, micros), sent) =
                witnesses::ask::<(f64, f64)>(replica, &self.settings, &["TIME"], limit).await?;
            let here = (SystemTime::now() - sent.elapsed() / 2).duration_since(SystemTime::UNIX_EPOCH).ok()?;
            Some((replica.addr().to_string(), seconds + micros / 1e6 - here.as_secs_f64()))
        };
        Ok(join_all(replicas.iter().map(clock_of)).await.into_iter().flatten().collect())
    }

    async fn try_messages(&self, endpoint: &Endpoint, profile: &Profile, channel: &str) -> Result<()> {
        if !profile.can_publish {
            return Err(Error::unsupported("the server does not allow PUBLISH"));
        }
        let address = listener::address(self, endpoint).await?;
        let (connection, _events) = PubSubConnection::open(address, &self.settings, profile.sharded).await?;
        let subscribed = connection.subscribe(channel, false).await;
        subscribed.map_err(|error| failure::from_client(&profile.address, error))
    }
}

struct Probe {
    connection: Connection,
    profile: Profile,
    /// A key and a channel that are under the prefix and on this server.
    probe: String,
}

impl Probe {
    /// A refusal is an answer too.
    async fn ask(&mut self, command: &Cmd) -> Result<Value> {
        let answer = self.connection.send_packed_command(command).await;
        answer.map_err(|error| failure::from_client(&self.profile.address, error))
    }

    async fn ask_if_allowed<T: FromRedisValue>(&mut self, words: &[&str]) -> Result<Option<T>> {
        if self.profile.hangs_up {
            return Ok(None);
        }
        let answer = self.ask(Cmd::new().arg(words)).await?;
        Ok(redis::from_redis_value(answer).ok())
    }

    /// The commands that are denied, how far ahead the clock is, and why a script cannot publish.
    async fn try_commands(&mut self) -> Result<(Vec<String>, Option<f64>, Option<Error>)> {
        let script = &TRY_COMMANDS;
        let (mut denied, mut clock_ahead, mut no_publish) = (Vec::new(), None, None);
        for (command, body) in [("EVAL", script.source().as_str()), ("EVALSHA", script.sha())] {
            let (started, sent) = (SystemTime::now(), Instant::now());
            let answer =
                self.ask(redis::cmd(command).arg(body).arg(1).arg(&self.probe).arg(self.profile.sharded)).await?;
            let halfway = started + sent.elapsed() / 2;
            if let Value::ServerError(error) = &answer {
                let prefix_denied = error.details().is_some_and(|why| why.contains("to access"));
                let error = failure::from_server(&self.profile.address, error);
                if prefix_denied {
                    return Err(error);
                }
                denied.extend((error.kind() == ErrorKind::Denied).then(|| command.to_owned()));
            }
            let Ok((time, errors)) = redis::from_redis_value::<(Option<f64>, Vec<String>)>(answer) else {
                continue;
            };
            let here = halfway.duration_since(SystemTime::UNIX_EPOCH).ok();
            clock_ahead = time.zip(here).map(|(time, here)| time - here.as_secs_f64());
            let errors = errors.iter().filter_map(|error| error.split_once(' '));
            for (command, text) in errors {
                let error = failure::from_text(&self.profile.address, text);
                match (command, error.kind()) {
                    ("PUBLISH", _) => no_publish = Some(error),
                    (_, ErrorKind::Denied) => denied.push(command.to_owned()),
                    _ => {}
                }
            }
        }
        denied.sort();
        denied.dedup();
        Ok((denied, clock_ahead, no_publish))
    }
}

#[cfg(test)]
mod tests {
    use super::TRY_COMMANDS;
    use crate::store::redis::protocol::script::LOCK;

    #[test]
    fn every_command_that_locks_need_is_tried() {
        let source = LOCK.source();
        let calls: Vec<_> = source.split("redis.call('").skip(1).collect();
        assert!(!calls.is_empty());
        for call in calls {
            let command = call.split('\'').next().unwrap();
            let tried = format!("redis.pcall('{command}'");
            assert!(TRY_COMMANDS.source().contains(&tried), "{command}");
        }
    }
}
