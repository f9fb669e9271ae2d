//! A submission's part in "get or claim".

use std::time::Duration;

use redis::Value;

use crate::base::fence::Fence;
use crate::recipes::claims::{Claimable, Outcome, get_or_claim_script};
use crate::recipes::record::steps::{MemoryRecord, read_snapshot, snapshot_in_memory, write_head};
use crate::recipes::record::{Fingerprint, Read, Record};
use crate::store::memory::Server;
use crate::store::redis::protocol::call::Call;
use crate::store::redis::protocol::script::Script;
use crate::store::redis::records::MAX_SHARED_RESULT;
use crate::store::{RecordKey, Token};

static SCRIPT: Script = get_or_claim_script!(
    "idempotent/claim";
    "recipes/lib/compact", "recipes/lib/snapshot", "idempotent/marks", "idempotent/in_use"
);

/// What a record says while its work runs.
pub(crate) struct ClaimRecord {
    pub(crate) fingerprint: Fingerprint,
    pub(crate) keep_for: Duration,
    /// It may replace the claim of the same work, if that was interrupted.
    pub(crate) replaces_interrupted: bool,
}

impl ClaimRecord {
    fn record(&self) -> Record {
        Record::Claimed { fingerprint: self.fingerprint }
    }
}

impl Claimable for ClaimRecord {
    type Found = Read;

    fn script() -> &'static Script {
        &SCRIPT
    }

    fn add_arguments(&self, call: Call, token: Token) -> Call {
        let write_claim = |out: &mut Vec<u8>| {
            write_head(out, &self.record());
            out.push(b'\n');
            token.write(out);
            out.push(b' ');
        };
        call.arg_with(write_claim).millis(self.keep_for).number(u8::from(self.replaces_interrupted))
    }

    fn read_found(reply: Value) -> Option<Read> {
        read_snapshot(reply, MAX_SHARED_RESULT)
    }

    fn claim_in_memory(
        &self,
        server: &mut Server,
        key: &RecordKey,
        token: Token,
        take_lock: impl FnOnce(&mut Server) -> Option<Fence>,
    ) -> Outcome<Read> {
        let claimant = match MemoryRecord::at(server, key) {
            None => Some((token, false)),
            Some(MemoryRecord { claimant: Some(own), .. }) if own.0 == token => Some(*own),
            Some(other) => (self.replaces_interrupted && other.record == self.record()).then_some((token, true)),
        };
        let Some(fence) = claimant.and_then(|_| take_lock(server)) else {
            return Outcome::Found(Read::Whole(snapshot_in_memory(server, key)));
        };
        MemoryRecord { claimant, ..MemoryRecord::new(self.record()) }.put(server, key, self.keep_for);
        Outcome::Claimed(fence)
    }
}
