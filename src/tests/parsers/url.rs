//! URLs. They are only parsed: nothing here connects.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use redis::{ConnectionAddr, ConnectionInfo};

use super::text;
use crate::store::redis::Url;
use crate::{Client, Redlock};

/// Stands in each password, so that any leak of it can be recognised.
const SECRET: &str = "zq7secret";

/// With a password in place of the `*`.
const GOOD: [&str; 8] = [
    "redis://host?db=1&password=*",
    "\"REDIS://:*@host\"\n",
    "redis://:*@host",
    "redis://user:*@host:7000/2",
    "redis+cluster://user:*@one:7000,[::1]:7001",
    "redis+sentinel://user:*@one,two:26380/master/1",
    "redis+sentinel://one/master?sentinel_password=*",
    "unix:///run/redis.sock?db=1&pass=*",
];
const MISTYPED: [&str; 12] = [
    "host:6380,password=*,ssl=True",
    "redis://:*@host?timeout=1",
    "redis://:*@host#fragment",
    "user:*@host",
    "redis:/:*@host",
    "http://:*@host",
    "redis://:*@",
    "redis://:*@host:port",
    "redis://:*@host/database",
    "redis://:*@one,two",
    "redis://:*@host?protocol=9",
    "redis+sentinel://:*@one?sentinel_pasword=*",
];

/// The servers that it names, written as a URL of the same kind, read the same.
pub(super) fn url(input: &[u8]) -> bool {
    let Ok(url) = Url::parse(&text(input)) else {
        return false;
    };
    assert!(!url.seeds().is_empty());
    for server in connections(&url) {
        let ConnectionAddr::Tcp(host, port) = server.addr() else { continue };
        let login = server.redis_settings();
        let [user, password] = [login.username(), login.password()].map(|word| encode(word.unwrap_or_default()));
        let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
        let written = format!("redis://{user}:{password}@{host}:{port}/{}", login.db());
        let again = Url::parse(&written).unwrap_or_else(|error| panic!("{written:?}: {error}"));
        assert_eq!(facts(connections(&again)[0]), facts(server), "{written:?}");
    }
    true
}

/// The input is a password, with [`SECRET`] put in its middle. Percent-encoded, it
/// is read back. Encoded or not, and whatever else is wrong, it is never shown.
pub(super) fn password(input: &[u8]) -> bool {
    let (start, end) = input.split_at(input.len() / 2);
    let password = [&text(start), SECRET, &text(end)].concat();
    let encoded = encode(&password);
    for shape in GOOD {
        let url = Url::parse(&shape.replace('*', &encoded)).unwrap();
        assert!(
            connections(&url).iter().any(|server| server.redis_settings().password() == Some(&password)),
            "{shape}"
        );
    }
    for shape in GOOD.iter().chain(&MISTYPED) {
        assert_hidden(&shape.replace('*', &encoded));
        if !spells_an_option(shape, &password) {
            assert_hidden(&shape.replace('*', &password));
        }
    }
    true
}

/// Unencoded, it makes another valid URL, and nothing says that all of it is the password.
fn spells_an_option(shape: &str, password: &str) -> bool {
    password.contains("sentinel_") || shape.ends_with("=*") && password.contains('&')
}

fn assert_hidden(url: &str) {
    let parsed = Url::parse(url);
    let error = parsed.as_ref().err().map(ToString::to_string);
    let address = parsed.as_ref().ok().map(Url::only_address);
    let shown = format!("{parsed:?} {error:?} {address:?} {:?} {:?}", Client::builder(url), Redlock::new([url]));
    assert!(!shown.to_lowercase().contains(SECRET), "{url:?} is shown as {shown}");
}

fn connections(url: &Url) -> Vec<&ConnectionInfo> {
    match url {
        Url::Servers(servers) => servers.iter().collect(),
        Url::Sentinel { sentinels, data, .. } => sentinels.iter().chain([&**data]).collect(),
    }
}

fn facts(server: &ConnectionInfo) -> (String, [&str; 2], i64) {
    let login = server.redis_settings();
    (server.addr().to_string(), [login.username(), login.password()].map(Option::unwrap_or_default), login.db())
}

fn encode(word: &str) -> String {
    utf8_percent_encode(word, NON_ALPHANUMERIC).to_string()
}
