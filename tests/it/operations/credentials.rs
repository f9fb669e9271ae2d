//! A provider of credentials, against servers whose users and passwords change.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use redlatch::testing::Server;
use redlatch::{Builder, Client, Credentials, CredentialsRequest, ErrorKind, Memory};
use test_support::{Deployment, Endpoint, Raw, Topology, eventually, millis, secs, soon};

/// The user and the password that the provider gives, or why it fails.
#[derive(Clone)]
struct Vault(Arc<Mutex<Result<[&'static str; 2], &'static str>>>);

impl Vault {
    fn with(user: &'static str, password: &'static str) -> Self {
        Self(Arc::new(Mutex::new(Ok([user, password]))))
    }

    fn serve(&self, builder: Builder) -> Builder {
        let vault = self.clone();
        builder.credentials(move |_| {
            let login = *vault.0.lock();
            async move { login.map(|[user, password]| Credentials::new(password).username(user).expires_in(millis(300))) }
        })
    }
}

async fn on_every_server(deployment: &Deployment, command: &str) {
    for server in deployment.servers() {
        server.run(&Vec::from_iter(command.split(' '))).await;
    }
}

/// The connections that are logged in as `user`, by port and id.
async fn connections_of(deployment: &Deployment, user: &str) -> BTreeSet<(u16, String)> {
    let mut found = BTreeSet::new();
    for server in deployment.servers() {
        let list: String = server.query(&["CLIENT", "LIST"]).await;
        let lines = list.lines().filter(|line| line.split(' ').any(|field| field == format!("user={user}")));
        found.extend(lines.map(|line| (server.addr().port(), line.split(' ').next().unwrap().to_owned())));
    }
    found
}

async fn locks_are_held_through_a_rotation(topology: Topology) {
    let (deployment, vault) = (Deployment::start(topology).await, Vault::with("old", "first"));
    on_every_server(&deployment, "ACL SETUSER old on >first ~* &* +@all").await;
    on_every_server(&deployment, "ACL SETUSER new on >second ~* &* +@all").await;
    let connect = async || {
        let builder = match deployment.endpoint() {
            Endpoint::Pool(url) => deployment.builder().messages_url(url),
            _ => deployment.builder(),
        };
        vault.serve(builder).request_timeout(secs(20)).waiter_lease(secs(50)).ttl(secs(50)).connect().await.unwrap()
    };
    let (holder, rival) = (connect().await, connect().await);
    let guard = holder.mutex("job").lock().await.unwrap();
    let waiter = tokio::spawn(rival.mutex("job").lock());
    eventually("the waiter listens", async || {
        let server = deployment.servers_of("lock:job").await[0];
        let list: String = server.query(&["CLIENT", "LIST"]).await;
        list.lines().any(|line| line.contains("user=old") && (line.contains(" sub=1") || line.contains(" ssub=1")))
    })
    .await;

    // Every connection logs in again without closing, that for messages too.
    let before = connections_of(&deployment, "old").await;
    *vault.0.lock() = Ok(["new", "second"]);
    eventually("all have logged in again", async || connections_of(&deployment, "old").await.is_empty()).await;
    assert!(before.is_subset(&connections_of(&deployment, "new").await));
    on_every_server(&deployment, "ACL DELUSER old").await;

    // A new connection gets the password as it is then.
    on_every_server(&deployment, "ACL SETUSER new >third").await;
    *vault.0.lock() = Ok(["new", "third"]);
    on_every_server(&deployment, "ACL SETUSER new <second").await;
    on_every_server(&deployment, "CLIENT KILL USER new").await;
    guard.extend_to(secs(55)).await.unwrap();
    assert!(guard.is_held() && !waiter.is_finished());
    guard.release().await.unwrap();
    soon("the waiter wins", waiter).await.unwrap().unwrap().release().await.unwrap();
}

#[tokio::test]
async fn rotation_on_one_server() {
    locks_are_held_through_a_rotation(Topology::Standalone).await;
}

#[tokio::test]
async fn rotation_on_a_pool() {
    locks_are_held_through_a_rotation(Topology::Pool).await;
}

#[tokio::test]
async fn rotation_on_sentinel() {
    locks_are_held_through_a_rotation(Topology::Sentinel).await;
}

#[tokio::test]
async fn rotation_on_a_cluster() {
    locks_are_held_through_a_rotation(Topology::Cluster).await;
}

#[tokio::test]
async fn rotation_on_redlock() {
    locks_are_held_through_a_rotation(Topology::Redlock(3)).await;
}

#[tokio::test]
async fn a_provider_that_fails_for_a_while_costs_no_open_connection() {
    let (deployment, vault) = (Deployment::start(Topology::Standalone).await, Vault::with("old", "first"));
    on_every_server(&deployment, "ACL SETUSER old on >first ~* &* +@all").await;
    on_every_server(&deployment, "ACL SETUSER new on >second ~* &* +@all").await;
    let client = vault.serve(deployment.builder()).connect().await.unwrap();
    let (guard, before) = (client.mutex("job").lock().await.unwrap(), connections_of(&deployment, "old").await);

    *vault.0.lock() = Ok(["new", "wrong"]);
    let server = &deployment.servers()[0];
    eventually("a login is refused", async || !server.query::<Vec<redis::Value>>(&["ACL", "LOG"]).await.is_empty())
        .await;
    *vault.0.lock() = Err("the vault is sealed");
    let error = vault.serve(deployment.builder()).connect().await.unwrap_err();
    assert!(error.kind() == ErrorKind::Unavailable && error.to_string().contains("the vault is sealed"), "{error}");
    guard.extend_to(secs(60)).await.unwrap();

    *vault.0.lock() = Ok(["new", "second"]);
    eventually("it logs in again", async || connections_of(&deployment, "new").await == before).await;
}

#[tokio::test]
async fn credentials_that_a_provider_has_kept_expire_when_they_first_would_have() {
    let server = Server::builder().args(["--requirepass", "secret"]).start().await.unwrap();
    tokio::time::pause();
    let kept = Credentials::new("secret").expires_in(secs(3600));
    tokio::time::advance(secs(3599)).await;
    tokio::time::resume();
    let asked = Arc::new(Mutex::new(0));
    let counter = asked.clone();
    let provider = move |_| {
        *counter.lock() += 1;
        std::future::ready(Ok::<_, String>(kept.clone()))
    };
    let _client = Client::builder(server.url()).credentials(provider).connect().await.unwrap();
    eventually("it is asked more often than there are connections", async || *asked.lock() > 10).await;
}

#[tokio::test]
async fn the_provider_is_told_the_server_and_may_leave_the_user_to_the_url() {
    let server = Server::start().await.unwrap();
    server.run(&["ACL", "SETUSER", "app", "on", &format!(">{}", server.addr()), "~*", "&*", "+@all"]).await;
    server.run(&["ACL", "SETUSER", "default", ">secret"]).await;
    let by_address = async |request: CredentialsRequest| Ok::<_, String>(Credentials::new(request.server));
    let client = Client::builder(format!("redis://app@{}", server.addr())).credentials(by_address);
    client.connect().await.unwrap().mutex("job").lock().await.unwrap().release().await.unwrap();

    let pool =
        Endpoint::Pool(server.url()).builder().credentials(async |_| Ok::<_, String>(Credentials::new("secret")));
    pool.connect().await.unwrap().mutex("job").lock().await.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn what_goes_wrong_is_named_and_shows_no_password() {
    let server = Server::start().await.unwrap();
    let (plain, vault) = (|| Client::builder(server.url()).request_timeout(secs(1)), Vault::with("app", "hunter2"));
    let hangs = |_| std::future::pending::<Result<Credentials, String>>();
    let panics = async |_| -> Result<Credentials, String> { panic!("on purpose") };
    for (builder, kind, cause) in [
        (vault.serve(plain()), ErrorKind::Denied, "refused the username or password"),
        (vault.serve(Endpoint::Pool(server.url()).builder()), ErrorKind::Denied, "refused the username or password"),
        (
            vault.serve(Client::builder("redis://:hunter2@127.0.0.1:1")),
            ErrorKind::InvalidInput,
            "must have no password",
        ),
        (vault.serve(Client::builder(Memory::new())), ErrorKind::Unsupported, "no login"),
        (plain().credentials(hangs), ErrorKind::Unavailable, "provider of credentials"),
        (plain().credentials(panics), ErrorKind::Unavailable, "it panicked"),
    ] {
        let error = builder.connect().await.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{error}");
        assert!(!format!("{error:?}").contains("hunter2"), "{error:?}");
    }
    assert!(!format!("{:?}", Credentials::new("hunter2")).contains("hunter2"));
}
