//! `redlatch::testing::Relay`, between a bare socket and a real server.

use redlatch::testing::{Direction, Flow, Relay, Server};
use test_support::{Raw, eventually, millis, soon};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

struct Socket(BufReader<TcpStream>);

impl Socket {
    async fn open(relay: &Relay) -> Self {
        Self(BufReader::new(TcpStream::connect(relay.addr()).await.unwrap()))
    }

    /// Returns once the relay has the command.
    async fn send(&mut self, relay: &Relay, command: &str) {
        let before = relay.received(Direction::Requests);
        self.0.write_all(format!("{command}\r\n").as_bytes()).await.unwrap();
        eventually("the request reaches the relay", async || relay.received(Direction::Requests) > before).await;
    }

    /// Empty once the connection is closed.
    async fn reply(&mut self) -> String {
        let mut line = String::new();
        let _ = soon("a reply", self.0.read_line(&mut line)).await;
        line.trim().to_owned()
    }

    async fn is_silent(&mut self) -> bool {
        timeout(millis(200), self.0.fill_buf()).await.is_err()
    }
}

async fn scene() -> (Server, Relay, Socket) {
    let server = Server::start().await.unwrap();
    let relay = Relay::start(server.addr()).unwrap();
    let mut socket = Socket::open(&relay).await;
    socket.send(&relay, "PING").await;
    assert_eq!(socket.reply().await, "+PONG");
    (server, relay, socket)
}

#[tokio::test]
async fn each_direction_is_delayed_in_order() {
    let (_server, relay, mut socket) = scene().await;
    relay.set(Direction::Both, Flow::Delay(millis(150)));
    let start = Instant::now();
    socket.send(&relay, "INCR n").await;
    socket.send(&relay, "INCR n").await;
    assert_eq!(socket.reply().await, ":1");
    assert!(start.elapsed() >= millis(300));
    assert_eq!(socket.reply().await, ":2");
}

#[tokio::test]
async fn a_held_request_is_delivered_after_its_sender_has_gone() {
    let (server, relay, mut socket) = scene().await;
    relay.set(Direction::Requests, Flow::Hold);
    socket.send(&relay, "INCR n").await;
    assert!(socket.is_silent().await);
    drop(socket);
    assert!(!server.exists("n").await);
    relay.restore();
    eventually("the request runs", async || server.exists("n").await).await;
    eventually("the connection closes", async || relay.connections() == 0).await;
}

#[tokio::test]
async fn a_held_reply_lets_its_request_run() {
    let (server, relay, mut socket) = scene().await;
    relay.set(Direction::Replies, Flow::Hold);
    socket.send(&relay, "INCR n").await;
    eventually("the request runs", async || server.exists("n").await).await;
    assert!(socket.is_silent().await);
    relay.restore();
    assert_eq!(socket.reply().await, ":1");
}

#[tokio::test]
async fn a_connection_that_lost_bytes_stays_silent() {
    let (server, relay, mut socket) = scene().await;
    relay.set(Direction::Requests, Flow::Drop);
    socket.send(&relay, "INCR n").await;
    relay.restore();
    socket.send(&relay, "INCR n").await;
    assert!(socket.is_silent().await);
    assert!(!server.exists("n").await);
    assert_eq!(relay.url().query::<u32>(&["INCR", "n"]).await, 1);
}

#[tokio::test]
async fn a_fault_of_open_connections_spares_new_ones() {
    let (_server, relay, mut socket) = scene().await;
    relay.set_open(Direction::Both, Flow::Hold);
    socket.send(&relay, "INCR n").await;
    assert_eq!(relay.url().query::<u32>(&["INCR", "n"]).await, 1);
    relay.restore();
    assert_eq!(socket.reply().await, ":2");
}

#[tokio::test]
async fn a_cut_discards_what_was_held() {
    let (_server, relay, mut socket) = scene().await;
    relay.set(Direction::Requests, Flow::Hold);
    socket.send(&relay, "INCR n").await;
    relay.cut();
    relay.restore();
    assert_eq!(socket.reply().await, "");
    assert_eq!(relay.url().query::<u32>(&["INCR", "n"]).await, 1);
}

#[tokio::test]
async fn a_refusing_relay_closes_old_and_new_connections() {
    let (_server, relay, mut socket) = scene().await;
    relay.refuse();
    assert_eq!(socket.reply().await, "");
    assert_eq!(Socket::open(&relay).await.reply().await, "");
    relay.restore();
    relay.url().run(&["PING"]).await;
}

#[tokio::test]
async fn only_the_marked_request_loses_its_reply() {
    let (_server, relay, mut socket) = scene().await;
    relay.lose_reply_to("marked");
    socket.send(&relay, "INCR plain").await;
    assert_eq!(socket.reply().await, ":1");
    socket.send(&relay, "INCR marked").await;
    assert_eq!(socket.reply().await, "");
    assert_eq!(relay.lost_replies(), 1);
    assert_eq!(relay.url().query::<u32>(&["INCR", "marked"]).await, 2);
}

#[tokio::test]
async fn the_death_of_the_server_is_passed_on() {
    let (server, _relay, mut socket) = scene().await;
    server.kill().await.unwrap();
    assert_eq!(socket.reply().await, "");
}
