//! Turns what Redis and redis-rs report into errors that name the cause.
//!
//! It goes by the text, because an error from inside a script loses its code,
//! and is worded differently by each server version.

use redis::{ConnectionAddr, RedisError, ServerError, Value};

use crate::base::error::{Error, ErrorKind};

const REPLICA: &str = "is a read-only replica";
const WAIT_ON_A_REPLICA: &str = "WAIT cannot be used with";

pub(super) const KEY_HAS_MOVED: &str = "non local key";
pub(super) const CROWDED: &str = "max number of clients";
pub(super) const NOT_FROM_SCRIPTS: &str = "not allowed from script";

const CAUSES: &[(&[&str], ErrorKind, &str)] = &[
    (&[CROWDED], ErrorKind::Unavailable, "has too many clients"),
    (&["NOAUTH", "Authentication required"], ErrorKind::Denied, "needs a password"),
    (
        &["without any password configured", "no password is set"],
        ErrorKind::Denied,
        "has no password, but was given one",
    ),
    (
        &[NOT_FROM_SCRIPTS],
        ErrorKind::Denied,
        "does not let scripts call a command that is needed; `redlatch doctor` lists them",
    ),
    (
        &["WRONGPASS", "authentication failed", "invalid password"],
        ErrorKind::Denied,
        "refused the username or password",
    ),
    (
        &["CaUsedAsEndEntity"],
        ErrorKind::Denied,
        "failed the TLS certificate check, as it shows an authority's certificate, such as a self-signed one; give \
         that very certificate with Tls::ca_pem or --tls-ca, or end the URL with #insecure to skip the check",
    ),
    (
        &["UnsupportedCertVersion"],
        ErrorKind::Denied,
        "has a TLS certificate of X.509 version 1, which cannot be verified; issue it again with a subjectAltName, \
         or end the URL with #insecure to skip the check",
    ),
    (
        &["invalid peer certificate"],
        ErrorKind::Denied,
        "failed the TLS certificate check; give its authority with Tls::ca_pem or --tls-ca, its name with \
         Tls::server_name or --tls-server-name, or end the URL with #insecure to skip the check",
    ),
    (&["ertificate", "received fatal alert"], ErrorKind::Denied, "failed the TLS certificate check"),
    (
        &[
            "NOPERM",
            "ACL failure",
            "no permissions",
            "The user executing the script",
            "nknown command",
            "command called from",
            "nsupported command",
            "DENIED",
            "protected mode",
        ],
        ErrorKind::Denied,
        "denied a command that is needed",
    ),
    (&["OOM "], ErrorKind::Unavailable, "is out of memory"),
    (&["READONLY", WAIT_ON_A_REPLICA], ErrorKind::Unavailable, REPLICA),
    (&[KEY_HAS_MOVED, "TRYAGAIN"], ErrorKind::Unavailable, "is moving the lock's slot"),
    (&["CLUSTERDOWN", "cluster is down"], ErrorKind::Unavailable, "says that the cluster is down"),
    (&["NOREPLICAS", "MISCONF", "MASTERDOWN", "LOADING", "BUSY"], ErrorKind::Unavailable, "is not accepting writes"),
    // redis-rs drops the code of a refused SELECT, so its causes are known by their words.
    (&["is busy", "is loading", "MASTER is down"], ErrorKind::Unavailable, "is not accepting writes"),
    (&["switch database"], ErrorKind::InvalidInput, "has no such database"),
    (&["AuthenticationFailed"], ErrorKind::Denied, "refused the username or password"),
    (&["WRONGTYPE"], ErrorKind::Conflict, "has other data in a key that redlatch needs"),
    (&["user_script"], ErrorKind::Protocol, "could not run a script"),
];

/// Other errors for a request that has not run: one of a cluster, and those of twemproxy and Envoy for a server that is down.
const NEVER_RUN: &[&str] = &["CROSSSLOT", "Connection refused", "no upstream host"];

/// Redis quotes the arguments of a command that it does not know, and those of
/// AUTH are a password.
const QUOTED_ARGUMENTS: &str = ", with args beginning";

fn describe(server: &str, text: &str, otherwise: &str) -> Error {
    let text = text.split(QUOTED_ARGUMENTS).next().unwrap_or_default();
    let (kind, cause) = CAUSES
        .iter()
        .find(|(signs, ..)| signs.iter().any(|sign| text.contains(sign)))
        .map_or((ErrorKind::Unavailable, otherwise), |&(_, kind, cause)| (kind, cause));
    let mut error = Error::new(kind, format!("Redis at {server} {cause} ({text})"));
    error.from_replica = text.contains("READONLY") || text.contains(WAIT_ON_A_REPLICA);
    error
}

pub(super) fn from_text(server: &str, text: &str) -> Error {
    describe(server, text, "refused a request")
}

/// Whether the request may have run although this was its answer. A proxy that loses its server answers with an error of
/// its own, and each proxy has its own words for that. So only an error that is known says that nothing was done.
pub(super) fn leaves_doubt(error: &ServerError) -> bool {
    let text = text_of(error);
    let mut known = CAUSES.iter().flat_map(|(signs, ..)| *signs).chain(NEVER_RUN);
    !known.any(|sign| text.contains(sign))
}

/// Whether a key that the request named is on another node of a cluster.
pub(super) fn is_redirect(answer: &Value) -> bool {
    matches!(answer, Value::ServerError(error) if matches!(error.code(), "MOVED" | "ASK"))
}

/// Whether a node refuses all its slots. A cluster that only has a slot with no master gives the same code.
pub(super) fn is_cluster_down(answer: &Value) -> bool {
    matches!(answer, Value::ServerError(error) if text_of(error).contains("cluster is down"))
}

/// Whether the server is at `maxclients`.
pub(super) fn is_crowded(error: &ServerError) -> bool {
    text_of(error).contains(CROWDED)
}

/// Whether this answer to WAIT means that the server will never run it.
pub(super) fn lacks_wait(error: &ServerError) -> bool {
    from_server("", error).kind() == ErrorKind::Denied
}

pub(super) fn from_server(server: &str, error: &ServerError) -> Error {
    from_text(server, &text_of(error))
}

fn text_of(error: &ServerError) -> String {
    format!("{} {}", error.code(), error.details().unwrap_or_default())
}

pub(super) fn from_client(server: &str, error: RedisError) -> Error {
    let text = match error.code() {
        Some(code) if !error.to_string().contains(code) => format!("{code} {error}"),
        _ => error.to_string(),
    };
    let otherwise = if error.is_timeout() { "did not answer in time" } else { "cannot be reached" };
    let described = describe(server, &text, otherwise);
    if format!("{error:?}").contains(QUOTED_ARGUMENTS) { described } else { described.caused_by(error) }
}

/// For a connection's first exchange. A TLS port takes plain text for a bad
/// handshake, and hangs up without a word.
pub(super) fn from_greeting(server: &ConnectionAddr, error: RedisError) -> Error {
    let hung_up = error.is_connection_dropped() && !error.is_connection_refusal();
    if hung_up && matches!(server, ConnectionAddr::Tcp(..)) {
        let message = format!("Redis at {server} hung up; if it expects TLS, use rediss:// ({error})");
        return Error::unavailable(message).caused_by(error);
    }
    from_client(&server.to_string(), error)
}

pub(super) fn replica(server: &str, kind: ErrorKind) -> Error {
    Error::new(kind, format!("Redis at {server} {REPLICA}; locks need a master"))
}
