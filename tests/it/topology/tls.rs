//! `rediss://`, against a real TLS server with certificates made for the test.

use std::fs;

use redlatch::testing::Server;
use redlatch::{Builder, Client, ErrorKind, Redlock, Tls};
use test_support::{ANY_CLIENT, Authority, Raw, Secure, eventually};

use super::checks::*;

/// The client's settings for what an authority has issued.
trait Settings {
    fn trusted(&self) -> Tls;
    fn identify(&self, tls: Tls) -> Tls;
}

impl Settings for Authority {
    fn trusted(&self) -> Tls {
        Tls::new().ca_pem(self.read("ca.pem"))
    }

    fn identify(&self, tls: Tls) -> Tls {
        tls.client_pem(self.read("client.pem"), self.read("client.key"))
    }
}

fn builder(secure: &Secure, tls: Tls) -> Builder {
    Client::builder(secure.url()).tls(tls)
}

#[tokio::test]
async fn locks_and_messages_work_with_a_custom_authority() {
    let authority = Authority::for_loopback();
    let secure = authority.serve(ANY_CLIENT).await;
    locks_work(|| builder(&secure, authority.trusted())).await;
    assert!(secure.server.calls("subscribe").await > 0);
}

#[tokio::test]
async fn a_client_certificate_is_shown_and_its_key_is_not() {
    let authority = Authority::for_loopback();
    let secure = authority.serve(&[]).await;
    let tls = authority.identify(authority.trusted());
    let shown = format!("{:?}", builder(&secure, tls.clone()));
    assert!(!shown.contains("PRIVATE") && !shown.contains("45, 45, 45"), "{shown}");
    locks_work(|| builder(&secure, tls.clone())).await;
}

#[tokio::test]
async fn redlock_works_over_tls() {
    let authority = Authority::for_loopback();
    let masters = [authority.serve(&[]).await, authority.serve(&[]).await, authority.serve(&[]).await];
    let tls = authority.identify(authority.trusted());
    locks_work(|| Client::builder(Redlock::new(masters.iter().map(Secure::url))).tls(tls.clone())).await;
}

#[tokio::test]
async fn sentinel_works_over_tls() {
    through_sentinel(Authority::for_loopback(), "127.0.0.1").await;
}

#[tokio::test]
async fn a_master_at_an_address_may_have_the_certificate_of_the_sentinels_name() {
    through_sentinel(Authority::for_name("DNS:localhost"), "localhost").await;
}

async fn through_sentinel(authority: Authority, host: &str) {
    let master = authority.serve(&[]).await;
    let sentinel = authority.serve(&["--sentinel", "--tls-replication", "yes"]).await;
    let port = master.port.addr().port().to_string();
    sentinel.server.run(&["SENTINEL", "MONITOR", "main", "127.0.0.1", &port, "1"]).await;
    let url = format!("rediss+sentinel://{host}:{}/main", sentinel.port.addr().port());
    locks_work(|| Client::builder(&url).tls(authority.identify(authority.trusted()))).await;
}

#[tokio::test]
async fn a_cluster_is_followed_over_tls() {
    through_cluster(Authority::for_loopback(), "127.0.0.1").await;
}

#[tokio::test]
async fn a_node_at_an_address_may_have_the_certificate_of_the_seeds_name() {
    through_cluster(Authority::for_name("DNS:localhost"), "localhost").await;
}

async fn through_cluster(authority: Authority, host: &str) {
    let args = ["--cluster-enabled", "yes", "--tls-cluster", "yes"];
    let (seed, owner) = (authority.serve(&args).await, authority.serve(&args).await);
    let slots: Vec<u16> = (0..16_384).collect();
    redis::cmd("CLUSTER").arg("ADDSLOTS").arg(slots).exec_async(&mut owner.server.connection().await).await.unwrap();
    seed.server.run(&["CLUSTER", "MEET", "127.0.0.1", &owner.port.addr().port().to_string()]).await;
    for node in [&seed, &owner] {
        eventually("the cluster forms", async || {
            node.server.query::<String>(&["CLUSTER", "INFO"]).await.contains("cluster_state:ok")
        })
        .await;
    }
    let url = format!("rediss+cluster://{host}:{}", seed.port.addr().port());
    locks_work(|| Client::builder(&url).tls(authority.identify(authority.trusted()))).await;
}

#[tokio::test]
async fn a_bad_server_certificate_is_denied() {
    let authority = Authority::for_loopback();
    let secure = authority.serve(ANY_CLIENT).await;
    let url = secure.url().replace("://", "://:hunter2@");
    let builders = [
        Client::builder(&url),
        Client::builder(&url).tls(Authority::for_loopback().trusted()),
        Client::builder(url.replace("127.0.0.1", "localhost")).tls(authority.trusted()),
    ];
    for builder in builders {
        let error = refusal(builder).await;
        assert_error(&error, ErrorKind::Denied, "certificate");
        assert_hidden("hunter2", &error);
    }
}

#[tokio::test]
async fn a_missing_or_foreign_client_certificate_is_denied() {
    let authority = Authority::for_loopback();
    let secure = authority.serve(&[]).await;
    // The refusal comes after the handshake and races with the first request, so try it often.
    for tls in [authority.trusted(), Authority::for_loopback().identify(authority.trusted())] {
        for _ in 0..10 {
            assert_error(&refusal(builder(&secure, tls.clone())).await, ErrorKind::Denied, "certificate");
        }
    }
}

#[tokio::test]
async fn unusable_settings_are_refused_before_connecting() {
    let authority = Authority::for_loopback();
    let secure = authority.serve(ANY_CLIENT).await;
    let builders = [
        builder(&secure, Tls::new().ca_pem("not a certificate")),
        builder(&secure, authority.trusted().client_pem(authority.read("client.pem"), "not a key")),
        builder(&secure, authority.trusted().client_pem("not a certificate", authority.read("client.key"))),
        Client::builder(secure.server.url()).tls(authority.trusted()),
    ];
    for (case, builder) in builders.into_iter().enumerate() {
        let Err(error) = builder.connect_lazy() else { panic!("case {case} was accepted") };
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
    }
}

#[tokio::test]
async fn the_wrong_scheme_for_a_port_is_unavailable_and_mentions_tls() {
    let authority = Authority::for_loopback();
    let secure = authority.serve(ANY_CLIENT).await;
    for start in ["redis://", "redis://:hunter2@"] {
        let plain_to_tls = Client::builder(secure.url().replace("rediss://", start));
        assert_error(&refusal(plain_to_tls).await, ErrorKind::Unavailable, "rediss://");
    }
    let tls_to_plain = Client::builder(secure.server.url().replace("redis", "rediss")).tls(authority.trusted());
    assert_eq!(refusal(tls_to_plain).await.kind(), ErrorKind::Unavailable);
}

#[tokio::test]
async fn an_option_turns_tls_on() {
    let authority = Authority::for_loopback();
    let secure = authority.serve(ANY_CLIENT).await;
    for option in ["ssl=true", "tls=1", "SSL=True&ssl_cert_reqs=required"] {
        let builder = Client::builder(format!("redis://{}?{option}", secure.port.addr()));
        let _held = take(&connect(builder.tls(authority.trusted())).await.mutex(option)).await;
    }
    let in_clear = Client::builder(format!("redis://:hunter2@{}?ssl=true", secure.server.addr()));
    assert_eq!(refusal(in_clear).await.kind(), ErrorKind::Unavailable);
    assert_eq!(secure.server.info("cmdstat_auth").await, None);
    let error = Client::builder(format!("{}?ssl=false", secure.url())).connect_lazy().unwrap_err();
    assert_error(&error, ErrorKind::InvalidInput, "twice");
}

#[tokio::test]
async fn verification_is_skipped_only_when_the_url_says_so() {
    let authority = Authority::for_name("DNS:elsewhere.invalid");
    let secure = authority.serve(ANY_CLIENT).await;
    assert_error(&refusal(Client::builder(secure.url())).await, ErrorKind::Denied, "#insecure");
    for ending in ["#insecure", "?ssl_cert_reqs=none", "?ssl_cert_reqs=CERT_NONE"] {
        let url = format!("{}{ending}", secure.url());
        let _held = take(&connect(Client::builder(&url)).await.mutex(ending)).await;
        let error = Client::builder(&url).tls(authority.trusted()).connect_lazy().unwrap_err();
        assert_error(&error, ErrorKind::InvalidInput, "ca_pem");
    }
    locks_work(|| Client::builder(format!("{}#insecure", secure.url()))).await;
    assert!(secure.server.calls("subscribe").await > 0);
}

#[tokio::test]
async fn certificates_that_a_pool_would_not_use_are_refused() {
    let server = Server::start().await.unwrap();
    let builder = test_support::Endpoint::Pool(server.url()).builder().tls(Tls::new());
    assert_error(&builder.connect_lazy().unwrap_err(), ErrorKind::InvalidInput, "tls is set");
}

#[tokio::test]
async fn a_name_that_the_user_sets_is_the_only_one_accepted() {
    let authority = Authority::for_name("DNS:cache.invalid,IP:127.0.0.1");
    let secure = authority.serve(ANY_CLIENT).await;
    let named = |name| builder(&secure, authority.trusted().server_name(name));
    assert_error(&refusal(named("other.invalid")).await, ErrorKind::Denied, "server_name");
    assert_error(&named("no name").connect_lazy().unwrap_err(), ErrorKind::InvalidInput, "server_name");

    let by_another_name = secure.url().replace("127.0.0.1", "localhost");
    locks_work(|| Client::builder(&by_another_name).tls(authority.trusted().server_name("cache.invalid"))).await;
}

#[tokio::test]
async fn a_self_signed_certificate_may_be_given_as_the_authority() {
    let authority = Authority::self_signed("-addext subjectAltName=IP:127.0.0.1");
    let secure = authority.serve(ANY_CLIENT).await;
    locks_work(|| builder(&secure, authority.trusted())).await;

    // The common name is `server`, and does not count beside alternative names.
    for name in ["other.invalid", "server"] {
        let misnamed = builder(&secure, authority.trusted().server_name(name));
        assert_error(&refusal(misnamed).await, ErrorKind::Denied, "not valid for name");
    }
    let lookalike = Authority::self_signed("-addext subjectAltName=IP:127.0.0.1");
    assert_error(&refusal(builder(&secure, lookalike.trusted())).await, ErrorKind::Denied, "that very certificate");
}

#[tokio::test]
async fn a_self_signed_certificate_with_no_alternative_name_is_for_its_common_name() {
    for host in ["localhost", "127.0.0.1"] {
        let authority = Authority::self_signed(&format!("-subj /O=shop/CN={host}"));
        let secure = authority.serve(ANY_CLIENT).await;
        connect(Client::builder(secure.url().replace("127.0.0.1", host)).tls(authority.trusted())).await;
        let misnamed = builder(&secure, authority.trusted().server_name("shop"));
        assert_error(&refusal(misnamed).await, ErrorKind::Denied, "not valid for name");
    }
}

#[tokio::test]
async fn a_self_signed_certificate_is_denied_outside_its_dates() {
    let config = "[ca]\ndefault_ca=own\n[own]\ndatabase=index\nserial=serial\nnew_certs_dir=.\ndefault_md=sha256\n\
                  policy=names\nx509_extensions=added\n[names]\ncommonName=supplied\n\
                  [added]\nbasicConstraints=critical,CA:TRUE\nsubjectAltName=IP:127.0.0.1\n";
    for (from, to, words) in [(2001, 2002, "expired"), (2201, 2202, "not valid yet")] {
        let authority = Authority::self_signed("");
        for (file, text) in [("config", config), ("index", ""), ("serial", "01\n")] {
            fs::write(authority.path(file), text).unwrap();
        }
        authority.openssl("req -new -key server.key -subj /CN=server -out request.pem");
        authority.openssl(&format!(
            "ca -batch -notext -config config -selfsign -keyfile server.key -in request.pem -out server.pem \
             -startdate {from}0101000000Z -enddate {to}0101000000Z"
        ));
        authority.trust_the_server();
        let secure = authority.serve(ANY_CLIENT).await;
        assert_error(&refusal(builder(&secure, authority.trusted())).await, ErrorKind::Denied, words);
    }
}

#[tokio::test]
async fn a_client_certificate_of_version_1_is_shown_if_the_key_is_its_own() {
    let authority = Authority::for_loopback();
    authority.reissue_as_version_1("client");
    let secure = authority.serve(&[]).await;
    locks_work(|| builder(&secure, authority.identify(authority.trusted()))).await;

    let mismatched = authority.trusted().client_pem(authority.read("client.pem"), authority.read("server.key"));
    assert_error(&builder(&secure, mismatched).connect_lazy().unwrap_err(), ErrorKind::InvalidInput, "KeyMismatch");
}

#[tokio::test]
async fn a_server_certificate_of_version_1_is_named() {
    let authority = Authority::for_loopback();
    authority.reissue_as_version_1("server");
    let secure = authority.serve(ANY_CLIENT).await;
    assert_error(&refusal(builder(&secure, authority.trusted())).await, ErrorKind::Denied, "version 1");
}
