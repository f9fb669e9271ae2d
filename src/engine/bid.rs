//! What one call puts forward for a lock: a token, with all that the store and the lock's options need around it.
//!
//! A [waiter](super::waiter) says what has happened to each request, and the bid does what follows from that for its
//! [attempts](super::attempts) and its [liveness](super::liveness).

use std::sync::Arc;

use tokio::time::Instant;

use super::attempts::Attempts;
use super::core::{Core, WorkGuard};
use super::liveness::Liveness;
use super::spec::Spec;
use super::token_guard::{PendingRelease, TokenGuard};
use super::validity::Confirmed;
use crate::base::error::Result;
use crate::store::{Hold, Token};

pub(super) struct Bid {
    token: TokenGuard,
    liveness: Liveness,
    is_prepared: bool,
    attempts: Attempts,
}

impl Bid {
    pub(super) fn new(work: WorkGuard, spec: Arc<Spec>) -> Self {
        let is_prepared = !Liveness::is_asked_for(&spec);
        let token = TokenGuard::new(work, spec);
        Self { attempts: Attempts::new(&token), token, liveness: Liveness::default(), is_prepared }
    }

    pub(super) fn core(&self) -> &Arc<Core> {
        self.token.core()
    }

    pub(super) fn spec(&self) -> &Arc<Spec> {
        &self.token.spec
    }

    pub(super) fn token(&self) -> Token {
        self.token.id
    }

    pub(super) fn is_prepared(&self) -> bool {
        self.is_prepared
    }

    /// Does what must come before the first request.
    pub(super) async fn prepare(&mut self) -> Result<()> {
        self.liveness = Liveness::establish(self.core(), self.spec()).await?;
        self.is_prepared = true;
        Ok(())
    }

    /// Gives the hold to ask for, and whether this is the token's first request.
    pub(super) fn begin_request(&mut self) -> (Hold, bool) {
        self.attempts.begin(&mut self.token);
        let is_first = !std::mem::replace(&mut self.token.sent, true);
        (self.token.to_hold(self.liveness.grace()), is_first)
    }

    /// The last request was refused, and the waiter will ask again.
    pub(super) fn pause(&mut self) {
        self.attempts.undo(&mut self.token);
    }

    /// The last request was refused, and the waiter gives up. A refusal that left nothing in the store needs no release.
    pub(super) fn give_up(&mut self, has_entry: bool) {
        self.token.sent &= has_entry || self.attempts.may_leave_holds();
    }

    /// Whether the bid must [start over](Self::start_over) after a request that failed. Its entry would otherwise block other
    /// clients on the masters that it can still reach.
    pub(super) fn is_spoilt_by_failure(&self) -> bool {
        self.attempts.may_leave_holds()
    }

    /// Releases the token and takes a new one.
    pub(super) fn start_over(&mut self) {
        self.token.replace();
        self.attempts.forget();
    }

    pub(super) fn safe_until(&self, confirmed: Confirmed) -> Instant {
        self.liveness.safe_until(confirmed)
    }

    pub(super) fn release(&mut self) -> Option<PendingRelease> {
        self.token.release()
    }

    /// What a guard needs of a bid that has won.
    pub(super) fn into_parts(self) -> (TokenGuard, Liveness) {
        (self.token, self.liveness)
    }
}
