//! The head of a record, and the snapshot in which Redis gives a record with the holder of its lock.

use ::redis::Value;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;

use crate::store::redis::protocol::hold;
use crate::store::{Fingerprint, Read, Record, Snapshot};

/// As `lua/recipes/lib/snapshot.lua` gives it: the time, the lock's value, the head, the size of the body, the body, and the failure.
type RawSnapshot = (u64, Option<String>, Option<String>, usize, Option<Vec<u8>>, Option<String>);

pub(crate) fn read_snapshot(reply: Value, max_bytes: usize) -> Option<Read> {
    let (now_ms, lock, head, size, body, failed): RawSnapshot = ::redis::from_redis_value(reply).ok()?;
    if size > max_bytes {
        return Some(Read::TooLarge(size));
    }
    let record = match head.as_deref() {
        None | Some("rl1 void") => None,
        Some(head) => Some(read_record(head.strip_prefix("rl1 ")?, body.map(Bytes::from))?),
    };
    let holder = lock.and_then(|lock| hold::parse(lock.splitn(3, ' ').nth(2)?));
    let failed_until = failed.and_then(|failed| failed.strip_prefix("rl1 ")?.parse().ok());
    Some(Read::Whole(Snapshot { now_ms, holder, record, has_failed: failed_until > Some(now_ms) }))
}

pub(crate) fn read_record(head: &str, body: Option<Bytes>) -> Option<Record> {
    let Some((word, rest)) = head.split_once(' ') else {
        return Some(Record::Fenced { fence: head.parse().ok()?, value: body });
    };
    let body = matches!(word, "value" | "done" | "kept").then(|| body.unwrap_or_default());
    match word {
        "value" | "missing" => Some(Record::Cached { value: body, fresh_until_ms: rest.parse().ok()? }),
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
        Record::Cached { value, fresh_until_ms } => {
            let word = if value.is_some() { "value" } else { "missing" };
            out.extend_from_slice(format!("rl1 {word} {fresh_until_ms}").as_bytes());
        }
        Record::Fenced { fence, .. } => out.extend_from_slice(format!("rl1 {:016}", fence.get()).as_bytes()),
    }
}
