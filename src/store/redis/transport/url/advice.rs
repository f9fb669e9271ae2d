//! What to write instead, for the mistakes that URLs from other clients bring.

use redis::ConnectionInfo;

use crate::base::error::{Error, ErrorKind};

/// Words in the names of other clients' options, and what does their job here. The first row that matches counts.
const COUNTERPARTS: &[(&[&str], &str)] = &[
    (&["retr"], "set Builder::outage_limit or REDLATCH_OUTAGE_LIMIT instead"),
    (&["pool", "idle", "keepalive", "keep_alive", "health"], "leave it out, as the client manages its connections"),
    (&["timeout"], "set Builder::request_timeout or REDLATCH_REQUEST_TIMEOUT instead"),
    (&["prefix"], "set Builder::prefix or REDLATCH_PREFIX instead"),
    (&["ca_cert", "cacert", "ca_path", "ca_file", "cafile"], "set Tls::ca_pem or REDLATCH_TLS_CA instead"),
    (
        &["certfile", "cert_file", "keyfile", "key_file"],
        "set Tls::client_pem, or REDLATCH_TLS_CERT and REDLATCH_TLS_KEY, instead",
    ),
    (&["skip_verify", "skipverify", "insecure"], "to accept any certificate, end the URL with #insecure"),
];

/// `name` is that of an unknown option, in lower case.
pub(super) fn for_option(name: &str) -> Option<&'static str> {
    COUNTERPARTS.iter().find(|(words, _)| words.iter().any(|word| name.contains(word))).map(|&(_, advice)| advice)
}

/// Adds a hint to the refusal of a login that has a user and no password. Some clients read `redis://WORD@host` as a
/// password, so the user's name is never shown.
pub(crate) fn explain_login(server: &ConnectionInfo, error: Error) -> Error {
    let login = server.redis_settings();
    let has_only_a_user = login.username().is_some() && login.password().is_none_or(str::is_empty);
    if !has_only_a_user || error.kind() != ErrorKind::Denied || !error.to_string().contains("password") {
        return error;
    }
    let hint = "the URL has a user and no password; a password needs a colon before it, as in redis://:PASSWORD@host";
    Error::new(ErrorKind::Denied, format!("{error}; {hint}")).caused_by(error)
}
