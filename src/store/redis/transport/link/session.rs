//! Sends and receives on one connection, for as long as it works.
//!
//! Silence can mean a dead connection or a busy server. So a silent connection is kept while its replacement is dialled,
//! and whichever answers first is used. To drop it at once would put a renewal at the back of a busy server's queue.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use redis::aio::MultiplexedConnection;
use redis::{Pipeline, Value};
use tokio::time::{Instant, sleep, sleep_until};

use super::admission::{Admission, Decision, Load};
use super::confirmation::Unconfirmed;
use super::pipeline::{self, Change, Extras};
use super::replies::{Replies, is_closed};
use super::{Link, TICK, dispatch, reads};
use crate::base::error::Error;
use crate::store::redis::protocol::reads::Plan;
use crate::store::redis::protocol::server::MemoryPolicy;
use crate::store::redis::transport::batch::{self, Batch};
use crate::store::redis::transport::byte_count::ByteCount;
use crate::store::redis::transport::dial::{MAX_IN_FLIGHT, Source};
use crate::store::redis::transport::profile::Profile;
use crate::store::redis::transport::request::{Lane, QueuedRequest, Reply, Work};
use crate::store::redis::transport::{failure, knowledge};

/// A pool's connection has a queue of unknown depth, and pipelines that wait for room there could be reordered.
/// Of two, only one can be waiting.
const MAX_IN_FLIGHT_ON_A_POOL: usize = 2;
/// One batch, so that its callers can go on while the server works on the next.
const MAX_REQUESTS_IN_A_PIPELINE: usize = batch::MAX_COST / 2;
/// The room that the outbox keeps when all is answered. It needs no more unless the server is far away or slow.
const IDLE_OUTBOX_CAPACITY: usize = 256;
/// A round trip that is short beside the server's work on a pipeline or two.
const NEAR: Duration = Duration::from_micros(400);

/// A connection that has been idle for longer is checked before it is used.
const PAUSE: Duration = Duration::from_millis(1);

/// A connection keeps buffers as large as the most that it has carried at once. So one that has carried a request of this
/// size is closed, at its first idle moment from [`RETIRE_AFTER`] on.
const LARGE_REQUEST: usize = 1 << 20;
/// The same goes for a pipeline with so many bytes of scripts that are sent in full, which is more than any one script.
const MANY_SCRIPTS: usize = 96 << 10;
const RETIRE_AFTER: Duration = Duration::from_millis(500);
/// A reply that takes longer than this while bytes arrive shows a slow link.
const SLOW_REPLY: Duration = Duration::from_millis(40);

/// Why a session is over.
pub(super) enum Ended {
    Broken(Error),
    /// The connection is closed to free its buffers.
    Retired,
    /// The router has let go of the node.
    Unused,
}

/// One pipeline that has been sent.
struct InFlight {
    batches: Vec<Batch>,
    extras: Extras,
    /// It is empty unless the pipeline is of plain reads.
    plan: Plan,
    sent: Instant,
    load: Load,
}

/// A survey that goes by itself, because what is known of the server is not good enough for the scripts that wait.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Look {
    None,
    Sent,
    Answered,
}

struct Session<'a> {
    link: &'a mut Link,
    server: Arc<Profile>,
    admission: Admission,
    in_flight: VecDeque<InFlight>,
    unconfirmed: Unconfirmed,
    look: Look,
    last_heard: Instant,
    /// The lock script has been sent in full on this connection.
    script_sent: bool,
    /// How many requests were in the last pipeline that was answered.
    last_answered: usize,
    quickest_trip: Duration,
    /// A pipeline has been answered since the load was last counted.
    has_freed_room: bool,
    received: ByteCount,
    retire_at: Option<Instant>,
}

pub(super) async fn serve(
    link: &mut Link,
    connection: MultiplexedConnection,
    received: ByteCount,
    server: Arc<Profile>,
) -> Ended {
    let mut redial = link.redial.clone();
    let max_in_flight =
        if matches!(link.endpoint.source, Source::Pool(_)) { MAX_IN_FLIGHT_ON_A_POOL } else { MAX_IN_FLIGHT };
    let mut session = Session {
        admission: Admission::new(link.transport.clone(), link.endpoint.clone()),
        link,
        server,
        in_flight: VecDeque::new(),
        unconfirmed: Unconfirmed::default(),
        look: Look::None,
        last_heard: Instant::now(),
        script_sent: false,
        last_answered: 0,
        quickest_trip: Duration::MAX,
        has_freed_room: false,
        received,
        retire_at: None,
    };
    session.admit_outbox();
    let mut replies = Replies::default();
    let mut arrivals = Vec::new();
    let mut open = true;
    let (tick, redialled) = (sleep(TICK), redial.changed());
    tokio::pin!(tick, redialled);

    let error = loop {
        session.refill();
        if session.is_about_to_end_a_pause() && is_closed(&connection) {
            break Error::unavailable("the connection was closed while it was idle");
        }
        // Whatever arrives during one WAIT shares the next.
        while session.in_flight.len() < max_in_flight
            && !session.is_behind_a_wait()
            && session.look != Look::Sent
            && (!session.link.outbox.is_empty() || !session.unconfirmed.is_empty())
            && session.link.dials.is_empty()
            && !session.may_fill_up()
            && let Some(pipeline) = session.flush(max_in_flight)
        {
            replies.send(connection.clone(), pipeline);
        }
        // What was let through may all have been answered here, and then no reply would let the rest through.
        if session.in_flight.is_empty() && session.admission.has_waiting() {
            continue;
        }
        if !open && session.in_flight.is_empty() {
            return Ended::Unused;
        }
        if session.in_flight.is_empty() {
            session.link.outbox.shrink_to(IDLE_OUTBOX_CAPACITY);
        }
        let retire_at = session.retire_at.filter(|_| session.in_flight.is_empty() && session.unconfirmed.is_empty());
        let verdict = tokio::select! {
            biased;
            reply = replies.next() => match reply {
                Ok(values) => session.on_reply(values).await,
                Err(error) => Err(failure::from_client(&session.server.address, error)),
            },
            _ = &mut redialled => Err(Error::unavailable("the master has changed")),
            dialled = session.link.dials.first() => {
                session.link.replacement = Some(dialled);
                Err(session.link.silence())
            }
            () = &mut tick, if !session.in_flight.is_empty() => {
                tick.as_mut().reset(Instant::now() + TICK);
                session.check_time()
            }
            count = session.link.incoming.recv_many(&mut arrivals, MAX_REQUESTS_IN_A_PIPELINE), if open => {
                open = count > 0;
                arrivals.drain(..).for_each(|queued| session.admit(*queued));
                session.gather().await;
                Ok(())
            }
            Some(()) = async { OptionFuture::from(retire_at.map(sleep_until)).await } => return Ended::Retired,
        };
        if let Err(error) = verdict {
            break error;
        }
    };
    session.requeue(&error);
    Ended::Broken(error)
}

impl Session<'_> {
    fn admit(&mut self, queued: QueuedRequest) {
        match self.admission.admit(queued) {
            Decision::Now(queued) => self.link.outbox.push_back(queued),
            Decision::Later => {}
            Decision::Needless(mut release) => {
                release.answer(Ok(Reply::new(Value::BulkString("gone".into()), &self.server, &self.link.instance)));
            }
        }
    }

    /// Requests that came while there was no working connection have not been bounded, nor put in order of rank.
    fn admit_outbox(&mut self) {
        let mut unsent = std::mem::take(&mut self.link.outbox);
        unsent.extend(self.admission.drain());
        self.count_load();
        unsent.into_iter().for_each(|queued| self.admit(queued));
    }

    fn count_load(&mut self) {
        let sent = self.in_flight.iter().map(|pipeline| pipeline.load);
        self.admission.set_load(sent.fold(Load::of(&self.link.outbox), Load::plus));
    }

    fn refill(&mut self) {
        if std::mem::take(&mut self.has_freed_room) || self.in_flight.is_empty() {
            self.count_load();
        }
        self.admission.refill(|queued| self.link.outbox.push_back(queued));
    }

    /// A request that is handed to a closed connection fails in the same way as one whose reply was lost.
    /// Checking first keeps it from being counted as one that may have run.
    fn is_about_to_end_a_pause(&self) -> bool {
        self.in_flight.is_empty() && !self.link.outbox.is_empty() && self.last_heard.elapsed() > PAUSE
    }

    fn is_behind_a_wait(&self) -> bool {
        self.in_flight.back().is_some_and(|pipeline| pipeline.extras.waits)
    }

    /// In a crowd, lets the tasks that are ready to run add their requests.
    async fn gather(&mut self) {
        // Two requests may be one task's: a release by drop, and its next request.
        if !self.in_flight.is_empty() || self.last_answered > 2 {
            tokio::task::yield_now().await;
            while let Ok(queued) = self.link.incoming.try_recv() {
                self.admit(*queued);
            }
        }
    }

    /// A request to a near server that has work in hand would only wait there. Here it can
    /// share a call with those that follow, until the batch is full or a pipeline is answered or is late.
    fn may_fill_up(&self) -> bool {
        // One for the server to work on and one to follow it, or only the first where each takes the server longer.
        let is_a_recipe_step =
            |queued: &QueuedRequest| queued.call().is_some_and(|call| call.is_step() && !call.is_on_a_lock());
        let is_bulk = self.link.lane == Lane::Bulk;
        let enough = if is_bulk || self.link.outbox.iter().all(is_a_recipe_step) { 1 } else { 2 };
        self.quickest_trip < NEAR
            && self.in_flight.len() >= enough
            && self.link.outbox.len() < if is_bulk { batch::MAX_COST } else { MAX_REQUESTS_IN_A_PIPELINE }
            && self.in_flight.front().is_some_and(|oldest| oldest.sent.elapsed() < TICK / 4)
    }

    /// Moves the front of the outbox into a new pipeline. Where few may be in flight, each takes more requests.
    fn flush(&mut self, max_in_flight: usize) -> Option<Pipeline> {
        let (now, transport) = (Instant::now(), &self.link.transport);
        let allows_eviction = transport.settings.allow_eviction;
        let is_for_reads = self.link.lane == Lane::Reads;
        let in_flight =
            if is_for_reads || self.server.run.replicas_needed(&transport.settings) == 0 { max_in_flight } else { 1 };
        let in_one = if self.link.lane == Lane::Bulk { batch::MAX_COST } else { MAX_REQUESTS_IN_A_PIPELINE };
        let max_requests = MAX_IN_FLIGHT / in_flight * in_one;
        let (pipeline, batches, extras, plan) = if is_for_reads {
            let count = reads::fitting_one_pipeline(&self.link.outbox, MAX_IN_FLIGHT / in_flight);
            let batches = self.next_batches(max_requests.min(count), false);
            let (pipeline, plan) = reads::pipeline(batches.first()?, &self.server);
            (pipeline, batches, Extras::default(), plan)
        } else {
            let rules = self.server.run.rules(now);
            // A cluster's replica may have been promoted, and its grace must begin before it runs a script.
            let looks_first = (rules.is_outdated || self.server.is_replica)
                && self.look == Look::None
                && self.link.outbox.iter().any(|queued| queued.call().is_some());
            self.look = if looks_first { Look::Sent } else { Look::None };
            let keeps_nothing = rules.memory == MemoryPolicy::Forgets && !allows_eviction;
            let batches = if looks_first { Vec::new() } else { self.next_batches(max_requests, keeps_nothing) };
            let has_unconfirmed = !self.unconfirmed.is_empty();
            let (pipeline, extras) =
                pipeline::build(self.link, &self.server, rules, &batches, &mut self.script_sent, has_unconfirmed);
            (pipeline, batches, extras, Plan::default())
        };
        if pipeline.is_empty() {
            return None;
        }
        let has_a_large_request =
            self.link.lane == Lane::Bulk && batches.iter().flatten().any(|queued| queued.bytes() >= LARGE_REQUEST);
        if has_a_large_request || extras.script_bytes >= MANY_SCRIPTS {
            self.retire_at = Some(now + RETIRE_AFTER);
        }
        let load = Load::of(batches.iter().flatten());
        self.in_flight.push_back(InFlight { batches, extras, plan, sent: now, load });
        Some(pipeline)
    }

    /// Takes requests from the outbox until it has some that must be sent. It answers the others.
    fn next_batches(&mut self, max_requests: usize, keeps_nothing: bool) -> Vec<Batch> {
        let mut batches = Vec::new();
        while batches.is_empty() && !self.link.outbox.is_empty() {
            let count = self.link.outbox.len().min(max_requests);
            let requests = self.link.outbox.drain(..count).filter_map(|mut queued| {
                let is_for_here = match queued.request.work {
                    Work::Connect => true,
                    Work::Reads(_) => !self.server.takes_plain_reads(),
                    Work::Script(_) | Work::Command(_) => false,
                };
                if is_for_here {
                    queued.answer(Ok(Reply::new(Value::Nil, &self.server, &self.link.instance)));
                } else if keeps_nothing && queued.request.must_be_kept {
                    queued.answer(Err(knowledge::cannot_keep(&self.server.address)));
                }
                (!queued.is_answered()).then_some(queued)
            });
            batches = match self.link.lane {
                Lane::Reads => Vec::from_iter(Some(requests.collect()).filter(|all: &Batch| !all.is_empty())),
                _ => batch::pack(requests, &self.server),
            };
        }
        batches
    }

    /// Acts on the answers to one pipeline. Fails if the connection should be given up.
    fn dispatch(&mut self, sent: InFlight, mut values: Vec<Value>, now: Instant) -> Result<(), Error> {
        let InFlight { batches, extras, plan, sent, .. } = sent;
        if batches.iter().flatten().any(|queued| !queued.request.is_background) {
            self.link.transport.activity.note_reply(now);
        }
        if self.link.lane == Lane::Reads {
            return reads::dispatch(self.link, &mut self.server, batches, plan, values);
        }
        let waited = values.pop_if(|_| extras.waits).map(|answer| (answer, sent));
        let surveyed = match extras.surveys.min(values.len()) {
            0 => Ok(()),
            count => pipeline::note_surveys(self.link, &self.server, values.drain(..count).as_slice()),
        };
        let is_in_doubt =
            extras.waits || surveyed.is_err() || self.server.run.replicas_needed(&self.link.transport.settings) > 0;
        let unconfirmed = is_in_doubt.then_some(&mut self.unconfirmed);
        let dispatched = dispatch::pipeline(self.link, &mut self.server, batches, values, unconfirmed);
        if let Err(Change { why, voids_writes: true }) = &surveyed {
            self.unconfirmed.fail(why.clone());
        }
        let settled = self.unconfirmed.settle(self.link, &self.server, waited);
        if self.unconfirmed.is_patient(now) {
            let Link { outbox, transport, endpoint, .. } = &mut *self.link;
            outbox.iter_mut().for_each(|queued| queued.extend_deadline(now, &transport.settings));
            *endpoint.backlog_moved.lock() = Some(now);
        }
        surveyed.map_err(|change| change.why).and(dispatched).and(settled)
    }

    async fn on_reply(&mut self, values: Vec<Value>) -> Result<(), Error> {
        let Some(pipeline) = self.in_flight.pop_front() else {
            return Ok(());
        };
        if self.look == Look::Sent && self.in_flight.is_empty() {
            self.look = Look::Answered;
        }
        let now = Instant::now();
        if !self.link.dials.is_empty() {
            self.link.dials.clear();
            self.admit_outbox();
        }
        // The time of a WAIT says nothing of the network.
        if !pipeline.extras.waits {
            self.link.round_trip = now - pipeline.sent.max(self.last_heard);
        }
        self.quickest_trip = self.quickest_trip.min(now - pipeline.sent);
        (self.last_heard, self.has_freed_room) = (now, true);
        self.admission.note_answer(now, self.quickest_trip);
        self.last_answered = pipeline.batches.iter().map(Vec::len).sum();
        self.dispatch(pipeline, values, now)?;
        // What these callers ask next goes out before the next pipeline is answered. Otherwise all pipelines
        // would soon travel together, and the client and the server would work only in turn.
        self.gather().await;
        Ok(())
    }

    /// A large reply on a slow link is no silence. While its bytes arrive, all requests on the connection get their whole
    /// time again.
    fn allow_for_arriving_bytes(&mut self, now: Instant, oldest: Instant) {
        if !self.received.has_grown() || now - oldest < SLOW_REPLY {
            return;
        }
        self.last_heard = now;
        self.admission.note_answer(now, self.quickest_trip);
        let Link { outbox, transport, endpoint, .. } = &mut *self.link;
        let sent = self.in_flight.iter_mut().flat_map(|pipeline| &mut pipeline.batches).flatten();
        sent.chain(outbox).for_each(|queued| queued.extend_deadline(now, &transport.settings));
        *endpoint.backlog_moved.lock() = Some(now);
    }

    /// Fails overdue requests, and dials a replacement for a connection that has been silent too long.
    fn check_time(&mut self) -> Result<(), Error> {
        let now = Instant::now();
        let oldest = self.in_flight.front().map_or(now, |pipeline| pipeline.sent);
        self.allow_for_arriving_bytes(now, oldest);
        let silent_for = now - oldest.max(self.last_heard);
        // A pipeline may have only a survey or a WAIT.
        let has_requests = self.in_flight.iter().any(|pipeline| !pipeline.batches.is_empty());
        let mut silence_limit =
            if has_requests { Duration::MAX } else { self.link.transport.settings.request_timeout / 2 };
        let mut overdue = None;

        let mut outbox = std::mem::take(&mut self.link.outbox);
        let sent = self.in_flight.iter_mut().flat_map(|pipeline| &mut pipeline.batches).flatten();
        for queued in sent {
            silence_limit = silence_limit.min(self.link.silence_limit(queued));
            queued.may_have_run |= queued.deadline <= now;
            if queued.deadline <= now {
                queued.answer(Err(overdue.get_or_insert_with(|| self.link.silence()).clone()));
            }
        }
        while let Some(queued) = outbox.front_mut().filter(|queued| queued.deadline <= now) {
            queued.answer(Err(overdue.get_or_insert_with(|| self.link.silence()).clone()));
            outbox.pop_front();
        }
        self.link.outbox = outbox;
        let waiting = if self.is_behind_a_wait() { self.link.replica_wait() } else { Duration::ZERO };
        if silent_for.saturating_sub(waiting) <= silence_limit {
            return Ok(());
        }
        let link = &mut *self.link;
        // Their deadlines apply again, since the server is not answering others.
        link.outbox.extend(self.admission.drain());
        link.dials.add_if_due(&link.transport, &link.endpoint, link.lane, Some(silence_limit));
        link.transport.check_topology();
        let mut sent = self.in_flight.iter().flat_map(|pipeline| &pipeline.batches).flatten();
        if sent.any(|queued| link.has_moved(queued)) { Err(link.silence()) } else { Ok(()) }
    }

    /// Puts what is unanswered back at the front of the outbox.
    ///
    /// A server hangs up on a request that is too large for it, which is then the oldest unanswered one. Only that
    /// is charged a repeat, so that it fails without those behind it.
    fn requeue(mut self, why: &Error) {
        self.link.outbox.extend(self.admission.drain());
        let batches: Vec<Batch> = self.in_flight.into_iter().flat_map(|pipeline| pipeline.batches).collect();
        for (position, batch) in batches.into_iter().enumerate().rev() {
            for mut queued in batch.into_iter().rev() {
                queued.may_have_run = true;
                let again = if position == 0 { queued.repeat(|| why.clone()) } else { queued.requeue(|| why.clone()) };
                again.into_iter().for_each(|queued| self.link.outbox.push_front(queued));
            }
        }
        for mut queued in self.unconfirmed.take().rev() {
            queued.may_have_run = true;
            queued.requeue(|| why.clone()).into_iter().for_each(|queued| self.link.outbox.push_front(queued));
        }
    }
}
