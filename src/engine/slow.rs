//! Warns of waits and holds that are unusually long.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::core::Core;
use super::spec::Spec;
use crate::base::telemetry;
use crate::store::HOST;

const HOLDERS_LISTED: usize = 8;

fn is_long(spec: &Spec, span: Duration, limit: Duration) -> bool {
    span >= limit && !limit.is_zero() && !spec.options.is_long_lived
}

pub(super) fn is_a_long_wait(core: &Core, spec: &Spec, waited: Duration) -> bool {
    is_long(spec, waited, core.settings.warn_after_wait)
}

pub(super) fn is_a_long_hold(core: &Core, spec: &Spec, held: Duration) -> bool {
    is_long(spec, held, core.settings.warn_after_hold)
}

pub(super) fn warn_of_hold(spec: &Spec, held: Duration) {
    telemetry::long_hold(spec.name(), spec.kind(), held, &HOST, spec.role.label.as_deref().unwrap_or_default());
}

/// When the waits for one name last caused a warning.
#[derive(Default)]
pub(super) struct WaitWarning(Mutex<Option<Instant>>);

impl WaitWarning {
    /// Asks the store who holds the lock, and warns. It does nothing for a wait that was under way at the last warning.
    pub(super) fn give(&self, core: &Core, spec: &Arc<Spec>, since: Instant) {
        let (mut last, now) = (self.0.lock(), Instant::now());
        if last.is_some_and(|last| since <= last) {
            return;
        }
        *last = Some(now);
        let (listing, spec) = (core.store.inspect(&spec.key, HOLDERS_LISTED), spec.clone());
        core.spawn(async move {
            let holders = listing.await.map(|listing| listing.holders).unwrap_or_default();
            let oldest = holders.iter().min_by_key(|holder| holder.fence).map(|holder| &holder.hold);
            let holder = oldest.map(|hold| (&*hold.host, hold.process, hold.role.label.as_deref().unwrap_or_default()));
            telemetry::long_wait(spec.name(), spec.kind(), now - since, holder);
        });
    }
}
