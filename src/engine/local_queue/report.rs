//! Tells the store of a local queue's followers, which have no entries there.
//!
//! One report says how many there are, so that inspection can count them, and reserves places in the store's queue for
//! those that have just come. Reports are spaced out, so their cost does not grow with the crowd.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::followers::SortKey;
use crate::engine::core::{Core, WorkGuard};
use crate::engine::spec::Spec;
use crate::store::{Pending, Places, Report, Reported};

const MIN_SPACING: Duration = Duration::from_millis(1);
const ROUND_TRIPS_BETWEEN_REPORTS: u32 = 4;

/// What a report needs of a local queue.
pub(super) trait ReportedQueue: Send + Sync + 'static {
    /// Gives the number of followers, and takes those that need a place.
    fn take_news(self: Arc<Self>) -> (usize, Vec<SortKey>);

    /// Gives the start of the oldest wait, and warns if that is too long ago.
    fn check_oldest_wait(&self) -> Option<Instant>;

    fn note_reply(self: Arc<Self>, sort_keys: &[SortKey], reply: Reported);
}

/// A queue's means to wake the task that reports it. The task makes its last report when this is dropped.
#[derive(Default)]
pub(super) struct Reporting(OnceLock<Arc<Notify>>);

impl Reporting {
    /// Makes sure that `queue` is reported for as long as it lasts. With `soon`, a follower is waiting for the answer.
    pub(super) fn ensure(&self, queue: &Arc<impl ReportedQueue>, core: &Arc<Core>, spec: &Arc<Spec>, soon: bool) {
        let mut is_new = false;
        let wake = self.0.get_or_init(|| {
            is_new = true;
            Arc::default()
        });
        if soon {
            wake.notify_one();
        }
        if is_new {
            let (work, spec, queue) = (WorkGuard::new(core), spec.clone(), Arc::downgrade(queue));
            let reporter = Reporter { work, spec, queue, has_note: false, longest_wait: None };
            core.background.post(Box::pin(reporter.run(wake.clone())));
            if soon {
                core.background.hurry();
            }
        }
    }
}

impl Drop for Reporting {
    fn drop(&mut self) {
        self.0.get().iter().for_each(|wake| wake.notify_one());
    }
}

struct Reporter {
    work: WorkGuard,
    spec: Arc<Spec>,
    queue: Weak<dyn ReportedQueue>,
    /// The store may have a count from this client, which must be taken back.
    has_note: bool,
    /// With the time at which it was found.
    longest_wait: Option<(Duration, Instant)>,
}

impl Reporter {
    fn lease(&self) -> Duration {
        self.spec.waiter_lease(self.work.core())
    }

    async fn run(mut self, wake: Arc<Notify>) {
        loop {
            let _ = timeout(self.lease() / 3, wake.notified()).await;
            let Some((waiting, unplaced)) = self.queue.upgrade().map(ReportedQueue::take_news) else {
                break;
            };
            if waiting > 0 || self.has_note {
                self.find_longest_wait();
                self.report(waiting, &unplaced).await;
                sleep(MIN_SPACING.max(self.work.core().round_trip.get() * ROUND_TRIPS_BETWEEN_REPORTS)).await;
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
            let since = queue.check_oldest_wait().unwrap_or(now);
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
        let replies = timeout(self.work.core().settings.request_timeout, join_all(replies)).await;
        let mut replies = replies.into_iter().flatten().map(Result::ok);
        let Some(queue) = self.queue.upgrade() else {
            return;
        };
        for sort_keys in groups {
            queue.clone().note_reply(sort_keys, replies.next().flatten().unwrap_or_default());
        }
    }

    /// `sort_keys` have one priority.
    fn send(&self, waiting: usize, sort_keys: &[SortKey]) -> Pending<Reported> {
        let core = self.work.core();
        let reserve =
            sort_keys.first().map(|sort_key| Places { priority: sort_key.priority.0, count: sort_keys.len() });
        let longest_wait = self.longest_wait.map_or(Duration::ZERO, |(wait, _)| wait);
        core.store
            .report(&self.spec.key, Report { client: core.id, waiting, longest_wait, lease: self.lease(), reserve })
    }
}
