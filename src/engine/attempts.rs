//! A waiter's attempts in a store whose requests are not atomic, such as Redlock.
//!
//! There an attempt that falls short of a majority may still have won some masters, and must give them back. Each attempt has
//! a token of its own, so that a late copy of that undoing cannot end the next. In an atomic store, none of this does anything.

use super::token_guard::TokenGuard;
use crate::store::Release;

pub(super) struct Attempts {
    is_atomic: bool,
    /// An attempt has been sent and has not been undone.
    is_open: bool,
}

impl Attempts {
    pub(super) fn new(token: &TokenGuard) -> Self {
        Self { is_atomic: token.core().capabilities.atomic, is_open: false }
    }

    pub(super) fn begin(&mut self, token: &mut TokenGuard) {
        self.undo(token);
        self.is_open = !self.is_atomic;
    }

    /// Gives back what the last attempt won, but keeps its entry in the queue.
    pub(super) fn undo(&mut self, token: &mut TokenGuard) {
        if std::mem::take(&mut self.is_open) {
            drop(token.send(Release::Undo(token.id)));
            token.id.attempt += 1;
        }
    }

    /// The token has been released, which undoes its attempt too.
    pub(super) fn forget(&mut self) {
        self.is_open = false;
    }

    /// Whether a request that was refused, or that failed, may have left a hold behind.
    pub(super) fn may_leave_holds(&self) -> bool {
        !self.is_atomic
    }
}
