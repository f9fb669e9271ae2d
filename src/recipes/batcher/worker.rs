//! The task that runs the batches of one name, for as long as it has items.

use std::panic::AssertUnwindSafe;

use futures_util::future::FutureExt;
use tracing::Instrument;

use super::queue::OwnedQueue;
use super::{Answer, BatchError, Batcher};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::planted::is_planted;
use crate::base::telemetry::{self, TimedCall};
use crate::engine::WorkGuard;
use crate::handles::guard::Guard;

pub(super) struct Worker<Item, Output, E> {
    pub(super) batcher: Batcher<Item, Output, E>,
    pub(super) queue: OwnedQueue<Item, Answer<Output, E>>,
    pub(super) _work: WorkGuard,
}

impl<Item, Output, E> Worker<Item, Output, E> {
    pub(super) async fn run(self) {
        let Batcher { client, options, .. } = &self.batcher;
        // The lock is released after each batch, so that processes take turns, and each batch has a fence of its own.
        let serve = async {
            while !self.queue.close_if_empty() {
                let ttl = options.lock().ttl.unwrap_or(client.engine().settings.ttl);
                let lock = client.mutex(self.queue.name()).ttl(ttl);
                tokio::select! {
                    biased;
                    () = self.queue.emptied() => {}
                    guard = lock.lock() => match guard {
                        Ok(guard) => self.run_batch(guard).await,
                        Err(error) => self.queue.take(usize::MAX).into_iter().for_each(|(_, caller)| {
                            let _ = caller.send(Err(error.clone()));
                        }),
                    },
                }
            }
        };
        client.engine().gate.admit(serve).await;
    }

    async fn run_batch(&self, guard: Guard) {
        let (name, mut callers, mut timed) = (self.queue.name(), Vec::new(), None);
        // The items are taken only if the lease still lasts. Otherwise they wait for the next grant.
        let work = async |lease| {
            let items: Vec<_>;
            let max_batch = self.batcher.options.lock().max_batch.max(1);
            (items, callers) = self.queue.take(max_batch).into_iter().unzip();
            if items.is_empty() {
                return Ok(Vec::new());
            }
            let span = timed.insert(TimedCall::batch(name, items.len())).span.clone();
            span.in_scope(|| (self.batcher.work)(name.into(), items, lease)).instrument(span).await
        };
        let ended = AssertUnwindSafe(guard.supervise(work)).catch_unwind().await;
        drop(guard);
        let Some(timed) = timed else { return };

        let results = match ended {
            Ok(Ok(Ok(outputs))) if outputs.len() != callers.len() => {
                Err(in_doubt(&format!("it gave {} results for {} items", outputs.len(), callers.len())))
            }
            Ok(Ok(results)) => Ok(results.map_err(BatchError::new)),
            Ok(Err(lost)) => Err(in_doubt(&lost.to_string()).caused_by(lost)),
            Err(_) => Err(in_doubt("it panicked")),
        };
        timed.end(outcome_of(&results));
        if is_planted("results-reversed") {
            callers.reverse();
        }
        let callers = callers.into_iter();
        match results {
            Ok(Ok(outputs)) => callers.zip(outputs).for_each(|(caller, output)| drop(caller.send(Ok(Ok(output))))),
            Ok(Err(error)) => callers.for_each(|caller| drop(caller.send(Ok(Err(error.clone()))))),
            Err(error) => {
                telemetry::batch_in_doubt(name, &error);
                callers.for_each(|caller| drop(caller.send(Err(error.clone()))));
            }
        }
    }
}

fn in_doubt(why: &str) -> Error {
    Error::new(ErrorKind::OutcomeUnknown, format!("the batch may or may not have taken effect: {why}"))
}

fn outcome_of<T, E>(results: &Result<Result<T, E>>) -> &'static str {
    match results {
        Ok(Ok(_)) => "done",
        Ok(Err(_)) => "failed",
        Err(_) => "unknown",
    }
}
