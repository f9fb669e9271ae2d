//! Puts a client's holds back when the store asks for that, as after a restart or a failover.
//!
//! A new run of a master grants nothing during its grace, and only then takes missing holds back. So each hold is
//! reclaimed at once, and not at its next renewal. The store decides whether it is in time.

use std::sync::{Arc, Weak};

use super::hold::{ActiveHold, Holds};
use super::validity::LossReason;
use crate::base::planted::is_planted;
use crate::store::{self, Token};

struct HoldsForStore(Weak<Holds>);

pub(super) fn for_store(holds: &Arc<Holds>) -> Arc<dyn store::ClientHolds> {
    Arc::new(HoldsForStore(Arc::downgrade(holds)))
}

impl store::ClientHolds for HoldsForStore {
    fn any(&self) -> bool {
        self.0.upgrade().is_some_and(|holds| !holds.is_empty())
    }

    fn reclaim(&self) {
        if let Some(holds) = self.0.upgrade() {
            holds.note_reclaim();
            if !is_planted("reclaim-waits-for-a-renewal") {
                holds.all().iter().for_each(ActiveHold::reclaim_soon);
            }
        }
    }

    fn lose(&self, token: Token) {
        if let Some(hold) = self.0.upgrade().and_then(|holds| holds.find(|hold| hold.token == token)) {
            hold.lose(LossReason::Refused);
        }
    }
}
