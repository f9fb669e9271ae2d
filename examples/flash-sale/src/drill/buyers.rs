//! The load: buyers, and the payment provider that sends their webhooks. Both ask again until they have a definite answer.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::body::Bytes;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use crate::Result;
use crate::service::database::Lines;

pub const ITEMS: [&str; 3] = ["kettle", "teapot", "towel"];
/// So many buyers are in the shop at once. The others wait at the door.
const IN_THE_SHOP: usize = 384;
/// After so long with no answer, a caller tries another instance.
const PATIENCE: Duration = Duration::from_millis(2000);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub struct Crowd {
    http: Client<HttpConnector, Full<Bytes>>,
    /// Each comes with whether it has refused a connection.
    instances: Vec<(SocketAddr, AtomicBool)>,
    door: Semaphore,
    hold_for: Duration,
    /// How many buyers have come in.
    entered: watch::Sender<u32>,
    retries: AtomicUsize,
}

/// How a buyer's visit ended.
#[derive(Clone, Default)]
pub struct Visit {
    pub cart: String,
    pub lines: Lines,
    /// What the shop said to each copy of the webhook: true if it kept the money.
    pub captures: Vec<bool>,
    pub was_told_sold: bool,
    pub paid_late: bool,
}

impl Crowd {
    pub fn new(instances: impl Iterator<Item = SocketAddr>, hold_for: Duration) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self {
            http: Client::builder(TokioExecutor::new()).pool_max_idle_per_host(IN_THE_SHOP / 2).build(connector),
            instances: instances.map(|address| (address, AtomicBool::new(false))).collect(),
            door: Semaphore::new(IN_THE_SHOP),
            hold_for,
            entered: watch::Sender::new(0),
            retries: AtomicUsize::new(0),
        }
    }

    pub fn retries(&self) -> usize {
        self.retries.load(Relaxed)
    }

    pub async fn until_entered(&self, count: u32) {
        let _ = self.entered.subscribe().wait_for(|&entered| entered >= count).await;
    }

    /// Of every twenty buyers, two never pay, one pays after the cart has expired, and four have their webhook sent twice.
    pub async fn visit(self: Arc<Self>, buyer: u32) -> Result<Visit> {
        let mut inside = self.door.acquire().await?;
        self.entered.send_modify(|entered| *entered += 1);
        let items = ITEMS.iter().cycle().skip(buyer as usize / 3 % 3).take(1 + buyer as usize % 3);
        let lines: Lines = items.map(|&item| (item.into(), 1)).collect();
        let mut visit = Visit { cart: format!("{buyer}/1"), lines, paid_late: buyer % 20 == 2, ..Visit::default() };
        if self.ask(buyer, Method::PUT, "/carts/1", json!(visit.lines)).await? != "held" || buyer % 20 < 2 {
            return Ok(visit);
        }
        if visit.paid_late {
            drop(inside);
            sleep(self.hold_for + Duration::from_millis(200)).await;
            inside = self.door.acquire().await?;
        }
        let payment = json!({ "cart": visit.cart, "lines": visit.lines });
        let copies = if buyer % 5 == 2 { 2 } else { 1 };
        let webhooks = (0..copies).map(|copy| self.ask(buyer + copy, Method::POST, "/payments", payment.clone()));
        visit.captures =
            futures_util::future::try_join_all(webhooks).await?.iter().map(|it| it == "captured").collect();
        visit.was_told_sold = self.ask(buyer, Method::GET, "/carts/1", Value::Null).await? == "sold";
        drop(inside);
        Ok(visit)
    }

    /// The buyer's number also picks the instance that is tried first.
    async fn ask(&self, buyer: u32, method: Method, path: &str, body: Value) -> Result<String> {
        let mut turn = buyer as usize;
        loop {
            let alive: Vec<_> = (0..self.instances.len()).filter(|&at| !self.instances[at].1.load(Relaxed)).collect();
            let instance = alive[turn.checked_rem(alive.len()).ok_or("every instance has gone")?];
            match timeout(PATIENCE, self.send(instance, buyer, method.clone(), path, &body)).await.ok().flatten() {
                Some((StatusCode::OK | StatusCode::GONE, answer)) => return Ok(answer),
                None | Some((StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_EARLY, _)) => sleep(RETRY_PAUSE).await,
                Some((status, answer)) => return Err(format!("buyer {buyer} got {status} at {path}: {answer}").into()),
            }
            self.retries.fetch_add(1, Relaxed);
            turn += 1;
        }
    }

    /// Sends one request to one instance. Gives `None` if the connection fails.
    pub async fn send(
        &self,
        instance: usize,
        buyer: u32,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Option<(StatusCode, String)> {
        let (address, is_dead) = &self.instances[instance];
        let request = Request::builder().method(method).uri(format!("http://{address}{path}"));
        let request = request.header(CONTENT_TYPE, "application/json").header("x-buyer", buyer);
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let response = self.http.request(request.body(Full::from(body)).ok()?).await.inspect_err(|error| {
            is_dead.fetch_or(error.is_connect(), Relaxed);
        });
        let (head, body) = response.ok()?.into_parts();
        Some((head.status, String::from_utf8_lossy(&body.collect().await.ok()?.to_bytes()).into()))
    }
}
