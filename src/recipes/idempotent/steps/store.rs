//! A submission's part in "store and release".

use std::time::Duration;

use bytes::Bytes;

use crate::base::error::Result;
use crate::recipes::claims::{Storable, store_script};
use crate::recipes::record::Record;
use crate::recipes::record::steps::{MemoryRecord, write_head};
use crate::store::memory::Server;
use crate::store::memory::records::holder;
use crate::store::redis::protocol::call::Call;
use crate::store::redis::protocol::script::Script;
use crate::store::redis::records::{MAX_SHARED_RESULT, call, found};
use crate::store::redis::{Rank, Redis, Request};
use crate::store::{GuardId, Pending, RecordKey, RecordStep};

static SCRIPT: Script =
    store_script!("recipes/lib/touch", "recipes/lib/compact", "idempotent/marks", "idempotent/store");

/// What a record says once its work has run.
#[derive(PartialEq)]
pub(crate) struct ResultRecord {
    pub(crate) record: Record,
    pub(crate) keep_for: Duration,
}

/// Finds out whether the store takes small writes to a record. It changes nothing.
pub(crate) struct Probe;

impl Storable for ResultRecord {
    fn script() -> &'static Script {
        &SCRIPT
    }

    fn size(&self) -> usize {
        self.record.body().map_or(0, Bytes::len)
    }

    fn add_arguments(&self, call: Call, _: &RecordKey) -> Call {
        let (large, small) = match self.record.body() {
            Some(body) if body.len() > MAX_SHARED_RESULT => (Some(body), &[][..]),
            body => (None, body.map_or(&[][..], |body| body)),
        };
        let write_record = |out: &mut Vec<u8>| {
            out.reserve(small.len() + 128);
            write_head(out, &self.record);
            out.push(b'\n');
            out.extend_from_slice(small);
        };
        large.into_iter().fold(call.arg_with(write_record).millis(self.keep_for), Call::value)
    }

    fn store_in_memory(&self, server: &mut Server, key: &RecordKey, worker: GuardId) -> bool {
        let has_later_holder = holder(server, key).is_some_and(|holder| holder.fence > worker.fence);
        let kept = MemoryRecord::at(server, key);
        let has_the_claim =
            kept.as_ref().and_then(|kept| kept.claimant).is_some_and(|(token, _)| token == worker.token);
        match kept.map(|kept| &kept.record) {
            Some(result @ Record::Submitted { .. }) => *result == self.record,
            _ if has_later_holder && !has_the_claim => false,
            _ => {
                MemoryRecord::new(self.record.clone()).put(server, key, self.keep_for);
                server.announce(key);
                true
            }
        }
    }
}

impl RecordStep for Probe {
    type Reply = ();

    fn on_redis(&self, redis: &Redis, key: &RecordKey) -> Pending<()> {
        let call = ["", "", ""].iter().fold(call(&SCRIPT, key).into_step("store"), Call::arg);
        redis.submit(Request::script(call).ranked(Rank::Finish), |reply| found(reply).map(drop))
    }

    fn in_memory(&self, _: &mut Server, _: &RecordKey) -> Result<()> {
        Ok(())
    }
}
