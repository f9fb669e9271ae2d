//! Pipelines of plain reads, which cost a server far less than a script does.
//!
//! A script would also tell the time, and find out whether the server is still a master. Here a pipeline ends with
//! commands that do both for all of its reads. That needs one server at the other end, so it is not for proxies. None of
//! the commands writes, so a server whose writes are paused still answers.

use std::collections::VecDeque;
use std::sync::Arc;

use redis::{Pipeline, Value};

use super::Link;
use crate::base::error::{ErrorKind, Result};
use crate::store::redis::protocol::reads::{Plan, Reads};
use crate::store::redis::protocol::reply;
use crate::store::redis::transport::batch::Batch;
use crate::store::redis::transport::failure;
use crate::store::redis::transport::profile::Profile;
use crate::store::redis::transport::request::{QueuedRequest, Reply};

/// The client reads the answers to so many reads while the server works on the next.
const READS_IN_A_PIPELINE: usize = 200;

/// How many requests from the front of the outbox make up so many pipelines' worth of reads. It is at least one.
pub(super) fn fitting_one_pipeline(outbox: &VecDeque<QueuedRequest>, worth: usize) -> usize {
    let mut reads = 0;
    let fits = |queued: &&QueuedRequest| {
        reads += queued.reads().map_or(0, Reads::len);
        reads <= worth * READS_IN_A_PIPELINE
    };
    outbox.iter().take_while(fits).count().max(1)
}

pub(super) fn pipeline(requests: &[QueuedRequest], server: &Profile) -> (Pipeline, Plan) {
    let mut pipeline = Pipeline::with_capacity(requests.len() + 3);
    let plan = Plan::write(requests.iter().filter_map(QueuedRequest::reads), server.cluster, &mut pipeline);
    pipeline.cmd("TIME");
    // A replica in a cluster redirects the reads themselves.
    if !server.cluster {
        pipeline.cmd("INFO").arg("replication");
    }
    (pipeline, plan)
}

/// Fails if the server has become a replica.
pub(super) fn dispatch(
    link: &Link,
    server: &mut Arc<Profile>,
    batches: Vec<Batch>,
    plan: Plan,
    mut values: Vec<Value>,
) -> Result<()> {
    let is_denial = |value: &Value| match value {
        Value::ServerError(refusal) => failure::from_server(&server.address, refusal).kind() == ErrorKind::Denied,
        _ => false,
    };
    if values.iter().any(is_denial) {
        Arc::make_mut(server).denies_plain_reads = true;
    }
    let replication = values.pop_if(|_| !server.cluster);
    let role = replication.as_ref().map_or(Some("master"), role_in);
    let time = values.pop().and_then(|time| redis::from_redis_value::<(i64, i64)>(time).ok());
    let time = time.filter(|_| role == Some("master") && !server.denies_plain_reads);

    let mut answers = plan.answers(values);
    for mut queued in batches.into_iter().flatten() {
        let count = queued.reads().map_or(0, Reads::len);
        let mut own = Vec::with_capacity(count + 1);
        own.extend(answers.by_ref().take(count).flatten());
        let reply = match time {
            Some((seconds, micros)) if own.len() == count => {
                own.push(Value::Int(seconds * 1000 + micros / 1000));
                Value::Array(own)
            }
            _ => Value::Nil,
        };
        queued.answer(Ok(Reply::new(reply, server, &link.instance)));
    }
    match role {
        Some("master") | None => Ok(()),
        Some(_) => Err(failure::replica(&server.address, ErrorKind::Unavailable)),
    }
}

/// The role that an answer to INFO names.
fn role_in(info: &Value) -> Option<&str> {
    let text = if let Value::VerbatimString { text, .. } = info { text } else { reply::text(info)? };
    text.lines().find_map(|line| line.strip_prefix("role:"))
}
