//! Tells the store of a local queue's followers, which have no entries there.
//!
//! One report says how many there are, so that inspection can count them, and reserves places in the store's queue for
//! those that have just come. Reports are spaced out, so their cost does not grow with the crowd.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::LocalQueue;
use super::followers::SortKey;
use crate::engine::Spec;
use crate::engine::shutdown::WorkGuard;
use crate::store::{Pending, Places, Report, Reported};

const MIN_SPACING: Duration = Duration::from_millis(1);
const ROUND_TRIPS_BETWEEN_REPORTS: u32 = 4;

/// Makes sure that `queue` is reported for as long as it lasts. With `soon`, a follower is waiting for the answer.
pub(super) fn ensure(queue: &Arc<LocalQueue>, soon: bool) {
    let mut is_new = false;
    let wake = queue.rarely_used().reporter.get_or_init(|| {
        is_new = true;
        Arc::default()
    });
    if soon {
        wake.notify_one();
    }
    if is_new {
        let (work, spec) = (WorkGuard::new(&queue.engine), queue.spec.clone());
        let reporter = Reporter { work, spec, queue: Arc::downgrade(queue), has_note: false, longest_wait: None };
        queue.engine.watchdog.post(Box::pin(reporter.run(wake.clone())));
        if soon {
            queue.engine.watchdog.start_posted();
        }
    }
}

struct Reporter {
    work: WorkGuard,
    spec: Arc<Spec>,
    queue: Weak<LocalQueue>,
    /// The store may have a count from this client, which must be taken back.
    has_note: bool,
    /// With the time at which it was found.
    longest_wait: Option<(Duration, Instant)>,
}

impl Reporter {
    fn lease(&self) -> Duration {
        self.work.engine().waiter_lease(&self.spec)
    }

    async fn run(mut self, wake: Arc<Notify>) {
        loop {
            let _ = timeout(self.lease() / 3, wake.notified()).await;
            let Some((waiting, unplaced)) = self
                .queue
                .upgrade()
                .map(|queue| queue.update(|state| (state.follower_count(), state.followers_mut().take_unplaced())))
            else {
                break;
            };
            if waiting > 0 || self.has_note {
                self.find_longest_wait();
                self.report(waiting, &unplaced).await;
                sleep(MIN_SPACING.max(self.work.engine().round_trip.get() * ROUND_TRIPS_BETWEEN_REPORTS)).await;
            }
        }
        if self.has_note {
            let _ = self.send(0, &[]).await;
        }
    }

    /// That takes time in proportion to the crowd, so it is not done for every report.
    fn find_longest_wait(&mut self) {
        let now = Instant::now();
        if self.longest_wait.is_none_or(|(_, found)| now >= found + self.lease() / 4)
            && let Some(queue) = self.queue.upgrade()
        {
            let since = queue.state.lock().oldest_wait().unwrap_or(now);
            queue.check_wait(&self.spec, since);
            self.longest_wait = Some((now.saturating_duration_since(since), now));
        }
    }

    /// If it fails, the followers do without places, and meet the same failure when they ask.
    async fn report(&mut self, waiting: usize, unplaced: &[SortKey]) {
        self.has_note = waiting > 0;
        let mut groups: Vec<_> = unplaced.chunk_by(|one, next| one.priority == next.priority).collect();
        if groups.is_empty() {
            groups.push(&[]);
        }
        let replies = groups.iter().map(|sort_keys| self.send(waiting, sort_keys));
        let replies = timeout(self.work.engine().settings.request_timeout, join_all(replies)).await;
        let mut replies = replies.into_iter().flatten().map(Result::ok);
        let Some(queue) = self.queue.upgrade() else {
            return;
        };
        for sort_keys in groups {
            let Reported { first_place, owner } = replies.next().flatten().unwrap_or_default();
            queue.update(|state| state.followers_mut().set_places(sort_keys, first_place));
            owner.into_iter().for_each(|owner| queue.wake_owner(owner));
        }
    }

    /// `sort_keys` have one priority.
    fn send(&self, waiting: usize, sort_keys: &[SortKey]) -> Pending<Reported> {
        let engine = self.work.engine();
        let reserve =
            sort_keys.first().map(|sort_key| Places { priority: sort_key.priority.0, count: sort_keys.len() });
        let longest_wait = self.longest_wait.map_or(Duration::ZERO, |(wait, _)| wait);
        engine
            .store
            .report(&self.spec.key, Report { client: engine.id, waiting, longest_wait, lease: self.lease(), reserve })
    }
}
