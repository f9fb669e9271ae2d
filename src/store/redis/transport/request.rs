//! A request on its way, and its reply.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use redis::{Cmd, Value};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Settings;
use super::profile::Profile;
use crate::base::error::{Error, Result};
use crate::store::redis::protocol::call::Call;
use crate::store::redis::protocol::reads::Reads;
use crate::store::redis::protocol::slot::Slot;
use crate::store::{self, Instance, Response, Token};

/// Nobody waits for a slow Redlock master, but a release is worth sending to it for this much longer.
const LATE_RELEASE: Duration = Duration::from_secs(30);

/// Each lane has its own connection, so that one cannot hold up another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    Locks,
    /// Large values and slow reads.
    Bulk,
    /// Plain reads. They have only a quarter of the request timeout, since a script may still succeed where they fail.
    Reads,
}

/// Decides which request goes first when a connection is full. The first of these is the highest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    /// It never waits for room.
    Renewal,
    /// It ends work that has begun: a release, or a write.
    Finish,
    /// It keeps a place in a queue.
    Upkeep,
    /// It begins new work.
    Ask,
}

/// Lets a release cancel the asks of its token, if none of them has been sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TokenUse {
    Asks { token: Token, is_first: bool },
    Releases(Token),
}

#[derive(Debug)]
pub(super) enum Work {
    Script(Call),
    Command(Box<Cmd>),
    Reads(Reads),
    /// Answered as soon as there is a connection.
    Connect,
}

#[derive(Debug)]
pub(crate) struct Request {
    pub(super) work: Work,
    pub(super) lane: Lane,
    pub(super) rank: Rank,
    pub(crate) token_use: Option<TokenUse>,
    /// How large a reply to allow for on the connection.
    pub(crate) reply_bytes: usize,
    /// Not to share a script call.
    pub(super) alone: bool,
    /// How long a silent connection is trusted with this request.
    pub(super) silence_limit: Option<Duration>,
    /// Added to the request timeout.
    pub(super) extra_time: Duration,
    /// It takes something for its caller, so it is not sent once that has gone. A request for a lock could otherwise
    /// land behind the release that was to follow it.
    pub(crate) is_dropped_with_caller: bool,
    /// The script call that runs this step also reports its [`Instance`].
    pub(crate) identifies: bool,
    /// Says of a reply whether it counts only once the master's replicas have confirmed it.
    pub(crate) needs_replicas: Option<fn(&Value) -> bool>,
    /// What it stores must not be evicted, so a server that may evict any key will not do.
    pub(crate) must_be_kept: bool,
    /// The transport makes it by itself, so it does not show that the client is in use.
    pub(super) is_background: bool,
}

impl Request {
    fn new(work: Work) -> Self {
        Self {
            work,
            lane: Lane::Locks,
            rank: Rank::Ask,
            token_use: None,
            reply_bytes: 0,
            alone: false,
            silence_limit: None,
            extra_time: Duration::ZERO,
            is_dropped_with_caller: false,
            identifies: false,
            needs_replicas: None,
            must_be_kept: false,
            is_background: false,
        }
    }

    pub(crate) fn script(call: Call) -> Self {
        Self::new(Work::Script(call))
    }

    /// A write that counts only once the master's replicas have it. Its script must write even when it is a repeat.
    pub(crate) fn confirmed(call: Call) -> Self {
        Self { needs_replicas: Some(|_| true), ..Self::script(call) }
    }

    /// A [confirmed](Self::confirmed) write that must not be evicted either.
    pub(crate) fn lasting(call: Call) -> Self {
        Self { must_be_kept: true, ..Self::confirmed(call) }
    }

    pub(super) fn command(command: Cmd) -> Self {
        Self { is_background: true, ..Self::new(Work::Command(Box::new(command))) }
    }

    /// The reply is a list of the answers, and then the server's time in ms. It is no list if the server cannot be read
    /// in this way.
    pub(crate) fn reads(reads: Reads) -> Self {
        Self { is_dropped_with_caller: true, ..Self::new(Work::Reads(reads)).on(Lane::Reads) }
    }

    pub(crate) fn connect() -> Self {
        Self::new(Work::Connect).ranked(Rank::Renewal)
    }

    pub(crate) fn on(mut self, lane: Lane) -> Self {
        self.lane = lane;
        self
    }

    pub(crate) fn ranked(self, rank: Rank) -> Self {
        Self { rank, ..self }
    }

    pub(crate) fn alone(self) -> Self {
        Self { alone: true, ..self }
    }

    pub(crate) fn with_extra_time(mut self, extra: Duration) -> Self {
        self.extra_time = extra;
        self
    }

    /// Callers keep the same timeout. Failing a little before them lets them say which server was silent.
    pub(super) fn time_allowed(&self, timeout: Duration) -> Duration {
        match self.lane {
            Lane::Reads => timeout / 4,
            _ => timeout - (timeout / 4).min(Duration::from_millis(100)) + self.extra_time,
        }
    }

    /// For a lease of `ttl`: a silent connection is replaced while there is
    /// still time to renew it.
    pub(crate) fn for_lease(mut self, ttl: Option<Duration>) -> Self {
        self.silence_limit = ttl.map(|ttl| (ttl / 6).max(Duration::from_millis(100)));
        self
    }
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) value: Value,
    /// An earlier copy of the request may have run too.
    pub(crate) resent: bool,
    pub(crate) server: Arc<Profile>,
    /// It is exact for a request that [identifies](Request::identifies) its server, and otherwise the last that was seen.
    pub(crate) instance: Instance,
    pub(crate) left_backlog: Option<Instant>,
}

impl Reply {
    pub(super) fn new(value: Value, server: &Arc<Profile>, instance: &Instance) -> Self {
        let (server, instance) = (server.clone(), instance.clone());
        Self { value, resent: false, server, instance, left_backlog: None }
    }

    pub(crate) fn into_response(self, reply: store::Reply) -> Response {
        Response { reply, resent: self.resent, instance: self.instance, left_backlog: self.left_backlog }
    }
}

/// A reply to come, within the request timeout of its being sent. Dropping it does not stop the request.
#[derive(Debug)]
pub(crate) struct PendingReply(oneshot::Receiver<Result<Reply>>);

impl Future for PendingReply {
    type Output = Result<Reply>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx).map(|reply| reply.unwrap_or_else(|_| Err(Error::closed().after_sending(true))))
    }
}

/// A request, with what has happened to it so far.
#[derive(Debug)]
pub(super) struct QueuedRequest {
    pub(super) request: Request,
    pub(super) deadline: Instant,
    caller: Option<oneshot::Sender<Result<Reply>>>,
    /// Times that it was sent again, for any reason.
    pub(super) repeats: u8,
    /// An earlier copy may have run.
    pub(super) may_have_run: bool,
    /// This copy has run, though its reply does not count yet.
    pub(super) has_run: bool,
    /// When it was given room on a connection, if it had to wait for that and no copy was sent before.
    pub(super) left_backlog: Option<Instant>,
    /// To be preceded by ASKING.
    pub(super) asking: bool,
    /// How often a server has answered that it lacks the script.
    pub(super) script_misses: u8,
}

impl QueuedRequest {
    pub(super) fn new(request: Request, timeout: Duration) -> (Self, PendingReply) {
        let (caller, reply) = oneshot::channel();
        let queued = Self {
            deadline: Instant::now() + request.time_allowed(timeout),
            request,
            caller: Some(caller),
            repeats: 0,
            may_have_run: false,
            has_run: false,
            left_backlog: None,
            asking: false,
            script_misses: 0,
        };
        (queued, PendingReply(reply))
    }

    pub(super) fn call(&self) -> Option<&Call> {
        match &self.request.work {
            Work::Script(call) => Some(call),
            _ => None,
        }
    }

    /// Whether its script takes batches.
    pub(super) fn is_step(&self) -> bool {
        self.call().is_some_and(Call::is_step)
    }

    pub(super) fn reads(&self) -> Option<&Reads> {
        match &self.request.work {
            Work::Reads(reads) => Some(reads),
            _ => None,
        }
    }

    /// `None` if it is for one particular node.
    pub(super) fn slot(&self) -> Option<Slot> {
        match &self.request.work {
            Work::Script(call) => Some(call.slot),
            Work::Reads(reads) => Some(reads.slot),
            Work::Command(_) | Work::Connect => None,
        }
    }

    /// Answers with what the server said.
    pub(super) fn succeed(&mut self, value: Value, server: &Arc<Profile>, instance: &Instance) {
        let (resent, left_backlog) = (self.may_have_run, self.left_backlog);
        self.answer(Ok(Reply { resent, left_backlog, ..Reply::new(value, server, instance) }));
    }

    pub(super) fn answer(&mut self, reply: Result<Reply>) {
        if let Some(caller) = self.caller.take() {
            let _ = caller.send(reply.map_err(|error| error.after_sending(self.may_have_run || self.has_run)));
        }
    }

    /// Gives it its whole time again from `since`.
    pub(super) fn extend_deadline(&mut self, since: Instant, settings: &Settings) {
        self.deadline = self.deadline.max(since + self.request.time_allowed(settings.request_timeout));
    }

    /// How many bytes it puts on a connection, both ways.
    pub(super) fn bytes(&self) -> usize {
        self.call().map_or(0, Call::size) + self.request.reply_bytes
    }

    pub(super) fn is_unsent(&self) -> bool {
        self.repeats == 0 && !self.may_have_run
    }

    /// Whether it need not be sent after all. Other requests go ahead without their callers until the deadline.
    pub(super) fn is_abandoned(&self, now: Instant) -> bool {
        let has_no_caller = self.caller.as_ref().is_none_or(oneshot::Sender::is_closed);
        let is_release = self.call().is_some_and(Call::is_on_a_lock) && self.request.rank == Rank::Finish;
        let extra = if is_release { LATE_RELEASE } else { Duration::ZERO };
        has_no_caller && (self.request.is_dropped_with_caller || self.deadline + extra <= now)
    }

    pub(super) fn is_answered(&self) -> bool {
        self.caller.is_none()
    }

    /// Counts a repeat, of which a request gets only a few, and goes on as [`Self::requeue`].
    pub(super) fn repeat(mut self, why: impl FnOnce() -> Error) -> Option<Self> {
        self.repeats += 1;
        self.requeue(why)
    }

    /// Gives the request back to be sent again, unless that is pointless. If it has
    /// run out of repeats or of time, it fails with `why`.
    pub(super) fn requeue(mut self, why: impl FnOnce() -> Error) -> Option<Self> {
        const MAX_REPEATS: u8 = 8;
        if self.caller.as_ref().is_none_or(|caller| self.request.is_dropped_with_caller && caller.is_closed()) {
            return None;
        }
        if self.repeats > MAX_REPEATS || self.deadline <= Instant::now() {
            self.answer(Err(why()));
            return None;
        }
        Some(self)
    }
}
