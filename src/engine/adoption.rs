//! Holds that are granted by a recipe's own step, which takes a lock and changes a record at once.

use std::sync::Arc;

use tokio::time::Instant;

use super::liveness::Liveness;
use super::parts::Engine;
use super::raw_guard::{Bounds, RawGuard};
use super::spec::Spec;
use super::token_guard::TokenGuard;
use super::validity::{Confirmed, Won};
use crate::base::error::Result;
use crate::base::fence::Fence;
use crate::store::{Grant, Hold};

/// A new token for such a step. Dropping it releases whatever the token has in the store.
pub(crate) struct Adoption(TokenGuard);

impl Adoption {
    pub(crate) fn new(engine: &Arc<Engine>, spec: Arc<Spec>) -> Result<Self> {
        let mut token = TokenGuard::new(engine.begin()?, spec);
        token.sent = true;
        Ok(Self(token))
    }

    /// The hold that the step is to store.
    pub(crate) fn to_hold(&self) -> Hold {
        self.0.to_hold(None)
    }

    /// The step has granted the lock, in answer to a request that was sent no sooner than `sent`. From now on the hold is
    /// renewed like any other.
    pub(crate) fn into_guard(self, engine: &Engine, fence: Fence, sent: Instant) -> RawGuard {
        let confirmed = Confirmed { sent, ttl: self.0.spec.ttl };
        let won = Won { grant: Grant { fence, fence_count: 1 }, confirmed };
        RawGuard::new(&engine.holds, (self.0, Liveness::default()), won, None, Bounds::FromGrant)
    }

    /// The store is known to have nothing of this token, so it needs no release.
    pub(crate) fn abandon(mut self) {
        self.0.sent = false;
    }
}
