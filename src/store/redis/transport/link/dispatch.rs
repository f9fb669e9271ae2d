//! Acts on what Redis answered: gives each request its reply, or sends it again.

use std::sync::Arc;

use redis::{ServerError, Value};

use super::session::InFlight;
use super::{Link, reads};
use crate::base::error::{Error, Result};
use crate::store::redis::protocol::batch;
use crate::store::redis::protocol::reply;
use crate::store::redis::transport::batch::{Batch, identifies};
use crate::store::redis::transport::failure;
use crate::store::redis::transport::profile::Profile;
use crate::store::redis::transport::request::{Lane, QueuedRequest, Reply};

/// Fails if the connection should be given up.
pub(super) fn pipeline(
    link: &mut Link,
    server: &mut Arc<Profile>,
    sent: InFlight,
    mut values: Vec<Value>,
) -> Result<()> {
    let unconfirmed = match link.lane {
        Lane::Confirmed => confirmation(link, server, values.pop().unwrap_or_default()).err(),
        Lane::Reads => return reads::dispatch(link, server, sent.batches, values),
        Lane::Locks | Lane::Bulk => None,
    };
    let mut dispatch = Dispatch { link, server, unconfirmed, again: Vec::new(), demoted: None };
    let mut values = values.into_iter();
    for batch in sent.batches {
        let value = values.nth(usize::from(batch[0].asking)).unwrap_or_default();
        dispatch.batch(batch, value);
    }
    let Dispatch { link, again, demoted, .. } = dispatch;
    again.into_iter().rev().for_each(|queued| link.outbox.push_front(queued));
    demoted.map_or(Ok(()), Err)
}

fn confirmation(link: &Link, server: &Profile, answer: Value) -> Result<()> {
    let wanted = link.transport.settings.min_replicas;
    match answer {
        Value::Int(replicas) if replicas >= i64::from(wanted) => Ok(()),
        Value::Int(replicas) => Err(Error::unavailable(format!(
            "only {replicas} of the {wanted} replicas that min_replicas asks for confirmed the write to Redis at {}",
            server.address
        ))),
        Value::ServerError(error) => {
            let error = failure::from_server(&server.address, &error);
            Err(Error::new(error.kind(), format!("min_replicas needs WAIT, but {error}")))
        }
        other => Err(reply::unexpected(&other)),
    }
}

struct Dispatch<'a> {
    link: &'a mut Link,
    server: &'a mut Arc<Profile>,
    unconfirmed: Option<Error>,
    /// To be sent here again. None of them ran.
    again: Vec<QueuedRequest>,
    demoted: Option<Error>,
}

impl Dispatch<'_> {
    fn batch(&mut self, batch: Batch, value: Value) {
        match value {
            Value::ServerError(error) => self.refused(batch, &error),
            value if batch[0].is_step() => self.steps(batch, value),
            value => batch.into_iter().zip([value]).for_each(|(queued, value)| self.succeed(queued, value)),
        }
    }

    fn steps(&mut self, batch: Batch, value: Value) {
        let values = match batch::split(value, batch.len() + usize::from(identifies(&batch))) {
            Ok(values) => values,
            Err(value) => return self.fail(batch, reply::unexpected(&value)),
        };
        if let Some(identity) = values.get(batch.len()) {
            let (run_id, uptime) = reply::identity(identity).unzip();
            self.link.instance.update(run_id, uptime);
        }
        batch.into_iter().zip(values).for_each(|(queued, value)| self.step(queued, value));
    }

    fn step(&mut self, mut queued: QueuedRequest, value: Value) {
        match reply::step_error(&value) {
            Some(text) => {
                // While a slot moves, a step that has deleted a key fails when it next reads that key.
                queued.may_have_run |= text.contains(failure::KEY_HAS_MOVED);
                self.fail([queued], failure::from_text(&self.server.address, &text));
            }
            None => self.succeed(queued, value),
        }
    }

    fn refused(&mut self, mut batch: Batch, refusal: &ServerError) {
        let error = failure::from_server(&self.server.address, refusal);
        let shared = batch.len() > 1;
        let repeated = |batch: Batch| batch.into_iter().filter_map(|queued| queued.repeat(|| error.clone()));
        match refusal.code() {
            "NOSCRIPT" => self.again.extend(repeated(batch).map(|mut queued| {
                queued.with_source = true;
                queued
            })),
            code @ ("MOVED" | "ASK") => {
                let to = refusal.details().unwrap_or_default();
                repeated(batch)
                    .for_each(|queued| self.link.transport.redirect(queued, &self.link.endpoint, to, code == "ASK"));
            }
            // One step's keys may be the cause, and must not fail its neighbours.
            code @ ("CROSSSLOT" | "TRYAGAIN" | "NOPERM") if shared => {
                if code == "CROSSSLOT" {
                    Arc::make_mut(self.server).single = false;
                }
                self.again.extend(repeated(batch).map(|mut queued| {
                    queued.request.alone = true;
                    queued
                }));
            }
            _ => {
                if failure::leaves_doubt(refusal) {
                    batch.iter_mut().for_each(|queued| queued.may_have_run = true);
                }
                self.fail(batch, error);
            }
        }
    }

    fn succeed(&self, mut queued: QueuedRequest, value: Value) {
        let (resent, unconfirmed) = (queued.may_have_run, self.unconfirmed.clone().map(Box::new));
        let reply = Reply::new(value, self.server, &self.link.instance);
        queued.answer(Ok(Reply { resent, unconfirmed, left_backlog: queued.left_backlog, ..reply }));
    }

    fn fail(&mut self, requests: impl IntoIterator<Item = QueuedRequest>, error: Error) {
        requests.into_iter().for_each(|mut queued| queued.answer(Err(error.clone())));
        if error.is_transient() {
            self.link.transport.check_topology();
        }
        if error.from_replica {
            self.demoted = Some(error);
        }
    }
}
