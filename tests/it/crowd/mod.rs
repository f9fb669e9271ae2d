//! Very many tasks, holders or requests at once. These count what Redis is asked to do, and time nothing.

mod backlog;
mod large_locks;
mod max_waiters;
mod waiters;

use futures_util::future::join_all;
use redlatch::testing::Server;
use redlatch::{Client, ErrorKind, Owner};
use test_support::{PATIENCE, Raw, eventually, millis, secs, server_and_client, soon};
use tokio::task::JoinSet;

use crate::contract::harness::{LONG, Plan, take_seats};

async fn until_waiting(client: &Client, name: &str, tasks: usize) {
    let waiters = || client.stats().names.get(name).map_or(0, |name| name.waiting);
    eventually("the tasks wait", async || waiters() == tasks).await;
}

/// Commands from scripts count too.
async fn commands(server: &Server) -> u64 {
    server.info("total_commands_processed").await.unwrap().parse().unwrap()
}
