//! The masters of one simulation, and the schedule of all that travels between them and their clients.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::{Link, Run, Terms};
use crate::Memory;
use crate::base::clock::WallClock;
use crate::store::{Key, Listing, Reply, Step};

/// The time of day at which every simulation begins.
const EPOCH: Duration = Duration::from_secs(1_800_000_000);

pub struct Network {
    pub(super) terms: Terms,
    started: Instant,
    pub(super) rng: Mutex<Rng>,
    /// A master that is down is `None`.
    masters: Mutex<Vec<Option<Arc<Run>>>>,
    /// How long a master takes over each request, and until when each master is busy.
    work: Mutex<(Duration, BTreeMap<usize, Instant>)>,
    pub(super) links: Mutex<Vec<Arc<Link>>>,
    /// What is on its way through the network, by when it arrives and then by when it was sent.
    schedule: Mutex<BTreeMap<(Instant, u64), BoxFuture<'static, ()>>>,
    scheduled: AtomicU64,
    schedule_changed: Notify,
}

impl Network {
    /// `rng` makes the network's own choices, such as each delay.
    pub fn start(terms: Terms, rng: Rng) -> Arc<Self> {
        let network = Arc::new(Self {
            masters: Mutex::new(vec![None; terms.redlock_masters.unwrap_or(1)]),
            terms,
            started: Instant::now(),
            rng: Mutex::new(rng),
            work: Mutex::default(),
            links: Mutex::default(),
            schedule: Mutex::default(),
            scheduled: 0.into(),
            schedule_changed: Notify::new(),
        });
        network.masters.lock().fill_with(|| Some(Run::new(network.empty_store())));
        tokio::spawn(network.clone().deliver());
        network
    }

    /// A clock that is `ahead` of the masters'.
    pub(super) fn wall_clock(&self, ahead: Duration) -> WallClock {
        WallClock::Following(self.started, EPOCH + ahead)
    }

    pub fn master_count(&self) -> usize {
        self.masters.lock().len()
    }

    pub fn master(&self, master: usize) -> Option<Arc<Run>> {
        self.masters.lock()[master].clone()
    }

    pub fn empty_store(&self) -> Memory {
        Memory::with_clock(self.wall_clock(Duration::ZERO))
    }

    /// Starts a new run with this data. A client that has a connection to another run does not notice by itself.
    pub fn start_master(&self, master: usize, data: Memory) -> Arc<Run> {
        if self.terms.redlock_masters.is_none() {
            data.begin_grace(self.terms.restart_grace);
        }
        self.masters.lock()[master].insert(Run::new(data)).clone()
    }

    pub fn set_time_per_request(&self, time: Duration) {
        self.work.lock().0 = time;
    }

    /// How long a new request waits for the master to finish those before it.
    pub(super) fn take_turn(&self, master: usize) -> Duration {
        let ((time, busy_until), now) = (&mut *self.work.lock(), Instant::now());
        let until = busy_until.entry(master).or_insert(now);
        std::mem::replace(until, now.max(*until) + *time).saturating_duration_since(now)
    }

    /// It loses all that it had.
    pub fn kill_master(&self, master: usize) {
        self.masters.lock()[master] = None;
        self.links_to(master).iter().for_each(|link| link.disconnect());
    }

    pub fn links_to(&self, master: usize) -> Vec<Arc<Link>> {
        self.links.lock().iter().filter(|link| link.master == master).cloned().collect()
    }

    /// Events that are due at one time run in the order in which they were scheduled.
    pub(super) fn schedule(&self, due: Instant, event: impl Future<Output = ()> + Send + 'static) {
        self.schedule.lock().insert((due, self.scheduled.fetch_add(1, Relaxed)), event.boxed());
        self.schedule_changed.notify_one();
    }

    async fn deliver(self: Arc<Self>) {
        loop {
            let next = self.schedule.lock().first_key_value().map(|(&key, _)| key);
            match next {
                Some(key) if key.0 <= Instant::now() => {
                    let event = self.schedule.lock().remove(&key);
                    event.unwrap().await;
                }
                Some((due, _)) => drop(timeout_at(due, self.schedule_changed.notified()).await),
                None => self.schedule_changed.notified().await,
            }
        }
    }

    /// The key of every lock that still has a holder or a waiter.
    pub async fn locks_in_use(&self) -> Vec<String> {
        let mut in_use = Vec::new();
        for master in (0..self.master_count()).filter_map(|master| self.master(master)) {
            let master = master.memory.connection(true);
            for key in master.scan("", "*").await.expect("memory has no faults") {
                let response = master.send(&Key::new("", &key), &Step::Inspect(1), None).await;
                if response.expect("memory has no faults").reply != Reply::Listing(Listing::default()) {
                    in_use.push(key);
                }
            }
        }
        in_use
    }

    /// The links and the schedule lead back to the network, which would never be freed without this call.
    pub fn stop(&self) {
        let links = std::mem::take(&mut *self.links.lock());
        let _events = std::mem::take(&mut *self.schedule.lock());
        links.iter().for_each(|link| link.kill());
    }
}
