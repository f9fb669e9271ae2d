//! The calls by which a guard changes its hold: it extends it, puts it back, or gives back permits.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::raw_guard::RawGuard;
use super::spec::Spec;
use super::validity::{Confirmed, LossReason, ttl_covering};
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::store::{Found, Release, Renewal, Role};

impl RawGuard {
    /// Makes the lock valid for at least `span` from now.
    pub(crate) async fn extend_to(&self, span: Duration) -> Result<()> {
        limits::check_span("extend_to", span, limits::UP_TO_TTL)?;
        let (wanted, ttl) = (Instant::now() + span, ttl_covering(span));
        if self.held_until()? >= wanted {
            return Ok(());
        }
        limits::check_max_ttl("extend_to, with its allowance for drift,", ttl, self.core().capabilities.max_ttl)?;
        self.check_max_hold("extend_to", ttl)?;
        // The next local holder did not ask for so long a lease.
        self.forbid_hand_over();
        self.renew_now(ttl).await?;
        if self.held_until()? < wanted {
            return Err(Error::unavailable(
                "the lock cannot be extended past its grace while the client is not subscribed",
            ));
        }
        Ok(())
    }

    /// Stops counting on so many of the guard's permits, and queues the request that gives them back.
    pub(crate) fn release_permits(&mut self, count: u32) -> Result<impl Future<Output = Result<()>> + Send + use<>> {
        let held = self.spec.role.weight;
        let Some(weight) = held.checked_sub(count).filter(|&kept| kept > 0) else {
            let message = format!("the guard has {held} permits and must keep one, so it cannot give back {count}");
            return Err(Error::invalid(message));
        };
        self.held_until()?;
        self.spec = Arc::new(Spec { role: Role { weight, ..self.spec.role.clone() }, ..Spec::clone(&self.spec) });
        self.forbid_hand_over();
        // If the hold has to be put back, it has only the permits that are kept.
        self.hold.state.lock().changed_spec = Some(self.spec.clone());
        let release = self.token.as_mut().map(|token| {
            token.spec = self.spec.clone();
            token.send(Release::AllBut(token.id, weight))
        });
        // As a head it would keep the tasks that now have room from asking.
        self.leave_local_queue();
        let hold = self.hold.clone();
        Ok(async move {
            if release.ok_or_else(Error::closed)?.wait().await? == Found::Gone {
                hold.lose(LossReason::Refused);
                return Err(LossReason::Refused.error(hold.spec.name()));
            }
            Ok(())
        })
    }

    pub(super) fn check_max_hold(&self, what: &str, span: Duration) -> Result<()> {
        match self.hold.state.lock().ends_by.map(|end| end.saturating_duration_since(Instant::now())) {
            Some(rest) if span > rest => Err(Error::invalid(format!(
                "{what} must end within max_hold, of which {} is left",
                limits::in_words(rest)
            ))),
            _ => Ok(()),
        }
    }

    pub(super) async fn renew_now(&self, ttl: Duration) -> Result<()> {
        let (asked, core) = (Confirmed { sent: Instant::now(), ttl }, self.core());
        let reply = core.retry(&self.spec.key, || self.hold.send_renewal(&core.store, ttl)).await;
        if reply.as_ref().is_ok_and(|renewal| renewal.is_reclaimable) {
            return self.reclaim_now(ttl).await;
        }
        self.note_renewal(asked, reply)
    }

    /// Puts the hold back if the store lacks it and still allows that. It lasts for `ttl`, or for as long as it was valid.
    pub(crate) async fn reclaim_now(&self, ttl: Duration) -> Result<()> {
        let (sent, core) = (Instant::now(), self.core());
        let ttl = ttl.max(self.hold.state.lock().ttl_relied_on(sent));
        let send = || self.hold.send_reclaim(&core.store, &self.hold.state.lock(), ttl);
        self.note_renewal(Confirmed { sent, ttl }, core.retry(&self.spec.key, send).await)
    }

    fn note_renewal(&self, asked: Confirmed, reply: Result<Renewal>) -> Result<()> {
        let outcome = reply.map(|renewal| self.hold.on_renewal(asked, Ok(renewal)));
        self.held_until()?;
        outcome
    }
}
