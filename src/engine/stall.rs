//! Cancels a call whose future is kept but no longer polled.
//!
//! `select!` on `&mut future` and buffered streams both leave futures in that state. Such a future may be first in a
//! local queue, or have been granted a lock, and others would wait behind it for ever. Every call is safe to cancel,
//! so the watchdog drops the work inside the future, and the next poll, if one comes, starts it again.
//!
//! A future has stalled if it was woken and then not polled for its limit. That time is counted in sweeps, not on the
//! clock, so a pause of the whole process stalls nothing.

use std::collections::{BTreeMap, HashSet};
use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::spec::Spec;
use crate::base::planted::is_planted;
use crate::base::telemetry;

const SWEEPS_IN_A_LIMIT: u32 = 4;

/// The states of a future: it waits for an event, it has been woken, or a sweep has seen it woken.
const WAITING: u8 = 0;
const WOKEN: u8 = 1;
const OVERDUE: u8 = 2;

struct PendingCall<T> {
    /// `None` once it has been cancelled.
    work: Mutex<Option<BoxFuture<'static, T>>>,
    state: AtomicU8,
    task: AtomicWaker,
}

impl<T> Wake for PendingCall<T> {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let _ = self.state.compare_exchange(WAITING, WOKEN, SeqCst, SeqCst);
        self.task.wake();
    }
}

/// A [`PendingCall`] of any output.
trait AnyCall: Send + Sync {
    fn state(&self) -> &AtomicU8;
    fn wake_task(&self);
    /// False if it turns out to have been polled.
    fn cancel_if_overdue(&self) -> bool;
}

impl<T> AnyCall for PendingCall<T> {
    fn state(&self) -> &AtomicU8 {
        &self.state
    }

    fn wake_task(&self) {
        self.task.wake();
    }

    fn cancel_if_overdue(&self) -> bool {
        if is_planted("unpolled-call-is-kept") {
            return false;
        }
        let work = self.work.try_lock().and_then(|mut work| work.take_if(|_| self.state.load(SeqCst) == OVERDUE));
        work.is_some()
    }
}

struct WatchedCall {
    call: Arc<dyn AnyCall>,
    spec: Arc<Spec>,
    limit: Duration,
    overdue_for: Duration,
}

#[derive(Default)]
struct Table {
    entries: BTreeMap<u64, WatchedCall>,
    next_id: u64,
    /// The time between sweeps. There are none once one has found no call.
    period: Option<Duration>,
}

/// The calls of one client that have been polled and have not ended.
#[derive(Default)]
pub(super) struct PendingCalls {
    table: Mutex<Table>,
    period_changed: Notify,
}

impl PendingCalls {
    /// Runs `work`, which is about the lock `spec`. `None` if it stalled for `limit`, and was dropped.
    pub(super) async fn run<T: 'static>(
        &self,
        spec: &Arc<Spec>,
        limit: Duration,
        work: BoxFuture<'static, T>,
    ) -> Option<T> {
        let call =
            Arc::new(PendingCall { work: Mutex::new(Some(work)), state: WAITING.into(), task: AtomicWaker::new() });
        let waker = Waker::from(call.clone());
        let mut registration = Registration { calls: self, call, id: None };
        poll_fn(|task| {
            let Registration { calls, call, id } = &mut registration;
            call.task.register(task.waker());
            let mut work = call.work.lock();
            call.state.store(WAITING, SeqCst);
            let Some(work) = &mut *work else {
                return Poll::Ready(None);
            };
            let progress = work.as_mut().poll(&mut Context::from_waker(&waker));
            if progress.is_pending() && id.is_none() {
                *id = Some(calls.add(WatchedCall {
                    call: call.clone(),
                    spec: spec.clone(),
                    limit,
                    overdue_for: Duration::ZERO,
                }));
            }
            progress.map(Some)
        })
        .await
    }

    fn add(&self, entry: WatchedCall) -> u64 {
        let (mut table, period) = (self.table.lock(), entry.limit / SWEEPS_IN_A_LIMIT);
        if table.period.is_none_or(|present| period < present) {
            table.period = Some(period);
            self.period_changed.notify_one();
        }
        table.next_id += 1;
        let id = table.next_id;
        table.entries.insert(id, entry);
        id
    }

    pub(super) async fn keep_sweeping(&self) {
        loop {
            let period = self.table.lock().period;
            let pause = async {
                match period {
                    Some(period) => sleep(period).await,
                    None => pending().await,
                }
            };
            tokio::select! {
                biased;
                () = pause => self.sweep(period.unwrap_or_default()),
                () = self.period_changed.notified() => {}
            }
        }
    }

    fn sweep(&self, elapsed: Duration) {
        let mut table = self.table.lock();
        let (mut stalled, mut suspected) = (Vec::new(), HashSet::new());
        for entry in table.entries.values_mut() {
            let before = entry.overdue_for;
            entry.overdue_for = match entry.call.state().compare_exchange(WOKEN, OVERDUE, SeqCst, SeqCst) {
                Err(OVERDUE) => before + elapsed,
                _ => Duration::ZERO,
            };
            if entry.overdue_for >= entry.limit {
                stalled.push((entry.call.clone(), entry.spec.clone()));
            } else if before < entry.limit / 2 && entry.overdue_for >= entry.limit / 2 {
                suspected.insert(entry.spec.key.clone());
            }
        }
        // Those behind a stalled call may have stalled too. Waking them now finds that out for all of them at once,
        // where otherwise each in turn would cost its limit.
        let neighbours = table.entries.values().filter(|entry| suspected.contains(&entry.spec.key));
        let neighbours: Vec<_> = neighbours.map(|entry| entry.call.clone()).collect();
        table.period = table.entries.values().map(|entry| entry.limit / SWEEPS_IN_A_LIMIT).min();
        drop(table);

        for call in neighbours {
            if call.state().compare_exchange(WAITING, OVERDUE, SeqCst, SeqCst).is_ok() {
                call.wake_task();
            }
        }
        for (_, spec) in stalled.iter().filter(|(call, _)| call.cancel_if_overdue()) {
            telemetry::stalled(spec.name());
        }
    }
}

/// Ends a call when its future is dropped.
struct Registration<'a, T> {
    calls: &'a PendingCalls,
    call: Arc<PendingCall<T>>,
    id: Option<u64>,
}

impl<T> Drop for Registration<'_, T> {
    fn drop(&mut self) {
        let _entry = self.id.and_then(|id| self.calls.table.lock().entries.remove(&id));
        // The work holds wakers that lead back to it, so it would not be freed otherwise.
        let _work = self.call.work.lock().take();
    }
}
