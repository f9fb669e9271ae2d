//! Each stated limit: what is just inside works, and what is outside is refused with the bound.

use redlatch::{Builder, Fence, Owner, Redlock};

use crate::contract::harness::*;

scenarios! { Plan::EVERY_KIND =>
    names_and_options: standalone,
    names_are_free_text: cluster,
}
scenarios! { Plan::MUTEX =>
    arguments_of_kinds: standalone,
    settings_of_the_client: standalone,
    what_redlock_refuses: redlock,
}

const MONTH: Duration = secs(30 * 24 * 60 * 60);
const TICK: Duration = millis(1);

async fn refused(lock: impl Into<Lock>, words: &str) {
    let lock = lock.into();
    fails_saying(lock.try_lock().await, ErrorKind::InvalidInput, words);
    fails_saying(within(SLACK, "the refusal", lock.lock()).await, ErrorKind::InvalidInput, words);
}

async fn works(lock: impl Into<Lock>) {
    soon("the lock", lock.into().lock()).await.unwrap().release().await.unwrap();
}

async fn names_and_options(case: Case) {
    let client = case.builder().ttl(LONG).connect().await.unwrap();
    let named = |name: &str| (case.kind.lock)(&client, name);
    refused(named(""), "name must be 1 to 1024 bytes").await;
    refused(named(&"é".repeat(513)), "name must be 1 to 1024 bytes").await;
    refused(named("__redlatch:x"), "__redlatch").await;

    let lock = || case.lock(&client);
    refused(lock().ttl(millis(50) - TICK), "ttl must be 50 ms to 30 days").await;
    refused(lock().ttl(MONTH + TICK), "ttl must be 50 ms to 30 days").await;
    refused(lock().label(&"x".repeat(257)), "label must be 0 to 256 bytes").await;
    for priority in [i32::MIN, -1001, 1001, i32::MAX] {
        refused(lock().priority(priority), "priority must be -1000 to 1000").await;
    }
    for span in [Duration::ZERO, Duration::MAX] {
        refused(lock().max_hold(span), "max_hold must be 50 ms to").await;
        refused(lock().release_on_disconnect(span), "release_on_disconnect must be 100 ms to").await;
        fails_saying(win(&lock()).await.detach(span).await, ErrorKind::InvalidInput, "50 ms to 30 days");
    }
    refused(lock().min_hold(Duration::MAX), "min_hold must be").await;
    refused(lock().min_hold(2 * TTL).max_hold(TTL), "min_hold must be within max_hold").await;
    refused(lock().renew(false).release_on_disconnect(TTL), "renew").await;

    works(lock().ttl(MONTH).label(&"é".repeat(128)).priority(1000)).await;
    works(lock().priority(-1000).min_hold(Duration::ZERO)).await;
    drop(soon("the shortest lease", lock().ttl(millis(50)).lock()).await.unwrap());
    let guard = win(&lock()).await;
    guard.extend_to(MONTH).await.unwrap();
    assert!(case.rival(&client).try_lock_for(Duration::ZERO).await.unwrap().is_none());
    for wait in [Duration::MAX, Duration::MAX / 2, secs(u32::MAX.into())] {
        drive_until(&mut case.rival(&client).try_lock_for(wait), sleep(millis(50))).await;
    }
}

async fn arguments_of_kinds(case: Case) {
    let client = case.builder().ttl(LONG).connect().await.unwrap();
    works(client.mutex("x")).await;
    works(client.mutex("x".repeat(1024))).await;

    refused(client.semaphore("s", 0), "limit must be 1 to").await;
    refused(client.semaphore("s", 3).permits(0), "permits must be 1 to 3").await;
    refused(client.semaphore("s", 3).permits(4), "permits must be 1 to 3").await;
    works(client.semaphore("s", u32::MAX).permits(u32::MAX)).await;

    refused(client.group("g", ""), "group must be 1 to 256 bytes").await;
    refused(client.group("g", "x".repeat(257)), "group must be 1 to 256 bytes").await;
    works(client.group("g", " ".repeat(256))).await;

    let names = |count: usize| (0..count).map(|number| number.to_string());
    refused(client.all(names(0)), "1 to 1000").await;
    refused(client.all(names(1001)), "1 to 1000").await;
    refused(client.all(["fine", ""]), "name must be").await;
    works(client.all(names(1000).chain(names(5)))).await;

    fails_saying(client.inspect("").await, ErrorKind::InvalidInput, "name must be");
    fails_saying(client.force_release("__redlatch").await, ErrorKind::InvalidInput, "__redlatch");
    for owner in ["", "two words", "__redlatch", &"x".repeat(257)] {
        fails_saying(owner.parse::<Owner>(), ErrorKind::InvalidInput, "owner");
    }
    for fence in ["", "-1", "1.5", "9007199254740992"] {
        fails_saying(fence.parse::<Fence>(), ErrorKind::InvalidInput, "2^53");
    }
    let fence = client.mutex("x").lock().await.unwrap().fence();
    assert_eq!(fence.to_string().parse::<Fence>().unwrap(), fence);
    assert_eq!(Fence::try_from(i64::from(fence)).unwrap(), fence);
    case.leaves_nothing().await;
}

async fn settings_of_the_client(case: Case) {
    let refused = |builder: Builder, words| drop(fails_saying(builder.connect_lazy(), ErrorKind::InvalidInput, words));
    for prefix in ["a{", "a{}", "{}{a}", "}{"] {
        refused(case.builder().prefix(prefix), "prefix");
    }
    for span in [Duration::ZERO, Duration::MAX] {
        refused(case.builder().ttl(span), "ttl must be 50 ms to 30 days");
        refused(case.builder().request_timeout(span), "request_timeout must be 10 ms to");
        refused(case.builder().waiter_lease(span), "waiter_lease must be 50 ms to");
    }
    refused(case.builder().outage_limit(Duration::MAX), "outage_limit must be");
    refused(Client::builder(Redlock::new([""; 0])), "1 to 15");

    let server = &case.masters()[0];
    let _default = Client::connect(server.url()).await.unwrap().mutex("x").lock().await.unwrap();
    let left: u64 = server.query(&["PTTL", "lock:x"]).await;
    assert!((20_000..=30_000).contains(&left));
    for prefix in ["", "{app}:", "a b*"] {
        let _guard = case.builder().prefix(prefix).connect().await.unwrap().mutex("x").lock().await.unwrap();
        assert!(server.exists(&format!("{prefix}x")).await);
    }
}

async fn names_are_free_text(case: Case) {
    let (holder, other) = (case.client().await, case.client().await);
    for name in ["{", "}", "{}", "{}{a}", "a{b}c", "}{a", "{{a}}", " ", "\r\n", "\0", "*", "%d", "名前", "_redlatch"]
    {
        let case = case.named(name).await;
        let guard = take(&case.lock(&holder).ttl(LONG)).await;
        let waiter = case.enqueue(&case.rival(&other).ttl(LONG)).await;
        drop(guard);
        waiter.wins().await.release().await.unwrap();
    }
    case.leaves_nothing().await;
}

async fn what_redlock_refuses(case: Case) {
    let target = Redlock::new(case.deployment().urls()).max_ttl(5 * TTL);
    let client = Client::connect(target).await.unwrap();
    refused(client.mutex("x").ttl(6 * TTL), "max_ttl of 5 s").await;
    refused(client.mutex("x").min_hold(6 * TTL), "max_ttl of 5 s").await;
    fails_saying(client.mutex("x").priority(1).lock().await, ErrorKind::Unsupported, "queue");
    fails_saying(client.reentrant("x", &Owner::new()).fair().lock().await, ErrorKind::Unsupported, "queue");

    let guard = client.mutex("x").lock().await.unwrap();
    assert!(guard.valid_for() <= 5 * TTL);
    fails_saying(guard.extend_to(6 * TTL).await, ErrorKind::InvalidInput, "max_ttl of 5 s");
    fails_saying(guard.detach(6 * TTL).await, ErrorKind::InvalidInput, "max_ttl of 5 s");
}
