//! Packs requests that are ready together into as few commands as is safe.
//!
//! Different names share a script call only on a server proven to be a single
//! Redis, or within one slot of a cluster. A proxy would send the whole call to
//! its first key's shard, and so hand out the same lock on two shards.

use redis::{Cmd, RedisWrite};

use super::profile::Profile;
use super::request::{QueuedRequest, Work};
use crate::base::planted::is_planted;
use crate::store::redis::protocol::batch::{self as steps, Delivery};
use crate::store::redis::protocol::call::Call;
use crate::store::redis::protocol::server::ServerTerms;

/// The most that the steps of one call may [cost](Call::cost), which is about a millisecond of the server's time.
pub(super) const MAX_COST: usize = 64;

/// The requests of one command.
pub(super) type Batch = Vec<QueuedRequest>;

/// Requests for one script on one lock stay in order.
pub(super) fn pack(requests: impl Iterator<Item = QueuedRequest>, server: &Profile) -> Vec<Batch> {
    // Each has the cost that it still has room for.
    let mut batches: Vec<(Batch, usize)> = Vec::new();
    for queued in requests {
        let Some(step) = queued.call().filter(|call| call.is_step()) else {
            batches.push((vec![queued], 0));
            continue;
        };
        let cost = if queued.request.alone { MAX_COST } else { step.cost().min(MAX_COST) };
        let takes_any_names = server.single || !server.cluster && is_planted("names-batched-behind-a-proxy");
        let is_peer = |other: &Call| {
            step.may_share_a_call(other) && (takes_any_names || server.cluster && other.slot == step.slot)
        };
        match batches.iter_mut().rfind(|(batch, _)| batch[0].call().is_some_and(is_peer)) {
            Some((batch, room)) if cost <= *room => {
                *room -= cost;
                let overtaken = steps::overtaken_by(step, batch.iter().filter_map(QueuedRequest::call));
                batch.insert(batch.len() - overtaken, queued);
            }
            _ => batches.push((vec![queued], MAX_COST - cost)),
        }
    }
    batches.into_iter().map(|(batch, _)| batch).collect()
}

/// Whether the script is to add a line that says which server ran it.
pub(super) fn identifies(batch: &[QueuedRequest]) -> bool {
    batch.iter().any(|queued| queued.request.identifies)
}

/// With the `source` of its script, a call is sent in full.
pub(super) fn command(batch: &[QueuedRequest], server: &Profile, terms: ServerTerms<'_>, source: Option<&str>) -> Cmd {
    let script = match &batch[0].request.work {
        Work::Script(call) => call.script,
        Work::Command(command) => return (**command).clone(),
        Work::Connect | Work::Reads(_) => return redis::cmd("PING"),
    };
    let calls: Vec<&Call> = batch.iter().filter_map(QueuedRequest::call).collect();
    let mut command =
        Cmd::with_capacity(8 + 7 * batch.len(), 128 + calls.iter().map(|call| call.size()).sum::<usize>());
    // Not SCRIPT LOAD, which some services deny and proxies cannot route.
    match source {
        Some(source) => command.arg("EVAL").arg(source),
        None => command.arg("EVALSHA").arg(script.sha()),
    };
    let terms = if script.grants_locks { terms } else { ServerTerms { grace_flags: &[], ..terms } };
    if batch[0].is_step() {
        let delivery = match (server.sharded, batch[0].asking) {
            (false, _) => Delivery::Plain,
            (true, false) => Delivery::Shard,
            (true, true) => Delivery::Moving,
        };
        steps::write(&mut command, &calls, delivery, terms.grace_flags);
        if identifies(batch) {
            steps::write_identify(&mut command);
        }
    } else {
        command.arg(calls[0].key_count());
        calls[0].keys().chain(calls[0].args()).for_each(|word| command.write_arg(word));
    }
    terms.write(&mut command, &calls);
    if source.is_some() {
        terms.write_first_call(&mut command);
    }
    command
}
