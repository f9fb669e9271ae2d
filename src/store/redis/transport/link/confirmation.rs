//! Holds replies back until the master's replicas have confirmed their writes.
//!
//! WAIT confirms all that was written on its connection, so one at the end of a pipeline serves every request in it, and
//! a later one serves them too. While a replica stalls, the requests on the connection count as a backlog that moves, so
//! that their callers wait. That ends when the replica is back, when the [witnesses] consent to going on without it, or
//! after [`MAX_STALL`].

use std::sync::Arc;
use std::time::Duration;

use redis::Value;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::Link;
use crate::base::error::{Error, Result};
use crate::base::telemetry;
use crate::store::redis::protocol::reply;
use crate::store::redis::transport::failure;
use crate::store::redis::transport::knowledge::witnesses;
use crate::store::redis::transport::profile::Profile;
use crate::store::redis::transport::request::QueuedRequest;
use crate::store::replicas::PATIENCE;

/// After so long a stall counts as an outage, and requests fail by their deadlines.
const MAX_STALL: Duration = Duration::from_secs(6);

/// The requests on one connection that have run, and do not count yet.
#[derive(Default)]
pub(super) struct Unconfirmed {
    replies: Vec<(QueuedRequest, Value)>,
    stall: Option<Stall>,
}

struct Stall {
    /// When the first WAIT that fell short was sent.
    began: Instant,
    /// When a WAIT last fell short.
    last_seen: Instant,
    /// It ends when the witnesses consent.
    consent: JoinSet<()>,
}

/// The answer to a WAIT, and when that was sent.
pub(super) type Waited = (Value, Instant);

impl Unconfirmed {
    pub(super) fn is_empty(&self) -> bool {
        self.replies.is_empty()
    }

    pub(super) fn push(&mut self, mut queued: QueuedRequest, value: Value) {
        queued.has_run = true;
        self.replies.push((queued, value));
    }

    /// Gives up the requests, which are to be sent again on another connection.
    pub(super) fn take(&mut self) -> impl DoubleEndedIterator<Item = QueuedRequest> + use<> {
        std::mem::take(&mut self.replies).into_iter().map(|(queued, _)| queued)
    }

    pub(super) fn fail(&mut self, mut error: Error) {
        error.is_unconfirmed = true;
        self.take().for_each(|mut queued| queued.answer(Err(error.clone())));
    }

    /// Whether callers are to go on waiting, past their deadlines.
    pub(super) fn is_patient(&self, now: Instant) -> bool {
        !self.is_empty() && self.stall.as_ref().is_some_and(|stall| now < stall.began + MAX_STALL)
    }

    /// Answers what can be answered after a pipeline. Fails if the connection should be given up.
    pub(super) fn settle(&mut self, link: &Link, server: &Arc<Profile>, waited: Option<Waited>) -> Result<()> {
        let settings = &link.transport.settings;
        let confirming = match &waited {
            None if self.is_empty() => return Ok(()),
            None => 0,
            Some((Value::Int(count), _)) => u32::try_from(*count).unwrap_or(0),
            Some((Value::ServerError(error), _)) if failure::lacks_wait(error) && settings.min_replicas <= Some(0) => {
                server.run.note_lack_of_wait();
                0
            }
            Some((refusal, _)) => return self.refuse(link, server, refusal),
        };
        // A stall that nobody has waited on for a while may have ended meanwhile, and its consent says nothing of the present.
        self.stall.take_if(|stall| stall.last_seen + PATIENCE < Instant::now());
        if self.stall.as_mut().is_some_and(|stall| waited.is_some() && stall.consent.try_join_next().is_some())
            && confirming < server.run.replicas_needed(settings)
        {
            telemetry::replica_given_up(&server.address, confirming);
            server.run.go_on_with(confirming);
        }
        let needed = server.run.replicas_needed(settings);
        if confirming >= needed {
            self.stall = None;
            for (mut queued, value) in std::mem::take(&mut self.replies) {
                queued.succeed(value, server, &link.instance);
            }
            return Ok(());
        }
        let Some((_, sent)) = waited else {
            return Ok(());
        };
        let address = &server.address;
        if settings.min_replicas.is_some() {
            self.fail(Error::unavailable(format!(
                "only {confirming} of the {needed} replicas that min_replicas asks for confirmed the write to Redis at {address}"
            )));
            return Ok(());
        }
        let error = Error::unavailable(format!(
            "only {confirming} of the {needed} replicas of Redis at {address} confirmed the write, and a failover may be under way"
        ));
        self.go_on_waiting(link, server, sent, error)
    }

    fn refuse(&mut self, link: &Link, server: &Profile, refusal: &Value) -> Result<()> {
        let error = match refusal {
            Value::ServerError(error) => failure::from_server(&server.address, error),
            other => reply::unexpected(other),
        };
        self.fail(Error::new(error.kind(), format!("WAIT did not confirm the write: {error}")));
        link.transport.check_topology();
        if error.from_replica { Err(error) } else { Ok(()) }
    }

    fn go_on_waiting(&mut self, link: &Link, server: &Arc<Profile>, sent: Instant, mut error: Error) -> Result<()> {
        let now = Instant::now();
        let stall = self.stall.get_or_insert_with(|| {
            let consent =
                witnesses::consent(link.transport.clone(), link.endpoint.clone(), server.clone(), now, sent + PATIENCE);
            Stall { began: sent, last_seen: now, consent: JoinSet::from_iter([consent]) }
        });
        stall.last_seen = now;
        link.transport.check_topology();
        if self.replies.iter().any(|(queued, _)| link.has_moved(queued)) {
            return Err(error);
        }
        let is_patient = self.is_patient(now);
        // The next WAIT must be over before a caller gives up, or that would not be told why.
        let too_late = now + link.replica_wait();
        error.is_unconfirmed = true;
        self.replies.retain_mut(|(queued, _)| {
            if is_patient {
                queued.extend_deadline(now, &link.transport.settings);
            } else if queued.deadline <= too_late {
                queued.answer(Err(error.clone()));
            }
            !queued.is_answered()
        });
        Ok(())
    }
}
