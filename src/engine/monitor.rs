//! Tells a holder when somebody else wants its lock. `retain_for` and `wanted()` both rest on that.
//!
//! The hold asks the store whether anybody waits, and leaves word that it is to be sent a message when somebody does. It
//! asks again at a third of the waiter lease, since a message may be lost.

use std::future::pending;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until};

use super::hold::{ActiveHold, State};
use super::inbox::{Inbox, Rival};
use super::local_queue::{LocalQueue, MAX_LOCAL_HOLDERS};
use super::retention::{RecentlyTried, Retention, last_reuse};
use super::waiter::MAX_POLL;
use crate::store::{self, Monitored, Pending, Subscriber, Topic};

pub(super) struct Monitor {
    /// `None` unless the hold may be kept after a release.
    pub(super) retention: Option<Retention>,
    is_wanted: watch::Sender<bool>,
    /// Wakes the task when the hold has become idle, or is over.
    changed: Arc<Notify>,
}

impl Monitor {
    /// Starts on a hold that has just been granted, and is to be retained.
    pub(super) fn retain(hold: &Arc<ActiveHold>, state: &mut State) {
        let trusted_until = Instant::now() + hold.engine.waiter_lease(&hold.spec);
        Self::start(hold, state, Some(Retention { trusted_until, idle_until: None, needs_timer: true }));
    }

    /// Gives `None` if the hold is over.
    fn listen(hold: &Arc<ActiveHold>) -> Option<watch::Receiver<bool>> {
        let mut state = hold.state.lock();
        if state.monitor.is_none() && !state.over {
            Self::start(hold, &mut state, None);
        }
        state.monitor.as_ref().map(|monitor| monitor.is_wanted.subscribe())
    }

    fn start(hold: &Arc<ActiveHold>, state: &mut State, retention: Option<Retention>) {
        let (engine, spec) = (&hold.engine, &hold.spec);
        let (is_wanted, changed) = Default::default();
        let monitor = state.monitor.insert(Box::new(Self { retention, is_wanted, changed }));
        let mut task = Task {
            inbox: engine.inboxes.open(hold.token.serial, spec),
            subscriber: engine.store.subscribe(Topic::Client(engine.id, &spec.key, &engine.inboxes.handler())),
            changed: monitor.changed.clone(),
            hold: hold.clone(),
        };
        let first = task.ask(monitor);
        engine.spawn(task.run(first));
    }

    pub(super) fn start_idling(&mut self, until: Instant) {
        if let Some(retention) = &mut self.retention {
            retention.idle_until = Some(until);
            if std::mem::take(&mut retention.needs_timer) {
                self.changed.notify_one();
            }
        }
    }

    /// The request goes ahead of the hold's release, which then finds nothing of it in the store.
    pub(super) fn stop(self, hold: &ActiveHold) {
        let request = store::Monitor { token: hold.token, lease: Duration::ZERO, retains: false };
        drop(hold.engine.store.monitor(&hold.spec.key, request));
        self.changed.notify_one();
    }
}

/// A request that is on its way.
struct Question {
    reply: Pending<Monitored>,
    sent: Instant,
    retains: bool,
}

struct Task {
    hold: Arc<ActiveHold>,
    inbox: Inbox,
    subscriber: Subscriber,
    changed: Arc<Notify>,
}

impl Task {
    fn lease(&self) -> Duration {
        self.hold.engine.waiter_lease(&self.hold.spec)
    }

    /// The hold's state must be locked, so that the request cannot follow the one that stops the monitor.
    fn ask(&mut self, monitor: &Monitor) -> Question {
        self.subscriber.catch_up();
        let (sent, retains) = (Instant::now(), monitor.retention.is_some());
        let request = store::Monitor { token: self.hold.token, lease: self.lease(), retains };
        Question { reply: self.hold.engine.store.monitor(&self.hold.spec.key, request), sent, retains }
    }

    /// Gives `None` once the hold is over.
    fn with_monitor<T>(&self, change: impl FnOnce(&mut Monitor) -> T) -> Option<T> {
        self.hold.state.lock().monitor.as_deref_mut().map(change)
    }

    async fn run(mut self, mut question: Question) {
        let (hold, mut is_first) = (self.hold.clone(), true);
        loop {
            let Question { reply, sent, retains } = question;
            let answer = reply.await.ok();
            if answer == Some(Monitored::Quiet) || answer == Some(Monitored::Began) && is_first {
                let until = sent + self.lease();
                self.with_monitor(|monitor| monitor.retention.iter_mut().for_each(|it| it.trusted_until = until));
            } else if answer == Some(Monitored::Began) && retains {
                // The message was lost, or there are none.
                self.recall_for_a_try();
            } else {
                self.recall();
            }
            answer.into_iter().for_each(|answer| self.set_wanted(answer == Monitored::Wanted));
            self.rest(sent).await;
            match hold.state.lock().monitor.as_deref() {
                Some(monitor) => (question, is_first) = (self.ask(monitor), false),
                None => return,
            }
        }
    }

    /// Waits until the store is to be asked again, or the hold is over.
    async fn rest(&mut self, asked: Instant) {
        let poll = (!self.subscriber.is_live()).then(|| MAX_POLL.max(self.hold.engine.inboxes.min_poll_interval()));
        let next = asked + poll.into_iter().fold(self.lease() / 3, Duration::min);
        while let Some(idle_until) = self.idle_until() {
            let now = Instant::now();
            if idle_until.is_some_and(|until| until <= now) {
                self.recall();
                continue;
            } else if next <= now {
                return;
            }
            tokio::select! {
                biased;
                rival = self.inbox.rival() => match rival {
                    // The next request leaves word again, since a waiter may still come.
                    Rival::Tried => return self.recall_for_a_try(),
                    Rival::Waits => {
                        self.recall();
                        self.set_wanted(true);
                    }
                },
                () = self.changed.notified() => {}
                () = self.subscriber.changed() => return,
                () = sleep_until(idle_until.into_iter().fold(next, Instant::min)) => {}
            }
        }
    }

    /// Gives `None` once the hold is over, and otherwise when it is to be given up if it is idle.
    fn idle_until(&self) -> Option<Option<Instant>> {
        let mut state = self.hold.state.lock();
        let last_reuse = last_reuse(state.validity.until().unwrap_or_else(|_| Instant::now()), &self.hold.spec);
        Some(state.monitor.as_mut()?.retention.as_mut().and_then(|retention| {
            retention.needs_timer = retention.idle_until.is_none();
            Some(retention.idle_until?.min(last_reuse))
        }))
    }

    fn set_wanted(&self, is_wanted: bool) {
        self.with_monitor(|monitor| monitor.is_wanted.send_replace(is_wanted));
    }

    fn recall_for_a_try(&self) {
        RecentlyTried::add(&self.hold.engine, &self.hold.spec);
        self.recall();
    }

    fn recall(&self) {
        self.hold.end_retention();
    }
}

impl ActiveHold {
    /// An idle hold is released at once, and any other as it would be without retention.
    pub(super) fn end_retention(&self) {
        let mut state = self.state.lock();
        let Some(retention) = state.monitor.as_mut().and_then(|monitor| monitor.retention.take()) else {
            return;
        };
        state.hand_overs_left = state.hand_overs_left.min(MAX_LOCAL_HOLDERS - 1);
        // The idle guard goes with the head, once the state is unlocked.
        let _head = state.head.take_if(|_| retention.idle_until.is_some());
        drop(state);
    }
}

/// Lets a lease find out whether somebody else wants its lock. It does not keep the hold.
#[derive(Clone, Default)]
pub(crate) struct Demand(pub(super) Weak<ActiveHold>);

impl Demand {
    /// Waits until somebody else waits for the lock. It never ends if the hold ends first.
    pub(crate) async fn arisen(&self) {
        let Some(hold) = self.0.upgrade() else {
            return pending().await;
        };
        let elsewhere = async { Monitor::listen(&hold)?.wait_for(|&is_wanted| is_wanted).await.ok().map(drop) };
        // Only behind a hold that has a limit can a task follow while no other has asked the store.
        let queue = LocalQueue::of(&hold.engine, &hold.spec);
        tokio::select! {
            biased;
            () = queue.followed(), if hold.spec.role.limit > 0 => {}
            Some(()) = elsewhere => {}
            else => pending().await,
        }
    }
}
