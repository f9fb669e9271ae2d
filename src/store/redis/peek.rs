//! Reads records with plain commands, in one request for each server.

use std::collections::BTreeMap;
use std::sync::Arc;

use ::redis::{Cmd, Value};
use futures_util::future::{BoxFuture, FutureExt};

use super::protocol::keys::{HelperName, Keys};
use super::protocol::slot::Slot;
use super::records::read_record;
use super::transport::{Reply, Request, Transport};
use crate::base::error::Result;
use crate::store::{Peeked, RecordKey};

/// More keys than this are spread over several requests, between which other callers get their turn.
const MAX_KEYS: usize = 256;

/// The reads of one request, and where each was among those that were asked for.
struct Group {
    slot: Slot,
    reads: Vec<Cmd>,
    positions: Vec<usize>,
}

fn command(record: &RecordKey) -> (Slot, Cmd) {
    let keys = Keys::of(&record.lock);
    let mut read = Cmd::with_capacity(4, 32 + keys.lock().len());
    read.arg("HMGET").arg(HelperName(keys, &record.name)).arg("head").arg("body");
    (keys.slot(), read)
}

/// What was found for each read, as far as any were answered.
fn found(reply: Result<Reply>) -> impl Iterator<Item = Option<Peeked>> {
    let mut values = reply.ok().and_then(|reply| reply.value.into_sequence().ok()).unwrap_or_default();
    let now_ms = if let Some(Value::Int(now_ms)) = values.pop() { now_ms.unsigned_abs() } else { u64::MAX };
    values.into_iter().map(move |fields| {
        let [Value::BulkString(head), Value::BulkString(body)] =
            <[_; 2]>::try_from(fields.into_sequence().ok()?).ok()?
        else {
            return None;
        };
        let record = read_record(std::str::from_utf8(&head).ok()?.strip_prefix("rl1 ")?, Some(body.into()))?;
        Some(Peeked { now_ms, record })
    })
}

pub(super) fn one(transport: &Arc<Transport>, record: &RecordKey) -> BoxFuture<'static, Option<Peeked>> {
    let (slot, read) = command(record);
    transport.submit(Request::reads(slot, vec![read])).map(|reply| found(reply).next()?).boxed()
}

pub(super) fn many(transport: &Arc<Transport>, records: &[RecordKey]) -> BoxFuture<'static, Vec<Option<Peeked>>> {
    let (mut groups, mut requests) = (BTreeMap::new(), Vec::new());
    let mut send =
        |group: Group| requests.push((group.positions, transport.submit(Request::reads(group.slot, group.reads))));
    for (position, (slot, read)) in records.iter().map(command).enumerate() {
        let server = transport.server_of(slot);
        let group = groups.entry(server).or_insert_with(|| Group { slot, reads: Vec::new(), positions: Vec::new() });
        group.reads.push(read);
        group.positions.push(position);
        if group.reads.len() == MAX_KEYS {
            groups.remove(&server).into_iter().for_each(&mut send);
        }
    }
    groups.into_values().for_each(send);

    let mut all = vec![None; records.len()];
    async move {
        for (positions, reply) in requests {
            positions.into_iter().zip(found(reply.await)).for_each(|(position, peeked)| all[position] = peeked);
        }
        all
    }
    .boxed()
}
