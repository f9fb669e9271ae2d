//! No lock outlives the future, task or guard that it was for.

use std::future::pending;
use std::panic::resume_unwind;
use std::thread;

use tokio::runtime::{Builder, Runtime};
use tokio::task::spawn_blocking;

use super::harness::*;

scenarios! { Plan::EVERY_KIND =>
    calls_may_be_dropped_at_every_await: standalone pool redlock | sentinel cluster,
    a_guard_may_be_dropped_anywhere: standalone | pool sentinel cluster redlock,
    a_waiter_cancelled_as_it_is_granted_passes_the_lock_on: memory standalone pool redlock | sentinel cluster,
}

const DELAY: Duration = millis(30);

async fn calls_may_be_dropped_at_every_await(case: Case) {
    let (client, network) = case.relayed().await;
    let lock = case.lock(&client).ttl(LONG);
    network.set(Direction::Replies, Flow::Delay(DELAY));
    let is_cleaned_up = async || {
        // Whatever was sent has run by then, so a missing key is not one that has yet to come.
        sleep(2 * DELAY).await;
        case.is_freed().await;
    };
    for point in 0.. {
        let finished = cancel_at(point, lock.lock()).await.map(|won| drop(won.unwrap()));
        is_cleaned_up().await;
        if finished.is_some() {
            assert!(point > 2, "nothing was cancelled in flight");
            break;
        }
    }
    for point in 0.. {
        let finished = cancel_at(point, win(&lock).await.release()).await.map(Result::unwrap);
        is_cleaned_up().await;
        if finished.is_some() {
            break;
        }
    }
    case.leaves_nothing().await;
}

fn another_runtime() -> Runtime {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

async fn keep(_guard: Guard) {
    pending().await
}

async fn a_guard_may_be_dropped_anywhere(case: Case) {
    let lock = case.lock(&case.client().await).ttl(LONG);

    let guard = win(&lock).await;
    let panicking = spawn(async move {
        let _guard = guard;
        resume_unwind(Box::new("the holder fails"));
    });
    assert!(panicking.await.unwrap_err().is_panic());
    case.is_freed().await;

    spawn(keep(win(&lock).await)).abort();
    case.is_freed().await;

    let guard = win(&lock).await;
    thread::spawn(move || drop(guard)).join().unwrap();
    case.is_freed().await;

    let guard = win(&lock).await;
    spawn_blocking(move || drop(another_runtime().spawn(keep(guard)))).await.unwrap();
    case.is_freed().await;

    // The client's own runtime ends too, so the lock may be left to expire.
    let (builder, kind, name) = (case.builder(), case.kind, case.name.clone());
    let ending = spawn_blocking(move || {
        another_runtime().block_on(async {
            let guard = win(&(kind.lock)(&builder.connect().await.unwrap(), &name)).await;
            let lease = guard.lease();
            spawn(keep(guard));
            lease
        })
    });
    assert!(!soon("the runtime ends", ending).await.unwrap().is_held());
    case.is_freed_within(TTL + SLACK).await;
}

async fn a_waiter_cancelled_as_it_is_granted_passes_the_lock_on(case: Case) {
    let (blocker, client) = (case.blocker().await, case.client().await);
    let mut cancelled = case.lock(&client).ttl(LONG).lock();
    drive_until(&mut cancelled, case.queue_reaches(1)).await;
    let next = case.enqueue(&case.rival(&case.client().await).ttl(LONG)).await;
    blocker.release().await.unwrap();
    drop(cancelled);
    next.wins().await.release().await.unwrap();
    case.leaves_nothing().await;
}
