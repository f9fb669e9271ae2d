//! URLs as people paste them, and as they mistype them.

use redlatch::testing::Server;
use redlatch::{Client, ErrorKind, Redlock};
use test_support::{Deployment, Raw, Topology, eventually, skip};

use super::checks::*;

async fn reaches(url: &str, plain_url: &str) {
    let client = Client::connect(url).await.unwrap_or_else(|error| panic!("{url:?}: {error}"));
    let held = take(&client.mutex("job")).await;
    assert!(plain_url.exists("lock:job").await, "{url:?}");
    held.release().await.unwrap();
}

#[tokio::test]
async fn pasted_urls_work() {
    let server = Server::start().await.unwrap();
    let (addr, port) = (server.addr(), server.addr().port());
    let urls = [
        format!("  redis://{addr}\r\n"),
        format!("REDIS://{addr}"),
        format!("redis://{addr}/"),
        format!("redis://{addr}/0/"),
        format!("redis://{addr}?protocol=resp3"),
        format!("redis://{addr}?family=0"),
        format!("redis://LocalHost:{port}"),
        format!("redis://@{addr}"),
        format!("valkey://{addr}"),
        format!("\tValkey://{addr}/0 "),
        format!("\"redis://{addr}\"\n"),
        format!(" ' REDIS://{addr}/0?db=0&ssl=false ' "),
        format!("redis://default@{addr}?#"),
    ];
    for url in urls {
        reaches(&url, &server.url()).await;
    }
}

#[tokio::test]
async fn an_ipv6_address_works() {
    if std::net::UdpSocket::bind("[::1]:0").is_err() {
        return skip("this machine has no IPv6 loopback");
    }
    let server = Server::builder().process().args(["--bind", "127.0.0.1", "::1"]).start().await.unwrap();
    reaches(&format!("redis://[::1]:{}/", server.addr().port()), &server.url()).await;
}

#[tokio::test]
async fn a_password_may_hold_any_character() {
    let server = Server::builder().args(["--requirepass", "p@s:s/w,o#r?d%é+"]).start().await.unwrap();
    let encoded = format!("redis://:p%40s%3As%2Fw%2Co%23r%3Fd%25%C3%A9%2B@{}", server.addr());
    let partly = format!("redis://default:p@s:s%2Fw,o%23r%3Fd%25é+@{}", server.addr());
    for url in [&encoded, &partly] {
        reaches(url, &encoded).await;
    }
}

/// Parsing alone refuses these, so none is ever dialled.
#[tokio::test]
async fn a_malformed_url_is_refused_with_its_fault_and_without_its_password() {
    let cases = [
        ("", "must start with"),
        ("127.0.0.1:6379", "must start with"),
        ("app:hunter2@127.0.0.1", "must start with"),
        ("http://:hunter2@127.0.0.1", "must start with"),
        ("redis:/:hunter2@127.0.0.1", "must start with"),
        ("redis://", "host"),
        ("redis://:hunter2@", "host"),
        ("redis://app:hunter2", "port"),
        ("redis://:hunter2@127.0.0.1:99999", "port"),
        ("redis://:hunter2@::1:6379", "IPv6"),
        ("redis://:hunter2@127.0.0.1/zero", "database"),
        ("redis://:hunter2@127.0.0.1/-1", "database"),
        ("redis://:hunter2/x@127.0.0.1", "percent-encoded"),
        ("redis://:hunter2#x@127.0.0.1", "percent-encoded"),
        ("redis://:x?hunter2@127.0.0.1", "percent-encoded"),
        ("redis://:hunter2%ff@127.0.0.1", "UTF-8"),
        ("redis://:hunter2@127.0.0.1,127.0.0.1", "redis+cluster://"),
        ("redis+cluster://:hunter2@127.0.0.1,", "host"),
        ("redis://:hunter2@127.0.0.1/1?db=2", "database is given twice"),
        ("redis+cluster://:hunter2@127.0.0.1?db=1&db=2", "database is given twice"),
        ("redis+sentinel://127.0.0.1/main/1?db=2", "database is given twice"),
        ("unix:///nowhere?db=1&db=2", "database is given twice"),
        ("redis://:hunter2@127.0.0.1?password=other", "password is given twice"),
        ("redis://app@127.0.0.1?user=other", "user is given twice"),
        ("redis://:hunter2@127.0.0.1?timeout=5", "timeout"),
        ("redis://127.0.0.1?password=hunter2&socket_timeout=5", "socket_timeout"),
        ("redis://:hunter2@127.0.0.1?dial_timeout=10", "request_timeout"),
        ("redis://127.0.0.1?password=hunter2&connectTimeout=10", "REDLATCH_REQUEST_TIMEOUT"),
        ("redis://:hunter2@127.0.0.1?max_retries=3", "outage_limit"),
        ("redis://:hunter2@127.0.0.1?retry_on_timeout=true", "outage_limit"),
        ("redis://:hunter2@127.0.0.1?pool_timeout=3", "leave it out"),
        ("redis://:hunter2@127.0.0.1?keyPrefix=shop", "Builder::prefix"),
        ("redis://:hunter2@127.0.0.1?ssl_ca_certs=ca.pem", "ca_pem"),
        ("redis://:hunter2@127.0.0.1?ssl_certfile=client.pem", "client_pem"),
        ("redis://:hunter2@127.0.0.1?skip_verify=true", "#insecure"),
        ("redis://:hunter2@127.0.0.1?family=6", "family must be 0"),
        ("redis://127.0.0.1?family=hunter2", "family must be 0"),
        ("redis://127.0.0.1?password=x&hunter2=y", "option 2"),
        ("redis://127.0.0.1?hunter2", "option 1"),
        ("redis://127.0.0.1?sentinel_password=hunter2", "redis+sentinel://"),
        ("redis://127.0.0.1?ssl=hunter2", "ssl"),
        ("redis://127.0.0.1?ssl_cert_reqs=none", "rediss://"),
        ("redis://127.0.0.1#insecure", "rediss://"),
        ("redis://127.0.0.1#hunter2", "fragment"),
        ("redis://127.0.0.1?password=x#hunter2", "fragment"),
        ("redis://127.0.0.1\nPASSWORD=hunter2", "host"),
        ("redis://127.0.0.1:6380,password=x@hunter2", "options"),
        ("redis+cluster://127.0.0.1:6380,password=hunter2", "options"),
        ("redis+sentinel://127.0.0.1/main&sentinel_password=hunter2", "options"),
        ("unix:///nowhere&pass=hunter2", "options"),
        ("unix:///nowhere?pass=hunter2&ssl=true", "TLS"),
        ("unix:///nowhere?colour=red", "colour"),
        ("unix:///nowhere#hunter2", "fragment"),
        ("127.0.0.1:6380,password=hunter2,ssl=True,abortConnect=False", "rediss://:PASSWORD@127.0.0.1:6380"),
        ("password=hunter2,127.0.0.1:6380", "redis://:PASSWORD@"),
        ("redis+sentinel://:hunter2@127.0.0.1", "master"),
        ("redis+sentinel://127.0.0.1/main?sentinel_pasword=hunter2", "sentinel_password"),
    ];
    for (url, words) in cases {
        for builder in [Client::builder(url), Client::builder(Redlock::new([url]))] {
            assert_not_shown("hunter2", &builder);
            let error = builder.connect_lazy().expect_err(url);
            assert_error(&error, ErrorKind::InvalidInput, words);
            assert_hidden("hunter2", &error);
        }
    }
}

#[tokio::test]
async fn a_database_and_a_login_may_be_options() {
    let dir = tempfile::TempDir::new().unwrap();
    let path = dir.path().join("redis.sock").display().to_string();
    let server = Server::builder().process().args(["--unixsocket", &path]).start().await.unwrap();
    add_user(&server, "~* &* +@all").await;
    server.run(&["ACL", "SETUSER", "open", "on", "nopass", "~*", "&*", "+@all"]).await;
    server.run(&["CONFIG", "SET", "requirepass", "a+b@c"]).await;
    let addr = server.addr();
    for url in [
        format!("redis://app:secret@{addr}?db=2"),
        format!("redis://{addr}/2?password=a+b@c"),
        format!("redis://app@{addr}/2?password=secret&db=2"),
        format!("redis://{addr}?Username=app&password=secret&database=2"),
        format!("redis://open@{addr}/2"),
        format!("'UNIX://{path}?db=2&username=app&password=secret'"),
        format!("unix://app:secret@{path}?db=2"),
    ] {
        reaches(&url, &as_user(&format!("{}/2", server.url()))).await;
    }
}

#[tokio::test]
async fn a_sentinel_url_takes_a_database_as_an_option() {
    let deployment = Deployment::start(Topology::Sentinel).await;
    reaches(&format!("{}?db=2", deployment.urls()[0]), &format!("{}/2", deployment.servers()[0].url())).await;
}

#[tokio::test]
async fn a_login_that_the_server_does_not_take_is_denied() {
    let server = Server::start().await.unwrap();
    for login in ["hunter2", ":hunter2"] {
        let url = format!("redis://{login}@{}", server.addr());
        for builder in [Client::builder(&url), Client::builder(Redlock::new([&url]))] {
            let error = refusal(builder).await;
            assert_error(&error, ErrorKind::Denied, "password");
            assert_hidden("hunter2", &error);
        }
    }
}

#[tokio::test]
async fn a_password_without_its_colon_gets_a_hint() {
    let server = Server::builder().args(["--requirepass", "hunter2"]).start().await.unwrap();
    let url = format!("redis://hunter2@{}", server.addr());
    for builder in [Client::builder(&url), Client::builder(Redlock::new([&url]))] {
        let error = refusal(builder).await;
        assert_error(&error, ErrorKind::Denied, "://:PASSWORD@");
        assert_hidden("hunter2", &error);
    }
    for login in [":wrong", "app:wrong"] {
        let error = refusal(Client::builder(format!("redis://{login}@{}", server.addr()))).await;
        assert!(error.kind() == ErrorKind::Denied && !error.to_string().contains("colon"), "{error}");
    }
}

#[tokio::test]
async fn a_database_that_cannot_be_selected_gives_the_real_cause() {
    let server = Server::builder().args(["--requirepass", "secret"]).start().await.unwrap();
    assert_error(&refusal(Client::builder(format!("{}/2", server.url()))).await, ErrorKind::Denied, "needs a password");

    let server = Server::builder().args(["--lua-time-limit", "10"]).start().await.unwrap();
    let url = server.url();
    tokio::spawn(async move { url.try_query::<()>(&["EVAL", "while true do end", "0"]).await });
    eventually("the server is busy", async || server.try_query::<()>(&["GET", "key"]).await.is_err()).await;
    assert_error(&refusal(Client::builder(format!("{}/2", server.url()))).await, ErrorKind::Unavailable, "busy");
}

#[tokio::test]
async fn plain_servers_in_a_cluster_url_are_refused() {
    let deployment = Deployment::start(Topology::Redlock(3)).await;
    let hosts: Vec<_> = deployment.servers().iter().map(|server| server.addr().to_string()).collect();
    let url = format!("redis+cluster://{}", hosts.join(","));
    for server in deployment.servers() {
        add_user(server, "~lock:* +@all -info -cluster").await;
    }
    for url in [as_user(&url), url.clone()] {
        assert_error(&Client::connect(&url).await.unwrap_err(), ErrorKind::InvalidInput, "Redlock");
        let lazy = Client::builder(&url).connect_lazy().unwrap();
        assert_error(&lazy.mutex("job").try_lock().await.unwrap_err(), ErrorKind::InvalidInput, "Redlock");
    }
    deployment.servers()[2].pause().await.unwrap();
    assert_error(&Client::connect(&url).await.unwrap_err(), ErrorKind::InvalidInput, "Redlock");
}

#[tokio::test]
async fn nodes_of_two_clusters_in_one_url_are_refused() {
    let (one, other) = tokio::join!(Deployment::start(Topology::Cluster), Deployment::start(Topology::Cluster));
    let url = format!("redis+cluster://{},{}", one.servers()[0].addr(), other.servers()[0].addr());
    assert_error(&Client::connect(url).await.unwrap_err(), ErrorKind::InvalidInput, "different clusters");
}
