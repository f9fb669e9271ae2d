//! The recipes, across processes and through faults.

mod batcher;
mod cache;
mod cache_changes;
mod cache_failures;
mod cache_families;
mod cache_many;
mod cache_outage;
mod cache_strain;
mod cache_tags;
mod cache_waits;
mod commit;
mod demotion;
mod election;
mod expiry;
mod fenced;
mod idempotent;
mod inspection;
mod interruptions;
mod job;
mod layer;
mod layer_bodies;
mod layer_forms;
mod layer_middleware;
mod layer_options;
mod reruns;
mod sale;
mod sale_events;
mod sale_model;
mod sale_recovery;
mod schedule;
mod shutdown;
mod stock;
mod stock_faults;
mod storage;
mod store;
mod topologies;

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use redlatch::recipes::Cache;
use redlatch::testing::{Relay, Server};
use redlatch::{Client, ErrorKind};
use test_support::{Child, Raw, child, eventually, fails, fails_saying, relayed, relayed_with, secs, soon};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use self::store::{Store, on_each_store};

/// For a worker that is to lose its lease.
const SHORT_TTL: Duration = secs(2);
const HOUR: Duration = secs(3600);

async fn start() -> (Server, Client) {
    let server = Server::start().await.unwrap();
    let client = connect(&server.url()).await;
    (server, client)
}

/// Patient, so that a loaded machine does not look like an outage.
async fn connect(url: &str) -> Client {
    Client::builder(url).request_timeout(secs(10)).connect().await.unwrap()
}

async fn peek(cache: &Cache) -> Option<String> {
    cache.get().await.unwrap()
}

async fn text(value: &str) -> Result<String, Infallible> {
    Ok(value.into())
}

async fn never_run(_: redlatch::Lease) -> Result<String, Infallible> {
    panic!("this work must not run")
}

/// What the cache has, or else `loaded`.
async fn get(cache: &Cache, loaded: &str) -> String {
    soon("a read", cache.get_or_load(|_| text(loaded))).await.unwrap().unwrap()
}

/// Waits until `count` clients stand in the queue of the only contended lock.
async fn queued(server: &Server, count: usize) {
    eventually("the waiters are queued", async || match server.keys("*:queue:*").await.first() {
        Some(queue) => server.query::<usize>(&["ZCOUNT", queue, "1", "+inf"]).await == count,
        None => false,
    })
    .await;
}

/// The ways in which work can end without a result, short of its process dying.
#[derive(Clone, Copy, Debug)]
enum Mishap {
    Fail,
    Panic,
    Cancel,
}

const MISHAPS: [Mishap; 3] = [Mishap::Fail, Mishap::Panic, Mishap::Cancel];

/// Work on another task, which has begun and ends when it is told how.
struct Gated<T> {
    task: JoinHandle<T>,
    ending: oneshot::Sender<Result<String, Mishap>>,
}

struct Gate {
    begun: oneshot::Sender<()>,
    ending: oneshot::Receiver<Result<String, Mishap>>,
}

impl Gate {
    async fn work(self) -> Result<String, Mishap> {
        self.begun.send(()).unwrap();
        match self.ending.await.unwrap() {
            Err(Mishap::Panic) => panic!("the work panics, as the test asks"),
            Err(Mishap::Cancel) => pending().await,
            ending => ending,
        }
    }
}

impl<T: Send + 'static> Gated<T> {
    async fn begin<Call: Future<Output = T> + Send + 'static>(call: impl FnOnce(Gate) -> Call) -> Self {
        let ((begun, has_begun), (ending, told)) = (oneshot::channel(), oneshot::channel());
        let task = tokio::spawn(call(Gate { begun, ending: told }));
        soon("the work begins", has_begun).await.unwrap();
        Self { task, ending }
    }

    fn let_finish(self, value: &str) -> JoinHandle<T> {
        self.ending.send(Ok(value.into())).unwrap();
        self.task
    }

    async fn finish(self, value: &str) -> T {
        soon("the call ends", self.let_finish(value)).await.unwrap()
    }

    async fn suffer(self, mishap: Mishap) {
        self.ending.send(Err(mishap)).unwrap();
        if matches!(mishap, Mishap::Cancel) {
            self.task.abort();
        }
        let ended = soon("the call ends", self.task).await;
        assert_eq!(ended.is_ok(), matches!(mishap, Mishap::Fail));
    }
}

/// In a child: says that it is working, and gives what the parent tells it.
async fn work_for_parent(_: redlatch::Lease) -> Result<String, Infallible> {
    child::say("working");
    let result = child::hear().await;
    // A pause can fall within one poll, and the lease is checked only between them.
    tokio::task::yield_now().await;
    Ok(result)
}

/// Starts the role "worker", and waits until it is working.
async fn working_child(server: &Server) -> Child {
    let mut worker = Child::spawn("worker", &[&server.url()]);
    worker.expect("working").await;
    worker
}

/// Wakes a worker that was paused past its lease, which must find that out.
async fn resume_as_lost(mut worker: Child) {
    worker.tell("from the paused worker");
    worker.resume();
    worker.finish().await;
}
