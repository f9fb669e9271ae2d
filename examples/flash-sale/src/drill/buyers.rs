//! The load generator: buyers who all come at once, and ask again until they have a definite answer.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Request, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use crate::Result;
use crate::service::reservation_id;

/// The buyers share so many connections, as they would behind a load balancer. Time spent waiting for one counts.
const CONNECTIONS: usize = 384;
/// After so long with no answer, a buyer tries another instance.
const PATIENCE: Duration = Duration::from_millis(1500);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub struct Crowd {
    /// Each buyer pays once in a sale, so its name serves as the key.
    sku: String,
    http: Client<HttpConnector, Full<Bytes>>,
    /// Each comes with whether it has refused a connection.
    instances: Vec<(SocketAddr, AtomicBool)>,
    connections: Semaphore,
    opened: Instant,
    orders: watch::Sender<usize>,
    retries: AtomicUsize,
}

/// How a buyer's visit ended.
pub struct Told {
    /// The id of the order, if the buyer was told that it is placed.
    pub order: Option<String>,
    /// How long after the opening.
    pub after: Duration,
}

impl Crowd {
    pub fn new(sku: &str, instances: impl Iterator<Item = SocketAddr>) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self {
            sku: sku.into(),
            http: Client::builder(TokioExecutor::new()).pool_max_idle_per_host(CONNECTIONS / 2).build(connector),
            instances: instances.map(|address| (address, AtomicBool::new(false))).collect(),
            connections: Semaphore::new(CONNECTIONS),
            opened: Instant::now(),
            orders: watch::Sender::new(0),
            retries: AtomicUsize::new(0),
        }
    }

    pub fn retries(&self) -> usize {
        self.retries.load(Relaxed)
    }

    pub async fn until_orders(&self, count: usize) {
        let _ = self.orders.subscribe().wait_for(|&orders| orders >= count).await;
    }

    pub async fn visit(self: Arc<Self>, buyer: u32) -> Result<Told> {
        // A buyer keeps the connection from reserving to paying.
        let _connection = self.connections.acquire().await?;
        let is_reserved = self.is_granted(buyer, "reservations", ["id=1", "id=1&is_retry=true"]).await?;
        let is_placed = is_reserved && buyer % 10 != 9 && self.is_granted(buyer, "payments", ["id=1"; 2]).await?;
        if is_placed {
            self.orders.send_modify(|orders| *orders += 1);
        }
        Ok(Told { order: is_placed.then(|| reservation_id(&buyer.to_string(), "1")), after: self.opened.elapsed() })
    }

    /// `forms` are those of the first try and of the rest.
    async fn is_granted(&self, buyer: u32, path: &str, forms: [&'static str; 2]) -> Result<bool> {
        let mut form = forms[0];
        for turn in buyer as usize.. {
            let alive: Vec<_> = self.instances.iter().filter(|(_, is_dead)| !is_dead.load(Relaxed)).collect();
            let (address, is_dead) = alive[turn.checked_rem(alive.len()).ok_or("every instance has gone")?];
            let request = Request::post(format!("http://{address}/{path}"))
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
                .header("x-buyer", buyer)
                .header("idempotency-key", &self.sku)
                .body(Full::from(form))?;
            let exchange = async {
                let response = self.http.request(request).await.inspect_err(|error| {
                    is_dead.fetch_or(error.is_connect(), Relaxed);
                });
                let (head, body) = response.ok()?.into_parts();
                body.collect().await.ok().map(|_| head.status)
            };
            match timeout(PATIENCE, exchange).await.ok().flatten() {
                Some(StatusCode::CREATED) => return Ok(true),
                Some(StatusCode::GONE) => break,
                None | Some(StatusCode::CONFLICT | StatusCode::SERVICE_UNAVAILABLE) => sleep(RETRY_PAUSE).await,
                Some(other) => return Err(format!("buyer {buyer} was answered {other} at /{path}").into()),
            }
            self.retries.fetch_add(1, Relaxed);
            form = forms[1];
        }
        Ok(false)
    }
}
