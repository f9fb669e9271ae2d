//! What a request says that it accepts.

use http::header::{ACCEPT, ACCEPT_ENCODING};
use http::{HeaderMap, HeaderName};

/// The weight that a header gives to exactly this item, if it names it.
fn weight(headers: &HeaderMap, header: HeaderName, wanted: &str) -> Option<f32> {
    let mut items = headers.get_all(header).into_iter().flat_map(|list| list.to_str().unwrap_or_default().split(','));
    items.find_map(|item| {
        let mut parts = item.split(';').map(str::trim);
        parts.next().filter(|name| name.eq_ignore_ascii_case(wanted))?;
        let given = parts.find_map(|part| part.strip_prefix("q=").or_else(|| part.strip_prefix("Q=")));
        Some(given.map_or(1.0, |given| given.parse().unwrap_or(0.0)))
    })
}

/// This is so of a browser that sends a form, and not of a program that accepts anything.
pub(super) fn prefers_html(headers: &HeaderMap) -> bool {
    let weight = |media_type| weight(headers, ACCEPT, media_type).unwrap_or(0.0);
    let html = weight("text/html");
    html > weight("application/json") && html > weight("application/problem+json") && html >= weight("*/*")
}

/// A request that names no encodings is taken to accept none.
pub(super) fn accepts_encoding(headers: &HeaderMap, encoding: &str) -> bool {
    let weight = weight(headers, ACCEPT_ENCODING, encoding).or_else(|| weight(headers, ACCEPT_ENCODING, "*"));
    encoding.eq_ignore_ascii_case("identity") || weight.is_some_and(|weight| weight > 0.0)
}
