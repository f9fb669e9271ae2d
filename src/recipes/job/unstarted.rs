//! The claims of ticks that this client may have taken, but has not run.
//!
//! A call can fail or be cancelled after Redis has given it a tick. Every other replica is then told that the tick is taken.
//! So the client keeps that claim, and its next call for the same tick asks with it again and is given the tick again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::base::telemetry;
use crate::handles::client::Client;
use crate::store::Token;

/// Beyond so many, the claims of the oldest tick are dropped.
const MAX_KEPT: usize = 10_000;

/// A tick's time since 1970, and the name of its job.
type TickName = (Duration, Arc<str>);

#[derive(Default)]
struct Kept(Mutex<BTreeMap<TickName, Vec<Token>>>);

/// Claims that one call has to itself. If this is dropped, the client keeps them.
pub(super) struct UnstartedTick {
    kept: Arc<Kept>,
    name: Option<TickName>,
    is_taken: bool,
    /// There are several if several calls of this client failed at once. Any one of them may have the tick.
    pub(super) claims: Vec<Token>,
}

impl UnstartedTick {
    pub(super) fn new(client: &Client, job: &Arc<str>, tick: Duration) -> Self {
        let kept = client.recipe_state::<Kept>();
        let name = (Duration::from_millis(tick.as_millis() as u64), job.clone());
        let claims = kept.0.lock().remove(&name).unwrap_or_else(|| vec![client.engine().new_token()]);
        Self { kept, name: Some(name), is_taken: false, claims }
    }

    /// One of the claims has the tick, so no other client will run it.
    pub(super) fn mark_taken(&mut self) {
        self.is_taken = true;
    }

    /// The tick is another's, is skipped or is about to run. Its claims must never be used again.
    pub(super) fn settle(mut self) {
        self.name = None;
    }
}

impl Drop for UnstartedTick {
    fn drop(&mut self) {
        let Some(name) = self.name.take() else { return };
        if self.is_taken {
            telemetry::tick_failed(
                &name.1,
                &"it was taken and not begun, so it runs only if this client offers it again",
            );
        }
        let mut kept = self.kept.0.lock();
        kept.entry(name).or_default().append(&mut self.claims);
        if kept.len() > MAX_KEPT {
            kept.pop_first();
        }
    }
}
