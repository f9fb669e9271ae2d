//! Passes a response to its first caller as it is made, and copies it on the way.
//!
//! The handler's task reads the body, so the copy does not wait for a slow caller and does not end with one that hangs up. Only
//! the end of the body is held back until the copy is stored. So a caller that has had a whole response gets a replay if it
//! repeats its request, and is not told that the first is still running.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::FutureExt;
use http::header::CONTENT_LENGTH;
use http::{Response, response};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::sync::mpsc::{self, OwnedPermit};
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, sleep_until};

use super::ResponseBody;
use crate::recipes::value::BoxError;

/// For how long a body is still copied once its caller has gone. One of unknown length may have no end.
const UNATTENDED_STREAM: Duration = Duration::from_secs(3);
const UNATTENDED_OF_KNOWN_LENGTH: Duration = Duration::from_secs(30);

/// Why a body was not copied to its end.
#[derive(Clone, Copy)]
pub(super) enum Uncopied {
    TooLarge,
    Failed,
    Unattended,
}

impl Uncopied {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::TooLarge => "its body is over max_response_bytes",
            Self::Failed => "its body failed",
            Self::Unattended => "its body went on after its caller had gone",
        }
    }
}

/// What the first caller has yet to get.
pub(super) enum Remainder {
    Whole(Response<ResponseBody>),
    End(OwnedPermit<Piece>, ResponseBody),
}

impl Remainder {
    pub(super) fn deliver(self, respond: impl FnOnce(Response<ResponseBody>)) {
        match self {
            Self::Whole(response) => respond(response),
            Self::End(caller, rest) => drop(caller.send(Piece::Rest(rest))),
        }
    }
}

pub(super) enum Piece {
    Data(Bytes),
    /// The caller reads what is left by itself.
    Rest(ResponseBody),
}

/// A body, and the data that has been read from it.
struct Copying {
    body: ResponseBody,
    data: Vec<u8>,
    /// How much of the data the caller has had.
    passed_on: usize,
    length: Option<u64>,
    max_bytes: usize,
}

/// Gives the body's data, unless it could not be copied whole. If the body is not all at hand, `respond` is called with a
/// response through which it flows meanwhile.
pub(super) async fn copy(
    response: Response<ResponseBody>,
    max_bytes: usize,
    respond: impl FnOnce(Response<ResponseBody>),
) -> (Result<Bytes, Uncopied>, Remainder) {
    let (head, body) = response.into_parts();
    let length = body.size_hint().exact().or_else(|| announced_length(&head));
    let mut copying = Copying { body, data: Vec::new(), passed_on: 0, length, max_bytes };
    if let Some(ended) = copying.read_what_is_at_hand() {
        let (data, rest) = copying.finish();
        return (ended.map(|()| data), Remainder::Whole(Response::from_parts(head, rest)));
    }
    // One place is for the data, and the other is kept for the end.
    let (caller, pieces) = mpsc::channel(2);
    let end = caller.clone().try_reserve_owned().expect("the channel is new");
    respond(Response::from_parts(head, ResponseBody::new(Relayed { pieces, rest: None, left: length })));
    let ended = copying.relay(&caller).await;
    let (data, rest) = copying.finish();
    (ended.map(|()| data), Remainder::End(end, rest))
}

fn announced_length(head: &response::Parts) -> Option<u64> {
    head.headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

impl Copying {
    /// `None` while there is more to copy.
    fn outcome(&self) -> Option<Result<(), Uncopied>> {
        let copied = self.data.len() as u64;
        if copied.max(self.length.unwrap_or(0)) > self.max_bytes as u64 {
            Some(Err(Uncopied::TooLarge))
        } else {
            (self.body.is_end_stream() || self.length.is_some_and(|length| copied >= length)).then_some(Ok(()))
        }
    }

    fn take(&mut self, frame: Option<Result<Frame<Bytes>, BoxError>>) -> Option<Result<(), Uncopied>> {
        match frame.map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(chunk))) if self.data.len() + chunk.len() > self.max_bytes => {
                self.body.unread(Ok(Frame::data(chunk)));
                Some(Err(Uncopied::TooLarge))
            }
            Some(Ok(Ok(chunk))) => {
                self.data.extend_from_slice(&chunk);
                self.outcome()
            }
            Some(Ok(Err(trailers))) => {
                self.body.unread(Ok(trailers));
                Some(Ok(()))
            }
            Some(Err(error)) => {
                self.body.unread(Err(error));
                Some(Err(Uncopied::Failed))
            }
            None => {
                self.body = ResponseBody::default();
                Some(Ok(()))
            }
        }
    }

    /// Most bodies have a known length and are ready at once. A stream is not read here, so that its first byte does not wait.
    fn read_what_is_at_hand(&mut self) -> Option<Result<(), Uncopied>> {
        let mut ended = self.outcome();
        while ended.is_none() && self.length.is_some() {
            let frame = self.body.frame().now_or_never()?;
            ended = self.take(frame);
        }
        ended
    }

    async fn relay(&mut self, caller: &mpsc::Sender<Piece>) -> Result<(), Uncopied> {
        let patience = if self.length.is_some() { UNATTENDED_OF_KNOWN_LENGTH } else { UNATTENDED_STREAM };
        let mut give_up_at = None;
        loop {
            consume_budget().await;
            tokio::select! {
                biased;
                () = caller.closed(), if give_up_at.is_none() => give_up_at = Some(Instant::now() + patience),
                () = async { sleep_until(give_up_at.unwrap_or_else(Instant::now)).await }, if give_up_at.is_some() => {
                    return Err(Uncopied::Unattended);
                }
                Ok(room) = caller.reserve(), if self.passed_on < self.data.len() => {
                    room.send(Piece::Data(Bytes::copy_from_slice(&self.data[self.passed_on..])));
                    self.passed_on = self.data.len();
                }
                frame = self.body.frame() => {
                    if let Some(ended) = self.take(frame) {
                        return ended;
                    }
                }
            }
        }
    }

    /// All the data that was read, and a body of all that the caller has not had.
    fn finish(mut self) -> (Bytes, ResponseBody) {
        let data = Bytes::from(self.data);
        if self.passed_on < data.len() {
            self.body.unread(Ok(Frame::data(data.slice(self.passed_on..))));
        }
        (data, self.body)
    }
}

/// The caller's end of the relay.
struct Relayed {
    pieces: mpsc::Receiver<Piece>,
    rest: Option<ResponseBody>,
    /// How many bytes are still to come, if that is known.
    left: Option<u64>,
}

impl Body for Relayed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        loop {
            if let Some(rest) = &mut self.rest {
                return Pin::new(rest).poll_frame(cx);
            }
            match ready!(self.pieces.poll_recv(cx)) {
                Some(Piece::Data(data)) => {
                    self.left = self.left.map(|left| left.saturating_sub(data.len() as u64));
                    return Poll::Ready(Some(Ok(Frame::data(data))));
                }
                Some(Piece::Rest(rest)) => self.rest = Some(rest),
                None => {
                    self.rest = Some(ResponseBody::default());
                    return Poll::Ready(Some(Err("the handler was interrupted before its response ended".into())));
                }
            }
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.rest {
            Some(rest) => rest.size_hint(),
            None => self.left.map(SizeHint::with_exact).unwrap_or_default(),
        }
    }
}
