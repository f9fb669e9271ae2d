//! Reads a record with the holder of its lock, from Redis or from memory.
//!
//! In Redis a record has a head, which describes its body. The two are fields of a hash, or parts of one string.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use redis::Value;

use super::{Fingerprint, Read, Record, Snapshot};
use crate::base::error::Result;
use crate::store::memory::Server;
use crate::store::memory::records::{Entry, entry, holder};
use crate::store::redis::Redis;
use crate::store::redis::protocol::script::{Script, lazy, lock_reader, lua, on_a_lock, with_copies};
use crate::store::redis::records::{call, read_holder};
use crate::store::{ClientId, Pending, RecordKey, RecordStep, Token};

static READ: Script = Script::knowing_server(concat!(
    on_a_lock!(),
    lua!("lock/lib/clock", "lock/lib/hold", "lock/lib/master"),
    lua!("recipes/lib/compact", "recipes/lib/snapshot", "recipes/read"),
));

/// Reads a record, unless its body has more than so many bytes.
pub(crate) struct ReadRecord {
    pub(crate) max_bytes: usize,
}

impl RecordStep for ReadRecord {
    type Reply = Read;

    fn on_redis(&self, redis: &Redis, key: &RecordKey) -> Pending<Read> {
        let (max_bytes, name) = (self.max_bytes, key.name.clone());
        redis.send_read(call(&READ, key).number(max_bytes), max_bytes, move |reply| {
            read_snapshot(reply.value, max_bytes).ok_or_else(|| RecordKey::unreadable_named(&name))
        })
    }

    fn in_memory(&self, server: &mut Server, key: &RecordKey) -> Result<Read> {
        Ok(Read::Whole(snapshot_in_memory(server, key)))
    }
}

/// A record as the store in memory keeps it.
pub(crate) struct MemoryRecord {
    pub(crate) record: Record,
    /// For a claim: whose it is, and whether it has replaced the claim of work that was interrupted.
    pub(crate) claimant: Option<(Token, bool)>,
    /// For a fenced value: the serial number of each client's latest write under the present fence.
    pub(crate) writers: BTreeMap<ClientId, u64>,
}

impl MemoryRecord {
    pub(crate) fn new(record: Record) -> Self {
        Self { record, claimant: None, writers: BTreeMap::new() }
    }

    pub(crate) fn at<'a>(server: &'a mut Server, key: &RecordKey) -> Option<&'a mut Self> {
        entry(server, key).get()
    }

    pub(crate) fn put(self, server: &mut Server, key: &RecordKey, keep_for: Duration) {
        *entry(server, key) = Entry::new(self, server.now() + keep_for);
    }
}

pub(crate) fn snapshot_in_memory(server: &mut Server, key: &RecordKey) -> Snapshot {
    let record = MemoryRecord::at(server, key).map(|kept| kept.record.clone());
    Snapshot { holder: holder(server, key).map(|holder| holder.info()), record }
}

/// As `lua/recipes/lib/snapshot.lua` gives it: the lock's value, the head, the size of the body, and the body.
type RawSnapshot = (Option<String>, Option<String>, usize, Option<Vec<u8>>);

pub(crate) fn read_snapshot(reply: Value, max_bytes: usize) -> Option<Read> {
    let (lock, head, size, body): RawSnapshot = redis::from_redis_value(reply).ok()?;
    if size > max_bytes {
        return Some(Read::TooLarge(size));
    }
    let record = match head {
        Some(head) => Some(read_record(head.strip_prefix("rl1 ")?, body.map(Bytes::from))?),
        None => None,
    };
    Some(Read::Whole(Snapshot { holder: lock.and_then(|lock| read_holder(&lock)), record }))
}

pub(crate) fn read_record(head: &str, body: Option<Bytes>) -> Option<Record> {
    let Some((word, rest)) = head.split_once(' ') else {
        return Some(Record::Fenced { fence: head.parse().ok()?, value: body });
    };
    let body = matches!(word, "done" | "kept").then(|| body.unwrap_or_default());
    match word {
        "claim" => Some(Record::Claimed { fingerprint: from_base64(rest)? }),
        "done" | "ran" => Some(Record::Submitted { fingerprint: from_base64(rest)?, result: body }),
        "kept" | "unkept" => Some(Record::Submitted { fingerprint: Fingerprint::from_hex(rest)?, result: body }),
        _ => None,
    }
}

fn from_base64(text: &str) -> Option<Fingerprint> {
    BASE64_URL_SAFE_NO_PAD.decode(text).ok()?.try_into().ok().map(Fingerprint)
}

/// Redis keeps a hash compact only while no value has over 64 bytes, so a fingerprint is written in base64.
pub(crate) fn write_head(out: &mut Vec<u8>, record: &Record) {
    let mut with_fingerprint = |start: &[u8], fingerprint: &Fingerprint| {
        out.extend_from_slice(start);
        out.extend_from_slice(BASE64_URL_SAFE_NO_PAD.encode(fingerprint.0).as_bytes());
    };
    match record {
        Record::Claimed { fingerprint } => with_fingerprint(b"rl1 claim ", fingerprint),
        Record::Submitted { fingerprint, result: Some(_) } => with_fingerprint(b"rl1 done ", fingerprint),
        Record::Submitted { fingerprint, result: None } => with_fingerprint(b"rl1 ran ", fingerprint),
        Record::Fenced { fence, .. } => out.extend_from_slice(format!("rl1 {:016}", fence.get()).as_bytes()),
    }
}
