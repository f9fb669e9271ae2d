//! For `release_on_disconnect`: the subscription by which the store knows that a holder is alive.
//!
//! Once that subscription breaks, a waiter may cut the hold to its grace. So the holder may then count on less than its TTL,
//! until a renewal is sent under a subscription that is whole again.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::core::Core;
use super::spec::Spec;
use super::validity::{Confirmed, Validity, safe_until};
use crate::base::error::Result;
use crate::store::{Subscriber, Topic};

/// By default the store cannot tell, and a hold lasts for its TTL.
#[derive(Clone, Default)]
pub(super) struct Liveness(Option<Arc<Proof>>);

struct Proof {
    subscriber: Subscriber,
    grace: Duration,
}

impl Proof {
    /// The most that the holder may count on, from when it sees its subscription break.
    fn after_break(&self) -> Duration {
        self.grace * 3 / 4
    }
}

impl Liveness {
    pub(super) fn is_asked_for(spec: &Spec) -> bool {
        spec.options.disconnect_grace.is_some()
    }

    /// Gives the default if the spec does not ask for more, or the store cannot tell who is subscribed.
    pub(super) async fn establish(core: &Core, spec: &Spec) -> Result<Self> {
        let Some(grace) = spec.options.disconnect_grace else {
            return Ok(Self::default());
        };
        let subscribing = core.store.liveness(Topic::Client(core.id, &spec.key, &core.inboxes.handler()));
        let subscriber = subscribing.await?.inspect(|subscriber| subscriber.subscription().ping_within(grace));
        Ok(Self(subscriber.map(|subscriber| Arc::new(Proof { subscriber, grace }))))
    }

    pub(super) fn grace(&self) -> Option<Duration> {
        self.0.as_ref().map(|proof| proof.grace)
    }

    /// For how long the holder may rely on what the store has confirmed.
    pub(super) fn reliable_span(&self, Confirmed { sent, ttl }: Confirmed) -> Duration {
        let broken = self.0.as_ref().filter(|proof| !proof.subscriber.subscription().covers(sent));
        broken.map_or(ttl, |proof| ttl.min(proof.after_break()))
    }

    pub(super) fn safe_until(&self, confirmed: Confirmed) -> Instant {
        safe_until(confirmed.sent, self.reliable_span(confirmed))
    }

    /// The lease that depends on the answer to a renewal of a hold with this TTL.
    pub(super) fn lease_at_stake(&self, ttl: Duration) -> Duration {
        self.0.as_ref().filter(|proof| !proof.subscriber.is_live()).map_or(ttl, |proof| proof.after_break())
    }

    /// At each break of the subscription, gives `cut_short` the time by which the hold may have ended. `granted` is when the
    /// request that won the lock was sent. `validity` gives that of the hold's present guard, until the hold is over.
    pub(super) async fn watch(
        self,
        granted: Instant,
        validity: impl Fn() -> Option<Arc<Validity>>,
        cut_short: impl Fn(Instant),
    ) {
        let Some(proof) = self.0 else { return };
        let subscription = proof.subscriber.subscription();
        let (mut subscriber, mut handled) = (subscription.subscriber(), None);
        while let Some(validity) = validity() {
            let is_new = |seen| seen >= granted && Some(seen) > handled;
            if let Some(broken) = subscription.last_break().filter(|broken| is_new(broken.seen)) {
                handled = Some(broken.seen);
                // The store may have seen the break long before this client did, and a waiter may have cut the
                // hold at once. But that was after the store last saw the subscription alive.
                let alive = broken.last_alive.map_or(granted, |alive| alive.max(granted));
                cut_short(safe_until(alive, proof.grace).min(safe_until(broken.seen, proof.after_break())));
            }
            tokio::select! {
                biased;
                () = subscriber.changed() => {}
                // The lock may have been passed to another task, whose validity is then the one to watch.
                _ = validity.lost() => tokio::task::yield_now().await,
            }
        }
    }
}
