//! What a local queue knows of one call.

use std::sync::Arc;

use crate::engine::deadline::WaitDeadline;
use crate::engine::spec::Spec;

/// One call that wants the lock.
#[derive(Clone)]
pub(in crate::engine) struct Caller {
    pub(in crate::engine) spec: Arc<Spec>,
    /// It may be passed the lock by another task of this client, and may pass it on.
    pub(in crate::engine) passes: bool,
    pub(in crate::engine) deadline: WaitDeadline,
}
