//! Tells what kind of body a request has, and reads the bodies of forms.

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

pub(super) fn is_json(head: &Parts) -> bool {
    let media_type = media_type(head);
    media_type == "application/json" || media_type.ends_with("+json")
}

/// Gives the parts of a multipart form to `take`, one at a time, for as long as that gives true. The result is `None` if the
/// body is no such form, or is malformed before then.
pub(super) fn for_each_part(head: &Parts, body: &Bytes, mut take: impl FnMut(Part) -> bool) -> Option<()> {
    let boundary = multer::parse_boundary(content_type(head)).ok()?;
    let mut form = multer::Multipart::new(stream::iter([Ok::<_, Infallible>(body.clone())]), boundary);
    let read = async {
        while let Some(field) = form.next_field().await.ok()? {
            let (name, headers) = (field.name().map(String::from), field.headers().clone());
            if !take(Part { name, headers, content: field.bytes().await.ok()? }) {
                break;
            }
        }
        Some(())
    };
    // The whole body is at hand, so the parser never waits.
    read.now_or_never()?
}

pub(super) fn has_more_parts_than(most: usize, head: &Parts, body: &Bytes) -> bool {
    let mut count = 0;
    for_each_part(head, body, |_| {
        count += 1;
        count <= most
    });
    count > most
}

/// The first two values of a form's field, which are enough to tell whether it has exactly one.
pub(super) fn values_of(field: &str, head: &Parts, body: &Bytes) -> Vec<Vec<u8>> {
    if media_type(head) == URL_ENCODED {
        let pairs = url::form_urlencoded::parse(body).filter(|(name, _)| name == field);
        return pairs.take(2).map(|(_, value)| value.into_owned().into()).collect();
    }
    let mut values = Vec::new();
    for_each_part(head, body, |part| {
        values.extend((part.name.as_deref() == Some(field)).then(|| part.content.into()));
        values.len() < 2
    });
    values
}
