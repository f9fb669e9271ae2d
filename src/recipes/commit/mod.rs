//! Writes to the lock's own Redis that are made only while the lock is held.

pub(crate) mod steps;
mod writes;

use std::time::Duration;

use tokio::time::Instant;

use self::steps::{Commit, MakeWrites, check_keys};
pub use self::writes::Writes;
use super::handle::outcome_unknown;
use crate::base::clock::WallClock;
use crate::base::encoding::millis_up;
use crate::base::error::{Error, ErrorKind, Result};
use crate::engine::{LossReason, RawGuard, Retried};
use crate::handles::guard::Guard;
use crate::handles::kind::Fenced;
use crate::store::{RecordKey, RecordStore, extra_time_for};

/// Added to the time that a commit may take, so that a clock this far behind
/// Redis's costs no second request.
const CLOCK_ALLOWANCE: Duration = Duration::from_secs(2);

/// What a [commit](Guard::commit) did.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Committed {
    /// The result of each [`increment`](Writes::increment) and
    /// [`hash_increment`](Writes::hash_increment), in order.
    pub sums: Vec<i64>,
}

impl<K: Fenced> Guard<K> {
    /// Makes `writes` on the lock's own Redis in one step, if Redis still has this
    /// hold, and at most once however often the request is resent.
    ///
    /// Cancelling this leaves the outcome unknown. Such a commit may still be
    /// on its way, but cannot land once the lock has gone to anyone else: release
    /// it, take it again, and read.
    ///
    /// Unless the server is proven to be a single Redis, every key must share the
    /// lock's hash tag, as `{sku:42}:stock` does with the name `{sku:42}`. Not on
    /// Redlock, through twemproxy or in memory.
    ///
    /// ```no_run
    /// use redlatch::recipes::Writes;
    ///
    /// # async fn units_left() -> i64 { 1 }
    /// # async fn example(client: redlatch::Client) -> redlatch::Result<()> {
    /// let guard = client.mutex("{sku:42}").lock().await?;
    /// if units_left().await > 0 {
    ///     let sale = Writes::new().increment("{sku:42}:stock", -1).push("{sku:42}:buyers", "ada");
    ///     println!("{} left", guard.commit(sale).await?.sums[0]);
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// | Error | What was written |
    /// |---|---|
    /// | [`Lost`](ErrorKind::Lost): the lock has moved on | nothing |
    /// | [`Conflict`](ErrorKind::Conflict): a key has the wrong type, or a counter is not a number | nothing |
    /// | [`OutcomeUnknown`](ErrorKind::OutcomeUnknown): no answer came, or too few replicas confirmed | not known |
    /// | any other | nothing |
    pub async fn commit(&self, writes: Writes) -> Result<Committed> {
        writes.check()?;
        let guard = &self.raw.first;
        let receipt =
            RecordKey { lock: guard.spec().key.clone(), name: format!("commit:{}", guard.core().new_token()).into() };
        check_keys(records(guard)?, &receipt.lock, &writes.writes).await?;
        self.lease().loss().map_or(Ok(()), Err)?;

        let unsettled = Unsettled(Some(guard));
        let send = || Box::pin(commit(guard, &receipt, &writes, millis_up(WallClock::System.now())));
        let mut outcome = send().await;
        // The commit may have reached a restarted server before the hold was put back there.
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Lost)
            && guard.reclaim_now(Duration::ZERO).await.is_ok()
        {
            outcome = send().await;
        }
        if !outcome.as_ref().is_err_and(|error| matches!(error.kind(), ErrorKind::OutcomeUnknown | ErrorKind::Lost)) {
            unsettled.settle();
        }
        outcome
    }
}

/// A local hand-over keeps the token, so the store could not tell the next task from this one. While a commit may
/// yet land, the lock must therefore not be handed over.
struct Unsettled<'a>(Option<&'a RawGuard>);

impl Unsettled<'_> {
    fn settle(mut self) {
        self.0 = None;
    }
}

impl Drop for Unsettled<'_> {
    fn drop(&mut self) {
        if let Some(guard) = self.0 {
            guard.forbid_hand_over();
        }
    }
}

fn records(guard: &RawGuard) -> Result<RecordStore<'_>> {
    guard.core().store.records_to("check the lock and make the writes on")
}

/// `now_ms` is a guess at the store's clock. If the deadline has passed there, the store says what time it is.
async fn commit(guard: &RawGuard, receipt: &RecordKey, writes: &Writes, mut now_ms: u64) -> Result<Committed> {
    let (core, records, extra_time) = (guard.core(), records(guard)?, extra_time_for(writes.size()));
    let window = core.settings.request_timeout + extra_time + CLOCK_ALLOWANCE;
    let unknown = |error| outcome_unknown("the commit", error);
    for _ in 0..2 {
        let (began, deadline_ms) = (Instant::now(), now_ms + millis_up(window));
        let step = MakeWrites { guard: guard.id(), writes: &writes.writes, deadline_ms, window };
        let Retried { outcome, in_doubt } =
            core.retry_write(&receipt.lock, extra_time, || records.run(receipt, &step)).await;
        match outcome.map_err(|error| if in_doubt { unknown(error) } else { error })? {
            Commit::Ran(sums) => return sums.map(|sums| Committed { sums }),
            // There was no receipt. That proves nothing once the receipt of an earlier copy could have expired.
            _ if in_doubt && began.elapsed() >= window => {
                return Err(unknown(Error::unavailable("its answer came too late")));
            }
            Commit::Late(server_ms) => now_ms = server_ms,
            Commit::Gone => return Err(LossReason::Refused.error(receipt.lock.name())),
        }
    }
    Err(Error::unavailable("the commit reached Redis too late to be made"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_client_whose_clock_is_far_behind_commits_once() {
        let server = crate::testing::Server::start().await.unwrap();
        let client = crate::Client::connect(server.url()).await.unwrap();
        let guard = client.mutex("sku").lock().await.unwrap();
        let key = RecordKey { lock: guard.raw.first.spec().key.clone(), name: "commit:1".into() };
        let sale = Writes::new().increment("sold", 1);
        assert_eq!(commit(&guard.raw.first, &key, &sale, 0).await.unwrap().sums, [1]);
        assert_eq!(guard.commit(sale).await.unwrap().sums, [2]);
    }
}
