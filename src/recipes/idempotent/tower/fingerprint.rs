//! Ready closures for [`IdempotencyLayer::fingerprint`](super::IdempotencyLayer::fingerprint).
//!
//! Each covers the query, the content type and the body. For a body that is not of its kind, or is malformed, it gives
//! what [`exact`] does.

use std::net::IpAddr;

use bytes::Bytes;
use http::HeaderValue;
use http::header::{CONTENT_TYPE, FORWARDED, HOST};
use http::request::Parts;
use http::uri::Authority;

use super::form;
use crate::recipes::idempotent::http_key::digest_of;

fn query(head: &Parts) -> &[u8] {
    head.uri.query().unwrap_or_default().as_bytes()
}

/// Every byte counts.
pub fn exact(head: &Parts, body: &Bytes) -> String {
    digest_of(&[query(head), head.headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes), body])
}

/// Does what [`multipart`] does for a form, and otherwise what [`json`] does. This is the default.
pub fn content(head: &Parts, body: &Bytes) -> String {
    if form::media_type(head) == form::MULTIPART { multipart(head, body) } else { json(head, body) }
}

/// Ignores the boundary of `multipart/form-data`, which a browser chooses afresh each time that it sends a form. The
/// order of the parts counts, and so do their headers and contents.
pub fn multipart(head: &Parts, body: &Bytes) -> String {
    let digest_of_part = |part: &form::Part| {
        let mut headers: Vec<_> = part.headers.iter().map(|(name, value)| [name.as_ref(), value.as_bytes()]).collect();
        headers.sort_unstable();
        digest_of(&[headers.as_flattened(), &[&part.content[..]]].concat())
    };
    let mut digests = String::new();
    let read = form::for_each_part(head, body, |part| {
        digests.push_str(&digest_of_part(&part));
        true
    });
    match read {
        Some(()) => digest_of(&[b"multipart", query(head), form::MULTIPART.as_bytes(), digests.as_bytes()]),
        None => exact(head, body),
    }
}

/// Ignores the spacing of JSON, the order of an object's members, and how a string is escaped. Numbers are compared as
/// they are written, so that none is rounded into another. It applies to `application/json` and to any `+json` type.
pub fn json(head: &Parts, body: &Bytes) -> String {
    match form::is_json(head).then(|| super::json::canonical(body)).flatten() {
        Some(text) => digest_of(&[b"json", query(head), form::media_type(head).as_bytes(), text.as_bytes()]),
        None => exact(head, body),
    }
}

/// How everything that [`with_host`] gives begins.
pub(super) const WITH_HOST: &str = "redlatch hosts ";

/// Binds a payload to the host that its request names, and to the one that a proxy says that it first named. So one tenant or
/// service never gets another's answer. A port or an address is left out, since each instance of one service has its own.
pub(super) fn with_host(head: &Parts, payload: &[u8]) -> String {
    let header = |name: &str| head.headers.get(name)?.to_str().ok()?.split(',').next();
    let in_forwarded = header(FORWARDED.as_str()).and_then(|pairs| {
        let mut pairs = pairs.split(';').filter_map(|pair| pair.split_once('='));
        pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case("host")).map(|(_, host)| host)
    });
    let direct = head.uri.authority().map(Authority::as_str).or_else(|| header(HOST.as_str()));
    let hosts = [direct, header("x-forwarded-host"), in_forwarded];
    let mut names: Vec<_> = hosts.into_iter().flatten().filter_map(host_name).collect();
    names.dedup();
    [WITH_HOST, &digest_of(&[names.join(",").as_bytes(), payload])].concat()
}

/// The name in lower case. It is `None` for an address.
fn host_name(host: &str) -> Option<String> {
    let host = host.trim().trim_matches('"');
    let name = host.split(':').next()?.trim_end_matches('.');
    (!host.starts_with('[') && name.parse::<IpAddr>().is_err()).then(|| name.to_ascii_lowercase())
}
