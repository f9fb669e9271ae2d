//! Steps that a recipe defines for itself, each with a form for Redis and a form for memory.

use super::memory::{Connection, Server};
use super::redis::Redis;
use super::{Pending, RecordKey, RecordStore};
use crate::base::error::Result;

/// One atomic step on a record and its lock. It must be safe to repeat, and both forms must give the same answers.
pub(crate) trait RecordStep {
    type Reply: Send + 'static;

    fn on_redis(&self, redis: &Redis, key: &RecordKey) -> Pending<Self::Reply>;

    fn in_memory(&self, server: &mut Server, key: &RecordKey) -> Result<Self::Reply>;
}

/// What a [`RecordStore`] keeps its records in.
pub(crate) enum Backend<'a> {
    Redis(&'a Redis),
    Memory(&'a Connection),
}

impl dyn RecordStore + '_ {
    pub(crate) fn run<Step: RecordStep>(&self, key: &RecordKey, step: &Step) -> Pending<Step::Reply> {
        match self.backend() {
            Backend::Redis(redis) => step.on_redis(redis, key),
            Backend::Memory(connection) => connection.run(|server| step.in_memory(server, key)),
        }
    }
}
