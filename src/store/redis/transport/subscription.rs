//! The channels that a client is subscribed to.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::base::tables::shrink_if_sparse;
use crate::store::redis::protocol::slot::Slot;
use crate::store::{Handler, Subscriber, Subscription};

pub(crate) struct Channel {
    pub(crate) name: String,
    pub(crate) handler: Option<Handler>,
    /// It carries only this client's messages.
    pub(crate) is_own: bool,
    /// Its messages go to every node of a cluster, even where others stay on their shard.
    pub(crate) is_broadcast: bool,
    /// How long to stay subscribed with nobody interested.
    pub(crate) linger: Duration,
}

pub(super) struct ChannelSubscription {
    pub(super) channel: Channel,
    pub(super) slot: Slot,
    pub(super) sharded: bool,
    pub(super) state: Arc<Subscription>,
}

#[derive(Default)]
pub(super) struct Subscriptions {
    by_channel: Mutex<HashMap<String, Arc<ChannelSubscription>>>,
    /// Tells the listeners that some subscription needs more frequent pings.
    pub(super) pings_changed: Arc<Notify>,
}

impl Subscriptions {
    /// Also gives the subscription if it is new, and so needs a listener.
    pub(super) fn subscribe(&self, channel: Channel, sharded: bool) -> (Subscriber, Option<Arc<ChannelSubscription>>) {
        let mut all = self.by_channel.lock();
        if let Some(known) = all.get(&channel.name) {
            return (known.state.subscriber(), None);
        }
        let state = Subscription::new(channel.handler.clone(), self.pings_changed.clone());
        let new = Arc::new(ChannelSubscription { slot: Slot::of(&channel.name), channel, sharded, state });
        all.insert(new.channel.name.clone(), new.clone());
        (new.state.subscriber(), Some(new))
    }

    pub(super) fn get(&self, channel: &[u8]) -> Option<Arc<ChannelSubscription>> {
        self.by_channel.lock().get(std::str::from_utf8(channel).ok()?).cloned()
    }

    /// Forgets a subscription that has had no subscriber for a while, and says whether it did.
    pub(super) fn forget_if_unwanted(&self, subscription: &ChannelSubscription) -> bool {
        // The table is locked first, so that no subscriber can come between the check and the removal.
        let mut all = self.by_channel.lock();
        let unwanted = subscription.state.is_unused_for(subscription.channel.linger);
        if unwanted {
            all.remove(&subscription.channel.name);
            shrink_if_sparse(&mut all);
        }
        unwanted
    }
}
