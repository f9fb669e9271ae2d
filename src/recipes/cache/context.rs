//! What every call on one handle has: its client, its options, and the state that all the caches of that client share.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::copies::Copies;
use super::flight::Flights;
use super::options::Options;
use super::outages::{Access, Outage, Outages};
use super::stamps::StampsSeen;
use super::unsent::UnsentInvalidations;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::telemetry;
use crate::engine::Engine;
use crate::handles::client::Client;
use crate::recipes::handle::RecordHandle;
use crate::store::{RecordKey, RecordStore};

pub(super) struct ClientState {
    pub(super) copies: Arc<Copies>,
    pub(super) flights: Arc<Flights>,
    pub(super) outages: Arc<Outages>,
    pub(super) unsent: Arc<UnsentInvalidations>,
    pub(super) stamps_seen: StampsSeen,
}

#[derive(Clone)]
pub(super) struct Context {
    client: Client,
    pub(super) state: Arc<ClientState>,
    pub(super) options: Options,
    /// Whether the options are within their bounds. It is worked out when one is set, and not for each read.
    pub(super) has_valid_options: bool,
}

impl Context {
    pub(super) fn new(client: &Client) -> Self {
        let state = client.recipe_state_or(|| ClientState {
            copies: Arc::new(Copies::new(client.engine().settings.local_cache_bytes)),
            flights: Arc::default(),
            outages: Arc::default(),
            unsent: Arc::default(),
            stamps_seen: StampsSeen::default(),
        });
        Self { client: client.clone(), state, options: Options::default(), has_valid_options: true }
    }

    pub(super) fn engine(&self) -> &Arc<Engine> {
        self.client.engine()
    }

    pub(super) fn records(&self) -> Result<RecordStore<'_>> {
        self.engine().store.records_to("keep a cached value on")
    }

    pub(super) fn handle(&self, record_name: &str) -> RecordHandle {
        RecordHandle::of(self.engine(), RecordKey::new(&self.engine().settings.prefix, record_name.into()))
    }

    /// Whether a plain read of this record would be right, and would not have to wait out an outage that is known.
    pub(super) fn may_peek(&self, record_name: &str) -> bool {
        let is_away = || self.state.outages.of(&self.handle(record_name)) == Some(Outage::Away);
        !(self.state.unsent.has(record_name) || self.options.fail_open && is_away())
    }

    /// Whether [`may_peek`](Self::may_peek) holds for every record.
    pub(super) fn may_peek_at_any(&self) -> bool {
        self.state.unsent.is_empty() && (!self.options.fail_open || self.state.outages.is_empty())
    }

    /// Runs requests about one record. With `fail_open`, they end as soon as its server is known to be out, or after
    /// `patience`, and their failure makes an outage known.
    pub(super) async fn request<T>(
        &self,
        handle: &RecordHandle,
        access: Access,
        patience: Option<Duration>,
        requests: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        if !self.options.fail_open {
            return requests.await;
        }
        let outcome = tokio::select! {
            biased;
            () = self.state.outages.barred(handle, access) => {
                return Err(Error::unavailable("Redis has been out of reach, and has not answered since"));
            }
            outcome = timeout(patience.unwrap_or(Duration::MAX), requests) => outcome,
        };
        let outcome = outcome.unwrap_or_else(|_| Err(self.engine().store.timeout_error()));
        outcome.inspect_err(|error| {
            if error.is_transient() {
                self.state.outages.note(handle, error);
            }
        })
    }

    /// Gives the error back, unless `fail_open` makes a miss of it.
    pub(super) fn ignore_if_fail_open(&self, record_name: &str, error: Error) -> Result<()> {
        match error.kind() {
            ErrorKind::Unavailable if self.options.fail_open => Ok(()),
            ErrorKind::Denied | ErrorKind::Conflict | ErrorKind::Protocol if self.options.fail_open => {
                telemetry::cache_bypassed(self.handle(record_name).key.lock.name(), &error);
                Ok(())
            }
            _ => Err(error),
        }
    }
}
