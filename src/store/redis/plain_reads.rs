//! Reads records with plain commands, in one request for each server.
//!
//! This costs a server far less than a script does. But it gives up soon and does not work everywhere, so a caller must be
//! ready to read by script instead.

use ::redis::Value;
use smallvec::SmallVec;

use super::Redis;
use super::protocol::keys::write_helper;
use super::protocol::reads::Reads;
use super::protocol::slot::Slot;
use super::transport::{PendingReply, Request};
use crate::base::limits::RESERVED;
use crate::store::ServerId;

/// More reads than this are spread over several requests, between which other callers get their turn.
const MAX_READS: usize = 256;

/// Reads that have yet to be sent.
pub(crate) struct PlainReads<'a, SlotOf> {
    redis: &'a Redis,
    prefix: &'a str,
    /// Gives the slot of a record's lock, which is the record's too.
    slot_of: SlotOf,
    groups: SmallVec<[Group; 1]>,
    count: usize,
}

/// The reads of one request, and where each is among all.
struct Group {
    server: ServerId,
    reads: Reads,
    positions: Positions,
}

type Positions = SmallVec<[usize; 5]>;

impl Redis {
    pub(crate) fn plain_reads<'a>(&'a self, prefix: &'a str) -> PlainReads<'a, impl Fn(&str) -> Slot> {
        let slot_of = Slot::of_keys_after([prefix, RESERVED, ":"]);
        PlainReads { redis: self, prefix, slot_of, groups: SmallVec::new(), count: 0 }
    }
}

impl<SlotOf: Fn(&str) -> Slot> PlainReads<'_, SlotOf> {
    /// Adds a read of these fields of a record. With no fields, the record is read as a string.
    pub(crate) fn add(&mut self, record_name: &str, fields: &[&str]) {
        let slot = (self.slot_of)(record_name);
        let server = self.redis.transport.server_of(slot);
        let open = self.groups.iter().rposition(|group| group.server == server && group.reads.len() < MAX_READS);
        let index = open.unwrap_or_else(|| {
            self.groups.push(Group { server, reads: Reads::new(slot), positions: SmallVec::new() });
            self.groups.len() - 1
        });
        let group = &mut self.groups[index];
        group.reads.add(|out| write_helper(out, self.prefix, slot, &[record_name]), fields);
        group.positions.push(self.count);
        self.count += 1;
    }

    pub(crate) fn send(self) -> PendingReads {
        let transport = &self.redis.transport;
        let send = |group: Group| (group.positions, transport.submit(Request::reads(group.reads)));
        PendingReads(self.groups.into_iter().map(send).collect())
    }
}

/// Requests that are on their way, each with the positions of its reads.
pub(crate) struct PendingReads(SmallVec<[(Positions, PendingReply); 1]>);

impl PendingReads {
    /// For each read that is answered, `take` is given its position, the answer, and a time on its server's clock no earlier
    /// than the read, in ms since 1970.
    pub(crate) async fn for_each_answer(mut self, mut take: impl FnMut(usize, Value, u64)) {
        for (positions, reply) in &mut self.0 {
            let Ok(Value::Array(mut answers)) = reply.await.map(|reply| reply.value) else { continue };
            let Some(Value::Int(now_ms)) = answers.pop() else { continue };
            for (&position, answer) in positions.iter().zip(answers) {
                take(position, answer, now_ms.unsigned_abs());
            }
        }
    }
}
