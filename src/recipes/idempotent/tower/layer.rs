//! The layer and its options.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt};
use http::request::Parts;
use http::{Method, Response, StatusCode};
use http_body::Body;
use tower_layer::Layer;

use super::key::{KeySource, ScopedKey};
use super::refusal::{DEFAULT_DOCS, Refusal};
use super::request::{BodyLimits, BufferedBytes, DEFAULT_BODY_BYTES};
use super::{Idempotency, ResponseBody, fingerprint, is_final};
use crate::handles::client::Client;
use crate::recipes::idempotent::policy::{Policy, policy_setters};
use crate::recipes::value::BoxError;

type Identify = dyn Fn(&Parts) -> Option<Vec<u8>> + Send + Sync;
type Fingerprint = dyn Fn(&Parts, &Bytes) -> Vec<u8> + Send + Sync;
type Render = dyn Fn(&Refusal, &Parts) -> Response<ResponseBody> + Send + Sync;

/// All that the layer does on the handler's own task, as [`IdempotencyLayer::around`] is given it.
pub type HandlerTask = BoxFuture<'static, ()>;

/// Runs a handler once for each `Idempotency-Key`: see the [module](super).
#[derive(Clone)]
#[must_use]
pub struct IdempotencyLayer {
    pub(super) client: Client,
    pub(super) policy: Policy,
    pub(super) identify: Arc<Identify>,
    scope: Arc<str>,
    pub(super) methods: Arc<[Method]>,
    pub(super) required: bool,
    pub(super) key_source: KeySource,
    pub(super) fingerprint: Arc<Fingerprint>,
    pub(super) keep_if: Arc<dyn Fn(StatusCode) -> bool + Send + Sync>,
    pub(super) replays_cookies: bool,
    pub(super) around: Arc<dyn Fn(HandlerTask) -> HandlerTask + Send + Sync>,
    pub(super) on_refusal: Option<Arc<Render>>,
    pub(super) docs_url: Arc<str>,
    pub(super) body_limits: BodyLimits,
    /// The clones of a layer share this count.
    pub(super) buffered: Arc<BufferedBytes>,
    pub(super) max_response_bytes: usize,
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
            policy: Policy::default(),
            identify: Arc::new(move |head| identify(head).map(Into::into)),
            scope: "".into(),
            methods: [Method::POST, Method::PATCH].into(),
            required: false,
            key_source: KeySource::Header,
            fingerprint: Arc::new(|head, body| fingerprint::content(head, body).into()),
            keep_if: Arc::new(is_final),
            replays_cookies: false,
            around: Arc::new(|task| task),
            on_refusal: None,
            docs_url: DEFAULT_DOCS.into(),
            body_limits: BodyLimits::default(),
            buffered: Arc::default(),
            max_response_bytes: DEFAULT_BODY_BYTES,
        }
    }

    policy_setters!();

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
    /// a new random key in a hidden field each time that the form is shown. This replaces [`key_from`](Self::key_from).
    ///
    /// Every form is then read before its handler runs, within [`max_request_bytes`](Self::max_request_bytes).
    pub fn key_field(mut self, name: impl AsRef<str>) -> Self {
        self.key_source = KeySource::Field(name.as_ref().into());
        self
    }

    /// Takes the key from any header or from the body, as a webhook needs. A key is 1 to 255 printable ASCII characters. If the
    /// closure gives `None`, the `Idempotency-Key` header counts as usual. This replaces [`key_field`](Self::key_field).
    ///
    /// Every body is then read before its handler runs, within [`max_request_bytes`](Self::max_request_bytes).
    ///
    /// ```
    /// # use redlatch::recipes::tower::IdempotencyLayer;
    /// let once = IdempotencyLayer::new(redlatch::Client::in_memory(), |_| Some("payments"))
    ///     .key_from(|request, _body| Some(request.headers.get("webhook-id")?.as_bytes().to_vec()));
    /// ```
    pub fn key_from<Key: Into<Vec<u8>>>(
        mut self,
        key_of: impl Fn(&Parts, &Bytes) -> Option<Key> + Send + Sync + 'static,
    ) -> Self {
        self.key_source = KeySource::Closure(Arc::new(move |head, body| key_of(head, body).map(Into::into)));
        self
    }

    /// What makes two requests with one key the same, beside the name of their host. The closure is given the head and the
    /// body, and only a SHA-256 of what it returns is stored. The module [`fingerprint`] has ready ones, and the default is
    /// [`fingerprint::content`].
    pub fn fingerprint<Payload: AsRef<[u8]>>(
        mut self,
        fingerprint: impl Fn(&Parts, &Bytes) -> Payload + Send + Sync + 'static,
    ) -> Self {
        self.fingerprint = Arc::new(move |head, body| fingerprint(head, body).as_ref().into());
        self
    }

    /// Which statuses are kept, in place of [`is_final`]. Any other frees the key, so that a retry runs the handler again. A
    /// 503 that has `Retry-After` and a response with [`NoEffect`](super::NoEffect) are never kept.
    pub fn keep_if(mut self, keep: impl Fn(StatusCode) -> bool + Send + Sync + 'static) -> Self {
        self.keep_if = Arc::new(keep);
        self
    }

    /// Whether `Set-Cookie` is stored and replayed. By default it is not, since a session's cookie would lie in Redis in clear,
    /// and a replay would bring back an old one.
    pub fn replay_cookies(mut self, replays: bool) -> Self {
        self.replays_cookies = replays;
        self
    }

    /// Carries the caller's task-locals into the handler's own task. The closure is called on the caller's task, and must await
    /// the task that it is given. The current tracing span is carried without this.
    ///
    /// ```
    /// # use redlatch::recipes::tower::IdempotencyLayer;
    /// tokio::task_local! { static TENANT: String; }
    ///
    /// let once = IdempotencyLayer::new(redlatch::Client::in_memory(), |_| TENANT.try_get().ok())
    ///     .around(|task| TENANT.scope(TENANT.get(), task));
    /// ```
    pub fn around<Task: Future<Output = ()> + Send + 'static>(
        mut self,
        wrap: impl Fn(HandlerTask) -> Task + Send + Sync + 'static,
    ) -> Self {
        self.around = Arc::new(move |task| wrap(task).boxed());
        self
    }

    /// Makes the layer's own answers. By default each is a short HTML page if the request prefers HTML, and otherwise
    /// `application/problem+json`.
    ///
    /// ```
    /// # use redlatch::recipes::tower::IdempotencyLayer;
    /// use axum::response::IntoResponse;
    ///
    /// let once = IdempotencyLayer::new(redlatch::Client::in_memory(), |_| Some("ada"))
    ///     .on_refusal(|refusal, _request| (refusal.status(), refusal.title().to_owned()).into_response());
    /// ```
    pub fn on_refusal<B>(mut self, render: impl Fn(&Refusal, &Parts) -> Response<B> + Send + Sync + 'static) -> Self
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        self.on_refusal = Some(Arc::new(move |refusal, head| render(refusal, head).map(ResponseBody::new)));
        self
    }

    /// The page that the layer's own answers link to, as their `type` and in a `Link` header. It should be your API's
    /// account of its keys. The default is the documentation of [this module](super).
    pub fn docs_url(mut self, url: impl AsRef<str>) -> Self {
        self.docs_url = url.as_ref().trim().into();
        self
    }

    /// The largest body of a request that the layer reads. The default is 2 MiB.
    pub fn max_request_bytes(mut self, most: usize) -> Self {
        self.body_limits.bytes = most;
        self
    }

    /// How deeply the JSON of such a request may be nested. The default is 128 levels.
    pub fn max_json_depth(mut self, most: usize) -> Self {
        self.body_limits.json_depth = most;
        self
    }

    /// How many parts its multipart form may have. The default is 1,000.
    pub fn max_form_parts(mut self, most: usize) -> Self {
        self.body_limits.form_parts = most;
        self
    }

    /// How long its whole body may take to arrive. The default is 30 s.
    pub fn body_timeout(mut self, limit: Duration) -> Self {
        self.body_limits.time = limit;
        self
    }

    /// How much memory all the bodies that are still arriving may take. A further one gets 503 with `Retry-After`, unless it has
    /// 64 KiB at most or is the only one. The default is 128 MiB.
    pub fn max_buffered_bytes(mut self, most: usize) -> Self {
        self.body_limits.buffered_bytes = most;
        self
    }

    /// The largest body of a response to keep. A body reaches the first caller as it is made, and is copied on the way. A larger
    /// one reaches that caller alone. The default is 2 MiB. Whatever this is, no record holds more than 256 MiB.
    pub fn max_response_bytes(mut self, most: usize) -> Self {
        self.max_response_bytes = most;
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
            .field("policy", &self.policy)
            .finish_non_exhaustive()
    }
}
