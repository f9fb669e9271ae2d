//! One attempt at a submission: claiming its key, running its work, and ending its claim.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep, timeout};

use super::Idempotent;
use super::claim::{self, Asked, Claim, Terms, Unstarted};
use super::steps::ClaimRecord;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::{limits, telemetry};
use crate::handles::guard::Guard;
use crate::handles::lease::Lease;
use crate::recipes::handle::RecordHandle;
use crate::recipes::record::{Fingerprint, Record, Snapshot};
use crate::recipes::waiter::{RecordWaiter, WaitState};

#[expect(clippy::large_enum_variant, reason = "the large variant is the common one, and it is only ever returned")]
pub(super) enum Begun<'a> {
    /// This call has the key, and is to run the work.
    First(Attempt<'a>),
    Duplicate(Duplicate),
}

/// What a call is told when another has had the key.
pub(super) enum Duplicate {
    Done(Bytes),
    NotKept,
    InProgress,
    Interrupted,
    Mismatch,
}

/// A key that is claimed. If this is dropped, the key is freed.
pub(super) struct Attempt<'a> {
    submission: &'a Idempotent,
    terms: Terms,
    claim: Unstarted<Guard>,
}

/// Work that has run to its end. If this is dropped, the key is interrupted.
pub(super) struct Finished<'a> {
    submission: &'a Idempotent,
    claim: Claim,
}

/// Says whether a fingerprint that is not the submission's own stands for the same payload.
pub(super) type IsSamePayload<'a> = &'a (dyn Fn(Fingerprint) -> bool + Sync);

impl Idempotent {
    pub(super) async fn begin(&self, is_same_payload: IsSamePayload<'_>) -> Result<Begun<'_>> {
        let begun = self.claim(is_same_payload).await;
        match &begun {
            Ok(Begun::First(_)) => {}
            Ok(Begun::Duplicate(Duplicate::Done(_))) => telemetry::submitted("replayed"),
            Ok(Begun::Duplicate(Duplicate::InProgress)) => telemetry::submitted("in_progress"),
            Ok(Begun::Duplicate(Duplicate::Interrupted)) => telemetry::submitted("interrupted"),
            Ok(Begun::Duplicate(Duplicate::Mismatch)) => telemetry::submitted("mismatch"),
            Ok(Begun::Duplicate(Duplicate::NotKept)) | Err(_) => telemetry::submitted("error"),
        }
        begun
    }

    async fn claim(&self, is_same_payload: IsSamePayload<'_>) -> Result<Begun<'_>> {
        let handle = self.handle()?;
        let _work = handle.engine.begin()?;
        let spec = handle.mutex(None, self.policy.lock_options(&handle.engine.settings))?;
        let claim = ClaimRecord {
            fingerprint: self.fingerprint,
            keep_for: self.policy.keep_for + spec.ttl,
            replaces_interrupted: self.policy.reruns_if_interrupted,
        };
        let terms = Terms { spec, claim };
        let claimed = match claim::get_or_claim(&handle, &terms).await? {
            Asked::Claimed(claim) => Ok(claim),
            Asked::Found(snapshot) => {
                let handle = handle.sharing_reads(&self.client);
                Box::pin(self.wait_for_turn(&handle, &terms, snapshot, is_same_payload)).await?
            }
        };
        Ok(claimed.map_or_else(Begun::Duplicate, |claim| Begun::First(Attempt { submission: self, terms, claim })))
    }

    /// Waits, for as long as the policy allows, until the other call has a result or has freed the key.
    async fn wait_for_turn(
        &self,
        handle: &RecordHandle,
        terms: &Terms,
        mut snapshot: Snapshot,
        is_same_payload: IsSamePayload<'_>,
    ) -> Result<Result<Unstarted<Guard>, Duplicate>> {
        let settled = |snapshot: &Snapshot| self.settled(handle, snapshot, is_same_payload);
        let is_claimed = |snapshot: &Snapshot| matches!(snapshot.record, Some(Record::Claimed { .. }));
        // Only an answer to a claim can show an interruption. A plain read is answered during a server's grace too, when the
        // worker may not have put its lock back yet.
        if is_claimed(&snapshot) && snapshot.holder.is_none() && !self.policy.reruns_if_interrupted {
            return Ok(Err(settled(&snapshot)?.unwrap_or(Duplicate::Interrupted)));
        }
        let deadline = Instant::now().checked_add(self.policy.max_wait.unwrap_or_default());
        let (mut waiter, mut state) = (RecordWaiter::new(handle, &terms.spec, deadline), WaitState::Watching);
        loop {
            if let Some(duplicate) = settled(&snapshot)? {
                return Ok(Err(duplicate));
            }
            (snapshot, state) = match state {
                WaitState::Watching => waiter.next(snapshot).await?,
                WaitState::TimeUp => return Ok(Err(Duplicate::InProgress)),
                WaitState::Holding(guard) if is_claimed(&snapshot) && !self.policy.reruns_if_interrupted => {
                    // It is awaited, so that a prompt retry does not take this call for the worker.
                    let _ = guard.release().await;
                    return Ok(Err(Duplicate::Interrupted));
                }
                WaitState::Holding(guard) => {
                    let token = guard.raw.first.id().token;
                    let is_refused_for_nothing = |snapshot: &Snapshot| {
                        snapshot.record.is_none()
                            && snapshot.holder.as_ref().is_some_and(|holder| holder.token == token)
                    };
                    match claim::claim_as_holder(handle, terms, guard).await? {
                        Asked::Claimed(claim) => return Ok(Ok(claim)),
                        Asked::Found(snapshot) if is_refused_for_nothing(&snapshot) => {
                            return Err(handle.key.unreadable());
                        }
                        Asked::Found(snapshot) => (snapshot, WaitState::TimeUp),
                    }
                }
            };
        }
    }

    /// The answer for this call, if no wait could change it.
    fn settled(
        &self,
        handle: &RecordHandle,
        snapshot: &Snapshot,
        is_same_payload: IsSamePayload<'_>,
    ) -> Result<Option<Duplicate>> {
        let is_other = |seen: Fingerprint| seen != self.fingerprint && !is_same_payload(seen);
        Ok(match &snapshot.record {
            Some(Record::Claimed { fingerprint } | Record::Submitted { fingerprint, .. }) if is_other(*fingerprint) => {
                Some(Duplicate::Mismatch)
            }
            Some(Record::Claimed { .. }) => None,
            Some(Record::Submitted { result, .. }) => Some(result.clone().map_or(Duplicate::NotKept, Duplicate::Done)),
            Some(_) => return Err(handle.key.unreadable()),
            None => fingerprint_in_label(snapshot).filter(|&running| is_other(running)).map(|_| Duplicate::Mismatch),
        })
    }
}

/// In format version 1, work may also run with no claim. The label of its lock is then its fingerprint.
pub(super) fn fingerprint_in_label(snapshot: &Snapshot) -> Option<Fingerprint> {
    Fingerprint::from_hex(snapshot.holder.as_ref()?.role.label.as_deref()?)
}

impl<'a> Attempt<'a> {
    /// Runs the work under the lease. After an error the key is interrupted, unless the work never began.
    pub(super) async fn run<Work: Future>(
        self,
        work: impl FnOnce(Lease) -> Work,
    ) -> Result<(Work::Output, Finished<'a>)> {
        let Self { submission, terms, claim } = self;
        let outcome = if claim.lock().is_held() {
            let claim = claim.keep();
            match submission.supervise(&claim, &terms, work).await {
                Ok(output) => return Ok((output, Finished { submission, claim })),
                Err(error) => {
                    Box::pin(claim.interrupt()).await;
                    error
                }
            }
        } else {
            Box::pin(claim.keep().give_back()).await;
            Error::unavailable("Redis granted the key, but the lease was over before the work could begin")
        };
        telemetry::submitted("error");
        Err(outcome)
    }
}

impl Idempotent {
    async fn supervise<Work: Future>(
        &self,
        claim: &Claim,
        terms: &Terms,
        work: impl FnOnce(Lease) -> Work,
    ) -> Result<Work::Output> {
        let work = self.client.engine().gate.admit(claim.guard().supervise(work));
        let limit = self.policy.work_timeout;
        let work_in_time = async {
            if limit == Duration::MAX {
                return work.await;
            }
            timeout(limit, work).await.unwrap_or_else(|_| {
                let (key, limit) = (&self.key, limits::in_words(limit));
                let message = format!("the work for {key:?} took longer than the work_timeout of {limit}");
                Err(Error::new(ErrorKind::TimedOut, message))
            })
        };
        tokio::select! {
            biased;
            ended = work_in_time => ended,
            never = keep_claim(claim, terms) => match never {},
        }
    }
}

/// Work may take longer than its claim would last.
async fn keep_claim(claim: &Claim, terms: &Terms) -> Infallible {
    loop {
        sleep(terms.claim.keep_for / 3).await;
        Box::pin(claim.extend(terms)).await;
    }
}

impl Finished<'_> {
    /// With `None` it records only that the work has run.
    pub(super) async fn store(self, result: Option<Bytes>) {
        let Idempotent { fingerprint, policy, .. } = self.submission;
        let record = |result| Record::Submitted { fingerprint: *fingerprint, result };
        telemetry::submitted("ran");
        self.claim.store(record(result), record(None), policy.keep_for).await;
    }

    /// The work had no effect, so the key is freed for any payload.
    pub(super) async fn free_key(self) {
        telemetry::submitted("failed");
        Box::pin(self.claim.give_back()).await;
    }

    /// The work has failed, and may have had its effect.
    pub(super) async fn interrupt(self) {
        telemetry::submitted("failed");
        Box::pin(self.claim.interrupt()).await;
    }
}
