//! The options of a handle, and `extend_to`.

use super::harness::*;

// These open dozens of connections at once.
scenarios! { Plan::EVERY_KIND.heavy() =>
    without_renewal_a_lease_lasts_one_ttl_unless_extended: memory standalone | redlock,
    max_hold_and_min_hold_bound_a_hold: memory standalone redlock,
}
scenarios! { Plan::EVERY_KIND =>
    a_label_is_shown_as_it_was_given: memory standalone | redlock,
}

/// The case under each name, with a client. All kinds connect before any goes on, since dozens of new
/// connections would hold up the renewals of the first.
async fn connected<const N: usize>(case: &Case, names: [&str; N]) -> [(Case, Client); N] {
    let connect = async |name| {
        let case = case.named(name).await;
        let client = case.client().await;
        for name in case.names() {
            try_join_all([client.inspect(&name), case.observer().inspect(&name)]).await.unwrap();
        }
        (case, client)
    };
    let parts = join_all(names.map(connect)).await;
    case.all_set().await;
    parts.try_into().ok().unwrap()
}

async fn without_renewal_a_lease_lasts_one_ttl_unless_extended(case: Case) {
    // It wins from the queue, where a place lasts less than the TTL.
    let client = case.builder().waiter_lease(TTL).connect().await.unwrap();
    let [extended, renewed] = connected(&case, ["extended", "renewed"]).await;
    let expires = async {
        let blocker = case.blocker().await;
        let waiter = case.enqueue(&case.lock(&client).ttl(2 * TTL).renew(false)).await;
        blocker.release().await.unwrap();
        let guard = waiter.wins().await;
        assert!(guard.valid_for() > TTL);
        assert_eq!(within(2 * TTL + SLACK, "lost", guard.lost()).await, LossReason::Expired);
        case.is_freed_within(SLACK).await;
        fails(guard.extend_to(TTL).await, ErrorKind::Lost);
    };
    let is_extended = async {
        let (case, client) = extended;
        let guard = take(&case.lock(&client).renew(false)).await;
        let asked = Instant::now();
        guard.extend_to(3 * TTL).await.unwrap();
        guard.extend_to(millis(50)).await.unwrap();
        assert!(guard.valid_for() + asked.elapsed() >= 3 * TTL);
        case.stays_held(guard, 2 * TTL).await;
    };
    let is_not_shortened_by_renewal = async {
        let (case, client) = renewed;
        let guard = take(&case.lock(&client)).await;
        guard.extend_to(LONG).await.unwrap();
        lasts(&guard, TTL).await;
        assert!(guard.valid_for().min(case.time_left().await) > LONG / 2);
        fails_saying(guard.extend_to(Duration::MAX).await, ErrorKind::InvalidInput, "extend_to");
        guard.release().await.unwrap();
        case.is_freed().await;
    };
    join!(expires, is_extended, is_not_shortened_by_renewal);
}

async fn max_hold_and_min_hold_bound_a_hold(case: Case) {
    let bound = 2 * TTL;
    let [most_short, most_long, least_short, least_long, past] =
        connected(&case, ["most-short", "most-long", "least-short", "least-long", "past"]).await;
    let at_most = async |(case, client): (Case, Client), ttl| {
        let lock = case.lock(&client).ttl(ttl).max_hold(bound);
        let asked = Instant::now();
        let guard = take(&lock).await;
        fails_saying(guard.extend_to(2 * bound).await, ErrorKind::InvalidInput, "max_hold");
        let reason = within(bound + SLACK, "lost", guard.lost()).await;
        assert_eq!(reason, LossReason::Expired);
        assert!(asked.elapsed() > bound - SLACK, "renewal stopped early");
        case.is_freed_within(SLACK).await;
    };
    let at_least = async |(case, client): (Case, Client), ttl| {
        let lock = case.lock(&client).ttl(ttl).min_hold(bound);
        let rival = case.rival(&case.observer()).ttl(LONG);
        let asked = Instant::now();
        let guard = take(&lock).await;
        let lease = guard.lease();
        let waiter = case.enqueue(&rival).await;
        guard.release().await.unwrap();
        assert!(!lease.is_held());
        let _guard = waiter.wins_within(bound + SLACK).await;
        assert!(asked.elapsed() >= bound, "free after {:?}", asked.elapsed());
    };
    let past_the_least = async {
        let (case, client) = past;
        let guard = take(&case.lock(&client).ttl(LONG).min_hold(TTL / 2)).await;
        case.stays_held(guard, TTL / 2).await;
        case.is_freed_within(SLACK).await;
    };
    join!(
        at_most(most_short, TTL),
        at_most(most_long, LONG),
        at_least(least_short, TTL),
        at_least(least_long, LONG),
        past_the_least,
    );
}

async fn a_label_is_shown_as_it_was_given(case: Case) {
    let case = case.named(" a {name} with\r\n%s \0 'odd' * text ✓").await;
    let (first, second) = (" job 7:\n100% \"done\" \0 ✓ ", "%20 -");
    let guard = take(&case.lock(&case.client().await).ttl(LONG).label(first)).await;
    let waiter = case.enqueue(&case.rival(&case.client().await).ttl(LONG).label(second)).await;
    let status = case.status().await;
    assert_eq!(status.name, case.name);
    assert_eq!((&*status.holders[0].label, &*status.waiters[0].label), (first, second));
    assert_eq!(status.holders[0].fence, case.fences(&guard).first().copied());

    guard.release().await.unwrap();
    let _guard = waiter.wins().await;
    assert_eq!(case.status().await.holders[0].label, second);
}
