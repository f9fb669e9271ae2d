//! Releases whatever one token may have in the store: a hold, an entry in a queue, or nothing.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::core::{Core, WorkGuard};
use super::spec::Spec;
use crate::base::error::Result;
use crate::base::planted::is_planted;
use crate::base::telemetry;
use crate::store::{Found, Hold, Pending, Release, Token, Transfer, TransferPurpose, Tries};

/// It releases its token when it is dropped. A token that has been released is never used again, because that
/// release could arrive late and end a newer grant.
pub(super) struct TokenGuard {
    work: WorkGuard,
    pub(super) spec: Arc<Spec>,
    pub(super) id: Token,
    /// Whether the store may know the token, so that it needs a release.
    pub(super) sent: bool,
    /// From `min_hold`. A release before this time leaves the lock taken until then.
    pub(super) keep_until: Option<Instant>,
}

impl TokenGuard {
    pub(super) fn new(work: WorkGuard, spec: Arc<Spec>) -> Self {
        Self { id: work.core().new_token(), work, spec, sent: false, keep_until: None }
    }

    pub(super) fn core(&self) -> &Arc<Core> {
        self.work.core()
    }

    /// The hold that this token asks for. With a `disconnect_grace`, it outlasts its client's connection for only so long.
    pub(super) fn to_hold(&self, disconnect_grace: Option<Duration>) -> Hold {
        Hold { token: self.id, role: self.spec.role.clone(), disconnect_grace }
    }

    /// The request is queued before this returns.
    pub(super) fn release(&mut self) -> Option<PendingRelease> {
        if !std::mem::take(&mut self.sent) {
            return None;
        }
        let rest = self.keep_until.map(|until| until.saturating_duration_since(Instant::now()));
        Some(self.send(match rest.filter(|rest| !rest.is_zero()) {
            // The hold moves to a token that nobody has, so that a late renewal cannot prolong it.
            Some(ttl) => {
                let to = Hold { token: self.core().new_token(), ..self.to_hold(None) };
                Release::Linger(Transfer { from: self.id, max_fence: None, to, ttl, purpose: TransferPurpose::Release })
            }
            None => Release::Token(self.spec.role.kind, self.id),
        }))
    }

    /// Releases this token and takes a new one.
    pub(super) fn replace(&mut self) {
        drop(self.release());
        if !is_planted("token-reused-after-a-lapsed-grant") {
            self.id = self.core().new_token();
        }
    }

    pub(super) fn send(&self, request: Release) -> PendingRelease {
        let (work, spec, tries) = (WorkGuard::new(self.core()), self.spec.clone(), Tries::default());
        let first = Some(work.core().store.release(&spec.key, request.clone(), spec.ttl, tries.clone()));
        PendingRelease(Some(Box::new(Releasing { work, spec, request, first, tries })))
    }
}

impl Drop for TokenGuard {
    fn drop(&mut self) {
        self.release();
    }
}

struct Releasing {
    work: WorkGuard,
    spec: Arc<Spec>,
    request: Release,
    /// The try that was sent at once, until it is awaited.
    first: Option<Pending<Found>>,
    tries: Tries,
}

impl Releasing {
    async fn retry_while(&mut self, keep_trying: impl Fn() -> bool) -> Result<Found> {
        let Self { work, spec, request, first, tries } = self;
        let again = |tries: &Tries| work.core().store.release(&spec.key, request.clone(), spec.ttl, tries.clone());
        let send = |tries: &Tries| first.take().unwrap_or_else(|| again(tries));
        work.core().retry_while(&spec.key, tries, Duration::ZERO, keep_trying, send).await
    }

    /// Tries until the hold must have expired, within the outage limit.
    async fn finish(mut self) {
        let core = self.work.core().clone();
        let until = Instant::now() + self.spec.ttl.min(core.settings.outage_limit);
        let outcome = self.retry_while(|| !core.gate.is_closed() && Instant::now() < until).await;
        // An undo follows every failed attempt, whose caller hears of the outage anyway.
        if let Some(error) = outcome.err().filter(|_| !matches!(self.request, Release::Undo(_))) {
            telemetry::release_failed(self.spec.name(), &error);
        }
    }
}

/// A release that is on its way. If this is dropped, or fails, the release is finished in the background.
pub(super) struct PendingRelease(Option<Box<Releasing>>);

impl PendingRelease {
    /// Tries for one request timeout. `Gone` means that the hold had been lost before the release.
    pub(super) async fn wait(mut self) -> Result<Found> {
        let Some(releasing) = &mut self.0 else {
            return Ok(Found::Held);
        };
        let found = releasing.retry_while(|| false).await?;
        self.0 = None;
        Ok(found)
    }
}

impl Drop for PendingRelease {
    fn drop(&mut self) {
        if let Some(releasing) = self.0.take() {
            releasing.work.core().clone().background.post(Box::pin(releasing.finish()));
        }
    }
}
