//! What a client has lately heard of stocks that are sold out.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

/// How long an answer that left nothing available counts as a hint.
const HINT_LASTS: Duration = Duration::from_millis(250);
const MAX_HINTS: usize = 10_000;

/// For each stock that this client last found sold out, when it asked.
pub(super) struct SoldOutHints(quick_cache::sync::Cache<Arc<str>, Instant>);

impl Default for SoldOutHints {
    fn default() -> Self {
        Self(quick_cache::sync::Cache::new(MAX_HINTS))
    }
}

impl SoldOutHints {
    pub(super) fn looks_sold_out(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|asked| asked.elapsed() < HINT_LASTS)
    }

    /// `None` takes the hint back.
    pub(super) fn note(&self, name: &Arc<str>, sold_out_at: Option<Instant>) {
        // Reading is cheaper than writing, and a crowd has the same answer over and over.
        match (self.0.peek(name), sold_out_at) {
            (Some(_), None) => drop(self.0.remove(name)),
            (noted, Some(asked)) if noted.is_none_or(|noted| asked > noted + HINT_LASTS / 16) => {
                self.0.insert(name.clone(), asked);
            }
            _ => {}
        }
    }
}
