//! A link to a server on which replies arrive at a limited rate.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

/// All connections share the rate. They end when this is dropped.
pub struct SlowLink {
    address: SocketAddr,
    wire: Arc<Wire>,
    _tasks: JoinSet<()>,
}

struct Wire {
    bytes_per_second: usize,
    /// When the bytes that have been accepted so far will have passed.
    free_at: Mutex<Instant>,
    carried: AtomicUsize,
}

impl SlowLink {
    pub async fn start(server: SocketAddr, bytes_per_second: usize) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let wire = Arc::new(Wire { bytes_per_second, free_at: Mutex::new(Instant::now()), carried: 0.into() });
        let shared_wire = wire.clone();
        let accept = async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(shared_wire.clone().carry(client, server));
            }
        };
        Self { address, wire, _tasks: JoinSet::from_iter([accept]) }
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    /// How many bytes of replies have passed.
    pub fn carried(&self) -> usize {
        self.wire.carried.load(SeqCst)
    }
}

impl Wire {
    async fn carry(self: Arc<Self>, mut client: TcpStream, server: SocketAddr) -> std::io::Result<()> {
        let mut server = TcpStream::connect(server).await?;
        let (mut from_client, mut to_client) = client.split();
        let (mut from_server, mut to_server) = server.split();
        let replies = async {
            let mut buffer = vec![0; 64 << 10];
            while let count @ 1.. = from_server.read(&mut buffer).await? {
                let arrival = {
                    let mut free_at = self.free_at.lock().await;
                    let takes = Duration::from_secs_f64(count as f64 / self.bytes_per_second as f64);
                    *free_at = Instant::now().max(*free_at) + takes;
                    *free_at
                };
                sleep_until(arrival).await;
                self.carried.fetch_add(count, SeqCst);
                to_client.write_all(&buffer[..count]).await?;
            }
            Ok(())
        };
        tokio::select! {
            ended = tokio::io::copy(&mut from_client, &mut to_server) => ended.map(drop),
            ended = replies => ended,
        }
    }
}
