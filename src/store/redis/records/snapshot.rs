//! The head of a record, and the snapshot in which Redis gives a record with the holder of its lock.

use ::redis::Value;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;

use crate::store::redis::protocol::hold;
use crate::store::{Fingerprint, HoldInfo, Read, Record, Snapshot};

/// As `lua/recipes/lib/snapshot.lua` gives it: the lock's value, the head, the size of the body, and the body.
type RawSnapshot = (Option<String>, Option<String>, usize, Option<Vec<u8>>);

pub(crate) fn read_snapshot(reply: Value, max_bytes: usize) -> Option<Read> {
    let (lock, head, size, body): RawSnapshot = ::redis::from_redis_value(reply).ok()?;
    if size > max_bytes {
        return Some(Read::TooLarge(size));
    }
    let record = match head {
        Some(head) => Some(read_record(head.strip_prefix("rl1 ")?, body.map(Bytes::from))?),
        None => None,
    };
    Some(Read::Whole(Snapshot { holder: lock.and_then(|lock| read_holder(&lock)), record }))
}

/// The hold in the value of a mutex.
pub(crate) fn read_holder(lock: &str) -> Option<HoldInfo> {
    hold::parse(lock.splitn(3, ' ').nth(2)?)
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
