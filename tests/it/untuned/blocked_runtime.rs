//! Work that blocks the caller's runtime for several TTLs.

use std::sync::{Arc, Barrier};
use std::thread;

use futures_util::future::try_join_all;
use tokio::runtime;

use super::*;

/// Runs `check` on a thread and a runtime of its own, while this thread is blocked.
fn meanwhile<T: Send>(check: impl AsyncFnOnce() -> T + Send) -> T {
    let run = || runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(check());
    thread::scope(|scope| scope.spawn(run).join().unwrap())
}

async fn rival_is_kept_out(url: String) {
    let rival = connect(Client::builder(url)).await;
    assert!(rival.mutex("job").try_lock_for(3 * TTL).await.unwrap().is_none(), "the rival got in");
}

#[test]
fn spawned_work_that_blocks_every_worker_keeps_its_lock() {
    let with_workers = |workers| {
        let runtime = runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build().unwrap();
        runtime.block_on(async {
            let server = Server::start().await.unwrap();
            let guard = take(&connect(Client::builder(server.url()).ttl(TTL)).await.mutex("job")).await;
            let (url, others) = (server.url(), Arc::new(Barrier::new(workers)));
            for others in vec![others.clone(); workers - 1] {
                tokio::spawn(async move { others.wait() });
            }
            let work = |_| async move {
                let outcome = std::panic::catch_unwind(|| meanwhile(async || rival_is_kept_out(url).await));
                others.wait();
                outcome.is_ok()
            };
            assert!(tokio::spawn(guard.run(work)).await.unwrap().unwrap());
        });
    };
    thread::scope(|scope| {
        [1, 2, 8].map(|workers| scope.spawn(move || with_workers(workers))).map(|it| it.join().unwrap())
    });
}

#[tokio::test]
async fn a_client_with_its_own_thread_keeps_its_lock() {
    let server = Server::start().await.unwrap();
    let guard = take(&connect(Client::builder(server.url()).own_thread(true).ttl(TTL)).await.mutex("job")).await;
    meanwhile(async || rival_is_kept_out(server.url()).await);
    guard.release().await.unwrap();
}

#[tokio::test]
async fn every_hold_outlasts_a_blocked_runtime_on_a_cluster_with_replicas() {
    let deployment = Deployment::start(Topology::ReplicatedCluster).await;
    let client = connect(deployment.builder().ttl(TTL)).await;
    let holdings = Holdings::take(&client, "").await;
    thread::sleep(3 * TTL);
    holdings.are_kept_from(&client).await;
}

#[tokio::test]
async fn thousands_of_holds_that_are_due_together_outlast_a_blocked_runtime() {
    let (server, ttl) = (Server::start().await.unwrap(), secs(6));
    let client = connect(Client::builder(server.url()).ttl(ttl)).await;
    let guards = try_join_all(names(3_000).iter().map(|name| client.mutex(name).lock())).await.unwrap();
    thread::sleep(ttl * 3 / 2);
    try_join_all(guards.into_iter().map(|guard| guard.release())).await.unwrap();
}

#[tokio::test]
async fn a_hold_outlasts_a_restart_while_its_runtime_is_blocked() {
    let server = Server::start().await.unwrap();
    let guard = take(&connect(Client::builder(server.url())).await.mutex("job")).await;
    meanwhile(async || {
        server.restart().await.unwrap();
        assert!(connect(Client::builder(server.url())).await.mutex("job").try_lock().await.unwrap().is_none());
    });
    guard.release().await.unwrap();
}
