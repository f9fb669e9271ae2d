//! Reads a record, and the holder of its lock, from what Redis gives.

use ::redis::Value;
use bytes::Bytes;

use crate::store::redis::protocol::hold;
use crate::store::{Read, Record, Snapshot};

/// As `read.lua` gives it: the time, the lock's value, the head, the size of the body, the body, and the failure.
type RawSnapshot = (u64, Option<String>, Option<String>, usize, Option<Vec<u8>>, Option<String>);

pub(super) fn read_snapshot(reply: Value, max_bytes: usize) -> Option<Read> {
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
    let body = matches!(word, "value" | "kept").then(|| body.unwrap_or_default());
    match word {
        "value" | "missing" => Some(Record::Cached { value: body, fresh_until_ms: rest.parse().ok()? }),
        "kept" | "unkept" => Some(Record::Submitted { fingerprint: rest.into(), result: body }),
        _ => None,
    }
}
