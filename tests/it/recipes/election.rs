use futures_util::future::join_all;
use redlatch::recipes::{Changes, Leader};

use super::*;

on_each_store! {
    the_stream_shows_each_leader_and_vacancy_and_ends_with_the_client,
    the_stored_term_is_the_guards_even_among_the_tasks_of_one_client,
    a_leader_that_fails_panics_or_is_cancelled_is_succeeded,
}

pub(super) async fn next_leader(changes: &mut Changes) -> Leader {
    loop {
        match soon("a change", changes.next()).await.expect("the stream goes on") {
            Ok(Some(leader)) => return leader,
            Ok(None) => {}
            Err(error) => assert_eq!(error.kind(), ErrorKind::Unavailable),
        }
    }
}

async fn the_stream_shows_each_leader_and_vacancy_and_ends_with_the_client(store: Store) {
    let (_server, client) = store.start().await;
    let election = client.election("scheduler");
    let mut changes = election.changes();
    let mut next = async || soon("a change", changes.next()).await;
    assert_eq!(next().await.unwrap().unwrap(), None);

    let office = election.candidate("a b\n%c").campaign().await.unwrap();
    let leader = next().await.unwrap().unwrap().unwrap();
    assert_eq!((&*leader.id, leader.term, leader.process), ("a b\n%c", office.fence(), std::process::id()));
    assert_eq!(election.leader().await.unwrap(), Some(leader));
    assert!(election.candidate("late").try_campaign().await.unwrap().is_none());

    office.release().await.unwrap();
    assert_eq!(next().await.unwrap().unwrap(), None);
    client.shutdown().await;
    fails(next().await.unwrap(), ErrorKind::Closed);
    assert!(next().await.is_none());
}

async fn the_stored_term_is_the_guards_even_among_the_tasks_of_one_client(store: Store) {
    let (_server, client) = store.start().await;
    let election = client.election("scheduler");
    let terms = parking_lot::Mutex::new(Vec::new());
    let serve = || async {
        let office = election.candidate("same").campaign().await.unwrap();
        assert_eq!(election.leader().await.unwrap().unwrap().term, office.fence());
        terms.lock().push(office.fence());
    };
    soon("every term", join_all((0..30).map(|_| serve()))).await;
    assert!(terms.lock().is_sorted_by(|earlier, later| earlier < later));
}

async fn a_leader_that_fails_panics_or_is_cancelled_is_succeeded(store: Store) {
    let (server, client) = store.start().await;
    for mishap in MISHAPS {
        let candidate = client.election("scheduler").candidate("id").lock_ttl(secs(600));
        let office = candidate.campaign().await.unwrap();
        let term = office.fence();
        let leading = Gated::begin(|gate| office.run(|_| gate.work())).await;
        let successor = tokio::spawn(candidate.campaign());
        server.queued(1).await;
        leading.suffer(mishap).await;
        let office = soon("a successor", successor).await.unwrap().unwrap();
        assert!(office.fence() > term);
        office.release().await.unwrap();
    }
}

#[tokio::test]
async fn the_term_rises_past_killed_and_paused_leaders_and_an_empty_restart() {
    if let Some(args) = child::role("worker") {
        let candidate = connect(&args[0]).await.election("scheduler").candidate("child");
        let office = candidate.lock_ttl(SHORT_TTL).campaign().await.unwrap();
        fails(office.run(work_for_parent).await, ErrorKind::Lost);
        return;
    }
    let (server, client) = start().await;
    let election = client.election("scheduler");
    let mut changes = election.changes();
    let killed = working_child(&server).await;
    let first = next_leader(&mut changes).await;
    assert_eq!(first.process, killed.id());
    killed.kill();

    let paused = working_child(&server).await;
    let second = next_leader(&mut changes).await;
    assert_eq!(second.process, paused.id());
    paused.pause();
    let office = election.candidate("parent").campaign().await.unwrap();
    resume_as_lost(paused).await;
    let third = next_leader(&mut changes).await;
    assert_eq!(third.term, office.fence());

    office.release().await.unwrap();
    server.restart().await.unwrap();
    let _office = election.candidate("after").campaign().await.unwrap();
    let fourth = next_leader(&mut changes).await;
    assert!([first, second, third, fourth].is_sorted_by(|earlier, later| earlier.term < later.term));
}
