//! A majority of independent masters.

use std::time::Duration;

use futures_util::future::join_all;
use redlatch::testing::{Direction, Flow, Server};
use redlatch::{Builder, Client, ErrorKind, Redlock};
use test_support::docker::containers;
use test_support::{Deployment, Raw, Topology, eventually, lasting_proxy, millis, secs, soon, within};
use tokio::time::{Instant, sleep, timeout};

use super::checks::*;

const MAX_TTL: Duration = secs(3);

fn builder(masters: &[Server]) -> Builder {
    Client::builder(Redlock::new(masters.iter().map(Server::url)).max_ttl(MAX_TTL)).ttl(MAX_TTL)
}

async fn until_trusted(masters: &[Server]) {
    join_all(masters.iter().map(|master| master.until_trusted(MAX_TTL))).await;
}

async fn trusted(count: usize) -> Deployment {
    let deployment = Deployment::start(Topology::Redlock(count)).await;
    until_trusted(deployment.servers()).await;
    deployment
}

async fn no_lock_is_left(masters: &[Server]) {
    for master in masters {
        eventually("the lock keys go", async || lock_keys(master).await.is_empty()).await;
    }
}

#[tokio::test]
async fn one_to_fifteen_new_masters_work_at_once() {
    for count in [1, 2, 15] {
        let deployment = Deployment::start(Topology::Redlock(count)).await;
        let lock = connect(deployment.builder()).await.mutex("job");
        let held = lock.try_lock().await.unwrap().expect("a free lock");
        assert!(connect(deployment.builder()).await.mutex("job").try_lock().await.unwrap().is_none());
        held.release().await.unwrap();
        no_lock_is_left(deployment.servers()).await;
    }
}

#[tokio::test]
async fn no_masters_or_too_many_are_refused() {
    let deployment = Deployment::start(Topology::Redlock(16)).await;
    for masters in [&[], deployment.servers()] {
        assert_error(&refusal(builder(masters)).await, ErrorKind::InvalidInput, "15");
    }
}

#[tokio::test]
async fn one_server_under_two_addresses_is_refused() {
    let deployment = Deployment::start(Topology::Redlock(2)).await;
    let [first, second] = deployment.servers() else { unreachable!() };
    let relays = deployment.relays();
    for again in [first.url(), format!("{}/1", first.url()), relays.to(first).url()] {
        let error = refusal(Client::builder(Redlock::new([first.url(), second.url(), again]))).await;
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
    }
}

#[tokio::test]
async fn a_second_address_that_answers_late_is_refused_too() {
    let deployment = Deployment::start(Topology::Redlock(2)).await;
    let relays = deployment.relays();
    let late = relays.to(&deployment.servers()[0]);
    late.set(Direction::Replies, Flow::Hold);
    let urls = deployment.urls().into_iter().chain([late.url()]);
    let client = connect(Client::builder(Redlock::new(urls)).request_timeout(secs(20))).await;
    late.restore();
    let error = client.mutex("job").try_lock().await.unwrap_err();
    assert_error(&error, ErrorKind::InvalidInput, "the same server");
}

#[tokio::test]
async fn a_replica_is_refused() {
    let (pair, other) = (Deployment::start(Topology::Replicated).await, Server::start().await.unwrap());
    let urls = pair.servers().iter().chain([&other]).map(Server::url);
    assert_error(&refusal(Client::builder(Redlock::new(urls))).await, ErrorKind::InvalidInput, "replica");
}

#[tokio::test]
async fn what_a_majority_cannot_do_safely_is_refused() {
    let deployment = Deployment::start(Topology::Redlock(3)).await;
    let client = connect(builder(deployment.servers())).await;
    let unsupported = [
        client.semaphore("job", 2).try_lock().await.unwrap_err(),
        client.mutex("job").fair().try_lock().await.unwrap_err(),
        client.mutex("job").priority(1).try_lock().await.unwrap_err(),
    ];
    for error in unsupported {
        assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
    }
    let too_long = client.mutex("job").ttl(MAX_TTL * 2).try_lock().await.unwrap_err();
    assert_error(&too_long, ErrorKind::InvalidInput, "max_ttl");
    let held = take(&client.mutex("job")).await;
    assert_error(&held.extend_to(MAX_TTL * 2).await.unwrap_err(), ErrorKind::InvalidInput, "max_ttl");
}

#[tokio::test]
async fn a_frozen_minority_costs_no_time() {
    let deployment = trusted(5).await;
    let masters = deployment.servers();
    // Waiting for a frozen master even once would take longer than the whole loop may.
    let patient = || builder(masters).request_timeout(secs(60));
    let (a, b) = (connect(patient()).await, connect(patient()).await);
    masters[0].pause().await.unwrap();
    masters[3].pause().await.unwrap();
    let mut fastest = Duration::MAX;
    soon("20 cycles", async {
        for _ in 0..20 {
            let held = a.mutex("job").try_lock().await.unwrap().expect("a free lock");
            assert!(b.mutex("job").try_lock().await.unwrap().is_none());
            held.release().await.unwrap();
            // The refused attempt may have won a master that the release had just freed.
            take(&b.mutex("job")).await.release().await.unwrap();
            let start = Instant::now();
            take(&a.mutex("job")).await.release().await.unwrap();
            fastest = fastest.min(start.elapsed());
        }
    })
    .await;
    // Load slows some cycles. A wait for stragglers would slow them all, by 50 ms.
    assert!(fastest < millis(50), "{fastest:?}");
    masters[0].resume().await.unwrap();
    masters[3].resume().await.unwrap();
    no_lock_is_left(masters).await;
}

#[tokio::test]
async fn requests_for_a_frozen_master_do_not_pile_up() {
    let deployment = trusted(3).await;
    let masters = deployment.servers();
    let client = connect(builder(masters).request_timeout(secs(1))).await;
    masters[0].pause().await.unwrap();
    let cycles = async |time| {
        let (start, mut count) = (Instant::now(), 0);
        while start.elapsed() < time {
            take(&client.mutex(format!("job-{count}"))).await.release().await.unwrap();
            count += 1;
        }
        count
    };
    cycles(secs(3)).await;
    let later = cycles(secs(3)).await;
    masters[0].resume().await.unwrap();
    eventually("the master is used again", async || {
        let _held = take(&client.mutex("last")).await;
        masters[0].exists("lock:last").await
    })
    .await;
    // What the thawed master ran is what had been kept for it.
    let (replayed, served) = (masters[0].calls("set").await, masters[1].calls("set").await);
    assert!(later > 0 && replayed < served / 2, "{replayed} of {served} writes were kept and replayed");
}

#[tokio::test]
async fn a_frozen_majority_is_unavailable_and_partial_grants_are_removed() {
    let deployment = trusted(5).await;
    let masters = deployment.servers();
    // This TTL is far too long for a key to go by expiring.
    let redlock = Redlock::new(deployment.urls()).max_ttl(secs(120));
    let client = connect(Client::builder(redlock).ttl(secs(120)).request_timeout(secs(1))).await;
    for master in &masters[2..] {
        master.pause().await.unwrap();
    }
    let error = within(secs(3), "the refusal", client.mutex("job").try_lock()).await.unwrap_err();
    for master in masters {
        assert_error(&error, ErrorKind::Unavailable, &master.addr().to_string());
    }
    no_lock_is_left(&masters[..2]).await;
    let error = client.mutex("job").try_lock_for(millis(500)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
    no_lock_is_left(&masters[..2]).await;
}

#[tokio::test]
async fn a_holder_survives_a_minority_and_is_told_of_a_lost_majority() {
    let deployment = trusted(5).await;
    let masters = deployment.servers();
    let held = take(&connect(builder(masters)).await.mutex("job").ttl(TTL)).await;
    masters[0].kill().await.unwrap();
    masters[1].pause().await.unwrap();
    sleep(TTL * 2).await;
    assert!(held.is_held());
    masters[2].kill().await.unwrap();
    within(TTL * 2, "the loss signal", held.lost()).await;
    assert!(!held.is_held());
}

#[tokio::test]
async fn a_master_that_restarts_empty_does_not_make_a_second_majority() {
    let deployment = trusted(5).await;
    let masters = deployment.servers();
    let relays = deployment.relays();
    relays.to(&masters[3]).refuse();
    relays.to(&masters[4]).refuse();
    let a = connect(Client::builder(Redlock::new(relays.endpoint().urls()).max_ttl(MAX_TTL)).ttl(MAX_TTL)).await;
    let b = connect(builder(masters)).await;
    let held = take(&a.mutex("job").renew(false)).await;
    masters[2].restart().await.unwrap();

    let mut refusals = 0;
    let next = soon("the lock is granted once the lease is over", async {
        loop {
            for ttl in [millis(300), MAX_TTL] {
                match b.mutex("job").ttl(ttl).try_lock().await {
                    Ok(Some(next)) => return next,
                    _ => refusals += 1,
                }
            }
            sleep(millis(20)).await;
        }
    })
    .await;
    assert!(!held.is_held(), "two holders");
    assert!(refusals > 0 && next.fence() > held.fence());
}

#[tokio::test]
async fn a_restart_is_seen_through_a_proxy_that_keeps_its_connections() {
    let deployment = trusted(3).await;
    let masters = deployment.servers();
    let relays = deployment.relays();
    relays.to(&masters[2]).refuse();
    let a = connect(Client::builder(Redlock::new(relays.endpoint().urls()).max_ttl(MAX_TTL))).await;
    let proxies = join_all(masters.iter().map(|master| lasting_proxy(master.addr()))).await;
    let proxies = proxies.iter().map(|addr| format!("redis://{addr}"));
    let b = connect(Client::builder(Redlock::new(proxies).max_ttl(MAX_TTL))).await;
    take(&b.mutex("other")).await.release().await.unwrap();

    let held = take(&a.mutex("job").renew(false)).await;
    masters[1].restart().await.unwrap();
    let rival = b.mutex("job").try_lock().await.unwrap();
    assert!(rival.is_none() || !held.is_held(), "two holders");
}

#[tokio::test]
async fn holds_outlast_a_restart_of_each_master_in_turn() {
    let deployment = trusted(3).await;
    let masters = deployment.servers();
    let (client, rival) = (connect(builder(masters)).await, connect(builder(masters)).await);
    let mutex = take(&client.mutex("mutex")).await;
    let owner = redlatch::Owner::new();
    let entries = [take(&client.reentrant("owned", &owner)).await, take(&client.reentrant("owned", &owner)).await];
    let readers = join_all([0, 1].map(|_| client.rwlock("shared").read().lock())).await;
    for master in masters {
        master.restart().await.unwrap();
        sleep(MAX_TTL).await;
    }
    for name in ["mutex", "owned", "shared"] {
        assert!(rival.mutex(name).try_lock().await.unwrap().is_none(), "{name}");
    }
    assert_eq!(rival.inspect("mutex").await.unwrap().holders[0].fence, Some(mutex.fence()));
    assert_eq!(rival.inspect("owned").await.unwrap().holders[0].count, 2);
    for guard in entries.into_iter().chain([mutex]) {
        guard.release().await.unwrap();
    }
    for reader in readers {
        reader.unwrap().release().await.unwrap();
    }
    no_lock_is_left(masters).await;
}

#[tokio::test]
async fn a_hold_that_a_majority_has_lost_is_not_restored() {
    let deployment = trusted(3).await;
    let masters = deployment.servers();
    let held = take(&connect(builder(masters)).await.mutex("job")).await;
    for master in &masters[..2] {
        master.run(&["DEL", "lock:job"]).await;
    }
    assert_eq!(soon("the loss signal", held.lost()).await, redlatch::LossReason::Refused);
    assert!(!masters[0].exists("lock:job").await && !masters[1].exists("lock:job").await);
}

#[tokio::test]
async fn a_vote_from_before_a_restart_does_not_complete_a_slow_majority() {
    let deployment = trusted(3).await;
    let (masters, relays) = (deployment.servers(), deployment.relays());
    let redlock = Redlock::new(relays.endpoint().urls()).max_ttl(MAX_TTL);
    let client = connect(Client::builder(redlock).request_timeout(secs(20))).await;
    relays.to(&masters[0]).refuse();
    relays.to(&masters[1]).set(Direction::Requests, Flow::Hold);
    let reading = tokio::spawn(client.rwlock("job").read().try_lock());
    eventually("one master grants", async || masters[2].exists("lock:job").await).await;
    // It forgets that vote, and a writer's hold is restored there.
    masters[2].restart().await.unwrap();
    masters[2].run(&["SET", "lock:job", "another's", "EX", "600"]).await;
    sleep(millis(100)).await;
    relays.to(&masters[1]).restore();
    let won = timeout(MAX_TTL, reading).await;
    assert!(!matches!(won, Ok(Ok(Ok(Some(_))))), "granted on one master of three");
}

#[tokio::test]
async fn a_forced_release_frees_holders_on_different_majorities() {
    let deployment = trusted(5).await;
    let masters = deployment.servers();
    let without = async |absent: &[usize]| {
        let relays = deployment.relays();
        absent.iter().for_each(|&master| relays.to(&masters[master]).refuse());
        (connect(Client::builder(Redlock::new(relays.endpoint().urls()).max_ttl(MAX_TTL))).await, relays)
    };
    let (narrow, wide, operator) = (without(&[3, 4]).await, without(&[]).await, without(&[0]).await);
    // A listing has no order on Redlock, so try it often.
    for round in 0..8 {
        let name = format!("job-{round}");
        let _first = narrow.0.rwlock(&name).read().renew(false).lock().await.unwrap();
        let _second = wide.0.rwlock(&name).read().renew(false).lock().await.unwrap();
        assert!(operator.0.force_release(&name).await.unwrap());
        assert_eq!(wide.0.inspect(&name).await.unwrap().holders, []);
    }
}

#[tokio::test]
async fn a_minority_that_is_down_at_the_start_is_taken_back() {
    let deployment = trusted(3).await;
    let masters = deployment.servers();
    masters[0].kill().await.unwrap();
    let client = connect(builder(masters)).await;
    take(&client.mutex("job")).await.release().await.unwrap();

    masters[0].restart().await.unwrap();
    masters[1].kill().await.unwrap();
    let error = client.mutex("job").try_lock().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable, "a new master's vote counted: {error}");
    let _held = take(&client.mutex("job")).await;
    assert!(masters[0].exists("lock:job").await);
}

/// The masters share a clock here, so this puts the first one's counter for "job" where a clock an
/// hour fast would have. Gives its key and its value.
async fn put_a_counter_ahead(client: &Client, masters: &[Server]) -> (String, u64) {
    take(&client.mutex("job")).await.release().await.unwrap();
    no_lock_is_left(masters).await;
    let counter = masters[0].keys("lock:__redlatch:*:fence").await.remove(0);
    let ahead = masters[0].query(&["INCRBY", &counter, "3600000000"]).await;
    (counter, ahead)
}

#[tokio::test]
async fn among_masters_that_may_have_restarted_a_fence_counts_only_once_all_have_it() {
    let deployment = Deployment::start(Topology::Redlock(3)).await;
    let (masters, relays) = (deployment.servers(), deployment.relays());
    let client = connect(Client::builder(Redlock::new(relays.endpoint().urls()).max_ttl(secs(3600)))).await;
    let (counter, ahead) = put_a_counter_ahead(&client, masters).await;

    relays.to(&masters[2]).set(Direction::Requests, Flow::Delay(millis(200)));
    let held = take(&client.mutex("job")).await;
    let stored: u64 = masters[2].query(&["GET", &counter]).await;
    assert!(held.fence().get() > ahead, "two masters that agreed outvoted the one that remembered");
    assert!(stored >= held.fence().get(), "the fence was given out before the slow master had it");
}

#[tokio::test]
async fn fences_rise_across_changing_majorities() {
    let deployment = trusted(3).await;
    let masters = deployment.servers();
    let (_, mut last) = put_a_counter_ahead(&connect(builder(masters)).await, masters).await;
    for absent in [2, 0, 1, 2, 0] {
        let relays = deployment.relays();
        relays.to(&masters[absent]).refuse();
        let redlock = Redlock::new(relays.endpoint().urls()).max_ttl(MAX_TTL);
        let held = take(&connect(Client::builder(redlock).ttl(MAX_TTL)).await.mutex("job")).await;
        assert!(held.fence().get() > last, "the fence fell without master {absent}");
        last = held.fence().get();
        held.release().await.unwrap();
    }
}

#[tokio::test]
async fn eight_clients_all_make_progress_and_leave_no_key() {
    let deployment = Deployment::start(Topology::Redlock(5)).await;
    let long_lived = || connect(deployment.builder().ttl(secs(60)));
    let clients = join_all((0..8).map(|_| long_lived())).await;
    contend(&clients, &names(1), 8).await;
    no_lock_is_left(deployment.servers()).await;
}

#[tokio::test]
#[ignore = "wide"]
async fn five_containers_are_paused_and_stopped() {
    let Some(container) = containers() else {
        return;
    };
    let masters = join_all((0..5).map(|_| async { container.clone().start().await.unwrap() })).await;
    until_trusted(&masters).await;
    let (a, b) = (connect(builder(&masters)).await, connect(builder(&masters)).await);
    let held = take(&a.mutex("job")).await;
    let waiter = tokio::spawn(b.mutex("job").lock());

    masters[0].pause().await.unwrap();
    masters[1].kill().await.unwrap();
    sleep(MAX_TTL * 4 / 3).await;
    let held = hand_over(held, waiter).await;

    masters[2].pause().await.unwrap();
    soon("the loss signal", held.lost()).await;
    assert_eq!(a.mutex("job").try_lock().await.unwrap_err().kind(), ErrorKind::Unavailable);

    masters[0].resume().await.unwrap();
    assert!(take(&a.mutex("job")).await.fence() > held.fence());
}
