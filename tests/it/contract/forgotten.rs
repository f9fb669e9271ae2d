//! A release says `Lost` when Redis had forgotten the hold, though the client had to reconnect to learn that.

use super::harness::*;

scenarios! { Plan::EVERY_KIND =>
    a_release_on_a_new_connection_reports_a_deleted_key: standalone pool sentinel cluster redlock,
    a_release_after_an_empty_restart_reports_the_loss: standalone redlock | pool,
    a_release_sent_to_a_server_that_then_restarts_reports_the_loss: standalone pool redlock,
}

async fn restart_masters(case: &Case) {
    try_join_all(case.masters().iter().map(|master| master.restart())).await.unwrap();
}

async fn a_release_on_a_new_connection_reports_a_deleted_key(case: Case) {
    let (client, network) = case.relayed().await;
    let guard = take(&case.lock(&client).ttl(LONG)).await;
    network.refuse();
    // Until the client has seen the break, it would send the release on the old connection, where it might have run.
    for unseen in join_all(case.names().iter().map(|name| client.inspect(name))).await {
        fails(unseen, ErrorKind::Unavailable);
    }
    case.delete_keys().await;
    let _next = case.blocker().await;
    // The first tries find no connection, so they cannot be why the hold is gone.
    let (released, ()) = join!(guard.release(), async {
        sleep(millis(100)).await;
        network.restore();
    });
    fails(released, ErrorKind::Lost);
}

async fn a_release_after_an_empty_restart_reports_the_loss(case: Case) {
    let (client, network) = case.relayed().await;
    let guard = take(&case.lock(&client).ttl(LONG)).await;
    // The holder misses the grace, so it cannot put its hold back.
    network.refuse();
    case.together(restart_masters(&case)).await;
    let _next = case.blocker().await;
    network.restore();
    fails(guard.release().await, ErrorKind::Lost);
}

async fn a_release_sent_to_a_server_that_then_restarts_reports_the_loss(case: Case) {
    let (client, network) = case.relayed_with(|builder| builder.request_timeout(LONG)).await;
    let guard = take(&case.lock(&client).ttl(LONG)).await;
    network.set(Direction::Both, Flow::Hold);
    let sent = network.received(Direction::Requests);
    let release = spawn(guard.release());
    eventually("the release is sent", async || network.received(Direction::Requests) > sent).await;
    case.together(restart_masters(&case)).await;
    let _next = case.blocker().await;
    network.cut();
    network.restore();
    fails(soon("the release ends", release).await.unwrap(), ErrorKind::Lost);
}
