//! What the layer does with each request.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt, TryFutureExt};
use http::header::{RETRY_AFTER, SET_COOKIE};
use http::request::Parts;
use http::{Request, Response, StatusCode};
use http_body::Body;
use tokio::sync::oneshot;
use tower_service::Service;
use tracing::Instrument;

use super::accept::prefers_html;
use super::refusal::{DEFAULT_DOCS, Refusal, RefusalKind, is_plain_url};
use super::relay::{self, Remainder};
use super::request::Read;
use super::stored::Stored;
use super::{IdempotencyLayer, NoEffect, ResponseBody, ScopedKey, fingerprint, replay};
use crate::base::error::{Error, ErrorKind};
use crate::base::telemetry;
use crate::engine::Admission;
use crate::handles::lease::Lease;
use crate::recipes::idempotent::attempt::{Attempt, Begun, Duplicate};
use crate::recipes::idempotent::{Idempotent, fingerprint_of};
use crate::recipes::value::{self, BoxError};

/// After a double click a browser shows only the second answer, so that request waits so long for the first one's.
const BROWSER_WAIT: Duration = Duration::from_secs(10);

type Reply = Response<ResponseBody>;

/// The service that [`IdempotencyLayer`] makes.
#[derive(Clone, Debug)]
pub struct Idempotency<S> {
    pub(super) inner: S,
    pub(super) layer: Arc<IdempotencyLayer>,
}

impl<S, In, Out> Service<Request<In>> for Idempotency<S>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send, Error: Send> + Clone + Send + 'static,
    In: Body<Data = Bytes, Error: Into<BoxError>> + From<Bytes> + Send + 'static,
    Out: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<ResponseBody>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        // The one that was polled is the one that is ready.
        let fresh = self.inner.clone();
        let mut inner = std::mem::replace(&mut self.inner, fresh);
        let mut handle = move |request| inner.call(request).map_ok(|response| response.map(ResponseBody::new));
        let layer = self.layer.clone();
        let reply = async move {
            let (head, body) = request.into_parts();
            if !layer.methods.contains(&head.method) {
                return handle(Request::from_parts(head, body)).await;
            }
            if !is_plain_url(&layer.docs_url) {
                let why = "docs_url must be a URL of printable ASCII, with no space, quote, backslash or angle bracket";
                return Ok(layer.refuse(&layer.refusal_for(&Error::invalid(why)), &head));
            }
            match layer.read(&head, body).await {
                Ok(Read::Keyed(key, body)) => {
                    let handle = move |head, body: Bytes| handle(Request::from_parts(head, body.into()));
                    layer.on_its_own_task(Keyed { key, head, body }, handle).await
                }
                Ok(Read::Unkeyed(body)) => handle(Request::from_parts(head, body)).await,
                Err(refusal) => Ok(layer.refuse(&refusal, &head)),
            }
        };
        ResponseFuture(reply.boxed())
    }
}

/// The future of [`Idempotency`]. Dropping it does not stop a handler that has started under a key.
#[must_use = "a future does nothing until it is awaited"]
pub struct ResponseFuture<E>(BoxFuture<'static, Result<Reply, E>>);

impl<E> Future for ResponseFuture<E> {
    type Output = Result<Response<ResponseBody>, E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(cx)
    }
}

impl<E> fmt::Debug for ResponseFuture<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

/// A request that has a key, with its whole body.
struct Keyed {
    key: ScopedKey,
    head: Parts,
    body: Bytes,
}

/// The task that waits for a response. It gets only the first that it is sent.
struct Caller<E>(Option<oneshot::Sender<Result<Reply, E>>>);

impl<E> Caller<E> {
    fn send(&mut self, outcome: Result<Reply, E>) {
        if let Some(caller) = self.0.take() {
            let _ = caller.send(outcome);
        }
    }
}

/// What a handler that has run to its end gave.
enum Handled<E> {
    /// The record to store, unless the response cannot be kept.
    Final(Option<Bytes>, Remainder),
    NoEffect(Reply),
    Failed(E),
}

impl IdempotencyLayer {
    /// A caller that gives up is the one that will retry, so its handler must not be cancelled.
    async fn on_its_own_task<E, Handling>(
        self: Arc<Self>,
        request: Keyed,
        handle: impl FnOnce(Parts, Bytes) -> Handling + Send + 'static,
    ) -> Result<Reply, E>
    where
        E: Send + 'static,
        Handling: Future<Output = Result<Reply, E>> + Send + 'static,
    {
        let (caller, reply) = oneshot::channel();
        let (layer, request) = (self.clone(), Arc::new(request));
        let shared = request.clone();
        let task = async move { layer.run_once(&shared, handle, &mut Caller(Some(caller))).await };
        let task = tokio::spawn(Admission::current().cover((self.around)(task.boxed())).in_current_span());
        if let Ok(reply) = reply.await {
            return reply;
        }
        match task.await.map_err(|ended| ended.try_into_panic()) {
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            _ => Ok(self.refuse(&self.interruption(), &request.head)),
        }
    }

    async fn run_once<E, Handling: Future<Output = Result<Reply, E>>>(
        &self,
        request: &Keyed,
        handle: impl FnOnce(Parts, Bytes) -> Handling,
        caller: &mut Caller<E>,
    ) {
        let Keyed { key, head, body } = request;
        let payload = (self.fingerprint)(head, body);
        let submission = self.submission(key, head, &payload);
        // A record of format version 1 has no host in its fingerprint, which is the layer's own or one of these. A payload that
        // imitates one with a host must not match another host's record.
        let is_imitation = payload.starts_with(fingerprint::WITH_HOST.as_bytes());
        let is_same_payload = |stored| {
            let ready = [fingerprint::exact, fingerprint::content];
            !is_imitation && stored == fingerprint_of(&payload)
                || ready.iter().any(|ready| stored == fingerprint_of(ready(head, body)))
        };
        let answer = match submission.begin(&is_same_payload).await {
            Ok(Begun::First(attempt)) => match self.run_handler(attempt, request, handle, caller).await {
                Ok(()) => return,
                Err(error) => Err(self.refusal_for(&error)),
            },
            Ok(Begun::Duplicate(duplicate)) => self.answer(duplicate, request),
            Err(error) => Err(self.refusal_for(&error)),
        };
        caller.send(Ok(answer.unwrap_or_else(|refusal| self.refuse(&refusal, head))));
    }

    fn submission(&self, key: &ScopedKey, head: &Parts, payload: &[u8]) -> Idempotent {
        let mut submission = Idempotent::new(&self.client, "http", key.as_str());
        submission.policy = self.policy;
        if prefers_html(&head.headers) {
            submission.policy.max_wait.get_or_insert(BROWSER_WAIT);
        }
        submission.fingerprint(fingerprint::with_host(head, payload))
    }

    /// Answers the caller, unless the handler is cut off.
    async fn run_handler<E, Handling: Future<Output = Result<Reply, E>>>(
        &self,
        attempt: Attempt<'_>,
        request: &Keyed,
        handle: impl FnOnce(Parts, Bytes) -> Handling,
        caller: &mut Caller<E>,
    ) -> Result<(), Error> {
        let work = |lease: Lease| async {
            let mut head = request.head.clone();
            head.extensions.insert(request.key.clone());
            head.extensions.insert(lease);
            replay::limit_encodings(&mut head.headers);
            match handle(head, request.body.clone()).await {
                Ok(reply) => self.sort_out(reply, &request.head, caller).await,
                Err(error) => Handled::Failed(error),
            }
        };
        // The caller's response ends only once its claim has, so that a prompt retry finds the outcome.
        match attempt.run(work).await? {
            (Handled::Final(record, remainder), finished) => {
                finished.store(record).await;
                remainder.deliver(|reply| caller.send(Ok(reply)));
            }
            (Handled::NoEffect(reply), finished) => {
                finished.free_key().await;
                caller.send(Ok(reply));
            }
            (Handled::Failed(error), finished) => {
                finished.interrupt().await;
                caller.send(Err(error));
            }
        }
        Ok(())
    }

    /// Decides whether a response is kept, and copies it if so.
    async fn sort_out<E>(&self, reply: Reply, request: &Parts, caller: &mut Caller<E>) -> Handled<E> {
        if reply.extensions().get::<Error>().is_some_and(|error| error.kind() == ErrorKind::Overloaded) {
            return Handled::NoEffect(self.refuse(&RefusalKind::Overloaded.into(), request));
        }
        let (status, mut headers) = (reply.status(), reply.headers().clone());
        let says_retry = status == StatusCode::SERVICE_UNAVAILABLE && headers.contains_key(RETRY_AFTER);
        if says_retry || reply.extensions().get::<NoEffect>().is_some() || !(self.keep_if)(status) {
            return Handled::NoEffect(reply);
        }
        if !self.replays_cookies {
            headers.remove(SET_COOKIE);
        }
        let max_bytes = self.max_response_bytes.min(value::LARGEST_MAX_BYTES);
        let (body, remainder) = relay::copy(reply, max_bytes, |reply| caller.send(Ok(reply))).await;
        let body = body.inspect_err(|why| telemetry::response_not_kept(why.as_str())).ok();
        let record =
            body.and_then(|body| value::encode(&Stored::new(status, &headers, body), value::LARGEST_MAX_BYTES).ok());
        Handled::Final(record, remainder)
    }

    fn answer(&self, duplicate: Duplicate, request: &Keyed) -> Result<Reply, Refusal> {
        let kind = match duplicate {
            Duplicate::Done(record) => {
                let stored = value::decode(request.key.as_str(), record).map_err(|error| self.refusal_for(&error))?;
                return Ok(replay::replay(stored, &request.head.headers, self.replays_cookies)?);
            }
            Duplicate::NotKept => RefusalKind::NotKept,
            Duplicate::InProgress => RefusalKind::InProgress,
            Duplicate::Interrupted => RefusalKind::Interrupted,
            Duplicate::Mismatch => RefusalKind::Mismatch,
        };
        Err(kind.into())
    }

    fn interruption(&self) -> Refusal {
        if self.policy.reruns_if_interrupted { Refusal::interrupted_for_now() } else { RefusalKind::Interrupted.into() }
    }

    fn refusal_for(&self, error: &Error) -> Refusal {
        // To log each of a crowd would add to the load.
        if error.kind() == ErrorKind::Overloaded {
            return RefusalKind::Overloaded.into();
        }
        telemetry::request_refused(error);
        match error.kind() {
            ErrorKind::Lost | ErrorKind::TimedOut => self.interruption(),
            ErrorKind::Conflict => RefusalKind::NotKept.into(),
            ErrorKind::InvalidInput | ErrorKind::Unsupported => RefusalKind::Misconfigured.into(),
            _ => RefusalKind::Unavailable.into(),
        }
    }

    fn refuse(&self, refusal: &Refusal, request: &Parts) -> Reply {
        if let Some(render) = &self.on_refusal {
            return render(refusal, request);
        }
        let docs = if is_plain_url(&self.docs_url) { &self.docs_url } else { DEFAULT_DOCS };
        let response = if prefers_html(&request.headers) { refusal.as_html() } else { refusal.as_json(docs) };
        response.map(ResponseBody::full)
    }
}
