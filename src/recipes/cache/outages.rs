//! The servers that `fail_open` does without for now, so that callers do not each wait out a timeout.
//!
//! The first caller to fail notes the outage. From then on only a probe in the background tries that server.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::steps::Read;
use crate::base::error::Error;
use crate::base::telemetry;
use crate::engine::{Options, Wait};
use crate::recipes::handle::RecordHandle;
use crate::store::ServerId;

const PROBE_EVERY: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outage {
    Away,
    /// It can be read, but grants no lock, as when it is full.
    RefusesWrites,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
}

#[derive(Default)]
pub(super) struct Outages {
    servers: RwLock<HashMap<ServerId, Outage>>,
    noted: Notify,
}

fn server_of(handle: &RecordHandle) -> ServerId {
    handle.records().map(|records| records.server_of(&handle.key)).unwrap_or_default()
}

impl Outages {
    pub(super) fn is_empty(&self) -> bool {
        self.servers.read().is_empty()
    }

    /// That of the server which has this record.
    pub(super) fn of(&self, handle: &RecordHandle) -> Option<Outage> {
        let server = (!self.is_empty()).then(|| server_of(handle))?;
        self.servers.read().get(&server).copied()
    }

    /// Waits until the record's server is known to have an outage that bars this access.
    pub(super) async fn barred(&self, handle: &RecordHandle, access: Access) {
        loop {
            let noted = self.noted.notified();
            match self.of(handle) {
                Some(Outage::Away) => return,
                Some(Outage::RefusesWrites) if access == Access::Write => return,
                _ => noted.await,
            }
        }
    }

    /// A request about this record has failed with a transient error.
    pub(super) fn note(self: &Arc<Self>, handle: &RecordHandle, error: &Error) {
        let server = server_of(handle);
        if self.servers.write().insert(server, Outage::Away).is_none() {
            telemetry::cache_bypassed(handle.key.lock.name(), error);
            handle.engine.spawn(self.clone().probe(server, handle.clone()));
            self.noted.notify_waiters();
        }
    }

    async fn probe(self: Arc<Self>, server: ServerId, handle: RecordHandle) {
        let (Ok(records), Ok(spec)) = (handle.records(), handle.mutex(None, Options::default())) else { return };
        let is_transient = |error: Error| error.is_transient();
        loop {
            let is_away = records
                .run(&handle.key, &Read { version: 0, seen_state: "", max_bytes: 0 })
                .await
                .is_err_and(is_transient);
            self.servers.write().insert(server, if is_away { Outage::Away } else { Outage::RefusesWrites });
            if !is_away && !handle.lock(&spec, Wait::No).await.is_err_and(is_transient) {
                self.servers.write().remove(&server);
                return;
            }
            sleep(handle.engine.random.jittered(PROBE_EVERY)).await;
        }
    }
}
