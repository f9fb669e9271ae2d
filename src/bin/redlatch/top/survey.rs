//! Finds the locks that are worth showing, at a cost to the server that does not grow with its keys.
//!
//! One SCAN goes round and round, with a pause after each page. Each view inspects the locks that it showed last time,
//! every lock that was found to have a queue, and a bounded number of the others.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use redlatch::command::Discovered;
use redlatch::inspect::{Deadlock, Status};
use redlatch::{Client, ErrorKind, Result};
use tokio::time::{Instant, sleep};

/// A page takes a server about a millisecond, so this keeps the scan to about a twentieth of its time.
const PAUSE_AFTER_A_PAGE: Duration = Duration::from_millis(20);
/// A view stops scanning once it has found so many queues, and of the other locks it takes up only so many.
const MAX_NEW: usize = 1000;
const INSPECTED_AT_ONCE: usize = 8;

pub struct View {
    /// Those with the most waiters first, and then those that have been held longest.
    pub locks: Vec<Status>,
    pub deadlocks: Vec<Deadlock>,
    /// The scan has been through every key at least once.
    pub is_complete: bool,
}

pub struct Survey {
    client: Client,
    pattern: String,
    rows: usize,
    /// So many masters of a Redlock may fail their scan, since the others have the same locks.
    spare_masters: usize,
    /// How many have failed in this round.
    failures: usize,
    pages: Option<BoxStream<'static, Result<Vec<Discovered>>>>,
    is_complete: bool,
    /// The locks that were shown, or were part of a deadlock.
    watched: BTreeSet<String>,
}

impl Survey {
    pub fn new(client: Client, pattern: &str, rows: usize, spare_masters: usize) -> Self {
        Self {
            client,
            pattern: pattern.into(),
            rows,
            spare_masters,
            failures: 0,
            pages: None,
            is_complete: false,
            watched: BTreeSet::new(),
        }
    }

    /// Goes on with the scan `until` then at most.
    pub async fn look(&mut self, until: Instant) -> Result<View> {
        let names = &self.scan(until).await? | &self.watched;
        let inspect = async |name| match self.client.inspect(name).await {
            // It is another program's key, with a name that no lock can have.
            Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(None),
            status => status.map(|it| Some(it).filter(|it| it.waiting > 0 || !it.holders.is_empty())),
        };
        let statuses = stream::iter(names).map(inspect).buffered(INSPECTED_AT_ONCE);
        let mut locks: Vec<Status> = statuses.try_filter_map(async |status| Ok(status)).try_collect().await?;
        locks.sort_by_key(|lock| (Reverse(lock.waiting), lock.holders.first().map(|oldest| oldest.since)));

        // A cycle may be found a part at a time, so a lock that owners wait for stays watched.
        let is_traceable = |lock: &&Status| lock.waiters.iter().any(|waiter| waiter.party.is_some());
        let traceable: BTreeSet<_> =
            locks.iter().filter(is_traceable).take(MAX_NEW).map(|lock| lock.name.clone()).collect();
        let deadlocks = redlatch::command::deadlocks_among(&self.client, traceable.clone()).await?;
        locks.truncate(self.rows);
        self.watched = locks.iter().map(|lock| lock.name.clone()).chain(traceable).collect();
        Ok(View { locks, deadlocks, is_complete: self.is_complete })
    }

    async fn scan(&mut self, until: Instant) -> Result<BTreeSet<String>> {
        let mut pages = self.pages.take().unwrap_or_else(|| {
            self.failures = 0;
            redlatch::command::discover(&self.client, &self.pattern)
        });
        let (mut queued, mut others) = (BTreeSet::new(), BTreeSet::new());
        loop {
            let page = match pages.next().await {
                Some(Err(_)) if self.failures < self.spare_masters => {
                    self.failures += 1;
                    continue;
                }
                Some(page) => page?,
                None => {
                    self.is_complete = true;
                    break;
                }
            };
            for found in page {
                match found {
                    Discovered::Queue(name) => drop(queued.insert(name)),
                    Discovered::Lock(name) if others.len() < MAX_NEW => drop(others.insert(name)),
                    _ => {}
                }
            }
            sleep(PAUSE_AFTER_A_PAGE).await;
            if queued.len() >= MAX_NEW || Instant::now() >= until {
                self.pages = Some(pages);
                break;
            }
        }
        Ok(&queued | &others)
    }
}
