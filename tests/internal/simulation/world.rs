//! What all workers share: the masters, the network's schedule, the history and the mailbox for tickets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::history::{Effect, Event, Fault, NEMESIS, Process, Record, Setup, Time};
use super::link::Link;
use super::replication::Run;
use super::workload::Letter;
use crate::Memory;
use crate::base::clock::WallClock;
use crate::store::{Key, Listing, Reply, Step};

/// The time of day at which every simulation begins.
const EPOCH: Duration = Duration::from_secs(1_800_000_000);

pub(super) struct World {
    pub(super) setup: Setup,
    started: Instant,
    /// For the network's choices.
    pub(super) rng: Mutex<Rng>,
    /// A master that is down is `None`.
    masters: Mutex<Vec<Option<Arc<Run>>>>,
    /// How long a master takes over each request, and until when each master is busy.
    work: Mutex<(Duration, BTreeMap<usize, Instant>)>,
    pub(super) links: Mutex<Vec<Arc<Link>>>,
    pub(super) mailbox: Mutex<Option<Letter>>,
    records: Mutex<Vec<Record>>,
    clock_readings: AtomicU64,
    /// What is on its way through the network, by when it arrives and then by when it was sent.
    schedule: Mutex<BTreeMap<(Instant, u64), BoxFuture<'static, ()>>>,
    scheduled: AtomicU64,
    schedule_changed: Notify,
}

impl World {
    pub(super) fn start(setup: Setup, rng: Rng) -> Arc<Self> {
        let world = Arc::new(Self {
            masters: Mutex::new(vec![None; setup.redlock_masters.unwrap_or(1)]),
            setup,
            started: Instant::now(),
            rng: Mutex::new(rng),
            work: Mutex::default(),
            links: Mutex::default(),
            mailbox: Mutex::default(),
            records: Mutex::default(),
            clock_readings: 0.into(),
            schedule: Mutex::default(),
            scheduled: 0.into(),
            schedule_changed: Notify::new(),
        });
        world.masters.lock().fill_with(|| Some(Run::new(world.empty_store())));
        world.note(NEMESIS, Event::Began(world.setup.clone()));
        tokio::spawn(world.clone().run_network());
        world
    }

    /// A clock that is `ahead` of the masters'.
    pub(super) fn wall_clock(&self, ahead: Duration) -> WallClock {
        WallClock::Following(self.started, EPOCH + ahead)
    }

    pub(super) fn master_count(&self) -> usize {
        self.masters.lock().len()
    }

    pub(super) fn master(&self, master: usize) -> Option<Arc<Run>> {
        self.masters.lock()[master].clone()
    }

    pub(super) fn empty_store(&self) -> Memory {
        Memory::with_clock(self.wall_clock(Duration::ZERO))
    }

    /// Starts a new run with this data. A client that has a connection to another run does not notice by itself.
    pub(super) fn start_master(&self, master: usize, data: Memory) -> Arc<Run> {
        if self.setup.redlock_masters.is_none() {
            data.begin_grace(self.setup.restart_grace);
        }
        self.masters.lock()[master].insert(Run::new(data)).clone()
    }

    pub(super) fn set_time_per_request(&self, time: Duration) {
        self.work.lock().0 = time;
    }

    /// How long a new request waits for the master to finish those before it.
    pub(super) fn take_turn(&self, master: usize) -> Duration {
        let ((time, busy_until), now) = (&mut *self.work.lock(), Instant::now());
        let until = busy_until.entry(master).or_insert(now);
        std::mem::replace(until, now.max(*until) + *time).saturating_duration_since(now)
    }

    /// It loses all that it had.
    pub(super) fn kill_master(&self, master: usize) {
        self.masters.lock()[master] = None;
        self.links_to(master).iter().for_each(|link| link.disconnect());
    }

    pub(super) fn links_to(&self, master: usize) -> Vec<Arc<Link>> {
        self.links.lock().iter().filter(|link| link.master == master).cloned().collect()
    }

    /// Events that are due at one time run in the order in which they were scheduled.
    pub(super) fn schedule(&self, due: Instant, event: impl Future<Output = ()> + Send + 'static) {
        self.schedule.lock().insert((due, self.scheduled.fetch_add(1, Relaxed)), event.boxed());
        self.schedule_changed.notify_one();
    }

    async fn run_network(self: Arc<Self>) {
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

    /// Much happens at one instant of the paused clock, so each reading is a nanosecond later than the last.
    pub(super) fn now(&self) -> Time {
        self.started.elapsed() + Duration::from_nanos(self.clock_readings.fetch_add(1, Relaxed))
    }

    pub(super) fn note_at(&self, at: Time, by: Process, event: Event) {
        self.records.lock().push(Record { at, by, event });
    }

    pub(super) fn note(&self, by: Process, event: Event) {
        self.note_at(self.now(), by, event);
    }

    /// Notes a fault that ends now.
    pub(super) fn note_fault(&self, name: &str, since: Time, effect: Effect) {
        self.note(NEMESIS, Event::Fault(Fault { name: name.into(), since, effect }));
    }

    /// Notes every lock that still has a holder or a waiter.
    pub(super) async fn note_leftovers(&self) {
        for master in (0..self.master_count()).map(|master| self.master(master).unwrap().memory.connection(true)) {
            for key in master.scan("", "*").await.unwrap() {
                let response = master.send(&Key::new("", &key), &Step::Inspect(1), None).await.unwrap();
                if response.reply != Reply::Listing(Listing::default()) {
                    self.note(NEMESIS, Event::Leftover(key));
                }
            }
        }
    }

    /// Ends the simulation, and gives its records in order of time.
    pub(super) fn history(&self) -> Vec<Record> {
        // These lead back to the world, which would never be freed otherwise.
        let (links, _events) = (std::mem::take(&mut *self.links.lock()), std::mem::take(&mut *self.schedule.lock()));
        links.iter().for_each(|link| link.kill());
        let mut records = std::mem::take(&mut *self.records.lock());
        records.sort_by_key(|record| record.at);
        records
    }
}
