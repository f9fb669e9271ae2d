//! Work that a client finishes by itself, such as a release whose caller has gone. Posting it needs no runtime.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

/// The request of a clean-up is already on its way, so looking after it can wait this long.
const CLEAN_UP_DELAY: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct Background {
    posted: Mutex<Posted>,
    has_work: Notify,
    has_urgent_work: Notify,
}

#[derive(Default)]
struct Posted {
    work: Vec<BoxFuture<'static, ()>>,
    is_stopped: bool,
}

impl Background {
    /// The work begins after a short delay, along with whatever else is posted meanwhile.
    pub(super) fn post(&self, work: BoxFuture<'static, ()>) {
        let mut posted = self.posted.lock();
        if posted.is_stopped {
            // Dropping the work may post more.
            return drop(posted);
        }
        posted.work.push(work);
        if posted.work.len() == 1 {
            self.has_work.notify_one();
        }
    }

    /// Begins what has been posted without that delay.
    pub(super) fn hurry(&self) {
        self.has_urgent_work.notify_one();
    }

    pub(super) async fn run(&self) -> Infallible {
        let mut running = FuturesUnordered::new();
        loop {
            let delayed = async {
                self.has_work.notified().await;
                sleep(CLEAN_UP_DELAY).await;
            };
            tokio::select! {
                biased;
                () = async { while running.next().await.is_some() {} }.then(|()| pending()) => {}
                () = self.has_urgent_work.notified() => {}
                () = delayed => {}
            }
            running.extend(std::mem::take(&mut self.posted.lock().work));
        }
    }

    /// Drops what has been posted, and all that is posted later.
    pub(super) fn stop(&self) {
        let _dropped = std::mem::replace(&mut *self.posted.lock(), Posted { work: Vec::new(), is_stopped: true });
    }
}
