//! Finds out whether somebody else wants a lock that is held. `retain_for` and `wanted()` both rest on that.
//!
//! It asks the store whether anybody waits, and leaves word that it is to be sent a message when somebody does. It
//! asks again at a third of the waiter lease, since a message may be lost.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until};

use super::core::Core;
use super::inbox::{Inbox, Rival};
use super::pacer::MAX_POLL;
use super::spec::Spec;
use crate::store::{self, Monitored, Pending, Subscriber, Token, Topic};

pub(super) struct Monitor {
    core: Arc<Core>,
    spec: Arc<Spec>,
    token: Token,
    state: Mutex<MonitorState>,
    is_wanted: watch::Sender<bool>,
    /// Signalled at a recall, and when the monitor stops.
    changed: Notify,
}

struct MonitorState {
    /// Until when the store's last word that nobody has asked for the lock is recent enough to go by. It is `None` after a
    /// recall, and for a monitor that hears only of those who wait.
    unasked_until: Option<Instant>,
    /// The recall was for a rival that only tried.
    was_tried: bool,
    is_stopped: bool,
}

impl Monitor {
    /// With `hears_of_tries`, the hold must have been granted just now. The first request is sent before this returns.
    pub(super) fn start(core: &Arc<Core>, spec: &Arc<Spec>, token: Token, hears_of_tries: bool) -> Arc<Self> {
        let unasked_until = hears_of_tries.then(|| Instant::now() + spec.waiter_lease(core));
        let monitor = Arc::new(Self {
            core: core.clone(),
            spec: spec.clone(),
            token,
            state: Mutex::new(MonitorState { unasked_until, was_tried: false, is_stopped: false }),
            is_wanted: watch::Sender::new(false),
            changed: Notify::new(),
        });
        let mut requester = Requester {
            inbox: core.inboxes.open(token.serial, &spec.key, spec.role.owner_hash()),
            subscriber: core.store.subscribe(Topic::Client(core.id, &spec.key, &core.inboxes.handler())),
            monitor: monitor.clone(),
        };
        let first = requester.ask();
        core.spawn(requester.run(first));
        monitor
    }

    pub(super) fn is_wanted(&self) -> bool {
        *self.is_wanted.borrow()
    }

    /// Waits until somebody else waits for the lock.
    pub(super) async fn wanted(&self) {
        let _ = self.is_wanted.subscribe().wait_for(|&is_wanted| is_wanted).await;
    }

    /// Whether nobody else has asked for the lock since its grant, as far as recent word from the store shows.
    pub(super) fn is_unasked_for(&self, now: Instant) -> bool {
        self.state.lock().unasked_until.is_some_and(|until| now < until)
    }

    pub(super) fn is_recalled(&self) -> bool {
        self.state.lock().unasked_until.is_none()
    }

    /// From now on the lock counts as asked for.
    pub(super) fn recall(&self) {
        if self.state.lock().unasked_until.take().is_some() {
            self.changed.notify_waiters();
        }
    }

    /// Waits for a recall or a stop. It says whether that was for a rival that only tried.
    pub(super) async fn recalled(&self) -> bool {
        self.until(|state| state.unasked_until.is_none()).await;
        self.state.lock().was_tried
    }

    /// The request goes ahead of the hold's release, which then finds nothing of the monitor in the store.
    pub(super) fn stop(&self) {
        let mut state = self.state.lock();
        state.is_stopped = true;
        state.unasked_until = None;
        let request = store::Monitor { token: self.token, lease: Duration::ZERO, retains: false };
        drop(self.core.store.monitor(&self.spec.key, request));
        self.changed.notify_waiters();
    }

    fn recall_for_a_try(&self) {
        self.state.lock().was_tried = true;
        self.recall();
    }

    async fn until(&self, condition: impl Fn(&MonitorState) -> bool) {
        loop {
            let changed = self.changed.notified();
            if condition(&self.state.lock()) {
                return;
            }
            changed.await;
        }
    }
}

/// A request that is on its way.
struct Question {
    reply: Pending<Monitored>,
    sent: Instant,
    hears_of_tries: bool,
}

/// The monitor's task.
struct Requester {
    monitor: Arc<Monitor>,
    inbox: Inbox,
    subscriber: Subscriber,
}

impl Requester {
    fn lease(&self) -> Duration {
        self.monitor.spec.waiter_lease(&self.monitor.core)
    }

    /// Gives `None` once the monitor has stopped.
    fn ask(&mut self) -> Option<Question> {
        self.subscriber.catch_up();
        let Monitor { core, spec, token, state, .. } = &*self.monitor;
        // The state stays locked, so that the request cannot follow the one that stops the monitor.
        let state = Some(state.lock()).filter(|state| !state.is_stopped)?;
        let hears_of_tries = state.unasked_until.is_some();
        let request = store::Monitor { token: *token, lease: self.lease(), retains: hears_of_tries };
        Some(Question { sent: Instant::now(), reply: core.store.monitor(&spec.key, request), hears_of_tries })
    }

    async fn run(mut self, mut question: Option<Question>) {
        let monitor = self.monitor.clone();
        let mut is_first = true;
        while let Some(Question { reply, sent, hears_of_tries }) = question {
            let answer = reply.await.ok();
            if answer == Some(Monitored::Quiet) || answer == Some(Monitored::Began) && is_first {
                if let Some(until) = &mut monitor.state.lock().unasked_until {
                    *until = sent + self.lease();
                }
            } else if answer == Some(Monitored::Began) && hears_of_tries {
                // The message was lost, or there are none.
                monitor.recall_for_a_try();
            } else {
                monitor.recall();
            }
            if let Some(answer) = answer {
                monitor.is_wanted.send_replace(answer == Monitored::Wanted);
            }
            self.rest(sent).await;
            question = self.ask();
            is_first = false;
        }
    }

    /// Waits until the store is to be asked again, or the monitor has stopped.
    async fn rest(&mut self, asked: Instant) {
        let monitor = &self.monitor;
        let poll = (!self.subscriber.is_live()).then(|| MAX_POLL.max(monitor.core.inboxes.min_poll_interval()));
        let next = asked + poll.into_iter().fold(self.lease() / 3, Duration::min);
        loop {
            tokio::select! {
                biased;
                rival = self.inbox.rival() => match rival {
                    // The next request leaves word again, since a waiter may still come.
                    Rival::Tried => return monitor.recall_for_a_try(),
                    Rival::Waits => {
                        monitor.recall();
                        monitor.is_wanted.send_replace(true);
                    }
                },
                () = monitor.until(|state| state.is_stopped) => return,
                () = self.subscriber.changed() => return,
                () = sleep_until(next) => return,
            }
        }
    }
}
