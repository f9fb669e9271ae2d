//! Calls to the library: each is noted, and may be cancelled at any await.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use redlatch::kind::Kind;
use redlatch::{Error, Guard, Lock, Result};
use tokio::time::{sleep, timeout};

use super::TTL;
use super::millis;
use super::task::Task;
use super::witness::Hold;
use crate::history::{Answer, CallId, Event, Failure, Request, Step, Style, Wait};

pub(super) fn failure(error: &Error) -> Failure {
    Failure { kind: format!("{:?}", error.kind()), message: error.to_string() }
}

impl Task {
    /// `None` if the call was dropped: after some time, or just as it was woken for its next step.
    pub(super) async fn cancellably<T>(&mut self, call: impl Future<Output = T>) -> Option<T> {
        let (mut polls, limit) = match self.rng.u8(..16) {
            _ if self.worker.is_calm() => (usize::MAX, Duration::MAX),
            0 | 1 => (self.rng.usize(..4), Duration::MAX),
            2 => (usize::MAX, self.span(100)),
            _ => (usize::MAX, Duration::MAX),
        };
        let mut call = Box::pin(call);
        let counted = poll_fn(|cx| match polls.checked_sub(1) {
            Some(left) => {
                polls = left;
                call.as_mut().poll(cx).map(Some)
            }
            None => Poll::Ready(None),
        });
        timeout(limit, counted).await.ok().flatten()
    }

    pub(super) async fn take<K: Kind>(
        &mut self,
        request: Request,
        lock: Lock<K>,
        fences: impl Fn(&Guard<K>) -> Vec<u64>,
    ) -> Option<Hold<K>> {
        let call = match request.wait {
            Wait::No => lock.try_lock().boxed(),
            Wait::For(span) => lock.try_lock_for(span).boxed(),
            Wait::ForEver => lock.lock().map(|guard| guard.map(Some)).boxed(),
        };
        self.call(request, call, fences).await
    }

    /// Polls a call once and keeps it, as `select!` on `&mut` does. The client is to cancel it within a lease.
    pub(super) async fn leave_unpolled(&mut self) {
        let (id, request) = (self.worker.new_call(), self.request(Style::Mutex));
        let mut call = self.worker.client.mutex(&request.names[0]).lock().map(drop).boxed();
        self.worker.host.note(Event::Asked(id, request));
        if (&mut call).now_or_never().is_none() {
            *self.worker.unpolled.lock() = Some(call);
            sleep(TTL).await;
        }
        self.worker.host.note(Event::Answered(id, Answer::Cancelled));
    }

    /// Any call that gives a guard.
    pub(super) async fn call<K: Kind>(
        &mut self,
        request: Request,
        call: impl Future<Output = Result<Option<Guard<K>>>>,
        fences: impl Fn(&Guard<K>) -> Vec<u64>,
    ) -> Option<Hold<K>> {
        let (id, host) = (self.worker.new_call(), self.worker.host.clone());
        host.note(Event::Asked(id, request));
        let (answer, guard) = match self.cancellably(call).await {
            Some(Ok(Some(guard))) => (Answer::Granted(fences(&guard)), Some(guard)),
            Some(Ok(None)) => (Answer::Busy, None),
            Some(Err(error)) => (Answer::Failed(failure(&error)), None),
            None => (Answer::Cancelled, None),
        };
        host.note(Event::Answered(id, answer));
        Some(Hold::new(id, guard?, host))
    }

    /// Any call on a guard that gives no other.
    pub(super) async fn step<T>(&mut self, id: CallId, step: Step, call: impl Future<Output = Result<T>>) -> Option<T> {
        let outcome = self.cancellably(call).await?;
        outcome.inspect_err(|error| self.worker.host.note(Event::StepFailed(id, step, failure(error)))).ok()
    }

    /// Mostly brief, and sometimes long enough to need renewals.
    pub(super) async fn work<K: Kind>(&mut self, hold: &Hold<K>) {
        let id = hold.witness.call;
        // A resident's promise has to outlast a server's restart, or breaking it would go unseen.
        let (odds, least) = if self.resident { (2, millis(1200)) } else { (10, millis(300)) };
        if self.one_in(odds) {
            let (span, before) = (least + self.span(600), self.worker.host.now());
            self.worker.host.note(Event::Extending(id, span));
            if self.step(id, Step::Extend, hold.guard.extend_to(span)).await.is_some() {
                self.worker.host.note_at(before, Event::Held(id, span));
            }
        }
        let span = match self.one_in(30) {
            _ if self.worker.is_calm() => self.span(8),
            _ if self.resident => self.span(1500),
            true => self.span(900),
            false => self.paced_span(8),
        };
        hold.witness.watch_for(span).await;
    }

    pub(super) async fn give_up<K: Kind>(&mut self, hold: Hold<K>) {
        let (guard, witness) = hold.let_go();
        if self.rng.bool() {
            drop(guard);
        } else if self.step(witness.call, Step::Release, guard.release()).await.is_some() {
            self.worker.host.note(Event::Released(witness.call));
        }
        witness.see_end().await;
    }
}
