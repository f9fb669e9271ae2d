//! The flags for `rediss://`.

use test_support::{ANY_CLIENT, Authority};

use super::redlatch;

#[tokio::test]
async fn the_server_may_be_named_apart_from_its_address() {
    let authority = Authority::for_name("DNS:cache.invalid,IP:127.0.0.1");
    let secure = authority.serve(ANY_CLIENT).await;
    let by_another_name = secure.url().replace("127.0.0.1", "localhost");
    let args = ["list", "--tls-server-name", "cache.invalid", "--tls-ca", &authority.path("ca.pem")];
    assert_eq!(redlatch(&by_another_name, &args).await.code, 0);
}

#[tokio::test]
async fn a_self_signed_certificate_may_be_given_as_the_authority() {
    let authority = Authority::self_signed("-addext subjectAltName=IP:127.0.0.1");
    let secure = authority.serve(ANY_CLIENT).await;
    assert_eq!(redlatch(&secure.url(), &["list", "--tls-ca", &authority.path("ca.pem")]).await.code, 0);
}
