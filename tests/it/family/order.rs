//! `fair` and `priority`.

use redlatch::Owner;

use crate::contract::harness::*;

scenarios! { Plan::only("fair") =>
    fair_waiters_are_served_as_they_came: standalone pool | cluster,
}
scenarios! { Plan::EVERY_KIND =>
    higher_priority_goes_first_and_equals_in_order: memory standalone | pool cluster,
}

/// Checks that they win in this order: one out of turn would keep the lock from the one expected.
async fn win_in_order(waiters: impl IntoIterator<Item = Waiting<Guard>>) {
    for waiter in waiters {
        waiter.wins().await.release().await.unwrap();
    }
}

async fn fair_waiters_are_served_as_they_came(case: Case) {
    let clients = [case.client().await, case.client().await];
    let fair = |client: usize, reentrant: bool| match reentrant {
        true => Lock::from(clients[client].reentrant(&case.name, &Owner::new()).fair()),
        false => case.lock(&clients[client]),
    };
    for reentrant in [false, true] {
        let (blocker, mut waiters) = (case.blocker().await, Vec::new());
        for client in [0, 0, 1, 0, 1, 1, 0] {
            waiters.push(case.enqueue(&fair(client, reentrant).ttl(2 * TTL)).await);
        }
        let mut process = Puppet::start(&case, LONG).await;
        process.queue(1).await;
        case.queue_reaches(8).await;
        waiters.push(case.enqueue(&fair(0, reentrant).ttl(LONG)).await);
        assert_eq!(case.status().await.waiters[7].process, process.process.id());
        // Refreshing a place must not move it.
        sleep(TTL).await;

        blocker.release().await.unwrap();
        assert!(fair(1, reentrant).try_lock().await.unwrap().is_none(), "a newcomer barged in");
        let last = waiters.pop().unwrap();
        win_in_order(waiters).await;
        let guard = last.wins().await;
        assert_eq!(case.status().await.waiters, [], "the other process was passed over");
        guard.release().await.unwrap();
    }
}

async fn higher_priority_goes_first_and_equals_in_order(case: Case) {
    let (blocker, mut waiters) = (case.blocker().await, Vec::new());
    for priority in [0, -1000, 5, 0, 1000, 5, -1] {
        let lock = case.rival(&case.client().await).ttl(LONG).priority(priority);
        waiters.push((priority, case.enqueue(&lock).await));
    }
    let listed: Vec<_> = case.status().await.waiters.iter().map(|waiter| waiter.priority).collect();
    assert_eq!(listed, [1000, 5, 5, 0, 0, -1, -1000]);
    waiters.sort_by_key(|(priority, _)| -priority);
    drop(blocker);
    win_in_order(waiters.into_iter().map(|(_, waiter)| waiter)).await;
}
