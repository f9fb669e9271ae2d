//! Waiting for a record that someone else is making, or for the turn to make it.
//!
//! A waiter stands in the lock's queue, so exactly one takes over if the holder
//! fails or dies. But it does not need the lock to read: it reads the record
//! on each message, so all waiters have it together.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use tokio::time::Instant;

use super::handle::RecordHandle;
use crate::base::error::Result;
use crate::engine::{Spec, Wait};
use crate::handles::guard::Guard;
use crate::recipes::record::Snapshot;
use crate::store::Subscriber;

const POLL: Duration = Duration::from_millis(25);
/// The holder may be a client that is not allowed to publish.
const POLL_WHILE_SUBSCRIBED: Duration = Duration::from_millis(500);

/// A place in the queue of a record's lock, and a subscription to the record.
pub(super) struct Queued<'a> {
    pub(super) lock: BoxFuture<'a, Result<Option<Guard>>>,
    pub(super) changes: Changes<'a>,
}

pub(super) struct Changes<'a> {
    handle: &'a RecordHandle,
    subscriber: Subscriber,
    may_have_missed_one: bool,
}

impl<'a> Queued<'a> {
    pub(super) fn new(handle: &'a RecordHandle, spec: &'a Arc<Spec>, wait: Duration) -> Self {
        let subscriber = handle.subscribe();
        // A new subscription wakes its subscriber; an old one may have had the message.
        let changes = Changes { handle, may_have_missed_one: subscriber.is_live(), subscriber };
        Self { lock: handle.lock(spec, Wait::For(wait)).boxed(), changes }
    }
}

impl Changes<'_> {
    /// Waits until the record should be read again.
    pub(super) async fn next(&mut self) {
        if !std::mem::take(&mut self.may_have_missed_one) {
            let poll = if self.subscriber.is_live() { POLL_WHILE_SUBSCRIBED } else { POLL };
            self.subscriber.wait(Instant::now() + self.handle.engine.random.jittered(poll)).await;
        }
    }
}

pub(super) enum WaitState {
    /// Somebody else holds the lock, or nobody does.
    Watching,
    /// The caller holds the lock.
    Holding(Guard),
    /// The wait is over, and this is the last snapshot.
    TimeUp,
}

/// Gives one snapshot of a record after another, until the caller has the lock or its time is up.
pub(super) struct RecordWaiter<'a> {
    handle: &'a RecordHandle,
    spec: &'a Arc<Spec>,
    /// `None` is for ever.
    deadline: Option<Instant>,
    queued: Option<Queued<'a>>,
}

impl<'a> RecordWaiter<'a> {
    pub(super) fn new(handle: &'a RecordHandle, spec: &'a Arc<Spec>, deadline: Option<Instant>) -> Self {
        Self { handle, spec, deadline, queued: None }
    }

    /// The snapshot after `last`, which did not have what the caller wants.
    pub(super) async fn next(&mut self, last: Snapshot) -> Result<(Snapshot, WaitState)> {
        let handle = self.handle;
        let Queued { lock, changes } = match &mut self.queued {
            Some(queued) => queued,
            None => {
                let free = last.holder.is_none();
                if free && let Some(guard) = handle.lock(self.spec, Wait::No).await? {
                    return holding(handle, guard).await;
                }
                let left =
                    self.deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
                if left.is_zero() {
                    let snapshot = if free { handle.read().await? } else { last };
                    return Ok((snapshot, WaitState::TimeUp));
                }
                self.queued.insert(Queued::new(handle, self.spec, left))
            }
        };
        let watch = async {
            loop {
                changes.next().await;
                match handle.read().await {
                    // The wait for the lock decides how long an outage may last.
                    Err(error) if error.is_transient() => {}
                    snapshot => return snapshot,
                }
            }
        };
        let won = tokio::select! {
            biased;
            won = lock => won?,
            snapshot = watch => return Ok((snapshot?, WaitState::Watching)),
        };
        self.queued = None;
        match won {
            Some(guard) => holding(handle, guard).await,
            None => Ok((handle.read().await?, WaitState::TimeUp)),
        }
    }
}

async fn holding(handle: &RecordHandle, guard: Guard) -> Result<(Snapshot, WaitState)> {
    Ok((handle.read_as(&guard).await?, WaitState::Holding(guard)))
}
