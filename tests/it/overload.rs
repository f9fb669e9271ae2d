//! A server that cannot keep up must not be given more work for that reason.

use redlatch::testing::{Direction, Flow, Relay, Server};
use redlatch::{Client, ErrorKind};
use test_support::{millis, soon};

#[tokio::test]
async fn a_server_that_is_slow_to_greet_is_not_dialled_faster_than_it_answers() {
    let server = Server::builder().process().start().await.unwrap();
    let relay = Relay::start(server.addr()).unwrap();
    // The relay keeps these connections, so it counts every dial.
    relay.set(Direction::Both, Flow::Hold);
    // So short a lease is worth a new connection after 100 ms of silence.
    let lock = Client::builder(relay.url()).ttl(millis(600)).connect_lazy().unwrap().mutex("x");
    let dials_after_two_timeouts = async || {
        for _ in 0..2 {
            assert_eq!(lock.try_lock().await.unwrap_err().kind(), ErrorKind::Unavailable);
        }
        relay.connections()
    };

    let at_first = dials_after_two_timeouts().await;
    let later = dials_after_two_timeouts().await - at_first;
    assert!((1..=6).contains(&later), "{later} dials in two request timeouts, after {at_first}");

    relay.restore();
    drop(soon("a grant", lock.lock()).await.unwrap());
}
