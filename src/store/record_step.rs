//! Steps that a recipe defines for itself, each with a form for Redis and a form for memory.

use super::memory::{Connection, Server};
use super::redis::Redis;
use super::{Pending, RecordKey, ServerId};
use crate::base::error::Result;

/// One atomic step on a record and its lock. It must be safe to repeat, and both forms must give the same answers.
pub(crate) trait RecordStep {
    type Reply: Send + 'static;

    fn on_redis(&self, redis: &Redis, key: &RecordKey) -> Pending<Self::Reply>;

    fn in_memory(&self, server: &mut Server, key: &RecordKey) -> Result<Self::Reply>;
}

/// Where a store keeps the recipes' records. Each write counts only once the master's replicas have it.
#[derive(Clone, Copy)]
pub(crate) enum RecordStore<'a> {
    Redis(&'a Redis),
    Memory(&'a Connection),
}

impl RecordStore<'_> {
    pub(crate) fn run<Step: RecordStep>(self, key: &RecordKey, step: &Step) -> Pending<Step::Reply> {
        match self {
            Self::Redis(redis) => step.on_redis(redis, key),
            Self::Memory(connection) => connection.run(|server| step.in_memory(server, key)),
        }
    }

    pub(crate) fn server_of(self, key: &RecordKey) -> ServerId {
        match self {
            Self::Redis(redis) => redis.server_of(key),
            Self::Memory(_) => ServerId::default(),
        }
    }
}
