//! The one task of a client. It renews the holds that are due, and runs the client's [background](super::background) work.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep_until};

use super::core::Core;
use super::hold::{ActiveHold, Holds};
use super::parts::Engine;
use super::reclaim;
use super::settings::Settings;
use super::validity::LossReason;
use crate::base::backoff::Random;
use crate::store::{ClientId, Store};

/// When more holds than this are due, the next round of renewals waits for the replies to this one. Many renewals
/// then take little memory, and other requests do not queue behind all of them.
const HOLDS_AT_ONCE: usize = 128;
/// A round is waited for only so long, or one silent server would hold up the renewals on the others.
const MAX_ROUND: Duration = Duration::from_millis(1);

/// Makes an engine. It also gives the watchdog's task, which the caller must spawn. The store is stopped when that ends.
pub(crate) fn start(
    settings: Settings,
    store: Store,
    id: ClientId,
    random: Random,
) -> (Arc<Engine>, impl Future<Output = ()> + Send + 'static) {
    let engine = Arc::new(Engine::new(Core::new(settings, store, id, random)));
    engine.store.attach(reclaim::for_store(&engine.holds));
    // It is made here, so that it is dropped even if the task never starts.
    let stop = StopOnDrop(engine.clone());
    let task = async move {
        let engine = &stop.0;
        tokio::select! {
            biased;
            () = engine.gate.drained() => {}
            never = engine.background.run() => match never {},
            never = renew(&engine.holds) => match never {},
            () = engine.pending_calls.keep_sweeping() => {}
        }
        drop(stop);
    };
    (engine, task)
}

/// Stops the engine however the watchdog ends, its runtime's end included.
struct StopOnDrop(Arc<Engine>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        let engine = &self.0;
        let holds = engine.holds.stop();
        engine.background.stop();
        engine.close();
        holds.iter().for_each(|hold| hold.lose(LossReason::Closed));
        engine.store.stop();
        engine.gate.mark_stopped();
    }
}

async fn renew(holds: &Holds) -> Infallible {
    let mut renewals = FuturesUnordered::new();
    let alarm = sleep_until(Instant::now());
    tokio::pin!(alarm);
    loop {
        renewals.extend(holds.take_due(HOLDS_AT_ONCE).into_iter().filter_map(ActiveHold::on_due));
        let now = Instant::now();
        let next_wake = holds.next_wake().unwrap_or(now);
        let is_behind = next_wake <= now;
        alarm.as_mut().reset(if is_behind { now + MAX_ROUND } else { next_wake });
        let round = async {
            while renewals.next().await.is_some() {}
            if is_behind { yield_now().await } else { pending().await }
        };
        tokio::select! {
            biased;
            () = round => {}
            () = &mut alarm => {}
            () = holds.wakes_watchdog.notified() => {}
        }
    }
}
