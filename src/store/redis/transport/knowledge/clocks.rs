//! Measures how far apart the clocks of a deployment's servers are.
//!
//! A lease is stored as a time on its master's clock. After a failover or a slot move another server's clock ends it, and
//! one that is ahead ends it early. So each lease is made longer in Redis by the largest offset, and the holder's validity
//! stays what it asked for.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use redis::ConnectionInfo;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::witnesses::ask;
use crate::base::planted::is_planted;
use crate::store::redis::transport::Settings;
use crate::store::redis::transport::router::Transport;

const PERIOD: Duration = Duration::from_secs(60);
/// A validity allows for so much already.
const NEGLIGIBLE: Duration = Duration::from_millis(2);
/// A clock that is further off than this is not allowed for in full, or a dead holder's lock could last for years.
pub(crate) const MAX_ALLOWANCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Clocks {
    /// The largest offset between two servers at the last measurement, in ms.
    spread: AtomicU64,
    /// The deployment has a server that may not have been measured.
    pub(crate) servers_changed: Arc<Notify>,
}

impl Clocks {
    pub(crate) fn spread(&self) -> Duration {
        Duration::from_millis(self.spread.load(Relaxed))
    }

    /// What to add to each lease, if anything.
    pub(crate) fn allowance(&self) -> Option<Duration> {
        Some(self.spread().min(MAX_ALLOWANCE))
            .filter(|&spread| spread > NEGLIGIBLE && !is_planted("no-clock-allowance"))
    }
}

/// Measures whenever the servers change, and now and then while the client is active.
pub(crate) async fn follow(transport: Arc<Transport>) {
    let clocks = &transport.clocks;
    loop {
        if timeout(PERIOD, clocks.servers_changed.notified()).await.is_err() {
            transport.activity.until_active().await;
        }
        let servers = transport.named_servers();
        if servers.len() < 2 {
            continue;
        }
        let epoch = Instant::now();
        let readings = join_all(servers.iter().map(|server| read(server, &transport.settings, epoch))).await;
        let readings: Vec<_> = readings.into_iter().flatten().collect();
        // A server that did not answer may be the one that is off.
        let floor = if readings.len() < servers.len() { clocks.spread() } else { Duration::ZERO };
        let (before, spread) = (clocks.allowance(), spread_of(&readings).max(floor));
        clocks.spread.store(spread.as_micros().div_ceil(1000) as u64, Relaxed);
        if clocks.allowance() > before.map(|before| before + NEGLIGIBLE) {
            transport.activity.reclaim_holds();
        }
    }
}

/// The least and the most that a server's clock can have shown at one moment.
struct Reading {
    least: Duration,
    most: Duration,
}

async fn read(server: &ConnectionInfo, settings: &Settings, epoch: Instant) -> Option<Reading> {
    let ((seconds, micros), sent) = ask::<(u64, u64)>(server, settings, &["TIME"], settings.request_timeout).await?;
    let time = Duration::from_secs(seconds).checked_add(Duration::from_micros(micros))?;
    Some(Reading { least: time.checked_sub(epoch.elapsed())?, most: time.checked_sub(sent - epoch)? })
}

/// The offset that is certain. What a round trip may hide of it is covered by the holder's allowance for drift.
fn spread_of(readings: &[Reading]) -> Duration {
    let latest = readings.iter().map(|reading| reading.least).max().unwrap_or_default();
    readings.iter().map(|reading| latest.saturating_sub(reading.most)).max().unwrap_or_default()
}
