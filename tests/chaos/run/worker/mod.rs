//! A worker process: it runs the workload on one client.
//!
//! It says a line when it has started. On hearing one it winds down, and says another when it is idle.

mod seat;

use std::alloc::System;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io, panic, process};

use cap::Cap;
use chaos::history::{CallId, Event, Process, Setup, Time};
use chaos::workload::{Host, Letter, REQUEST_TIMEOUT, TTL, Worker};
use futures_util::future::join_all;
use redlatch::{Client, Redlock};
use serde::{Deserialize, Serialize};
use test_support::Endpoint;
use tokio::task::spawn_blocking;

use crate::journal::{Journal, now};
pub use seat::Seat;

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

#[derive(Clone, Serialize, Deserialize)]
pub struct Orders {
    process: Process,
    seed: u64,
    endpoint: String,
    setup: Setup,
    dir: PathBuf,
}

struct Files {
    journal: Arc<Journal>,
    mailbox: PathBuf,
}

impl Host for Files {
    fn now(&self) -> Time {
        now()
    }

    fn note_at(&self, at: Time, event: Event) {
        self.journal.note_at(at, event);
    }

    /// It is renamed into place, so that nobody reads half of it.
    fn post_letter(&self, sender: CallId, letter: Letter) {
        let draft = self.mailbox.with_extension(sender.to_string());
        fs::write(&draft, serde_json::to_vec(&letter).unwrap()).unwrap();
        fs::rename(draft, &self.mailbox).unwrap();
    }

    fn read_letter(&self) -> Option<Letter> {
        Some(serde_json::from_slice(&fs::read(&self.mailbox).ok()?).unwrap())
    }

    fn remove_letter(&self) {
        let _ = fs::remove_file(&self.mailbox);
    }
}

/// Runs until it is killed.
pub async fn run(orders: Orders) -> ! {
    let journal = Arc::new(Journal::create(&orders.dir, orders.process));
    // Otherwise tokio would swallow a panic in one of the library's tasks.
    let last_words = journal.clone();
    panic::set_hook(Box::new(move |panic| {
        last_words.note(Event::Crashed(panic.to_string()));
        process::exit(1);
    }));
    let stalls = journal.clone();
    tokio::spawn(async move { stalls.note_stalls().await });

    let host = Arc::new(Files { journal: journal.clone(), mailbox: orders.dir.join("ticket") });
    let worker = Worker::new(orders.process, orders.setup.clone(), connect(&orders), host, 1);
    let tasks: Vec<_> = worker.tasks(orders.seed).into_iter().map(tokio::spawn).collect();
    println!("started");

    hear().await;
    worker.calm_down();
    join_all(tasks).await;
    journal.note(Event::Idle { bytes: Some(HEAP.allocated()) });
    println!("idle");
    // The client stays open, so that it can go on renewing whatever it should have let go.
    hear().await;
    process::exit(0)
}

async fn hear() {
    spawn_blocking(|| io::stdin().lines().next()).await.unwrap();
}

fn connect(Orders { endpoint, setup, .. }: &Orders) -> Client {
    let builder = match endpoint.parse().unwrap() {
        Endpoint::Redlock(urls) => Client::builder(Redlock::new(urls).max_ttl(setup.longest_lease)),
        endpoint => endpoint.builder(),
    };
    builder.prefix(&setup.prefix).ttl(TTL).request_timeout(REQUEST_TIMEOUT).connect_lazy().unwrap()
}
