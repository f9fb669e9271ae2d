//! What all the caches of one client share.

use std::sync::Arc;

use super::copies::Copies;
use super::local_loads::LocalLoads;
use super::options::Entry;
use super::outages::Outages;
use super::readers::ReaderGroups;
use super::unsent::UnsentInvalidations;
use crate::handles::client::Client;
use crate::recipes::shared_reads::SharedReads;

pub(super) struct ClientState {
    pub(super) copies: Arc<Copies>,
    pub(super) peeks: Arc<SharedReads<Option<Entry>>>,
    pub(super) readers: Arc<ReaderGroups>,
    pub(super) local_loads: Arc<LocalLoads>,
    pub(super) outages: Arc<Outages>,
    pub(super) unsent: Arc<UnsentInvalidations>,
}

impl ClientState {
    pub(super) fn of(client: &Client) -> Arc<Self> {
        client.recipe_state_or(|| Self {
            copies: Arc::new(Copies::new(client.engine().settings.local_cache_bytes)),
            peeks: Arc::default(),
            readers: Arc::default(),
            local_loads: Arc::default(),
            outages: Arc::default(),
            unsent: Arc::default(),
        })
    }
}
