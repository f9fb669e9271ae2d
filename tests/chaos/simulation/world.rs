//! What all workers share: the network with its masters, the history and the mailbox for tickets.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use chaos::history::{Effect, Event, Fault, NEMESIS, Process, Record, Setup, Time};
use chaos::workload::{Letter, REQUEST_TIMEOUT, TTL};
use fastrand::Rng;
use parking_lot::Mutex;
use redlatch::simulation::{Network, Terms};
use tokio::time::Instant;

pub(super) struct World {
    pub(super) setup: Setup,
    pub(super) network: Arc<Network>,
    pub(super) mailbox: Mutex<Option<Letter>>,
    started: Instant,
    records: Mutex<Vec<Record>>,
    clock_readings: AtomicU64,
}

impl World {
    pub(super) fn start(setup: Setup, rng: Rng) -> Arc<Self> {
        let terms = Terms {
            prefix: setup.prefix.clone(),
            redlock_masters: setup.redlock_masters,
            restart_grace: setup.restart_grace,
            longest_lease: setup.longest_lease,
            ttl: TTL,
            request_timeout: REQUEST_TIMEOUT,
        };
        let world = Arc::new(Self {
            setup,
            network: Network::start(terms, rng),
            mailbox: Mutex::default(),
            started: Instant::now(),
            records: Mutex::default(),
            clock_readings: 0.into(),
        });
        world.note(NEMESIS, Event::Began(world.setup.clone()));
        world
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
        for key in self.network.locks_in_use().await {
            self.note(NEMESIS, Event::Leftover(key));
        }
    }

    /// Ends the simulation, and gives its records in order of time.
    pub(super) fn history(&self) -> Vec<Record> {
        self.network.stop();
        let mut records = std::mem::take(&mut *self.records.lock());
        records.sort_by_key(|record| record.at);
        records
    }
}
