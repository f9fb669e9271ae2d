//! The body of the layer's responses: any frames that the layer has read ahead, and then the rest of the handler's body.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;

use crate::recipes::value::BoxError;

/// The body of a response from [`Idempotency`](super::Idempotency).
#[derive(Default)]
pub struct ResponseBody {
    read: VecDeque<Result<Frame<Bytes>, BoxError>>,
    rest: Option<UnsyncBoxBody<Bytes, BoxError>>,
}

impl ResponseBody {
    pub(super) fn new<B>(body: B) -> Self
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Self { read: VecDeque::new(), rest: Some(body.map_err(Into::into).boxed_unsync()) }
    }

    pub(super) fn full(bytes: Bytes) -> Self {
        Self::new(http_body_util::Full::new(bytes))
    }

    /// Puts back a frame that was read. Nothing follows an error.
    pub(super) fn unread(&mut self, frame: Result<Frame<Bytes>, BoxError>) {
        if frame.is_err() {
            self.rest = None;
        }
        self.read.push_front(frame);
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match (self.read.pop_front(), &mut self.rest) {
            (None, Some(rest)) => Pin::new(rest).poll_frame(cx),
            (frame, _) => Poll::Ready(frame),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.read.is_empty() && self.rest.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let mut read = 0;
        for frame in &self.read {
            match frame.as_ref().map(Frame::data_ref) {
                Ok(Some(data)) => read += data.len() as u64,
                // With an exact size, a server would stop before the trailers or the error.
                _ => return SizeHint::default(),
            }
        }
        let rest = self.rest.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint);
        let mut hint = SizeHint::new();
        hint.set_lower(rest.lower().saturating_add(read));
        if let Some(upper) = rest.upper() {
            hint.set_upper(upper.saturating_add(read));
        }
        hint
    }
}

impl fmt::Debug for ResponseBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
