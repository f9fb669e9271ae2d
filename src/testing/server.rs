//! A real server that lasts as long as a test.

use std::net::SocketAddr;
use std::time::Duration;
use std::{env, io};

use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use super::container::Container;
use super::port::Port;
use super::process::{Process, find_program};

const DEFAULT_IMAGE: &str = "redis:8";
const START_LIMIT: Duration = Duration::from_secs(30);
const PING_LIMIT: Duration = Duration::from_secs(1);
const PING_INTERVAL: Duration = Duration::from_millis(3);

/// A real Redis or Valkey server on a loopback port of its own, with persistence off.
///
/// Dropping it ends the server and removes its files. That also happens if the test process is killed
/// (for a container, provided that the `docker` command is on `PATH`).
///
/// ```
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// let server = redlatch::testing::Server::start().await?;
/// println!("listening at {}", server.url());
///
/// server.pause().await?; // connections stay open, and nothing is answered
/// server.resume().await?;
/// server.kill().await?; // connections are refused
/// server.restart().await?; // the same port, and no data
/// # Ok(()) }
/// ```
///
/// # Cancellation
///
/// A cancelled start leaves nothing running. Any other cancelled call may still take effect.
#[derive(Debug)]
pub struct Server {
    host: Host,
    port: Port,
}

#[derive(Debug)]
enum Host {
    Process(Process),
    Container(Box<Container>),
}

impl Server {
    /// Starts a server with the default settings and waits until it answers.
    ///
    /// # Errors
    ///
    /// As for [`ServerBuilder::start`].
    pub async fn start() -> io::Result<Self> {
        Self::builder().start().await
    }

    /// Settings for a server.
    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    /// Where it listens. No other [`Server`] or [`Relay`](super::Relay) takes this port, even while
    /// this one is killed.
    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    /// Its `redis://` URL.
    pub fn url(&self) -> String {
        format!("redis://{}", self.addr())
    }

    /// Freezes it: connections are accepted and stay open, and nothing is answered.
    ///
    /// # Errors
    ///
    /// If the system, or the Docker engine, refuses.
    pub async fn pause(&self) -> io::Result<()> {
        match &self.host {
            Host::Process(process) => process.signal(Signal::STOP),
            Host::Container(container) => container.set_paused(true).await,
        }
    }

    /// Lets a paused server go on, starting with the requests that arrived meanwhile.
    ///
    /// # Errors
    ///
    /// If the system, or the Docker engine, refuses.
    pub async fn resume(&self) -> io::Result<()> {
        match &self.host {
            Host::Process(process) => process.signal(Signal::CONT),
            Host::Container(container) => container.set_paused(false).await,
        }
    }

    /// Ends it at once, paused or not. Does nothing if it is not running.
    ///
    /// # Errors
    ///
    /// If the system, or the Docker engine, refuses.
    pub async fn kill(&self) -> io::Result<()> {
        match &self.host {
            Host::Process(process) => process.kill(),
            Host::Container(container) => container.kill().await,
        }
    }

    /// Kills it if it runs, starts it again on the same port, and waits until it answers.
    /// It comes back empty unless it saved its data. Unlike its first run, the new one has a
    /// [grace](crate::Builder::restart_grace), in which holders put their locks back.
    ///
    /// # Errors
    ///
    /// As for [`ServerBuilder::start`].
    pub async fn restart(&self) -> io::Result<()> {
        match &self.host {
            Host::Process(process) => process.launch()?,
            Host::Container(container) => container.restart().await?,
        }
        self.ready().await
    }

    async fn ready(&self) -> io::Result<()> {
        let deadline = Instant::now() + START_LIMIT;
        let problem = loop {
            if let Ok(Ok(true)) = timeout(PING_LIMIT, answers(self.addr())).await {
                return Ok(());
            }
            let running = match &self.host {
                Host::Process(process) => process.is_running(),
                Host::Container(container) => container.is_running().await,
            };
            if !running {
                break "exited as it started".to_owned();
            }
            if Instant::now() > deadline {
                break format!("did not answer at {} within {START_LIMIT:?}", self.addr());
            }
            sleep(PING_INTERVAL).await;
        };
        let log = match &self.host {
            Host::Process(process) => process.log(),
            Host::Container(container) => container.log().await,
        };
        let log = String::from_utf8_lossy(&log);
        Err(io::Error::other(format!("the server {problem}:\n{}", log.trim())))
    }
}

/// Tells clients that no lock can be older than this run, so that it needs no grace. They find the error in the server's
/// statistics, which a restart clears. A server that refuses the script has a grace like any other.
async fn note_first_run(addr: SocketAddr) -> io::Result<()> {
    let mut stream = TcpStream::connect(addr).await?;
    stream.write_all(b"EVAL \"return redis.error_reply('REDLATCHFIRSTRUN no grace')\" 0\r\n").await?;
    let _ = timeout(PING_LIMIT, BufReader::new(stream).read_line(&mut String::new())).await;
    Ok(())
}

/// A refusal such as NOAUTH is an answer too.
async fn answers(addr: SocketAddr) -> io::Result<bool> {
    let mut stream = TcpStream::connect(addr).await?;
    stream.write_all(b"*1\r\n$4\r\nPING\r\n").await?;
    let mut reply = String::new();
    BufReader::new(stream).read_line(&mut reply).await?;
    Ok(reply.starts_with(['+', '-']) && !reply.starts_with("-LOADING"))
}

/// Settings for a [`Server`]. What is set here overrides the [environment](super).
///
/// ```
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// let server = redlatch::testing::Server::builder()
///     .args(["--maxmemory", "8mb"])
///     .start()
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ServerBuilder {
    args: Vec<String>,
    runtime: Option<Runtime>,
    image: Option<String>,
    variables: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug)]
enum Runtime {
    Process,
    Container,
}

impl ServerBuilder {
    /// Adds arguments to the server's command line. Leave `--port` and `--daemonize` alone.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets a variable in the server's environment, such as `LD_PRELOAD`. The server then runs as a child process.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.variables.push((name.into(), value.into()));
        self.process()
    }

    /// Runs it as a child process.
    pub fn process(mut self) -> Self {
        self.runtime = Some(Runtime::Process);
        self
    }

    /// Runs it as a container, on a Docker engine on this machine.
    pub fn container(mut self) -> Self {
        self.runtime = Some(Runtime::Container);
        self
    }

    /// The image to use if it runs as a container, such as `valkey/valkey:8`. Its entry point must
    /// take the server's arguments.
    pub fn image(mut self, image: impl Into<String>) -> Self {
        self.image = Some(image.into());
        self
    }

    /// Starts the server and waits until it answers.
    ///
    /// Cancelling this leaves nothing running.
    ///
    /// # Errors
    ///
    /// If there is no program or Docker engine to run it, or it does not answer. The error then quotes its log.
    pub async fn start(self) -> io::Result<Server> {
        let runtime = match self.runtime {
            None => runtime_from_environment()?,
            chosen => chosen,
        };
        let port = Port::reserve()?;
        // A replica would otherwise find the file of its last synchronisation after a restart.
        let volatile = ["--save", "", "--rdb-del-sync-files", "yes"].map(String::from);
        let args = volatile.into_iter().chain(self.args).collect();
        let host = match (runtime, find_program()) {
            (None | Some(Runtime::Process), Some(program)) => {
                Host::Process(Process::start(program, port.addr().port(), args, self.variables)?)
            }
            (Some(Runtime::Process), None) => return Err(no_program("")),
            _ if !self.variables.is_empty() => {
                return Err(io::Error::new(io::ErrorKind::InvalidInput, "env does not apply to a container"));
            }
            (None | Some(Runtime::Container), _) => {
                let image = self.image.or_else(|| variable("REDLATCH_TEST_IMAGE"));
                let image = image.as_deref().unwrap_or(DEFAULT_IMAGE);
                match Container::start(image, port.addr(), args).await {
                    Ok(container) => Host::Container(Box::new(container)),
                    Err(error) if runtime.is_none() => {
                        return Err(no_program(&format!("; {error}")));
                    }
                    Err(error) => return Err(error),
                }
            }
        };
        let server = Server { host, port };
        server.ready().await?;
        note_first_run(server.addr()).await?;
        Ok(server)
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn runtime_from_environment() -> io::Result<Option<Runtime>> {
    match variable("REDLATCH_TEST_RUNTIME").as_deref() {
        None => Ok(None),
        Some("process") => Ok(Some(Runtime::Process)),
        Some("container") => Ok(Some(Runtime::Container)),
        Some(other) => Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            format!("REDLATCH_TEST_RUNTIME must be `process` or `container`, not {other:?}"),
        )),
    }
}

fn no_program(more: &str) -> io::Error {
    let message = format!("neither redis-server nor valkey-server is on PATH{more}");
    io::Error::new(io::ErrorKind::NotFound, message)
}
