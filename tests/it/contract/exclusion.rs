//! Conflicting guards are never held together, and each grant has a larger fence.

use std::sync::Arc;

use parking_lot::Mutex;
use redlatch::Fence;
use tokio::task::{LocalSet, spawn_local, yield_now};

use super::harness::*;

scenarios! { Plan::EVERY_KIND.heavy() =>
    contending_clients_take_turns_under_rising_fences: memory standalone cluster redlock | pool sentinel,
}
scenarios! { Plan::EVERY_KIND =>
    threads_and_tasks_are_not_owners: memory | standalone redlock,
    an_old_guard_cannot_touch_a_new_hold: memory standalone redlock | pool sentinel cluster,
}

/// What the lock protects.
#[derive(Default)]
struct Room {
    visits: usize,
    last_guest: Option<Lease>,
    /// Those of each visit whose guard had any.
    fences: Vec<Vec<Fence>>,
}

impl Room {
    fn check(&self, case: &Case, visits: usize) {
        assert_eq!(self.visits, visits);
        assert_eq!(self.fences.len() == visits, case.kind.is_fenced);
        self.fences.windows(2).for_each(|pair| fences_rise(&pair[0], &pair[1]));
    }
}

async fn visit(lock: Lock, names: Vec<String>, room: Arc<Mutex<Room>>, times: usize) {
    for time in 0..times {
        let guard = lock.lock().await.unwrap();
        let seen = {
            let (mut room, fences) = (room.lock(), guard.fences(&names));
            let last_guest = room.last_guest.replace(guard.lease());
            assert!(!last_guest.is_some_and(|guest| guest.is_held()), "two guards are held");
            room.fences.extend(Some(fences).filter(|fences| !fences.is_empty()));
            room.visits
        };
        match time % 3 {
            0 => sleep(millis(1)).await,
            _ => yield_now().await,
        }
        room.lock().visits = seen + 1;
        if time % 2 == 0 {
            guard.release().await.unwrap();
        }
    }
}

async fn contending_clients_take_turns_under_rising_fences(case: Case) {
    const VISITS: usize = 20;
    let (room, mut locks) = (Arc::<Mutex<Room>>::default(), vec![case.lock(&case.client().await)]);
    for _ in 0..3 {
        let client = case.client().await;
        locks.extend((0..3).map(|_| case.rival(&client)));
    }
    let guests = locks.iter().map(|lock| spawn(visit(lock.clone().ttl(LONG), case.names(), room.clone(), VISITS)));
    within(2 * LONG, "all visits", try_join_all(guests)).await.unwrap();
    room.lock().check(&case, locks.len() * VISITS);
    case.leaves_nothing().await;
}

async fn threads_and_tasks_are_not_owners(case: Case) {
    let (client, room) = (case.client().await, Arc::<Mutex<Room>>::default());
    let visits = |lock: Lock| visit(lock.ttl(LONG), case.names(), room.clone(), 3);
    join!(visits(case.lock(&client)), visits(case.rival(&client)));
    let on_one_thread = async {
        let tasks = [case.lock(&client), case.rival(&client)].map(|lock| spawn_local(visits(lock)));
        try_join_all(tasks).await.unwrap();
    };
    LocalSet::new().run_until(on_one_thread).await;
    room.lock().check(&case, 12);

    let lock = case.lock(&client).ttl(LONG);
    let _guard = win(&lock).await;
    assert_eq!(lock.clone().try_lock().await.unwrap().is_some(), case.kind.clones_share);
    assert!(case.rival(&client).try_lock().await.unwrap().is_none());
    let (started, wait) = (Instant::now(), millis(200));
    assert!(case.rival(&client).ttl(LONG).try_lock_for(wait).await.unwrap().is_none());
    assert!((wait..wait + SLACK).contains(&started.elapsed()));
}

async fn an_old_guard_cannot_touch_a_new_hold(case: Case) {
    let lock = case.lock(&case.client().await).ttl(LONG);
    let spares_the_new_hold = async |old: Guard, extend_first: bool| {
        let new = take(&lock).await;
        case.fences_rise(&case.fences(&old), &new);
        if extend_first {
            fails(old.extend_to(LONG * 3 / 2).await, ErrorKind::Lost);
        }
        fails(old.release().await, ErrorKind::Lost);
        assert!((LONG / 2..=LONG).contains(&case.time_left().await));
        case.stays_held(new, Duration::ZERO).await;
        case.is_freed().await;
    };

    let expired = take(&lock.clone().ttl(TTL / 2).renew(false)).await;
    case.is_freed().await;
    spares_the_new_hold(expired, true).await;

    // These still believe that they hold, so it is Redis that must refuse them.
    for extend_first in [true, false] {
        let unaware = take(&lock).await;
        case.delete_keys().await;
        spares_the_new_hold(unaware, extend_first).await;
    }
}
