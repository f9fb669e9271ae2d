//! Pipelines of plain reads, which cost a server far less than a script does.
//!
//! A script would also tell the time, and find out whether the server is still a master. Here a pipeline ends with
//! commands that do both for all of its reads. That needs one server at the other end, so it is not for proxies.

use std::sync::Arc;

use redis::{Pipeline, Value};

use super::Link;
use crate::base::error::{ErrorKind, Result};
use crate::base::limits::RESERVED;
use crate::store::redis::transport::batch::Batch;
use crate::store::redis::transport::failure;
use crate::store::redis::transport::profile::Profile;
use crate::store::redis::transport::request::{QueuedRequest, Reply, Work};

pub(super) fn pipeline(requests: &mut [QueuedRequest], server: &Profile, prefix: &str) -> Pipeline {
    let mut pipeline = Pipeline::with_capacity(requests.len() + 2);
    for queued in requests {
        if let Work::Reads { commands, sent, .. } = &mut queued.request.work {
            *sent = commands.len();
            commands.drain(..).for_each(|read| _ = pipeline.add_command(read));
        }
    }
    pipeline.cmd("TIME");
    // A replica refuses this write, which changes nothing. One in a cluster redirects the reads themselves.
    if !server.cluster {
        pipeline.cmd("DEL").arg([prefix, RESERVED, ":{0}:probe"].concat());
    }
    pipeline
}

/// Fails if the server has become a replica.
pub(super) fn dispatch(
    link: &Link,
    server: &mut Arc<Profile>,
    batches: Vec<Batch>,
    mut values: Vec<Value>,
) -> Result<()> {
    let refusals =
        values.iter().filter_map(|value| if let Value::ServerError(refusal) = value { Some(refusal) } else { None });
    let errors: Vec<_> = refusals.map(|refusal| failure::from_server(&server.address, refusal)).collect();
    let demoted = errors.iter().find(|error| error.from_replica).cloned();
    if errors.iter().any(|error| error.kind() == ErrorKind::Denied) {
        Arc::make_mut(server).denies_plain_reads = true;
    }
    values.pop_if(|_| !server.cluster);
    let time = values.pop().and_then(|time| redis::from_redis_value::<(i64, i64)>(time).ok());
    let time = time.filter(|_| demoted.is_none() && !server.denies_plain_reads);
    let mut values = values.into_iter();
    for mut queued in batches.into_iter().flatten() {
        let count = if let Work::Reads { sent, .. } = queued.request.work { sent } else { 0 };
        let answers = |(seconds, micros)| {
            values.by_ref().take(count).chain([Value::Int(seconds * 1000 + micros / 1000)]).collect()
        };
        queued.answer(Ok(Reply::new(Value::Array(time.map(answers).unwrap_or_default()), server, &link.instance)));
    }
    demoted.map_or(Ok(()), Err)
}
