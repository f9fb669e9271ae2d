//! What the layer does with each request.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::extract::OriginalUri;
use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt, TryFutureExt};
use http::request::Parts;
use http::{HeaderValue, Request, Response};
use http_body::Body;
use tower_service::Service;
use tracing::Instrument;

use super::body::{ResponseBody, Unread};
use super::key::{self, ScopedKey};
use super::problem::{DEFAULT_DOCS, Problem, is_plain_url};
use super::stored::Stored;
use super::{IdempotencyLayer, fingerprint, form};
use crate::base::error::{Error, ErrorKind};
use crate::base::telemetry;
use crate::handles::lease::Lease;
use crate::recipes::idempotent::{Idempotent, Submission};
use crate::recipes::value::{self, BoxError};

/// Room for a response's status and headers, beside its body.
const HEAD_BYTES: usize = 1 << 20;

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
            let (mut head, body) = request.into_parts();
            if !layer.methods.contains(&head.method) {
                return handle(Request::from_parts(head, body)).await;
            }
            let (key, body) = match layer.read(&head, body).await {
                Ok(Read::Keyed(key, body)) => (key, body),
                Ok(Read::Unkeyed(body)) => return handle(Request::from_parts(head, body)).await,
                Err(problem) => return Ok(layer.reply(problem)),
            };
            let submission = layer.submission(&key, &head, &body);
            let handle = move |lease| {
                head.extensions.insert(key);
                head.extensions.insert(lease);
                handle(Request::from_parts(head, body.into()))
            };
            // A caller that gives up is the one that will retry, so its handler must not be cancelled.
            let own_layer = layer.clone();
            let once = async move { own_layer.run_once(submission, handle).await };
            match tokio::spawn(once.in_current_span()).await.map_err(|ended| ended.try_into_panic()) {
                Ok(reply) => reply,
                Err(Ok(panic)) => std::panic::resume_unwind(panic),
                Err(Err(_)) => Ok(layer.reply(Problem::Interrupted)),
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

/// A request's key and body.
enum Read<In> {
    Keyed(ScopedKey, Bytes),
    /// It is to pass straight through.
    Unkeyed(In),
}

impl IdempotencyLayer {
    fn problem(&self, problem: Problem) -> Response<Bytes> {
        problem.response(if is_plain_url(&self.docs_url) { &self.docs_url } else { DEFAULT_DOCS })
    }

    fn reply(&self, problem: Problem) -> Reply {
        self.problem(problem).map(ResponseBody::full)
    }

    async fn read<In>(&self, head: &Parts, body: In) -> Result<Read<In>, Problem>
    where
        In: Body<Data = Bytes, Error: Into<BoxError>> + From<Bytes> + Send + 'static,
    {
        if !is_plain_url(&self.docs_url) {
            let why = "docs_url must be a URL of printable ASCII, with no space, quote, backslash or angle bracket";
            return Err(problem_of(&Error::invalid(why)));
        }
        let buffer = async |body| {
            ResponseBody::new(body).buffer(self.max_request_bytes).await.map_err(|unread| match unread {
                Unread::TooLarge => Problem::BodyTooLarge,
                Unread::Failed => Problem::UnreadableBody,
            })
        };
        let body = match (key::read(&head.headers)?, self.key_field.as_ref().filter(|_| form::is_form(head))) {
            (Some(key), _) => return Ok(Read::Keyed(self.key_of(head, &key)?, buffer(body).await?)),
            (None, Some(field)) => {
                let body = buffer(body).await?;
                match key::from_field(&form::values_of(field, head, &body))? {
                    Some(key) => return Ok(Read::Keyed(self.key_of(head, &key)?, body)),
                    None => body.into(),
                }
            }
            (None, None) => body,
        };
        match (self.required, &self.key_field) {
            (false, _) => Ok(Read::Unkeyed(body)),
            (true, None) => Err(Problem::MissingKey),
            (true, Some(_)) => Err(Problem::MissingField),
        }
    }

    fn key_of(&self, head: &Parts, key: &[u8]) -> Result<ScopedKey, Problem> {
        let caller = (self.identify)(head).ok_or(Problem::NoIdentity)?;
        // A nested router strips its prefix, which may be all that tells one shop or tenant from another.
        let path = head.extensions.get::<OriginalUri>().map_or(&head.uri, |original| &original.0).path();
        Ok(self.scoped_key(&head.method, path, caller, key))
    }

    fn submission(&self, key: &ScopedKey, head: &Parts, body: &Bytes) -> Idempotent {
        let (submission, exact) = (Idempotent::new(&self.client, "http", key.as_str()), fingerprint::exact(head, body));
        let submission = match &self.fingerprint {
            Some(fingerprint) => submission.fingerprint(fingerprint(head, body)).or_fingerprint(exact),
            None => submission.fingerprint(exact),
        };
        submission
            .keep_for(self.keep_for)
            .max_wait(self.max_wait)
            .max_waiters(self.max_waiters)
            .work_timeout(self.work_timeout)
            .ttl(self.ttl.unwrap_or(self.client.engine().settings.ttl))
            .max_bytes(self.max_response_bytes.saturating_add(HEAD_BYTES).min(value::LARGEST_MAX_BYTES))
    }

    async fn run_once<E, Handling: Future<Output = Result<Reply, E>>>(
        &self,
        submission: Idempotent,
        handle: impl FnOnce(Lease) -> Handling,
    ) -> Result<Reply, E> {
        let mut original = None;
        let work = |lease| async {
            let mut reply = handle(lease).await.map_err(Some)?;
            let is_overloaded =
                reply.extensions().get::<Error>().is_some_and(|error| error.kind() == ErrorKind::Overloaded);
            if is_overloaded {
                reply = self.reply(Problem::Overloaded);
            }
            let stored = match !is_overloaded && (self.keep_if)(reply.status()) {
                true => Ok(self.copy_of(&mut reply).await),
                false => Err(None),
            };
            original = Some(reply);
            stored
        };
        let problem = match (submission.run(work).await, original) {
            // Whatever became of the record, the caller whose handler ran gets its response.
            (_, Some(reply)) => return Ok(reply),
            (Ok(Err(Some(error))), _) => return Err(error),
            (Ok(Ok(Submission::Replayed(Stored(mut response)))), _) => {
                let mark = HeaderValue::from_static("true");
                response.headers_mut().insert("idempotent-replayed", mark);
                return Ok(response.map(ResponseBody::full));
            }
            (Ok(Ok(Submission::Mismatch)), _) => Problem::Mismatch,
            (Ok(_), _) => Problem::InProgress,
            (Err(error), _) => problem_of(&error),
        };
        Ok(self.reply(problem))
    }

    async fn copy_of(&self, reply: &mut Reply) -> Stored {
        match reply.body_mut().buffer(self.max_response_bytes).await {
            Ok(body) => Stored::new(reply.status(), reply.headers(), body),
            Err(unread) => {
                telemetry::response_not_kept(match unread {
                    Unread::TooLarge => "its body is over max_response_bytes",
                    Unread::Failed => "its body failed",
                });
                Stored(self.problem(Problem::NotKept))
            }
        }
    }
}

fn problem_of(error: &Error) -> Problem {
    // To log each of a crowd would add to the load.
    if error.kind() == ErrorKind::Overloaded {
        return Problem::Overloaded;
    }
    telemetry::request_refused(error);
    match error.kind() {
        ErrorKind::Lost | ErrorKind::TimedOut => Problem::Interrupted,
        ErrorKind::Conflict => Problem::NotKept,
        ErrorKind::InvalidInput | ErrorKind::Unsupported => Problem::Misconfigured,
        _ => Problem::Unavailable,
    }
}
