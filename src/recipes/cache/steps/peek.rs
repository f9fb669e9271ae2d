//! Reads values and stamps in the cheapest way, which gives up soon and does not work everywhere.

use redis::Value;
use smallvec::{SmallVec, smallvec};
use tokio::time::Instant;

use super::{memory, stamp};
use crate::recipes::cache::names::Tag;
use crate::recipes::cache::stored::{Field, Stamp, StoredValue};
use crate::store::{RecordKey, RecordStore};

/// What the field `failed` has while the versions of a record count: see `lua/cache/record.lua`.
const INTACT: &[u8] = b"rl1 0";

pub(crate) struct Peeked {
    pub(crate) values: SmallVec<[PeekedValue; 1]>,
    /// For each tag: `None` if it could not be read in this way, and otherwise its stamp if it has one.
    pub(crate) stamps: SmallVec<[Option<Option<Stamp>>; 4]>,
}

#[derive(Clone)]
pub(crate) enum PeekedValue {
    /// It must be read by script. Its body has so many bytes, or 0 if that is not known.
    Unread(usize),
    /// The version has no value, unless that is of format 1.
    Absent,
    /// With the clock of its store, in ms since 1970.
    Found(StoredValue, u64),
}

impl Peeked {
    pub(crate) fn unread(values: usize, stamps: usize) -> Self {
        Self { values: smallvec![PeekedValue::Unread(0); values], stamps: smallvec![None; stamps] }
    }
}

/// Fills in `peeked`, which has room for these records and tags.
pub(crate) async fn peek(
    records: RecordStore<'_>,
    prefix: &str,
    version: u32,
    (names, tags): (&[&str], &[Tag]),
    asked: Instant,
    peeked: &mut Peeked,
) {
    match records {
        RecordStore::Redis(redis) => {
            let pending = {
                let mut field = SmallVec::<[u8; 16]>::from_slice(b"v");
                field.extend_from_slice(itoa::Buffer::new().format(version).as_bytes());
                let fields = ["failed", std::str::from_utf8(&field).unwrap_or_default()];
                let mut reads = redis.plain_reads(prefix);
                names.iter().for_each(|name| reads.add(name, &fields));
                tags.iter().for_each(|tag| reads.add(tag.name(), &[]));
                reads.send()
            };
            let take = |position: usize, answer, now_ms| match position.checked_sub(names.len()) {
                None => peeked.values[position] = read_value(answer, now_ms).unwrap_or(PeekedValue::Unread(0)),
                Some(tag) => peeked.stamps[tag] = read_stamp(answer, now_ms, asked),
            };
            pending.for_each_answer(take).await;
        }
        RecordStore::Memory(connection) => {
            let key = |name: &str| RecordKey::new(prefix, name.into());
            let peeking = connection.run(|server| {
                for (name, found) in names.iter().zip(&mut peeked.values) {
                    let value = memory::version(server, &key(name), version).value;
                    *found =
                        value.map_or(PeekedValue::Absent, |value| PeekedValue::Found(value, memory::now_ms(server)));
                }
                for (tag, found) in tags.iter().zip(&mut peeked.stamps) {
                    *found = Some(stamp::in_memory(server, &key(tag.name())));
                }
                Ok(())
            });
            let _ = peeking.await;
        }
    }
}

fn read_value(answer: Value, now_ms: u64) -> Option<PeekedValue> {
    let Value::Array(fields) = answer else { return None };
    Some(match <[_; 2]>::try_from(fields).ok()? {
        [Value::BulkString(failed), Value::BulkString(field)] if failed == INTACT => {
            match Field::parse(field.into())? {
                Field::Whole(value) => PeekedValue::Found(value, now_ms),
                Field::BodyApart(value, size) => PeekedValue::Unread(size + value.stamps.size()),
            }
        }
        _ => PeekedValue::Absent,
    })
}

fn read_stamp(answer: Value, now_ms: u64, asked: Instant) -> Option<Option<Stamp>> {
    match answer {
        Value::BulkString(text) => Some(Stamp::parse(&text, now_ms * 1000, asked)),
        Value::Nil => Some(None),
        _ => None,
    }
}
