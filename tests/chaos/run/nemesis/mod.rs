//! Injects the faults. The servers have one stream of them, and each worker has its own, so they overlap.
//!
//! The servers are healthy again before their next fault, and never fail over by themselves. So the
//! history knows of every moment at which data could be lost, however busy the machine is.

mod cluster;
mod replication;
mod resources;
mod servers;
mod workers;

use std::ops::Range;
use std::time::Duration;

use chaos::history::Setup;
use fastrand::Rng;
use futures_util::future::join_all;
use test_support::{Deployment, millis, secs};
use tokio::time::{Instant, sleep, sleep_until};

pub use self::servers::Fault as ServerFault;
use crate::journal::Journal;
use crate::worker::Seat;

/// No fault starts in the first part of each period.
const PERIOD: Duration = secs(12);
const FIRST_LULL: Duration = secs(1);
const LULL: Duration = secs(3);
/// A Sentinel that was starved of CPU does nothing for half a minute.
const HEALING_LIMIT: Duration = secs(120);

pub async fn rage(
    deployment: &Deployment,
    setup: &Setup,
    seats: &mut [Seat<'_>],
    journal: &Journal,
    span: Duration,
    only: Option<ServerFault>,
    rng: &mut Rng,
) {
    let start = Instant::now();
    let relays = seats.iter().map(|seat| seat.relays).collect();
    let mut dice = || Dice { rng: rng.fork(), start, end: start + span };
    let servers = servers::Servers::new(deployment, setup, relays, journal, dice()).torment(only);
    let workers = join_all(seats.iter_mut().map(|seat| workers::torment(seat, journal, dice())));
    tokio::join!(servers, workers, sleep_until(start + span));
}

/// The choices of one stream of faults.
struct Dice {
    rng: Rng,
    start: Instant,
    end: Instant,
}

impl Dice {
    /// Waits for the time of the next fault, and draws it. `None` when the storm is over.
    ///
    /// No kind comes again until all have come, so that a short run sees as many as it can.
    async fn next<T: Copy>(&mut self, gap_millis: Range<u64>, kinds: &[T], deck: &mut Vec<T>) -> Option<T> {
        let mut due = Instant::now().max(self.start + FIRST_LULL) + millis(self.rng.u64(gap_millis));
        let into_period = millis(((due - self.start).as_millis() % PERIOD.as_millis()) as u64);
        if due > self.start + PERIOD && into_period < LULL {
            due += LULL;
        }
        if due >= self.end {
            return None;
        }
        sleep_until(due).await;
        if deck.is_empty() {
            deck.extend(kinds);
            self.rng.shuffle(deck);
        }
        deck.pop()
    }

    /// From a fraction of a lease to more than two.
    async fn linger(&mut self) {
        sleep(millis(self.rng.u64(50..1000))).await;
    }
}
