//! Redis keeps nothing for ever, and nothing outside the prefix.

use futures_util::stream::{self, StreamExt};
use test_support::slot_of;

use super::harness::*;

scenarios! { Plan::EVERY_KIND =>
    every_key_expires_and_is_under_the_prefix: standalone cluster redlock | pool sentinel,
}
scenarios! { Plan::EVERY_KIND.heavy() =>
    keys_follow_locks_in_use_not_names_ever_used: standalone | pool sentinel cluster redlock,
}

async fn all_keys_expire(case: &Case) {
    for master in case.masters() {
        let mut lifetimes = redis::pipe();
        let keys = master.keys(&(case.prefix() + "*")).await;
        // A pipeline must not be empty.
        lifetimes.cmd("PING").ignore();
        for key in &keys {
            lifetimes.cmd("PTTL").arg(key);
        }
        let lifetimes: Vec<i64> = lifetimes.query_async(&mut master.connection().await).await.unwrap();
        for (key, left) in keys.iter().zip(lifetimes) {
            assert!(left != -1 && left <= 3_600_000, "{key} has a PTTL of {left}");
        }
    }
}

async fn every_key_expires_and_is_under_the_prefix(case: Case) {
    let guard = take(&case.lock(&case.client().await).ttl(LONG)).await;
    let next = case.enqueue(&case.rival(&case.client().await).ttl(LONG)).await;
    let last = case.enqueue(&case.rival(&case.client().await).ttl(LONG)).await;
    all_keys_expire(&case).await;
    guard.release().await.unwrap();
    let _ticket = next.wins().await.detach(LONG).await.unwrap();
    all_keys_expire(&case).await;
    last.still_waits();

    let keys = join_all(case.masters().iter().map(|master| master.keys("*"))).await.concat();
    assert!(keys.iter().any(|key| key.starts_with(&case.prefix()) && key.contains("queue")));
    for key in keys {
        assert!(KINDS.iter().any(|kind| key.starts_with(&kind.prefix())), "{key} is outside");
    }
}

/// Takes and releases each of the names once.
pub async fn use_names(client: &Client, kind: &Kind, numbers: std::ops::Range<usize>) {
    let cycle = async |number| {
        let lock = (kind.lock)(client, &format!("name-{number}")).ttl(LONG);
        take(&lock).await.release().await.unwrap();
    };
    stream::iter(numbers).for_each_concurrent(64, cycle).await;
}

async fn keys_follow_locks_in_use_not_names_ever_used(case: Case) {
    let client = case.builder().request_timeout(LONG).connect().await.unwrap();
    use_names(&client, case.kind, 0..1000).await;
    case.leaves_nothing().await;
    all_keys_expire(&case).await;
    // What remains is bounded, since there is one counter for each cluster slot.
    for master in case.masters() {
        let counters = master.keys(&(case.prefix() + "*")).await;
        let slots: std::collections::HashSet<_> = counters.iter().map(|key| slot_of(key)).collect();
        assert_eq!(slots.len(), counters.len());
    }
}
