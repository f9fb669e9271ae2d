//! Puts a client's holds back when the store asks for that, as after a restart or a failover.
//!
//! A new run of a master grants nothing during its grace, and only then takes missing holds back. So each hold is
//! reclaimed at once, and not at its next renewal. The store decides whether it is in time.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Engine;
use super::hold::{ActiveHold, State};
use super::validity::{LossReason, ttl_covering};
use crate::base::planted::is_planted;
use crate::store::{Holds, Token};

/// When the store last asked for every hold to be reclaimed.
#[derive(Default)]
pub(super) struct LastReclaim(Mutex<Option<Instant>>);

impl LastReclaim {
    /// Whether a grant that was asked for at `sent` may be from before that, although it became a hold only afterwards.
    pub(super) fn may_have_missed(&self, sent: Instant) -> bool {
        *self.0.lock() >= Some(sent)
    }
}

struct EngineHolds(Weak<Engine>);

pub(super) fn holds_of(engine: &Arc<Engine>) -> Arc<dyn Holds> {
    Arc::new(EngineHolds(Arc::downgrade(engine)))
}

impl Holds for EngineHolds {
    fn any(&self) -> bool {
        self.0.upgrade().is_some_and(|engine| engine.watchdog.has_holds())
    }

    fn reclaim(&self) {
        if let Some(engine) = self.0.upgrade() {
            *engine.last_reclaim.0.lock() = Some(Instant::now());
            if !is_planted("reclaim-waits-for-a-renewal") {
                engine.watchdog.holds().iter().for_each(ActiveHold::reclaim_soon);
            }
        }
    }

    fn lose(&self, token: Token) {
        if let Some(hold) = self.0.upgrade().and_then(|engine| engine.watchdog.find(token)) {
            hold.lose(LossReason::Refused);
        }
    }
}

impl ActiveHold {
    /// An idle retained lock is given up instead. An expendable hold is only renewed, which shows whether it is there.
    pub(super) fn reclaim_soon(self: &Arc<Self>) {
        self.end_retention();
        let mut state = self.state.lock();
        if !state.over {
            state.needs_reclaim = !self.spec.options.is_expendable;
            state.failures = 0;
            self.schedule(&mut state, Some(Instant::now()), Duration::ZERO);
        }
    }
}

impl State {
    /// The TTL that covers what the guard counts on.
    pub(super) fn ttl_relied_on(&self, now: Instant) -> Duration {
        ttl_covering(self.validity.until().map_or(Duration::ZERO, |until| until.saturating_duration_since(now)))
    }
}
