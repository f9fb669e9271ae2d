//! The layer's own answers, as `application/problem+json`.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, LINK, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};

/// The table of answers in this crate's documentation.
pub(super) const DEFAULT_DOCS: &str = "https://docs.rs/redlatch/latest/redlatch/recipes/tower/index.html";

/// Whether it can stand as it is in JSON and in a `Link` header.
pub(super) fn is_plain_url(url: &str) -> bool {
    !url.is_empty() && url.bytes().all(|byte| byte.is_ascii_graphic() && !br#""<>\"#.contains(&byte))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Problem {
    MissingKey,
    MissingField,
    MalformedKey,
    NoIdentity,
    UnreadableBody,
    BodyTooLarge,
    InProgress,
    Mismatch,
    Unavailable,
    Overloaded,
    Interrupted,
    NotKept,
    Misconfigured,
}

impl Problem {
    /// No title needs escaping, and none repeats anything that the caller sent.
    fn describe(self) -> (StatusCode, &'static str) {
        use StatusCode as S;
        match self {
            Self::MissingKey => (S::BAD_REQUEST, "This operation needs an Idempotency-Key header"),
            Self::MissingField => {
                (S::BAD_REQUEST, "This operation needs a key, in its form or in an Idempotency-Key header")
            }
            Self::MalformedKey => {
                (S::BAD_REQUEST, "Idempotency-Key must be one string of 1 to 255 printable ASCII characters")
            }
            Self::NoIdentity => (S::BAD_REQUEST, "Idempotency-Key is accepted only from an identified caller"),
            Self::UnreadableBody => (S::BAD_REQUEST, "The request's body could not be read"),
            Self::BodyTooLarge => (S::PAYLOAD_TOO_LARGE, "The request's body is too large"),
            Self::InProgress => (S::CONFLICT, "A request with this Idempotency-Key is still being processed"),
            Self::Mismatch => (S::UNPROCESSABLE_ENTITY, "This Idempotency-Key was used with another payload"),
            Self::Unavailable => {
                (S::SERVICE_UNAVAILABLE, "The request was not processed, as its Idempotency-Key could not be checked")
            }
            Self::Overloaded => (S::SERVICE_UNAVAILABLE, "The request was not processed, as too many are waiting"),
            Self::Interrupted => {
                (S::SERVICE_UNAVAILABLE, "The request was interrupted, and may have been processed in part")
            }
            Self::NotKept => {
                (S::GONE, "The request with this Idempotency-Key was processed, but its response could not be kept")
            }
            Self::Misconfigured => {
                (S::INTERNAL_SERVER_ERROR, "The request was not processed, as Idempotency-Key is not set up correctly")
            }
        }
    }

    /// `docs` is a URL, with nothing in it that needs escaping.
    pub(super) fn response(self, docs: &str) -> Response<Bytes> {
        let (status, title) = self.describe();
        let body = format!(r#"{{"status":{},"title":"{title}","type":"{docs}"}}"#, status.as_u16());
        let mut response = Response::new(body.into());
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        headers.extend(
            HeaderValue::try_from(format!(r#"<{docs}>; rel="describedby"; type="text/html""#)).map(|link| (LINK, link)),
        );
        if matches!(self, Self::InProgress | Self::Unavailable | Self::Overloaded | Self::Interrupted) {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}
