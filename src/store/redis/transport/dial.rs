//! Where a node's connections come from.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures_util::future::{FutureExt, TryFutureExt};
use redis::aio::{MultiplexedConnection, PubSub};
use redis::{AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, RedisError};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::Certificates;
use super::byte_count::{ByteCount, Counted};
use super::driver::{Connection, Driver};
use super::request::Lane;
use super::sentinel::Sentinels;
use super::url::Url;
use super::{Settings, failure, login, pool};
use crate::base::error::{Error, Result};

/// The most pipelines that are unanswered on one connection. Its queue is given room for them all and for probes,
/// since pipelines that had to wait for room could be reordered.
pub(super) const MAX_IN_FLIGHT: usize = 48;

/// redis-rs reads a few kilobytes at a time, which for a page of cached values would be many system calls. No other lane
/// has this buffer, since a client of a cluster has many connections.
const READ_BUFFER: usize = 64 << 10;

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

    pub(super) async fn dial(&self, settings: &Settings, lane: Lane) -> Result<Connection> {
        match self {
            Self::Fixed(info) => login::dial(info, settings, untimed(), lane).await,
            Self::Master(sentinels) => login::dial(&sentinels.master().await?, settings, untimed(), lane).await,
            Self::Pool(pool) => {
                let made = pool::dial(pool).await.map_err(|error| failure::from_client(&self.to_string(), error))?;
                login::log_in(made, settings, self.to_string()).await
            }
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
    AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None)
        .set_pipeline_buffer_size(2 * MAX_IN_FLIGHT)
}

pub(super) async fn dial(
    info: &ConnectionInfo,
    certificates: &Certificates,
    config: AsyncConnectionConfig,
    lane: Lane,
) -> Result<Connection> {
    let received = ByteCount::default();
    let connecting = async {
        let mut stream = open(info, certificates).await?;
        if lane != Lane::Locks {
            stream = Box::new(Counted { stream, received: received.clone() });
        }
        if lane == Lane::Reads {
            stream = Box::new(BufReader::with_capacity(READ_BUFFER, stream));
        }
        MultiplexedConnection::new_with_config(info.redis_settings(), stream, config).await
    };
    let (requests, driver) = connecting.or_else(|error| explain_refusal(info, certificates, error).map(Err)).await?;
    Ok(Connection { requests, driver: Driver(Some(Box::pin(driver))), received })
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// redis-rs could open it, but would then keep the driver, and verify only the host that it dials.
#[cfg_attr(not(feature = "tls"), expect(unused_variables))]
async fn open(info: &ConnectionInfo, certificates: &Certificates) -> io::Result<Box<dyn Stream>> {
    let tcp = async |host: &str, port: u16| {
        let stream = TcpStream::connect((host, port)).await?;
        stream.set_nodelay(true)?;
        // A connection is reset when it is dropped. After an orderly close the kernel would go on sending the requests that
        // the network had lost, and they could run long after their copies on a new connection were answered.
        stream.set_zero_linger().map(|()| stream)
    };
    Ok(match info.addr() {
        ConnectionAddr::Tcp(host, port) => Box::new(tcp(host, *port).await?),
        #[cfg(feature = "tls")]
        ConnectionAddr::TcpTls { host, port, .. } => {
            Box::new(certificates.handshake(host, tcp(host, *port).await?).await?)
        }
        #[cfg(unix)]
        ConnectionAddr::Unix(path) => Box::new(tokio::net::UnixStream::connect(path).await?),
        _ => return Err(io::ErrorKind::Unsupported.into()),
    })
}

pub(super) async fn dial_pubsub(info: &ConnectionInfo, certificates: &Certificates) -> Result<PubSub> {
    let connecting = async { PubSub::new(info.redis_settings(), open(info, certificates).await?).await };
    connecting.or_else(|error| explain_refusal(info, certificates, error).map(Err)).await
}

/// The error for a connection whose first exchange has failed. A server at `maxclients` says so and hangs up before it reads
/// anything, which redis-rs may report as a broken connection or a refused login. So another connection only listens.
pub(super) async fn explain_refusal(info: &ConnectionInfo, certificates: &Certificates, error: RedisError) -> Error {
    const TIME_TO_SPEAK: Duration = Duration::from_millis(100);
    let mut words = String::new();
    if !error.is_connection_refusal() && !matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
        let listening = async { open(info, certificates).await?.take(100).read_to_string(&mut words).await };
        let _ = timeout(TIME_TO_SPEAK, listening).await;
    }
    match words.contains(failure::CROWDED) {
        true => failure::from_text(&info.addr().to_string(), words.trim()),
        false => failure::from_greeting(info.addr(), error),
    }
}

/// Runs `work`, which talks to `server`, for at most `limit`.
pub(super) async fn within<T>(
    limit: Duration,
    server: &(impl fmt::Display + Sync),
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    // The time is in two parts, so that a process which was paused meanwhile can still read an answer that has come.
    let mut work = pin!(work);
    for part in [limit - limit / 8, limit / 8] {
        if let Ok(outcome) = timeout(part, &mut work).await {
            return outcome;
        }
    }
    Err(Error::silent(&server.to_string()))
}
