//! `redlatch::testing::Server`, as a process and as a container.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::path::Path;

use futures_util::future::join_all;
use redlatch::testing::{Server, ServerBuilder};
use test_support::docker::{containers, docker};
use test_support::{Child, Raw, child, eventually, millis, soon};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

async fn is_listening(addr: SocketAddr) -> bool {
    TcpStream::connect(addr).await.is_ok()
}

fn container_at(addr: SocketAddr) -> String {
    let listing = docker(&["ps", "--filter", "name=redlatch-", "--format", "{{.ID}} {{.Ports}}"]).unwrap();
    let line = listing.lines().find(|line| line.contains(&format!("{addr}->")));
    line.expect("a container on this loopback port").split(' ').next().unwrap().to_owned()
}

async fn pauses_dies_and_restarts(builder: ServerBuilder) {
    let server = builder.args(["--maxmemory", "9000000"]).start().await.unwrap();
    server.run(&["SET", "key", "value"]).await;

    server.pause().await.unwrap();
    server.pause().await.unwrap();
    let mut read = Box::pin(server.query::<String>(&["GET", "key"]));
    assert!(timeout(millis(300), &mut read).await.is_err(), "a paused server answered");
    server.resume().await.unwrap();
    assert_eq!(soon("the answer", read).await, "value");

    server.pause().await.unwrap();
    server.kill().await.unwrap();
    server.kill().await.unwrap();
    assert!(!is_listening(server.addr()).await);
    assert!(server.pause().await.is_err());

    for _ in ["when dead", "when running"] {
        server.restart().await.unwrap();
        assert!(!server.exists("key").await);
        assert_eq!(server.info("maxmemory").await.unwrap(), "9000000");
        server.run(&["SET", "key", "value"]).await;
    }
}

#[tokio::test]
async fn a_process_pauses_dies_and_restarts() {
    pauses_dies_and_restarts(Server::builder().process()).await;
}

#[tokio::test]
async fn a_container_pauses_dies_and_restarts() {
    let Some(builder) = containers() else { return };
    pauses_dies_and_restarts(builder).await;
}

#[tokio::test]
async fn a_bad_argument_is_reported_in_the_words_of_the_server() {
    for builder in [Some(Server::builder().process()), containers()].into_iter().flatten() {
        let error = builder.args(["--no-such-setting", "1"]).start().await.unwrap_err();
        assert!(error.to_string().contains("no-such-setting"), "{error}");
    }
}

#[tokio::test]
async fn a_server_that_wants_a_password_counts_as_started() {
    let server = Server::builder().args(["--requirepass", "secret"]).start().await.unwrap();
    assert!(server.try_query::<String>(&["PING"]).await.is_err());
    format!("redis://:secret@{}", server.addr()).run(&["PING"]).await;
}

#[tokio::test]
async fn servers_started_together_keep_their_own_ports_even_when_dead() {
    let servers = join_all((0..20).map(|_| async { Server::builder().process().start().await.unwrap() })).await;
    let ids: HashSet<_> = join_all(servers.iter().map(|server| server.info("run_id"))).await.into_iter().collect();
    assert_eq!(ids.len(), 20);
    servers[0].kill().await.unwrap();
    assert!(UdpSocket::bind(servers[0].addr()).await.is_err(), "the claim on the port was given up");
}

async fn directory_of(server: &Server) -> String {
    server.query::<(String, String)>(&["CONFIG", "GET", "dir"]).await.1
}

#[tokio::test]
async fn a_dropped_process_leaves_nothing() {
    let server = Server::builder().process().start().await.unwrap();
    let (addr, dir) = (server.addr(), directory_of(&server).await);
    server.pause().await.unwrap();
    drop(server);
    assert!(!is_listening(addr).await);
    assert!(!Path::new(&dir).exists());
}

#[test]
fn a_container_can_be_dropped_outside_a_runtime() {
    let Some(builder) = containers() else { return };
    let server = tokio::runtime::Runtime::new().unwrap().block_on(builder.start()).unwrap();
    let id = container_at(server.addr());
    drop(server);
    assert_eq!(docker(&["container", "inspect", &id]), None);
}

#[tokio::test]
async fn a_paused_process_does_not_outlive_a_killed_test() {
    if child::role("owner").is_some() {
        let server = Server::builder().process().start().await.unwrap();
        child::say(directory_of(&server).await);
        server.pause().await.unwrap();
        child::say(server.addr());
        child::hear().await;
        return;
    }
    let mut owner = Child::spawn("owner", &[]);
    let dir = owner.hear().await;
    let addr = owner.hear().await.parse().unwrap();
    assert!(is_listening(addr).await && Path::new(&dir).exists());
    owner.kill();
    eventually("the server and its files go", async || !Path::new(&dir).exists() && !is_listening(addr).await).await;
}

#[tokio::test]
async fn a_container_does_not_outlive_a_killed_test() {
    let Some(builder) = containers() else { return };
    if child::role("owner").is_some() {
        let server = builder.start().await.unwrap();
        child::say(container_at(server.addr()));
        child::hear().await;
        return;
    }
    let mut owner = Child::spawn("owner", &[]);
    let id = owner.hear().await;
    owner.kill();
    eventually("the container goes", async || docker(&["container", "inspect", &id]).is_none()).await;
}

#[tokio::test]
async fn the_environment_chooses_how_it_runs() {
    if child::role("starter").is_some() {
        return match Server::start().await {
            Ok(server) => child::say(format!("process {}", server.info("process_id").await.unwrap())),
            Err(error) => child::say(error),
        };
    }
    let outcome = async |runtime, program, path| {
        let image = std::env::var("REDLATCH_TEST_IMAGE").unwrap_or("redlatch-test".into());
        let variables = [
            ("REDLATCH_TEST_RUNTIME", runtime),
            ("REDLATCH_TEST_PROGRAM", program),
            ("REDLATCH_TEST_IMAGE", image.as_str()),
            ("PATH", path),
        ];
        let mut starter = Child::spawn_with("starter", &[], &variables);
        let said = starter.hear().await;
        starter.finish().await;
        said
    };
    assert!(outcome("vm", "", "/nowhere").await.contains("must be `process` or `container`"));
    assert!(outcome("process", "", "/nowhere").await.contains("valkey-server is on PATH"));
    assert!(outcome("", "/no/server", "/nowhere").await.starts_with("cannot run /no/server"));
    if containers().is_some() {
        assert_eq!(outcome("container", "/no/server", "/nowhere").await, "process 1");
        assert_eq!(outcome("", "", "/nowhere").await, "process 1");
    }
}

#[tokio::test]
async fn a_paused_child_is_silent_until_resumed() {
    if let Some(args) = child::role("echo") {
        return child::say(format!("{} {}", args[0], child::hear().await));
    }
    let mut echo = Child::spawn("echo", &["heard"]);
    echo.pause();
    echo.tell("this");
    assert!(timeout(millis(300), echo.hear()).await.is_err());
    echo.resume();
    echo.expect("heard this").await;
    echo.finish().await;
}
