//! Plain reads of records, and the commands that serve the reads of many requests together.

use foldhash::{HashMap, HashMapExt};
use redis::{Cmd, Pipeline, RedisWrite, Value};
use smallvec::SmallVec;

use super::slot::Slot;

/// Stands between the words of one read. UTF-8 never has this byte.
const SEPARATOR: u8 = 0xFF;

/// The reads of one request, all for the master of one slot. A read is a key, followed by its fields if it is a hash.
#[derive(Debug)]
pub(crate) struct Reads {
    pub(crate) slot: Slot,
    words: Vec<u8>,
    /// Where each read ends in `words`.
    ends: SmallVec<[usize; 5]>,
}

impl Reads {
    pub(crate) fn new(slot: Slot) -> Self {
        Self { slot, words: Vec::with_capacity(256), ends: SmallVec::new() }
    }

    /// With no fields, the key is read as a string.
    pub(crate) fn add(&mut self, write_key: impl FnOnce(&mut Vec<u8>), fields: &[&str]) {
        write_key(&mut self.words);
        for field in fields {
            self.words.push(SEPARATOR);
            self.words.extend_from_slice(field.as_bytes());
        }
        self.ends.push(self.words.len());
    }

    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let starts = std::iter::once(&0).chain(&self.ends);
        starts.zip(&self.ends).map(|(&start, &end)| &self.words[start..end])
    }
}

/// Says which answer of a pipeline belongs to each read. A read that several requests have is sent once.
#[derive(Default)]
pub(crate) struct Plan {
    /// For each read in turn, its index in `distinct`.
    reads: Vec<usize>,
    distinct: Vec<DistinctRead>,
    hash_count: usize,
    /// The strings are read by one MGET, which is the last command.
    has_mget: bool,
}

struct DistinctRead {
    is_of_a_hash: bool,
    /// Its place among the reads of hashes, or among those of strings.
    place: usize,
    uses: usize,
}

impl Plan {
    /// Adds the commands to `pipeline`: those for hashes, and then those for strings. A cluster has no MGET across slots.
    pub(crate) fn write<'a>(
        requests: impl Iterator<Item = &'a Reads> + Clone,
        is_cluster: bool,
        pipeline: &mut Pipeline,
    ) -> Self {
        let count = requests.clone().map(Reads::len).sum();
        let mut plan =
            Self { reads: Vec::with_capacity(count), distinct: Vec::with_capacity(count), ..Self::default() };
        let mut indices = HashMap::with_capacity(count);
        let mut strings = Vec::new();
        for read in requests.flat_map(Reads::iter) {
            let index = *indices.entry(read).or_insert_with(|| {
                let is_of_a_hash = read.iter().rev().any(|&byte| byte == SEPARATOR);
                let place = if is_of_a_hash { plan.hash_count } else { strings.len() };
                if is_of_a_hash {
                    let mut command = Cmd::with_capacity(4, read.len() + 8);
                    command.write_arg(b"HMGET");
                    read.split(|&byte| byte == SEPARATOR).for_each(|word| command.write_arg(word));
                    pipeline.add_command(command);
                    plan.hash_count += 1;
                } else {
                    strings.push(read);
                }
                plan.distinct.push(DistinctRead { is_of_a_hash, place, uses: 0 });
                plan.distinct.len() - 1
            });
            plan.distinct[index].uses += 1;
            plan.reads.push(index);
        }
        plan.has_mget = !is_cluster && !strings.is_empty();
        if plan.has_mget {
            pipeline.cmd("MGET").arg(strings);
        } else {
            for key in strings {
                pipeline.cmd("GET").arg(key);
            }
        }
        plan
    }

    /// The answer to each read in turn, from the replies to the commands that [`write`](Self::write) added.
    pub(crate) fn answers(self, mut replies: Vec<Value>) -> impl Iterator<Item = Option<Value>> {
        let Self { reads, mut distinct, hash_count, has_mget } = self;
        if let Some(Value::Array(strings)) = replies.pop_if(|_| has_mget) {
            replies.extend(strings);
        }
        reads.into_iter().map(move |index| {
            let read = &mut distinct[index];
            let reply = replies.get_mut(if read.is_of_a_hash { read.place } else { hash_count + read.place })?;
            read.uses -= 1;
            Some(if read.uses == 0 { std::mem::take(reply) } else { reply.clone() })
        })
    }
}
