//! Waiting for a record that someone else is making, or for the turn to make it.
//!
//! A waiter stands in the lock's queue, so exactly one takes over if the holder
//! fails or dies. But it does not need the lock to read: it reads the record
//! on each message, so all waiters have it together.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use tokio::time::Instant;

use super::handle::{Reading, RecordHandle};
use crate::base::error::Result;
use crate::engine::{Spec, Wait};
use crate::handles::guard::Guard;
use crate::store::Subscriber;

const POLL: Duration = Duration::from_millis(25);
/// The holder may be a client that is not allowed to publish.
const POLL_WHILE_SUBSCRIBED: Duration = Duration::from_millis(500);

pub(super) enum WaitState {
    /// Somebody else holds the lock, or nobody does.
    Watching,
    /// The caller holds the lock.
    Holding(Guard),
    /// The wait is over, and this is the last reading.
    TimeUp,
}

pub(super) struct RecordWaiter<'a> {
    handle: &'a RecordHandle,
    spec: &'a Arc<Spec>,
    /// `None` is for ever.
    deadline: Option<Instant>,
    rides_out_outages: bool,
    waiting: Option<(Subscriber, BoxFuture<'a, Result<Option<Guard>>>)>,
}

impl<'a> RecordWaiter<'a> {
    pub(super) fn new(handle: &'a RecordHandle, spec: &'a Arc<Spec>, deadline: Option<Instant>) -> Self {
        Self { handle, spec, deadline, rides_out_outages: true, waiting: None }
    }

    /// With `false` it fails as soon as a read does.
    pub(super) fn riding_out_outages(self, rides_out_outages: bool) -> Self {
        Self { rides_out_outages, ..self }
    }

    /// The reading after `last`, which did not have what the caller wants.
    pub(super) async fn next(&mut self, last: Reading) -> Result<(Reading, WaitState)> {
        let (handle, rides_out_outages) = (self.handle, self.rides_out_outages);
        let mut read_now = false;
        let (subscriber, lock) = match &mut self.waiting {
            Some(waiting) => waiting,
            None => {
                let free = last.snapshot.holder.is_none();
                if free && let Some(guard) = handle.lock(self.spec, Wait::No).await? {
                    return holding(handle, guard).await;
                }
                let left =
                    self.deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
                if left.is_zero() {
                    let reading = if free { handle.read().await? } else { last };
                    return Ok((reading, WaitState::TimeUp));
                }
                let subscriber = handle.subscribe();
                // A new subscription wakes its subscriber; an old one may have had the message.
                read_now = subscriber.is_live();
                let lock = handle.lock(self.spec, Wait::For(left)).boxed();
                self.waiting.insert((subscriber, lock))
            }
        };
        let watch = async {
            loop {
                if !std::mem::take(&mut read_now) {
                    let poll = if subscriber.is_live() { POLL_WHILE_SUBSCRIBED } else { POLL };
                    subscriber.wait(Instant::now() + handle.engine.random.jittered(poll)).await;
                }
                match handle.read().await {
                    // The wait for the lock decides how long an outage may last.
                    Err(error) if error.is_transient() && rides_out_outages => {}
                    reading => return reading,
                }
            }
        };
        let won = tokio::select! {
            biased;
            won = lock => won?,
            reading = watch => return Ok((reading?, WaitState::Watching)),
        };
        self.waiting = None;
        match won {
            Some(guard) => holding(handle, guard).await,
            None => Ok((handle.read().await?, WaitState::TimeUp)),
        }
    }
}

async fn holding(handle: &RecordHandle, guard: Guard) -> Result<(Reading, WaitState)> {
    Ok((handle.read_as(&guard).await?, WaitState::Holding(guard)))
}
