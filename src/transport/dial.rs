//! Where a node's connections come from.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::Manager;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, RedisResult};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::driver::{Connection, Driver};
use super::failure;
use super::sentinel::Sentinels;
use super::tls::Certificates;
use super::url::Url;
use crate::base::backoff;
use crate::base::error::Result;

/// What a transport connects to.
#[derive(Clone)]
pub(crate) enum Origin {
    Url(Url),
    Pool(deadpool_redis::Pool),
}

#[allow(clippy::large_enum_variant, reason = "there is one for each server")]
pub(super) enum Source {
    Fixed(ConnectionInfo),
    /// Whichever server the sentinels name now.
    Master(Arc<Sentinels>),
    Pool(deadpool_redis::Pool),
}

impl Source {
    /// `None` for a pool, which does not tell.
    pub(super) async fn locate(&self) -> Result<Option<ConnectionInfo>> {
        match self {
            Self::Fixed(info) => Ok(Some(info.clone())),
            Self::Master(sentinels) => sentinels.master().await.map(Some),
            Self::Pool(_) => Ok(None),
        }
    }

    pub(super) async fn dial(&self, certificates: &Certificates) -> Result<Connection> {
        match self {
            Self::Fixed(info) => dial_driven(info, certificates).await,
            Self::Master(sentinels) => dial_driven(&sentinels.master().await?, certificates).await,
            Self::Pool(pool) => dial_as(pool).await.map_err(|error| failure::from_client(&self.to_string(), error)),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(info) => info.addr().fmt(f),
            Self::Master(sentinels) => sentinels.fmt(f),
            Self::Pool(_) => f.write_str("the pool's address"),
        }
    }
}

/// Callers keep their own time.
pub(super) fn untimed() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None)
}

pub(super) async fn dial(
    info: &ConnectionInfo,
    certificates: &Certificates,
    config: AsyncConnectionConfig,
) -> Result<MultiplexedConnection> {
    let client = certificates.client(info.clone())?;
    let connected = client.get_multiplexed_async_connection_with_config(&config).await;
    connected.map_err(|error| failure::from_greeting(info.addr(), error))
}

/// redis-rs hands over the driver only for a stream that it did not open, so
/// TLS and unix sockets keep their own task.
async fn dial_driven(info: &ConnectionInfo, certificates: &Certificates) -> Result<Connection> {
    let ConnectionAddr::Tcp(host, port) = info.addr() else {
        return Ok(dial(info, certificates, untimed()).await?.into());
    };
    let connecting = async {
        let stream = TcpStream::connect((host.as_str(), *port)).await?;
        stream.set_nodelay(true)?;
        MultiplexedConnection::new_with_config(info.redis_settings(), stream, untimed()).await
    };
    let (requests, driver) = connecting.await.map_err(|error| failure::from_greeting(info.addr(), error))?;
    Ok(Connection { requests, driver: Driver(Some(Box::pin(driver))) })
}

/// Made as the pool makes its own, but not counted among them, so that an exhausted pool cannot hold up
/// a renewal. The pool's timeouts, half a second by default, must not cut the request timeout short.
async fn dial_as(pool: &deadpool_redis::Pool) -> RedisResult<Connection> {
    let mut failures = 0;
    let mut connection = loop {
        match pool.manager().create().await {
            Err(error) if error.is_timeout() => sleep(backoff::pause_after(failures, Duration::from_millis(200))).await,
            made => break made?,
        }
        failures += 1;
    };
    connection.set_response_timeout(Duration::from_secs(24 * 60 * 60));
    Ok(connection.into())
}

/// Runs `work`, which talks to `server`, for at most `limit`.
pub(super) async fn within<T>(
    limit: Duration,
    server: &(impl fmt::Display + Sync),
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    timeout(limit, work).await.unwrap_or_else(|_| Err(failure::silent(&server.to_string())))
}
