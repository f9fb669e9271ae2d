//! For `retain_for`: for how long a hold may be kept between two guards, and which locks are not to be kept for now.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{Engine, Spec};
use crate::store::Key;

/// How many guards may use one retained grant. The store reserves no more fences than this at once.
pub(super) const MAX_RETAINED_USES: u32 = 1000;

pub(super) struct Retention {
    /// Until when the store's last answer is recent enough to go by.
    pub(super) trusted_until: Instant,
    /// Set while no guard uses the hold.
    pub(super) idle_until: Option<Instant>,
    /// The monitor has no timer for the end of an idle spell, so the next one must wake it.
    pub(super) needs_timer: bool,
}

impl Retention {
    pub(super) fn is_trusted(&self, now: Instant) -> bool {
        now < self.trusted_until
    }

    /// A guard is about to use the hold. Gives false if it has been idle for too long.
    pub(super) fn end_idling(&mut self, now: Instant, last_reuse: Instant) -> bool {
        self.idle_until.take().is_none_or(|until| now < until.min(last_reuse) && self.is_trusted(now))
    }
}

/// The last moment at which an idle hold may go to a guard. It is not renewed while idle, and that guard needs time
/// for a renewal.
pub(super) fn last_reuse(valid_until: Instant, spec: &Spec) -> Instant {
    valid_until.checked_sub(spec.ttl / 3).unwrap_or_else(Instant::now)
}

/// The locks that a rival has just tried. If one were retained again at once, that rival's next try would fail too.
#[derive(Default)]
pub(super) struct RecentlyTried(Mutex<HashSet<Key>>);

impl RecentlyTried {
    pub(super) fn contains(&self, key: &Key) -> bool {
        self.0.lock().contains(key)
    }

    /// Keeps the lock from being retained for one waiter lease.
    pub(super) fn add(engine: &Arc<Engine>, spec: &Spec) {
        if engine.recently_tried.0.lock().insert(spec.key.clone()) {
            let (owner, key, pause) = (engine.clone(), spec.key.clone(), engine.waiter_lease(spec));
            engine.spawn(async move {
                sleep(pause).await;
                let mut keys = owner.recently_tried.0.lock();
                keys.remove(&key);
                if keys.is_empty() {
                    keys.shrink_to_fit();
                }
            });
        }
    }
}
