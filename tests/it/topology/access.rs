//! Logins, databases, unix sockets, and the ACL that the manual gives.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use redlatch::testing::Server;
use redlatch::{Client, ErrorKind, Owner, Redlock};
use tempfile::TempDir;
use test_support::{Deployment, Raw, Topology, eventually, secs, within};

use super::checks::*;

const MANUAL: &str = include_str!("../../../docs/operate/redis.md");

/// The rules of the manual's `ACL SETUSER` command, after the password.
fn smallest_acl() -> Vec<&'static str> {
    let command = MANUAL.split("```").find(|block| block.contains("ACL SETUSER")).unwrap();
    command.split_whitespace().skip_while(|word| !word.starts_with('>')).skip(1).collect()
}

/// The smallest ACL, and the rules that the manual's table adds for `purpose`.
pub fn acl_for(purposes: &[&str]) -> String {
    let added = purposes.iter().map(|purpose| {
        let row = MANUAL.lines().rfind(|line| line.starts_with(&format!("| {purpose}"))).expect(purpose);
        row.split('`').find(|code| code.starts_with(['+', '&'])).unwrap().replace("\\|", "|")
    });
    added.fold(smallest_acl().join(" "), |rules, more| format!("{rules} {more}"))
}

/// Every kind of lock through its whole life.
async fn use_everything(url: &str) -> Result<(), redlatch::Error> {
    let (a, b) = (Client::connect(url).await?, Client::connect(url).await?);
    let owner = Owner::new();
    let wait = || async { b.mutex("job").try_lock_for(TTL / 10).await.map(|attempt| assert!(attempt.is_none())) };
    macro_rules! cycle {
        ($lock:expr) => {
            let guard = $lock.try_lock().await?.expect("a free lock");
            wait().await?;
            guard.extend_to(secs(60)).await?;
            assert_eq!(a.inspect("job").await?.holders.len(), 1);
            a.resume(&guard.detach(secs(60)).await?).await?.release().await?;
        };
    }
    cycle!(a.mutex("job"));
    cycle!(a.reentrant("job", &owner));
    cycle!(a.rwlock("job").read());
    cycle!(a.rwlock("job").write());
    cycle!(a.semaphore("job", 3).permits(2));
    cycle!(a.group("job", "blue"));

    let outer = a.reentrant("job", &owner).lock().await?;
    b.reentrant("job", &owner).lock().await?.release().await?;
    outer.release().await?;
    a.rwlock("job").write().lock().await?.downgrade().await?.release().await?;
    let _stuck = a.mutex("job").lock().await?;
    assert!(b.force_release("job").await?);
    Ok(())
}

#[tokio::test]
async fn the_smallest_acl_serves_every_kind_of_lock() {
    let server = Server::start().await.unwrap();
    add_user(&server, &format!("resetchannels {}", acl_for(&[]))).await;
    use_everything(&as_user(&server.url())).await.unwrap();
    server.run(&["FLUSHALL"]).await;
    locks_work(|| Client::builder(as_user(&server.url()))).await;
}

#[test]
fn the_smallest_acl_lists_exactly_what_the_scripts_call() {
    let mut called = vec!["+eval".to_owned(), "+evalsha".to_owned()];
    let mut paths = vec![std::path::PathBuf::from("../../lua/lock")];
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        // What a script can do without, it calls with `pcall`.
        let source = std::fs::read_to_string(path).unwrap().to_lowercase();
        called
            .extend(source.split("redis.call('").skip(1).map(|call| format!("+{}", call.split('\'').next().unwrap())));
    }
    called.sort();
    called.dedup();
    let mut listed: Vec<_> = smallest_acl().into_iter().filter(|rule| rule.starts_with('+')).collect();
    listed.sort_unstable();
    assert_eq!(listed, called);
}

#[tokio::test]
async fn the_acl_with_every_addition_for_one_server_is_denied_nothing() {
    let server = Server::start().await.unwrap();
    add_user(
        &server,
        &format!(
            "resetchannels {}",
            acl_for(&[
                "Safety",
                "Hand-over",
                "Batching",
                "Listing",
                "A database",
                "`release_on",
                "Waking",
                "Short scripts"
            ])
        ),
    )
    .await;
    let url = as_user(&format!("{}/1", server.url()));
    let builder = || Client::builder(&url).ttl(NO_POLLING).waiter_lease(NO_POLLING);
    let (a, b) = (connect(builder()).await, connect(builder()).await);
    let held = take(&a.mutex("job")).await;
    let waiter = queue_up(&b, "job").await;
    listened_to(&server, "CHANNELS").await;
    assert_eq!(a.list("*").await.unwrap().len(), 1);
    within(secs(5), "hand-over by message", hand_over(held, waiter)).await.release().await.unwrap();
    let watched = a.mutex("watched").release_on_disconnect(TTL);
    let _watched = take(&watched).await;
    assert!(b.mutex("watched").try_lock().await.unwrap().is_none());
    take(&a.redisson("shared", &Owner::new())).await.release().await.unwrap();
    use_everything(&url).await.unwrap();
    assert_eq!(server.query::<Vec<redis::Value>>(&["ACL", "LOG"]).await, []);
}

#[tokio::test]
async fn the_acl_for_a_cluster_with_replicas_is_enough() {
    let cluster = Deployment::start(Topology::ReplicatedCluster).await;
    let mut purposes = vec!["Hand-over", "Batching", "Cluster", "Safety"];
    if has_sharded_messages(&cluster.servers()[0]).await {
        purposes.push("Sharded");
    }
    for node in cluster.servers() {
        add_user(node, &format!("resetchannels {}", acl_for(&purposes))).await;
    }
    locks_work(|| Client::builder(as_user(&cluster.urls()[0]))).await;
    for node in cluster.servers() {
        assert_eq!(node.query::<Vec<redis::Value>>(&["ACL", "LOG"]).await, []);
    }
}

#[tokio::test]
async fn a_prefix_outside_the_acl_is_denied() {
    let server = Server::start().await.unwrap();
    add_user(&server, &acl_for(&[])).await;
    let error = refusal(Client::builder(as_user(&server.url())).prefix("other:")).await;
    assert_error(&error, ErrorKind::Denied, "key");
}

#[tokio::test]
async fn databases_are_separate_and_a_missing_one_is_named() {
    let server = Server::start().await.unwrap();
    let url = |database| format!("{}/{database}", server.url());
    let _elsewhere = take(&connect(Client::builder(url(0))).await.mutex("job")).await;
    locks_work(|| Client::builder(url(5))).await;
    assert_error(&refusal(Client::builder(url(99))).await, ErrorKind::InvalidInput, "database");
}

#[tokio::test]
async fn a_unix_socket_takes_a_login_and_a_database() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("redis.sock").display().to_string();
    let server = Server::builder().process().args(["--unixsocket", &path]).start().await.unwrap();
    add_user(&server, "~* &* +@all").await;
    locks_work(|| Client::builder(format!("unix://{path}"))).await;

    let url = format!("redis+unix://{path}?db=2&user=app&pass=");
    let _held = take(&connect(Client::builder(format!("{url}secret"))).await.mutex("job")).await;
    assert!(format!("{}/2", server.url()).exists("lock:job").await);
    let error = refusal(Client::builder(format!("{url}hunter2"))).await;
    assert_error(&error, ErrorKind::Denied, "password");
    assert_hidden("hunter2", &error);
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_password_is_in_no_error_log_line_or_debug_output() {
    let log = Log::default();
    let writer = log.clone();
    let subscriber =
        tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(move || writer.clone());
    let _logging = tracing::subscriber::set_default(subscriber.finish());
    let logged = || String::from_utf8_lossy(&log.0.lock().unwrap()).into_owned();

    let server = Server::builder().args(["--requirepass", "hunter2"]).start().await.unwrap();
    let url = format!("redis://:hunter2@{}", server.addr());
    let builder = Client::builder(&url).ttl(TTL);
    assert_not_shown("hunter2", &(&builder, Redlock::new([&url]), Client::builder(Redlock::new([&url]))));
    let client = connect(builder).await;
    let held = take(&client.mutex("job")).await;
    assert_not_shown("hunter2", &Client::builder(&url).messages_url(&url));
    assert_not_shown("hunter2", &(&client, client.mutex("job"), &held, held.lease()));

    let admin = url.connection().await;
    for command in [&["CONFIG", "SET", "requirepass", "changed"][..], &["CLIENT", "KILL", "TYPE", "normal"]] {
        redis::Cmd::new().arg(command).exec_async(&mut admin.clone()).await.unwrap();
    }
    assert_hidden("hunter2", &client.mutex("other").try_lock().await.unwrap_err());
    assert_hidden("hunter2", &refusal(Client::builder(Redlock::new([&url]))).await);
    server.kill().await.unwrap();
    assert_hidden("hunter2", &refusal(Client::builder(&url)).await);
    eventually("the loss is logged", async || !held.is_held() && logged().contains("job")).await;
    assert_not_shown("hunter2", &logged());
}

#[tokio::test]
async fn a_server_that_quotes_the_password_back_is_not_repeated() {
    let server = Server::builder().args(["--rename-command", "auth", ""]).start().await.unwrap();
    for login in [":hunter2", "app:hunter2"] {
        let error = refusal(Client::builder(format!("redis://{login}@{}", server.addr()))).await;
        assert_eq!(error.kind(), ErrorKind::Denied, "{error}");
        assert_hidden("hunter2", &error);
    }
}
