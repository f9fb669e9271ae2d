//! Shutting down: new work is refused, and the engine stops when the work that had begun is done.

use std::time::Duration;

use tokio::time::timeout;

use super::parts::Engine;
use super::validity::LossReason;

/// What [`Client::shutdown_within`](crate::Client::shutdown_within) did not wait for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CutShort {
    /// The name of each guard whose lease it ended, in order. The lock of a recipe is named `__redlatch:<recipe>:<key>`.
    /// It is empty if what was left was only a release, or a recipe's request.
    pub locks: Vec<String>,
    /// Whether everything has ended since. If not, a guard is still alive or Redis is slow, and a lock may stay taken for
    /// its TTL.
    pub has_stopped: bool,
}

impl CutShort {
    /// Work that watches its lease is dropped at once, and its release gets this long.
    pub(crate) const LAST_RELEASES: Duration = Duration::from_millis(500);
}

impl Engine {
    pub(crate) async fn stops_within(&self, limit: Duration) -> bool {
        self.close();
        timeout(limit, self.gate.stopped()).await.is_ok()
    }

    /// Ends every lease, and gives the name of each. A hold is not released under a live guard, whose work may still be
    /// running.
    pub(crate) fn cut_short(&self) -> Vec<String> {
        self.gate.cut_short();
        // A hold that is granted from now on ends as it is scheduled, and a call that waits is woken to be refused.
        self.close();
        let holds = self.holds.all();
        holds.iter().for_each(|hold| hold.lose(LossReason::ShutDown));
        let mut names: Vec<String> = holds.into_iter().map(|hold| hold.spec.name().into()).collect();
        names.sort();
        names
    }
}
