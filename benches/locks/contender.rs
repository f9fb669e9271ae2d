//! The locks being compared, behind one call.

use std::fmt;
use std::pin::Pin;
use std::str::FromStr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use redis::aio::{ConnectionManager, MultiplexedConnection};
use redis::{IntoConnectionInfo, Script};
use redlatch::kind::Kind;
use redlatch::{Client, Lock, Owner, Redlock};
use tokio::sync::Mutex;

use crate::floor::Floor;
use crate::hash_counter::HashCounter;

const TTL: Duration = Duration::from_secs(30);
const RETENTION: Duration = Duration::from_secs(1);

static COMPARE_AND_DELETE: LazyLock<Script> = LazyLock::new(|| {
    Script::new("if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0")
});

/// A rival's settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// The milliseconds between tries.
    pub retry: u64,
    pub nodelay: bool,
}

impl Tuning {
    pub const fn retry(retry: u64) -> Self {
        Self { retry, nodelay: true }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contender {
    /// With its defaults, awaiting each release.
    Redlatch,
    /// The same, but releasing by drop.
    Dropping,
    Fair,
    Reentrant,
    Read,
    Write,
    Semaphore,
    Group,
    All,
    /// A mutex with `retain_for`.
    Retained,
    RetainedRead,
    /// SET NX PX and a compare-and-delete script, polling each millisecond behind an in-process mutex.
    Raw(Tuning),
    /// See [`crate::floor`].
    Floor(Tuning),
    /// See [`crate::hash_counter`].
    HashCounter(Tuning),
    Rslock(Tuning),
    Distkit(Tuning),
    /// tokio's mutex, which no lock across processes can beat.
    InProcess,
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Those that workers in other processes use.
impl FromStr for Contender {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let retry = text.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap_or(0);
        let tuning = Tuning { retry, nodelay: text.contains("true") };
        let all = [Self::Redlatch, Self::Fair, Self::Raw(tuning), Self::Rslock(tuning), Self::Distkit(tuning)];
        all.into_iter().find(|contender| contender.to_string() == text).ok_or_else(|| text.into())
    }
}

fn redis_client(url: &str, nodelay: bool) -> redis::Client {
    let info = url.into_connection_info().unwrap();
    let tcp = info.tcp_settings().clone().set_nodelay(nodelay);
    redis::Client::open(info.set_tcp_settings(tcp)).unwrap()
}

/// Without TCP_NODELAY, the kernel joins small writes, which can be faster when many tasks share the connection.
pub async fn connection_with(url: &str, nodelay: bool) -> MultiplexedConnection {
    let config = redis::AsyncConnectionConfig::new().set_connection_timeout(Some(TTL)).set_response_timeout(Some(TTL));
    redis_client(url, nodelay).get_multiplexed_async_connection_with_config(&config).await.unwrap()
}

pub async fn connection(url: &str) -> MultiplexedConnection {
    connection_with(url, true).await
}

/// One with TCP_NODELAY, and one without.
pub async fn connections(url: &str) -> [MultiplexedConnection; 2] {
    [connection_with(url, true).await, connection_with(url, false).await]
}

/// Servers that were just started grant only unanimously until they have been up this long.
pub const MAX_TTL: Duration = Duration::from_secs(5);

pub async fn redlatch(urls: &[String]) -> Client {
    match urls {
        [url] => Client::connect(url).await.unwrap(),
        masters => Client::connect(Redlock::new(masters).max_ttl(MAX_TTL)).await.unwrap(),
    }
}

/// One process's connection, as a contender makes it.
pub enum Session {
    Redlatch(Contender, Client),
    Raw(MultiplexedConnection),
    Floor(Floor),
    HashCounter(HashCounter),
    Rslock(rslock::LockManager),
    Distkit(ConnectionManager, Duration),
    InProcess,
}

impl Session {
    pub async fn open(contender: Contender, urls: &[String]) -> Self {
        match contender {
            Contender::Raw(Tuning { nodelay, .. }) => Self::Raw(connection_with(&urls[0], nodelay).await),
            Contender::Floor(Tuning { nodelay, .. }) => {
                Self::Floor(Floor::start(connection_with(&urls[0], nodelay).await).await)
            }
            Contender::HashCounter(Tuning { nodelay, .. }) => {
                Self::HashCounter(HashCounter::start(connection_with(&urls[0], nodelay).await, &urls[0]).await)
            }
            Contender::Rslock(Tuning { retry, nodelay }) => {
                let mut manager =
                    rslock::LockManager::from_clients(urls.iter().map(|url| redis_client(url, nodelay)).collect());
                manager.set_retry(u32::MAX, Duration::from_millis(retry));
                Self::Rslock(manager)
            }
            Contender::Distkit(Tuning { retry, nodelay }) => Self::Distkit(
                redis_client(&urls[0], nodelay).get_connection_manager().await.unwrap(),
                Duration::from_millis(retry),
            ),
            Contender::InProcess => Self::InProcess,
            ours => Self::Redlatch(ours, redlatch(urls).await),
        }
    }

    /// A handle for each of `tasks` tasks that want `name`.
    pub fn handles(&self, name: &str, tasks: usize) -> Vec<Handle> {
        let gate = Arc::new(Mutex::new(()));
        let handle = |_| match self {
            Self::Redlatch(Contender::Dropping, client) => Handle::Dropping(client.mutex(name)),
            Self::Redlatch(Contender::Retained, client) => Handle::Exclusive(client.mutex(name).retain_for(RETENTION)),
            Self::Redlatch(Contender::RetainedRead, client) => {
                Handle::Shared(client.rwlock(name).read().retain_for(RETENTION))
            }
            Self::Redlatch(Contender::Fair, client) => Handle::Exclusive(client.mutex(name).fair()),
            Self::Redlatch(Contender::Reentrant, client) => Handle::Exclusive(client.reentrant(name, &Owner::new())),
            Self::Redlatch(Contender::Read, client) => Handle::Shared(client.rwlock(name).read()),
            Self::Redlatch(Contender::Write, client) => Handle::Write(client.rwlock(name).write()),
            Self::Redlatch(Contender::Semaphore, client) => Handle::Permits(client.semaphore(name, 8)),
            Self::Redlatch(Contender::Group, client) => Handle::Shared(client.group(name, "blue")),
            Self::Redlatch(Contender::All, client) => {
                Handle::Multi(client.all(["a", "b", "c"].map(|part| format!("{name}:{part}"))))
            }
            Self::Redlatch(_, client) => Handle::Exclusive(client.mutex(name)),
            Self::Raw(connection) => Handle::Raw(connection.clone(), name.into(), gate.clone()),
            Self::Floor(floor) => Handle::Floor(floor.clone(), name.into(), gate.clone()),
            Self::HashCounter(lock) => Handle::HashCounter(lock.clone(), name.into(), new_token()),
            Self::Rslock(manager) => Handle::Rslock(manager.clone(), name.into()),
            Self::Distkit(connection, retry) => {
                let key = distkit::DistkitRedisKey::try_from(name.to_owned()).unwrap();
                let options =
                    distkit::lock::LockOptions::builder(key, connection.clone()).ttl(TTL).retry_interval(*retry);
                Handle::Distkit(distkit::lock::Mutex::new(options.build()))
            }
            Self::InProcess => Handle::InProcess(gate.clone()),
        };
        (0..tasks).map(handle).collect()
    }

    /// Waits for releases that are still on their way.
    pub async fn close(self) {
        if let Self::Redlatch(_, client) = self {
            client.shutdown().await;
        }
    }
}

pub enum Handle {
    Exclusive(Lock),
    Dropping(Lock),
    Write(Lock<redlatch::kind::Write>),
    Shared(Lock<redlatch::kind::Shared>),
    Permits(Lock<redlatch::kind::Permits>),
    Multi(Lock<redlatch::kind::Multi>),
    Raw(MultiplexedConnection, String, Arc<Mutex<()>>),
    Floor(Floor, Arc<str>, Arc<Mutex<()>>),
    /// With the name and the owner.
    HashCounter(HashCounter, String, String),
    Rslock(rslock::LockManager, String),
    Distkit(Arc<distkit::lock::Mutex>),
    InProcess(Arc<Mutex<()>>),
}

pub type Work<'a> = Pin<&'a mut (dyn Future<Output = ()> + Send)>;

fn new_token() -> String {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    format!("{}:{}", std::process::id(), SERIAL.fetch_add(1, Ordering::Relaxed))
}

async fn under<K: Kind>(lock: &Lock<K>, work: Work<'_>) {
    let guard = lock.lock().await.unwrap();
    work.await;
    guard.release().await.unwrap();
}

impl Handle {
    /// Takes the lock, does `work`, and releases.
    pub async fn cycle(&mut self, work: Work<'_>) {
        match self {
            Self::Exclusive(lock) => under(lock, work).await,
            Self::Write(lock) => under(lock, work).await,
            Self::Shared(lock) => under(lock, work).await,
            Self::Permits(lock) => under(lock, work).await,
            Self::Multi(lock) => under(lock, work).await,
            Self::Dropping(lock) => {
                let _guard = lock.lock().await.unwrap();
                work.await;
            }
            Self::Raw(connection, name, gate) => {
                let _turn = gate.lock().await;
                let token = new_token();
                let mut take = redis::cmd("SET");
                take.arg(&*name).arg(&token).arg("NX").arg("PX").arg(TTL.as_millis() as u64);
                while !take.query_async::<bool>(connection).await.unwrap() {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
                work.await;
                assert!(COMPARE_AND_DELETE.key(&*name).arg(token).invoke_async::<bool>(connection).await.unwrap());
            }
            Self::Floor(floor, name, gate) => {
                let _turn = gate.lock().await;
                // It is about as long as the hold that redlatch stores.
                let value = format!("{:080}", new_token()).into();
                floor.take.run(name, &value).await;
                work.await;
                floor.release.run(name, &value).await;
            }
            Self::HashCounter(lock, name, owner) => {
                lock.enter(name, owner).await;
                work.await;
                lock.leave(name, owner).await;
            }
            Self::Rslock(manager, name) => {
                let lock = manager.lock(name.as_bytes(), TTL).await.unwrap();
                work.await;
                manager.unlock(&lock).await;
            }
            Self::Distkit(mutex) => {
                let guard = mutex.lock().await.unwrap();
                work.await;
                guard.release().await.unwrap();
            }
            Self::InProcess(gate) => {
                let _turn = gate.lock().await;
                work.await;
            }
        }
    }
}
