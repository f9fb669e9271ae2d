//! The time that a request is given, and the one loop that sends it again when it fails.
//!
//! A link answers each request by its own deadline, but the link runs on the client's runtime, which may be another one that
//! has stopped. So the caller keeps a timer too. Time that a request spends in a backlog that moves does not count, since the
//! store is then busy and not silent.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout_at};

use super::core::Core;
use crate::base::error::Result;
use crate::base::planted::is_planted;
use crate::store::{Key, Pending, Tries, Written};

/// The end of a write, after all its tries.
pub(crate) struct Retried<T> {
    pub(crate) outcome: Result<T>,
    /// A copy of the request whose reply never came may have run, or may yet.
    pub(crate) in_doubt: bool,
}

impl Core {
    /// Sends a request about `key` until there is an answer or a permanent error, for one request timeout. A grace
    /// of the store is waited out, and does not count.
    pub(crate) async fn retry<T>(&self, key: &Key, mut send: impl FnMut() -> Pending<T>) -> Result<T> {
        self.retry_while(key, &mut Tries::default(), Duration::ZERO, || false, |_| send()).await
    }

    /// The same with `extra` time, for a write whose caller must know whether an unanswered copy may have run.
    pub(crate) async fn retry_write<T>(
        &self,
        key: &Key,
        extra: Duration,
        mut send: impl FnMut() -> Pending<Written<T>>,
    ) -> Retried<T> {
        let mut tries = Tries::default();
        let written = self.retry_while(key, &mut tries, extra, || false, |_| send()).await;
        let in_doubt = tries.may_have_run() || written.as_ref().is_ok_and(|written| written.resent);
        Retried { outcome: written.map(|written| written.outcome), in_doubt }
    }

    /// The loop itself, which goes on for as much longer as `keep_trying` says. `tries` records whether a try that failed may
    /// have run, and `send` is given that record.
    pub(crate) async fn retry_while<T>(
        &self,
        key: &Key,
        tries: &mut Tries,
        extra: Duration,
        keep_trying: impl Fn() -> bool,
        mut send: impl FnMut(&Tries) -> Pending<T>,
    ) -> Result<T> {
        let allowed = self.settings.request_timeout + extra;
        let (mut sent, mut failures) = (Instant::now(), 0);
        let mut until = sent + allowed;
        loop {
            let behind_backlog = || self.store.backlog_moved(key).map_or(until, |moved| moved + allowed);
            let error = match answer_by(until, behind_backlog, send(tries)).await {
                Some(Ok(answer)) => return Ok(answer),
                Some(Err(error)) => error,
                None => self.store.timeout_error().after_sending(true),
            };
            if let Some(left) = error.postponed_for() {
                sent = Instant::now() + left;
                until = sent + allowed;
                sleep_until(sent).await;
                continue;
            }
            if !is_planted("lost-reply-is-a-loss") {
                tries.note_failure(sent, &error);
            }
            sent = self.next_try(failures);
            if keep_trying() {
                until = sent + allowed;
            }
            // A try with no time left for its answer would turn a plain refusal into one that may have run.
            if !error.is_transient() || sent + allowed / 4 > until {
                return Err(error);
            }
            sleep_until(sent).await;
            failures += 1;
        }
    }

    /// Waits for the answer to a request that was `sent` then, for one request timeout. `key` is that of the request.
    pub(crate) fn answer_in_time<T>(
        &self,
        sent: Instant,
        key: impl Fn() -> Key,
        answer: impl Future<Output = T>,
    ) -> impl Future<Output = Option<T>> {
        let allowed = self.settings.request_timeout;
        answer_by(sent + allowed, move || self.store.backlog_moved(&key()).unwrap_or(sent) + allowed, answer)
    }
}

/// Waits for `answer` until `limit` gives a time that has passed. That is asked again whenever its last time comes,
/// since a backlog that moves meanwhile puts the limit off.
pub(super) async fn answer_by<T>(
    first_limit: Instant,
    limit: impl Fn() -> Instant,
    answer: impl Future<Output = T>,
) -> Option<T> {
    let (mut answer, mut until) = (pin!(answer), first_limit);
    loop {
        if let Ok(answer) = timeout_at(until, &mut answer).await {
            return Some(answer);
        }
        until = Some(limit()).filter(|&later| later > Instant::now())?;
    }
}
