//! A submission's part in "get or claim".

use std::time::Duration;

use redis::Value;

use crate::base::fence::Fence;
use crate::recipes::claims::{Claimable, Outcome, get_or_claim_script};
use crate::store::memory::Server;
use crate::store::memory::records::{Entry, entry, snapshot};
use crate::store::redis::protocol::call::Call;
use crate::store::redis::protocol::script::Script;
use crate::store::redis::records::{MAX_SHARED_RESULT, read_snapshot, write_head};
use crate::store::{Fingerprint, Read, Record, RecordKey, Token};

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
        let claimant = match entry(server, key) {
            Entry { record: None, .. } => Some((token, false)),
            Entry { claimant: Some(own), .. } if own.0 == token => Some(*own),
            Entry { record: Some(record), .. } => {
                (self.replaces_interrupted && *record == self.record()).then_some((token, true))
            }
        };
        let Some(fence) = claimant.and_then(|_| take_lock(server)) else {
            return Outcome::Found(Read::Whole(snapshot(server, key)));
        };
        let deadline = server.now() + self.keep_for;
        *entry(server, key) = Entry { record: Some(self.record()), claimant, deadline, ..Entry::default() };
        Outcome::Claimed(fence)
    }
}
