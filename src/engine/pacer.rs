//! How a waiter spends the time between two requests.
//!
//! It sleeps until a message comes, the holder's lease could have run out, or its entry in the store's queue needs refreshing.
//! Where no message can be expected, it polls.

use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use tokio::time::{Instant, sleep_until};

use super::core::Core;
use super::deadline::WaitDeadline;
use super::inbox::{Handed, Inbox};
use super::spec::Spec;
use crate::store::{Busy, Subscriber, Topic};

/// With no message to expect, the first waiter of a queue asks at least this often.
pub(super) const MAX_POLL: Duration = Duration::from_millis(50);
const MIN_POLL: Duration = Duration::from_millis(2);

pub(super) trait Pacer: Send + Sync {
    /// The next request will answer whatever has been heard so far.
    fn before_request(&mut self);

    /// A request has failed.
    fn note_outage(&self) {}

    /// Waits for a grant, or for a reason to ask again, until the deadline at most.
    fn pause<'a>(&'a mut self, pause: Pause<'a>) -> BoxFuture<'a, Woken>;
}

/// How things stand after a refusal.
pub(super) struct Pause<'a> {
    pub(super) core: &'a Core,
    pub(super) spec: &'a Spec,
    pub(super) inbox: &'a Inbox,
    pub(super) deadline: &'a WaitDeadline,
    pub(super) busy: Busy,
    /// When the refused request was sent.
    pub(super) asked: Instant,
    pub(super) waiting_since: Instant,
}

/// How a pause has ended.
pub(super) enum Woken {
    Handed(Handed),
    /// The last answer is out of date, so the waiter asks again even if its time is up.
    MustAsk,
    StillBusy,
}

impl Pause<'_> {
    /// The time until the next poll, unless a message can be expected. Polls are quick at first and near the front of the queue,
    /// where the lock is likeliest to come soon.
    pub(super) fn poll_interval(&self, subscriber: Option<&Subscriber>, ahead: u32) -> Option<Duration> {
        let expects_message = subscriber.is_some_and(Subscriber::is_live) && !self.busy.foreign;
        let alone = (self.waiting_since.elapsed() / 8).clamp(MIN_POLL, MAX_POLL) * ahead.saturating_add(1);
        (!expects_message).then(|| self.core.random.jittered(alone.max(self.core.inboxes.min_poll_interval())))
    }

    /// Sleeps for `poll` at most. Any change of `subscriber` ends the sleep too.
    pub(super) async fn sleep(&self, poll: Option<Duration>, subscriber: Option<&mut Subscriber>) -> Woken {
        let now = Instant::now();
        let expiry = self.busy.expires_in.map(|left| left + Duration::from_millis(1));
        let sooner = poll.into_iter().chain(expiry).filter_map(|pause| now.checked_add(pause));
        let next =
            sooner.chain(self.deadline.end).fold(self.asked + self.spec.waiter_lease(self.core) / 3, Instant::min);
        let timer = async {
            match subscriber {
                Some(subscriber) => subscriber.wait(next).await,
                None => sleep_until(next).await,
            }
        };
        tokio::select! {
            biased;
            handed = self.inbox.next(|| true) => handed.map_or(Woken::MustAsk, Woken::Handed),
            () = timer => Woken::StillBusy,
        }
    }
}

/// For a waiter that has an entry in the store's queue. It listens on its client's channel.
#[derive(Default)]
pub(super) struct InQueue(Option<Subscriber>);

impl Pacer for InQueue {
    fn before_request(&mut self) {
        if let Some(subscriber) = &mut self.0 {
            subscriber.catch_up();
        }
    }

    fn pause<'a>(&'a mut self, pause: Pause<'a>) -> BoxFuture<'a, Woken> {
        let Pause { core, spec, .. } = pause;
        let is_new = self.0.is_none();
        let subscribe = || core.store.subscribe(Topic::Client(core.id, &spec.key, &core.inboxes.handler()));
        let subscriber = self.0.get_or_insert_with(subscribe);
        // The release may have come between the request and the subscription.
        let poll = match is_new && subscriber.began_after(pause.asked) {
            true => Some(Duration::ZERO),
            false => pause.poll_interval(Some(subscriber), pause.busy.ahead),
        };
        async move { pause.sleep(poll, Some(subscriber)).await }.boxed()
    }
}
