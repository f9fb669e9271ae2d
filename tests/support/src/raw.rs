//! Plain Redis commands, to set a scene or to see what the library left behind.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, FromRedisValue, IntoConnectionInfo, RedisResult, Value};
use redlatch::testing::Server;

use super::wait::{PATIENCE, eventually};

/// Implemented for servers and for URLs. Each call makes a connection of its own, so that it works
/// across restarts; for many commands, keep a `connection`.
#[allow(async_fn_in_trait, reason = "no caller is generic over it")]
pub trait Raw {
    fn raw_url(&self) -> String;

    async fn try_connection(&self) -> RedisResult<MultiplexedConnection> {
        let info = self.raw_url().into_connection_info()?;
        // twemproxy hangs up on CLIENT SETINFO.
        let settings = info.redis_settings().clone().set_skip_set_lib_name();
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(Some(PATIENCE)).set_response_timeout(Some(PATIENCE));
        redis::Client::open(info.set_redis_settings(settings))?
            .get_multiplexed_async_connection_with_config(&config)
            .await
    }

    async fn connection(&self) -> MultiplexedConnection {
        self.try_connection().await.expect("a raw connection")
    }

    async fn try_query<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        let mut connection = self.try_connection().await?;
        redis::Cmd::new().arg(command).query_async(&mut connection).await
    }

    async fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        let reply = self.try_query(command).await;
        reply.unwrap_or_else(|error| panic!("{:?}: {error}", &command[..command.len().min(8)]))
    }

    /// Runs a command that changes nothing. It is sent once more if the connection is closed, as Sentinel closes every
    /// client's when it gives a server a new role.
    async fn read<T: FromRedisValue>(&self, command: &[&str]) -> T {
        match self.try_query(command).await {
            Ok(reply) => reply,
            Err(error) if error.is_connection_dropped() => self.query(command).await,
            Err(error) => panic!("{command:?}: {error}"),
        }
    }

    /// Runs a command for its effect.
    async fn run(&self, command: &[&str]) {
        self.query::<Value>(command).await;
    }

    async fn exists(&self, key: &str) -> bool {
        self.read(&["EXISTS", key]).await
    }

    async fn keys(&self, pattern: &str) -> Vec<String> {
        self.read(&["KEYS", pattern]).await
    }

    /// One field of `INFO ALL`.
    async fn info(&self, field: &str) -> Option<String> {
        let info: String = self.read(&["INFO", "ALL"]).await;
        info.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
    }

    /// Redis 7.0 brought sharded messages, and `acl_check_cmd`.
    async fn is_before_7(&self) -> bool {
        self.info("redis_version").await.unwrap().starts_with("6.")
    }

    /// Until it has been up for `max_ttl`, a Redlock master's vote counts only if all agree.
    async fn until_trusted(&self, max_ttl: Duration) {
        let uptime = async || self.info("uptime_in_seconds").await.unwrap().parse::<u64>().unwrap();
        eventually("the master has been up for long enough", async || uptime().await > max_ttl.as_secs() + 1).await;
    }

    /// How often a command, named in lower case, has run.
    async fn calls(&self, command: &str) -> u64 {
        let stats = self.info(&format!("cmdstat_{command}")).await;
        stats.map_or(0, |stats| stats.split(['=', ',']).nth(1).unwrap().parse().unwrap())
    }
}

impl Raw for Server {
    fn raw_url(&self) -> String {
        self.url()
    }
}

impl Raw for str {
    fn raw_url(&self) -> String {
        self.to_owned()
    }
}
