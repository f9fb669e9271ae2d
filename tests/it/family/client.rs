//! Connecting, reconnecting and closing.

use std::thread;

use futures_util::FutureExt;
use tokio::runtime::Builder;
use tokio::task::spawn_blocking;

use crate::contract::harness::*;

scenarios! { Plan::MUTEX =>
    silent_connections_are_replaced: standalone pool sentinel cluster redlock,
    a_lazy_client_starts_while_redis_is_down: standalone,
    a_waiter_rides_out_an_outage: standalone,
    handles_and_guards_keep_the_client_working: standalone,
    calls_fail_at_once_when_the_runtime_is_gone: standalone,
    another_thread_renews_while_the_runtime_is_blocked: standalone,
}
scenarios! { Plan::EVERY_KIND =>
    shutdown_turns_waiters_away_and_waits_for_guards: standalone,
}

async fn silent_connections_are_replaced(case: Case) {
    let (client, network) = case.relayed().await;
    let held = case.named("held").await;
    let guard = take(&held.lock(&client).ttl(3 * TTL)).await;
    let blocker = case.blocker().await;
    let waiter = case.enqueue(&case.lock(&client).ttl(LONG)).await;
    eventually("it subscribes", async || (case.channels().await > 0) == case.has_messages()).await;

    network.set_open(Direction::Both, Flow::Drop);
    drop(blocker);
    // Sooner than the refresh of its place, which would also find the grant.
    let (_won, ()) = join!(waiter.wins_within(LONG / 4), held.stays_held(guard, 4 * TTL));
}

async fn a_lazy_client_starts_while_redis_is_down(case: Case) {
    let server = &case.masters()[0];
    server.kill().await.unwrap();
    let builder = case.builder().request_timeout(millis(300));
    fails_saying(builder.clone().connect().await, ErrorKind::Unavailable, &server.addr().to_string());
    let lock = case.lock(&builder.connect_lazy().unwrap());
    fails_saying(lock.try_lock().await, ErrorKind::Unavailable, &server.addr().to_string());

    let mut waiter = lock.lock();
    drive_until(&mut waiter, sleep(TTL)).await;
    server.restart().await.unwrap();
    case.stays_held(within(PROMPTLY, "it wins", waiter).await.unwrap(), TTL).await;
}

async fn a_waiter_rides_out_an_outage(case: Case) {
    let (client, network) = case.relayed().await;
    let (blocker, lock) = (case.blocker().await, case.lock(&client));
    let patient = case.enqueue(&lock).await;
    // It stands behind the other in this process, and must not take the outage for "busy".
    let hasty = spawn(lock.try_lock_for(2 * TTL));
    network.refuse();
    fails(soon("its deadline", hasty).await.unwrap(), ErrorKind::Unavailable);
    patient.still_waits();
    drop(blocker);
    network.restore();
    case.stays_held(patient.wins().await, TTL).await;
}

async fn shutdown_turns_waiters_away_and_waits_for_guards(case: Case) {
    let (client, network) = case.relayed().await;
    let guard = take(&case.lock(&client)).await;
    let waiter = case.enqueue(&case.rival(&client).ttl(LONG)).await;
    let mut behind = case.rival(&client).ttl(LONG).lock();
    drive_until(&mut behind, async {}).await;

    let mut shutdown = client.shutdown().boxed();
    drive_until(&mut shutdown, async {}).await;
    fails(waiter.ends_within(PROMPTLY).await, ErrorKind::Closed);
    fails(within(PROMPTLY, "it ends", behind).await, ErrorKind::Closed);
    fails(case.lock(&client).try_lock().await, ErrorKind::Closed);
    fails(client.inspect(&case.name).await, ErrorKind::Closed);
    drive_until(&mut shutdown, lasts(&guard, TTL * 3 / 2)).await;

    drop(guard);
    within(PROMPTLY, "shutdown", shutdown).await;
    assert_eq!(case.residue().await, [""; 0]);
    eventually("the connections close", async || network.connections() == 0).await;
    within(PROMPTLY, "a second shutdown", client.shutdown()).await;
}

async fn handles_and_guards_keep_the_client_working(case: Case) {
    let (client, network) = case.relayed().await;
    let lock = case.lock(&client);
    drop(client);
    let call = lock.lock();
    drop(lock);
    let guard = call.await.unwrap();
    guard.extend_to(2 * TTL).await.unwrap();
    let _lease = guard.lease();
    case.stays_held(guard, 5 * TTL / 2).await;
    eventually("the connections close", async || network.connections() == 0).await;
}

async fn calls_fail_at_once_when_the_runtime_is_gone(case: Case) {
    let (builder, name) = (case.builder().ttl(LONG), case.name.clone());
    let outliving = spawn_blocking(move || {
        Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let client = builder.connect().await.unwrap();
            (client.mutex(name).lock().await.unwrap(), client)
        })
    });
    let (guard, client) = outliving.await.unwrap();
    assert!(!guard.is_held());
    assert_eq!(guard.lost().now_or_never(), Some(LossReason::Closed));
    let calls = async {
        fails_saying(client.mutex("other").lock().await, ErrorKind::Closed, "runtime");
        fails_saying(client.mutex(&case.name).try_lock().await, ErrorKind::Closed, "runtime");
        fails_saying(client.list("*").await, ErrorKind::Closed, "runtime");
        fails_saying(client.force_release("other").await, ErrorKind::Closed, "runtime");
        fails_saying(guard.release().await, ErrorKind::Lost, "runtime");
        client.shutdown().await;
    };
    within(SLACK, "every call ends", calls).await;
}

async fn another_thread_renews_while_the_runtime_is_blocked(case: Case) {
    let builder = case.builder();
    let blocked = spawn_blocking(move || {
        Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let mut guards = Vec::new();
            for own_thread in [true, false] {
                let client = builder.clone().own_thread(own_thread).connect().await.unwrap();
                guards.push(client.mutex(own_thread.to_string()).lock().await.unwrap());
            }
            thread::sleep(2 * TTL);
            guards.iter().map(|guard| guard.is_held()).collect::<Vec<_>>()
        })
    });
    assert_eq!(blocked.await.unwrap(), [true, true]);
}

/// Checked by the compiler. The harness does the same for the calls of handles and guards.
#[allow(dead_code)]
fn everything_crosses_threads(client: Client, guard: redlatch::Guard<redlatch::kind::Write>) {
    fn shared<T: Clone + Send + Sync + 'static>() {}
    shared::<(Client, redlatch::Builder, redlatch::Lock, redlatch::RwLock, redlatch::Lease)>();
    shared::<(redlatch::Ticket, redlatch::Owner, redlatch::Error, std::sync::Arc<redlatch::Guard>)>();
    spawn(async move {
        let other = Client::connect("redis://127.0.0.1").await?;
        let ticket = guard.downgrade().await?.detach(LONG).await?;
        other.resume(&ticket).await?.extend_to(LONG).await?;
        client.inspect("name").await?;
        client.list("*").await?;
        client.force_release("name").await?;
        client.shutdown().await;
        redlatch::Result::<()>::Ok(())
    });
}
