//! Ready closures for [`IdempotencyLayer::fingerprint`](super::IdempotencyLayer::fingerprint).
//!
//! Each covers the query, the content type and the body. For a body that is not of its kind, or is malformed, it gives
//! what [`exact`] does.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::HeaderValue;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use serde_json::value::RawValue;

use super::form;
use crate::recipes::idempotent::http_key::digest_of;

/// Each level of JSON is read once more than the level around it. Deeper ones are compared as they are written.
const MAX_DEPTH: usize = 32;

fn query(head: &Parts) -> &[u8] {
    head.uri.query().unwrap_or_default().as_bytes()
}

/// Every byte counts. This is the default.
pub fn exact(head: &Parts, body: &Bytes) -> String {
    digest_of(&[query(head), head.headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes), body])
}

/// Does what [`multipart`] does for a form, and otherwise what [`json`] does.
pub fn content(head: &Parts, body: &Bytes) -> String {
    if form::media_type(head) == form::MULTIPART { multipart(head, body) } else { json(head, body) }
}

/// Ignores the boundary of `multipart/form-data`, which a browser chooses afresh each time that it sends a form. The
/// order of the parts counts, and so do their headers and contents.
pub fn multipart(head: &Parts, body: &Bytes) -> String {
    let Some(parts) = form::parts(head, body) else {
        return exact(head, body);
    };
    let digest_of_part = |part: &form::Part| {
        let mut headers: Vec<_> = part.headers.iter().map(|(name, value)| [name.as_ref(), value.as_bytes()]).collect();
        headers.sort_unstable();
        digest_of(&[headers.as_flattened(), &[&part.content[..]]].concat())
    };
    let digests: String = parts.iter().map(digest_of_part).collect();
    digest_of(&[b"multipart", query(head), form::MULTIPART.as_bytes(), digests.as_bytes()])
}

/// Ignores the spacing of JSON, the order of an object's members, and how a string is escaped. Numbers are compared as
/// they are written, so that none is rounded into another. It applies to `application/json` and to any `+json` type.
pub fn json(head: &Parts, body: &Bytes) -> String {
    let media_type = form::media_type(head);
    let is_json = media_type == "application/json" || media_type.ends_with("+json");
    let mut text = String::new();
    match is_json.then(|| write_canonical(serde_json::from_slice(body)?, MAX_DEPTH, &mut text)) {
        Some(Ok(())) => digest_of(&[b"json", query(head), media_type.as_bytes(), text.as_bytes()]),
        _ => exact(head, body),
    }
}

/// Every member and element is followed by a comma.
fn write_canonical(value: &RawValue, depth_left: usize, out: &mut String) -> serde_json::Result<()> {
    let text = value.get();
    match text.as_bytes().first().filter(|_| depth_left > 0) {
        Some(b'{') => {
            out.push('{');
            for (name, member) in serde_json::from_str::<BTreeMap<String, &RawValue>>(text)? {
                out.extend([&serde_json::to_string(&name)?, ":"]);
                write_canonical(member, depth_left - 1, out)?;
            }
            out.push('}');
        }
        Some(b'[') => {
            out.push('[');
            for element in serde_json::from_str::<Vec<&RawValue>>(text)? {
                write_canonical(element, depth_left - 1, out)?;
            }
            out.push(']');
        }
        Some(b'"') => out.push_str(&serde_json::to_string(&serde_json::from_str::<String>(text)?)?),
        _ => out.push_str(text),
    }
    out.push(',');
    Ok(())
}
