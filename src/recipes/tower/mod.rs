//! A tower layer for HTTP's `Idempotency-Key` header.
//!
//! | Request | Answer |
//! |---|---|
//! | the first with its key | the handler's |
//! | a repeat | the same status, headers and body, with `Idempotent-Replayed: true` |
//! | a repeat while the first is running | 409, after the [wait](IdempotencyLayer::max_wait) |
//! | a repeat when [too many](IdempotencyLayer::max_waiters) are waiting | 503 |
//! | the same key with another query, content type or body, or another [fingerprint](IdempotencyLayer::fingerprint) | 422 |
//! | a key that is malformed, over 255 bytes, or missing where [required](IdempotencyLayer::required); an unidentified caller | 400 |
//! | a body over the [limit](IdempotencyLayer::max_request_bytes) | 413 |
//! | a repeat whose response was [too large to keep](IdempotencyLayer::max_response_bytes) | 410 |
//! | Redis is out of reach | 503, and the handler does not run |
//! | a bad setting, or a client of Redlock | 500, and the handler does not run |
//!
//! The handler runs on a task of its own, so it finishes and is recorded even if
//! its caller hangs up. It is dropped, with a 503, only if its lease ends or its
//! [time is up](IdempotencyLayer::work_timeout). It finds
//! a [`ScopedKey`] and its [`Lease`](crate::Lease) in the request's extensions.
//! If it panics, or the service fails with an error, the key is freed.
//!
//! A handler that was turned away by a lock's [`max_waiters`](crate::Lock::max_waiters) has done nothing yet, and
//! should not have that replayed. It puts the error in its response's extensions, as axum's `Extension(error)` does.
//! For a request with a key, the layer then answers 503 with `Retry-After` in its place, and frees the key.
//!
//! ```
//! use axum::{Router, routing::post};
//! use redlatch::recipes::tower::{IdempotencyLayer, fingerprint, is_final};
//!
//! /// Put there by your authentication layer, which must run first.
//! #[derive(Clone)]
//! struct Account(String);
//!
//! # let client = redlatch::Client::in_memory();
//! let once = IdempotencyLayer::new(client, |request| {
//!     Some(request.extensions.get::<Account>()?.0.clone())
//! });
//! let once = once.required(true).keep_if(is_final).fingerprint(fingerprint::content);
//! let app: Router = Router::new().route("/orders", post(|| async { "placed" }).layer(once));
//! ```

mod body;
pub mod fingerprint;
mod form;
pub(crate) mod key;
mod problem;
mod service;
pub(crate) mod stored;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{Method, StatusCode};
use tower_layer::Layer;

pub use self::body::ResponseBody;
pub use self::key::ScopedKey;
pub use self::service::{Idempotency, ResponseFuture};
use super::handle::DAY;
use crate::handles::client::Client;

const DEFAULT_BODY_BYTES: usize = 2 << 20;

type Identify = dyn Fn(&Parts) -> Option<Vec<u8>> + Send + Sync;
type Fingerprint = dyn Fn(&Parts, &Bytes) -> Vec<u8> + Send + Sync;

/// For [`keep_if`](IdempotencyLayer::keep_if): keeps every response but those that mean "try later", which are 408, 425,
/// 429 and 503. Give those only before the request has had any effect.
pub fn is_final(status: StatusCode) -> bool {
    !matches!(status.as_u16(), 408 | 425 | 429 | 503)
}

/// Runs a handler once for each `Idempotency-Key`: see the [module](self).
#[derive(Clone)]
#[must_use]
pub struct IdempotencyLayer {
    client: Client,
    identify: Arc<Identify>,
    scope: Arc<str>,
    methods: Arc<[Method]>,
    required: bool,
    key_field: Option<Arc<str>>,
    fingerprint: Option<Arc<Fingerprint>>,
    docs_url: Arc<str>,
    work_timeout: Duration,
    keep_for: Duration,
    keep_if: Arc<dyn Fn(StatusCode) -> bool + Send + Sync>,
    ttl: Option<Duration>,
    max_wait: Duration,
    max_waiters: usize,
    max_request_bytes: usize,
    max_response_bytes: usize,
}

impl IdempotencyLayer {
    /// A key counts only within its method, its path and the identity that
    /// `identify` gives. Callers with the same identity can be replayed each
    /// other's responses, so give one that you have authenticated, with the tenant
    /// if there are several. With `None`, a request that has a key is refused.
    pub fn new<Identity: Into<Vec<u8>>>(
        client: Client,
        identify: impl Fn(&Parts) -> Option<Identity> + Send + Sync + 'static,
    ) -> Self {
        Self {
            client,
            identify: Arc::new(move |head| identify(head).map(Into::into)),
            scope: "".into(),
            methods: [Method::POST, Method::PATCH].into(),
            required: false,
            key_field: None,
            fingerprint: None,
            docs_url: problem::DEFAULT_DOCS.into(),
            work_timeout: Duration::MAX,
            keep_for: DAY,
            keep_if: Arc::new(|_| true),
            ttl: None,
            max_wait: Duration::ZERO,
            max_waiters: usize::MAX,
            max_request_bytes: DEFAULT_BODY_BYTES,
            max_response_bytes: DEFAULT_BODY_BYTES,
        }
    }

    /// Keeps this layer's keys apart from those of others that see the same paths:
    /// another service on the same Redis, or a router that strips a prefix. Under
    /// axum 0.8's `nest` the whole path counts, so that needs no scope.
    pub fn scope(mut self, name: impl AsRef<str>) -> Self {
        self.scope = name.as_ref().into();
        self
    }

    /// The methods that it applies to. The default is POST and PATCH.
    pub fn methods(mut self, methods: impl IntoIterator<Item = Method>) -> Self {
        self.methods = methods.into_iter().collect();
        self
    }

    /// Whether a request with no key is refused. By default it passes through.
    pub fn required(mut self, required: bool) -> Self {
        self.required = required;
        self
    }

    /// A request with no header takes its key from this field of its form, whether that is URL-encoded or multipart. Put
    /// a new random key in a hidden field each time that the form is shown, and set [`max_wait`](Self::max_wait), since
    /// after a double click a browser shows only the second answer.
    ///
    /// Every form is then read before its handler runs, within [`max_request_bytes`](Self::max_request_bytes).
    pub fn key_field(mut self, name: impl AsRef<str>) -> Self {
        self.key_field = Some(name.as_ref().into());
        self
    }

    /// What makes two requests with one key the same. The closure is given the head and the body, and only the SHA-256 of
    /// what it returns is stored. The module [`fingerprint`] has ready ones, and the default is [`fingerprint::exact`].
    ///
    /// A response that was recorded under the default is still replayed for an exact repeat. But a layer with the default
    /// answers 422 to one that was recorded under another fingerprint.
    pub fn fingerprint<Payload: AsRef<[u8]>>(
        mut self,
        fingerprint: impl Fn(&Parts, &Bytes) -> Payload + Send + Sync + 'static,
    ) -> Self {
        self.fingerprint = Some(Arc::new(move |head, body| fingerprint(head, body).as_ref().into()));
        self
    }

    /// A handler that takes longer, with its response's body, is dropped and frees its key. The caller gets 503. The
    /// limit is at least 1 ms, and by default there is none.
    pub fn work_timeout(mut self, limit: Duration) -> Self {
        self.work_timeout = limit;
        self
    }

    /// The page that the layer's own answers link to, as their `type` and in a `Link` header. It should be your API's
    /// account of its keys. The default is this module's documentation.
    pub fn docs_url(mut self, url: impl AsRef<str>) -> Self {
        self.docs_url = url.as_ref().trim().into();
        self
    }

    /// The key under which a request is recorded, for [`Client::http_submission`].
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> redlatch::Result<()> {
    /// # let client = redlatch::Client::in_memory();
    /// # let layer = redlatch::recipes::tower::IdempotencyLayer::new(client.clone(), |_| Some("ada"));
    /// let key = layer.scoped_key(&http::Method::POST, "/orders", "ada", "first");
    /// client.http_submission(key).forget().await?;
    /// # Ok(()) }
    /// ```
    pub fn scoped_key(
        &self,
        method: &Method,
        path: &str,
        identity: impl AsRef<[u8]>,
        key: impl AsRef<[u8]>,
    ) -> ScopedKey {
        ScopedKey::new(&self.scope, method, path, identity.as_ref(), key.as_ref())
    }

    /// How long a response is replayed: 1 ms to 3,650 days. The default is a day.
    pub fn keep_for(mut self, span: Duration) -> Self {
        self.keep_for = span;
        self
    }

    /// Which responses are kept. Any other frees the key, so that a retry runs the
    /// handler again. By default all are, since a failure may follow an effect. Most services want
    /// [`is_final`].
    pub fn keep_if(mut self, keep: impl Fn(StatusCode) -> bool + Send + Sync + 'static) -> Self {
        self.keep_if = Arc::new(keep);
        self
    }

    /// The [TTL](crate::Lock::ttl) of the handler's lock: how long a key is
    /// answered with 409 after its process has died.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(ttl);
        self
    }

    /// How long a repeat waits for the first request's response before it gets 409. The default is zero.
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.max_wait = wait;
        self
    }

    /// A repeat that would [wait](Self::max_wait) gets 503 with `Retry-After` if so many already wait for its key in
    /// this client. It is at least 1, and by default there is no limit.
    pub fn max_waiters(mut self, most: usize) -> Self {
        self.max_waiters = most;
        self
    }

    /// The largest body of a request that has a key. The default is 2 MiB.
    pub fn max_request_bytes(mut self, most: usize) -> Self {
        self.max_request_bytes = most;
        self
    }

    /// The largest body to keep. A response is held back until it ends or passes
    /// this size. A larger one goes to the first caller alone. The default is 2 MiB. Whatever
    /// this is, no record holds more than 256 MiB.
    pub fn max_response_bytes(mut self, most: usize) -> Self {
        self.max_response_bytes = most;
        self
    }
}

impl<S> Layer<S> for IdempotencyLayer {
    type Service = Idempotency<S>;

    fn layer(&self, inner: S) -> Idempotency<S> {
        Idempotency { inner, layer: Arc::new(self.clone()) }
    }
}

impl fmt::Debug for IdempotencyLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotencyLayer")
            .field("scope", &self.scope)
            .field("methods", &self.methods)
            .field("required", &self.required)
            .field("keep_for", &self.keep_for)
            .finish_non_exhaustive()
    }
}
