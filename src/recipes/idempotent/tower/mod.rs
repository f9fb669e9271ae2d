//! A tower layer for HTTP's `Idempotency-Key` header. It is safe with no option set, wherever it stands among other middleware.
//!
//! ```
//! use axum::{Router, routing::post};
//! use redlatch::recipes::tower::IdempotencyLayer;
//!
//! /// Put there by your authentication layer, which must run first.
//! #[derive(Clone)]
//! struct Account(String);
//!
//! # let client = redlatch::Client::in_memory();
//! let once = IdempotencyLayer::new(client, |request| Some(request.extensions.get::<Account>()?.0.clone()));
//! let app: Router = Router::new().route("/orders", post(|| async { "placed" }).layer(once));
//! ```
//!
//! | Request | Answer |
//! |---|---|
//! | the first with its key | the handler's |
//! | a repeat | the same status, headers and body, with `Idempotent-Replayed: true` |
//! | a repeat after an answer that [had no effect](is_final) | the handler's, which runs again |
//! | a repeat while the first is running | 409; a request that prefers HTML first [waits](IdempotencyLayer::max_wait) for 10 s |
//! | a repeat whose handler was [interrupted](#interrupted) | 500 |
//! | a repeat whose response was [too large to keep](IdempotencyLayer::max_response_bytes), or broke off | 410 |
//! | the same key with another host name, or another [fingerprint](IdempotencyLayer::fingerprint) | 422 |
//! | a key that is malformed, over 255 bytes, or missing where [required](IdempotencyLayer::required); an unidentified caller | 400 |
//! | a body past a limit of [size](IdempotencyLayer::max_request_bytes), [depth](IdempotencyLayer::max_json_depth) or [parts](IdempotencyLayer::max_form_parts) | 413 |
//! | a body that [takes too long](IdempotencyLayer::body_timeout) | 408 |
//! | Redis is out of reach, or too many requests wait | 503, and the handler does not run |
//! | a bad setting, or a client of Redlock | 500, and the handler does not run |
//!
//! The handler runs on a task of its own, so it finishes and is recorded even if its caller hangs up. It finds a [`ScopedKey`]
//! and its [`Lease`](crate::Lease) in the request's extensions.
//!
//! A handler that was turned away by a lock's [`max_waiters`](crate::Lock::max_waiters) has done nothing yet. It puts the error
//! in its response's extensions, as axum's `Extension(error)` does. The layer then answers 503 with `Retry-After` in its place,
//! and frees the key.
//!
//! # Interrupted
//!
//! A handler that panics, fails with the service's error, passes its [time](IdempotencyLayer::work_timeout), loses its lease or
//! dies may have had its effect. So it does not run again for that key, unless the key is
//! [forgotten](crate::recipes::HttpSubmission::forget) or the layer has
//! [`rerun_if_interrupted`](IdempotencyLayer::rerun_if_interrupted). The caller should find out what became of its request, and
//! use a new key if that was nothing.

mod accept;
mod body;
pub mod fingerprint;
mod form;
mod json;
pub(crate) mod key;
mod layer;
mod refusal;
mod relay;
mod replay;
mod request;
mod service;
pub(crate) mod stored;

use http::StatusCode;

pub use self::body::ResponseBody;
pub use self::key::ScopedKey;
pub use self::layer::{HandlerTask, IdempotencyLayer};
pub use self::refusal::{Refusal, RefusalKind};
pub use self::service::{Idempotency, ResponseFuture};

/// Whether a response with this status is kept by default. All are but 400, 401, 403, 404, 405, 413, 415, 422, 425 and 429,
/// which refuse a request before it has any effect. Those free the key, so that a corrected request can use it.
///
/// A 503 that has `Retry-After` frees the key too, and so does any response with the extension [`NoEffect`].
pub fn is_final(status: StatusCode) -> bool {
    !matches!(status.as_u16(), 400 | 401 | 403 | 404 | 405 | 413 | 415 | 422 | 425 | 429)
}

/// An extension of a response, which says that its request had no effect. The response is not kept, and its key is freed.
///
/// ```
/// use axum::Extension;
/// use axum::response::{Html, IntoResponse};
/// use redlatch::recipes::tower::NoEffect;
///
/// fn form_again() -> impl IntoResponse {
///     (Extension(NoEffect), Html("<p>Please choose 1 to 5 kettles.</p>"))
/// }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NoEffect;
