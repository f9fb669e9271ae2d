//! `inspect`, `list` and `force_release`.

use std::time::SystemTime;

use redlatch::Owner;
use redlatch::inspect::LockKind;

use crate::contract::harness::*;

scenarios! { Plan::MUTEX =>
    it_shows_who_holds_and_who_waits: standalone cluster redlock | pool sentinel,
    a_key_that_is_not_a_lock_is_shown_and_spared: standalone redlock | pool sentinel cluster,
    list_finds_locks_on_every_shard: memory standalone pool sentinel cluster redlock,
    a_forced_release_that_is_refused_at_first_leaves_no_holder: standalone,
    a_hold_of_an_unknown_kind_is_shown_as_unknown: standalone,
}
scenarios! { Plan::EVERY_KIND =>
    a_forced_release_wakes_the_next_waiter: memory standalone redlock | pool sentinel cluster,
}

async fn it_shows_who_holds_and_who_waits(case: Case) {
    let free = case.status().await;
    assert!(free.holders.is_empty() && free.waiters.is_empty() && free.foreign.is_none());

    let before = SystemTime::now();
    let mut other = Puppet::start(&case, LONG).await;
    let fences = other.lock().await;
    let (client, owner) = (case.client().await, Owner::new());
    let _waiter = case.enqueue(&client.reentrant(&case.name, &owner).ttl(LONG).label("next").into()).await;
    let status = case.status().await;
    let ([holder], [waiter]) = (&status.holders[..], &status.waiters[..]) else { panic!("{status:?}") };
    let host = gethostname::gethostname().into_string().unwrap();
    assert_eq!((holder.kind, &holder.host, holder.process), (LockKind::Mutex, &host, other.process.id()));
    assert_eq!((holder.count, holder.fence), (1, Some(fences[0])));
    assert!((before..SystemTime::now() + millis(100)).contains(&holder.since));
    assert!((LONG / 2..=LONG).contains(&holder.time_left));
    assert_eq!((waiter.kind, &waiter.host, waiter.process), (LockKind::Reentrant, &host, std::process::id()));
    assert_eq!((waiter.party.as_deref(), &*waiter.label), (Some(owner.as_str()), "next"));

    for (side, kind) in
        [(Lock::from(client.rwlock("w").write()), LockKind::Write), (client.rwlock("r").read().into(), LockKind::Read)]
    {
        let guard = take(&side.ttl(LONG)).await;
        let listed = client.list(if kind == LockKind::Write { "w" } else { "r" }).await.unwrap();
        let holder = &listed[0].holders[0];
        assert_eq!((holder.kind, holder.fence), (kind, case.fences(&guard).first().copied()));
    }
}

async fn list_finds_locks_on_every_shard(case: Case) {
    // The prefix is text, even where it looks like a pattern.
    let with_prefix = |prefix| case.builder().prefix(prefix).ttl(LONG).connect();
    let (client, neighbour) = (with_prefix("[a]*:").await.unwrap(), with_prefix("a:").await.unwrap());
    let names: Vec<_> = (100..300).map(|number| format!("stock:{number}")).collect();
    let _guards = try_join_all(names.iter().map(|name| client.mutex(name).lock())).await.unwrap();
    let _others = [client.mutex("job").lock().await.unwrap(), neighbour.mutex("stock:1").lock().await.unwrap()];

    let listed =
        async |pattern| client.list(pattern).await.unwrap().into_iter().map(|status| status.name).collect::<Vec<_>>();
    assert_eq!(listed("stock:*").await, names);
    assert_eq!(listed("stock:10?").await, names[..10]);
    assert_eq!(listed("*").await.len(), names.len() + 1);
    assert_eq!(listed("none*").await, [""; 0]);
}

async fn a_key_that_is_not_a_lock_is_shown_and_spared(case: Case) {
    let client = case.observer();
    case.on_keys::<()>("SET", &["data"]).await;
    let foreign = case.status().await.foreign.unwrap();
    assert_eq!((&*foreign.key_type, foreign.time_left), ("string", None));
    assert_eq!(client.list("*").await.unwrap(), []);
    fails_saying(client.force_release(&case.name).await, ErrorKind::Conflict, &case.name);
    assert!(case.on_keys::<String>("GET", &[]).await.iter().all(|value| value == "data"));
}

async fn a_forced_release_wakes_the_next_waiter(case: Case) {
    let operator = case.observer();
    assert!(!operator.force_release(&case.name).await.unwrap());
    let lock = case.lock(&case.client().await).ttl(3 * TTL);
    let mut evicted = vec![take(&lock).await];
    if case.kind.clones_share {
        evicted.push(take(&lock).await);
    }
    let waiter = case.enqueue(&case.rival(&case.client().await).ttl(LONG)).await;
    for name in case.names().iter().rev() {
        assert!(operator.force_release(name).await.unwrap());
    }
    let guard = waiter.wins_within(TTL).await;
    for old in evicted {
        case.fences_rise(&case.fences(&old), &guard);
        assert_eq!(within(TTL + SLACK, "lost", old.lost()).await, LossReason::Refused);
    }
    case.stays_held(guard, SLACK).await;
}

async fn a_forced_release_that_is_refused_at_first_leaves_no_holder(case: Case) {
    let (client, server) = (case.builder().request_timeout(LONG).connect().await.unwrap(), &case.masters()[0]);
    let reader = client.rwlock(&case.name).read().renew(false);
    let _brief = reader.clone().lock().await.unwrap();
    let _long = reader.ttl(LONG).lock().await.unwrap();
    server.run(&["CONFIG", "SET", "min-replicas-to-write", "1"]).await;
    let (was_held, ()) = join!(client.force_release(&case.name), async {
        // The holder that the first try named ends meanwhile.
        sleep(TTL + SLACK).await;
        server.run(&["CONFIG", "SET", "min-replicas-to-write", "0"]).await;
    });
    assert!(was_held.unwrap());
    assert!(case.has_no_key().await);
}

async fn a_hold_of_an_unknown_kind_is_shown_as_unknown(case: Case) {
    let (client, server) = (case.client().await, &case.masters()[0]);
    let _known = client.mutex("known").lock().await.unwrap();
    let token = "0123456789abcdef0123456789abcdef:1";
    for (name, token) in [("new-kind", token), ("new-token", "a-later-form")] {
        let hold = format!("rl1 1700000000000000 {token} barrier - 1 1 - 42 host a label");
        server.run(&["SET", &(case.prefix() + name), &hold, "EX", "600"]).await;
    }
    let listed = client.list("*").await.unwrap();
    let kinds: Vec<_> = listed.iter().map(|lock| (&*lock.name, lock.holders[0].kind.as_str())).collect();
    assert_eq!(kinds, [("known", "mutex"), ("new-kind", "unknown"), ("new-token", "unknown")]);
    assert_eq!((listed[1].holders[0].process, &*listed[1].holders[0].label), (42, "a label"));

    assert!(client.force_release("new-kind").await.unwrap());
    fails_saying(client.force_release("new-token").await, ErrorKind::Conflict, "left alone");
}
