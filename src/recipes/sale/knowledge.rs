//! What a client remembers of each sale between its calls.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::handles::client::Client;

/// How long an answer that left nothing available counts as a hint.
const HINT_LASTS: Duration = Duration::from_millis(250);
const MAX_SALES: usize = 10_000;

/// A change that the store has confirmed. `lua/sale/history.lua` gives the meaning of each number. The default is no change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stamp {
    pub(super) epoch: u64,
    pub(super) change: u64,
    pub(super) vouched_until_ms: u64,
}

impl Stamp {
    fn is_same_change(self, other: Self) -> bool {
        (self.epoch, self.change) == (other.epoch, other.change)
    }
}

/// All the handles that one client has of one sale share this.
#[derive(Default)]
pub(super) struct Knowledge(Mutex<Known>);

#[derive(Default)]
struct Known {
    latest: Stamp,
    /// When the request was made whose answer last showed a stock with nothing available.
    sold_out_at: Option<Instant>,
}

struct BySale(quick_cache::sync::Cache<Arc<str>, Arc<Knowledge>>);

impl Knowledge {
    pub(super) fn of(client: &Client, record_name: &Arc<str>) -> Arc<Self> {
        let all = client.recipe_state_or(|| BySale(quick_cache::sync::Cache::new(MAX_SALES)));
        let Ok(known) = all.0.get_or_insert_with(record_name, || Ok::<_, std::convert::Infallible>(Arc::default()));
        known
    }

    pub(super) fn latest(&self) -> Stamp {
        self.0.lock().latest
    }

    /// Takes in the answer to a request that carried `seen`. A `sold_out_at` of `None` takes the hint back.
    pub(super) fn note(&self, seen: Stamp, stamp: Stamp, sold_out_at: Option<Instant>) {
        let mut known = self.0.lock();
        // A later epoch vouches for the last change of an earlier one only if the store has checked that very change.
        if stamp.epoch == known.latest.epoch || seen.is_same_change(known.latest) {
            known.latest = known.latest.max(stamp);
        }
        known.sold_out_at = sold_out_at;
    }

    pub(super) fn forget(&self) {
        *self.0.lock() = Known::default();
    }

    pub(super) fn looks_sold_out(&self) -> bool {
        self.0.lock().sold_out_at.is_some_and(|asked| asked.elapsed() < HINT_LASTS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_left_before_a_change_does_not_replace_the_proof_of_it() {
        let (stamp, knowledge) = (|epoch, change| Stamp { epoch, change, vouched_until_ms: 0 }, Knowledge::default());
        knowledge.note(Stamp::default(), stamp(1, 99), None);
        knowledge.note(stamp(1, 99), stamp(1, 100), None);
        knowledge.note(stamp(1, 99), stamp(2, 100), None);
        assert_eq!(knowledge.latest(), stamp(1, 100));
        knowledge.note(stamp(1, 100), stamp(2, 101), None);
        assert_eq!(knowledge.latest(), stamp(2, 101));
    }
}
