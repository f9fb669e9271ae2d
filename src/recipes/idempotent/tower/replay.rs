//! Fits a stored response to the request that it is replayed to.
//!
//! Middleware inside the layer does not run for a replay. So what it would have made differently is undone here.

use std::io::{self, Read};

use bytes::{Buf, Bytes};
use flate2::read::MultiGzDecoder;
use futures_util::stream;
use http::header::{
    ACCEPT_ENCODING, ACCESS_CONTROL_ALLOW_ORIGIN, CONTENT_ENCODING, CONTENT_LENGTH, ORIGIN, SET_COOKIE,
};
use http::{HeaderMap, HeaderValue, Response};
use http_body::Frame;
use http_body_util::StreamBody;

use super::ResponseBody;
use super::accept::accepts_encoding;
use super::refusal::RefusalKind;
use super::stored::Stored;

/// These name one request, and middleware copies them from the request to its response.
const REQUEST_IDS: [&str; 4] = ["x-request-id", "request-id", "x-correlation-id", "traceparent"];
const DECODED_CHUNK_BYTES: u64 = 64 << 10;

/// Leaves the first request no encoding but gzip, which the layer can undo for a repeat that does not accept it.
pub(super) fn limit_encodings(request: &mut HeaderMap) {
    if request.contains_key(ACCEPT_ENCODING) {
        let encoding = if accepts_encoding(request, "gzip") { "gzip" } else { "identity" };
        request.insert(ACCEPT_ENCODING, HeaderValue::from_static(encoding));
    }
}

pub(super) fn replay(
    Stored(response): Stored,
    request: &HeaderMap,
    replays_cookies: bool,
) -> Result<Response<ResponseBody>, RefusalKind> {
    let (mut head, body) = response.into_parts();
    let headers = &mut head.headers;
    headers.insert("idempotent-replayed", HeaderValue::from_static("true"));
    if !replays_cookies {
        headers.remove(SET_COOKIE);
    }
    if headers
        .get(ACCESS_CONTROL_ALLOW_ORIGIN)
        .is_some_and(|origin| origin != "*" && Some(origin) != request.get(ORIGIN))
    {
        let for_another_origin = headers.keys().filter(|name| name.as_str().starts_with("access-control-"));
        for name in Vec::from_iter(for_another_origin.cloned()) {
            headers.remove(name);
        }
    }
    for name in REQUEST_IDS {
        if let (Some(stored), Some(own)) = (headers.get_mut(name), request.get(name)) {
            *stored = own.clone();
        }
    }
    let body = in_an_accepted_encoding(body, headers, request)?;
    Ok(Response::from_parts(head, body))
}

fn in_an_accepted_encoding(
    body: Bytes,
    headers: &mut HeaderMap,
    request: &HeaderMap,
) -> Result<ResponseBody, RefusalKind> {
    let lists = headers.get_all(CONTENT_ENCODING).into_iter().map(|list| list.to_str().unwrap_or_default());
    let encodings: Vec<_> = lists.flat_map(|list| list.split(',')).map(str::trim).collect();
    match encodings[..] {
        _ if encodings.iter().all(|encoding| accepts_encoding(request, encoding)) => Ok(ResponseBody::full(body)),
        [encoding] if encoding.eq_ignore_ascii_case("gzip") => {
            headers.remove(CONTENT_ENCODING);
            headers.remove(CONTENT_LENGTH);
            Ok(gunzipped(body))
        }
        _ => Err(RefusalKind::NotAcceptable),
    }
}

/// It is decoded as it is sent, so that it takes little memory however large it is.
fn gunzipped(body: Bytes) -> ResponseBody {
    let mut decoder = Some(MultiGzDecoder::new(body.reader()));
    let chunks = std::iter::from_fn(move || -> Option<io::Result<Frame<Bytes>>> {
        let (mut reader, mut chunk) = (decoder.take()?, Vec::new());
        match reader.by_ref().take(DECODED_CHUNK_BYTES).read_to_end(&mut chunk) {
            Ok(0) => None,
            Ok(_) => {
                decoder = Some(reader);
                Some(Ok(Frame::data(chunk.into())))
            }
            Err(error) => Some(Err(error)),
        }
    });
    ResponseBody::new(StreamBody::new(stream::iter(chunks)))
}
