//! Reads the bodies of forms.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::future::FutureExt;
use futures_util::stream;
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use http::request::Parts;

const URL_ENCODED: &str = "application/x-www-form-urlencoded";
pub(super) const MULTIPART: &str = "multipart/form-data";

/// One part of a multipart form.
pub(super) struct Part {
    pub(super) name: Option<String>,
    pub(super) headers: HeaderMap,
    pub(super) content: Bytes,
}

fn content_type(head: &Parts) -> &str {
    head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// The content type in lower case, without its parameters.
pub(super) fn media_type(head: &Parts) -> String {
    content_type(head).split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

pub(super) fn is_form(head: &Parts) -> bool {
    matches!(&*media_type(head), URL_ENCODED | MULTIPART)
}

/// Gives `None` unless the body is a well-formed multipart form.
pub(super) fn parts(head: &Parts, body: &Bytes) -> Option<Vec<Part>> {
    let boundary = multer::parse_boundary(content_type(head)).ok()?;
    let mut form = multer::Multipart::new(stream::iter([Ok::<_, Infallible>(body.clone())]), boundary);
    let read = async {
        let mut parts = Vec::new();
        while let Some(field) = form.next_field().await.ok()? {
            let (name, headers) = (field.name().map(String::from), field.headers().clone());
            parts.push(Part { name, headers, content: field.bytes().await.ok()? });
        }
        Some(parts)
    };
    // The whole body is at hand, so the parser never waits.
    read.now_or_never()?
}

/// Every value of a form's field.
pub(super) fn values_of(field: &str, head: &Parts, body: &Bytes) -> Vec<Vec<u8>> {
    if media_type(head) == URL_ENCODED {
        let pairs = url::form_urlencoded::parse(body).filter(|(name, _)| name == field);
        return pairs.map(|(_, value)| value.into_owned().into()).collect();
    }
    let parts = parts(head, body).into_iter().flatten();
    parts.filter(|part| part.name.as_deref() == Some(field)).map(|part| part.content.into()).collect()
}
