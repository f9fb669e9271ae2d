//! A late copy of an acquire can give a token a second grant. No transfer may take that for the first.

use redlatch::kind::Write;
use redlatch::testing::{Direction, Flow, Relay, Server};
use redlatch::{Client, ErrorKind, Guard, Redlock};
use test_support::{Deployment, Raw, Topology, eventually, millis, relayed_with, secs};

/// A guard that knows nothing of the rival who has had its lock, and whose token holds again.
async fn granted_twice(server: &Server) -> (Relay, Guard<Write>) {
    let (relay, client) = relayed_with(server, |client| client.request_timeout(secs(4)).ttl(secs(600))).await;
    let lock = client.rwlock("prices").write();
    lock.lock().await.unwrap().release().await.unwrap();
    // The request is sent again on a new connection.
    relay.set_open(Direction::Requests, Flow::Hold);
    let guard = lock.lock().await.unwrap();
    server.run(&["DEL", "lock:prices"]).await;
    let rival = Client::connect(server.url()).await.unwrap();
    rival.mutex("prices").lock().await.unwrap().release().await.unwrap();
    relay.restore();
    eventually("the first copy is granted", async || server.exists("lock:prices").await).await;
    assert!(guard.is_held());
    (relay, guard)
}

#[tokio::test]
async fn neither_a_detach_nor_a_downgrade_continues_a_second_grant() {
    for detaches in [true, false] {
        let server = Server::start().await.unwrap();
        let (_relay, guard) = granted_twice(&server).await;
        let moved = if detaches { guard.detach(secs(600)).await.map(drop) } else { guard.downgrade().await.map(drop) };
        assert_eq!(moved.unwrap_err().kind(), ErrorKind::Lost);
        eventually("the second grant is released", async || !server.exists("lock:prices").await).await;
    }
}

#[tokio::test]
async fn a_ticket_does_not_resume_a_hold_with_a_later_fence() {
    let server = Server::start().await.unwrap();
    let client = Client::connect(server.url()).await.unwrap();
    let guard = client.mutex("job").lock().await.unwrap();
    let later = (guard.fence().get() + 1).to_string();
    let ticket = guard.detach(secs(600)).await.unwrap();
    server.run(&["SETRANGE", "lock:job", "4", &later]).await;
    assert_eq!(client.resume(&ticket).await.unwrap_err().kind(), ErrorKind::Lost);
}

#[tokio::test]
async fn on_redlock_a_detach_that_is_answered_after_the_lease_is_lost() {
    let deployment = Deployment::start(Topology::Redlock(3)).await;
    let (relays, lease) = (deployment.relays(), secs(2));
    let redlock = Redlock::new(relays.endpoint().urls());
    let client = Client::builder(redlock).request_timeout(secs(30)).connect().await.unwrap();
    let guard = client.mutex("job").ttl(lease).lock().await.unwrap();
    relays.set(Direction::Replies, Flow::Delay(lease + millis(100)));
    assert_eq!(guard.detach(secs(60)).await.unwrap_err().kind(), ErrorKind::Lost);
    relays.restore();
    for master in deployment.servers() {
        eventually("the lock is released", async || !master.exists("lock:job").await).await;
    }
}
