//! The layer's own answers: `application/problem+json`, or a short page for a browser.

use std::borrow::Cow;
use std::fmt::Display;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, LINK, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};

/// The table of answers in this crate's documentation.
pub(super) const DEFAULT_DOCS: &str = "https://docs.rs/redlatch/latest/redlatch/recipes/tower/index.html";

/// Whether it can stand as it is in JSON and in a `Link` header.
pub(super) fn is_plain_url(url: &str) -> bool {
    !url.is_empty() && url.bytes().all(|byte| byte.is_ascii_graphic() && !br#""<>\"#.contains(&byte))
}

/// Why the layer answers a request by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RefusalKind {
    /// A key is [required](super::IdempotencyLayer::required), and the request has none.
    MissingKey,
    /// The key is empty, too long, not printable ASCII, or given twice.
    MalformedKey,
    /// The request has a key, but its caller was not identified.
    NoIdentity,
    /// The request's body broke off.
    UnreadableBody,
    /// The request's body is past a limit of size, depth or parts.
    BodyTooLarge,
    /// The request's body took too long to arrive.
    BodyTimedOut,
    /// The first request with this key is still running.
    InProgress,
    /// The key was used with another payload.
    Mismatch,
    /// Redis is out of reach, so the key could not be checked.
    Unavailable,
    /// Too many requests are waiting.
    Overloaded,
    /// The handler was [interrupted](super#interrupted), and may have had its effect.
    Interrupted,
    /// The handler has run, but its response could not be kept.
    NotKept,
    /// The response was kept in an encoding that this request does not accept.
    NotAcceptable,
    /// The layer has a bad setting, or a client that cannot keep records.
    Misconfigured,
}

/// An answer of the layer's own, as [`on_refusal`](super::IdempotencyLayer::on_refusal) is given it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    kind: RefusalKind,
    status: StatusCode,
    title: Cow<'static, str>,
}

impl From<RefusalKind> for Refusal {
    /// No title needs escaping, and none repeats anything that the caller sent.
    fn from(kind: RefusalKind) -> Self {
        use RefusalKind::*;
        let (status, title) = match kind {
            MissingKey => (400, "This operation needs an Idempotency-Key header"),
            MalformedKey => (400, "Idempotency-Key must be one string of 1 to 255 printable ASCII characters"),
            NoIdentity => (400, "Idempotency-Key is accepted only from an identified caller"),
            UnreadableBody => (400, "The request's body could not be read"),
            BodyTooLarge => (413, "The request's body is too large"),
            BodyTimedOut => (408, "The request's body did not arrive in time"),
            InProgress => (409, "A request with this Idempotency-Key is still being processed"),
            Mismatch => (422, "This Idempotency-Key was used with another payload"),
            Unavailable => (503, "The request was not processed, as its Idempotency-Key could not be checked"),
            Overloaded => (503, "The request was not processed, as too many are waiting"),
            Interrupted => (500, "The request was interrupted, and may have been processed in part"),
            NotKept => (410, "The request with this Idempotency-Key was processed, but its response could not be kept"),
            NotAcceptable => (
                406,
                "The request with this Idempotency-Key was processed, but its response needs the first Accept-Encoding",
            ),
            Misconfigured => (500, "The request was not processed, as Idempotency-Key is not set up correctly"),
        };
        Self { kind, status: StatusCode::from_u16(status).expect("each of these is a status"), title: title.into() }
    }
}

impl Refusal {
    /// Why the request is refused.
    pub fn kind(&self) -> RefusalKind {
        self.kind
    }

    /// The status that the layer would answer with.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// One line of plain text for a programmer, which names any limit that was passed. It repeats nothing that the caller sent.
    pub fn title(&self) -> &str {
        &self.title
    }

    /// Whether the same request may succeed in a moment. The layer's own answer then has `Retry-After`.
    pub fn is_temporary(&self) -> bool {
        matches!(self.status, StatusCode::CONFLICT | StatusCode::SERVICE_UNAVAILABLE)
    }

    pub(super) fn past_limit(kind: RefusalKind, limit: impl Display) -> Self {
        let refusal = Self::from(kind);
        Self { title: format!("{}: the limit is {limit}", refusal.title).into(), ..refusal }
    }

    pub(super) fn missing_field() -> Self {
        let title = "This operation needs a key, in its body or in an Idempotency-Key header";
        Self { title: title.into(), ..RefusalKind::MissingKey.into() }
    }

    /// The handler was interrupted, but a retry will run it again.
    pub(super) fn interrupted_for_now() -> Self {
        Self { status: StatusCode::SERVICE_UNAVAILABLE, ..RefusalKind::Interrupted.into() }
    }

    /// `docs` is a URL, with nothing in it that needs escaping.
    pub(super) fn as_json(&self, docs: &str) -> Response<Bytes> {
        let anchor = match self.kind {
            RefusalKind::Interrupted if docs.contains('#') => "-interrupted",
            RefusalKind::Interrupted => "#interrupted",
            _ => "",
        };
        let body = format!(r#"{{"status":{},"title":"{}","type":"{docs}{anchor}"}}"#, self.status.as_u16(), self.title);
        let mut response = self.response("application/problem+json", body);
        let link = HeaderValue::try_from(format!(r#"<{docs}>; rel="describedby"; type="text/html""#));
        response.headers_mut().extend(link.map(|link| (LINK, link)));
        response
    }

    pub(super) fn as_html(&self) -> Response<Bytes> {
        let (heading, advice) = self.for_a_person();
        let is_past_a_limit = matches!(self.kind, RefusalKind::BodyTooLarge | RefusalKind::BodyTimedOut);
        let limit = if is_past_a_limit { format!("<p><small>{}.</small></p>\n", self.title) } else { String::new() };
        let page = format!(
            r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{heading}</title>
<body style="font-family: system-ui, sans-serif; line-height: 1.5; max-width: 32rem; margin: 3rem auto; padding: 0 1rem">
<h1 style="font-size: 1.5rem">{heading}</h1>
<p>{advice}</p>
{limit}</body>
</html>
"#
        );
        self.response("text/html; charset=utf-8", page)
    }

    /// A heading, and what to do next.
    fn for_a_person(&self) -> (&'static str, &'static str) {
        use RefusalKind::*;
        const RELOAD: &str =
            "Wait a moment, then reload this page and agree to send the form again. It will not count twice.";
        match self.kind {
            MissingKey | MalformedKey => {
                ("This form is out of date", "Nothing was done. Go back, reload the form, and send it again.")
            }
            NoIdentity => ("Please sign in", "Nothing was done. Sign in, and send the form again."),
            UnreadableBody | BodyTimedOut => {
                ("The form did not arrive", "Nothing was done. Check your connection, go back, and send it again.")
            }
            BodyTooLarge => ("The form is too large", "Nothing was done. Go back, and send less."),
            InProgress => ("Your form is still being processed", RELOAD),
            Mismatch => (
                "This form has already been sent",
                "It was sent before with other details, and these changes were not applied. To send a new one, go back and reload the form first.",
            ),
            Unavailable | Overloaded => ("The form cannot be taken just now", RELOAD),
            Interrupted if self.is_temporary() => ("Something went wrong", RELOAD),
            Interrupted => (
                "Something went wrong",
                "Your form may have been processed. Please check whether it was before you fill in a new one.",
            ),
            NotKept | NotAcceptable => (
                "This form has already been processed",
                "Its answer cannot be shown again. There is no need to send it again.",
            ),
            Misconfigured => ("Something went wrong", "Nothing was done. Please try again later."),
        }
    }

    fn response(&self, content_type: &'static str, body: String) -> Response<Bytes> {
        let mut response = Response::new(body.into());
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if self.is_temporary() {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}
