//! Acts on what Redis answered: gives each request its reply, or sends it again.

use std::sync::Arc;

use redis::{ServerError, Value};

use super::Link;
use super::confirmation::Unconfirmed;
use crate::base::error::{Error, Result};
use crate::store::redis::protocol::batch;
use crate::store::redis::protocol::reply;
use crate::store::redis::transport::batch::{Batch, identifies};
use crate::store::redis::transport::failure;
use crate::store::redis::transport::profile::Profile;
use crate::store::redis::transport::request::QueuedRequest;

/// Without `unconfirmed`, every write counts at once. Fails if the connection should be given up.
pub(super) fn pipeline(
    link: &mut Link,
    server: &mut Arc<Profile>,
    batches: Vec<Batch>,
    values: Vec<Value>,
    unconfirmed: Option<&mut Unconfirmed>,
) -> Result<()> {
    let mut dispatch = Dispatch { link, server, unconfirmed, again: Vec::new(), demoted: None };
    let mut values = values.into_iter();
    for batch in batches {
        let value = values.nth(usize::from(batch[0].asking)).unwrap_or_default();
        dispatch.batch(batch, value);
    }
    let Dispatch { link, again, demoted, .. } = dispatch;
    again.into_iter().rev().for_each(|queued| link.outbox.push_front(queued));
    demoted.map_or(Ok(()), Err)
}

struct Dispatch<'a> {
    link: &'a mut Link,
    server: &'a mut Arc<Profile>,
    unconfirmed: Option<&'a mut Unconfirmed>,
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
                queued.script_misses = queued.script_misses.saturating_add(1);
                queued
            })),
            code @ ("MOVED" | "ASK") => {
                let to = refusal.details().unwrap_or_default();
                repeated(batch)
                    .for_each(|queued| self.link.transport.redirect(queued, &self.link.endpoint, to, code == "ASK"));
            }
            // One step's keys may be the cause, and must not fail its neighbours.
            code @ ("CROSSSLOT" | "TRYAGAIN" | "NOPERM") if shared || code == "CROSSSLOT" && self.server.single => {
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

    fn succeed(&mut self, mut queued: QueuedRequest, value: Value) {
        match &mut self.unconfirmed {
            Some(unconfirmed) if queued.request.needs_replicas.is_some_and(|needs_replicas| needs_replicas(&value)) => {
                unconfirmed.push(queued, value);
            }
            _ => queued.succeed(value, self.server, &self.link.instance),
        }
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
